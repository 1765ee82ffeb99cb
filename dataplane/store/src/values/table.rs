//! One type's values. A key may have several, each from another holder, so the caller chooses among them.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::quality::RandomState;
use tamis_index::{BURST, prefetch};
use tamis_wire::message::values::Version;
use tamis_wire::{Event, Schema};

use super::grid::Grids;
use super::places::{KeyHash, Place, Places};

/// Slots come in pages, so that no step has to move them all.
const PAGE_SLOTS: usize = 1_024;

/// Where a value is. Once that is gone, another may take its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Slot {
    pub(super) const NONE: Self = Self(u32::MAX);
}

/// Where a key's value probably is.
#[derive(Clone, Copy)]
pub struct Guess {
    /// The key's.
    pub hash: KeyHash,
    slot: Slot,
}

/// What is known of a value beside its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// When and where it was written.
    pub version: Version,
    /// When it is to go, by this router's clock.
    pub due_ns: u64,
    /// The caller's number for whoever put it here.
    pub holder: u32,
    /// Whether this router is its origin.
    pub is_own: bool,
    /// Whether it is a tombstone, whose bytes hold only the key.
    pub is_deleted: bool,
}

/// An event and its [`Label`], packed.
pub struct Value {
    bytes: Box<[u8]>,
    clock_ns: u64,
    due_ns: u64,
    holder: u32,
    origin: u16,
    is_own: bool,
    is_deleted: bool,
}

impl Value {
    /// What a value takes beside its event: its slot, its place, and the allocator's rounding.
    pub const OVERHEAD_BYTES: usize = size_of::<Option<Self>>() + 2 * size_of::<Place>() + 16;

    fn new(bytes: Box<[u8]>, Label { version, due_ns, holder, is_own, is_deleted }: Label) -> Self {
        Self { bytes, clock_ns: version.clock_ns, due_ns, holder, origin: version.origin, is_own, is_deleted }
    }

    /// The event.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What else is known of it.
    #[inline]
    pub fn label(&self) -> Label {
        let Self { clock_ns, due_ns, holder, origin, is_own, is_deleted, .. } = *self;
        Label { version: Version { clock_ns, origin }, due_ns, holder, is_own, is_deleted }
    }
}

struct Page {
    values: Vec<Option<Value>>,
    /// None of them is due before this.
    due_ns: u64,
}

/// The values by their slots.
#[derive(Default)]
pub(super) struct Slots {
    pages: Vec<Page>,
    vacant: Vec<Slot>,
    end: u32,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.end as usize - self.vacant.len()
    }

    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Value> {
        self.place(slot)?.as_ref()
    }

    /// The event in a slot, unless that is empty or a tombstone.
    #[inline]
    pub fn event<'a>(&'a self, schema: &'a Schema, slot: Slot) -> Option<Event<'a>> {
        self.get(slot).filter(|value| !value.is_deleted).map(|value| Event::trusted(schema, &value.bytes))
    }

    /// Has the processor fetch these slots, and then their events, so that the misses overlap.
    #[inline]
    pub fn prefetch(&self, slots: &[Slot]) {
        for place in slots.iter().filter_map(|&slot| self.place(slot)).map(std::ptr::from_ref) {
            prefetch(place.cast::<u8>());
            prefetch(place.wrapping_add(1).cast::<u8>().wrapping_sub(1));
        }
        for bytes in slots.iter().filter_map(|&slot| self.get(slot)).map(|value| value.bytes.as_ptr_range()) {
            prefetch(bytes.start);
            prefetch(bytes.end.wrapping_sub(1));
        }
    }

    #[inline]
    fn place(&self, Slot(slot): Slot) -> Option<&Option<Value>> {
        self.pages.get(slot as usize / PAGE_SLOTS)?.values.get(slot as usize % PAGE_SLOTS)
    }

    /// A slot in use, for a value that is due then.
    #[inline]
    fn place_mut(&mut self, Slot(slot): Slot, due_ns: u64) -> &mut Option<Value> {
        let page = &mut self.pages[slot as usize / PAGE_SLOTS];
        page.due_ns = page.due_ns.min(due_ns);
        &mut page.values[slot as usize % PAGE_SLOTS]
    }

    fn allocate(&mut self) -> Slot {
        self.vacant.pop().unwrap_or_else(|| {
            if self.end as usize == self.pages.len() * PAGE_SLOTS {
                self.pages.push(Page { values: vec![], due_ns: u64::MAX });
            }
            self.pages[self.end as usize / PAGE_SLOTS].values.push(None);
            self.end += 1;
            Slot(self.end - 1)
        })
    }
}

/// One type's values.
pub struct Table {
    schema: Arc<Schema>,
    /// Keys come from users, so each table has a random seed.
    hasher: RandomState,
    places: Box<Places>,
    slots: Slots,
    grids: Grids,
}

impl Table {
    /// The most values that it holds.
    pub const CAPACITY: usize = 1 << 31;

    /// An empty table of a keyed type.
    pub fn new(schema: Arc<Schema>) -> Self {
        let (hasher, places, slots, grids) = Default::default();
        Self { schema, hasher, places, slots, grids }
    }

    /// Its type.
    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The type has grown.
    pub fn set_schema(&mut self, schema: Arc<Schema>) {
        self.schema = schema;
    }

    /// How many values it has, tombstones included.
    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Every value has a slot below this.
    pub fn end(&self) -> Slot {
        Slot(self.slots.end)
    }

    /// The value in a slot.
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Value> {
        self.slots.get(slot)
    }

    /// A value's bytes as an event.
    #[inline]
    pub fn event<'a>(&'a self, value: &'a Value) -> Event<'a> {
        Event::trusted(&self.schema, &value.bytes)
    }

    /// The hash of an event's key.
    #[inline]
    pub fn hash(&self, key: &Event<'_>) -> KeyHash {
        let mut hasher = self.hasher.build_hasher();
        key.hash_key(&mut hasher);
        KeyHash(hasher.finish())
    }

    /// Begins to look up a burst of events that are about to be written. Each step runs over all of them before the
    /// next, so that their cache misses overlap.
    #[inline(never)]
    pub fn guess(&self, events: &[Event<'_>]) -> [Guess; BURST] {
        let (mut hashes, mut slots) = ([KeyHash(0); BURST], [Slot::NONE; BURST]);
        for (hash, event) in hashes.iter_mut().zip(events) {
            *hash = self.hash(event);
            self.places.prefetch(*hash);
        }
        let found = &mut slots[..events.len().min(BURST)];
        for (slot, &hash) in found.iter_mut().zip(&hashes) {
            *slot = self.places.find(hash).next().unwrap_or(Slot::NONE);
        }
        self.slots.prefetch(found);
        self.grids.prefetch(found, events);
        std::array::from_fn(|nth| Guess { hash: hashes[nth], slot: slots[nth] })
    }

    /// The guessed value, if it has this key.
    #[inline]
    pub fn confirm(&self, guess: Guess, key: &Event<'_>) -> Option<(Slot, &Value)> {
        self.with_key(guess.slot, key)
    }

    /// The values that have an event's key.
    #[inline]
    pub fn find<'a>(&'a self, hash: KeyHash, key: &Event<'_>) -> impl Iterator<Item = (Slot, &'a Value)> {
        self.places.find(hash).filter_map(|slot| self.with_key(slot, key))
    }

    #[inline]
    fn with_key(&self, slot: Slot, key: &Event<'_>) -> Option<(Slot, &Value)> {
        let value = self.slots.get(slot)?;
        self.event(value).compare_keys(key).is_eq().then_some((slot, value))
    }

    /// Adds a value whose key has this hash.
    pub fn insert(&mut self, hash: KeyHash, bytes: &[u8], label: Label) -> Slot {
        let slot = self.slots.allocate();
        *self.slots.place_mut(slot, label.due_ns) = Some(Value::new(bytes.into(), label));
        self.places.insert(hash, slot);
        self.grids.handle_change(slot, self.slots.event(&self.schema, slot));
        slot
    }

    /// Puts another value with the same key in the place of one.
    #[inline]
    pub fn replace(&mut self, slot: Slot, bytes: &[u8], label: Label) {
        let place = self.slots.place_mut(slot, label.due_ns);
        let kept = match place.take() {
            Some(Value { bytes: mut kept, .. }) if kept.len() == bytes.len() => {
                kept.copy_from_slice(bytes);
                kept
            }
            _ => bytes.into(),
        };
        *place = Some(Value::new(kept, label));
        self.grids.handle_change(slot, (!label.is_deleted).then(|| Event::trusted(&self.schema, bytes)));
    }

    /// Takes away a value whose key has this hash. An empty table gives all of its memory back.
    pub fn remove(&mut self, hash: KeyHash, slot: Slot) {
        self.places.remove(hash, slot);
        *self.slots.place_mut(slot, u64::MAX) = None;
        self.slots.vacant.push(slot);
        self.grids.handle_change(slot, None);
        if self.slots.len() == 0 {
            (self.places, self.slots) = Default::default();
            self.grids.clear();
        }
    }

    /// Looks for values that are due, in the next page from `from` on that may have any. Returns where to go on.
    pub fn find_due(&mut self, from: Slot, now_ns: u64, due: &mut Vec<Slot>) -> Option<Slot> {
        let mut pages = self.slots.pages.iter_mut().enumerate().skip(from.0 as usize / PAGE_SLOTS);
        let (nth, page) = pages.find(|(_, page)| page.due_ns <= now_ns)?;
        page.due_ns = u64::MAX;
        for (slot, value) in (nth * PAGE_SLOTS..).zip(&page.values) {
            match value {
                Some(value) if value.due_ns <= now_ns => due.push(Slot(slot as u32)),
                Some(value) => page.due_ns = page.due_ns.min(value.due_ns),
                None => {}
            }
        }
        Some(Slot(((nth + 1) * PAGE_SLOTS) as u32))
    }

    /// The memory of its grids.
    pub fn grid_bytes(&self) -> usize {
        self.grids.memory_bytes()
    }

    /// Drops the grids that no scan has used since the last call.
    pub fn drop_idle_grids(&mut self) {
        self.grids.drop_idle();
    }

    pub(super) fn parts(&mut self) -> (&Schema, &Slots, &mut Grids) {
        (&self.schema, &self.slots, &mut self.grids)
    }
}
