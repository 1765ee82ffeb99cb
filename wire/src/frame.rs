//! Internal. How a byte stream divides into frames.

/// A router's number for a type, dense from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub u32);
