//! Line charts, as SVG that the page's style sheet colours in.

use std::error::Error;

use plotters::coord::ranged1d::ValueFormatter;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::Point;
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
const WIDE: (u32, u32) = (1080, 300);
const HALF: (u32, u32) = (530, 270);

pub(super) struct Line<'a> {
    pub name: &'a str,
    pub colour: RGBColor,
    pub points: &'a [Point],
}

/// Latency by quantile, with an equal width for each further nine.
pub(super) fn percentiles(lines: &[Line<'_>]) -> String {
    let one_in = |(quantile, latency): Point| (1.0 / (1.0 - quantile.clamp(0.0, 1.0 - 1e-12)), latency);
    let nines = points(lines).map(|point| one_in(point).0).fold(10.0, f64::max).log10().ceil();
    let label = |one_in: &f64| {
        let decimals = (one_in.log10().round() as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 100.0 / one_in)
    };
    let x = LogCoord::from((1.0..10_f64.powf(nines) * 1.01).log_scale());
    draw(WIDE, (x, &label), (decades(lines), &round_time), lines, |curve| {
        vec![curve.iter().copied().map(one_in).collect()]
    })
}

pub(super) fn latency_over_time(lines: &[Line<'_>]) -> String {
    draw(HALF, (span(lines), &seconds), (decades(lines), &round_time), lines, unbroken)
}

pub(super) fn rate_over_time(lines: &[Line<'_>]) -> String {
    let highest = points(lines).map(|(_, rate)| rate.min(1e12)).fold(1.0, f64::max);
    let y = RangedCoordf64::from(0.0..highest * 1.05);
    draw(HALF, (span(lines), &seconds), (y, &|&it| rate(it)), lines, unbroken)
}

fn points<'a>(lines: &'a [Line<'_>]) -> impl Iterator<Item = Point> + 'a {
    lines.iter().flat_map(|line| line.points).copied()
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
fn decades(lines: &[Line<'_>]) -> LogCoord<f64> {
    let exponents = || points(lines).map(|(_, latency)| latency.clamp(1.0, 1e13).log10());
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

fn draw<X, Y>(
    size: (u32, u32),
    x: Axis<'_, X>,
    y: Axis<'_, Y>,
    lines: &[Line<'_>],
    stretches: impl Fn(&[Point]) -> Vec<Vec<Point>>,
) -> String
where
    X: Ranged<ValueType = f64> + ValueFormatter<f64>,
    Y: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    let mut svg = String::new();
    let drawn = (|| -> Result<(), Box<dyn Error>> {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin_top(10).margin_right(32).x_label_area_size(26).y_label_area_size(66);
        let mut chart = builder.build_cartesian_2d(x.0, y.0)?;
        let grey = RGBColor(128, 128, 128);
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(9).y_labels(8).max_light_lines(0).x_label_formatter(x.1).y_label_formatter(y.1);
        mesh.bold_line_style(grey.mix(0.2))
            .axis_style(grey.mix(0.6))
            .label_style(("sans-serif", 15))
            .draw()?;
        for line in lines {
            for stretch in stretches(line.points) {
                let series = LineSeries::new(stretch.iter().copied(), line.colour.stroke_width(2).filled());
                chart.draw_series(series.point_size(if stretch.len() == 1 { 2 } else { 0 }))?;
            }
        }
        Ok(area.present()?)
    })();
    drawn.map_or_else(|error| format!("The chart could not be drawn: {error}"), |()| svg)
}
