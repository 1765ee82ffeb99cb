//! The summary of a type's interest for one link that leads to its publishers.
//!
//! A large summary is costly, and often saves nothing. So interests may be left to one box that passes everything: at
//! first, while the exact one is built, and for as long as few unwanted events come.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Traffic;
use tamis_dataplane::memory::{Charge, Term};
use tamis_summary::{Member, Summary};
use tamis_wire::Schema;
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::frame::TypeId;
use tamis_wire::summary::Change;

use super::footprint;
use super::interests::Interests;
use super::slack::{Mover, Slack};

/// The size of an interest for which there is no memory.
const COARSE: u32 = u32::MAX;
/// A summary of so many interests is built before anything is sent.
const QUICK_INTERESTS: usize = 1_024;
/// One of more than so many must be paid for, by an unwanted event for each.
const FREE_INTERESTS: usize = 32_768;

/// The interests that are older than a summary.
pub(super) enum Older {
    /// Their slots, with the next last.
    Few(Vec<u32>),
    Many {
        count: usize,
        slots: u32,
    },
}

impl Older {
    /// Those of a type that are in force, and not the link's own.
    pub fn of(interests: &Interests, type_id: TypeId, link: InterfaceId) -> Self {
        let others =
            interests.in_type(type_id).filter(|(_, it)| it.interface() != link && it.entry().is_some());
        let slots = Vec::from_iter(others.map(|(place, _)| place.slot).rev().take(QUICK_INTERESTS + 1));
        match slots[..] {
            [last, ..] if slots.len() > QUICK_INTERESTS => {
                Self::Many { count: interests.count_in(type_id), slots: last + 1 }
            }
            _ => Self::Few(slots),
        }
    }
}

pub(crate) struct Upstream {
    link: InterfaceId,
    summary: Summary,
    /// By the interest's slot.
    members: Vec<SmallVec<[Member; 1]>>,
    /// What each is charged, by its slot too.
    sizes: Vec<u32>,
    charge: Charge,
    /// A box that passes everything, and how many interests are left to it for lack of memory.
    coarse: Option<(Member, usize)>,
    /// Another, for as long as interests in the slots below this one may have been passed over.
    deferred: Option<(Member, u32)>,
    /// How many interests the type has.
    interests: usize,
    /// The slots of the interests that are older than the summary, and that nothing covers yet. The last is next.
    backlog: Vec<u32>,
    slack: Slack,
    /// The link's, and its count of unwanted events at the last tick.
    traffic: Arc<Traffic>,
    unwanted_seen: Option<u64>,
    /// The unwanted events that have come while interests were deferred, and whether those were ever enough.
    forgone: u64,
    has_paid: bool,
}

impl Upstream {
    pub(super) fn new(
        link: InterfaceId,
        schema: Arc<Schema>,
        budget: usize,
        older: Older,
        traffic: Arc<Traffic>,
    ) -> Self {
        let mut upstream = Self {
            link,
            summary: Summary::new(schema, budget),
            members: vec![],
            sizes: vec![],
            charge: Charge::new(traffic.account.clone()),
            coarse: None,
            deferred: None,
            interests: 0,
            backlog: vec![],
            slack: Slack::default(),
            unwanted_seen: Some(traffic.flow.events_unwanted.get()),
            traffic,
            forgone: 0,
            has_paid: false,
        };
        match older {
            Older::Few(slots) => upstream.backlog = slots,
            Older::Many { count, slots } => {
                upstream.interests = count;
                upstream.defer(slots);
            }
        }
        upstream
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

    /// Whether every older interest is covered.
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

    /// Whether [`poll_backlog`](Self::poll_backlog) has something.
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty() || (self.deferred.is_some() && self.is_worth_building())
    }

    /// The next slot whose interest may lack its [boxes](Self::set_boxes).
    pub(super) fn poll_backlog(&mut self) -> Option<u32> {
        if let Some((everything, _)) = self.deferred.take_if(|(_, end)| *end == 0) {
            self.summary.remove(everything);
            self.forgone = 0;
        }
        self.backlog.pop().or_else(|| {
            let (_, end) = self.deferred.as_mut()?;
            *end -= 1;
            Some(*end)
        })
    }

    /// Whether the interest in a slot is among its members.
    pub(super) fn has(&self, slot: u32) -> bool {
        self.members.get(slot as usize).is_some_and(|members| !members.is_empty())
    }

    pub(super) fn set_schema(&mut self, schema: Arc<Schema>) {
        self.summary.set_schema(schema);
    }

    pub(super) fn set_budget(&mut self, budget: usize) {
        self.summary.set_budget(budget);
    }

    /// The interest in a slot, one of so many `interests`, has come, changed or gone.
    pub(super) fn handle_change(
        &mut self,
        (slot, mover): (u32, Mover),
        interests: usize,
        boxes: &[Arc<FilterBox>],
        keys: &[DerivedKey],
    ) {
        self.interests = interests;
        let members = self.members.get(slot as usize).map_or(&[][..], |members| members);
        match (members, boxes, mover) {
            ([] | [_], [bounds], _) => {
                self.slack.handle_box(mover, members.first().copied(), bounds, &mut self.summary)
            }
            (.., Mover::Subscription(_)) => self.slack.forget(mover, &mut self.summary),
            (.., Mover::Link(_)) => {}
        }
        if self.has(slot) || boxes.is_empty() || self.is_worth_building() {
            self.set_boxes(slot, boxes, keys);
        } else {
            self.defer(slot + 1);
        }
    }

    /// Makes these the boxes of the interest in a slot. They may name `keys`.
    pub(super) fn set_boxes(&mut self, slot: u32, boxes: &[Arc<FilterBox>], keys: &[DerivedKey]) {
        let slot = slot as usize;
        if self.members.len() <= slot {
            if boxes.is_empty() {
                return;
            }
            self.members.resize_with(slot + 1, SmallVec::new);
            self.sizes.resize(slot + 1, 0);
        }
        let bytes = footprint::summarized(boxes);
        let is_affordable = self.recharge(slot, bytes);
        let mut old = std::mem::take(&mut self.members[slot]).into_iter();
        for bounds in boxes.iter().filter(|_| is_affordable) {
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
        self.set_size(slot, if is_affordable { bytes as u32 } else { COARSE });
    }

    /// Weighs what it costs, in a network of so many routers, against what it saves. Returns whether it needs more ticks.
    pub(super) fn handle_tick(&mut self, now: Instant, routers: usize) -> bool {
        let flow = &self.traffic.flow;
        let event_bytes = flow.bytes_in.get() / flow.events_in.get().max(1);
        let seen = self.unwanted_seen.replace(flow.events_unwanted.get());
        let unwanted = seen.map_or(0, |seen| flow.events_unwanted.get().saturating_sub(seen));
        self.slack.handle_tick(now, unwanted.saturating_mul(event_bytes), routers, &mut self.summary);
        if self.deferred.is_some() {
            self.forgone += unwanted;
            self.has_paid |= self.forgone >= self.interests as u64;
        }
        let is_idle = self.slack.is_idle() && self.deferred.is_none();
        self.unwanted_seen.take_if(|_| is_idle);
        !is_idle
    }

    fn is_worth_building(&self) -> bool {
        self.has_paid || self.interests <= FREE_INTERESTS
    }

    /// Leaves the interests below a slot that have no members to a box of everything, for now.
    fn defer(&mut self, slots: u32) {
        let (_, end) = self.deferred.get_or_insert_with(|| (self.summary.insert(Arc::default()), 0));
        *end = slots.max(*end);
    }

    /// Returns whether there is memory for a slot's new size.
    fn recharge(&mut self, slot: usize, bytes: usize) -> bool {
        let old = if self.sizes[slot] == COARSE { 0 } else { self.sizes[slot] as usize };
        let others = self.charge.bytes() - old;
        let is_affordable = bytes < COARSE as usize && self.charge.allows(others + bytes, Term::Lasting);
        self.charge.resize(others + if is_affordable { bytes } else { 0 });
        if !is_affordable && self.coarse.is_none() {
            tracing::warn!("a summary passes every event, for lack of memory (`limit.memory_bytes`)");
        }
        is_affordable
    }

    /// The box of everything stays for as long as any size is [`COARSE`].
    fn set_size(&mut self, slot: usize, size: u32) {
        let was_coarse = std::mem::replace(&mut self.sizes[slot], size) == COARSE;
        if size == COARSE {
            self.coarse.get_or_insert_with(|| (self.summary.insert(Arc::default()), 0)).1 += 1;
        }
        if let Some((_, count)) = self.coarse.as_mut().filter(|_| was_coarse) {
            *count -= 1;
        }
        if let Some((member, _)) = self.coarse.take_if(|(_, count)| *count == 0) {
            self.summary.remove(member);
        }
    }
}
