//! How to connect.

use std::path::PathBuf;
use std::time::Duration;

use crate::OnSlow;

/// What carries a client's events. Its session is on TCP in every case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// The session's own connection.
    #[default]
    Tcp,
    /// Datagrams, to a router with `--udp` or `--xdp`. One that is lost becomes a [`Gap`](crate::Gap).
    Udp,
    /// Shared memory, with a router on this host that has `--shm`.
    Shm,
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Shm => "shared memory",
        })
    }
}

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
    /// What carries the events.
    pub transport: Transport,
    /// For how long after its last message receiving polls, and does not sleep. The default is zero.
    /// With more, the client's descriptor does not tell when to receive.
    pub spin: Duration,
    /// What the router does if this client falls behind.
    pub on_slow: OnSlow,
    /// How long to wait for the connection, and for an answer from a router that sends nothing. A router that
    /// shows no sign of life for so long, and for at least 3 s, while the client waits for messages or for room to
    /// send, counts as a broken connection.
    pub timeout: Duration,
    /// Promises to receive or to send at least this often, and the client then sends heartbeats as it waits. The router
    /// ends a connection that is silent for three times as long and for its `timeout.client_ms`. The default, zero,
    /// promises nothing, so the application may pause for as long as it likes.
    pub heartbeat: Duration,
    /// The most that is read ahead, to find an answer behind events that have not been received. Later events are
    /// then dropped, with a [`Gap`](crate::Gap). With the `Block` or `Disconnect` policy the call fails instead.
    pub inbox_bytes: usize,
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
            transport: Transport::Tcp,
            spin: Duration::ZERO,
            on_slow: OnSlow::Drop,
            timeout: Duration::from_secs(15),
            heartbeat: Duration::ZERO,
            inbox_bytes: 128 << 20,
            reconnect: Duration::ZERO,
        }
    }
}
