//! Internal to Tamis. The matching index: an immutable snapshot and its single writer.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_wire::filter::NormalForm;
use tamis_wire::frame::TypeId;
use tamis_wire::{Event, Schema};

/// The most events that one [`Matcher::run`] takes.
pub const BURST: usize = 32;

/// Where matching events go. Ids are small and dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterfaceId(pub u32);

/// The receipt for one inserted filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    table: TypeId,
    id: u32,
}

/// The filters of one type.
#[derive(Clone)]
pub struct Table {
    schema: Arc<Schema>,
    filters: BTreeMap<u32, (InterfaceId, Arc<NormalForm>)>,
}

impl Table {
    /// The type.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }
}

/// The index at one moment.
#[derive(Clone, Default)]
pub struct Snapshot(BTreeMap<TypeId, Arc<Table>>);

impl Snapshot {
    /// A declared type's table.
    pub fn table(&self, id: TypeId) -> Option<&Table> {
        self.0.get(&id).map(|table| &**table)
    }
}

/// Changes the index.
#[derive(Default)]
pub struct Writer {
    current: Snapshot,
    next: u32,
}

impl Writer {
    /// An empty index.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty index that behaves alike on every run.
    pub fn with_seed(_seed: u64) -> Self {
        Self::default()
    }

    /// Adds a type, or notes that it has grown.
    pub fn declare(&mut self, id: TypeId, schema: Arc<Schema>) {
        let empty = || Arc::new(Table { schema: schema.clone(), filters: BTreeMap::new() });
        Arc::make_mut(self.current.0.entry(id).or_insert_with(empty)).schema = schema.clone();
    }

    /// Adds a filter to a declared type.
    pub fn insert(&mut self, table: TypeId, interface: InterfaceId, form: NormalForm) -> Entry {
        self.next += 1;
        let entry = Entry { table, id: self.next };
        self.table(table).filters.insert(entry.id, (interface, Arc::new(form)));
        entry
    }

    /// Takes a filter out.
    pub fn remove(&mut self, entry: Entry) {
        self.table(entry.table).filters.remove(&entry.id);
    }

    /// One bounded step of upkeep; true while more is to do.
    pub fn maintain(&mut self) -> bool {
        false
    }

    /// The index as it is now.
    pub fn snapshot(&mut self) -> Snapshot {
        self.current.clone()
    }

    fn table(&mut self, id: TypeId) -> &mut Table {
        Arc::make_mut(self.current.0.get_mut(&id).expect("the type is declared"))
    }
}

/// A core's scratch space.
#[derive(Default)]
pub struct Matcher {
    matched: [Vec<InterfaceId>; BURST],
}

impl Matcher {
    /// Matches up to [`BURST`] events of one type.
    pub fn run(&mut self, table: &Table, events: &[Event<'_>]) {
        for (event, matched) in events.iter().zip(&mut self.matched) {
            matched.clear();
            for (interface, form) in table.filters.values() {
                if form.terms.iter().any(|term| {
                    term.bounds.matches(event) && term.residual.as_ref().is_none_or(|rest| rest.matches(event))
                }) {
                    matched.push(*interface);
                }
            }
            matched.sort_unstable();
            matched.dedup();
        }
    }

    /// The interfaces that the last run's `nth` event goes to, each once.
    pub fn matched(&self, nth: usize) -> &[InterfaceId] {
        &self.matched[nth]
    }
}
