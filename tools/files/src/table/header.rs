//! Finds a table's separator, and its header below any title.

use std::collections::HashSet;

use tamis_wire::FieldType;

use super::split::Splitter;
use super::zeek::Zeek;
use super::{is_blank, used};
use crate::error::quoted;
use crate::rows::Row;
use crate::spelling::is_number_or_date;
use crate::text::{Text, tidy_name};
use crate::{FileError, Format, Options, Place};

/// A tie goes to the later, since commas are the likeliest to be part of a value.
const SEPARATORS: [u8; 4] = *b",|;\t";
/// No text has this, so it leaves lines whole.
const UNIT_SEPARATOR: u8 = 0x1f;
const ROWS_WEIGHED: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Header {
    pub separator: u8,
    /// 0 if the file has no header.
    pub line: u64,
    /// One for each cell; `column_N` where the cell is empty.
    pub names: Vec<String>,
    /// How many columns there are up to the last that has a name.
    pub named: usize,
    /// The first line of text above the header.
    pub title_line: Option<u64>,
    pub(super) zeek: Option<Zeek>,
    unnamed: Vec<usize>,
}

/// The first rows of a file, if it has a certain separator.
struct Trial {
    separator: u8,
    rows: Vec<Row>,
    fault: Option<FileError>,
}

impl Header {
    /// `text` gives the file from its start each time.
    pub fn find<'a>(
        text: impl Fn() -> Result<Text<'a>, FileError>,
        options: &Options,
    ) -> Result<Self, FileError> {
        if options.header_line.is_none()
            && options.columns.is_empty()
            && let Some(header) = Zeek::header(text()?)?
        {
            return Ok(header);
        }
        let trial = |separator| Ok::<_, FileError>(Trial::new(text()?, separator, options));
        let given = options.separator.or((options.format == Some(Format::Tsv)).then_some(b'\t'));
        let best = match given.or(trial(UNIT_SEPARATOR)?.announced_separator()) {
            Some(separator) => trial(separator)?,
            None => {
                let trials = SEPARATORS.map(trial).into_iter().collect::<Result<Vec<_>, _>>()?;
                let scored = trials.into_iter().filter_map(|trial| Some((trial.score(options)?, trial)));
                scored.max_by_key(|(score, _)| *score).map_or_else(|| trial(b','), |(_, trial)| Ok(trial))?
            }
        };
        best.into_header(options)
    }

    pub(super) fn new<'a>(
        separator: u8,
        line: u64,
        cells: impl Iterator<Item = &'a str>,
    ) -> Result<Self, FileError> {
        let mut header = Self { separator, line, ..Self::default() };
        let mut seen = HashSet::new();
        for (column, mut name) in cells.map(tidy_name).enumerate() {
            if name.is_empty() {
                header.unnamed.push(column);
                name = format!("column_{}", column + 1);
            } else {
                header.named = column + 1;
            }
            if !seen.insert(name.clone()) {
                return Err(Place::at(line.max(1), column + 1).fault(format!(
                    "two columns are named {}: rename one, or pass --header-line if this is not the header",
                    quoted(&name)
                )));
            }
            header.names.push(name);
        }
        Ok(header)
    }

    pub(super) fn of_zeek(self, zeek: Zeek) -> Self {
        Self { zeek: Some(zeek), ..self }
    }

    /// A column's type, if the file states it.
    pub fn kind(&self, column: usize) -> Option<FieldType> {
        self.zeek.as_ref()?.kind(column)
    }

    pub fn is_unnamed(&self, column: usize) -> bool {
        self.unnamed.binary_search(&column).is_ok()
    }

    /// Files that were joined end to end have their header again further down.
    pub fn is_repeated_in(&self, row: &Row) -> bool {
        let names = row.cells().map(|cell| cell.text.trim_start_matches('\u{feff}').trim());
        self.named > 1 && names.take(self.named).eq(self.names[..self.named].iter().map(String::as_str))
    }
}

impl Trial {
    fn new(text: Text<'_>, separator: u8, options: &Options) -> Self {
        let mut splitter = Splitter::new(text, separator, true);
        let (mut rows, mut row) = (vec![], Row::default());
        let mut read = || {
            splitter.skip_to(options.header_line.unwrap_or(0))?;
            while rows.len() < ROWS_WEIGHED && splitter.next(&mut row, &options.skip_line)? {
                if !is_blank(&row) {
                    rows.push(row.clone());
                }
            }
            Ok(())
        };
        let fault = read().err();
        Self { separator, rows, fault }
    }

    /// Excel takes a first line such as `sep=;` as naming the separator.
    fn announced_separator(&self) -> Option<u8> {
        match self.rows.first()?.cells().next()?.text.as_bytes().strip_prefix(b"sep=")? {
            [] => Some(b'\t'),
            &[separator] => Some(separator),
            _ => None,
        }
    }

    /// How many rows are as wide as the header, and that width. None for a single column.
    fn score(&self, options: &Options) -> Option<(usize, usize)> {
        let table = &self.rows[self.header_index(options)?..];
        let widths = used(&table[0])..=table[0].cells().len();
        let alike =
            table.iter().filter(|row| row.cells().len() >= *widths.start() && used(row) <= *widths.end());
        (*widths.end() > 1).then(|| (alike.count(), *widths.end()))
    }

    /// The header is the first row that spans the table and is mostly filled.
    fn header_index(&self, options: &Options) -> Option<usize> {
        if options.header_line.is_some() || !options.columns.is_empty() {
            return (!self.rows.is_empty()).then_some(0);
        }
        let rows = || self.rows.iter().enumerate().filter(|(_, row)| !is_comment(row));
        let mut spans: Vec<_> = rows().map(|(_, row)| used(row)).collect();
        spans.sort_unstable();
        let span = *spans.get(spans.len() / 2)?;
        let is_full = |row: &Row| row.filled().count() * 2 > used(row) || used(row) == 2;
        let first = rows().find(|(_, row)| used(row) >= span && is_full(row)).or(rows().next())?.0;
        if first_value(&self.rows[first]).is_none() {
            return Some(first);
        }
        // That is data already, so the header is narrower than its rows, or is written as a comment.
        let above = self.rows[..first].iter().rposition(|row| used(row) > 1 && first_value(row).is_none());
        above.or(Some(first))
    }

    fn into_header(self, options: &Options) -> Result<Header, FileError> {
        if !options.columns.is_empty() {
            return Header::new(self.separator, 0, options.columns.iter().map(String::as_str));
        }
        let Some(index) = self.header_index(options) else {
            let empty = Header { separator: self.separator, line: u64::MAX, ..Header::default() };
            return self.fault.map_or(Ok(empty), Err);
        };
        let row = &self.rows[index];
        if let Some((column, value)) = first_value(row).filter(|_| options.header_line.is_none()) {
            return Err(Place::at(row.line, column + 1).fault(format!(
                "{} is a value, where a header should name the column: add a header or pass --columns; if \
                 there is one, pass --header-line with its line, and --separator",
                quoted(value)
            )));
        }
        let names = row.cells().map(|cell| {
            cell.text.strip_prefix("# ").filter(|_| cell.column == 0 && is_comment(row)).unwrap_or(cell.text)
        });
        let title_line = self.rows[..index].iter().find(|row| !is_comment(row)).map(|row| row.line);
        Ok(Header { title_line, ..Header::new(self.separator, row.line, names)? })
    }
}

fn is_comment(row: &Row) -> bool {
    let starts = |text: &str| text.starts_with("sep=") || text.starts_with("# ") && !text.starts_with("# of");
    row.cells().next().is_some_and(|cell| starts(cell.text) || cell.text.starts_with('#') && used(row) == 1)
}

/// The first cell that could not be a column's name. A year could.
fn first_value(row: &Row) -> Option<(usize, &str)> {
    let is_year = |text: &str| text.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
    row.filled()
        .find(|cell| is_number_or_date(cell.text) && !is_year(cell.text))
        .map(|cell| (cell.column, cell.text))
}
