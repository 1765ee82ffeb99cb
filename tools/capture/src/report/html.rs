//! Results as one page, which has no script and loads nothing.

use std::collections::BTreeMap;

use tamis_load::latency::nanos;

use super::chart::{self, COLOURS, Line};
use super::markup::{Table, escape, figure, folded, note};
use super::setup::{self, Setting};
use super::{BUCKET_RATIO, Point, Run, Series, Subscription, Summary, text};
use crate::units::{counted, grouped, rate};

type Runs = [(String, Run)];

/// The page for one named run, or for several laid over each other.
pub fn page(runs: &Runs) -> String {
    let settings = setup::settings(runs);
    let (title, figures) = match runs {
        [(name, run)] => (format!("Replay of {name}"), tiles(&run.summary)),
        _ => (
            format!("Replays compared: {}", names(runs).join(", ")),
            side_by_side(runs) + &differences(runs, &settings),
        ),
    };
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        title = escape(&title),
        warnings = warnings(runs),
        figures = figures,
        charts = distribution(runs) + &over_time(runs),
        buckets = buckets(runs),
        subscriptions = subscriptions(runs),
        setup = setup(runs, &settings),
        captures = runs
            .iter()
            .map(|(name, run)| note(&format!("{name}: {}.", run.summary.tally)))
            .collect::<String>(),
    )
}

fn names(runs: &Runs) -> Vec<&str> {
    runs.iter().map(|(name, _)| name.as_str()).collect()
}

/// A table with a column for each run.
fn by_run(id: &'static str, title: &str, corner: &str, runs: &Runs) -> Table {
    let names = if runs.len() > 1 { names(runs) } else { vec!["value"] };
    Table::new(id, title, &[vec![corner], names].concat())
}

fn is_measured(runs: &Runs) -> bool {
    runs.iter().any(|(_, run)| !run.summary.publish_only)
}

fn warnings(runs: &Runs) -> String {
    let mut html = String::new();
    for (name, run) in runs {
        let whose = escape(if runs.len() > 1 { name } else { "Warning" });
        let all = run.ended_early.iter().cloned().chain(run.summary.flaws()).chain(run.summary.warnings());
        html.extend(all.map(|it| format!("<p class=warning><b>{whose}:</b> {}.</p>\n", escape(&it))));
    }
    html
}

fn tiles(run: &Summary) -> String {
    let counts = &run.deliveries;
    let took = nanos((run.seconds * 1e9) as u64);
    let pace = note(&format!("At {}: {took}, {} on average.", run.pace, rate(run.rate())));
    let tile = |(name, value): (&str, String)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
    let published = ("published", grouped(counts.published));
    if run.publish_only {
        let why = note("This replay only published, so deliveries and latency were not measured.");
        return format!("{pace}{why}<dl>{}</dl>", tile(published));
    }
    let latencies = run.latency_ns.named().map(|(name, it)| (name, it.map_or("none".to_owned(), nanos)));
    let counts = [("selected", counts.expected), ("delivered", counts.delivered), ("lost", counts.lost)];
    let tiles = latencies.into_iter().chain([published]).chain(counts.map(|(name, it)| (name, grouped(it))));
    format!("{pace}<dl>{}</dl>", tiles.map(tile).collect::<String>())
}

fn side_by_side(runs: &Runs) -> String {
    let mut table = by_run("runs", "Results", "result", runs);
    for (label, cells) in text::figures(runs) {
        table.row(label, cells);
    }
    table.finish()
}

fn differences(runs: &Runs, settings: &[Setting]) -> String {
    let mut html = "<h2>What differs</h2>".to_owned();
    if settings.iter().any(Setting::differs) {
        let mut table = by_run("differences", "What differs", "setting", runs);
        for setting in settings.iter().filter(|it| it.differs()) {
            table.row(&setting.name, setting.cells());
        }
        html += &table.finish();
    } else {
        html += &note("No setting that was recorded differs.");
    }
    html + &unrecorded(runs)
}

fn unrecorded(runs: &Runs) -> String {
    let lack = |(name, run): &(String, Run)| match &run.setup {
        None => Some(format!("{name} is from a release that recorded no settings.")),
        Some(setup) if setup.is_complete() => None,
        Some(_) => Some(format!(
            "{name} lacks a router's version and tuning. --api and --subscribe-api record them."
        )),
    };
    runs.iter().filter_map(lack).map(|text| note(&text)).collect()
}

/// One series of each run.
fn each(runs: &Runs, points: fn(&Series) -> &[Point]) -> Vec<Line<'_>> {
    let coloured = runs.iter().zip(COLOURS.into_iter().cycle());
    coloured.map(|((name, run), colour)| Line { name, colour, points: points(&run.series) }).collect()
}

fn distribution(runs: &Runs) -> String {
    if !is_measured(runs) {
        return String::new();
    }
    let (histograms, curves) = (each(runs, |it| &it.histogram), each(runs, |it| &it.curve));
    figure("Latency histogram", "The share of deliveries at each latency.", &histograms, chart::histogram)
        + &figure(
            "Latency by percentile",
            "The latency that each share of deliveries stayed within.",
            &curves,
            chart::percentiles,
        )
}

fn over_time(runs: &Runs) -> String {
    let (latency, lateness, rates) = match runs {
        [(_, Run { series, .. })] => {
            let line = |name, nth: usize, points| Line { name, colour: COLOURS[nth], points };
            let mut rates = vec![line("published", 5, &series.published)];
            if is_measured(runs) {
                rates.push(line("delivered", 2, &series.delivered));
            }
            (
                (
                    "Latency over time",
                    vec![
                        line("max", 1, &series.max),
                        line("p99", 4, &series.p99),
                        line("p50", 0, &series.p50),
                    ],
                ),
                vec![line("in all", 5, &series.lateness), line("its own", 3, &series.own_lateness)],
                ("Rate over time", rates),
            )
        }
        _ => (
            ("p99 over time", each(runs, |it| &it.p99)),
            each(runs, |it| &it.own_lateness),
            match is_measured(runs) {
                true => ("Deliveries over time", each(runs, |it| &it.delivered)),
                false => ("Rate over time", each(runs, |it| &it.published)),
            },
        ),
    };
    let reading = match runs {
        [(_, Run { summary: Summary { replayer, .. }, .. })] => format!(
            "Its own leaves out waits for the router: at worst {}, with {} over 1 ms late.",
            nanos(replayer.worst_ns),
            counted(replayer.late_events, "event")
        ),
        _ => "How late events left, without waits for the router.".to_owned(),
    };
    let mut html = String::new();
    if is_measured(runs) {
        html +=
            &figure(latency.0, "By the time at which events were due.", &latency.1, chart::latency_over_time);
    }
    // At full speed nothing is ever due, and so nothing is late.
    if lateness.iter().any(|line| !line.points.is_empty()) {
        html += &figure("The replayer's lateness", &reading, &lateness, chart::lateness_over_time);
    }
    html + &figure(rates.0, "Events a second.", &rates.1, chart::rate_over_time)
}

/// The histogram in numbers.
fn buckets(runs: &Runs) -> String {
    let mut rows = BTreeMap::<u64, Vec<u64>>::new();
    for (nth, (_, run)) in runs.iter().enumerate() {
        for &(from, count) in &run.series.histogram {
            rows.entry(from.round() as u64).or_insert_with(|| vec![0; runs.len()])[nth] = count as u64;
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    let columns = if runs.len() > 1 { names(runs) } else { vec!["deliveries"] };
    let mut table = Table::new("buckets", "Deliveries by latency", &[vec!["latency"], columns].concat());
    for (from, counts) in rows {
        let to = (from as f64 * BUCKET_RATIO).round() as u64;
        table.row(&format!("{} to {}", nanos(from), nanos(to)), counts.into_iter().map(grouped));
    }
    folded("The histogram in numbers", table)
}

fn subscriptions(runs: &Runs) -> String {
    if !is_measured(runs) {
        return String::new();
    }
    let columns = ["subscription", "published", "selected", "delivered", "lost"];
    let mut table = Table::new("subscriptions", "Subscriptions", &columns);
    for (name, run) in runs {
        for it @ Subscription { published, expected, delivered, .. } in &run.summary.deliveries.subscriptions
        {
            let label = if runs.len() > 1 { format!("{name} · {it}") } else { it.to_string() };
            table.row(&label, [*published, *expected, *delivered, it.lost()].map(grouped));
        }
    }
    let reading =
        "A filter selects among the published events of its type. Only a selected event can be lost.";
    format!("<h2>Subscriptions</h2>{}{}", note(reading), table.finish())
}

fn setup(runs: &Runs, settings: &[Setting]) -> String {
    let table = |id, title, is_tuning| {
        let mut chosen = settings.iter().filter(|it| it.is_tuning == is_tuning).peekable();
        chosen.peek()?;
        let mut table = by_run(id, title, "setting", runs);
        for setting in chosen {
            table.row(&setting.name, setting.cells());
        }
        Some(table)
    };
    let mut html = "<h2>Setup</h2>".to_owned();
    html.extend(table("setup", "Setup", false).map(Table::finish));
    html.extend(table("tuning", "Tuning", true).map(|table| folded("Every tuning key", table)));
    if runs.len() == 1 {
        html += &unrecorded(runs);
    }
    html
}
