//! The results of a replay: as they are stored, with their `setup`, and as `text` and `html` show them.
//! The page is made of `markup` and `chart`s.

mod chart;
mod html;
mod markup;
mod setup;
mod text;

use std::path::Path;
use std::{fmt, fs};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tamis_load::latency::{QUANTILES, nanos};

pub use self::html::page;
pub use self::setup::{RouterDetails, RouterSetup, Setup};
pub use self::text::{comparison, summary};
use crate::units::counted;
use crate::{Error, Nanos, SECOND, Skip, Tally};

/// The HdrHistogram log in a report's directory.
pub const HISTOGRAM_LOG: &str = "latency.hlog";
/// The page in a report's directory.
pub const PAGE: &str = "index.html";
const DATA: &str = "run.json";
/// A key may be added within a version, if a run without it is still read whole.
const VERSION: u32 = 1;
/// A bucket of the histogram ends at this multiple of its start, which makes ten to each power of ten.
pub(crate) const BUCKET_RATIO: f64 = 1.258_925_411_794_167_3;

/// All that is kept of a replay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    version: u32,
    /// What `--json` prints.
    pub summary: Summary,
    series: Series,
    /// Why not all of the capture was played, unless that was asked for.
    pub ended_early: Option<String>,
    setup: Option<Setup>,
}

/// A replay in figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The capture's name.
    pub capture: String,
    /// The pace, in words.
    pub pace: String,
    /// Whether it had no subscriber, and so measured neither deliveries nor latency.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub publish_only: bool,
    /// Whether a signal ended it early.
    pub interrupted: bool,
    /// From the first event to the last.
    pub seconds: f64,
    /// What was decoded.
    #[serde(flatten)]
    pub tally: Tally,
    /// What was published and delivered.
    #[serde(flatten)]
    pub deliveries: Deliveries,
    /// From when events were due until they were delivered.
    pub latency_ns: Percentiles,
    /// Whether the replayer's own lateness is too small to matter.
    pub kept_up: bool,
    /// That lateness.
    pub replayer: Lag,
}

/// What went into the router, and what came out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deliveries {
    /// Events sent.
    pub published: u64,
    /// Those that a subscription matches.
    pub expected: u64,
    /// Those of them that came.
    pub delivered: u64,
    /// Those of them that did not.
    pub lost: u64,
    /// Deliveries of other publishers' events, which are not timed.
    pub foreign: u64,
    /// The counts by subscription. An event counts for each that it matches.
    pub subscriptions: Vec<Subscription>,
}

/// One subscription's counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    /// Its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its filter.
    pub filter: String,
    /// Events of the type.
    pub published: u64,
    /// Those that match.
    pub expected: u64,
    /// Those of them that came.
    pub delivered: u64,
}

impl Subscription {
    pub(crate) fn new(type_name: &str, filter: &str) -> Self {
        Self {
            type_name: type_name.to_owned(),
            filter: filter.to_owned(),
            published: 0,
            expected: 0,
            delivered: 0,
        }
    }

    fn lost(&self) -> u64 {
        self.expected.saturating_sub(self.delivered)
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.filter.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.type_name, self.filter)
    }
}

/// Nanoseconds; none if nothing was delivered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Percentiles {
    pub p50: Option<Nanos>,
    pub p99: Option<Nanos>,
    pub p999: Option<Nanos>,
    pub max: Option<Nanos>,
}

impl Percentiles {
    pub(crate) fn of(latencies: &Histogram<u64>) -> Self {
        let [p50, p99, p999, max] = QUANTILES
            .map(|(_, quantile)| (!latencies.is_empty()).then(|| latencies.value_at_quantile(quantile)));
        Self { p50, p99, p999, max }
    }

    fn named(self) -> [(&'static str, Option<Nanos>); 4] {
        [("p50", self.p50), ("p99", self.p99), ("p99.9", self.p999), ("max", self.max)]
    }
}

/// The replayer's lateness, without what came from waiting for the router.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Lag {
    /// Events that left over a millisecond late.
    pub late_events: u64,
    /// How late the latest left.
    pub worst_ns: Nanos,
}

impl Lag {
    /// Whether it leaves the 99th percentile alone, and has no stall that a reader would notice.
    pub(crate) fn is_negligible(self, published: u64) -> bool {
        self.late_events * 100 <= published && self.worst_ns < SECOND / 20
    }
}

pub(crate) type Point = (f64, f64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    /// Nanoseconds by quantile.
    pub curve: Vec<Point>,
    /// Nanoseconds by the second in which events were due.
    pub p50: Vec<Point>,
    pub p99: Vec<Point>,
    pub max: Vec<Point>,
    /// Events a second, by second.
    pub published: Vec<Point>,
    pub delivered: Vec<Point>,
    /// Deliveries by the nanoseconds at which their bucket begins.
    #[serde(default)]
    pub histogram: Vec<Point>,
    /// The most nanoseconds that an event left late, by the second in which it left.
    #[serde(default)]
    pub lateness: Vec<Point>,
    /// The same without waits for the router.
    #[serde(default)]
    pub own_lateness: Vec<Point>,
}

impl Summary {
    /// What a reader must know before trusting the figures.
    pub fn warnings(&self) -> Vec<String> {
        let (Deliveries { lost, foreign, .. }, lag) = (self.deliveries.clone(), self.replayer);
        let behind = format!(
            "the replayer could not keep up: it sent {} over 1 ms late, by up to {}. {} \
             down, or give it a core of its own",
            counted(lag.late_events, "event"),
            nanos(lag.worst_ns),
            if self.publish_only { "Slow" } else { "The latencies include that; slow" },
        );
        let warnings = [
            (self.interrupted, "the replay was interrupted, and these are the results so far".to_owned()),
            (!self.kept_up, behind),
            (
                lost > 0,
                format!("{} never arrived; the latencies are those of the rest", counted(lost, "event")),
            ),
            (foreign > 0, format!("left out {} from other publishers", counted(foreign, "event"))),
        ];
        let own = warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning));
        own.chain(self.tally.stock_warnings().into_iter().flatten()).collect()
    }

    /// What the capture lacks in its midst, if anything.
    fn flaws(&self) -> Option<String> {
        let tally = &self.tally;
        let mut flaws = vec![];
        if tally.gaps > 0 {
            flaws.push(format!("{} in its sequence", counted(tally.gaps, "gap")));
        }
        let unread = [
            (Skip::Truncated, "truncated packet"),
            (Skip::Malformed, "malformed packet"),
            (Skip::LoneFragment, "lone fragment"),
        ];
        flaws.extend(
            unread.iter().filter_map(|(reason, noun)| Some(counted(*tally.skipped.get(reason)?, noun))),
        );
        (!flaws.is_empty()).then(|| format!("the capture is incomplete: it has {}", flaws.join(", ")))
    }

    /// Whether the subscriptions leave out some of what was published.
    fn is_selective(&self) -> bool {
        !self.publish_only && self.deliveries.expected != self.deliveries.published
    }

    fn rate(&self) -> f64 {
        if self.seconds > 0.0 { self.deliveries.published as f64 / self.seconds } else { 0.0 }
    }
}

impl Run {
    pub(crate) fn new(summary: Summary, series: Series, setup: Setup, ended_early: Option<String>) -> Self {
        Self { version: VERSION, summary, series, ended_early, setup: Some(setup) }
    }

    /// Writes the page, and the data from which it can be drawn again, into a directory.
    pub fn save(&self, directory: &Path) -> Result<(), Error> {
        let write = |file: &str, content: String| {
            let path = directory.join(file);
            fs::write(&path, content)
                .map_err(|cause| Error::Write { name: path.display().to_string(), cause })
        };
        write(DATA, serde_json::json!(self).to_string())?;
        write(PAGE, page(&[(self.summary.capture.clone(), self.clone())]))
    }

    /// Reads what [`save`](Self::save) wrote, given the directory or any file in it.
    pub fn load(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let refuse = |cause: String| Error::NotReport { name: path.display().to_string(), cause };
        let data = if path.is_file() { path.with_file_name(DATA) } else { path.join(DATA) };
        let text = fs::read_to_string(&data).map_err(|cause| {
            refuse(format!("{}: {cause}. `tamis replay --report DIR` writes one", data.display()))
        })?;
        match serde_json::from_str(&text).map_err(|error| refuse(error.to_string()))? {
            Versioned { version: VERSION } => {
                serde_json::from_str(&text).map_err(|error| refuse(error.to_string()))
            }
            Versioned { version } => Err(refuse(format!(
                "it has format version {version}, and this release reads version {VERSION}"
            ))),
        }
    }
}
