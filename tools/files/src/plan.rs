//! Between the two passes: the type, the field that each column fills, and what the user should hear of that.

use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::json::DELETES;

use crate::binding::Binding;
use crate::error::listed;
use crate::rows::Layout;
use crate::spelling::Spelling;
use crate::survey::Survey;
use crate::{FileError, Options, Place};

/// The type that rows become events of.
#[derive(Clone, Debug)]
pub enum Target {
    /// This one. Columns that it lacks are left out.
    Fixed(Arc<Schema>),
    /// This one, with an optional field appended for each column that it lacks, and a field widened for a number that it cannot hold.
    Growing(Arc<Schema>),
    /// One of this name that is inferred from the rows, and changes likewise if a pipe brings more.
    Inferred(String),
}

/// Settles which field each column fills and how its cells are read.
pub fn plan(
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
    survey.trailers.iter().for_each(|&(line, trailer)| warn(Place::line(line).fault(trailer.warning())));
    check_wrapper(survey, options, &target, warn)?;
    if survey.is_open() && matches!(target, Target::Inferred(_)) {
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
            Schema::new(name, fields.cloned().collect()).map_err(FileError::new)?.into()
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
    let inexact =
        Vec::from_iter((0..survey.names.len()).filter_map(|column| binding.inexact(column, &survey.names)));
    if !inexact.is_empty() {
        let more = if inexact.len() > 8 {
            format!(", and {} more likewise", inexact.len() - 8)
        } else {
            String::new()
        };
        warn(FileError::new(inexact[..inexact.len().min(8)].join(", ") + &more));
    }
    survey.check_unambiguous(&binding, &spelling)?;
    Ok((binding, spelling))
}

/// One document around a list of objects is seldom meant as one event, unless the type has a field for that list.
fn check_wrapper(
    survey: &Survey,
    options: &Options,
    target: &Target,
    warn: &dyn Fn(FileError),
) -> Result<(), FileError> {
    let Some((column, is_geojson)) = survey.wrapper.filter(|_| !survey.is_open()) else { return Ok(()) };
    let (name, list) = (&survey.names[column], listed([&survey.names[column][..]]));
    let is_declared =
        matches!(target, Target::Fixed(schema) | Target::Growing(schema) if schema.find(name).is_some());
    let advice =
        format!("to publish each object of {list} as an event, pass --records {}", name.escape_debug());
    match (is_geojson, options.nest) {
        (true, false) if !is_declared => {
            return Err(FileError::new(format!(
                "it is one GeoJSON document: {advice}; to publish it whole, pass --nest"
            )));
        }
        (false, _) if is_declared || options.nest => {}
        _ => warn(FileError::new(format!("it is one JSON object, and so one event; {advice}"))),
    }
    Ok(())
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

pub fn left_out(binding: &Binding, strangers: &[&str]) -> String {
    format!("{}, so those values are left out; --grow adds to the type", binding.strangers(strangers))
}
