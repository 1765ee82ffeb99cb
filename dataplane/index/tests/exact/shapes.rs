//! Families of filters that each call for one structure, and events that lie among them.

use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;
use tamis_wire::{EventBuilder, Field, FieldType, Schema, Value};

use crate::model::Rng;

const SPARSE_FIELDS: u32 = 60;
const WIDE_FIELDS: u32 = 5;

pub fn schema() -> Arc<Schema> {
    let named = [
        ("x", FieldType::I32),
        ("y", FieldType::U32),
        ("big", FieldType::I64),
        ("real", FieldType::F64),
        ("code", FieldType::String),
        ("path", FieldType::String),
    ];
    let named = named.map(|(name, kind)| Field::optional(name, kind));
    let wide = (0..WIDE_FIELDS).map(|nth| Field::required(format!("w{nth}"), FieldType::F64));
    let sparse = (0..SPARSE_FIELDS).map(|nth| Field::optional(format!("s{nth}"), FieldType::I32));
    Arc::new(Schema::new("shapes", named.into_iter().chain(wide).chain(sparse).collect()).unwrap())
}

pub fn event(rng: &mut Rng, builder: &mut EventBuilder) -> Vec<u8> {
    let (code, path) = (code(rng), path(rng));
    let values: [(_, Value<'_>); _] = [
        ("x", rng.random_range(-1000..1000).into()),
        ("y", rng.random_range(0..1000_u32).into()),
        ("big", (big(rng) + rng.random_range(-1..=1)).into()),
        ("real", if rng.random_bool(0.05) { f64::NAN } else { real(rng) }.into()),
        ("code", code.as_str().into()),
        ("path", path.as_str().into()),
    ];
    for (name, value) in values {
        if rng.random_bool(0.9) {
            builder.put(name, value).unwrap();
        }
    }
    for nth in 0..WIDE_FIELDS {
        builder.put(&format!("w{nth}"), rng.random_range(-1.0..1.0)).unwrap();
    }
    for nth in 0..SPARSE_FIELDS {
        if rng.random_bool(0.25) {
            builder.put(&format!("s{nth}"), rng.random_range(0..4)).unwrap();
        }
    }
    builder.finish().unwrap().as_bytes().to_vec()
}

/// Clusters that are far apart, so that narrowed keys tie.
fn big(rng: &mut Rng) -> i64 {
    rng.random_range(-3..=3) * (i64::MAX / 4) + rng.random_range(0..40)
}

fn real(rng: &mut Rng) -> f64 {
    f64::from(rng.random_range(-200..200)) / 8.0
}

/// Both short strings, which are their own keys, and long ones, which are hashed.
fn code(rng: &mut Rng) -> String {
    let number = rng.random_range(0..300);
    format!("{}{number}", ["", "é", "CODE0", "a rather long code "][number % 4])
}

fn path(rng: &mut Rng) -> String {
    let steps = ["north", "south", "a", "ab", "øst", "warehouse"];
    let steps: Vec<_> = (0..rng.random_range(1..6)).map(|_| *steps.choose(rng).unwrap()).collect();
    format!("sensors/plant/{}/{}", steps.join("/"), rng.random_range(0..30))
}

/// Some of a path's characters: from its start, up to its end, or neither.
fn part_of_path(rng: &mut Rng, from_start: bool, to_end: bool) -> String {
    let path: Vec<_> = path(rng).chars().collect();
    let start = if from_start { 0 } else { rng.random_range(10..path.len()) };
    let end = if to_end { path.len() } else { rng.random_range(start.max(14)..=path.len()) };
    path[start..end].iter().collect()
}

fn list(count: usize, member: impl FnMut() -> String) -> String {
    std::iter::repeat_with(member).take(count).collect::<Vec<_>>().join(", ")
}

pub type Shape = fn(&mut Rng) -> String;

pub const ALL: [Shape; 14] = [
    boxes, codes, extremes, thresholds, wide, sparse, affixes, substrings, negations, nulls, lists,
    residuals, derived, blocklists,
];

pub fn boxes(rng: &mut Rng) -> String {
    let (x, y) = (rng.random_range(-1000..1000), rng.random_range(0..1000));
    let width = if rng.random_bool(0.05) { 700 } else { rng.random_range(0..40) };
    format!("x BETWEEN {x} AND {} AND y BETWEEN {y} AND {}", x + width, y + rng.random_range(0..90))
}

pub fn codes(rng: &mut Rng) -> String {
    let codes = list(rng.random_range(1..4), || format!("'{}'", code(rng)));
    format!("code IN ({codes}) AND x >= {}", rng.random_range(-1000..1000))
}

pub fn extremes(rng: &mut Rng) -> String {
    let (big, real) = (big(rng), real(rng));
    format!(
        "big BETWEEN {big} AND {} AND real > {real} AND real <= {}",
        big + rng.random_range(0..3),
        real + 9.0
    )
}

pub fn thresholds(rng: &mut Rng) -> String {
    let sign = ["<", ">="].choose(rng).unwrap();
    format!("x {sign} {} AND y > {}", rng.random_range(-1000..1000), rng.random_range(0..1000))
}

pub fn wide(rng: &mut Rng) -> String {
    let interval = |nth| {
        let low = rng.random_range(-1.0..0.4);
        format!("w{nth} BETWEEN {low:.3} AND {:.3}", low + 0.6)
    };
    (0..WIDE_FIELDS).map(interval).collect::<Vec<_>>().join(" AND ")
}

pub fn sparse(rng: &mut Rng) -> String {
    let condition = |_| {
        let sign = ["=", "<=", ">="].choose(rng).unwrap();
        format!("s{} {sign} {}", rng.random_range(0..SPARSE_FIELDS), rng.random_range(0..4))
    };
    (0..3).map(condition).collect::<Vec<_>>().join(" AND ")
}

pub fn affixes(rng: &mut Rng) -> String {
    match rng.random_range(0..8) {
        0 => format!("code >= '{}' AND code < '{}'", code(rng), code(rng)),
        1 => format!("code LIKE '{}%'", code(rng)),
        2 => format!("code LIKE '%{}'", code(rng)),
        3..6 => format!("path LIKE '{}%'", part_of_path(rng, true, false)),
        _ => format!("path LIKE '%{}'", part_of_path(rng, false, true)),
    }
}

pub fn substrings(rng: &mut Rng) -> String {
    format!("path LIKE '%{}%'", part_of_path(rng, false, false))
}

pub fn negations(rng: &mut Rng) -> String {
    match rng.random_range(0..3) {
        0 => format!("big <> {} AND code <> '{}'", big(rng), code(rng)),
        1 => format!("big NOT IN ({}) AND x IS NOT NULL", list(200, || big(rng).to_string())),
        _ => format!("code NOT IN ({}) AND x IS NOT NULL", list(6, || format!("'{}'", code(rng)))),
    }
}

/// Nothing but `NOT IN`. The lists have much in common, so that some values are on all of an interface's.
pub fn blocklists(rng: &mut Rng) -> String {
    let share = *[0.02, 0.9, 0.999].choose(rng).unwrap();
    let (field, all): (_, Vec<_>) = match rng.random_range(0..3) {
        0 => ("y", (0..200).map(|y| y.to_string()).collect()),
        1 => ("s50", (0..3).map(|value| value.to_string()).collect()),
        _ => (
            "code",
            (0..40)
                .map(|n| format!("'{}{}'", ["", "a rather long code "][n % 2], 4 * n + 3 * (n % 2)))
                .collect(),
        ),
    };
    let members: Vec<_> = all.into_iter().filter(|_| rng.random_bool(share)).collect();
    format!("{field} NOT IN ({})", members.join(", "))
}

/// A few expressions, each with many constants.
pub fn derived(rng: &mut Rng) -> String {
    let (k, product) =
        (rng.random_range(-1000..1000), rng.random_range(-1000..1000) * rng.random_range(0..1000));
    match rng.random_range(0..8) {
        0 | 1 => format!("x * y BETWEEN {product} AND {}", product + 3000),
        2 => format!("x > y - {k} AND x < y - {}", k - 20),
        3 => format!("w0 >= w1 + {}", f64::from(k) / 400.0),
        4 => format!(
            "upper(code) IN ('{}', '{}')",
            code(rng).to_ascii_uppercase(),
            code(rng).to_ascii_uppercase()
        ),
        5 => format!("path ILIKE '{}%'", part_of_path(rng, true, false)),
        6 => format!("upper(path) LIKE '%{}%'", part_of_path(rng, false, false).to_ascii_uppercase()),
        _ => format!("(x - {k}) * (x - {k}) + (y - 500) * (y - 500) < 90 * 90 AND s1 + s2 <> s3"),
    }
}

pub fn nulls(rng: &mut Rng) -> String {
    let y = rng.random_range(0..1000);
    match rng.random_range(0..4) {
        0 => format!("real IS NULL AND y BETWEEN {y} AND {}", y + 50),
        1 => format!("(y IS NULL OR y = {y}) AND code IS NOT NULL"),
        2 => format!("(code IS NULL OR code = '{}') AND y < {y}", code(rng)),
        _ => format!("x IS NULL OR path IS NULL AND y = {y}"),
    }
}

/// Now and then a list so long that it enters and leaves the tree in steps.
pub fn lists(rng: &mut Rng) -> String {
    let count = if rng.random_bool(0.03) { 200 } else { 5 };
    let xs = list(count, || rng.random_range(-1000..1000).to_string());
    format!("x IN ({xs}) AND s0 IN ({})", list(3, || rng.random_range(0..4).to_string()))
}

pub fn residuals(rng: &mut Rng) -> String {
    format!("{} IN ((x + y) % 997, x % 997)", rng.random_range(0..997))
}
