//! Publishing, subscribing and schemas.

mod numbers;
mod params;
mod publish;
mod receiver;
mod resume;
mod schema;
mod subscribe;
mod wish;

use tamis_wire::{Schema, SchemaError};

pub use self::resume::ResumeFile;
pub use self::wish::Wish;
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Pub(Box<publish::Publish>),
    Sub(Box<subscribe::Subscribe>),
    /// Work with schema files
    #[command(subcommand)]
    Schema(Box<schema::Command>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Pub(command) => command.run(),
            Self::Sub(command) => command.run(),
            Self::Schema(command) => command.run(),
        }
    }
}

fn type_name(name: &str) -> Result<String, SchemaError> {
    Schema::check_name(name).map(|()| name.to_owned())
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-9..1e15).contains(number)).ok_or("give a number above 0")
}

/// `1 event`, `2 events`.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
