//! A router's HTTP API, and the rest of what an operator meets. Internal to Tamis.
//!
//! In the order that a request meets the parts:
//!
//! - `server`: the listener, on one thread of its own.
//! - `guard`: keeps other origins out, but for those that `origin` admits, and checks the caller's token.
//! - `places` and `body`: the limits on connections, and on what their requests hold.
//! - `routes`: one module per resource. Each asks the control thread through a [`Context`].
//! - `backend`: what they need of the running router, as a trait that `tamis-server` implements.
//! - `connection`: the event routes' own connections to the router. `tunnel` joins a WebSocket to one.
//! - `state`: the changes that outlast a restart. `reload` puts a new configuration under them.
//! - `problem`: errors, as `application/problem+json`.
//!
//! [`log`] writes the router's log. The dashboard's files are in `dashboard/`, beside `src/`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod backend;
mod body;
mod connection;
mod context;
mod guard;
pub mod log;
mod origin;
mod places;
mod problem;
mod reload;
mod routes;
mod server;
mod state;
mod tunnel;

pub use backend::{Action, Backend, Confirmation, ControlStatus, Expiry, RouterInfo, Stopped};
pub use body::MAX_BODY_BYTES;
pub use context::Context;
use guard::Caller;
pub use origin::PageOrigin;
pub use problem::{Json, Path, Problem, Query};
pub use reload::ReloadError;
pub use routes::Routes;
pub use server::{Api, Options};
pub use state::{Editable, State, StateError};
pub use {axum, utoipa, utoipa_axum};
