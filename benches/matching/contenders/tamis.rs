//! Tamis's own index.

use std::sync::Arc;

use tamis_index::{Entry, InterfaceId, Matcher, Snapshot, Writer};
use tamis_load::Subscription;
use tamis_wire::frame::TypeId;
use tamis_wire::{Event, Schema};

use super::{Contender, Deliver, compile};

pub struct Tamis {
    pub snapshot: Snapshot,
    /// The type of the next burst.
    pub type_id: TypeId,
    matcher: Matcher,
}

impl Tamis {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, type_id: TypeId(0), matcher: Matcher::default() }
    }

    /// Gives the writer a type and all of its subscriptions at once, and lets it settle.
    pub fn load(
        writer: &mut Writer,
        type_id: TypeId,
        schema: &Arc<Schema>,
        subscriptions: impl Iterator<Item = Subscription>,
    ) -> Vec<Entry> {
        writer.declare(type_id, schema.clone());
        let insert = |s: Subscription| {
            writer.insert(type_id, InterfaceId(s.interface), compile(schema, &s).normalize())
        };
        let entries = subscriptions.map(insert).collect();
        while writer.maintain() {}
        entries
    }

    /// An index of one type as a router has it after a large load, and its size in bytes.
    pub fn settled(schema: &Arc<Schema>, subscriptions: impl Iterator<Item = Subscription>) -> (Self, usize) {
        let mut writer = Writer::new();
        Self::load(&mut writer, TypeId(0), schema, subscriptions);
        (Self::new(writer.snapshot()), writer.memory_bytes())
    }

    /// The same, but planned from the top with every subscription known: the best that it can be.
    pub fn bulk(schema: &Arc<Schema>, subscriptions: impl Iterator<Item = Subscription>) -> Self {
        let mut writer = Writer::new();
        Self::load(&mut writer, TypeId(0), schema, subscriptions);
        writer.rebuild();
        Self::new(writer.snapshot())
    }

    /// Like [`settled`](Self::settled), but each subscription gets one step of maintenance and is published
    /// before the next arrives. The writer has no time to settle afterwards.
    pub fn grown(schema: &Arc<Schema>, subscriptions: impl Iterator<Item = Subscription>) -> (Self, usize) {
        let mut writer = Writer::new();
        writer.declare(TypeId(0), schema.clone());
        let mut tamis = Self::new(writer.snapshot());
        for subscription in subscriptions {
            let form = compile(schema, &subscription).normalize();
            writer.insert(TypeId(0), InterfaceId(subscription.interface), form);
            writer.maintain();
            tamis.snapshot = writer.snapshot();
        }
        (tamis, writer.memory_bytes())
    }
}

impl Contender for Tamis {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        self.matcher.run(self.snapshot.table(self.type_id).expect("the type is declared"), burst);
        for nth in 0..burst.len() {
            deliver(nth, self.matcher.matched(nth));
        }
    }
}
