//! JSON Lines and JSON arrays, an object at a time. Nested objects become dotted names, or stay whole.

mod records;
mod scanner;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde::de::{Deserialize, IgnoredAny};
use tamis_wire::json::{JsonError, Member, for_each_member, minified};
use tamis_wire::{FieldType, Schema};

use self::records::Records;
use self::scanner::Scanner;
use crate::error::quoted;
use crate::rows::{Form, Row};
use crate::text::{NOT_UTF8, Text, tidy_name};
use crate::{FileError, Place};

/// Keys that are data, such as ids, would otherwise be remembered without end.
const MAX_NAMES: usize = crate::rows::MAX_COLUMNS;

/// Which inner objects stay whole.
#[derive(Clone, Default)]
pub struct Nesting {
    /// Those that the type does not take apart, or else only those for which it has a `json` field.
    pub is_wanted: bool,
    pub schema: Option<Arc<Schema>>,
}

impl Nesting {
    fn is_whole(&self, path: &str) -> bool {
        let Some(schema) = &self.schema else { return self.is_wanted };
        let is_inside = |name: &str| name.strip_prefix(path).is_some_and(|rest| rest.starts_with('.'));
        match schema.find(path) {
            Some(id) if schema.fields()[id.index()].kind == FieldType::Json => true,
            _ => self.is_wanted && !schema.fields().iter().any(|field| is_inside(&field.name)),
        }
    }
}

pub struct Objects<'a> {
    records: Option<Records>,
    nesting: Nesting,
    /// After what is not JSON: the column at or before which a line must start with `{` for reading to go on.
    resumes_at: Option<usize>,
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
    pub fn new(text: Text<'a>, names: &[String], records: Option<&str>, nesting: Nesting) -> Self {
        let columns = Columns {
            names: names.to_vec(),
            numbers: names.iter().cloned().zip(0..).collect(),
            seen: vec![(0, 0); names.len()],
            objects: 0,
        };
        let (scanner, records) = (Scanner::new(text), records.map(Records::new));
        let (resumes_at, array, object, start) = Default::default();
        Self { records, nesting, resumes_at, scanner, array, object, start, columns }
    }

    pub fn names(&self) -> &[String] {
        &self.columns.names
    }

    pub fn is_document(&self) -> bool {
        self.array.is_none()
    }

    pub fn place(&self, column: usize) -> Place {
        let offset = self.columns.seen.get(column).filter(|&&(object, _)| object == self.columns.objects);
        self.start.after(&self.object[..offset.map_or(0, |&(_, offset)| offset)])
    }

    pub fn next(&mut self, row: &mut Row, skipped: &[u64]) -> Result<bool, FileError> {
        while self.find_object(skipped)? {
            self.start = self.scanner.place();
            row.start(self.scanner.line());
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
        let walked =
            for_each_member(&self.object, &|path| self.nesting.is_whole(path), &mut |path, member| {
                // A string with escapes is a copy, and so is placed at the start of its object.
                let offset = member
                    .text()
                    .and_then(|text| self.object.as_bytes().element_offset(text.as_bytes().first()?));
                match (self.columns.claim(path, offset.unwrap_or(0)), member) {
                    (Err(cause), _) => refusal = Some(cause),
                    (Ok(column), Member::Array(json) | Member::Object(json)) => {
                        row.push(column, Form::Nested, &minified(json))
                    }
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
        while let Some(column) = self.resumes_at {
            self.scanner.skip_rest_of_line()?;
            self.scanner.skip_while(|byte| byte.is_ascii_whitespace())?;
            let is_start = |byte| {
                self.scanner.column() <= column && (byte == b'{' || (byte == b']' && self.array.is_some()))
            };
            let next = self.scanner.ahead().first().copied();
            self.resumes_at.take_if(|_| next.is_none_or(is_start));
        }
        while let Some(byte) = self.scanner.peek()? {
            match byte {
                _ if self.array.is_none() && skipped.contains(&self.scanner.line()) => {}
                b'{' if let Some(records) = self.records.as_mut().filter(|_| self.array.is_none()) => {
                    records.enter(&mut self.scanner)?;
                    self.array = Some(self.scanner.place());
                }
                b'{' => return Ok(true),
                b' ' | b'\t' | b'\r' | b'\n' | b',' => {}
                b'[' if self.array.is_none() && self.records.is_none() => {
                    self.array = Some(self.scanner.place())
                }
                b']' if self.array.take().is_some() => {
                    self.scanner.advance();
                    self.records.iter_mut().try_for_each(|records| records.leave(&mut self.scanner))?;
                    continue;
                }
                _ if self.records.is_some() && self.array.is_none() => {
                    return Err(self
                        .scanner
                        .place()
                        .fault("--records names a list in a JSON object, and this is none")
                        .fatal());
                }
                b'/' | b'`' if self.scanner.ahead().get(1).is_none_or(|&next| next == byte) => {
                    self.scanner.skip_rest_of_line()?;
                    continue;
                }
                _ => {
                    let line = self.scanner.ahead().split(|&byte| byte == b'\n').next();
                    let found = quoted(&String::from_utf8_lossy(line.unwrap_or_default()));
                    let cause = format!("an event is a JSON object, in braces, and this is {found}");
                    self.resumes_at = Some(self.scanner.column());
                    return Err(self.scanner.place().fault(cause));
                }
            }
            self.scanner.advance();
        }
        self.array.take().map_or(Ok(false), |place| {
            Err(place.fault("this array is never closed: the file is cut short").fatal())
        })
    }

    /// `serde_json` reads a byte at a time and none past the closing brace, so a pipe is never kept waiting.
    fn read_object(&mut self) -> Result<(), FileError> {
        let (line, column) = (self.scanner.line(), self.scanner.column());
        self.scanner.start_taking();
        let checked = IgnoredAny::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.scanner));
        match checked {
            Ok(IgnoredAny) => {}
            Err(error) if error.is_io() => return Err(self.unreadable(error.into())),
            Err(error) => {
                let fault = self.malformed(&error);
                // It may have run on into the next object.
                self.scanner.give_back(line, column);
                self.resumes_at = Some(column);
                return Err(fault);
            }
        }
        let taken = self.scanner.taken();
        let object = str::from_utf8(taken).map_err(|error| {
            self.start.after(&String::from_utf8_lossy(&taken[..error.valid_up_to()])).fault(NOT_UTF8)
        })?;
        object.clone_into(&mut self.object);
        Ok(())
    }

    fn unreadable(&self, error: io::Error) -> FileError {
        match error.kind() {
            io::ErrorKind::FileTooLarge => self.start.clone().fault(error).fatal(),
            _ => error.into(),
        }
    }

    /// An object that was cut off only fails on a later line, so the place is that of the last byte it had.
    fn malformed(&self, error: &serde_json::Error) -> FileError {
        let taken = String::from_utf8_lossy(self.scanner.taken());
        let (before, last) = taken.split_at(taken.floor_char_boundary(taken.len().saturating_sub(1)));
        let next_line = before.rsplit_once('\n').filter(|(_, rest)| rest.is_empty() && last == "{");
        let has_run_on = self.start.column == Some(1) && before.contains("\n{");
        if error.is_eof() || has_run_on || next_line.is_some() || last == "\n" {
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
