//! The events that one interface may want, waiting to be tested against its filters.
//!
//! An interface whose filters cost more than its share gets a backlog. All that is for it then waits
//! there, in order, and its own core tests it a slice at a time. So a costly subscriber is a slow one.
//!
//! An answer overtakes a backlog, which may be minutes long. Updates stay atomic, because every event that it overtook
//! is then tested against the filters in force. An answer does not overtake conflated events: it waits behind them,
//! while newer events go on replacing them.

use std::collections::VecDeque;
use std::ops::Range;

use tamis_index::{BURST, Matcher};
use tamis_wire::Event;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::history::Stamp;
use tamis_wire::message::{GapReason, Loss};

use super::blocks::Blocks;
use super::egress::Shared;
use super::fill::Fill;
use super::losses::Losses;
use super::output::Output;
use super::round::{DELIVERY_WORK, EVENT_WORK, copy_work};
use super::runs::{Feeder, Run};
use super::tester::Tester;
use crate::Routes;
use crate::memory::{Charge, Term, included};

/// So much of a backlog may come from the reserve: a subscriber that is only just past its share needs no more.
const BRIEF_BYTES: usize = 256 << 10;
const UNKNOWN_LOSS: Loss = Loss { reason: GapReason::QueueFull, count: None };

/// Places count the bytes that have ever been in it.
pub struct Backlog {
    /// Events and gaps.
    frames: Blocks,
    /// The place of the first.
    start: u64,
    events: u64,
    /// The places of the events that must be tested. The others only keep their order.
    untested: VecDeque<Range<u64>>,
    /// Control frames that must follow the events before their place.
    control: VecDeque<(u64, Vec<u8>)>,
    control_bytes: usize,
    /// Those that come after all of `frames`.
    losses: Losses,
    /// If the interface gets marks: each run's place and stamp. The first's follow its events as they leave.
    stamps: VecDeque<(u64, Option<Stamp>)>,
    tester: Tester,
    charge: Charge,
}

impl Backlog {
    pub fn new(output: &Output) -> Self {
        Self {
            frames: Blocks::default(),
            start: 0,
            events: 0,
            untested: VecDeque::new(),
            control: VecDeque::new(),
            control_bytes: 0,
            losses: Losses::default(),
            stamps: VecDeque::new(),
            tester: Tester::default(),
            charge: Self::charge_for(output),
        }
    }

    /// Hands an empty backlog to another interface, which spares an allocation.
    pub fn reassign(&mut self, output: &Output) {
        debug_assert!(self.is_empty());
        self.charge = Self::charge_for(output);
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.control.is_empty() && self.losses.is_empty()
    }

    /// Keeps a run, if the interface's policy lets it.
    pub fn push(&mut self, from: Option<Feeder>, run: Run<'_>, output: &mut Output, shared: &mut Shared) {
        let Some(first) = Frame::split_off(&mut { run.frames }) else { return };
        let (type_id, events) = (first.header.type_id(), u64::from(run.count));
        shared.round.add(DELIVERY_WORK);
        if first.header.kind() != Kind::EVENT {
            return self.losses.note(type_id, first.decode().unwrap_or(UNKNOWN_LOSS));
        }
        let memory_bytes = self.frames.memory_bytes_with(run.frames.len()) + self.other_bytes();
        let term = if memory_bytes <= BRIEF_BYTES { Term::Brief } else { Term::Lasting };
        let is_long = shared.is_too_long(output.waiting_bytes(), run.frames.len());
        let fill = Fill::of(is_long, &self.charge, (memory_bytes, term));
        if output.admit(from, fill, shared) {
            self.write_losses(shared);
            if output.is_marking() {
                self.stamps.push_back((self.end(), run.stamp));
            }
            self.write(run, shared);
            self.review(output, shared);
        } else if !output.is_open() {
            output.sender().count_drops(|drops| &drops.closing, events, shared);
        } else if run.is_tested {
            output.sender().count_drops(|drops| &drops.queue_full, events, shared);
            self.losses.note(type_id, Loss { count: Some(events), ..UNKNOWN_LOSS });
        } else {
            output.sender().count_drops(|drops| &drops.untested, events, shared);
            self.losses.note(type_id, UNKNOWN_LOSS);
        }
    }

    /// Keeps control frames behind every event so far. Without the memory for that, the events make way.
    pub fn send(&mut self, frames: Vec<u8>, output: &mut Output, shared: &mut Shared) {
        self.write_losses(shared);
        self.control_bytes += frames.capacity() + size_of::<(u64, Vec<u8>)>();
        self.control.push_back((self.end(), frames));
        let is_affordable = self.charge.allows(self.frames.memory_bytes() + self.other_bytes(), Term::Brief);
        if is_affordable && self.control_bytes <= shared.settings.queue_bytes {
            self.review(output, shared);
        } else {
            self.give_up(output, shared);
        }
    }

    /// Lets answers overtake the events. They may say that a filter has changed, so every event is then tested.
    pub fn answer(&mut self, frames: Vec<u8>, output: &mut Output, shared: &mut Shared) {
        if !self.control.is_empty() {
            return self.send(frames, output, shared);
        }
        self.untested.clear();
        self.untested.push_back(self.start..self.end());
        output.answer(&frames, shared);
    }

    /// Tests events and passes them on, until that has been about `budget` work.
    pub fn work(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        budget: usize,
        output: &mut Output,
        shared: &mut Shared,
    ) {
        let until = shared.round.work() + budget;
        while shared.round.work() < until && !self.is_empty() {
            if let Some((_, frames)) = self.control.pop_front_if(|(place, _)| *place <= self.start) {
                self.control_bytes -= frames.capacity() + size_of::<(u64, Vec<u8>)>();
                output.send(&frames, shared);
            } else if self.frames.is_empty() {
                self.write_losses(shared);
            } else {
                self.step(routes, matcher, until - shared.round.work(), output, shared);
            }
        }
        self.review(output, shared);
    }

    /// Drops every event, with a gap notice, and passes the control frames on.
    pub fn give_up(&mut self, output: &mut Output, shared: &mut Shared) {
        if !self.frames.is_empty() || !self.losses.is_empty() {
            output.sender().count_drops(|drops| &drops.untested, self.events, shared);
            output.push_gap(TypeId::ANY, UNKNOWN_LOSS, shared);
        }
        for (_, frames) in std::mem::take(&mut self.control) {
            output.send(&frames, shared);
        }
        shared.pool.memory.resize(self.charge.bytes(), 0);
        *self = Self::new(output);
        self.review(output, shared);
    }

    /// Deals with the first frame, or with a slice of its trial.
    fn step(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        budget: usize,
        output: &mut Output,
        shared: &mut Shared,
    ) {
        while self.untested.pop_front_if(|places| places.end <= self.start).is_some() {}
        while self.stamps.get(1).is_some_and(|&(place, _)| place <= self.start) {
            self.stamps.pop_front();
        }
        let first = Header::peek(self.frames.front()).expect("a backlog holds whole frames");
        let is_event = first.kind() == Kind::EVENT;
        let (bytes, count, is_wanted) = match self.untested.front() {
            Some(places) if is_event && places.start <= self.start => {
                let Some(is_wanted) = self.test(routes, matcher, budget, output, shared) else { return };
                (first.frame_bytes(), 1, is_wanted)
            }
            _ if is_event => {
                let (bytes, count) = self.measure_run(first);
                (bytes, count, true)
            }
            _ => (first.frame_bytes(), 1, true),
        };
        if is_wanted {
            shared.round.add(EVENT_WORK + copy_work(bytes) / 4);
            shared.digest.forget();
            let stamp = self.stamps.front().and_then(|&(_, stamp)| stamp);
            let run = Run { frames: &self.frames.front()[..bytes], count, is_tested: true, stamp };
            output.push_stamped(routes, None, run, shared);
        }
        if let Some((_, Some(stamp))) = self.stamps.front_mut() {
            *stamp = stamp.after(count.into());
        }
        self.events -= if is_event { u64::from(count) } else { 0 };
        self.start += bytes as u64;
        self.frames.advance(bytes, &mut shared.spares);
    }

    /// Whether the interface wants the first event. None if its trial must go on.
    fn test(
        &mut self,
        routes: &Routes,
        matcher: &mut Matcher,
        budget: usize,
        output: &mut Output,
        shared: &mut Shared,
    ) -> Option<bool> {
        let frame = Frame::split_off(&mut self.frames.front()).expect("a backlog holds whole frames");
        // Another core may have matched it on routes that are newer than these, and it then waits for those.
        let Some(table) = routes.filters.table(frame.header.type_id()) else {
            shared.round.add(budget);
            return None;
        };
        let subject = (frame.header.type_id(), table, Event::trusted(table.schema(), frame.body));
        self.tester.test((routes, matcher), subject, budget, output, shared)
    }

    /// The bytes and the number of the events at the front that need no test, and can go on together.
    fn measure_run(&self, first: Header) -> (usize, u32) {
        let next_untested = self.untested.front().map(|places| places.start);
        let next_control = self.control.front().map(|(place, _)| *place);
        let next_run = self.stamps.get(1).map(|&(place, _)| place);
        let end = [next_untested, next_control, next_run].into_iter().flatten().min().unwrap_or(u64::MAX);
        let (mut rest, mut bytes, mut count) = (self.frames.front(), 0, 0);
        while let Some(frame) = Frame::split_off(&mut rest).filter(|frame| frame.header.continues(first))
            && self.start + (bytes as u64) < end
            && count < BURST as u32
        {
            bytes += frame.header.frame_bytes();
            count += 1;
        }
        (bytes, count)
    }

    fn write(&mut self, run: Run<'_>, shared: &mut Shared) {
        let start = self.end();
        self.frames.push(run.frames, &mut shared.spares);
        self.events += u64::from(run.count);
        shared.round.add(copy_work(run.frames.len()));
        let end = self.end();
        match self.untested.back_mut() {
            _ if run.is_tested => {}
            Some(last) if last.end == start => last.end = end,
            _ => self.untested.push_back(start..end),
        }
    }

    fn write_losses(&mut self, shared: &mut Shared) {
        if !self.losses.is_empty() {
            self.frames.push(&self.losses.take_frames(), &mut shared.spares);
        }
    }

    fn end(&self) -> u64 {
        self.start + self.frames.bytes() as u64
    }

    fn other_bytes(&self) -> usize {
        let places = self.untested.len() * size_of::<Range<u64>>()
            + self.stamps.len() * size_of::<(u64, Option<Stamp>)>();
        self.control_bytes + 2 * places
    }

    /// Brings the accounts up to date.
    fn review(&mut self, output: &mut Output, shared: &mut Shared) {
        if self.frames.is_empty() {
            self.untested.clear();
            self.untested.shrink_to(BURST);
            self.stamps.clear();
            self.stamps.shrink_to(BURST);
        }
        let memory_bytes = self.frames.memory_bytes() + self.other_bytes();
        shared.pool.memory.resize(self.charge.bytes(), memory_bytes);
        self.charge.resize(memory_bytes);
        output.set_untested_bytes(self.frames.bytes(), shared);
    }

    fn charge_for(output: &Output) -> Charge {
        // It is seldom long while the queue is, so the two share what is included.
        Charge::including(included::QUEUE_BYTES, output.sender().traffic().account.clone())
    }
}
