//! The forwarding benchmark: a bare relay, other brokers and Tamis side by side, over loopback TCP.
//! `docs/benchmarks.md` has the method and the figures.

mod feed;
mod field;
mod loading;
mod mqtt;
mod plot;
mod relay;
mod report;
mod rows;
mod servers;
mod transports;
mod varint;
mod zenoh;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, ValueEnum};

use crate::rows::Results;
use crate::servers::Product;

/// Measures forwarding against its targets
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    /// The length of one turn; each server has five in a row of the table
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    turn_ms: u64,
    /// The servers to run [default: all that are installed]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Product>,
    /// Where the plot goes
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/forwarding.svg"))]
    plot: PathBuf,
    /// The build of Tamis to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_tamis"))]
    tamis: PathBuf,
    /// Another build of Tamis, such as the last release, to take turns with it
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// A newer nats-server than the one on PATH, to take turns too
    #[arg(long)]
    new_nats: Option<PathBuf>,
    /// A capture of ITCH, for the row `feed` [default: generated messages]
    #[arg(long)]
    itch: Option<PathBuf>,
    /// One more argument for `tamis run`, such as --router-arg=--io=epoll
    #[arg(long = "router-arg", value_name = "ARG", allow_hyphen_values = true)]
    router_args: Vec<String>,
    /// Be the bare relay, for this many subscribers
    #[arg(long, hide = true)]
    relay: Option<usize>,
    #[arg(long, hide = true, requires = "relay")]
    spin: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn turn(&self) -> Duration {
        Duration::from_millis(self.turn_ms)
    }

    fn router_arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        self.router_args.iter().map(String::as_str).chain(more.iter().copied()).collect()
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
    /// `plain`, to one subscriber
    Plain,
    /// `plain`, to sixteen
    FanOut,
    /// A market feed, whose types are mixed
    Feed,
    /// 100,000 subscriptions on 100 connections
    Keyed,
    /// Latency with one event in flight
    Crossing,
    /// Subscriptions replaced per second
    Replace,
    /// Peak process memory at a million subscriptions
    Memory,
    /// CPU time with nothing to do
    Idle,
    /// Events of 1 KiB and 64 KiB
    Large,
    /// 1,000 and 10,000 connections
    Connections,
    /// Two dataplane cores against one
    Cores,
    /// Two routers in a chain, linked by TCP and by UDP
    Chain,
    /// Open-loop latency at 10%, 50% and 80% of full load
    Loaded,
    /// TCP, UDP, shared memory and TLS, through the client library
    Transports,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(subscribers) = args.relay {
        return Ok(relay::serve(subscribers, args.spin)?);
    }
    if cfg!(debug_assertions) {
        eprintln!("forwarding: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let mut results = Results::new(&args);
    let rows = if args.rows.is_empty() { Row::value_variants() } else { &args.rows };
    let outcome = rows.iter().try_for_each(|row| {
        eprintln!("measuring {row:?}");
        match row {
            Row::Plain => results.plain(1, 0.75),
            Row::FanOut => results.plain(16, 0.8),
            Row::Feed => results.feed(),
            Row::Cores => results.cores(),
            Row::Keyed => results.keyed(),
            Row::Crossing => results.crossing(),
            Row::Replace => results.replacement(),
            Row::Memory => results.memory(),
            Row::Idle => results.idle(),
            Row::Large => [1, 64].into_iter().try_for_each(|kibibytes| results.large_events(kibibytes)),
            Row::Connections => results.connections(),
            Row::Chain => results.chain(),
            Row::Transports => results.transports(),
            Row::Loaded => results.loaded(),
        }
        .with_context(|| format!("{row:?} failed"))
    });
    print!("{}", results.report());
    outcome.and_then(|()| results.report().plot(&args.plot))
}
