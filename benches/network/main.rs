//! Networks of routers: the paper's workloads, simulated and real, and failover.
//! `docs/network.md` has the method and the figures.

mod processes;
mod simulated;
mod workload;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use rustix::process::Signal;
use tamis_load::score::{Scorecard, TURNS, Target};

use crate::workload::Workload;

/// Measures networks of routers
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// The virtual time for each row of a simulation
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    virtual_ms: u64,
    /// The updates per second to simulate, for each edge router or trading subscriber
    #[arg(long, value_delimiter = ',', default_value = "10,50,100")]
    rates: Vec<u64>,
    /// How long the real processes trade
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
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
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let simulate =
        |workload| simulated::measure(workload, &args.rates, Duration::from_millis(args.virtual_ms));
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Traffic => simulate(Workload::Traffic),
            Part::Trading => simulate(Workload::Trading),
            Part::Processes => processes::measure(Duration::from_secs(args.seconds))?,
            Part::Failover => failover(),
        }
    }
    Ok(())
}

fn failover() {
    let mut card = Scorecard::default();
    for (name, signal, limit_ms) in [("-9", Signal::KILL, 1_000.0), ("-STOP", Signal::STOP, 5_000.0)] {
        let worst = (0..TURNS).map(|_| tamis_kit::network::fail_over(signal)).max().unwrap_or_default();
        let what = format!("Outage after `kill {name}`, worst of {TURNS}");
        card.judge(what, worst.as_secs_f64() * 1e3, Target::AtMost(limit_ms), " ms");
    }
    print!("{card}");
}
