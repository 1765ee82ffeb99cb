//! What a run has measured, as Markdown: the README's table, every row, and the targets.

use std::fmt::{self, Display};
use std::path::Path;

use tamis_load::latency::nanos;
use tamis_load::score::{Scorecard, Target, amount, figures, noted, table};

use crate::field::Figures;
use crate::servers::Product::{self, Baseline, Tamis};
use crate::{Args, plot, transports};

/// A rate that is this share of another is within the noise of it.
const LEVEL: f64 = 0.95;

pub struct Report {
    /// The products that were not installed, or not asked for.
    skipped: Vec<Product>,
    headlines: Vec<String>,
    /// Each row's name, and a cell for each product.
    rows: Vec<(String, [String; Product::ALL.len()])>,
    pub transports: Vec<String>,
    pub card: Scorecard,
    /// The rows of rates and of latencies, for the plot.
    plotted: [Vec<plot::Row>; 2],
}

/// Which way a figure is better.
#[derive(Clone, Copy)]
pub enum Measure {
    Rate,
    Latency,
}

impl Measure {
    fn show(self, figure: f64) -> String {
        match self {
            Self::Rate => format!("{}/s", amount(figure)),
            Self::Latency => nanos(figure as u64),
        }
    }

    /// How many times better `ours` is.
    fn lead(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Rate => ours / theirs,
            Self::Latency => theirs / ours,
        }
    }
}

impl Report {
    pub fn new(args: &Args) -> Self {
        let skipped = Product::ALL.into_iter().filter(|product| product.program(args).is_none()).collect();
        let (headlines, rows, transports, card, plotted) = Default::default();
        Self { skipped, headlines, rows, transports, card, plotted }
    }

    pub fn add(&mut self, name: &str, figures: Figures, show: impl Fn(f64) -> String) {
        let cells = figures.0.map(|figure| figure.map(&show).unwrap_or_default());
        noted(format!("| {name} | {} |", cells.join(" | ")));
        self.rows.push((name.to_owned(), cells));
    }

    pub fn add_rates(&mut self, name: &str, [per_second, per_cpu_second]: [Figures; 2]) {
        self.add(name, per_second, |rate| Measure::Rate.show(rate));
        self.add("— per CPU-second", per_cpu_second, amount);
        if per_second.of(Baseline).is_some() {
            self.judge(name, per_second, [Tamis, Baseline], Target::AtLeast(LEVEL));
        }
        self.plotted[0].push((name.to_owned(), per_second.0));
    }

    pub fn add_latencies(&mut self, name: &str, [p50, p99]: [Figures; 2]) {
        self.add(&format!("{name}, p50"), p50, |ns| Measure::Latency.show(ns));
        self.add("— p99", p99, |ns| Measure::Latency.show(ns));
        self.plotted[1].extend([(format!("{name}, p50"), p50.0), (format!("{name}, p99"), p99.0)]);
    }

    /// Adds a row to the README's table, which sets Tamis beside the best of the other brokers.
    pub fn add_headline(&mut self, work: &str, all: Figures, measure: Measure) {
        let Some(ours) = all.of(Tamis) else { return };
        let peers = Product::PEERS.into_iter().filter_map(|peer| Some((peer, all.of(peer)?)));
        let best = peers.min_by(|a, b| measure.lead(ours, a.1).total_cmp(&measure.lead(ours, b.1)));
        let theirs = best.map_or("skipped | ".to_owned(), |(peer, theirs)| {
            format!("{} ({}) | {}×", measure.show(theirs), peer.name(), figures(measure.lead(ours, theirs)))
        });
        self.headlines.push(format!("| {work} | {} | {theirs} |", measure.show(ours)));
    }

    /// Holds the first product's figure against the second's.
    pub fn judge(&mut self, name: &str, figures: Figures, [ours, other]: [Product; 2], target: Target) {
        let what = format!("{name}: {} against {}", ours.name(), other.name());
        match (figures.of(ours), figures.of(other)) {
            (Some(ours), Some(theirs)) => self.card.judge(what, ours / theirs, target, "×"),
            _ => self.card.skip(what, "not installed, or not asked for"),
        }
    }

    pub fn plot(&self, file: &Path) -> anyhow::Result<()> {
        plot::draw(&self.plotted[0], &self.plotted[1], file)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(&["Work", "Tamis", "The best other broker", "Lead"], &self.headlines).fmt(f)?;
        let has_figures =
            |&product: &Product| self.rows.iter().any(|row| !row.1[product as usize].is_empty());
        let shown = Vec::from_iter(Product::ALL.into_iter().filter(has_figures));
        let heads = Vec::from_iter(["Work"].into_iter().chain(shown.iter().map(|product| product.name())));
        let rows = self.rows.iter().map(|(name, cells)| {
            format!(
                "| {name} | {} |",
                Vec::from_iter(shown.iter().map(|&it| &*cells[it as usize])).join(" | ")
            )
        });
        table(&heads, &Vec::from_iter(rows)).fmt(f)?;
        for product in self.skipped.iter().filter(|&&product| product != Baseline) {
            writeln!(f, "{}: skipped.\n", product.name())?;
        }
        table(&transports::HEADS, &self.transports).fmt(f)?;
        self.card.fmt(f)
    }
}
