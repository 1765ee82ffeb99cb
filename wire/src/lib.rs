//! What Tamis says on the wire, with no I/O and no clock.
//!
//! In the order that data meets them:
//!
//! - [`Schema`]: a type, which is a name and its [`Field`]s.
//! - [`EventBuilder`]: lays [`Value`]s out as an event's bytes.
//! - [`Event`]: a checked view of those bytes, read in place.
//! - [`filter`]: the language that says which events are wanted.
//!
//! Items hidden from these pages are internal to Tamis's own crates and change without notice.

#![forbid(unsafe_code)]

mod builder;
#[doc(hidden)]
pub mod codec;
mod event;
pub mod filter;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod key;
#[doc(hidden)]
pub mod keyed;
mod layout;
#[doc(hidden)]
pub mod message;
mod schema;
#[doc(hidden)]
pub mod summary;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
#[doc(hidden)]
pub mod text;
mod value;

pub use builder::{BuildError, EventBuilder};
#[doc(hidden)]
pub use event::Template;
pub use event::{Event, EventError};
pub use schema::{Field, FieldId, FieldType, Schema, SchemaError};
#[doc(hidden)]
pub use schema::{Growth, nearest};
pub use value::{Decimal, Value};
