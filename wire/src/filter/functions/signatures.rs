//! The names of functions, and how many arguments each takes.

use std::ops::RangeInclusive;

use self::Callee::{InCidr, Value, Within};
use super::Function;
use super::json::Taken;
use crate::filter::error::excerpt;
use crate::nearest;

/// What a name calls. The last two are conditions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::filter) enum Callee {
    Value(Function),
    Within,
    InCidr,
}

/// How a function is called by name.
pub(in crate::filter) struct Signature {
    name: &'static str,
    pub callee: Callee,
    arguments: RangeInclusive<usize>,
    form: &'static str,
}

impl Signature {
    /// The function with this name, if it takes so many arguments. The error is a cause and a suggestion.
    pub fn find(name: &str, count: usize) -> Result<&'static Self, (String, String)> {
        let Some(found) = SIGNATURES.iter().find(|signature| signature.name.eq_ignore_ascii_case(name))
        else {
            let names = || SIGNATURES.iter().map(|signature| signature.name);
            let suggestion = match nearest(name, names()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the functions are {}", Vec::from_iter(names()).join(", ")),
            };
            return Err((format!("there is no function `{}`", excerpt(name)), suggestion));
        };
        if !found.arguments.contains(&count) {
            let plural = if count == 1 { "" } else { "s" };
            return Err((format!("`{}` does not take {count} argument{plural}", found.name), found.usage()));
        }
        Ok(found)
    }

    /// The name by which a function is described: the first of those that it has.
    pub fn name_of(function: Function) -> Option<&'static str> {
        SIGNATURES
            .iter()
            .find(|signature| signature.callee == Value(function))
            .map(|signature| signature.name)
    }

    pub fn usage(&self) -> String {
        format!("write `{}({})`", self.name, self.form)
    }
}

const fn signature(
    name: &'static str,
    callee: Callee,
    arguments: RangeInclusive<usize>,
    form: &'static str,
) -> Signature {
    Signature { name, callee, arguments, form }
}

static SIGNATURES: [Signature; 31] = [
    signature("lower", Value(Function::Lower), 1..=1, "string"),
    signature("upper", Value(Function::Upper), 1..=1, "string"),
    signature("length", Value(Function::Length), 1..=1, "string"),
    signature("substr", Value(Function::Substr), 2..=3, "string, start, length"),
    signature("substring", Value(Function::Substr), 2..=3, "string, start, length"),
    signature("left", Value(Function::Left), 2..=2, "string, length"),
    signature("right", Value(Function::Right), 2..=2, "string, length"),
    signature("trim", Value(Function::Trim), 1..=2, "string, 'characters'"),
    signature("ltrim", Value(Function::TrimStart), 1..=2, "string, 'characters'"),
    signature("rtrim", Value(Function::TrimEnd), 1..=2, "string, 'characters'"),
    signature("concat", Value(Function::Concat), 1..=usize::MAX, "a, b, …"),
    signature("abs", Value(Function::Abs), 1..=1, "number"),
    signature("round", Value(Function::Round), 1..=2, "number, places"),
    signature("floor", Value(Function::Floor), 1..=1, "number"),
    signature("ceil", Value(Function::Ceil), 1..=1, "number"),
    signature("ceiling", Value(Function::Ceil), 1..=1, "number"),
    signature("sqrt", Value(Function::Sqrt), 1..=1, "number"),
    signature("min", Value(Function::Min), 2..=usize::MAX, "a, b, …"),
    signature("max", Value(Function::Max), 2..=usize::MAX, "a, b, …"),
    signature("coalesce", Value(Function::Coalesce), 2..=usize::MAX, "a, b, …"),
    signature("hash", Value(Function::Hash), 1..=1, "value"),
    signature("distance", Value(Function::Distance), 4..=4, "lat, lon, lat, lon"),
    signature("within", Within, 3..=3, "lat, lon, 'POLYGON((lon lat, lon lat, …))'"),
    signature("in_cidr", InCidr, 2..=2, "address, '10.0.0.0/8'"),
    signature("ipv4", Value(Function::Ipv4), 1..=1, "address"),
    signature("ipv6_high", Value(Function::Ipv6High), 1..=1, "address"),
    signature("ipv6_low", Value(Function::Ipv6Low), 1..=1, "address"),
    signature("json_number", Value(Function::Json(Taken::Number)), 1..=1, "field.path"),
    signature("json_text", Value(Function::Json(Taken::Text)), 1..=1, "field.path"),
    signature("json_array_length", Value(Function::Json(Taken::Length)), 1..=1, "field.path"),
    signature("json_items", Value(Function::Json(Taken::Items)), 1..=1, "field.path"),
];
