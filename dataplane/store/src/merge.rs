//! Reads one log in the order of arrival. Its streams' blocks overlap, so several are open at a time.
//!
//! A block in memory is held only while it is being read, so a slow reader keeps no memory from its core.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_wire::frame::TypeId;
use tamis_wire::message::GapReason;
use tamis_wire::message::history::{Progress, Stamp};

use crate::block::{Block, Home, Key, Point};
use crate::disk::{Fetch, Queues};
use crate::log::Log;
use crate::reader::{Sink, Taken};
use crate::run::{self, Run};
use crate::{Pause, Wants};

/// How far ahead blocks are opened, so that the disk works while the core does.
const AHEAD_BYTES: usize = 1 << 20;
const AHEAD_BLOCKS: usize = 64;
/// The work of finding a block and judging it, and of passing over a run.
const BLOCK_WORK: usize = 64;
const RUN_WORK: usize = 4;

/// What holds for all of a reader's logs.
pub struct Terms<'a> {
    pub wants: &'a Wants,
    /// The times of the events to read.
    pub times: std::ops::Range<u64>,
    /// Some streams may have been had beyond where the reading begins.
    pub had: &'a Progress,
    /// The one stream to read, or [`Stamp::ALL_STREAMS`].
    pub stream: u32,
    pub disk: Option<&'a Queues>,
}

/// An open block.
struct Cursor {
    block: Arc<Block>,
    fetch: Option<Fetch>,
    /// Where its next run starts, and how much of that has been passed.
    offset: usize,
    passed: Taken,
    /// That run's time, or an earlier one.
    time_ns: u64,
}

pub struct Merge {
    log: Arc<Log>,
    epoch: u64,
    core: u8,
    /// Every arrival before this has been dealt with.
    next: u64,
    /// It goes no further than this for now.
    head: u64,
    /// Nor ever further than this, which came too late to be read.
    stop: u64,
    /// The key of the last block that was looked at, and the arrival before which all have been.
    last_key: Option<Key>,
    opened_until: u64,
    /// By the arrival of their next run, or an earlier one.
    cursors: BTreeMap<(u64, Key), Cursor>,
    /// Blocks that have been read to their end, and may yet grow.
    parked: Vec<Cursor>,
    fetched_bytes: usize,
    /// What the subscriber has been told of: the log's losses, its unkept arrivals, and the last lost block.
    told: (u64, u64, Option<Key>),
}

/// What became of a cursor.
enum Outcome {
    /// Its next run has this arrival. There may be a reason to stop reading.
    At(u64, Option<Pause>),
    AtEnd,
    /// Its memory has been given up.
    Gone,
}

impl Merge {
    /// It starts at the arrival `next`. What is lost already is announced unless it is `forgiven`.
    pub fn new(log: Arc<Log>, (epoch, core): (u64, u8), next: u64, forgiven: (u64, u64)) -> Self {
        let told = (forgiven.0, forgiven.1, None);
        let (cursors, parked) = Default::default();
        Self {
            log,
            epoch,
            core,
            next,
            head: next,
            stop: u64::MAX,
            last_key: None,
            opened_until: 0,
            cursors,
            parked,
            fetched_bytes: 0,
            told,
        }
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn fetched_bytes(&self) -> usize {
        self.fetched_bytes
    }

    /// Takes in what has arrived since, as far as `limit`.
    pub fn refresh(&mut self, limit: u64) {
        self.head = self.log.head().min(limit).min(self.stop);
        for cursor in self.parked.drain(..) {
            self.cursors.insert((self.next, cursor.block.key()), cursor);
        }
    }

    /// Looks at every block again: other things are wanted, or some have moved to the disk.
    pub fn rewind(&mut self) {
        (self.last_key, self.opened_until, self.fetched_bytes) = (None, 0, 0);
        self.cursors.clear();
        self.parked.clear();
    }

    /// Opens the blocks that come next. Returns the time of its next run or an earlier one, unless it is at its head.
    pub fn prepare(&mut self, terms: &Terms<'_>, sink: &mut impl Sink) -> Result<Option<u64>, Pause> {
        let opened = self.open_blocks(terms, sink);
        self.announce_losses(terms, sink);
        let first = self.cursors.first_key_value().filter(|((arrival, _), _)| *arrival < self.head);
        self.next =
            self.next.max(first.map_or(self.head, |((arrival, _), _)| *arrival).min(self.opened_until));
        opened.map(|()| first.map(|(_, cursor)| cursor.time_ns))
    }

    /// Reads on in the block that comes next, while its runs do, and are no later than `last_ns`.
    pub fn read(&mut self, terms: &Terms<'_>, last_ns: u64, sink: &mut impl Sink) -> Result<(), Pause> {
        let Some((_, mut cursor)) = self.cursors.pop_first() else { return Ok(()) };
        let others = self.cursors.first_key_value().map_or(u64::MAX, |((arrival, _), _)| *arrival);
        let last = (others.min(self.opened_until - 1).min(self.head - 1).max(self.next), last_ns);
        let is_closed = cursor.block.contents().is_some();
        let (buffer, fetch) = (cursor.block.buffer(), cursor.fetch.clone());
        let outcome = match (&buffer, fetch.as_ref().map(Fetch::poll)) {
            (Some(buffer), _) => self.read_runs(&mut cursor, buffer.bytes(), last, terms, sink),
            (_, Some(Some(Ok(bytes)))) => self.read_runs(&mut cursor, bytes, last, terms, sink),
            (_, Some(None)) => Outcome::At(self.next, Some(Pause::Disk)),
            (None, None) if matches!(cursor.block.home(), Home::Memory { .. }) && cursor.offset > 0 => {
                Outcome::Gone
            }
            (None, None) if cursor.block.is_stored() || terms.disk.is_none() => Outcome::Gone,
            _ => {
                self.announce_block(&cursor.block, terms, sink);
                Outcome::AtEnd
            }
        };
        match outcome {
            Outcome::At(arrival, pause) => {
                self.cursors.insert((arrival, cursor.block.key()), cursor);
                return pause.map_or(Ok(()), Err);
            }
            Outcome::AtEnd if is_closed => self.fetched_bytes -= fetch.map_or(0, |fetch| fetch.bytes()),
            Outcome::AtEnd => self.parked.push(cursor),
            Outcome::Gone => self.rewind(),
        }
        Ok(())
    }

    fn open_blocks(&mut self, terms: &Terms<'_>, sink: &mut impl Sink) -> Result<(), Pause> {
        while self.opened_until < self.head {
            let first = self.cursors.first_key_value().map_or(u64::MAX, |((arrival, _), _)| *arrival);
            let is_ahead = self.fetched_bytes >= AHEAD_BYTES || self.cursors.len() >= AHEAD_BLOCKS;
            if first < self.opened_until && is_ahead {
                break;
            }
            if !sink.spend(BLOCK_WORK) {
                return Err(Pause::Work);
            }
            match self.log.block_after(self.last_key).filter(|block| block.start().arrival < self.head) {
                None => self.opened_until = self.head,
                Some(block) if block.start().arrival > self.opened_until.max(self.next) && is_ahead => {
                    self.opened_until = block.start().arrival;
                }
                Some(block) => {
                    (self.last_key, self.opened_until) = (Some(block.key()), block.start().arrival);
                    self.open(block, terms);
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, block: Arc<Block>, terms: &Terms<'_>) {
        let next = self.next_in(&block, terms);
        let is_past = |end: Point| end.arrival <= next || end.time_ns < terms.times.start;
        let start = block.start();
        if block.contents().is_some_and(|contents| is_past(contents.end)) || block.is_stored() {
            return;
        }
        if start.time_ns >= terms.times.end {
            return self.stop_at(start.arrival);
        }
        if next == u64::MAX || !terms.wants.may_want(&block) {
            return;
        }
        let fetch = match (block.home(), terms.disk) {
            (Home::Disk(place), Some(disk)) => Some(disk.fetch(place)),
            _ => None,
        };
        self.fetched_bytes += fetch.as_ref().map_or(0, Fetch::bytes);
        let cursor = Cursor { block, fetch, offset: 0, passed: Taken::default(), time_ns: start.time_ns };
        self.cursors.insert((start.arrival, cursor.block.key()), cursor);
    }

    fn read_runs(
        &mut self,
        cursor: &mut Cursor,
        bytes: &[u8],
        (last_arrival, last_ns): (u64, u64),
        terms: &Terms<'_>,
        sink: &mut impl Sink,
    ) -> Outcome {
        let had = self.next_in(&cursor.block, terms);
        for run in Run::all(&bytes[cursor.offset..]) {
            let next = self.next.max(had);
            if run.end_arrival() > next
                && run.time_ns >= terms.times.start
                && terms.wants.has_type(run.type_id)
            {
                // The same events may be in memory and on the disk, and some have then been read already.
                let behind = next.saturating_sub(run.arrival + u64::from(cursor.passed.count));
                let (count, bytes) =
                    run::measure(&run.frames[cursor.passed.bytes..], |count, _| u64::from(count) <= behind);
                cursor.passed += Taken { count, bytes };
                cursor.time_ns = run.time_ns;
                let arrival = run.arrival + u64::from(cursor.passed.count);
                if run.time_ns >= terms.times.end {
                    self.stop_at(arrival);
                    return Outcome::At(arrival, None);
                }
                if arrival > last_arrival || run.time_ns > last_ns {
                    return Outcome::At(arrival, None);
                }
                if let Err(pause) = self.offer(cursor, run, terms.wants, sink) {
                    return Outcome::At(self.next, Some(pause));
                }
            }
            (cursor.offset, cursor.passed) = (cursor.offset + run.bytes(), Taken::default());
            if !sink.spend(RUN_WORK) {
                return Outcome::At(self.next, Some(Pause::Work));
            }
        }
        Outcome::AtEnd
    }

    /// The first arrival of a block's stream that is wanted.
    fn next_in(&self, block: &Block, terms: &Terms<'_>) -> u64 {
        let is_wanted = [Stamp::ALL_STREAMS, block.stream_id()].contains(&terms.stream);
        if is_wanted { terms.had.of_stream(self.core, block.stream_id()).max(self.next) } else { u64::MAX }
    }

    fn stop_at(&mut self, arrival: u64) {
        self.stop = self.stop.min(arrival.max(self.next));
        self.head = self.head.min(self.stop);
    }

    /// Gives the sink what is left of a run.
    fn offer(
        &mut self,
        cursor: &mut Cursor,
        run: Run<'_>,
        wants: &Wants,
        sink: &mut impl Sink,
    ) -> Result<(), Pause> {
        let (Run { number, arrival, time_ns, .. }, stream) = (run, cursor.block.stream_id());
        let (epoch, core) = (self.epoch, self.core);
        let stamp = Stamp { epoch, core, stream, number, arrival, time_ns, ..cursor.block.stream().stamp() };
        let stamp = stamp.after(cursor.passed.count.into());
        let frames = &run.frames[cursor.passed.bytes..];
        if run.count == 0 {
            sink.gap_frame(stamp, frames);
        } else {
            let rest = Run::new(run.type_id, stamp, run.count - cursor.passed.count, frames);
            for part in rest.by_type() {
                let stamp = Stamp { number: part.number, arrival: part.arrival, ..stamp };
                let source = cursor.block.stream().source();
                if wants.has_type(part.type_id)
                    && let (taken, Some(pause)) = sink.events(part.type_id, stamp, source, part.frames)
                {
                    cursor.passed += taken;
                    self.next = stamp.arrival + u64::from(taken.count);
                    return Err(pause);
                }
                cursor.passed += Taken { count: part.count, bytes: part.frames.len() };
                if run.is_mixed() {
                    sink.spend(RUN_WORK);
                }
            }
        }
        self.next = run.end_arrival();
        Ok(())
    }

    /// It must follow every look at the log, and precede every step past what that look did not find.
    fn announce_losses(&mut self, terms: &Terms<'_>, sink: &mut impl Sink) {
        let is_missed = |end: Point| end.arrival > self.next && end.time_ns >= terms.times.start;
        let (losses, unkept) = (self.log.losses(), self.log.unkept());
        if self.next < self.head && losses != self.told.0 {
            for (type_id, end) in self.log.horizons_since(std::mem::replace(&mut self.told.0, losses)) {
                sink.spend(RUN_WORK);
                if is_missed(end) && terms.wants.has_type(type_id) {
                    sink.gap(type_id, GapReason::History);
                }
            }
        }
        if self.next < self.head && unkept.arrival > self.told.1 && is_missed(unkept) {
            self.told.1 = unkept.arrival;
            sink.gap(TypeId::ANY, GapReason::History);
        }
    }

    fn announce_block(&mut self, block: &Block, terms: &Terms<'_>, sink: &mut impl Sink) {
        if self.told.2.replace(block.key()) != Some(block.key()) {
            let types = block.contents().map_or(&[TypeId::ANY][..], |contents| &contents.types);
            for &type_id in types.iter().filter(|&&type_id| terms.wants.has_type(type_id)) {
                sink.gap(type_id, GapReason::History);
            }
        }
    }
}
