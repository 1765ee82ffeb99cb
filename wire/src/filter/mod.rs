//! The filter language: SQL's `WHERE` over one event.

#[doc(hidden)]
pub mod boxes;
mod params;

pub use params::{Param, Params};
