//! Internal to Tamis. Packet captures and market feeds as events, and their replay through a router.
//!
//! In the order that data meets them:
//!
//! - `file`: decompresses, and takes packets from pcap and pcapng, in order of time.
//! - `net`: peels off link and IP headers, and puts fragments and TCP streams together.
//! - `feeds`: merges a feed's lines by sequence number, and turns its messages into events.
//! - `traffic`: finds the events in Tamis's own protocol; the [`Recorder`] writes it.
//! - [`Capture`] and its `decoder` drive those over a file, and [`Live`] drives a feed from sockets.
//!   Both fill a [`Batch`], whose [`Tally`] accounts for every packet. A [`Span`] picks a stretch of time.
//! - [`replay`] publishes a capture on a schedule and times the deliveries.
//! - [`report`] stores the result, and draws it.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod batch;
mod capture;
mod decoder;
mod feeds;
mod file;
mod fingerprint;
mod live;
mod net;
pub mod replay;
pub mod report;
mod span;
mod tally;
mod traffic;
pub mod units;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub use batch::{Batch, Item, Kind};
pub use capture::{Capture, Ending, feed_names};
pub use feeds::{Directory, EntryError, Place, Run};
use fingerprint::fingerprint;
pub use live::{LineAddress, LineCounts, Live, Wiring, live_feed_names};
pub use span::{Moment, NoDate, Side, Span};
pub use tally::{Skip, Tally};
pub use traffic::recording::{Recorder, whole_bytes};

/// A time or a span of time, in nanoseconds.
pub type Nanos = u64;

/// One second.
pub const SECOND: Nanos = 1_000_000_000;

/// How long a feed's packet waits for those before it, unless told otherwise.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// What can go wrong.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: io::Error },
    #[error("cannot write {name}: {cause}")]
    Write { name: String, cause: io::Error },
    #[error("{name} holds no {feed}: {holds}")]
    NoFeed { name: String, feed: String, holds: String },
    #[error("{name} {ending}")]
    Damaged { name: String, ending: Ending },
    #[error("there is no feed named `{0}`")]
    UnknownFeed(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: LineAddress, cause: io::Error },
    #[error("cannot reach the re-request server {address}: {cause}")]
    Server { address: SocketAddr, cause: io::Error },
    #[error("only MoldUDP64 re-request servers can be asked, and the {0} feed has none")]
    NoRequests(&'static str),
    #[error(transparent)]
    NoDate(#[from] NoDate),
    #[error("{name} has no event {span}")]
    EmptySpan { name: String, span: String },
    #[error("{0}. With --publish-only, a replay subscribes to nothing and measures no latency")]
    MayNotSubscribe(tamis_client::Error),
    #[error("cannot subscribe to `{type_name}`: {cause}")]
    Subscribe { type_name: String, cause: String },
    #[error("{name} is not the report of a replay: {cause}")]
    NotReport { name: String, cause: String },
    #[error(transparent)]
    Client(#[from] tamis_client::Error),
}
