//! Internal to Tamis: what its benchmarks and demonstrations share. It changes without notice.
//!
//! - [`Workload`]: seeded [`Subscription`]s and [`Events`] of one [`Kind`].
//! - [`Market`]: quotes that are pleasant to read, for demonstrations.
//! - [`process`]: starts a server on a core of its own, and reads what it costs.
//! - [`drive`]: puts a workload through a server, and checks every byte that comes back.
//! - [`latency`] and [`score`]: print what was measured.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod drive;
mod events;
pub mod latency;
mod market;
pub mod process;
pub mod score;
mod subscription;
mod workload;

pub use events::Events;
pub use market::Market;
pub use subscription::{Condition, Subscription, Test, number};
pub use workload::{Kind, Workload};
