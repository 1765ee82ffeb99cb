//! The papers' own experiments, under criterion. Each times one event.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_contenders::{Beretta, Contender, FastForwarding, Poset, Tamis};
use tamis_index::Writer;
use tamis_load::{Condition, Kind, Subscription, Test, Workload};
use tamis_wire::FieldId;
use tamis_wire::frame::TypeId;

use crate::timing::Feed;

type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// Runs the experiments whose names match `pattern`, with at most `size` filters.
pub fn run(pattern: &str, size: usize) {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(2_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400))
        .with_filter(pattern);
    types(&mut criterion.benchmark_group("types"), size / 10);
    selectivity(&mut criterion.benchmark_group("selectivity"), size / 100);
    for (figure, interfaces) in [("figure-8", usize::MAX), ("figure-9", 20)] {
        let mut group = criterion.benchmark_group(figure);
        for filters in [size / 10, size / 2, size] {
            sparse(
                &mut group,
                &Workload::new(Kind::Sparse, filters).with_interfaces(interfaces),
                filters,
                &[0, 10],
            );
        }
    }
    for filters_each in [1, 2, 10, 100, 10_000] {
        let workload = Workload::new(Kind::Sparse, size).with_interfaces(size / filters_each);
        sparse(&mut criterion.benchmark_group("figure-10"), &workload, filters_each, &[0, 10]);
    }
    let one_each = Workload::new(Kind::Sparse, size).with_interfaces(size);
    sparse(&mut criterion.benchmark_group("figure-11"), &one_each, size, &[0, 1, 5, 10, 20, 50, 100, 200]);
}

/// Beretta, figure 5e: the subscriptions are spread over many types, and events take the types in turn.
fn types(group: &mut Group<'_>, size: usize) {
    let wide = Workload::new(Kind::Wide, size);
    let (schema, mut feed) = (wide.schema(), Feed::new(&wide));
    for (types, conditions) in [100, 1_000, 5_000].into_iter().flat_map(|types| [(types, 2), (types, 8)]) {
        let of_type = |nth| boxes(nth, size / types as usize, conditions, 0.01);
        let parameter = format!("{types} types, {conditions} conditions");
        let mut tamis = LazyCell::new(|| {
            let mut writer = Writer::new();
            (0..types).for_each(|nth| _ = Tamis::load(&mut writer, TypeId(nth), schema, of_type(nth)));
            Tamis::new(writer.snapshot())
        });
        group.bench_function(BenchmarkId::new("tamis", &parameter), |bencher| {
            let tamis = &mut *tamis;
            bencher.iter(|| {
                tamis.type_id = TypeId((tamis.type_id.0 + 1) % types);
                feed.step::<1>(tamis);
            });
        });
        let mut beretta =
            LazyCell::new(|| Vec::from_iter((0..types).map(|nth| Beretta::new(schema, of_type(nth)))));
        group.bench_function(BenchmarkId::new("beretta", &parameter), |bencher| {
            let (by_type, mut nth) = (&mut *beretta, 0);
            bencher.iter(|| {
                nth = (nth + 1) % by_type.len();
                feed.step::<1>(&mut by_type[nth]);
            });
        });
    }
}

/// Beretta, figure 5f: the chance that a subscription matches an event rises to 1.
fn selectivity(group: &mut Group<'_>, size: usize) {
    let wide = Workload::new(Kind::Wide, size);
    let (schema, mut feed) = (wide.schema(), Feed::new(&wide));
    for chance in [0.0001, 0.01, 0.1, 0.5, 1.0] {
        let subscriptions = || boxes(0, size, 4, chance);
        let id = |name| BenchmarkId::new(name, chance);
        time(group, id("tamis"), &mut feed, || Tamis::settled(schema, subscriptions()).0);
        time(group, id("beretta"), &mut feed, || Beretta::new(schema, subscriptions()));
        time(group, id("poset"), &mut feed, || Poset::new(schema, subscriptions()));
    }
}

/// Fast forwarding, figures 8 to 11: Tamis, and counting after each number of pre-processing rounds.
fn sparse(group: &mut Group<'_>, workload: &Workload, parameter: usize, rounds: &[usize]) {
    let (schema, mut feed) = (workload.schema(), Feed::new(workload));
    let id = |name: &str| BenchmarkId::new(name, parameter);
    time(group, id("tamis"), &mut feed, || Tamis::settled(schema, workload.subscriptions()).0);
    let mut forwarding = LazyCell::new(|| FastForwarding::new(schema, workload.subscriptions()));
    for &rounds in rounds {
        group.bench_function(id(&format!("{rounds} rounds")), |bencher| {
            let forwarding = &mut *forwarding;
            forwarding.rounds = rounds;
            bencher.iter(|| feed.step::<1>(forwarding));
        });
    }
}

/// Builds the contender only if criterion selects it.
fn time<C: Contender>(group: &mut Group<'_>, id: BenchmarkId, feed: &mut Feed, build: impl FnOnce() -> C) {
    let mut contender = LazyCell::new(build);
    group.bench_function(id, |bencher| {
        let contender = &mut *contender;
        bencher.iter(|| feed.step::<1>(contender));
    });
}

/// Subscriptions on the first fields of `wide` events, each of which matches with this chance.
fn boxes(seed: u32, count: usize, conditions: u16, chance: f64) -> impl Iterator<Item = Subscription> {
    const VALUES: i64 = 1_000_000;
    let width = (VALUES as f64 * chance.powf(1.0 / f64::from(conditions))) as i64;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.into());
    (0..count as u32).map(move |nth| {
        let interval = |field| {
            let low = rng.random_range(0..=VALUES - width);
            Condition { field: FieldId(field), test: Test::Between(low, low + width - 1) }
        };
        Subscription { interface: nth % 256, conditions: (0..conditions).map(interval).collect() }
    })
}
