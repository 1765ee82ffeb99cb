//! Many circles and polygons at once, against a scan with the plain evaluator.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use tamis_index::{BURST, InterfaceId, Matcher, Writer};
use tamis_wire::testing::{build, compile};
use tamis_wire::{Event, Field, FieldType, Schema};

use crate::model::{Rng, TYPE};

fn wrapped(lon: f64) -> f64 {
    (lon + 180.0).rem_euclid(360.0) - 180.0
}

/// A circle, a written-out circle or a polygon, which reaches at most `reach` degrees north and south.
fn shape(rng: &mut Rng, [lat, lon]: [f64; 2], reach: f64) -> String {
    match rng.random_range(0..5) {
        0 | 1 => format!("distance(lat, lon, {lat}, {lon}) <= {}", reach * 111_000.0),
        2 => format!("(lat - {lat}) * (lat - {lat}) + (lon - {lon}) * (lon - {lon}) < {reach} * {reach}"),
        _ => {
            let corner = |_| {
                let [north, east] = [(); 2].map(|()| rng.random_range(-reach..reach));
                format!("{} {}", wrapped(lon + 3.0 * east), (lat + north).clamp(-90.0, 90.0))
            };
            format!("within(lat, lon, 'POLYGON(({}))')", Vec::from_iter((0..6).map(corner)).join(", "))
        }
    }
}

/// Gives each of `count` shapes round some of the positions an interface. Returns how many matches were compared.
fn compare_with_a_scan(mut positions: Vec<[f64; 2]>, count: usize, most_reach: f64) -> usize {
    let fields = ["lat", "lon"].map(|name| Field::required(name, FieldType::F64));
    let schema = Arc::new(Schema::new("place", fields.into()).unwrap());
    positions.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let bytes: Vec<_> = positions.iter().map(|at| build(&schema, &at.map(|it| Some(it.into())))).collect();
    let events: Vec<_> = bytes.iter().map(|bytes| Event::trusted(&schema, bytes)).collect();

    let (mut rng, mut writer) = (Rng::seed_from_u64(1), Writer::with_seed(1));
    let mut expected = vec![vec![]; events.len()];
    writer.declare(TYPE, schema.clone());
    for interface in (0..count as u32).map(InterfaceId) {
        let (centre, reach) =
            (positions[rng.random_range(0..events.len())], most_reach * rng.random_range(0.01..1.0));
        let filter = compile(&schema, &shape(&mut rng, centre, reach));
        writer.insert(TYPE, interface, filter.normalize());
        // The scan spares itself the latitudes that are far out of reach.
        let [south, north] =
            [-2.0, 2.0].map(|side| positions.partition_point(|at| at[0] < centre[0] + side * most_reach));
        (south..north)
            .filter(|&nth| filter.matches(&events[nth]))
            .for_each(|nth| expected[nth].push(interface));
    }
    while writer.maintain() {}

    let (snapshot, mut matcher) = (writer.snapshot(), Matcher::default());
    for (burst, expected) in events.chunks(BURST).zip(expected.chunks(BURST)) {
        matcher.run(snapshot.table(TYPE).unwrap(), burst);
        for (nth, expected) in expected.iter().enumerate() {
            let mut matched = matcher.matched(nth).to_vec();
            matched.sort_unstable();
            assert_eq!(&matched, expected, "for {:?}", burst[nth]);
        }
    }
    expected.iter().map(Vec::len).sum()
}

#[test]
fn shapes_at_the_poles_and_across_the_date_line_are_exact() {
    let mut rng = Rng::seed_from_u64(2);
    let position = |nth: usize| {
        let [side, inward] =
            [[-1.0, 1.0][nth % 2], if nth % 50 < 2 { 0.0 } else { rng.random_range(0.0..4.0) }];
        match rng.random_bool(0.3) {
            true => [side * (90.0 - inward), rng.random_range(-180.0..=180.0)],
            false => [rng.random_range(-90.0..=90.0), side * (180.0 - inward)],
        }
    };
    let compared = compare_with_a_scan((0..1_500).map(position).collect(), 10_000, 1.5);
    assert!(compared > 40_000, "{compared}");
}

#[test]
#[ignore = "reads ../shared/data"]
fn ten_thousand_shapes_on_real_ship_reports_are_exact() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/events/ships.csv");
    let csv = std::fs::read_to_string(path).expect("this test needs ../shared/data, beside the repository");
    let position = |row: &str| [2, 3].map(|column| row.split(',').nth(column).unwrap().parse().unwrap());
    let compared = compare_with_a_scan(csv.lines().skip(1).map(position).collect(), 10_000, 0.05);
    println!("{compared} matches");
    assert!(compared > 100_000);
}
