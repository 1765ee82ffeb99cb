//! The tuning keys. Each is declared once, here: the config file, `--set`, the API and the
//! reference all take them from this table.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tamis_dataplane::{MAX_FRAME_BYTES, Settings};
use tamis_store::Limits;
use tamis_wire::filter::{DEFAULT_NESTING, MAX_NESTING};
use tamis_wire::message::{Code, Refusal};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const HOUR_MS: u64 = 3_600_000;

/// The values that a key takes.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Range {
    Numbers {
        min: u64,
        max: u64,
    },
    /// Held as the position of the word.
    Words {
        words: &'static [&'static str],
    },
}

/// One key's entry in the table.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Key {
    pub name: &'static str,
    pub help: &'static str,
    pub range: Range,
    place: fn(&mut Tuning) -> &mut u64,
}

const fn numbers(min: u64, max: u64) -> Range {
    Range::Numbers { min, max }
}

/// The values of `log.level`.
pub const LOG_LEVELS: &[&str] = &["error", "warn", "info", "debug", "trace"];

macro_rules! keys {
    ($(#[doc = $help:literal] $name:literal $field:ident = $default:expr, $range:expr;)*) => {
        /// The value of every key.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Tuning {
            $(#[doc = $help] pub $field: u64,)*
        }

        impl Default for Tuning {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        /// Every key.
        pub const KEYS: &[Key] = &[
            $(Key { name: $name, help: $help.trim_ascii(), range: $range, place: |tuning| &mut tuning.$field },)*
        ];
    };
}

keys! {
    /// How long a core polls after its last work before it sleeps.
    "poll.spin_us" spin_us = 0, numbers(0, 1_000 * HOUR_MS);
    /// How many events are matched together.
    "batch.burst_events" burst_events = tamis_index::BURST as u64, numbers(1, tamis_index::BURST as u64);
    /// The most bytes in one send.
    "batch.send_bytes" send_bytes = 4 * MIB, numbers(16 * KIB, 4 * MIB);
    /// The largest UDP datagram, for lanes opened from now on. A path with a smaller MTU lowers it.
    "udp.datagram_bytes" datagram_bytes = 1_408, numbers(256, 8_952);
    /// The most unacknowledged datagrams on a lane opened from now on. A client's socket buffer may lower it.
    "udp.window" udp_window = 512, numbers(1, 16_384);
    /// The most that may wait for one interface.
    "queue.bytes" queue_bytes = 64 * MIB, numbers(64 * KIB, 1024 * GIB);
    /// The most that may wait for all interfaces together.
    "queue.total_bytes" queue_total_bytes = GIB, numbers(MIB, 1024 * GIB);
    /// The backlog at which a `block` subscriber holds its publishers back, and a `catch-up` one turns to history.
    "queue.block_bytes" block_bytes = 2 * MIB, numbers(64 * KIB, 1024 * GIB);
    /// How long a `block` subscriber may hold them without reading before it is disconnected.
    "queue.block_stall_ms" block_stall_ms = 5_000, numbers(100, HOUR_MS);
    /// The backlog at which a `conflate` subscriber starts to get only the newest events.
    "queue.conflate_bytes" conflate_bytes = 256 * KIB, numbers(16 * KIB, 1024 * GIB);
    /// The work that a connection's filters may take for each event before its events are set aside to be tested later.
    "share.residual_work" residual_share = 256, numbers(0, 1 << 30);
    /// The most history, in memory or under `--history`. 0 keeps none. In memory it gets at most a quarter of `limit.memory_bytes`.
    "history.bytes" history_bytes = 64 * MIB, numbers(0, 1 << 50);
    /// The age past which history is given up. 0 is any age.
    "history.seconds" history_seconds = 0, numbers(0, 1 << 32);
    /// Under `--history`, how long an event may take to reach the disk when nobody asks for a durable sync.
    "history.sync_ms" history_sync_ms = 200, numbers(2, HOUR_MS);
    /// How long the events of a source that has several publishers wait for another to fill the hole before them.
    "source.wait_ms" source_wait_ms = 50, numbers(0, HOUR_MS);
    /// How long lost events are waited for before a gap is announced: those of a router that cannot be reached, and those of a stream that a link falls ever further behind with.
    "repair.hold_ms" repair_hold_ms = 5_000, numbers(0, HOUR_MS);
    /// In a network, how long a deleted key is remembered, so that an older value at a router that was cut off cannot come back.
    "values.tombstone_ms" tombstone_ms = 600_000, numbers(1_000, 1_000 * HOUR_MS);
    /// The most requests that go into one snapshot.
    "snapshot.max_changes" snapshot_changes = 256, numbers(1, 1 << 20);
    /// The least time between two snapshots. A change after a quiet spell never waits for it.
    "snapshot.interval_us" snapshot_interval_us = 0, numbers(0, 1_000_000);
    /// The most boxes in a summary; 1 is one least upper bound per field.
    "summary.budget" summary_budget = 4_096, numbers(1, 1 << 20);
    /// How long a narrower summary may wait to be sent. A wider one goes at once.
    "summary.narrow_delay_ms" narrow_delay_ms = 100, numbers(0, HOUR_MS);
    /// The time between heartbeats on a link.
    "link.heartbeat_ms" heartbeat_ms = 500, numbers(50, HOUR_MS);
    /// The silence after which a link is down; never less than three of the peer's heartbeats.
    "link.timeout_ms" link_timeout_ms = 3_000, numbers(200, HOUR_MS);
    /// The longest wait before a peer is dialled again.
    "link.retry_ms" retry_ms = 2_000, numbers(50, HOUR_MS);
    /// How long a mended link must stay up before the tree returns to it for being cheaper.
    "link.return_ms" return_ms = 3_000, numbers(0, HOUR_MS);
    /// How long `/readyz` waits for the links to the configured peers.
    "timeout.ready_ms" ready_ms = 10_000, numbers(0, HOUR_MS);
    /// How long an acknowledgement waits for other routers before it reports a time-out.
    "timeout.ack_ms" ack_ms = 5_000, numbers(50, HOUR_MS);
    /// How long a new connection has for its handshake.
    "timeout.handshake_ms" handshake_ms = 5_000, numbers(50, HOUR_MS);
    /// How long a closing connection, or a stopping router, has to drain its queue.
    "timeout.drain_ms" drain_ms = 5_000, numbers(0, HOUR_MS);
    /// How long a client's host may acknowledge nothing, or a client that promised heartbeats be silent.
    "timeout.client_ms" client_ms = 30_000, numbers(1_000, HOUR_MS);
    /// How long a source that has no publisher is remembered, so that what is sent again is known for a repeat.
    "timeout.source_ms" source_ms = HOUR_MS, numbers(1_000, 1_000 * HOUR_MS);
    /// The most memory for all that clients can make grow. 0 is half of what the process may use, and less than 4 MiB counts as that.
    "limit.memory_bytes" memory_bytes = 0, numbers(0, 1 << 50);
    /// The largest event.
    "limit.event_bytes" event_bytes = MIB, numbers(64, MAX_FRAME_BYTES as u64);
    /// The largest filter, with its parameters.
    "limit.filter_bytes" filter_bytes = 2 * MIB, numbers(64, 8 * MIB);
    /// How deep a filter's parentheses may go.
    "limit.filter_nesting" filter_nesting = DEFAULT_NESTING as u64, numbers(1, MAX_NESTING as u64);
    /// The most types, and the most undeclared names that subscriptions may wait for.
    "limit.types" types = 65_536, numbers(1, 1 << 20);
    /// The most connections. The limit on open files may be lower.
    "limit.connections" connections = 65_536, numbers(1, 1 << 20);
    /// The most subscriptions of the router's own clients.
    "limit.subscriptions" subscriptions = 1 << 24, numbers(1, 1 << 31);
    /// The most named sources.
    "limit.sources" sources = 16_384, numbers(1, 1 << 20);
    /// The least important messages that are logged.
    "log.level" log_level = 2, Range::Words { words: LOG_LEVELS };
}

/// Why a change was refused.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum TuningError {
    #[error("{name:?} is no tuning key{}", nearest.map(|key| format!(": did you mean `{key}`?")).unwrap_or_default())]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("`{name}` cannot be {value}: it takes {range}")]
    Invalid { name: &'static str, value: Value, range: Range },
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Numbers { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Words { words } => write!(f, "one of {}", words.join(", ")),
        }
    }
}

impl Key {
    /// This key's value in `tuning`.
    pub fn value(&self, mut tuning: Tuning) -> Value {
        let held = *(self.place)(&mut tuning);
        match self.range {
            Range::Numbers { .. } => held.into(),
            Range::Words { words } => words.get(held as usize).copied().into(),
        }
    }

    fn parse(&self, value: &Value) -> Option<u64> {
        match self.range {
            Range::Numbers { min, max } => value
                .as_u64()
                .or_else(|| value.as_str()?.trim().parse().ok())
                .filter(|n| (min..=max).contains(n)),
            Range::Words { words } => {
                let given = value.as_str()?.trim();
                words.iter().position(|word| word.eq_ignore_ascii_case(given)).map(|at| at as u64)
            }
        }
    }
}

impl Tuning {
    /// This tuning with all of `changes`, or the first that is wrong. A number may come as a string.
    pub fn with<'a>(
        mut self,
        changes: impl IntoIterator<Item = (&'a str, &'a Value)>,
    ) -> Result<Self, TuningError> {
        for (name, value) in changes {
            let key = KEYS.iter().find(|key| key.name == name).ok_or_else(|| TuningError::Unknown {
                name: name.to_owned(),
                nearest: tamis_wire::nearest(name, KEYS.iter().map(|key| key.name)),
            })?;
            let invalid = || TuningError::Invalid { name: key.name, value: value.clone(), range: key.range };
            *(key.place)(&mut self) = key.parse(value).ok_or_else(invalid)?;
        }
        Ok(self)
    }

    /// Every key with its value.
    pub fn to_json(self) -> Map<String, Value> {
        KEYS.iter().map(|key| (key.name.to_owned(), key.value(self))).collect()
    }

    /// What `limit.memory_bytes` comes to, if 0 stands for `default`.
    pub(crate) fn memory_limit(&self, default: usize) -> usize {
        if self.memory_bytes == 0 { default } else { self.memory_bytes.max(4 * MIB) as usize }
    }

    /// The part that history uses, where `limit.memory_bytes` comes to so many.
    pub(crate) fn history_limits(&self, memory_bytes: usize) -> Limits {
        Limits {
            bytes: self.history_bytes as usize,
            memory_bytes: memory_bytes / 4,
            age: Duration::from_secs(self.history_seconds),
            sync_interval: ms(self.history_sync_ms),
        }
    }

    /// The part that cores use, where `limit.memory_bytes` comes to so many.
    pub(crate) fn settings(&self, memory_bytes: usize, is_networked: bool) -> Settings {
        Settings {
            spin: Duration::from_micros(self.spin_us),
            burst_events: self.burst_events as usize,
            send_bytes: self.send_bytes as usize,
            event_bytes: self.event_bytes as usize,
            filter_bytes: self.filter_bytes as usize,
            queue_bytes: self.queue_bytes as usize,
            queue_total_bytes: self.queue_total_bytes as usize,
            block_bytes: self.block_bytes as usize,
            conflate_bytes: self.conflate_bytes as usize,
            residual_share: self.residual_share,
            source_wait: ms(self.source_wait_ms),
            repair_hold: ms(self.repair_hold_ms),
            is_networked,
            memory_bytes,
            client_timeout: ms(self.client_ms),
        }
    }
}

pub(crate) fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The refusal at the key `limit.{what}`.
pub(crate) fn past_limit(what: &str, limit: u64) -> Refusal {
    Refusal::new(Code::Limit, format!("the router has reached its limit of {limit} {what} (`limit.{what}`)"))
}
