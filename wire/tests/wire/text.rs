use tamis_wire::testing::Generator;
use tamis_wire::text::{self, Plain};
use tamis_wire::{Event, EventBuilder, FieldType, Value, json};

use crate::schema;

#[test]
fn values_survive_text_and_events_survive_json() {
    for seed in 0..2000 {
        let mut make = Generator::new(seed);
        let schema = make.schema();
        let bytes = make.event(&schema);
        let event = Event::trusted(&schema, &bytes);
        let mut has_nan = false;
        for (kind, value) in schema.iter().filter_map(|(id, field)| Some((field.kind, event.get(id)?))) {
            let (written, mut scratch) = (Plain(value).to_string(), vec![]);
            assert_eq!(
                format!("{:?}", text::parse(kind, &written, &mut scratch).unwrap()),
                format!("{value:?}")
            );
            has_nan |= matches!(value, Value::Float(float) if float.is_nan());
        }
        if !has_nan {
            let mut line = vec![];
            json::write_event(&event, &[("_type", "\"generated\"")], &[("_matched", "[1,2]")], &mut line);
            let mut builder = EventBuilder::new(schema.clone());
            assert_eq!(
                json::read_event(str::from_utf8(&line).unwrap(), &mut builder).unwrap().as_bytes(),
                bytes
            );
        }
    }
}

#[test]
fn numbers_are_read_exactly_or_refused() {
    for (kind, written, expected) in [
        (FieldType::I32, " +12.0 ", "12"),
        (FieldType::U64, "1.8446744073709551615e19", "18446744073709551615"),
        (FieldType::Decimal(2), "-.5", "-0.50"),
        (FieldType::Decimal(18), "1.50000000000000000000000000000000000000000", "1.500000000000000000"),
        (FieldType::Decimal(2), "0.125", "\"0.125\" has too many digits after the point"),
        (FieldType::Decimal(2), "1e-400", "\"1e-400\" has too many digits after the point"),
        (FieldType::Decimal(2), "1e17", "\"1e17\" is out of range"),
        (FieldType::I64, "1.5", "\"1.5\" is not a whole number"),
        (FieldType::I64, "1e400", "\"1e400\" is out of range"),
        (FieldType::U32, "-1", "\"-1\" is out of range"),
        (FieldType::I64, ".", "\".\" is not a number"),
        (FieldType::I64, "1e", "\"1e\" is not a number"),
        (FieldType::Timestamp, "2300-01-01", "\"2300-01-01\" is outside the years 1677 to 2262"),
    ] {
        let outcome = text::parse(kind, written, &mut vec![])
            .map_or_else(|error| error.to_string(), |value| Plain(value).to_string());
        assert_eq!(outcome, expected);
    }
}

#[test]
fn json_has_every_field_with_dotted_names_for_inner_objects() {
    let mut builder =
        EventBuilder::new(schema("a.b decimal(2), at timestamp, raw bytes, tags string, f f64, n i32"));
    let object = r#"{"a": {"b": 92233720368547758.07}, "at": "2024-05-17 11:30+02", "raw": "/wA=", "tags": [1], "f": "NaN"}"#;
    let mut line = vec![];
    json::write_event(
        &json::read_event(object, &mut builder).unwrap(),
        &[],
        &[("_matched", "[1]")],
        &mut line,
    );
    let expected = r#"{"a.b":92233720368547758.07,"at":"2024-05-17T09:30:00Z","raw":"/wA=","tags":"[1]","f":null,"n":null,"_matched":[1]}"#;
    assert_eq!(str::from_utf8(&line).unwrap(), expected);
}

#[test]
fn bad_json_is_refused_with_its_cause() {
    let mut builder = EventBuilder::new(schema("n i32"));
    let deep = format!("{}1{}", "{\"n\":".repeat(10_000), "}".repeat(10_000));
    for (object, cause) in [
        ("[1]", "expected an object"),
        ("{\"n\": 1", "column 7"),
        ("{\"m\": 1}", "no field `m`"),
        ("{\"n\": 1.5}", "cannot hold \"1.5\", which is not a whole number"),
        (&deep, "nest more than"),
    ] {
        let error = json::read_event(object, &mut builder).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
