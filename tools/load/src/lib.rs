//! Generated workloads and load drivers for the Tamis router.
