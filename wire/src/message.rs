//! Internal. Control messages between a client and its router; `docs/protocol.md` explains them.
//!
//! Each request but `Hello` and `Heartbeat` is answered once, in order, by `Done`, `Waiting` or `Refused`.

pub mod history;
pub mod lane;
pub mod link;
pub mod progress;
pub mod repair;
pub mod values;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use self::history::{Pass, Since, Until};
use self::lane::{LaneKey, LaneOffer, LaneWish};
use self::values::Viewing;
use crate::filter::Params;
use crate::frame::{Kind, TypeId, put_message};
use crate::{Schema, codec_enum, codec_struct};

/// The optional features that this version knows. Both sides use those that both have named.
pub const FEATURES: u64 = HEARTBEATS | DERIVED_KEYS | HISTORY | REPAIR | VALUES | REVISIONS;
/// The feature of [`Request::Heartbeat`] and [`Reply::Heartbeat`].
pub const HEARTBEATS: u64 = 1;
/// The feature of conditions on derived keys, in the summaries between routers.
pub const DERIVED_KEYS: u64 = 1 << 1;
/// The feature of marks, history, sources, durable syncs and subscriptions to several types.
pub const HISTORY: u64 = 1 << 2;
/// The feature of numbered links and their costs, and of lanes that send lost datagrams again.
pub const REPAIR: u64 = 1 << 3;
/// The feature of keyed types, deletes and views.
pub const VALUES: u64 = 1 << 4;
/// The feature of revised types and of `json` fields.
pub const REVISIONS: u64 = 1 << 5;
/// Not among [`FEATURES`]: a router names it only in a call that asks for a lane.
#[doc(hidden)]
pub const WANTS_LANE: u64 = 1 << 6;

/// A client's name for one of its subscriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SubscriptionId(#[doc(hidden)] pub u64);

impl fmt::Display for SubscriptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A client's number for a request, which the answer repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestId(pub u32);

/// What a router does when a subscriber's queue is full.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnSlow {
    /// Drops events, and announces the gap.
    #[default]
    Drop,
    /// Keeps the newest event for each value of this field. Types without the field drop.
    Conflate(String),
    /// Ends the connection.
    Disconnect,
    /// Holds the publishers back, and ends the connection if it stops reading.
    Block,
    /// Sends it the rest from history, until it is level again. It holds nobody back.
    CatchUp,
}

/// As commands and the API spell it: `drop`, `conflate:FIELD`, `disconnect`, `block` or `catch-up`.
impl fmt::Display for OnSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop => f.write_str("drop"),
            Self::Conflate(field) => write!(f, "conflate:{field}"),
            Self::Disconnect => f.write_str("disconnect"),
            Self::Block => f.write_str("block"),
            Self::CatchUp => f.write_str("catch-up"),
        }
    }
}

impl std::str::FromStr for OnSlow {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match (text, text.strip_prefix("conflate:")) {
            ("drop", _) => Ok(Self::Drop),
            ("disconnect", _) => Ok(Self::Disconnect),
            ("block", _) => Ok(Self::Block),
            ("catch-up", _) => Ok(Self::CatchUp),
            (_, Some(field)) if (1..=255).contains(&field.len()) => Ok(Self::Conflate(field.to_owned())),
            _ => Err(Refusal::new(
                Code::Protocol,
                "`on_slow` takes drop, disconnect, block, catch-up or conflate:FIELD",
            )),
        }
    }
}

/// Why events were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapReason {
    /// A queue on the way was full.
    QueueFull,
    /// Newer events with the same key replaced them, as the subscriber asked.
    Conflated,
    /// A link between routers broke, or the route changed.
    Route,
    /// The client's own connection broke.
    Reconnect,
    /// The publisher's source lost them.
    Source,
    /// A datagram was lost.
    Datagram,
    /// History no longer holds them, or never did.
    History,
    /// The router has restarted and did not keep them, or it is another router.
    Restart,
}

impl fmt::Display for GapReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::QueueFull => "a queue was full",
            Self::Conflated => "newer events replaced them",
            Self::Route => "the route between routers changed",
            Self::Reconnect => "the connection to the router broke",
            Self::Source => "the publisher's source lost them",
            Self::Datagram => "a datagram was lost",
            Self::History => "the router's history does not hold them",
            Self::Restart => {
                "the router has crashed, or has restarted without keeping them, or is another one"
            }
        })
    }
}

/// The body of a gap frame: events of one type are missing at this place in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Why.
    pub reason: GapReason,
    /// How many, where that is known.
    pub count: Option<u64>,
}

/// The kind of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A malformed frame, or one out of place.
    Protocol,
    /// The token is missing or wrong, or lacks the right.
    Denied,
    /// No such type or subscription.
    NotFound,
    /// The name or id is taken by something else.
    Conflict,
    /// The filter does not parse, or does not fit its type.
    BadFilter,
    /// The event does not fit its type.
    BadEvent,
    /// A limit was reached.
    Limit,
    /// The request holds on this router, but other routers did not confirm it in time.
    Timeout,
    /// The subscriber did not keep up.
    Slow,
    /// The router is stopping.
    Shutdown,
    /// An operator removed it.
    Removed,
    /// A datagram with events never arrived.
    Lost,
    /// The events could not be stored on the router's disk.
    Storage,
}

/// A router's reason for saying no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// The kind, for programs.
    pub code: Code,
    /// The cause and the place, for people.
    pub message: String,
}

impl Refusal {
    #[doc(hidden)]
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }
}

/// From a client to its router.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Request {
    /// The first frame. `Welcome` or `Bye` answers it.
    Hello {
        features: u64,
        name: String,
        token: Option<String>,
    },
    /// Asks for a type's `Type`.
    Describe {
        request: RequestId,
        type_name: String,
    },
    /// Adds a type, or grows it.
    Declare {
        request: RequestId,
        schema: Arc<Schema>,
    },
    /// Declares, and asks to publish. Events may follow its `Done`.
    Advertise {
        request: RequestId,
        schema: Arc<Schema>,
    },
    Subscribe {
        request: RequestId,
        id: SubscriptionId,
        type_name: String,
        filter: String,
        params: Params,
    },
    /// With a filter, replaces the filter and its parameters. Without, only the named parameters.
    Update {
        request: RequestId,
        id: SubscriptionId,
        filter: Option<String>,
        params: Params,
    },
    Unsubscribe {
        request: RequestId,
        id: SubscriptionId,
    },
    SetOnSlow {
        request: RequestId,
        policy: OnSlow,
    },
    /// Asks for a `Lane`, before any advertisement or subscription.
    OpenLane {
        request: RequestId,
        wish: LaneWish,
    },
    /// Answered once the router has taken everything sent before it.
    Sync {
        request: RequestId,
    },
    /// The client is alive. It has no number, and no place among the other requests.
    Heartbeat {
        /// How much of the stream its application has taken.
        taken_bytes: u64,
        /// It will be heard again within this time. Zero promises nothing.
        interval_ms: u32,
        wants_reply: bool,
    },
    /// Asks for marks, before any subscription. Unless it begins now, its events wait for `Read`.
    Follow {
        request: RequestId,
        since: Since,
        until: Until,
    },
    /// The subscriptions are made, so their past can be read.
    Read {
        request: RequestId,
    },
    /// Subscribes to each type whose name starts so, now or later. A `Matched` tells of each.
    SubscribeAll {
        request: RequestId,
        prefix: String,
        filter: String,
        params: Params,
    },
    /// Publishes as a copy of the source `NAME@RUN`, before any advertisement. A `Source` precedes its `Done`.
    Source {
        request: RequestId,
        name: String,
    },
    /// A `Sync`, after whose `Done` comes a `Stored`.
    DurableSync {
        request: RequestId,
    },
    /// Makes each of the connection's subscriptions a view. It comes before the first.
    View {
        request: RequestId,
        viewing: Viewing,
    },
}

/// From a router to a client.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Reply {
    Welcome {
        features: u64,
        router: String,
        connection: u64,
        max_event_bytes: u32,
        max_filter_bytes: u32,
    },
    /// Precedes the first use of `id`, and comes again when the type grows.
    Type {
        id: TypeId,
        schema: Arc<Schema>,
    },
    Done {
        request: RequestId,
    },
    /// The subscription is held until its type is declared; `Active` or `Ended` follows.
    Waiting {
        request: RequestId,
    },
    Refused {
        request: RequestId,
        refusal: Refusal,
    },
    /// A waiting subscription is now in force.
    Active {
        id: SubscriptionId,
    },
    /// A subscription no longer exists.
    Ended {
        id: SubscriptionId,
        refusal: Refusal,
    },
    /// An operator replaced a subscription's filter.
    Changed {
        id: SubscriptionId,
        filter: String,
        params: Params,
    },
    /// The connection's `nth` event, counted from 1, was not forwarded.
    Rejected {
        nth: u64,
        refusal: Refusal,
    },
    /// The lane opens when the key is shown. The client sends nothing more until a signal says so.
    Lane {
        key: LaneKey,
        offer: LaneOffer,
    },
    /// The router is alive.
    Heartbeat,
    /// It goes into the client's cursors.
    Pass(Pass),
    /// A `SubscribeAll` with this prefix has made a subscription. `Active` or `Ended` follows.
    Matched {
        id: SubscriptionId,
        prefix: String,
        type_name: String,
    },
    /// The number that the client's source takes next, if it has begun, and how many of this connection's events
    /// were repeats. It also precedes the `Done` of each sync.
    Source {
        next: Option<u64>,
        repeats: u64,
        /// Whether subscribers everywhere drop the repeats of what another router has taken.
        is_shared: bool,
    },
    /// What was sent before this `DurableSync` is on the disk, or else why not. It answers earlier ones too.
    Stored {
        request: RequestId,
        refusal: Option<Refusal>,
    },
    /// The last frame.
    Bye {
        refusal: Refusal,
    },
}

codec_struct!(SubscriptionId { 0 });
codec_struct!(RequestId { 0 });
codec_struct!(Loss { reason, count });
codec_struct!(Refusal { code, message });
codec_enum!(OnSlow { 0 => Drop, 1 => Conflate(field), 2 => Disconnect, 3 => Block, 4 => CatchUp });
codec_enum!(GapReason {
    1 => QueueFull, 2 => Conflated, 3 => Route, 4 => Reconnect, 5 => Source, 6 => Datagram, 7 => History, 8 => Restart,
});
codec_enum!(Code {
    1 => Protocol, 2 => Denied, 3 => NotFound, 4 => Conflict, 5 => BadFilter, 6 => BadEvent, 7 => Limit,
    8 => Timeout, 9 => Slow, 10 => Shutdown, 11 => Removed, 12 => Lost, 13 => Storage,
});
codec_enum!(Request {
    1 => Hello { features, name, token },
    2 => Describe { request, type_name },
    3 => Declare { request, schema },
    4 => Advertise { request, schema },
    5 => Subscribe { request, id, type_name, filter, params },
    6 => Update { request, id, filter, params },
    7 => Unsubscribe { request, id },
    8 => SetOnSlow { request, policy },
    9 => Sync { request },
    10 => OpenLane { request, wish },
    11 => Heartbeat { taken_bytes, interval_ms, wants_reply },
    12 => Follow { request, since, until },
    13 => Read { request },
    14 => SubscribeAll { request, prefix, filter, params },
    15 => Source { request, name },
    16 => DurableSync { request },
    17 => View { request, viewing },
});
codec_enum!(Reply {
    1 => Welcome { features, router, connection, max_event_bytes, max_filter_bytes },
    2 => Type { id, schema },
    3 => Done { request },
    4 => Waiting { request },
    5 => Refused { request, refusal },
    6 => Active { id },
    7 => Ended { id, refusal },
    8 => Changed { id, filter, params },
    9 => Rejected { nth, refusal },
    10 => Bye { refusal },
    11 => Lane { key, offer },
    12 => Heartbeat,
    13 => Pass(pass),
    14 => Matched { id, prefix, type_name },
    15 => Source { next, repeats, is_shared },
    16 => Stored { request, refusal },
});

impl Request {
    /// Appends this request's frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_message(Kind::REQUEST, TypeId(0), self, out);
    }
}

impl Reply {
    /// Appends this reply's frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_message(Kind::REPLY, TypeId(0), self, out);
    }

    /// This reply's frame.
    pub fn to_frame(&self) -> Vec<u8> {
        let mut frame = vec![];
        self.put_frame(&mut frame);
        frame
    }
}

impl Loss {
    /// Appends the gap frame for this loss.
    pub fn put_frame(&self, type_id: TypeId, out: &mut Vec<u8>) {
        put_message(Kind::GAP, type_id, self, out);
    }
}
