//! One interface's stream on its way in: as much as fits into a round goes on, and the rest waits.

use std::sync::Arc;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::TrackId;
use tamis_wire::Event;
use tamis_wire::codec::Codec;
use tamis_wire::frame::{Header, Kind, TypeId, put_message};
use tamis_wire::message::history::Stamp;
use tamis_wire::message::{Loss, Refusal};

use super::burst::Burst;
use super::egress::Egress;
use super::framing::{Piece, Reassembly};
use super::gaps::Gaps;
use super::ingress::Ingress;
use super::input::Input;
use super::round::{DELIVERY_WORK, NOTICE_WORK};
use super::stash::Stash;
use crate::counters::Traffic;
use crate::{Ending, Routes};

/// A core's parts, as one input uses them.
pub struct Parts<'a> {
    pub routes: &'a Routes,
    pub matcher: &'a mut Matcher,
    pub scratch: &'a mut Vec<u8>,
    pub egress: &'a mut Egress,
}

impl Parts<'_> {
    /// Tells everyone who has an interest in a type that events `from` an interface are missing: itself too, if it
    /// has an `echo`. The notice is recorded on its track, if it has one.
    pub fn announce(
        &mut self,
        from: InterfaceId,
        echo: bool,
        track: Option<TrackId>,
        type_id: TypeId,
        loss: &impl Codec,
    ) {
        let Some(audience) = self.routes.audiences.table(type_id) else { return };
        let (mut frame, shared) = (std::mem::take(self.scratch), &mut self.egress.shared);
        frame.clear();
        put_message(Kind::GAP, type_id, loss, &mut frame);
        let stamp = track.map(|track| shared.recorder.stamp(track, shared.time_ns));
        if let Some((track, stamp)) = track.zip(stamp) {
            shared.record(track, &[(type_id, audience.schema())], stamp, 0, &frame);
        }
        self.deliver_notice(from, |interface| echo || interface != from, &frame, stamp);
        *self.scratch = frame;
    }

    /// Tells this router's own clients who have an interest in a type that events are missing.
    pub fn announce_here(&mut self, type_id: TypeId, loss: Loss) {
        let (mut frame, links) = (vec![], &self.routes.links);
        loss.put_frame(type_id, &mut frame);
        self.deliver_notice(InterfaceId(0), |interface| !links.contains(&interface), &frame, None);
    }

    /// Gives a gap's frame to those who have an interest in its type, and whom it `is_for`.
    pub fn deliver_notice(
        &mut self,
        from: InterfaceId,
        is_for: impl Fn(InterfaceId) -> bool,
        frame: &[u8],
        stamp: Option<Stamp>,
    ) {
        let audience = Header::peek(frame).and_then(|header| self.routes.audiences.table(header.type_id()));
        let Some(audience) = audience else { return };
        let deliveries = self.matcher.route(audience, &[Event::trusted(audience.schema(), &[])]);
        self.egress.shared.round.add(NOTICE_WORK + deliveries.len() * DELIVERY_WORK);
        let deliveries = deliveries.iter().copied().filter(|delivery| is_for(delivery.interface));
        self.egress.deliver(self.routes, from, deliveries, &Burst::of(frame).stamped(stamp));
    }
}

pub struct Inbound {
    input: Input,
    reassembly: Reassembly,
    stash: Stash,
}

impl Inbound {
    pub fn new(id: InterfaceId, traffic: Arc<Traffic>) -> Self {
        let (reassembly, stash) =
            (Reassembly::new(traffic.account.clone()), Stash::new(traffic.account.clone()));
        Self { input: Input::new(id, traffic), reassembly, stash }
    }

    #[inline]
    pub fn input(&self) -> &Input {
        &self.input
    }

    #[inline]
    pub fn input_mut(&mut self) -> &mut Input {
        &mut self.input
    }

    #[inline]
    pub fn has_stash(&self) -> bool {
        !self.stash.is_empty()
    }

    /// Takes the stream's next bytes. An error ends the connection.
    pub fn handle_bytes(&mut self, mut bytes: &[u8], parts: &mut Parts<'_>) -> Result<(), Refusal> {
        let shared = &parts.egress.shared;
        self.input.traffic().flow.bytes_in.add(bytes.len() as u64);
        shared.counters.flow.bytes_in.add(bytes.len() as u64);
        if !self.has_stash() {
            let work = shared.round.left(shared.attention.len()).max(self.input.quantum_left(&shared.round));
            forward(&mut self.input, &mut self.reassembly, &mut bytes, work, parts)?;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        if self.input.has_ended() {
            self.announce_break(parts);
        } else if !self.stash.try_push(bytes, &mut parts.egress.shared.spares) {
            // A long round is better than a loss.
            self.resume(usize::MAX, parts)?;
            forward(&mut self.input, &mut self.reassembly, &mut bytes, usize::MAX, parts)?;
        }
        self.review(parts.egress);
        Ok(())
    }

    /// Forwards what waits, until that has been about so much `work`.
    pub fn resume(&mut self, work: usize, parts: &mut Parts<'_>) -> Result<(), Refusal> {
        let until = parts.egress.shared.round.work().saturating_add(work);
        while self.has_stash() && parts.egress.shared.round.work() < until {
            let (mut rest, work) = (self.stash.front(), until - parts.egress.shared.round.work());
            let length = rest.len();
            forward(&mut self.input, &mut self.reassembly, &mut rest, work, parts)?;
            self.stash.advance(length - rest.len(), &mut parts.egress.shared.spares);
        }
        self.review(parts.egress);
        Ok(())
    }

    /// The stream has ended, cleanly or for this cause. [`poll_end`](Self::poll_end) says when that takes effect.
    pub fn handle_end(&mut self, cause: Option<String>) {
        self.stash.handle_end(cause);
    }

    pub fn poll_end(&mut self) -> Option<Ending> {
        let cut_short = self.reassembly.is_inside_frame().then(|| "it closed inside a frame".to_owned());
        Some(self.stash.poll_end()?.or(cut_short).map_or(Ending::Closed, Ending::Broken))
    }

    /// Nothing more is taken from it.
    pub fn stop(&mut self, parts: &mut Parts<'_>) {
        if self.has_stash() || self.reassembly.is_inside_frame() {
            self.announce_break(parts);
        }
        self.input.end(&mut parts.egress.shared);
        self.stash.clear();
        self.reassembly.clear();
        self.review(parts.egress);
    }

    /// Tells its subscribers, once, that some of what it sent is lost.
    pub fn announce_break(&mut self, parts: &mut Parts<'_>) {
        let Parts { routes, matcher, scratch, egress } = parts;
        Gaps::new(&mut self.input, Parts { routes, matcher, scratch, egress }).announce_break();
    }

    fn review(&mut self, egress: &mut Egress) {
        self.input.set_has_stash(self.has_stash());
        self.input.review(egress);
    }
}

/// Takes frames off `bytes`, until that has been about so much `work`.
#[inline]
fn forward(
    input: &mut Input,
    reassembly: &mut Reassembly,
    bytes: &mut &[u8],
    work: usize,
    parts: &mut Parts<'_>,
) -> Result<(), Refusal> {
    let before = parts.egress.shared.round.work();
    let mut ingress = Ingress::new(input, parts).within(work);
    let mut outcome = Ok(());
    while outcome.is_ok() && !bytes.is_empty() && ingress.may_go_on() {
        let (limits, spares) = (ingress.limits(), ingress.spares());
        outcome = reassembly.next(bytes, limits, spares).and_then(|piece| match piece {
            Piece::Nothing => Ok(()),
            Piece::Oversized(header) => ingress.oversized(header),
            Piece::Unaffordable(header, refusal) => ingress.unaffordable(header, refusal),
            Piece::Completed(mut frame) => ingress.frames(&mut frame),
            Piece::InPlace => ingress.frames(bytes),
        });
        reassembly.recycle(ingress.spares());
    }
    let passed_on = input.pass_on_control(parts.egress);
    let round = &parts.egress.shared.round;
    input.spend(round, round.work() - before);
    outcome.and(passed_on)
}
