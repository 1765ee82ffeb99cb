//! Results as one page, which has no script and loads nothing.

use plotters::style::RGBColor;
use tamis_load::latency::nanos;

use super::chart::{self, COLOURS, Line};
use super::{Point, Run, Series, Summary, text};
use crate::units::{grouped, rate};

/// The page for one named run, or for several laid over each other.
pub fn page(runs: &[(String, Run)]) -> String {
    let names: Vec<_> = runs.iter().map(|(name, _)| escape(name)).collect();
    let warnings = runs.iter().zip(&names).flat_map(|((_, run), name)| {
        let whose = if runs.len() > 1 { name.as_str() } else { "Note" };
        run.summary
            .warnings()
            .into_iter()
            .map(move |it| format!("<p class=warning><b>{whose}:</b> {it}.</p>"))
    });
    let each = |points: fn(&Series) -> &[Point]| {
        let colours = COLOURS.into_iter().cycle();
        let lines = runs.iter().zip(colours).map(|((name, run), colour)| Line {
            name,
            colour,
            points: points(&run.series),
        });
        lines.collect::<Vec<_>>()
    };
    let curves = each(|series| &series.curve);
    let (title, figures, latency, rate) = match runs {
        [(_, Run { summary, series, .. })] => {
            let line = |name, nth: usize, points| Line { name, colour: COLOURS[nth], points };
            let latency =
                [line("max", 1, &series.max), line("p99", 4, &series.p99), line("p50", 0, &series.p50)];
            let rate = [line("published", 5, &series.published), line("delivered", 2, &series.delivered)];
            (
                format!("Replay of {}", names[0]),
                tiles(summary),
                figure("Latency over time", &latency, chart::latency_over_time),
                figure("Rate over time", &rate, chart::rate_over_time),
            )
        }
        _ => (
            format!("Replays compared: {}", names.join(", ")),
            side_by_side(runs, &names),
            figure("p99 over time", &each(|series| &series.p99), chart::latency_over_time),
            figure("Deliveries over time", &each(|series| &series.delivered), chart::rate_over_time),
        ),
    };
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        title = title,
        figures = figures,
        warnings = warnings.collect::<String>(),
        percentiles = figure("Latency by percentile", &curves, chart::percentiles),
        latency = latency,
        rate = rate,
        subscriptions = subscriptions(runs, &names),
        captures = captures(runs, &names),
    )
}

fn tiles(run: &Summary) -> String {
    let counts = &run.deliveries;
    let latencies = run.latency_ns.named().map(|(name, it)| (name, it.map_or("none".to_owned(), nanos)));
    let counts = [("published", counts.published), ("delivered", counts.delivered), ("lost", counts.lost)];
    let tiles = latencies.into_iter().chain(counts.map(|(name, count)| (name, grouped(count))));
    let tiles: String =
        tiles.map(|(name, value)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>")).collect();
    let took = nanos((run.seconds * 1e9) as u64);
    format!(
        "<p class=quiet>At {}: {took}, {} on average.</p><dl>{tiles}</dl>",
        escape(&run.pace),
        rate(run.rate())
    )
}

fn side_by_side(runs: &[(String, Run)], names: &[String]) -> String {
    let rows = text::figures(runs).into_iter();
    let rows = rows.map(|(label, cells)| row("td", label, cells.iter().map(|cell| escape(cell))));
    format!("<table class=runs>{}{}</table>", row("th", "", names.iter().cloned()), rows.collect::<String>())
}

fn figure(title: &str, lines: &[Line<'_>], draw: fn(&[Line<'_>]) -> String) -> String {
    let key = |&Line { name, colour: RGBColor(red, green, blue), .. }: &Line<'_>| {
        format!("<span><i style='background:rgb({red} {green} {blue})'></i>{}</span>", escape(name))
    };
    let legend: String = lines.iter().filter(|_| lines.len() > 1).map(key).collect();
    format!("<figure><figcaption><h2>{title}</h2>{legend}</figcaption>{}</figure>", draw(lines))
}

fn subscriptions(runs: &[(String, Run)], names: &[String]) -> String {
    let mut rows =
        row("th", "subscription", ["of its type", "matched", "delivered", "lost"].map(str::to_owned));
    for ((_, run), name) in runs.iter().zip(names) {
        for it in &run.summary.deliveries.subscriptions {
            let whose =
                if runs.len() > 1 { format!("<span class=quiet>{name}</span> ") } else { String::new() };
            let label =
                format!("{whose}<code><b>{}</b> {}</code>", escape(&it.type_name), escape(&it.filter));
            let counts = [it.published, it.expected, it.delivered, it.expected.saturating_sub(it.delivered)];
            rows += &row("td", &label, counts.map(grouped));
        }
    }
    rows
}

fn captures(runs: &[(String, Run)], names: &[String]) -> String {
    runs.iter().zip(names).map(|((_, run), name)| format!("<p>{name}: {}.</p>", run.summary.tally)).collect()
}

/// `label` and `cells` are HTML.
fn row(tag: &str, label: &str, cells: impl IntoIterator<Item = String>) -> String {
    let cells: String = cells.into_iter().map(|cell| format!("<{tag}>{cell}</{tag}>")).collect();
    format!("<tr><{tag}>{label}</{tag}>{cells}</tr>\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
