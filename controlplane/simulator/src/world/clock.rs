//! Virtual time, and what is due to happen in it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::fabric::SocketId;

pub enum Task {
    Read(SocketId),
    /// One of a router's cores has its turn.
    Turn {
        router: usize,
        core: usize,
    },
    /// A router's control thread has its turn.
    Step(usize),
    /// One life of a router learns how its call went.
    Dial {
        router: usize,
        life: u64,
        address: String,
    },
}

pub struct Clock {
    start: Instant,
    now: Duration,
    agenda: BTreeMap<Duration, VecDeque<Task>>,
}

impl Clock {
    pub fn new() -> Self {
        Self { start: Instant::now(), now: Duration::ZERO, agenda: BTreeMap::new() }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// The time, as a control plane takes it.
    pub fn instant(&self) -> Instant {
        self.start + self.now
    }

    pub fn time_of(&self, instant: Instant) -> Duration {
        instant - self.start
    }

    pub fn schedule(&mut self, at: Duration, task: Task) {
        debug_assert!(at >= self.now);
        self.agenda.entry(at).or_default().push_back(task);
    }

    /// Moves on to the next task, or else to `until`.
    pub fn poll_task(&mut self, until: Duration) -> Option<Task> {
        while let Some(mut tasks) = self.agenda.first_entry().filter(|tasks| *tasks.key() <= until) {
            self.now = *tasks.key();
            match tasks.get_mut().pop_front() {
                Some(task) => return Some(task),
                None => drop(tasks.remove()),
            }
        }
        self.now = until;
        None
    }
}
