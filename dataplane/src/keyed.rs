//! The events of keyed types on their way to the control plane, which keeps the newest for each key.
//!
//! A core forwards them like any others, and puts a copy among their publisher's requests. So they share that
//! publisher's turns and its bounded backlog, and its `Sync` is answered behind them.

use tamis_wire::codec::{Codec, Reader, put_counted};
use tamis_wire::frame::{Frame, HEADER_BYTES, Header, Kind, TypeId};
use tamis_wire::{Event, FieldType, Schema};

/// The most events in a run, which the control plane takes in one go.
const MAX_EVENTS: usize = 256;

/// Checked events of one keyed type, or one delete.
#[derive(Clone, Copy, Debug)]
pub struct KeyedRun<'a> {
    /// The name of their publisher's token.
    pub token: &'a str,
    /// The place of the first among all that its connection has sent, from 1.
    pub nth: u64,
    /// When the first arrived. Each further one counts as a nanosecond later.
    pub time_ns: u64,
    /// Whether they are a source's. Its copies' runs may overtake each other, and their times tell the order.
    pub is_of_source: bool,
    /// Their frames.
    pub frames: &'a [u8],
}

impl<'a> KeyedRun<'a> {
    /// No connection can send a frame of this kind.
    const KIND: Kind = Kind(0xff);

    /// The run that a control frame holds, if it holds one.
    pub fn read(frame: Frame<'a>) -> Option<Self> {
        let mut from = (frame.header.kind() == Self::KIND).then(|| Reader::new(frame.body))?;
        let token = str::from_utf8(from.counted().ok()?).ok()?;
        let (nth, time_ns, is_of_source) = (from.get().ok()?, from.get().ok()?, from.get().ok()?);
        Some(Self { token, nth, time_ns, is_of_source, frames: from.counted().ok()? })
    }

    /// Appends it as a control frame.
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        put_counted(self.token.as_bytes(), out);
        self.nth.put(out);
        self.time_ns.put(out);
        self.is_of_source.put(out);
        put_counted(self.frames, out);
        let header = Header::new(Self::KIND, TypeId(0), out.len() - start - HEADER_BYTES);
        out[start..][..HEADER_BYTES].copy_from_slice(&header.to_bytes());
    }
}

/// The frames at the start of `bytes` that continue `first`, as far as they have their keys and fit into one run; and
/// their count.
pub(crate) fn leading_run<'a>(schema: &Schema, first: Header, bytes: &'a [u8]) -> (&'a [u8], u64) {
    let mut fields = schema.key().iter().map(|field| &schema.fields()[field.index()]);
    let (is_sure, mut rest) = (fields.all(|field| !field.optional && field.kind != FieldType::F64), bytes);
    let frames = std::iter::from_fn(|| Frame::split_off(&mut rest)).take(MAX_EVENTS).take_while(|frame| {
        frame.header.continues(first)
            && (is_sure || Event::trusted(schema, frame.body).missing_key().is_none())
    });
    let (length, count) =
        frames.fold((0, 0), |(length, count), it| (length + it.header.frame_bytes(), count + 1));
    (&bytes[..length], count)
}

/// So many of the first frames of `bytes`.
pub(crate) fn first_frames(bytes: &[u8], count: u64) -> &[u8] {
    let mut rest = bytes;
    (0..count).for_each(|_| _ = Frame::split_off(&mut rest));
    &bytes[..bytes.len() - rest.len()]
}
