//! Tests of types, events and filters, in one binary so that they link once.

mod boxes;
mod codec;
mod events;
mod functions;
mod language;
mod limits;
mod nested;
mod normal_form;
mod places;
mod refusals;
mod revisions;
mod sqlite;
mod text;

use std::sync::Arc;

use tamis_wire::{Field, Schema};

/// A type of optional fields, from `name kind, name kind, …`.
fn schema(fields: &str) -> Arc<Schema> {
    let field = |text: &str| {
        let (name, kind) = text.rsplit_once(' ').unwrap();
        Field::optional(name, kind.parse().unwrap())
    };
    Arc::new(Schema::new("sample", fields.split(", ").map(field).collect()).unwrap())
}

fn sample() -> Arc<Schema> {
    schema(
        "symbol string, price decimal(4), size u32, i i64, u u64, f f64, fine decimal(18), open bool, \
         at timestamp, blob bytes, odd name i32, geo.lat f64, in i32",
    )
}
