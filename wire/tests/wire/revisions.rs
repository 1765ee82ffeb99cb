//! Types that are revised, and the events of their earlier definitions.

use std::sync::Arc;

use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::{Filter, Params};
use tamis_wire::json::{read_event, write_event};
use tamis_wire::testing::Generator;
use tamis_wire::{Event, EventBuilder, Field, FieldType, Growth, Schema, Value};

use crate::schema;

fn replaced(held: &Schema, wanted: &Schema) -> Arc<Schema> {
    held.replaced(wanted, &[], false).unwrap().0
}

fn event(schema: &Arc<Schema>, json: &str) -> Vec<u8> {
    read_event(json, &mut EventBuilder::new(schema.clone())).unwrap().as_bytes().to_vec()
}

fn printed(schema: &Schema, bytes: &[u8]) -> String {
    let mut json = vec![];
    write_event(&Event::parse(schema, bytes).unwrap(), &[], &[], &mut json);
    String::from_utf8(json).unwrap()
}

fn over_the_wire(schema: &Schema) -> Arc<Schema> {
    let mut bytes = vec![];
    schema.put(&mut bytes);
    Reader::new(&bytes).get().unwrap()
}

#[test]
fn an_old_event_reads_as_one_of_the_newest_definition() {
    let first = schema("id i32, t i64, gone bool, name string, zip i64");
    let (second, changes) =
        first.replaced(&schema("id i64, temp f64, name string, zip string, new bool"), &[], false).unwrap();
    assert_eq!(
        changes.iter().map(|it| it.split(' ').next().unwrap()).collect::<Vec<_>>().join(" "),
        "widened renamed widened dropped changed added"
    );
    let second = over_the_wire(&second).by_fields(None);
    let old = event(&first, r#"{"id":1,"t":25,"gone":true,"name":"a","zip":7}"#);
    assert_eq!(printed(&second, &old), r#"{"id":1,"temp":25.0,"name":"a","zip":7,"new":null}"#);
    // Nothing is rounded on the way.
    assert!(printed(&second, &event(&first, r#"{"t":9007199254740993}"#)).contains(":9007199254740993,"));
    let third =
        replaced(&second, &schema("id i64, temp json, name string, zip string, new bool")).by_fields(None);
    let newer = event(&second, r#"{"temp":24.6}"#);
    let warm = Filter::compile(&third, "temp > 20", &Params::new()).unwrap();
    assert!([&old, &newer].iter().all(|bytes| warm.matches(&Event::parse(&third, bytes).unwrap())));
    let error =
        Filter::compile(&third.clone().by_columns(), "t > 20", &Params::new()).unwrap_err().to_string();
    assert!(error.contains("renamed to `temp`"), "{error}");
    assert_eq!(second.outgrown_field(&first).map(|(old, _)| &old.name[..]), Some("zip"));
    assert_eq!(third.outgrown_field(&second), None);
}

#[test]
fn a_field_that_is_no_longer_required_can_be_absent_in_either_layout() {
    for others in [0, 40] {
        let fields = |new: fn(&'static str, FieldType) -> Field| {
            let others = (0..others).map(|nth| Field::optional(format!("f{nth}"), FieldType::I64));
            Schema::new("t", [new("n", FieldType::I64)].into_iter().chain(others).collect()).unwrap()
        };
        let (first, mut builder) = (Arc::new(fields(Field::required)), None);
        let second = replaced(&first, &fields(Field::optional));
        let bytes = builder.insert(EventBuilder::new(second.clone())).finish().unwrap().as_bytes();
        assert_eq!(Event::parse(&second.clone().by_columns(), bytes).unwrap().field("n"), None);
        assert_eq!(
            Event::parse(&second, &event(&first, r#"{"n":0}"#)).unwrap().field("n"),
            Some(Value::Int(0))
        );
    }
}

#[test]
fn fields_keep_their_ids_for_a_client_that_has_known_the_type() {
    let first = schema("a i64, b string, c i64");
    let second = over_the_wire(&replaced(&first, &schema("a f64, c i64")));
    let names =
        |schema: Arc<Schema>| Vec::from_iter(schema.fields().iter().map(|it| it.name.clone())).join(" ");
    assert_eq!(
        [None, Some(&*first)].map(|earlier| names(second.clone().by_fields(earlier))),
        ["a c", "a b c"]
    );
}

#[test]
fn definitions_that_went_different_ways_conflict_and_an_operators_wins() {
    let first = schema("a i64, b i64");
    let (widened, renamed) = (
        first.widened(first.find("a").unwrap(), FieldType::F64).unwrap(),
        replaced(&first, &schema("a i64, c i64")),
    );
    assert_eq!(
        [first.reconcile(&widened), widened.reconcile(&first)],
        [Ok(Growth::Grown), Ok(Growth::Known)]
    );
    assert!(
        widened.reconcile(&renamed).is_err() && renamed.supersedes(&widened) && !widened.supersedes(&renamed)
    );
    assert!(
        renamed.reconcile(&schema("a i64, b i64, c i64")).is_err()
            && renamed.reconcile(&schema("a i64, b i64, d i64")).is_ok()
    );
    assert!(!widened.needs_operator(Some(&first)) && renamed.needs_operator(Some(&first)));
    assert!(
        widened.supersedes(&schema("a f64, b i64")) && !widened.supersedes(&schema("a f64, b i64, c i64"))
    );
    let afresh = first.discarded_for(&first).unwrap();
    assert!(
        renamed.discarded_for(&first).unwrap().supersedes(&renamed)
            && afresh.discarded_for(&first).unwrap().reconcile(&afresh).is_err()
    );
    assert_eq!(serde_json::from_str::<Schema>(&serde_json::to_string(&*renamed).unwrap()).unwrap(), *renamed);
}

#[test]
fn a_key_can_be_renamed_and_expire_otherwise_and_nothing_else() {
    let keyed = |fields, key, seconds: Option<u64>| {
        Schema::clone(&schema(fields)).with_key([key], seconds.map(std::time::Duration::from_secs)).unwrap()
    };
    let first = keyed("x i32, id i32", "id", None);
    let second = replaced(&first, &keyed("x i64, name i32", "name", Some(5)));
    assert_eq!((second.key_names(), first.merged(&second).expiry()), (vec!["name"], second.expiry()));
    for wanted in
        [keyed("x i32, id i64", "id", None), keyed("x i32, id i32", "x", None), keyed("x i32", "x", None)]
    {
        assert!(first.replaced(&wanted, &[], false).unwrap_err().to_string().contains("key"));
    }
}

/// Each field is widened or not at random. An old event must then be to every filter what its values are in a new one.
#[test]
fn filters_and_boxes_treat_an_inherited_value_as_one_that_was_published_anew() {
    let mut compared = 0;
    for seed in 0..1_500 {
        let mut make = Generator::new(seed);
        let first = make.schema();
        let mut later = first.clone();
        for _ in 0..3 {
            let (id, field) = later.iter().nth(make.rng.usize(..later.fields().len())).unwrap();
            let kind = make.pick(&[
                FieldType::I64,
                FieldType::U64,
                FieldType::F64,
                FieldType::Decimal(6),
                FieldType::Bytes,
            ]);
            later = if field.kind.widens_to(kind) { later.widened(id, kind).unwrap() } else { later };
        }
        let (by_columns, text) = (over_the_wire(&later), make.filter(&later));
        let [plain, routed] =
            [&later, &by_columns].map(|schema| Filter::compile(schema, &text, &Params::new()).unwrap());
        let (form, mut builder) = (routed.normalize(), EventBuilder::new(later.clone()));
        for _ in 0..10 {
            let bytes = make.event(&first);
            let (old, as_routed) =
                (Event::parse(&later, &bytes).unwrap(), Event::parse(&by_columns, &bytes).unwrap());
            builder.clear();
            later
                .iter()
                .filter_map(|(id, _)| Some((id, old.typed(id)?)))
                .for_each(|(id, value)| _ = builder.set(id, value).unwrap());
            // A required number may be too large for its decimal.
            let Ok(anew) = builder.finish() else { continue };
            let due = plain.matches(&Event::parse(&later, anew.as_bytes()).unwrap());
            let anew = Event::parse(&by_columns, anew.as_bytes()).unwrap();
            assert_eq!(
                [
                    plain.matches(&old),
                    routed.matches(&as_routed),
                    form.matches(&as_routed),
                    form.matches(&anew)
                ],
                [due; 4],
                "{seed}: {text}"
            );
            compared += usize::from(later.revision() > 0);
        }
    }
    assert!(compared > 5_000, "{compared}");
}

#[test]
fn a_late_field_counts_as_absent_and_is_warned_of() {
    let (schema, late) = (schema("a i64"), Params::new().with_late_fields());
    let bytes = event(&schema, r#"{"a":1}"#);
    for (text, due) in [
        ("b > 1", false),
        ("NOT b > 1", false),
        ("b IS NULL", true),
        ("a = 1 OR b.c[0] LIKE 'x%'", true),
        ("1 IN b", false),
        ("coalesce(b, a) = 1", true),
    ] {
        assert_eq!(
            Filter::compile(&schema, text, &late).unwrap().matches(&Event::parse(&schema, &bytes).unwrap()),
            due,
            "{text}"
        );
        let warnings = tamis_wire::filter::warnings(Some(&schema), text, &late);
        assert!(warnings.len() == 1 && warnings[0].to_string().contains("has no field `b"), "{warnings:?}");
    }
}
