//! Files as people save them, read as Tamis events and types. Internal to the `tamis` command.
//!
//! Every input is read twice, a pipe as far as it has been kept. The first pass learns how the file is
//! written, and the second makes events. In the order that data meets them:
//!
//! - `source`: a file or a pipe, whose start can be read again.
//! - `rows`: lines of a `table` or objects of `json`, as named cells of text.
//! - `spelling`: numbers and dates as they are written around the world.
//! - `survey`, `column`: the first pass, which settles the spelling and infers a type.
//! - `binding`, `value`, `events`: the second pass, which fits columns to fields and cells to values.
//! - `printer`: events as JSON Lines, CSV or a table.
//!
//! Apart from these, `settings` reads schema, configuration and filter files.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod binding;
mod column;
mod error;
mod events;
mod json;
mod options;
mod printer;
mod rows;
mod settings;
mod source;
mod spelling;
mod survey;
mod table;
mod text;
mod value;

pub use error::{FileError, Place};
pub use events::{Change, Events, Target, Watcher, infer};
pub use options::{DateOrder, DecimalMark, Epoch, Format, Options};
pub use printer::{Extra, MATCHED, Printer, Style};
pub use settings::{Version, read_filters, read_schemas, read_toml, schema_to_toml};
pub use source::Source;
