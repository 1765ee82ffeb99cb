//! Files as people save them, read as Tamis events and types. Internal to the `tamis` command.
//!
//! Every input is read twice, a pipe as far as it has been kept. The first pass learns how the file is
//! written, and the second makes events. In the order that data meets them:
//!
//! - `source`: a file or a pipe, whose start can be read again.
//! - `rows`: lines of a `table` or objects of `json`, as named cells of text.
//! - `spelling`: numbers and dates as they are written around the world.
//! - `survey`, `column`, `margins`: the first pass, which settles the spelling, finds the rows and infers a type.
//! - `plan`, `binding`: which field each column fills.
//! - `value`, `widening`, `events`: the second pass, which fits cells to fields, or a field to a cell.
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
mod margins;
mod options;
mod plan;
mod printer;
mod rows;
mod settings;
mod source;
mod spelling;
mod survey;
mod table;
mod text;
mod value;
mod widening;

pub use error::{FileError, Place};
pub use events::{Change, Events, Watcher, infer};
pub use options::{DateOrder, DecimalMark, Epoch, Format, Options};
pub use plan::Target;
pub use printer::{Extra, MATCHED, Printer, Style};
pub use settings::{Version, read_filters, read_schemas, read_toml, schema_to_toml};
pub use source::Source;
