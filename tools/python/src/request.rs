//! What can be asked of a router.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use tamis_client::{Error, Field, Params, Schema, SchemaError};

use crate::values;

/// Each field's name, its type, and whether it is optional.
pub type Fields = Vec<(String, String, bool)>;

pub fn fields_of(schema: &Schema) -> Fields {
    schema.fields().iter().map(|field| (field.name.clone(), field.kind.to_string(), field.optional)).collect()
}

fn schema_of(name: String, fields: Fields) -> PyResult<Arc<Schema>> {
    let fields = fields.into_iter().map(|(name, kind, optional)| {
        Ok(if optional { Field::optional(name, kind.parse()?) } else { Field::required(name, kind.parse()?) })
    });
    let schema = fields.collect::<Result<_, SchemaError>>().and_then(|fields| Schema::new(name, fields));
    schema.map(Arc::new).map_err(|error| PyValueError::new_err(error.to_string()))
}

pub enum Ask {
    Describe(String),
    Declare(Arc<Schema>),
    Advertise(Arc<Schema>),
    Sync,
    Subscribe { type_name: String, filter: String, params: Params },
    Update { filter: Option<String>, params: Params },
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
    fn declare(type_name: String, fields: Fields) -> PyResult<Self> {
        Ok(Ask::Declare(schema_of(type_name, fields)?).into())
    }

    #[staticmethod]
    fn advertise(type_name: String, fields: Fields) -> PyResult<Self> {
        Ok(Ask::Advertise(schema_of(type_name, fields)?).into())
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
    fn update(filter: Option<String>, params: Option<&Bound<'_, PyMapping>>) -> PyResult<Self> {
        Ok(Ask::Update { filter, params: values::params(params)? }.into())
    }
}
