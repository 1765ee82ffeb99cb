//! Events as JSON Lines for programs, as CSV for spreadsheets, or as a table for a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use tamis_wire::text::Plain;
use tamis_wire::{Event, FieldId, FieldType, Value, json};
use unicode_width::UnicodeWidthStr;

/// Output is written by itself once this much has gathered.
const BATCH_BYTES: usize = 64 << 10;
/// A table's columns are fitted to at most this many rows at a time.
const BATCH_ROWS: usize = 1000;
/// A longer cell pushes the rest of its own row along, and leaves the other rows alone.
const MAX_COLUMN_WIDTH: usize = 48;
/// The name under which the filters that an event matched are printed.
pub const MATCHED: &str = "_matched";

/// How events are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Style {
    /// One JSON object on each line
    #[default]
    #[value(alias = "jsonl")]
    Json,
    /// CSV with a header. Text that a spreadsheet would run as a formula gets a ' in front
    Csv,
    /// Aligned columns
    Table,
}

/// What is printed beside an event's fields, by name.
pub type Extra<'a> = (&'a str, serde_json::Value);

type WriteJson = fn(&Event<'_>, &[(&str, &str)], &[(&str, &str)], &mut Vec<u8>);

/// Prints events in whole lines. CSV takes only those of one type.
pub struct Printer<W> {
    out: W,
    style: Style,
    buffer: Vec<u8>,
    batch_bytes: usize,
    /// How many fields the latest header has.
    headed: Option<usize>,
    /// The type that a table's latest header is of.
    headed_type: String,
    headed_revision: usize,
    csv: csv::WriterBuilder,
    table: Table,
}

impl<W: Write> Printer<W> {
    /// Prints to `out`, which needs no buffer of its own.
    pub fn new(out: W, style: Style) -> Self {
        Self {
            out,
            style,
            buffer: vec![],
            batch_bytes: BATCH_BYTES,
            headed: None,
            headed_type: String::new(),
            headed_revision: 0,
            csv: csv::WriterBuilder::new(),
            table: Table::default(),
        }
    }

    /// Has it write once this much has gathered, so that a slow reader does not keep it waiting for long.
    pub fn set_batch_bytes(&mut self, bytes: usize) {
        self.batch_bytes = bytes;
    }

    /// Adds an event, with the lines of the filters that it matched if those are wanted.
    pub fn print(&mut self, event: Event<'_>, matched: Option<&[u64]>) -> io::Result<()> {
        self.print_with(event, [&[], matched.map(|lines| (MATCHED, lines.into())).as_slice()])
    }

    /// Adds an event, between what goes before its fields and what goes after them.
    pub fn print_with(&mut self, event: Event<'_>, extras: [&[Extra<'_>]; 2]) -> io::Result<()> {
        self.add(event, extras, json::write_event)
    }

    /// The same for a key. Only a table has room for the other fields.
    pub fn print_key(&mut self, key: Event<'_>, extras: [&[Extra<'_>]; 2]) -> io::Result<()> {
        self.add(key, extras, json::write_key)
    }

    /// Whether each row must have the same extras.
    pub fn has_columns(&self) -> bool {
        self.style != Style::Json
    }

    fn add(&mut self, event: Event<'_>, extras: [&[Extra<'_>]; 2], write_json: WriteJson) -> io::Result<()> {
        match self.style {
            Style::Json => {
                let texts = extras
                    .map(|side| Vec::from_iter(side.iter().map(|(name, value)| (*name, value.to_string()))));
                let [before, after] = texts
                    .each_ref()
                    .map(|side| Vec::from_iter(side.iter().map(|(name, text)| (*name, &text[..]))));
                write_json(&event, &before, &after, &mut self.buffer);
                self.buffer.push(b'\n');
            }
            Style::Csv => self.add_csv(event, extras),
            Style::Table => self.add_table(event, extras),
        }
        if self.buffer.len() >= self.batch_bytes || self.table.rows.len() >= BATCH_ROWS {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// How many of the type's fields are printed. CSV has one header, so it leaves out those added later.
    pub fn fields(&self) -> Option<usize> {
        self.headed
    }

    /// Writes what has gathered.
    pub fn flush(&mut self) -> io::Result<()> {
        self.table.write(&mut self.buffer);
        self.out.write_all(&std::mem::take(&mut self.buffer))?;
        self.out.flush()
    }

    fn add_csv(&mut self, event: Event<'_>, [before, after]: [&[Extra<'_>]; 2]) {
        let fields = event.schema().fields();
        if self.headed.is_none() {
            let [first, last] = [before, after].map(|side| side.iter().map(|(name, _)| Cow::from(*name)));
            self.add_record(first.chain(fields.iter().map(|field| inert(&field.name))).chain(last));
        }
        let count = *self.headed.get_or_insert(fields.len());
        let cells = (0..).map(FieldId).take(count).map(|id| match event.get(id) {
            Some(Value::Str(text)) => inert(text),
            Some(Value::Json(json)) if json.starts_with(['"', '[', '{']) => {
                inert(&cell(Some(Value::Json(json)))).into_owned().into()
            }
            Some(bytes @ Value::Bytes(_)) => inert(&cell(Some(bytes))).into_owned().into(),
            value => cell(value).into(),
        });
        let [first, last] =
            [before, after].map(|side| side.iter().map(|it| inert(&extra_cell(it)).into_owned().into()));
        self.add_record(first.chain(cells).chain(last));
    }

    fn add_record<'a>(&mut self, cells: impl Iterator<Item = Cow<'a, str>>) {
        let mut record = self.csv.from_writer(&mut self.buffer);
        cells.for_each(|cell| record.write_field(&*cell).expect("a Vec takes every write"));
        record.write_record(None::<&str>).expect("a Vec takes every write");
    }

    fn add_table(&mut self, event: Event<'_>, [before, after]: [&[Extra<'_>]; 2]) {
        let schema = event.schema();
        let is_revised = std::mem::replace(&mut self.headed_revision, schema.revision()) != schema.revision();
        if self.headed.replace(schema.fields().len()) != Some(schema.fields().len())
            || self.headed_type != schema.name()
            || is_revised
        {
            schema.name().clone_into(&mut self.headed_type);
            self.table.write(&mut self.buffer);
            let is_number = |kind| {
                !FieldType::is_variable(kind) && !matches!(kind, FieldType::Bool | FieldType::Timestamp)
            };
            let columns = schema.fields().iter().map(|field| (field.name.as_str(), is_number(field.kind)));
            let [first, last] =
                [before, after].map(|side| side.iter().map(|(name, value)| (*name, value.is_number())));
            self.table = Table::new(first.chain(columns).chain(last));
        }
        let cells = schema.iter().map(|(id, _)| printable(cell(event.get(id))));
        let [first, last] = [before, after].map(|side| side.iter().map(|extra| printable(extra_cell(extra))));
        self.table.rows.push(first.chain(cells).chain(last).collect());
    }
}

fn extra_cell((_, value): &Extra<'_>) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        value => value.to_string(),
    }
}

fn cell(value: Option<Value<'_>>) -> String {
    if let Some(Value::Json(json)) = value
        && let Ok(text) = serde_json::from_str::<Option<String>>(json)
    {
        return text.unwrap_or_default();
    }
    let is_absent = |value: &Value<'_>| matches!(value, Value::Float(float) if float.is_nan());
    value.filter(|value| !is_absent(value)).map(|value| Plain(value).to_string()).unwrap_or_default()
}

/// Text that a spreadsheet shows and does not run.
fn inert(text: &str) -> Cow<'_, str> {
    // Where the list separator is a semicolon, a spreadsheet starts a new cell after one, quoted or not.
    const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];
    let is_formula = |part: &str| {
        part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    if !text.split(BREAKS).any(is_formula) {
        return text.into();
    }
    let guarded =
        text.split_inclusive(BREAKS).flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]);
    let lead = if text.starts_with(BREAKS) { "'" } else { "" };
    std::iter::once(lead).chain(guarded).collect::<String>().into()
}

/// Text that cannot move a terminal's cursor or break a row.
fn printable(text: String) -> String {
    if !text.contains(char::is_control) {
        return text;
    }
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

/// Rows that wait to be aligned. Columns only ever widen.
#[derive(Default)]
struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
    right_aligned: Vec<bool>,
}

impl Table {
    fn new<'a>(columns: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let (names, right_aligned): (Vec<_>, Vec<_>) =
            columns.map(|(name, right)| (name.to_owned(), right)).unzip();
        Self { widths: vec![0; names.len()], rows: vec![names], right_aligned }
    }

    fn write(&mut self, out: &mut Vec<u8>) {
        for row in &self.rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.width().min(MAX_COLUMN_WIDTH).max(*width);
            }
        }
        for row in self.rows.drain(..) {
            let cells =
                row.iter().zip(&self.widths).zip(&self.right_aligned).map(|((cell, width), &right)| {
                    let padding = " ".repeat(width.saturating_sub(cell.width()));
                    if right { padding + cell } else { format!("{cell}{padding}") }
                });
            out.extend_from_slice(cells.collect::<Vec<_>>().join("  ").trim_end().as_bytes());
            out.push(b'\n');
        }
    }
}
