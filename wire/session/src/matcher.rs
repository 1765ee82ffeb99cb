//! Which of a session's subscriptions an event matches.
//!
//! A router finds only the connections that want an event. The rest is worked out here, when the driver asks,
//! and for events that were under way while a filter changed.

use std::sync::Arc;

use tamis_wire::filter::Filter;
use tamis_wire::frame::TypeId;
use tamis_wire::message::SubscriptionId;
use tamis_wire::{Event, Schema};

use crate::SubscriptionTable;

/// Follows the subscriptions of one connection. It should do no work until it is asked.
pub trait Matcher: Default {
    /// The router has described a type, or its growth.
    fn handle_type(&mut self, id: TypeId, schema: &Arc<Schema>);

    /// This subscription has been added to `subscriptions`, changed or removed.
    fn handle_change(&mut self, subscriptions: &SubscriptionTable, id: SubscriptionId);

    /// The subscriptions that match an event, ascending.
    fn matching(
        &mut self,
        subscriptions: &SubscriptionTable,
        type_id: TypeId,
        event: Event<'_>,
    ) -> &[SubscriptionId];
}

/// Tries each filter in turn, which suits a session with few. `tamis-client` uses the router's index.
#[derive(Default)]
pub struct Scan {
    /// The type that was last asked about, with its filters.
    compiled: Option<(TypeId, Vec<(SubscriptionId, Filter)>)>,
    matched: Vec<SubscriptionId>,
}

impl Matcher for Scan {
    fn handle_type(&mut self, _: TypeId, _: &Arc<Schema>) {
        self.compiled = None;
    }

    fn handle_change(&mut self, _: &SubscriptionTable, _: SubscriptionId) {
        self.compiled = None;
    }

    fn matching(
        &mut self,
        subscriptions: &SubscriptionTable,
        type_id: TypeId,
        event: Event<'_>,
    ) -> &[SubscriptionId] {
        self.compiled.take_if(|(compiled, _)| *compiled != type_id);
        let (_, filters) =
            self.compiled.get_or_insert_with(|| (type_id, compile(subscriptions, event.schema())));
        self.matched.clear();
        self.matched.extend(filters.iter().filter(|(_, filter)| filter.matches(&event)).map(|&(id, _)| id));
        self.matched.dedup();
        &self.matched
    }
}

fn compile(subscriptions: &SubscriptionTable, schema: &Schema) -> Vec<(SubscriptionId, Filter)> {
    let of_type = subscriptions.iter().filter(|(_, subscription)| subscription.type_name == schema.name());
    of_type
        .flat_map(|(&id, subscription)| {
            let (current, proposed) = subscription.compile(schema);
            current.into_iter().chain(proposed).map(move |filter| (id, filter))
        })
        .collect()
}
