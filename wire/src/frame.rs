//! Internal. How a byte stream divides into frames.
//!
//! ```text
//! preamble   u8 version | "TAMIS\r\n"                          once in each direction
//! frame      u32 body length | u8 kind | u24 type id | body
//! ```

use crate::codec::{Codec, DecodeError, Reader};
use crate::codec_struct;

/// The protocol's version, which is the first byte on a connection.
pub const VERSION: u8 = 1;
/// What each side sends first.
pub const PREAMBLE: [u8; 8] = [VERSION, b'T', b'A', b'M', b'I', b'S', b'\r', b'\n'];
/// The size of a [`Header`].
pub const HEADER_BYTES: usize = 8;

/// A router's number for a type, dense from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub u32);

codec_struct!(TypeId { 0 });

impl TypeId {
    /// In a gap frame: the lost events may have been of any type.
    pub const ANY: Self = Self(0xff_ffff);

    /// The id as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a frame's body is. It is a plain number, since a peer can send any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// One event of the header's type.
    pub const EVENT: Self = Self(1);
    /// A [`Loss`](crate::message::Loss) of events of the header's type.
    pub const GAP: Self = Self(2);
    /// A [`Request`](crate::message::Request).
    pub const REQUEST: Self = Self(3);
    /// A [`Reply`](crate::message::Reply).
    pub const REPLY: Self = Self(4);
    /// A message from one router to another.
    pub const LINK: Self = Self(5);
    /// A [`Signal`](crate::message::lane::Signal) about the session's lane.
    pub const LANE: Self = Self(6);
    /// A [`Mark`](crate::message::history::Mark), or between routers a [`LinkMark`](crate::message::repair::LinkMark).
    /// Without a body, it skips as many positions as its type id says.
    pub const MARK: Self = Self(7);
    /// The [`Key`](crate::keyed::Key) of an event of the header's type. A publisher deletes it, or it leaves a view.
    pub const LEFT: Self = Self(8);
}

/// What precedes every body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(u64);

impl Header {
    /// The header of a body of `body_bytes`, which callers keep below 4 GiB.
    #[inline]
    pub fn new(kind: Kind, type_id: TypeId, body_bytes: usize) -> Self {
        Self(u64::from(body_bytes as u32) | u64::from(kind.0) << 32 | u64::from(type_id.0) << 40)
    }

    /// The header at the start of `bytes`, if all of it is there.
    #[inline]
    pub fn peek(bytes: &[u8]) -> Option<Self> {
        bytes.first_chunk().map(|&bytes| Self(u64::from_le_bytes(bytes)))
    }

    /// The header as it travels.
    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        self.0.to_le_bytes()
    }

    /// The length of the body.
    #[inline]
    pub fn body_bytes(self) -> usize {
        self.0 as u32 as usize
    }

    /// The length of the header and the body.
    #[inline]
    pub fn frame_bytes(self) -> usize {
        HEADER_BYTES + self.body_bytes()
    }

    /// What the body is.
    #[inline]
    pub fn kind(self) -> Kind {
        Kind((self.0 >> 32) as u8)
    }

    /// The type of an event or a gap; 0 in other frames.
    #[inline]
    pub fn type_id(self) -> TypeId {
        TypeId((self.0 >> 40) as u32)
    }

    /// Whether the two headers differ at most in their length.
    #[inline]
    pub fn continues(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

/// One whole frame, in place.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Frame<'a> {
    pub header: Header,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`, if all of it is there.
    #[inline]
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let header = Header::peek(bytes)?;
        let (body, rest) = bytes[HEADER_BYTES..].split_at_checked(header.body_bytes())?;
        *bytes = rest;
        Some(Self { header, body })
    }

    /// Decodes the body. Bytes after the message are ignored: later versions may append fields.
    pub fn decode<T: Codec>(&self) -> Result<T, DecodeError> {
        Reader::new(self.body).get()
    }
}

/// Takes the first frames off `bytes`, as far as they are of one kind and type. Gives that type, them, and their count.
#[doc(hidden)]
#[inline]
pub fn split_off_type<'a>(bytes: &mut &'a [u8]) -> Option<(TypeId, &'a [u8], u32)> {
    let (whole, first, mut count) = (*bytes, Frame::split_off(bytes)?.header, 1);
    while Header::peek(bytes).is_some_and(|next| next.continues(first)) && Frame::split_off(bytes).is_some() {
        count += 1;
    }
    Some((first.type_id(), &whole[..whole.len() - bytes.len()], count))
}

/// Appends an event's frame.
#[inline]
pub fn put_event(type_id: TypeId, event: &[u8], out: &mut Vec<u8>) {
    put_frame(Kind::EVENT, type_id, event, out);
}

/// Appends a frame with this body.
#[inline]
pub fn put_frame(kind: Kind, type_id: TypeId, body: &[u8], out: &mut Vec<u8>) {
    out.reserve(HEADER_BYTES + body.len());
    out.extend_from_slice(&Header::new(kind, type_id, body.len()).to_bytes());
    out.extend_from_slice(body);
}

/// Appends a frame whose body is `message`.
pub fn put_message(kind: Kind, type_id: TypeId, message: &impl Codec, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    message.put(out);
    let header = Header::new(kind, type_id, out.len() - start - HEADER_BYTES);
    out[start..start + HEADER_BYTES].copy_from_slice(&header.to_bytes());
}

/// Why a stream's first bytes are not the [`PREAMBLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum PreambleError {
    #[error("the other side speaks version {0} of the Tamis protocol, and this side version {VERSION}")]
    Version(u8),
    #[error("the other side speaks TLS, and this side does not")]
    Tls,
    #[error("the other side speaks HTTP: a router's API and its clients use different ports")]
    Http,
    #[error("the other side does not speak the Tamis protocol: its first bytes are `{}`", .0.escape_ascii())]
    Foreign([u8; 8]),
}

/// Checks the first bytes of a stream, and names the usual mix-ups.
pub fn check_preamble(first: [u8; 8]) -> Result<(), PreambleError> {
    match first {
        PREAMBLE => Ok(()),
        [version, rest @ ..] if rest == PREAMBLE[1..] => Err(PreambleError::Version(version)),
        [0x15 | 0x16, 3, ..] => Err(PreambleError::Tls),
        _ if [&b"GET "[..], b"POST ", b"HTTP/"].iter().any(|word| first.starts_with(word)) => {
            Err(PreambleError::Http)
        }
        _ => Err(PreambleError::Foreign(first)),
    }
}
