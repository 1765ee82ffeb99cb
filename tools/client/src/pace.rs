//! What a client does between two messages when its application is slow. Socket buffers hide such a
//! reader from the router for minutes.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{OnSlow, Options};

/// How often a `block` subscriber says that it is still reading.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A conflating reader that has been busy for so long, and has more to read, skips ahead.
const LAG: Duration = Duration::from_millis(40);

pub struct Pace {
    report_interval: Option<Duration>,
    last_report: Duration,
    conflates: bool,
    /// Since when the application has had messages without a break, or since it last skipped ahead.
    busy_since: Option<Duration>,
    /// Where the events end that were left then. They are all read before the next skip, or a key that
    /// changes often would never have its turn.
    batch_end: u64,
}

/// What is due.
pub struct Due {
    pub report: bool,
    pub skip: bool,
}

impl Pace {
    /// None if the options call for nothing.
    pub fn new(options: &Options) -> Option<Box<Self>> {
        let promised = Some(options.heartbeat).filter(|interval| !interval.is_zero());
        let progress = (options.on_slow == OnSlow::Block).then_some(PROGRESS_INTERVAL);
        let report_interval = promised.into_iter().chain(progress).min();
        let conflates = matches!(options.on_slow, OnSlow::Conflate(_));
        let pace = Self { report_interval, last_report: now(), conflates, busy_since: None, batch_end: 0 };
        (conflates || report_interval.is_some()).then(|| Box::new(pace))
    }

    /// The application has taken so much, and wants more.
    pub fn poll(&mut self, taken_bytes: u64) -> Due {
        let now = now();
        let report = self.report_interval.is_some_and(|interval| now - self.last_report >= interval);
        if report {
            self.last_report = now;
        }
        let is_lagging = self.busy_since.is_some_and(|since| now - since > LAG);
        Due { report, skip: self.conflates && is_lagging && taken_bytes >= self.batch_end }
    }

    pub fn handle_skipped(&mut self, batch_end: u64) {
        (self.busy_since, self.batch_end) = (Some(now()), batch_end);
    }

    /// The application has been given a message, or there was none.
    pub fn handle_polled(&mut self, is_busy: bool) {
        self.busy_since = is_busy.then(|| self.busy_since.unwrap_or_else(now));
    }
}

/// It is read for every message, and the coarse clock takes a few nanoseconds.
fn now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}
