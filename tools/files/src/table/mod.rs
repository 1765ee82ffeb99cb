//! CSV, and its relatives with other separators.

mod header;
mod split;
mod zeek;

pub use header::Header;
use split::Splitter;

use crate::rows::Row;
use crate::text::Text;
use crate::{FileError, Place};

/// The rows below a header.
pub struct Table<'a> {
    splitter: Splitter<'a>,
    pub header: Header,
    /// A line of a Zeek log, as it is written.
    line: Row,
}

impl<'a> Table<'a> {
    pub fn new(text: Text<'a>, header: Header) -> Self {
        Self {
            splitter: Splitter::new(text, header.separator, header.zeek.is_none()),
            header,
            line: Row::default(),
        }
    }

    pub fn next(&mut self, row: &mut Row, skipped: &[u64]) -> Result<bool, FileError> {
        self.splitter.skip_to(self.header.line)?;
        while self.splitter.next(row, skipped)? {
            if let Some(zeek) = &self.header.zeek {
                std::mem::swap(row, &mut self.line);
                if !zeek.decode(&self.line, &self.header.names, row)? {
                    continue;
                }
            }
            if row.line != self.header.line && !is_blank(row) && !self.header.is_repeated_in(row) {
                return self.check_width(row).map(|()| true);
            }
        }
        Ok(false)
    }

    /// A row of another width has lost its end or has a stray separator, so its cells may be in the wrong columns.
    fn check_width(&self, row: &Row) -> Result<(), FileError> {
        let (cells, named) = (row.cells().len(), self.header.named);
        let (column, advice) = if cells < named {
            (cells, "write a separator for each empty cell")
        } else if used(row) > self.header.names.len() {
            (self.header.names.len(), "put quotes around a value that holds the separator")
        } else {
            return Ok(());
        };
        Err(Place::at(row.line, column + 1).fault(format!(
            "the row has {cells} cell{} and the header {named}: {advice}, or pass --skip-line {}",
            if cells == 1 { "" } else { "s" },
            row.line
        )))
    }
}

/// How many cells a row has, less the empty ones at its end.
fn used(row: &Row) -> usize {
    row.filled().next_back().map_or(0, |cell| cell.column + 1)
}

/// Whether a row holds nothing: only separators, a rule of dashes, or a Markdown fence.
fn is_blank(row: &Row) -> bool {
    let is_rule = |text: &str| row.cells().len() > 1 && text.bytes().all(|byte| byte == b'-');
    let is_fence = |text: &str| row.cells().len() == 1 && text.starts_with("```");
    row.filled().all(|cell| is_rule(cell.text) || is_fence(cell.text))
}
