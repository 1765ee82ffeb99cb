//! Events as they are printed.

use tamis_files::{Events, Printer, Style, Target};

use crate::{Warnings, options, schema, source};

pub fn printed(fields: &str, json: &str, style: Style, matched: Option<&[u64]>) -> String {
    let (warnings, mut out) = (Warnings::default(), vec![]);
    let mut events =
        Events::open(source(json), &options(""), Target::Fixed(schema(fields)), &warnings).unwrap();
    let mut printer = Printer::new(&mut out, style);
    while let Some(tamis_files::Change { event, .. }) = events.read().unwrap() {
        printer.print(event, matched).unwrap();
    }
    printer.flush().unwrap();
    String::from_utf8(out).unwrap()
}

const FIELDS: &str = "name string, price decimal(2)?";
const EVENTS: &str = r#"{"name":"漢字, ltd","price":-1.5} {"name":"a\n\u001b[31m"}"#;

#[test]
fn each_style_shows_the_matched_lines() {
    assert_eq!(
        printed(FIELDS, EVENTS, Style::Json, Some(&[1, 3])).lines().next().unwrap(),
        r#"{"name":"漢字, ltd","price":-1.50,"_matched":[1,3]}"#
    );
    assert_eq!(
        printed(FIELDS, EVENTS, Style::Csv, Some(&[1, 3])),
        "name,price,_matched\n\"漢字, ltd\",-1.50,\"[1,3]\"\n\"a\n\u{1b}[31m\",,\"[1,3]\"\n"
    );
}

#[test]
fn a_table_is_aligned_and_cannot_drive_the_terminal() {
    let table = printed(FIELDS, EVENTS, Style::Table, None);
    assert_eq!(table, "name           price\n漢字, ltd      -1.50\na\\n\\u{1b}[31m\n");
}

#[test]
fn text_cannot_become_a_formula() {
    let cases =
        [("=1+1", "'=1+1"), ("+1", "'+1"), ("-x", "'-x"), (" @x", "' @x"), ("a;=1", "a;'=1"), ("a=1", "a=1")];
    for (text, cell) in cases {
        let csv = printed("=a string", &format!(r#"{{"=a":"{text}"}}"#), Style::Csv, None);
        assert_eq!(csv, format!("'=a\n{cell}\n"));
    }
}
