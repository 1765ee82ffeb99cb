//! The newest event for each key, in the order in which they came.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use tamis_wire::frame::{Frame, HEADER_BYTES, TypeId};
use tamis_wire::message::GapReason;
use tamis_wire::{Event, FieldId, Schema};

use super::queue::QueueMemory;

/// One event's value of the key field. Keys are users' strings, so the hash is SipHash.
#[derive(PartialEq, Hash)]
struct Key<'a>(TypeId, Option<u64>, Option<&'a [u8]>);

impl<'a> Key<'a> {
    fn of(frame: Frame<'a>, (schema, field): (&'a Schema, FieldId)) -> Self {
        let event = Event::trusted(schema, frame.body);
        Self(frame.header.type_id(), event.key(field), event.text(field))
    }
}

struct Logged {
    start: usize,
    bytes: usize,
    /// The key's hash, if the event has a key.
    hash: Option<u64>,
    replaced: bool,
}

/// A log of frames, in which a newer frame strikes out the older one with its key.
#[derive(Default)]
pub struct Conflation {
    frames: Vec<u8>,
    log: Vec<Logged>,
    /// Places in `log`, by key.
    newest: HashTable<usize>,
    replaced_bytes: usize,
    hasher: RandomState,
}

impl Conflation {
    const ENTRY_BYTES: usize = size_of::<Logged>() + 2 * size_of::<usize>();

    pub fn is_empty(&self) -> bool {
        self.log.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.frames.len() + self.log.len() * Self::ENTRY_BYTES
    }

    /// Keeps an event, and says why if one is lost by it. When `full`, only known keys are taken.
    pub fn push(
        &mut self,
        frame: Frame<'_>,
        key_field: Option<(&Schema, FieldId)>,
        full: bool,
        memory: &QueueMemory,
    ) -> Option<GapReason> {
        let key = key_field.map(|field| (field, Key::of(frame, field)));
        let hash = key.as_ref().map(|(_, key)| self.hasher.hash_one(key));
        let older = key.zip(hash).and_then(|((field, key), hash)| {
            let has_key = |&nth: &usize| {
                Frame::split_off(&mut &self.frames[self.log[nth].start..])
                    .is_some_and(|old| Key::of(old, field) == key)
            };
            Some(self.newest.find_entry(hash, has_key).ok()?.remove().0)
        });
        match older {
            Some(nth) => {
                self.log[nth].replaced = true;
                self.replaced_bytes += self.log[nth].bytes;
            }
            None if full => return Some(GapReason::QueueFull),
            None => {}
        }
        memory.refund(self.bytes());
        let start = self.frames.len();
        self.frames.extend_from_slice(&frame.header.to_bytes());
        self.frames.extend_from_slice(frame.body);
        self.log.push(Logged { start, bytes: HEADER_BYTES + frame.body.len(), hash, replaced: false });
        self.index(self.log.len() - 1);
        if self.replaced_bytes * 2 > self.frames.len() {
            self.compact();
        }
        memory.charge(self.bytes());
        older.map(|_| GapReason::Conflated)
    }

    /// Hands over the frames that were kept, oldest first, and frees their memory.
    pub fn drain(&mut self, memory: &QueueMemory, mut each: impl FnMut(&[u8])) {
        memory.refund(self.bytes());
        let Self { frames, log, .. } = std::mem::take(self);
        log.iter()
            .filter(|logged| !logged.replaced)
            .for_each(|logged| each(&frames[logged.start..][..logged.bytes]));
    }

    fn index(&mut self, nth: usize) {
        if let Some(hash) = self.log[nth].hash {
            self.newest.insert_unique(hash, nth, |&nth| self.log[nth].hash.unwrap_or_default());
        }
    }

    fn compact(&mut self) {
        self.log.retain(|logged| !logged.replaced);
        self.newest.clear();
        let mut end = 0;
        for nth in 0..self.log.len() {
            let Logged { start, bytes, .. } = self.log[nth];
            self.frames.copy_within(start..start + bytes, end);
            self.log[nth].start = end;
            end += bytes;
            self.index(nth);
        }
        self.frames.truncate(end);
        self.replaced_bytes = 0;
    }
}
