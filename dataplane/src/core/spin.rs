//! How long a core polls before it sleeps.

use std::time::{Duration, Instant};

/// Polls for up to the tuned limit while work keeps coming within it. Each longer pause halves the
/// polling, so sparse traffic costs little, and the first short pause restores it.
pub struct Spin {
    limit: Duration,
    current: Duration,
    last_work: Instant,
}

impl Spin {
    pub fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, current: limit, last_work: now }
    }

    pub fn worked(&mut self, now: Instant) {
        let pause = now - std::mem::replace(&mut self.last_work, now);
        // A sleep ends in several turns at once; those say nothing of the traffic.
        if pause > self.limit {
            self.current /= 2;
        } else if pause > self.current {
            self.current = self.limit;
        }
    }

    pub fn is_on(&self, now: Instant) -> bool {
        now - self.last_work < self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_pauses_shorten_the_spin_and_a_short_one_restores_it() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let mut spin = Spin::new(ms(8), start);
        assert!(spin.is_on(start + ms(7)) && !spin.is_on(start + ms(8)));
        (1..=3).for_each(|n| spin.worked(start + ms(100 * n)));
        assert!(spin.is_on(start + ms(300)) && !spin.is_on(start + ms(301)));
        spin.worked(start + ms(305));
        assert!(spin.is_on(start + ms(312)));
    }
}
