//! Events of one type in a row, and a queue of such runs that keeps their stamps.

use std::collections::VecDeque;
use std::sync::Arc;

use tamis_index::InterfaceId;
use tamis_wire::frame::{Frame, Header, Kind, TypeId, split_off_type};
use tamis_wire::message::history::Stamp;

use super::blocks::Blocks;
use super::spares::Spares;
use crate::memory::{Account, Charge, Term};

/// Some events in a row, or one gap. Only what can pass them all straight on is given events of several types.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub frames: &'a [u8],
    pub count: u32,
    /// Whether the interface is known to want them.
    pub is_tested: bool,
    /// That of the first, unless it came over a link without numbers.
    pub stamp: Option<Stamp>,
}

impl<'a> Run<'a> {
    /// One frame that is no event.
    pub fn notice(frame: &'a [u8], stamp: Option<Stamp>) -> Self {
        Self { frames: frame, count: 1, is_tested: true, stamp }
    }

    #[inline]
    pub fn is_events(&self) -> bool {
        Header::peek(self.frames).is_some_and(|header| header.kind() == Kind::EVENT)
    }

    #[inline]
    pub fn type_id(&self) -> TypeId {
        Header::peek(self.frames).map_or(TypeId::ANY, Header::type_id)
    }

    /// Events of any types, as runs of one type each.
    #[inline]
    pub fn by_type(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (_, frames, count) = split_off_type(&mut self.frames)?;
            let first = Self { frames, count, ..self };
            self.stamp = self.stamp.map(|stamp| stamp.after(count.into()));
            Some(first)
        })
    }

    /// What is left without its first events, if anything is.
    #[inline]
    pub fn without(mut self, events: u32) -> Option<Self> {
        if events >= self.count {
            return None;
        }
        for _ in 0..events {
            Frame::split_off(&mut self.frames);
        }
        let stamp = self.stamp.map(|stamp| stamp.after(events.into()));
        Some(Self { count: self.count - events, stamp, ..self })
    }

    /// Its first frame, and as many more as fit into so many bytes.
    #[inline]
    pub fn within(self, bytes: usize) -> Self {
        if self.frames.len() <= bytes {
            return self;
        }
        let (mut rest, mut count, mut end) = (self.frames, 0, 0);
        while Frame::split_off(&mut rest).is_some() && (count == 0 || self.frames.len() - rest.len() <= bytes)
        {
            (count, end) = (count + 1, self.frames.len() - rest.len());
        }
        Self { frames: &self.frames[..end], count, ..self }
    }
}

/// Whom to hold back for a run: a publisher, or one of the streams that a link brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feeder {
    pub interface: InterfaceId,
    pub origin: u64,
    pub stream: u32,
}

impl Feeder {
    #[inline]
    pub fn new(interface: InterfaceId, stamp: Option<&Stamp>) -> Self {
        let (origin, stream) = stamp.map_or((0, 0), |stamp| (stamp.epoch, stamp.stream));
        Self { interface, origin, stream }
    }
}

/// Runs that wait, oldest first.
pub struct Runs {
    frames: Blocks,
    /// The length, the count and the stamp of each.
    heads: VecDeque<(usize, u32, Option<Stamp>)>,
    charge: Charge,
}

impl Runs {
    const HEAD_BYTES: usize = 2 * size_of::<(usize, u32, Option<Stamp>)>();

    pub fn new(account: &Arc<Account>) -> Self {
        Self { frames: Blocks::default(), heads: VecDeque::new(), charge: Charge::new(account.clone()) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Their frames' length.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.frames.bytes()
    }

    /// Whether there is memory for so many more bytes.
    pub fn can_afford(&self, bytes: usize) -> bool {
        self.charge
            .allows(self.frames.memory_bytes_with(bytes) + self.heads.len() * Self::HEAD_BYTES, Term::Lasting)
    }

    pub fn push(&mut self, run: Run<'_>, spares: &mut Spares) {
        self.frames.push(run.frames, spares);
        self.heads.push_back((run.frames.len(), run.count, run.stamp));
        self.review();
    }

    /// The oldest. It counts as tested.
    pub fn front(&self) -> Option<Run<'_>> {
        let &(bytes, count, stamp) = self.heads.front()?;
        Some(Run { frames: &self.frames.front()[..bytes], count, is_tested: true, stamp })
    }

    /// Takes the first frames of the oldest away: so many, of so many bytes.
    pub fn advance(&mut self, count: u32, bytes: usize, spares: &mut Spares) {
        self.frames.advance(bytes, spares);
        if let Some((own_bytes, own_count, stamp)) = self.heads.front_mut() {
            (*own_bytes, *own_count) = (*own_bytes - bytes, *own_count - count);
            *stamp = stamp.map(|stamp| stamp.after(count.into()));
        }
        self.heads.pop_front_if(|(bytes, ..)| *bytes == 0);
        self.review();
    }

    /// Takes the oldest away.
    pub fn pop(&mut self, spares: &mut Spares) {
        if let Some(&(bytes, count, _)) = self.heads.front() {
            self.advance(count, bytes, spares);
        }
    }

    /// Drops them all. Returns how many frames that was.
    pub fn clear(&mut self) -> u64 {
        self.frames.clear();
        let frames = std::mem::take(&mut self.heads).into_iter().map(|(_, count, _)| u64::from(count)).sum();
        self.review();
        frames
    }

    fn review(&mut self) {
        self.charge.resize(self.frames.memory_bytes() + self.heads.len() * Self::HEAD_BYTES);
    }
}
