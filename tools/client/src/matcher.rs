//! Which of a client's subscriptions an event matched, worked out with the router's own index, and only for
//! a client that asks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tamis_index::{Entry, InterfaceId, Matcher, Snapshot, Writer};
use tamis_session::{Subscription, SubscriptionTable};
use tamis_wire::frame::TypeId;

use crate::{Event, Schema, SubscriptionId};

type TypesByName = HashMap<String, (TypeId, Arc<Schema>)>;

/// Builds its index when it is first asked.
#[derive(Default)]
pub struct IndexMatcher {
    types: TypesByName,
    index: Option<Box<LocalIndex>>,
}

impl tamis_session::Matcher for IndexMatcher {
    fn handle_type(&mut self, id: TypeId, schema: &Arc<Schema>) {
        // A revision changes what every filter means.
        self.index.take_if(|_| {
            self.types.get(schema.name()).is_some_and(|(_, old)| old.revision() != schema.revision())
        });
        if let Some(index) = &mut self.index {
            index.declare(id, schema.clone());
            index.stale.append(&mut index.uncompiled);
        }
        self.types.insert(schema.name().to_owned(), (id, schema.clone()));
    }

    fn handle_change(&mut self, subscriptions: &SubscriptionTable, id: SubscriptionId) {
        let Some(index) = &mut self.index else { return };
        index.stale.push(id);
        // An index that is changed far more than it is asked is cheaper to build again.
        if index.stale.len() > 1024 + 2 * subscriptions.len() {
            self.index = None;
        }
    }

    fn matching(
        &mut self,
        subscriptions: &SubscriptionTable,
        type_id: TypeId,
        event: Event<'_>,
    ) -> &[SubscriptionId] {
        let index = self.index.get_or_insert_with(|| {
            let mut index = Box::new(LocalIndex::new(subscriptions.keys().copied().collect()));
            self.types.values().for_each(|(id, schema)| index.declare(*id, schema.clone()));
            index
        });
        index.refresh(subscriptions, &self.types);
        index.matching(type_id, event)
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

    fn refresh(&mut self, subscriptions: &SubscriptionTable, types: &TypesByName) {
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

    /// Returns whether the current wording compiled, and means the same however its type grows.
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
        let (current, proposed) = subscription.compile(schema);
        let compiled = current.is_some() && !subscription.current.params.has_late_fields();
        let filters = current.into_iter().chain(proposed);
        let entries =
            filters.map(|filter| self.writer.insert(table, interface, filter.normalize())).collect();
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
