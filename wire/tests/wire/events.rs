use tamis_wire::testing::{Generator, build};
use tamis_wire::{BuildError, Decimal, Event, EventBuilder, Field, FieldType, Growth, Schema, Value, key};

use crate::sample;

fn is_sparse(bytes: &[u8]) -> bool {
    bytes[1] & 0x80 != 0
}

/// Compares as text, in which NaN equals itself and the two zeros differ.
fn assert_holds(event: &Event<'_>, values: &[Option<Value<'_>>]) {
    for (id, _) in event.schema().iter() {
        let expected = values.get(id.index()).copied().flatten();
        assert_eq!(format!("{:?}", event.get(id)), format!("{expected:?}"));
    }
    let present = (0..values.len()).filter(|&at| values[at].is_some());
    assert!(event.present().map(|id| id.index()).eq(present));
}

#[test]
fn events_hold_their_values_in_both_layouts_and_as_the_type_grows() {
    let mut sparse = 0;
    for seed in 0..300 {
        let mut make = Generator::new(seed);
        let count = make.pick(&[0, 1, 3, 8, 70, 200]);
        let schema = make.schema_of(count);
        let grown = make.grown(&schema);
        let mut builder = EventBuilder::new(schema.clone());
        for _ in 0..10 {
            let values = make.values(&schema);
            let mut given: Vec<_> =
                schema.iter().zip(&values).filter_map(|((id, _), value)| Some((id, (*value)?))).collect();
            make.rng.shuffle(&mut given);
            for (id, value) in given {
                builder.set(id, value).unwrap();
            }
            let bytes = builder.finish().unwrap().as_bytes();
            sparse += u32::from(is_sparse(bytes));
            assert_holds(&Event::parse(&schema, bytes).unwrap(), &values);
            assert_holds(&Event::parse(&grown, bytes).unwrap(), &values);
        }
    }
    assert!((300..2700).contains(&sparse), "{sparse} of 3000 events were sparse");
}

#[test]
fn damaged_events_are_refused_or_read_consistently() {
    let mut refused = 0;
    for seed in 0..5000 {
        let mut make = Generator::new(seed);
        let count = make.pick(&[1, 4, 40]);
        let schema = make.schema_of(count);
        let mut bytes = make.event(&schema);
        let at = make.rng.usize(..bytes.len());
        match make.rng.u32(..4) {
            0 => bytes.truncate(at),
            1 => make.rng.fill(&mut bytes[at..]),
            _ => bytes[at] = make.pick(&[0, 1, 2, 0x7F, 0x80, 0xFF]),
        }
        let unchecked = Event::trusted(&schema, &bytes);
        let readable = unchecked.present().filter(|&id| unchecked.get(id).is_some()).count();
        let comparable = schema
            .iter()
            .filter(|&(id, _)| unchecked.key(id).is_some() || unchecked.text(id).is_some())
            .count();
        let Ok(event) = Event::parse(&schema, &bytes) else {
            refused += 1;
            continue;
        };
        assert!(event.present().count() == readable && comparable <= readable);
        assert!(schema.iter().all(|(id, field)| field.optional || event.get(id).is_some()));
    }
    assert!(refused > 1000);
}

#[test]
fn keys_keep_the_order_of_values() {
    let mut make = Generator::new(1);
    for _ in 0..2000 {
        let schema = make.schema_of(1);
        let (id, field) = schema.iter().next().unwrap();
        let [a, b] = [(); 2].map(|()| make.value(field.kind));
        let key_of = |value| Event::trusted(&schema, &build(&schema, &[Some(value)])).key(id);
        let order = match (a, b) {
            (Value::Bool(a), Value::Bool(b)) => a.partial_cmp(&b),
            (Value::Int(a), Value::Int(b)) | (Value::Timestamp(a), Value::Timestamp(b)) => a.partial_cmp(&b),
            (Value::UInt(a), Value::UInt(b)) => a.partial_cmp(&b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(&b),
            (Value::Decimal(a), Value::Decimal(b)) => a.units.partial_cmp(&b.units),
            _ => None,
        };
        assert_eq!(key_of(a).zip(key_of(b)).map(|(a, b)| a.cmp(&b)), order, "{a:?} and {b:?}");
        assert!(key_of(a).is_none_or(|key| key::to_value(field.kind, key) == Some(a)));
    }
}

#[test]
fn the_builder_refuses_what_a_field_cannot_hold_exactly() {
    let mut builder = EventBuilder::new(sample());
    let misfits: [(_, Value<'_>); 6] = [
        ("size", (-1).into()),
        ("i", u64::MAX.into()),
        ("price", Decimal::new(1, 5).into()),
        ("price", 0.5.into()),
        ("f", i64::MAX.into()),
        ("symbol", 1.into()),
    ];
    for (name, value) in misfits {
        assert!(matches!(builder.put(name, value), Err(BuildError::Misfit { .. })), "{name} took {value:?}");
    }
    let strict = Schema::new("strict", vec![Field::required("n", FieldType::I32)]).unwrap();
    assert!(matches!(EventBuilder::new(strict).finish(), Err(BuildError::Missing(_))));
}

#[test]
fn a_type_only_grows_by_optional_fields() {
    for seed in 0..200 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let grown = make.grown(&schema);
        assert_eq!(schema.reconcile(&grown), Ok(Growth::Grown));
        assert_eq!(grown.reconcile(&schema), Ok(Growth::Known));

        let mut fields = grown.fields().to_vec();
        let at = make.rng.usize(..fields.len());
        fields[at].optional ^= true;
        let conflict = schema.reconcile(&Schema::new(schema.name(), fields).unwrap()).unwrap_err();
        assert!(conflict.to_string().contains(&format!("`f{at}`")), "{conflict}");
    }
}
