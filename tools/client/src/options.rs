//! How to connect.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use crate::{Error, OnSlow, Since, Until};

/// More than any token, in case the path leads to something else.
const TOKEN_FILE_BYTES: u64 = 64 << 10;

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
    /// A file that holds the token, in the place of `token`. It is read for each connection, so a client that
    /// [reconnects](Self::reconnect) follows a rotation, and goes on trying while the router refuses what the file holds.
    pub token_file: Option<PathBuf>,
    /// Turns TLS on, trusting the authorities in this PEM file, or the router's own self-signed certificate.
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
    /// The client then declares, advertises and subscribes again, and the stream has a [`Gap`](crate::Gap) there
    /// unless it [resumes](Self::resume). It also comes back after the router has ended it for a change to its token.
    pub reconnect: Duration,
    /// Makes an update or an unsubscription keep the events that had arrived before it took effect, and fail the new filter.
    /// They are otherwise discarded. Such an event may have [`matched`](crate::Delivery::matched) nothing. Views cannot have it.
    pub keep_arrived: bool,
    /// Where its subscriptions begin. If that is in the past, the events of all that are made before the first call to
    /// receive come in the order of their arrival.
    pub since: Since,
    /// Where they end, with [`Message::End`](crate::Message::End).
    pub until: Until,
    /// Asks for each event's [position](crate::Delivery::position), and for a [cursor](crate::Client::cursor). So do
    /// `since`, `until` and the `CatchUp` policy. A client with positions resumes when it reconnects.
    pub positions: bool,
    /// Asks for positions only if they can be had: not from a router of release 1, nor with the `Conflate` policy.
    pub resume: bool,
    /// Makes each subscription a live view of a [keyed](crate::Schema::with_key) type. It gets the newest event of each
    /// key that matches, then [`Message::Current`](crate::Message::Current), and then changes, among them
    /// [`Message::Left`](crate::Message::Left). A client that falls behind skips to the newest values, so it has no use
    /// for `on_slow`, history or positions.
    pub current: bool,
    /// Gives at most one event for each key in this time, the newest. It needs keyed types, with or without `current`.
    pub every: Duration,
    /// Publishes as a named source, `NAME` or `NAME@RUN`. After a reconnection it sends its recent events again, and
    /// the router drops repeats. Clients with the same `NAME@RUN` are copies of one stream, and `NAME` is a new run.
    pub source: Option<String>,
    /// How much of a source's recent events is kept for that.
    pub resend_bytes: usize,
    /// Makes [`sync`](crate::Client::sync) wait until the events are on the router's disk, and paces the publisher by it.
    pub durable: bool,
}

impl Options {
    /// The token to show now.
    pub(crate) fn read_token(&self) -> Result<Option<String>, Error> {
        let Some(path) = &self.token_file else { return Ok(self.token.clone()) };
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(TOKEN_FILE_BYTES)));
        let text = text.map_err(|cause| Error::TokenFile { path: path.clone(), cause })?;
        Ok(Some(text.trim().to_owned()))
    }

    /// Whether its subscriptions are views.
    pub(crate) fn has_views(&self) -> bool {
        self.current || !self.every.is_zero()
    }

    /// Whether it cannot do without positions.
    pub(crate) fn needs_positions(&self) -> bool {
        self.positions
            || self.since != Since::Now
            || self.until != Until::Never
            || self.on_slow == OnSlow::CatchUp
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: String::new(),
            token: None,
            token_file: None,
            tls_ca: None,
            transport: Transport::Tcp,
            spin: Duration::ZERO,
            on_slow: OnSlow::Drop,
            timeout: Duration::from_secs(15),
            heartbeat: Duration::ZERO,
            inbox_bytes: 128 << 20,
            reconnect: Duration::ZERO,
            keep_arrived: false,
            since: Since::Now,
            until: Until::Never,
            positions: false,
            resume: false,
            current: false,
            every: Duration::ZERO,
            source: None,
            resend_bytes: 32 << 20,
            durable: false,
        }
    }
}
