//! Compares what a publisher saw with what the network says.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::path::Path;

use serde::Serialize;

use crate::Error;
use crate::binomial::Sample;
use crate::log::{Contents, Heading, check_slots};

/// The chance that an honest statement is called under-reported.
const ALPHA: f64 = 0.001;
/// The chance that the interval misses, half on each side.
const MISS: f64 = 0.05;

/// What an audit finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The statement fits the log.
    Consistent,
    /// So few sales would give this many requests at most once in 1,000 audits.
    UnderReported,
    /// The statement has more sales than the log explains, as when the log is older.
    OverReported,
}

/// An audit. It prints as a report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Audit {
    /// The requests that the publisher answered, q.
    pub requests: u64,
    /// The slots in each header, n.
    pub slots: u16,
    /// How many of them were the network's, m.
    pub network_slots: u16,
    /// The keys sold, by the publisher's estimate: q·n/(n−m).
    pub estimate: f64,
    /// The exact binomial interval that holds the true number in at least 95% of audits.
    pub interval: [u64; 2],
    /// The keys sold, by the statement.
    pub reported: u64,
    /// The fewest that a statement could report and pass.
    pub least_passing: u64,
    /// The share of the estimate that a statement must leave out to fail; none if no statement could. A network
    /// that counts the requests can keep almost this much, and pass.
    pub smallest_fraud: Option<f64>,
    /// The finding.
    pub verdict: Verdict,
}

impl Audit {
    /// Audits a statement against a log.
    pub fn of_files(log: &Path, statement: &Path) -> Result<Self, Error> {
        Self::of_logs(&[log], statement)
    }

    /// Audits a statement against several logs as one sample, which shows a smaller fraud than any of them can.
    /// They must give the publisher the same share of the slots. The audit has the first one's n and m.
    pub fn of_logs(logs: &[impl AsRef<Path>], statement: &Path) -> Result<Self, Error> {
        let (mut requests, mut series, mut first) = (0, HashSet::new(), None);
        for log in logs.iter().map(AsRef::as_ref) {
            let contents = File::open(log).and_then(|file| Contents::read(&file));
            let Contents { heading, receipts, .. } = contents.map_err(|cause| Error::file(log, cause))?;
            check_slots(heading.slots, heading.network_slots)?;
            if !series.insert(heading.series.to_string()) {
                return Err(Error::file(log, "its series is in an earlier log; give each log once"));
            }
            let first = first.get_or_insert_with(|| heading.clone());
            check_share(&heading, first).map_err(|cause| Error::file(log, cause))?;
            requests += receipts.len() as u64;
        }
        let first = first.ok_or_else(|| Error::Invalid("an audit needs a log".to_owned()))?;
        let reported = keys_in(statement, &series).map_err(|cause| Error::file(statement, cause))?;
        Self::new(requests, first.slots, first.network_slots, reported)
    }

    /// Audits a count of keys against a count of requests.
    pub fn new(requests: u64, slots: u16, network_slots: u16, reported: u64) -> Result<Self, Error> {
        check_slots(slots, network_slots)?;
        let sample = Sample { seen: requests, share: f64::from(slots - network_slots) / f64::from(slots) };
        let (estimate, least_passing) = (requests as f64 / sample.share, sample.fewest_trials(ALPHA));
        let verdict = if reported < least_passing {
            Verdict::UnderReported
        } else if reported > sample.most_trials(ALPHA) {
            Verdict::OverReported
        } else {
            Verdict::Consistent
        };
        Ok(Self {
            requests,
            slots,
            network_slots,
            estimate,
            interval: [sample.fewest_trials(MISS / 2.0), sample.most_trials(MISS / 2.0)],
            reported,
            least_passing,
            smallest_fraud: least_passing.checked_sub(1).map(|failing| 1.0 - failing as f64 / estimate),
            verdict,
        })
    }
}

/// Binomial counts add up to a binomial count only if they have one share.
fn check_share(log: &Heading, first: &Heading) -> Result<(), String> {
    let [(own, all), (first_own, first_all)] =
        [log, first].map(|it| (u32::from(it.slots - it.network_slots), u32::from(it.slots)));
    if own * first_all == first_own * all {
        return Ok(());
    }
    Err(format!(
        "the publisher has {own} of its {all} slots, and {first_own} of {first_all} in the first log; audit it apart"
    ))
}

/// The sum of `keys`, over the rows of these series if the statement tells series apart.
fn keys_in(statement: &Path, series: &HashSet<String>) -> Result<u64, Box<dyn std::error::Error>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(statement)?;
    let columns = reader.headers()?.clone();
    let column = |name| columns.iter().position(|column| column == name);
    let keys = column("keys").ok_or("it has no `keys` column; `tamis ctl statement` writes one")?;
    let (series_column, mut total) = (column("series"), 0_u64);
    for row in reader.records() {
        let row = row?;
        if series_column.is_none_or(|column| series.contains(&row[column])) {
            let line = row.position().map_or(0, csv::Position::line);
            let sum = row[keys].parse().ok().and_then(|keys| total.checked_add(keys));
            total = sum.ok_or_else(|| format!("line {line}: `keys` is not a whole number from 0 up"))?;
        }
    }
    Ok(total)
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, slots, estimate, interval: [low, high], reported, least_passing, .. } = self;
        let own = slots.saturating_sub(self.network_slots);
        writeln!(f, "requests        {requests}, on {own} of {slots} slots")?;
        writeln!(f, "estimate        {estimate:.0} keys (95% interval: {low} to {high})")?;
        writeln!(f, "statement       {reported} keys")?;
        match self.smallest_fraud.map(|share| 100.0 * share) {
            Some(percent) => {
                writeln!(f, "smallest fraud  {percent:.1}%: fewer than {least_passing} keys would fail")
            }
            None => writeln!(f, "smallest fraud  none could show without requests"),
        }?;
        let verdict = match self.verdict {
            Verdict::Consistent => "consistent",
            Verdict::UnderReported => "UNDER-REPORTED",
            Verdict::OverReported => "over-reported: is the log complete?",
        };
        write!(f, "verdict         {verdict} (α = {ALPHA})")
    }
}
