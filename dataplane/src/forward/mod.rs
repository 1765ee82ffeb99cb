//! Forwarding, with no I/O and no clock: bytes and commands in, parcels and notices out.
//!
//! - `inbound` takes as much of an interface's bytes as fits into the `round`, and puts the rest in its `stash`.
//! - `framing` cuts them into frames.
//! - `ingress` checks events against their `input` and matches them, a `burst` at a time. Those of `mixed` types are sorted first.
//!   Its `numbering` puts them in a stream, for `recording`. The copies of named `sources` are merged on one core.
//! - `gaps` tells subscribers what an interface has lost.
//! - `egress` takes each to its interfaces: to their `outbound` side, or by `handoff` to their core.
//! - A `recipient` gets each event of a source once, whichever of its `copies` brings it.
//! - A `backlog` holds the events of an interface whose filters are too costly for its `tester`, and `backlogs` take turns.
//! - A `follower` gets positions from its `marker`, and this router's past from a `replay`. `readers` take turns.
//!   Its `remotes` have a `trail` for each other router, which moves with that one's `heads`.
//! - A `link` has trails too, and a queue of `runs` for each stream.
//! - `output` applies the slow-subscriber policy by its queue's `fill`, with `conflate` and `losses`.
//! - `sender` keeps the accounts of the `queue`: its memory, its `pace` and its `boundaries`.
//!
//! `background` is what a round does unasked. Beside them are `heartbeats`, `durable` syncs, and `blocks` and `spares` for buffers.

mod background;
mod backlog;
mod backlogs;
mod blocks;
mod boundaries;
mod burst;
mod conflate;
mod copies;
mod durable;
mod egress;
mod fill;
mod follower;
mod framing;
mod gaps;
mod handoff;
mod heads;
mod heartbeats;
mod inbound;
mod ingress;
mod input;
mod link;
mod losses;
mod marker;
mod mixed;
mod numbering;
mod outbound;
mod output;
mod pace;
mod queue;
mod readers;
mod recipient;
mod recording;
mod remotes;
mod replay;
mod round;
mod runs;
mod sender;
mod sources;
mod spares;
mod stash;
mod tester;
mod trail;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::History;
use tamis_wire::frame::PREAMBLE;
use tamis_wire::message::{GapReason, Loss, Refusal, Reply};

use self::durable::DurableSyncs;
use self::egress::Egress;
pub use self::framing::MAX_FRAME_BYTES;
use self::gaps::Gaps;
use self::handoff::Record;
use self::heartbeats::Heartbeats;
use self::inbound::{Inbound, Parts};
use self::input::Input;
pub use self::queue::{Parcel, QueueMemory};
pub use self::sender::Outlet;
use self::sources::Sources;
use crate::counters::{CoreCounters, Traffic};
use crate::{Command, Ending, Notice, Placement, Role, Routes, Settings};

/// All cores together keep one part in so many of the router's memory in free chunks.
const POOL_SHARE: usize = 16;
const ROUTE_CHANGE: Loss = Loss { reason: GapReason::Route, count: None };

/// One core's interfaces, and the work between their sockets.
pub struct Forwarder {
    placement: Placement,
    /// By slot.
    inputs: Vec<Option<Inbound>>,
    /// Those with a stash, in the order of their turns.
    stashed: VecDeque<InterfaceId>,
    /// Those that are links.
    links: BTreeSet<InterfaceId>,
    matcher: Matcher,
    scratch: Vec<u8>,
    /// An empty buffer for what the core hands to itself.
    own_batch: Vec<u8>,
    egress: Egress,
    heartbeats: Heartbeats,
    sources: Sources,
    syncs: DurableSyncs,
    next_tick: Duration,
}

impl Forwarder {
    /// The forwarder of the core with this number.
    pub fn new(
        core: usize,
        placement: Placement,
        settings: Settings,
        memory: Arc<QueueMemory>,
        counters: Arc<CoreCounters>,
        history: Arc<History>,
    ) -> Self {
        let mut forwarder = Self {
            placement,
            inputs: vec![],
            stashed: VecDeque::new(),
            links: BTreeSet::new(),
            matcher: Matcher::default(),
            scratch: vec![],
            own_batch: vec![],
            egress: Egress::new(core, placement, settings, memory, counters, history),
            heartbeats: Heartbeats::default(),
            sources: Sources::default(),
            syncs: DurableSyncs::default(),
            next_tick: Duration::ZERO,
        };
        forwarder.tune(settings);
        forwarder
    }

    /// Applies new settings from the next event on.
    pub fn tune(&mut self, settings: Settings) {
        self.egress.shared.settings = settings;
        self.egress.shared.pool.set_limit(settings.memory_bytes / POOL_SHARE / self.placement.cores());
    }

    /// Tells the time since its history's epoch began, which holds for the calls that follow.
    pub fn set_time(&mut self, now: Duration) {
        let shared = &mut self.egress.shared;
        (shared.now, shared.time_ns) = (now, shared.history().time_ns(now));
    }

    /// Its core's counters.
    pub fn counters(&self) -> &CoreCounters {
        &self.egress.shared.counters
    }

    /// An interface's counters and account.
    pub fn traffic(&self, id: InterfaceId) -> Option<&Arc<Traffic>> {
        Some(self.input(id)?.traffic())
    }

    /// Gives an interface a way past its queue for long runs of events, or takes that away.
    pub fn set_outlet(&mut self, id: InterfaceId, outlet: Option<Outlet>) {
        self.egress.with_output(id, |output, _| output.sender_mut().set_outlet(outlet));
    }

    /// Forwards the events in the next bytes of an interface's stream, in this round or a later one.
    pub fn handle_bytes(&mut self, routes: &Routes, from: InterfaceId, bytes: &[u8]) {
        let Some((inbound, mut parts)) = self.inbound(routes, from) else { return };
        let had_stash = inbound.has_stash();
        match inbound.handle_bytes(bytes, &mut parts) {
            Ok(()) if inbound.has_stash() && !had_stash => self.stashed.push_back(from),
            Ok(()) => {}
            Err(refusal) => self.cut_off(routes, from, refusal),
        }
        self.settle(routes);
    }

    /// An interface's stream has ended, cleanly or for this cause.
    pub fn handle_end(&mut self, routes: &Routes, from: InterfaceId, cause: Option<String>) {
        if let Some((inbound, _)) = self.inbound(routes, from) {
            inbound.handle_end(cause);
            self.end_if_due(routes, from);
        }
        self.settle(routes);
    }

    /// An interface's host has stopped answering.
    pub fn handle_vanished(&mut self, routes: &Routes, id: InterfaceId, refusal: Refusal) {
        self.cut_off(routes, id, refusal);
        self.settle(routes);
    }

    /// A parcel is back, with this many of its bytes sent. None means that nothing can be sent again.
    pub fn handle_sent(&mut self, routes: &Routes, to: InterfaceId, parcel: Parcel, bytes: Option<usize>) {
        self.egress.with_outbound(to, |outbound, shared| outbound.handle_sent(parcel, bytes, shared));
        self.settle(routes);
    }

    /// An interface has reported that this many of the events sent to it never came. It is believed as far
    /// as that many were sent.
    pub fn handle_lost(&mut self, by: InterfaceId, events: u64) {
        self.egress.with_output(by, |output, shared| {
            let Traffic { flow, drops, .. } = &**output.sender().traffic();
            let credible =
                (flow.events_out.get() + flow.events_in.get()).saturating_sub(drops.datagram.get());
            output.sender().count_drops(|drops| &drops.datagram, events.min(credible), shared);
        });
    }

    /// Has [`poll_attention`](Self::poll_attention) name an interface.
    pub fn call_attention(&mut self, id: InterfaceId) {
        self.egress.call_attention(id);
    }

    /// Takes what another core handed off.
    pub fn handle_handoff(&mut self, routes: &Routes, batch: &[u8]) {
        self.unpack(routes, batch);
        self.settle(routes);
    }

    /// Obeys the control plane.
    pub fn handle_command(&mut self, routes: &Routes, id: InterfaceId, command: Command) {
        let egress = &mut self.egress;
        match command {
            Command::Open(traffic) => self.open(id, traffic),
            Command::Role(role) => self.set_role(routes, id, role),
            Command::Admit(sent_as, type_id) => self.with_input(id, |input| input.admit(sent_as, type_id)),
            Command::Interrupt(type_id) => {
                self.with_gaps(routes, id, |gaps| gaps.announce(type_id, ROUTE_CHANGE))
            }
            Command::Consumed(bytes) => self.with_input(id, |input| input.consumed(bytes)),
            Command::OnSlow(policy) => egress.with_output(id, |it, shared| it.set_policy(policy, shared)),
            Command::Send(frames) => {
                _ = egress.with_outbound(id, |it, shared| it.recipient().send(frames, shared))
            }
            Command::SendShared(frames) => {
                _ = egress.with_outbound(id, |it, shared| it.recipient().send(frames.to_vec(), shared))
            }
            Command::Answer(frames) => {
                _ = egress.with_outbound(id, |it, shared| it.recipient().answer(frames, shared))
            }
            Command::SendAhead(frames) => egress.with_output(id, |it, shared| it.answer(&frames, shared)),
            Command::Values { frames, count, awaits_drain } => {
                egress.with_outbound(id, |it, shared| it.send_values(&frames, count, awaits_drain, shared));
            }
            Command::Watch(heartbeat) => {
                if let Some(input) = self.input(id).filter(|input| !input.has_ended()) {
                    self.heartbeats.watch(id, input.traffic().clone(), heartbeat);
                }
            }
            Command::OfferLane(terms) | Command::DialLane(terms, _) if terms.window.is_some() => {
                self.with_input(id, Input::handle_datagram_lane)
            }
            Command::OfferLane(_) | Command::DialLane(..) | Command::KeepFresh => {}
            Command::Follow(plan) => {
                _ = egress.with_outbound(id, |it, shared| it.follow(routes, *plan, shared))
            }
            Command::Want(wants) => _ = egress.with_outbound(id, |it, _| it.set_wants(wants)),
            Command::Read => _ = egress.with_outbound(id, |it, shared| it.handle_read(routes, shared)),
            Command::Source(stream, home) => self.with_input(id, |input| input.set_source(stream, home)),
            Command::ReportSource(is_shared) => self.report_source(routes, id, is_shared),
            Command::NoPage(ticket, lost) => {
                egress.with_outbound(id, |it, shared| it.handle_no_page(routes, ticket, &lost, shared));
            }
            Command::Announce(types) => {
                let mut parts = self.parts(routes);
                types.into_iter().for_each(|type_id| parts.announce_here(type_id, ROUTE_CHANGE));
            }
            Command::Link(command) => self.handle_link_command(routes, id, *command),
            Command::Store(request) => {
                if self.input(id).is_some_and(|input| !input.has_ended()) {
                    self.syncs.handle_request(id, request);
                }
            }
            Command::StopTesting => _ = egress.with_outbound(id, |it, shared| it.stop_testing(shared)),
            Command::Close => self.stop(routes, id),
            Command::Truncate(goodbye) => {
                egress.with_output(id, |output, shared| output.sender_mut().truncate(goodbye, shared));
            }
            Command::Abort => self.remove(routes, id),
        }
        self.settle(routes);
    }

    /// How many interfaces want attention, unless one of them cannot wait while more is read.
    pub fn patient_interfaces(&self) -> Option<usize> {
        (!self.egress.shared.urgent).then_some(self.egress.shared.attention.len())
    }

    /// The next interface that may have a parcel to send, or whose wishes may have changed.
    pub fn poll_attention(&mut self) -> Option<InterfaceId> {
        self.egress.poll_attention()
    }

    /// An interface's next bytes, unless a parcel of its is still out.
    pub fn poll_parcel(&mut self, id: InterfaceId) -> Option<Parcel> {
        self.egress.poll_parcel(id)
    }

    /// What to tell the control plane.
    pub fn poll_notices(&mut self) -> impl Iterator<Item = (InterfaceId, Notice)> {
        self.egress.shared.notices.drain(..)
    }

    /// What has gathered for another core. The caller swaps it for an empty buffer.
    pub fn handoff_for(&mut self, core: usize) -> &mut Vec<u8> {
        self.egress.shared.handoff.batch_for(core)
    }

    /// Whether more should be read from an interface now.
    pub fn wants_bytes(&self, id: InterfaceId) -> bool {
        self.input(id).is_some_and(Input::wants_bytes)
    }

    /// Whether everything queued for an interface has been sent.
    pub fn is_drained(&self, id: InterfaceId) -> bool {
        self.egress.is_drained(id)
    }

    fn open(&mut self, id: InterfaceId, traffic: Arc<Traffic>) {
        let slot = self.placement.slot(id);
        self.inputs.resize_with(self.inputs.len().max(slot + 1), || None);
        self.inputs[slot] = Some(Inbound::new(id, traffic.clone()));
        self.egress.open(id, traffic);
        self.egress.with_output(id, |output, shared| output.send(&PREAMBLE, shared));
    }

    fn set_role(&mut self, routes: &Routes, id: InterfaceId, role: Role) {
        const FORWARDING: Role = Role::Link { forwarding: true };
        let Some((inbound, parts)) = self.inbound(routes, id) else { return };
        let input = inbound.input_mut();
        if input.has_ended() {
            return;
        }
        let was_forwarding = input.set_role(role) == FORWARDING;
        if was_forwarding != (role == FORWARDING) && !input.link().is_some_and(|link| link.is_numbered()) {
            Gaps::new(input, parts).announce_all(ROUTE_CHANGE);
        }
        if input.is_link() {
            self.egress.with_output(id, |output, _| output.set_link());
        }
    }

    fn report_source(&mut self, routes: &Routes, id: InterfaceId, is_shared: bool) {
        let copy = self.inbound(routes, id).and_then(|(inbound, _)| inbound.input_mut().copy());
        if let Some(reply) =
            copy.map(|copy| Reply::Source { next: copy.stream().next(), repeats: copy.repeats(), is_shared })
        {
            self.egress.with_output(id, |output, shared| output.answer(&reply.to_frame(), shared));
        }
    }

    fn end_if_due(&mut self, routes: &Routes, id: InterfaceId) {
        let Some((inbound, mut parts)) = self.inbound(routes, id) else { return };
        let Some(ending) = inbound.poll_end() else { return };
        if let Ending::Broken(_) = ending {
            inbound.announce_break(&mut parts);
        }
        self.end(routes, id, ending);
    }

    /// Ends an interface whose stream will not be read to its end.
    fn cut_off(&mut self, routes: &Routes, id: InterfaceId, refusal: Refusal) {
        self.with_gaps(routes, id, |gaps| gaps.announce_break());
        self.end(routes, id, Ending::Refused(refusal));
    }

    fn end(&mut self, routes: &Routes, id: InterfaceId, ending: Ending) {
        if self.input(id).is_some_and(|input| !input.has_ended()) {
            self.stop(routes, id);
            self.egress.shared.notices.push((id, Notice::Ended(ending)));
        }
    }

    /// No more events pass to or from the interface.
    fn stop(&mut self, routes: &Routes, id: InterfaceId) {
        self.set_role(routes, id, Role::Stranger);
        if let Some((inbound, mut parts)) = self.inbound(routes, id) {
            inbound.stop(&mut parts);
        }
        self.stashed.retain(|&other| other != id);
        self.links.remove(&id);
        self.heartbeats.forget(id);
        self.syncs.forget(id);
        self.egress.with_outbound(id, |outbound, shared| {
            outbound.stop_testing(shared);
            outbound.output().stop(shared);
        });
    }

    /// Forgets an interface whose connection is over.
    fn remove(&mut self, routes: &Routes, id: InterfaceId) {
        self.stop(routes, id);
        if self.inputs.get_mut(self.placement.slot(id)).and_then(Option::take).is_some() {
            self.egress.remove(id);
            self.egress.shared.notices.push((id, Notice::Gone));
        }
    }

    fn unpack(&mut self, routes: &Routes, batch: &[u8]) {
        self.egress.shared.digest.forget();
        handoff::read(batch, |record| match record {
            Record::Deliver { from, delivery, burst } => {
                self.egress.deliver_here(routes, from, delivery, burst)
            }
            Record::Defer { from, delivery, burst } => self.egress.defer_here(routes, from, delivery, burst),
            Record::Spent { interface, work } => self.egress.with_output(interface, |output, shared| {
                output.sender().count(|flow| &flow.residual_work, work, shared);
            }),
            Record::Stretch { stream, stretch } => {
                let Self { matcher, scratch, egress, sources, .. } = self;
                sources.handle_stretch(stream, stretch, &mut Parts { routes, matcher, scratch, egress });
            }
            Record::Repeats { interface, events } => {
                self.egress.shared.counters.flow.events_repeated.add(events);
                self.with_input(interface, |input| {
                    input.traffic().flow.events_repeated.add(events);
                    input.copy().into_iter().for_each(|copy| copy.add_repeats(events));
                });
            }
            Record::Relay { to, stream, frames } => {
                self.egress.shared.handoff.pass_control(to, stream, frames)
            }
            Record::Control { to, stream, frames } => self.take_control(to, stream, frames),
            Record::Head { origin, core, head } => self.egress.shared.heads.handle_head(origin, core, head),
            Record::Hold { holder, feeder, held } => self.set_held(holder, feeder, held),
            Record::Fetched { to, ticket, run } => {
                self.egress.with_outbound(to, |it, shared| it.take_fetched(routes, ticket, run, shared));
            }
            Record::Page { to, ticket, page } => {
                self.egress.with_outbound(to, |it, shared| it.handle_page(routes, ticket, page, shared));
            }
        });
    }

    /// Control frames have come from the home of the source that an interface publishes, or did.
    fn take_control(&mut self, id: InterfaceId, stream: u32, frames: &[u8]) {
        let mut notice = Notice::LastFrames as fn(_) -> _;
        self.with_input(id, |input| {
            if input.copy().is_some_and(|copy| copy.stream().id() == stream) {
                input.add_backlog(frames.len());
                notice = Notice::Frames;
            }
        });
        self.egress.shared.notices.push((id, notice(frames.to_vec())));
    }

    /// Does what outputs asked for while they were borrowed.
    #[inline]
    fn settle(&mut self, routes: &Routes) {
        loop {
            while let Some((id, refusal)) = self.egress.shared.evictions.pop() {
                self.end(routes, id, Ending::Refused(refusal));
            }
            let core = self.egress.core;
            if self.handoff_for(core).is_empty() {
                return;
            }
            // Taking these may hand this core more.
            let spare = std::mem::take(&mut self.own_batch);
            let mut batch = std::mem::replace(self.handoff_for(core), spare);
            self.unpack(routes, &batch);
            batch.clear();
            self.own_batch = batch;
        }
    }

    #[inline]
    fn input(&self, id: InterfaceId) -> Option<&Input> {
        Some(self.inputs.get(self.placement.slot(id))?.as_ref()?.input())
    }

    #[inline]
    fn inbound<'a>(
        &'a mut self,
        routes: &'a Routes,
        id: InterfaceId,
    ) -> Option<(&'a mut Inbound, Parts<'a>)> {
        let Self { placement, inputs, matcher, scratch, egress, .. } = self;
        Some((inputs.get_mut(placement.slot(id))?.as_mut()?, Parts { routes, matcher, scratch, egress }))
    }

    fn parts<'a>(&'a mut self, routes: &'a Routes) -> Parts<'a> {
        Parts { routes, matcher: &mut self.matcher, scratch: &mut self.scratch, egress: &mut self.egress }
    }

    fn with_input(&mut self, id: InterfaceId, change: impl FnOnce(&mut Input)) {
        if let Some(Some(inbound)) = self.inputs.get_mut(self.placement.slot(id)) {
            change(inbound.input_mut());
            inbound.input().review(&mut self.egress);
        }
    }

    fn with_gaps(&mut self, routes: &Routes, id: InterfaceId, action: impl FnOnce(&mut Gaps<'_>)) {
        if let Some((inbound, parts)) = self.inbound(routes, id) {
            action(&mut Gaps::new(inbound.input_mut(), parts));
        }
    }
}
