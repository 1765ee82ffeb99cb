//! The way from the events that are due to an interface to its output: through its copies, and perhaps a backlog.

use std::sync::Arc;

use tamis_index::Matcher;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Mark, Stamp};
use tamis_wire::message::repair::Hole;
use tamis_wire::message::{GapReason, Loss};

use super::backlog::Backlog;
use super::copies::Copies;
use super::egress::Shared;
use super::output::Output;
use super::runs::{Feeder, Run};
use crate::Routes;

pub struct Recipient {
    output: Output,
    /// There is one exactly while the interface waits for a turn at testing.
    backlog: Option<Box<Backlog>>,
    /// There is one once it has met a source in a network.
    copies: Option<Box<Copies>>,
}

impl Recipient {
    pub fn new(output: Output) -> Self {
        Self { output, backlog: None, copies: None }
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub fn copies(&mut self) -> &mut Copies {
        self.copies.get_or_insert_with(|| Box::new(Copies::new(&self.output.sender().traffic().account)))
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.backlog.is_some()
    }

    /// Whether every event that it has taken has reached its output.
    pub fn is_clear(&self) -> bool {
        self.backlog.is_none() && self.copies.as_ref().is_none_or(|copies| !copies.is_waiting())
    }

    /// Whether events of this epoch wait for a hole in their source to be filled.
    pub fn is_waiting_in(&self, epoch: u64) -> bool {
        self.copies.as_ref().is_some_and(|copies| copies.is_waiting_in(epoch))
    }

    pub fn is_drained(&self) -> bool {
        self.backlog.as_ref().is_none_or(|backlog| backlog.is_empty()) && self.output.sender().bytes() == 0
    }

    /// Takes events that it wants or may want, or one gap.
    pub fn push(&mut self, routes: &Routes, from: Option<Feeder>, run: Run<'_>, shared: &mut Shared) {
        if let Some(run) = self.merge(run, shared) {
            queue(&mut self.output, &mut self.backlog, routes, from, run, shared);
        }
        self.release(routes, shared);
    }

    /// Takes events that it wants from this router's history, whatever its limits. It has no backlog.
    pub fn push_past(&mut self, run: Run<'_>, source: Option<&Arc<str>>, shared: &mut Shared) {
        match self.merge(run, shared) {
            Some(run) if run.is_events() => {
                self.output.write_marked(run.stamp, source, run.frames, run.count, shared)
            }
            Some(run) => self.output.push_gap_frame(run.frames, shared),
            None => {}
        }
    }

    /// Announces a loss behind every event so far.
    pub fn push_gap(&mut self, routes: &Routes, type_id: TypeId, reason: GapReason, shared: &mut Shared) {
        let mut frame = vec![];
        Loss { reason, count: None }.put_frame(type_id, &mut frame);
        self.push(routes, None, Run::notice(&frame, None), shared);
    }

    /// Passes on the events of sources that need wait no longer.
    pub fn release(&mut self, routes: &Routes, shared: &mut Shared) {
        let Self { output, backlog, copies } = self;
        let Some(copies) = copies.as_mut().filter(|copies| copies.is_waiting()) else { return };
        // An answer may have overtaken them.
        let is_tested = output.is_link();
        copies.release(shared, |run, shared| {
            queue(
                output,
                backlog,
                routes,
                None,
                Run { is_tested: is_tested || !run.is_events(), ..run },
                shared,
            );
        });
        if copies.is_waiting() {
            shared.merging.insert(output.sender().id());
        }
    }

    /// Queues a mark that stands by itself, behind every event and gap so far.
    pub fn send_mark(&mut self, mark: &Mark, shared: &mut Shared) {
        let mut frame = vec![];
        mark.put_frame(&mut frame);
        self.send(frame, shared);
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

    /// Works on its backlog, for about `budget`.
    pub fn work(&mut self, routes: &Routes, matcher: &mut Matcher, budget: usize, shared: &mut Shared) {
        if let Some(backlog) = &mut self.backlog {
            backlog.work(routes, matcher, budget, &mut self.output, shared);
        }
        if let Some(empty) = self.backlog.take_if(|backlog| backlog.is_empty()) {
            shared.backlogs.close(empty);
            self.output.sender_mut().call_attention(shared);
        }
    }

    /// Its filters are about to go, so nothing more is tested against them.
    pub fn stop_testing(&mut self, shared: &mut Shared) {
        self.copies = None;
        if let Some(mut backlog) = self.backlog.take() {
            backlog.give_up(&mut self.output, shared);
            shared.backlogs.withdraw(self.output.sender().id());
        }
    }

    /// A router on its own has merged a source's copies before they come here. It may get a link yet.
    #[inline]
    fn merge<'a>(&mut self, run: Run<'a>, shared: &mut Shared) -> Option<Run<'a>> {
        let Some(stamp) = run.stamp.filter(|stamp: &Stamp| stamp.source != 0) else { return Some(run) };
        if !shared.settings.is_networked || !self.output.is_open() {
            if run.is_events() && self.output.is_open() {
                self.copies().resume(stamp.source, stamp.after(run.count.into()).number, shared.now);
            }
            return Some(run)
                .filter(|run| Hole::read(run.frames).is_none_or(|(_, hole)| !hole.is_harmless()));
        }
        let due = self.copies().take(run, &stamp, shared);
        if self.copies().is_waiting() {
            shared.merging.insert(self.output.sender().id());
        }
        due
    }
}

fn queue(
    output: &mut Output,
    backlog: &mut Option<Box<Backlog>>,
    routes: &Routes,
    from: Option<Feeder>,
    run: Run<'_>,
    shared: &mut Shared,
) {
    if !run.is_tested {
        backlog.get_or_insert_with(|| shared.backlogs.open(output));
    }
    match backlog {
        Some(backlog) => backlog.push(from, run, output, shared),
        None => output.push_stamped(routes, from, run, shared),
    }
}
