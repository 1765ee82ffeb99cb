//! Results for a terminal.

use std::fmt::{self, Display};

use hdrhistogram::Histogram;
use tamis_load::latency::{chart, nanos};

use super::{Run, Summary, setup};
use crate::units::{counted, grouped, rate};

/// No column is padded further. The formatter panics past 65,535.
const MAX_WIDTH: usize = 4096;

/// One replay, with a histogram of its latencies.
pub fn summary(run: &Summary, latencies: &Histogram<u64>) -> impl Display {
    fmt::from_fn(move |f| {
        let counts = &run.deliveries;
        writeln!(f, "{} at {}: {}", run.capture, run.pace, run.tally)?;
        let (published, took) = (counted(counts.published, "event"), nanos((run.seconds * 1e9) as u64));
        write!(f, "published {published} in {took} ({}), ", rate(run.rate()))?;
        if run.publish_only {
            return writeln!(f, "and measured no deliveries");
        }
        if run.is_selective() {
            write!(f, "selected {}, ", grouped(counts.expected))?;
        }
        writeln!(f, "delivered {}, lost {}\n", grouped(counts.delivered), grouped(counts.lost))?;
        writeln!(
            f,
            "{:>12} {:>12} {:>12} {:>8}  subscription",
            "published", "selected", "delivered", "lost"
        )?;
        for it in &counts.subscriptions {
            let [published, selected, delivered, lost] =
                [it.published, it.expected, it.delivered, it.lost()].map(grouped);
            writeln!(f, "{published:>12} {selected:>12} {delivered:>12} {lost:>8}  {it}")?;
        }
        write!(f, "\nlatency from the scheduled send time\n{}", chart(latencies))
    })
}

/// Named runs side by side, and then the settings in which they differ.
pub fn comparison(runs: &[(String, Run)]) -> impl Display {
    fmt::from_fn(move |f| {
        let names: Vec<_> = runs.iter().map(|(name, _)| name.clone()).collect();
        columns(f, &[vec![("", names.clone())], figures(runs)].concat())?;
        let settings = setup::settings(runs);
        let differing = settings.iter().filter(|it| it.differs());
        let rows: Vec<_> = differing.map(|it| (it.name.as_str(), it.cells().map(inert).collect())).collect();
        if rows.is_empty() {
            return Ok(());
        }
        writeln!(f)?;
        columns(f, &[vec![("what differs", names)], rows].concat())
    })
}

fn columns(f: &mut fmt::Formatter<'_>, rows: &[(&str, Vec<String>)]) -> fmt::Result {
    let label_width = rows.iter().map(|(label, _)| label.chars().count()).fold(9, usize::max).min(MAX_WIDTH);
    let width = |nth: usize| rows.iter().map(|(_, cells)| cells[nth].chars().count()).max().unwrap_or(0);
    for (label, cells) in rows {
        write!(f, "{:<label_width$}", inert(label))?;
        for (nth, cell) in cells.iter().enumerate() {
            write!(f, "   {:>1$}", inert(cell), width(nth).min(MAX_WIDTH))?;
        }
        writeln!(f)?;
    }
    Ok(())
}

/// Text from a file or a router, without what a terminal would act on.
fn inert(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Rows with a cell for each run. Latencies after the first run's are also given as multiples of it.
pub(super) fn figures(runs: &[(String, Run)]) -> Vec<(&'static str, Vec<String>)> {
    let row = |cell: &dyn Fn(&Summary) -> String| runs.iter().map(|(_, run)| cell(&run.summary)).collect();
    let measured = |count: fn(&Summary) -> u64| {
        row(&|run| if run.publish_only { "not measured".to_owned() } else { grouped(count(run)) })
    };
    let mut rows = vec![
        ("capture", row(&|run| run.capture.clone())),
        ("pace", row(&|run| run.pace.clone())),
        ("published", row(&|run| grouped(run.deliveries.published))),
    ];
    if runs.iter().any(|(_, run)| run.summary.is_selective()) {
        rows.push(("selected", measured(|run| run.deliveries.expected)));
    }
    rows.extend([
        ("delivered", measured(|run| run.deliveries.delivered)),
        ("lost", measured(|run| run.deliveries.lost)),
        ("rate", row(&|run| rate(run.rate()))),
    ]);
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
