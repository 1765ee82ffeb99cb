//! What a session has said lately, from which a repeat can be told from a restart.
//!
//! A number that was seen before proves nothing: feeds restart, and test traffic reuses numbers. A
//! message is surely a duplicate only if the same bytes came under the same number a moment ago.

use std::collections::VecDeque;

use crate::{Nanos, SECOND, fingerprint};

const REMEMBERED: usize = 1 << 16;
/// No second line lags further than this.
const MOMENT: Nanos = 10 * SECOND;

#[derive(Clone, Copy)]
struct Seen {
    /// 0 in a gap.
    fingerprint: u64,
    time: Nanos,
}

/// How a message with a number that has been passed stands to the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recall {
    Duplicate,
    /// The same bytes had the number long ago: it is a retransmission, or the feed is being played again.
    Old,
    /// The number was used for something else.
    Reused,
    /// The number was given up as missing.
    Missed,
    Forgotten,
}

pub(super) struct Sequence {
    /// The number that is due.
    next: u64,
    /// The messages just before it.
    recent: VecDeque<Seen>,
    /// The latest time at which a message was added.
    latest: Nanos,
}

impl Default for Sequence {
    fn default() -> Self {
        Self { next: 1, recent: VecDeque::new(), latest: 0 }
    }
}

impl Sequence {
    #[inline]
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn latest(&self) -> Nanos {
        self.latest
    }

    /// Adds the message that is due.
    #[inline]
    pub fn advance(&mut self, message: &[u8], time: Nanos) {
        self.latest = self.latest.max(time);
        self.push(Seen { fingerprint: fingerprint(message) | 1, time });
        self.next += 1;
    }

    /// Gives up every number before `next`.
    pub fn skip_to(&mut self, next: u64) {
        if !self.recent.is_empty() {
            let holes = (next - self.next).min(REMEMBERED as u64);
            (0..holes).for_each(|_| self.push(Seen { fingerprint: 0, time: 0 }));
        }
        self.next = next;
    }

    pub fn recall(&self, number: u64, message: &[u8]) -> Recall {
        match self.place(number).map(|place| self.recent[place]) {
            None => Recall::Forgotten,
            Some(Seen { fingerprint: 0, .. }) => Recall::Missed,
            Some(seen) if seen.fingerprint != fingerprint(message) | 1 => Recall::Reused,
            Some(seen) if self.latest.saturating_sub(seen.time) > MOMENT => Recall::Old,
            Some(_) => Recall::Duplicate,
        }
    }

    /// Notes a message that came late, so that a second copy of it is known.
    pub fn fill(&mut self, number: u64, message: &[u8], time: Nanos) {
        if let Some(place) = self.place(number) {
            self.recent[place] = Seen { fingerprint: fingerprint(message) | 1, time };
        }
    }

    fn place(&self, number: u64) -> Option<usize> {
        self.recent
            .len()
            .checked_sub(self.next.checked_sub(number).filter(|&back| back > 0)?.try_into().ok()?)
    }

    #[inline]
    fn push(&mut self, seen: Seen) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(seen);
    }
}
