//! The rules of `docs/filters.md`, above all those that SQLite cannot judge.

use tamis_wire::filter::{Filter, Param, Params};
use tamis_wire::testing::compile;
use tamis_wire::{Decimal, EventBuilder, json};

use crate::{sample, schema};

const TRUE: Option<bool> = Some(true);
const FALSE: Option<bool> = Some(false);
const UNKNOWN: Option<bool> = None;

/// Unknown is what neither a filter nor its negation matches.
#[track_caller]
fn assert_with(params: &Params, event: &str, cases: &[(&str, Option<bool>)]) {
    let schema = sample();
    let mut builder = EventBuilder::new(schema.clone());
    let event = json::read_event(event, &mut builder).unwrap();
    for &(text, truth) in cases {
        for (text, expected) in [(text.to_owned(), truth == TRUE), (format!("NOT ({text})"), truth == FALSE)]
        {
            let filter = Filter::compile(&schema, &text, params).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!(filter.matches(&event), expected, "{text}");
            assert_eq!(filter.normalize().matches(&event), expected, "the normal form of {text}");
        }
    }
}

#[track_caller]
fn assert_truths(event: &str, cases: &[(&str, Option<bool>)]) {
    assert_with(&Params::new(), event, cases);
}

#[test]
fn absence_and_nan_are_unknown() {
    let cases = [
        ("size > 1", UNKNOWN),
        ("f = f", UNKNOWN),
        ("f IS NULL", TRUE),
        ("size > 1 OR i = 1", TRUE),
        ("size > 1 AND i = 2", FALSE),
        ("i IN (2, NULL)", UNKNOWN),
        ("i IN (1, NULL)", TRUE),
        ("size IN ()", FALSE),
        ("i / 0 = 0", UNKNOWN),
        ("i % 0.0 = 0", UNKNOWN),
    ];
    assert_truths(r#"{"i": 1, "f": "NaN"}"#, &cases);
}

#[test]
fn integers_and_decimals_compare_exactly_with_any_literal() {
    let event =
        r#"{"i": 9007199254740993, "u": 18446744073709551615, "price": 0.1, "fine": 1e-18, "size": 0}"#;
    let cases = [
        ("i = 9007199254740992", FALSE),
        ("i = 9007199254740993.0", TRUE),
        ("i < 9007199254740993.00000000000000000000000000000000000000001", TRUE),
        ("i > 9007199254740992.99999999999999999999999999999999999999999", TRUE),
        ("i IN (9.007199254740993e15, 1e400)", TRUE),
        ("u = 18446744073709551615", TRUE),
        ("u < 18446744073709551616", TRUE),
        ("u > -1", TRUE),
        ("u < 1e99999999999999999999", TRUE),
        ("size < 1e-400 AND size > -1e-400", TRUE),
        ("price = .1000000000000000000000000000000000000000000000", TRUE),
        ("price = 0.10000000000000001", FALSE),
        ("price <> 0.10005", TRUE),
        ("fine > 0 AND fine < 1.5e-18", TRUE),
        ("fine < 1e30", TRUE),
    ];
    assert_truths(event, &cases);
}

#[test]
fn against_a_float_a_literal_is_the_nearest_float() {
    let cases = [
        ("f = 0.1", TRUE),
        ("f = 0.10000000000000001", TRUE),
        ("f IN (0.1000000000000000055511151231257827, 7)", TRUE),
        ("f = price", TRUE),
        ("geo.lat = 9007199254740993", TRUE),
        ("geo.lat = i", FALSE),
        ("f < 1e400", TRUE),
    ];
    assert_truths(
        r#"{"f": 0.1, "price": 0.1, "geo": {"lat": 9007199254740992}, "i": 9007199254740993}"#,
        &cases,
    );
}

#[test]
fn arithmetic_is_exact_or_unknown() {
    let cases = [
        ("size / 2 = 3", TRUE),
        ("-size / 2 = -3 AND -size % 2 = -1", TRUE),
        ("size / 2.0 = 3.5", TRUE),
        ("price + 0.2 = 0.3", TRUE),
        ("price / 3 * 3 = price", TRUE),
        ("price % 0.03 = 0.01", TRUE),
        ("fine * fine + fine > fine", TRUE),
        ("1 + 2 * 3 - 4 / 2 = 5", TRUE),
        ("i + 1 > 0", UNKNOWN),
        ("-i - 1 < 0", TRUE),
        ("(-i - 1) / -1 > 0", UNKNOWN),
        ("u - 1 > i", TRUE),
        ("u + 1 > 0", UNKNOWN),
        ("size - 8 = -1", TRUE),
        ("f * 10 > 0", UNKNOWN),
        ("f / 0 > 0", UNKNOWN),
    ];
    let event = r#"{"size": 7, "price": 0.1, "fine": 1.000000000000000001, "i": 9223372036854775807,
        "u": 18446744073709551615, "f": 1e308}"#;
    assert_truths(event, &cases);
}

#[test]
fn strings_compare_by_bytes_and_like_counts_characters() {
    let cases = [
        ("symbol = 'l''été_5%'", TRUE),
        ("symbol > 'Z' AND symbol < 'é'", TRUE),
        ("symbol LIKE 'l__t__5_'", TRUE),
        ("symbol LIKE 'L%'", FALSE),
        ("symbol LIKE '%_t_%5%'", TRUE),
        ("symbol LIKE '%\\_5\\%' ESCAPE '\\'", TRUE),
        ("symbol LIKE '%5%%' ESCAPE '%'", FALSE),
        ("symbol LIKE NULL", UNKNOWN),
    ];
    assert_truths(r#"{"symbol": "l'été_5%"}"#, &cases);
}

#[test]
fn a_timestamp_compares_with_a_quoted_date_or_time() {
    let cases = [
        ("at > '2024-05-17' AND at < '2024-05-18'", TRUE),
        ("at = '2024-05-17 09:30:00.000000001'", TRUE),
        ("at = '2024-05-17T11:30:00.000000001+02:00'", TRUE),
        ("at > TIMESTAMP '2024-05-17 09:30'", TRUE),
        ("at BETWEEN '0001-01-01' AND '9999-12-31'", TRUE),
    ];
    assert_truths(r#"{"at": "2024-05-17T09:30:00.000000001Z"}"#, &cases);
}

#[test]
fn names_match_exactly_or_else_in_any_case() {
    assert_truths(
        r#"{"odd name": 1, "in": 2, "open": true}"#,
        &[("\"ODD name\" = 1 aNd \"in\" = 2 and OPEN", TRUE)],
    );
    let twins = schema("px i64, PX string");
    compile(&twins, "px = 1 AND PX = 'a'");
    assert!(Filter::compile(&twins, "Px = 1", &Params::new()).is_err());
}

#[test]
fn parameters_mean_what_literals_mean() {
    let untyped = |text: &str| Param::Untyped(text.to_owned());
    let params = Params::new()
        .with("float", 0.1)
        .with("decimal", Decimal::new(1, 1))
        .with("nan", f64::NAN)
        .with("infinity", f64::INFINITY)
        .with("huge", Param::Int(i128::MIN))
        .with("null", Param::Null)
        .with("noon", Param::Timestamp(43_200_000_000_000))
        .with("seven", untyped("7"))
        .with("yes", untyped("true"))
        .with("day", untyped("1970-01-01"))
        .with("pattern", "7%")
        .with_list("watched", ["IBM", "7"])
        .with_list("none", [0; 0]);
    let cases = [
        ("price = :float AND price = :decimal", TRUE),
        ("price <> :nan", UNKNOWN),
        ("price < :infinity AND price > :huge", TRUE),
        (":null IS NULL OR size = :null", TRUE),
        ("at < :noon AND at = :day", TRUE),
        ("size = :seven AND symbol = :seven AND size - :seven = 0 AND open = :yes", TRUE),
        ("symbol IN :watched AND symbol IN ('x', :watched) AND symbol LIKE :pattern", TRUE),
        ("size IN :none", FALSE),
    ];
    assert_with(
        &params,
        r#"{"price": 0.1, "size": 7, "symbol": "7", "open": true, "at": "1970-01-01"}"#,
        &cases,
    );
}

#[test]
fn an_explanation_gives_each_test_its_outcome() {
    let mut builder = EventBuilder::new(sample());
    let event = json::read_event(r#"{"size": 7}"#, &mut builder).unwrap();
    let verdicts = compile(&sample(), "size > 1 AND NOT (size IN (7, 1) OR open)").explain(&event);
    let verdicts: Vec<_> = verdicts.iter().map(|verdict| (&verdict.condition[..], verdict.result)).collect();
    assert_eq!(
        verdicts,
        [("size > 1", TRUE), ("NOT (size IN (1, 7))", FALSE), ("NOT (open = TRUE)", UNKNOWN)]
    );
}
