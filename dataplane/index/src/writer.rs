//! The one writer of an index.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::filter::NormalForm;
use tamis_wire::frame::TypeId;

use crate::InterfaceId;
use crate::blocklist::{self, Group};
use crate::census::Census;
use crate::derived::KeySlots;
use crate::heap::Heap;
use crate::plan::Place;
use crate::probe::Hasher;
use crate::slab::Slab;
use crate::snapshot::{Snapshot, Table};
use crate::table_writer::{Change, TableWriter};

/// If [`Writer::maintain`] is not called for this many changes, the next change takes a step itself.
const MOST_NEGLECT: u32 = 32;
/// The changes that are made together, so that their cache misses overlap.
const BATCH: usize = 32;
/// The retired blocks that one step frees.
const FREED_PER_STEP: usize = 1024;

/// The receipt for one inserted filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    table: TypeId,
    /// Its first rule; [`Self::NO_RULE`] for a filter that matches nothing.
    rule: u32,
}

impl Entry {
    const NO_RULE: u32 = u32::MAX;
    /// From here on, `rule` numbers a block list.
    const BLOCKLISTS: u32 = 1 << 31;
}

/// Changes the index, and makes snapshots of it. No call does work in proportion to the index's size,
/// except those that say so.
pub struct Writer {
    heap: Heap,
    tables: Slab<Table>,
    hasher: Hasher,
    /// By type, each with whether it is in `pending`.
    table_writers: Vec<(TableWriter, bool)>,
    /// The types that have upkeep to do. They take turns.
    pending: VecDeque<TypeId>,
    neglect: u32,
    /// The changes to one type that its tree has yet to see.
    batch: (TypeId, Vec<Change>),
}

impl Default for Writer {
    fn default() -> Self {
        Self::new()
    }
}

impl Writer {
    /// An empty index, whose hashes have a random secret key.
    pub fn new() -> Self {
        Self::with_hasher(Hasher::random())
    }

    /// An empty index that behaves alike on every run: for tests and simulations, not for strangers.
    pub fn with_seed(seed: u64) -> Self {
        Self::with_hasher(Hasher::seeded(seed))
    }

    fn with_hasher(hasher: Hasher) -> Self {
        let (heap, tables, pending) = Default::default();
        Self { heap, tables, hasher, table_writers: vec![], pending, neglect: 0, batch: (TypeId(0), vec![]) }
    }

    /// Adds a type, or notes that it has grown.
    pub fn declare(&mut self, id: TypeId, schema: Arc<Schema>) {
        self.table_writers.resize_with(self.table_writers.len().max(id.0 as usize + 1), Default::default);
        match self.tables.open(&mut self.heap, id.0) {
            Some(table) => table.set_schema(&mut self.heap, schema),
            vacant => *vacant = Some(Table::new(&mut self.heap, schema, self.hasher.clone())),
        }
    }

    /// Sends the events that match `form` to `interface`, from the next snapshot on.
    ///
    /// # Panics
    /// If the type was not declared, or lacks a field that `form` names.
    pub fn insert(&mut self, table: TypeId, interface: InterfaceId, form: NormalForm) -> Entry {
        if let Some((field, listed)) = blocklist::recognize(&form) {
            let list = self.change(table, |table_writer, heap, table| {
                table_writer.add_blocklist(heap, table, Group { interface, field }, listed)
            });
            self.count_change();
            return Entry { table, rule: Entry::BLOCKLISTS + list };
        }
        let first = self.change(table, |table_writer, heap, table| {
            let add = |next, term| Some(table_writer.add(heap, table, interface, term, &form.keys, next));
            form.terms.into_iter().fold(None, add)
        });
        first.into_iter().for_each(|rule| self.defer(table, Change::Enter(rule)));
        Entry { table, rule: first.unwrap_or(Entry::NO_RULE) }
    }

    /// Takes a filter out, from the next snapshot on. An entry must be removed only once, as a later
    /// filter may be given the same one.
    pub fn remove(&mut self, entry: Entry) {
        if !(Entry::BLOCKLISTS..Entry::NO_RULE).contains(&entry.rule) {
            return self.defer(entry.table, Change::Leave(entry.rule));
        }
        self.change(entry.table, |table_writer, heap, table| {
            table_writer.remove_blocklist(heap, table, entry.rule - Entry::BLOCKLISTS);
        });
        self.count_change();
    }

    /// A copy of the slots that a declared type has for derived keys.
    pub fn key_slots(&self, table: TypeId) -> KeySlots {
        self.table_writers[table.0 as usize].0.keys.clone()
    }

    /// One bounded step of rebuilding, and of freeing what dropped snapshots held. True while more is
    /// to do. It changes how fast later snapshots match, never what they match.
    pub fn maintain(&mut self) -> bool {
        self.apply_batch();
        self.neglect = 0;
        if let Some(id) = self.pending.pop_front() {
            self.table_writers[id.0 as usize].1 = false;
            self.change(id, TableWriter::tend);
        }
        self.heap.reclaim(FREED_PER_STEP) || !self.pending.is_empty()
    }

    /// The index with every change so far.
    pub fn snapshot(&mut self) -> Snapshot {
        self.apply_batch();
        // Freeing outpaces retiring, so memory stays flat even if nothing else is called.
        self.heap.reclaim(FREED_PER_STEP + self.heap.newly_retired());
        Snapshot(self.heap.freeze(&self.tables))
    }

    /// Builds every tree anew from all of its pieces, in one long step. It is the yardstick for a
    /// tree that has grown.
    pub fn rebuild(&mut self) {
        while self.maintain() {}
        for id in (0..self.table_writers.len() as u32).map(TypeId) {
            if self.tables.get(id.0).is_some() {
                self.change(id, |_, heap, table| {
                    let (mut editor, root) = table.open(heap);
                    editor.rebuild(root, None, Place::ROOT);
                });
            }
        }
    }

    /// The bytes that the writer and its snapshots hold, without the allocator's overhead, the types
    /// and the residuals. It reads every rule.
    pub fn memory_bytes(&self) -> usize {
        let outside_heap = self.each_table().map(|(table, table_writer)| {
            let tests =
                (0..table_writer.ids).filter_map(|id| table.rules.get(id)).flat_map(|rule| rule.items());
            table_writer.bytes() + tests.map(|test| test.outer_bytes()).sum::<usize>()
        });
        self.heap.bytes() + outside_heap.sum::<usize>()
    }

    /// Counts the structures of all types. It reads every node.
    pub fn census(&mut self) -> Census {
        self.apply_batch();
        let mut census = Census::default();
        for (table, table_writer) in self.each_table() {
            census.pieces += table.root.len();
            census.hidden += table_writer.covers.hidden();
            census.derived_keys += table_writer.keys.taken();
            census.blocklists += table_writer.blocklists.as_ref().map_or(0, |lists| lists.len());
            census.count(&table.root, 0);
        }
        census
    }

    /// Each type's table, and that of its block lists' exceptions.
    fn each_table(&self) -> impl Iterator<Item = (&Table, &TableWriter)> {
        let of_types = (0..)
            .zip(&self.table_writers)
            .filter_map(|(id, (writer, _))| Some((self.tables.get(id)?, writer)));
        of_types.flat_map(|(table, writer)| [(table, writer)].into_iter().chain(writer.exceptions(table)))
    }

    fn change<R>(
        &mut self,
        id: TypeId,
        change: impl FnOnce(&mut TableWriter, &mut Heap, &mut Table) -> R,
    ) -> R {
        let table = self.tables.open(&mut self.heap, id.0).as_mut().expect("the type is declared");
        let (table_writer, is_queued) = &mut self.table_writers[id.0 as usize];
        let result = change(table_writer, &mut self.heap, table);
        if !*is_queued && table_writer.is_pending(table) {
            *is_queued = true;
            self.pending.push_back(id);
        }
        result
    }

    fn defer(&mut self, table: TypeId, change: Change) {
        if self.batch.0 != table || self.batch.1.len() == BATCH {
            self.apply_batch();
            self.batch.0 = table;
        }
        self.batch.1.push(change);
        self.count_change();
    }

    fn count_change(&mut self) {
        self.neglect += 1;
        if self.neglect >= MOST_NEGLECT {
            self.maintain();
        }
    }

    fn apply_batch(&mut self) {
        if !self.batch.1.is_empty() {
            let mut changes = mem::take(&mut self.batch.1);
            self.change(self.batch.0, |table_writer, heap, table| table_writer.apply(heap, table, &changes));
            changes.clear();
            self.batch.1 = changes;
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        mem::take(&mut self.tables).retire(&mut self.heap, |heap, table| table.retire(heap));
    }
}
