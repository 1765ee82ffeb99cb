//! Tamis's transports side by side, through its client library. Each turn is a `tamis bench`.

use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;
use tamis_load::latency::nanos;
use tamis_load::score::{Scorecard, TURNS, Target, amount, median, noted};

use crate::Args;

pub const HEADS: [&str; 5] = [
    "Through the client library",
    "`plain`, 1 → 1",
    "Per dataplane CPU-second",
    "Crossing, spinning, p50",
    "p99",
];
const TRANSPORTS: [&str; 3] = ["tcp", "udp", "shm"];

/// Gives a row under [`HEADS`] for each transport.
pub fn measure(args: &Args, card: &mut Scorecard) -> anyhow::Result<Vec<String>> {
    let mut turns = TRANSPORTS.map(|_| vec![]);
    for _ in 0..TURNS {
        for (transport, turns) in TRANSPORTS.iter().zip(&mut turns) {
            turns.push(turn(args, transport).context(*transport)?);
        }
    }
    let medians = turns.map(|turns| [0, 1, 2, 3].map(|nth| median(turns.iter().map(|turn| turn[nth]))));
    let [[_, _, tcp_ns, _], _, [_, _, shm_ns, _]] = medians;
    card.judge("Shared memory's crossing, against TCP's", shm_ns / tcp_ns, Target::AtMost(0.125), "×");
    let row = |(transport, [rate, per_cpu, p50, p99]): (_, [f64; 4])| {
        let [p50, p99] = [p50, p99].map(|ns| nanos(ns as u64));
        noted(format!("| `{transport}` | {}/s | {} | {p50} | {p99} |", amount(rate), amount(per_cpu)))
    };
    Ok(TRANSPORTS.into_iter().zip(medians).map(row).collect())
}

fn turn(args: &Args, transport: &str) -> anyhow::Result<[f64; 4]> {
    let bench = |arguments: &[&str]| -> anyhow::Result<Value> {
        let seconds = args.turn().as_secs_f64().to_string();
        let mut command = Command::new(&args.tamis);
        command.arg("bench").args(arguments).args(["--library", "--json", "--seconds", &seconds]);
        command.args(["--transport", transport]).env_remove("TAMIS_ROUTER").stderr(Stdio::inherit());
        // The child picks its own two cores, so it needs both.
        tamis_load::process::unpin()?;
        let output = command.output()?;
        ensure!(output.status.success(), "`tamis bench` ended with {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let number = |report: &Value, path| report.pointer(path).and_then(Value::as_f64).context(path);
    let (flood, ping) = (bench(&["throughput"])?, bench(&["latency", "--set", "poll.spin_us=1000"])?);
    Ok([
        number(&flood, "/delivered")? / number(&flood, "/seconds")?,
        number(&flood, "/events_per_dataplane_cpu_second")?,
        number(&ping, "/latency_ns/p50")?,
        number(&ping, "/latency_ns/p99")?,
    ])
}
