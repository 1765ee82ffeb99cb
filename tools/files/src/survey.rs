//! The first pass over a file: how it is written, and what its columns hold.

use std::time::Duration;

use jiff::tz::TimeZone;
use tamis_wire::{Field, FieldType, Schema};

use crate::binding::Binding;
use crate::column::{Column, Doubt, Sample};
use crate::error::quoted;
use crate::json::Nesting;
use crate::margins::{Trailer, gives_units, has_only_labels};
use crate::rows::{Form, Layout, Row, Rows};
use crate::spelling::Spelling;
use crate::{DateOrder, DecimalMark, FileError, Options, Place, Source};

/// When the type is known, so many rows are enough, unless a spelling is still in doubt.
const ROWS_FOR_SPELLING: u64 = 100_000;

/// So many rows at the end may be totals and footnotes.
const MAX_TRAILERS: usize = 32;

/// What a survey is for, which decides how much it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Spelling,
    Inference,
}

pub struct Survey {
    pub layout: Layout,
    pub names: Vec<String>,
    columns: Vec<Column>,
    pub rows: u64,
    /// The line of the last row that it has read.
    pub last_line: u64,
    /// The last rows that are no events, by their lines.
    pub trailers: Vec<(u64, Trailer)>,
    /// If the first row is a JSON document with a list of objects: the longest such, and whether it is GeoJSON.
    pub wrapper: Option<(usize, bool)>,
    nests: bool,
    /// The line of a first row that has only labels above columns of numbers.
    units_line: Option<u64>,
    /// What ended the survey before the file's end. The second pass will meet it in its turn.
    pub fault: Option<FileError>,
}

impl Survey {
    /// Surveys a file, or the rows that a pipe delivers within `patience` of its first.
    pub fn of(
        source: &mut Source,
        options: &Options,
        (purpose, nesting): (Purpose, &Nesting),
        patience: Duration,
    ) -> Result<Self, FileError> {
        loop {
            source.gather(patience)?;
            let survey = Layout::of(source, options)
                .and_then(|layout| Self::read(source, layout, options, purpose, nesting.clone()));
            if !survey.as_ref().is_err_and(FileError::is_pending) {
                return survey;
            }
        }
    }

    fn read(
        source: &Source,
        layout: Layout,
        options: &Options,
        purpose: Purpose,
        nesting: Nesting,
    ) -> Result<Self, FileError> {
        let mut rows = Rows::new(source.preview()?, &layout, &[], options, nesting);
        let mut survey = Self {
            layout,
            names: vec![],
            columns: vec![],
            rows: 0,
            last_line: 0,
            trailers: vec![],
            wrapper: None,
            nests: options.nest,
            units_line: None,
            fault: None,
        };
        // The first and the last rows are held back until the others show whether they are data.
        let (mut row, mut first, mut last) = (Row::default(), None::<Row>, Vec::<(Row, Trailer)>::new());
        loop {
            match rows.next(&mut row) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) if options.skip_bad && fault.is_bad_row() => continue,
                Err(fault) if survey.rows == 0 => return Err(fault),
                Err(fault) => {
                    survey.fault = Some(fault);
                    break;
                }
            }
            (survey.rows, survey.last_line) = (survey.rows + 1, row.line);
            survey.wrapper =
                (survey.rows == 1 && rows.is_document()).then(|| wrapper(&row, rows.names())).flatten();
            let trailer = Trailer::suspected_in(&row).filter(|_| survey.rows > 1);
            if trailer.is_none() || last.len() == MAX_TRAILERS {
                last.drain(..).for_each(|(row, _)| survey.add(&row));
            }
            match trailer {
                Some(trailer) => last.push((row.clone(), trailer)),
                None if survey.rows == 1 && has_only_labels(&row) => first = Some(row.clone()),
                None => survey.add(&row),
            }
            if purpose == Purpose::Spelling
                && survey.rows.is_multiple_of(ROWS_FOR_SPELLING)
                && survey.is_settled(options)
            {
                last.drain(..).for_each(|(row, _)| survey.add(&row));
                break;
            }
        }
        survey.names = rows.names().to_vec();
        survey.columns.resize_with(survey.names.len(), Column::default);
        survey.units_line =
            first.as_ref().filter(|row| gives_units(row, &survey.columns)).map(|row| row.line);
        let data_rows = survey.rows - last.len() as u64 - u64::from(first.is_some());
        for (row, trailer) in last {
            // What follows a footnote goes on with it.
            let follows = survey.trailers.last().is_some_and(|&(_, before)| before == Trailer::Footnote);
            let has_ended = survey.fault.is_none() || trailer == Trailer::Footnote;
            if has_ended && (follows || trailer.is_confirmed(&row, &survey.columns, data_rows)) {
                survey.trailers.push((row.line, trailer));
            } else {
                survey.add(&row);
            }
        }
        first.inspect(|row| survey.add(row));
        Ok(survey)
    }

    fn add(&mut self, row: &Row) {
        for cell in row.filled() {
            if cell.column >= self.columns.len() {
                self.columns.resize_with(cell.column + 1, Column::default);
            }
            self.columns[cell.column].add(cell, row.line);
        }
    }

    /// Whether it is of a pipe that may bring more.
    pub fn is_open(&self) -> bool {
        self.fault.as_ref().is_some_and(FileError::is_pending)
    }

    fn is_settled(&self, options: &Options) -> bool {
        let spelling = self.spelling(options, None);
        self.columns.iter().all(|column| {
            let kinds = [FieldType::Timestamp, FieldType::F64];
            !column.is_typed() || kinds.into_iter().all(|kind| ambiguity(column, kind, &spelling).is_none())
        })
    }

    /// What the user has not said, the columns vote on. One that is bound to a text field has no vote.
    pub fn spelling(&self, options: &Options, binding: Option<&Binding>) -> Spelling {
        let (mut marks, mut orders) = (vec![], vec![]);
        for (nth, column) in self.columns.iter().enumerate() {
            match binding.and_then(|binding| binding.kind(nth)) {
                Some(FieldType::String | FieldType::Bytes) => continue,
                None if !column.is_numeric() => {}
                _ => marks.push(column.numbers.vote()),
            }
            orders.push(column.dates.vote());
        }
        let semicolons = matches!(&self.layout, Layout::Table(header) if header.separator == b';');
        let mark = match (marks.contains(&1), marks.contains(&-1)) {
            (false, false) => None,
            (true, true) if semicolons && marks.iter().sum::<i32>() <= 0 => Some(DecimalMark::Comma),
            (true, _) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
        };
        let order = match orders.iter().sum() {
            0 => None,
            1.. => Some(DateOrder::DayFirst),
            _ => Some(DateOrder::MonthFirst),
        };
        Spelling {
            mark: options.decimal.or(mark),
            order: options.dates.or(order),
            semicolons,
            epoch: options.epoch,
            zone: options.time_zone.clone().unwrap_or(TimeZone::UTC),
        }
    }

    /// Refuses a file in which a cell has two readings, before any of it is published.
    pub fn check_unambiguous(&self, binding: &Binding, spelling: &Spelling) -> Result<(), FileError> {
        let found = self.columns.iter().enumerate().find_map(|(nth, column)| {
            let (line, cause) = ambiguity(column, binding.kind(nth)?, spelling)?;
            Some(self.place(nth, Some(line)).fault(cause))
        });
        found.map_or(Ok(()), Err)
    }

    /// The type that holds every row. All its fields are optional, since the next file may have gaps.
    pub fn infer(
        &self,
        name: &str,
        spelling: &Spelling,
        warn: &dyn Fn(FileError),
    ) -> Result<Schema, FileError> {
        if self.rows == 0 {
            return Err(FileError::new("it has no rows to infer a type from; a schema file can give one"));
        }
        if let Some(line) = self.units_line {
            return Err(Place::line(line).fault(format!(
                "this row has labels where the rows below have numbers: if it gives units or continues the \
                 header, pass --skip-line {line}; if it is an event, give the type in a schema file"
            )));
        }
        let fields = (0..self.names.len()).filter_map(|column| self.field(column, spelling, warn));
        match Schema::new(name, fields.collect()) {
            Ok(schema) if schema.fields().is_empty() => Err(FileError::new("its objects have no members")),
            schema => schema.map_err(FileError::new),
        }
    }

    /// Whether the column only comes from a separator at each line's end, or a null in place of an object.
    pub fn is_filler(&self, column: usize) -> bool {
        let is_parent =
            |name: &String| name.strip_prefix(&self.names[column]).is_some_and(|rest| rest.starts_with('.'));
        self.columns[column].filled == 0
            && match &self.layout {
                Layout::Table(header) => header.is_unnamed(column),
                Layout::Json => self.names.iter().any(is_parent),
            }
    }

    /// The field for a column, unless it needs none.
    pub fn field(&self, nth: usize, spelling: &Spelling, warn: &dyn Fn(FileError)) -> Option<Field> {
        if self.is_filler(nth) {
            return None;
        }
        let (name, column) = (&self.names[nth], &self.columns[nth]);
        if let Layout::Table(header) = &self.layout
            && let Some(kind) = header.kind(nth)
        {
            return Some(Field::optional(name, kind));
        }
        let (kind, doubt) = column.infer(spelling, self.nests);
        let say = |line, cause: &str| warn(self.place(nth, line).fault(cause));
        match doubt {
            Some(Doubt::Empty) if self.is_open() => {
                say(None, "it has no values so far, so it is taken for `json`, which holds any");
                return Some(Field::optional(name, FieldType::Json));
            }
            Some(Doubt::Amounts(Sample { line, text })) => say(
                Some(*line),
                &format!(
                    "{} has a sign of money or a unit, so the field is a string; take those out to have numbers",
                    quoted(text)
                ),
            ),
            Some(Doubt::Empty) => say(None, "it has no values, so it is taken for a string"),
            Some(Doubt::Lists) => {
                say(None, "it has lists, which are kept as JSON text in a string; --nest keeps them as lists")
            }
            Some(Doubt::QuotedNumbers) => say(None, "its numbers are in quotes, so it is a string"),
            Some(Doubt::TooLong) => say(None, "only a string keeps all the digits of its numbers"),
            Some(Doubt::Mostly(most, Sample { line, text })) => {
                say(
                    Some(*line),
                    &format!("{} is not {most} like the others, so the field is a string", quoted(text)),
                );
            }
            None if kind != FieldType::String && is_named_for_time(name) && column.may_count_days() => say(
                None,
                "it is taken for numbers; if they are a spreadsheet's dates, make it a timestamp in a schema \
                 file and pass --epoch spreadsheet",
            ),
            None => {}
        }
        Some(Field::optional(name, kind))
    }

    fn place(&self, column: usize, line: Option<u64>) -> Place {
        let number = matches!(self.layout, Layout::Table(_)).then_some(column + 1);
        Place { line, column: number, name: Some(self.names[column].escape_debug().to_string()) }
    }
}

/// The line of a cell that has two readings as a `kind`, and what to do about it.
fn ambiguity(column: &Column, kind: FieldType, spelling: &Spelling) -> Option<(u64, String)> {
    match kind {
        FieldType::String | FieldType::Bytes | FieldType::Json | FieldType::Bool => None,
        FieldType::Timestamp => column
            .dates
            .ambiguous
            .as_ref()
            .and_then(|cell| Some((cell.line, spelling.date(&cell.text).err()?))),
        _ => column
            .numbers
            .ambiguous
            .as_ref()
            .and_then(|cell| Some((cell.line, spelling.number(&cell.text).err()?))),
    }
}

fn wrapper(row: &Row, names: &[String]) -> Option<(usize, bool)> {
    let lists = row.cells().filter(|cell| cell.form == Form::Nested && cell.text.starts_with("[{"));
    let is_geojson = row.cells().any(|cell| names[cell.column] == "type" && cell.text == "FeatureCollection");
    lists.max_by_key(|cell| cell.text.len()).map(|cell| (cell.column, is_geojson))
}

fn is_named_for_time(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("date") || name.contains("time")
}
