//! The HTTP API and dashboard of the Tamis router.
