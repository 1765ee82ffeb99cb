//! What `tamis feed` says while it runs, and at its end.

use std::io::{self, Write};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::json;
use tamis_capture::units::{counted, grouped};
use tamis_capture::{LineCounts, Live, Skip, Tally};

/// Trouble that keeps coming is told at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

pub struct Monitor {
    feed: String,
    is_json: bool,
    /// How often the counts are printed, and when they last were.
    stats: Option<(Duration, Instant)>,
    /// The missing messages and the stray packets that have been told, and when.
    told: (u64, u64),
    warned: Option<Instant>,
    has_named_strangers: bool,
    has_warned_of_stocks: [bool; 2],
}

impl Monitor {
    pub fn new(feed: &str, stats: Option<Duration>, is_json: bool) -> Self {
        Self {
            feed: feed.to_owned(),
            is_json,
            stats: stats.map(|interval| (interval, Instant::now())),
            told: (0, 0),
            warned: None,
            has_named_strangers: false,
            has_warned_of_stocks: [false; 2],
        }
    }

    pub fn watch(&mut self, live: &Live) -> io::Result<()> {
        self.warn(live.batch().tally());
        match &mut self.stats {
            Some((interval, printed)) if printed.elapsed() >= *interval => {
                *printed = Instant::now();
                self.print_stats(live)
            }
            _ => Ok(()),
        }
    }

    /// `repeats` are the events that the router had had already, from another handler.
    pub fn finish(&self, live: &Live, repeats: u64) -> io::Result<()> {
        let tally = live.batch().tally();
        if self.is_json {
            let mut counts = json!(tally);
            if repeats > 0 {
                counts["repeats"] = repeats.into();
            }
            return writeln!(io::stdout(), "{counts}");
        }
        match repeats {
            0 => say!("{tally}"),
            _ => say!("{tally}; the router dropped {}", counted(repeats, "repeat")),
        }
        Ok(())
    }

    fn warn(&mut self, tally: &Tally) {
        let (missing, strays) = (tally.missing - self.told.0, tally.strays - self.told.1);
        if missing + strays > 0 && self.warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            if missing > 0 {
                say!("gap: {} came on no line", counted(missing, "message"));
            }
            if strays > 0 {
                say!("warning: left out {} with a number far ahead of the feed's", counted(strays, "packet"));
            }
            (self.told, self.warned) = ((tally.missing, tally.strays), Some(Instant::now()));
        }
        if !self.has_named_strangers && tally.skipped.contains_key(&Skip::OtherUdp) {
            self.has_named_strangers = true;
            say!("warning: datagrams that are not {} are arriving, and are skipped", self.feed);
        }
        let are_due = [tally.wrong_directories > 0, tally.unnamed > 0];
        let were_given = std::mem::replace(&mut self.has_warned_of_stocks, are_due);
        if are_due != were_given {
            let new = tally.stock_warnings().into_iter().zip(were_given).filter(|&(_, was_given)| !was_given);
            new.filter_map(|(warning, _)| warning).for_each(|warning| say!("warning: {warning}"));
        }
    }

    fn print_stats(&self, live: &Live) -> io::Result<()> {
        let (tally, lines) = (live.batch().tally(), live.line_counts());
        if self.is_json {
            let mut counts = json!(tally);
            counts["time_ms"] = (UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64).into();
            counts["lines"] = json!(lines);
            return writeln!(io::stdout(), "{counts}");
        }
        say!("so far: {tally}");
        for LineCounts { address, packets, missed, overflowed, silent_seconds } in lines {
            let overflowed =
                overflowed.map(|count| format!(", {} overflowed", grouped(count))).unwrap_or_default();
            let (packets, missed) = (counted(packets, "packet"), counted(missed, "message"));
            say!("  {address}: {packets}{overflowed}, {missed} missed, silent for {silent_seconds:.1} s");
        }
        Ok(())
    }
}
