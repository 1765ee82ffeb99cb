//! The frames of a numbered link that are not live events: marks, gaps, and the events of pages.

use arrayvec::ArrayVec;
use tamis_index::{BURST, InterfaceId, Table};
use tamis_wire::Event;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::history::Stamp;
use tamis_wire::message::repair::LinkMark;
use tamis_wire::message::{Code, GapReason, Loss, Refusal};

use super::pages::LINK_BUDGET;
use super::{LinkInput, Place};
use crate::Ticket;
use crate::forward::backlogs::SLICE;
use crate::forward::burst::Burst;
use crate::forward::egress::Egress;
use crate::forward::framing::MAX_FRAME_BYTES;
use crate::forward::inbound::Parts;
use crate::forward::round::{EVENT_WORK, NOTICE_WORK};
use crate::forward::runs::Run;

impl LinkInput {
    /// Takes a mark from the peer. An error ends the link.
    #[inline]
    pub fn handle_mark(&mut self, frame: Frame<'_>, egress: &mut Egress) -> Result<(), Refusal> {
        let malformed =
            |cause: &dyn std::fmt::Display| Refusal::new(Code::Protocol, format!("a mark: {cause}"));
        let (id, no_slot) = (self.id(), || malformed(&"its slot is empty"));
        egress.shared.round.add(EVENT_WORK);
        if frame.body.is_empty() {
            self.marks().advance(frame.header.type_id().0.into());
            return Ok(());
        }
        match frame.decode().map_err(|error| malformed(&error))? {
            LinkMark::At { slot, fetch, stamp, source } => {
                if !source.is_empty() {
                    egress.shared.history().note_source(stamp.source, &source, egress.shared.time_ns);
                }
                self.marks().handle_at(slot, (fetch, stamp)).ok_or_else(no_slot)?;
            }
            LinkMark::Onward { slot, number, arrival, time_ns } => {
                self.marks().handle_onward(slot, number, arrival, time_ns).ok_or_else(no_slot)?;
            }
            LinkMark::Unnumbered => self.marks().reset(),
            LinkMark::Covered { origin, core, arrival } => {
                self.handle_covered(origin, core, arrival, &mut egress.shared)
            }
            LinkMark::Joined { origin, serial } => self.handle_joined(origin, serial),
            LinkMark::Page { fetch, page } => self.handle_page(fetch, page, &mut egress.shared),
            LinkMark::Hold { origin, stream, is_held } => {
                egress.with_link(id, |link, sender, shared| {
                    link.handle_hold(origin, stream, is_held, sender, shared)
                });
            }
            LinkMark::Taken { bytes } => {
                egress.with_link(id, |link, sender, shared| link.handle_taken(bytes, sender, shared))
            }
        }
        Ok(())
    }
}

impl Parts<'_> {
    /// Passes on a gap, with this body, that a link has brought for a type or for any of these.
    pub fn pass_gap(&mut self, from: InterfaceId, place: &Place, types: &[TypeId], body: &[u8]) {
        for &type_id in types {
            let frame = [&Header::new(Kind::GAP, type_id, body.len()).to_bytes(), body].concat();
            match *place {
                // Only one notice can have its place among the arrivals.
                Place::Live(stamp) if types.len() > 1 => {
                    self.deliver_notice(
                        from,
                        |to| to != from,
                        &frame,
                        Some(Stamp { arrival: Stamp::UNRECORDED, ..stamp }),
                    );
                }
                Place::Live(stamp) => self.deliver_notice(from, |to| to != from, &frame, Some(stamp)),
                Place::Fetched(stamp, to, ticket) if self.has_interest(to, type_id) => {
                    self.egress.shared.handoff.pass_fetched(to, ticket, Run::notice(&frame, Some(stamp)));
                }
                _ => {}
            }
        }
    }

    /// Takes a burst of a page off `bytes`, and passes on what the interface that asked may want. Returns how many
    /// frames it took, of which the last may have been malformed.
    pub fn pass_fetched(
        &mut self,
        (stamp, to, ticket): (Stamp, InterfaceId, Ticket),
        (first, type_id, table): (Header, TypeId, &Table),
        bytes: &mut &[u8],
    ) -> u32 {
        let (mut burst, mut events, mut rest) = (Burst::at(bytes), ArrayVec::new(), *bytes);
        let misfit = burst.gather(table.schema(), first, MAX_FRAME_BYTES, BURST, &mut events, &mut rest);
        *bytes = &bytes[bytes.len() - rest.len()..];
        let budget = if self.routes.links.contains(&to) { LINK_BUDGET } else { SLICE };
        let wanted = self.matcher.route_for(table, &events, to, budget);
        self.egress.shared.round.add(events.len() * EVENT_WORK + self.matcher.work());
        let retagged = burst.retagged(type_id, self.scratch);
        for (nth, frames, count) in retagged.placed_runs(wanted.unwrap_or(burst.all())) {
            let run =
                Run { frames, count, is_tested: wanted.is_some(), stamp: Some(stamp.after(nth.into())) };
            self.egress.shared.handoff.pass_fetched(to, ticket, run);
        }
        if misfit.is_some() {
            let (mut frame, stamp) = (vec![], Stamp { arrival: Stamp::UNRECORDED, ..stamp });
            Loss { reason: GapReason::Route, count: None }.put_frame(type_id, &mut frame);
            self.egress.shared.handoff.pass_fetched(to, ticket, Run::notice(&frame, Some(stamp)));
        }
        events.len() as u32 + u32::from(misfit.is_some())
    }

    fn has_interest(&mut self, interface: InterfaceId, type_id: TypeId) -> bool {
        self.egress.shared.round.add(NOTICE_WORK);
        self.routes.audiences.table(type_id).is_some_and(|audience| {
            let event = Event::trusted(audience.schema(), &[]);
            self.matcher.route_for(audience, &[event], interface, LINK_BUDGET) != Some(0)
        })
    }
}
