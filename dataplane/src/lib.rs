//! The cores that forward events. Internal to Tamis: nothing here is kept from release to release.
//!
//! In the order that an event meets them:
//!
//! - `io`: sockets, on io_uring or epoll, and `tls` over them.
//! - `core`: one pinned thread's loop of receive, match, enqueue, flush.
//! - `forward`: the [`Forwarder`], which is that work with no I/O and no clock.
//!   It numbers events, records them and reads them back through `tamis-store`.
//! - `keyed`: the copy of a keyed event that goes to the control plane, for its current values.
//! - `mesh`: the rings between cores.
//!
//! The control plane starts the cores as a [`Dataplane`], hears their [`Notice`]s and reads their
//! [`counters`]. Its changes come as a [`Commit`] of [`Command`]s and [`Routes`], which the [`Committer`]
//! applies; the routes reach the cores through `rcu`. Both planes charge what clients hold to one total of
//! [`memory`], and to each token's [`Quota`].

#![doc(hidden)]

mod command;
mod commit;
mod core;
pub mod counters;
mod dataplane;
mod forward;
mod io;
mod keyed;
pub mod memory;
mod mesh;
mod pulse;
mod quota;
mod rcu;
mod tls;

pub use command::{
    Command, Ending, Heartbeat, LinkCommand, LinkNotice, Notice, Origin, Placement, Plan, RemotePlan,
    RemoteStart, Role, Routes, Settings, Ticket,
};
pub use commit::{Commit, Committer, Cores};
pub use dataplane::{Dataplane, Ports, Report, Socket, StartError};
pub use forward::{Forwarder, MAX_FRAME_BYTES, Parcel, QueueMemory};
pub use io::{IoMode, NoUring, probe_uring};
pub use keyed::KeyedRun;
pub use pulse::Pulse;
pub use quota::Quota;
pub use tamis_index::InterfaceId;
pub use tamis_xdp as xdp;

/// What `rcu` is built from in its loom test.
#[cfg(all(test, loom))]
mod sync {
    pub use loom::sync::atomic::{AtomicPtr, AtomicU64, fence};
    pub use loom::sync::{Arc, Mutex};
}

/// What `rcu` is built from.
#[cfg(not(all(test, loom)))]
mod sync {
    pub use std::sync::atomic::{AtomicPtr, AtomicU64, fence};
    pub use std::sync::{Arc, Mutex};
}
