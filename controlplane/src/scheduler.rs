//! Whose input is served next. Work is counted in requests of the usual size.
//!
//! Interfaces take turns, round robin, so a client with a million requests delays another's by one
//! quantum. A request cannot be divided, so a turn may pass its quantum. An interface whose last turn
//! passed it by far is *heavy*. Heavy interfaces queue apart, and get every other round, so all of them
//! together delay a light one by one such turn.

use std::collections::VecDeque;
use std::time::Instant;

use tamis_dataplane::{Ending, InterfaceId, Notice};
use tamis_wire::frame::Frame;

use crate::table::InterfaceTable;

/// The work after which the next interface has its turn.
pub(crate) const QUANTUM: usize = 64;
/// A turn of this much work makes its interface heavy.
const HEAVY_WORK: usize = 8 * QUANTUM;

#[derive(Default)]
pub(crate) struct Scheduler {
    entries: InterfaceTable<Entry>,
    light: VecDeque<InterfaceId>,
    heavy: VecDeque<InterfaceId>,
    round: Round,
}

#[derive(Default)]
struct Entry {
    inbox: VecDeque<Arrival>,
    /// How much of the first arrival's frames has been served.
    served_bytes: usize,
    /// Whether it is in one of the two queues.
    is_queued: bool,
    is_heavy: bool,
}

struct Arrival {
    notice: Notice,
    at: Instant,
}

/// The turns of one step.
#[derive(Default)]
struct Round {
    budget: usize,
    work: usize,
    may_serve_heavy: bool,
    had_heavy_turn: bool,
}

impl Scheduler {
    pub fn handle_open(&mut self, id: InterfaceId) {
        self.entries.insert(id, Entry::default());
    }

    /// Forgets an interface that is [idle](Self::is_idle).
    pub fn handle_release(&mut self, id: InterfaceId) {
        debug_assert!(self.is_idle(id));
        self.entries.remove(id);
    }

    /// Queues news from a core. That of an interface which is not open is dropped.
    pub fn handle_notice(&mut self, from: InterfaceId, notice: Notice, now: Instant) {
        if let Some(entry) = self.entries.get_mut(from) {
            entry.inbox.push_back(Arrival { notice, at: now });
            self.wake(from);
        }
    }

    /// Gives an interface a turn, whether or not it has input.
    pub fn wake(&mut self, id: InterfaceId) {
        let entry = &mut self.entries[id];
        if !entry.is_queued {
            entry.is_queued = true;
            let queue = if entry.is_heavy { &mut self.heavy } else { &mut self.light };
            queue.push_back(id);
        }
    }

    /// Whether anybody waits for a turn.
    pub fn has_work(&self) -> bool {
        !self.light.is_empty() || !self.heavy.is_empty()
    }

    pub fn has_input(&self, id: InterfaceId) -> bool {
        !self.entries[id].inbox.is_empty()
    }

    /// Whether an interface has done all its work.
    pub fn is_idle(&self, id: InterfaceId) -> bool {
        !self.entries[id].is_queued
    }

    /// Starts a round of turns, which ends after `budget` work.
    pub fn start_round(&mut self, budget: usize) {
        let may_serve_heavy = !self.round.had_heavy_turn || self.light.is_empty();
        self.round = Round { budget, work: 0, may_serve_heavy, had_heavy_turn: false };
    }

    /// The work of this round so far.
    pub fn round_work(&self) -> usize {
        self.round.work
    }

    /// The round's next turn, which must come back to [`handle_turn_end`](Self::handle_turn_end).
    pub fn poll_turn(&mut self) -> Option<Turn> {
        let may_serve_heavy = std::mem::take(&mut self.round.may_serve_heavy);
        let budget_left = self.round.budget.saturating_sub(self.round.work);
        let (interface, quantum) = if may_serve_heavy && !self.heavy.is_empty() {
            (self.heavy.pop_front()?, QUANTUM)
        } else if budget_left > 0 {
            (self.light.pop_front()?, QUANTUM.min(budget_left))
        } else {
            return None;
        };
        let entry = &mut self.entries[interface];
        debug_assert!(entry.is_queued);
        entry.is_queued = false;
        let (inbox, served_bytes) = (std::mem::take(&mut entry.inbox), entry.served_bytes);
        Some(Turn { interface, inbox, served_bytes, quantum, work: 0 })
    }

    pub fn handle_turn_end(&mut self, Turn { interface, inbox, served_bytes, quantum, work }: Turn) {
        let entry = &mut self.entries[interface];
        debug_assert!(entry.inbox.is_empty(), "nothing arrives during a turn");
        debug_assert!(inbox.is_empty() || work >= quantum, "a turn ends early only for lack of input");
        (entry.inbox, entry.served_bytes) = (inbox, served_bytes);
        // A turn with nothing to do says nothing of the next request.
        if work > 0 {
            entry.is_heavy = work >= HEAVY_WORK;
        }
        self.round.work += work;
        self.round.had_heavy_turn |= work >= HEAVY_WORK;
        if work >= quantum {
            self.wake(interface);
        }
    }
}

/// One interface's turn. It has that interface's inbox meanwhile, so frames are read in place.
pub(crate) struct Turn {
    interface: InterfaceId,
    inbox: VecDeque<Arrival>,
    served_bytes: usize,
    quantum: usize,
    work: usize,
}

/// The next thing to serve.
pub(crate) enum Input<'a> {
    /// A control frame, and when it arrived.
    Frame(Frame<'a>, Instant),
    /// This many bytes of frames have been served, so the core may read more.
    Consumed(usize),
    Ended(Ending),
    Gone,
}

impl Turn {
    pub fn interface(&self) -> InterfaceId {
        self.interface
    }

    pub fn work_left(&self) -> usize {
        self.quantum.saturating_sub(self.work)
    }

    pub fn charge(&mut self, work: usize) {
        self.work += work;
    }

    /// The next input, until there is none or the quantum has been [charged](Self::charge).
    pub fn poll_input(&mut self) -> Option<Input<'_>> {
        let has_frame = match &self.inbox.front()?.notice {
            Notice::Frames(frames) if self.served_bytes == frames.len() => {
                self.inbox.pop_front();
                return Some(Input::Consumed(std::mem::take(&mut self.served_bytes)));
            }
            notice => matches!(notice, Notice::Frames(_)),
        };
        if self.work_left() == 0 {
            return None;
        }
        if has_frame {
            return self.next_frame();
        }
        match self.inbox.pop_front()?.notice {
            Notice::Ended(ending) => Some(Input::Ended(ending)),
            _ => Some(Input::Gone),
        }
    }

    fn next_frame(&mut self) -> Option<Input<'_>> {
        let Arrival { notice: Notice::Frames(frames), at } = self.inbox.front()? else { return None };
        let frame =
            Frame::split_off(&mut &frames[self.served_bytes..]).expect("a core passes on whole frames");
        self.served_bytes += frame.header.frame_bytes();
        Some(Input::Frame(frame, *at))
    }
}

#[cfg(test)]
mod tests {
    use tamis_wire::message::{Request, RequestId};

    use super::*;

    /// A scheduler whose nth interface has sent `requests[n]` requests.
    fn scheduler(requests: &[usize]) -> Scheduler {
        let mut scheduler = Scheduler::default();
        for (id, &count) in (0..).map(InterfaceId).zip(requests) {
            let mut frames = vec![];
            (0..count).for_each(|_| Request::Sync { request: RequestId(0) }.put_frame(&mut frames));
            scheduler.handle_open(id);
            scheduler.handle_notice(id, Notice::Frames(frames), Instant::now());
        }
        scheduler
    }

    /// Who had a turn, with the number of its requests that were served.
    fn round(scheduler: &mut Scheduler, budget: usize, cost: fn(u32) -> usize) -> Vec<(u32, usize)> {
        let mut turns = vec![];
        scheduler.start_round(budget);
        while let Some(mut turn) = scheduler.poll_turn() {
            let (id, mut served) = (turn.interface().0, 0);
            while let Some(input) = turn.poll_input() {
                if matches!(input, Input::Frame(..)) {
                    served += 1;
                    turn.charge(cost(id));
                }
            }
            turns.push((id, served));
            scheduler.handle_turn_end(turn);
        }
        turns
    }

    #[test]
    fn a_long_backlog_is_served_a_quantum_at_a_time_and_in_full() {
        let mut scheduler = scheduler(&[200, 1]);
        assert_eq!(round(&mut scheduler, 150, |_| 1), [(0, 64), (1, 1), (0, 64), (0, 21)]);
        assert_eq!(round(&mut scheduler, 150, |_| 1), [(0, 51)]);
        assert!(!scheduler.has_work());
    }

    #[test]
    fn heavy_interfaces_share_every_other_round() {
        let mut scheduler = scheduler(&[9, 9, 999]);
        let cost = |id| if id < 2 { HEAVY_WORK } else { 1 };
        let rounds: Vec<_> = (0..6).flat_map(|_| round(&mut scheduler, QUANTUM, cost)).collect();
        assert_eq!(rounds, [(0, 1), (1, 1), (2, 64), (0, 1), (2, 64), (1, 1)]);
    }
}
