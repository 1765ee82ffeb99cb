//! Which views an event may concern: their boxes in an index of the kind that the cores use.

use std::sync::Arc;

use tamis_index::{Entry, InterfaceId, Matcher, Snapshot, Writer};
use tamis_wire::filter::{FilterBox, NormalForm, Term};
use tamis_wire::frame::TypeId;
use tamis_wire::{Event, Schema};

/// A view's slot stands in it for an interface.
pub(super) struct Watch {
    /// It goes before its writer. There is none while that has changes.
    snapshot: Option<Snapshot>,
    writer: Writer,
    /// By slot.
    entries: Vec<Option<Entry>>,
    needs_upkeep: bool,
}

impl Watch {
    /// `seed` keys its hashes.
    pub fn new(seed: u64) -> Self {
        Self { snapshot: None, writer: Writer::with_seed(seed), entries: vec![], needs_upkeep: false }
    }

    /// A view hears of the events in these boxes from now on, and of no others.
    pub fn insert(&mut self, slot: usize, (type_id, schema): (TypeId, &Arc<Schema>), boxes: &[FilterBox]) {
        self.remove(slot);
        self.entries.resize(self.entries.len().max(slot + 1), None);
        let terms = boxes.iter().map(|bounds| Term { bounds: bounds.clone(), residual: None }).collect();
        self.writer.declare(type_id, schema.clone());
        let form = NormalForm { terms, keys: Arc::default() };
        self.entries[slot] = Some(self.writer.insert(type_id, InterfaceId(slot as u32), form));
        (self.snapshot, self.needs_upkeep) = (None, true);
    }

    pub fn remove(&mut self, slot: usize) {
        if let Some(entry) = self.entries.get_mut(slot).and_then(Option::take) {
            self.writer.remove(entry);
            (self.snapshot, self.needs_upkeep) = (None, true);
        }
    }

    /// One bounded step of upkeep. Returns whether more is to do.
    pub fn maintain(&mut self) -> bool {
        if self.needs_upkeep {
            self.needs_upkeep = self.writer.maintain();
            self.snapshot = Some(self.writer.snapshot());
        }
        self.needs_upkeep
    }

    /// Has `matcher` find the views for a burst of events. Returns false if there can be none.
    pub fn run(&mut self, type_id: TypeId, events: &[Event<'_>], matcher: &mut Matcher) -> bool {
        let table = self.snapshot.get_or_insert_with(|| self.writer.snapshot()).table(type_id);
        table.map(|table| matcher.run(table, events)).is_some()
    }
}
