//! How to connect.

use std::path::PathBuf;
use std::time::Duration;

use crate::OnSlow;

/// How to connect. Start from [`Options::default`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// What operators see this connection as.
    pub name: String,
    /// The token, for a router that asks for one.
    pub token: Option<String>,
    /// Turns TLS on, trusting the authorities in this PEM file.
    pub tls_ca: Option<PathBuf>,
    /// What the router does if this client falls behind.
    pub on_slow: OnSlow,
    /// How long to wait for the connection, and for an answer from a router that sends nothing.
    pub timeout: Duration,
    /// For how long to try to connect again when the connection breaks. With zero, the default, a break is
    /// an error at once; with [`Duration::MAX`] it never is.
    ///
    /// The client then declares, advertises and subscribes again, and the stream has a [`Gap`](crate::Gap) there.
    pub reconnect: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: String::new(),
            token: None,
            tls_ca: None,
            on_slow: OnSlow::Drop,
            timeout: Duration::from_secs(15),
            reconnect: Duration::ZERO,
        }
    }
}
