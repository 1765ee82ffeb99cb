//! What a user can say about a file that the file does not say itself. Errors name these flags.

use std::time::Duration;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

/// How a file is written. What is left unsaid is worked out from the file.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "How the file is written (worked out from the file where possible)")]
#[non_exhaustive]
pub struct Options {
    /// The file's format
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// The character between cells, or `tab`
    #[arg(long, visible_alias = "delimiter", value_name = "CHAR", value_parser = separator)]
    pub separator: Option<u8>,
    /// The line that names the columns; those above it are left out
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
    /// Names for the columns of a file that has no header
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with = "header_line")]
    pub columns: Vec<String>,
    /// Leave out the rows that start on these lines
    #[arg(long, value_name = "LINE,...", value_delimiter = ',')]
    pub skip_line: Vec<u64>,
    /// Report each bad row and go on; the exit status is then 3
    #[arg(long)]
    pub skip_bad: bool,
    /// The list inside a JSON document that holds the events, such as features in GeoJSON, or data.items
    #[arg(long, value_name = "PATH")]
    pub records: Option<String>,
    /// Keep JSON lists and objects whole, in json fields that filters can reach into
    #[arg(long)]
    pub nest: bool,
    /// The mark before a number's fraction
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// Whether 03/01/2024 is in January or in March
    #[arg(long, value_name = "ORDER")]
    pub dates: Option<DateOrder>,
    /// What a number in a timestamp field counts
    #[arg(long, value_name = "UNIT")]
    pub epoch: Option<Epoch>,
    /// The zone of times that name none, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    pub time_zone: Option<TimeZone>,
    /// The encoding of a file without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// Join accents to their letters (Unicode NFC), as a typed filter has them
    #[arg(long)]
    pub compose: bool,
    /// Give the type a key: routers keep the newest event for each value of these fields. A row with _delete true deletes its key
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', help_heading = "Current values")]
    pub key: Vec<String>,
    /// Let a key expire that has had no event for this long, such as 500ms, 10s, 5m or 2h
    #[arg(long, value_name = "DURATION", value_parser = tamis_wire::text::parse_duration, help_heading = "Current values")]
    pub expire: Option<Duration>,
}

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A table with commas, semicolons, tabs or bars between its cells
    Csv,
    /// A table with tabs between its cells
    Tsv,
    /// JSON Lines, or an array of objects
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
}

/// The mark before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    #[value(alias = ".")]
    Point,
    /// 1.234,5
    #[value(alias = ",")]
    Comma,
}

/// Which comes first in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// 31/01/2024
    DayFirst,
    /// 01/31/2024
    MonthFirst,
}

/// What a number counts when it stands for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Epoch {
    /// Seconds since 1970
    S,
    /// Milliseconds since 1970
    Ms,
    /// Microseconds since 1970
    Us,
    /// Nanoseconds since 1970
    Ns,
    /// Days since 1899-12-30, as spreadsheets count
    Spreadsheet,
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give an encoding's name, such as utf-8, utf-16le, windows-1252 or shift_jis")
}
