//! Benchmarks and demonstrations.

mod demo;
mod latency;
mod library;
mod target;
mod throughput;

use std::time::Duration;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Do the whole job on generated events, with no set-up
    Demo(demo::Demo),
    /// Measure a router, and check what it delivers
    #[command(subcommand)]
    Bench(Bench),
}

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Events per second
    Throughput(throughput::Throughput),
    /// The time from a publisher, through the router, to a subscriber
    Latency(latency::Latency),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Bench(Bench::Throughput(bench)) => bench.run(),
            Self::Bench(Bench::Latency(bench)) => bench.run(),
        }
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0).ok_or("expected a number above 0")
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(parse_rate(text)?).map_err(|_| "that is too long")
}

/// Warns that a debug build's figures mean little.
fn warn_if_unoptimized() {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, and many times slower than one made with --release.");
    }
}
