//! Types, and events as bytes and as JSON. What is accepted must survive being written and read again.

#![no_main]

use std::sync::Arc;

use tamis_fuzz::{joined, pieces};
use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::testing::{self, Generator};
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value, json};

tamis_fuzz::target!(check, seeds);

const BINARY: u8 = 0;
const JSON: u8 = 1;
/// For the events that follow.
const FILTER: u8 = 2;

fn check(input: &[u8]) {
    let mut pieces = pieces(input);
    let Some(Ok(schema)) = pieces.next().map(|(_, bytes)| Reader::new(bytes).get::<Arc<Schema>>()) else {
        return;
    };
    if schema.revision() > 0 || !schema.suits_release_1() {
        let pieces = Vec::from_iter(pieces);
        std::hint::black_box(schema.for_release_1());
        return [schema.clone().by_fields(None), schema].iter().for_each(|it| check_changed(it, &pieces));
    }
    let mut builder = EventBuilder::new(schema.clone());
    for (form, bytes) in pieces {
        if form == BINARY {
            // A client views events without checking them.
            let unchecked = Event::trusted(&schema, bytes);
            std::hint::black_box((values(unchecked), unchecked.present().count()));
            Event::parse(&schema, bytes).into_iter().for_each(|event| check_event(&schema, event));
        } else if let Ok(Ok(event)) = str::from_utf8(bytes).map(|text| json::read_event(text, &mut builder)) {
            check_event(&schema, Event::parse(&schema, event.as_bytes()).unwrap());
        }
    }
}

/// An inherited value need not fit its field, and JSON need not keep its spacing, so less can be said of these.
fn check_changed(schema: &Arc<Schema>, pieces: &[(u8, &[u8])]) {
    let (mut builder, mut filters) = (EventBuilder::new(schema.clone()), vec![]);
    for &(form, bytes) in pieces {
        let text = str::from_utf8(bytes).unwrap_or_default();
        let event = match form {
            BINARY => Event::parse(schema, bytes).ok(),
            JSON => json::read_event(text, &mut builder).ok(),
            _ => {
                filters.extend(Filter::compile(schema, text, &Params::new()));
                continue;
            }
        };
        std::hint::black_box(values(Event::trusted(schema, bytes)));
        let Some(event) = event else { continue };
        json::for_each_member(&to_json(event), &|_| true, &mut |_, _| Ok(())).unwrap();
        filters
            .iter()
            .for_each(|it| assert_eq!(it.normalize().matches(&event), it.matches(&event), "{it:?}"));
    }
}

fn check_event(schema: &Arc<Schema>, event: Event<'_>) {
    for (id, field) in schema.iter() {
        assert!(field.optional || event.get(id).is_some());
        assert_eq!(event.get(id).is_some(), event.present().any(|present| present == id));
    }
    let rebuilt = testing::build(schema, &Vec::from_iter(schema.iter().map(|(id, _)| event.get(id))));
    assert_eq!(values(Event::parse(schema, &rebuilt).unwrap()), values(event));
    // JSON has no NaN, so it is written as an absent value, which a required field cannot take back.
    if schema.iter().all(|(id, _)| !event.get(id).is_some_and(is_nan)) {
        let mut builder = EventBuilder::new(schema.clone());
        assert_eq!(values(json::read_event(&to_json(event), &mut builder).unwrap()), values(event));
    }
}

fn is_nan(value: Value<'_>) -> bool {
    matches!(value, Value::Float(float) if float.is_nan())
}

fn values(event: Event<'_>) -> Vec<Option<Value<'_>>> {
    event.schema().iter().map(|(id, _)| event.get(id).filter(|&value| !is_nan(value))).collect()
}

fn to_json(event: Event<'_>) -> String {
    let mut text = vec![];
    json::write_event(&event, &[], &[], &mut text);
    String::from_utf8(text).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |seed: u64| {
        let (mut make, mut definition) = (Generator::new(seed), vec![]);
        let schema = make.schema_of(1 + seed as usize);
        schema.put(&mut definition);
        let event = make.event(&schema);
        let text = to_json(Event::trusted(&schema, &event));
        joined([(0, definition), (BINARY, event), (JSON, text.into())])
    };
    (0..24).map(seed).chain([changed_seed()]).collect()
}

fn changed_seed() -> Vec<u8> {
    let of = |fields: [(&str, FieldType); 3]| {
        Arc::new(Schema::new("t", fields.map(|(name, kind)| Field::optional(name, kind)).into()).unwrap())
    };
    let first = of([("a", FieldType::I64), ("s", FieldType::String), ("j", FieldType::Json)]);
    let wanted = of([("b", FieldType::F64), ("s", FieldType::Json), ("j", FieldType::Json)]);
    let (text, mut definition) = (r#"{"s": "x", "j": {"k": [1, "y|", {"z": 2.5}]}}"#, vec![]);
    first.replaced(&wanted, &[], false).unwrap().0.put(&mut definition);
    let old = json::read_event(text, &mut EventBuilder::new(first)).unwrap().as_bytes().to_vec();
    let filter =
        "b > 1 OR 'y|' IN j.k AND j.k[2]['z'] * 2 = 5 OR s IN ('x', 'y') OR json_array_length(j.k) = 0";
    joined([(0, definition), (FILTER, filter.into()), (BINARY, old), (JSON, text.into())])
}
