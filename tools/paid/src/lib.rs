//! Sells, buys and audits paid streams. `docs/paid-reference.md` has the protocol, and what it cannot do.
//!
//! ```no_run
//! use std::time::Duration;
//! use tamis_client::{Client, Options, Params};
//! use tamis_paid::{Buyer, Received, Terms};
//!
//! let (router, publisher) = ("127.0.0.1:7420", std::env::var("PUBLISHER")?.parse()?);
//! let wallet = std::fs::read_to_string("reader.key")?.parse()?;
//! let mut buyer = Buyer::connect(router, &Options::default(), wallet, Terms::new(publisher))?;
//! let mut client = Client::connect(router)?;
//! client.subscribe("report", "topic = 'energy'", Params::new())?;
//! while let Some(received) = buyer.recv_timeout(&mut client, Duration::MAX)? {
//!     match received {
//!         Received::Opened { event, .. } => println!("{:?}", event.field("body")),
//!         other => eprintln!("{other:?}"),
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! In the order that a sale meets the parts:
//!
//! - [`Seller`]: puts keys on sale, and seals events under them.
//! - [`Buyer`]: buys the keys, and opens the events in order.
//! - `counter` and `log`: answer and record the requests that the network passes to the publisher.
//! - [`Audit`]: compares that log with the network's statement, by the statistics in `binomial`.
//! - `line`: a connection to the network, on which a call is repeated until it is answered.

#![forbid(unsafe_code)]

mod audit;
mod binomial;
mod buyer;
mod counter;
mod error;
mod line;
mod log;
mod seller;

pub use audit::{Audit, Verdict};
pub use buyer::{Buyer, Received, Terms, Unopened};
pub use error::Error;
#[doc(hidden)]
pub use log::Log;
pub use seller::{Offer, Sales, Seller};
pub use tamis_seal::call::Denial;
pub use tamis_seal::{BadHex, BadWallet, NetworkKey, PublicKey, Wallet};
