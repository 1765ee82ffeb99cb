//! The lines that carry copies of one session, and what each has been seen to do.

use super::Segment;
use super::stored::Stored;
use crate::net::{Arrival, LineId};
use crate::{Nanos, SECOND};

const MAX_LINES: usize = 16;
/// For this long after one line restarts, another may still be sending the old numbers.
const RESTART_LAG: Nanos = SECOND;

struct Line {
    id: LineId,
    /// The first number in its latest packet.
    reached: u64,
    /// The number after its furthest packet.
    end: u64,
    /// Until this time it may not have noticed a restart.
    stale_until: Nanos,
    /// A packet whose number is believed only if the line's next packet bears it out.
    suspect: Option<Stored>,
}

/// How a packet stands to the earlier ones of its line.
pub(super) struct Step {
    pub is_back: bool,
    /// How many numbers the line has left out before it.
    pub missed: u64,
    /// Whether it has a number from before a restart.
    pub is_stale: bool,
}

#[derive(Default)]
pub(super) struct Lines(Vec<Line>);

impl Lines {
    /// Notes a packet that is believed. `next` is the number that the session awaits.
    pub fn step(&mut self, segment: Segment<'_>, arrival: Arrival, next: u64) -> Step {
        let Some(line) = self.line(arrival.line()) else {
            return Step { is_back: false, missed: 0, is_stale: false };
        };
        let is_back = segment.first < std::mem::replace(&mut line.reached, segment.first);
        if is_back || segment.first <= next {
            line.stale_until = 0;
        }
        let is_stale = arrival.time < line.stale_until;
        let missed = if line.end == 0 { 0 } else { segment.first.saturating_sub(line.end) };
        line.end = if is_stale { 0 } else { line.end.max(segment.end()) };
        Step { is_back, missed, is_stale }
    }

    /// Gives the packet back if there are too many lines to follow another.
    pub fn suspect(&mut self, packet: Stored) -> Option<Stored> {
        match self.line(packet.arrival.line()) {
            Some(line) => line.suspect.replace(packet),
            None => Some(packet),
        }
    }

    pub fn take_suspect(&mut self, id: LineId) -> Option<Stored> {
        self.0.iter_mut().find(|line| line.id == id)?.suspect.take()
    }

    pub fn take_suspects(&mut self) -> Vec<Stored> {
        self.0.iter_mut().filter_map(|line| line.suspect.take()).collect()
    }

    /// The numbering has begun again, at this time. Only some lines have shown that they know.
    pub fn handle_restart(&mut self, time: Nanos, knows: impl Fn(LineId) -> bool) {
        for line in &mut self.0 {
            line.end = 0;
            line.stale_until = if knows(line.id) { 0 } else { time.saturating_add(RESTART_LAG) };
        }
    }

    pub fn has(&self, id: LineId) -> bool {
        self.0.iter().any(|line| line.id == id)
    }

    /// Whether every line has gone past this number.
    pub fn are_past(&self, number: u64) -> bool {
        self.0.iter().all(|line| line.reached > number)
    }

    fn line(&mut self, id: LineId) -> Option<&mut Line> {
        if !self.has(id) && self.0.len() < MAX_LINES {
            self.0.push(Line { id, reached: 0, end: 0, stale_until: 0, suspect: None });
        }
        self.0.iter_mut().find(|line| line.id == id)
    }
}
