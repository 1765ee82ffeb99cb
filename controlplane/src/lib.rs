//! A router's control plane. Internal to Tamis: nothing here is kept from release to release.
//!
//! It is a set of state machines with no I/O and no clock. Each owns its state, takes input through
//! `handle_*` and gives output through `poll_*`; [`Control`] wires them together. In the order that a
//! subscription meets them:
//!
//! - `scheduler`: whose frames are served next.
//! - `sessions`: the connections, each with the rights that [`access`] gave it.
//! - `tokens`: what the holders of each token use together.
//! - `greetings`: how one becomes a client or a link.
//! - `requests`: what a client asks for.
//! - `positions`: where a subscriber may begin in history, by its `passes`. `sources`: the streams that publishers name.
//! - `patterns`: subscriptions to several types.
//! - `catalog`: types and the interest in them, as the index and as summaries.
//! - `network`: links, the spanning tree, and what routers tell each other. `history_watch`: whether history spans a failover.
//! - `values`: the newest event for each key, and the subscriptions that are views of those.
//! - `acks`: answers, held until what they acknowledge is in force.
//! - `outbox`: the commands that all this produces, gathered into a commit for the cores.
//!
//! [`admin`] is what operators see and change of them, and [`tuning`] what they can set. [`Restore`] takes back what a
//! journal holds. `tamis-server` runs it all on a thread beside the cores.

#![doc(hidden)]
#![forbid(unsafe_code)]

pub mod access;
mod acks;
pub mod admin;
mod catalog;
mod control;
mod greetings;
mod history_watch;
mod network;
mod outbox;
mod passes;
mod patterns;
mod positions;
mod requests;
mod restore;
mod scheduler;
mod sessions;
mod sources;
mod table;
mod tokens;
pub mod tuning;
mod values;

pub use control::Control;
pub use network::peer_address;
pub use restore::Restore;
pub use sessions::{LaneEndpoints, Origin};
pub use tamis_dataplane::{counters, memory};
