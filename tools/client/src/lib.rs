//! Publishes events to a Tamis router, and subscribes to them by content.
//!
//! ```no_run
//! use tamis_client::{Client, EventType, Message, Params};
//!
//! #[derive(EventType)]
//! struct Quote {
//!     symbol: String,
//!     price: f64,
//! }
//!
//! let mut client = Client::connect("127.0.0.1:7420")?;
//! let band = client.subscribe_to::<Quote>("price > :floor", Params::new().with("floor", 100))?;
//! client.send(&Quote { symbol: "IBM".into(), price: 125.5 })?;
//! client.update_params(band, Params::new().with("floor", 120))?;
//! loop {
//!     match client.recv()? {
//!         Message::Event(delivery) => println!("{}", delivery.decode::<Quote>()?.price),
//!         other => eprintln!("{other:?}"),
//!     }
//! }
//! # Ok::<(), tamis_client::Error>(())
//! ```
//!
//! Events are structs that derive [`EventType`], or are built and read by [`Schema`] at run time. From the
//! caller to the socket:
//!
//! - [`Client`] blocks or polls, and `AsyncClient` awaits. Each drives
//! - a connection, which never blocks, and redials when it breaks or falls silent. That drives
//! - the session of `tamis-session`, which is the protocol with no I/O, and yields each [`Message`]. It asks
//! - the matcher which subscriptions an event matched.
//!
//! The features are `derive` and `tls`, which are on by default, and `tokio`.

#![forbid(unsafe_code)]

#[cfg(feature = "tokio")]
mod async_client;
mod client;
#[doc(hidden)]
mod connection;
mod error;
#[doc(hidden)]
mod matcher;
mod message;
mod opening;
mod options;
mod pace;
mod redial;
mod routers;
mod silence;
mod transport;
mod typed;

#[cfg(feature = "tokio")]
pub use async_client::AsyncClient;
pub use client::Client;
pub use error::Error;
pub use message::{Delivery, Message};
pub use options::{Options, Transport};
#[cfg(feature = "derive")]
pub use tamis_derive::EventType;
#[doc(inline)]
pub use tamis_session::{Gap, Left, Position, Publication};
pub use tamis_wire::filter::{Param, Params, Warning};
#[doc(inline)]
pub use tamis_wire::message::history::{Cursor, PlaceError, Since, Until};
pub use tamis_wire::message::{Code, GapReason, OnSlow, Refusal, SubscriptionId};
pub use tamis_wire::{
    BuildError, Decimal, Event, EventBuilder, Field, FieldId, FieldType, Schema, SchemaError, Value,
};
pub use typed::{EventType, FieldValue};

/// Internal: what the derive macro's output uses.
#[doc(hidden)]
pub mod derived {
    pub use crate::typed::{Definition, FieldSpec, Reader, Writer};
}

/// Internal: what the Python client drives.
#[doc(hidden)]
pub mod polled {
    pub use tamis_session::{Error as SessionError, Question, Ready};

    pub use crate::connection::{Connection, Operation, Session, Step};
    pub use crate::message::read_message;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust-client.md")]
struct ManualCompiles;
