//! How much real traffic a summary of small map boxes lets through.

use tamis_wire::Event;
use tamis_wire::testing::{Rng, build};

use crate::{Link, schema};

const HALF_WIDTH_DEGREES: f64 = 0.002;

#[test]
#[ignore = "reads ../shared/data"]
fn a_budget_keeps_unwanted_ship_reports_off_the_link() {
    let csv = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/data/events/ships.csv"
    ))
    .expect("this test needs ../shared/data/events/ships.csv, beside the repository");
    let position =
        |row: &str| [2, 3].map(|column| row.split(',').nth(column).unwrap().parse::<f64>().unwrap());
    let positions: Vec<_> = csv.lines().skip(1).map(position).collect();
    let schema = schema("LAT f64, LON f64");
    let reports: Vec<_> =
        positions.iter().map(|at| build(&schema, &at.map(|degrees| Some(degrees.into())))).collect();
    let events: Vec<_> = reports.iter().map(|bytes| Event::trusted(&schema, bytes)).collect();

    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let around = |degrees: f64| {
            format!("BETWEEN {} AND {}", degrees - HALF_WIDTH_DEGREES, degrees + HALF_WIDTH_DEGREES)
        };
        let centres = (0..200).map(|_| positions[rng.usize(..positions.len())]);
        let parser = Link::new(&schema, 1);
        let boxes: Vec<_> = centres
            .map(|[lat, lon]| parser.only_box(&format!("LAT {} AND LON {}", around(lat), around(lon))))
            .collect();
        let wanted = events.iter().filter(|event| boxes.iter().any(|bounds| bounds.matches(event))).count();
        let [default, merged, single] = [4096, 128, 1].map(|budget| {
            let mut link = Link::new(&schema, budget);
            boxes.iter().for_each(|bounds| _ = link.summary.insert(bounds.clone()));
            link.settle();
            events.iter().filter(|event| link.passes(event)).count()
        });
        println!(
            "seed {seed}: {wanted} wanted; budget 4096 passes {default}, 128 passes {merged}, 1 passes {single}"
        );
        assert!(default == wanted && merged <= single / 4);
    }
}
