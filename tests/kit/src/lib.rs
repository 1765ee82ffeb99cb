//! Internal to Tamis: what its tests, fuzz targets and benchmarks share.
//!
//! | Module | Feature | Gives |
//! |---|---|---|
//! | `captures` | | Capture files and market feeds, written byte by byte |
//! | `machine` | `machine` | A router with no sockets and no clock |
//! | `process` | `process` | The `tamis` command, and routers as processes |
//! | `ticks` | `process` | Numbered events through one router, over every transport |
//! | `raw` | `process` | A client that speaks the protocol by hand |
//! | `network` | `process` | Chains and triangles of routers |
//! | `hosts` | `hosts` | Network namespaces, joined by veth pairs |
//! | `brokers` | `brokers` | The protocols of NATS and Valkey, for the load generator |

#![allow(missing_docs, reason = "a helper has a comment where its name does not say enough")]

#[cfg(feature = "brokers")]
pub mod brokers;
pub mod captures;
#[cfg(feature = "hosts")]
pub mod hosts;
#[cfg(feature = "machine")]
pub mod machine;
#[cfg(feature = "process")]
pub mod network;
#[cfg(feature = "process")]
pub mod process;
#[cfg(feature = "process")]
pub mod raw;
#[cfg(feature = "process")]
pub mod ticks;
