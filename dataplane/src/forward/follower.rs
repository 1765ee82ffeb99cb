//! A subscriber that has asked for positions, and so may begin in the past, or go back to it. This router's own
//! events are dealt with here, and those of other routers by its `remotes`.
//!
//! An event is recorded before any other core can be handed it. So while a follower reads history its live events
//! are simply dropped, and once it has read all that there was, the ones still on their way are known by their arrival.

use std::sync::Arc;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::{History, Pause, Range, Reader, Start, Wants, digest};
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Mark, Progress, SourceProgress, Stamp};
use tamis_wire::message::repair::Page;

use super::egress::Shared;
use super::readers::SLICE;
use super::recipient::Recipient;
use super::remotes::Remotes;
use super::replay::{Replay, Testing};
use super::runs::{Feeder, Run};
use crate::memory::Charge;
use crate::{Plan, Routes, Ticket};

/// An event that arrived before some time has reached every core so long after it.
const SETTLING_NS: u64 = 100_000_000;
/// In a network, a cursor's time says which origins it may have missed. It is never older than this.
const FRESHNESS_NS: u64 = 10_000_000_000;

enum State {
    /// It has yet to say that its subscriptions are made.
    Held,
    Reading(Box<Reading>),
    Live,
    /// It has come to its end here, and waits for that of the other routers' events.
    Finishing,
    Ended,
}

struct Reading {
    reader: Reader,
    testing: Testing,
    /// For the blocks that it has fetched.
    charge: Charge,
    /// Whether it waits for a turn, or for the disk. Otherwise it waits for its subscriber.
    is_scheduled: bool,
}

pub struct Follower {
    plan: Plan,
    state: State,
    /// For each core, the arrival before which it has had everything, while it is live.
    covered: Vec<u64>,
    /// Those that it was last told, and when.
    told: (Vec<u64>, u64),
    /// Whether it has been behind since it was last told that it is level.
    owes_level: bool,
    wants: Arc<Wants>,
    remotes: Remotes,
}

impl Follower {
    pub fn new(routes: &Routes, mut plan: Plan, recipient: &mut Recipient, shared: &mut Shared) -> Self {
        for SourceProgress { name, next } in std::mem::take(&mut plan.sources) {
            recipient.copies().resume(digest(&name), next, shared.now);
        }
        let remotes = Remotes::new(std::mem::take(&mut plan.remote), plan.times.end, shared);
        let (covered, state) =
            (shared.history().epoch().heads(), if plan.is_held { State::Held } else { State::Live });
        let mut follower = Self {
            plan,
            state,
            covered,
            told: (vec![], 0),
            owes_level: false,
            wants: Arc::default(),
            remotes,
        };
        shared.readers.add(recipient.output().sender().id());
        if !follower.plan.is_held {
            follower.remotes.review(routes, recipient, shared);
            follower.tell(recipient, shared);
        }
        follower
    }

    /// It gets no more events. What it has not had is no loss, since its cursor stays before that.
    pub fn stop(&mut self, id: InterfaceId, shared: &mut Shared) {
        self.state = State::Ended;
        shared.readers.forget(id);
    }

    pub fn set_wants(&mut self, wants: Arc<Wants>) {
        self.wants = wants;
        if let State::Reading(reading) = &mut self.state {
            reading.reader.handle_new_wants();
        }
    }

    /// Takes live events or a gap.
    pub fn take(
        &mut self,
        routes: &Routes,
        from: Feeder,
        run: Run<'_>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        match run.stamp {
            _ if matches!(self.state, State::Ended) => {}
            None => recipient.push(routes, Some(from), run, shared),
            Some(stamp) if stamp.epoch == shared.history().epoch().id => {
                if !self.is_due(&stamp) {
                    return;
                }
                let (has_backlog, output) = (recipient.has_backlog(), recipient.output());
                if stamp.is_recorded()
                    && !has_backlog
                    && output.would_rather_catch_up(run.frames.len(), run.is_tested, shared)
                {
                    self.covered[usize::from(stamp.core)] = stamp.arrival;
                    return self.begin_reading(None, recipient, shared);
                }
                if stamp.is_recorded() {
                    self.covered[usize::from(stamp.core)] = stamp.arrival + u64::from(run.count);
                }
                recipient.push(routes, Some(from), run, shared);
            }
            Some(_) if matches!(self.state, State::Held) => {}
            Some(stamp) => {
                if !self.remotes.knows(stamp.epoch) && self.remotes.review(routes, recipient, shared) {
                    self.advance(recipient, shared);
                }
                if self.remotes.take(routes, from, run, recipient, shared) {
                    self.advance(recipient, shared);
                }
            }
        }
    }

    /// Whether these events would pass no trail, which might hold them.
    pub fn is_live_for(&self, run: Run<'_>, shared: &Shared) -> bool {
        run.stamp.is_none_or(|stamp| {
            stamp.epoch == shared.history().epoch().id || self.remotes.is_level_with(stamp.epoch)
        })
    }

    pub fn take_fetched(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        run: Run<'_>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        if !matches!(self.state, State::Ended) {
            self.remotes.take_fetched(routes, ticket, run, recipient, shared);
        }
    }

    pub fn handle_page(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        page: Option<Page>,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        if !matches!(self.state, State::Ended) {
            self.remotes.handle_page(routes, ticket, page, recipient, shared);
            self.advance(recipient, shared);
        }
    }

    pub fn handle_no_page(
        &mut self,
        routes: &Routes,
        ticket: Ticket,
        lost: &[TypeId],
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        if !matches!(self.state, State::Ended) {
            self.remotes.handle_no_page(routes, ticket, lost, recipient, shared);
            self.advance(recipient, shared);
        }
    }

    /// Its subscriptions are in force on every core.
    pub fn handle_read(&mut self, routes: &Routes, recipient: &mut Recipient, shared: &mut Shared) {
        match self.state {
            State::Held => {
                if let Some(reason) = self.plan.gap {
                    recipient.push_gap(routes, TypeId::ANY, reason, shared);
                }
                self.remotes.review(routes, recipient, shared);
                let start = self.plan.start.take();
                self.begin_reading(start, recipient, shared);
                self.tell(recipient, shared);
            }
            // It reads what other cores have matched and not yet handed over, and then ends.
            State::Live if self.plan.ends_now => self.begin_reading(None, recipient, shared),
            _ => {}
        }
        if let (State::Reading(reading), true) = (&mut self.state, self.plan.ends_now) {
            reading.reader.end_at(shared.history().epoch().heads());
            self.remotes.finish();
        }
        self.advance(recipient, shared);
    }

    /// Tells it how far it has got, though nothing may have matched.
    pub fn handle_tick(&mut self, routes: &Routes, recipient: &mut Recipient, shared: &mut Shared) {
        if matches!(self.state, State::Held | State::Ended) {
            return;
        }
        self.remotes.review(routes, recipient, shared);
        if shared.time_ns < self.plan.times.end {
            self.remotes.handle_heads(shared);
            if matches!(self.state, State::Live) {
                let heads = shared.heads.of(shared.history().epoch().id);
                self.covered.iter_mut().zip(heads).for_each(|(own, &head)| *own = head.max(*own));
            }
        }
        if matches!(self.state, State::Live) && self.is_past_its_end(shared) {
            self.finish();
        } else if recipient.is_clear() && recipient.output().is_keeping_up(1, shared) {
            self.tell(recipient, shared);
        }
        self.advance(recipient, shared);
    }

    /// Goes on as far as its subscriber has room: reads on, asks for pages, and says when it is level or has ended.
    pub fn advance(&mut self, recipient: &mut Recipient, shared: &mut Shared) {
        let id = recipient.output().sender().id();
        match &mut self.state {
            State::Held | State::Ended => return,
            State::Reading(reading)
                if !reading.is_scheduled && recipient.output().has_room_for_past(0, shared) =>
            {
                reading.is_scheduled = true;
                shared.readers.schedule(id);
            }
            _ => {}
        }
        let is_level = self.remotes.is_level() && !matches!(self.state, State::Reading(_));
        self.owes_level |= !is_level;
        if self.remotes.has_new_epochs() {
            let (origins, forgotten) = self.remotes.poll_news(true, recipient, shared);
            recipient.send_mark(&Mark::Covered { origins, sources: vec![], forgotten }, shared);
        }
        if self.owes_level && shared.settings.is_networked {
            let own = self
                .progress(shared.history(), shared.time_ns)
                .filter(|_| matches!(self.state, State::Reading(_)));
            recipient.copies().set_reading(self.remotes.reading().chain(own.map(|it| it.epoch)).collect());
        }
        self.remotes.ask(recipient, shared);
        let has_ended = matches!(self.state, State::Finishing);
        if is_level && recipient.is_clear() && (has_ended || self.owes_level) {
            self.tell(recipient, shared);
            recipient.send_mark(if has_ended { &Mark::End } else { &Mark::Level }, shared);
            self.owes_level = false;
            if has_ended {
                self.state = State::Ended;
            }
        }
    }

    /// Reads a slice of history.
    pub fn work(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        recipient: &mut Recipient,
        shared: &mut Shared,
    ) {
        let State::Reading(reading) = &mut self.state else { return };
        let (Reading { reader, testing, charge, is_scheduled }, history) =
            (&mut **reading, shared.history().clone());
        let (id, until) = (recipient.output().sender().id(), shared.round.work() + SLICE);
        // The events that wait in front of its output come first.
        if recipient.has_backlog() || recipient.is_waiting_in(reader.epoch(&history)) {
            return shared.readers.postpone(id);
        }
        let outcome = reader.read(
            &history,
            &self.wants,
            &mut Replay { routes, matcher, testing, recipient, shared, until },
        );
        if !charge.is_possible(reader.memory_bytes()) {
            return recipient
                .output()
                .evict(charge.refusal(reader.memory_bytes(), "reading history"), shared);
        }
        charge.resize(reader.memory_bytes());
        match outcome {
            Err(Pause::Queue) => *is_scheduled = false,
            Err(Pause::Work) => shared.readers.schedule(id),
            Err(Pause::Disk) => shared.readers.postpone(id),
            Ok(()) => {
                let has_ended = reader.has_end();
                (self.covered, self.state) = (reader.progress(&history).arrivals, State::Live);
                if has_ended || self.is_past_its_end(shared) {
                    self.finish();
                }
            }
        }
        self.advance(recipient, shared);
    }

    /// Whether live events of this router with this stamp are due.
    #[inline]
    fn is_due(&self, stamp: &Stamp) -> bool {
        matches!(self.state, State::Live)
            && stamp.arrival >= self.covered[usize::from(stamp.core)]
            && self.plan.times.contains(&stamp.time_ns)
    }

    /// Without a `start`, it is from what it has covered.
    fn begin_reading(&mut self, start: Option<Start>, recipient: &mut Recipient, shared: &mut Shared) {
        let (history, sender) = (shared.history(), recipient.output().sender());
        let covered = || Progress { arrivals: self.covered.clone(), ..Progress::default() };
        let start = start.unwrap_or_else(|| Start::At(history.epochs().len() - 1, covered()));
        let reader = Reader::new(history, Range { start, times: self.plan.times.clone() });
        let (testing, charge) = (Testing::default(), Charge::new(sender.traffic().account.clone()));
        self.state = State::Reading(Box::new(Reading { reader, testing, charge, is_scheduled: true }));
        self.owes_level = true;
        shared.readers.schedule(sender.id());
    }

    fn is_past_its_end(&self, shared: &Shared) -> bool {
        shared.time_ns.saturating_sub(SETTLING_NS) >= self.plan.times.end
    }

    fn finish(&mut self) {
        self.state = State::Finishing;
        self.remotes.finish();
    }

    /// No event may be waiting in front of its output.
    fn tell(&mut self, recipient: &mut Recipient, shared: &mut Shared) {
        let Some(own) = self.progress(shared.history(), shared.time_ns) else { return };
        let (mut origins, forgotten) = self.remotes.poll_news(false, recipient, shared);
        let is_stale = shared.settings.is_networked && shared.time_ns - self.told.1 > FRESHNESS_NS;
        if own.arrivals != self.told.0 || is_stale {
            self.told = (own.arrivals.clone(), shared.time_ns);
            origins.push(own);
        }
        let mut sources = vec![];
        while shared.settings.is_networked
            && let Some((source, next)) = recipient.copies().poll_advanced()
        {
            sources.extend(
                shared
                    .history()
                    .source_name(source)
                    .map(|name| SourceProgress { name: name.to_string(), next }),
            );
        }
        if origins.len() + sources.len() + forgotten.len() > 0 {
            recipient.send_mark(&Mark::Covered { origins, sources, forgotten }, shared);
        }
    }

    fn progress(&self, history: &History, time_ns: u64) -> Option<Progress> {
        match &self.state {
            State::Held | State::Ended => None,
            State::Reading(reading) => Some(reading.reader.progress(history)),
            State::Live | State::Finishing => {
                let progress = Progress::since(history.epoch().id, self.plan.times.start);
                Some(Progress {
                    arrivals: self.covered.clone(),
                    time_ns,
                    version: history.origin_version(),
                    ..progress
                })
            }
        }
    }
}
