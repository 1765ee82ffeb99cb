//! The types that files are given.

use tamis_files::infer;

use crate::{Warnings, declared, inferred, options, source};

fn kind(cells: &[&str]) -> String {
    let outcome = inferred(format!("v\n{}\n", cells.join("\n")));
    assert_eq!(outcome.events().len(), cells.len());
    outcome.fields[2..].to_owned()
}

#[test]
fn a_column_gets_the_widest_field_of_its_kind() {
    assert_eq!(kind(&["1", "-2"]), "i64");
    assert_eq!(kind(&["1", "2.0"]), "f64");
    assert_eq!(kind(&["1e300", "1e-300"]), "f64");
    assert_eq!(kind(&["0.10000000000000001", "NaN"]), "f64");
    assert_eq!(kind(&["TRUE", "false"]), "bool");
    assert_eq!(kind(&["yes", "no"]), "string");
    assert_eq!(kind(&["2024-05-17"]), "timestamp");
}

#[test]
fn codes_stay_text() {
    for code in ["007", "+447700900123", "555 123 456", "12345e67"] {
        assert_eq!(inferred(format!("v\n12\n{code}\n")).events()[1], format!(r#"{{"v":"{code}"}}"#));
    }
}

#[test]
fn long_numbers_stay_exact() {
    let cases = [
        (&["9007199254740993", "-9223372036854775808"][..], "i64"),
        (&["18446744073709551615", "1"], "u64"),
        (&["9007199254740993.5", "0.5"], "decimal(1)"),
        (&["18446744073709551615", "-1"], "string"),
        (&["12e345"], "string"),
        (&["18446744073709551615", "0.5"], "string"),
        (&["123456789012345678901234567890123456789012"], "string"),
    ];
    for (cells, expected) in cases {
        assert_eq!(kind(cells), expected);
        assert!(inferred(format!("v\n{}\n", cells.join("\n"))).events()[0].contains(cells[0]));
    }
    assert_eq!(inferred("v\n9007199254740993\n0.5\n").events()[0], r#"{"v":9007199254740993.0}"#);
    declared("v f64", "v\n9007199254740993\n").fails_with(&["more digits than an f64"]);
}

#[test]
fn the_last_row_counts_as_much_as_the_first() {
    let file = format!("a,b,c\n{}1.5,x,3\n", "1,2,\n".repeat(20_000));
    let outcome = inferred(file);
    assert_eq!((&outcome.fields[..], outcome.events().len()), ("a f64, b string, c i64", 20_001));
    outcome.warns_of(&["line 20002, column 2 (`b`)", "\"x\" is not a number like the others"]);
}

#[test]
fn every_field_is_optional_for_the_sake_of_the_next_file() {
    let schema = infer(source("a,b\n1,x\n"), &options(""), "t", &Warnings::default()).unwrap();
    assert_eq!(schema, *crate::schema("a i64?, b string?"));
}

#[test]
fn a_column_without_values_is_a_string_and_says_so() {
    assert_eq!(inferred("a,b\n1,\n").warns_of(&["(`b`)", "no values"]).fields, "a i64, b string");
}

#[test]
fn a_broken_file_has_no_type() {
    let error = infer(source("a,b\n1,2\n3,4\n5\n"), &options(""), "t", &Warnings::default()).unwrap_err();
    assert_eq!(error.place().line, Some(4));
}
