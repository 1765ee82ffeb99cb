//! What `seen` successes say of the number of trials, when each succeeds with a known `share`.

/// Terms below this add nothing to any tail that is asked about.
const NEGLIGIBLE: f64 = 1e-18;

#[derive(Clone, Copy)]
pub struct Sample {
    pub seen: u64,
    /// Above 0, and at most 1.
    pub share: f64,
}

impl Sample {
    /// The fewest trials that would give this many successes or more with a chance above `tail`.
    pub fn fewest_trials(self, tail: f64) -> u64 {
        self.first(|trials| self.at_least(self.seen, trials) > tail)
    }

    /// The most trials that would give this many successes or fewer with a chance above `tail`.
    pub fn most_trials(self, tail: f64) -> u64 {
        self.first(|trials| 1.0 - self.at_least(self.seen + 1, trials) <= tail) - 1
    }

    /// Bisects between as many trials as successes, and far more than could have given them.
    fn first(self, holds: impl Fn(u64) -> bool) -> u64 {
        let (mut low, mut high) = (self.seen, ((2.0 * self.seen as f64 + 100.0) / self.share) as u64);
        while low < high {
            let middle = low.midpoint(high);
            if holds(middle) { high = middle } else { low = middle + 1 }
        }
        low
    }

    /// The exact tail, summed on the side of the mean where its terms fall away.
    fn at_least(self, successes: u64, trials: u64) -> f64 {
        let (term, counts) = (|count| self.exactly(count, trials), |term: &f64| *term > NEGLIGIBLE);
        if successes as f64 > self.share * trials as f64 {
            (successes..=trials).map(term).take_while(counts).sum()
        } else {
            1.0 - (0..successes).rev().map(term).take_while(counts).sum::<f64>()
        }
    }

    /// The chance of just so many successes. It is worked out in logarithms, since its factors overflow.
    fn exactly(self, successes: u64, trials: u64) -> f64 {
        let Some(failures) = trials.checked_sub(successes) else { return 0.0 };
        if self.share >= 1.0 {
            return f64::from(failures == 0);
        }
        let ln_factorial = |count: u64| libm::lgamma(count as f64 + 1.0);
        let ln_orders = ln_factorial(trials) - ln_factorial(successes) - ln_factorial(failures);
        (ln_orders + successes as f64 * self.share.ln() + failures as f64 * (-self.share).ln_1p()).exp()
    }
}
