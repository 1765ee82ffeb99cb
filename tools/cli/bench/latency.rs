//! `tamis bench latency`.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Map, json};
use tamis_load::drive::{Pace, Plan};
use tamis_load::{Kind, Workload, latency};

use super::target::{Target, warm_up};
use super::{parse_rate, parse_seconds};
use crate::Outcome;

#[derive(clap::Args)]
pub struct Latency {
    /// Events per second, each timed from when it was due [default: one event in flight]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Latency {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        let (mut load, _router) = self.target.load(&plan)?;
        let pace = self.rate.map_or(Pace::OneInFlight, Pace::PerSecond);
        load.run(warm_up(self.seconds), pace, Pace::Off)?;
        let run = load.run(self.seconds, pace, Pace::Off)?;

        let (out, seconds) = (&mut io::stdout(), run.elapsed.as_secs_f64());
        if self.json {
            let quantile =
                |(name, at): (&str, f64)| (name.to_owned(), run.latency_ns.value_at_quantile(at).into());
            let report = json!({
                "published": run.published,
                "delivered": run.delivered,
                "lost": run.lost,
                "seconds": seconds,
                "latency_ns": Map::from_iter(latency::QUANTILES.map(quantile)),
            });
            writeln!(out, "{report}")?;
        } else {
            writeln!(
                out,
                "{} of {} events crossed the router in {seconds:.2} s:",
                run.delivered, run.published
            )?;
            write!(out, "{}", latency::chart(&run.latency_ns))?;
        }
        Ok(if run.lost == 0 { Outcome::Success } else { Outcome::EventsLost })
    }
}
