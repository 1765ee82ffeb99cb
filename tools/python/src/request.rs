//! What can be asked of a router.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use tamis_client::{Error, Field, Params, Schema, SchemaError};

use crate::settings::Span;
use crate::values;

/// Each field's name, its type, and whether it is optional.
pub type Fields = Vec<(String, String, bool)>;

pub fn fields_of(schema: &Schema) -> Fields {
    schema.fields().iter().map(field_of).collect()
}

pub fn field_of(field: &Field) -> (String, String, bool) {
    (field.name.clone(), field.kind.to_string(), field.optional)
}

/// A type's fields, its key, and the time after which a key expires.
pub fn definition_of(schema: &Schema) -> (Fields, Vec<String>, Option<String>) {
    let key = schema.key_names().into_iter().map(str::to_owned).collect();
    (fields_of(schema), key, schema.expiry().map(tamis_wire::text::duration))
}

fn schema_of(name: String, fields: Fields, key: Vec<String>, expire: Option<Span>) -> PyResult<Arc<Schema>> {
    let expiry = expire.map(|span| span.duration("expire")).transpose()?;
    let fields = fields.into_iter().map(|(name, kind, optional)| {
        Ok(if optional { Field::optional(name, kind.parse()?) } else { Field::required(name, kind.parse()?) })
    });
    let schema = fields.collect::<Result<_, SchemaError>>().and_then(|fields| Schema::new(name, fields));
    let schema = schema.and_then(|schema| schema.with_key(key, expiry));
    schema.map(Arc::new).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub enum Ask {
    Describe(String),
    Declare(Arc<Schema>),
    Advertise(Arc<Schema>),
    Sync,
    Subscribe { type_name: String, filter: String, params: Params },
    Update { type_name: Option<String>, filter: Option<String>, params: Params },
    Unsubscribe(String),
}

/// Whoever reads a request's answer from the socket leaves it here.
pub type Answer = Arc<OnceLock<Result<(), Error>>>;

/// One request, to give to `Connection.ask` until that no longer says to wait.
#[pyclass(frozen, module = "tamis._native")]
pub struct Request {
    pub ask: Ask,
    pub answer: Answer,
}

impl From<Ask> for Request {
    fn from(ask: Ask) -> Self {
        Self { ask, answer: Answer::default() }
    }
}

#[pymethods]
impl Request {
    #[staticmethod]
    fn describe(type_name: String) -> Self {
        Ask::Describe(type_name).into()
    }

    #[staticmethod]
    fn declare(type_name: String, fields: Fields, key: Vec<String>, expire: Option<Span>) -> PyResult<Self> {
        Ok(Ask::Declare(schema_of(type_name, fields, key, expire)?).into())
    }

    #[staticmethod]
    fn advertise(
        type_name: String,
        fields: Fields,
        key: Vec<String>,
        expire: Option<Span>,
    ) -> PyResult<Self> {
        Ok(Ask::Advertise(schema_of(type_name, fields, key, expire)?).into())
    }

    #[staticmethod]
    fn sync() -> Self {
        Ask::Sync.into()
    }

    #[staticmethod]
    fn subscribe(type_name: String, filter: String, params: Option<&Bound<'_, PyMapping>>) -> PyResult<Self> {
        Ok(Ask::Subscribe { type_name, filter, params: values::params(params)? }.into())
    }

    #[staticmethod]
    fn update(
        type_name: Option<String>,
        filter: Option<String>,
        params: Option<&Bound<'_, PyMapping>>,
    ) -> PyResult<Self> {
        Ok(Ask::Update { type_name, filter, params: values::params(params)? }.into())
    }

    #[staticmethod]
    fn unsubscribe(type_name: String) -> Self {
        Ask::Unsubscribe(type_name).into()
    }
}
