//! `tamis manual` and `tamis completions`: both are made from the command line's own definition.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a man page for every command
    Manual {
        /// Where to write them, such as ~/.local/share/man/man1
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Print a shell's completion script
    ///
    /// In bash, for example: source <(tamis completions bash)
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut tamis = crate::Command::command();
        match self {
            Self::Manual { out } => std::fs::create_dir_all(&out)
                .and_then(|()| clap_mangen::generate_to(tamis, &out))
                .with_context(|| format!("cannot write man pages to {}", out.display()))?,
            Self::Completions { shell } => {
                // The generator panics if a write fails, as it does into a closed pipe.
                let mut script = vec![];
                clap_complete::generate(shell, &mut tamis, "tamis", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(Outcome::Success)
    }
}
