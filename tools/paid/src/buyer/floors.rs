//! What a buyer remembers of the keys that it no longer keeps, so that it still knows a replay.
//!
//! A run uses its keys in order, so one place stands for any number of them.

use std::collections::HashMap;
use std::mem;

use tamis_seal::{Header, Run};

/// The latest runs are remembered: at least this many, and at most twice as many, in about 17 MB.
const RUNS: usize = 200_000;

/// Where a key stands.
#[derive(Clone, Copy)]
pub struct Place {
    run: Run,
    ordinal: u64,
}

impl Place {
    /// Release 1 does not number its keys, so each of those is a run of its own.
    pub fn of(header: &Header) -> Self {
        match &header.scope {
            Some(scope) => Self { run: scope.run, ordinal: scope.ordinal },
            None => Self { run: Run(header.key.0), ordinal: 0 },
        }
    }
}

/// The earliest event that a run may still bring.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Floor {
    ordinal: u64,
    nth: u64,
}

#[derive(Default)]
pub struct Floors {
    recent: HashMap<Run, Floor>,
    older: HashMap<Run, Floor>,
}

impl Floors {
    /// The lowest number that an event under this key may have. None if its run has moved on to later keys.
    pub fn next(&self, Place { run, ordinal }: Place) -> Option<u64> {
        let floor = self.floor(run);
        (ordinal >= floor.ordinal).then_some(if ordinal == floor.ordinal { floor.nth } else { 0 })
    }

    /// Notes that a key is no longer kept, and that its events before `next` have been seen.
    pub fn raise(&mut self, Place { run, ordinal }: Place, next: u64) {
        let floor = self.floor(run).max(Floor { ordinal, nth: next });
        self.recent.insert(run, floor);
        if self.recent.len() >= RUNS {
            mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
    }

    fn floor(&self, run: Run) -> Floor {
        self.recent.get(&run).or_else(|| self.older.get(&run)).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use tamis_seal::call::Network;
    use tamis_seal::{KeyId, Secret, Series, Wallet};

    use super::*;

    fn place(run: usize, ordinal: u64) -> Place {
        Place { run: Run((run as u128).to_le_bytes()), ordinal }
    }

    #[test]
    fn one_entry_stands_for_all_of_a_runs_keys_and_never_falls() {
        let mut floors = Floors::default();
        for ordinal in [1, 2, 9, 5] {
            floors.raise(place(0, ordinal), 3);
        }
        assert_eq!(
            [0, 5, 9, 10].map(|ordinal| floors.next(place(0, ordinal))),
            [None, None, Some(3), Some(0)]
        );
        assert_eq!((floors.next(place(1, 0)), floors.recent.len()), (Some(0), 1));
    }

    #[test]
    fn keys_of_release_1_are_remembered_one_by_one() {
        let rng = &mut rand::rng();
        let publisher = Wallet::generate(Network::new(Secret::random(rng)).key());
        let [first, second] = [1, 2].map(|byte| {
            let issued =
                Header::issue(&publisher, ("report", Series([0; 16])), KeyId([byte; 16]), vec![], 1, rng);
            Place::of(&issued.unwrap().0)
        });
        let mut floors = Floors::default();
        floors.raise(second, 7);
        assert_eq!([floors.next(first), floors.next(second)], [Some(0), Some(7)]);
    }

    #[test]
    fn past_the_limit_only_the_runs_that_have_been_quiet_longest_are_forgotten() {
        let mut floors = Floors::default();
        for run in 1..=2 * RUNS {
            floors.raise(place(run, 0), 1);
            if run % 1000 == 0 {
                floors.raise(place(0, 0), u64::from(run == 1000));
            }
        }
        assert!(floors.recent.len() + floors.older.len() <= 2 * RUNS);
        assert_eq!([0, 1, RUNS + 1].map(|run| floors.next(place(run, 0))), [Some(1), Some(0), Some(1)]);
    }
}
