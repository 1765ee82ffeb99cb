//! The Rust client of the Tamis router.
