//! What kind of trial a seed gives, and the dice that its parts roll.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::content::TYPES;

pub type Random = Xoshiro256PlusPlus;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weather {
    /// Routers join as leaves, and nothing fails.
    Fair,
    Stormy,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub weather: Weather,
    /// How many routers are linked before any client comes.
    pub founders: usize,
    pub types: usize,
    /// Whether every summary has room for every box.
    pub is_exact: bool,
    /// Whether subscribers may stop reading. Events are then padded, to fill their queues.
    pub has_slow_readers: bool,
    /// Whether some routers begin with release 1. Each is upgraded when it starts again.
    pub is_upgrading: bool,
    /// Whether a link may be throttled, far below what is published.
    pub has_slow_links: bool,
    /// Every router's `repair.hold_ms`.
    pub hold_ms: u64,
}

impl Plan {
    pub fn draw(random: &mut Random) -> Self {
        Self {
            weather: if random.random_bool(0.2) { Weather::Fair } else { Weather::Stormy },
            founders: random.random_range(2..=9),
            types: random.random_range(1..=TYPES.len()),
            is_exact: random.random(),
            has_slow_readers: random.random_bool(0.2),
            is_upgrading: random.random_bool(0.15),
            has_slow_links: random.random_bool(0.3),
            hold_ms: pick([1_000, 5_000], random),
        }
    }

    pub fn is_stormy(&self) -> bool {
        self.weather == Weather::Stormy
    }
}

pub fn pick<T: Copy, const N: usize>(choices: [T; N], random: &mut Random) -> T {
    choices[random.random_range(0..N)]
}

/// How long a fault lasts. Some end before anybody notices, and some outlast every time-out.
pub fn outage(random: &mut Random) -> Duration {
    let longest = pick([30, 300, 1_500, 5_000], random);
    ms(random.random_range(0..longest))
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
