//! The shapes in which tables are saved.

use crate::{declared, inferred, inferred_with};

const CLEAN: &str = "name,price,size\nAda,1.5,10\nBob Ray,-2.25,\nCy,3,30\n";

#[test]
fn a_clean_table_gives_its_rows_and_no_warning() {
    let clean = inferred(CLEAN);
    assert_eq!(clean.fields, "name string, price f64, size i64");
    assert_eq!(
        clean.events(),
        [
            r#"{"name":"Ada","price":1.5,"size":10}"#,
            r#"{"name":"Bob Ray","price":-2.25,"size":null}"#,
            r#"{"name":"Cy","price":3.0,"size":30}"#
        ]
    );
    assert_eq!(clean.warnings, "");
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_events() {
    let quote_all = |line: &str| format!("\"{}\"\n", line.replace(',', "\" , \""));
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 2),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', ",\n").replacen(",\n", "\n", 1),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replacen('\n', "\n-,,-\n", 1),
        CLEAN.replace("Cy,", "\u{feff}name,price,size\nCy,"),
        CLEAN.lines().map(quote_all).collect(),
        format!("\u{feff}{CLEAN}"),
        format!("# {CLEAN}"),
        format!("```csv\n{CLEAN}```\n"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Prices\n\n{CLEAN}"),
        format!("Prices, by name\n{CLEAN}"),
        format!("Prices,,\n,,\n{CLEAN}"),
        format!("Prices, by name, for May\n{}", CLEAN.replace(',', ";")),
        format!("# Exported: 2024-05-17, by hand, twice\n# Source: a ledger\n{CLEAN}"),
        format!("Exported,2024-05-17\n{CLEAN}"),
        format!("{CLEAN}Total,,40\n"),
    ];
    for variant in variants {
        assert_eq!(inferred(&variant).events(), inferred(CLEAN).events(), "{variant:?}");
        let known = declared("name string, price f64, size i64?", &variant);
        assert_eq!(known.events(), inferred(CLEAN).events(), "{variant:?}");
    }
}

#[test]
fn what_is_left_out_is_named() {
    inferred(format!("Prices\n\n{CLEAN}")).warns_of(&["line 1", "title", "--header-line"]);
    inferred(format!("{CLEAN}Total,,40\n")).warns_of(&["line 5", "totals"]);
    assert_eq!(inferred(format!("{CLEAN}Total,4,40\n")).events().len(), 4, "a company may be called that");
}

#[test]
fn a_row_of_units_is_refused_until_it_is_skipped() {
    let file = CLEAN.replacen('\n', "\n,EUR,kg\n", 1);
    inferred(&file).fails_with(&["line 2", "--skip-line 2"]);
    assert_eq!(inferred_with(&file, "--skip-line 2").events(), inferred(CLEAN).events());
}

#[test]
fn a_table_without_a_header_needs_names() {
    let file = CLEAN.split_once('\n').unwrap().1;
    inferred(file).fails_with(&["line 1, column 2", "--columns"]);
    assert_eq!(inferred_with(file, "--columns name,price,size").events(), inferred(CLEAN).events());
}

#[test]
fn odd_headers_name_their_columns() {
    assert_eq!(inferred("land,2020,2021\nfr,1,2\n").fields, "land string, 2020 i64, 2021 i64");
    assert_eq!(inferred(",a,b\nr1,x,y\n").fields, "column_1 string, a string, b string");
    assert_eq!(inferred("[t],\"unit\nprice\"\n1,2\n").fields, "[t] i64, unit price i64");
    assert_eq!(inferred("#,name\n1,x\n").fields, "# i64, name string");
    assert_eq!(inferred("name\nAda\nRay, Bob\n").fails_with(&["line 3"]).events, [r#"{"name":"Ada"}"#]);
    assert_eq!(inferred_with("x\n1,2\n3,4\n", "--header-line 2").fields, "1 i64, 2 i64");
    inferred("a,b,a\n1,2,3\n").fails_with(&["line 1, column 3", "two columns"]);
}

#[test]
fn quotes_keep_separators_line_breaks_and_padding() {
    let file = "a,b\r\n\"x,\"\"y\"\"\r\nz\", \" p \" \r\n\"Weird\" Al,5\" disk\r\n";
    assert_eq!(
        inferred(file).events(),
        [r#"{"a":"x,\"y\"\nz","b":" p "}"#, r#"{"a":"\"Weird\" Al","b":"5\" disk"}"#]
    );
}

#[test]
fn a_bad_row_is_named_by_its_line_after_the_rows_before_it() {
    for end in ["\n", "\r\n", "\r"] {
        let file = |bad: &str| format!("a,b\n\n\"x\ny\",1\n{bad}\nz,3\n\"w\",4\n").replace('\n', end);
        let cases = [
            ("v", "line 5, column 2: the row has 1 cell and"),
            ("v,2,2", "line 5, column 3: the row has 3 cells"),
            ("v,\"2", "line 5, column 2: this quote is never closed"),
            ("v,two", "line 5, column 2 (`b`): \"two\" is not a number"),
        ];
        for (bad, message) in cases {
            assert_eq!(declared("a string, b i64", file(bad)).fails_with(&[message]).events.len(), 1);
        }
    }
    inferred("a,b\n1,x\n2,\"y\n3,z\n").fails_with(&["line 3, column 2", "never closed"]);
    inferred("a,b\n1,2,3\n4,5,6\n").fails_with(&["line 2", "3 cells"]);
}

#[test]
fn another_encoding_needs_a_mark_or_a_name() {
    let utf16: Vec<u8> = "\u{feff}a\tb\r\né\t1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(inferred(utf16).events(), [r#"{"a":"é","b":1}"#]);
    inferred(b"a,b\n\xe9,1\n").fails_with(&["line 2, column 1", "--encoding"]);
    assert_eq!(inferred_with(b"a,b\n\xe9,1\n", "--encoding windows-1252").events(), [r#"{"a":"é","b":1}"#]);
    inferred(b"PK\x03\x04\x14\0").fails_with(&["workbook"]);
}

#[test]
fn separate_accents_are_joined_in_names_and_on_request_in_text() {
    let file = "cafe\u{301}\ne\u{301}\n";
    assert_eq!(inferred(file).warns_of(&["line 2", "--compose"]).events(), ["{\"café\":\"e\u{301}\"}"]);
    assert_eq!(inferred_with(file, "--compose").events(), [r#"{"café":"é"}"#]);
}

#[test]
fn a_file_without_rows_has_no_events_and_no_type() {
    for file in ["", "\n\n", "a,b\n", "[]"] {
        inferred(file).fails_with(&["no rows"]);
        assert!(declared("a i64, b i64", file).events().is_empty());
    }
}

#[test]
fn a_row_has_at_most_65536_cells() {
    let file = |cells: usize| format!("a,b\n1,2\n3,4{}\n", ",".repeat(cells - 2));
    assert_eq!(declared("a i64, b i64", file(65_536)).events().len(), 2);
    declared("a i64, b i64", file(65_537)).fails_with(&["line 3", "more than 65536 cells"]);
    let header = format!("a,b{}\n1,2\n", ",".repeat(1 << 20));
    inferred_with(header, "--separator ,").fails_with(&["line 1", "more than 65536 cells"]);
}
