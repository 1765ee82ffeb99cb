//! Tamis's transports side by side, through its client library. Each turn is a `tamis bench`.

use std::fs;
use std::path::Path;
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

/// Gives a row under [`HEADS`] for each transport, and one for TCP under TLS.
pub fn measure(args: &Args, card: &mut Scorecard) -> anyhow::Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let plain = |transport| (transport, vec![format!("--transport={transport}")]);
    let ways = [plain("tcp"), plain("udp"), plain("shm"), ("tcp, TLS", certify(folder.path())?)];
    let mut turns = ways.each_ref().map(|_| vec![]);
    for _ in 0..TURNS {
        for ((name, flags), turns) in ways.iter().zip(&mut turns) {
            turns.push(turn(args, flags).context(*name)?);
        }
    }
    let medians = turns.map(|turns| [0, 1, 2, 3].map(|nth| median(turns.iter().map(|turn| turn[nth]))));
    let [[tcp_rate, _, tcp_ns, _], _, [_, _, shm_ns, _], [tls_rate, ..]] = medians;
    card.judge("TLS, against plain TCP", tls_rate / tcp_rate, Target::AtLeast(0.7), "×");
    card.judge("Shared memory's crossing, against TCP's", shm_ns / tcp_ns, Target::AtMost(0.125), "×");
    let row = |((name, _), [rate, per_cpu, p50, p99]): (_, [f64; 4])| {
        let [p50, p99] = [p50, p99].map(|ns| nanos(ns as u64));
        noted(format!("| {name} | {}/s | {} | {p50} | {p99} |", amount(rate), amount(per_cpu)))
    };
    Ok(ways.into_iter().zip(medians).map(row).collect())
}

/// Writes a certificate for loopback, and gives the flags with which both sides use it.
fn certify(folder: &Path) -> anyhow::Result<Vec<String>> {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.join(name).display().to_string());
    fs::write(&certificate, certified.cert.pem())?;
    fs::write(&key, certified.signing_key.serialize_pem())?;
    Ok(vec![
        format!("--tls-ca={certificate}"),
        format!("--router-arg=--tls-cert={certificate}"),
        format!("--router-arg=--tls-key={key}"),
    ])
}

fn turn(args: &Args, flags: &[String]) -> anyhow::Result<[f64; 4]> {
    let bench = |arguments: &[&str]| -> anyhow::Result<Value> {
        let seconds = args.turn().as_secs_f64().to_string();
        let mut command = Command::new(&args.tamis);
        command.arg("bench").args(arguments).args(["--library", "--json", "--seconds", &seconds]);
        command.args(flags).env_remove("TAMIS_ROUTER").stderr(Stdio::inherit());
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
