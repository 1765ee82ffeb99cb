//! Text as rows of cells, with the line that each row starts on.
//!
//! `csv_core` is fed a cell at a time, so that padding may surround quotes and a quote left open is noticed.

use std::io::BufRead;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::rows::{Form, MAX_COLUMNS, MAX_ROW_BYTES, Row};
use crate::text::{NOT_UTF8, Text};
use crate::{FileError, Place};

pub struct Splitter<'a> {
    text: Text<'a>,
    csv: Reader,
    separator: u8,
    has_quotes: bool,
    /// The current row's lines, each ended by `\n`.
    lines: Vec<u8>,
    lines_read: u64,
    after_return: bool,
    unquoted: Vec<u8>,
}

impl<'a> Splitter<'a> {
    pub fn new(text: Text<'a>, separator: u8, has_quotes: bool) -> Self {
        let csv = ReaderBuilder::new().delimiter(separator).build();
        Self {
            text,
            csv,
            separator,
            has_quotes,
            lines: vec![],
            lines_read: 0,
            after_return: false,
            unquoted: vec![],
        }
    }

    /// Passes over what comes before `line`, which need not be CSV.
    pub fn skip_to(&mut self, line: u64) -> Result<(), FileError> {
        while self.lines_read + 1 < line && self.start_row()? {}
        Ok(())
    }

    /// Reads the next row that starts on none of the `skipped` lines; false at the end.
    pub fn next(&mut self, row: &mut Row, skipped: &[u64]) -> Result<bool, FileError> {
        while self.start_row()? {
            row.start(self.lines_read);
            let split = self.split(row);
            if !skipped.contains(&row.line) {
                return split.map(|()| true);
            }
        }
        Ok(false)
    }

    fn split(&mut self, row: &mut Row) -> Result<(), FileError> {
        let (mut at, line) = (0, row.line);
        for column in 0..MAX_COLUMNS {
            let is_padding = |&&byte: &&u8| byte != self.separator && matches!(byte, b' ' | b'\t');
            at += self.lines[at..].iter().take_while(is_padding).count();
            let place = || Place::at(line, column + 1);
            let (end, quoted_len) = match self.lines[at] {
                b'"' if self.has_quotes => self.unquote(at, place())?,
                _ => (self.plain_end(at), None),
            };
            let bytes = quoted_len.map_or(&self.lines[at..end], |len| &self.unquoted[..len]);
            let text = str::from_utf8(bytes).map_err(|_| place().fault(NOT_UTF8))?;
            row.push(column, Form::Plain, if quoted_len.is_some() { text } else { text.trim() });
            at = end + 1;
            if at == self.lines.len() {
                return Ok(());
            }
        }
        Err(Place::line(line)
            .fault(format!("the row has more than {MAX_COLUMNS} cells: is a line break missing?")))
    }

    fn plain_end(&self, start: usize) -> usize {
        start
            + self.lines[start..].iter().take_while(|&&byte| byte != self.separator && byte != b'\n').count()
    }

    /// Reads a cell that starts with a quote. Gives its end and, unless the quote is part of the text as in
    /// `"Weird" Al`, its length in `unquoted`.
    fn unquote(&mut self, start: usize, place: Place) -> Result<(usize, Option<usize>), FileError> {
        let unclosed =
            || place.clone().fault("this quote is never closed: double a quote inside a quoted cell").fatal();
        let (mut at, mut len) = (start, 0);
        self.csv.reset();
        loop {
            self.unquoted.resize(self.unquoted.len().max(self.lines.len()), 0);
            let (result, read, written) = self.csv.read_field(&self.lines[at..], &mut self.unquoted[len..]);
            (at, len) = (at + read, len + written);
            if matches!(result, ReadFieldResult::Field { .. }) {
                break;
            }
            if self.lines.len() > MAX_ROW_BYTES / 2 || !self.append_line()? {
                return Err(unclosed());
            }
        }
        let raw = &self.lines[start..at - 1];
        let closed = raw.trim_ascii_end();
        let text = &self.unquoted[..len.saturating_sub(raw.len() - closed.len())];
        let doubled = text.iter().filter(|&&byte| byte == b'"').count();
        match closed.ends_with(b"\"") && closed.len() == text.len() + doubled + 2 {
            true => Ok((at - 1, Some(text.len()))),
            false if raw.contains(&b'\n') => Err(unclosed()),
            false => Ok((at - 1, None)),
        }
    }

    fn start_row(&mut self) -> Result<bool, FileError> {
        self.lines.clear();
        self.append_line()
    }

    /// A line ends at once with CR, so that a pipe is not kept waiting for an LF that may follow.
    fn append_line(&mut self) -> Result<bool, FileError> {
        let start = self.lines.len();
        loop {
            let buffer = self.text.fill_buf()?;
            if std::mem::take(&mut self.after_return) && buffer.first() == Some(&b'\n') {
                self.text.consume(1);
                continue;
            }
            if buffer.is_empty() && self.lines.len() == start {
                return Ok(false);
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let is_whole = end.is_some() || buffer.is_empty();
            self.lines.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let taken = end.map_or(buffer.len(), |end| end + 1);
            self.text.consume(taken);
            if self.lines.len() > MAX_ROW_BYTES {
                let cause = format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20);
                return Err(Place::line(self.lines_read + 1).fault(cause).fatal());
            }
            if is_whole {
                self.lines.push(b'\n');
                self.lines_read += 1;
                return Ok(true);
            }
        }
    }
}
