//! The newest event for each key of a type.
//!
//! - `table`: the values, in numbered slots, and the way from a key to its slot.
//! - `scan`: finds the slots whose values may lie in some boxes, through a `grid` with an `axis` for each field.

mod axis;
mod grid;
mod scan;
mod table;

pub use self::scan::Scan;
pub use self::table::{KeyHash, Label, Slot, Table, Value};
