//! The newest event for each key of a type.
//!
//! - `table`: the values, in numbered slots. Its `places` lead from a key to its slot.
//! - `scan`: finds the slots whose values may lie in some boxes, through a `grid` with an `axis` for each field.

mod axis;
mod grid;
mod places;
mod scan;
mod table;

pub use self::places::KeyHash;
pub use self::scan::Scan;
pub use self::table::{Guess, Label, Slot, Table, Value};
