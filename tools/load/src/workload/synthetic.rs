//! The workloads whose fields are numbered: `sparse` and `wide`.

use rand::RngExt;
use tamis_wire::{BuildError, EventBuilder, Field, FieldId, FieldType, Schema, SchemaError};

use super::{Rng, distinct_zipf, on};
use crate::{Condition, Test};

const SPARSE_FIELDS: u32 = 1_000;
const SPARSE_VALUES: i64 = 100;
const WIDE_FIELDS: u16 = 8;
const WIDE_VALUES: i64 = 1_000_000;
const WIDE_INTERVAL: i64 = WIDE_VALUES * 22 / 100;

pub fn sparse_schema() -> Result<Schema, SchemaError> {
    let fields = (0..SPARSE_FIELDS).map(|nth| Field::optional(format!("f{nth}"), FieldType::I32));
    Schema::new("bench.sparse", fields.collect())
}

pub fn sparse_event(rng: &mut Rng, out: &mut EventBuilder) -> Result<(), BuildError> {
    let count = rng.random_range(1..=19);
    for field in sparse_fields(rng, count) {
        out.set(field, rng.random_range(0..SPARSE_VALUES))?;
    }
    Ok(())
}

pub fn sparse_filter(rng: &mut Rng) -> Vec<Condition> {
    let count = rng.random_range(4..=6);
    let tests = [Test::Equals, Test::Equals, Test::Equals, Test::AtMost, Test::AtLeast];
    sparse_fields(rng, count)
        .map(|field| on(field, tests[rng.random_range(0..tests.len())](rng.random_range(0..SPARSE_VALUES))))
        .collect()
}

fn sparse_fields(rng: &mut Rng, count: usize) -> impl Iterator<Item = FieldId> + use<> {
    distinct_zipf(rng, SPARSE_FIELDS, vec![], count).into_iter().map(|rank| FieldId(rank as u16))
}

pub fn wide_schema() -> Result<Schema, SchemaError> {
    let fields = (0..WIDE_FIELDS).map(|nth| Field::required(format!("f{nth}"), FieldType::I32));
    Schema::new("bench.wide", fields.collect())
}

pub fn wide_event(rng: &mut Rng, out: &mut EventBuilder) -> Result<(), BuildError> {
    for field in (0..WIDE_FIELDS).map(FieldId) {
        out.set(field, rng.random_range(0..WIDE_VALUES))?;
    }
    Ok(())
}

pub fn wide_filter(rng: &mut Rng) -> Vec<Condition> {
    let interval = |field| {
        let low = rng.random_range(0..=WIDE_VALUES - WIDE_INTERVAL);
        on(FieldId(field), Test::Between(low, low + WIDE_INTERVAL - 1))
    };
    (0..WIDE_FIELDS).map(interval).collect()
}
