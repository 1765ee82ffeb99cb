//! From an interface's frames to the interfaces that want them.

use arrayvec::ArrayVec;
use tamis_index::{Matcher, Table};
use tamis_wire::Event;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::keyed::{Key, no_key};
use tamis_wire::message::history::{Mark, Stamp};
use tamis_wire::message::{Code, GapReason, Loss, Refusal};

use super::burst::Burst;
use super::egress::Egress;
use super::framing::{Limits, MAX_FRAME_BYTES};
use super::gaps::Gaps;
use super::inbound::Parts;
use super::input::Input;
use super::link::Place;
use super::mixed::{BURSTS, Mixed};
use super::numbering::SourceCopy;
use super::recording::Recording;
use super::round::{DELIVERY_WORK, EVENT_WORK, NOTICE_WORK, QUANTUM, copy_work};
use super::spares::Spares;
use crate::counters::{Counter, Flow};
use crate::{Role, Routes, keyed};

/// Room in a request for what is not its filter. The largest type takes 262 KiB.
const REQUEST_SLACK_BYTES: usize = 512 << 10;
const GREETING_BYTES: usize = 16 << 10;

/// One interface's frames on their way through a core.
pub struct Ingress<'a> {
    routes: &'a Routes,
    input: &'a mut Input,
    matcher: &'a mut Matcher,
    scratch: &'a mut Vec<u8>,
    egress: &'a mut Egress,
    /// It stops when the round's work has come to this.
    until: usize,
}

impl<'a> Ingress<'a> {
    #[inline]
    pub fn new(input: &'a mut Input, parts: &'a mut Parts<'_>) -> Self {
        let Parts { routes, matcher, scratch, egress } = parts;
        matcher.meter().set_share(egress.shared.settings.residual_share, &routes.links);
        Self { routes, input, matcher, scratch, egress, until: usize::MAX }
    }

    /// Has it stop after about so much work.
    #[inline]
    pub fn within(self, work: usize) -> Self {
        Self { until: self.egress.shared.round.work().saturating_add(work), ..self }
    }

    #[inline]
    pub fn may_go_on(&self) -> bool {
        !self.input.has_ended() && self.egress.shared.round.work() < self.until
    }

    #[inline]
    pub fn spares(&mut self) -> &mut Spares {
        &mut self.egress.shared.spares
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        let settings = &self.egress.shared.settings;
        let (event_bytes, control_bytes) = match self.input.role() {
            Role::Stranger => (GREETING_BYTES, GREETING_BYTES),
            Role::Client => (settings.event_bytes, settings.filter_bytes + REQUEST_SLACK_BYTES),
            // The router at which an event entered has judged its size.
            Role::Link { .. } => (MAX_FRAME_BYTES, MAX_FRAME_BYTES),
        };
        Limits { event_bytes, control_bytes, is_assured: self.input.is_link() }
    }

    /// Takes the first frame off `bytes`, where it is whole, and all that can go with it.
    pub fn frames(&mut self, bytes: &mut &[u8]) -> Result<(), Refusal> {
        let whole = *bytes;
        let Some(frame) = Frame::split_off(bytes) else { return Ok(()) };
        match frame.header.kind() {
            Kind::LINK if self.input.link().is_some_and(|link| link.is_repeated_heartbeat(frame)) => {
                self.egress.shared.round.add(EVENT_WORK);
            }
            Kind::REQUEST | Kind::REPLY | Kind::LINK => {
                self.input.handle_control_frame(&whole[..frame.header.frame_bytes()]);
                self.egress.shared.round.add(EVENT_WORK + copy_work(frame.body.len()));
            }
            Kind::EVENT | Kind::GAP if self.input.role() == Role::Stranger => {
                return Err(Refusal::new(Code::Protocol, "an event came before the handshake had ended"));
            }
            Kind::EVENT if let Some(place) = self.input.link().and_then(|link| link.place()) => {
                *bytes = whole;
                self.numbered_events(frame.header, place, bytes);
            }
            Kind::EVENT => match self.admitted(frame.header) {
                Some((type_id, table)) => {
                    *bytes = whole;
                    if table.schema().key().is_empty() || self.input.is_link() {
                        self.admitted_events(frame.header, type_id, table, bytes);
                    } else {
                        self.keyed_events(frame, type_id, table, bytes);
                    }
                }
                None => self.unadmitted(frame.header),
            },
            Kind::LEFT if self.input.role() == Role::Client => {
                self.delete(frame, &whole[..frame.header.frame_bytes()])
            }
            Kind::GAP => self.gaps().handle_frame(frame)?,
            Kind::MARK if self.input.copy().is_some() => self.mark(frame)?,
            Kind::MARK if let Some(link) = self.input.link() => link.handle_mark(frame, self.egress)?,
            Kind(kind) => {
                return Err(Refusal::new(Code::Protocol, format!("a frame has the unknown kind {kind}")));
            }
        }
        Ok(())
    }

    /// Forwards the events that start `bytes`, as far as they have their keys, and has their values kept.
    #[inline(never)]
    fn keyed_events(&mut self, first: Frame<'_>, type_id: TypeId, table: &Table, bytes: &mut &[u8]) {
        let (schema, (run, run_count)) =
            (table.schema(), keyed::leading_run(table.schema(), first.header, bytes));
        if let Some(field) = Event::trusted(schema, first.body).missing_key() {
            Frame::split_off(bytes);
            let misfit =
                Event::parse(schema, first.body).err().map(|error| Refusal::new(Code::BadEvent, error));
            return self.reject(first.header, misfit.unwrap_or_else(|| no_key(schema, field)));
        }
        let (mut rest, nth, before) =
            (run, self.input.events_sent() + 1, self.input.traffic().flow.events_in.get());
        self.admitted_events(first.header, type_id, table, &mut rest);
        *bytes = &bytes[run.len() - rest.len()..];
        let count = self.input.traffic().flow.events_in.get() - before;
        let taken = if count == run_count { run } else { keyed::first_frames(run, count) };
        self.input.handle_keyed(nth, taken, self.egress);
    }

    /// Takes a client's delete, whose frame is `whole`. It counts as an event, and only views hear of it.
    #[inline(never)]
    fn delete(&mut self, frame: Frame<'_>, whole: &[u8]) {
        let Some((_, table)) = self.admitted(frame.header) else { return self.unadmitted(frame.header) };
        let quota = self.input.event_quota().filter(|quota| quota.take_events(1) == 0);
        let allowed = quota.map_or(Ok(()), |quota| Err(quota.events_refusal()));
        let allowed = allowed.and_then(|()| Key::parse(table.schema(), frame.body));
        if let Err(refusal) = allowed.and_then(|_| self.input.copy().map_or(Ok(()), SourceCopy::check_jump)) {
            return self.reject(frame.header, refusal);
        }
        self.input.pass_home(1, whole, &mut self.egress.shared);
        self.input.handle_keyed(self.input.events_sent() + 1, whole, self.egress);
        self.count(|flow| &flow.events_in, 1);
        self.egress.shared.round.add(NOTICE_WORK);
    }

    /// Forwards the events that start `bytes`. Under a token's rate that is one burst, or the first is rejected.
    #[inline]
    fn admitted_events(&mut self, first: Header, type_id: TypeId, table: &Table, bytes: &mut &[u8]) {
        let Some(quota) = self.input.event_quota() else {
            self.events((first, type_id, table), None, bytes, usize::MAX);
            return;
        };
        let allowed = quota.take_events(self.egress.shared.settings.burst_events);
        if allowed == 0 {
            Frame::split_off(bytes);
            return self.reject(first, quota.events_refusal());
        }
        let before = self.input.traffic().flow.events_in.get();
        self.events((first, type_id, table), None, bytes, allowed);
        quota.add_events(allowed as u64 - (self.input.traffic().flow.events_in.get() - before));
    }

    /// Forwards the event that starts `bytes`, and those of its type that follow it, a burst at a time. With a
    /// `limit` on their number, it is only one burst. A link may have `given` the first its stamp. Returns how
    /// many frames it took.
    fn events(
        &mut self,
        (first, type_id, table): (Header, TypeId, &Table),
        given: Option<Stamp>,
        bytes: &mut &[u8],
        limit: usize,
    ) -> u32 {
        if self.input.copy().is_some() {
            self.source_events(first, table, bytes, limit);
            return 0;
        }
        if limit == usize::MAX
            && Mixed::begins(first, bytes)
            && let taken @ 1.. = self.mixed_events(type_id, given, bytes)
        {
            return taken;
        }
        let (input, schema) = (*bytes, &**table.schema());
        let (max_bytes, max_events) =
            (self.limits().event_bytes, self.egress.shared.settings.burst_events.min(limit));
        let until = if limit == usize::MAX { self.until } else { 0 };
        let shared = &mut self.egress.shared;
        let track = self.input.track(type_id, &mut shared.recorder);
        let stamp = track.map(|track| shared.recorder.stamp(track, shared.time_ns)).or(given);
        let mut recording = Recording::new(track.zip(stamp), (type_id, table.schema()), input);
        let (mut events, mut rest, mut template) = (ArrayVec::new(), input, None);
        let misfit = loop {
            let (at, mut misfit) = (input.len() - rest.len(), None);
            let mut burst =
                Burst::at(rest).stamped(stamp.map(|stamp| stamp.after(recording.events().into())));
            let is_alike = template
                .as_ref()
                .is_some_and(|it| burst.gather_alike((schema, it), max_events, &mut events, &mut rest));
            if !is_alike {
                misfit = burst.gather(schema, first, max_bytes, max_events, &mut events, &mut rest);
                // One that has failed is not made again, or events that only look alike would pay for both ways.
                template = (at == 0).then(|| burst.template(schema, rest)).flatten();
            }
            if events.is_empty() {
                break misfit;
            }
            self.forward((first, type_id, table), (input, at), &burst, &events);
            recording.add(&burst, &mut self.egress.shared);
            if misfit.is_some() || events.len() < max_events || self.egress.shared.round.work() >= until {
                break misfit;
            }
        };
        *bytes = &input[input.len() - rest.len()..];
        self.egress.flush_run(self.routes, self.input.id(), input);
        recording.flush(&mut self.egress.shared);
        let Some(error) = misfit else { return recording.events() };
        self.reject(first, Refusal::new(Code::BadEvent, error));
        recording.events() + 1
    }

    /// Matches a burst that lies `at` a place in `input`, and gives it to the interfaces that want it.
    #[inline]
    fn forward(
        &mut self,
        (first, type_id, table): (Header, TypeId, &Table),
        (input, at): (&[u8], usize),
        burst: &Burst<'_>,
        events: &[Event<'_>],
    ) {
        let (from, echo) = (self.input.id(), !self.input.is_link());
        let found = self.matcher.route(table, events).len();
        let (deliveries, deferred) = (self.matcher.deliveries().iter().copied(), self.matcher.deferred());
        let deliveries = deliveries.filter(|delivery| echo || delivery.interface != from);
        let wanted = deliveries.clone().fold(0, |wanted, delivery| wanted | delivery.events);
        let wanted = deferred.iter().fold(wanted, |wanted, delivery| wanted | delivery.events);
        if type_id == first.type_id() {
            self.egress.deliver_in_place(self.routes, from, deliveries, (input, at), burst);
            if !deferred.is_empty() {
                self.egress.defer(self.routes, from, deferred.iter().copied(), burst);
            }
        } else if wanted != 0 {
            let burst = burst.retagged(type_id, self.scratch);
            self.egress.deliver(self.routes, from, deliveries, &burst);
            self.egress.defer(self.routes, from, deferred.iter().copied(), &burst);
        }
        self.count(|flow| &flow.events_in, events.len() as u64);
        self.count(|flow| &flow.events_unwanted, (burst.all() & !wanted).count_ones().into());
        self.input.handle_events();
        self.egress.shared.round.add(events.len() * EVENT_WORK + self.matcher.work() + found * DELIVERY_WORK);
    }

    /// The same for events of several types, the first of this one. It stops before any that needs more than that.
    #[inline(never)]
    fn mixed_events(&mut self, type_id: TypeId, given: Option<Stamp>, bytes: &mut &[u8]) -> u32 {
        let (input, from, echo) = (*bytes, self.input.id(), !self.input.is_link());
        let track = self.input.track(type_id, &mut self.egress.shared.recorder);
        let burst_events = self.egress.shared.settings.burst_events;
        let (mut mixed, mut most, mut taken) = (Mixed::new(), burst_events, 0);
        while self.gather_mixed(&mut mixed, bytes, most) {
            let (shared, count) = (&self.egress.shared, mixed.len() as u32);
            let given = given.map(|stamp| stamp.after(taken.into()));
            let stamp = track.map(|track| shared.recorder.stamp(track, shared.time_ns)).or(given);
            let outcome =
                mixed.forward((from, echo), stamp, (input, input.len() - bytes.len()), &mut self.parts());
            if let Some((track, stamp)) = track.zip(stamp) {
                self.egress.shared.record(track, &mixed.types(), stamp, count, mixed.frames());
            }
            (*bytes, taken) = (&bytes[mixed.frames().len()..], taken + count);
            self.count(|flow| &flow.events_in, count.into());
            self.count(|flow| &flow.events_unwanted, outcome.unwanted.into());
            self.input.handle_events();
            // Where matching is costly, a stretch stays as short as a burst, so that others get their turns.
            most = if outcome.matching_work < QUANTUM { 2 * most } else { most / 2 }
                .clamp(burst_events, BURSTS * burst_events);
            if !self.may_go_on() {
                break;
            }
        }
        self.egress.flush_run(self.routes, from, input);
        taken
    }

    /// Makes `mixed` the good events that start `bytes`, up to `most`. Returns whether they are of several types.
    #[inline]
    fn gather_mixed<'m>(&self, mixed: &mut Mixed<'m>, bytes: &'m [u8], most: usize) -> bool
    where
        'a: 'm,
    {
        let is_plain =
            |(_, table): &(TypeId, &Table)| table.schema().key().is_empty() || self.input.is_link();
        mixed.gather(bytes, most, self.limits().event_bytes, |header| self.admitted(header).filter(is_plain));
        if mixed.is_mixed() {
            mixed.check();
        }
        mixed.is_mixed()
    }

    /// Takes the event that starts `bytes`, and perhaps more, at this place on a numbered link.
    fn numbered_events(&mut self, first: Header, place: Place, bytes: &mut &[u8]) {
        let taken = match (place, self.admitted(first)) {
            (Place::Live(stamp), Some((type_id, table))) => {
                self.events((first, type_id, table), Some(stamp), bytes, usize::MAX)
            }
            (Place::Fetched(stamp, to, ticket), Some((type_id, table))) => {
                let taken = self.parts().pass_fetched((stamp, to, ticket), (first, type_id, table), bytes);
                self.count(|flow| &flow.events_in, taken.into());
                taken
            }
            _ => {
                Frame::split_off(bytes);
                self.egress.shared.round.add(EVENT_WORK);
                1
            }
        };
        self.input.link().into_iter().for_each(|link| link.advance(&place, taken));
    }

    /// Checks one burst of a source's events, and passes it to the source's home.
    #[inline(never)]
    fn source_events(&mut self, first: Header, table: &Table, bytes: &mut &[u8], limit: usize) {
        if let Some(Err(refusal)) = self.input.copy().map(|copy| copy.check_jump()) {
            Frame::split_off(bytes);
            return self.reject(first, refusal);
        }
        let (max_bytes, max_events) =
            (self.limits().event_bytes, self.egress.shared.settings.burst_events.min(limit));
        if limit == usize::MAX && Mixed::begins(first, bytes) {
            let mut mixed = Mixed::new();
            if self.gather_mixed(&mut mixed, bytes, BURSTS * max_events) {
                self.input.pass_home(mixed.len() as u64, mixed.frames(), &mut self.egress.shared);
                self.count(|flow| &flow.events_in, mixed.len() as u64);
                *bytes = &bytes[mixed.frames().len()..];
                return;
            }
        }
        let (mut burst, mut events, mut rest) = (Burst::at(bytes), ArrayVec::new(), *bytes);
        let misfit = burst.gather(table.schema(), first, max_bytes, max_events, &mut events, &mut rest);
        *bytes = &bytes[bytes.len() - rest.len()..];
        if !events.is_empty() {
            self.input.pass_home(events.len() as u64, burst.frames(), &mut self.egress.shared);
            self.count(|flow| &flow.events_in, events.len() as u64);
        }
        if let Some(error) = misfit {
            self.reject(first, Refusal::new(Code::BadEvent, error));
        }
    }

    fn mark(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        self.egress.shared.round.add(EVENT_WORK);
        let (number, empty) = match (frame.decode(), self.input.copy()) {
            (Ok(Mark::Number(number)), _) => (number, None),
            (Ok(Mark::Resent(number)), Some(copy)) => {
                copy.believe(number);
                (number, None)
            }
            (Ok(Mark::EmptyUntil(number)), Some(copy)) => (number, copy.empty_until(number)),
            _ => {
                return Err(Refusal::new(
                    Code::Protocol,
                    "a publisher's mark is no `Number`, `Resent` or `EmptyUntil`",
                ));
            }
        };
        if let Some(count) = empty {
            self.input.pass_home(count, &[], &mut self.egress.shared);
        }
        self.input.copy().into_iter().for_each(|copy| copy.set_number(number));
        Ok(())
    }

    fn admitted(&self, header: Header) -> Option<(TypeId, &'a Table)> {
        self.input.admitted_table(header, self.routes)
    }

    fn unadmitted(&mut self, header: Header) {
        if self.input.is_link() {
            // Subscribers were told when the link stopped forwarding, and are again when it starts.
            self.input.traffic().drops.route.add(1);
            self.egress.shared.round.add(EVENT_WORK);
            self.egress.shared.counters.drops.route.add(1);
        } else {
            let message = format!("type {} is not advertised on this connection", header.type_id().0);
            self.reject(header, Refusal::new(Code::Denied, message));
        }
    }

    fn gaps(&mut self) -> Gaps<'_> {
        let Self { routes, input, matcher, scratch, egress, .. } = self;
        Gaps::new(input, Parts { routes, matcher, scratch, egress })
    }

    fn parts(&mut self) -> Parts<'_> {
        Parts { routes: self.routes, matcher: self.matcher, scratch: self.scratch, egress: self.egress }
    }

    /// An event for which there is no memory is rejected. A request cannot be answered without being read.
    pub fn unaffordable(&mut self, header: Header, refusal: Refusal) -> Result<(), Refusal> {
        if header.kind() != Kind::EVENT || self.input.role() != Role::Client {
            return Err(refusal);
        }
        self.reject(header, refusal);
        Ok(())
    }

    /// A client that outlives a lowered limit loses the event; anything else is beyond repair.
    pub fn oversized(&mut self, header: Header) -> Result<(), Refusal> {
        let (bytes, limits) = (header.body_bytes(), self.limits());
        if header.kind() != Kind::EVENT || self.input.role() != Role::Client {
            let cause = match self.input.role() {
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
        self.egress.shared.round.add(NOTICE_WORK);
        self.input.copy().into_iter().for_each(|copy| copy.pass_over(1));
        if !self.input.is_link() {
            self.input.tell_publisher(refusal, 0, self.egress);
        } else if let Some((type_id, _)) = self.admitted(header) {
            // Its publisher believes it delivered.
            self.gaps().announce(type_id, Loss { reason: GapReason::Route, count: None });
        }
    }

    #[inline]
    fn count(&self, counter: impl Fn(&Flow) -> &Counter, amount: u64) {
        counter(&self.input.traffic().flow).add(amount);
        counter(&self.egress.shared.counters.flow).add(amount);
    }
}
