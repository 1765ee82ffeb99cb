//! Charts, as SVG that the page's style sheet colours in.

use std::error::Error;

use plotters::coord::ranged1d::ValueFormatter;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{BUCKET_RATIO, Point};
use crate::units::rate;

/// Okabe and Ito's colours, which the colour-blind can tell apart.
pub(super) const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
/// Narrow enough for a phone. A wider column scales it up.
const SIZE: (u32, u32) = (400, 200);
/// Lateness below this is drawn as this, since a logarithmic axis has no zero.
const PUNCTUAL_NS: f64 = 1e3;

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub name: &'a str,
    pub colour: RGBColor,
    pub points: &'a [Point],
}

/// The share of deliveries in each bucket. The shares are on a logarithmic axis, so that the tail shows.
pub(super) fn histogram(lines: &[Line<'_>]) -> String {
    let total =
        |buckets: &[Point]| buckets.iter().map(|(_, count)| count.max(0.0)).sum::<f64>().clamp(1.0, 1e12);
    let most = lines.iter().map(|line| total(line.points)).fold(10.0, f64::max);
    let floor = 50.0 / most;
    let edges = points(lines).flat_map(|(from, _)| [from, from * BUCKET_RATIO]);
    let y = LogCoord::from((floor..101.0).log_scale());
    let percent = |share: &f64| match (-share.log10()).round().max(0.0) as usize {
        decimals @ ..=3 => format!("{share:.decimals$}%"),
        decimals => format!("1e-{decimals}%"),
    };
    draw((decades(edges), &round_time), (y, &percent), lines, Fill::Down, |buckets| {
        let total = total(buckets);
        let mut outline = Vec::<Point>::new();
        for &(from, count) in buckets {
            let (to, share) = (from * BUCKET_RATIO, (100.0 * count / total).clamp(floor, 100.0));
            // Neighbours share a side.
            if outline.last().is_some_and(|&(end, _)| from < end * 1.01) {
                outline.pop();
            } else {
                outline.push((from, floor));
            }
            outline.extend([(from, share), (to, share), (to, floor)]);
        }
        vec![outline]
    })
}

/// Latency by quantile, with an equal width for each further nine.
pub(super) fn percentiles(lines: &[Line<'_>]) -> String {
    let one_in = |(quantile, latency): Point| (1.0 / (1.0 - quantile.clamp(0.0, 1.0 - 1e-12)), latency);
    let nines = points(lines).map(|point| one_in(point).0).fold(10.0, f64::max).log10().ceil();
    let label = |one_in: &f64| match one_in.log10().round() as usize {
        nines @ ..=4 => format!("{:.1$}%", 100.0 - 100.0 / one_in, nines.saturating_sub(2)),
        nines => format!("{nines} nines"),
    };
    let x = LogCoord::from((1.0..10_f64.powf(nines) * 1.01).log_scale());
    draw((x, &label), (decades(values(lines)), &round_time), lines, Fill::None, |curve| {
        vec![curve.iter().copied().map(one_in).collect()]
    })
}

pub(super) fn latency_over_time(lines: &[Line<'_>]) -> String {
    draw((span(lines), &seconds), (decades(values(lines)), &round_time), lines, Fill::None, unbroken)
}

pub(super) fn lateness_over_time(lines: &[Line<'_>]) -> String {
    // The axis reaches a millisecond, so that a punctual replay looks it.
    let y = decades(values(lines).map(|late| late.max(PUNCTUAL_NS)).chain([PUNCTUAL_NS, 1e6]));
    draw((span(lines), &seconds), (y, &round_time), lines, Fill::None, unbroken)
}

pub(super) fn rate_over_time(lines: &[Line<'_>]) -> String {
    let highest = points(lines).map(|(_, rate)| rate.min(1e12)).fold(1.0, f64::max);
    let y = RangedCoordf64::from(0.0..highest * 1.05);
    draw((span(lines), &seconds), (y, &|&it| rate(it)), lines, Fill::None, unbroken)
}

fn points<'a>(lines: &'a [Line<'_>]) -> impl Iterator<Item = Point> + 'a {
    lines.iter().flat_map(|line| line.points).copied()
}

fn values<'a>(lines: &'a [Line<'_>]) -> impl Iterator<Item = f64> + 'a {
    points(lines).map(|(_, value)| value)
}

fn span(lines: &[Line<'_>]) -> RangedCoordf64 {
    (0.0..points(lines).map(|(at, _)| at.min(1e9)).fold(1e-3, f64::max) * 1.02).into()
}

/// Splits a series where no event was due, so that a line does not invent values there.
fn unbroken(series: &[Point]) -> Vec<Vec<Point>> {
    let step = series.windows(2).map(|pair| pair[1].0 - pair[0].0).fold(f64::INFINITY, f64::min);
    series.chunk_by(|before, after| after.0 - before.0 < 1.5 * step).map(<[Point]>::to_vec).collect()
}

/// The powers of ten around the latencies.
fn decades(latencies: impl Iterator<Item = f64>) -> LogCoord<f64> {
    let exponents: Vec<_> = latencies.map(|latency| latency.clamp(1.0, 1e13).log10()).collect();
    let exponents = || exponents.iter().copied();
    let low = exponents().reduce(f64::min).unwrap_or(3.0).floor();
    let high = exponents().fold(low + 1.0, f64::max).ceil();
    (10_f64.powf(low) * 0.99..10_f64.powf(high) * 1.01).log_scale().into()
}

/// An axis's label for nanoseconds, with no trailing zeros.
fn round_time(&nanos: &f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (size, unit) = units.into_iter().find(|(size, _)| nanos >= size * 0.999).unwrap_or((1.0, "ns"));
    if nanos == 0.0 { "0".to_owned() } else { format!("{} {unit}", (nanos / size * 100.0).round() / 100.0) }
}

fn seconds(&at: &f64) -> String {
    round_time(&(at * 1e9))
}

type Axis<'a, R> = (R, &'a dyn Fn(&f64) -> String);

/// Whether the area under a line is coloured in.
#[derive(Clone, Copy, PartialEq)]
enum Fill {
    None,
    Down,
}

fn draw<X, Y>(
    x: Axis<'_, X>,
    y: Axis<'_, Y>,
    lines: &[Line<'_>],
    fill: Fill,
    stretches: impl Fn(&[Point]) -> Vec<Vec<Point>>,
) -> String
where
    X: Ranged<ValueType = f64> + ValueFormatter<f64>,
    Y: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    let mut svg = String::new();
    let drawn = (|| -> Result<(), Box<dyn Error>> {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin_top(10).margin_right(24).x_label_area_size(26).y_label_area_size(62);
        let (across, up) = (x.0.range(), y.0.range());
        let within = |(x, y): Point| (x.max(across.start).min(across.end), y.max(up.start).min(up.end));
        let mut chart = builder.build_cartesian_2d(x.0, y.0)?;
        let grey = RGBColor(128, 128, 128);
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(5).y_labels(7).max_light_lines(0).x_label_formatter(x.1).y_label_formatter(y.1);
        mesh.bold_line_style(grey.mix(0.2))
            .axis_style(grey.mix(0.6))
            .label_style(("sans-serif", 15))
            .draw()?;
        for line in lines {
            for stretch in stretches(line.points) {
                let stretch: Vec<_> = stretch.into_iter().map(within).collect();
                if fill == Fill::Down {
                    chart.draw_series([Polygon::new(stretch.clone(), line.colour.mix(0.3))])?;
                }
                let series = LineSeries::new(stretch.iter().copied(), line.colour.stroke_width(2).filled());
                chart.draw_series(series.point_size(if stretch.len() == 1 { 2 } else { 0 }))?;
            }
        }
        Ok(area.present()?)
    })();
    drawn.map_or_else(|error| format!("The chart could not be drawn: {error}"), |()| svg)
}
