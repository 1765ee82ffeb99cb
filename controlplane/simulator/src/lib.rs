//! Internal to Tamis. Networks of routers in virtual time, where everything follows from one seed.
//!
//! The routers are the real control plane, committer, index and forwarders. Only sockets, threads and
//! the clock are made up.
//!
//! - [`SimulatedCores`]: one router's cores, without threads.
//! - [`World`]: routers, clients and the byte pipes between them, and the faults that befall them.
//! - [`trial`]: a random network under random churn and faults, judged against the promises.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod cores;
pub mod trial;
mod world;

pub use cores::SimulatedCores;
pub use world::{ClientId, Heard, Host, LinkTraffic, Observer, Path, World};
