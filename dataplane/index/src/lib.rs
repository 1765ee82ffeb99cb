//! The matching index of the Tamis router.
