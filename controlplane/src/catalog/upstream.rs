//! The summary of a type's interest for one link that leads to its publishers.

use std::sync::Arc;

use smallvec::SmallVec;
use tamis_dataplane::InterfaceId;
use tamis_summary::{Member, Summary};
use tamis_wire::Schema;
use tamis_wire::filter::FilterBox;
use tamis_wire::summary::Change;

pub(crate) struct Upstream {
    link: InterfaceId,
    summary: Summary,
    /// By the interest's slot.
    members: Vec<SmallVec<[Member; 1]>>,
    /// The slots of the interests that are older than the summary, and not yet in it. The last is next.
    backlog: Vec<u32>,
}

impl Upstream {
    pub(super) fn new(link: InterfaceId, schema: Arc<Schema>, budget: usize, backlog: Vec<u32>) -> Self {
        Self { link, summary: Summary::new(schema, budget), members: vec![], backlog }
    }

    pub fn link(&self) -> InterfaceId {
        self.link
    }

    pub fn box_count(&self) -> usize {
        self.summary.box_count()
    }

    /// Whether every older interest has been added.
    pub fn is_complete(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Whether some interest may not be covered by what has been sent.
    pub fn is_behind(&self) -> bool {
        !self.is_complete() || self.summary.has_widened()
    }

    /// Whether something that has been sent could be narrower, or go.
    pub fn has_narrowed(&self) -> bool {
        self.summary.has_narrowed()
    }

    /// A bounded amount of merging and splitting. Returns whether there may be more to do.
    pub fn maintain(&mut self) -> bool {
        self.summary.maintain()
    }

    /// About `max_bytes` of changes to send: those that widen, and if `narrow`, the others too.
    pub fn poll_changes(&mut self, narrow: bool, max_bytes: usize) -> Vec<Change> {
        debug_assert!(self.is_complete());
        self.summary.take_changes(narrow, max_bytes)
    }

    pub(super) fn poll_backlog(&mut self) -> Option<u32> {
        self.backlog.pop()
    }

    pub(super) fn set_schema(&mut self, schema: Arc<Schema>) {
        self.summary.set_schema(schema);
    }

    pub(super) fn set_budget(&mut self, budget: usize) {
        self.summary.set_budget(budget);
    }

    /// Makes these the boxes of the interest in a slot.
    pub(super) fn set_boxes(&mut self, slot: u32, boxes: &[Arc<FilterBox>]) {
        let slot = slot as usize;
        if slot >= self.members.len() {
            self.members.resize_with(slot + 1, SmallVec::new);
        }
        let mut old = std::mem::take(&mut self.members[slot]).into_iter();
        for bounds in boxes.iter().cloned() {
            let member = match old.next() {
                Some(member) => self.summary.replace(member, bounds),
                None => self.summary.insert(bounds),
            };
            self.members[slot].push(member);
        }
        for member in old {
            self.summary.remove(member);
        }
    }
}
