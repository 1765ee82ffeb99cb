//! The log: one line per record on standard error, at a level that can change while it runs.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tamis_controlplane::tuning::{LOG_LEVELS, Tuning};
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Each place in the code may write a burst of this many records, and then one per [`REFILL`].
const BURST: u32 = 20;
const REFILL: Duration = Duration::from_millis(500);
/// Lines that may wait for a slow reader of standard error. Later ones are dropped, so that it stalls nothing.
const BACKLOG_LINES: usize = 4096;

static LEVEL: Mutex<Level> = Mutex::new(Level::INFO);
static SUPPRESSED: AtomicU64 = AtomicU64::new(0);

/// How a record is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The time, the level, the message, and `name=value` for each field.
    #[default]
    Text,
    /// One JSON object.
    Json,
}

/// Starts the process's log. Dropping the result writes out the lines that still wait.
pub fn start(format: Format) -> WorkerGuard {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG_LINES).thread_name("log");
    let (writer, guard) = builder.finish(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(writer).with_target(false);
    let lines = match format {
        Format::Text => lines.fmt_fields(debug_fn(write_field).delimited(" ")).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(lines).with(Throttle::default());
    tracing::subscriber::set_global_default(subscriber).ok();
    guard
}

/// Follows `log.level`.
pub fn tune(tuning: &Tuning) {
    let level = LOG_LEVELS.get(tuning.log_level as usize).and_then(|word| word.parse().ok());
    if let (Some(level), Ok(mut current)) = (level, LEVEL.lock()) {
        *current = level;
    }
    tracing::callsite::rebuild_interest_cache();
}

/// How many records the rate limit has kept out of the log.
pub(crate) fn suppressed() -> u64 {
    SUPPRESSED.load(Relaxed)
}

/// Users' text can neither start a line of its own nor drive a terminal.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| {
        if c.is_control() { write!(line, "{}", c.escape_default()) } else { line.write_char(c) }
    })
}

/// For each place in the code, the time at which its allowance will be whole again.
#[derive(Default)]
struct Throttle(Mutex<HashMap<Identifier, Instant>>);

impl Throttle {
    fn admits(&self, place: Identifier, now: Instant) -> bool {
        let Ok(mut places) = self.0.lock() else { return true };
        let whole = places.entry(place).or_insert(now);
        let admitted = whole.saturating_duration_since(now) <= REFILL * (BURST - 1);
        if admitted {
            *whole = now.max(*whole) + REFILL;
        }
        admitted
    }
}

fn level() -> Level {
    LEVEL.lock().map_or(Level::INFO, |level| *level)
}

impl<S: Subscriber> Layer<S> for Throttle {
    /// The answer is cached until [`tune`], so a record below the level costs one load.
    fn register_callsite(&self, place: &'static Metadata<'static>) -> Interest {
        let wanted = *place.level() <= level() && place.target().starts_with("tamis");
        if wanted { Interest::always() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(level().into())
    }

    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let admitted = self.admits(event.metadata().callsite(), Instant::now());
        SUPPRESSED.fetch_add(u64::from(!admitted), Relaxed);
        admitted
    }
}
