//! Forwarding, with no I/O and no clock: bytes and commands in, parcels and notices out.
//!
//! - `framing` cuts an interface's bytes into frames.
//! - `ingress` checks events and matches them, a `burst` at a time.
//! - `egress` takes each to its interfaces: to their `output`, or by `handoff` to their core.
//! - `output` applies the slow-subscriber policy, with `conflate`, in front of a `queue`.

mod burst;
mod conflate;
mod egress;
mod framing;
mod handoff;
mod ingress;
mod output;
mod queue;

use std::sync::Arc;

use tamis_index::{InterfaceId, Matcher};
use tamis_wire::frame::{PREAMBLE, TypeId};
use tamis_wire::message::{GapReason, Loss};

use self::egress::Egress;
pub use self::framing::MAX_FRAME_BYTES;
use self::framing::{Piece, Reassembly, Spares};
use self::handoff::Record;
use self::ingress::{Ingress, Input};
pub use self::output::Outlet;
pub use self::queue::{Parcel, QueueMemory};
use crate::counters::CoreCounters;
use crate::{Command, Ending, Notice, Placement, Role, Routes, Settings};

/// One core's interfaces, and the work between their sockets.
pub struct Forwarder {
    placement: Placement,
    /// By slot.
    inputs: Vec<Option<(Reassembly, Input)>>,
    spares: Spares,
    matcher: Matcher,
    scratch: Vec<u8>,
    egress: Egress,
}

impl Forwarder {
    /// The forwarder of the core with this number.
    pub fn new(
        core: usize,
        placement: Placement,
        settings: Settings,
        memory: Arc<QueueMemory>,
        counters: Arc<CoreCounters>,
    ) -> Self {
        let egress = Egress::new(core, placement, settings, memory, counters);
        Self {
            placement,
            inputs: vec![],
            spares: Spares::default(),
            matcher: Matcher::default(),
            scratch: vec![],
            egress,
        }
    }

    /// Applies new settings from the next event on.
    pub fn tune(&mut self, settings: Settings) {
        self.egress.shared.settings = settings;
    }

    /// Its core's counters.
    pub fn counters(&self) -> &CoreCounters {
        &self.egress.shared.counters
    }

    /// Gives an interface a way past its queue for long runs of events, or takes that away.
    pub fn set_outlet(&mut self, id: InterfaceId, outlet: Option<Outlet>) {
        self.egress.with_output(id, |output, _| output.outlet = outlet);
    }

    /// Forwards the events in the next bytes of an interface's stream.
    pub fn handle_bytes(&mut self, routes: &Routes, from: InterfaceId, mut bytes: &[u8]) {
        let Some((mut ingress, reassembly, spares)) = self.ingress(routes, from) else { return };
        ingress.count(|flow| &flow.bytes_in, bytes.len() as u64);
        let mut outcome = Ok(());
        while outcome.is_ok() && !bytes.is_empty() && !ingress.input.ended {
            outcome = reassembly.next(&mut bytes, ingress.limits(), spares).and_then(|piece| match piece {
                Piece::Nothing => Ok(()),
                Piece::Oversized(header) => ingress.oversized(header),
                Piece::Completed(mut frame) => ingress.frames(&mut frame),
                Piece::InPlace => ingress.frames(&mut bytes),
            });
            reassembly.recycle(spares);
        }
        ingress.pass_on_control();
        if let Err(refusal) = outcome {
            self.end(routes, from, Ending::Refused(refusal));
        }
        self.settle(routes);
    }

    /// An interface's stream has ended, cleanly or for this cause.
    pub fn handle_end(&mut self, routes: &Routes, from: InterfaceId, cause: Option<String>) {
        let Some(Some((reassembly, _))) = self.inputs.get(self.placement.slot(from)) else { return };
        let cause =
            cause.or_else(|| reassembly.is_inside_frame().then(|| "it closed inside a frame".to_owned()));
        self.end(routes, from, cause.map_or(Ending::Closed, Ending::Broken));
        self.settle(routes);
    }

    /// A parcel is back, with this many of its bytes sent. None means that nothing can be sent again.
    pub fn handle_sent(&mut self, routes: &Routes, to: InterfaceId, parcel: Parcel, bytes: Option<usize>) {
        self.egress.with_output(to, |output, shared| output.sent(parcel, bytes, shared));
        self.settle(routes);
    }

    /// An interface has reported that this many of the events sent to it never came.
    pub fn handle_lost(&mut self, by: InterfaceId, events: u64) {
        self.egress
            .with_output(by, |output, shared| output.count_drops(|drops| &drops.datagram, events, shared));
    }

    /// Has [`poll_attention`](Self::poll_attention) name an interface.
    pub fn call_attention(&mut self, id: InterfaceId) {
        self.egress.with_output(id, |output, shared| output.call_attention(shared));
    }

    /// Takes what another core handed off.
    pub fn handle_handoff(&mut self, routes: &Routes, batch: &[u8]) {
        self.unpack(routes, batch);
        self.settle(routes);
    }

    /// Obeys the control plane.
    pub fn handle_command(&mut self, routes: &Routes, id: InterfaceId, command: Command) {
        match command {
            Command::Open(traffic) => {
                let slot = self.placement.slot(id);
                self.inputs.resize_with(self.inputs.len().max(slot + 1), || None);
                self.inputs[slot] = Some((Reassembly::default(), Input::new(id, traffic.clone())));
                self.egress.open(id, traffic);
                self.egress.with_output(id, |output, shared| output.send(&PREAMBLE, shared));
            }
            Command::Role(role) => self.set_role(routes, id, role),
            Command::Admit(sent_as, type_id) => self.with_input(id, |input| input.admit(sent_as, type_id)),
            Command::Interrupt(type_id) => self.interrupt(routes, id, type_id),
            Command::Consumed(bytes) => self.with_input(id, |input| input.consumed(bytes)),
            Command::OnSlow(policy) => {
                self.egress.with_output(id, |output, shared| output.set_policy(policy, shared))
            }
            Command::Send(frames) => {
                self.egress.with_output(id, |output, shared| output.send(&frames, shared))
            }
            Command::OfferLane(_) => {}
            Command::Close => self.stop(routes, id),
            Command::Abort => self.remove(routes, id),
        }
        self.settle(routes);
    }

    /// Forgets an interface whose connection is over.
    pub fn remove(&mut self, routes: &Routes, id: InterfaceId) {
        self.stop(routes, id);
        if self.inputs.get_mut(self.placement.slot(id)).and_then(Option::take).is_some() {
            self.egress.remove(id);
            self.egress.shared.notices.push((id, Notice::Gone));
        }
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
        matches!(self.inputs.get(self.placement.slot(id)), Some(Some((_, input))) if input.wants_bytes())
    }

    /// Whether everything queued for an interface has been sent.
    pub fn is_drained(&self, id: InterfaceId) -> bool {
        self.egress.is_drained(id)
    }

    fn with_input(&mut self, id: InterfaceId, change: impl FnOnce(&mut Input)) {
        if let Some(Some((_, input))) = self.inputs.get_mut(self.placement.slot(id)) {
            change(input);
            input.review(&mut self.egress);
        }
    }

    fn set_role(&mut self, routes: &Routes, id: InterfaceId, role: Role) {
        const FORWARDING: Role = Role::Link { forwarding: true };
        let Some(Some((_, input))) = self.inputs.get_mut(self.placement.slot(id)) else { return };
        if input.ended || (std::mem::replace(&mut input.role, role) == FORWARDING) == (role == FORWARDING) {
            return;
        }
        let types = input.admitted_types();
        types.into_iter().for_each(|type_id| self.interrupt(routes, id, type_id));
    }

    fn ingress<'a>(
        &'a mut self,
        routes: &'a Routes,
        id: InterfaceId,
    ) -> Option<(Ingress<'a>, &'a mut Reassembly, &'a mut Spares)> {
        let Self { placement, inputs, spares, matcher, scratch, egress } = self;
        let (reassembly, input) = inputs.get_mut(placement.slot(id))?.as_mut()?;
        Some((Ingress { routes, input, matcher, scratch, egress }, reassembly, spares))
    }

    fn interrupt(&mut self, routes: &Routes, id: InterfaceId, type_id: TypeId) {
        if let Some((mut ingress, ..)) = self.ingress(routes, id) {
            ingress.announce(type_id, Loss { reason: GapReason::Route, count: None });
        }
    }

    fn end(&mut self, routes: &Routes, id: InterfaceId, ending: Ending) {
        if matches!(self.inputs.get(self.placement.slot(id)), Some(Some((_, input))) if !input.ended) {
            self.stop(routes, id);
            self.egress.shared.notices.push((id, Notice::Ended(ending)));
        }
    }

    /// No more events pass to or from the interface.
    fn stop(&mut self, routes: &Routes, id: InterfaceId) {
        self.set_role(routes, id, Role::Stranger);
        self.with_input(id, |input| input.ended = true);
        self.egress.with_output(id, |output, shared| output.stop(shared));
    }

    fn unpack(&mut self, routes: &Routes, batch: &[u8]) {
        handoff::read(batch, |record| match record {
            Record::Deliver { from, delivery, burst } => {
                self.egress.deliver_here(routes, from, delivery, burst)
            }
            Record::Hold { holder, publisher, held } => {
                self.with_input(publisher, |input| input.set_held(holder, held))
            }
        });
    }

    /// Does what outputs asked for while they were borrowed.
    fn settle(&mut self, routes: &Routes) {
        while let Some((id, refusal)) = self.egress.shared.evictions.pop() {
            self.end(routes, id, Ending::Refused(refusal));
        }
        let core = self.egress.core;
        if !self.handoff_for(core).is_empty() {
            let mut holds = std::mem::take(self.handoff_for(core));
            self.unpack(routes, &holds);
            holds.clear();
            *self.handoff_for(core) = holds;
        }
    }
}
