//! Files, typed out or generated here, as the events and messages that a user gets from them.

mod inference;
mod json;
mod known_types;
mod misreads;
mod pipes;
mod printing;
mod properties;
mod settings;
mod spelling;
mod tables;

use std::cell::RefCell;
use std::io::{Seek, Write};
use std::sync::Arc;

use clap::{Args, Command, FromArgMatches};
use tamis_files::{Events, FileError, Options, Source, Target, Watcher};
use tamis_wire::{Event, Field, Schema};

#[derive(Default)]
struct Warnings(RefCell<Vec<String>>);

impl Watcher for Warnings {
    fn warn(&self, warning: FileError) {
        self.0.borrow_mut().push(warning.to_string());
    }
}

/// All that reading a file gave.
#[derive(Debug, Default)]
struct Outcome {
    /// As `name type, ...`.
    fields: String,
    events: Vec<String>,
    warnings: String,
    error: Option<String>,
}

impl Outcome {
    #[track_caller]
    fn events(&self) -> &[String] {
        assert_eq!(self.error, None);
        &self.events
    }

    #[track_caller]
    fn fails_with(&self, parts: &[&str]) -> &Self {
        assert_contains(self.error.as_ref().unwrap_or_else(|| panic!("no error in {self:?}")), parts);
        self
    }

    #[track_caller]
    fn warns_of(&self, parts: &[&str]) -> &Self {
        assert_contains(&self.warnings, parts);
        self
    }
}

#[track_caller]
fn assert_contains(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

fn options(flags: &str) -> Options {
    let command = Options::augment_args(Command::new("test").no_binary_name(true));
    Options::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace()).unwrap()).unwrap()
}

/// A type from `name type, ...`, where `?` after a type makes it optional.
fn schema(fields: &str) -> Arc<Schema> {
    let field = |text: &str| {
        let (name, kind) = text.rsplit_once(' ').unwrap();
        let new = if kind.ends_with('?') { Field::optional } else { Field::required };
        new(name.to_owned(), kind.trim_end_matches('?').parse().unwrap())
    };
    Schema::new("t", fields.split(", ").map(field).collect()).unwrap().into()
}

fn source(bytes: impl AsRef<[u8]>) -> Source {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.rewind().unwrap();
    Source::new("file", file).unwrap()
}

fn to_json(event: Event<'_>) -> String {
    let mut json = vec![];
    tamis_wire::json::write_event(&event, &[], &[], &mut json);
    String::from_utf8(json).unwrap()
}

fn read(bytes: impl AsRef<[u8]>, target: Target, flags: &str) -> Outcome {
    let (warnings, mut outcome) = (Warnings::default(), Outcome::default());
    let read = Events::open(source(bytes), &options(flags), target, &warnings).and_then(|mut events| {
        let fields = events.schema().fields().iter().map(|field| format!("{} {}", field.name, field.kind));
        outcome.fields = fields.collect::<Vec<_>>().join(", ");
        while let Some(tamis_files::Change { event, .. }) = events.read()? {
            outcome.events.push(to_json(event));
        }
        Ok(())
    });
    Outcome {
        error: read.err().map(|error| error.to_string()),
        warnings: warnings.0.take().join("\n"),
        ..outcome
    }
}

fn inferred(bytes: impl AsRef<[u8]>) -> Outcome {
    inferred_with(bytes, "")
}

fn inferred_with(bytes: impl AsRef<[u8]>, flags: &str) -> Outcome {
    read(bytes, Target::Inferred("t".to_owned()), flags)
}

fn declared(fields: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    read(bytes, Target::Fixed(schema(fields)), "")
}
