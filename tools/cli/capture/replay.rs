//! `tamis replay`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tamis_capture::replay::{self, Pace, Plan, Replayed, Status, Wanted};
use tamis_capture::units::grouped;
use tamis_capture::{Error, Moment, SECOND, Span, report};
use tamis_load::latency::nanos;
use tamis_wire::text::parse_duration;

use super::Source;
use super::routers::{Connected, Routers};
use crate::Outcome;

/// Publish a capture's events to a router, and measure their latency
///
/// Without --router, a router is started inside this process. Nothing is ever sent to an address found in the
/// capture. Latency runs from the time at which an event was due, so a stall shows in full. Ctrl-C ends the
/// replay with the results so far. The exit status is 3 if any events were lost.
#[derive(clap::Args)]
#[command(mut_arg("router", |arg| arg.help("The router's --listen address [default: one in this process]")))]
pub struct Replay {
    #[command(flatten)]
    source: Source,
    /// A multiple of the capture's own pace, or `max`
    #[arg(long, value_name = "X|max", default_value = "1", value_parser = speed)]
    speed: Pace,
    /// This many events a second, evenly spaced
    #[arg(long, value_name = "N", conflicts_with = "speed", value_parser = super::positive)]
    rate: Option<f64>,
    /// Play the capture this many times
    #[arg(long = "loop", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    loops: u32,
    /// Start at this time of the capture, such as 13:30, or this far into it, such as 5m
    #[arg(long, visible_alias = "start", value_name = "WHEN")]
    since: Option<Moment>,
    /// Play only this much of the capture's time, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// What to receive and time, such as 'iex.trade: size >= 100' [default: every event]
    #[arg(long, value_name = "TYPE[: FILTER]")]
    subscribe: Vec<Wanted>,
    /// Write index.html, latency.hlog and run.json into this directory
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    routers: Routers,
}

fn speed(text: &str) -> Result<Pace, &'static str> {
    match text {
        "max" => Ok(Pace::Max),
        _ => super::positive(text.trim_end_matches('x'))
            .map(Pace::Speed)
            .or(Err("give a number above 0, or max")),
    }
}

impl Replay {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let (capture, directory) = self.source.open()?;
        ensure!(
            self.loops == 1 || capture.is_file(),
            "--loop needs a file: {} can be read only once",
            capture.name()
        );
        let Connected { clients, transport, router, subscriber_router, own_router: _own_router } =
            self.routers.connect()?;
        let span = Span::lasting(self.since, self.duration);
        let setup = report::Setup {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            transport,
            span: span.to_string(),
            loops: self.loops,
            router,
            subscriber_router,
        };
        let plan = Plan {
            path: self.source.path.clone(),
            feed: self.source.feed().map(str::to_owned),
            directory,
            pace: self.rate.map_or(self.speed, Pace::Rate),
            loops: self.loops,
            span,
            setup,
            subscriptions: self.subscribe.clone(),
        };
        let (mut log, stop) = (self.begin_log()?, super::stop_on_signal()?);
        let mut progress = Progress::new(capture.is_file())?;
        let mut sink = io::sink();
        let out = log.as_mut().map_or(&mut sink as &mut dyn Write, |log| &mut log.file);
        let replayed =
            replay::replay(capture, plan, clients, &stop, out, &mut |status| progress.show(status));
        progress.bar.finish_and_clear();
        self.conclude(replayed?, log)
    }

    /// Fails before the replay if the report cannot be written.
    fn begin_log(&self) -> anyhow::Result<Option<Log>> {
        let Some(directory) = &self.report else { return Ok(None) };
        let path = directory.join(report::HISTOGRAM_LOG).with_added_extension("part");
        let file = fs::create_dir_all(directory).and_then(|()| File::create(&path));
        Ok(Some(Log {
            file: file.with_context(|| format!("cannot write into {}", directory.display()))?,
            path,
        }))
    }

    fn conclude(
        &self,
        Replayed { run, latencies, outcome }: Replayed,
        log: Option<Log>,
    ) -> anyhow::Result<Outcome> {
        let summary = &run.summary;
        let has_results = outcome.is_ok() || summary.deliveries.published > 0;
        if let Some((directory, log)) = self.report.as_ref().zip(log).filter(|_| has_results) {
            run.save(directory)?;
            fs::rename(&log.path, directory.join(report::HISTOGRAM_LOG))?;
            say!("wrote {}", directory.join(report::PAGE).display());
        }
        if self.json && (has_results || matches!(outcome, Err(Error::NoFeed { .. }))) {
            writeln!(io::stdout(), "{}", serde_json::json!(summary))?;
        } else if has_results {
            write!(io::stdout(), "{}", report::summary(summary, &latencies))?;
        }
        summary.warnings().iter().for_each(|warning| say!("warning: {warning}"));
        super::warn_if_cut_short(&summary.capture, outcome?.as_ref());
        Ok(if summary.deliveries.lost > 0 { Outcome::EventsLost } else { Outcome::Success })
    }
}

/// The histogram log while it is being written. A replay that fails to start leaves an earlier one alone.
struct Log {
    file: File,
    path: PathBuf,
}

impl Drop for Log {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// Drawn only on a terminal.
struct Progress {
    bar: ProgressBar,
    has_explained_silence: bool,
}

impl Progress {
    const STEPS: u64 = 1000;

    fn new(has_end: bool) -> anyhow::Result<Self> {
        let template = if has_end {
            "{bar:30} {percent:>3}% {elapsed} {wide_msg}"
        } else {
            "{spinner} {elapsed} {wide_msg}"
        };
        let bar = ProgressBar::new(Self::STEPS).with_style(ProgressStyle::with_template(template)?);
        Ok(Self { bar, has_explained_silence: false })
    }

    fn show(&mut self, status: &Status) {
        if status.next_due_in > 10 * SECOND && !std::mem::replace(&mut self.has_explained_silence, true) {
            let wait = nanos(status.next_due_in);
            self.bar
                .suspend(|| say!("note: the next event is due in {wait}; --speed or --rate would hurry it"));
        }
        let counts = &status.deliveries;
        self.bar.set_position((status.progress.unwrap_or(0.0) * Self::STEPS as f64) as u64);
        self.bar.set_message(format!(
            "published {}, delivered {}",
            grouped(counts.published),
            grouped(counts.delivered)
        ));
    }
}
