//! A subscriber that has asked for positions, and so may begin in the past, or go back to it.
//!
//! An event is recorded before any other core can be handed it. So while a follower reads history its live events
//! are simply dropped, and once it has read all that there was, the ones still on their way are known by their arrival.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tamis_index::{InterfaceId, Matcher};
use tamis_store::{History, Pause, Range, Reader, Start, Wants};
use tamis_wire::frame::TypeId;
use tamis_wire::message::Loss;
use tamis_wire::message::history::{Mark, Progress, Stamp};

use super::egress::Shared;
use super::output::Output;
use super::replay::{Replay, Testing};
use crate::memory::Charge;
use crate::{Plan, Routes};

/// The work of one turn at reading.
const SLICE: usize = 32_000;
/// An event that arrived before some time has reached every core so long after it.
const SETTLING_NS: u64 = 100_000_000;
/// How soon a reader asks again for a block from the disk.
const DISK_POLL: Duration = Duration::from_micros(200);

enum State {
    /// It has yet to say that its subscriptions are made.
    Held,
    Reading(Box<Reading>),
    Live,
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
    /// Those that it was last told.
    told: Vec<u64>,
    wants: Arc<Wants>,
}

impl Follower {
    pub fn new(plan: Plan, output: &mut Output, shared: &mut Shared) -> Self {
        let (covered, state) =
            (shared.history().epoch().heads(), if plan.is_held { State::Held } else { State::Live });
        let mut follower = Self { plan, state, covered, told: vec![], wants: Arc::default() };
        shared.followers.all.insert(output.sender().id());
        follower.tell(output, shared);
        follower
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// It gets no more events. What it has not had is no loss, since its cursor stays before that.
    pub fn stop(&mut self, id: InterfaceId, shared: &mut Shared) {
        self.state = State::Ended;
        shared.followers.forget(id);
    }

    /// Whether live events with this stamp are due. If so, the caller must deal with `count` of them.
    #[inline]
    pub fn take(&mut self, stamp: Stamp, count: u32) -> bool {
        let covered = &mut self.covered[usize::from(stamp.core)];
        let is_due = matches!(self.state, State::Live)
            && stamp.arrival >= *covered
            && self.plan.times.contains(&stamp.time_ns);
        if is_due {
            *covered = stamp.arrival + u64::from(count);
        }
        is_due
    }

    /// It cannot take the events that have just been [taken](Self::take), and reads them from history instead.
    pub fn fall_behind(&mut self, stamp: Stamp, output: &Output, shared: &mut Shared) {
        self.covered[usize::from(stamp.core)] = stamp.arrival;
        self.begin_reading(None, output, shared);
    }

    pub fn set_wants(&mut self, wants: Arc<Wants>) {
        self.wants = wants;
        if let State::Reading(reading) = &mut self.state {
            reading.reader.handle_new_wants();
        }
    }

    /// Its subscriptions are in force on every core.
    pub fn handle_read(&mut self, output: &mut Output, shared: &mut Shared) {
        match self.state {
            State::Held => {
                if let Some(reason) = self.plan.gap {
                    output.push_gap(TypeId::ANY, Loss { reason, count: None }, shared);
                }
                let start = self.plan.start.take();
                self.begin_reading(start, output, shared);
                self.tell(output, shared);
            }
            // It reads what other cores have matched and not yet handed over, and then ends.
            State::Live if self.plan.ends_now => self.begin_reading(None, output, shared),
            _ => {}
        }
        if let (State::Reading(reading), true) = (&mut self.state, self.plan.ends_now) {
            reading.reader.end_here(shared.history());
        }
    }

    /// Its subscriber has read some of its queue.
    pub fn handle_sent(&mut self, output: &Output, shared: &mut Shared) {
        if let State::Reading(reading) = &mut self.state
            && !reading.is_scheduled
            && output.has_room_for_past(0, shared)
        {
            reading.is_scheduled = true;
            shared.followers.ready.push_back(output.sender().id());
        }
    }

    /// Tells it how far it has got, though nothing may have matched. No event may be waiting in front of `output`.
    pub fn handle_tick(&mut self, output: &mut Output, shared: &mut Shared) {
        if matches!(self.state, State::Live) && shared.time_ns < self.plan.times.end {
            self.covered
                .iter_mut()
                .zip(&shared.followers.heads)
                .for_each(|(own, &head)| *own = head.max(*own));
        }
        if matches!(self.state, State::Live) && self.is_past_its_end(shared) {
            self.finish(Mark::End, output, shared);
        } else if output.is_keeping_up(1, shared) {
            self.tell(output, shared);
        }
    }

    /// Reads a slice of history.
    pub fn work(&mut self, routes: &Routes, matcher: &mut Matcher, output: &mut Output, shared: &mut Shared) {
        let State::Reading(reading) = &mut self.state else { return };
        let (Reading { reader, testing, charge, is_scheduled }, history) =
            (&mut **reading, shared.history().clone());
        let (id, until) = (output.sender().id(), shared.round.work() + SLICE);
        let outcome = reader.read(
            &history,
            &self.wants,
            &mut Replay { routes, matcher, testing, output, shared, until },
        );
        if !charge.is_possible(reader.memory_bytes()) {
            return output.evict(charge.refusal(reader.memory_bytes(), "reading history"), shared);
        }
        charge.resize(reader.memory_bytes());
        match outcome {
            // What it sent may have left at once, and then no parcel comes back to wake it.
            Err(Pause::Queue) if output.has_room_for_past(0, shared) => shared.followers.ready.push_back(id),
            Err(Pause::Work) => shared.followers.ready.push_back(id),
            Err(Pause::Disk) => shared.followers.fetching.push(id),
            Err(Pause::Queue) => *is_scheduled = false,
            Ok(()) => {
                let has_ended = reader.has_end();
                (self.covered, self.state) = (reader.progress(&history).arrivals, State::Live);
                self.finish(
                    if has_ended || self.is_past_its_end(shared) { Mark::End } else { Mark::Level },
                    output,
                    shared,
                );
            }
        }
    }

    /// Without a `start`, it is from what it has covered.
    fn begin_reading(&mut self, start: Option<Start>, output: &Output, shared: &mut Shared) {
        let history = shared.history();
        let start = start.unwrap_or_else(|| Start::At(history.epochs().len() - 1, self.covered.clone()));
        let reader = Reader::new(history, Range { start, times: self.plan.times.clone() });
        let charge = Charge::new(output.sender().traffic().account.clone());
        self.state = State::Reading(Box::new(Reading {
            reader,
            testing: Testing::default(),
            charge,
            is_scheduled: true,
        }));
        shared.followers.ready.push_back(output.sender().id());
    }

    fn is_past_its_end(&self, shared: &Shared) -> bool {
        shared.time_ns.saturating_sub(SETTLING_NS) >= self.plan.times.end
    }

    fn finish(&mut self, mark: Mark, output: &mut Output, shared: &mut Shared) {
        self.tell(output, shared);
        output.send_mark(&mark, shared);
        if mark == Mark::End {
            self.state = State::Ended;
        }
    }

    fn tell(&mut self, output: &mut Output, shared: &mut Shared) {
        let Some(progress) = self.progress(shared.history(), shared.time_ns) else { return };
        if progress.arrivals != self.told {
            self.told.clone_from(&progress.arrivals);
            output.send_mark(&Mark::Covered(progress), shared);
        }
    }

    fn progress(&self, history: &History, time_ns: u64) -> Option<Progress> {
        match &self.state {
            State::Held | State::Ended => None,
            State::Reading(reading) => Some(reading.reader.progress(history)),
            State::Live => {
                let (epoch, since_ns) = (history.epoch().id, self.plan.times.start);
                Some(Progress { epoch, arrivals: self.covered.clone(), since_ns, time_ns })
            }
        }
    }
}

/// A core's followers, and whose turn it is to read.
#[derive(Default)]
pub struct Followers {
    all: BTreeSet<InterfaceId>,
    ready: VecDeque<InterfaceId>,
    /// Those that wait for the disk.
    fetching: Vec<InterfaceId>,
    /// For each core, the arrival before which it has handed over all that this core's interfaces want.
    heads: Vec<u64>,
}

impl Followers {
    pub fn all(&self) -> Vec<InterfaceId> {
        self.all.iter().copied().collect()
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// How soon it must be [woken](Self::wake), if at all.
    pub fn patience(&self) -> Option<Duration> {
        (!self.fetching.is_empty()).then_some(DISK_POLL)
    }

    /// Gives those that wait for the disk another turn.
    pub fn wake(&mut self) {
        self.ready.extend(self.fetching.drain(..));
    }

    pub fn poll_turn(&mut self) -> Option<InterfaceId> {
        self.ready.pop_front()
    }

    pub fn handle_head(&mut self, core: usize, head: u64) {
        self.heads.resize(self.heads.len().max(core + 1), 0);
        self.heads[core] = head;
    }

    /// One gets its turn a little later.
    pub fn postpone(&mut self, id: InterfaceId) {
        self.fetching.push(id);
    }

    fn forget(&mut self, id: InterfaceId) {
        self.all.remove(&id);
        self.ready.retain(|&other| other != id);
        self.fetching.retain(|&other| other != id);
    }
}
