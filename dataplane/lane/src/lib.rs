//! Lanes: a session's events on a faster transport, while all else stays on its TCP connection.
//! Internal to Tamis, and used alike by routers and clients. `docs/lanes.md` has the protocol.
//!
//! A side's stream of frames is cut in two, and the other side joins it again. What is above a lane
//! sees one ordered stream, with a gap notice where a datagram was lost and could not be sent again.
//!
//! - [`Splitter`]: events into numbered [`Datagram`]s, and all else onto the connection.
//! - [`udp`] and [`shm`]: what carries the datagrams.
//! - [`Merger`]: both back into one stream.
//! - `unacknowledged` and `lookahead`: the two ends of sending a lost datagram again, over the connection.

#![doc(hidden)]

mod datagram;
mod lookahead;
mod merger;
mod ring;
pub mod shm;
mod splitter;
pub mod udp;
mod unacknowledged;

use std::time::Duration;

pub use datagram::{Batch, Datagram, HEADER_BYTES, Position};
pub use merger::{Arrival, Malformed, Merger};
pub use splitter::Splitter;
use tamis_wire::frame::{Kind, TypeId, put_message};
use tamis_wire::message::lane::{LaneKey, Signal};

/// How long a missing datagram is waited for, in case it is only late.
pub const GRACE: Duration = Duration::from_millis(20);
/// In a lane frame's header: its body is a datagram, and no signal.
const RESENT: TypeId = TypeId(1);

/// What both ends of a lane have agreed.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Whose it is.
    pub key: LaneKey,
    /// The largest datagram, with its header.
    pub datagram_bytes: u16,
    /// How many datagrams may be unacknowledged. A ring needs no window: it fills.
    /// It sizes what a merger holds, so each side bounds the number that the other proposes.
    pub window: Option<u32>,
    /// Whether lost datagrams are sent again.
    pub resends: bool,
    /// On a link, the other router's key. Each end's datagrams bear the key of the end that they go to.
    pub peer: Option<LaneKey>,
}

impl Terms {
    /// The key in the datagrams that this end sends.
    pub fn sending_key(&self) -> LaneKey {
        self.peer.unwrap_or(self.key)
    }

    /// Whether such frames travel in datagrams. A link's marks do, since they stand between its events.
    #[inline]
    fn carries(&self, kind: Kind) -> bool {
        kind == Kind::EVENT || (kind == Kind::MARK && self.peer.is_some())
    }
}

/// Appends a signal's frame.
pub fn put_signal(signal: Signal, stream: &mut Vec<u8>) {
    put_message(Kind::LANE, TypeId(0), &signal, stream);
}
