//! The newest event for each key, in the order in which they came.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use tamis_wire::frame::{Frame, HEADER_BYTES, TypeId};
use tamis_wire::{Event, FieldId, Schema};

/// A type's key field.
pub type KeyField<'a> = (&'a Schema, FieldId);

/// One event's value of the key field.
#[derive(PartialEq, Hash)]
struct Key<'a>(TypeId, Option<u64>, Option<&'a [u8]>);

impl<'a> Key<'a> {
    /// The key of the frame that starts `bytes`.
    fn of(mut bytes: &'a [u8], (schema, field): KeyField<'a>) -> Option<Self> {
        let frame = Frame::split_off(&mut bytes)?;
        let event = Event::trusted(schema, frame.body);
        Some(Self(frame.header.type_id(), event.key(field), event.text(field)))
    }
}

/// One run of events, cut down to the newest for each key. Subscribers that want the same run share that work.
#[derive(Default)]
pub struct Digest {
    /// Keys are users' strings, so the hash is SipHash.
    hasher: RandomState,
    /// The address and the length of the run, and the field.
    source: Option<(usize, usize, Option<FieldId>)>,
    events: Vec<Digested>,
    /// Places in `events`, by key.
    places: HashTable<usize>,
    replaced: u64,
}

struct Digested {
    start: usize,
    /// Zero once a later event has replaced it.
    bytes: usize,
    hash: u64,
}

impl Digest {
    /// Must be called before other bytes can lie where the last run did.
    #[inline]
    pub fn forget(&mut self) {
        self.source = None;
    }

    /// Returns how many events it had to read.
    pub fn read(&mut self, run: &[u8], key_field: Option<KeyField<'_>>) -> usize {
        let source = Some((run.as_ptr().addr(), run.len(), key_field.map(|(_, field)| field)));
        if std::mem::replace(&mut self.source, source) == source {
            return 0;
        }
        self.events.clear();
        self.places.clear();
        let mut rest = run;
        while let (start, Some(frame)) = (run.len() - rest.len(), Frame::split_off(&mut rest)) {
            let hash = key_field.map_or(0, |field| self.replace_older(run, start, field));
            self.events.push(Digested { start, bytes: HEADER_BYTES + frame.body.len(), hash });
        }
        let read = self.events.len();
        self.events.retain(|event| event.bytes > 0);
        self.replaced = (read - self.events.len()) as u64;
        read
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Strikes out the event that has the key of the one at `start`. Returns that key's hash.
    fn replace_older(&mut self, run: &[u8], start: usize, field: KeyField<'_>) -> u64 {
        let (key, events) = (Key::of(&run[start..], field), &self.events);
        let (hash, next) = (self.hasher.hash_one(&key), events.len());
        let has_key = |&at: &usize| Key::of(&run[events[at].start..], field) == key;
        match self.places.entry(hash, has_key, |&at| events[at].hash) {
            Entry::Occupied(mut older) => self.events[std::mem::replace(older.get_mut(), next)].bytes = 0,
            Entry::Vacant(vacant) => _ = vacant.insert(next),
        }
        hash
    }
}

/// The events that one run cost a subscriber.
#[derive(Default)]
pub struct Lost {
    pub replaced: u64,
    /// There was no room for these.
    pub refused: u64,
}

/// A slot for each key, in which a newer frame overwrites the older.
#[derive(Default)]
pub struct Conflation {
    frames: Vec<u8>,
    slots: Vec<Slot>,
    /// Places in `slots`, by key.
    places: HashTable<u32>,
    arrivals: u64,
}

struct Slot {
    start: usize,
    bytes: u32,
    room: u32,
    arrival: u64,
    hash: u64,
}

impl Conflation {
    /// With its share of the table.
    const SLOT_BYTES: usize = size_of::<Slot>() + 3 * size_of::<u32>();

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.frames.capacity() + self.slots.capacity() * Self::SLOT_BYTES
    }

    /// Takes the events of `run`, which `digest` has read, as far as `max_bytes` of memory reach. Events
    /// without a key replace none.
    pub fn merge(
        &mut self,
        run: &[u8],
        digest: &Digest,
        key_field: Option<KeyField<'_>>,
        max_bytes: usize,
    ) -> Lost {
        let mut lost = Lost { replaced: digest.replaced, refused: 0 };
        for &Digested { start, bytes, hash } in &digest.events {
            let frame = &run[start..start + bytes];
            let older = key_field.and_then(|field| self.find(hash, frame, field));
            let place = match older {
                Some(place) => self.widen(place, bytes, max_bytes),
                None => self.add(key_field.map(|_| hash), bytes, max_bytes),
            };
            let Some(place) = place else {
                lost.refused += 1;
                continue;
            };
            lost.replaced += u64::from(older.is_some());
            self.arrivals += 1;
            let slot = &mut self.slots[place];
            (slot.bytes, slot.arrival) = (bytes as u32, self.arrivals);
            self.frames[slot.start..][..bytes].copy_from_slice(frame);
        }
        lost
    }

    /// Hands over the frames that were kept, oldest first, and frees their memory.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let Self { frames, mut slots, .. } = std::mem::take(self);
        slots.sort_unstable_by_key(|slot| slot.arrival);
        for slot in slots {
            each(&frames[slot.start..][..slot.bytes as usize]);
        }
    }

    fn find(&self, hash: u64, frame: &[u8], field: KeyField<'_>) -> Option<usize> {
        let key = Key::of(frame, field);
        let has_key = |&place: &u32| Key::of(&self.frames[self.slots[place as usize].start..], field) == key;
        self.places.find(hash, has_key).map(|&place| place as usize)
    }

    /// A slot that is too small moves to one of twice the size, so a key leaves behind less than it holds.
    fn widen(&mut self, place: usize, bytes: usize, max_bytes: usize) -> Option<usize> {
        let room = self.slots[place].room as usize;
        if bytes > room {
            let room = bytes.max(2 * room);
            self.slots[place].start = self.allot(room, max_bytes)?;
            self.slots[place].room = room as u32;
        }
        Some(place)
    }

    fn add(&mut self, hash: Option<u64>, bytes: usize, max_bytes: usize) -> Option<usize> {
        let place = u32::try_from(self.slots.len()).ok()?;
        let affordable = max_bytes.saturating_sub(self.memory_bytes()) / Self::SLOT_BYTES;
        reserve(&mut self.slots, 1, affordable)?;
        let start = self.allot(bytes, max_bytes)?;
        self.slots.push(Slot { start, bytes: 0, room: bytes as u32, arrival: 0, hash: hash.unwrap_or(0) });
        if let Some(hash) = hash {
            self.places.insert_unique(hash, place, |&place| self.slots[place as usize].hash);
        }
        Some(place as usize)
    }

    /// Where so many fresh bytes start.
    fn allot(&mut self, bytes: usize, max_bytes: usize) -> Option<usize> {
        let (start, affordable) = (self.frames.len(), max_bytes.saturating_sub(self.memory_bytes()));
        reserve(&mut self.frames, bytes, affordable)?;
        self.frames.resize(start + bytes, 0);
        Some(start)
    }
}

/// Makes room for `more` items. It doubles, as any vector does, but takes only half of what is `affordable`.
fn reserve<T>(items: &mut Vec<T>, more: usize, affordable: usize) -> Option<()> {
    let missing = (items.len() + more).saturating_sub(items.capacity());
    if missing > affordable {
        return None;
    }
    if missing > 0 {
        let growth = items.capacity().min(affordable / 2).max(missing);
        items.reserve_exact(items.capacity() + growth - items.len());
    }
    Some(())
}
