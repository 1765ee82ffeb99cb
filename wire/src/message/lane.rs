//! Internal. How a session moves its events to a lane: UDP or shared memory.

use crate::{codec_enum, codec_struct};

/// What names a lane, and proves that a datagram or a ring belongs to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneKey {
    /// The core that serves it.
    pub core: u8,
    /// Its interface on that router.
    pub interface: u32,
    /// Drawn at random, and sent only over the session.
    pub secret: u64,
}

/// The kind of lane that a client asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneWish {
    /// The largest datagram that the path takes, and how many of them the client can hold.
    #[allow(missing_docs)]
    Udp { datagram_bytes: u16, window: u32 },
    /// Rings in memory that the client provides.
    Shm,
}

/// Where the client is to show the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LaneOffer {
    /// An unspecified IP address stands for the one at which the session reached the router.
    Udp {
        address: String,
        datagram_bytes: u16,
        window: u32,
    },
    Shm {
        path: String,
    },
}

/// One router's end of a link's lane: the key that datagrams to it must bear, and the most that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct LinkLane {
    pub key: LaneKey,
    pub datagram_bytes: u16,
    pub window: u32,
}

/// The body of a lane frame, in either direction. Counts wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Signal {
    /// This many datagrams, with this many events, precede the next frame.
    Mark { datagrams: u32, events: u32 },
    /// This many datagrams have been dealt with, and `lost` more events since the last one never came.
    Ack { datagrams: u32, lost: u32 },
    /// A ring on which the other side sleeps has data, or room.
    Wake,
    /// The datagrams `from..until` never came, and all before have come or been asked for. It needs `REPAIR`.
    Missing { from: u32, until: u32 },
}

codec_struct!(LaneKey { core, interface, secret });
codec_struct!(LinkLane { key, datagram_bytes, window });
codec_enum!(LaneWish { 1 => Udp { datagram_bytes, window }, 2 => Shm });
codec_enum!(LaneOffer { 1 => Udp { address, datagram_bytes, window }, 2 => Shm { path } });
codec_enum!(Signal { 1 => Mark { datagrams, events }, 2 => Ack { datagrams, lost }, 3 => Wake, 4 => Missing { from, until } });
