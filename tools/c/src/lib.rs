//! `libtamis`: the Rust client behind a C interface. `docs/c.md` is its manual, and cbindgen makes `include/tamis.h`
//! from these modules. In the order that a program meets them:
//!
//! - `error` turns failures and panics into a status, and `pointer` checks what C passes.
//! - `options`, `schema`, `value` and `params` are what a program prepares.
//! - `client` connects, `publish` and `subscribe` ask, and `receive` fills a `message`.
//! - `waker` is the descriptor for the caller's own loop.
//!
//! Every exported function trusts its caller to keep *the header's rules*, which are at the top of `tamis.h`.

#![allow(unsafe_code, reason = "this crate is the boundary with C")]
#![allow(clippy::missing_safety_doc, reason = "the header's rules hold for every function")]

#[cfg(panic = "abort")]
compile_error!("libtamis turns panics into errors, so it needs `panic = \"unwind\"`");

mod client;
mod error;
mod message;
mod options;
mod params;
mod pointer;
mod publish;
mod receive;
mod schema;
mod subscribe;
mod value;
mod waker;
