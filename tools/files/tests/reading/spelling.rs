//! Numbers and dates as they are written.

use tamis_files::Target;

use crate::{declared, inferred, inferred_with, read, schema};

/// The values of a file's first column, as JSON has them.
fn column(cells: &[&str], flags: &str) -> Vec<String> {
    let file = format!("v\tw\n{}\tx\n", cells.join("\tx\n"));
    let value = |event: &String| event[5..event.len() - 9].trim_matches('"').to_owned();
    inferred_with(file, flags).events().iter().map(value).collect()
}

#[test]
fn numbers_are_read_however_they_are_written() {
    let spellings = [
        "-1234.5",
        "−1234.5",
        "(1234.5)",
        "1234.5-",
        "-1,234.5",
        "-1.234,5",
        "-1234,5",
        "-1\u{a0}234,5",
        "-1 234,5",
        "-1'234.5",
        "-1.2345E+03",
        "-1,2345e3",
    ];
    for spelling in spellings {
        assert_eq!(column(&[spelling], ""), ["-1234.5"], "{spelling}");
    }
    assert_eq!(column(&["1,234,567", "+8"], ""), ["1234567", "8"]);
    assert_eq!(column(&[".5", "-inf"], ""), ["0.5", "-Infinity"]);
}

#[test]
fn other_cells_settle_a_number_with_two_readings() {
    assert_eq!(column(&["1,234", "0,5"], ""), ["1.234", "0.5"]);
    assert_eq!(column(&["1,234", "0.5"], ""), ["1234.0", "0.5"]);
    assert_eq!(column(&["1.234"], ""), ["1.234"]);
    assert_eq!(inferred("a;b\n1.234;0,5\n").events(), [r#"{"a":1234,"b":0.5}"#]);
}

#[test]
fn a_number_that_nothing_settles_asks_for_the_mark() {
    inferred("a,b\n1,x\n\"1,234\",y\n").fails_with(&["line 3, column 1", "1234 or 1.234", "--decimal"]);
    inferred("a,b\n1.234,x\n\"1,234\",y\n").fails_with(&["--decimal"]);
    assert!(declared("a f64, b string", "a;b\n1;x\n1.234;y\n").fails_with(&["--decimal"]).events.is_empty());
    assert_eq!(column(&["1,234"], "--decimal comma"), ["1.234"]);
    assert_eq!(column(&["1,234"], "--decimal point"), ["1234"]);
}

#[test]
fn dates_are_read_however_they_are_written() {
    let spellings = [
        "2024-01-31T14:05:00",
        "2024-01-31 14:05",
        "2024-01-31T14:05:00.000Z",
        "2024-01-31T15:05:00+01:00",
        "2024-01-31 09:05:00-05",
        "2024-01-31 19:35:00 +0530",
        "2024-01-31 14:05:00 UTC",
        "2024/01/31 14:05:00",
        "31/01/2024 14:05",
        "31-01-2024 14:05",
        "31.01.2024 14:05:00",
        "1/31/2024 2:05:00 PM",
        "1/31/24 2:05 pm",
        "31 Jan 2024 14:05:00",
        "31-JAN-24 14:05",
        "31 January 2024 14:05",
        "Jan 31, 2024 2:05 PM",
        "January 31, 2024, 14:05",
        "Wed, 31 Jan 2024 14:05:00 GMT",
        "31/Jan/2024:14:05:00 +0000",
    ];
    for spelling in spellings {
        assert_eq!(column(&[spelling], ""), ["2024-01-31T14:05:00Z"], "{spelling}");
    }
    assert_eq!(
        column(&["2024-01-31", "1969-12-31T23:59:59.999999999"], ""),
        ["2024-01-31T00:00:00Z", "1969-12-31T23:59:59.999999999Z"]
    );
    assert_eq!(column(&["2024-07-01 12:00"], "--time-zone UTC"), ["2024-07-01T12:00:00Z"]);
}

#[test]
fn what_only_looks_like_a_date_stays_text() {
    for text in
        ["1.2.10", "10.0.0.1", "12:30:00", "2024-02-30", "9999-12-31", "555-12-3456", "2024-01-31 14:05 EST"]
    {
        assert_eq!(column(&[text], ""), [text]);
    }
}

#[test]
fn the_order_of_day_and_month_comes_from_the_file_or_the_user() {
    assert_eq!(column(&["01/02/2024", "13/02/2024"], "")[0], "2024-02-01T00:00:00Z");
    assert_eq!(column(&["01/02/2024", "02/13/2024"], "")[0], "2024-01-02T00:00:00Z");
    assert_eq!(column(&["01/02/2024"], "--dates month-first"), ["2024-01-02T00:00:00Z"]);
    let file = "at\n01/01/2024\n01/02/2024\n";
    assert!(inferred(file).fails_with(&["line 3", "--dates day-first"]).events.is_empty());
    assert!(declared("at timestamp", file).fails_with(&["line 3", "--dates"]).events.is_empty());
}

#[test]
fn a_number_is_a_time_only_with_its_unit() {
    declared("at timestamp", "at\n1706709900\n").fails_with(&["line 2", "--epoch"]);
    for (count, unit) in [("1706709900", "s"), ("1706709900000", "ms"), ("45322.5868055556", "spreadsheet")] {
        let outcome =
            read(format!("at\n{count}\n"), Target::Fixed(schema("at timestamp")), &format!("--epoch {unit}"));
        assert_eq!(outcome.events(), [r#"{"at":"2024-01-31T14:05:00Z"}"#]);
    }
    assert_eq!(declared("at timestamp", "at\n20240131\n").events(), [r#"{"at":"2024-01-31T00:00:00Z"}"#]);
    inferred("date\n45322\n").warns_of(&["--epoch spreadsheet"]);
}

#[test]
fn words_for_no_value_are_absent_except_in_text() {
    let outcome = inferred("land,n\nNA,n/a\nFR,2\nDE,#DIV/0!\n");
    outcome.warns_of(&["line 2, column 2", "no value"]);
    assert_eq!(
        outcome.events(),
        [r#"{"land":"NA","n":null}"#, r#"{"land":"FR","n":2}"#, r#"{"land":"DE","n":null}"#]
    );
    declared("n i64", "n\nn/a\n").fails_with(&["line 2", "not a number"]);
}
