//! Publishes events to a Tamis router, and subscribes to them by content.
//!
//! ```no_run
//! use tamis_client::{Client, Message, Params};
//!
//! let mut client = Client::connect("127.0.0.1:7420")?;
//! let band = client.subscribe("quote", "price > :floor", Params::new().with("floor", 100))?;
//! client.update_params(band, Params::new().with("floor", 120))?;
//! while let Message::Event(delivery) = client.recv()? {
//!     println!("{:?}", delivery.event());
//! }
//! # Ok::<(), tamis_client::Error>(())
//! ```
//!
//! - [`Client`] blocks on a socket. It drives
//! - the session, which is the protocol with no I/O, and yields each [`Message`];
//! - the session's subscriptions, which tell which of them an event matched.

#![forbid(unsafe_code)]

mod client;
mod error;
mod inbox;
mod message;
mod session;
mod subscriptions;
mod transport;

pub use client::{Client, Options};
pub use error::Error;
pub use message::{Delivery, Gap, Message};
pub use session::Publication;
pub use tamis_wire::filter::{Param, Params};
pub use tamis_wire::message::{Code, GapReason, OnSlow, Refusal, SubscriptionId};
pub use tamis_wire::{
    BuildError, Decimal, Event, EventBuilder, Field, FieldId, FieldType, Schema, SchemaError, Value,
};
