//! What cores read: the tables of all types, as they were at one moment.

use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::frame::TypeId;

use crate::anchor::Runs;
use crate::heap::{Block, Frozen};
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
    pub(crate) runs: Runs,
    pub(crate) hasher: Hasher,
    /// More than any interface's id.
    pub(crate) interfaces: usize,
    pub(crate) schema: Block<Arc<Schema>, ()>,
}

impl Table {
    /// The type, as it was last declared.
    #[inline]
    pub fn schema(&self) -> &Arc<Schema> {
        self.schema.head()
    }
}
