//! A type's derived keys. Each has a slot while a rule uses it, and to the tree a slot is one more field.

use std::collections::VecDeque;

use tamis_wire::filter::DerivedKey;
use tamis_wire::{FieldId, FieldType, Schema};

use crate::heap::{Block, Heap};
use crate::slab::Slab;

/// Every event may have to compute every key, so there are few.
pub const SLOTS: usize = u64::BITS as usize;
/// Once this many are taken, a key gets a slot only when it is asked for again. So filters that each have an
/// expression of their own cannot shut out one that many share.
const UNCONTESTED_SLOTS: usize = 16;
/// How many of the keys that were turned away are remembered.
const REMEMBERED: usize = 64;

/// The keys, as cores read them.
#[derive(Default)]
pub struct DerivedKeys(Slab<Block<DerivedKey, ()>>);

impl DerivedKeys {
    /// None for a field of the type, and for a vacant slot, which a node may still name.
    #[inline]
    pub fn get(&self, field: FieldId) -> Option<&DerivedKey> {
        self.0.get(field.as_derived()? as u32).map(Block::head)
    }

    /// The type of a field or of a key that is in use.
    #[inline]
    pub fn kind(&self, schema: &Schema, field: FieldId) -> FieldType {
        self.get(field).map_or_else(|| schema.fields()[field.index()].kind, DerivedKey::kind)
    }

    pub fn fill(&mut self, heap: &mut Heap, slot: usize, key: &DerivedKey) {
        if self.0.get(slot as u32).is_none() {
            *self.0.open(heap, slot as u32) = Some(heap.alloc(key.clone(), 0, || ()));
        }
    }

    pub fn vacate(&mut self, heap: &mut Heap, slot: usize) {
        if let Some(key) = self.0.take(heap, slot as u32) {
            heap.retire(key);
        }
    }

    pub fn retire(self, heap: &mut Heap) {
        self.0.retire(heap, Heap::retire);
    }
}

/// Which derived keys a type has room for. A copy tells what would become of a new filter's.
#[derive(Clone, Default)]
pub struct KeySlots {
    /// Each with the number of rules that use it.
    slots: Vec<Option<(DerivedKey, u32)>>,
    /// Oldest first.
    turned_away: VecDeque<DerivedKey>,
}

impl KeySlots {
    /// The slot that a key has, or is given now.
    pub fn place(&mut self, key: &DerivedKey) -> Option<usize> {
        if let Some(slot) =
            self.slots.iter().position(|slot| slot.as_ref().is_some_and(|(held, _)| held == key))
        {
            return Some(slot);
        }
        let (taken, is_wanted_again) = (self.taken(), self.turned_away.contains(key));
        if taken >= if is_wanted_again { SLOTS } else { UNCONTESTED_SLOTS } {
            if !is_wanted_again {
                self.turned_away.drain(..(self.turned_away.len() + 1).saturating_sub(REMEMBERED));
                self.turned_away.push_back(key.clone());
            }
            return None;
        }
        if taken == self.slots.len() {
            self.slots.push(None);
        }
        let slot = self.slots.iter().position(Option::is_none)?;
        self.slots[slot] = Some((key.clone(), 0));
        Some(slot)
    }

    /// The key in a slot.
    pub fn get(&self, slot: usize) -> Option<&DerivedKey> {
        self.slots.get(slot)?.as_ref().map(|(key, _)| key)
    }

    pub(crate) fn taken(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    /// Counts a rule's use of a slot in with 1, or out with −1. Returns whether the slot is vacant now.
    pub(crate) fn count(&mut self, slot: usize, change: i32) -> bool {
        let (_, uses) = self.slots[slot].as_mut().expect("a rule's key has a slot");
        *uses = uses.strict_add_signed(change);
        self.slots[slot].take_if(|(_, uses)| *uses == 0).is_some()
    }
}
