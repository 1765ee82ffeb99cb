//! Decoded events on their way out, in a buffer that is reused.

use std::ops::Range;
use std::sync::Arc;

use tamis_wire::{Event, Schema};

use crate::{Nanos, Place, Tally};

/// A type's place in [`Batch::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub usize);

/// One step of a decoded stream.
#[derive(Clone, Debug)]
pub enum Item<'a> {
    /// An event.
    Event {
        /// When it was captured, or 0 if that is unknown. Only differences mean anything.
        time: Nanos,
        /// Its type.
        kind: Kind,
        /// The event.
        event: Event<'a>,
    },
    /// A place where events are missing.
    Gap {
        /// The places in [`Batch::types`] of the types that they may have had.
        kinds: Range<usize>,
        /// How many there were of all those types together, if that is known.
        count: Option<u64>,
    },
}

enum Entry {
    Event { time: Nanos, kind: u32, start: usize, length: u32 },
    Gap { kinds: Range<u32>, count: Option<u64> },
}

/// The latest run of items, with the types and the counts of the whole stream so far.
#[derive(Default)]
pub struct Batch {
    types: Vec<Arc<Schema>>,
    entries: Vec<Entry>,
    /// For a live feed, the place of each entry; and for each of its lines, the messages that it has left out.
    places: Vec<Place>,
    missed: Vec<u64>,
    /// Only ever lengthened, so that making room for an event seldom has to zero anything.
    bytes: Vec<u8>,
    filled: usize,
    pub(crate) tally: Tally,
}

impl Batch {
    pub(crate) fn of_lines(lines: usize) -> Self {
        Self { missed: vec![0; lines], ..Self::default() }
    }

    /// Every type met so far. A feed brings all of its types with its first packet, and a type
    /// that has grown is listed again.
    pub fn types(&self) -> &[Arc<Schema>] {
        &self.types
    }

    /// The counts so far.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The items, in order.
    #[inline]
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        self.entries.iter().map(|entry| match *entry {
            Entry::Event { time, kind, start, length } => {
                let bytes = &self.bytes[start..start + length as usize];
                Item::Event {
                    time,
                    kind: Kind(kind as usize),
                    event: Event::trusted(&self.types[kind as usize], bytes),
                }
            }
            Entry::Gap { ref kinds, count } => {
                Item::Gap { kinds: kinds.start as usize..kinds.end as usize, count }
            }
        })
    }

    /// The place of each item, if they are of a live feed.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    pub(crate) fn note_place(&mut self, place: Place) {
        self.places.push(place);
    }

    pub(crate) fn missed(&self) -> &[u64] {
        &self.missed
    }

    #[inline]
    pub(crate) fn count_missed(&mut self, line: u32, messages: u64) {
        if let Some(missed) = self.missed.get_mut(line as usize) {
            *missed = missed.saturating_add(messages);
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.places.clear();
        self.filled = 0;
    }

    pub(crate) fn add_types(&mut self, types: impl IntoIterator<Item = Schema>) -> Range<usize> {
        let first = self.types.len();
        self.types.extend(types.into_iter().map(Arc::new));
        first..self.types.len()
    }

    /// Space in which to write the next event, which [`commit`](Self::commit) then adds.
    #[inline]
    pub(crate) fn room(&mut self, bytes: usize) -> &mut [u8] {
        if self.bytes.len() < self.filled + bytes {
            self.bytes.resize(self.filled + bytes, 0);
        }
        &mut self.bytes[self.filled..self.filled + bytes]
    }

    #[inline]
    pub(crate) fn commit(&mut self, time: Nanos, kind: Kind, length: usize) {
        self.entries.push(Entry::Event {
            time,
            kind: kind.0 as u32,
            start: self.filled,
            length: length as u32,
        });
        self.filled += length;
        self.tally.events += 1;
    }

    pub(crate) fn gap(&mut self, kinds: Range<usize>, count: Option<u64>) {
        self.entries.push(Entry::Gap { kinds: kinds.start as u32..kinds.end as u32, count });
        self.tally.gaps += 1;
        self.tally.missing = self.tally.missing.saturating_add(count.unwrap_or(0));
    }
}
