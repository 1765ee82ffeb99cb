//! Latencies for people to read. Every histogram here holds nanoseconds.

use std::fmt::{self, Display};

use hdrhistogram::Histogram;

/// The quantiles that reports give, by their names in JSON.
pub const QUANTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

/// An empty histogram of three significant figures, for up to an hour. Use `saturating_record`.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 3).expect("the bounds are valid")
}

/// A time to three figures, such as `12.4 µs`.
pub fn nanos(nanos: u64) -> String {
    let digits = nanos.max(1).ilog10();
    let unit = (digits / 3).min(3);
    let decimals = if unit == 0 { 0 } else { (3 * unit + 2).saturating_sub(digits) as usize };
    let name = ["ns", "µs", "ms", "s"][unit as usize];
    format!("{:.decimals$} {name}", nanos as f64 / 1000_f64.powi(unit.cast_signed()))
}

/// One line: `p50 12.4 µs, p99 …`.
pub fn percentiles(histogram: &Histogram<u64>) -> String {
    let named = |(name, quantile)| format!("{name} {}", nanos(histogram.value_at_quantile(quantile)));
    QUANTILES.map(named).join(", ")
}

/// A bar for each doubling of latency, and then the [`percentiles`].
pub fn chart(histogram: &Histogram<u64>) -> impl Display {
    const BAR_COLUMNS: u64 = 40;
    fmt::from_fn(move |f| {
        if histogram.is_empty() {
            return writeln!(f, "no latency was measured");
        }
        let mut counts = [0; 64];
        for step in histogram.iter_recorded() {
            counts[step.value_iterated_to().max(1).ilog2() as usize] += step.count_at_value();
        }
        let tallest = counts.into_iter().fold(1, u64::max);
        for power in histogram.min().max(1).ilog2()..=histogram.max().max(1).ilog2() {
            let count = counts[power as usize];
            let bar = "█".repeat((count * BAR_COLUMNS).div_ceil(tallest) as usize);
            let share = 100.0 * count as f64 / histogram.len() as f64;
            writeln!(f, "  < {:>8} {share:>6.2}% {bar}", nanos(2 << power))?;
        }
        writeln!(f, "  {}", percentiles(histogram))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_figures() {
        let times = [7, 999, 1_234, 12_345, 123_456, 1_500_000, 3_600_000_000_000].map(nanos);
        assert_eq!(times, ["7 ns", "999 ns", "1.23 µs", "12.3 µs", "123 µs", "1.50 ms", "3600 s"]);
    }

    #[test]
    fn the_chart_has_a_row_for_each_doubling_from_least_to_most() {
        let mut latencies = histogram();
        latencies.saturating_record_n(300, 3);
        latencies.saturating_record(1_500);
        let text = chart(&latencies).to_string();
        let rows: Vec<_> =
            text.lines().map(|row| (row.contains("75.00%"), row.matches('█').count())).collect();
        assert_eq!(rows, [(true, 40), (false, 0), (false, 14), (false, 0)]);
        assert!(text.ends_with("p50 300 ns, p99 1.50 µs, p999 1.50 µs, max 1.50 µs\n"), "{text}");
    }
}
