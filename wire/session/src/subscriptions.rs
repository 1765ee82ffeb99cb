//! The client's copy of its subscriptions.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_wire::filter::{Filter, MAX_NESTING, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::message::SubscriptionId;
use tamis_wire::{Event, Schema};

use crate::Matcher;

/// What a subscribe or an update says.
#[derive(Clone, Default)]
pub struct Wording {
    /// Without it, an update changes only the named parameters.
    pub filter: Option<String>,
    /// The filter's parameters.
    pub params: Params,
}

impl Wording {
    fn amend(&mut self, change: Self) {
        match change.filter {
            Some(_) => *self = change,
            None => self.params = std::mem::take(&mut self.params).overlaid(change.params),
        }
    }

    fn compile(&self, schema: &Schema) -> Option<Filter> {
        let text = self.filter.as_deref().unwrap_or_default();
        Filter::compile_within(schema, text, &self.params, MAX_NESTING).ok()
    }
}

/// A subscription, as far as its client knows.
pub struct Subscription {
    /// The type that it is to.
    pub type_name: String,
    /// Whether it waits for that type to be declared.
    pub waiting: bool,
    /// What it says.
    pub current: Wording,
    /// Updates that the router has not answered. Events may match any of them meanwhile.
    pub proposed: Vec<Wording>,
}

impl Subscription {
    /// Its current filter, and the one after each proposed update, leaving out those that do not fit `schema`.
    pub fn compile(&self, schema: &Schema) -> (Option<Filter>, Vec<Filter>) {
        let mut accepted: Option<Wording> = None;
        let mut proposed = vec![];
        for change in &self.proposed {
            let mut amended = accepted.as_ref().unwrap_or(&self.current).clone();
            amended.amend(change.clone());
            // An update that does not compile will be refused, and so is no base for the next.
            if let Some(filter) = amended.compile(schema) {
                proposed.push(filter);
                accepted = Some(amended);
            }
        }
        (self.current.compile(schema), proposed)
    }
}

/// A session's subscriptions.
pub type SubscriptionTable = BTreeMap<SubscriptionId, Subscription>;

/// The table, and a matcher that hears of every change to it.
#[derive(Default)]
pub struct Subscriptions<M> {
    table: SubscriptionTable,
    /// What is asked of every type whose name starts so.
    patterns: BTreeMap<String, Wording>,
    last_id: u64,
    matcher: M,
}

impl<M: Matcher> Subscriptions<M> {
    pub fn get(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.table.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = SubscriptionId> {
        self.table.keys().copied()
    }

    pub fn patterns(&self) -> impl Iterator<Item = (&String, &Wording)> {
        self.patterns.iter()
    }

    pub fn pattern(&self, prefix: &str) -> Option<&Wording> {
        self.patterns.get(prefix)
    }

    /// Returns false if it has one with that prefix.
    pub fn add_pattern(&mut self, prefix: &str, wording: Wording) -> bool {
        !self.patterns.contains_key(prefix) && self.patterns.insert(prefix.to_owned(), wording).is_none()
    }

    pub fn remove_pattern(&mut self, prefix: &str) {
        self.patterns.remove(prefix);
    }

    /// The router has made a subscription for a pattern.
    pub fn handle_match(&mut self, id: SubscriptionId, prefix: &str, type_name: String) {
        if let Some(current) = self.patterns.get(prefix).cloned() {
            self.table.insert(id, Subscription { type_name, waiting: true, current, proposed: vec![] });
            self.matcher.handle_change(&self.table, id);
        }
    }

    /// Another connection numbers its types afresh, and the subscriptions that it makes for patterns.
    pub fn handle_reconnection(&mut self) {
        self.table.retain(|id, _| id.0 <= self.last_id);
        self.matcher = M::default();
    }

    pub fn handle_type(&mut self, id: TypeId, schema: &Arc<Schema>) {
        self.matcher.handle_type(id, schema);
    }

    pub fn add(&mut self, type_name: String, current: Wording) -> SubscriptionId {
        self.last_id += 1;
        let id = SubscriptionId(self.last_id);
        self.table.insert(id, Subscription { type_name, waiting: false, current, proposed: vec![] });
        self.matcher.handle_change(&self.table, id);
        id
    }

    pub fn remove(&mut self, id: SubscriptionId) {
        self.table.remove(&id);
        self.matcher.handle_change(&self.table, id);
    }

    pub fn set_waiting(&mut self, id: SubscriptionId, waiting: bool) {
        if let Some(subscription) = self.table.get_mut(&id) {
            subscription.waiting = waiting;
        }
    }

    pub fn propose(&mut self, id: SubscriptionId, change: Wording) {
        self.edit(id, |subscription| subscription.proposed.push(change));
    }

    /// Takes the router's answer to the oldest proposed update.
    pub fn conclude(&mut self, id: SubscriptionId, accepted: bool) {
        self.edit(id, |subscription| {
            if subscription.proposed.is_empty() {
                return;
            }
            let oldest = subscription.proposed.remove(0);
            if accepted {
                subscription.current.amend(oldest);
            }
        });
    }

    pub fn replace(&mut self, id: SubscriptionId, wording: Wording) {
        self.edit(id, |subscription| subscription.current = wording);
    }

    pub fn matching(&mut self, type_id: TypeId, event: Event<'_>) -> &[SubscriptionId] {
        self.matcher.matching(&self.table, type_id, event)
    }

    fn edit(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Subscription)) {
        if let Some(subscription) = self.table.get_mut(&id) {
            change(subscription);
            self.matcher.handle_change(&self.table, id);
        }
    }
}
