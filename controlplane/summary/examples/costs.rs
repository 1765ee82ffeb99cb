//! Measures what a summary costs: `costs WORKLOAD MEMBERS BUDGET` prints one row of the table in
//! `docs/measurements.md`. Memory is read from `/proc`, so each row needs a process of its own.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use tamis_summary::{Mirror, Summary};
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::Values;
use tamis_wire::testing::{Rng, compile};
use tamis_wire::{Field, FieldId, FieldType, Schema};

const UPDATES: usize = 50_000;
const FRAME_BYTES: usize = 1 << 20;

fn filter(workload: &str, members: usize, rng: &mut Rng) -> Option<String> {
    let side = 1370.0 * (1e6 / members as f64).sqrt();
    let mut band = |field: &str| {
        let low = rng.u32(..1 << 20);
        format!("{field} BETWEEN {low} AND {}", low + (side * (0.25 + 1.5 * rng.f64())) as u32)
    };
    let (x, y) = (band("x"), band("y"));
    match workload {
        "keyed" => Some(format!("symbol = 'S{}' AND {x}", rng.u32(..))),
        "pairs" => Some(format!("symbol = 'S{}' AND x = {}", rng.u32(..), rng.u32(..1 << 20))),
        "map" => Some(format!("{x} AND {y}")),
        "thresholds" => Some(format!("symbol = 'S{}' AND x > {}", rng.u32(..2000), rng.u32(..1 << 20))),
        _ => None,
    }
}

/// How many different events a box passes.
fn volume(bounds: &FilterBox) -> f64 {
    let count = |field, all: f64| match bounds.condition(FieldId(field)).map(|condition| &condition.values) {
        Some(Values::Texts(texts)) => texts.len() as f64,
        Some(Values::Keys(keys)) => keys.len() as f64,
        Some(Values::Range { low, high }) => ((*high).min(1 << 20) - low) as f64 + 1.0,
        _ => all,
    };
    count(0, 2_f64.powi(32)) * count(1, 2_f64.powi(20)) * count(2, 2_f64.powi(20))
}

fn resident_bytes() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kibibytes.ok_or("no VmRSS")?.trim().parse::<f64>()? * 1024.0)
}

fn micros_each(start: Instant, count: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

fn main() -> Result<(), Box<dyn Error>> {
    let [workload, members, budget] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: costs keyed|pairs|map|thresholds MEMBERS BUDGET".into());
    };
    let (count, mut rng) = (members.parse()?, Rng::with_seed(1));
    let fields = [("symbol", FieldType::String), ("x", FieldType::U32), ("y", FieldType::U32)];
    let schema =
        Arc::new(Schema::new("sample", fields.map(|(name, kind)| Field::required(name, kind)).into())?);
    let texts: Option<Vec<_>> = (0..count + UPDATES).map(|_| filter(workload, count, &mut rng)).collect();
    let texts = texts.ok_or("unknown workload")?;
    let to_box = |text: &String| compile(&schema, text).normalize().terms.remove(0).bounds;

    let start = Instant::now();
    texts[..UPDATES].iter().for_each(|text| _ = black_box(to_box(text)));
    let compiling = micros_each(start, UPDATES);
    let boxes: Vec<Arc<FilterBox>> = texts.iter().map(|text| to_box(text).into()).collect();

    let (before, start) = (resident_bytes()?, Instant::now());
    let mut summary = Summary::new(schema.clone(), budget.parse()?);
    let mut members: Vec<_> = boxes[..count].iter().map(|bounds| summary.insert(bounds.clone())).collect();
    while summary.maintain() {}
    let (inserting, bytes_each) = (micros_each(start, count), (resident_bytes()? - before) / count as f64);

    let mut mirror = Mirror::default();
    while summary.has_widened() {
        for change in summary.take_changes(true, FRAME_BYTES) {
            mirror.apply(&schema, change)?;
        }
    }
    let (mut changes, start) = (vec![], Instant::now());
    for bounds in &boxes[count..] {
        let member = &mut members[rng.usize(..count)];
        *member = summary.replace(*member, bounds.clone());
        while summary.maintain() {}
        changes.extend(summary.take_changes(true, FRAME_BYTES));
    }
    let (replacing, changes_each) = (micros_each(start, UPDATES), changes.len() as f64 / UPDATES as f64);
    let start = Instant::now();
    changes.into_iter().try_for_each(|change| mirror.apply(&schema, change).map(drop))?;
    let mirroring = micros_each(start, UPDATES);

    let passed: f64 = mirror.iter().map(|(_, piece)| volume(&piece)).sum();
    let widening = passed / boxes[UPDATES..].iter().map(|bounds| volume(bounds)).sum::<f64>();

    println!(
        "| {workload} | {count} | {budget} | {} | {compiling:.1} | {inserting:.1} | {replacing:.1} | {mirroring:.1} \
         | {changes_each:.2} | {bytes_each:.0} | {widening:.1} |",
        mirror.len()
    );
    Ok(())
}
