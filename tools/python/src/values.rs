//! Python objects as field values and filter parameters, and back.

use std::fmt::Display;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList, PyMapping,
    PyString, PyType, PyTzInfo,
};
use pyo3::{IntoPyObjectExt, intern};
use tamis_client::{BuildError, Decimal, EventBuilder, FieldId, FieldType, Param, Params, Value};
use tamis_wire::json::minified;
use tamis_wire::text;

use crate::error::EventError;

const DAY_MICROS: i64 = 86_400_000_000;

pub fn to_python<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::UInt(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Decimal(value) => decimal_class(py)?.call1((value.to_string(),)),
        Value::Timestamp(nanos) => {
            let micros = nanos.div_euclid(1000);
            let (days, rest) = (micros.div_euclid(DAY_MICROS), micros.rem_euclid(DAY_MICROS));
            let (seconds, micros) = (rest / 1_000_000, rest % 1_000_000);
            epoch(py)?.add(PyDelta::new(py, days as i32, seconds as i32, micros as i32, false)?)
        }
        Value::Str(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => PyBytes::new(py, bytes).into_bound_py_any(py),
        Value::Json(json) => py.import("json")?.call_method1("loads", (json,)),
        other => text::Plain(other).to_string().into_bound_py_any(py),
    }
}

/// Gives a field an object's value, if it holds that exactly. `None` leaves it absent.
pub fn set(builder: &mut EventBuilder, id: FieldId, object: &Bound<'_, PyAny>) -> PyResult<()> {
    let kind = builder.schema().fields()[id.index()].kind;
    let is_number = !kind.is_variable() && !matches!(kind, FieldType::Bool | FieldType::Timestamp);
    let built = if object.is_none() {
        Ok(())
    } else if let Ok(text) = object.cast::<PyString>() {
        builder.set(id, text.to_str()?).map(drop)
    } else if kind == FieldType::Json
        && (object.is_instance_of::<PyDict>() || object.is_instance_of::<PyList>())
    {
        let json = object.py().import("json")?.call_method1("dumps", (object,))?;
        builder.set(id, Value::Json(&minified(json.extract()?))).map(drop)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        builder.set(id, flag.is_true()).map(drop)
    } else if object.is_instance_of::<PyInt>() {
        let value = object.extract().map(Value::Int).or_else(|_| object.extract().map(Value::UInt));
        builder.set(id, value.map_err(|_| misfit(builder, id, "an integer of more than 64 bits"))?).map(drop)
    } else if let Ok(float) = object.cast::<PyFloat>() {
        match kind {
            // The shortest digits that give this float back are the ones that its author wrote.
            FieldType::Decimal(_) => text::set(builder, id, &float.value().to_string()),
            _ => builder.set(id, float.value()).map(drop),
        }
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        builder.set(id, bytes.as_bytes()).map(drop)
    } else if let Ok(bytes) = object.cast::<PyByteArray>() {
        builder.set(id, &bytes.to_vec()[..]).map(drop)
    } else if is_number && object.is_instance(decimal_class(object.py())?)? {
        text::set(builder, id, object.str()?.to_str()?)
    } else if object.is_instance_of::<PyDate>() {
        let nanos = nanos(object)?.map_err(|cause| misfit(builder, id, cause))?;
        builder.set(id, Value::Timestamp(nanos)).map(drop)
    } else if let Some(plain) = unwrap_numpy(object)? {
        return set(builder, id, &plain);
    } else {
        return Err(misfit(builder, id, format_args!("a value of type {}", object.get_type().name()?)));
    };
    built.map_err(bad_event)
}

pub fn bad_event(cause: impl Display) -> PyErr {
    EventError::new_err(cause.to_string())
}

fn misfit(builder: &EventBuilder, id: FieldId, value: impl Display) -> PyErr {
    let field = builder.schema().fields()[id.index()].clone();
    bad_event(BuildError::Misfit { field, value: value.to_string() })
}

/// Each name has one value, or any collection of them for `IN :name`.
pub fn params(mapping: Option<&Bound<'_, PyMapping>>) -> PyResult<Params> {
    let mut params = Params::new();
    for item in mapping.map(|mapping| mapping.items()).transpose()?.into_iter().flatten() {
        let (name, object): (String, Bound<'_, PyAny>) = item.extract()?;
        let is_text = object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>();
        let values = match object.try_iter() {
            Ok(items) if !is_text => items.map(|item| param(&name, &item?)).collect::<PyResult<_>>()?,
            _ => vec![param(&name, &object)?],
        };
        params = params.with_list(name, values);
    }
    Ok(params)
}

fn param(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Param> {
    let unfit = |cause: &str| PyValueError::new_err(format!("parameter :{name} cannot be {cause}"));
    Ok(if object.is_none() {
        Param::Null
    } else if object.is_instance_of::<PyString>() {
        Param::Text(object.extract()?)
    } else if object.is_instance_of::<PyBool>() {
        Param::Bool(object.extract()?)
    } else if object.is_instance_of::<PyInt>() {
        Param::Int(object.extract().map_err(|_| unfit("an integer of more than 128 bits"))?)
    } else if object.is_instance_of::<PyFloat>() {
        Param::Float(object.extract()?)
    } else if object.is_instance(decimal_class(object.py())?)? {
        let digits = object.str()?.to_string();
        let at_scale = |scale| match text::parse(FieldType::Decimal(scale), &digits, &mut vec![]) {
            Ok(Value::Decimal(exact)) => Some(exact),
            _ => None,
        };
        let exact = (0..=Decimal::MAX_SCALE).find_map(at_scale);
        Param::Decimal(exact.ok_or_else(|| unfit(&format!("{digits}: round it to 18 digits")))?)
    } else if object.is_instance_of::<PyDate>() {
        Param::Timestamp(nanos(object)?.map_err(unfit)?)
    } else if let Some(plain) = unwrap_numpy(object)? {
        param(name, &plain)?
    } else {
        let class = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("parameter :{name} cannot be a value of type {class}")));
    })
}

/// Nanoseconds since 1970 of a `datetime`, or of a `date`'s midnight in UTC; or what is wrong with it.
fn nanos(moment: &Bound<'_, PyAny>) -> PyResult<Result<i64, &'static str>> {
    let py = moment.py();
    let since = if !moment.is_instance_of::<PyDateTime>() {
        moment.sub(epoch(py)?.call_method0(intern!(py, "date"))?)?
    } else if moment.call_method0(intern!(py, "utcoffset"))?.is_none() {
        return Ok(Err("a datetime without a time zone: give it one, as `datetime.now(UTC)` has"));
    } else {
        moment.sub(epoch(py)?)?
    };
    let part = |name| since.getattr(name)?.extract::<i64>().map(i128::from);
    let seconds = part(intern!(py, "days"))? * 86_400 + part(intern!(py, "seconds"))?;
    let micros = seconds * 1_000_000 + part(intern!(py, "microseconds"))?;
    // pandas has subclasses that count nanoseconds.
    let finer = intern!(py, "nanoseconds");
    let finer =
        if !since.is_exact_instance_of::<PyDelta>() && since.hasattr(finer)? { part(finer)? } else { 0 };
    Ok(i64::try_from(micros * 1000 + finer).map_err(|_| "a time outside the years 1677 to 2262"))
}

/// The Python value of a NumPy boolean, integer or float.
fn unwrap_numpy<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(dtype) = object.getattr_opt("dtype")? else { return Ok(None) };
    let kind: String = dtype.getattr_opt("kind")?.map(|kind| kind.extract()).transpose()?.unwrap_or_default();
    if !matches!(&kind[..], "b" | "i" | "u" | "f") || object.try_iter().is_ok() {
        return Ok(None);
    }
    // A `longdouble` is its own item.
    Ok(Some(object.call_method0("item")?).filter(|plain| !plain.get_type().is(object.get_type())))
}

fn decimal_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    DECIMAL.import(py, "decimal", "Decimal")
}

fn epoch(py: Python<'_>) -> PyResult<&Bound<'_, PyDateTime>> {
    static EPOCH: PyOnceLock<Py<PyDateTime>> = PyOnceLock::new();
    let make = || PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, Some(&*PyTzInfo::utc(py)?)).map(Bound::unbind);
    Ok(EPOCH.get_or_try_init(py, make)?.bind(py))
}
