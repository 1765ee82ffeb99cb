//! Internal. Messages between routers; `docs/link-protocol.md` explains them. Type ids are the sender's.

use std::fmt;
use std::sync::Arc;

use super::lane::LinkLane;
use super::progress::Progress;
use super::repair::{Fetch, OriginNews};
use super::values::{Answer, Ask};
use crate::frame::{Kind, TypeId, put_message};
use crate::summary::Change;
use crate::{Schema, codec_enum, codec_struct};

/// One run of one router. It is drawn at random, so a restarted router is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouterId(pub u64);

impl fmt::Display for RouterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One connection between two routers. Older links sort first, and the tree prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId {
    /// Higher than that of every link that either end knew of when it was made.
    pub generation: u64,
    /// Drawn at random.
    pub nonce: u64,
}

/// One end's word that a link is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Adjacency {
    pub link: LinkId,
    pub peer: RouterId,
}

/// What one router says of itself, passed on unchanged by all others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct LinkState {
    pub router: RouterId,
    pub version: u64,
    pub name: String,
    /// Ascending.
    pub links: Vec<Adjacency>,
}

/// The state of a router that has the feature [`REPAIR`](super::REPAIR).
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct CostedState {
    pub state: Arc<LinkState>,
    /// One for each of its links. Of the two ends' costs, the higher counts.
    pub costs: Vec<u32>,
}

/// A digest of the link states from which a router worked out its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View(pub u64);

/// What each end says of itself first.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Greeting {
    pub features: u64,
    pub router: RouterId,
    pub name: String,
    /// The dialler proposes the link's id, and the other end settles it.
    pub link: LinkId,
}

/// From one router to another.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum LinkMessage {
    /// The dialler's first frame. `Welcome`, or a client's `Bye`, answers it.
    /// With [`WANTS_LANE`](super::WANTS_LANE), a [`LinkLane`] follows it in its frame.
    Hello {
        greeting: Greeting,
        token: Option<String>,
    },
    Welcome {
        greeting: Greeting,
    },
    /// The sender is alive, and will say so again within this time.
    Heartbeat {
        interval_ms: u32,
    },
    States {
        states: Vec<Arc<LinkState>>,
    },
    /// To the parent: everything below has finished this round.
    Swept {
        view: View,
        round: u8,
    },
    /// To the children: the whole tree has finished this round.
    Sweep {
        view: View,
        round: u8,
    },
    /// The link has left the sender's tree: its offers and its interest are void.
    Standby,
    Type {
        id: TypeId,
        schema: Arc<Schema>,
    },
    /// Whether the type is published on the sender's side.
    Offer {
        id: TypeId,
        offered: bool,
    },
    /// Changes to the summary of what the sender's side wants.
    Interest {
        id: TypeId,
        changes: Vec<Change>,
    },
    /// Empties that summary.
    Forget {
        id: TypeId,
    },
    /// Whether the sender's side has a subscriber with the `block` policy.
    Blocking {
        blocking: bool,
    },
    /// Asks to be told when all that was sent before it is in force on the whole far side.
    Probe {
        version: u64,
    },
    /// Says so, for this version and all before it.
    Echo {
        version: u64,
    },
    /// Follows a stretch of `Interest`, to learn when the receiver has worked through it.
    Mark,
    /// Says so.
    Marked,
    /// As `States`. This and all that follow need the feature [`REPAIR`](super::REPAIR).
    CostedStates {
        states: Vec<CostedState>,
    },
    Origins {
        origins: Vec<OriginNews>,
    },
    /// Asks for an origin's events from this progress on.
    Join {
        serial: u64,
        progress: Progress,
    },
    /// Asks for them no longer.
    Leave {
        origin: u64,
    },
    Fetch {
        id: u64,
        fetch: Box<Fetch>,
    },
    /// The sender's side has had the last events of an origin that is leaving.
    Finished {
        origin: u64,
    },
    /// The types to which the sender's side has a subscriber with the `block` policy.
    BlockingTypes {
        ids: Vec<TypeId>,
    },
    /// To the side where a keyed type is published. This and the next need the feature [`VALUES`](super::VALUES).
    Ask {
        feed: u64,
        ask: Ask,
    },
    Answer {
        feed: u64,
        answer: Answer,
    },
    /// Answers a `Hello` that wants a lane. The dialler shows the key at this UDP port, and says `Hello` again.
    Lane {
        lane: LinkLane,
        port: u16,
    },
}

codec_struct!(RouterId { 0 });
codec_struct!(LinkId { generation, nonce });
codec_struct!(Adjacency { link, peer });
codec_struct!(LinkState { router, version, name, links });
codec_struct!(CostedState { state, costs });
codec_struct!(View { 0 });
codec_struct!(Greeting { features, router, name, link });
codec_enum!(LinkMessage {
    1 => Hello { greeting, token },
    2 => Welcome { greeting },
    3 => Heartbeat { interval_ms },
    4 => States { states },
    5 => Swept { view, round },
    6 => Sweep { view, round },
    7 => Standby,
    8 => Type { id, schema },
    9 => Offer { id, offered },
    10 => Interest { id, changes },
    11 => Forget { id },
    12 => Blocking { blocking },
    13 => Probe { version },
    14 => Echo { version },
    15 => Mark,
    16 => Marked,
    17 => CostedStates { states },
    18 => Origins { origins },
    19 => Join { serial, progress },
    20 => Leave { origin },
    21 => Fetch { id, fetch },
    22 => Finished { origin },
    23 => BlockingTypes { ids },
    24 => Ask { feed, ask },
    25 => Answer { feed, answer },
    26 => Lane { lane, port },
});

impl LinkMessage {
    /// Appends this message's frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_message(Kind::LINK, TypeId(0), self, out);
    }
}
