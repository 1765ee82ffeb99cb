//! Types, and the interest in them.
//!
//! An interest is a client's subscription or one box of a link's summary. The catalog keeps each in
//! two forms at once: in the index, for the cores, and in the summary for each `upstream` link.

mod interest;
mod upstream;
mod wording;

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};
use std::ops::Bound;
use std::sync::Arc;

use slab::Slab;
use tamis_dataplane::{InterfaceId, Routes};
use tamis_index::{Entry, Snapshot, Writer};
use tamis_wire::filter::{FilterBox, NormalForm, Params, Term};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal};
use tamis_wire::{Growth, Schema};

pub(crate) use self::interest::{Interest, Source};
pub(crate) use self::upstream::Upstream;
use self::wording::Shapes;
use crate::tuning::Tuning;

/// A link that is refused a box must end, so its limit is its own, and no client can use it up.
const MAX_LINK_BOXES: usize = 1 << 24;

/// A type, or a name that subscriptions wait for.
pub(crate) struct Type {
    pub name: String,
    /// Each definition that it has had, oldest first. A name that is waited for has none.
    stages: Vec<Arc<Schema>>,
    pub interests: Slab<Interest>,
    pub upstreams: Vec<Upstream>,
    /// The clients here that advertise it.
    pub publishers: usize,
    /// Whether other routers are told that it is published here.
    pub live: bool,
}

impl Type {
    pub fn schema(&self) -> Option<&Arc<Schema>> {
        self.stages.last()
    }

    pub fn has_grown(&self) -> bool {
        self.stages.len() > 1
    }
}

/// Where an interest is kept.
#[derive(Clone, Copy)]
struct Place {
    type_id: TypeId,
    slot: u32,
}

/// One interface's interests.
#[derive(Default)]
struct Holdings {
    /// By the interface's own key. A tree, since a hash table of a million would stall to grow.
    places: BTreeMap<u64, Place>,
    /// For each type, how many of them are in force, and the interface's entry in the audience.
    audiences: BTreeMap<TypeId, (usize, Entry)>,
    /// The filter of its token.
    entitlement: Option<String>,
}

/// What a declaration did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declared {
    Known,
    New,
    Grown,
}

/// A waiting subscription has met its type.
pub(crate) struct Activation {
    pub interface: InterfaceId,
    pub key: u64,
    pub outcome: Result<TypeId, Refusal>,
    pub work: usize,
}

pub(crate) struct Catalog {
    types: Slab<Type>,
    by_name: BTreeMap<String, TypeId>,
    declared: usize,
    /// By interface.
    holdings: Vec<Holdings>,
    /// The interests that are clients', and not links'.
    subscriptions: usize,
    pub shapes: Shapes,
    filters: Writer,
    audiences: Writer,
    /// The last snapshot of `audiences`, unless they have changed since.
    published_audiences: Option<Arc<Snapshot>>,
    changed: bool,
    /// Newly declared types, each with the slots of the subscriptions that still wait for it.
    activating: VecDeque<(TypeId, Vec<usize>)>,
    /// The types with a summary that may have work to do or changes to send.
    pub stirred: BTreeSet<TypeId>,
}

impl Catalog {
    /// `seed` keys the index's hashes.
    pub fn new(seed: u64) -> Self {
        Self {
            types: Slab::new(),
            by_name: BTreeMap::new(),
            declared: 0,
            holdings: vec![],
            subscriptions: 0,
            shapes: Shapes::default(),
            filters: Writer::with_seed(seed),
            audiences: Writer::with_seed(seed),
            published_audiences: None,
            changed: false,
            activating: VecDeque::new(),
            stirred: BTreeSet::new(),
        }
    }

    pub fn find(&self, name: &str) -> Option<TypeId> {
        self.by_name.get(name).copied()
    }

    pub fn schema(&self, name: &str) -> Option<(TypeId, &Arc<Schema>)> {
        self.find(name).and_then(|id| Some((id, self[id].schema()?)))
    }

    /// The declared types whose names come after `after`, by name.
    pub fn schemas(&self, after: Bound<&str>) -> impl Iterator<Item = (TypeId, &Arc<Schema>)> {
        self.by_name
            .range::<str, _>((after, Bound::Unbounded))
            .filter_map(|(_, &id)| Some((id, self[id].schema()?)))
    }

    pub fn type_count(&self) -> usize {
        self.declared
    }

    pub fn subscription_count(&self) -> usize {
        self.subscriptions
    }

    /// Adds or grows a type, if `permit` allows a change.
    pub fn declare(
        &mut self,
        schema: Arc<Schema>,
        permit: impl FnOnce() -> Result<(), Refusal>,
        tuning: &Tuning,
    ) -> Result<(TypeId, Declared), Refusal> {
        let declared = match self.schema(schema.name()) {
            Some((id, held)) => {
                match held.reconcile(&schema).map_err(|error| Refusal::new(Code::Conflict, error))? {
                    Growth::Known => return Ok((id, Declared::Known)),
                    Growth::Grown => Declared::Grown,
                }
            }
            None if self.declared as u64 >= tuning.types => return Err(past_limit("types", tuning.types)),
            None => Declared::New,
        };
        permit()?;
        let id = self.intern(schema.name());
        self.filters.declare(id, schema.clone());
        self.audiences.declare(id, schema.clone());
        (self.changed, self.published_audiences) = (true, None);
        self[id].upstreams.iter_mut().for_each(|upstream| upstream.summary.set_schema(schema.clone()));
        self[id].stages.push(schema);
        if declared == Declared::New {
            self.declared += 1;
            self.activating.push_back((id, self[id].interests.iter().map(|(slot, _)| slot).rev().collect()));
        }
        Ok((id, declared))
    }

    /// Frees the name of a type that nothing uses. Its id is never used again: clients may know it.
    pub fn undeclare(&mut self, id: TypeId) {
        let name = self[id].name.clone();
        self.by_name.remove(&name);
        self.declared -= 1;
    }

    /// The id of a type, or of a name to wait for. [`put`](Self::put) must follow.
    pub fn name(&mut self, name: &str, tuning: &Tuning) -> Result<TypeId, Refusal> {
        if let Some(id) = self.find(name) {
            return Ok(id);
        }
        Schema::check_name(name).map_err(|error| Refusal::new(Code::NotFound, error))?;
        if (self.by_name.len() - self.declared) as u64 >= tuning.types {
            return Err(past_limit("types", tuning.types));
        }
        Ok(self.intern(name))
    }

    fn intern(&mut self, name: &str) -> TypeId {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            let (name, interests) = (name.to_owned(), Slab::new());
            let entry =
                Type { name, stages: vec![], interests, upstreams: vec![], publishers: 0, live: false };
            TypeId(self.types.insert(entry) as u32)
        })
    }

    /// Starts an interface with no interests.
    pub fn admit(&mut self, interface: InterfaceId, entitlement: Option<String>) {
        let at = interface.0 as usize;
        self.holdings.resize_with(self.holdings.len().max(at + 1), Holdings::default);
        self.holdings[at].entitlement = entitlement;
    }

    pub fn get(&self, interface: InterfaceId, key: u64) -> Option<(TypeId, &Interest)> {
        self.holdings.get(interface.0 as usize)?.places.get(&key).map(|&place| self.at(place))
    }

    fn at(&self, Place { type_id, slot }: Place) -> (TypeId, &Interest) {
        (type_id, &self[type_id].interests[slot as usize])
    }

    /// An interface's interests from this key on, by key.
    pub fn held_from(&self, interface: InterfaceId, key: u64) -> impl Iterator<Item = (TypeId, &Interest)> {
        let places = self
            .holdings
            .get(interface.0 as usize)
            .into_iter()
            .flat_map(move |held| held.places.range(key..));
        places.map(|(_, &place)| self.at(place))
    }

    pub fn held_count(&self, interface: InterfaceId) -> usize {
        self.holdings.get(interface.0 as usize).map_or(0, |held| held.places.len())
    }

    /// Adds an interest, or replaces the one with its key, which is of the same type. Returns
    /// whether it is in force; otherwise it waits. A refusal changes nothing.
    pub fn put(
        &mut self,
        interface: InterfaceId,
        key: u64,
        type_id: TypeId,
        source: Source,
        written: Option<(&str, &Params)>,
        tuning: &Tuning,
    ) -> Result<bool, Refusal> {
        let holdings = &mut self.holdings[interface.0 as usize];
        let of_type = &mut self.types[type_id.index()];
        let (is_subscription, held) = (matches!(source, Source::Filter(_)), holdings.places.len());
        let place = holdings.places.entry(key);
        let is_new = matches!(place, btree_map::Entry::Vacant(_));
        let form = if is_new && is_subscription && self.subscriptions as u64 >= tuning.subscriptions {
            Err(past_limit("subscriptions", tuning.subscriptions))
        } else if is_new && !is_subscription && held >= MAX_LINK_BOXES {
            Err(Refusal::new(Code::Limit, format!("a link's summaries hold at most {MAX_LINK_BOXES} boxes")))
        } else {
            let entitlement = holdings.entitlement.as_deref();
            source.compile(written, of_type.schema(), entitlement, tuning.filter_nesting as usize)
        };
        let form = match form {
            Ok(form) => form,
            Err(refusal) => {
                self.forget_unused_name(type_id);
                return Err(refusal);
            }
        };
        let interest = Interest::new(interface, key, source);
        let slot = match place {
            btree_map::Entry::Vacant(place) => {
                self.subscriptions += usize::from(is_subscription);
                place.insert(Place { type_id, slot: of_type.interests.insert(interest) as u32 }).slot
            }
            btree_map::Entry::Occupied(place) => {
                of_type.interests[place.get().slot as usize].source = interest.source;
                place.get().slot
            }
        };
        Ok(form.map(|form| self.enforce(type_id, slot as usize, form)).is_some())
    }

    /// Removes an interest. Returns whether there was one.
    pub fn remove(&mut self, interface: InterfaceId, key: u64) -> bool {
        let Some(holdings) = self.holdings.get_mut(interface.0 as usize) else { return false };
        let Some(Place { type_id, slot }) = holdings.places.remove(&key) else { return false };
        let of_type = &mut self.types[type_id.index()];
        let interest = of_type.interests.remove(slot as usize);
        self.subscriptions -= usize::from(matches!(interest.source, Source::Filter(_)));
        if let Some(entry) = interest.entry {
            self.filters.remove(entry);
            self.changed = true;
            if let btree_map::Entry::Occupied(mut audience) = holdings.audiences.entry(type_id) {
                audience.get_mut().0 -= 1;
                if audience.get().0 == 0 {
                    self.audiences.remove(audience.remove().1);
                    self.published_audiences = None;
                }
            }
            for upstream in &mut of_type.upstreams {
                upstream.set_members(slot as usize, &[]);
                self.stirred.insert(type_id);
            }
        }
        if of_type.interests.is_empty() {
            of_type.interests = Slab::new();
        }
        self.forget_unused_name(type_id);
        true
    }

    /// Removes an interface's interests until that has been `limit` [work](Source::work). Returns the work.
    pub fn remove_some(&mut self, interface: InterfaceId, limit: usize) -> usize {
        let mut work = 0;
        while work < limit {
            let Some((_, interest)) = self.held_from(interface, 0).next() else { break };
            work += interest.source.work();
            self.remove(interface, interest.key);
        }
        work
    }

    fn forget_unused_name(&mut self, id: TypeId) {
        if self[id].stages.is_empty() && self[id].interests.is_empty() {
            self.by_name.remove(&self.types.remove(id.index()).name);
        }
    }

    /// Puts an interest's new form in the place of its old one, in the index and in the summaries.
    fn enforce(&mut self, type_id: TypeId, slot: usize, form: NormalForm) {
        let of_type = &mut self.types[type_id.index()];
        let interest = &mut of_type.interests[slot];
        let interface = interest.interface;
        if !of_type.upstreams.is_empty() {
            let boxes = interest.source.boxes(&form);
            let others = of_type.upstreams.iter_mut().filter(|upstream| upstream.link != interface);
            others.for_each(|upstream| upstream.set_members(slot, &boxes));
            self.stirred.insert(type_id);
        }
        interest.stage = of_type.stages.len() as u16 - 1;
        self.changed = true;
        let was_in_force = interest.entry.map(|old| self.filters.remove(old)).is_some();
        interest.entry = Some(self.filters.insert(type_id, interface, form));
        if !was_in_force {
            let audience =
                self.holdings[interface.0 as usize].audiences.entry(type_id).or_insert_with(|| {
                    self.published_audiences = None;
                    let all =
                        NormalForm { terms: vec![Term { bounds: FilterBox::default(), residual: None }] };
                    (0, self.audiences.insert(type_id, interface, all))
                });
            audience.0 += 1;
        }
    }

    /// Whether subscriptions still wait for a type that has been declared.
    pub fn is_activating(&self) -> bool {
        self.activating.iter().any(|(_, slots)| !slots.is_empty())
    }

    /// Compiles the next subscription that waited for a type now declared.
    pub fn activate_next(&mut self) -> Option<Activation> {
        loop {
            let (type_id, slots) = self.activating.front_mut()?;
            let (type_id, Some(slot)) = (*type_id, slots.pop()) else {
                self.activating.pop_front();
                continue;
            };
            let of_type = &self[type_id];
            let Some(interest) = of_type.interests.get(slot).filter(|interest| interest.is_waiting()) else {
                continue;
            };
            let (interface, key, work) = (interest.interface, interest.key, interest.source.work());
            let entitlement = self.holdings[interface.0 as usize].entitlement.as_deref();
            let outcome =
                interest.source.compile(None, of_type.schema(), entitlement, usize::MAX).map(|form| {
                    form.into_iter().for_each(|form| self.enforce(type_id, slot, form));
                    type_id
                });
            if outcome.is_err() {
                self.remove(interface, key);
            }
            return Some(Activation { interface, key, outcome, work });
        }
    }

    /// One bounded step of the index's upkeep. Returns whether more is to do.
    pub fn maintain(&mut self) -> bool {
        let (filters, audiences) = (self.filters.maintain(), self.audiences.maintain());
        self.changed |= filters || audiences;
        self.published_audiences.take_if(|_| audiences);
        filters || audiences
    }

    /// Makes the next commit publish routes, as the last step of upkeep needs.
    pub fn touch(&mut self) {
        self.changed = true;
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    pub fn routes(&mut self) -> Routes {
        self.changed = false;
        let audiences =
            self.published_audiences.get_or_insert_with(|| Arc::new(self.audiences.snapshot())).clone();
        Routes { filters: self.filters.snapshot(), audiences }
    }
}

impl std::ops::Index<TypeId> for Catalog {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.index()]
    }
}

impl std::ops::IndexMut<TypeId> for Catalog {
    fn index_mut(&mut self, id: TypeId) -> &mut Type {
        &mut self.types[id.index()]
    }
}

pub(crate) fn past_limit(what: &str, limit: u64) -> Refusal {
    Refusal::new(Code::Limit, format!("the router has reached its limit of {limit} {what} (`limit.{what}`)"))
}
