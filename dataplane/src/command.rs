//! What the control plane and the cores say to each other.

use std::sync::Arc;
use std::time::Duration;

use tamis_index::{InterfaceId, Snapshot};
use tamis_lane::Terms;
use tamis_store::{Start, Stream, Wants};
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Progress, SourceProgress};
use tamis_wire::message::repair::Fetch;
use tamis_wire::message::{GapReason, OnSlow, Refusal, RequestId};

use crate::counters::Traffic;

/// Everything that a core needs to know where an event goes.
pub struct Routes {
    /// The interfaces that want an event.
    pub filters: Snapshot,
    /// The interfaces with any interest in a type, as filters that match all. Gap notices go to them.
    pub audiences: Arc<Snapshot>,
    /// The interfaces that are never deferred: a link's messages must keep their place among its events.
    pub links: Arc<[InterfaceId]>,
    /// The other routers at which events may enter, by ascending epoch.
    pub origins: Arc<[Origin]>,
    /// Higher than that of all earlier routes.
    pub version: u64,
}

impl Routes {
    /// A router's first routes, with no links.
    pub fn new(filters: Snapshot, audiences: Snapshot) -> Self {
        Self {
            filters,
            audiences: Arc::new(audiences),
            links: Arc::default(),
            origins: Arc::default(),
            version: 0,
        }
    }
}

/// Another router, as a follower needs to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its present epoch.
    pub epoch: u64,
    /// The earlier ones in its history, oldest first.
    pub earlier_epochs: Vec<u64>,
    /// That of what it has last said of itself.
    pub version: u64,
    /// Its name.
    pub name: Arc<str>,
    /// What its passes are checked with.
    pub key: Vec<u8>,
    /// Its clock is at least so far ahead of this router's.
    pub clock_offset_ns: i64,
    /// Whether it has ever had a publisher.
    pub is_active: bool,
    /// Whether a router that was started later has its history.
    pub is_superseded: bool,
    /// Whether it is out of reach, and a router within reach has its name. It has then restarted.
    pub is_replaced: bool,
    /// When it could last be reached, by this router's clock, if it has been given up.
    pub gone_ns: Option<u64>,
}

/// How an interface's id names its core and its slot there.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    cores: usize,
    core_bits: u32,
}

impl Placement {
    /// The placement for this many cores.
    pub fn new(cores: usize) -> Self {
        Self { cores, core_bits: cores.next_power_of_two().trailing_zeros() }
    }

    /// How many cores there are.
    pub fn cores(self) -> usize {
        self.cores
    }

    /// The interface in a core's slot.
    pub fn interface(self, core: usize, slot: usize) -> InterfaceId {
        InterfaceId((slot << self.core_bits | core) as u32)
    }

    /// The core that owns an interface.
    #[inline]
    pub fn core(self, interface: InterfaceId) -> usize {
        interface.0 as usize & ((1 << self.core_bits) - 1)
    }

    /// The interface's place among its core's.
    #[inline]
    pub fn slot(self, interface: InterfaceId) -> usize {
        interface.0 as usize >> self.core_bits
    }
}

/// The tuning keys that cores use; the control plane documents them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Settings {
    pub spin: Duration,
    pub burst_events: usize,
    pub send_bytes: usize,
    pub event_bytes: usize,
    pub filter_bytes: usize,
    pub queue_bytes: usize,
    pub queue_total_bytes: usize,
    pub block_bytes: usize,
    pub conflate_bytes: usize,
    pub residual_share: u64,
    pub source_wait: Duration,
    pub repair_hold: Duration,
    /// Whether the router has ever had a peer.
    pub is_networked: bool,
    pub memory_bytes: usize,
    pub client_timeout: Duration,
}

/// A frame that a core sends by itself, again and again.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Heartbeat {
    pub interval: Duration,
    pub frame: Vec<u8>,
}

/// Where a subscriber that has asked for positions begins and ends.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Whether its events wait for [`Command::Read`].
    pub is_held: bool,
    /// Without it, with the next event to arrive.
    pub start: Option<Start>,
    /// The times of arrival that count.
    pub times: std::ops::Range<u64>,
    /// Whether it ends with what has arrived by that command.
    pub ends_now: bool,
    /// Why events are missing before its start, if they are.
    pub gap: Option<GapReason>,
    /// How far it had got with each source, on an earlier connection.
    pub sources: Vec<SourceProgress>,
    /// Where it begins with the events of other routers.
    pub remote: RemotePlan,
}

/// Where a subscriber begins with the events of other routers.
#[derive(Clone, Debug, Default)]
pub struct RemotePlan {
    /// How far it had got with some, on an earlier connection.
    pub origins: Vec<Progress>,
    /// Where it begins with the others.
    pub start: RemoteStart,
    /// It may not have what arrived before this time, by this router's clock.
    pub floor_ns: Option<u64>,
    /// Whether routers may yet be found that this one does not know.
    pub is_patient: bool,
    /// The epochs that its cursor names in vain.
    pub forgotten: Vec<u64>,
}

/// Where a subscriber begins with an origin that its cursor does not name.
#[derive(Clone, Copy, Debug, Default)]
pub enum RemoteStart {
    /// With the next event.
    #[default]
    Now,
    /// With the oldest.
    Oldest,
    /// At the moment when this router's clock showed this.
    Ago(u64),
    /// At the moment when the origin's did.
    Time(u64),
    /// As `Ago`, for a subscriber that has been served before.
    Resumed {
        /// An origin that was gone before this is of no concern.
        unknown_ns: u64,
        /// It begins here with the others.
        from_ns: u64,
    },
}

/// What a page of history is known by to the interface that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// Whose history it is.
    pub origin: u64,
    /// The interface's number for it.
    pub id: u64,
    /// Whether the interface is a link that only passes it on, and that number is its peer's.
    pub is_relayed: bool,
}

tamis_wire::codec_struct!(Ticket { origin, id, is_relayed });

/// Who is at the other end of an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Not yet known: it may send only small frames.
    Stranger,
    /// A publisher or subscriber.
    Client,
    /// Another router. Its events count only while the link is forwarding.
    #[allow(missing_docs)]
    Link { forwarding: bool },
}

/// From the control plane, about one interface.
#[derive(Debug)]
pub enum Command {
    /// The interface exists from now on, and counts here.
    Open(Arc<Traffic>),
    /// Changes its role. When a link starts or stops forwarding, subscribers get a gap notice.
    Role(Role),
    /// Accepts the events that it sends under the first id as the second type, or no longer.
    Admit(TypeId, Option<TypeId>),
    /// Tells the subscribers of a type that its events of that type are missing from here on.
    Interrupt(TypeId),
    /// Sets what happens when its queue is full.
    OnSlow(OnSlow),
    /// Lets its client, or the peer that has called, open a lane.
    OfferLane(Terms),
    /// Opens a link's lane, to this UDP port of the peer. Nothing is sent on the connection until the peer has it too.
    DialLane(Terms, u16),
    /// Queues control frames, behind the events so far.
    Send(Vec<u8>),
    /// The same for frames that many interfaces get.
    SendShared(Arc<[u8]>),
    /// Queues control frames that need not wait for events that are untested, nor stop conflation. No event
    /// follows them that only a filter of earlier routes wants.
    Answer(Vec<u8>),
    /// Queues control frames that have no place among the others.
    SendAhead(Vec<u8>),
    /// Queues what its views get. On a link these frames take turns with the streams.
    Values {
        /// They are never dropped.
        frames: Vec<u8>,
        /// How many values and keys they carry.
        count: u32,
        /// Whether [`Notice::Drained`] is to follow.
        awaits_drain: bool,
    },
    /// It gets views, so little should wait in its socket.
    KeepFresh,
    /// Has the core measure its silence from now on, and perhaps send it heartbeats.
    Watch(Option<Heartbeat>),
    /// This many bytes of its control frames have been dealt with, so it may send more.
    Consumed(usize),
    /// Its events come with marks from now on.
    Follow(Box<Plan>),
    /// What covers its filters, for passing over blocks of history.
    Want(Arc<Wants>),
    /// Its subscriptions are in force, so that their past can be read.
    Read,
    /// Its events are a copy of this source, whose home is the core with this number.
    Source(Arc<Stream>, usize),
    /// Tells it how its source stands, and whether all routers drop the repeats of what another has taken.
    ReportSource(bool),
    /// No page will come for this ticket, and events of these types may be missing.
    NoPage(Ticket, Vec<TypeId>),
    /// Tells this router's own subscribers to these types that events may be missing. Any interface's id will do.
    Announce(Vec<TypeId>),
    /// One for a link.
    Link(Box<LinkCommand>),
    /// Tells it when its events so far are on the disk.
    Store(RequestId),
    /// Its filters are about to go, so the events that are untested are announced as lost.
    StopTesting,
    /// Sends what is queued, and then ends the connection.
    Close,
    /// After `Close`: gives up most of the queue, so that a gap notice and these frames can still be sent.
    Truncate(Vec<u8>),
    /// Ends the connection now.
    Abort,
}

/// From the control plane, about one link.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum LinkCommand {
    /// Says whether it numbers its events from now on.
    Number(bool),
    /// It brings an origin's events from this progress on, once its peer has answered the `Join` with this number.
    Join { serial: u64, progress: Progress },
    /// No longer. [`LinkNotice::Left`] answers it.
    Leave { origin: u64 },
    /// Asks for [`LinkNotice::Reached`] when it has brought these arrivals.
    Watch { origin: u64, arrivals: Vec<u64> },
    /// It brings the page with this number, for an interface. [`LinkNotice::Fetched`] follows its end.
    Expect { fetch: u64, to: InterfaceId, ticket: Ticket, bytes: u32 },
    /// Its peer has joined an origin. The first page has been asked for, with this ticket.
    Supply { serial: u64, progress: Progress, ticket: u64 },
    /// Its peer has left an origin.
    StopSupply { origin: u64 },
    /// It gets a page of this router's history.
    Serve { ticket: Ticket, fetch: Fetch, wants: Arc<Wants> },
    /// The streams of these types, ascending, are held back when it is slow.
    Block(Vec<TypeId>),
}

/// To the control plane, about the events of other routers.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum LinkNotice {
    /// The interface, a client or a link, needs a page.
    Fetch { ticket: Ticket, fetch: Fetch },
    /// A page of about this size has come over the link, or has failed.
    Fetched { bytes: u32 },
    /// The link brings an origin's events no longer, and had brought so many.
    Left(Progress),
    /// It has brought the arrivals that were watched for.
    Reached { origin: u64 },
}

/// To the control plane, about one interface.
#[derive(Debug)]
pub enum Notice {
    /// Whole control frames. Every event that came before them has been forwarded.
    Frames(Vec<u8>),
    /// It takes part no more. `Close` or `Abort` should follow.
    Ended(Ending),
    /// The core has forgotten it.
    Gone,
    /// It has no place among the others.
    Link(Box<LinkNotice>),
    /// Its queue is empty. Nor has this a place.
    Drained,
    /// The [runs](crate::KeyedRun) of a source's publisher that has gone, among its last control frames.
    LastFrames(Vec<u8>),
}

/// Why an interface takes part no more.
#[derive(Clone, Debug)]
pub enum Ending {
    /// The other side closed the connection between two frames.
    Closed,
    /// The connection failed.
    Broken(String),
    /// The router is ending it, and tells it why.
    Refused(Refusal),
}
