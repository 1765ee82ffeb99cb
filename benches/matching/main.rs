//! The matching benchmark: Tamis's index against the papers' algorithms, from wire bytes to
//! interface sets. `docs/benchmarks.md` has the method and the figures.

mod derived;
mod papers;
mod plot;
mod targets;
mod timing;
mod updates;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use tamis_load::{Kind, Workload};

use crate::targets::Results;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures matching against its targets
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    /// The size at which targets are measured; the plot goes to ten times as many
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1_000..))]
    subscriptions: u32,
    /// Where the plot goes
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/matching.svg"))]
    plot: PathBuf,
    /// Runs the papers' experiments instead, or those whose names match a pattern
    #[arg(long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "", conflicts_with = "rows")]
    papers: Option<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
    Trading,
    Traffic,
    Sparse,
    Thresholds,
    Wide,
    Stripes,
    Prefixes,
    Lists,
    /// Derived keys, circles, polygons and block lists, at a tenth of the size
    Derived,
    Grown,
    Scaling,
    Updates,
    Rivals,
    Plot,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("matching: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let size = args.subscriptions as usize;
    timing::pin(1);
    if let Some(pattern) = &args.papers {
        papers::run(pattern, size);
        return Ok(());
    }
    let mut results = Results::new(size);
    for row in if args.rows.is_empty() { Row::value_variants() } else { &args.rows } {
        eprintln!("measuring {row:?}");
        match row {
            Row::Trading => results.trading(),
            Row::Traffic => {
                _ = results.against_papers("traffic", &Workload::new(Kind::Traffic, size), Some(1500.0))
            }
            Row::Sparse => {
                let workload = Workload::new(Kind::Sparse, size);
                results.against_papers("sparse, 20 interfaces", &workload, Some(80.0));
                results.against_papers("sparse, one each", &workload.with_interfaces(size), Some(80.0));
            }
            Row::Thresholds => results.hard_case(Kind::Thresholds),
            Row::Wide => results.hard_case(Kind::Wide),
            Row::Stripes => results.hard_case(Kind::Stripes),
            Row::Prefixes => results.hard_case(Kind::Prefixes),
            Row::Lists => {
                results.hard_case(Kind::Lists);
                results.against_papers(
                    "those lists alone",
                    &Workload::new(Kind::ListsAlone, size / 1000),
                    Some(1.0),
                );
            }
            Row::Derived => results.derived(),
            Row::Grown => [Kind::Trading, Kind::Traffic].into_iter().for_each(|kind| results.grown(kind)),
            Row::Scaling => [Kind::Trading, Kind::Traffic, Kind::Sparse]
                .into_iter()
                .for_each(|kind| results.scaling(kind)),
            Row::Updates => updates::measure(results.size, &mut results.card),
            Row::Rivals => {
                [Kind::Trading, Kind::Traffic, Kind::Sparse].into_iter().for_each(|kind| results.rivals(kind))
            }
            Row::Plot => {
                plot::draw(size * 10, &args.plot)?;
                eprintln!("wrote {}", args.plot.display());
            }
        }
    }
    print!("{results}");
    Ok(())
}
