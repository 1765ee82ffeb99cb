//! The client's copy of its subscriptions.
//!
//! A router finds only the connections that want an event. Which of a connection's subscriptions
//! matched is worked out here, with the router's own index, and only for a client that asks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tamis_index::{Entry, InterfaceId, Matcher, Snapshot, Writer};
use tamis_wire::filter::{Filter, MAX_NESTING};
use tamis_wire::frame::TypeId;

use crate::{Event, Params, Schema, SubscriptionId};

/// What a subscribe or an update says. Without a filter, it changes only the named parameters.
#[derive(Clone, Default)]
pub struct Wording {
    pub filter: Option<String>,
    pub params: Params,
}

impl Wording {
    fn amend(&mut self, change: Self) {
        match change.filter {
            Some(_) => *self = change,
            None => self.params = std::mem::take(&mut self.params).overlaid(change.params),
        }
    }
}

pub struct Subscription {
    pub type_name: String,
    pub waiting: bool,
    pub current: Wording,
    /// Updates that the router has not answered. Events may match any of them meanwhile.
    pub proposed: Vec<Wording>,
}

#[derive(Default)]
pub struct Subscriptions {
    by_id: BTreeMap<SubscriptionId, Subscription>,
    types: HashMap<String, (TypeId, Arc<Schema>)>,
    index: Option<Box<LocalIndex>>,
}

impl Subscriptions {
    pub fn get(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.by_id.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = SubscriptionId> {
        self.by_id.keys().copied()
    }

    /// Another connection numbers its types afresh.
    pub fn forget_types(&mut self) {
        self.types.clear();
        self.index = None;
    }

    pub fn type_named(&self, name: &str) -> Option<&(TypeId, Arc<Schema>)> {
        self.types.get(name)
    }

    pub fn learn_type(&mut self, id: TypeId, schema: Arc<Schema>) {
        if let Some(index) = &mut self.index {
            index.declare(id, schema.clone());
            index.stale.append(&mut index.uncompiled);
        }
        self.types.insert(schema.name().to_owned(), (id, schema));
    }

    pub fn add(&mut self, id: SubscriptionId, type_name: String, current: Wording) {
        self.by_id.insert(id, Subscription { type_name, waiting: false, current, proposed: vec![] });
        self.touch(id);
    }

    pub fn remove(&mut self, id: SubscriptionId) {
        self.by_id.remove(&id);
        self.touch(id);
    }

    pub fn set_waiting(&mut self, id: SubscriptionId, waiting: bool) {
        self.by_id.entry(id).and_modify(|subscription| subscription.waiting = waiting);
    }

    pub fn propose(&mut self, id: SubscriptionId, change: Wording) {
        self.edit(id, |subscription| subscription.proposed.push(change));
    }

    /// Takes the router's answer to the oldest proposed update.
    pub fn conclude(&mut self, id: SubscriptionId, accepted: bool) {
        self.edit(id, |subscription| {
            let oldest = (!subscription.proposed.is_empty()).then(|| subscription.proposed.remove(0));
            if let Some(change) = oldest.filter(|_| accepted) {
                subscription.current.amend(change);
            }
        });
    }

    pub fn replace(&mut self, id: SubscriptionId, wording: Wording) {
        self.edit(id, |subscription| subscription.current = wording);
    }

    pub fn matching(&mut self, type_id: TypeId, event: Event<'_>) -> &[SubscriptionId] {
        let index = self.index.get_or_insert_with(|| {
            let mut index = Box::new(LocalIndex::new(self.by_id.keys().copied().collect()));
            self.types.values().for_each(|(id, schema)| index.declare(*id, schema.clone()));
            index
        });
        index.refresh(&self.by_id, &self.types);
        index.matching(type_id, event)
    }

    fn edit(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Subscription)) {
        self.by_id.entry(id).and_modify(change);
        self.touch(id);
    }

    fn touch(&mut self, id: SubscriptionId) {
        let Some(index) = &mut self.index else { return };
        index.stale.push(id);
        // An index that is changed far more than it is asked is cheaper to build again.
        if index.stale.len() > 1024 + 2 * self.by_id.len() {
            self.index = None;
        }
    }
}

/// An index in which every subscription is an interface of its own.
struct LocalIndex {
    writer: Writer,
    snapshot: Snapshot,
    matcher: Matcher,
    /// The index's id for each of the router's. It needs dense ones, and a router can send any.
    tables: BTreeMap<TypeId, TypeId>,
    entries: HashMap<SubscriptionId, (InterfaceId, Vec<Entry>)>,
    owners: Vec<SubscriptionId>,
    vacant: Vec<InterfaceId>,
    stale: Vec<SubscriptionId>,
    /// Those with a wording that may compile once a type arrives or grows.
    uncompiled: Vec<SubscriptionId>,
    matched: Vec<SubscriptionId>,
}

impl LocalIndex {
    fn new(stale: Vec<SubscriptionId>) -> Self {
        let mut writer = Writer::new();
        Self {
            snapshot: writer.snapshot(),
            writer,
            matcher: Matcher::default(),
            tables: BTreeMap::new(),
            entries: HashMap::new(),
            owners: vec![],
            vacant: vec![],
            stale,
            uncompiled: vec![],
            matched: vec![],
        }
    }

    fn declare(&mut self, id: TypeId, schema: Arc<Schema>) {
        let next = TypeId(self.tables.len() as u32);
        self.writer.declare(*self.tables.entry(id).or_insert(next), schema);
    }

    fn refresh(
        &mut self,
        subscriptions: &BTreeMap<SubscriptionId, Subscription>,
        types: &HashMap<String, (TypeId, Arc<Schema>)>,
    ) {
        if self.stale.is_empty() {
            return;
        }
        self.stale.sort_unstable();
        self.stale.dedup();
        while let Some(id) = self.stale.pop() {
            if let Some((interface, entries)) = self.entries.remove(&id) {
                entries.into_iter().for_each(|entry| self.writer.remove(entry));
                self.vacant.push(interface);
            }
            let Some(subscription) = subscriptions.get(&id) else { continue };
            if !types.get(&subscription.type_name).is_some_and(|of| self.insert(id, subscription, of)) {
                self.uncompiled.push(id);
            }
            self.writer.maintain();
        }
        self.snapshot = self.writer.snapshot();
    }

    /// Returns whether the current wording compiled.
    fn insert(
        &mut self,
        id: SubscriptionId,
        subscription: &Subscription,
        of: &(TypeId, Arc<Schema>),
    ) -> bool {
        let (table, schema) = (self.tables[&of.0], &of.1);
        let interface = self.vacant.pop().unwrap_or_else(|| {
            self.owners.push(id);
            InterfaceId(self.owners.len() as u32 - 1)
        });
        self.owners[interface.0 as usize] = id;
        let mut index = |wording: &Wording| {
            let text = wording.filter.as_deref().unwrap_or_default();
            let filter = Filter::compile_within(schema, text, &wording.params, MAX_NESTING).ok()?;
            Some(self.writer.insert(table, interface, filter.normalize()))
        };
        let mut wording = subscription.current.clone();
        let mut entries = Vec::from_iter(index(&wording));
        let compiled = !entries.is_empty();
        for change in &subscription.proposed {
            // An update that does not compile will be refused, and so is no base for the next.
            let mut amended = wording.clone();
            amended.amend(change.clone());
            if let Some(entry) = index(&amended) {
                entries.push(entry);
                wording = amended;
            }
        }
        self.entries.insert(id, (interface, entries));
        compiled
    }

    fn matching(&mut self, type_id: TypeId, event: Event<'_>) -> &[SubscriptionId] {
        self.matched.clear();
        if let Some(table) = self.tables.get(&type_id).and_then(|&table| self.snapshot.table(table)) {
            self.matcher.run(table, &[event]);
            self.matched
                .extend(self.matcher.matched(0).iter().map(|interface| self.owners[interface.0 as usize]));
            self.matched.sort_unstable();
        }
        &self.matched
    }
}
