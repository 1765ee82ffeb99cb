//! A datagram: a header, whole event frames, and padding.

use bytemuck::{Pod, Zeroable};
use tamis_wire::frame::{Frame, VERSION};
use tamis_wire::message::lane::LaneKey;

use crate::Terms;

/// The size of a datagram's header.
pub const HEADER_BYTES: usize = size_of::<Header>();

/// How much of each kind precedes a place in a split stream. The counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The datagrams with events.
    pub datagrams: u32,
    /// The events in those datagrams.
    pub events: u32,
    /// The frames on the connection, signals aside.
    pub frames: u32,
}

/// How far `count` is past `base`; negative if it is behind.
pub(crate) fn ahead(count: u32, base: u32) -> i32 {
    count.wrapping_sub(base).cast_signed()
}

/// It states its own padding, so datagrams that the kernel has joined come apart with no more to go on.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    version: u8,
    /// At a fixed offset, so that the kernel can steer the datagram to its core.
    core: u8,
    payload_bytes: u16,
    padding_bytes: u16,
    reserved: u16,
    secret: u64,
    interface: u32,
    datagrams: u32,
    events: u32,
    frames: u32,
}

/// One datagram, in place.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    /// The lane that it claims to belong to.
    pub key: LaneKey,
    pub(crate) position: Position,
    /// Its event frames. A datagram with none only shows the key, and has no number.
    pub payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// The offset of the core's number.
    pub const CORE_OFFSET: usize = std::mem::offset_of!(Header, core);

    /// Takes the first datagram off `bytes`, unless they start with something else.
    #[inline]
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_at_checked(HEADER_BYTES)?;
        let header = Some(bytemuck::pod_read_unaligned::<Header>(header))
            .filter(|header| header.version == VERSION)?;
        let (payload, rest) = rest.split_at_checked(u16::from_le(header.payload_bytes).into())?;
        *bytes = rest.get(u16::from_le(header.padding_bytes).into()..).unwrap_or_default();
        let [interface, datagrams, events, frames] =
            [header.interface, header.datagrams, header.events, header.frames].map(u32::from_le);
        let key = LaneKey { core: header.core, interface, secret: u64::from_le(header.secret) };
        Some(Self { key, position: Position { datagrams, events, frames }, payload })
    }

    /// How many events it holds, with a link's marks. None if it holds anything else, or is larger than was agreed.
    pub(crate) fn count_events(&self, terms: &Terms) -> Option<u32> {
        if HEADER_BYTES + self.payload.len() > terms.datagram_bytes.into() {
            return None;
        }
        let (mut rest, mut events) = (self.payload, 0);
        while !rest.is_empty() {
            if !terms.carries(Frame::split_off(&mut rest)?.header.kind()) {
                return None;
            }
            events += 1;
        }
        Some(events)
    }

    /// The datagram with which a client shows its key.
    pub fn proof(key: LaneKey) -> [u8; HEADER_BYTES] {
        header(key, Position::default(), 0, 0)
    }
}

pub(crate) fn header(
    key: LaneKey,
    at: Position,
    payload_bytes: usize,
    padding_bytes: usize,
) -> [u8; HEADER_BYTES] {
    bytemuck::cast(Header {
        version: VERSION,
        core: key.core,
        payload_bytes: (payload_bytes as u16).to_le(),
        padding_bytes: (padding_bytes as u16).to_le(),
        reserved: 0,
        secret: key.secret.to_le(),
        interface: key.interface.to_le(),
        datagrams: at.datagrams.to_le(),
        events: at.events.to_le(),
        frames: at.frames.to_le(),
    })
}

/// Datagrams to send. All but the last are padded to `stride`, as segmentation offload needs.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Batch<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> Batch<'a> {
    /// Each datagram as it must cross a network: the receiver may join it to the next.
    pub fn padded(self) -> impl Iterator<Item = &'a [u8]> {
        self.bytes.chunks(self.stride)
    }

    /// Each datagram without the padding that it states, for a carrier that keeps them apart.
    pub fn unpadded(self) -> impl Iterator<Item = &'a [u8]> {
        self.padded().map(|padded| {
            &padded[..Datagram::split_off(&mut &*padded)
                .map_or(0, |datagram| HEADER_BYTES + datagram.payload.len())]
        })
    }
}
