//! What one subscriber is owed, and what became of it.

use std::collections::VecDeque;
use std::time::Instant;

use tamis_client::{Gap, GapReason};

/// Every subscriber always wants the digits below this, and one other digit at a time.
pub const STEADY_DIGITS: u64 = 5;
const HISTORY: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub published: u64,
    pub delivered: u64,
    /// Owed, not delivered, and covered by a notice.
    pub missing: u64,
    pub notices: u64,
    pub updates: u64,
}

impl Totals {
    pub fn add(&mut self, other: Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.missing += other.missing;
        self.notices += other.notices;
        self.updates += other.updates;
    }
}

/// One publisher's ticks, as this subscriber has seen them.
#[derive(Clone, Copy)]
struct Stream {
    /// Each tick below this is accounted for.
    next: u64,
    /// How many ticks the notices since the last delivery can stand for.
    excused: u64,
    /// The first tick that was published after the other digit was acknowledged.
    other_from: u64,
}

pub struct Account {
    streams: Vec<Stream>,
    other_digit: u64,
    /// How many ticks all notices together can stand for.
    excused: u64,
    /// The last notices and updates, to explain a failure.
    history: VecDeque<(Instant, String)>,
    pub totals: Totals,
}

impl Account {
    pub fn new(sources: usize, other_digit: u64) -> Self {
        let streams = vec![Stream { next: 0, excused: 0, other_from: 0 }; sources];
        Self { streams, other_digit, excused: 0, history: VecDeque::new(), totals: Totals::default() }
    }

    /// An update has returned. `owed_from` gives, for each source, the first tick that it promises.
    pub fn updated(&mut self, other_digit: u64, owed_from: impl Iterator<Item = u64>) {
        self.other_digit = other_digit;
        self.streams.iter_mut().zip(owed_from).for_each(|(stream, from)| stream.other_from = from);
        self.totals.updates += 1;
        self.note(format!("digit {other_digit}"));
    }

    pub fn gap(&mut self, gap: &Gap) {
        assert!(!matches!(gap.reason, GapReason::Conflated | GapReason::Source), "{gap}");
        let count = gap.count.unwrap_or(u64::MAX);
        self.streams.iter_mut().for_each(|stream| stream.excused = stream.excused.saturating_add(count));
        self.excused = self.excused.saturating_add(count);
        self.totals.notices += 1;
        self.note(gap.to_string());
    }

    fn note(&mut self, what: String) {
        let places = self.streams.iter().map(|stream| (stream.next, stream.other_from));
        self.history.truncate(HISTORY - 1);
        self.history.push_front((
            Instant::now(),
            format!("{what}; next and owed from: {:?}", Vec::from_iter(places)),
        ));
    }

    fn recently(&self) -> String {
        self.history.iter().map(|(when, what)| format!("\n{:?} ago: {what}", when.elapsed())).collect()
    }

    pub fn tick(&mut self, source: usize, n: u64) {
        let Stream { next, excused, other_from } = self.streams[source];
        let is_wanted = |n: u64, from| n % 10 < STEADY_DIGITS || (n % 10 == self.other_digit && n >= from);
        assert!(is_wanted(n, 0), "tick {n} of source {source} fails the filter");
        assert!(n >= next, "tick {n} of source {source} is doubled or late: {next} was due");
        let missing = (next..n).filter(|&n| is_wanted(n, other_from)).count() as u64;
        assert!(
            missing <= excused,
            "source {source} lost {missing} ticks from {next} to {n}, and notices there cover {excused}{}",
            self.recently()
        );
        self.streams[source] = Stream { next: n + 1, excused: 0, other_from };
        self.totals.delivered += 1;
        self.totals.missing += missing;
        assert!(self.totals.missing <= self.excused, "the notices count fewer ticks than were lost");
    }
}
