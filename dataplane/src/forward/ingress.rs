//! From an interface's frames to the interfaces that want them.

use std::sync::Arc;

use arrayvec::ArrayVec;
use foldhash::HashMap;
use tamis_index::{InterfaceId, Matcher, Table};
use tamis_wire::Event;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::{Code, GapReason, Loss, Refusal, Reply};

use super::burst::Burst;
use super::egress::Egress;
use super::framing::{Limits, MAX_FRAME_BYTES};
use crate::counters::{Counter, Flow, Traffic};
use crate::{Notice, Role, Routes};

/// An interface is not read while the control plane has this much of its requests still to do.
const CONTROL_BACKLOG_BYTES: usize = 256 << 10;
/// Room in a request for what is not its filter. The largest type takes 262 KiB.
const REQUEST_SLACK_BYTES: usize = 512 << 10;
const GREETING_BYTES: usize = 16 << 10;

/// The receiving side of an interface.
pub struct Input {
    id: InterfaceId,
    pub role: Role,
    pub ended: bool,
    /// The types that it may publish, by the id under which it sends them.
    admitted: HashMap<TypeId, TypeId>,
    lost_events: u64,
    control: Vec<u8>,
    control_backlog_bytes: usize,
    /// The `block` subscribers that hold it back.
    holders: Vec<InterfaceId>,
    traffic: Arc<Traffic>,
}

impl Input {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        Self {
            id,
            role: Role::Stranger,
            ended: false,
            admitted: HashMap::default(),
            lost_events: 0,
            control: vec![],
            control_backlog_bytes: 0,
            holders: vec![],
            traffic,
        }
    }

    pub fn admit(&mut self, sent_as: TypeId, type_id: Option<TypeId>) {
        match type_id {
            Some(type_id) => self.admitted.insert(sent_as, type_id),
            None => self.admitted.remove(&sent_as),
        };
    }

    pub fn admitted_types(&self) -> Vec<TypeId> {
        let mut types: Vec<TypeId> = self.admitted.values().copied().collect();
        types.sort_unstable();
        types
    }

    pub fn consumed(&mut self, bytes: usize) {
        self.control_backlog_bytes = self.control_backlog_bytes.saturating_sub(bytes);
    }

    pub fn set_held(&mut self, holder: InterfaceId, held: bool) {
        self.holders.retain(|&other| other != holder);
        self.holders.extend(held.then_some(holder));
    }

    /// An ended interface is still read, and ignored: closing over unread bytes would reset the
    /// connection, and the other side might never see why it ended.
    pub fn wants_bytes(&self) -> bool {
        self.ended || (self.holders.is_empty() && self.control_backlog_bytes < CONTROL_BACKLOG_BYTES)
    }

    /// Draws the core's attention if reading should stop or resume.
    pub fn review(&self, egress: &mut Egress) {
        let paused = u64::from(!self.wants_bytes());
        if paused != self.traffic.paused.get() {
            self.traffic.paused.set(paused);
            egress.shared.urgent = true;
            egress.with_output(self.id, |output, shared| output.call_attention(shared));
        }
    }

    fn is_link(&self) -> bool {
        matches!(self.role, Role::Link { .. })
    }
}

/// One interface's frames on their way through a core.
pub struct Ingress<'a> {
    pub routes: &'a Routes,
    pub input: &'a mut Input,
    pub matcher: &'a mut Matcher,
    pub scratch: &'a mut Vec<u8>,
    pub egress: &'a mut Egress,
}

impl Ingress<'_> {
    pub fn limits(&self) -> Limits {
        let settings = &self.egress.shared.settings;
        let (event_bytes, control_bytes) = match self.input.role {
            Role::Stranger => (GREETING_BYTES, GREETING_BYTES),
            Role::Client => (settings.event_bytes, settings.filter_bytes + REQUEST_SLACK_BYTES),
            // The router at which an event entered has judged its size.
            Role::Link { .. } => (MAX_FRAME_BYTES, MAX_FRAME_BYTES),
        };
        Limits { event_bytes, control_bytes }
    }

    /// Takes the first frame off `bytes`, where it is whole, and all that can go with it.
    pub fn frames(&mut self, bytes: &mut &[u8]) -> Result<(), Refusal> {
        let whole = *bytes;
        let Some(frame) = Frame::split_off(bytes) else { return Ok(()) };
        match frame.header.kind() {
            Kind::REQUEST | Kind::REPLY | Kind::LINK => {
                self.input.control.extend_from_slice(&whole[..frame.header.frame_bytes()]);
            }
            Kind::EVENT | Kind::GAP if self.input.role == Role::Stranger => {
                return Err(Refusal::new(Code::Protocol, "an event came before the handshake had ended"));
            }
            Kind::EVENT => match self.admitted(frame.header) {
                Some((type_id, table)) => {
                    *bytes = whole;
                    self.events(frame.header, type_id, table, bytes);
                }
                None => self.unadmitted(frame.header),
            },
            Kind::GAP => self.gap(frame)?,
            Kind(kind) => {
                return Err(Refusal::new(Code::Protocol, format!("a frame has the unknown kind {kind}")));
            }
        }
        Ok(())
    }

    /// Forwards the event that starts `bytes`, and those of its type that follow it, a burst at a time.
    fn events(&mut self, first: Header, type_id: TypeId, table: &Table, bytes: &mut &[u8]) {
        let (input, schema) = (*bytes, &**table.schema());
        let (max_bytes, max_events) = (self.limits().event_bytes, self.egress.shared.settings.burst_events);
        let (from, echo) = (self.input.id, !self.input.is_link());
        let (mut events, mut rest) = (ArrayVec::new(), input);
        let misfit = loop {
            let (at, mut burst) = (input.len() - rest.len(), Burst::at(rest));
            let misfit = burst.gather(schema, first, max_bytes, max_events, &mut events, &mut rest);
            if events.is_empty() {
                break misfit;
            }
            let deliveries = self.matcher.route(table, &events).iter().copied();
            let deliveries = deliveries.filter(|delivery| echo || delivery.interface != from);
            let wanted = deliveries.clone().fold(0, |wanted, delivery| wanted | delivery.events);
            if type_id == first.type_id() {
                self.egress.deliver_in_place(self.routes, from, deliveries, (input, at), &burst);
            } else if wanted != 0 {
                self.egress.deliver(self.routes, from, deliveries, &burst.retagged(type_id, self.scratch));
            }
            self.count(|flow| &flow.events_in, events.len() as u64);
            self.count(|flow| &flow.events_unwanted, (burst.all() & !wanted).count_ones().into());
            if misfit.is_some() || events.len() < max_events {
                break misfit;
            }
        };
        *bytes = &input[input.len() - rest.len()..];
        self.egress.flush_run(self.routes, from, input);
        if let Some(error) = misfit {
            self.reject(first, Refusal::new(Code::BadEvent, error));
        }
    }

    fn admitted<'r>(&self, header: Header) -> Option<(TypeId, &'r Table)>
    where
        Self: 'r,
    {
        let type_id = self.input.admitted.get(&header.type_id()).copied();
        let type_id = type_id.filter(|_| self.input.role != Role::Link { forwarding: false })?;
        Some((type_id, self.routes.filters.table(type_id)?))
    }

    fn unadmitted(&mut self, header: Header) {
        if self.input.is_link() {
            // Subscribers were told when the link stopped forwarding, and are again when it starts.
            self.input.traffic.drops.route.add(1);
            self.egress.shared.counters.drops.route.add(1);
        } else {
            let message = format!("type {} is not advertised on this connection", header.type_id().0);
            self.reject(header, Refusal::new(Code::Denied, message));
        }
    }

    fn gap(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let loss: Loss =
            frame.decode().map_err(|error| Refusal::new(Code::Protocol, format!("a gap: {error}")))?;
        if frame.header.type_id() == TypeId::ANY && self.input.role == Role::Client {
            self.lost_datagrams(loss.count.unwrap_or(0));
        } else if let Some((type_id, _)) = self.admitted(frame.header) {
            // What a link lost is not what each subscriber beyond it lost.
            self.announce(
                type_id,
                Loss { count: loss.count.filter(|_| loss.reason == GapReason::Source), ..loss },
            );
        }
        Ok(())
    }

    /// Nobody knows which types they were of, or who would have wanted them.
    fn lost_datagrams(&mut self, events: u64) {
        self.tell_publisher(
            Refusal::new(Code::Lost, format!("{events} events were in datagrams that never arrived")),
            1,
        );
        self.input.lost_events = self.input.lost_events.wrapping_add(events);
        self.input.traffic.drops.datagram.add(events);
        self.egress.shared.counters.drops.datagram.add(events);
        for type_id in self.input.admitted_types() {
            self.announce(type_id, Loss { reason: GapReason::Datagram, count: None });
        }
    }

    /// The refusal is of the event that is `ahead` of the last one counted.
    fn tell_publisher(&mut self, refusal: Refusal, ahead: u64) {
        let flow = &self.input.traffic.flow;
        let nth =
            (flow.events_in.get() + flow.events_rejected.get() + ahead).wrapping_add(self.input.lost_events);
        let mut frame = vec![];
        Reply::Rejected { nth, refusal }.put_frame(&mut frame);
        self.egress.with_output(self.input.id, |output, shared| output.send(&frame, shared));
    }

    /// Tells everyone who has an interest in a type that events from this interface are missing.
    pub fn announce(&mut self, type_id: TypeId, loss: Loss) {
        let Some(audience) = self.routes.audiences.table(type_id) else { return };
        let deliveries = self.matcher.route(audience, &[Event::trusted(audience.schema(), &[])]);
        self.scratch.clear();
        loss.put_frame(type_id, self.scratch);
        let (from, echo) = (self.input.id, self.input.role == Role::Client);
        let deliveries = deliveries.iter().copied().filter(|delivery| echo || delivery.interface != from);
        self.egress.deliver(self.routes, from, deliveries, &Burst::of(self.scratch));
    }

    /// A client that outlives a lowered limit loses the event; anything else is beyond repair.
    pub fn oversized(&mut self, header: Header) -> Result<(), Refusal> {
        let (bytes, limits) = (header.body_bytes(), self.limits());
        if header.kind() != Kind::EVENT || self.input.role != Role::Client {
            let cause = match self.input.role {
                Role::Stranger => " until the handshake has ended",
                Role::Client => ", which follows from `limit.filter_bytes`",
                Role::Link { .. } => "",
            };
            let message =
                format!("a frame claims {bytes} bytes, and the limit is {}{cause}", limits.control_bytes);
            return Err(Refusal::new(Code::Limit, message));
        }
        let message =
            format!("an event has {bytes} bytes, and `limit.event_bytes` is {}", limits.event_bytes);
        if bytes > MAX_FRAME_BYTES {
            return Err(Refusal::new(Code::Limit, message));
        }
        self.reject(header, Refusal::new(Code::Limit, message));
        Ok(())
    }

    #[cold]
    fn reject(&mut self, header: Header, refusal: Refusal) {
        self.count(|flow| &flow.events_rejected, 1);
        if !self.input.is_link() {
            self.tell_publisher(refusal, 0);
        } else if let Some((type_id, _)) = self.admitted(header) {
            // Its publisher believes it delivered.
            self.announce(type_id, Loss { reason: GapReason::Route, count: None });
        }
    }

    pub fn pass_on_control(&mut self) {
        if !self.input.control.is_empty() {
            let frames = std::mem::take(&mut self.input.control);
            self.input.control_backlog_bytes += frames.len();
            self.egress.shared.notices.push((self.input.id, Notice::Frames(frames)));
            self.input.review(self.egress);
        }
    }

    #[inline]
    pub fn count(&self, counter: impl Fn(&Flow) -> &Counter, amount: u64) {
        counter(&self.input.traffic.flow).add(amount);
        counter(&self.egress.shared.counters.flow).add(amount);
    }
}
