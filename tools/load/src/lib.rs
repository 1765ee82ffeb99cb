//! Internal to Tamis: what its benchmarks and demonstrations share. It changes without notice.
//!
//! - [`Workload`]: seeded [`Subscription`]s and [`Events`] of one [`Kind`].
//! - [`latency`] and [`score`]: print what was measured.

#![forbid(unsafe_code)]

mod events;
pub mod latency;
pub mod score;
mod subscription;
mod workload;

pub use events::Events;
pub use subscription::{Condition, Subscription, Test, number};
pub use workload::{Kind, Workload};
