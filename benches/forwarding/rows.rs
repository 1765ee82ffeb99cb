//! The rows of the forwarding table, and their targets.

use std::fmt::{self, Display};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use tamis_load::drive::{Outcome, Pace, Plan};
use tamis_load::latency::nanos;
use tamis_load::score::{Scorecard, TURNS, Target, amount, figures, median, noted, table};
use tamis_load::{Kind, Workload};

use crate::servers::Product::{self, Baseline, Nats, Relay, Tamis, Valkey};
use crate::servers::{Contender, Waiting};
use crate::{Args, plot, transports};

/// A rate that is this share of another is within the noise of it.
const LEVEL: f64 = 0.95;

/// A figure for each of [`Product::ALL`] that took part.
#[derive(Clone, Copy)]
struct Figures([Option<f64>; Product::ALL.len()]);

/// The servers of one row.
struct Field<'a>([Option<Contender<'a>>; Product::ALL.len()]);

impl<'a> Field<'a> {
    fn start(products: &[Product], waiting: Waiting, plan: &'a Plan, args: &Args) -> anyhow::Result<Self> {
        let mut field = Self([const { None }; _]);
        for &product in products {
            field.0[product as usize] = Contender::start(product, waiting, plan, args)?;
        }
        Ok(field)
    }

    /// Gives each server a turn in which it measures `N` things.
    fn round<const N: usize>(
        &mut self,
        mut measure: impl FnMut(&mut Contender<'a>) -> anyhow::Result<[f64; N]>,
    ) -> anyhow::Result<[Figures; N]> {
        let mut all = [Figures([None; _]); N];
        for (product, contender) in Product::ALL.into_iter().zip(&mut self.0) {
            if let Some(contender) = contender {
                let measured = measure(contender).context(product.name())?;
                (0..N).for_each(|nth| all[nth].0[product as usize] = Some(measured[nth]));
            }
        }
        Ok(all)
    }

    /// Warms up, lets the servers take turns, and gives the median of what `measure` makes of each.
    fn medians<const N: usize>(
        &mut self,
        turn: Duration,
        [events, churn]: [Pace; 2],
        measure: impl Fn(&Outcome, Duration) -> [f64; N],
    ) -> anyhow::Result<[Figures; N]> {
        let mut round = |duration| {
            self.round(|contender| {
                contender.turn(duration, events, churn).map(|(outcome, cpu)| measure(&outcome, cpu))
            })
        };
        round(turn / 2)?;
        let rounds = (0..TURNS).map(|_| round(turn)).collect::<Result<Vec<_>, _>>()?;
        let middle = |nth: usize, product: Product| {
            let samples = rounds.iter().map(|round| round[nth].0[product as usize]);
            samples.collect::<Option<Vec<_>>>().map(median)
        };
        Ok(std::array::from_fn(|nth| Figures(Product::ALL.map(|product| middle(nth, product)))))
    }
}

/// What a run has measured so far.
pub struct Results<'a> {
    args: &'a Args,
    rows: Vec<String>,
    transports: Vec<String>,
    card: Scorecard,
    /// The rows of rates and of latencies, for the plot.
    plotted: [Vec<plot::Row>; 2],
}

impl<'a> Results<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self {
            args,
            rows: vec![],
            transports: vec![],
            card: Scorecard::default(),
            plotted: Default::default(),
        }
    }

    pub fn plot(&self) -> anyhow::Result<()> {
        plot::draw(&self.plotted[0], &self.plotted[1], &self.args.plot)
    }

    pub fn plain(&mut self, subscribers: usize, against_nats: f64, against_relay: f64) -> anyhow::Result<()> {
        let name = format!("`plain`, 1 → {subscribers}");
        let rates = self.throughput(&name, Workload::new(Kind::Plain, subscribers), &Product::ALL)?;
        self.judge(&name, rates, Nats, Target::AtLeast(against_nats));
        self.judge(&name, rates, Relay, Target::AtLeast(against_relay));
        Ok(())
    }

    pub fn keyed(&mut self) -> anyhow::Result<()> {
        let rates = self.throughput(
            "`keyed`, 100k",
            Workload::new(Kind::Keyed, 100_000),
            &[Nats, Valkey, Tamis, Baseline],
        )?;
        self.judge("`keyed`", rates, Nats, Target::AtLeast(20.0));
        Ok(())
    }

    pub fn large_events(&mut self, kibibytes: usize) -> anyhow::Result<()> {
        let workload = Workload::new(Kind::Plain, 1).with_event_bytes(kibibytes << 10);
        self.throughput(&format!("`plain`, 1 → 1, {kibibytes} KiB"), workload, &Product::ALL).map(drop)
    }

    pub fn connections(&mut self, connections: usize) -> anyhow::Result<()> {
        let name = format!("`keyed`, 100k on {connections} connections");
        let plan = Plan::new(Workload::new(Kind::Keyed, 100_000).with_interfaces(connections));
        // One server at a time, since the load's sockets to all of them would pass the usual limit.
        let mut all = [Figures([None; _]); 2];
        for product in [Nats, Valkey, Tamis, Baseline] {
            let measured = self.rates(&plan, &[product])?;
            (0..2).for_each(|nth| all[nth].0[product as usize] = measured[nth].0[product as usize]);
        }
        self.add_rates(&name, all);
        Ok(())
    }

    pub fn crossing(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        for (waiting, name) in [(Waiting::Sleeps, "One crossing"), (Waiting::Spins, "One crossing, spinning")]
        {
            let mut field = Field::start(&Product::ALL, waiting, &plan, self.args)?;
            let [p50, p99] = self.latency(name, &mut field, Pace::OneInFlight)?;
            if waiting == Waiting::Spins {
                self.judge("Crossing, p50", p50, Relay, Target::AtMost(1.15));
                self.judge("Crossing, p99", p99, Relay, Target::AtMost(1.5));
                self.judge("Crossing, p50", p50, Nats, Target::AtMost(1.0));
                self.judge("Crossing, p50", p50, Valkey, Target::AtMost(1.0));
            }
        }
        Ok(())
    }

    pub fn chain(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        let mut field = Field([const { None }; _]);
        for product in [Tamis, Baseline] {
            field.0[product as usize] = Contender::chain(product, &plan, self.args)?;
        }
        let rates = self.rates_of(&mut field)?;
        self.add_rates("`plain`, two routers on the one core", rates);
        self.latency("Crossing both", &mut field, Pace::OneInFlight).map(drop)
    }

    /// Open-loop latency at shares of Tamis's own full rate, which the peers cannot take.
    pub fn loaded(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        let Some(full) = self.rates(&plan, &[Tamis])?[0].0[Tamis as usize] else { return Ok(()) };
        let mut field = Field::start(&[Relay, Tamis, Baseline], Waiting::Sleeps, &plan, self.args)?;
        for percent in [10.0, 50.0, 80.0] {
            let rate = full * percent / 100.0;
            self.latency(
                &format!("At {percent}% load, {}/s", amount(rate)),
                &mut field,
                Pace::PerSecond(rate),
            )?;
        }
        Ok(())
    }

    pub fn transports(&mut self) -> anyhow::Result<()> {
        self.transports = transports::measure(self.args, &mut self.card)?;
        Ok(())
    }

    pub fn replacement(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Keyed, 100_000));
        let mut field = Field::start(&[Nats, Valkey, Tamis, Baseline], Waiting::Sleeps, &plan, self.args)?;
        field.round(|contender| contender.load.prepare_churn().map(|()| []))?;
        let rates = field.medians(self.args.turn(), [Pace::Off, Pace::Max], |outcome, cpu| {
            [outcome.elapsed, cpu].map(|time| outcome.updates as f64 / time.as_secs_f64())
        })?;
        self.check_deliveries(&mut field)?;
        self.add_rates("Subscriptions replaced, of 100k", rates);
        self.judge("Subscriptions replaced", rates[0], Nats, Target::AtLeast(1.0));
        Ok(())
    }

    pub fn memory(&mut self) -> anyhow::Result<()> {
        const SUBSCRIPTIONS: usize = 1_000_000;
        let plan = Plan::new(Workload::new(Kind::Keyed, SUBSCRIPTIONS));
        let mut field = Field::start(&[Nats, Valkey, Tamis, Baseline], Waiting::Sleeps, &plan, self.args)?;
        self.check_deliveries(&mut field)?;
        let [bytes] =
            field.round(|contender| Ok([contender.server.memory_bytes()? as f64 / SUBSCRIPTIONS as f64]))?;
        self.add("Process memory per subscription, at 1M", bytes, |bytes| format!("{bytes:.0} B"));
        if let Some(bytes) = bytes.0[Tamis as usize] {
            self.card.judge("Process memory per subscription", bytes, Target::AtMost(400.0), " B");
        }
        Ok(())
    }

    pub fn idle(&mut self) -> anyhow::Result<()> {
        let (plan, pause) = (Plan::new(Workload::new(Kind::Plain, 16)), self.args.turn());
        let mut field = Field::start(&Product::ALL, Waiting::Sleeps, &plan, self.args)?;
        self.check_deliveries(&mut field)?;
        let [percent] = field.round(|contender| {
            let before = contender.cpu_time()?;
            thread::sleep(pause);
            Ok([100.0 * contender.cpu_time()?.saturating_sub(before).div_duration_f64(pause)])
        })?;
        self.add("Idle, share of a core", percent, |percent| format!("{}%", figures(percent)));
        if let Some(percent) = percent.0[Tamis as usize] {
            self.card.judge("Idle, share of a core", percent, Target::AtMost(1.0), "%");
        }
        Ok(())
    }

    fn throughput(
        &mut self,
        name: &str,
        workload: Workload,
        products: &[Product],
    ) -> anyhow::Result<Figures> {
        let rates = self.rates(&Plan::new(workload), products)?;
        self.add_rates(name, rates);
        Ok(rates[0])
    }

    /// Deliveries per second, and per second of the server's CPU time.
    fn rates(&self, plan: &Plan, products: &[Product]) -> anyhow::Result<[Figures; 2]> {
        self.rates_of(&mut Field::start(products, Waiting::Sleeps, plan, self.args)?)
    }

    fn rates_of(&self, field: &mut Field<'_>) -> anyhow::Result<[Figures; 2]> {
        field.medians(self.args.turn(), [Pace::Max, Pace::Off], |outcome, cpu| {
            [outcome.elapsed, cpu].map(|time| outcome.delivered as f64 / time.as_secs_f64())
        })
    }

    fn latency(&mut self, name: &str, field: &mut Field<'_>, pace: Pace) -> anyhow::Result<[Figures; 2]> {
        let quantiles = field.medians(self.args.turn() / 2, [pace, Pace::Off], |outcome, _| {
            [0.5, 0.99].map(|quantile| outcome.latency_ns.value_at_quantile(quantile) as f64)
        })?;
        self.add(&format!("{name}, p50"), quantiles[0], |ns| nanos(ns as u64));
        self.add("— p99", quantiles[1], |ns| nanos(ns as u64));
        let rows = ["p50", "p99"].into_iter().zip(quantiles);
        self.plotted[1].extend(rows.map(|(quantile, figures)| (format!("{name}, {quantile}"), figures.0)));
        Ok(quantiles)
    }

    /// Shows that the subscriptions which a row made or replaced are in force.
    fn check_deliveries(&self, field: &mut Field<'_>) -> anyhow::Result<()> {
        field
            .round(|contender| contender.turn(self.args.turn() / 4, Pace::Max, Pace::Off).map(|_| []))
            .map(drop)
    }

    fn add_rates(&mut self, name: &str, [per_second, per_cpu_second]: [Figures; 2]) {
        self.add(name, per_second, |rate| format!("{}/s", amount(rate)));
        self.add("— per CPU-second", per_cpu_second, amount);
        if self.args.baseline.is_some() {
            self.judge(name, per_second, Baseline, Target::AtLeast(LEVEL));
        }
        self.plotted[0].push((name.to_owned(), per_second.0));
    }

    fn add(&mut self, name: &str, figures: Figures, show: impl Fn(f64) -> String) {
        let cell = |product: Product| match figures.0[product as usize] {
            Some(figure) => show(figure),
            None if product.program(self.args).is_none() => "skipped".to_owned(),
            None => String::new(),
        };
        self.rows.push(noted(format!("| {name} | {} |", Product::ALL.map(cell).join(" | "))));
    }

    fn judge(&mut self, name: &str, figures: Figures, other: Product, target: Target) {
        let what = format!("{name}, against {}", other.name());
        match (figures.0[Tamis as usize], figures.0[other as usize]) {
            (Some(ours), Some(theirs)) => self.card.judge(what, ours / theirs, target, "×"),
            _ => self.card.skip(what, "not installed, or not asked for"),
        }
    }
}

impl Display for Results<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        table(&[&["Work"][..], &Product::ALL.map(Product::name)].concat(), &self.rows).fmt(f)?;
        table(&transports::HEADS, &self.transports).fmt(f)?;
        self.card.fmt(f)
    }
}
