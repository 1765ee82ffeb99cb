//! Merges the lines of one session into one ordered stream.
//!
//! | A packet that is | Waits | Until |
//! |---|---|---|
//! | Ahead | For another line, or a re-request server, to bring what lies between | That is given up as a gap |
//! | Far ahead, or a heartbeat that is ahead | For the next packet of its line | That bears it out, or it is a stray |
//! | Long past | For the sequence to go on, which makes it a retransmission | It is taken for a restart |

use super::lines::Lines;
use super::sequence::{Recall, Sequence};
use super::stored::{Ahead, Behind, Stored};
use super::symbols::{Directory, Symbols};
use super::{Feed, Merge, Place, Request, Run, Segment, Transcoder};
use crate::net::{Arrival, LineId};
use crate::{Batch, Nanos, SECOND, Skip};

/// A wrong number that is believed silences the feed up to it, so one packet alone may skip only so many.
const NEAR: u64 = 1024;
/// A second heartbeat that comes sooner than this may be a copy of the first.
const ECHO: Nanos = SECOND / 10;
/// How many times a re-request server is asked before a hole is given up.
const ATTEMPTS: u64 = 10;

/// Where a session's messages go.
pub(super) struct Outlet<'a, F> {
    pub transcoder: &'a Transcoder<F>,
    pub merge: Merge,
    pub batch: &'a mut Batch,
}

/// What a packet's number says of the sequence.
enum Sign {
    /// It goes on.
    Alive,
    Nothing,
    MayHaveRestarted {
        is_beginning: bool,
    },
    Restarted,
}

pub(super) struct Session {
    run: Run,
    sequence: Sequence,
    /// The number at which it was joined. What came before that is not a gap.
    origin: Option<u64>,
    /// Whether a live session has yet to be told where an earlier handler left it.
    is_new: bool,
    lines: Lines,
    ahead: Ahead,
    behind: Behind,
    /// The number that a re-request server was last asked for, and when.
    asked: Option<(u64, Nanos)>,
    /// When asking last got it further.
    helped_at: Nanos,
    symbols: Symbols,
}

impl Session {
    pub fn new(id: u128, is_live: bool, directory: Option<Directory>) -> Self {
        Self {
            run: Run { session: id, restarts: 0 },
            sequence: Sequence::default(),
            origin: None,
            is_new: is_live,
            lines: Lines::default(),
            ahead: Ahead::default(),
            behind: Behind::default(),
            asked: None,
            helped_at: 0,
            symbols: Symbols::new(directory),
        }
    }

    pub fn run(&self) -> Run {
        self.run
    }

    pub fn latest(&self) -> Nanos {
        self.sequence.latest()
    }

    pub fn is_on(&self, line: LineId) -> bool {
        self.lines.has(line)
    }

    pub fn receive<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        // Numbers begin at 1, so this header was zeroed, and says nothing about order.
        if segment.first == 0 {
            self.stop_waiting(outlet);
            return self.deliver(segment, arrival, outlet, |_, _, _, _| Ok(()));
        }
        if let Some(suspect) = self.lines.take_suspect(arrival.line()) {
            match self.bears_out(&suspect, segment, arrival) {
                true => self.believe(suspect.segment(), suspect.arrival, outlet),
                false => self.dismiss(&suspect, outlet),
            }
        }
        let is_suspect =
            if segment.count == 0 { segment.first > self.expected() } else { self.is_far(segment) };
        if !is_suspect {
            self.believe(segment, arrival, outlet);
        } else if let Some(refused) = self.lines.suspect(Stored::new(segment, arrival)) {
            self.dismiss(&refused, outlet);
        }
    }

    /// Takes a re-request server's answer, which may fill a hole and says nothing else.
    pub fn receive_answer<F: Feed>(
        &mut self,
        segment: Segment<'_>,
        arrival: Arrival,
        outlet: &mut Outlet<'_, F>,
    ) {
        let next = self.sequence.next();
        if self.origin.is_none() || !(segment.first..segment.end()).contains(&next) {
            return outlet.batch.tally.settle(arrival.packets, Err(Skip::Duplicate));
        }
        self.accept(segment, arrival, outlet);
        outlet.batch.tally.recovered += self.sequence.next() - next;
        self.helped_at = arrival.time;
        self.release(outlet);
    }

    /// The first number of a live session that has been joined part-way, once. [`resume`](Self::resume) may follow.
    pub fn poll_joined(&mut self) -> Option<u64> {
        let first = self.origin.or(self.ahead.first()).filter(|_| self.is_new)?;
        self.is_new = false;
        Some(first)
    }

    /// An earlier handler had come to `next`, so what lies between that and the first packet is missing.
    pub fn resume(&mut self, next: u64, now: Nanos) {
        if self.origin.is_none() && self.ahead.first().is_some_and(|first| (1..first).contains(&next)) {
            self.sequence.skip_to(next);
            (self.origin, self.helped_at) = (Some(next), now);
        }
    }

    /// What to ask a re-request server for now.
    pub fn poll_request<F: Feed>(&mut self, now: Nanos, merge: Merge) -> Option<Request> {
        self.request_due(merge).filter(|&due| due <= now)?;
        let next = self.sequence.next();
        let is_repeat = self.asked.replace((next, now)).is_some_and(|(number, _)| number == next);
        Some(Request { datagram: F::REQUEST?(self.run.session, next..self.ahead.first()?), is_repeat })
    }

    /// When [`expire`](Self::expire) or [`poll_request`](Self::poll_request) next has something to do.
    pub fn deadline(&self, merge: Merge) -> Option<Nanos> {
        let hole = self.hole_wait(merge).map(|(since, patience)| since.saturating_add(patience));
        let restart = self.behind.since().map(|since| since.saturating_add(Behind::PATIENCE));
        [hole, restart, self.request_due(merge)].into_iter().flatten().min()
    }

    pub fn expire<F: Feed>(&mut self, now: Nanos, outlet: &mut Outlet<'_, F>) {
        // A capture's clock may also step back.
        let is_overdue = |(since, patience): (Nanos, Nanos)| since.abs_diff(now) >= patience;
        while self.hole_wait(outlet.merge).is_some_and(is_overdue) {
            self.give_up(outlet);
        }
        if self.behind.since().is_some_and(|since| is_overdue((since, Behind::PATIENCE))) {
            self.judge_behind(outlet);
        }
    }

    /// Ends every wait. Nothing more can bear out a suspect, so only a capture, which it cannot harm, believes it.
    pub fn finish<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        self.judge_behind(outlet);
        for suspect in self.lines.take_suspects() {
            let segment = suspect.segment();
            if outlet.merge.is_live || (segment.count == 0 && self.is_far(segment)) {
                self.dismiss(&suspect, outlet);
            } else {
                self.believe(segment, suspect.arrival, outlet);
            }
        }
        self.judge_behind(outlet);
        self.stop_waiting(outlet);
    }

    /// The number after all that it has believed.
    fn expected(&self) -> u64 {
        self.ahead.end().unwrap_or(0).max(self.sequence.next())
    }

    fn is_far(&self, segment: Segment<'_>) -> bool {
        let has_begun = self.origin.is_some() || self.ahead.first().is_some();
        (has_begun || segment.count == 0) && segment.first.saturating_sub(self.expected()) > NEAR
    }

    /// Whether the packet that follows a suspect on its line is about as far on.
    fn bears_out(&self, suspect: &Stored, segment: Segment<'_>, arrival: Arrival) -> bool {
        let claim = suspect.segment();
        if !self.is_far(claim) {
            return segment.first >= claim.first;
        }
        let is_echo = (segment.first, segment.count) == (claim.first, claim.count)
            && arrival.time.abs_diff(suspect.arrival.time) < ECHO;
        !is_echo && segment.first > self.expected() && segment.first.saturating_add(NEAR) >= claim.first
    }

    /// A suspect's number was wrong, or has been overtaken. Its messages have no place.
    fn dismiss<F: Feed>(&mut self, suspect: &Stored, outlet: &mut Outlet<'_, F>) {
        outlet.batch.tally.strays += u64::from(self.is_far(suspect.segment()));
        self.deliver(suspect.segment(), suspect.arrival, outlet, |_, _, _, outlet| outlet.late());
    }

    fn believe<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        let step = self.lines.step(segment, arrival, self.sequence.next());
        if step.is_stale {
            return self.deliver(segment, arrival, outlet, |_, _, _, outlet| outlet.late());
        }
        outlet.batch.count_missed(arrival.interface, step.missed);
        match self.sign::<F>(segment, arrival, step.is_back) {
            Sign::Alive => self.drop_behind(outlet),
            Sign::Nothing => {}
            Sign::Restarted => self.restart(Some(arrival), outlet),
            Sign::MayHaveRestarted { is_beginning } => {
                self.behind.add(Stored::new(segment, arrival), is_beginning);
                if self.behind.is_full() {
                    self.judge_behind(outlet);
                }
                return;
            }
        }
        self.place(segment, arrival, outlet);
    }

    fn sign<F: Feed>(&self, segment: Segment<'_>, arrival: Arrival, is_back: bool) -> Sign {
        let due = if self.origin.is_some() { self.sequence.next() } else { self.ahead.first().unwrap_or(1) };
        if segment.first >= due || segment.end() > due {
            return Sign::Alive;
        }
        let Some(message) = segment.messages::<F>().next() else { return Sign::Nothing };
        let (is_origin, is_in_doubt) = (self.origin == Some(segment.first), self.behind.is_on(arrival));
        match self.origin.map(|_| self.sequence.recall(segment.first, message)) {
            Some(Recall::Reused) => Sign::Restarted,
            // The clock went back to the start too: a capture has been joined to itself.
            Some(Recall::Duplicate) if is_back && is_origin && arrival.time < self.latest() => {
                Sign::Restarted
            }
            Some(Recall::Old) => Sign::MayHaveRestarted { is_beginning: is_origin },
            // Just joined, with no past to go by: a packet that was only overtaken adjoins the others.
            None if segment.end() == due && !is_in_doubt => Sign::Nothing,
            None | Some(Recall::Forgotten) if is_back || is_in_doubt => {
                Sign::MayHaveRestarted { is_beginning: is_origin || segment.first <= NEAR }
            }
            _ if is_in_doubt => Sign::MayHaveRestarted { is_beginning: false },
            _ => Sign::Nothing,
        }
    }

    fn judge_behind<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        if self.behind.is_restart() { self.restart(None, outlet) } else { self.drop_behind(outlet) }
    }

    /// They were retransmissions.
    #[inline]
    fn drop_behind<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        for packet in self.behind.take() {
            match self.origin {
                Some(_) => self.accept(packet.segment(), packet.arrival, outlet),
                None => {
                    self.deliver(packet.segment(), packet.arrival, outlet, |_, _, _, outlet| outlet.late())
                }
            }
        }
    }

    /// Begins a new run, with the packets that were in doubt. Another may have brought `proof`.
    fn restart<F: Feed>(&mut self, proof: Option<Arrival>, outlet: &mut Outlet<'_, F>) {
        for suspect in self.lines.take_suspects() {
            self.dismiss(&suspect, outlet);
        }
        self.stop_waiting(outlet);
        let packets = self.behind.take();
        let arrivals = || packets.iter().map(|packet| packet.arrival).chain(proof);
        let time = arrivals().last().map_or(0, |arrival| arrival.time);
        self.lines.handle_restart(time, |line| arrivals().any(|arrival| arrival.line() == line));
        (self.sequence, self.origin, self.asked) = (Sequence::default(), None, None);
        self.run.restarts += 1;
        outlet.batch.tally.restarts += 1;
        for packet in &packets {
            self.place(packet.segment(), packet.arrival, outlet);
        }
    }

    #[inline]
    fn place<F: Feed>(&mut self, segment: Segment<'_>, arrival: Arrival, outlet: &mut Outlet<'_, F>) {
        if segment.first > self.sequence.next() {
            self.ahead.add(Stored::new(segment, arrival));
            while self.ahead.is_full() {
                self.give_up(outlet);
            }
        } else {
            self.accept(segment, arrival, outlet);
            self.release(outlet);
        }
    }

    /// Since when the first hole has waited, and how long it may.
    fn hole_wait(&self, merge: Merge) -> Option<(Nanos, Nanos)> {
        let since = self.ahead.since().filter(|_| !self.is_new || self.origin.is_some())?;
        let asking = merge.asking.filter(|_| self.origin.is_some()).unwrap_or(0);
        Some((since.max(self.helped_at), merge.patience.saturating_add(asking)))
    }

    /// A hole is asked for as soon as no line can bring it any more, or they have had their time.
    fn request_due(&self, merge: Merge) -> Option<Nanos> {
        let (asking, since, next) =
            (merge.asking?, self.origin.and(self.ahead.since())?, self.sequence.next());
        Some(match self.asked {
            Some((number, at)) if number == next => at.saturating_add(asking.div_ceil(ATTEMPTS)),
            _ if self.lines.are_past(next) => 0,
            _ => since.saturating_add(merge.patience),
        })
    }

    /// Accepts the packets that are no longer ahead.
    fn release<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        while let Some(packet) = self.ahead.pop_due(self.sequence.next()) {
            self.accept(packet.segment(), packet.arrival, outlet);
        }
    }

    /// Declares what precedes the first waiting packet missing.
    fn give_up<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        let Some(first) = self.ahead.first() else { return };
        if self.origin.is_some() {
            outlet.batch.gap(outlet.transcoder.kinds.clone(), Some(first - self.sequence.next()));
            outlet.note_place(self.run, first);
        }
        self.sequence.skip_to(first);
        self.release(outlet);
    }

    fn stop_waiting<F: Feed>(&mut self, outlet: &mut Outlet<'_, F>) {
        while self.ahead.first().is_some() {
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
            } else if matches!(sequence.recall(number, message), Recall::Duplicate | Recall::Old) {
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
        for (message, number) in segment.messages::<F>().zip(segment.first..segment.end()) {
            let emitted = admit(&mut self.sequence, number, message, outlet).and_then(|()| {
                outlet.transcoder.emit(message, &mut self.symbols, arrival.time, outlet.batch)
            });
            if emitted.is_ok() {
                outlet.note_place(self.run, if segment.first == 0 { 0 } else { number });
            }
            fate = fate.or(emitted);
        }
        self.symbols.report(&mut outlet.batch.tally);
        outlet.batch.tally.settle(arrival.packets, fate);
    }
}

impl<F> Outlet<'_, F> {
    /// A capture still yields a message whose place has been passed, out of order.
    fn late(&mut self) -> Result<(), Skip> {
        self.batch.tally.late += 1;
        if self.merge.is_live { Err(Skip::Late) } else { Ok(()) }
    }

    #[inline]
    fn note_place(&mut self, run: Run, number: u64) {
        if self.merge.is_live {
            self.batch.note_place(Place { run, number });
        }
    }
}
