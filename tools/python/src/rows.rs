//! Events as dicts.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tamis_client::{BuildError, Event, EventBuilder, FieldId, Publication, Schema};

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

    /// The position of the field with this name.
    fn find(&self, name: &str) -> PyResult<u16> {
        find(self.publication.schema(), name).map(|id| id.0)
    }
}

impl Publisher {
    pub fn new(publication: Publication) -> Self {
        Self { publication, spare: Mutex::default() }
    }

    pub fn encode<T>(&self, row: &Bound<'_, PyDict>, then: impl FnOnce(Event<'_>) -> T) -> PyResult<T> {
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.take());
        let mut builder = spare.unwrap_or_else(|| EventBuilder::new(self.publication.schema().clone()));
        builder.clear();
        fill(&mut builder, "", row)?;
        let outcome = then(builder.finish().map_err(bad_event)?);
        if let Ok(mut spare) = self.spare.lock() {
            *spare = Some(builder);
        }
        Ok(outcome)
    }
}

/// A dict inside a dict stands for dotted names.
fn fill(builder: &mut EventBuilder, prefix: &str, row: &Bound<'_, PyDict>) -> PyResult<()> {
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
            Some((prefix, inner)) => fill(builder, &prefix, inner)?,
            None => values::set(builder, find(builder.schema(), name)?, &value)?,
        }
    }
    Ok(())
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
