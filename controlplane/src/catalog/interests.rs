//! Who has asked for what. Each interest is kept small: a router may hold millions, and their boxes
//! live in the index.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use slab::Slab;
use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Traffic;
use tamis_dataplane::memory::{Account, Charge, Term, included};
use tamis_index::Entry;
use tamis_wire::Schema;
use tamis_wire::filter::{NormalForm, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, REVISIONS, Refusal, SubscriptionId};

use super::source::{self, Source};
use super::types::Stage;
use crate::access::Grant;
use crate::table::InterfaceTable;
use crate::tokens::Usage;
use crate::tuning::Tuning;

/// A link that is refused a box must end, so its limit is its own, and no client can use it up.
const MAX_LINK_BOXES: usize = 1 << 24;

/// Where an interest is kept. Once it is gone, another may take its place.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub type_id: TypeId,
    pub slot: u32,
}

/// A client's subscription, or one box of a link's summary.
pub(crate) struct Interest {
    interface: InterfaceId,
    key: u64,
    source: Source,
    /// None while it waits for its type, and for a view.
    entry: Option<Entry>,
    is_view: bool,
    /// Whether its filter may name fields that its type has yet to gain.
    is_late: bool,
    stage: Stage,
    /// What its holder is charged for it.
    bytes: u32,
}

impl Interest {
    pub fn interface(&self) -> InterfaceId {
        self.interface
    }

    /// The interface's name for it.
    pub fn key(&self) -> u64 {
        self.key
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// What it takes to put it into force or out, in requests of the usual size.
    pub fn work(&self) -> usize {
        /// Compiling makes about so much memory in the time of one such request.
        const WORK_BYTES: usize = 4 << 10;
        self.source.work().max(self.bytes as usize / WORK_BYTES)
    }

    pub fn is_waiting(&self) -> bool {
        self.entry.is_none() && !self.is_view
    }

    /// Whether it is in force as a view.
    pub(super) fn is_view(&self) -> bool {
        self.is_view
    }

    /// Its entry in the index.
    pub(super) fn entry(&self) -> Option<Entry> {
        self.entry
    }

    /// The definition of its type that it was compiled against. A later one may read a name otherwise.
    pub(super) fn stage(&self) -> Stage {
        self.stage
    }
}

#[derive(Default)]
pub(crate) struct Interests {
    /// By type, then by slot.
    by_type: Vec<Slab<Interest>>,
    holders: InterfaceTable<Holder>,
    /// How many are clients', and not links'.
    subscriptions: usize,
    /// The types that have had a subscription with late fields.
    with_late: BTreeSet<TypeId>,
}

/// An interface that has shown its rights.
pub(crate) struct Party {
    pub grant: Arc<Grant>,
    pub usage: Option<Arc<Usage>>,
    pub traffic: Arc<Traffic>,
    pub is_link: bool,
    pub features: u64,
}

/// One interface, with its interests.
struct Holder {
    party: Party,
    charge: Charge,
    /// Whether its subscriptions are views.
    is_viewer: bool,
    /// By key. A tree, since a hash table of a million would stall to grow.
    places: BTreeMap<u64, Place>,
}

impl Interests {
    pub fn find(&self, interface: InterfaceId, key: u64) -> Option<(Place, &Interest)> {
        let place = *self.holders.get(interface)?.places.get(&key)?;
        Some((place, &self[place]))
    }

    /// An interface's interests from this key on, by key.
    pub fn iter_from(&self, interface: InterfaceId, key: u64) -> impl Iterator<Item = (Place, &Interest)> {
        let places =
            self.holders.get(interface).into_iter().flat_map(move |holder| holder.places.range(key..));
        places.map(|(_, &place)| (place, &self[place]))
    }

    pub fn count_of(&self, interface: InterfaceId) -> usize {
        self.holders.get(interface).map_or(0, |holder| holder.places.len())
    }

    pub fn count_in(&self, type_id: TypeId) -> usize {
        self.by_type.get(type_id.index()).map_or(0, Slab::len)
    }

    pub fn subscription_count(&self) -> usize {
        self.subscriptions
    }

    pub(super) fn get(&self, Place { type_id, slot }: Place) -> Option<&Interest> {
        self.by_type.get(type_id.index())?.get(slot as usize)
    }

    /// The interests in a type, by slot.
    pub(super) fn in_type(&self, type_id: TypeId) -> impl DoubleEndedIterator<Item = (Place, &Interest)> {
        let interests = self.by_type.get(type_id.index()).into_iter().flatten();
        interests.map(move |(slot, interest)| (Place { type_id, slot: slot as u32 }, interest))
    }

    /// The filter of an interface's token, if it has one. One whose rights are unknown is denied.
    pub(super) fn entitlement(&self, interface: InterfaceId) -> Result<Option<&str>, Refusal> {
        Ok(self.party(interface)?.grant.filter.as_deref())
    }

    pub(super) fn party(&self, interface: InterfaceId) -> Result<&Party, Refusal> {
        let party = self.holders.get(interface).map(|holder| &holder.party);
        party.ok_or_else(|| Refusal::new(Code::Denied, "the connection's rights are unknown"))
    }

    fn account(&self, interface: InterfaceId) -> &Arc<Account> {
        self.holders[interface].charge.account()
    }

    /// Refuses a subscription of so many bytes, perhaps in the place of `old`, for which there is no memory.
    pub(super) fn check_memory(
        &self,
        client: InterfaceId,
        old: Option<Place>,
        bytes: usize,
    ) -> Result<(), Refusal> {
        let charge = &self.holders[client].charge;
        let total = charge.bytes() - old.map_or(0, |place| self[place].bytes as usize) + bytes;
        let is_affordable = u32::try_from(bytes).is_ok() && charge.allows(total, Term::Lasting);
        if is_affordable { Ok(()) } else { Err(charge.refusal(total, "the subscription")) }
    }

    /// Charges an interest's holder so much for it.
    pub(super) fn set_bytes(&mut self, place: Place, bytes: usize) {
        let (interest, bytes) = (self.at(place), bytes.try_into().unwrap_or(u32::MAX));
        let (interface, old) = (interest.interface, std::mem::replace(&mut interest.bytes, bytes));
        let charge = &mut self.holders[interface].charge;
        charge.resize(charge.bytes() - old as usize + bytes as usize);
    }

    pub(super) fn add_holder(&mut self, interface: InterfaceId, party: Party) {
        let charge = Charge::including(included::SUBSCRIPTION_BYTES, party.traffic.account.clone());
        self.holders.insert(interface, Holder { party, charge, is_viewer: false, places: BTreeMap::new() });
    }

    pub(super) fn set_grant(&mut self, client: InterfaceId, grant: Arc<Grant>) {
        self.holders[client].party.grant = grant;
    }

    pub(super) fn set_viewer(&mut self, client: InterfaceId) {
        self.holders[client].is_viewer = true;
    }

    pub(super) fn is_viewer(&self, interface: InterfaceId) -> bool {
        self.holders[interface].is_viewer
    }

    /// A client's filter in normal form. Without a type there is only the syntax to check.
    pub(super) fn compile(
        &self,
        client: InterfaceId,
        schema: Option<&Arc<Schema>>,
        filter: &str,
        params: &Params,
        tuning: &Tuning,
    ) -> Result<Option<NormalForm>, Refusal> {
        let (entitlement, nesting) = (self.entitlement(client)?, tuning.filter_nesting as usize);
        match schema {
            Some(schema) => {
                self.check_readable(client, schema)?;
                source::compile_filter(schema, filter, params, entitlement, nesting).map(Some)
            }
            None => source::check_filter(filter, nesting).map(|()| None),
        }
    }

    /// A core that is testing an event against this interface's filters must start again, from these routes on.
    pub(super) fn note_removal(&self, interface: InterfaceId, version: u64) {
        if let Ok(party) = self.party(interface) {
            party.traffic.filters_removed_in.set(version);
        }
    }

    pub(super) fn check_room_for_box(&self, link: InterfaceId) -> Result<(), Refusal> {
        if self.count_of(link) >= MAX_LINK_BOXES {
            let message = format!("a link's summaries hold at most {MAX_LINK_BOXES} boxes");
            return Err(Refusal::new(Code::Limit, message));
        }
        Ok(())
    }

    /// Refuses a long filter if there is no memory for the moment that it is compiled.
    pub(super) fn check_compilation(&self, client: InterfaceId, source: &Source) -> Result<(), Refusal> {
        let Some(bytes) = super::footprint::compilation(source.bytes()) else { return Ok(()) };
        let charge = Charge::new(self.account(client).clone());
        if charge.is_possible(bytes) { Ok(()) } else { Err(charge.refusal(bytes, "compiling the filter")) }
    }

    /// Refuses a view of a type without a key, and a client of release 1 that would misread the type's events.
    pub(super) fn check_readable(&self, client: InterfaceId, schema: &Schema) -> Result<(), Refusal> {
        if schema.is_edited() && self.party(client)?.features & REVISIONS == 0 {
            let message = format!(
                "type `{}` has been revised, and a client of release 1 can only publish it: upgrade the client",
                schema.name()
            );
            return Err(Refusal::new(Code::Conflict, message));
        }
        if self.is_viewer(client) && schema.key().is_empty() {
            let message =
                format!("type `{}` has no key, and so no current values: declare it with one", schema.name());
            return Err(Refusal::new(Code::Conflict, message));
        }
        Ok(())
    }

    pub(super) fn set_view(&mut self, place: Place, stage: Stage) {
        let interest = self.at(place);
        (interest.is_view, interest.stage) = (true, stage);
    }

    #[inline]
    pub(super) fn set_late(&mut self, place: Place, is_late: bool) {
        self.at(place).is_late = is_late;
        self.with_late.extend(is_late.then_some(place.type_id));
    }

    /// Those of a type's that must be compiled again when it grows.
    pub(super) fn late_in(&self, type_id: TypeId) -> impl Iterator<Item = Place> {
        let interests =
            self.with_late.contains(&type_id).then(|| self.in_type(type_id)).into_iter().flatten();
        interests.filter(|(_, interest)| interest.is_late).map(|(place, _)| place)
    }

    pub(super) fn remove_holder(&mut self, interface: InterfaceId) {
        debug_assert_eq!(self.count_of(interface), 0, "the next holder of the id would get its events");
        self.holders.remove(interface);
    }

    /// Adds an interest with a new key. It waits until it is [given an entry](Self::set_entry).
    pub(super) fn insert(
        &mut self,
        interface: InterfaceId,
        key: u64,
        type_id: TypeId,
        source: Source,
    ) -> Place {
        if type_id.index() >= self.by_type.len() {
            self.by_type.resize_with(type_id.index() + 1, Slab::new);
        }
        if source.is_filter() {
            self.subscriptions += 1;
            if let Some(usage) = &self.holders[interface].party.usage {
                usage.subscriptions.take();
            }
        }
        let interest = Interest {
            interface,
            key,
            source,
            entry: None,
            is_view: false,
            is_late: false,
            stage: Stage::default(),
            bytes: 0,
        };
        let place = Place { type_id, slot: self.by_type[type_id.index()].insert(interest) as u32 };
        let displaced = self.holders[interface].places.insert(key, place);
        debug_assert!(displaced.is_none());
        place
    }

    pub(super) fn set_source(&mut self, place: Place, source: Source) {
        let interest = self.at(place);
        debug_assert_eq!(interest.source.is_filter(), source.is_filter());
        interest.source = source;
    }

    pub(super) fn set_entry(&mut self, place: Place, entry: Entry, stage: Stage) {
        let interest = self.at(place);
        (interest.entry, interest.stage) = (Some(entry), stage);
    }

    pub(super) fn remove(&mut self, interface: InterfaceId, key: u64) -> Option<(Place, Interest)> {
        let place = self.holders.get_mut(interface)?.places.remove(&key)?;
        let of_type = &mut self.by_type[place.type_id.index()];
        let interest = of_type.remove(place.slot as usize);
        debug_assert_eq!((interest.interface, interest.key), (interface, key));
        // A slab keeps the room that it once needed.
        if of_type.is_empty() {
            *of_type = Slab::new();
        }
        let Holder { party, charge, .. } = &mut self.holders[interface];
        charge.resize(charge.bytes() - interest.bytes as usize);
        if interest.source.is_filter() {
            self.subscriptions -= 1;
            if let Some(usage) = &party.usage {
                usage.subscriptions.give_back();
            }
        }
        Some((place, interest))
    }

    fn at(&mut self, Place { type_id, slot }: Place) -> &mut Interest {
        &mut self.by_type[type_id.index()][slot as usize]
    }
}

impl Index<Place> for Interests {
    type Output = Interest;

    fn index(&self, Place { type_id, slot }: Place) -> &Interest {
        &self.by_type[type_id.index()][slot as usize]
    }
}

pub(crate) fn no_subscription(id: SubscriptionId) -> Refusal {
    Refusal::new(Code::NotFound, format!("the connection has no subscription {id}"))
}
