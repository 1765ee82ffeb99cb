//! Current values: publishing, moving a view, and memory. `docs/measurements.md` has the method and the figures.

mod fleet;

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use tamis_kit::jetstream::{BUCKET, JetStream};
use tamis_load::score::{Scorecard, Target, amount, median, table};
use tempfile::TempDir;

use crate::fleet::{EVENT_BYTES, Fleet, SMALL_FLEET, key_of};

const TURNS: usize = 5;
/// NATS gets one part in so many of the updates, once it has every key.
const NATS_SHARE: u64 = 10;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(SMALL_FLEET..))]
    keys: u64,
    /// The updates of one timed run.
    #[arg(long, default_value_t = 4_000_000, value_parser = clap::value_parser!(u64).range(100_000..))]
    events: u64,
    /// Leave NATS out, which takes most of the time.
    #[arg(long)]
    alone: bool,
    #[arg(long, default_value = env!("CARGO_BIN_EXE_tamis"))]
    tamis: PathBuf,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Rates are in events a second, and times in seconds.
struct Turn {
    plain: f64,
    keyed: f64,
    viewed: f64,
    bucket: Option<f64>,
    large_move: f64,
    small_move: f64,
    key_bytes: f64,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("values: nothing is measured in a debug build; use `cargo bench`");
        return Ok(());
    }
    let turns = (0..TURNS).map(|_| take_turn(&args)).collect::<anyhow::Result<Vec<_>>>()?;
    let of = |figure: fn(&Turn) -> f64| median(turns.iter().map(figure));
    let [plain, keyed, viewed] = [of(|it| it.plain), of(|it| it.keyed), of(|it| it.viewed)];
    let [large_move, small_move, key_bytes] =
        [of(|it| it.large_move), of(|it| it.small_move), of(|it| it.key_bytes)];
    let bucket = turns[0].bucket.map(|_| median(turns.iter().filter_map(|it| it.bucket)));
    let keys = amount(args.keys as f64);
    let rows = [
        format!("| `plain`, 1 → 1 | {}/s |", amount(plain)),
        format!("| Updates of {keys} keys | {}/s |", amount(keyed)),
        format!("| The same beside a view, each to a new place | {}/s |", amount(viewed)),
        format!(
            "| Updates of a NATS key-value bucket | {} |",
            bucket.map_or("skipped".to_owned(), |it| amount(it) + "/s")
        ),
        format!("| Moving a view of 100 among {keys} keys, p50 | {:.0} µs |", large_move * 1e6),
        format!("| The same among {} | {:.0} µs |", amount(SMALL_FLEET as f64), small_move * 1e6),
    ];
    let mut card = Scorecard::default();
    card.judge("Updates, against `plain`", keyed / plain, Target::AtLeast(0.25), "×");
    match bucket {
        Some(bucket) => card.judge("Updates, against the bucket", keyed / bucket, Target::AtLeast(20.0), "×"),
        None => card.skip("Updates, against the bucket", "`nats-server` is not installed, or was left out"),
    }
    card.judge("Moving a view, p50", large_move * 1e3, Target::AtMost(1.0), " ms");
    card.judge("That, against the small table", large_move / small_move, Target::AtMost(2.0), "×");
    card.judge(
        "Memory for a key beside its event, with a grid",
        key_bytes - EVENT_BYTES as f64,
        Target::AtMost(100.0),
        " B",
    );
    println!("{}{card}", table(&["Work", "Measured"], &rows));
    Ok(())
}

fn take_turn(args: &Args) -> anyhow::Result<Turn> {
    let mut fleet = Fleet::launch(&args.tamis, args.keys)?;
    let keyed = fleet.update(args.events)?;
    let large_move = fleet.move_view()?;
    let viewed = fleet.update(args.events)?;
    drop(fleet);
    let small_move = Fleet::launch(&args.tamis, SMALL_FLEET)?.move_view()?;
    let key_bytes = Fleet::key_bytes(&args.tamis, args.keys)?;
    let bucket = if args.alone {
        None
    } else {
        bucket_rate(TempDir::new()?.path(), args.keys, args.events / NATS_SHARE)?
    };
    Ok(Turn {
        plain: tamis_kit::brokers::plain_rate(&args.tamis)?,
        keyed,
        viewed,
        bucket,
        large_move,
        small_move,
        key_bytes,
    })
}

fn bucket_rate(folder: &Path, keys: u64, events: u64) -> anyhow::Result<Option<f64>> {
    let Some(mut bucket) = JetStream::start(folder, BUCKET)? else { return Ok(None) };
    bucket.store(keys, |key| format!("k.{key}"))?;
    let start = Instant::now();
    bucket.store(events, |nth| format!("k.{}", key_of(nth, keys)))?;
    Ok(Some(events as f64 / start.elapsed().as_secs_f64()))
}
