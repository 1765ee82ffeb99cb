//! Captures and feeds.

mod decode;
mod directory;
mod feed;
mod record;
mod replay;
mod report;
mod routers;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::builder::PossibleValuesParser;
use signal_hook::consts::{SIGINT, SIGTERM};
use tamis_capture::{Capture, Directory, Ending, feed_names};

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Decode(decode::Decode),
    Replay(Box<replay::Replay>),
    Report(report::Report),
    Record(record::Record),
    Feed(Box<feed::Feed>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Decode(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Record(command) => command.run(),
            Self::Feed(command) => command.run(),
        }
    }
}

/// A capture to read.
#[derive(clap::Args)]
struct Source {
    /// A pcap or pcapng file or a file of ITCH messages, plain, gzip or zstd; - is standard input
    #[arg(value_name = "CAPTURE")]
    path: PathBuf,
    /// Read only this feed
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(["auto"].into_iter().chain(feed_names())))]
    feed: String,
    /// A CSV or JSON file with `locate` and `stock`, for an ITCH session that the capture joins part-way
    #[arg(long, value_name = "FILE")]
    directory: Option<PathBuf>,
}

impl Source {
    fn feed(&self) -> Option<&str> {
        Some(&*self.feed).filter(|&feed| feed != "auto")
    }

    fn open(&self) -> anyhow::Result<(Capture, Directory)> {
        let directory = self.directory.as_deref().map(directory::read_file).transpose()?.unwrap_or_default();
        let mut capture = Capture::open(&self.path, self.feed())?;
        capture.set_directory(&directory);
        Ok((capture, directory))
    }
}

fn warn_if_cut_short(name: &str, ending: Option<&Ending>) {
    if let Some(ending @ Ending::CutShort { .. }) = ending {
        say!("warning: {name} {ending}; everything before it was read");
    }
}

/// When a command that could run for ever ends, besides on Ctrl-C.
#[derive(clap::Args)]
struct Limits {
    /// End after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this long without an event, counted from the first event
    #[arg(long, value_name = "SECONDS", value_parser = positive)]
    idle: Option<f64>,
}

/// Follows a command's progress against its [`Limits`].
struct Until {
    count: u64,
    idle: Duration,
    stop: Arc<AtomicBool>,
    /// The events so far, and when that number last rose.
    latest: (u64, Instant),
}

impl Until {
    /// How often a command that waits for input asks [`is_reached`](Self::is_reached).
    const TICK: Duration = Duration::from_millis(50);

    fn new(limits: &Limits) -> io::Result<Self> {
        let idle = limits.idle.map_or(Duration::MAX, Duration::from_secs_f64);
        Ok(Self {
            count: limits.count.unwrap_or(u64::MAX),
            idle,
            stop: stop_on_signal()?,
            latest: (0, Instant::now()),
        })
    }

    fn is_reached(&mut self, events: u64) -> bool {
        if events > self.latest.0 {
            self.latest = (events, Instant::now());
        }
        events >= self.count
            || self.stop.load(Relaxed)
            || (events > 0 && self.latest.1.elapsed() >= self.idle)
    }
}

/// A flag that the first Ctrl-C sets. The second ends the process.
fn stop_on_signal() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::<AtomicBool>::default();
    signal_hook::flag::register_conditional_default(SIGINT, stop.clone())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-9..1e15).contains(number)).ok_or("give a number above 0")
}
