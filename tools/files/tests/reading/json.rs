//! JSON Lines and arrays.

use crate::{declared, inferred};

const CLEAN: &str = "{\"a\": 1, \"b\": \"é\"}\n{\"a\": 2, \"b\": null}\n";

#[test]
fn every_way_of_saving_json_gives_the_same_events() {
    let array = format!("[{}]", CLEAN.trim_end().replace('\n', ","));
    let variants = [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ""),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('é', "\\u00e9"),
        CLEAN.replace(", \"b\": null", ""),
        format!("\u{feff}{CLEAN}"),
        format!("// exported by hand\n{CLEAN}"),
        format!("```json\n{CLEAN}```\n"),
        array.replace(',', ",\n    ").replace('{', "\n  {\n"),
        array.replace(']', ",]"),
        array,
    ];
    for variant in variants {
        assert_eq!(inferred(&variant).events(), [r#"{"a":1,"b":"é"}"#, r#"{"a":2,"b":null}"#], "{variant:?}");
    }
}

#[test]
fn nested_objects_become_dotted_names_and_lists_become_text() {
    let outcome =
        inferred("{\"at\":null,\"tags\":[ 1, \"a \\\" b\" ]}\n{\"at\":{\"x\":1,\"y\":{\"z\":true}}}");
    assert_eq!(outcome.warns_of(&["`tags`", "lists"]).fields, "tags string, at.x i64, at.y.z bool");
    assert_eq!(outcome.events()[0], r#"{"tags":"[1,\"a \\\" b\"]","at.x":null,"at.y.z":null}"#);
}

#[test]
fn quotes_make_text_except_of_dates() {
    let outcome =
        inferred(r#"{"n":"12","t":"true","at":"2024-05-17","e":"","big":9007199254740993,"f":1.234}"#);
    assert_eq!(outcome.fields, "n string, t string, at timestamp, e string, big i64, f f64");
    assert_eq!(
        outcome.warns_of(&["`n`", "in quotes"]).events(),
        [r#"{"n":"12","t":"true","at":"2024-05-17T00:00:00Z","e":"","big":9007199254740993,"f":1.234}"#]
    );
    assert_eq!(declared("n u32", r#"{"n":"12"}"#).events(), [r#"{"n":12}"#]);
}

#[test]
fn bad_json_is_named_by_line_and_column() {
    let cases = [
        (r#"{"a": "x"}"#, "line 3, column 8 (`a`): \"x\" is not a number"),
        (r#"{"b": "x"}"#, "line 3: field `a` (i64) needs a value"),
        (r#"{"a": NaN}"#, "line 3, column 7: this is not JSON (expected value): JSON has no NaN"),
        (r#"{"a": 1,}"#, "remove the comma"),
        (r#"{'a': 1}"#, "double quotes"),
        (r#"{"a": 1, "a": 2}"#, "line 3, column 1: the object has \"a\" twice"),
        (r#"{"a": 1"#, "line 3, column 1: this JSON object is never closed"),
        (r#"{"a": 1, "b": "cu"#, "line 3, column 1: this JSON object is never closed"),
        ("oops", "line 3, column 1: an event is a JSON object"),
    ];
    for (line, message) in cases {
        let outcome = declared("a i64, b string?", format!("{CLEAN}{line}\n{CLEAN}"));
        assert_eq!(outcome.fails_with(&[message]).events.len(), 2);
    }
    inferred("[{\"a\":1},\n").fails_with(&["line 1, column 1", "never closed"]);
    inferred("[1, 2]").fails_with(&["line 1, column 2", "JSON object"]);
    inferred(format!("{}1{}", "{\"a\":".repeat(10_000), "}".repeat(10_000))).fails_with(&["line 1", "deep"]);
}
