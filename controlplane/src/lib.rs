//! The control plane of the Tamis router.
