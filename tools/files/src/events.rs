//! The second pass over a file: its rows as events.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tamis_wire::json::DELETES;
use tamis_wire::keyed::no_key;
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value, text};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::binding::Binding;
use crate::column::Column;
use crate::error::{listed, quoted};
use crate::rows::{Cell, Form, Layout, Row, Rows};
use crate::spelling::{Spelling, is_missing};
use crate::survey::{Purpose, Survey};
use crate::{FileError, Options, Place, Source, value};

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
}

/// The type that rows become events of.
#[derive(Clone, Debug)]
pub enum Target {
    /// This one. Columns that it lacks are left out.
    Fixed(Arc<Schema>),
    /// This one, with an optional field appended for each column that it lacks.
    Growing(Arc<Schema>),
    /// One of this name that is inferred from the rows, and grows if a pipe brings more.
    Inferred(String),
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
        let survey = Survey::of(&mut source, options, Purpose::Inference, LONG_PATIENCE)?;
        survey.fault.clone().filter(|fault| !fault.is_pending()).map_or(Ok(()), Err)?;
        let (binding, _) = plan(&survey, options, Target::Inferred(name.to_owned()), &warn)?;
        Ok(Schema::clone(binding.schema()))
    };
    inferred().map_err(|error: FileError| error.in_file(&file))
}

/// Settles which field each column fills and how its cells are read.
fn plan(
    survey: &Survey,
    options: &Options,
    target: Target,
    warn: &dyn Fn(FileError),
) -> Result<(Binding, Spelling), FileError> {
    if let Layout::Table(header) = &survey.layout
        && let Some(line) = header.title_line
    {
        warn(Place::line(line).fault(format!(
            "left out as a title above the header on line {}; --header-line names another",
            header.line
        )));
    }
    if let Some(line) = survey.totals_line {
        warn(Place::line(line).fault("left out as a row of totals"));
    }
    if survey.fault.as_ref().is_some_and(FileError::is_pending) && matches!(target, Target::Inferred(_)) {
        warn(FileError::new(format!(
            "the type is inferred from the {} so far; a schema file is surer for a stream",
            if survey.rows == 1 { "one row".to_owned() } else { format!("{} rows", survey.rows) }
        )));
    }
    let grows = matches!(target, Target::Growing(_));
    let schema = match target {
        Target::Fixed(schema) | Target::Growing(schema) => schema,
        Target::Inferred(name) => {
            let inferred = survey.infer(&name, &survey.spelling(options, None), warn)?;
            let fields = inferred
                .fields()
                .iter()
                .filter(|it| options.key.is_empty() || !DELETES.contains(&&it.name[..]));
            inferred.with_fields(fields.cloned().collect()).map_err(FileError::new)?.into()
        }
    };
    let is_keyed = !options.key.is_empty() || !schema.key().is_empty();
    let is_flag = |column: usize| is_keyed && DELETES.contains(&&survey.names[column][..]);
    let mut binding = Binding::new(schema, &survey.names);
    let spelling = survey.spelling(options, Some(&binding));
    let strangers: Vec<_> = (0..survey.names.len())
        .filter(|&column| binding.field(column).is_none() && !survey.is_filler(column) && !is_flag(column))
        .collect();
    if grows {
        binding.grow(
            strangers.iter().filter_map(|&nth| Some((nth, survey.field(nth, &spelling, warn)?))).collect(),
        )?;
    }
    binding.set_key(&options.key, options.expire, &survey.names)?;
    // Rows that delete need only their keys.
    let may_delete = (0..survey.names.len()).any(is_flag);
    if !survey.names.is_empty() && !(may_delete && (grows || strangers.is_empty())) {
        let strangers: Vec<_> =
            strangers.iter().filter(|_| !grows).map(|&nth| survey.names[nth].as_str()).collect();
        check_columns(&binding, &survey.layout, &strangers, warn)?;
    }
    survey.check_unambiguous(&binding, &spelling)?;
    Ok((binding, spelling))
}

/// Refuses a file that is not of this type, and warns of one that only nearly is.
fn check_columns(
    binding: &Binding,
    layout: &Layout,
    strangers: &[&str],
    warn: &dyn Fn(FileError),
) -> Result<(), FileError> {
    let place = match layout {
        Layout::Table(header) if header.line > 0 => Place::line(header.line),
        _ => Place::default(),
    };
    let unbound = || binding.unbound().map(|(_, field)| field);
    let lacking = listed(unbound().map(|field| field.name.as_str()));
    if !strangers.is_empty() && unbound().count() == binding.schema().fields().len() {
        return Err(place.fault(format!("{}: its fields are {lacking}", binding.strangers(strangers))));
    }
    if matches!(layout, Layout::Table(_)) {
        if let Some(field) = unbound().find(|field| !field.optional) {
            let others = if strangers.is_empty() {
                String::new()
            } else {
                format!(", and {}", binding.strangers(strangers))
            };
            return Err(place.fault(format!("there is no column for the required field {field}{others}")));
        }
        if !lacking.is_empty() {
            warn(
                place.clone().fault(format!("there is no column for {lacking}, which every event will lack")),
            );
        }
    }
    if !strangers.is_empty() {
        warn(place.fault(left_out(binding, strangers)));
    }
    Ok(())
}

fn left_out(binding: &Binding, strangers: &[&str]) -> String {
    format!("{}, so those values are left out; --grow adds to the type", binding.strangers(strangers))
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
        let survey = Survey::of(&mut source, options, purpose, patience).map_err(named)?;
        let (binding, spelling) =
            plan(&survey, options, target, &|warning| watcher.warn(named(warning))).map_err(named)?;
        let bytes = source.into_reader(|| watcher.waiting()).map_err(|error| named(error.into()))?;
        let mut rows = Rows::new(bytes, &survey.layout, &survey.names, options);
        survey.totals_line.inspect(|&line| rows.skip(line));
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
            is_delete: false,
            watcher,
            warned: reported.map(|column| (column, Warning::LeftOut)).collect(),
        })
    }

    /// The type of the latest event. Unless the target is fixed, it may gain fields from one to the next.
    pub fn schema(&self) -> &Arc<Schema> {
        self.binding.schema()
    }

    /// The next row, or none at the end.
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
        if !self.rows.next(row)? {
            return Ok(false);
        }
        if self.binding.columns() < self.rows.names().len() {
            self.binding.extend(self.rows.names());
        }
        if self.grows {
            self.grow(row)?;
        }
        self.builder.clear();
        self.is_delete = false;
        for cell in row.cells() {
            self.set(row, cell).map_err(|cause| self.rows.place(row, cell.column).fault(cause))?;
        }
        Ok(true)
    }

    /// Adds a field for each column that has its first value in this row.
    fn grow(&mut self, row: &Row) -> Result<(), FileError> {
        let is_stranger = |column| {
            self.binding.field(column).is_none() && !self.binding.is_delete_flag(column, self.rows.names())
        };
        let new = row.filled().filter(|cell| is_stranger(cell.column)).map(|cell| {
            let mut column = Column::default();
            column.add(cell, row.line);
            (cell.column, Field::optional(&self.rows.names()[cell.column], column.infer(&self.spelling).0))
        });
        let new: Vec<_> = new.collect();
        if !new.is_empty() {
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
            FieldType::F64 if text.eq_ignore_ascii_case("nan") => self.builder.set(id, f64::NAN),
            _ if text.is_empty() && optional => return Ok(()),
            _ if text.is_empty() => return Err(format!("it is empty, and the field is a required {kind}")),
            _ if optional && is_missing(text) => {
                self.warn_once(row, cell, Warning::Missing);
                return Ok(());
            }
            _ => self.builder.set(id, value::of(text, cell.form, kind, &self.spelling)?),
        };
        set.map(drop).map_err(|error| error.to_string())
    }

    fn warn_once(&mut self, row: &Row, cell: Cell<'_>, warning: Warning) {
        if !self.warned.insert((cell.column, warning)) {
            return;
        }
        let cause = match warning {
            Warning::LeftOut => left_out(&self.binding, &[&self.rows.names()[cell.column]]),
            Warning::Missing => format!("{} is taken for no value, here and below", quoted(cell.text)),
            Warning::Decomposed => {
                "the text has accents apart from their letters, which a typed filter will \
                                    not match; --compose joins them"
                    .to_owned()
            }
        };
        self.watcher.warn(self.rows.place(row, cell.column).fault(cause).in_file(&self.file));
    }
}
