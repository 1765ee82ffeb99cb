//! The forwarding cores of the Tamis router.
