//! `json` fields, with SQLite's JSON functions as the judge of what a path finds.

use rusqlite::Connection;
use tamis_wire::filter::{DerivedKey, Filter, Param, Params};
use tamis_wire::testing::Generator;
use tamis_wire::{Event, EventBuilder, Value};

use crate::schema;

const SCALARS: [&str; 16] = [
    "0",
    "1",
    "5",
    "-3",
    "2.5",
    "5.0",
    "1e2",
    "9007199254740993",
    "true",
    "false",
    "null",
    r#""red""#,
    r#""5""#,
    r#""a|\"red\"|""#,
    r#""r\u0065d""#,
    r#""é\\""#,
];
/// As a filter has each, and as SQLite does.
const PATHS: [(&str, &str); 7] = [
    ("j", "$"),
    ("j.a", "$.a"),
    ("j[1]", "$[1]"),
    ("j.a.b", "$.a.b"),
    ("j.b[0].a", "$.b[0].a"),
    ("j['c d'][1]", "$.\"c d\"[1]"),
    ("\"j\".b", "$.b"),
];

fn value(make: &mut Generator, depth: u32) -> String {
    let count = make.rng.usize(0..4);
    match make.rng.u32(0..if depth == 0 { 1 } else { 4 }) {
        0 => make.pick(&SCALARS).to_owned(),
        1 => format!("[{}]", Vec::from_iter((0..count).map(|_| value(make, depth - 1))).join(",")),
        _ => {
            let members = (0..=count)
                .map(|_| format!("\"{}\":{}", make.pick(&["a", "b", "c d"]), value(make, depth - 1)));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
    }
}

/// A value of another kind than the one that it is compared with counts as absent.
fn test(make: &mut Generator) -> (String, String) {
    let ((path, at), relation) = (make.pick(&PATHS), make.pick(&["=", "<>", "<", ">="]));
    let of_kind = |kinds: &str| {
        format!("(CASE WHEN json_type(j, '{at}') IN ({kinds}) THEN json_extract(j, '{at}') END)")
    };
    let (number, text) =
        (of_kind("'integer', 'real', 'true', 'false'"), of_kind("'text', 'array', 'object'"));
    let (constant, word) = (
        make.pick(&["1", "5", "2.5", "100", "9007199254740993"]),
        make.pick(&["'red'", "'5'", "'é\\'", "'a'"]),
    );
    let items = format!("(SELECT value FROM json_each(j, '{at}') WHERE value IS NOT NULL)");
    match make.rng.u32(0..11) {
        0 | 1 => (format!("{path} {relation} {constant}"), format!("{number} {relation} {constant}")),
        2 => (format!("{path} = {word}"), format!("{text} = {word}")),
        3 => (format!("{path} IN (5, {constant})"), format!("{number} IN (5, {constant})")),
        4 => (format!("{path} IS NULL"), format!("json_extract(j, '{at}') IS NULL")),
        5 => (format!("{word} IN {path}"), format!("{word} IN {items}")),
        6 => (format!("{constant} NOT IN {path}"), format!("{constant} NOT IN {items}")),
        7 => (format!("upper({path}) LIKE 'R%'"), format!("upper({text}) LIKE 'R%'")),
        8 => (format!("{path} / 2 BETWEEN 1 AND 3"), format!("{number} / 2.0 BETWEEN 1 AND 3")),
        9 => (format!("n IN {path}"), format!("n IN {items}")),
        _ => (
            format!("json_array_length({path}) {relation} 2"),
            format!("json_array_length(j, '{at}') {relation} 2"),
        ),
    }
}

#[test]
fn paths_find_what_sqlite_finds_as_filters_and_as_boxes() {
    let (schema, sqlite, mut passed) = (schema("j json, n i64"), Connection::open_in_memory().unwrap(), 0);
    let mut builder = EventBuilder::new(schema.clone());
    for seed in 0..1_500 {
        let mut make = Generator::new(seed);
        let ((first, second), (joint, not)) =
            ((test(&mut make), test(&mut make)), make.pick(&[("OR", ""), ("AND", "NOT"), ("OR", "NOT")]));
        let [ours, theirs] =
            [(first.0, second.0), (first.1, second.1)].map(|(a, b)| format!("{a} {joint} {not} ({b})"));
        let filter =
            Filter::compile(&schema, &ours, &Params::new()).unwrap_or_else(|error| panic!("{error}"));
        let (form, again) = (
            filter.normalize(),
            Filter::compile(&schema, &filter.describe(&schema), &Params::new()).unwrap(),
        );
        for key in form.keys.iter().filter(|_| !ours.contains("n IN")) {
            assert_eq!(
                DerivedKey::parse(&schema, key.reading(), &key.describe(&schema)).as_ref(),
                Some(key),
                "{ours}"
            );
        }
        let mut query =
            sqlite.prepare(&format!("SELECT coalesce({theirs}, 0) FROM (SELECT ? AS j, 5 AS n)")).unwrap();
        for _ in 0..20 {
            let json = (!make.one_in(20)).then(|| value(&mut make, 3));
            json.iter().for_each(|json| _ = builder.put("j", Value::Json(json)).unwrap());
            let event = builder.put("n", 5).unwrap().finish().unwrap();
            let due: bool = query.query_row([&json], |row| row.get(0)).unwrap();
            assert_eq!(
                [filter.matches(&event), form.matches(&event), again.matches(&event)],
                [due; 3],
                "{ours} on {json:?}"
            );
            passed += u32::from(due);
        }
    }
    assert!((5_000..25_000).contains(&passed), "{passed}");
}

#[test]
fn filters_with_constants_of_their_own_share_derived_keys_and_need_no_residual() {
    let schema = schema("tags json, cart json");
    let [first, second] = [("red", "5"), ("blue", "7.5")].map(|(tag, price)| {
        let params =
            Params::new().with("tag", Param::Untyped(tag.into())).with("price", Param::Untyped(price.into()));
        Filter::compile(&schema, ":tag IN tags AND cart.items[1].price > :price", &params)
            .unwrap()
            .normalize()
    });
    assert_eq!((first.keys.len(), &first.keys), (2, &second.keys));
    assert!(first.terms.iter().all(|term| term.residual.is_none()));
}

#[test]
fn a_field_with_a_dotted_name_goes_before_a_path() {
    let schema = schema("at json, at.x i64");
    let mut builder = EventBuilder::new(schema.clone());
    let event = builder
        .put("at", Value::Json(r#"{"x": 1, "y": 3}"#))
        .unwrap()
        .put("at.x", 2)
        .unwrap()
        .finish()
        .unwrap();
    assert!(
        Filter::compile(&schema, "at.x = 2 AND at['x'] = 1 AND at.y = 3", &Params::new())
            .unwrap()
            .matches(&event)
    );
}

#[test]
fn mistakes_about_paths_are_named() {
    let schema = schema("j json, k json, s string");
    for (filter, words) in [
        ("s[0] = 1", "has no parts"),
        ("j[-1] = 1", "no index follows"),
        ("j.a = k.a", "cannot compare two JSON values"),
        ("'a' IN s", "--nest"),
        ("j.a IN (1, 'a')", "cannot compare"),
        ("j.a > TIMESTAMP '2024-01-01'", "cannot compare"),
    ] {
        let error = Filter::compile(&schema, filter, &Params::new()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_value_that_is_not_json_or_nests_too_deep_is_refused_and_a_good_one_prints_on_one_line() {
    let (json, text) = (schema("j json"), schema("j string"));
    let deep = |levels| "[".repeat(levels) + &"]".repeat(levels);
    for (value, is_good) in [
        (deep(32), true),
        (deep(33), false),
        (deep(100_000), false),
        ("1} {".into(), false),
        (String::new(), false),
    ] {
        let bytes = EventBuilder::new(text.clone())
            .put("j", &value[..])
            .unwrap()
            .finish()
            .unwrap()
            .as_bytes()
            .to_vec();
        assert_eq!(Event::parse(&json, &bytes).is_ok(), is_good);
        assert_eq!(EventBuilder::new(json.clone()).put("j", Value::Json(&value)).is_ok(), is_good);
    }
    let (mut builder, mut printed) = (EventBuilder::new(json), vec![]);
    let event = builder.put("j", Value::Json("[1,\r\n\"a\\n\"]")).unwrap().finish().unwrap();
    tamis_wire::json::write_event(&event, &[], &[], &mut printed);
    assert_eq!(printed, br#"{"j":[1,"a\n"]}"#);
}
