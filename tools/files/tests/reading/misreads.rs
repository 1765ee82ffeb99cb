//! Files that are easily misread in silence: each gives its clean result, or a message that names the cause.

use tamis_files::{Events, Target};

use crate::{Warnings, declared, inferred, inferred_with, options, read, schema, source, to_json};

const GEOJSON: &str = r#"{"type": "FeatureCollection", "bbox": [1, -2.5e3], "count": 2, "features": [
 {"type": "Feature", "properties": {"mag": 4.5}, "geometry": {"type": "Point", "coordinates": [10.5, 45.1]}},
 {"type": "Feature", "properties": {"mag": 1.2}, "geometry": {"type": "Point", "coordinates": [11.5, 46.1]}}], "n": 1}"#;

const ZEEK: &str = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n\
#fields\tts\tid.orig_h\tid.resp_p\tduration\tok\tnote\n#types\ttime\taddr\tport\tinterval\tbool\tstring\n\
1700000000.100000\t192.0.2.1\t443\t0.25\tT\t\"a\\x09b\n1700000001.200000\t-\t53\t-\tF\t(empty)\n#close\t2023-11-14-22-13-22\n";

#[test]
fn a_name_with_another_sign_fills_no_field() {
    for (field, file) in [
        ("votes.+1", r#"{"id": 2, "votes": {"-1": 3}}"#),
        ("votes.1", r#"{"id": 2, "votes": {"-1": 3}}"#),
        ("Change", "id,Change %\n2,3"),
        ("price", "id,price ($)\n2,3"),
        ("c", "id,C#\n2,3"),
    ] {
        let outcome = declared(&format!("id i64, {field} i64?"), file);
        assert_eq!(outcome.warns_of(&["left out"]).events(), [format!(r#"{{"id":2,"{field}":null}}"#)]);
    }
}

#[test]
fn another_case_or_spacing_fits_with_a_warning_unless_the_input_has_the_name_itself() {
    for (field, column) in [
        ("p", "P"),
        ("vessel_name", "Vessel Name"),
        ("user_id", "user-id"),
        ("price_usd", "Price (USD)"),
        ("a_b", "a - b"),
    ] {
        let outcome = declared(&format!("id i64, {field} i64?"), format!("id,{column}\n2,3"));
        assert_eq!(
            outcome.warns_of(&[column, "is taken for", field]).events(),
            [format!(r#"{{"id":2,"{field}":3}}"#)]
        );
    }
    let both = read("{\"P\":1}\n{\"p\":2}", Target::Growing(schema("p i64?")), "");
    assert_eq!(both.events(), [r#"{"p":null,"P":1}"#, r#"{"p":2,"P":null}"#]);
}

#[test]
fn the_records_of_a_document_are_its_events() {
    inferred(GEOJSON).fails_with(&["GeoJSON", "--records features"]);
    let features = inferred_with(GEOJSON, "--records features --nest");
    assert_eq!(
        features.events()[1],
        r#"{"type":"Feature","properties":{"mag":1.2},"geometry":{"type":"Point","coordinates":[11.5,46.1]}}"#
    );
    assert_eq!(inferred_with(GEOJSON, "--nest").warns_of(&["--records features"]).events().len(), 1);
    let pages = r#"{"items": [{"n": 0}], "data": {"at": {}, "items": [{"n": 1}, {"n": 2}]}}
        {"data.items": [], "next": null} {"data": {"items": [{"n": 3}], "more": false}}"#;
    assert_eq!(
        inferred_with(pages, "--records data.items").events(),
        [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]
    );
    inferred(r#"{"data": {"items": [{"n": 1}]}}"#).warns_of(&["one event", "--records data.items"]);
    inferred_with(GEOJSON, "--records items").fails_with(&["no list `items`", "`features`"]);
    inferred_with(&GEOJSON[..GEOJSON.len() - 1], "--records features").fails_with(&["not JSON"]);
    inferred_with("[{\"n\":1}]", "--records n").fails_with(&["--records"]);
    inferred_with("a,b\n1,2", "--records n").fails_with(&["--records", "not JSON"]);
}

#[test]
fn nested_data_comes_out_as_it_went_in() {
    let rows = [
        r#"{"id":1,"tags":["red"],"cart":{"items":[{"sku":"a","price":2},{"sku":"b","price":9.50}]},"any":"5"}"#,
        r#"{"id":2,"tags":[],"cart":{},"any":12345678901234567890123}"#,
    ];
    let outcome = inferred_with(rows.join("\n").replace(',', " , "), "--nest");
    assert_eq!(
        (&outcome.fields[..], outcome.events()),
        ("id i64, tags json, cart json, any json", &rows.map(String::from)[..])
    );
    assert_eq!(declared("id i64, tags json, cart json, any json", rows.join("\n")).events(), rows);
    assert_eq!(
        read(r#"{"at":{"x":1}}"#, Target::Fixed(schema("at.x i64")), "--nest").events(),
        [r#"{"at.x":1}"#]
    );
    let cells = declared("id i64, j json?", "id,j\n1,\"[1, \"\"a b\"\"]\"\n2,2.5\n3,007\n4,\n5,[x\n");
    assert_eq!(
        cells.events().join(""),
        r#"{"id":1,"j":[1,"a b"]}{"id":2,"j":2.5}{"id":3,"j":"007"}{"id":4,"j":null}{"id":5,"j":"[x"}"#
    );
    inferred_with(format!("{{\"j\":{}{}}}", "[".repeat(33), "]".repeat(33)), "--nest")
        .fails_with(&["line 1", "32 deep"]);
}

#[test]
fn a_footnote_is_left_out_and_a_row_without_readings_is_not() {
    let table = "station,temp,wind\nnorth,4.5,3\nsouth,7.25,11\n";
    for notes in [
        "Source: the weather office,,",
        "* provisional,,\nand more,,",
        "Total,11.75,\n,,\nAll figures are of the last hour,,",
    ] {
        let outcome = inferred(format!("{table}{notes}\n"));
        assert_eq!(
            (&outcome.fields[..], outcome.events().len()),
            ("station string, temp f64, wind i64", 2),
            "{notes}"
        );
        outcome.warns_of(&["line 4", "footnote"]);
    }
    assert_eq!(inferred("day,n\n2024-01-01,1\n2024-01-02,2\nprovisional,\n").fields, "day timestamp, n i64");
    assert_eq!(inferred(format!("{table}Isle of Man,,\n")).events().len(), 3);
    assert_eq!(
        inferred("message,code\nError: no disk,\nError: no fan,2\nError: no power,\n").events().len(),
        3
    );
}

#[test]
fn a_row_of_units_above_one_numeric_column_is_named() {
    for units in [",degC", "name,(m)", "name,km/h"] {
        inferred(format!("station,temp\n{units}\nnorth,4.5\nsouth,7.25\n"))
            .fails_with(&["line 2", "--skip-line 2"]);
    }
    inferred("station,temp\neast,broken\nnorth,4.5\nsouth,7.25\n").warns_of(&["line 2", "\"broken\""]);
}

#[test]
fn amounts_that_become_text_are_warned_of() {
    for [first, second] in
        [["$101.25", "$99.50"], ["-€5", "7"], ["12 %", "3%"], ["4.5 kg", "7 kg"], ["USD 1.50", "EUR 2.00"]]
    {
        let outcome = inferred(format!("symbol,close\nAAA,{first}\nBBB,{second}\n"));
        assert_eq!(outcome.warns_of(&["line 2", first, "string"]).fields, "symbol string, close string");
    }
    assert_eq!(inferred("road,n\nA1,1\nRoute 66,2\n").warnings, "");
}

#[test]
fn a_zeek_log_has_the_fields_that_it_names() {
    let due = [
        r#"{"ts":1700000000.1,"id.orig_h":"192.0.2.1","id.resp_p":443,"duration":0.25,"ok":true,"note":"\"a\tb"}"#,
        r#"{"ts":1700000001.2,"id.orig_h":null,"id.resp_p":53,"duration":null,"ok":false,"note":""}"#,
    ];
    assert_eq!((inferred(ZEEK).events(), &inferred(ZEEK).warnings[..]), (&due.map(String::from)[..], ""));
    assert_eq!(inferred(ZEEK.repeat(2).replace('\n', "\r\n")).events(), [due, due].concat());
    inferred(ZEEK.to_owned() + &ZEEK.replace("\tnote", "\tother")).fails_with(&["line 16", "other fields"]);
}

#[test]
fn a_field_is_widened_for_a_number_and_nothing_is_rounded_in_silence() {
    for (kind, first, second, wider) in [
        ("i64", "25", "24.6", "f64"),
        ("i32", "1", "5000000000", "i64"),
        ("decimal(1)", "1.5", "1.125", "decimal(3)"),
        ("i64", "9007199254740993", "0.5", "json"),
        ("i64", "1", "18446744073709551615", "json"),
        ("f64", "0.5", "9007199254740993", "json"),
    ] {
        let (warnings, file) =
            (Warnings::default(), source(format!("{{\"t\":{first}}}\n{{\"t\":{second}}}")));
        let mut events =
            Events::open(file, &options(""), Target::Growing(schema(&format!("t {kind}"))), &warnings)
                .unwrap();
        let printed = [(); 2].map(|()| to_json(events.read().unwrap().unwrap().event));
        assert_eq!(printed, [first, second].map(|number| format!("{{\"t\":{number}}}")));
        assert_eq!(events.schema().fields()[0].kind.to_string(), wider);
    }
    read("{\"t\":\"ten\"}", Target::Growing(schema("t i64")), "").fails_with(&["not a number"]);
    declared("t i64", "{\"t\":24.6}").fails_with(&["--grow"]);
    declared("t f64", "t\n0.12345678901234567890123").warns_of(&["line 2", "rounded"]);
    assert_eq!(declared("t f64", "t\n0.10000000000000001\n0.30000000000000004").warnings, "");
}

#[test]
fn reading_goes_on_after_a_bad_row_and_loses_no_other() {
    let pretty =
        "[\n  {\n    \"n\": x,\n    \"in\":\n    {\"n\": 7}\n  },\n  {\n    \"n\": 1\n  },\n  {\"n\": 2}\n]";
    for (file, bad_lines) in [
        ("n,s\nx,a\n1,a\n3\n1.5,a\n2,a\n", &[2, 4, 5][..]),
        ("{\"n\":\n{\"n\":1}\nnot JSON\n{\"n\":\"x\"}\n{\"n\":3\n{\"n\":2}\n{\"n", &[1, 3, 4, 5, 7]),
        (pretty, &[3]),
    ] {
        let (warnings, mut good, mut bad) = (Warnings::default(), vec![], vec![]);
        let mut events =
            Events::open(source(file), &options("--skip-bad"), Target::Fixed(schema("n i64")), &warnings)
                .unwrap();
        while let Some(row) = events.read().transpose() {
            match row {
                Ok(change) => good.push(to_json(change.event)),
                Err(fault) => bad.push(fault.place().line.filter(|_| fault.is_bad_row()).unwrap()),
            }
        }
        assert_eq!((good.join(""), &bad[..]), (r#"{"n":1}{"n":2}"#.to_owned(), bad_lines), "{file}");
    }
    let (warnings, file) = (Warnings::default(), source("n,s\n1,\"open\n2,a\n"));
    let opened =
        Events::open(file, &options("--skip-bad"), Target::Fixed(schema("n i64, s string")), &warnings);
    assert!(!opened.err().unwrap().is_bad_row());
}
