//! The plot of time per event against subscriptions.

use std::path::Path;

use plotters::prelude::*;
use tamis_contenders::{Beretta, Tamis};
use tamis_index::BURST;
use tamis_load::latency::nanos;
use tamis_load::{Kind, Workload};

use crate::timing::{Feed, medians};

const SMALLEST: usize = 1_000;
/// For each workload, the colours of Tamis and of Beretta.
const CURVES: [(Kind, [RGBColor; 2]); 2] = [
    (Kind::Trading, [RGBColor(0, 90, 181), RGBColor(200, 50, 32)]),
    (Kind::Traffic, [RGBColor(70, 175, 230), RGBColor(235, 160, 0)]),
];

/// Measures at each power of ten up to `largest`, and writes an SVG file.
pub fn draw(largest: usize, file: &Path) -> anyhow::Result<()> {
    let sizes = std::iter::successors(Some(SMALLEST), |size| Some(size * 10).filter(|&size| size <= largest));
    let measured = CURVES
        .map(|(kind, _)| sizes.clone().map(|size| (size as f64, measure(kind, size))).collect::<Vec<_>>());

    let area = SVGBackend::new(file, (760, 460)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d((SMALLEST as f64..largest as f64).log_scale(), (1e1..1e8).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("subscriptions")
        .y_desc("time per event")
        .x_label_formatter(&|&size| {
            if size < 1e6 { format!("{:.0}k", size / 1e3) } else { format!("{:.0}M", size / 1e6) }
        })
        .y_label_formatter(&|&ns: &f64| nanos(ns.round() as u64))
        .draw()?;
    for (nth, matcher) in ["Tamis", "Interval trees and counting"].into_iter().enumerate().rev() {
        for ((kind, colours), points) in CURVES.iter().zip(&measured) {
            let stroke = colours[nth].stroke_width(2);
            let curve = points.iter().map(|&(size, times)| (size, times[nth]));
            chart
                .draw_series(LineSeries::new(curve, stroke.filled()).point_size(3))?
                .label(format!("{matcher}, {kind}"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        }
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}

fn measure(kind: Kind, size: usize) -> [f64; 2] {
    let workload = Workload::new(kind, size);
    let (mut tamis, _) = Tamis::settled(workload.schema(), workload.subscriptions());
    let mut beretta = Beretta::new(workload.schema(), workload.subscriptions());
    let mut feed = Feed::new(&workload);
    feed.check(&mut [&mut beretta, &mut tamis]);
    let times = medians(|| [feed.turn::<BURST>(&mut tamis), feed.turn::<BURST>(&mut beretta)]);
    let [tamis, beretta] = times.map(|ns| nanos(ns as u64));
    eprintln!("  {kind}, {size} subscriptions: Tamis {tamis}, Beretta {beretta}");
    times
}
