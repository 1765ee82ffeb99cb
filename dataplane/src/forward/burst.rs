//! Frames that lie side by side, and are matched and copied together.

use arrayvec::ArrayVec;
use tamis_index::BURST;
use tamis_wire::frame::{Frame, HEADER_BYTES, Header, TypeId};
use tamis_wire::message::history::Stamp;
use tamis_wire::{Event, EventError, Schema, Template};

/// Up to [`BURST`] events, or one gap.
pub struct Burst<'a> {
    /// Starts with the first frame, and may go on past the last.
    bytes: &'a [u8],
    /// Where each frame starts, and then where the last ends.
    starts: [u32; BURST + 1],
    len: usize,
    /// Whether its events may be of several types.
    is_mixed: bool,
    /// That of its first frame, unless it came over a link without numbers.
    stamp: Option<Stamp>,
}

impl<'a> Burst<'a> {
    /// An empty burst at the start of `bytes`.
    #[inline]
    pub fn at(bytes: &'a [u8]) -> Self {
        Self { bytes, starts: [0; _], len: 0, is_mixed: false, stamp: None }
    }

    /// The events of any types that start `bytes`, and are as far apart as `starts`.
    #[inline]
    pub fn mixed(bytes: &'a [u8], starts: &[u32]) -> Self {
        let mut burst = Self { len: starts.len() - 1, is_mixed: true, ..Self::at(bytes) };
        burst.starts.iter_mut().zip(starts).for_each(|(own, start)| *own = start - starts[0]);
        burst
    }

    #[inline]
    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    #[inline]
    pub fn stamped(self, stamp: Option<Stamp>) -> Self {
        Self { stamp, ..self }
    }

    #[inline]
    pub fn stamp(&self) -> Option<Stamp> {
        self.stamp
    }

    #[inline]
    pub fn is_of_source(&self) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.source != 0)
    }

    /// Up to `most` of the first of `frames`, which have been checked before, each as one of `events`.
    #[inline]
    pub fn trusted(
        schema: &'a Schema,
        frames: &'a [u8],
        most: usize,
        events: &mut ArrayVec<Event<'a>, BURST>,
    ) -> Self {
        let (mut burst, mut rest) = (Self::at(frames), frames);
        events.clear();
        while burst.len < most
            && let Some(frame) = Frame::split_off(&mut rest)
        {
            events.push(Event::trusted(schema, frame.body));
            burst.grow(frame.header);
        }
        burst
    }

    /// The burst that `frames` are.
    pub fn of(frames: &'a [u8]) -> Self {
        let (mut burst, mut rest, first) = (Self::at(frames), frames, Header::peek(frames));
        for frame in std::iter::from_fn(|| Frame::split_off(&mut rest)).take(BURST) {
            burst.grow(frame.header);
            burst.is_mixed |= first.is_some_and(|first| !frame.header.continues(first));
        }
        burst
    }

    /// Takes off `bytes`, where it starts, the events that continue `first`, and checks them into
    /// `events`. It ends after one that does not fit its type, and gives the reason.
    #[inline]
    pub fn gather(
        &mut self,
        schema: &'a Schema,
        first: Header,
        max_bytes: usize,
        max_events: usize,
        events: &mut ArrayVec<Event<'a>, BURST>,
        bytes: &mut &'a [u8],
    ) -> Option<EventError> {
        let (mut rest, mut len, mut misfit) = (*bytes, 0, None);
        events.clear();
        for end in self.starts[1..].iter_mut().take(max_events) {
            let mut after = rest;
            let belongs = |frame: &Frame<'_>| frame.header.continues(first) && frame.body.len() <= max_bytes;
            let Some(frame) = Frame::split_off(&mut after).filter(belongs) else { break };
            rest = after;
            match Event::parse(schema, frame.body) {
                Ok(event) => events.push(event),
                Err(error) => {
                    misfit = Some(error);
                    break;
                }
            }
            (*end, len) = ((self.bytes.len() - rest.len()) as u32, len + 1);
        }
        (*bytes, self.len) = (rest, len);
        misfit
    }

    /// The same for exactly `count` events that all fit a template. Returns false, and takes nothing, if any does not.
    #[inline]
    pub fn gather_alike(
        &mut self,
        (schema, template): (&'a Schema, &Template),
        count: usize,
        events: &mut ArrayVec<Event<'a>, BURST>,
        bytes: &mut &'a [u8],
    ) -> bool {
        let size = template.frame_bytes();
        let Some((frames, rest)) = bytes.split_at_checked(count * size).filter(|it| template.fits_all(it.0))
        else {
            return false;
        };
        events.clear();
        events.extend(frames.chunks_exact(size).map(|frame| Event::trusted(schema, &frame[HEADER_BYTES..])));
        (self.starts, self.len, *bytes) = (std::array::from_fn(|nth| (nth * size) as u32), count, rest);
        true
    }

    /// A template for the events that follow it in `rest`, if it is full, they may fill another, and its own frames
    /// are all of one length.
    #[inline]
    pub fn template(&self, schema: &Schema, rest: &[u8]) -> Option<Template> {
        let is_promising = self.len == BURST
            && rest.len() >= self.frames().len()
            && self.starts.array_windows().all(|[start, end]| end - start == self.starts[1]);
        is_promising.then(|| Template::of(schema, self.frames())).flatten()
    }

    /// Takes in the next frame.
    #[inline]
    fn grow(&mut self, header: Header) {
        self.starts[self.len + 1] = self.starts[self.len] + header.frame_bytes() as u32;
        self.len += 1;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// A bit for each frame.
    #[inline]
    pub fn all(&self) -> u32 {
        u32::MAX.unbounded_shr((BURST - self.len) as u32)
    }

    #[inline]
    pub fn frames(&self) -> &'a [u8] {
        &self.bytes[..self.starts[self.len] as usize]
    }

    /// About the length of the frames whose bits are set.
    #[inline]
    pub fn share_bytes(&self, bits: u32) -> usize {
        self.starts[1] as usize * bits.count_ones() as usize
    }

    /// The frames whose bits are set, as runs of neighbours, each with its count.
    #[inline]
    pub fn runs(&self, bits: u32) -> impl Iterator<Item = (&'a [u8], u32)> {
        self.placed_runs(bits).map(|(_, frames, count)| (frames, count))
    }

    /// The same, each after the place of its first frame.
    #[inline]
    pub fn placed_runs(&self, bits: u32) -> impl Iterator<Item = (u32, &'a [u8], u32)> {
        let mut bits = u64::from(bits);
        std::iter::from_fn(move || {
            let first = (bits != 0).then(|| bits.trailing_zeros())?;
            let count = (bits >> first).trailing_ones();
            bits &= u64::MAX << (first + count);
            let [start, end] = [first, first + count].map(|nth| self.starts[nth as usize] as usize);
            Some((first, &self.bytes[start..end], count))
        })
    }

    /// A copy of a burst of one type under this router's id for that, for events that came under a peer's.
    pub fn retagged<'b>(&self, type_id: TypeId, copy: &'b mut Vec<u8>) -> Burst<'b> {
        copy.clear();
        copy.extend_from_slice(self.frames());
        for &start in &self.starts[..self.len] {
            let place = &mut copy[start as usize..][..HEADER_BYTES];
            if let Some(header) = Header::peek(place) {
                place.copy_from_slice(&Header::new(header.kind(), type_id, header.body_bytes()).to_bytes());
            }
        }
        Burst { bytes: copy, starts: self.starts, len: self.len, is_mixed: false, stamp: self.stamp }
    }
}
