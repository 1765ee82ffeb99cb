//! One subscriber's sources, in a network. A source may enter at several routers, at once or in turn, and each of
//! those copies comes whole and in order. Here they become one stream.
//!
//! A copy tells of its [holes](Hole). What follows a hole waits for another copy to fill it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tamis_wire::frame::TypeId;
use tamis_wire::message::history::Stamp;
use tamis_wire::message::repair::Hole;
use tamis_wire::message::{GapReason, Loss};

use super::egress::Shared;
use super::runs::{Run, Runs};
use super::sources::REPORT_INTERVAL;
use crate::memory::{Account, Charge, Term};

/// A copy that has not been heard for so long fills no hole. Until then, one that delays no event is left open.
const LIVENESS: Duration = REPORT_INTERVAL.saturating_mul(3);
/// A source that has been silent for so long is forgotten.
const MEMORY: Duration = Duration::from_secs(3_600);
const SOURCE_BYTES: usize = 256;
/// The part of a queue's limit that may wait behind one hole.
const HELD_SHARE: usize = 4;

pub struct Copies {
    /// By the digest of their names.
    sources: BTreeMap<u64, Source>,
    /// Those with a copy that waits.
    waiting: BTreeSet<u64>,
    /// The epochs whose past the subscriber is reading. Any of them may yet fill a hole.
    reading: Vec<u64>,
    /// The sources that have got further than their events have shown.
    advanced: BTreeSet<u64>,
    charge: Charge,
}

#[derive(Default)]
struct Source {
    /// The number before which the subscriber has had all that it wants.
    next: Option<u64>,
    given_up: GivenUp,
    /// The copy that was heard last, by its epoch, and when; and when another was.
    heard: (u64, Duration),
    other_heard: Option<Duration>,
    /// By epoch.
    waiting: BTreeMap<u64, Waiting>,
}

/// The last numbers that no copy had. A hole comes for each of the source's types, from each copy that lacks them.
#[derive(Default)]
struct GivenUp {
    until: u64,
    count: Option<u64>,
    /// The types for which it has been announced.
    announced: BTreeSet<TypeId>,
}

impl GivenUp {
    fn announce(&mut self, type_id: TypeId, stamp: Option<Stamp>, pass: impl FnOnce(Run<'_>)) {
        self.announced.insert(type_id);
        let mut frame = vec![];
        Loss { reason: GapReason::Source, count: self.count }.put_frame(type_id, &mut frame);
        pass(Run::notice(&frame, stamp));
    }
}

/// A copy whose first run cannot be passed yet.
struct Waiting {
    runs: Runs,
    since: Duration,
    /// Since when an event is among them.
    delays_since: Option<Duration>,
}

enum Verdict<'a> {
    Pass(Run<'a>),
    /// It is the hole that was given up, for one more type.
    Announce(TypeId),
    Drop,
    Wait,
}

impl Copies {
    pub fn new(account: &Arc<Account>) -> Self {
        let (sources, waiting, reading, advanced) = Default::default();
        Self { sources, waiting, reading, advanced, charge: Charge::new(account.clone()) }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether the copy of some source from this epoch waits.
    pub fn is_waiting_in(&self, epoch: u64) -> bool {
        self.waiting.iter().any(|source| self.sources[source].waiting.contains_key(&epoch))
    }

    pub fn set_reading(&mut self, epochs: Vec<u64>) {
        self.reading = epochs;
    }

    /// The subscriber has had a source before this number: on an earlier connection, or before there was a network.
    pub fn resume(&mut self, source: u64, next: u64, now: Duration) {
        let source = self.source(source, now);
        (source.next, source.heard.1) = (Some(next).filter(|&next| next > 0), now);
    }

    /// The next source that has got further than its events have shown, and how far.
    pub fn poll_advanced(&mut self) -> Option<(u64, u64)> {
        let source = self.advanced.pop_first()?;
        Some((source, self.sources.get(&source).and_then(|source| source.next).unwrap_or(0)))
    }

    /// Takes a run of a source. Returns what is due of it now. [`release`](Self::release) should follow.
    pub fn take<'a>(&mut self, run: Run<'a>, stamp: &Stamp, shared: &mut Shared) -> Option<Run<'a>> {
        let (is_patient, now) = (self.is_patient(stamp.epoch), shared.now);
        if !run.is_events() {
            self.advanced.insert(stamp.source);
        }
        let account = self.charge.account().clone();
        let source = self.source(stamp.source, now);
        if source.heard.0 != stamp.epoch && source.heard.0 != 0 {
            source.other_heard = Some(source.heard.1);
        }
        source.heard = (stamp.epoch, now);
        match if source.waiting.contains_key(&stamp.epoch) {
            Verdict::Wait
        } else {
            source.judge(run, is_patient)
        } {
            Verdict::Pass(run) => return Some(run),
            Verdict::Drop => return None,
            Verdict::Wait | Verdict::Announce(_) => {}
        }
        let new = || Waiting { runs: Runs::new(&account), since: now, delays_since: None };
        let waiting = source.waiting.entry(stamp.epoch).or_insert_with(new);
        waiting.runs.push(run, &mut shared.spares);
        waiting.delays_since = waiting.delays_since.or(run.is_events().then_some(now));
        self.waiting.insert(stamp.source);
        None
    }

    /// Gives `pass` what need wait no longer, with a gap for each hole that nobody has filled in time.
    pub fn release(&mut self, shared: &mut Shared, mut pass: impl FnMut(Run<'_>, &mut Shared)) {
        while self.is_waiting() {
            for id in std::mem::take(&mut self.waiting) {
                let Some(source) = self.sources.get_mut(&id) else { continue };
                while source.drain(shared, &mut pass) {}
                self.waiting.extend((!source.waiting.is_empty()).then_some(id));
            }
            // The earliest goes first, so that the pasts of several origins are read in the order of time.
            let is_patient = self.is_patient(0);
            let overdue = self.waiting.iter().filter(|id| self.sources[id].is_overdue(is_patient, shared));
            let earliest = overdue.min_by_key(|id| self.sources[id].fronts().map(|(_, it)| it.time_ns).min());
            let Some(source) = earliest.and_then(|id| self.sources.get_mut(id)) else { return };
            source.give_up(shared, &mut pass);
        }
    }

    /// Whether some other epoch's past is being read, and does not itself wait.
    fn is_patient(&self, epoch: u64) -> bool {
        self.reading.iter().any(|&other| other != epoch && !self.is_waiting_in(other))
    }

    /// A new one takes the place of those that are silent, or of the most silent if memory is short.
    fn source(&mut self, id: u64, now: Duration) -> &mut Source {
        if !self.sources.contains_key(&id) {
            if self.sources.len().is_power_of_two() {
                self.sources
                    .retain(|_, it| now.saturating_sub(it.heard.1) < MEMORY || !it.waiting.is_empty());
            }
            if !self.charge.allows((self.sources.len() + 1) * SOURCE_BYTES, Term::Brief) {
                let idle = self.sources.iter().filter(|(_, source)| source.waiting.is_empty());
                let oldest = idle.min_by_key(|(_, source)| source.heard.1).map(|(&id, _)| id);
                self.sources.remove(&oldest.unwrap_or(id));
            }
            self.charge.resize((self.sources.len() + 1) * SOURCE_BYTES);
        }
        self.sources.entry(id).or_insert_with(|| Source { heard: (0, now), ..Source::default() })
    }
}

impl Source {
    /// Judges the next run of a copy. While it `is_patient`, another may yet turn out to begin earlier.
    fn judge<'a>(&mut self, run: Run<'a>, is_patient: bool) -> Verdict<'a> {
        let (number, hole) = (run.stamp.map_or(0, |stamp| stamp.number), Hole::read(run.frames));
        match (hole, self.next) {
            (None, _) if !run.is_events() => Verdict::Pass(run),
            (_, None) if is_patient => Verdict::Wait,
            (None, next) => {
                let next = next.unwrap_or(number);
                self.next = Some(next.max(number.saturating_add(run.count.into())));
                let repeats = next.saturating_sub(number).min(run.count.into());
                run.without(repeats as u32).map_or(Verdict::Drop, Verdict::Pass)
            }
            (Some((type_id, Hole { from, until, .. })), next) => {
                let next = next.unwrap_or(if from > 0 { from } else { until }).max(from);
                self.next = Some(next);
                let is_given_up = until == self.given_up.until && (1..until).contains(&from);
                match next >= until {
                    true if is_given_up && !self.given_up.announced.contains(&type_id) => {
                        Verdict::Announce(type_id)
                    }
                    true => Verdict::Drop,
                    false => Verdict::Wait,
                }
            }
        }
    }

    /// Passes what can go on of each copy that waits. Returns whether there was anything.
    fn drain(&mut self, shared: &mut Shared, pass: &mut impl FnMut(Run<'_>, &mut Shared)) -> bool {
        let mut has_moved = false;
        for (epoch, mut copy) in std::mem::take(&mut self.waiting) {
            while let Some(run) = copy.runs.front() {
                match self.judge(run, true) {
                    Verdict::Pass(run) => pass(run, shared),
                    Verdict::Announce(type_id) => {
                        self.given_up.announce(type_id, run.stamp, |gap| pass(gap, shared))
                    }
                    Verdict::Drop => {}
                    Verdict::Wait => break,
                }
                copy.runs.pop(&mut shared.spares);
                (has_moved, copy.since) = (true, shared.now);
                copy.delays_since = copy.delays_since.map(|_| shared.now);
            }
            self.waiting.extend((!copy.runs.is_empty()).then_some((epoch, copy)));
        }
        has_moved
    }

    fn fronts(&self) -> impl Iterator<Item = (Run<'_>, Stamp)> {
        self.waiting.values().filter_map(|copy| copy.runs.front()).filter_map(|run| Some((run, run.stamp?)))
    }

    fn is_overdue(&self, is_patient: bool, shared: &Shared) -> bool {
        let (now, most_bytes) = (shared.now, shared.queue_capacity() / HELD_SHARE);
        let has_other = self.next.is_some() && self.other_heard.is_some_and(|at| now - at < LIVENESS);
        self.waiting.values().any(|copy| {
            let deadline =
                copy.delays_since.map_or(copy.since + LIVENESS, |at| at + shared.settings.source_wait);
            let is_full = copy.runs.bytes() > most_bytes || !copy.runs.can_afford(0);
            is_full || (!is_patient && (!has_other || now >= deadline))
        })
    }

    /// Goes on with the copy that goes on first.
    fn give_up(&mut self, shared: &mut Shared, pass: &mut impl FnMut(Run<'_>, &mut Shared)) {
        let resumes_at = |run: &Run<'_>, stamp: &Stamp| match Hole::read(run.frames) {
            Some((_, hole)) if self.next.is_none() && hole.from > 0 => hole.from,
            hole => hole.map_or(stamp.number, |(_, hole)| hole.until),
        };
        let Some((run, stamp)) = self.fronts().min_by_key(|(run, stamp)| resumes_at(run, stamp)) else {
            return;
        };
        let (until, hole) = (resumes_at(&run, &stamp), Hole::read(run.frames));
        if let Some((next, (type_id, hole))) = self.next.zip(hole) {
            let count = hole.loss.count.filter(|_| hole.from > 0).map(|_| until - next);
            self.given_up = GivenUp { until, count, announced: BTreeSet::new() };
            self.given_up.announce(type_id, Some(stamp), |gap| pass(gap, shared));
            self.waiting.entry(stamp.epoch).and_modify(|copy| copy.runs.pop(&mut shared.spares));
        }
        self.next = Some(until);
    }
}
