//! One client, or one feed of a link, with the keys that it holds. However many of its views want a key, it gets each
//! value once, and hears that the key has left when the last lets go. It hears that of no other key.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::InterfaceId;
use tamis_dataplane::memory::{Account, Charge, Term, included};
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::Refusal;
use tamis_wire::message::values::{Item, Version, Viewing};

use super::outlet::{Address, Outlet};

/// An entry of a tree, beside its key and with the room that the tree leaves empty.
const SENT_BYTES: usize = 96;
/// Past so many changes that wait for its views, beside one for each key that it holds, they stop counting.
const QUEUED_KEYS: usize = 16_384;

pub(super) struct Reader {
    outlet: Outlet,
    viewing: Viewing,
    sent: BTreeMap<(TypeId, Key), Sent>,
    /// Its memory and that of its views, which the charge catches up with.
    bytes: usize,
    charge: Charge,
    queued_keys: usize,
}

struct Sent {
    version: Version,
    at: Instant,
    /// How many views have the key, and how many of those have wanted this very version.
    views: u32,
    in_step: u32,
}

impl Reader {
    pub fn new(address: Address, viewing: Viewing, account: Arc<Account>) -> Self {
        let charge = Charge::including(included::QUEUE_BYTES, account);
        Self {
            outlet: Outlet::new(address),
            viewing,
            sent: BTreeMap::new(),
            bytes: 0,
            charge,
            queued_keys: 0,
        }
    }

    pub fn outlet(&mut self) -> &mut Outlet {
        &mut self.outlet
    }

    pub fn address(&self) -> Address {
        self.outlet.address()
    }

    /// Its interface, if that is a link.
    pub fn link(&self) -> Option<InterfaceId> {
        self.address().feed.map(|_| self.address().interface)
    }

    pub fn is_current(&self) -> bool {
        self.viewing.is_current
    }

    pub fn has_room(&self) -> bool {
        self.outlet.has_room()
    }

    /// Until when it must wait to hear that a key has this version, or none, if it must.
    pub fn not_before(
        &self,
        type_id: TypeId,
        key: &Key,
        version: Option<Version>,
        now: Instant,
    ) -> Option<Instant> {
        let sent = (!self.viewing.every.is_zero()).then(|| self.sent.get(&(type_id, key.clone())))??;
        sent.at.checked_add(self.viewing.every).filter(|&due| due > now && Some(sent.version) != version)
    }

    /// A view wants this value, and `had` that version of the key, if any. It is sent if it is news, or `again`.
    pub fn show(
        &mut self,
        (type_id, key): (TypeId, &Key),
        item: Item<'_>,
        had: Option<Version>,
        again: bool,
        now: Instant,
    ) {
        let version = item.version.unwrap_or_default();
        let sent = self.sent.entry((type_id, key.clone())).or_insert_with(|| {
            self.bytes += key.memory_bytes() + SENT_BYTES;
            Sent { version, at: now, views: 0, in_step: 0 }
        });
        if sent.version != version {
            (sent.version, sent.in_step) = (version, 0);
        }
        // A client drops a value that none of its filters wants any more, though a view that lags may still have the key.
        let is_news = again || sent.in_step == 0;
        sent.views += u32::from(had.is_none());
        sent.in_step += u32::from(had != Some(version) || sent.in_step == 0);
        if is_news {
            sent.at = now;
            self.outlet.put(type_id, item);
        }
    }

    /// A view that `had` this version of a key wants the key no longer.
    pub fn hide(&mut self, type_id: TypeId, key: &Key, had: Version) {
        let btree_map::Entry::Occupied(mut entry) = self.sent.entry((type_id, key.clone())) else { return };
        let sent = entry.get_mut();
        sent.views -= 1;
        sent.in_step = sent.in_step.saturating_sub(u32::from(had == sent.version));
        if sent.views == 0 {
            entry.remove();
            self.bytes -= key.memory_bytes() + SENT_BYTES;
            if self.viewing.is_current {
                self.outlet.put(type_id, Item { version: None, bytes: key.as_bytes() });
            }
        }
    }

    /// Whether its views may queue another change.
    pub fn may_queue(&self) -> bool {
        self.queued_keys < QUEUED_KEYS + self.sent.len() && self.charge.allows(2 * self.bytes, Term::Lasting)
    }

    /// One of its views had so many changes queued and so much memory, and has these now.
    pub fn handle_view_size(&mut self, old: (usize, usize), new: (usize, usize)) {
        self.queued_keys = self.queued_keys - old.0 + new.0;
        self.bytes = self.bytes - old.1 + new.1;
    }

    /// Brings its charge up to date. An error says that it has grown past what it may hold.
    pub fn settle(&mut self) -> Result<(), Refusal> {
        let outcome = self.charge.try_resize(self.bytes, Term::Lasting, "the keys of a view");
        self.charge.resize(self.bytes);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use tamis_dataplane::Command;
    use tamis_wire::{EventBuilder, Field, FieldType, Schema};

    use super::*;
    use crate::outbox::Outbox;

    #[test]
    fn a_value_is_sent_again_if_only_a_view_that_lags_has_kept_its_key() {
        let schema = Schema::new("t", vec![Field::required("id", FieldType::U64)]).unwrap();
        let mut builder = EventBuilder::new(Arc::new(schema.with_key(["id"], None).unwrap()));
        let key = Key::of(&builder.put("id", 1_u64).unwrap().finish().unwrap());
        let address = Address { interface: InterfaceId(0), feed: None };
        let mut reader = Reader::new(address, Viewing::default(), Account::new(Arc::default(), None));
        let [old, new] = [1, 2].map(|clock_ns| Version { clock_ns, origin: 0 });
        let is_sent = |reader: &mut Reader, version, had| {
            let (item, mut outbox) =
                (Item { version: Some(version), bytes: key.as_bytes() }, Outbox::default());
            reader.show((TypeId(0), &key), item, had, false, Instant::now());
            reader.outlet().flush(&mut outbox);
            outbox
                .poll_commit(None)
                .after
                .iter()
                .any(|(_, command)| matches!(command, Command::Values { .. }))
        };
        assert!(is_sent(&mut reader, old, None));
        // A second view wants the new value, and moves away. So does a third, while the second still has it.
        assert!(is_sent(&mut reader, new, None));
        assert!(!is_sent(&mut reader, new, None));
        (0..2).for_each(|_| reader.hide(TypeId(0), &key, new));
        assert!(is_sent(&mut reader, new, Some(old)));
    }
}
