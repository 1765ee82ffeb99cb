//! Files as people save them, read as Tamis events and types. Internal to the `tamis` command.

#![forbid(unsafe_code)]

mod error;
mod settings;
mod text;

pub use error::{FileError, Place};
pub use settings::{read_filters, read_schemas, read_toml, schema_to_toml};
