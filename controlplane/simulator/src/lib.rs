//! Internal to Tamis. Networks of routers in virtual time, where everything follows from one seed.
//!
//! The routers are the real control plane, index and forwarder. Only sockets, threads and the clock
//! are made up.
//!
//! - [`World`]: routers, clients and the byte pipes between them, and the faults that befall them.
//! - [`trial`]: a random network under random churn and faults, judged against the promises.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod trial;
mod world;

pub use world::{ClientId, Heard, LinkTraffic, Observer, Path, World};
