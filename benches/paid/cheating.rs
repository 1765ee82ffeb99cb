//! What networks that cheat get away with, by simulation.
//!
//! Each sale picks one of the default slots at random, and the real audit judges the statement. One network
//! hides a fixed share of the sales. The other counts the requests that it passes on, and reports the fewest
//! sales that will pass.

use std::path::Path;

use plotters::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_load::score::table;
use tamis_paid::{Audit, Offer};

const TRIALS: usize = 1000;
const CURVES: [(u64, RGBColor); 3] =
    [(2_400, RGBColor(200, 50, 32)), (24_000, RGBColor(0, 90, 181)), (96_000, RGBColor(0, 135, 90))];
/// The shares that the table shows, in percent.
const HIDDEN: [f64; 7] = [0.0, 1.0, 2.0, 5.0, 10.0, 15.0, 20.0];

/// Many markets of one size.
struct Trials {
    sold: u64,
    /// For each, the fewest sales that its statement could report.
    least_passing: Vec<u64>,
}

impl Trials {
    fn run(sold: u64, rng: &mut StdRng) -> anyhow::Result<Self> {
        let Offer { slots, network_slots, .. } = Offer::default();
        let trial = |_| {
            let requests = (0..sold).filter(|_| rng.random_range(0..slots) >= network_slots).count();
            Ok(Audit::new(requests as u64, slots, network_slots, sold)?.least_passing)
        };
        Ok(Self { sold, least_passing: (0..TRIALS).map(trial).collect::<anyhow::Result<_>>()? })
    }

    /// How often a network that hides this share is caught. Both are in percent.
    fn caught(&self, hidden: f64) -> f64 {
        let reported = (self.sold as f64 * (1.0 - hidden / 100.0)).round() as u64;
        100.0 * self.least_passing.iter().filter(|&&least| reported < least).count() as f64 / TRIALS as f64
    }

    /// What the network that counts keeps on average, in percent.
    fn kept(&self) -> f64 {
        let reported: u64 = self.least_passing.iter().sum();
        100.0 * (1.0 - reported as f64 / (self.sold as f64 * TRIALS as f64))
    }
}

/// Writes an SVG file, and prints a table.
pub fn draw(file: &Path) -> anyhow::Result<()> {
    let area = SVGBackend::new(file, (760, 460)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..20.0, 0.0..101.0)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("fixed share of the sales that the network hides")
        .x_label_formatter(&|percent| format!("{percent:.0}%"))
        .y_desc("audits that catch it")
        .y_label_formatter(&|percent| format!("{percent:.0}%"))
        .draw()?;
    let (rng, mut rows) = (&mut StdRng::seed_from_u64(1), vec![]);
    for (sold, colour) in CURVES {
        let (trials, stroke) = (Trials::run(sold, rng)?, colour.stroke_width(2));
        let points =
            (0..=200).map(|tenths| f64::from(tenths) / 10.0).map(|hidden| (hidden, trials.caught(hidden)));
        chart
            .draw_series(LineSeries::new(points, stroke))?
            .label(format!("{sold} keys sold"))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        let caught = HIDDEN.map(|hidden| format!("{:.1}%", trials.caught(hidden))).join(" | ");
        rows.push(format!("| {sold} | {caught} | {:.1}% |", trials.kept()));
    }
    let hidden = HIDDEN.map(|hidden| format!("Hides {hidden}%"));
    let heads =
        [&["Keys sold"][..], &hidden.each_ref().map(String::as_str), &["One that counts keeps"]].concat();
    print!("{}", table(&heads, &rows));
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
