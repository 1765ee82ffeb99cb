//! The comparisons that have targets, and the one with matchers too slow for them.

use std::fmt::{self, Display};
use std::time::Instant;

use tamis_contenders::{Beretta, FastForwarding, Poset, Tamis};
use tamis_index::BURST;
use tamis_load::latency::nanos;
use tamis_load::score::{Scorecard, Target, amount, figures, noted, table};
use tamis_load::{Kind, Workload};

use crate::derived;
use crate::timing::{Feed, medians};

/// What a run has measured so far.
pub struct Results {
    /// How many subscriptions the targets are measured at.
    pub size: usize,
    pub card: Scorecard,
    times: Vec<String>,
    rivals: Vec<String>,
    derived: Vec<String>,
    trading_bytes_per_value: Option<f64>,
}

impl Results {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            card: Scorecard::default(),
            times: vec![],
            rivals: vec![],
            derived: vec![],
            trading_bytes_per_value: None,
        }
    }

    /// Tamis against the papers' algorithms, of which the fastest counts.
    pub fn against_papers(&mut self, name: &str, workload: &Workload, least_ratio: Option<f64>) -> f64 {
        let began = Instant::now();
        let (tamis, bytes) = Tamis::settled(workload.schema(), workload.subscriptions());
        eprintln!("  {name}: generated, compiled and indexed in {:.1?}", began.elapsed());
        self.compare(name, workload, tamis, bytes, least_ratio)
    }

    pub fn trading(&mut self) {
        let workload = Workload::new(Kind::Trading, self.size);
        self.trading_bytes_per_value = Some(self.against_papers("trading", &workload, Some(2000.0)));
    }

    pub fn hard_case(&mut self, kind: Kind) {
        let bytes_per_value = self.against_papers(kind.name(), &Workload::new(kind, self.size), Some(20.0));
        self.judge_memory(kind.name(), bytes_per_value);
    }

    pub fn derived(&mut self) {
        self.derived = derived::measure(self.size / 10, &mut self.card);
    }

    pub fn grown(&mut self, kind: Kind) {
        let (name, workload) = (format!("grown {kind}"), Workload::new(kind, self.size));
        let mut bulk = Tamis::bulk(workload.schema(), workload.subscriptions());
        let (mut grown, bytes) = Tamis::grown(workload.schema(), workload.subscriptions());
        let mut feed = Feed::new(&workload);
        let [bulk_ns, grown_ns] = medians(|| [feed.turn::<BURST>(&mut bulk), feed.turn::<BURST>(&mut grown)]);
        let bytes_per_value = self.compare(&name, &workload, grown, bytes, Some(20.0));
        self.card.judge(format!("{name}: time against bulk"), grown_ns / bulk_ns, Target::AtMost(1.3), "×");
        self.judge_memory(&name, bytes_per_value);
    }

    pub fn scaling(&mut self, kind: Kind) {
        let mut sides = [self.size / 10, self.size].map(|size| {
            let workload = Workload::new(kind, size);
            let (mut tamis, _) = Tamis::settled(workload.schema(), workload.subscriptions());
            let mut feed = Feed::new(&workload);
            feed.check(&mut [&mut Beretta::new(workload.schema(), workload.subscriptions()), &mut tamis]);
            (feed, tamis)
        });
        let [small_ns, large_ns] =
            medians(|| sides.each_mut().map(|(feed, tamis)| feed.turn::<BURST>(tamis)));
        let [small, large] = [self.size / 10, self.size].map(|size| amount(size as f64));
        let what = format!("{kind}: time at {large} against {small}");
        self.card.judge(what, large_ns / small_ns, Target::AtMost(3.5), "×");
    }

    /// Everything side by side, at a size that the poset and the `a-tree` crate can load.
    pub fn rivals(&mut self, kind: Kind) {
        let workload = Workload::new(kind, self.size.min(10_000));
        let (schema, mut feed) = (workload.schema(), Feed::new(&workload));
        let (mut tamis, _) = Tamis::settled(schema, workload.subscriptions());
        let mut beretta = Beretta::new(schema, workload.subscriptions());
        let mut poset = Poset::new(schema, workload.subscriptions());
        #[cfg(feature = "a-tree")]
        let mut a_tree = tamis_contenders::ATree::new(schema, workload.subscriptions()).expect("no prefixes");
        let mut all: [&mut dyn tamis_contenders::Contender; _] = [
            &mut tamis,
            &mut beretta,
            &mut poset,
            #[cfg(feature = "a-tree")]
            &mut a_tree,
        ];
        feed.check(&mut all);
        let times = medians(|| all.each_mut().map(|contender| feed.turn::<BURST>(*contender))).map(time);
        let skipped = if cfg!(feature = "a-tree") { "" } else { " skipped: needs `--features a-tree` |" };
        self.rivals.push(format!(
            "| {kind}, {} | {} |{skipped}",
            amount(workload.size() as f64),
            times.join(" | ")
        ));
    }

    /// Adds a row of times, and gives the index's bytes per condition value.
    fn compare(
        &mut self,
        name: &str,
        workload: &Workload,
        mut tamis: Tamis,
        bytes: usize,
        least: Option<f64>,
    ) -> f64 {
        let mut values = 0;
        let counted = workload.subscriptions().inspect(|subscription| values += subscription.value_count());
        let mut beretta = Beretta::new(workload.schema(), counted);
        let mut forwarding = FastForwarding::new(workload.schema(), workload.subscriptions());
        let mut feed = Feed::new(workload);
        let matches = feed.check(&mut [&mut beretta, &mut forwarding, &mut tamis]);
        let times @ [burst_ns, _, papers_ns @ ..] = medians(|| {
            let mut with_rounds = |rounds| {
                forwarding.rounds = rounds;
                feed.turn::<BURST>(&mut forwarding)
            };
            let [plain, selective] = [0, FastForwarding::ROUNDS].map(&mut with_rounds);
            [
                feed.turn::<BURST>(&mut tamis),
                feed.turn::<1>(&mut tamis),
                feed.turn::<BURST>(&mut beretta),
                plain,
                selective,
            ]
        });
        let (times, per_subscription) = (times.map(time).join(" | "), bytes / workload.size());
        self.times.push(noted(format!("| {name} | {} | {times} | {per_subscription} |", figures(matches))));
        if let Some(least) = least {
            let ratio = papers_ns.into_iter().fold(f64::INFINITY, f64::min) / burst_ns;
            self.card.judge(format!("{name}: speed against the papers"), ratio, Target::AtLeast(least), "×");
        }
        bytes as f64 / values as f64
    }

    fn judge_memory(&mut self, name: &str, bytes_per_value: f64) {
        let trading = *self.trading_bytes_per_value.get_or_insert_with(|| {
            let (workload, mut values) = (Workload::new(Kind::Trading, self.size), 0);
            let counted =
                workload.subscriptions().inspect(|subscription| values += subscription.value_count());
            Tamis::settled(workload.schema(), counted).1 as f64 / values as f64
        });
        let what = format!("{name}: memory per value against trading");
        self.card.judge(what, bytes_per_value / trading, Target::AtMost(10.0), "×");
    }
}

impl Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heads = [
            "Workload",
            "Interfaces matched",
            "Tamis, bursts of 32",
            "Tamis, one event",
            "Beretta",
            "Fast forwarding",
            "With selectivity table",
            "Index bytes per subscription",
        ];
        table(&heads, &self.times).fmt(f)?;
        table(&["Workload", "Tamis", "Beretta", "Poset", "a-tree"], &self.rivals).fmt(f)?;
        table(&derived::HEADS, &self.derived).fmt(f)?;
        self.card.fmt(f)
    }
}

fn time(ns: f64) -> String {
    nanos(ns.round() as u64)
}
