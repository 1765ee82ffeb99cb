//! Keeping each key at one origin, whichever routers its publishers use.
//!
//! An origin **claims** a key, with its version, when it first writes or deletes it. Another origin that has the key drops
//! its own value if that is older, and otherwise claims the key back. So a view loses an old value even if it does not want
//! the new one.

use std::collections::{BTreeMap, VecDeque};

use tamis_store::values::Slot;
use tamis_wire::Event;
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::values::{Item, Version};

use super::feeds::Feeds;
use super::tables::{Editor, Tables};

/// Past so many that wait, all of a type's keys are claimed instead.
const MAX_DUE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Claims(BTreeMap<TypeId, Due>);

#[derive(Default)]
struct Due {
    slots: VecDeque<Slot>,
    /// Every slot from this one on is due too.
    all_from: Option<u32>,
}

impl Claims {
    /// The values in these slots are to be claimed.
    pub fn add(&mut self, type_id: TypeId, slots: impl IntoIterator<Item = Slot>) {
        let due = self.0.entry(type_id).or_default();
        due.slots.extend(slots);
        if due.slots.len() > MAX_DUE {
            self.add_all(type_id);
        }
    }

    pub fn add_all(&mut self, type_id: TypeId) {
        self.0.insert(type_id, Due { slots: VecDeque::new(), all_from: Some(0) });
    }

    /// Another origin has claimed a key.
    pub fn handle_claim(
        &mut self,
        type_id: TypeId,
        key: &Event<'_>,
        version: Version,
        editor: &mut Editor<'_>,
    ) {
        match editor.own(editor.table().hash(key), key) {
            Some((slot, own)) if own.version < version => editor.remove(slot),
            Some((slot, own)) if own.version > version => self.add(type_id, [slot]),
            _ => {}
        }
    }

    /// Hands claims to the feeds while those have room, for about `budget`. Returns the work.
    pub fn poll_transmit(&mut self, tables: &Tables, feeds: &mut Feeds, budget: usize) -> usize {
        let mut work = 0;
        self.0.retain(|&type_id, Due { slots, all_from }| {
            let Some(table) = tables.table(type_id).filter(|_| feeds.count(type_id) > 0) else {
                return false;
            };
            while work < budget && feeds.has_room_for_claims(type_id, None) {
                let next = || all_from.as_mut().map(|next| Slot(std::mem::replace(next, *next + 1)));
                let Some(slot) = slots.pop_front().or_else(|| { next }().filter(|&slot| slot < table.end()))
                else {
                    return false;
                };
                if let Some(value) = table.get(slot).filter(|value| value.label().is_own) {
                    let key = Key::of(&table.event(value));
                    feeds.claim(
                        type_id,
                        None,
                        Item { version: Some(value.label().version), bytes: key.as_bytes() },
                    );
                }
                work += 1;
            }
            true
        });
        work
    }
}
