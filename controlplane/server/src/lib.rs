//! A running router. Internal to Tamis: nothing here is kept from release to release.
//!
//! In the order that a router meets the parts as it starts:
//!
//! - [`Config`]: what it starts with. [`tls`] reads its certificates, and `host` how much memory it may use.
//! - `exposure`: the check that an address beyond loopback has tokens.
//! - [`Router`]: puts the planes, billing and the HTTP API together.
//! - `planes`: starts the cores, on their `cpus`, and the control thread. `driver` is that thread's loop, and a [`Handle`] is how
//!   other threads talk to it.
//! - `tls_acceptor`, `plain`, `dial` and `shm`: what may block while a connection is made, each on a thread of its own.
//! - `billing`: the ledger, the key service and their HTTP routes.
//! - [`Daemon`]: a router that obeys the process's signals. `notify` and `watchdog` tell its service manager.
//! - [`doctor`]: checks a host before all that.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod billing;
mod config;
mod cpus;
mod daemon;
mod dial;
pub mod doctor;
mod driver;
mod error;
mod exposure;
mod handle;
mod host;
mod notify;
mod plain;
mod planes;
mod router;
mod shm;
pub mod tls;
mod tls_acceptor;
mod watchdog;

pub use config::Config;
pub use daemon::{Daemon, Reconfiguration, Sources};
pub use error::StartError;
pub use exposure::Exposed;
pub use handle::Handle;
pub use router::Router;
pub use tamis_api::{RouterInfo, Stopped, log};
pub use tamis_dataplane::IoMode;
pub use tamis_dataplane::xdp::XdpMode;
pub use tls::Tls;
