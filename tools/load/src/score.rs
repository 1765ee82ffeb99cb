//! How benchmarks reach a figure and judge it. Tables are Markdown, ready for the docs.

use std::fmt::{self, Display};

/// How many turns each contender takes.
pub const TURNS: usize = 5;

/// The middle sample.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}

/// A number to three figures, with `k` or `M` where it needs them.
pub fn amount(value: f64) -> String {
    match value {
        1e6.. => format!("{} M", figures(value / 1e6)),
        1e3.. => format!("{} k", figures(value / 1e3)),
        _ => figures(value),
    }
}

/// A number to three figures, or whole if it has more.
pub fn figures(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&limit| value < limit).count();
    format!("{value:.decimals$}")
}

/// What a figure should be.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Figures beside their targets.
#[derive(Debug, Default)]
pub struct Scorecard(Vec<String>);

impl Scorecard {
    /// Adds a figure. `unit` follows both it and the target.
    pub fn judge(&mut self, what: impl Display, figure: f64, target: Target, unit: &str) {
        let (sign, limit, is_met) = match target {
            Target::AtLeast(limit) => ('≥', limit, figure >= limit),
            Target::AtMost(limit) => ('≤', limit, figure <= limit),
        };
        let verdict = if is_met { "met" } else { "**missed**" };
        self.0.push(noted(format!(
            "| {what} | {}{unit} | {sign} {limit}{unit} | {verdict} |",
            figures(figure)
        )));
    }

    /// Adds a target that could not be measured.
    pub fn skip(&mut self, what: impl Display, reason: impl Display) {
        self.0.push(format!("| {what} | | | skipped: {reason} |"));
    }
}

impl Display for Scorecard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(&["Figure", "Measured", "Target", "Verdict"], &self.0).fmt(f)
    }
}

/// Shows a row on standard error at once, since its table may be minutes away.
pub fn noted(row: String) -> String {
    eprintln!("  {row}");
    row
}

/// A table and a blank line, or nothing if it has no rows.
pub fn table(heads: &[&str], rows: &[String]) -> impl Display {
    fmt::from_fn(move |f| match rows {
        [] => Ok(()),
        _ => writeln!(f, "| {} |\n{}|\n{}\n", heads.join(" | "), "|---".repeat(heads.len()), rows.join("\n")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_on_the_wrong_side_of_its_target_or_not_a_number_is_missed() {
        let mut card = Scorecard::default();
        card.judge("a", 10.0, Target::AtLeast(10.0), "×");
        card.judge("b", 1.31, Target::AtMost(1.3), "×");
        card.judge("c", median([]), Target::AtMost(1.0), "");
        assert_eq!(card.0[0], "| a | 10.0× | ≥ 10× | met |");
        assert!(card.0[1..].iter().all(|row| row.contains("missed")));
    }
}
