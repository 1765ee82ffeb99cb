//! What cores read: the tables of all types, as they were at one moment.

use std::mem;
use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::frame::TypeId;

use crate::anchor::Runs;
use crate::blocklist::Blocklists;
use crate::derived::DerivedKeys;
use crate::heap::{Block, Frozen, Heap};
use crate::node::Node;
use crate::probe::Hasher;
use crate::rule::Rule;
use crate::slab::Slab;

/// The index at one moment. It stays as it is, and keeps its nodes alive, until it is dropped;
/// snapshots and their writer may be dropped in any order.
pub struct Snapshot(pub(crate) Frozen<Slab<Table>>);

impl Snapshot {
    /// A type's table, if the type was declared.
    #[inline]
    pub fn table(&self, id: TypeId) -> Option<&Table> {
        self.0.get(id.0)
    }
}

/// The filters of one type.
pub struct Table {
    pub(crate) root: Node,
    pub(crate) rules: Slab<Rule>,
    /// Whether the tree has pieces of a rule that is dead.
    pub(crate) has_dead: bool,
    /// How many rules have a residual.
    pub(crate) residuals: usize,
    pub(crate) derived: DerivedKeys,
    /// A table that has had no block list has none.
    blocklists: Option<Block<Option<Blocklists>, ()>>,
    pub(crate) runs: Runs,
    pub(crate) hasher: Hasher,
    /// More than any interface's id.
    pub(crate) interfaces: usize,
    pub(crate) schema: Block<Arc<Schema>, ()>,
}

impl Table {
    /// Whether its residuals are too many to stay in the processor's cache.
    #[inline]
    pub fn has_many_residuals(&self) -> bool {
        self.residuals >= 1024
    }

    /// The type, as it was last declared.
    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        self.schema.head()
    }

    pub(crate) fn new(heap: &mut Heap, schema: Arc<Schema>, hasher: Hasher) -> Self {
        Self {
            root: Node::Empty,
            rules: Slab::default(),
            has_dead: false,
            residuals: 0,
            derived: DerivedKeys::default(),
            blocklists: None,
            runs: Runs::default(),
            hasher,
            interfaces: 0,
            schema: heap.alloc(schema, 0, || ()),
        }
    }

    pub(crate) fn set_schema(&mut self, heap: &mut Heap, schema: Arc<Schema>) {
        if self.blocklists.is_some() {
            self.open_blocklists(heap).exceptions.set_schema(heap, schema.clone());
        }
        let schema = heap.alloc(schema, 0, || ());
        heap.retire(mem::replace(&mut self.schema, schema));
    }

    #[inline]
    pub(crate) fn blocklists(&self) -> Option<&Blocklists> {
        self.blocklists.as_ref()?.head().as_ref()
    }

    /// Opens its block lists for writing.
    pub(crate) fn open_blocklists(&mut self, heap: &mut Heap) -> &mut Blocklists {
        let block = self.blocklists.get_or_insert_with(|| heap.alloc(None, 0, || ()));
        heap.edit(block).0.get_or_insert_with(|| {
            let exceptions = Self::new(heap, self.schema.head().clone(), self.hasher.clone());
            Blocklists { groups: Slab::default(), exceptions }
        })
    }

    pub(crate) fn retire(self, heap: &mut Heap) {
        self.root.retire(heap);
        self.rules.retire(heap, Heap::retire);
        self.derived.retire(heap);
        self.runs.0.retire(heap, |_, _| {});
        heap.retire(self.schema);
        if let Some(mut block) = self.blocklists {
            if let Some(Blocklists { groups, exceptions }) = heap.edit(&mut block).0.take() {
                groups.retire(heap, |_, _| {});
                exceptions.retire(heap);
            }
            heap.retire(block);
        }
    }
}
