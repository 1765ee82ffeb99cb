//! Answers as tables for people, or as JSON for scripts.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

/// A table's cell is cut to this; `show` and `--json` give the whole.
const CELL_CHARS: usize = 100;

#[derive(Clone, Copy)]
pub struct Show {
    pub json: bool,
}

impl Show {
    /// One value; as JSON, under this name.
    pub fn value(self, name: &str, value: &Value) -> anyhow::Result<()> {
        match value {
            _ if self.json => line(json!({ name: value })),
            Value::String(text) => text.lines().map(printable).try_for_each(line),
            value => line(value),
        }
    }

    /// One object, a member to a line.
    pub fn object(self, object: &Value) -> anyhow::Result<()> {
        if self.json {
            return line(object);
        }
        let members = object.as_object().into_iter().flatten();
        let width = name_width(object);
        members
            .into_iter()
            .try_for_each(|(name, value)| line(format!("{:width$}  {}", printable(name), text(value))))
    }

    /// A list, printed as its pages arrive. `columns` names the members that a table has.
    pub fn list(
        self,
        columns: &str,
        pages: impl IntoIterator<Item = anyhow::Result<Vec<Value>>>,
    ) -> anyhow::Result<()> {
        if !self.json {
            // A search may have empty pages.
            let mut has_rows = false;
            for page in pages {
                let page = page?;
                if !page.is_empty() {
                    has_rows = true;
                    line(table(columns, &page).trim_fmt())?;
                }
            }
            return if has_rows { Ok(()) } else { line(table(columns, &[]).trim_fmt()) };
        }
        let (mut out, mut started) = (io::BufWriter::new(io::stdout()), false);
        const START: &str = r#"{"items":["#;
        for page in pages {
            for item in page? {
                write!(out, "{}{item}", if std::mem::replace(&mut started, true) { "," } else { START })?;
            }
        }
        writeln!(out, "{}]}}", if started { "" } else { START })?;
        Ok(out.flush()?)
    }

    /// The totals, with each histogram as its quantiles.
    pub fn stats(self, mut stats: Value) -> anyhow::Result<()> {
        let members = stats.as_object_mut().into_iter().flat_map(|members| members.values_mut());
        for histogram in members.filter(|member| !self.json && member.get("bounds_ns").is_some()) {
            *histogram = quantiles(histogram).unwrap_or_default().into();
        }
        self.object(&stats)
    }
}

pub fn line(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Users' text with whatever would drive a terminal, or turn the line round, spelled out.
pub fn printable(text: &str) -> String {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn text(value: &Value) -> String {
    let joined = |parts: Vec<String>| if parts.is_empty() { "-".to_owned() } else { parts.join(", ") };
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) => joined(items.iter().map(text).collect()),
        Value::Object(members) => joined(
            members.iter().map(|(name, value)| format!("{}={}", printable(name), text(value))).collect(),
        ),
        other => other.to_string(),
    }
}

fn table(columns: &str, items: &[Value]) -> Table {
    let cell = |value: &Value| {
        let text = text(value);
        text.char_indices()
            .nth(CELL_CHARS)
            .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.split(' ').map(str::to_uppercase));
    table.add_rows(items.iter().map(|item| columns.split(' ').map(|column| cell(&item[column]))));
    for (column, name) in table.column_iter_mut().zip(columns.split(' ')) {
        column.set_padding((0, 2));
        if items.first().is_some_and(|item| item[name].is_number()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}

fn quantiles(histogram: &Value) -> Option<String> {
    let numbers = |name: &str| serde_json::from_value::<Vec<u64>>(histogram[name].clone()).ok();
    let (bounds, counts) = (numbers("bounds_ns")?, numbers("counts")?);
    let total = Some(counts.iter().sum::<u64>()).filter(|&total| total > 0)?;
    let quantile = |percent: f64| {
        let mut seen = 0;
        let bucket = counts.iter().position(|count| {
            seen += count;
            seen as f64 >= total as f64 * percent / 100.0
        });
        match bucket.and_then(|bucket| bounds.get(bucket)) {
            Some(&bound) => format!("p{percent} < {:.0?}", std::time::Duration::from_nanos(bound)),
            None => format!("p{percent} off the scale"),
        }
    };
    Some([50.0, 99.0, 99.9].map(quantile).join(", "))
}

/// The width of the column of an object's names. The server chooses those, and every line is padded to it.
fn name_width(object: &Value) -> usize {
    let names = object.as_object().into_iter().flat_map(|members| members.keys());
    names.map(String::len).max().unwrap_or(0).min(CELL_CHARS)
}

#[test]
fn a_long_name_does_not_widen_every_line() {
    assert_eq!(name_width(&json!({ "io": 1, "cores": 2 })), 5);
    assert_eq!(name_width(&json!({ "io": 1, "n".repeat(70_000): 2 })), CELL_CHARS);
}
