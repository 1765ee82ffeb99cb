//! The sending side of an interface: its recipient, and in front of that perhaps a follower. A link that numbers its
//! events has queues of its own instead.

use std::sync::Arc;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::Wants;
use tamis_wire::frame::TypeId;
use tamis_wire::message::repair::Page;

use super::burst::Burst;
use super::egress::Shared;
use super::follower::Follower;
use super::link::LinkOutput;
use super::output::Output;
use super::queue::Parcel;
use super::recipient::Recipient;
use super::runs::{Feeder, Run};
use super::sender::Sender;
use crate::{Notice, Plan, Routes, Ticket};

pub struct Outbound {
    recipient: Recipient,
    kind: Kind,
    /// Whether the control plane waits to hear that its queue is empty.
    awaits_drain: bool,
}

enum Kind {
    Plain,
    /// It has asked for positions.
    Follower(Box<Follower>),
    Link(Box<LinkOutput>),
}

impl Outbound {
    pub fn new(output: Output) -> Self {
        Self { recipient: Recipient::new(output), kind: Kind::Plain, awaits_drain: false }
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        self.recipient.output()
    }

    pub fn recipient(&mut self) -> &mut Recipient {
        &mut self.recipient
    }

    pub fn is_drained(&self) -> bool {
        self.recipient.is_drained()
    }

    /// Whether the events that it wants go straight to its output, unless they are a source's.
    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.kind, Kind::Plain) && !self.recipient.has_backlog()
    }

    /// Takes the frames of a burst whose bits are set.
    #[inline(never)]
    pub fn take_burst(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        (burst, bits): (&Burst<'_>, u32),
        is_tested: bool,
        shared: &mut Shared,
    ) {
        if !is_tested {
            self.output().sender().count(|flow| &flow.events_deferred, bits.count_ones().into(), shared);
        }
        for (nth, frames, count) in burst.placed_runs(bits) {
            let stamp = burst.stamp().map(|stamp| stamp.after(nth.into()));
            let run = Run { frames, count, is_tested, stamp };
            if burst.is_mixed() {
                self.take_mixed(routes, from, run, shared)
            } else {
                self.take(routes, from, run, shared)
            }
        }
    }

    /// Takes live events of several types. Whatever holds events back or drops them does so by type, so they stay
    /// together only if they go straight to the queue.
    #[inline]
    pub fn take_mixed(&mut self, routes: &Routes, from: InterfaceId, run: Run<'_>, shared: &mut Shared) {
        let is_of_source = run.stamp.is_some_and(|stamp| stamp.source != 0);
        if run.is_tested
            && self.is_plain()
            && !is_of_source
            && self.output().sender_mut().try_push(run.frames, run.count)
        {
            return;
        }
        let is_unhindered =
            run.is_tested && !self.recipient.has_backlog() && !(is_of_source && shared.settings.is_networked);
        let output = self.recipient.output();
        let goes_straight = match &self.kind {
            Kind::Link(link) => link.is_clear_for(run, output.sender(), shared),
            Kind::Follower(follower) if !follower.is_live_for(run, shared) => false,
            _ => is_unhindered && output.is_keeping_up(run.frames.len(), shared),
        };
        if goes_straight {
            self.take(routes, from, run, shared);
        } else {
            run.by_type().for_each(|run| self.take(routes, from, run, shared));
        }
    }

    /// Takes live events that it wants or may want, or one gap.
    pub fn take(&mut self, routes: &Routes, from: InterfaceId, run: Run<'_>, shared: &mut Shared) {
        let (from, recipient) = (Feeder::new(from, run.stamp.as_ref()), &mut self.recipient);
        match &mut self.kind {
            Kind::Plain => recipient.push(routes, Some(from), run, shared),
            Kind::Follower(follower) => follower.take(routes, from, run, recipient, shared),
            Kind::Link(link) => link.take(from, run, recipient.output().sender_mut(), shared),
        }
    }

    /// Takes events or a gap of a page from another router.
    pub fn take_fetched(&mut self, routes: &Routes, ticket: Ticket, run: Run<'_>, shared: &mut Shared) {
        let recipient = &mut self.recipient;
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.take_fetched(routes, ticket, run, recipient, shared),
            Kind::Link(link) => link.take_fetched(ticket, run, recipient.output().sender_mut(), shared),
        }
    }

    /// That page has ended, or failed.
    pub fn handle_page(&mut self, routes: &Routes, ticket: Ticket, page: Option<Page>, shared: &mut Shared) {
        let recipient = &mut self.recipient;
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.handle_page(routes, ticket, page, recipient, shared),
            Kind::Link(link) => link.handle_page(ticket, page, recipient.output().sender_mut(), shared),
        }
    }

    /// No page will come, and events of these types may be missing.
    pub fn handle_no_page(&mut self, routes: &Routes, ticket: Ticket, lost: &[TypeId], shared: &mut Shared) {
        if let Kind::Follower(follower) = &mut self.kind {
            follower.handle_no_page(routes, ticket, lost, &mut self.recipient, shared);
        }
    }

    /// Queues frames for its views, which carry so many values.
    pub fn send_values(&mut self, frames: &[u8], count: u32, awaits_drain: bool, shared: &mut Shared) {
        let output = self.recipient.output();
        if !output.is_open() {
            return;
        }
        output.sender().count(|flow| &flow.values_out, count.into(), shared);
        self.awaits_drain |= awaits_drain;
        match &mut self.kind {
            Kind::Link(link) => link.send_values(frames, output.sender_mut(), shared),
            _ => output.send(frames, shared),
        }
        self.report_drain(shared);
    }

    fn report_drain(&mut self, shared: &mut Shared) {
        if self.awaits_drain && self.is_drained() {
            self.awaits_drain = false;
            shared.notices.push((self.recipient.output().sender().id(), Notice::Drained));
        }
    }

    /// Its events come with marks from now on.
    pub fn follow(&mut self, routes: &Routes, plan: Plan, shared: &mut Shared) {
        if self.output().is_open() {
            self.output().start_marking();
            self.kind = Kind::Follower(Box::new(Follower::new(routes, plan, &mut self.recipient, shared)));
        }
    }

    /// It is a link that numbers its events from now on, or that does not.
    pub fn set_numbered(&mut self, is_numbered: bool, shared: &mut Shared) {
        let output = self.recipient.output();
        if let Kind::Link(link) = std::mem::replace(&mut self.kind, Kind::Plain) {
            link.close(output.sender_mut(), shared);
        }
        if is_numbered && output.is_open() {
            self.kind = Kind::Link(Box::new(LinkOutput::new(output.sender(), shared)));
        }
    }

    /// Does something with its side of a numbered link, if it is one.
    pub fn with_link(&mut self, action: impl FnOnce(&mut LinkOutput, &mut Sender)) {
        if let Kind::Link(link) = &mut self.kind {
            action(link, self.recipient.output().sender_mut());
        }
    }

    pub fn set_wants(&mut self, wants: Arc<Wants>) {
        if let Kind::Follower(follower) = &mut self.kind {
            follower.set_wants(wants);
        }
    }

    pub fn handle_read(&mut self, routes: &Routes, shared: &mut Shared) {
        match &mut self.kind {
            Kind::Follower(follower) => follower.handle_read(routes, &mut self.recipient, shared),
            _ => debug_assert!(!self.output().is_open(), "only a follower reads"),
        }
    }

    pub fn read_history(&mut self, routes: &Routes, matcher: &mut Matcher, shared: &mut Shared) {
        let recipient = &mut self.recipient;
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.work(routes, matcher, recipient, shared),
            Kind::Link(link) => link.work(routes, matcher, recipient.output().sender_mut(), shared),
        }
    }

    pub fn handle_tick(&mut self, routes: &Routes, shared: &mut Shared) {
        let recipient = &mut self.recipient;
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.handle_tick(routes, recipient, shared),
            Kind::Link(link) => link.handle_tick(recipient.output().sender_mut(), shared),
        }
    }

    /// A parcel is back, with this many of its bytes sent. None means that nothing can be sent again.
    pub fn handle_sent(&mut self, parcel: Parcel, bytes: Option<usize>, shared: &mut Shared) {
        self.output().sent(parcel, bytes, shared);
        self.report_drain(shared);
        if bytes.is_none() && matches!(self.kind, Kind::Link(_)) {
            return self.stop_testing(shared);
        }
        self.advance(shared);
    }

    /// Works on its backlog. Returns whether it needs another turn.
    pub fn work(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        budget: usize,
        shared: &mut Shared,
    ) -> bool {
        self.recipient.work(routes, matcher, budget, shared);
        self.advance(shared);
        self.recipient.has_backlog()
    }

    /// Passes on the events of sources that need wait no longer.
    pub fn release(&mut self, routes: &Routes, shared: &mut Shared) {
        self.recipient.release(routes, shared);
        self.advance(shared);
    }

    /// Its filters are about to go, so nothing more is tested against them.
    pub fn stop_testing(&mut self, shared: &mut Shared) {
        let sender = self.recipient.output().sender_mut();
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.stop(sender.id(), shared),
            Kind::Link(link) => link.stop(sender, shared),
        }
        self.recipient.stop_testing(shared);
    }

    /// There may be room for more.
    #[inline]
    fn advance(&mut self, shared: &mut Shared) {
        let recipient = &mut self.recipient;
        match &mut self.kind {
            Kind::Plain => {}
            Kind::Follower(follower) => follower.advance(recipient, shared),
            Kind::Link(link) => link.advance(recipient.output().sender_mut(), shared),
        }
    }
}
