//! Internal. What routers tell each other so that no event is lost; `docs/link-protocol.md` explains it.

use super::link::RouterId;
use super::progress::{Progress, Stamp};
use super::{GapReason, Loss};
use crate::frame::{Frame, Kind, TypeId, put_message};
use crate::{codec_enum, codec_struct};

/// What a router says of the events that enter at it, passed on by all others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginState {
    /// Whose it is.
    pub router: RouterId,
    /// Higher than that of the router's earlier ones.
    pub version: u64,
    /// The router's name.
    pub name: String,
    /// Its present epoch, by which it is known as an origin.
    pub epoch: u64,
    /// The latest of the earlier ones in its history, oldest first.
    pub earlier_epochs: Vec<u64>,
    /// The Ed25519 key that its passes are checked with.
    pub key: Vec<u8>,
    /// Since when it may have events, by its own clock. None if it has never had a publisher.
    pub active_since_ns: Option<u64>,
    /// What is being published there.
    pub publishers: Vec<Publisher>,
    /// The arrivals before which lie all events of the publishers that are no longer listed.
    pub finished: Vec<u64>,
    /// If it is stopping: all that it has had. It waits until every router has had those.
    pub last: Option<Vec<u64>>,
}

/// A type that is published at an origin, and by which source. Both are digests of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Publisher {
    /// 0 for any type, at an origin that has too many to list.
    pub type_digest: u64,
    /// 0 for a publisher that names no source.
    pub source: u64,
}

/// An [`OriginState`] on its way, with what changes as time passes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct OriginNews {
    pub state: std::sync::Arc<OriginState>,
    /// The origin's clock shows at least this.
    pub clock_ns: u64,
    /// For how long the sender has been unable to reach it.
    pub absent_ms: u64,
}

/// A request for one page of an origin's history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    /// The origin's present epoch.
    pub origin: u64,
    /// Where the page begins.
    pub begin: Begin,
    /// What is not wanted again.
    pub from: Progress,
    /// The one stream that is wanted, or [`Stamp::ALL_STREAMS`].
    pub stream: u32,
    /// Nothing is wanted that arrived at this time or later.
    pub until_ns: u64,
    /// The arrivals at which to stop. Without any, those that the origin has come to.
    pub end: Vec<u64>,
    /// From this time on, the reader may have had events that came without numbers.
    pub live_since_ns: u64,
    /// The page ends once it has so many bytes of events.
    pub bytes: u32,
}

/// Where a page begins. With the first two it is empty, and only tells where that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Begin {
    /// With the oldest event that is held.
    Oldest,
    /// At the `since_ns` of its progress, in whichever epoch that is.
    Time {
        /// Whether it is a gap if history does not reach so far back.
        is_owed: bool,
    },
    /// At its progress.
    Progress {
        /// What the last page said.
        forgiven: Vec<u64>,
    },
}

/// The end of a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The epoch that the reader has come to, and each core's arrival in it.
    pub epoch: u64,
    /// See `epoch`.
    pub arrivals: Vec<u64>,
    /// The arrivals at which it was to stop.
    pub end: Vec<u64>,
    /// Whether it has come to those.
    pub is_last: bool,
    /// What had been given up when a reader began with the oldest event, and so is no gap.
    pub forgiven: Vec<u64>,
}

/// What travels between the events on a link that numbers them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LinkMark {
    /// The next event has this stamp, which the receiver keeps in `slot`. It is live, or of the page for `fetch`.
    At { slot: u16, fetch: Option<u64>, stamp: Stamp, source: String },
    /// The same, with so much added to the stamp in the slot.
    Onward { slot: u16, number: u32, arrival: u32, time_ns: u32 },
    /// What follows has no stamps.
    Unnumbered,
    /// The receiver has had all that it wants of a core's arrivals before this one.
    Covered { origin: u64, core: u8, arrival: u64 },
    /// The origin's events from here on answer the `Join` with this number.
    Joined { origin: u64, serial: u64 },
    /// Ends the answer to a `Fetch`. Without a page, the way to the origin was lost.
    Page { fetch: u64, page: Option<Page> },
    /// The sender wants no more of a stream for now, or wants it again.
    Hold { origin: u64, stream: u32, is_held: bool },
    /// The sender has read so much of the connection.
    Taken { bytes: u64 },
}

/// The gap frame by which one copy of a source says that it lacks the numbers `from..until`, and has had all before
/// those. So it may well lack none. A copy begins with a hole from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Hole {
    pub loss: Loss,
    pub from: u64,
    pub until: u64,
}

codec_struct!(OriginState {
    router,
    version,
    name,
    epoch,
    earlier_epochs,
    key,
    active_since_ns,
    publishers,
    finished,
    last
});
codec_struct!(Publisher { type_digest, source });
codec_struct!(OriginNews { state, clock_ns, absent_ms });
codec_struct!(Fetch { origin, begin, from, stream, until_ns, end, live_since_ns, bytes });
codec_enum!(Begin { 0 => Oldest, 1 => Time { is_owed }, 2 => Progress { forgiven } });
codec_struct!(Page { epoch, arrivals, end, is_last, forgiven });
codec_enum!(LinkMark {
    1 => At { slot, fetch, stamp, source },
    2 => Onward { slot, number, arrival, time_ns },
    3 => Unnumbered,
    4 => Covered { origin, core, arrival },
    5 => Joined { origin, serial },
    6 => Page { fetch, page },
    7 => Hold { origin, stream, is_held },
    8 => Taken { bytes },
});
codec_struct!(Hole { loss, from, until });

impl LinkMark {
    /// Appends this mark's frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_message(Kind::MARK, TypeId(0), self, out);
    }
}

impl Hole {
    /// One that is no loss by itself: a copy's beginning, or how far it has got.
    pub fn harmless(from: u64, until: u64) -> Self {
        Self { loss: Loss { reason: GapReason::Source, count: Some(0) }, from, until }
    }

    /// The hole that these frames begin with, if they do, and its type.
    #[inline]
    pub fn read(mut frames: &[u8]) -> Option<(TypeId, Self)> {
        let frame = Frame::split_off(&mut frames).filter(|frame| frame.header.kind() == Kind::GAP)?;
        Some((frame.header.type_id(), frame.decode().ok()?))
    }

    /// Whether it is [`harmless`](Self::harmless).
    pub fn is_harmless(&self) -> bool {
        self.loss.count == Some(0)
    }
}
