//! The workloads whose events are reports from a plane.

use rand::RngExt;
use tamis_wire::{BuildError, EventBuilder, Field, FieldId, FieldType, Schema, SchemaError};

use super::{Kind, Rng, Stream, Workload, band, gaussian, on, spread};
use crate::{Condition, Test};

const X: FieldId = FieldId(1);
const Y: FieldId = FieldId(2);
const SPEED: FieldId = FieldId(3);
const SEVERITY: FieldId = FieldId(4);

const SIDE: i64 = 1 << 20;
const HOTSPOTS: u64 = 16;
const HOTSPOT_SIGMA: f64 = SIDE as f64 * 0.02;
const MAX_ASPECT_RATIO: f64 = 65_536.0;

pub fn schema() -> Result<Schema, SchemaError> {
    let measures = ["x", "y", "speed", "severity"].map(|name| Field::required(name, FieldType::I32));
    Schema::new("bench.report", [Field::required("id", FieldType::U64)].into_iter().chain(measures).collect())
}

pub fn event(workload: &Workload, id: u64, rng: &mut Rng, out: &mut EventBuilder) -> Result<(), BuildError> {
    let [x, y] = point(workload, rng);
    out.set(Workload::ID, id)?.set(X, x)?.set(Y, y)?.set(SPEED, speed(rng))?.set(SEVERITY, severity(rng))?;
    Ok(())
}

pub fn filter(workload: &Workload, rng: &mut Rng) -> Vec<Condition> {
    let [x, y] = point(workload, rng);
    let side = 1370.0 * (1e6 / workload.size as f64).sqrt();
    // One side grows as the other shrinks, which keeps the area, and so the matches.
    let stretch = match workload.kind {
        Kind::Stripes => MAX_ASPECT_RATIO.sqrt().powf(rng.random_range(-1.0..=1.0)),
        _ => 1.0,
    };
    let mut conditions =
        vec![on(X, band(x, side * stretch * spread(rng))), on(Y, band(y, side / stretch * spread(rng)))];
    conditions.extend(rng.random::<bool>().then(|| on(SPEED, Test::AtMost(speed(rng)))));
    conditions.extend(rng.random::<bool>().then(|| on(SEVERITY, Test::AtLeast(severity(rng)))));
    conditions
}

fn point(workload: &Workload, rng: &mut Rng) -> [i64; 2] {
    let anywhere = |rng: &mut Rng| [(); 2].map(|()| rng.random_range(0..SIDE));
    if rng.random() {
        return anywhere(rng);
    }
    let hotspot = anywhere(&mut workload.rng(Stream::World, rng.random_range(0..HOTSPOTS)));
    // The plane wraps, so that a hotspot near an edge does not pile its points up there.
    hotspot.map(|centre| (centre + gaussian(rng, HOTSPOT_SIGMA)).rem_euclid(SIDE))
}

fn speed(rng: &mut Rng) -> i64 {
    rng.random_range(0..200)
}

fn severity(rng: &mut Rng) -> i64 {
    rng.random_range(1..=5)
}
