//! `tamis._native`: the part of the Python client that touches bytes. It never waits; the Python package
//! does that, where signals and event loops work as their users expect.
//!
//! - `values`: Python objects as field values and filter parameters, and back.
//! - `rows` and `columns`: events as dicts, and as Arrow's buffers.
//! - `request`: what can be asked of a router.
//! - `link`: a connection that several threads or tasks take turns on. `wait` is how they sleep.
//! - `connection`: the class through which Python calls all of that.

#![forbid(unsafe_code)]

mod columns;
mod connection;
mod error;
mod link;
mod request;
mod rows;
mod values;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        columns::Batch,
        connection::{Connection, Gap},
        request::Request,
        rows::Publisher,
        wait::Wait,
    };
}
