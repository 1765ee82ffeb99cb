//! Takes frames to the interfaces that want them, on this core or another.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tamis_index::{Delivery, InterfaceId};
use tamis_store::{History, Recorder, TrackId};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;
use tamis_wire::message::history::Stamp;
use tamis_wire::message::repair::Fetch;

use super::backlogs::Backlogs;
use super::burst::Burst;
use super::conflate::Digest;
use super::handoff::Handoff;
use super::heads::Heads;
use super::link::LinkOutput;
use super::mixed::Matches;
use super::outbound::Outbound;
use super::output::Output;
use super::queue::{Parcel, Pool, QueueMemory};
use super::readers::Readers;
use super::round::{Round, copy_work};
use super::runs::{Feeder, Run};
use super::sender::Sender;
use super::spares::Spares;
use crate::counters::{CoreCounters, Traffic};
use crate::{LinkNotice, Notice, Placement, Routes, Settings, Ticket};

/// What all of a core's interfaces share.
pub struct Shared {
    /// The time since the core started.
    pub now: Duration,
    /// The same by the router's clock, in nanoseconds since 1970.
    pub time_ns: u64,
    pub round: Round,
    pub settings: Settings,
    pub counters: Arc<CoreCounters>,
    pub pool: Pool,
    pub spares: Spares,
    pub digest: Digest,
    pub matches: Matches,
    pub backlogs: Backlogs,
    pub recorder: Recorder,
    pub readers: Readers,
    pub heads: Heads,
    /// The interfaces whose events wait for a hole in a source to be filled.
    pub merging: BTreeSet<InterfaceId>,
    last_ticket: u64,
    /// Room for a mark on its way to a queue.
    pub mark: Vec<u8>,
    pub handoff: Handoff,
    pub attention: VecDeque<InterfaceId>,
    /// One of those must not wait for more input: its queue is long, or it is to be read no further.
    pub urgent: bool,
    pub notices: Vec<(InterfaceId, Notice)>,
    /// Interfaces to disconnect for being slow.
    pub evictions: Vec<(InterfaceId, Refusal)>,
}

impl Shared {
    #[inline]
    pub fn history(&self) -> &Arc<History> {
        self.recorder.history()
    }

    /// Records `count` events of these types or, if that is 0, one gap.
    #[inline]
    pub fn record(
        &mut self,
        track: TrackId,
        types: &[(TypeId, &Arc<Schema>)],
        stamp: Stamp,
        count: u32,
        frames: &[u8],
    ) {
        self.recorder.append(track, types, stamp, count, frames);
        self.round.add(copy_work(frames.len()) / 4);
    }

    /// A number for a page, which no other of this core's has had.
    pub fn next_ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Has the control plane fetch a page for an interface, which puts the request behind its interest.
    pub fn fetch(&mut self, id: InterfaceId, request: Option<(Ticket, Fetch)>) {
        let notice =
            request.map(|(ticket, fetch)| Notice::Link(Box::new(LinkNotice::Fetch { ticket, fetch })));
        self.notices.extend(notice.map(|notice| (id, notice)));
    }

    /// A queue may hold no more than is still free of the total, as in a switch with dynamic
    /// thresholds: however many have stalled, as much as each holds is left for the healthy ones.
    #[inline]
    pub fn queue_capacity(&self) -> usize {
        let free = self.settings.queue_total_bytes.saturating_sub(self.pool.memory.bytes());
        self.settings.queue_bytes.min(free)
    }

    /// Whether a queue of so many bytes has no room for more. An empty one takes any event.
    pub fn is_too_long(&self, bytes: usize, more_bytes: usize) -> bool {
        bytes > 0 && bytes + more_bytes > self.queue_capacity()
    }
}

pub struct Egress {
    pub core: usize,
    placement: Placement,
    /// By slot.
    outputs: Vec<Option<Outbound>>,
    run: PendingRun,
    /// How many arrivals the other cores know this one to have had.
    reported_head: u64,
    pub shared: Shared,
}

/// Bursts in a row, and the interfaces that wanted every event of them. A link or a recorder may,
/// and its share is then one stretch of the receive buffer, which needs no copy.
#[derive(Default)]
struct PendingRun {
    recipients: Vec<InterfaceId>,
    /// Where its frames lie in the caller's input.
    frames: Range<usize>,
    events: u32,
    is_mixed: bool,
    stamp: Option<Stamp>,
}

impl Egress {
    pub fn new(
        core: usize,
        placement: Placement,
        settings: Settings,
        memory: Arc<QueueMemory>,
        counters: Arc<CoreCounters>,
        history: Arc<History>,
    ) -> Self {
        let shared = Shared {
            now: Duration::ZERO,
            time_ns: history.time_ns(Duration::ZERO),
            recorder: Recorder::new(history, core),
            readers: Readers::default(),
            heads: Heads::default(),
            merging: BTreeSet::new(),
            // The control plane's count from 0.
            last_ticket: 1 << 63,
            mark: vec![],
            round: Round::default(),
            spares: Spares::default(),
            digest: Digest::default(),
            matches: Matches::default(),
            backlogs: Backlogs::default(),
            settings,
            counters,
            pool: Pool::new(memory),
            handoff: Handoff::new(placement),
            attention: VecDeque::new(),
            urgent: false,
            notices: vec![],
            evictions: vec![],
        };
        Self { core, placement, outputs: vec![], run: PendingRun::default(), reported_head: 0, shared }
    }

    /// Sends a burst's frames where `deliveries` say.
    #[inline]
    pub fn deliver(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        deliveries: impl Iterator<Item = Delivery>,
        burst: &Burst<'_>,
    ) {
        self.shared.handoff.next_burst();
        self.shared.digest.forget();
        for delivery in deliveries {
            if self.placement.core(delivery.interface) == self.core {
                self.deliver_here(routes, from, delivery, burst);
            } else {
                self.shared.handoff.deliver(from, delivery, burst);
                self.shared.round.add(copy_work(burst.share_bytes(delivery.events)));
            }
        }
    }

    /// Sends the frames of the burst that was last delivered to the interfaces that may want them.
    #[cold]
    pub fn defer(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        deliveries: impl Iterator<Item = Delivery>,
        burst: &Burst<'_>,
    ) {
        for delivery in deliveries {
            if self.placement.core(delivery.interface) == self.core {
                self.defer_here(routes, from, delivery, burst);
            } else {
                self.shared.handoff.defer(from, delivery, burst);
                self.shared.round.add(copy_work(burst.share_bytes(delivery.events)));
            }
        }
    }

    /// The same for the burst at `at` in `input`, except that for those who want all of it, it joins
    /// the pending run. [`flush_run`](Self::flush_run) must follow the last burst of that input, whose
    /// bursts are all mixed or all of one type.
    #[inline]
    pub fn deliver_in_place(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        deliveries: impl Iterator<Item = Delivery> + Clone,
        (input, at): (&[u8], usize),
        burst: &Burst<'_>,
    ) {
        let (placement, core, all) = (self.placement, self.core, burst.all());
        let takes_all =
            |delivery: &Delivery| delivery.events == all && placement.core(delivery.interface) == core;
        let recipients = || deliveries.clone().filter(takes_all).map(|delivery| delivery.interface);
        if !recipients().eq(self.run.recipients.iter().copied()) {
            self.flush_run(routes, from, input);
            self.run.recipients.extend(recipients());
            (self.run.frames.start, self.run.events, self.run.stamp) = (at, 0, burst.stamp());
        }
        (self.run.frames.end, self.run.is_mixed) = (at + burst.frames().len(), burst.is_mixed());
        self.run.events = self.run.events.wrapping_add(burst.len() as u32);
        self.shared.round.add(self.run.recipients.len() * copy_work(burst.frames().len()));
        self.deliver(routes, from, deliveries.filter(|delivery| !takes_all(delivery)), burst);
    }

    /// Gives the pending run's frames to each of its recipients.
    pub fn flush_run(&mut self, routes: &Routes, from: InterfaceId, input: &[u8]) {
        let PendingRun { recipients, frames, events, is_mixed, stamp } = &mut self.run;
        self.shared.digest.forget();
        for recipient in recipients.drain(..) {
            if let Some(Some(output)) = self.outputs.get_mut(self.placement.slot(recipient)) {
                let run =
                    Run { frames: &input[frames.clone()], count: *events, is_tested: true, stamp: *stamp };
                if *is_mixed {
                    output.take_mixed(routes, from, run, &mut self.shared)
                } else {
                    output.take(routes, from, run, &mut self.shared)
                }
            }
        }
    }

    #[inline]
    pub fn deliver_here(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        delivery: Delivery,
        burst: &Burst<'_>,
    ) {
        // An interface that has gone stays in the routes for a while.
        let Some(Some(output)) = self.outputs.get_mut(self.placement.slot(delivery.interface)) else {
            return;
        };
        if !output.is_plain() || burst.is_of_source() || burst.is_mixed() {
            return output.take_burst(routes, from, (burst, delivery.events), true, &mut self.shared);
        }
        for (frames, count) in burst.runs(delivery.events) {
            output.output().push(
                routes,
                || Some(Feeder::new(from, burst.stamp().as_ref())),
                frames,
                count,
                &mut self.shared,
            );
        }
    }

    pub fn defer_here(&mut self, routes: &Routes, from: InterfaceId, delivery: Delivery, burst: &Burst<'_>) {
        self.with_outbound(delivery.interface, |outbound, shared| {
            outbound.take_burst(routes, from, (burst, delivery.events), false, shared);
        });
    }

    pub fn open(&mut self, id: InterfaceId, traffic: Arc<Traffic>) {
        let slot = self.placement.slot(id);
        self.outputs.resize_with(self.outputs.len().max(slot + 1), || None);
        self.outputs[slot] = Some(Outbound::new(Output::new(id, traffic)));
    }

    pub fn remove(&mut self, id: InterfaceId) {
        if let Some(mut outbound) = self.outputs.get_mut(self.placement.slot(id)).and_then(Option::take) {
            outbound.stop_testing(&mut self.shared);
            outbound.output().discard(&mut self.shared);
        }
    }

    #[inline]
    pub fn with_outbound<T>(
        &mut self,
        id: InterfaceId,
        action: impl FnOnce(&mut Outbound, &mut Shared) -> T,
    ) -> Option<T> {
        let outbound = self.outputs.get_mut(self.placement.slot(id))?.as_mut()?;
        Some(action(outbound, &mut self.shared))
    }

    #[inline]
    pub fn with_output(&mut self, id: InterfaceId, action: impl FnOnce(&mut Output, &mut Shared)) {
        self.with_outbound(id, |outbound, shared| action(outbound.output(), shared));
    }

    /// Does something with an interface's side of a numbered link, if it is one.
    pub fn with_link(
        &mut self,
        id: InterfaceId,
        action: impl FnOnce(&mut LinkOutput, &mut Sender, &mut Shared),
    ) {
        self.with_outbound(id, |outbound, shared| {
            outbound.with_link(|link, sender| action(link, sender, shared))
        });
    }

    /// Tells every core how many arrivals this one has had, if those are at least so many more than last time.
    pub fn report_head(&mut self, more: u64) {
        let (epoch, head) = (self.shared.history().epoch().id, self.shared.recorder.head());
        if head - self.reported_head >= more {
            self.reported_head = head;
            self.shared.handoff.report_head(epoch, self.core as u8, head);
        }
    }

    pub fn has_head_to_report(&self) -> bool {
        self.shared.recorder.head() > self.reported_head
    }

    pub fn call_attention(&mut self, id: InterfaceId) {
        self.with_output(id, |output, shared| output.sender_mut().call_attention(shared));
    }

    pub fn poll_attention(&mut self) -> Option<InterfaceId> {
        self.shared.urgent = false;
        let id = self.shared.attention.pop_front()?;
        self.with_output(id, |output, shared| output.sender_mut().attend(shared));
        Some(id)
    }

    pub fn poll_parcel(&mut self, id: InterfaceId) -> Option<Parcel> {
        self.with_outbound(id, |outbound, shared| outbound.output().sender_mut().take_parcel(shared))?
    }

    pub fn is_drained(&self, id: InterfaceId) -> bool {
        self.outputs.get(self.placement.slot(id)).and_then(Option::as_ref).is_none_or(Outbound::is_drained)
    }
}
