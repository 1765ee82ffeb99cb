//! Events as dicts.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tamis_client::{BuildError, Event, EventBuilder, FieldId, Left, Publication, Schema};

use crate::message::{Extras, Place};
use crate::request::{Fields, fields_of};
use crate::values::{self, bad_event};

/// An advertised type.
#[pyclass(frozen, module = "tamis._native")]
pub struct Publisher {
    pub publication: Publication,
    /// Taken out while in use, since converting a value can run Python code that publishes.
    spare: Mutex<Option<EventBuilder>>,
}

#[pymethods]
impl Publisher {
    #[getter]
    fn fields(&self) -> Fields {
        fields_of(self.publication.schema())
    }

    /// A row as an encoded event, for a seller; or None if it deletes its key.
    fn encoded(&self, row: &Bound<'_, PyDict>) -> PyResult<Option<Vec<u8>>> {
        self.encode(row, |event, deletes| (!deletes).then(|| event.as_bytes().to_vec()))
    }

    /// The position of the field with this name.
    fn find(&self, name: &str) -> PyResult<u16> {
        find(self.publication.schema(), name).map(|id| id.0)
    }
}

impl Publisher {
    pub fn new(publication: Publication) -> Self {
        Self { publication, spare: Mutex::default() }
    }

    /// `then` is also told whether the row deletes its key, which is then all that the event has.
    pub fn encode<T>(&self, row: &Bound<'_, PyDict>, then: impl FnOnce(Event<'_>, bool) -> T) -> PyResult<T> {
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.take());
        let mut builder = spare.unwrap_or_else(|| EventBuilder::new(self.publication.schema().clone()));
        builder.clear();
        let deletes = fill(&mut builder, "", row)?;
        let event = if deletes { builder.finish_key() } else { builder.finish() };
        let outcome = then(event.map_err(bad_event)?, deletes);
        if let Ok(mut spare) = self.spare.lock() {
            *spare = Some(builder);
        }
        Ok(outcome)
    }
}

/// A dict inside a dict stands for dotted names. Returns whether the row is marked as a delete.
fn fill(builder: &mut EventBuilder, prefix: &str, row: &Bound<'_, PyDict>) -> PyResult<bool> {
    let mut deletes = false;
    // A copy, since iterating over a dict that another thread changes would panic.
    for (key, value) in row.copy()? {
        let key =
            key.cast::<PyString>().map_err(|_| bad_event(format_args!("{key:?} is not a field's name")))?;
        let dotted;
        let name = if prefix.is_empty() {
            key.to_str()?
        } else {
            dotted = format!("{prefix}{key}");
            &dotted
        };
        let inner = value.cast::<PyDict>().ok().map(|inner| (format!("{name}."), inner));
        let fields = builder.schema().fields();
        match inner.filter(|(prefix, _)| fields.iter().any(|field| field.name.starts_with(prefix))) {
            Some((prefix, inner)) => _ = fill(builder, &prefix, inner)?,
            None if matches!(name, "_delete" | "_left") && builder.schema().find(name).is_none() => {
                let flag = value.extract::<Option<bool>>();
                deletes |= flag
                    .map_err(|_| bad_event(format_args!("`{name}` is True or False, not {value:?}")))?
                    == Some(true);
            }
            None => values::set(builder, find(builder.schema(), name)?, &value)?,
        }
    }
    Ok(deletes)
}

fn find(schema: &Schema, name: &str) -> PyResult<FieldId> {
    schema.find(name).ok_or_else(|| {
        let unknown = BuildError::UnknownField { type_name: schema.name().into(), field: name.into() };
        match tamis_wire::nearest(name, schema.fields().iter().map(|field| &field.name[..])) {
            Some(meant) => bad_event(format_args!("{unknown}; did you mean `{meant}`?")),
            None => bad_event(unknown),
        }
    })
}

/// Makes the dicts of one type, all with the same key objects.
pub struct Decoder {
    pub schema: Arc<Schema>,
    keys: Vec<Py<PyString>>,
}

impl Decoder {
    pub fn new(py: Python<'_>, schema: Arc<Schema>) -> Self {
        let keys = schema.fields().iter().map(|field| PyString::intern(py, &field.name).unbind()).collect();
        Self { schema, keys }
    }

    pub fn decode<'py>(&self, py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyDict>> {
        let (event, row) = (Event::trusted(&self.schema, bytes), PyDict::new(py));
        for ((id, _), key) in self.schema.iter().zip(&self.keys) {
            row.set_item(key, event.get(id).map(|value| values::to_python(py, value)).transpose()?)?;
        }
        Ok(row)
    }
}

pub fn add_extras(
    row: &Bound<'_, PyDict>,
    extras: Extras,
    schema: &Schema,
    place: Option<&Place>,
) -> PyResult<()> {
    for (name, value) in extras.names().zip(extras.values(schema, place)) {
        row.set_item(name, value.map(|value| values::to_python(row.py(), value)).transpose()?)?;
    }
    Ok(())
}

/// The fields of a key that has left, and `_left`.
pub fn left_row<'py>(py: Python<'py>, left: &Left, extras: Extras) -> PyResult<Bound<'py, PyDict>> {
    let (schema, row) = (left.schema(), PyDict::new(py));
    for &id in schema.key() {
        let value = left.event().get(id).map(|value| values::to_python(py, value)).transpose()?;
        row.set_item(&schema.fields()[id.index()].name, value)?;
    }
    add_extras(&row, extras, schema, None)?;
    row.set_item("_left", true)?;
    Ok(row)
}
