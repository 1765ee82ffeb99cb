//! The capture benchmark: the decoder against the `itchy` crate, a whole replay against NATS, and the
//! heap against the capture's size. `docs/measurements.md` has the method and the figures.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::ensure;
use peak_alloc::PeakAlloc;
use tamis_capture::replay::{self, Pace};
use tamis_capture::{Capture, Item};
use tamis_client::Client;
use tamis_load::drive::{self, Load};
use tamis_load::process::{Server, loopback_address_after};
use tamis_load::score::{Scorecard, TURNS, Target, amount, figures, median, table};
use tamis_load::{Kind, Workload};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MESSAGES: u64 = 4_000_000;
const TAMIS: &str = env!("CARGO_BIN_EXE_tamis");

/// One contender's turn, which gives a rate.
type Turn<'a> = &'a mut dyn FnMut() -> anyhow::Result<f64>;

fn main() -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("capture: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let directory = tempfile::tempdir()?;
    let write = |name: &str, bytes: Vec<u8>| {
        let path = directory.path().join(name);
        fs::write(&path, bytes).map(|()| path)
    };
    let itch = write("day.itch", tamis_kit::captures::itch_file(tamis_kit::captures::trading_day(MESSAGES)))?;
    let pcap = write("day.pcap", tamis_kit::captures::trading_day_pcap(MESSAGES))?;
    let tenth = write("tenth.pcap", tamis_kit::captures::trading_day_pcap(MESSAGES / 10))?;
    let router = Server::tamis(TAMIS, &[])?;
    let (mut rows, mut card) = (vec![], Scorecard::default());
    let mut row = |work: &str, rate: f64| rows.push(format!("| {work} | {}/s |", amount(rate)));

    let [itchy, from_file, from_pcap] =
        medians([&mut || itchy(&itch), &mut || decode(&itch), &mut || decode(&pcap)])?;
    row("`itchy`: ITCH file to its structs", itchy);
    row("Decoder: ITCH file to events", from_file);
    row("Decoder: pcap of MoldUDP64 to events", from_pcap);
    card.judge("Decoder, against `itchy`", from_file / itchy, Target::AtLeast(1.0), "×");

    let mut whole_replay = || replay_command(&pcap, &router);
    let mut command = Command::new("nats-server");
    command.args(["-a", "127.0.0.1", "-p", "-1"]);
    match Server::start(command, |line| loopback_address_after("client connections", line)) {
        Ok(nats) => {
            let plan = drive::Plan::new(Workload::new(Kind::Plain, 1));
            let mut load =
                Load::connect(&plan, Box::new(tamis_kit::brokers::Nats(Kind::Plain)), [&nats.address; 2])?;
            let [theirs, ours] = medians([&mut || forward(&mut load), &mut whole_replay])?;
            row("NATS: `plain`, 1 → 1", theirs);
            row("`tamis replay --speed max`", ours);
            card.judge("Replay, against NATS", ours / theirs, Target::AtLeast(3.0), "×");
        }
        Err(error) => {
            row("`tamis replay --speed max`", medians([&mut whole_replay])?[0]);
            card.skip("Replay, against NATS", format_args!("{error:#}"));
        }
    }

    let (small, large) = (peak_heap(tenth, &router)?, peak_heap(pcap, &router)?);
    let what = format!(
        "Peak heap of a replay ten times as large ({} MB, from {} MB)",
        figures(large),
        figures(small)
    );
    // To the two decimals that are shown, since samples in flight between two threads vary by a few kB.
    card.judge(what, (100.0 * large / small).round() / 100.0, Target::AtMost(1.0), "×");
    print!("{}{card}", table(&["Work", "Messages"], &rows));
    Ok(())
}

/// Lets the contenders warm up, and then take turns.
fn medians<const N: usize>(mut contenders: [Turn<'_>; N]) -> anyhow::Result<[f64; N]> {
    let round = |_| contenders.iter_mut().map(|turn| turn()).collect();
    let rounds = (0..=TURNS).map(round).collect::<anyhow::Result<Vec<Vec<_>>>>()?;
    Ok(std::array::from_fn(|nth| median(rounds[1..].iter().map(|round| round[nth]))))
}

/// The rate of some work, which says how many messages it handled.
fn timed(work: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<f64> {
    let began = Instant::now();
    let messages = work()?;
    ensure!(messages == MESSAGES, "{messages} of {MESSAGES} messages came through");
    Ok(MESSAGES as f64 / began.elapsed().as_secs_f64())
}

fn itchy(path: &Path) -> anyhow::Result<f64> {
    timed(|| {
        let mut messages = 0;
        for message in itchy::MessageStream::from_file(path)? {
            messages += u64::from(black_box(&message).is_ok());
        }
        Ok(messages)
    })
}

fn decode(path: &Path) -> anyhow::Result<f64> {
    timed(|| {
        let (mut capture, mut events) = (Capture::open(path, None)?, 0);
        while capture.advance(256) {
            for item in capture.batch().items() {
                events += u64::from(matches!(black_box(&item), Item::Event { .. }));
            }
        }
        Ok(events)
    })
}

fn forward(load: &mut Load<'_>) -> anyhow::Result<f64> {
    let outcome = load.run(Duration::from_secs(1), drive::Pace::Max, drive::Pace::Off)?;
    ensure!(outcome.delivered == outcome.expected, "NATS lost {} messages", outcome.lost);
    Ok(outcome.delivered as f64 / outcome.elapsed.as_secs_f64())
}

/// The command from its start to its exit, with every event delivered and timed.
fn replay_command(path: &Path, router: &Server) -> anyhow::Result<f64> {
    timed(|| {
        let arguments = ["--speed", "max", "--json", "--router", &router.address];
        let output = Command::new(TAMIS).arg("replay").arg(path).args(arguments).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice::<serde_json::Value>(&output.stdout)?["delivered"].as_u64().unwrap_or(0))
    })
}

/// In megabytes.
fn peak_heap(path: PathBuf, router: &Server) -> anyhow::Result<f64> {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let capture = Capture::open(&path, None)?;
    let clients = replay::Clients {
        publisher: Client::connect(&router.address)?,
        subscriber: Some(Client::connect(&router.address)?),
    };
    let plan = replay::Plan {
        path,
        feed: None,
        directory: Default::default(),
        pace: Pace::Max,
        loops: 1,
        span: Default::default(),
        setup: Default::default(),
        subscriptions: vec![],
    };
    let replayed = replay::replay(capture, plan, clients, &Default::default(), &mut io::sink(), &mut |_| {})?;
    replayed.outcome?;
    let summary = replayed.run.summary;
    ensure!(summary.deliveries.delivered == summary.tally.events, "{:?}", summary.deliveries);
    Ok((HEAP.peak_usage() - before) as f64 / 1e6)
}
