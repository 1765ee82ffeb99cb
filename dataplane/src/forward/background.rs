//! The work of a round that no input asks for.

use std::time::Duration;

use tamis_index::InterfaceId;
use tamis_wire::message::Reply;

use super::backlogs::SLICE;
use super::durable::not_stored;
use super::inbound::Parts;
use super::round::QUANTUM;
use super::{Forwarder, Routes};

/// How often counters, coverage and the age of history are brought up to date.
const TICK: Duration = Duration::from_millis(100);
/// How often the holes in sources are looked at, while events wait behind any.
const MERGE_POLL: Duration = Duration::from_millis(5);
/// The work of outlining one block.
const OUTLINE_WORK: usize = 30_000;

impl Forwarder {
    /// Ends the round with stashes, backlogs, readers of history and whatever is due by the clock. `elapsed` tells how
    /// long the round has taken.
    pub fn end_round(&mut self, routes: &Routes, elapsed: impl FnOnce() -> Duration) {
        self.resume_stashes(routes);
        let Self { matcher, scratch, egress, sources, .. } = self;
        sources.handle_time(&mut Parts { routes, matcher, scratch, egress });
        for id in std::mem::take(&mut self.egress.shared.merging) {
            self.egress.with_outbound(id, |outbound, shared| outbound.release(routes, shared));
        }
        self.test_backlogs(routes);
        self.read_history(routes);
        self.answer_durable_syncs();
        let (now, egress) = (self.egress.shared.now, &mut self.egress);
        self.heartbeats.tick(now, |id, frame| egress.with_output(id, |it, shared| it.send(frame, shared)));
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick(routes);
        }
        if self.egress.shared.settings.is_networked {
            self.report_to_links(routes);
        }
        let shared = &mut self.egress.shared;
        while shared.round.has_time_to_spare() && shared.recorder.outline_one(shared.time_ns) {
            shared.round.add(OUTLINE_WORK);
        }
        self.settle(routes);
        self.egress.shared.round.end(elapsed);
    }

    /// Whether the next round has work even without input.
    pub fn has_work(&self) -> bool {
        let shared = &self.egress.shared;
        !self.stashed.is_empty() || shared.backlogs.has_work() || shared.readers.has_work()
    }

    /// When the next round is due, if it [has no work](Self::has_work) and no input comes.
    pub fn deadline(&self) -> Option<Duration> {
        let shared = &self.egress.shared;
        let outlining = shared.recorder.has_outlining_due(shared.time_ns).then_some(Duration::ZERO);
        let merging = (!shared.merging.is_empty()).then_some(MERGE_POLL);
        let polls = [shared.readers.patience(), self.syncs.patience(), outlining, merging];
        let polls = polls.map(|patience| Some(shared.now + patience?));
        // Other routers wait to hear how far its events and its sources have got.
        let tick = (shared.settings.is_networked
            && (self.egress.has_head_to_report() || self.sources.has_any()))
        .then_some(self.next_tick);
        polls.into_iter().chain([self.heartbeats.deadline(), self.sources.deadline(), tick]).flatten().min()
    }

    /// Gives each input that had to stop an equal part of what is left of the round.
    fn resume_stashes(&mut self, routes: &Routes) {
        let (shared, waiting) = (&self.egress.shared, self.stashed.len());
        let left = shared.round.left_for_stashes(shared.attention.len());
        let (until, quantum) = (shared.round.work() + left, (left / waiting.max(1)).max(QUANTUM));
        for _ in 0..waiting {
            let has_budget = self.egress.shared.round.work() < until;
            let Some(id) = self.stashed.pop_front_if(|_| has_budget) else { break };
            let Some((inbound, mut parts)) = self.inbound(routes, id) else { continue };
            match inbound.resume(quantum, &mut parts) {
                Ok(()) if inbound.has_stash() => self.stashed.push_back(id),
                Ok(()) => self.end_if_due(routes, id),
                Err(refusal) => self.cut_off(routes, id, refusal),
            }
        }
    }

    fn test_backlogs(&mut self, routes: &Routes) {
        let start = self.egress.shared.round.work();
        let until = start + self.egress.shared.round.left_for_backlogs();
        while let work = self.egress.shared.round.work()
            && work < until
            && let Some(id) = self.egress.shared.backlogs.poll_turn(work == start)
        {
            self.egress.with_outbound(id, |outbound, shared| {
                let has_more = outbound.work(routes, &mut self.matcher, SLICE, shared);
                if has_more {
                    shared.backlogs.requeue(id);
                }
            });
        }
    }

    /// Readers take turns, and all together get what the backlogs do.
    fn read_history(&mut self, routes: &Routes) {
        let shared = &mut self.egress.shared;
        let until = shared.round.work() + shared.round.left_for_backlogs();
        shared.readers.wake();
        while self.egress.shared.round.work() < until
            && let Some(id) = self.egress.shared.readers.poll_turn()
        {
            self.egress.with_outbound(id, |outbound, shared| {
                outbound.read_history(routes, &mut self.matcher, shared)
            });
        }
    }

    fn answer_durable_syncs(&mut self) {
        if self.syncs.patience().is_none() {
            return;
        }
        let Self { syncs, inputs, placement, egress, .. } = self;
        let slot = |id: InterfaceId| placement.slot(id);
        let are_recorded = |id| inputs[slot(id)].as_mut().is_none_or(|it| it.input_mut().is_recorded());
        for (id, request, outcome) in syncs.poll(egress.shared.history(), are_recorded) {
            let Some(inbound) = &mut inputs[slot(id)] else { continue };
            let has_failed = inbound.input_mut().poll_storage_failure(&egress.shared.recorder);
            let refusal =
                outcome.err().or_else(|| has_failed.then(|| not_stored("its disk was full, or too slow")));
            egress.with_output(id, |output, shared| {
                output.answer(&Reply::Stored { request, refusal }.to_frame(), shared)
            });
        }
    }

    fn tick(&mut self, routes: &Routes) {
        while let Some((interface, work)) = self.matcher.meter().poll_spent() {
            self.egress.shared.handoff.report_spent(interface, work);
        }
        let Self { matcher, scratch, egress, sources, .. } = self;
        sources.handle_tick(&mut Parts { routes, matcher, scratch, egress });
        let (own, shared) = (egress.shared.history().epoch().id, &mut egress.shared);
        shared.recorder.trim(shared.time_ns);
        shared.pool.trim();
        shared.heads.retain(|epoch| {
            epoch == own || routes.origins.binary_search_by_key(&epoch, |it| it.epoch).is_ok()
        });
        egress.report_head(1);
        self.settle(routes);
        for id in self.egress.shared.readers.all() {
            self.egress.with_outbound(id, |outbound, shared| outbound.handle_tick(routes, shared));
        }
    }
}
