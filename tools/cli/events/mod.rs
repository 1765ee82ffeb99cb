//! Publishing, subscribing and schemas.

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {}
    }
}
