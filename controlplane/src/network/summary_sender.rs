//! Sending summaries back along the offers: wider at once, narrower after a delay, a window at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use tamis_dataplane::InterfaceId;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;

use super::link::{Link, Links};
use crate::catalog::{Summaries, Upstream};
use crate::outbox::Outbox;
use crate::tuning::{Tuning, ms};

/// How much of a summary goes into one message, and how much may be sent between two marks.
const PIECE_BYTES: usize = 64 << 10;
/// How many marks may be unanswered.
const MAX_MARKS: usize = 3;

#[derive(Default)]
pub(super) struct SummarySender {
    windows: BTreeMap<InterfaceId, Window>,
    /// The types with a summary that may have work to do or changes to send.
    pending: BTreeSet<TypeId>,
    /// The types with an offer to retract or a summary to narrow, and when to do so.
    narrowable: BTreeSet<TypeId>,
    narrow_at: Option<Instant>,
    /// The types for which that time has come, until all of it has been sent.
    narrowing: BTreeSet<TypeId>,
    has_work: bool,
}

impl SummarySender {
    pub fn handle_marked(&mut self, link: InterfaceId) {
        self.windows.entry(link).or_default().handle_marked();
    }

    pub fn handle_link_down(&mut self, link: InterfaceId) {
        self.windows.remove(&link);
    }

    /// A publisher or some interest has gone, here or beyond a link. Other routers need not hear at once.
    pub fn narrow_later(&mut self, type_id: TypeId, now: Instant, tuning: &Tuning) {
        self.narrowable.insert(type_id);
        self.narrow_at.get_or_insert(now + ms(tuning.narrow_delay_ms));
    }

    /// When [`poll_narrowing`](Self::poll_narrowing) has something.
    pub fn deadline(&self) -> Option<Instant> {
        debug_assert_eq!(self.narrow_at.is_some(), !self.narrowable.is_empty());
        self.narrow_at
    }

    /// Whether more can be done without waiting for a peer.
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// The types whose delay is over. Their summaries narrow from now on.
    pub fn poll_narrowing(&mut self, now: Instant) -> BTreeSet<TypeId> {
        if self.narrow_at.is_none_or(|at| now < at) {
            return BTreeSet::new();
        }
        self.narrow_at = None;
        self.narrowing.extend(&self.narrowable);
        self.pending.extend(&self.narrowable);
        std::mem::take(&mut self.narrowable)
    }

    /// Sends one piece of what has changed in each summary. Returns the types that have narrowed, and
    /// must [wait](Self::narrow_later) to say so.
    pub fn poll_transmit(
        &mut self,
        may_narrow: bool,
        summaries: &mut Summaries,
        links: &mut Links,
        outbox: &mut Outbox,
    ) -> Vec<TypeId> {
        self.pending.extend(std::iter::from_fn(|| summaries.poll_changed()));
        self.has_work = false;
        for link in links.iter_mut() {
            link.probes_mut().set_behind(false);
        }
        let mut delayed = vec![];
        for type_id in std::mem::take(&mut self.pending) {
            let is_due = self.narrowing.remove(&type_id);
            let narrow = is_due && may_narrow;
            for upstream in summaries.of_type_mut(type_id) {
                self.transmit(type_id, narrow, upstream, links, outbox);
            }
            match (summaries.of_type(type_id).iter().any(Upstream::has_narrowed), narrow) {
                (true, true) => _ = self.narrowing.insert(type_id),
                (true, false) => delayed.push(type_id),
                (false, _) => {}
            }
        }
        delayed
    }

    fn transmit(
        &mut self,
        id: TypeId,
        narrow: bool,
        upstream: &mut Upstream,
        links: &mut Links,
        outbox: &mut Outbox,
    ) {
        let has_unsent = |upstream: &Upstream| upstream.is_behind() || (narrow && upstream.has_narrowed());
        let (link, window) = (&mut links[upstream.link()], self.windows.entry(upstream.link()).or_default());
        let is_regrouping = upstream.maintain();
        if upstream.is_behind() {
            link.probes_mut().handle_news();
        }
        if has_unsent(upstream) && upstream.is_complete() && window.is_open() {
            let changes = upstream.poll_changes(narrow, PIECE_BYTES);
            if !changes.is_empty() {
                window.send(&LinkMessage::Interest { id, changes }, link, outbox);
            }
        }
        if upstream.is_behind() {
            link.probes_mut().set_behind(true);
        }
        if is_regrouping || has_unsent(upstream) {
            self.pending.insert(id);
        }
        self.has_work |=
            is_regrouping || !upstream.is_complete() || (has_unsent(upstream) && window.is_open());
    }
}

/// Keeps summaries from filling a link. Events and heartbeats share its queue and its socket, and
/// would otherwise wait while the peer works through a whole table.
#[derive(Default)]
struct Window {
    unmarked_bytes: usize,
    unanswered_marks: usize,
}

impl Window {
    fn is_open(&self) -> bool {
        self.unanswered_marks < MAX_MARKS
    }

    fn send(&mut self, message: &LinkMessage, link: &mut Link, outbox: &mut Outbox) {
        debug_assert!(self.is_open());
        self.unmarked_bytes += link.send(message, outbox);
        if self.unmarked_bytes >= PIECE_BYTES {
            self.unmarked_bytes = 0;
            self.unanswered_marks += 1;
            link.send(&LinkMessage::Mark, outbox);
        }
    }

    fn handle_marked(&mut self) {
        self.unanswered_marks = self.unanswered_marks.saturating_sub(1);
    }
}
