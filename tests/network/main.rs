//! Networks of real router processes. Rare interleavings are the simulator's job.

mod failover;
mod promises;
mod real_data;
mod rig;
mod strange_peers;
mod types;
mod wiring;

#[path = "../support/machine.rs"]
mod machine;
#[path = "../support/mod.rs"]
mod support;
