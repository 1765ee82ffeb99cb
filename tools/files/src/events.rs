//! The second pass over a file: its rows as events.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tamis_wire::keyed::no_key;
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value, text};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::binding::Binding;
use crate::column::Column;
use crate::error::quoted;
use crate::json::Nesting;
use crate::margins::{Trailer, is_named_note};
use crate::plan::{Target, left_out, plan};
use crate::rows::{Cell, Form, Row, Rows};
use crate::spelling::{Spelling, is_missing, number};
use crate::survey::{Purpose, Survey};
use crate::{FileError, Options, Place, Source, value, widening};

/// How long a pipe's first events are held back so that a type can be inferred from more of them.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same when nothing waits for them.
const LONG_PATIENCE: Duration = Duration::from_secs(10);

/// Whoever reads events is told of what happens between them.
pub trait Watcher {
    /// Something was assumed or left out, and reading goes on.
    fn warn(&self, warning: FileError);

    /// The next read from a pipe may wait, so now is the time to send the events so far.
    fn waiting(&self) -> io::Result<()> {
        Ok(())
    }

    /// The next event needs this definition. If somebody else has changed the type meanwhile, the answer is what it is
    /// now, and reading goes on from that.
    fn declare(&self, _schema: &Arc<Schema>) -> io::Result<Option<Arc<Schema>>> {
        Ok(None)
    }
}

/// The type that holds every row of a file.
pub fn infer(
    mut source: Source,
    options: &Options,
    name: &str,
    watcher: &dyn Watcher,
) -> Result<Schema, FileError> {
    let file = source.name().to_owned();
    let warn = |warning: FileError| watcher.warn(warning.in_file(&file));
    let mut inferred = || {
        let nesting = Nesting { is_wanted: options.nest, schema: None };
        let survey = Survey::of(&mut source, options, (Purpose::Inference, &nesting), LONG_PATIENCE)?;
        survey.fault.clone().filter(|fault| !fault.is_pending()).map_or(Ok(()), Err)?;
        let (binding, _) = plan(&survey, options, Target::Inferred(name.to_owned()), &warn)?;
        Ok(Schema::clone(binding.schema()))
    };
    inferred().map_err(|error: FileError| error.in_file(&file))
}

/// One row.
pub struct Change<'a> {
    /// The line that it starts on.
    pub line: u64,
    /// Its event, or only its key.
    pub event: Event<'a>,
    /// Whether it deletes that key.
    pub is_delete: bool,
}

/// A file's rows as events, one at a time.
pub struct Events<'a> {
    file: String,
    rows: Rows<'a>,
    row: Row,
    binding: Binding,
    spelling: Spelling,
    builder: EventBuilder,
    grows: bool,
    composes: bool,
    nests: bool,
    /// The rows beyond this line have not been surveyed.
    surveyed_to: u64,
    /// The columns that have had a number which a float would round.
    long_columns: HashSet<usize>,
    /// Whether the latest row deletes its key.
    is_delete: bool,
    watcher: &'a dyn Watcher,
    /// Each kind of warning is given once for a column.
    warned: HashSet<(usize, Warning)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Warning {
    LeftOut,
    Missing,
    Decomposed,
    Rounded,
}

impl<'a> Events<'a> {
    /// Makes the first pass. On a pipe, it waits for the first row.
    pub fn open(
        mut source: Source,
        options: &Options,
        target: Target,
        watcher: &'a dyn Watcher,
    ) -> Result<Self, FileError> {
        let file = source.name().to_owned();
        let named = |error: FileError| error.in_file(&file);
        let grows = !matches!(target, Target::Fixed(_));
        let (purpose, patience) =
            if grows { (Purpose::Inference, PATIENCE) } else { (Purpose::Spelling, PATIENCE / 10) };
        let known = if let Target::Fixed(schema) | Target::Growing(schema) = &target {
            Some(schema.clone())
        } else {
            None
        };
        let nesting = Nesting { is_wanted: options.nest, schema: known };
        let survey = Survey::of(&mut source, options, (purpose, &nesting), patience).map_err(named)?;
        let (binding, spelling) =
            plan(&survey, options, target, &|warning| watcher.warn(named(warning))).map_err(named)?;
        let bytes = source.into_reader(|| watcher.waiting()).map_err(|error| named(error.into()))?;
        let mut rows = Rows::new(bytes, &survey.layout, &survey.names, options, nesting);
        survey.trailers.iter().for_each(|&(line, _)| rows.skip(line));
        let reported = (0..survey.names.len()).filter(|&column| !survey.is_filler(column));
        Ok(Self {
            file,
            rows,
            row: Row::default(),
            builder: EventBuilder::new(binding.schema().clone()),
            binding,
            spelling,
            grows,
            composes: options.compose,
            nests: options.nest,
            surveyed_to: survey.last_line,
            long_columns: HashSet::new(),
            is_delete: false,
            watcher,
            warned: reported.map(|column| (column, Warning::LeftOut)).collect(),
        })
    }

    /// The type of the latest event. Unless the target is fixed, it may change from one to the next.
    pub fn schema(&self) -> &Arc<Schema> {
        self.binding.schema()
    }

    /// The next row, or none at the end. After a [bad row](FileError::is_bad_row), reading can go on.
    pub fn read(&mut self) -> Result<Option<Change<'_>>, FileError> {
        let mut row = std::mem::take(&mut self.row);
        let filled = self.fill(&mut row).map_err(|error| error.in_file(&self.file));
        self.row = row;
        if !filled? {
            return Ok(None);
        }
        let line = self.row.line;
        let fault = |cause: &dyn Display| Place::line(line).fault(cause.to_string()).in_file(&self.file);
        let event = if self.is_delete { self.builder.finish_key() } else { self.builder.finish() };
        let event = event.map_err(|error| fault(&error))?;
        match event.missing_key() {
            Some(field) => Err(fault(&no_key(event.schema(), field))),
            None => Ok(Some(Change { line, event, is_delete: self.is_delete })),
        }
    }

    fn fill(&mut self, row: &mut Row) -> Result<bool, FileError> {
        loop {
            if !self.rows.next(row)? {
                return Ok(false);
            }
            if row.line <= self.surveyed_to || !is_named_note(row) {
                break;
            }
            self.watcher.warn(Place::line(row.line).fault(Trailer::Footnote.warning()).in_file(&self.file));
        }
        let (known, names) = (self.binding.columns(), self.rows.names());
        if known < names.len() {
            self.binding.extend(names);
            let inexact = (known..names.len())
                .filter_map(|column| Some((column, self.binding.inexact(column, names)?)));
            inexact.for_each(|(column, cause)| {
                self.watcher.warn(self.rows.place(row, column).fault(cause).in_file(&self.file))
            });
        }
        while !self.build(row)? {}
        Ok(true)
    }

    /// Returns false if it must be done again, as somebody else has changed the type. A bad row changes nothing.
    fn build(&mut self, row: &Row) -> Result<bool, FileError> {
        let mut before = None;
        let mut outcome = if self.grows { self.grow(row, &mut before) } else { Ok(()) };
        while outcome.is_ok() {
            self.builder.clear();
            self.is_delete = false;
            let Some((cell, cause)) = row.cells().find_map(|cell| Some((cell, self.set(row, cell).err()?)))
            else {
                break;
            };
            outcome =
                self.widen(cell, &mut before).ok_or_else(|| self.rows.place(row, cell.column).fault(cause));
        }
        let Some(before) = before else { return outcome.map(|()| true) };
        let binding = match &outcome {
            Err(_) => before,
            Ok(()) => match self.watcher.declare(self.binding.schema())? {
                None => return Ok(true),
                Some(newer) => Binding::new(newer, self.rows.names()),
            },
        };
        (self.builder, self.binding) = (EventBuilder::new(binding.schema().clone()), binding);
        outcome.map(|()| false)
    }

    /// Gives a cell's field a type that holds its number, if it may. `before` keeps the binding as the row found it.
    fn widen(&mut self, cell: Cell<'_>, before: &mut Option<Binding>) -> Option<()> {
        let (id, &Field { kind, .. }) = self.binding.field(cell.column).filter(|_| self.grows)?;
        let is_numeric = !kind.is_variable() && !matches!(kind, FieldType::Bool | FieldType::Timestamp);
        let plain =
            value::number(cell.text.trim(), cell.form, &self.spelling).ok()?.filter(|_| is_numeric)?;
        before.get_or_insert_with(|| self.binding.clone());
        self.binding
            .widen(id, widening::wider(kind, &plain, self.long_columns.contains(&cell.column)))
            .ok()?;
        self.builder = EventBuilder::new(self.binding.schema().clone());
        Some(())
    }

    /// Adds a field for each column that has its first value in this row.
    fn grow(&mut self, row: &Row, before: &mut Option<Binding>) -> Result<(), FileError> {
        let is_stranger = |column| {
            self.binding.field(column).is_none() && !self.binding.is_delete_flag(column, self.rows.names())
        };
        let new = row.filled().filter(|cell| is_stranger(cell.column)).map(|cell| {
            let mut column = Column::default();
            column.add(cell, row.line);
            (
                cell.column,
                Field::optional(&self.rows.names()[cell.column], column.infer(&self.spelling, self.nests).0),
            )
        });
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
            *before = Some(self.binding.clone());
            self.binding.grow(new)?;
            self.builder = EventBuilder::new(self.binding.schema().clone());
        }
        Ok(())
    }

    fn set(&mut self, row: &Row, cell: Cell<'_>) -> Result<(), String> {
        let Some((id, &Field { kind, optional, .. })) = self.binding.field(cell.column) else {
            if self.binding.is_delete_flag(cell.column, self.rows.names()) && !cell.text.trim().is_empty() {
                self.is_delete |= value::of(cell.text.trim(), cell.form, FieldType::Bool, &self.spelling)?
                    == Value::Bool(true);
            } else if !cell.text.is_empty() {
                self.warn_once(row, cell, Warning::LeftOut);
            }
            return Ok(());
        };
        let text = cell.text.trim();
        let set = match kind {
            // A table has only one way to write both the empty string and no value.
            FieldType::String | FieldType::Bytes
                if cell.text.is_empty()
                    && cell.form == Form::Plain
                    && (optional || self.binding.schema().key().contains(&id)) =>
            {
                return Ok(());
            }
            FieldType::String if cell.text.is_ascii() || is_nfc(cell.text) => self.builder.set(id, cell.text),
            FieldType::String if self.composes => {
                self.builder.set(id, cell.text.nfc().collect::<String>().as_str())
            }
            FieldType::String => {
                self.warn_once(row, cell, Warning::Decomposed);
                self.builder.set(id, cell.text)
            }
            FieldType::Bytes => {
                return text::set(&mut self.builder, id, text).map_err(|error| error.to_string());
            }
            FieldType::Json if cell.form == Form::Quoted => self.builder.set(id, cell.text),
            FieldType::Json if cell.form != Form::Plain => self.builder.set(id, Value::Json(text)),
            FieldType::F64 if text.eq_ignore_ascii_case("nan") => self.builder.set(id, f64::NAN),
            _ if text.is_empty() && optional => return Ok(()),
            _ if text.is_empty() => return Err(format!("it is empty, and the field is a required {kind}")),
            _ if optional && is_missing(text) => {
                self.warn_once(row, cell, Warning::Missing);
                return Ok(());
            }
            FieldType::Json => self.builder.set(id, Value::Json(&value::json(cell.text, &self.spelling)?)),
            _ => {
                let value = value::of(text, cell.form, kind, &self.spelling)?;
                self.note_digits(row, cell, value);
                self.builder.set(id, value)
            }
        };
        set.map(drop).map_err(|error| error.to_string())
    }

    /// Only a number of over 15 digits can be changed by a float.
    #[inline]
    fn note_digits(&mut self, row: &Row, cell: Cell<'_>, value: Value<'_>) {
        let plain = (cell.text.len() > 15 && !matches!(value, Value::Timestamp(_)))
            .then(|| value::number(cell.text.trim(), cell.form, &self.spelling).ok()?)
            .flatten();
        match (plain, value) {
            (Some(_), Value::Float(_)) if self.warned.contains(&(cell.column, Warning::Rounded)) => {}
            (Some(plain), Value::Float(float)) if number::is_rounded(&plain, float) => {
                self.warn_once(row, cell, Warning::Rounded)
            }
            (Some(_), Value::Int(_) | Value::UInt(_) | Value::Decimal(_)) => {
                _ = self.long_columns.insert(cell.column)
            }
            _ => {}
        }
    }

    fn warn_once(&mut self, row: &Row, cell: Cell<'_>, warning: Warning) {
        if !self.warned.insert((cell.column, warning)) {
            return;
        }
        let cause = match warning {
            Warning::LeftOut => left_out(&self.binding, &[&self.rows.names()[cell.column]]),
            Warning::Missing => format!("{} is taken for no value, here and below", quoted(cell.text)),
            Warning::Rounded => format!(
                "{} has more digits than an f64 holds, and is rounded, as others below may be",
                quoted(cell.text)
            ),
            Warning::Decomposed => {
                "the text has accents apart from their letters, which a typed filter will \
                                    not match; --compose joins them"
                    .to_owned()
            }
        };
        self.watcher.warn(self.rows.place(row, cell.column).fault(cause).in_file(&self.file));
    }
}
