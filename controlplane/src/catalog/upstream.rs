//! The summary of a type's interest for one link that leads to its publishers.

use std::sync::Arc;

use smallvec::SmallVec;
use tamis_dataplane::InterfaceId;
use tamis_dataplane::memory::{Charge, Term};
use tamis_summary::{Member, Summary};
use tamis_wire::Schema;
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::summary::Change;

use super::footprint;

/// The size of an interest that is left to the box of everything.
const COARSE: u32 = u32::MAX;

pub(crate) struct Upstream {
    link: InterfaceId,
    summary: Summary,
    /// By the interest's slot.
    members: Vec<SmallVec<[Member; 1]>>,
    /// What each is charged, by its slot too.
    sizes: Vec<u32>,
    charge: Charge,
    /// A box that passes everything, for as long as there was no memory for some interests, and how many those are.
    coarse: Option<(Member, usize)>,
    /// The slots of the interests that are older than the summary, and not yet in it. The last is next.
    backlog: Vec<u32>,
}

impl Upstream {
    pub(super) fn new(
        link: InterfaceId,
        schema: Arc<Schema>,
        budget: usize,
        backlog: Vec<u32>,
        charge: Charge,
    ) -> Self {
        let summary = Summary::new(schema, budget);
        Self { link, summary, members: vec![], sizes: vec![], charge, coarse: None, backlog }
    }

    /// The peer knows derived keys.
    pub(super) fn send_keys(&mut self) {
        self.summary.send_keys();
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

    /// Makes these the boxes of the interest in a slot. They may name `keys`.
    pub(super) fn set_boxes(&mut self, slot: u32, boxes: &[Arc<FilterBox>], keys: &[DerivedKey]) {
        let slot = slot as usize;
        if slot >= self.members.len() {
            self.members.resize_with(slot + 1, SmallVec::new);
            self.sizes.resize(slot + 1, 0);
        }
        let is_affordable = self.recharge(slot, footprint::summarized(boxes));
        let boxes = if is_affordable { boxes } else { &[] };
        let mut old = std::mem::take(&mut self.members[slot]).into_iter();
        for bounds in boxes {
            let bounds = self.summary.adopt(bounds.clone(), keys);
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

    /// Returns whether there is memory for a slot's new size. If not, the summary passes everything instead.
    fn recharge(&mut self, slot: usize, bytes: usize) -> bool {
        let (old, was_coarse) = match self.sizes[slot] {
            COARSE => (0, true),
            old => (old as usize, false),
        };
        let others = self.charge.bytes() - old;
        let is_affordable = bytes < COARSE as usize && self.charge.allows(others + bytes, Term::Lasting);
        self.charge.resize(others + if is_affordable { bytes } else { 0 });
        self.sizes[slot] = if is_affordable { bytes as u32 } else { COARSE };
        if !is_affordable {
            let everything = || {
                tracing::warn!("a summary passes every event, for lack of memory (`limit.memory_bytes`)");
                (self.summary.insert(Arc::default()), 0)
            };
            self.coarse.get_or_insert_with(everything).1 += 1;
        }
        if let Some((_, count)) = self.coarse.as_mut().filter(|_| was_coarse) {
            *count -= 1;
        }
        if let Some((member, _)) = self.coarse.take_if(|(_, count)| *count == 0) {
            self.summary.remove(member);
        }
        is_affordable
    }
}
