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
    views: u32,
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

    /// A view wants this value, and `is_new` if it did not have the key. It is sent if it is news, or `again`.
    pub fn show(
        &mut self,
        (type_id, key): (TypeId, &Key),
        item: Item<'_>,
        is_new: bool,
        again: bool,
        now: Instant,
    ) {
        let version = item.version.unwrap_or_default();
        let is_news = match self.sent.entry((type_id, key.clone())) {
            btree_map::Entry::Vacant(place) => {
                self.bytes += key.memory_bytes() + SENT_BYTES;
                place.insert(Sent { version, at: now, views: 1 });
                true
            }
            btree_map::Entry::Occupied(sent) => {
                let sent = sent.into_mut();
                let is_news = again || sent.version != version;
                (sent.version, sent.at) = (version, if is_news { now } else { sent.at });
                sent.views += u32::from(is_new);
                is_news
            }
        };
        if is_news {
            self.outlet.put(type_id, item);
        }
    }

    /// A view that had a key wants it no longer.
    pub fn hide(&mut self, type_id: TypeId, key: &Key) {
        let btree_map::Entry::Occupied(mut sent) = self.sent.entry((type_id, key.clone())) else { return };
        sent.get_mut().views -= 1;
        if sent.get().views == 0 {
            sent.remove();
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
