//! The client's side of the protocol, as a state machine with no I/O and no clock. The client libraries, the
//! HTTP event routes and billing all drive it. Internal to Tamis, but for what `tamis-client` documents.
//!
//! [`Session`] wires the parts together. In the order that a request and then an event meet them:
//!
//! - `requests`: what has been asked and not answered.
//! - `inbox`: the bytes from the router, which are read in place. `thinning` shortens it for a slow reader.
//! - `types`: what the router's type ids stand for.
//! - `publications` and `subscriptions`: what is in force, kept so that it can be asked for again.
//! - `source` and `durability`: what a publisher can send again, and what it knows to be on the disk.
//! - `tracker`: the positions of events, and the cursor.
//! - `view`: the keys that a subscriber to current values has been shown.
//! - `recovery`: how far that has got, after a reconnection.
//! - `message`: what a subscriber receives. A [`Matcher`] tells which subscriptions an event matched.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod durability;
mod error;
mod inbox;
mod matcher;
mod message;
mod publications;
mod recovery;
mod requests;
mod session;
mod source;
mod subscriptions;
mod terms;
mod thinning;
mod tracker;
mod types;
mod view;

pub use error::Error;
pub use matcher::{Matcher, Scan};
pub use message::{Delivery, EventPlace, Gap, Left, Notice, Ready};
pub use publications::Publication;
pub use requests::Question;
pub use session::Session;
pub use subscriptions::{Subscription, SubscriptionTable, Wording};
pub use terms::Terms;
pub use tracker::{Position, Tracker};
