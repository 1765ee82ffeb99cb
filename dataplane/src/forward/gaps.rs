//! From an interface's losses to the subscribers who must hear of them.

use tamis_wire::frame::{Frame, TypeId};
use tamis_wire::message::{Code, GapReason, Loss, Refusal};

use super::inbound::Parts;
use super::input::Input;
use super::round::NOTICE_WORK;
use crate::Role;

/// One interface's gaps on their way through a core.
pub struct Gaps<'a> {
    input: &'a mut Input,
    parts: Parts<'a>,
}

impl<'a> Gaps<'a> {
    pub fn new(input: &'a mut Input, parts: Parts<'a>) -> Self {
        Self { input, parts }
    }

    /// Passes on a gap that the interface has sent. An error ends it.
    pub fn handle_frame(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let loss: Loss =
            frame.decode().map_err(|error| Refusal::new(Code::Protocol, format!("a gap: {error}")))?;
        self.parts.egress.shared.round.add(NOTICE_WORK);
        let is_from_lane = frame.header.type_id() == TypeId::ANY
            && loss.reason == GapReason::Datagram
            && self.input.sends_datagrams();
        if is_from_lane && self.input.is_link() {
            // Marks were lost with the events, so nothing that follows could be placed. A new link fetches the rest.
            return Err(Refusal::new(Code::Lost, "datagrams of the link were lost, and did not come again"));
        }
        if let Some(place) = self.input.link().and_then(|link| link.place_of_gap()) {
            let types = match frame.header.type_id() {
                TypeId::ANY => self.input.admitted_types(),
                sent_as => self.input.admitted(sent_as).into_iter().collect(),
            };
            let from = self.input.id();
            self.parts.pass_gap(from, &place, &types, frame.body);
            self.input.link().into_iter().for_each(|link| link.pass_gap(&place));
            return Ok(());
        }
        // What a link lost is not what each subscriber beyond it lost.
        let passed_on = Loss { count: loss.count.filter(|_| loss.reason == GapReason::Source), ..loss };
        match frame.header.type_id() {
            _ if is_from_lane => {
                self.lost_datagrams(loss.count.unwrap_or(0));
            }
            TypeId::ANY if self.input.role() != (Role::Link { forwarding: false }) => {
                self.announce_all(passed_on)
            }
            _ => {
                if let Some((type_id, _)) = self.input.admitted_table(frame.header, self.parts.routes) {
                    self.announce(type_id, passed_on);
                }
            }
        }
        Ok(())
    }

    /// Nobody knows which types they were of, or who would have wanted them.
    fn lost_datagrams(&mut self, events: u64) {
        let refusal =
            Refusal::new(Code::Lost, format!("{events} events were in datagrams that never arrived"));
        self.input.tell_publisher(refusal, 1, self.parts.egress);
        self.input.handle_lost_events(events);
        self.input.traffic().drops.datagram.add(events);
        self.parts.egress.shared.counters.drops.datagram.add(events);
        match self.input.copy() {
            Some(copy) => copy.pass_over(events),
            None => self.announce_all(Loss { reason: GapReason::Datagram, count: None }),
        }
    }

    /// Tells the subscribers of a client that was publishing, once, that some of what it sent is lost. A source's
    /// numbers tell that instead.
    pub fn announce_break(&mut self) {
        let is_news = self.input.handle_break();
        if is_news {
            self.announce_all(Loss { reason: GapReason::Reconnect, count: None });
        }
    }

    /// Announces a loss for each type that the interface publishes. Only for one type does its count hold.
    pub fn announce_all(&mut self, loss: Loss) {
        let types = self.input.admitted_types();
        let loss = Loss { count: loss.count.filter(|_| types.len() == 1), ..loss };
        for type_id in types {
            self.announce(type_id, loss);
        }
    }

    /// Tells everyone who has an interest in a type that events from this interface are missing.
    pub fn announce(&mut self, type_id: TypeId, loss: Loss) {
        if self.input.copy().is_some() {
            let mut frame = vec![];
            loss.put_frame(type_id, &mut frame);
            return self.input.pass_home(0, &frame, &mut self.parts.egress.shared);
        }
        let track = self.input.track(type_id, &mut self.parts.egress.shared.recorder);
        let (from, echo) = (self.input.id(), self.input.role() == Role::Client);
        self.parts.announce(from, echo, track, type_id, &loss);
    }
}
