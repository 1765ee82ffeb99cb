//! The rows of the forwarding table, and their targets.

use std::thread;

use tamis_load::drive::{Outcome, Pace, Plan};
use tamis_load::process::Server;
use tamis_load::score::{TURNS, Target, amount, figures, median};
use tamis_load::{Kind, Workload};

use crate::feed::{Feed, Lap};
use crate::field::{Field, Figures, alternate};
use crate::report::{Measure, Report};
use crate::servers::Product::{
    self, Baseline, Mosquitto, Nats, NewNats, NoHistory, Relay, Tamis, Valkey, Zenoh,
};
use crate::servers::{Contender, Waiting};
use crate::{Args, loading, transports};

const BROKERS: [Product; 7] = [Nats, NewNats, Valkey, Mosquitto, Zenoh, Tamis, Baseline];
const WITH_RELAY: [Product; 8] = [Relay, Nats, NewNats, Valkey, Mosquitto, Zenoh, Tamis, Baseline];
/// Zenoh's router had not got through its first turn with 100,000 subscriptions after ten minutes, and its frames
/// are too short for the largest events.
const WITHOUT_ZENOH: [Product; 6] = [Nats, NewNats, Valkey, Mosquitto, Tamis, Baseline];

/// What a run has measured so far.
pub struct Results<'a> {
    args: &'a Args,
    report: Report,
}

impl<'a> Results<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self { args, report: Report::new(args) }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn plain(&mut self, subscribers: usize, against_relay: f64) -> anyhow::Result<()> {
        let name = format!("`plain`, 1 → {subscribers}");
        let rates = self.throughput(&name, Workload::new(Kind::Plain, subscribers), &Product::ALL)?;
        self.report.judge(&name, rates, [NoHistory, Relay], Target::AtLeast(against_relay));
        self.report.judge(&name, rates, [Tamis, NoHistory], Target::AtLeast(0.85));
        let work = match subscribers {
            1 => "One publisher to one subscriber".to_owned(),
            _ => format!("One publisher to {subscribers} subscribers"),
        };
        self.report.add_headline(&work, rates, Measure::Rate);
        Ok(())
    }

    pub fn feed(&mut self) -> anyhow::Result<()> {
        let (args, laps) = (self.args, [Lap::plain(), Lap::itch(self.args.itch.as_deref())?]);
        let mut all = [[Figures::NONE; 2]; 2];
        for (product, program) in [Tamis, Baseline].into_iter().filter_map(|it| Some((it, it.program(args)?)))
        {
            let start = |lap| Feed::start(Server::tamis(&program, &args.router_arguments(&[]))?, lap);
            let (mut plain, mut itch) = (start(&laps[0])?, start(&laps[1])?);
            let rates = alternate(args.turn(), [&mut |turn| plain.turn(turn), &mut |turn| itch.turn(turn)])?;
            for (figures, rate) in all.as_flattened_mut().iter_mut().zip(rates.as_flattened()) {
                figures.0[product as usize] = Some(*rate);
            }
        }
        let [[plain, _], itch] = all;
        let name = if args.itch.is_some() { "ITCH, from a capture" } else { "ITCH, generated" };
        self.report.add_rates(name, itch);
        self.report.add("— `plain`, in turns with it", plain, |rate| format!("{}/s", amount(rate)));
        if let Some((itch, plain)) = itch[0].of(Tamis).zip(plain.of(Tamis)) {
            self.report.card.judge(
                format!("{name}, against `plain`"),
                itch / plain,
                Target::AtLeast(0.5),
                "×",
            );
        }
        Ok(())
    }

    pub fn keyed(&mut self) -> anyhow::Result<()> {
        let rates = self.throughput("`keyed`, 100k", Workload::new(Kind::Keyed, 100_000), &WITHOUT_ZENOH)?;
        self.report.judge("`keyed`", rates, [Tamis, Nats], Target::AtLeast(25.0));
        self.report.add_headline("100,000 subscriptions, each with its own symbol", rates, Measure::Rate);
        Ok(())
    }

    pub fn large_events(&mut self, kibibytes: usize) -> anyhow::Result<()> {
        let workload = Workload::new(Kind::Plain, 1).with_event_bytes(kibibytes << 10);
        let products = [&[Relay][..], if kibibytes < 48 { &BROKERS } else { &WITHOUT_ZENOH }].concat();
        self.throughput(&format!("`plain`, 1 → 1, {kibibytes} KiB"), workload, &products).map(drop)
    }

    pub fn connections(&mut self) -> anyhow::Result<()> {
        let plans =
            [100, 10_000].map(|count| Plan::new(Workload::new(Kind::Keyed, 100_000).with_interfaces(count)));
        let start = |plan| Contender::start(Tamis, Waiting::Sleeps, plan, self.args);
        let Some((mut few, mut many)) = start(&plans[0])?.zip(start(&plans[1])?) else { return Ok(()) };
        let [few, many] = alternate(
            self.args.turn(),
            [&mut move |turn| few.rates(turn), &mut move |turn| many.rates(turn)],
        )?;
        // One server at a time, since the load's sockets to all of them would pass the usual limit.
        let mut all = many.map(Figures::ours);
        for product in [Nats, NewNats, Valkey, Baseline] {
            let measured = self.rates(&plans[1], &[product])?;
            (0..2).for_each(|nth| all[nth].0[product as usize] = measured[nth].of(product));
        }
        self.report.add_rates("`keyed`, 100k on 10,000 connections", all);
        self.report.card.judge(
            "`keyed` on 10,000 connections, against 100",
            many[0] / few[0],
            Target::AtLeast(0.35),
            "×",
        );
        Ok(())
    }

    /// The load needs a CPU too, so only the rate per CPU-second says how two cores do.
    pub fn cores(&mut self) -> anyhow::Result<()> {
        for (name, kind, size) in
            [("`plain`, 1 → 1", Kind::Plain, 1), ("`keyed`, 100k", Kind::Keyed, 100_000)]
        {
            let plan = Plan::new(Workload::new(kind, size));
            let Some(mut one) = Contender::start(Tamis, Waiting::Sleeps, &plan, self.args)? else { continue };
            let mut two = Contender::two_cores(&plan, self.args)?;
            let [one, two] =
                alternate(self.args.turn(), [&mut |turn| one.rates(turn), &mut |turn| two.rates(turn)])?;
            let show = |rate| format!("{} ({}× one core's)", amount(rate), figures(rate / one[1]));
            self.report.add(&format!("{name}, two cores, per CPU-second"), Figures::ours(two[1]), show);
        }
        Ok(())
    }

    pub fn crossing(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        for (waiting, name) in [(Waiting::Sleeps, "One crossing"), (Waiting::Spins, "One crossing, spinning")]
        {
            let products: &[_] =
                if waiting == Waiting::Sleeps { &WITH_RELAY } else { &[Relay, Tamis, Baseline] };
            let p50 = self.latency(name, &mut Field::start(products, waiting, &plan, self.args)?)?;
            self.report.judge(&format!("{name}, p50"), p50, [Tamis, Relay], Target::AtMost(1.1));
            if waiting == Waiting::Sleeps {
                self.report.add_headline("One crossing, p50", p50, Measure::Latency);
            }
        }
        Ok(())
    }

    pub fn chain(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Plain, 1));
        for (transport, products) in [("TCP", &[Tamis, Baseline][..]), ("UDP", &[Tamis])] {
            let mut field = Field([const { None }; _]);
            for &product in products {
                field.0[product as usize] = Contender::chain(product, transport == "UDP", &plan, self.args)?;
            }
            let rates = self.rates_of(&mut field)?;
            self.report
                .add_rates(&format!("`plain`, two routers on the one core, linked by {transport}"), rates);
            self.latency(&format!("Crossing both, by {transport}"), &mut field)?;
        }
        Ok(())
    }

    /// Open-loop latency at shares of Tamis's own full rate, which the peers cannot take. The host's speed drifts, and
    /// a share of a rate that it once had may be more than all of the present one. So each round measures that anew.
    pub fn loaded(&mut self) -> anyhow::Result<()> {
        let (plan, turn) = (Plan::new(Workload::new(Kind::Plain, 1)), self.args.turn() / 2);
        let mut field = Field::start(&[Relay, Tamis, Baseline], Waiting::Sleeps, &plan, self.args)?;
        self.check_deliveries(&mut field)?;
        for percent in [10.0, 50.0, 80.0] {
            let mut rounds = vec![];
            for _ in 0..TURNS {
                let Some(tamis) = &mut field.0[Tamis as usize] else { return Ok(()) };
                let rate = tamis.rates(turn / 2)?[0] * percent / 100.0;
                let paced = |it: &mut Contender<'_>| {
                    Ok(quantiles(&it.turn(turn, Pace::PerSecond(rate), Pace::Off)?.0))
                };
                rounds.push((rate, field.round(paced)?));
            }
            let name =
                format!("At {percent}% load, {}/s", amount(median(rounds.iter().map(|round| round.0))));
            let [p50, p99] = [0, 1].map(|nth| Figures::medians(rounds.iter().map(move |round| round.1[nth])));
            self.report.add_latencies(&name, [p50, p99]);
            if percent == 80.0 {
                self.report.judge("At 80% load, p50", p50, [Tamis, Relay], Target::AtMost(3.0));
            }
        }
        Ok(())
    }

    pub fn transports(&mut self) -> anyhow::Result<()> {
        self.report.transports = transports::measure(self.args, &mut self.report.card)?;
        Ok(())
    }

    pub fn replacement(&mut self) -> anyhow::Result<()> {
        let plan = Plan::new(Workload::new(Kind::Keyed, 100_000));
        let mut field = Field::start(&WITHOUT_ZENOH, Waiting::Sleeps, &plan, self.args)?;
        field.round(|contender| contender.load.prepare_churn().map(|()| []))?;
        let rates = field.medians(self.args.turn(), [Pace::Off, Pace::Max], |outcome, cpu| {
            [outcome.elapsed, cpu].map(|time| outcome.updates as f64 / time.as_secs_f64())
        })?;
        self.check_deliveries(&mut field)?;
        self.report.add_rates("Subscriptions replaced, of 100k", rates);
        self.report.judge("Subscriptions replaced", rates[0], [Tamis, Valkey], Target::AtLeast(1.25));
        self.report.add_headline("Subscriptions replaced, of 100,000", rates[0], Measure::Rate);
        Ok(())
    }

    pub fn memory(&mut self) -> anyhow::Result<()> {
        const SUBSCRIPTIONS: usize = 1_000_000;
        let per_subscription = |bytes: u64| bytes as f64 / SUBSCRIPTIONS as f64;
        let plan = Plan::new(Workload::new(Kind::Keyed, SUBSCRIPTIONS));
        let mut field =
            Field::start(&[Nats, NewNats, Valkey, NoHistory, Baseline], Waiting::Sleeps, &plan, self.args)?;
        self.check_deliveries(&mut field)?;
        let [loaded] =
            field.round(|contender| Ok([per_subscription(contender.server.peak_memory_bytes()?)]))?;
        drop(field);
        let mut rows = vec![("Peak memory per subscription, at 1M".to_owned(), loaded)];
        for (name, kind) in [("keyed", Kind::Keyed), ("trading", Kind::Trading)] {
            let (workload, mut bytes) = (Workload::new(kind, SUBSCRIPTIONS), Figures::NONE);
            bytes.0[NoHistory as usize] = Some(per_subscription(loading::peak_bytes(&workload, self.args)?));
            rows.push((format!("Peak memory, `{name}` through `tamis sub --filters`"), bytes));
        }
        for (name, bytes) in rows {
            self.report.add(&name, bytes, |bytes| format!("{bytes:.0} B"));
            if let Some(bytes) = bytes.of(NoHistory) {
                self.report.card.judge(name, bytes, Target::AtMost(400.0), " B");
            }
        }
        Ok(())
    }

    pub fn idle(&mut self) -> anyhow::Result<()> {
        let (plan, pause) = (Plan::new(Workload::new(Kind::Plain, 16)), self.args.turn());
        let mut field = Field::start(&WITH_RELAY, Waiting::Sleeps, &plan, self.args)?;
        self.check_deliveries(&mut field)?;
        let [percent] = field.round(|contender| {
            let before = contender.cpu_time()?;
            thread::sleep(pause);
            Ok([100.0 * contender.cpu_time()?.saturating_sub(before).div_duration_f64(pause)])
        })?;
        self.report.add("Idle, share of a core", percent, |percent| format!("{}%", figures(percent)));
        if let Some(percent) = percent.of(Tamis) {
            self.report.card.judge("Idle, share of a core", percent, Target::AtMost(1.0), "%");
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
        self.report.add_rates(name, rates);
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

    /// With one event in flight. Returns the p50.
    fn latency(&mut self, name: &str, field: &mut Field<'_>) -> anyhow::Result<Figures> {
        let paces = [Pace::OneInFlight, Pace::Off];
        let quantiles = field.medians(self.args.turn() / 2, paces, |outcome, _| quantiles(outcome))?;
        self.report.add_latencies(name, quantiles);
        Ok(quantiles[0])
    }

    /// Shows that the subscriptions which a row made or replaced are in force.
    fn check_deliveries(&self, field: &mut Field<'_>) -> anyhow::Result<()> {
        field.round(|contender| contender.rates(self.args.turn() / 4)).map(drop)
    }
}

/// The p50 and the p99 of a run's latencies.
fn quantiles(outcome: &Outcome) -> [f64; 2] {
    [0.5, 0.99].map(|quantile| outcome.latency_ns.value_at_quantile(quantile) as f64)
}
