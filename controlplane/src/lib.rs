//! A router's control plane. Internal to Tamis: nothing here is kept from release to release.
//!
//! [`Control`] is all of its logic, as a state machine with no I/O and no clock. In the order that a
//! subscription meets its parts:
//!
//! - `control`: connections, their requests, and when to acknowledge them.
//! - [`access`]: who may do what.
//! - `catalog`: types and the interest in them, as the index and as summaries.
//! - `network`: links, the spanning tree, and what routers tell each other.
//! - `outbox`: the commands that all this produces, gathered into a [`Commit`].
//!
//! `tamis-server` runs it on a thread beside the cores. [`tuning`] holds its keys.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod access;
mod catalog;
mod control;
mod network;
mod outbox;
pub mod tuning;

pub use control::{Control, LaneEndpoints, Origin, admin};
pub use outbox::Commit;
pub use tamis_dataplane::counters;
