//! What a block is made of, in memory and on disk alike.
//!
//! ```text
//! run   frame header (kind 1, the type) | u32 count | u64 number | u64 arrival | u64 time | frames
//! ```
//!
//! The frames are `count` events of that type, as they came; or, if `count` is 0, one gap. Under the type
//! [`TypeId::ANY`] they may be events of several types, which each frame's own header gives.

use tamis_wire::Event;
use tamis_wire::Schema;
use tamis_wire::frame::{Frame, HEADER_BYTES, Header, Kind, TypeId, split_off_type};
use tamis_wire::message::Loss;
use tamis_wire::message::history::Stamp;

const RUN: Kind = Kind(1);
pub const HEAD_BYTES: usize = HEADER_BYTES + 28;

/// Events that arrived together, or one gap.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub type_id: TypeId,
    pub count: u32,
    /// Those of its first event.
    pub number: u64,
    pub arrival: u64,
    pub time_ns: u64,
    pub frames: &'a [u8],
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(
        type_id: TypeId,
        Stamp { number, arrival, time_ns, .. }: Stamp,
        count: u32,
        frames: &'a [u8],
    ) -> Self {
        Self { type_id, count, number, arrival, time_ns, frames }
    }

    /// Takes the first run off a block's bytes.
    #[inline]
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let Frame { header, body } = Frame::split_off(bytes).filter(|it| it.header.kind() == RUN)?;
        let (count, body) = body.split_first_chunk()?;
        let (words, frames) = body.split_first_chunk::<24>()?;
        let [number, arrival, time_ns] = [0, 1, 2].map(|nth| u64::from_le_bytes(words.as_chunks().0[nth]));
        Some(Self {
            type_id: header.type_id(),
            count: u32::from_le_bytes(*count),
            number,
            arrival,
            time_ns,
            frames,
        })
    }

    /// Each run of a block.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::split_off(&mut bytes))
    }

    /// What precedes its frames.
    #[inline]
    pub fn head(&self) -> [u8; HEAD_BYTES] {
        let mut head = [0; HEAD_BYTES];
        head[..8].copy_from_slice(&Header::new(RUN, self.type_id, self.bytes() - HEADER_BYTES).to_bytes());
        head[8..12].copy_from_slice(&self.count.to_le_bytes());
        head[12..]
            .copy_from_slice([self.number, self.arrival, self.time_ns].map(u64::to_le_bytes).as_flattened());
        head
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        HEAD_BYTES + self.frames.len()
    }

    /// The arrival after its last. A gap takes one arrival, and no number.
    #[inline]
    pub fn end_arrival(&self) -> u64 {
        self.arrival.saturating_add(self.count.max(1).into())
    }

    #[inline]
    pub fn end_number(&self) -> u64 {
        self.number.saturating_add(self.count.into())
    }

    /// Whether its events may be of several types.
    #[inline]
    pub fn is_mixed(&self) -> bool {
        self.type_id == TypeId::ANY && self.count > 0
    }

    /// Itself as runs of one type each.
    pub fn by_type(mut self) -> impl Iterator<Item = Self> {
        let mut whole = Some(self).filter(|run| !run.is_mixed());
        self.frames = if whole.is_some() { &[] } else { self.frames };
        std::iter::from_fn(move || {
            whole.take().or_else(|| {
                let (type_id, frames, count) = split_off_type(&mut self.frames)?;
                let first = Self { type_id, count, frames, ..self };
                (self.number, self.arrival) = (first.end_number(), first.end_arrival());
                Some(first)
            })
        })
    }

    /// Whether it holds what its head says.
    pub fn is_sound(&self) -> bool {
        let (mut rest, mut count) = (self.frames, 0);
        while let Some(frame @ Frame { header, .. }) = Frame::split_off(&mut rest) {
            let fits = match self.count {
                0 => header.kind() == Kind::GAP && frame.decode::<Loss>().is_ok(),
                _ => header.kind() == Kind::EVENT,
            };
            if !fits {
                return false;
            }
            count += 1;
        }
        rest.is_empty() && count == self.count.max(1) && self.end_arrival() < Stamp::UNRECORDED
    }

    /// The events of a run of one type.
    pub fn events(&self, schema: &'a Schema) -> impl Iterator<Item = Event<'a>> + use<'a> {
        let mut frames = if self.count == 0 { &[] } else { self.frames };
        std::iter::from_fn(move || Some(Event::trusted(schema, Frame::split_off(&mut frames)?.body)))
    }
}

/// Whether a block is nothing but sound runs. Readers count on that, and send their frames on as they are.
pub fn is_sound(mut block: &[u8]) -> bool {
    while !block.is_empty() {
        if !Run::split_off(&mut block).is_some_and(|run| run.is_sound()) {
            return false;
        }
    }
    true
}

/// The number and the bytes of the first frames, for as long as those with the next one still `fit`.
pub fn measure(frames: &[u8], fit: impl Fn(u32, usize) -> bool) -> (u32, usize) {
    let (mut rest, mut measured) = (frames, (0, 0));
    while Frame::split_off(&mut rest).is_some() && fit(measured.0 + 1, frames.len() - rest.len()) {
        measured = (measured.0 + 1, frames.len() - rest.len());
    }
    measured
}

/// Gives the runs of a block, and their frames, other ids for their types.
pub fn retag(mut bytes: &mut [u8], new_id: impl Fn(TypeId) -> TypeId) {
    while let Some(header) = Header::peek(bytes) {
        let Some(run) = bytes.split_off_mut(..header.frame_bytes()) else { return };
        let (mut at, mut last) = (0, (header.type_id(), new_id(header.type_id())));
        while let Some(header) = run.get(at..).and_then(Header::peek) {
            if header.type_id() != last.0 {
                last = (header.type_id(), new_id(header.type_id()));
            }
            let retagged = Header::new(header.kind(), last.1, header.body_bytes());
            run[at..][..HEADER_BYTES].copy_from_slice(&retagged.to_bytes());
            at += if at == 0 { HEAD_BYTES } else { header.frame_bytes() };
        }
    }
}

#[test]
fn a_block_is_sound_only_if_each_run_holds_what_its_head_says() {
    let (id, mut event, mut gap) = (TypeId(1), vec![], vec![]);
    tamis_wire::frame::put_event(id, &[2, 0], &mut event);
    Loss { reason: tamis_wire::message::GapReason::Source, count: None }.put_frame(id, &mut gap);
    let block = |type_id, arrival, count, frames: &[u8]| {
        [&Run::new(type_id, Stamp { arrival, ..Stamp::default() }, count, frames).head(), frames].concat()
    };
    let sound = [block(id, 0, 2, &event.repeat(2)), block(id, 2, 0, &gap), block(TypeId::ANY, 3, 1, &event)];
    assert!(is_sound(&sound.concat()));
    for unsound in [
        block(id, 0, 2, &event),
        block(id, 0, 0, &event),
        block(id, 0, 1, &gap),
        block(id, 0, 1, &event[..9]),
        block(id, u64::MAX, 1, &event),
        event.clone(),
    ] {
        assert!(!is_sound(&[sound.concat(), unsound].concat()));
    }
}
