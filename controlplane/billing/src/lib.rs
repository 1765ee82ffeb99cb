//! Internal to Tamis: the network's side of paid streams. It changes without notice.
//!
//! One router runs it, on a thread of its own, as a client of that router. Neither plane knows of it.
//! In the order that a call meets the parts:
//!
//! - [`Service`]: the thread. `connection` drives its session with the router.
//! - [`Desk`]: answers calls, a batch to a transaction. It has no socket and no clock.
//! - `holds`: money set aside while a publisher is being asked.
//! - [`Ledger`]: accounts, prices, keys on sale and every sale, in the tables of `store`.
//! - `reports`: what the ledger reads out of those for operators, and the check that it balances.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod connection;
mod desk;
mod holds;
mod ledger;
mod reports;
mod service;
mod store;

pub use desk::{Desk, Outgoing};
pub use ledger::{Error, Ledger};
pub use reports::{AccountView, PriceView, Totals};
pub use service::Service;
