//! The operating benchmark: what a stalled subscriber, and an operator's watching, cost everybody else.
//! `docs/measurements.md` describes the rows.

mod router;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::{Parser, ValueEnum};
use tamis_client::{Client, Message, Params};
use tamis_load::drive::Plan;
use tamis_load::score::{Scorecard, Target, amount, figures, median};
use tamis_load::{Kind, Workload};

use crate::router::{Router, Turn};

const SCRAPE_INTERVAL: Duration = Duration::from_millis(100);
const MIB: f64 = (1 << 20) as f64;

/// Measures operating against its targets
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    /// The length of one turn
    #[arg(long, default_value_t = 500)]
    turn_ms: u64,
    /// How many pairs of turns, one with the disturbance and one without
    #[arg(long, default_value_t = 21)]
    pairs: usize,
    /// The build of Tamis to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_tamis"))]
    tamis: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// A healthy subscriber's rate beside one that has stopped reading
    Stalled,
    /// Forwarding per dataplane CPU-second, under scraping and listing at 10 Hz
    Scraped,
    /// The delay of updates while a million subscriptions are listed
    Listed,
}

fn main() -> anyhow::Result<()> {
    let (args, mut card) = (Args::parse(), Scorecard::default());
    for row in if args.rows.is_empty() { Row::value_variants() } else { &args.rows } {
        match row {
            Row::Stalled => stalled(&args, &mut card),
            Row::Scraped => scraped(&args, &mut card),
            Row::Listed => listed(&args),
        }?;
    }
    print!("\n{card}");
    Ok(())
}

/// Takes turns undisturbed and disturbed, with each first in every other pair. Prints the figures, and returns the
/// median of the pairs' ratios, in percent.
fn compare(
    args: &Args,
    what: &str,
    mut turn: impl FnMut(bool) -> anyhow::Result<f64>,
) -> anyhow::Result<f64> {
    turn(false)?;
    let mut pairs = vec![[0.0; 2]; args.pairs.max(1)];
    for (nth, pair) in pairs.iter_mut().enumerate() {
        for disturbed in [nth % 2 == 0, nth % 2 == 1] {
            pair[usize::from(disturbed)] = turn(disturbed)?;
        }
    }
    let mut ratios: Vec<_> = pairs.iter().map(|[calm, disturbed]| 100.0 * disturbed / calm).collect();
    ratios.sort_by(f64::total_cmp);
    let [calm, disturbed] = [0, 1].map(|side| amount(median(pairs.iter().map(|pair| pair[side]))));
    let [low, middle, high] = [1, 2, 3].map(|quarter| ratios[quarter * ratios.len() / 4]);
    println!(
        "{what}: {calm} without, {disturbed} with; pairs {middle:.1}% (quartiles {low:.1}% and {high:.1}%)"
    );
    Ok(middle)
}

/// Each disturbed turn has a new stalled subscriber, so it pays for filling the queue too.
fn stalled(args: &Args, card: &mut Scorecard) -> anyhow::Result<()> {
    let (plan, router) = (Plan::new(Workload::new(Kind::Plain, 1)), Router::start(&args.tamis)?);
    let (mut load, mut queue_bytes) = (router.load(&plan)?, 0);
    let (idle_bytes, mut resident_bytes) = (router.server.memory_bytes()?, 0);
    let kept = compare(args, "Events per second, beside a stalled subscriber", |disturbed| {
        let mut stalled = Client::connect(&router.server.address)?;
        if disturbed {
            stalled.subscribe(plan.workload().schema().name(), "", Params::new())?;
        }
        let Turn { outcome, .. } = router.turn(&mut load, Duration::from_millis(args.turn_ms))?;
        if disturbed {
            queue_bytes = queue_bytes.max(router.number("/v1/stats", "queue_bytes")?);
            resident_bytes = resident_bytes.max(router.server.memory_bytes()?);
            account(&mut stalled, outcome.published)?;
        }
        Ok(outcome.delivered as f64 / outcome.elapsed.as_secs_f64())
    })?;
    let [queues, limit, growth] =
        [queue_bytes, router.number("/v1/tuning", "queue.bytes")?, resident_bytes.saturating_sub(idle_bytes)]
            .map(|bytes| figures(bytes as f64 / MIB));
    println!("Queues held at most {queues} MiB, of {limit} MiB for each; the process grew by {growth} MiB");
    card.judge("A healthy subscriber's rate beside a stalled one", kept, Target::AtLeast(90.0), "%");
    Ok(())
}

/// What a stalled subscriber received and was told it lost must be exactly what was sent.
fn account(stalled: &mut Client, sent: u64) -> anyhow::Result<()> {
    let (mut received, mut lost) = (0, 0);
    while received + lost < sent {
        match stalled.recv_timeout(Duration::from_secs(10))? {
            Some(Message::Event(_)) => received += 1,
            Some(Message::Gap(gap)) => lost += gap.count.context("a gap had no count")?,
            _ => bail!("{received} received and {lost} lost, of {sent}"),
        }
    }
    stalled.sync()?;
    ensure!(received + lost == sent && stalled.recv_buffered()?.is_none(), "more came than the {sent} sent");
    ensure!(lost > 0, "the queue never filled: use longer turns");
    Ok(())
}

fn scraped(args: &Args, card: &mut Scorecard) -> anyhow::Result<()> {
    let (plan, router) = (Plan::new(Workload::new(Kind::Keyed, 100_000)), Router::start(&args.tamis)?);
    let (mut load, mut from) = (router.load(&plan)?, None);
    let beside_cores = || anyhow::Ok(router.server.cpu_time("api")? + router.server.cpu_time("control")?);
    let (mut scrapes, cpu_before) = (0, beside_cores()?);
    let kept = compare(args, "Events per dataplane CPU-second, under scraping", |disturbed| {
        let scrape = || {
            let began = Instant::now();
            for route in ["/metrics", "/v1/stats", "/v1/connections?limit=1000"] {
                router.get(route)?;
            }
            from = router.subscriptions(from.take())?;
            scrapes += 1;
            thread::sleep(SCRAPE_INTERVAL.saturating_sub(began.elapsed()));
            Ok(())
        };
        let mut turn = || router.turn(&mut load, Duration::from_millis(args.turn_ms));
        let Turn { outcome, dataplane_cpu } = if disturbed { repeating(scrape, turn) } else { turn() }?;
        Ok(outcome.published as f64 / dataplane_cpu.as_secs_f64())
    })?;
    println!(
        "{scrapes} scrapes took {:.1?} each of the other threads",
        (beside_cores()? - cpu_before) / scrapes
    );
    card.judge("Forwarding per dataplane CPU-second, under scraping", kept, Target::AtLeast(98.0), "%");
    Ok(())
}

fn listed(args: &Args) -> anyhow::Result<()> {
    let (workload, router) = (Workload::new(Kind::Keyed, 1), Router::start(&args.tamis)?);
    let (mut holder, name) = (Client::connect(&router.server.address)?, workload.schema().name());
    let filter = format!("{} = :key", workload.schema().fields()[Workload::ID.index()].name);
    holder.declare(workload.schema().clone())?;
    for key in 0..1_000_000 {
        holder.begin_subscribe(name, &filter, Params::new().with("key", key))?;
    }
    holder.settle()?;

    let mut updater = Client::connect(&router.server.address)?;
    let id = updater.subscribe(name, &filter, Params::new().with("key", 0))?;
    let mut delays = tamis_load::latency::histogram();
    let update = || {
        let began = Instant::now();
        updater.update_params(id, Params::new().with("key", delays.len()))?;
        delays.saturating_record(began.elapsed().as_nanos() as u64);
        thread::sleep(Duration::from_millis(1));
        Ok(())
    };
    let (began, mut pages) = (Instant::now(), 1);
    repeating(update, || {
        let mut from = router.subscriptions(None)?;
        while from.is_some() {
            (from, pages) = (router.subscriptions(from)?, pages + 1);
        }
        Ok(())
    })?;
    let [p50, p99, max] = [0.5, 0.99, 1.0].map(|share| Duration::from_nanos(delays.value_at_quantile(share)));
    println!(
        "{pages} pages in {:.1?}; meanwhile updates took {p50:.1?}, p99 {p99:.1?}, at most {max:.1?}",
        began.elapsed()
    );
    Ok(())
}

/// Repeats `beside` on another thread for as long as `main` runs.
fn repeating<T>(
    mut beside: impl FnMut() -> anyhow::Result<()> + Send,
    main: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let beside = scope.spawn(|| {
            while !done.load(Relaxed) {
                beside()?;
            }
            anyhow::Ok(())
        });
        let outcome = main();
        done.store(true, Relaxed);
        beside.join().expect("the thread does not panic").and(outcome)
    })
}
