//! Networks of real router processes. Rare interleavings are the simulator's job.

mod derived;
mod failover;
mod lanes;
mod mixed;
mod promises;
mod real_data;
mod repair;
mod strange_peers;
mod topology;
mod types;
mod wiring;
