//! The table as a plot: a line for each row, and on it a dot for each server.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use tamis_load::latency::nanos;
use tamis_load::score::amount;

use crate::servers::Product;

const COLOURS: [RGBColor; Product::ALL.len()] = [
    RGBColor(150, 150, 150),
    RGBColor(200, 50, 32),
    RGBColor(240, 130, 120),
    RGBColor(235, 160, 0),
    RGBColor(140, 80, 170),
    RGBColor(0, 150, 110),
    RGBColor(0, 90, 181),
    RGBColor(0, 30, 80),
    RGBColor(130, 180, 230),
];
const FONT: (&str, u32) = ("sans-serif", 16);
const ROW_PIXELS: u32 = 26;
const AXIS_PIXELS: u32 = 76;

/// A row's name, and a figure for each of [`Product::ALL`] that took part.
pub type Row = (String, [Option<f64>; Product::ALL.len()]);

/// Writes an SVG file, with rates above latencies.
pub fn draw(rates: &[Row], latencies_ns: &[Row], file: &Path) -> anyhow::Result<()> {
    let [upper, lower] = [rates, latencies_ns].map(|rows| ROW_PIXELS * rows.len() as u32 + AXIS_PIXELS);
    let area = SVGBackend::new(file, (860, upper + lower)).into_drawing_area();
    area.fill(&WHITE)?;
    let (top, bottom) = area.split_vertically(upper);
    panel(&top, rates, "per second", SeriesLabelPosition::LowerRight, amount)?;
    panel(&bottom, latencies_ns, "latency", SeriesLabelPosition::UpperRight, |ns| nanos(ns.round() as u64))?;
    Ok(area.present()?)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    rows: &[Row],
    what: &str,
    free_corner: SeriesLabelPosition,
    show: fn(f64) -> String,
) -> anyhow::Result<()> {
    let all = || rows.iter().flat_map(|(_, figures)| figures.iter().flatten().copied());
    let Some((least, most)) = all().reduce(f64::min).zip(all().reduce(f64::max)) else { return Ok(()) };
    let count = rows.len() as i32;
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(320)
        .build_cartesian_2d((least / 2.0..most * 20.0).log_scale(), 0..count + 1)?;
    let name =
        |&line: &i32| rows.get((count - line) as usize).map_or(String::new(), |row| row.0.replace('`', ""));
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_desc(what)
        .x_label_formatter(&|&figure| show(figure))
        .y_labels(rows.len() + 2)
        .y_label_formatter(&name)
        .draw()?;
    for (product, colour) in Product::ALL.into_iter().zip(COLOURS) {
        let dots = (0..).zip(rows).filter_map(|(nth, row)| Some((row.1[product as usize]?, count - nth)));
        if dots.clone().next().is_none() {
            continue;
        }
        chart
            .draw_series(dots.map(|dot| Circle::new(dot, 5, colour.filled())))?
            .label(product.name())
            .legend(move |(x, y)| Circle::new((x + 10, y), 5, colour.filled()));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(free_corner).label_font(FONT).background_style(WHITE).draw()?)
}
