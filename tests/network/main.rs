//! Networks of real router processes. Rare interleavings are the simulator's job.

mod failover;
mod promises;
mod real_data;
mod rig;
mod types;
mod wiring;

#[path = "../support/mod.rs"]
mod support;
