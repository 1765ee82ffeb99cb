//! The derived keys that a summary's boxes name. Each has a number, which the other router is told.

use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::summary::{Change, MAX_KEYS};
use tamis_wire::{FieldId, Schema};

#[derive(Default)]
pub struct Keys {
    slots: Vec<Slot>,
}

struct Slot {
    key: DerivedKey,
    /// How many members have a condition on it.
    uses: usize,
    /// Its text, until that has been sent.
    unsent: Option<String>,
    /// Whether no box names it, here or at the other router.
    is_free: bool,
}

impl Keys {
    /// The number that a key has, or is given now. None if there is no room, or if the other router would
    /// read its text as another key.
    pub fn place(&mut self, key: &DerivedKey, schema: &Schema) -> Option<usize> {
        if let Some(nth) = self.slots.iter().position(|slot| slot.key == *key) {
            self.slots[nth].is_free = false;
            return Some(nth);
        }
        // A box keeps the items of a list that is not in force, so a number keeps its type.
        let reusable = self.slots.iter().position(|slot| slot.is_free && slot.key.kind() == key.kind());
        let nth = Some(reusable.unwrap_or(self.slots.len())).filter(|&nth| nth < MAX_KEYS)?;
        let text = key.describe(schema);
        DerivedKey::parse(schema, key.reading(), &text).filter(|read| read == key)?;
        let slot = Slot { key: key.clone(), uses: 0, unsent: Some(text), is_free: false };
        match self.slots.get_mut(nth) {
            Some(old) => *old = slot,
            None => self.slots.push(slot),
        }
        Some(nth)
    }

    /// Counts a member's box in with 1, or out with −1.
    pub fn count(&mut self, bounds: &FilterBox, change: isize) {
        for nth in bounds.conditions.iter().rev().map_while(|condition| condition.field.as_derived()) {
            self.slots[nth].uses = self.slots[nth].uses.strict_add_signed(change);
        }
    }

    /// The definitions that the other router lacks, by number.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let define = |(nth, slot): (usize, &mut Slot)| {
            Some(Change::Key {
                field: FieldId::derived(nth),
                reading: slot.key.reading(),
                expression: slot.unsent.take()?,
            })
        };
        self.slots.iter_mut().enumerate().filter_map(define).collect()
    }

    /// The other router's boxes are just as they are here, so a key that no member uses is in none of them.
    /// Before that, giving its number to another key would change a box that an old filter still relies on.
    pub fn handle_settled(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.is_free = slot.uses == 0);
    }

    /// The other router reads a key's text by the definition that it was last sent, in which names may have changed.
    pub fn set_schema(&mut self, schema: &Schema) {
        for slot in &mut self.slots {
            slot.unsent = slot.unsent.is_some().then(|| slot.key.describe(schema));
        }
    }

    pub fn forget_sent(&mut self, schema: &Schema) {
        self.slots.iter_mut().for_each(|slot| slot.unsent = Some(slot.key.describe(schema)));
    }
}
