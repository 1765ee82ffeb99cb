//! Who pays for each value: the token that published it, or the link that brought it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slab::Slab;
use tamis_dataplane::InterfaceId;
use tamis_dataplane::memory::{Account, Charge, Term, included};
use tamis_store::values::{Label, Slot, Value};
use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;

/// New keys leave one part in so many of a token's values free, so that the keys which it has can grow.
const HEADROOM_SHARE: usize = 8;
const TOMBSTONE_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Holders {
    holders: Slab<Holder>,
    by_token: BTreeMap<String, u32>,
}

struct Holder {
    charge: Charge,
    /// Empty for a link's.
    token: String,
    link: Option<InterfaceId>,
    /// Whether it is that of a feed that has closed, so that its values may be out of date.
    is_closed: bool,
    /// By type, and then by when they are due.
    tombstones: BTreeSet<(TypeId, u64, Slot)>,
}

/// What a value of so many bytes is charged.
#[inline]
pub(super) fn cost(bytes: usize, is_deleted: bool) -> usize {
    bytes + Value::OVERHEAD_BYTES + if is_deleted { TOMBSTONE_BYTES } else { 0 }
}

impl Holders {
    /// The holder for a token, which gets this account if it is new.
    pub fn of_token(&mut self, token: &str, account: impl FnOnce() -> Arc<Account>) -> u32 {
        if let Some(&holder) = self.by_token.get(token) {
            return holder;
        }
        let holder = self.add(account(), token, None);
        self.by_token.insert(token.to_owned(), holder);
        holder
    }

    /// A holder for what one feed brings, until it is [removed](Self::remove).
    pub fn add_link(&mut self, link: InterfaceId, account: Arc<Account>) -> u32 {
        self.add(account, "", Some(link))
    }

    pub fn handle_feed_closed(&mut self, holder: u32) {
        self.holders[holder as usize].is_closed = true;
    }

    #[inline]
    pub fn is_closed(&self, holder: u32) -> bool {
        self.holders[holder as usize].is_closed
    }

    pub fn remove(&mut self, holder: u32) {
        debug_assert_eq!(self.bytes(holder), 0, "a value would name the next holder");
        self.holders.remove(holder as usize);
    }

    /// Forgets the tokens that have no value, since their quotas may be replaced.
    pub fn drop_idle_tokens(&mut self) {
        let idle =
            self.by_token.extract_if(.., |_, holder| self.holders[*holder as usize].charge.bytes() == 0);
        Vec::from_iter(idle).into_iter().for_each(|(_, holder)| self.remove(holder));
    }

    pub fn token(&self, holder: u32) -> &str {
        &self.holders[holder as usize].token
    }

    #[inline]
    pub fn link(&self, holder: u32) -> Option<InterfaceId> {
        self.holders[holder as usize].link
    }

    pub fn bytes(&self, holder: u32) -> usize {
        self.holders[holder as usize].charge.bytes()
    }

    /// What all tokens together pay.
    pub fn token_bytes(&self) -> usize {
        self.by_token.values().map(|&holder| self.bytes(holder)).sum()
    }

    /// A token's tombstone of a type that is due first.
    pub fn oldest_tombstone(&self, holder: u32, type_id: TypeId) -> Option<Slot> {
        let first = self.holders[holder as usize].tombstones.range((type_id, 0, Slot(0))..).next();
        first.filter(|first| first.0 == type_id).map(|&(.., slot)| slot)
    }

    /// Whether a token can pay so much for a new key. Its publisher holds `passing_bytes` for a moment only.
    pub fn has_room_for_key(&self, holder: u32, bytes: usize, passing_bytes: usize) -> bool {
        let charge = &self.holders[holder as usize].charge;
        let more = bytes + charge.bytes() / HEADROOM_SHARE;
        charge
            .account()
            .quota()
            .is_none_or(|it| it.bytes().saturating_sub(passing_bytes) + more <= it.max_bytes())
            && charge.has_room_in_router(charge.bytes() + more, Term::Lasting)
    }

    /// Whether it can pay so much more for a key that there is. A publisher must still be able to connect.
    pub fn has_room_to_grow(&self, holder: u32, bytes: usize, passing_bytes: usize) -> bool {
        let charge = &self.holders[holder as usize].charge;
        let total = charge.bytes() + bytes;
        charge.account().quota().is_none_or(|quota| total + included::CONNECTION_BYTES <= quota.max_bytes())
            && charge.is_possible_without(total, passing_bytes)
    }

    /// Names the limit behind either.
    pub fn refusal(&self, holder: u32, bytes: usize, what: &str) -> Refusal {
        let charge = &self.holders[holder as usize].charge;
        charge.refusal(charge.bytes() + bytes + charge.bytes() / HEADROOM_SHARE, what)
    }

    /// Whether a link has more than its share. An error says that the router is at the end of its memory.
    pub fn is_overdrawn(&self, holder: u32) -> Result<bool, Refusal> {
        let charge = &self.holders[holder as usize].charge;
        if charge.is_router_exhausted() {
            return Err(charge.refusal(usize::MAX, "the current values that a link brings"));
        }
        Ok(!charge.allows(charge.bytes() + 1, Term::Lasting))
    }

    /// A slot had a value with so many bytes, or none, and has another now.
    #[inline]
    pub fn handle_change(
        &mut self,
        place: (TypeId, Slot),
        old: Option<(usize, Label)>,
        new: Option<(usize, Label)>,
    ) {
        if let (Some((old_bytes, old)), Some((new_bytes, new))) = (old, new)
            && (old_bytes, old.holder, old.is_deleted || new.is_deleted) == (new_bytes, new.holder, false)
        {
            return;
        }
        if let Some((bytes, label)) = old {
            let Holder { charge, tombstones, .. } = &mut self.holders[label.holder as usize];
            charge.resize(charge.bytes() - cost(bytes, label.is_deleted));
            if label.is_deleted {
                tombstones.remove(&(place.0, label.due_ns, place.1));
            }
        }
        if let Some((bytes, label)) = new {
            let Holder { charge, tombstones, .. } = &mut self.holders[label.holder as usize];
            charge.resize(charge.bytes() + cost(bytes, label.is_deleted));
            tombstones.extend(label.is_deleted.then_some((place.0, label.due_ns, place.1)));
        }
    }

    fn add(&mut self, account: Arc<Account>, token: &str, link: Option<InterfaceId>) -> u32 {
        let holder = Holder {
            charge: Charge::new(account),
            token: token.to_owned(),
            link,
            is_closed: false,
            tombstones: BTreeSet::new(),
        };
        self.holders.insert(holder) as u32
    }
}
