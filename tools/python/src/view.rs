//! The values that a view holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tamis_client::{Event, Left, Schema};
use tamis_wire::keyed::Key;

use crate::columns::Columns;
use crate::message::{Extras, Kept};

#[derive(Default)]
pub struct View {
    types: BTreeMap<String, HashMap<Key, Kept>>,
    /// The generation of the connection on which the marker came, unless a filter has changed since.
    marked: Option<u64>,
}

impl View {
    pub fn handle_value(&mut self, schema: &Arc<Schema>, event: Event<'_>) {
        let values = self.types.entry(schema.name().to_owned()).or_default();
        values.insert(Key::of(&event), Kept::new(schema, event));
    }

    pub fn handle_left(&mut self, left: &Left) {
        if let Some(values) = self.types.get_mut(left.schema().name()) {
            values.remove(&Key::of(&left.event()));
        }
    }

    pub fn handle_marker(&mut self, generation: u64) {
        self.marked = Some(generation);
    }

    pub fn handle_change(&mut self) {
        self.marked = None;
    }

    pub fn is_current(&self, generation: u64) -> bool {
        self.marked == Some(generation)
    }

    /// By type and key, with a batch for each revision.
    pub fn batches(&self, extras: Extras) -> Vec<Columns> {
        let mut batches = vec![];
        for values in self.types.values() {
            let mut values = Vec::from_iter(values.values());
            let by_revision = |a: &Kept, b: &Kept| a.schema.revision().cmp(&b.schema.revision());
            values.sort_by(|a, b| by_revision(a, b).then_with(|| a.event().compare_keys(&b.event())));
            for run in values.chunk_by(|a, b| by_revision(a, b).is_eq()) {
                // The type may have grown among them, and its longest definition reads them all.
                let schemas = run.iter().map(|value| &value.schema);
                let Some(schema) = schemas.max_by_key(|schema| schema.fields().len()) else { continue };
                let mut columns = Columns::new(extras);
                for value in run {
                    columns.push(schema, Event::trusted(schema, &value.bytes), None);
                }
                batches.push(columns);
            }
        }
        batches
    }
}
