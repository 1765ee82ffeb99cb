//! Zeek's logs: tables whose `#` lines name the separator, the fields, their types and the words for no value.

use std::io::{BufRead, Read};

use tamis_wire::FieldType;

use super::Header;
use crate::rows::{Form, Row};
use crate::text::Text;
use crate::{FileError, Place};

const FIRST: &str = "#separator ";
/// The lines before the first row are a handful.
const MAX_DIRECTIVES: u64 = 32;

#[derive(Clone, Debug)]
pub struct Zeek {
    unset: String,
    empty: String,
    /// By column.
    kinds: Vec<FieldType>,
}

impl Zeek {
    /// The header of a text, if that is such a log.
    pub fn header(mut text: Text<'_>) -> Result<Option<Header>, FileError> {
        // A pipe is not waited for beyond the first byte that differs.
        let mut bytes = text.by_ref().bytes();
        for expected in FIRST.bytes() {
            if bytes.next().transpose()? != Some(expected) {
                return Ok(None);
            }
        }
        let mut zeek = Self { unset: "-".to_owned(), empty: "(empty)".to_owned(), kinds: vec![] };
        let (mut separator, mut header) = ('\t', None);
        for (number, line) in (1..MAX_DIRECTIVES).zip(FIRST.as_bytes().chain(text).lines()) {
            let line = line?;
            let mut words = line.split(separator);
            match (words.next().unwrap_or_default(), line.strip_prefix(FIRST)) {
                (_, Some(given)) => {
                    separator = unescaped(given.trim()).chars().next().filter(char::is_ascii).unwrap_or('\t')
                }
                ("#unset_field", _) => zeek.unset = words.collect(),
                ("#empty_field", _) => zeek.empty = words.collect(),
                ("#fields", _) => header = Some(Header::new(separator as u8, number, words)?),
                ("#types", _) => {
                    zeek.kinds = words.map(kind).collect();
                    break;
                }
                (first, _) if first.starts_with('#') => {}
                _ => break,
            }
        }
        let header = header
            .ok_or_else(|| FileError::new("it starts as a Zeek log does, and has no `#fields` line"))?;
        Ok(Some(header.of_zeek(zeek)))
    }

    pub fn kind(&self, column: usize) -> Option<FieldType> {
        self.kinds.get(column).copied()
    }

    /// Puts the values of a line's cells into `row`. Returns false if it is a directive. Logs that were joined end to end must
    /// have the same fields.
    pub fn decode(&self, line: &Row, names: &[String], row: &mut Row) -> Result<bool, FileError> {
        match line.cells().next().map(|cell| cell.text) {
            Some("#fields") if !line.cells().skip(1).map(|cell| cell.text).eq(names) => {
                return Err(Place::line(line.line)
                    .fault("a log with other fields starts here: publish it by itself")
                    .fatal());
            }
            Some(first) if first.starts_with('#') => return Ok(false),
            _ => row.start(line.line),
        }
        for cell in line.cells() {
            match cell.text {
                text if text == self.unset => row.push(cell.column, Form::Plain, ""),
                text if text == self.empty => row.push(cell.column, Form::Quoted, ""),
                text => row.push(cell.column, Form::Plain, &unescaped(text)),
            }
        }
        Ok(true)
    }
}

/// A time stays the count of seconds that it is written as.
fn kind(name: &str) -> FieldType {
    match name {
        "bool" => FieldType::Bool,
        "int" | "port" => FieldType::I64,
        "count" => FieldType::U64,
        "double" | "interval" | "time" => FieldType::F64,
        _ => FieldType::String,
    }
}

/// `\x09` is a byte, and `\\` a backslash. Escapes that do not make UTF-8 stay as they are written.
fn unescaped(text: &str) -> String {
    let (mut bytes, mut rest) = (vec![], text.as_bytes());
    while let [first, ..] = *rest {
        let code = rest
            .strip_prefix(b"\\x")
            .and_then(|it| u8::from_str_radix(str::from_utf8(it.get(..2)?).ok()?, 16).ok());
        bytes.push(code.unwrap_or(first));
        rest = &rest[if code.is_some() { 4 } else { 1 + usize::from(rest.starts_with(b"\\\\")) }..];
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
}
