//! Networks of routers: the paper's workloads, simulated and real, and what links must bear.
//! `docs/measurements.md` has the method and the figures.

mod cable;
mod links;
mod processes;
mod simulated;
mod upgrade;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tamis_load::score::Scorecard;

use crate::workload::Workload;

/// Measures networks of routers
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// The virtual time for each row of a simulation
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    virtual_ms: u64,
    /// The virtual time for which events and updates flow before that, since summaries adapt to both
    #[arg(long, default_value_t = 3000)]
    warm_up_ms: u64,
    /// The updates per second to simulate, for each edge router or trading subscriber
    #[arg(long, value_delimiter = ',', default_value = "10,50,100")]
    rates: Vec<u64>,
    /// How long the real processes trade
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// A build of release 1, for `upgrade`
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The highway workload on 200 simulated routers
    Traffic,
    /// The trading workload on 20 simulated routers
    Trading,
    /// The trading workload on 20 real processes
    Processes,
    /// The time to recover from a router's death in a triangle
    Failover,
    /// Alarms and a failover beside a flood on a slow link; needs root, iproute2 and ethtool
    Congestion,
    /// A million subscriptions behind a link
    Million,
    /// A full mesh against a tree
    Mesh,
    /// A ring of release 1 routers, upgraded under traffic
    Upgrade,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let (mut card, virtual_times) =
        (Scorecard::default(), [args.warm_up_ms, args.virtual_ms].map(Duration::from_millis));
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Traffic => simulated::measure(Workload::Traffic, &args.rates, virtual_times, &mut card),
            Part::Trading => simulated::measure(Workload::Trading, &args.rates, virtual_times, &mut card),
            Part::Processes => processes::measure(Duration::from_secs(args.seconds))?,
            Part::Failover => links::failover(&mut card),
            Part::Congestion if !rustix::process::geteuid().is_root() => {
                card.skip("Congestion", "it needs root")
            }
            Part::Congestion => links::congestion(&mut card),
            Part::Million => links::million(&mut card),
            Part::Mesh => links::mesh(&mut card),
            Part::Upgrade => match &args.baseline {
                Some(release_1) => upgrade::run(release_1),
                None => card.skip("Upgrade", "it needs --baseline"),
            },
        }
    }
    print!("{card}");
    Ok(())
}
