//! How much a core does before it looks at its sockets and its orders again.
//!
//! Work is counted where it is done, in units of about 4 ns, so a round is bounded without a clock.

/// A round's budget for forwarding.
const BUDGET: usize = 400_000;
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
/// One send. A round that has many to make may take as much more input, or each would carry one event.
const SEND_WORK: usize = 1_200;
/// So many sends are part of any round.
const FEW_SENDS: usize = 512;

/// Copying bytes to a queue and on to the kernel.
pub const fn copy_work(bytes: usize) -> usize {
    bytes / 16
}

#[derive(Default)]
pub struct Round {
    number: u64,
    work: usize,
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
        (BUDGET + sends.saturating_sub(FEW_SENDS) * SEND_WORK).saturating_sub(self.work)
    }

    /// The work for the inputs that had to stop. They go on even if fresh input fills every round.
    pub fn left_for_stashes(&self, sends: usize) -> usize {
        self.left(sends).max(BUDGET / 4)
    }

    /// The work for testing deferred events. It grows with the rest, so that a backlog can be caught up under load.
    pub fn left_for_backlogs(&self) -> usize {
        (self.work / 2).clamp(BUDGET / 8, BUDGET / 2)
    }

    pub fn end(&mut self) {
        *self = Self { number: self.number + 1, work: 0 };
    }
}
