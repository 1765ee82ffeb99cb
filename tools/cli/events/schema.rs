//! `tamis schema`.

use std::io::{self, Write};
use std::path::PathBuf;

use tamis_files::{FileError, Options, Source, Watcher};

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a schema file whose type holds every row of a CSV, TSV or JSON file
    ///
    /// It is the type that `tamis pub` would declare. Edit it to make fields required or exact, then give
    /// it to `tamis run --schema` or `tamis pub --schema`.
    Infer {
        /// The file, or - for standard input
        file: PathBuf,
        /// The type's name
        #[arg(long = "type", value_name = "NAME", value_parser = super::type_name)]
        type_name: String,
        #[command(flatten)]
        options: Options,
    },
}

struct Warnings;

impl Watcher for Warnings {
    fn warn(&self, warning: FileError) {
        say!("warning: {warning}");
    }
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let Self::Infer { file, type_name, options } = self;
        let schema = tamis_files::infer(Source::open(&file)?, &options, &type_name, &Warnings)?;
        io::stdout().write_all(tamis_files::schema_to_toml(&schema).as_bytes())?;
        Ok(Outcome::Success)
    }
}
