//! `tamis._native`: the part of the Python client that touches bytes. It never waits; the Python package
//! does that, where signals and event loops work as their users expect.
//!
//! - `values`: Python objects as field values and filter parameters, and back.
//! - `rows` and `columns`: events as dicts, and as Arrow's buffers.
//! - `settings` and `request`: a connection's options, and what can be asked of a router.
//! - `reader`: a connection's subscriptions. `message` is what they receive, and `view` the values that they hold.
//! - `seller` and `buyer`: paid streams, whose waits for the network are left to threads.
//! - `link`: a connection that several threads or tasks take turns on. `wait` is how they sleep.
//! - `connection`: the class through which Python calls all of that.

#![forbid(unsafe_code)]

mod buyer;
mod columns;
mod connection;
mod error;
mod link;
mod message;
mod reader;
mod request;
mod rows;
mod seller;
mod settings;
mod values;
mod view;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        columns::Batch,
        connection::Connection,
        message::{Current, Gap},
        request::Request,
        rows::Publisher,
        seller::Seller,
        wait::Wait,
    };
}
