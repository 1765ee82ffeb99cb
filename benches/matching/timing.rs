//! Times contenders, from wire bytes to interface sets, and checks that they agree.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tamis_contenders::{Contender, Deliver};
use tamis_index::BURST;
use tamis_load::score::{TURNS, median};
use tamis_load::{Events, Workload};
use tamis_wire::{Event, Schema};

/// Enough that the parts of a large index which they touch do not stay in the cache.
pub const EVENTS: usize = 1 << 18;
const CHECKED_BURSTS: usize = 16;
pub const TURN: Duration = Duration::from_millis(100);

/// A workload's events, taken burst by burst and round and round.
pub struct Feed {
    schema: Arc<Schema>,
    events: Events,
    next: usize,
}

impl Feed {
    pub fn new(workload: &Workload) -> Self {
        Self::of(workload.schema().clone(), workload.events(EVENTS))
    }

    /// There must be [`EVENTS`] of them.
    pub fn of(schema: Arc<Schema>, events: Events) -> Self {
        Self { schema, events, next: 0 }
    }

    /// Checks the bytes of the next `N` events, and routes them as one burst.
    #[inline]
    pub fn route<const N: usize>(&mut self, contender: &mut dyn Contender, deliver: Deliver<'_>) {
        let parse = |nth| Event::parse(&self.schema, self.events.get((self.next + nth) % EVENTS));
        contender.route(&std::array::from_fn::<_, N, _>(|nth| parse(nth).expect("events fit")), deliver);
        self.next += N;
    }

    /// Routes `N` events for the time it takes.
    #[inline]
    pub fn step<const N: usize>(&mut self, contender: &mut dyn Contender) {
        self.route::<N>(contender, &mut |_, interfaces| _ = black_box(interfaces));
    }

    /// Nanoseconds of this thread's CPU time per event, over one turn.
    pub fn turn<const N: usize>(&mut self, contender: &mut dyn Contender) -> f64 {
        let (first, began, cpu_began) = (self.next, Instant::now(), cpu_time());
        // The clock is read ever more rarely, so that it costs a fast contender nothing.
        while began.elapsed() < TURN {
            for _ in 0..1 + (self.next - first) / N / 8 {
                self.step::<N>(contender);
            }
        }
        (cpu_time() - cpu_began).as_nanos() as f64 / (self.next - first) as f64
    }

    /// Panics unless all give the same interfaces for the next events. Gives their mean number.
    pub fn check(&mut self, contenders: &mut [&mut dyn Contender]) -> f64 {
        self.check_bursts(CHECKED_BURSTS, contenders)
    }

    pub fn check_bursts(&mut self, bursts: usize, contenders: &mut [&mut dyn Contender]) -> f64 {
        let (first, mut agreed) = (self.next, None);
        for (place, contender) in contenders.iter_mut().enumerate() {
            let mut sets = vec![];
            self.next = first;
            for _ in 0..bursts {
                self.route::<BURST>(*contender, &mut |_, set| {
                    sets.push(Vec::from_iter(set.iter().map(|i| i.0)))
                });
            }
            sets.iter_mut().for_each(|set| set.sort_unstable());
            let agreed = agreed.get_or_insert_with(|| sets.clone());
            assert!(sets == *agreed, "contenders 0 and {place} disagree on `{}`", self.schema.name());
        }
        agreed.iter().flatten().map(Vec::len).sum::<usize>() as f64 / (bursts * BURST) as f64
    }
}

/// Runs `round` once to warm up and then once a turn, and gives the median of each of its figures.
pub fn medians<const N: usize>(mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    round();
    let rounds = [(); TURNS].map(|()| round());
    std::array::from_fn(|nth| median(rounds.map(|figures| figures[nth])))
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}

/// Keeps this thread on a core, if the machine has it.
pub fn pin(core: usize) {
    core_affinity::set_for_current(core_affinity::CoreId { id: core });
}
