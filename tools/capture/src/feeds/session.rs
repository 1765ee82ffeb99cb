//! Merges the lines of a feed's sessions into one ordered stream each.
//!
//! A packet that is ahead of the sequence is held for a while, since the other line may yet bring
//! what lies between. Only then is that a gap.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::columns::Symbols;
use super::sequence::{Recall, Sequence};
use super::{Feed, Receiver, Segment, Transcoder};
use crate::net::Arrival;
use crate::{Batch, Nanos, SECOND, Skip};

const MAX_SESSIONS: usize = 64;
const MAX_LINES: usize = 16;
/// For each session. Past it the wait ends early.
const MAX_HELD_BYTES: usize = 8 << 20;
/// For this long after one line restarts, another may still be sending the old numbers.
const RESTART_LAG: Nanos = SECOND;

/// How lines are merged.
#[derive(Clone, Copy)]
pub(crate) struct Merge {
    /// How long a packet waits for those before it.
    pub patience: Nanos,
    /// Whether a message whose place has been passed is still given out, out of order.
    pub keep_late: bool,
}

pub(super) struct Sessions<F> {
    transcoder: Transcoder<F>,
    merge: Merge,
    sessions: Vec<Session>,
}

impl<F: Feed> Sessions<F> {
    pub fn new(merge: Merge) -> Self {
        Self { transcoder: Transcoder::default(), merge, sessions: vec![] }
    }

    /// Starts a session, in place of the one that has been quiet longest if there are too many.
    fn open(&mut self, id: u128, line: SocketAddr, batch: &mut Batch) -> usize {
        let succeeds_another = self.sessions.iter().flat_map(|it| &it.lines).any(|it| it.to == line);
        batch.tally.restarts += u64::from(succeeds_another && id != 0);
        if self.sessions.len() == MAX_SESSIONS {
            self.sessions.sort_by_key(|session| session.sequence.latest());
            self.sessions.remove(0).stop_waiting(&mut self.outlet(batch));
        }
        self.sessions.push(Session { id, ..Session::default() });
        self.sessions.len() - 1
    }

    fn outlet<'a>(&'a self, batch: &'a mut Batch) -> Outlet<'a, F> {
        Outlet { transcoder: &self.transcoder, merge: self.merge, batch }
    }
}

impl<F: Feed> Receiver for Sessions<F> {
    fn introduce(&mut self, batch: &mut Batch) {
        self.transcoder.introduce(batch);
    }

    fn receive(&mut self, datagram: &[u8], arrival: Arrival, batch: &mut Batch) -> bool {
        let Some(segment) = F::segment(datagram) else { return false };
        let known = self.sessions.iter().position(|session| session.id == segment.session);
        let whole = segment.messages::<F>().count() == usize::from(segment.count);
        let familiar = known.is_some() && segment.session != 0;
        if !(familiar || segment.convincing && whole) {
            return false;
        }
        if !whole || segment.first.checked_add(segment.count.into()).is_none() {
            batch.tally.settle(arrival.packets, Err(Skip::Malformed));
            return true;
        }
        self.introduce(batch);
        let at = known.unwrap_or_else(|| self.open(segment.session, arrival.to, batch));
        let mut outlet = Outlet { transcoder: &self.transcoder, merge: self.merge, batch };
        self.sessions[at].receive(segment, arrival, &mut outlet);
        true
    }

    fn deadline(&self) -> Option<Nanos> {
        let since = self.sessions.iter().filter_map(|session| session.waiting_since).min()?;
        Some(since.saturating_add(self.merge.patience))
    }

    fn expire(&mut self, now: Nanos, batch: &mut Batch) {
        let mut outlet = Outlet { transcoder: &self.transcoder, merge: self.merge, batch };
        for session in &mut self.sessions {
            // A capture's clock may also step back.
            let overdue = |since: Nanos| now == Nanos::MAX || since.abs_diff(now) >= self.merge.patience;
            while session.waiting_since.is_some_and(overdue) {
                session.give_up(&mut outlet);
            }
        }
    }
}

/// Where a session's messages go.
struct Outlet<'a, F> {
    transcoder: &'a Transcoder<F>,
    merge: Merge,
    batch: &'a mut Batch,
}

/// One copy of a session, known by the address that it is sent to.
struct Line {
    to: SocketAddr,
    /// The number in its latest packet.
    reached: u64,
    /// Until this time it may not have noticed a restart.
    stale_until: Nanos,
}

struct Held {
    count: u16,
    blocks: Box<[u8]>,
    arrival: Arrival,
}

#[derive(Default)]
struct Session {
    id: u128,
    sequence: Sequence,
    /// The number at which it was joined. What came before that is not a gap.
    origin: Option<u64>,
    lines: Vec<Line>,
    /// By first number, and then in order of arrival.
    held: BTreeMap<(u64, u64), Held>,
    ever_held: u64,
    held_bytes: usize,
    waiting_since: Option<Nanos>,
    symbols: Symbols,
}

impl Session {
    fn receive<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        // Numbers begin at 1, so this header was zeroed, and says nothing about order.
        if segment.first == 0 {
            self.stop_waiting(outlet);
            return self.deliver(segment, arrival, outlet, |_, _, _, _| Ok(()));
        }
        let next = self.sequence.next();
        let line = self.line(arrival.to);
        let stepped_back = segment.first < std::mem::replace(&mut line.reached, segment.first);
        if stepped_back || segment.first <= next {
            line.stale_until = 0;
        }
        if arrival.time < line.stale_until {
            return self.deliver(segment, arrival, outlet, |_, _, _, outlet| outlet.late());
        }
        if self.is_restart::<F>(segment, arrival, stepped_back) {
            self.restart(arrival, outlet);
        }
        if segment.first > self.sequence.next() {
            self.hold(segment, arrival, outlet);
        } else {
            self.accept(segment, arrival, outlet);
            self.release(outlet);
        }
    }

    fn line(&mut self, to: SocketAddr) -> &mut Line {
        let at = self.lines.iter().position(|line| line.to == to).unwrap_or_else(|| {
            self.lines.truncate(MAX_LINES - 1);
            self.lines.push(Line { to, reached: 0, stale_until: 0 });
            self.lines.len() - 1
        });
        &mut self.lines[at]
    }

    fn is_restart<F: Feed>(&self, segment: Segment<'_>, arrival: Arrival, stepped_back: bool) -> bool {
        let Some(message) = segment.messages::<F>().next() else { return false };
        if self.origin.is_none() {
            // Just joined, with no past to go by: a packet that was only overtaken adjoins the others.
            let end = segment.first + u64::from(segment.count);
            return stepped_back && self.held.keys().next().is_some_and(|&(first, _)| end < first);
        }
        segment.first < self.sequence.next()
            && match self.sequence.recall(segment.first, message) {
                Recall::Reused => true,
                Recall::Missed => false,
                Recall::Forgotten => stepped_back,
                // The clock went back to the start too: a capture has been joined to itself.
                Recall::Duplicate => {
                    stepped_back
                        && self.origin == Some(segment.first)
                        && arrival.time < self.sequence.latest()
                }
            }
    }

    fn restart<F: Feed>(&mut self, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        self.stop_waiting(outlet);
        (self.sequence, self.origin) = (Sequence::default(), None);
        for line in self.lines.iter_mut().filter(|line| line.to != arrival.to) {
            line.stale_until = arrival.time.saturating_add(RESTART_LAG);
        }
        outlet.batch.tally.restarts += 1;
    }

    fn hold<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        let held = Held { count: segment.count, blocks: segment.blocks.into(), arrival };
        self.held_bytes += size_of::<Held>() + held.blocks.len();
        self.held.insert((segment.first, self.ever_held), held);
        self.ever_held += 1;
        self.waiting_since.get_or_insert(arrival.time);
        while self.held_bytes > MAX_HELD_BYTES {
            self.give_up(outlet);
        }
    }

    /// Accepts the held packets that are no longer ahead.
    fn release<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        let before = self.held.len();
        while let Some(entry) = self.held.first_entry().filter(|it| it.key().0 <= self.sequence.next()) {
            let ((first, _), Held { count, blocks, arrival }) = entry.remove_entry();
            self.held_bytes -= size_of::<Held>() + blocks.len();
            let segment = Segment { session: self.id, first, count, blocks: &blocks, convincing: true };
            self.accept(segment, arrival, outlet);
        }
        if self.held.len() < before {
            self.waiting_since = self.held.first_key_value().map(|(_, held)| held.arrival.time);
        }
    }

    /// Declares what precedes the first held packet missing.
    fn give_up<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        let Some((&(first, _), _)) = self.held.first_key_value() else { return };
        if self.origin.is_some() {
            outlet.batch.gap(outlet.transcoder.kinds.clone(), Some(first - self.sequence.next()));
        }
        self.sequence.skip_to(first);
        self.release(outlet);
    }

    fn stop_waiting<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        while !self.held.is_empty() {
            self.give_up(outlet);
        }
    }

    /// Takes a packet that is not ahead of the sequence.
    fn accept<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        self.origin.get_or_insert(segment.first);
        self.deliver(segment, arrival, outlet, |sequence, number, message, outlet| {
            if number == sequence.next() {
                sequence.advance(message, arrival.time);
                Ok(())
            } else if sequence.recall(number, message) == Recall::Duplicate {
                outlet.batch.tally.duplicates += 1;
                Err(Skip::Duplicate)
            } else {
                sequence.fill(number, message, arrival.time);
                outlet.late()
            }
        });
    }

    /// Emits the messages that `admit` lets through. One that is emitted makes the packet used.
    #[inline]
    fn deliver<F: Feed>(
        &mut self,
        segment: Segment<'_>,
        arrival: Arrival,
        outlet: &mut Outlet<'_, F>,
        admit: impl Fn(&mut Sequence, u64, &[u8], &mut Outlet<'_, F>) -> Result<(), Skip>,
    ) {
        let mut fate = Err(Skip::Heartbeat);
        for (message, nth) in segment.messages::<F>().zip(0..) {
            let emitted = admit(&mut self.sequence, segment.first + nth, message, outlet).and_then(|()| {
                outlet.transcoder.emit(message, &mut self.symbols, arrival.time, outlet.batch)
            });
            fate = fate.or(emitted);
        }
        outlet.batch.tally.settle(arrival.packets, fate);
    }
}

impl<F> Outlet<'_, F> {
    fn late(&mut self) -> Result<(), Skip> {
        self.batch.tally.late += 1;
        if self.merge.keep_late { Ok(()) } else { Err(Skip::Late) }
    }
}
