//! JSON Lines and JSON arrays, an object at a time. Nested objects become dotted names.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use serde::de::{Deserialize, IgnoredAny};
use tamis_wire::json::{JsonError, Member, for_each_member};

use crate::error::quoted;
use crate::rows::{Form, MAX_ROW_BYTES, Row};
use crate::text::{NOT_UTF8, Text, tidy_name};
use crate::{FileError, Place};

/// Keys that are data, such as ids, would otherwise be remembered without end.
const MAX_NAMES: usize = crate::rows::MAX_COLUMNS;

pub struct Objects<'a> {
    scanner: Scanner<'a>,
    /// Where the array that is being read opened.
    array: Option<Place>,
    object: String,
    start: Place,
    columns: Columns,
}

#[derive(Default)]
struct Columns {
    names: Vec<String>,
    /// By name, and by each other way in which the name has been written.
    numbers: HashMap<String, usize>,
    /// For each column, the object that last had it and the offset of its value there.
    seen: Vec<(u64, usize)>,
    objects: u64,
}

impl<'a> Objects<'a> {
    pub fn new(text: Text<'a>, names: &[String]) -> Self {
        let columns = Columns {
            names: names.to_vec(),
            numbers: names.iter().cloned().zip(0..).collect(),
            seen: vec![(0, 0); names.len()],
            objects: 0,
        };
        let scanner = Scanner { text, line: 1, column: 1, taken: vec![], last: 0 };
        Self { scanner, array: None, object: String::new(), start: Place::default(), columns }
    }

    pub fn names(&self) -> &[String] {
        &self.columns.names
    }

    pub fn place(&self, column: usize) -> Place {
        let offset = self.columns.seen.get(column).filter(|&&(object, _)| object == self.columns.objects);
        self.start.after(&self.object[..offset.map_or(0, |&(_, offset)| offset)])
    }

    pub fn next(&mut self, row: &mut Row, skipped: &[u64]) -> Result<bool, FileError> {
        while self.find_object(skipped)? {
            self.start = self.scanner.place();
            row.start(self.scanner.line);
            self.read_object()?;
            if !skipped.contains(&row.line) {
                return self.split(row).map(|()| true);
            }
        }
        Ok(false)
    }

    fn split(&mut self, row: &mut Row) -> Result<(), FileError> {
        self.columns.objects += 1;
        let mut refusal = None;
        let walked = for_each_member(&self.object, &mut |path, member| {
            // A string with escapes is a copy, and so is placed at the start of its object.
            let offset = member
                .text()
                .and_then(|text| self.object.as_bytes().element_offset(text.as_bytes().first()?));
            match (self.columns.claim(path, offset.unwrap_or(0)), member) {
                (Err(cause), _) => refusal = Some(cause),
                (Ok(column), Member::Array(list)) => row.push(column, Form::List, &minified(list)),
                (Ok(column), Member::String(text)) => row.push(column, Form::Quoted, text),
                (Ok(column), literal) => {
                    literal.text().into_iter().for_each(|text| row.push(column, Form::Literal, text))
                }
            }
            Ok(())
        });
        let unreadable = walked.err().map(|error| match error {
            JsonError::Syntax(error) => without_position(&error),
            error => error.to_string(),
        });
        refusal.or(unreadable).map_or(Ok(()), |cause| Err(self.start.clone().fault(cause)))
    }

    /// Passes over what lies between objects: space, commas, an array's brackets, comments and fences.
    fn find_object(&mut self, skipped: &[u64]) -> Result<bool, FileError> {
        while let Some(byte) = self.scanner.peek()? {
            match byte {
                _ if self.array.is_none() && skipped.contains(&self.scanner.line) => {}
                b'{' => return Ok(true),
                b' ' | b'\t' | b'\r' | b'\n' | b',' => {}
                b'[' if self.array.is_none() => self.array = Some(self.scanner.place()),
                b']' if self.array.is_some() => self.array = None,
                b'/' | b'`' if self.scanner.text.buffer().get(1).is_none_or(|&next| next == byte) => {
                    while self.scanner.peek()?.is_some_and(|byte| !matches!(byte, b'\r' | b'\n')) {
                        self.scanner.advance();
                    }
                    continue;
                }
                _ => {
                    let line = self.scanner.text.buffer().split(|&byte| byte == b'\n').next();
                    let found = quoted(&String::from_utf8_lossy(line.unwrap_or_default()));
                    let cause = format!("an event is a JSON object, in braces, and this is {found}");
                    return Err(self.scanner.place().fault(cause));
                }
            }
            self.scanner.advance();
        }
        self.array
            .take()
            .map_or(Ok(false), |place| Err(place.fault("this array is never closed: the file is cut short")))
    }

    /// `serde_json` reads a byte at a time and none past the closing brace, so a pipe is never kept waiting.
    fn read_object(&mut self) -> Result<(), FileError> {
        self.scanner.taken.clear();
        let checked = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.scanner));
        match checked {
            Ok(IgnoredAny) => {}
            Err(error) if error.is_io() => return Err(self.unreadable(error.into())),
            Err(error) => return Err(self.malformed(&error)),
        }
        let taken = &self.scanner.taken;
        let object = str::from_utf8(taken).map_err(|error| {
            self.start.after(&String::from_utf8_lossy(&taken[..error.valid_up_to()])).fault(NOT_UTF8)
        })?;
        object.clone_into(&mut self.object);
        Ok(())
    }

    fn unreadable(&self, error: io::Error) -> FileError {
        match error.kind() {
            io::ErrorKind::FileTooLarge => self.start.clone().fault(error),
            _ => error.into(),
        }
    }

    /// An object that was cut off only fails on a later line, so the place is that of the last byte it had.
    fn malformed(&self, error: &serde_json::Error) -> FileError {
        let taken = String::from_utf8_lossy(&self.scanner.taken);
        let (before, last) = taken.split_at(taken.floor_char_boundary(taken.len().saturating_sub(1)));
        let next_line = before.rsplit_once('\n').filter(|(_, rest)| rest.is_empty() && last == "{");
        if error.is_eof() || next_line.is_some() || last == "\n" {
            return self.start.clone().fault("this JSON object is never closed: its end is missing");
        }
        let hint = match last {
            "N" | "I" => ": JSON has no NaN or Infinity, so write null or put it in quotes",
            "'" => ": JSON strings take double quotes",
            "}" | "]" if before.trim_end().ends_with(',') => ": remove the comma before this",
            _ => "",
        };
        self.start.after(before).fault(format!("this is not JSON ({}){hint}", without_position(error)))
    }
}

impl Columns {
    /// The column of a member of the current object.
    fn claim(&mut self, path: &str, offset: usize) -> Result<usize, String> {
        let column = match self.numbers.get(path) {
            Some(&column) => column,
            None => self.add(path)?,
        };
        let (object, _) = std::mem::replace(&mut self.seen[column], (self.objects, offset));
        if object == self.objects {
            Err(format!("the object has {} twice", quoted(path)))
        } else {
            Ok(column)
        }
    }

    fn add(&mut self, path: &str) -> Result<usize, String> {
        if self.numbers.len() >= MAX_NAMES {
            return Err(format!("the file has more than {MAX_NAMES} different keys"));
        }
        let column = *self.numbers.entry(tidy_name(path)).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.seen.push((0, 0));
            self.names.len() - 1
        });
        self.numbers.insert(path.to_owned(), column);
        Ok(column)
    }
}

fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause).to_owned()
}

/// JSON without the space between its tokens, so that indentation does not change a value.
fn minified(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let is_kept = |&c: &char| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// Counts lines and columns, and keeps the bytes that are read through it.
struct Scanner<'a> {
    text: Text<'a>,
    line: u64,
    column: usize,
    taken: Vec<u8>,
    last: u8,
}

impl Scanner<'_> {
    fn place(&self) -> Place {
        Place::at(self.line, self.column)
    }

    #[inline]
    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.text.fill_buf()?.first().copied())
    }

    /// Passes the byte that was peeked at.
    #[inline]
    fn advance(&mut self) {
        let byte = self.text.buffer()[0];
        self.text.consume(1);
        match (std::mem::replace(&mut self.last, byte), byte) {
            (b'\r', b'\n') | (_, 0x80..0xc0) => {}
            (_, b'\r' | b'\n') => (self.line, self.column) = (self.line + 1, 1),
            _ => self.column += 1,
        }
    }
}

impl Read for Scanner<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken.len() >= MAX_ROW_BYTES {
            let cause = format!("this object is longer than {} MiB", MAX_ROW_BYTES >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let (Some(slot), Some(byte)) = (buffer.first_mut(), self.peek()?) else { return Ok(0) };
        self.advance();
        self.taken.push(byte);
        *slot = byte;
        Ok(1)
    }
}
