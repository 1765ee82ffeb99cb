//! Internal to Tamis: what its tests, fuzz targets and benchmarks share.
//!
//! | Module | Feature | Gives |
//! |---|---|---|
//! | `captures` | | Capture files and market feeds, written byte by byte |
//! | `machine` | `machine` | A router with no sockets and no clock |
//! | `process` | `process` | The `tamis` command, and routers as processes |
//! | `site` | `process` | A router, and commands that are run against it |
//! | `ticks` | `process` | Numbered events through one router, over every transport |
//! | `feed` | `process` | The same of several types, mixed |
//! | `raw` | `process` | A client that speaks the protocol by hand |
//! | `network` | `process` | Chains and triangles of routers |
//! | `hosts` | `hosts` | Network namespaces, joined by veth pairs |
//! | `brokers` | `brokers` | The protocols of NATS and Valkey, for the load generator |
//! | `jetstream` | `brokers` | NATS JetStream, as a stream and as a key-value bucket |

#![allow(missing_docs, reason = "a helper has a comment where its name does not say enough")]

#[cfg(feature = "brokers")]
pub mod brokers;
pub mod captures;
#[cfg(feature = "process")]
pub mod feed;
#[cfg(feature = "hosts")]
pub mod hosts;
#[cfg(feature = "brokers")]
pub mod jetstream;
#[cfg(feature = "machine")]
pub mod machine;
#[cfg(feature = "process")]
pub mod network;
#[cfg(feature = "process")]
pub mod process;
#[cfg(feature = "process")]
pub mod raw;
#[cfg(feature = "process")]
pub mod site;
#[cfg(feature = "process")]
pub mod ticks;
