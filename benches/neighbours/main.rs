//! A quiet subscriber beside each kind of bad neighbour, on one core. `docs/measurements.md` has the method and the
//! figures.

mod bystander;
mod neighbours;
mod quotes;
mod slow_reader;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, ValueEnum};
use tamis_kit::process::raise_descriptor_limit;
use tamis_load::process::Server;

use crate::bystander::Experience;
use crate::neighbours::{Crowd, Neighbour};

const DELIVERY_TARGET: Duration = Duration::from_millis(10);
const ACKNOWLEDGEMENT_TARGET: Duration = Duration::from_millis(50);

/// Measures what bad neighbours do to a bystander
#[derive(Parser)]
struct Args {
    /// Whom to run beside it [default: each in turn, and then the slow conflating readers]
    neighbours: Vec<Neighbour>,
    /// For how long, each
    #[arg(long, default_value_t = 8)]
    seconds: u64,
    /// The build of Tamis to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_tamis"))]
    tamis: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("neighbours: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    raise_descriptor_limit();
    let duration = Duration::from_secs(args.seconds);
    println!(
        "| Beside | The neighbour's rate | Lost | Delivery, p50 | p99 | Acknowledgement, p50 | p99 | Host's pauses, p99 | Verdict |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|---|");
    let neighbours = if args.neighbours.is_empty() { Neighbour::value_variants() } else { &args.neighbours };
    for &neighbour in neighbours {
        let row = measure(neighbour, duration, &args).with_context(|| format!("{neighbour:?} failed"))?;
        println!("{row}");
    }
    if args.neighbours.is_empty() {
        println!(
            "\n| A conflating reader of 100 keys | Its turn | Oldest value | Allowed | Verdict |\n|---|--:|--:|--:|---|"
        );
        for (event_ms, updates) in [(1, false), (1, true), (10, false), (10, true)] {
            let server = Server::tamis(&args.tamis, &[])?;
            println!(
                "{}",
                slow_reader::measure(&server.address, Duration::from_millis(event_ms), updates, duration)?
            );
        }
    }
    Ok(())
}

fn measure(neighbour: Neighbour, duration: Duration, args: &Args) -> anyhow::Result<String> {
    // The kit gives a test a loopback address of its own, so this port is free.
    let api = format!("{}:7421", tamis_kit::process::own_loopback());
    let server = Server::tamis_with_api(&args.tamis, &api, &["--set", "log.level=error"])?;
    let crowd = Crowd::start(neighbour, &server.address, &api)?;
    let Experience { lost, deliveries, acknowledgements, pauses } =
        bystander::run(&server.address, duration)?;
    let rate = crowd.stop(server)?;
    let pause = pauses.quantile(0.99);
    let is_met = lost == 0
        && deliveries.quantile(0.99) <= DELIVERY_TARGET + pause
        && acknowledgements.quantile(0.99) <= ACKNOWLEDGEMENT_TARGET + pause;
    let times = [&deliveries, &acknowledgements].map(|it| [it.quantile(0.5), it.quantile(0.99)]);
    let times = Vec::from_iter(times.as_flattened().iter().chain([&pause]).map(|&time| milliseconds(time)));
    Ok(format!("| {} | {rate} | {lost} | {} | {} |", neighbour.title(), times.join(" | "), verdict(is_met)))
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
