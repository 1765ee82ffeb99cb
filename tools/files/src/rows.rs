//! Tables and JSON alike, as rows of named cells of text.

use std::io::{BufRead, Read};
use std::ops::Range;

use crate::json::{Nesting, Objects};
use crate::table::{Header, Table};
use crate::text::{Text, decoded};
use crate::{FileError, Format, Options, Place, Source};

/// Far more than the largest event, yet an unclosed quote cannot swallow a large file.
pub const MAX_ROW_BYTES: usize = 32 << 20;

/// Each column has its own statistics, which are far larger than the one byte that can start it.
pub const MAX_COLUMNS: usize = 65_536;

/// How a cell was written, which in JSON says what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A table's cell.
    Plain,
    /// A JSON string.
    Quoted,
    /// A JSON number, `true` or `false`.
    Literal,
    /// A JSON array, or an object that is kept whole.
    Nested,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    /// An index into [`Rows::names`].
    pub column: usize,
    pub form: Form,
    pub text: &'a str,
}

/// One row, in buffers that the next reuses.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub line: u64,
    text: String,
    cells: Vec<(usize, Form, Range<usize>)>,
}

impl Row {
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.text.clear();
        self.cells.clear();
    }

    pub fn push(&mut self, column: usize, form: Form, text: &str) {
        self.cells.push((column, form, self.text.len()..self.text.len() + text.len()));
        self.text.push_str(text);
    }

    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> + DoubleEndedIterator {
        self.cells.iter().map(|(column, form, span)| Cell {
            column: *column,
            form: *form,
            text: &self.text[span.clone()],
        })
    }

    pub fn filled(&self) -> impl DoubleEndedIterator<Item = Cell<'_>> {
        self.cells().filter(|cell| !cell.text.is_empty())
    }
}

/// What a file's first lines say about the rest.
#[derive(Clone, Debug)]
pub enum Layout {
    Table(Header),
    Json,
}

impl Layout {
    pub fn of(source: &Source, options: &Options) -> Result<Self, FileError> {
        let text = || Ok::<_, FileError>(decoded(source.preview()?, options.encoding));
        let is_json = match options.format {
            Some(format) => format == Format::Json,
            None => is_json(text()?)?,
        };
        if !is_json && options.records.is_some() {
            return Err(FileError::new("--records names a list in a JSON document, and this is not JSON"));
        }
        if is_json { Ok(Self::Json) } else { Header::find(text, options).map(Self::Table) }
    }
}

/// Whether an object or an array comes first, after any comments and a Markdown fence.
fn is_json(text: Text<'_>) -> Result<bool, FileError> {
    let mut text = text.take(1 << 20);
    if let [b'P', b'K', 3, ..] | [0x1f, 0x8b, ..] = text.fill_buf()? {
        return Err(FileError::new("it is a workbook or is compressed: give it as CSV, TSV or JSON text"));
    }
    let (mut in_comment, mut in_array) = (false, false);
    for byte in text.bytes() {
        match byte? {
            b'\n' | b'\r' => in_comment = false,
            byte if in_comment || byte.is_ascii_whitespace() => {}
            b'/' | b'`' => in_comment = true,
            b'[' if !in_array => in_array = true,
            // A table may start with a name in brackets, such as `[time]`.
            byte => return Ok(byte == b'{' || (in_array && !byte.is_ascii_alphabetic())),
        }
    }
    Ok(in_array)
}

/// A file's rows, from the first after its header.
pub struct Rows<'a> {
    reader: Reader<'a>,
    skipped: Vec<u64>,
}

enum Reader<'a> {
    Table(Box<Table<'a>>),
    Json(Box<Objects<'a>>),
}

impl<'a> Rows<'a> {
    /// `names` are those that an earlier pass found, so that columns keep their numbers.
    pub fn new(
        bytes: impl Read + 'a,
        layout: &Layout,
        names: &[String],
        options: &Options,
        nesting: Nesting,
    ) -> Self {
        let text = decoded(bytes, options.encoding);
        let reader = match layout {
            Layout::Table(header) => Reader::Table(Box::new(Table::new(text, header.clone()))),
            Layout::Json => {
                Reader::Json(Box::new(Objects::new(text, names, options.records.as_deref(), nesting)))
            }
        };
        Self { reader, skipped: options.skip_line.clone() }
    }

    pub fn skip(&mut self, line: u64) {
        self.skipped.push(line);
    }

    /// Reads the next row into `row`; false at the end.
    pub fn next(&mut self, row: &mut Row) -> Result<bool, FileError> {
        match &mut self.reader {
            Reader::Table(table) => table.next(row, &self.skipped),
            Reader::Json(objects) => objects.next(row, &self.skipped),
        }
    }

    /// The columns' names. JSON adds to them as it goes.
    pub fn names(&self) -> &[String] {
        match &self.reader {
            Reader::Table(table) => &table.header.names,
            Reader::Json(objects) => objects.names(),
        }
    }

    /// Whether the latest row is a JSON document of its own, and no item of a list.
    pub fn is_document(&self) -> bool {
        matches!(&self.reader, Reader::Json(objects) if objects.is_document())
    }

    /// Where a cell of the latest row is.
    pub fn place(&self, row: &Row, column: usize) -> Place {
        let place = match &self.reader {
            Reader::Table(_) => Place::at(row.line, column + 1),
            Reader::Json(objects) => objects.place(column),
        };
        Place { name: self.names().get(column).map(|name| name.escape_debug().to_string()), ..place }
    }
}
