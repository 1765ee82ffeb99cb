//! How much a core does before it looks at its sockets and its orders again.
//!
//! Work is counted where it is done, in units of about 4 ns, so no clock is read inside a round. Cache misses and a
//! slow host can make a unit ten times that, so the budget follows how long the last full rounds took.
//!
//! The budget shrinks when rounds keep taking over 2 ms. An input that is past its quantum keeps the rest of its bytes
//! in its stash, and its socket is not read meanwhile.

use std::time::Duration;

/// The least and the most that a round's budget for forwarding can be.
const BUDGET: [usize; 2] = [25_000, 800_000];
/// How long a full round should take, without its sends. A smaller budget would not make those any fewer.
const TARGET: Duration = Duration::from_millis(2);
/// So many full rounds in a row must be slow. One alone may have met a pause of the host, and shorter rounds
/// would then only spread the same events over more sends.
const SLOW_ROUNDS: u32 = 3;
/// What an input may do in a round, however much the others have done.
pub const QUANTUM: usize = 4_000;

/// Checking an event and reading its keys.
pub const EVENT_WORK: usize = 4;
/// Finding an interface's queue.
pub const DELIVERY_WORK: usize = 8;
/// Conflating an event for one subscriber.
pub const CONFLATION_WORK: usize = 16;
/// Wording a rejection, or a gap notice for one subscriber.
pub const NOTICE_WORK: usize = 100;
/// One send, on a host whose units are short. A round that has many to make may take as much more input, or each would
/// carry one event.
const SEND_WORK: usize = 3_600;
/// So many sends are part of any round.
const FEW_SENDS: usize = 512;

/// Copying bytes to a queue and on to the kernel.
pub const fn copy_work(bytes: usize) -> usize {
    bytes / 16
}

pub struct Round {
    number: u64,
    work: usize,
    budget: usize,
    slow_rounds: u32,
}

impl Default for Round {
    fn default() -> Self {
        Self { number: 0, work: 0, budget: BUDGET[1], slow_rounds: 0 }
    }
}

impl Round {
    pub fn number(&self) -> u64 {
        self.number
    }

    #[inline]
    pub fn work(&self) -> usize {
        self.work
    }

    #[inline]
    pub fn add(&mut self, work: usize) {
        self.work += work;
    }

    /// What is left of the budget, if so many `sends` are due.
    #[inline]
    pub fn left(&self, sends: usize) -> usize {
        (self.budget + sends.saturating_sub(FEW_SENDS) * SEND_WORK).saturating_sub(self.work)
    }

    /// The work for the inputs that had to stop. They go on even if fresh input fills every round.
    pub fn left_for_stashes(&self, sends: usize) -> usize {
        self.left(sends).max(self.budget / 4)
    }

    /// The work for testing deferred events. It grows with the rest, so that a backlog can be caught up under load.
    pub fn left_for_backlogs(&self) -> usize {
        (self.work / 2).clamp(self.budget / 8, self.budget / 2)
    }

    /// Whether it has done so little that work which can wait may be done.
    pub fn has_time_to_spare(&self) -> bool {
        self.work < self.budget / 8
    }

    /// `elapsed` tells how long it has taken, and is asked only if it has done much.
    #[inline]
    pub fn end(&mut self, elapsed: impl FnOnce() -> Duration) {
        let fitting = match (self.work >= self.budget / 2).then(elapsed) {
            Some(elapsed) => self.handle_full_round(elapsed),
            None => usize::MAX,
        };
        let (least, most) = (self.budget / 2, self.budget + self.budget / 16);
        self.budget = fitting.clamp(least, most).clamp(BUDGET[0], BUDGET[1]);
        (self.number, self.work) = (self.number + 1, 0);
    }

    /// Returns the most that the next budget should be.
    fn handle_full_round(&mut self, elapsed: Duration) -> usize {
        if elapsed <= TARGET {
            self.slow_rounds = 0;
            return usize::MAX;
        }
        self.slow_rounds = SLOW_ROUNDS.min(self.slow_rounds + 1);
        if self.slow_rounds < SLOW_ROUNDS {
            return self.budget;
        }
        (self.work.min(self.budget) as f64 * TARGET.div_duration_f64(elapsed)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_shrinks_until_slow_rounds_keep_their_time_and_then_recovers() {
        let mut round = Round::default();
        let mut run = |unit_ns: u64| {
            let mut elapsed = Duration::ZERO;
            for _ in 0..100 {
                elapsed = Duration::from_nanos(round.left(0) as u64 * unit_ns);
                round.add(round.left(0));
                round.end(|| elapsed);
            }
            (elapsed, round.left(0))
        };
        assert!(run(40).0 <= TARGET + TARGET / 8);
        assert_eq!(run(2).1, BUDGET[1]);
    }

    #[test]
    fn rounds_that_lose_their_cpu_now_and_then_keep_their_budget() {
        let mut round = Round::default();
        for elapsed_ms in [1, 5, 1, 5, 5].repeat(20) {
            round.add(round.left(0));
            round.end(|| Duration::from_millis(elapsed_ms));
            assert_eq!(round.left(0), BUDGET[1]);
        }
    }
}
