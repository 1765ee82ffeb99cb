//! Results for a terminal.

use std::fmt::{self, Display};

use hdrhistogram::Histogram;
use tamis_load::latency::{chart, nanos};

use super::{Run, Summary};
use crate::units::{counted, grouped, rate};

/// One replay, with a histogram of its latencies.
pub fn summary(run: &Summary, latencies: &Histogram<u64>) -> impl Display {
    fmt::from_fn(move |f| {
        let counts = &run.deliveries;
        writeln!(f, "{} at {}: {}", run.capture, run.pace, run.tally)?;
        let (published, took) = (counted(counts.published, "event"), nanos((run.seconds * 1e9) as u64));
        write!(f, "published {published} in {took} ({}), ", rate(run.rate()))?;
        writeln!(f, "delivered {}, lost {}\n", grouped(counts.delivered), grouped(counts.lost))?;
        writeln!(f, "{:>12} {:>12}  subscription", "delivered", "of")?;
        for it in &counts.subscriptions {
            let (delivered, published) = (grouped(it.delivered), grouped(it.published));
            let colon = if it.filter.is_empty() { "" } else { ": " };
            writeln!(f, "{delivered:>12} {published:>12}  {}{colon}{}", it.type_name, it.filter)?;
        }
        write!(f, "\nlatency from the scheduled send time\n{}", chart(latencies))
    })
}

/// Named runs side by side.
pub fn comparison(runs: &[(String, Run)]) -> impl Display {
    fmt::from_fn(move |f| {
        let mut rows = vec![("", runs.iter().map(|(name, _)| name.clone()).collect())];
        rows.extend(figures(runs));
        let width = |nth: usize| rows.iter().map(|(_, cells)| cells[nth].chars().count()).max().unwrap_or(0);
        for (label, cells) in &rows {
            write!(f, "{label:<9}")?;
            for (nth, cell) in cells.iter().enumerate() {
                write!(f, "   {cell:>0$}", width(nth))?;
            }
            writeln!(f)?;
        }
        Ok(())
    })
}

/// Rows with a cell for each run. Latencies after the first run's are also given as multiples of it.
pub(super) fn figures(runs: &[(String, Run)]) -> Vec<(&'static str, Vec<String>)> {
    let row = |cell: &dyn Fn(&Summary) -> String| runs.iter().map(|(_, run)| cell(&run.summary)).collect();
    let mut rows = vec![
        ("capture", row(&|run| run.capture.clone())),
        ("pace", row(&|run| run.pace.clone())),
        ("published", row(&|run| grouped(run.deliveries.published))),
        ("delivered", row(&|run| grouped(run.deliveries.delivered))),
        ("lost", row(&|run| grouped(run.deliveries.lost))),
        ("rate", row(&|run| rate(run.rate()))),
    ];
    let Some((_, first)) = runs.first() else { return rows };
    for (nth, (label, base)) in first.summary.latency_ns.named().into_iter().enumerate() {
        let cell = |run: &Summary| match (run.latency_ns.named()[nth].1, base) {
            (None, _) => "none".to_owned(),
            (Some(it), Some(base)) if !std::ptr::eq(run, &first.summary) => {
                format!("{} ({:.2}×)", nanos(it), it as f64 / base.max(1) as f64)
            }
            (Some(it), _) => nanos(it),
        };
        rows.push((label, row(&cell)));
    }
    rows
}
