//! `tamis bench throughput`.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use serde::Serialize;
use tamis_load::drive::{Pace, Plan};
use tamis_load::process::Server;
use tamis_load::score::amount;
use tamis_load::{Kind, Workload};

use super::target::{Target, warm_up};
use super::{parse_rate, parse_seconds};
use crate::Outcome;

const WORKLOADS: [&str; 4] = ["plain", "keyed", "trading", "traffic"];
const USUAL_SUBSCRIPTIONS: u32 = 100_000;
/// A long run stops this often to report, so that a drift in speed or memory shows.
const STAGE: Duration = Duration::from_secs(10);
const DATAPLANE_THREADS: &str = "core-";

#[derive(clap::Args)]
pub struct Throughput {
    /// The events and filters
    #[arg(long, default_value = "plain", value_parser = PossibleValuesParser::new(WORKLOADS).try_map(|name| name.parse::<Kind>()))]
    workload: Kind,
    /// Subscribing connections [default: 1 for plain, 100 for keyed, else 256]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=50_000))]
    subscribers: Option<u32>,
    /// Subscriptions in all [default: one for each subscriber for plain, else 100000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    subscriptions: Option<u32>,
    /// Replace subscriptions while events flow
    #[arg(long, value_name = "PER_SECOND|max", value_parser = parse_churn)]
    churn: Option<Pace>,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

/// The timed part of a run.
#[derive(Default, Serialize)]
struct Report {
    workload: &'static str,
    subscribers: usize,
    subscriptions: usize,
    published: u64,
    expected: u64,
    delivered: u64,
    lost: u64,
    updates: u64,
    seconds: f64,
    /// Known only of a router that the benchmark started.
    #[serde(flatten)]
    cost: Option<Cost>,
}

#[derive(Serialize)]
struct Cost {
    dataplane_cpu_seconds: f64,
    events_per_dataplane_cpu_second: f64,
    memory_bytes: u64,
    memory_bytes_per_subscription: u64,
}

impl Throughput {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let plan = Plan::new(self.workload()?);
        let (mut load, router) = self.target.load(&plan)?;
        let churn = self.churn.unwrap_or(Pace::Off);
        if churn != Pace::Off {
            load.prepare_churn()?;
        }
        load.run(warm_up(self.seconds), Pace::Max, churn)?;

        let mut report = Report::new(plan.workload());
        let cpu_before = router.as_ref().map(|router| router.cpu_time(DATAPLANE_THREADS)).transpose()?;
        let mut left = self.seconds;
        while !left.is_zero() {
            let stage = load.run(left.min(STAGE), Pace::Max, churn)?;
            left = left.saturating_sub(STAGE);
            report.add(&stage);
            if let Some((router, cpu_before)) = router.as_ref().zip(cpu_before) {
                report.cost = Some(Cost::of(router, cpu_before, &report)?);
            }
            if self.seconds > STAGE {
                let rate = amount(stage.published as f64 / stage.elapsed.as_secs_f64());
                let memory = report.cost.as_ref().map(|cost| format!(", {} MiB", cost.memory_bytes >> 20));
                eprintln!("{:4.0} s: {rate} events/s{}", report.seconds, memory.unwrap_or_default());
            }
        }
        let text = if self.json { serde_json::to_string(&report)? } else { report.to_string() };
        writeln!(io::stdout(), "{text}")?;
        Ok(if report.lost == 0 { Outcome::Success } else { Outcome::EventsLost })
    }

    fn workload(&self) -> anyhow::Result<Workload> {
        let is_plain = self.workload == Kind::Plain;
        let subscribers = self.subscribers.or(is_plain.then_some(1));
        let size = self.subscriptions.or(subscribers.filter(|_| is_plain)).unwrap_or(USUAL_SUBSCRIPTIONS);
        let workload = Workload::new(self.workload, size as usize);
        let Some(subscribers) = subscribers else { return Ok(workload) };
        ensure!(
            subscribers <= size,
            "{subscribers} subscribers need at least as many --subscriptions, not {size}"
        );
        Ok(workload.with_interfaces(subscribers as usize))
    }
}

fn parse_churn(text: &str) -> Result<Pace, &'static str> {
    match text {
        "max" => Ok(Pace::Max),
        "0" => Ok(Pace::Off),
        _ => parse_rate(text).map(Pace::PerSecond).map_err(|_| "expected updates per second, or `max`"),
    }
}

impl Report {
    fn new(workload: &Workload) -> Self {
        let (subscribers, subscriptions) = (workload.interfaces(), workload.size());
        Self { workload: workload.kind().name(), subscribers, subscriptions, ..Self::default() }
    }

    fn add(&mut self, stage: &tamis_load::drive::Outcome) {
        self.published += stage.published;
        self.expected += stage.expected;
        self.delivered += stage.delivered;
        self.lost += stage.lost;
        self.updates += stage.updates;
        self.seconds += stage.elapsed.as_secs_f64();
    }
}

impl Cost {
    fn of(router: &Server, cpu_before: Duration, report: &Report) -> anyhow::Result<Self> {
        let cpu_seconds = router.cpu_time(DATAPLANE_THREADS)?.saturating_sub(cpu_before).as_secs_f64();
        let memory_bytes = router.memory_bytes()?;
        Ok(Self {
            dataplane_cpu_seconds: cpu_seconds,
            events_per_dataplane_cpu_second: report.published as f64 / cpu_seconds,
            memory_bytes,
            memory_bytes_per_subscription: memory_bytes / report.subscriptions as u64,
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |count: u64| amount(count as f64 / self.seconds);
        let Self {
            workload, subscribers, subscriptions, published, expected, delivered, lost, updates, ..
        } = *self;
        writeln!(f, "workload   {workload}; subscriptions: {subscriptions}; subscribers: {subscribers}")?;
        writeln!(f, "published  {}/s: {published} in {:.2} s", rate(published), self.seconds)?;
        write!(f, "delivered  {}/s: {delivered} of {expected} expected, {lost} lost", rate(delivered))?;
        if updates > 0 {
            write!(f, "\nupdated    {}/s: {updates}", rate(updates))?;
        }
        if let Some(cost) = &self.cost {
            write!(f, "\ndataplane  {} events per CPU-second", amount(cost.events_per_dataplane_cpu_second))?;
            write!(f, "\nmemory     {} MiB", cost.memory_bytes >> 20)?;
            if subscriptions >= USUAL_SUBSCRIPTIONS as usize {
                write!(f, ": {} B per subscription", cost.memory_bytes_per_subscription)?;
            }
        }
        Ok(())
    }
}
