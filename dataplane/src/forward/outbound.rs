//! The sending side of an interface: its output, and in front of that perhaps a backlog.

use tamis_index::{InterfaceId, Matcher};

use super::backlog::{Backlog, Run};
use super::egress::Shared;
use super::output::Output;
use crate::Routes;

pub struct Outbound {
    output: Output,
    /// There is one exactly while the interface waits for a turn at testing.
    backlog: Option<Box<Backlog>>,
}

impl Outbound {
    pub fn new(output: Output) -> Self {
        Self { output, backlog: None }
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub fn is_drained(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| backlog.is_empty()) && self.output.sender().bytes() == 0
    }

    /// Takes `count` events that it wants, or one gap.
    #[inline]
    pub fn push(
        &mut self,
        routes: &Routes,
        from: InterfaceId,
        frames: &[u8],
        count: u32,
        shared: &mut Shared,
    ) {
        match &mut self.backlog {
            None => self.output.push(routes, Some(from), frames, count, shared),
            Some(backlog) => {
                backlog.push(from, Run { frames, count, is_tested: true }, &mut self.output, shared)
            }
        }
    }

    /// Takes `count` events that it may want.
    pub fn defer(&mut self, from: InterfaceId, frames: &[u8], count: u32, shared: &mut Shared) {
        let backlog = self.backlog.get_or_insert_with(|| shared.backlogs.open(&self.output));
        self.output.sender().count(|flow| &flow.events_deferred, count.into(), shared);
        backlog.push(from, Run { frames, count, is_tested: false }, &mut self.output, shared);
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

    pub fn give_up_backlog(&mut self, shared: &mut Shared) {
        if let Some(mut backlog) = self.backlog.take() {
            backlog.give_up(&mut self.output, shared);
            shared.backlogs.withdraw(self.output.sender().id());
        }
    }
}
