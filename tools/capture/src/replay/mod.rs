//! Publishes a capture on a schedule, and times each delivery from when its event was due.
//!
//! The `player` thread plays its `excerpt` on the `schedule`, and pairs deliveries with events in its
//! `tracker`. The calling thread keeps the `statistics`.

mod excerpt;
mod player;
mod schedule;
mod statistics;
mod tracker;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use tamis_client::Client;

use self::player::Player;
use self::schedule::Late;
pub use self::schedule::Pace;
use self::statistics::Statistics;
pub use self::tracker::Wanted;
use crate::report::{Deliveries, HISTOGRAM_LOG, Lag, Percentiles, Run, Setup, Summary};
use crate::{Capture, Directory, Ending, Error, Nanos, SECOND, Span, Tally};

/// How long a stopped replay waits for its player, which a frozen router or pipe may be holding.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// What to replay, and how.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The capture, to open again for each further loop.
    pub path: PathBuf,
    /// The only feed to read, if not all.
    pub feed: Option<String>,
    /// The stocks that each further loop begins with.
    pub directory: Directory,
    /// How fast.
    pub pace: Pace,
    /// How many times.
    pub loops: u32,
    /// What to subscribe to. With none, every event is delivered.
    pub subscriptions: Vec<Wanted>,
    /// The part of the capture that each loop plays.
    pub span: Span,
    /// What the report records of all this.
    pub setup: Setup,
}

/// A replay's connections, to one router or to two of a network.
pub struct Clients {
    /// Sends the events.
    pub publisher: Client,
    /// Receives them. Without it, neither deliveries nor latency are measured.
    pub subscriber: Option<Client>,
}

/// Where a replay stands.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// What has been decoded.
    pub tally: Tally,
    /// What has been published and delivered.
    pub deliveries: Deliveries,
    /// How far the replayer itself has fallen behind.
    pub lag: Lag,
    /// From the first event to the latest.
    pub elapsed: Nanos,
    /// How long the schedule now has the replay wait.
    pub next_due_in: Nanos,
    /// The share that is done, if the capture's size is known.
    pub progress: Option<f64>,
}

/// The results of a replay, however far it came.
pub struct Replayed {
    /// The counts and the series.
    pub run: Run,
    /// Every latency.
    pub latencies: Histogram<u64>,
    /// How the capture ended, if it did; or why the replay failed.
    pub outcome: Result<Option<Ending>, Error>,
}

enum Sample {
    /// At full speed there is no schedule to be `late` for.
    Sent {
        at: Nanos,
        count: u64,
        late: Option<Late>,
    },
    Delivered {
        due: Nanos,
        at: Nanos,
        count: u64,
    },
}

struct Update {
    samples: Vec<Sample>,
    status: Status,
}

/// Replays through the routers that `clients` are connected to.
///
/// `log` gets an HdrHistogram interval log, and `watch` a status some ten times a second. Setting
/// `stop` ends the replay early.
pub fn replay(
    capture: Capture,
    plan: Plan,
    clients: Clients,
    stop: &Arc<AtomicBool>,
    log: &mut dyn Write,
    watch: &mut dyn FnMut(&Status),
) -> Result<Replayed, Error> {
    let (name, pace) = (capture.name().to_owned(), plan.pace.to_string());
    let (setup, publish_only) = (plan.setup.clone(), clients.subscriber.is_none());
    let (sender, updates) = mpsc::sync_channel(4);
    let mut statistics = Statistics::default();
    let player = Player::new(&plan, clients, sender, stop.clone());
    let player = std::thread::spawn(move || player.run(capture, &plan));
    let (status, finished) = collect(&updates, &mut statistics, stop, log, watch)
        .map_err(|cause| Error::Write { name: HISTOGRAM_LOG.to_owned(), cause })?;
    let outcome = if finished { player.join().expect("the player does not panic") } else { Ok(None) };
    let (latencies, series) = statistics.finish();
    let summary = Summary {
        capture: name,
        pace,
        publish_only,
        interrupted: stop.load(Relaxed),
        seconds: status.elapsed as f64 / SECOND as f64,
        tally: status.tally,
        kept_up: status.lag.is_negligible(status.deliveries.published),
        deliveries: status.deliveries,
        latency_ns: Percentiles::of(&latencies),
        replayer: status.lag,
    };
    Ok(Replayed { run: Run::new(summary, series, setup, ended_early(&outcome)), latencies, outcome })
}

fn ended_early(outcome: &Result<Option<Ending>, Error>) -> Option<String> {
    match outcome {
        Ok(None | Some(Ending::Complete)) => None,
        Ok(Some(ending)) => {
            Some(format!("the capture ended early: it {ending}. Only what came before was replayed"))
        }
        Err(Error::Damaged { ending, .. }) => {
            Some(format!("the capture is damaged: it {ending}. Only what came before was replayed"))
        }
        Err(error) => Some(format!("the replay failed, and these are the results so far: {error}")),
    }
}

/// Takes updates until there are no more. Gives the last status, and whether the player has ended.
fn collect(
    updates: &Receiver<Update>,
    statistics: &mut Statistics,
    stop: &AtomicBool,
    mut log: &mut dyn Write,
    watch: &mut dyn FnMut(&Status),
) -> io::Result<(Status, bool)> {
    let (began, mut serializer) = (SystemTime::now(), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("Nanoseconds from the time an event was due until its delivery; Interval_Max is in ms")
        .with_start_time(began)
        .with_base_time(began)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)?;
    let mut log_second = |second: u64, latencies: &Histogram<u64>| {
        let written =
            log.write_histogram(latencies, Duration::from_secs(second), Duration::from_secs(1), None);
        written.map_err(|error| io::Error::other(error.to_string()))
    };
    let (mut status, mut stopped) = (Status::default(), None);
    let finished = loop {
        match updates.recv_timeout(STOP_PATIENCE / 10) {
            Ok(update) => {
                update.samples.iter().try_for_each(|sample| statistics.add(sample, &mut log_second))?;
                status = update.status;
                watch(&status);
            }
            Err(RecvTimeoutError::Disconnected) => break true,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if stop.load(Relaxed) && stopped.get_or_insert_with(Instant::now).elapsed() > STOP_PATIENCE {
            break false;
        }
    };
    statistics.close_second(&mut log_second)?;
    Ok((status, finished))
}
