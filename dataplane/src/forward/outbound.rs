//! The sending side of an interface: its output, and in front of that perhaps a backlog, and a follower.

use std::sync::Arc;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::Wants;

use super::backlog::{Backlog, Run};
use super::burst::Burst;
use super::egress::Shared;
use super::follower::Follower;
use super::output::Output;
use super::queue::Parcel;
use crate::{Plan, Routes};

pub struct Outbound {
    output: Output,
    /// There is one exactly while the interface waits for a turn at testing.
    backlog: Option<Box<Backlog>>,
    /// There is one if it has asked for positions.
    follower: Option<Box<Follower>>,
}

impl Outbound {
    pub fn new(output: Output) -> Self {
        Self { output, backlog: None, follower: None }
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub fn is_drained(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| backlog.is_empty()) && self.output.sender().bytes() == 0
    }

    /// Whether the events that it wants go straight to its output.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.backlog.is_none() && self.follower.is_none()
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
        for (nth, frames, count) in burst.placed_runs(bits) {
            let stamp = burst.stamp().map(|stamp| stamp.after(nth.into()));
            self.take(routes, from, Run { frames, count, is_tested, stamp }, shared);
        }
    }

    /// Takes events that it wants or may want, or one gap.
    pub fn take(&mut self, routes: &Routes, from: InterfaceId, run: Run<'_>, shared: &mut Shared) {
        let Run { frames, count, is_tested, stamp } = run;
        match (&mut self.follower, stamp) {
            (Some(follower), None) if follower.has_ended() => return,
            (Some(follower), Some(stamp)) => {
                let is_due = follower.take(stamp, count);
                if !is_due {
                    return;
                }
                if self.backlog.is_none()
                    && self.output.would_rather_catch_up(frames.len(), is_tested, shared)
                {
                    return follower.fall_behind(stamp, &self.output, shared);
                }
            }
            _ => {}
        }
        if !is_tested {
            self.backlog.get_or_insert_with(|| shared.backlogs.open(&self.output));
            self.output.sender().count(|flow| &flow.events_deferred, count.into(), shared);
        }
        match &mut self.backlog {
            Some(backlog) => backlog.push(from, run, &mut self.output, shared),
            None => self.output.push_stamped(routes, Some(from), (stamp, frames, count), shared),
        }
    }

    /// Its events come with marks from now on.
    pub fn follow(&mut self, plan: Plan, shared: &mut Shared) {
        if self.output.is_open() {
            self.output.start_marking();
            self.follower = Some(Box::new(Follower::new(plan, &mut self.output, shared)));
        }
    }

    pub fn set_wants(&mut self, wants: Arc<Wants>) {
        if let Some(follower) = &mut self.follower {
            follower.set_wants(wants);
        }
    }

    pub fn handle_read(&mut self, shared: &mut Shared) {
        match &mut self.follower {
            Some(follower) => follower.handle_read(&mut self.output, shared),
            None => debug_assert!(!self.output.is_open(), "only a follower reads"),
        }
    }

    pub fn read_history(&mut self, routes: &Routes, matcher: &mut Matcher, shared: &mut Shared) {
        match &mut self.follower {
            // The events in its backlog come first.
            Some(_) if self.backlog.is_some() => shared.followers.postpone(self.output.sender().id()),
            Some(follower) => follower.work(routes, matcher, &mut self.output, shared),
            None => {}
        }
    }

    pub fn handle_tick(&mut self, shared: &mut Shared) {
        if let (Some(follower), None) = (&mut self.follower, &self.backlog) {
            follower.handle_tick(&mut self.output, shared);
        }
    }

    /// A parcel is back, with this many of its bytes sent. None means that nothing can be sent again.
    pub fn handle_sent(&mut self, parcel: Parcel, bytes: Option<usize>, shared: &mut Shared) {
        self.output.sent(parcel, bytes, shared);
        if let Some(follower) = &mut self.follower {
            follower.handle_sent(&self.output, shared);
        }
    }

    /// Queues control frames behind every event so far.
    pub fn send(&mut self, frames: Vec<u8>, shared: &mut Shared) {
        match &mut self.backlog {
            None => self.output.send(&frames, shared),
            Some(backlog) => backlog.send(frames, &mut self.output, shared),
        }
    }

    /// Queues control frames that no event of an older filter may follow.
    pub fn answer(&mut self, frames: Vec<u8>, shared: &mut Shared) {
        match &mut self.backlog {
            None => self.output.answer(&frames, shared),
            Some(backlog) => backlog.answer(frames, &mut self.output, shared),
        }
    }

    /// Works on its backlog. Returns whether it needs another turn.
    pub fn work(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        budget: usize,
        shared: &mut Shared,
    ) -> bool {
        if let Some(backlog) = &mut self.backlog {
            backlog.work(routes, matcher, budget, &mut self.output, shared);
        }
        if let Some(empty) = self.backlog.take_if(|backlog| backlog.is_empty()) {
            shared.backlogs.close(empty);
            self.output.sender_mut().call_attention(shared);
        }
        self.backlog.is_some()
    }

    /// Its filters are about to go, so nothing more is tested against them.
    pub fn stop_testing(&mut self, shared: &mut Shared) {
        if let Some(follower) = &mut self.follower {
            follower.stop(self.output.sender().id(), shared);
        }
        if let Some(mut backlog) = self.backlog.take() {
            backlog.give_up(&mut self.output, shared);
            shared.backlogs.withdraw(self.output.sender().id());
        }
    }
}
