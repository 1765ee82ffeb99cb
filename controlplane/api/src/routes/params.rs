//! A filter's parameters, from a query, and from and to JSON.

use serde_json::{Map, Value};
use tamis_wire::filter::{Param, Params, typed_params};
use tamis_wire::text::Plain;

use crate::Problem;

/// Each parameter's value, or its list of values.
pub type Members = Map<String, Value>;

/// The values of a query's `param.NAME` keys, for a filter. Its other keys must be `known`.
pub fn from_query(filter: &str, known: &[&str], query: &[(String, String)]) -> Result<Params, Problem> {
    if let Some((key, _)) =
        query.iter().find(|(key, _)| !known.contains(&&key[..]) && !key.starts_with("param."))
    {
        let known = known.join("`, `");
        return Err(Problem::invalid(format!(
            "unknown field {key:?}, expected one of `{known}` or `param.NAME`"
        )));
    }
    Ok(typed_params(
        filter,
        query.iter().filter_map(|(key, value)| Some((key.strip_prefix("param.")?, &value[..]))),
    ))
}

pub fn from_json(members: Members) -> Result<Params, Problem> {
    // In order, each is appended; out of order, each would shift all the others.
    let mut members: Vec<_> = members.into_iter().collect();
    members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    members.into_iter().try_fold(Params::new(), |params, (name, value)| {
        let values: Option<Vec<_>> = match value {
            Value::Array(values) => values.into_iter().map(param).collect(),
            value => param(value).map(|param| vec![param]),
        };
        let nested = || Problem::invalid(format!("parameter {name:?} must be a value or a list of values"));
        Ok(params.with_list(&name, values.ok_or_else(nested)?))
    })
}

fn param(value: Value) -> Option<Param> {
    match value {
        Value::Null => Some(Param::Null),
        Value::Bool(flag) => Some(flag.into()),
        Value::Number(number) => number.as_i128().map(Param::Int).or(number.as_f64().map(Param::Float)),
        Value::String(text) => Some(text.into()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

pub fn to_json(params: &Params) -> Members {
    let member = |values: &[Param]| match values {
        [only] => value(only),
        _ => values.iter().map(value).collect(),
    };
    params.iter().map(|(name, values)| (name.to_owned(), member(values))).collect()
}

/// What a JSON number would round is a string.
fn value(param: &Param) -> Value {
    match param {
        Param::Bool(flag) => (*flag).into(),
        Param::Int(integer) => serde_json::to_value(integer).unwrap_or_else(|_| integer.to_string().into()),
        Param::Float(float) => (*float).into(),
        Param::Decimal(decimal) => Plain(tamis_wire::Value::Decimal(*decimal)).to_string().into(),
        Param::Timestamp(nanos) => Plain(tamis_wire::Value::Timestamp(*nanos)).to_string().into(),
        Param::Text(text) | Param::Untyped(text) => text.as_str().into(),
        _ => Value::Null,
    }
}
