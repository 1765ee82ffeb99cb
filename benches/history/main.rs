//! Storing and replaying, beside NATS JetStream and a plain file. `docs/measurements.md` has the method and the
//! figures.

mod tamis;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use tamis_kit::jetstream::{self, JetStream};
use tamis_load::score::{Scorecard, Target, amount, median, table};
use tempfile::TempDir;

use crate::tamis::{Load, Tamis};

const TURNS: usize = 5;
/// JetStream gets one part in so many of the events, so that its turns are not much longer than the others'.
const JETSTREAM_SHARE: u64 = 10;

/// Measures history against its targets
#[derive(Parser)]
struct Args {
    /// How many events are stored in a turn
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u64).range(100_000..))]
    events: u64,
    /// The history with which a router is started, or 0 to leave that out
    #[arg(long, default_value_t = 4)]
    start_gib: u64,
    /// Where the folders go
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    folder: PathBuf,
    /// The build of Tamis to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_tamis"))]
    tamis: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// One turn's rates, in events a second.
struct Turn {
    stored: f64,
    written: f64,
    live: f64,
    replayed: f64,
    /// These two count the events in history, and not those selected.
    by_time: f64,
    scanned: f64,
    jetstream: Option<[f64; 2]>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("history: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let load = Load::new(args.events)?;
    let turns = (0..TURNS).map(|_| take_turn(&args, &load)).collect::<anyhow::Result<Vec<_>>>()?;
    let rate = |of: fn(&Turn) -> f64| median(turns.iter().map(of));
    let [stored, written, live] = [rate(|it| it.stored), rate(|it| it.written), rate(|it| it.live)];
    let [replayed, by_time, scanned] = [rate(|it| it.replayed), rate(|it| it.by_time), rate(|it| it.scanned)];
    let jetstream = turns[0]
        .jetstream
        .map(|_| [0, 1].map(|nth| median(turns.iter().filter_map(|it| Some(it.jetstream?[nth])))));

    let per_second = |rate: f64| format!("{}/s", amount(rate));
    let theirs = |nth: usize| jetstream.map_or("skipped".to_owned(), |rates| per_second(rates[nth]));
    let rows = [
        format!("| Stored, with a durable sync at the end | {} | {} |", per_second(stored), theirs(0)),
        format!("| A plain write of the same bytes | {} | |", per_second(written)),
        format!("| Replay of everything | {} | {} |", per_second(replayed), theirs(1)),
        format!(
            "| Replay of 0.1% by a field that follows time, in events passed | {} | |",
            per_second(by_time)
        ),
        format!("| Replay of 0.1% by a random field, in events scanned | {} | |", per_second(scanned)),
        format!("| Live, `plain`, 1 → 1 | {} | |", per_second(live)),
    ];
    let mut card = Scorecard::default();
    for (what, ours, nth, least) in [("Stored", stored, 0, 15.0), ("Replay", replayed, 1, 20.0)] {
        match jetstream {
            Some(rates) => card.judge(
                format!("{what}, against JetStream"),
                ours / rates[nth],
                Target::AtLeast(least),
                "×",
            ),
            None => card.skip(format!("{what}, against JetStream"), "`nats-server` is not installed"),
        }
    }
    card.judge("Stored, against a plain write", stored / written, Target::AtLeast(0.5), "×");
    card.judge("Replay, against the live rate", replayed / live, Target::AtLeast(0.8), "×");
    card.judge(
        "Replay by time, against a scan of every block",
        by_time / scanned,
        Target::AtLeast(20.0),
        "×",
    );
    card.judge("That scan, against the live rate", scanned / live, Target::AtLeast(1.0), "×");
    if args.start_gib > 0 {
        let seconds = tamis::time_start(
            &args.tamis,
            TempDir::new_in(&args.folder)?.path(),
            &load,
            args.start_gib << 30,
        )?;
        card.judge(
            format!("From the start to forwarding, with {} GiB", args.start_gib),
            seconds,
            Target::AtMost(1.0),
            " s",
        );
    }
    println!("{}{card}", table(&["Work", "Tamis", "JetStream"], &rows));
    Ok(())
}

fn take_turn(args: &Args, load: &Load) -> anyhow::Result<Turn> {
    let (folder, events) = (TempDir::new_in(&args.folder)?, args.events);
    let router = Tamis::start(&args.tamis, &folder.path().join("tamis"))?;
    let stored = rate(events, || router.store(load))?;
    let replayed = rate(events, || router.replay("", events))?;
    let (by_time, by_key) = load.selective_filters();
    let by_time = rate(events, || router.replay(&by_time, events / 1_000))?;
    let scanned = rate(events, || router.replay(&by_key, events / 1_000))?;
    drop(router);
    let written = rate(events, || write(&folder.path().join("plain"), load.frames()))?;
    let jetstream = JetStream::start(&folder.path().join("nats"), jetstream::STREAM)?.map(|mut server| {
        let events = events / JETSTREAM_SHARE;
        anyhow::Ok([
            rate(events, || server.store(events, |_| "q".to_owned()))?,
            rate(events, || server.replay(events))?,
        ])
    });
    let jetstream = jetstream.transpose()?;
    drop(folder);
    Ok(Turn {
        stored,
        written,
        live: tamis_kit::brokers::plain_rate(&args.tamis)?,
        replayed,
        by_time,
        scanned,
        jetstream,
    })
}

fn rate(events: u64, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let start = Instant::now();
    work().map(|()| events as f64 / start.elapsed().as_secs_f64())
}

fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    bytes.chunks(1 << 20).try_for_each(|chunk| file.write_all(chunk))?;
    Ok(file.sync_data()?)
}
