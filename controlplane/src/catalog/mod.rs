//! Types, and the interest in them.
//!
//! An interest is a client's subscription or one box of a link's summary. The [`Catalog`] keeps its
//! parts in step, so that each interest is in the index and in the summaries, or in neither.
//!
//! - `types`: definitions, and the names that subscriptions wait for. `declaring`: which definitions are taken.
//! - `interests`: who asked for what, as a `source`. A filter's text is packed as a `wording`.
//! - `indexes`: the interests as the cores read them.
//! - `summaries`: the interests as other routers are told of them, an `upstream` for each link, with its `slack`.
//! - `wants`: the interests as readers of history need them.
//! - `footprint`: the memory that each is charged for. `type_memory`: who pays for types.
//! - `news`: what the other parts hear of it all.

mod declaring;
mod footprint;
mod indexes;
mod interests;
mod news;
mod slack;
mod source;
mod summaries;
mod type_memory;
mod types;
mod upstream;
mod wants;
mod wording;

use std::collections::VecDeque;
use std::sync::Arc;

use tamis_dataplane::memory::Memory;
use tamis_dataplane::{InterfaceId, Origin, Routes};
use tamis_index::KeySlots;
use tamis_store::Wants;
use tamis_wire::Schema;
use tamis_wire::filter::{DerivedKey, FilterBox, NormalForm, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, DERIVED_KEYS, Refusal, SubscriptionId};

use self::declaring::Novelty;
pub(crate) use self::declaring::{check_publisher, superseded};
use self::indexes::Indexes;
use self::interests::{Interests, Place};
pub(crate) use self::interests::{Party, no_subscription};
pub(crate) use self::news::{Activation, Advertisement, Event, Standing, ViewChange};
use self::source::Source;
pub(crate) use self::source::coarsen;
pub(crate) use self::summaries::Summaries;
use self::type_memory::TypeMemory;
use self::types::Types;
pub(crate) use self::types::no_type;
use self::upstream::Older;
pub(crate) use self::upstream::Upstream;
use self::wants::Readers;
use self::wording::Shapes;
use crate::access::Grant;
use crate::tuning::{Tuning, past_limit};

pub(crate) struct Catalog {
    types: Types,
    type_memory: TypeMemory,
    interests: Interests,
    shapes: Shapes,
    indexes: Indexes,
    summaries: Summaries,
    readers: Readers,
    /// Where the interests are that have yet to meet their type, or its newest definition.
    activating: VecDeque<Place>,
    events: VecDeque<Event>,
    view_changes: VecDeque<ViewChange>,
}

impl Catalog {
    /// `seed` keys the index's hashes.
    pub fn new(seed: u64, memory: Arc<Memory>) -> Self {
        Self {
            types: Types::default(),
            type_memory: TypeMemory::new(memory),
            interests: Interests::default(),
            shapes: Shapes::default(),
            indexes: Indexes::new(seed),
            summaries: Summaries::default(),
            readers: Readers::default(),
            activating: VecDeque::new(),
            events: VecDeque::new(),
            view_changes: VecDeque::new(),
        }
    }

    pub fn types(&self) -> &Types {
        &self.types
    }

    pub fn interests(&self) -> &Interests {
        &self.interests
    }

    pub fn summaries(&self) -> &Summaries {
        &self.summaries
    }

    /// The room that a declared type has for derived keys.
    pub fn key_slots(&self, type_name: &str) -> Result<KeySlots, Refusal> {
        Ok(self.indexes.key_slots(self.types.declared(type_name)?))
    }

    /// For taking the changes to send, and for ticks.
    pub fn summaries_mut(&mut self) -> &mut Summaries {
        &mut self.summaries
    }

    /// An interface has shown its rights, and may have interests from now on.
    pub fn handle_handshake(&mut self, interface: InterfaceId, party: Party) {
        self.indexes.set_link(interface, party.is_link);
        self.interests.add_holder(interface, party);
    }

    /// A client has more rights now, and the same filter, so its interests stay as they are.
    pub fn handle_widening(&mut self, client: InterfaceId, grant: Arc<Grant>) {
        self.interests.set_grant(client, grant);
    }

    /// Forgets an interface whose interests have all been removed.
    pub fn handle_release(&mut self, interface: InterfaceId) {
        self.indexes.set_link(interface, false);
        self.interests.remove_holder(interface);
        self.readers.remove(interface);
    }

    /// A client may read history from now on.
    pub fn add_reader(&mut self, client: InterfaceId) {
        self.readers.add(client);
    }

    /// A client's subscriptions are views from now on. It has none yet.
    pub fn add_viewer(&mut self, client: InterfaceId) {
        self.interests.set_viewer(client);
    }

    pub fn poll_view_change(&mut self) -> Option<ViewChange> {
        self.view_changes.pop_front()
    }

    /// The filter of a view that a link has sent as boxes, narrowed by that link's token.
    pub fn compile_boxes(
        &self,
        link: InterfaceId,
        type_id: TypeId,
        boxes: Vec<FilterBox>,
    ) -> Result<NormalForm, Refusal> {
        let schema = self.types.schema_at(type_id, self.types.stage(type_id));
        source::compile_boxes(schema, boxes, self.interests.entitlement(link)?)
    }

    /// The next reader of history whose filters have changed, with what it wants now.
    pub fn poll_wants(&mut self) -> Option<(InterfaceId, Wants)> {
        self.readers.poll(&self.types, &self.interests, &self.indexes)
    }

    /// What an interface wants now, for passing over blocks of history.
    pub fn wants_of(&self, interface: InterfaceId) -> Wants {
        wants::wants_of(interface, &self.types, &self.interests, &self.indexes)
    }

    /// The types that an interface has a filter on.
    pub fn types_of(&self, interface: InterfaceId) -> impl Iterator<Item = TypeId> {
        self.indexes.types_of(interface)
    }

    /// A count that grows whenever those change, for any interface.
    pub fn audience_changes(&self) -> u64 {
        self.indexes.audience_changes()
    }

    /// How often an interface has begun to have a filter on a type.
    pub fn audience_joins(&self, type_id: TypeId) -> u64 {
        self.indexes.joins(type_id)
    }

    /// The next routes tell the cores of these.
    pub fn set_origins(&mut self, origins: Arc<[Origin]>) {
        self.indexes.set_origins(origins);
    }

    /// Adds, grows or revises a type, for an interface or else for the operator. A definition that changes nothing needs no right.
    pub fn declare(
        &mut self,
        schema: Arc<Schema>,
        by: Option<InterfaceId>,
        tuning: &Tuning,
    ) -> Result<TypeId, Refusal> {
        let party = by.map(|interface| self.interests.party(interface)).transpose()?;
        let (novelty, schema) = declaring::judge(&self.types, schema, party, tuning)?;
        let receipt = match (novelty, party) {
            (Novelty::Known(type_id), _) => return Ok(type_id),
            (_, Some(Party { grant, usage, .. })) => {
                self.type_memory.pay(&grant.name, usage.as_ref().map(|usage| &usage.quota), &schema)?
            }
            (_, None) => self.type_memory.pay("", None, &schema)?,
        };
        tracing::debug!(name = schema.name(), fields = schema.fields().len(), "declared a type");
        if let Novelty::Superseding(old) = novelty {
            tracing::warn!(
                name = schema.name(),
                "a type gives way to another definition, with its history and values"
            );
            self.types.free_name(old);
            self.type_memory.refund(old);
            self.activating.extend(self.interests.in_type(old).map(|(place, _)| place));
            self.events.extend([Event::Outgrown(old, superseded(schema.name())), Event::Superseded(old)]);
        }
        let earlier = self.types.find(schema.name()).and_then(|id| self.types.schema(id));
        let outgrown = earlier.and_then(|earlier| check_publisher(&schema, earlier).err());
        let type_id = self.types.define(schema.clone());
        self.type_memory.keep(type_id, receipt);
        self.indexes.declare(type_id, &schema);
        self.summaries.handle_growth(type_id, &schema);
        match novelty {
            Novelty::Grown { is_revised: false } => self.activating.extend(self.interests.late_in(type_id)),
            _ => self.activating.extend(self.interests.in_type(type_id).map(|(place, _)| place)),
        }
        self.events.extend(outgrown.map(|refusal| Event::Outgrown(type_id, refusal)));
        self.events.push_back(Event::Declared {
            type_id,
            schema,
            has_grown: matches!(novelty, Novelty::Grown { .. }),
        });
        Ok(type_id)
    }

    /// Removes a type that nothing uses. Each of the router's `links` has been told of it, and so does.
    pub fn undeclare(&mut self, name: &str, links: usize) -> Result<(), Refusal> {
        let type_id = self.types.declared(name)?;
        declaring::check_unused(
            name,
            self.types.publishers(type_id),
            self.interests.count_in(type_id),
            links,
        )?;
        let placeholder =
            Arc::new(Schema::new(name, vec![]).map_err(|error| Refusal::new(Code::Conflict, error))?);
        self.indexes.declare(type_id, &placeholder);
        self.types.undeclare(type_id, placeholder);
        self.type_memory.refund(type_id);
        Ok(())
    }

    pub fn add_publisher(&mut self, advertisement: Advertisement) {
        self.types.add_publisher(advertisement.type_id);
        self.events.push_back(Event::PublisherAdded(advertisement));
    }

    pub fn remove_publisher(&mut self, advertisement: Advertisement) {
        self.types.remove_publisher(advertisement.type_id);
        self.events.push_back(Event::PublisherRemoved(advertisement));
    }

    /// Adds a subscription. Here and below, a refusal changes nothing.
    pub fn subscribe(
        &mut self,
        client: InterfaceId,
        id: SubscriptionId,
        type_name: &str,
        filter: &str,
        params: &Params,
        tuning: &Tuning,
    ) -> Result<Standing, Refusal> {
        if self.interests.find(client, id.0).is_some() {
            let message = format!("this connection already has a subscription {id}");
            return Err(Refusal::new(Code::Conflict, message));
        }
        let source = Source::Filter(self.shapes.word(filter, params, tuning.filter_bytes)?);
        let known = self.types.find(type_name);
        if known.is_none() {
            self.types.check_new_name(type_name, tuning)?;
        }
        if self.interests.subscription_count() as u64 >= tuning.subscriptions {
            return Err(past_limit("subscriptions", tuning.subscriptions));
        }
        if let Some(usage) = &self.interests.party(client)?.usage {
            usage.subscriptions.check()?;
        }
        self.interests.check_compilation(client, &source)?;
        let form = self.interests.compile(
            client,
            known.and_then(|id| self.types.schema(id)),
            filter,
            params,
            tuning,
        )?;
        let bytes = footprint::subscription(source.bytes(), type_name, form.as_ref());
        self.interests.check_memory(client, None, bytes)?;
        let type_id = known.unwrap_or_else(|| self.types.intern(type_name));
        let place = self.interests.insert(client, id.0, type_id, source);
        self.interests.set_bytes(place, bytes);
        self.interests.set_late(place, params.has_late_fields());
        Ok(form.map_or(Standing::Waiting, |form| self.enforce(place, form)))
    }

    /// Gives a subscription another filter or, without one, lays `params` over those that it has.
    pub fn update(
        &mut self,
        client: InterfaceId,
        id: SubscriptionId,
        filter: Option<String>,
        params: Params,
        tuning: &Tuning,
    ) -> Result<Standing, Refusal> {
        let (place, interest) = self.interests.find(client, id.0).ok_or_else(|| no_subscription(id))?;
        let (filter, params) = match filter {
            Some(filter) => (filter, params),
            None => {
                let (filter, old_params) = interest.source().wording()?;
                source::warn_of_new_names(id, &filter, &old_params, &params);
                (filter, old_params.overlaid(params))
            }
        };
        let source = Source::Filter(self.shapes.word(&filter, &params, tuning.filter_bytes)?);
        self.interests.check_compilation(client, &source)?;
        let form =
            self.interests.compile(client, self.types.schema(place.type_id), &filter, &params, tuning)?;
        let bytes = footprint::subscription(source.bytes(), self.types.name(place.type_id), form.as_ref());
        self.interests.check_memory(client, Some(place), bytes)?;
        self.interests.set_bytes(place, bytes);
        self.interests.set_source(place, source);
        self.interests.set_late(place, params.has_late_fields());
        Ok(form.map_or(Standing::Waiting, |form| self.enforce(place, form)))
    }

    /// Adds a box of a link's summary of a declared type, or replaces the one with its key.
    pub fn put_box(
        &mut self,
        link: InterfaceId,
        key: u64,
        type_id: TypeId,
        bounds: Arc<FilterBox>,
        keys: &Arc<[DerivedKey]>,
    ) -> Result<(), Refusal> {
        let old = self.interests.find(link, key).map(|(place, _)| place);
        old.map_or_else(|| self.interests.check_room_for_box(link), |_| Ok(()))?;
        let keys = if bounds.has_derived() { keys.clone() } else { Arc::default() };
        let (source, schema) =
            (Source::Box(bounds, keys), self.types.schema_at(type_id, self.types.stage(type_id)));
        let form = source.compile(schema, self.interests.entitlement(link)?)?;
        let place = match old {
            Some(place) => {
                debug_assert_eq!(place.type_id, type_id);
                self.interests.set_source(place, source);
                place
            }
            None => self.interests.insert(link, key, type_id, source),
        };
        // The mirror of the peer's summary holds the box a second time.
        self.interests.set_bytes(place, 2 * footprint::interest(0, &form));
        self.enforce(place, form);
        Ok(())
    }

    /// Removes an interest. Returns whether there was one.
    pub fn remove(&mut self, interface: InterfaceId, key: u64) -> bool {
        let Some((place, interest)) = self.interests.remove(interface, key) else { return false };
        if let Some(entry) = interest.entry() {
            self.interests.note_removal(interface, self.indexes.next_version());
            self.readers.handle_change(interface);
            self.indexes.remove(place.type_id, interface, entry);
            self.summaries.handle_interest(
                (place, &interest),
                self.interests.count_in(place.type_id),
                &[],
                Vec::new,
            );
        }
        self.view_changes.extend(interest.is_view().then_some(ViewChange {
            client: interface,
            id: key,
            query: None,
        }));
        if self.interests.count_in(place.type_id) == 0 {
            self.types.handle_unwanted(place.type_id);
        }
        true
    }

    /// Removes an interface's interests until that has been `limit` work. Returns the work.
    pub fn remove_some(&mut self, interface: InterfaceId, limit: usize) -> usize {
        let mut work = 0;
        while work < limit {
            let Some((_, interest)) = self.interests.iter_from(interface, 0).next() else { break };
            work += interest.work();
            self.remove(interface, interest.key());
        }
        work
    }

    /// Starts a summary of all other interfaces' interest in a declared type.
    /// [`build_summaries`](Self::build_summaries) fills it.
    pub fn add_upstream(&mut self, type_id: TypeId, link: InterfaceId, features: u64, tuning: &Tuning) {
        let schema = self.types.schema_at(type_id, self.types.stage(type_id)).clone();
        let Ok(Party { traffic, .. }) = self.interests.party(link) else { return };
        let older = Older::of(&self.interests, type_id, link);
        let mut upstream =
            Upstream::new(link, schema, tuning.summary_budget as usize, older, traffic.clone());
        if features & DERIVED_KEYS != 0 {
            upstream.send_keys();
        }
        self.summaries.add(type_id, upstream);
    }

    pub fn remove_upstream(&mut self, type_id: TypeId, link: InterfaceId) {
        self.summaries.remove(type_id, link);
    }

    pub fn set_summary_budget(&mut self, budget: usize) {
        self.summaries.handle_budget(budget);
    }

    /// Adds older interests to new summaries, until that has been `limit` work. Returns the work.
    pub fn build_summaries(&mut self, limit: usize) -> usize {
        self.summaries.build(limit, &self.interests, &self.types)
    }

    /// Up to so many bounded steps of the index's upkeep. Returns whether more is to do.
    pub fn maintain_index(&mut self, steps: usize) -> bool {
        self.indexes.maintain(steps)
    }

    /// Whether any interest may have yet to meet its type, or the newest definition of that.
    pub fn is_activating(&self) -> bool {
        !self.activating.is_empty()
    }

    /// Compiles the next of those. One that does not fit is removed.
    pub fn poll_activation(&mut self) -> Option<Activation> {
        while let Some(place) = self.activating.pop_front() {
            let Some(interest) = self.interests.get(place) else { continue };
            let (interface, key, work) = (interest.interface(), interest.key(), interest.work());
            let (is_waiting, is_box) = (interest.is_waiting(), interest.source().is_box());
            let outcome = match self.types.is_current(place.type_id) {
                true if !is_waiting && interest.stage() == self.types.stage(place.type_id) => continue,
                true => self.activate(place).map(|()| place.type_id),
                false => Err(superseded(self.types.name(place.type_id))),
            };
            if outcome.is_err() {
                self.remove(interface, key);
            }
            let outcome = Some(outcome).filter(|outcome| !is_box && (is_waiting || outcome.is_err()));
            return Some(Activation { interface, id: SubscriptionId(key), outcome, work });
        }
        self.activating.shrink_to_fit();
        None
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// New routes, if anything has changed since the last.
    pub fn poll_routes(&mut self) -> Option<Routes> {
        debug_assert!(self.events.is_empty(), "a client must know a type before its events can come");
        self.indexes.poll_routes()
    }

    pub fn routes(&mut self) -> Routes {
        self.indexes.routes()
    }

    fn activate(&mut self, place: Place) -> Result<(), Refusal> {
        let (client, source) = (self.interests[place].interface(), self.interests[place].source());
        self.interests.check_compilation(client, source)?;
        let schema = self.types.schema_at(place.type_id, self.types.stage(place.type_id));
        self.interests.check_readable(client, schema)?;
        let form = source.compile(schema, self.interests.entitlement(client)?)?;
        if source.is_filter() {
            let bytes = footprint::interest(source.bytes(), &form);
            self.interests.check_memory(client, Some(place), bytes)?;
            self.interests.set_bytes(place, bytes);
        }
        self.enforce(place, form);
        Ok(())
    }

    /// Puts an interest's new form in the place of its old one, in the summaries and in the index.
    fn enforce(&mut self, place: Place, form: NormalForm) -> Standing {
        let interest = &self.interests[place];
        let (interface, old) = (interest.interface(), interest.entry());
        if self.interests.is_viewer(interface) {
            let (was_view, query) = (interest.is_view(), Some((place.type_id, form)));
            self.view_changes.push_back(ViewChange { client: interface, id: interest.key(), query });
            self.interests.set_view(place, self.types.stage(place.type_id));
            return if was_view { Standing::Replaced } else { Standing::Activated(place.type_id) };
        }
        let interests = self.interests.count_in(place.type_id);
        self.summaries
            .handle_interest((place, interest), interests, &form.keys, || interest.source().boxes(&form));
        if old.is_some() {
            self.interests.note_removal(interface, self.indexes.next_version());
        }
        self.readers.handle_change(interface);
        let entry = self.indexes.put(place.type_id, interface, old, form);
        self.interests.set_entry(place, entry, self.types.stage(place.type_id));
        if old.is_some() { Standing::Replaced } else { Standing::Activated(place.type_id) }
    }
}
