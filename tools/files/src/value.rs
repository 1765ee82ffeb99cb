//! One cell as a value of a field that is neither a string nor bytes.

use tamis_wire::json::{minified, nested};
use tamis_wire::{FieldType, Value, text};

use crate::error::quoted;
use crate::rows::Form;
use crate::spelling::number::{self, Exact, Plain};
use crate::spelling::{Spelling, any_bool, date, strict_bool};

/// The error says why the cell is no such value.
pub fn of(text: &str, form: Form, kind: FieldType, spelling: &Spelling) -> Result<Value<'static>, String> {
    let number = || number(text, form, spelling);
    let refuse = |cause: &str| format!("{} {cause}", quoted(text));
    match kind {
        FieldType::Bool => any_bool(text).map(Value::Bool).ok_or_else(|| refuse("is not true or false")),
        FieldType::Timestamp => {
            let compact = || date::compact(text, &spelling.zone).filter(|_| spelling.epoch.is_none());
            let nanos = match spelling.date(text)?.or_else(compact) {
                Some(nanos) => nanos,
                None => counted_time(number()?, spelling).map_err(refuse)?,
            };
            nanos.try_into().map(Value::Timestamp).map_err(|_| refuse(OUTSIDE_TIME))
        }
        _ => match (number()?, number::infinity(text)) {
            (Some(plain), _) => numeric(&plain, kind),
            (None, Some(infinity)) if kind == FieldType::F64 => Ok(Value::Float(infinity)),
            _ if number::readings(text) == [None, None] => Err(refuse(&format!("is not a number ({kind})"))),
            _ => Err(refuse(
                "has another decimal mark than the file's other numbers; --decimal names the mark",
            )),
        },
    }
}

/// A cell's number, if it is one. The error says that it could be two.
pub fn number<'a>(text: &'a str, form: Form, spelling: &Spelling) -> Result<Option<Plain<'a>>, String> {
    match form {
        Form::Literal if strict_bool(text).is_none() => Ok(Some(Plain::from(text))),
        _ => spelling.number(text),
    }
}

/// A table's cell as JSON: a list or an object as it is written, a number, a truth value, or else a string.
pub fn json(text: &str, spelling: &Spelling) -> Result<String, String> {
    let written = match spelling.number(text)?.filter(|_| !number::is_code(text)) {
        Some(plain) => Some(plain.into_owned()),
        None if text.starts_with(['[', '{']) => Some(minified(text)),
        None => strict_bool(text).map(|flag| flag.to_string()),
    };
    let is_json = |json: &String| {
        nested::check(json).is_ok() && (!text.starts_with(['[', '{']) || nested::check(text).is_ok())
    };
    Ok(written.filter(is_json).unwrap_or_else(|| serde_json::Value::from(text).to_string()))
}

const OUTSIDE_TIME: &str = "is outside the years 1678 to 2261";

fn counted_time(count: Option<Plain<'_>>, spelling: &Spelling) -> Result<i128, &'static str> {
    let count = count.ok_or(
        "is not a date, such as 2024-05-17 or 2024-05-17 09:30:00; --dates sets the order of day and month",
    )?;
    let epoch = spelling
        .epoch
        .ok_or("is a number, not a date: say what it counts with --epoch s, ms, us, ns or spreadsheet")?;
    Exact::of(&count).and_then(|count| date::from_count(count, epoch, &spelling.zone)).ok_or(OUTSIDE_TIME)
}

fn numeric(plain: &str, kind: FieldType) -> Result<Value<'static>, String> {
    const ADVICE: &str = "--grow widens the field";
    match text::parse(kind, plain, &mut vec![]) {
        Ok(Value::Float(float))
            if float.is_infinite() || number::is_integer(plain) && number::loses_digits(plain) =>
        {
            Err(format!("{} has more digits than an f64 holds: {ADVICE}", quoted(plain)))
        }
        Ok(Value::Float(float)) => Ok(float.into()),
        Ok(Value::Int(integer)) => Ok(integer.into()),
        Ok(Value::UInt(integer)) => Ok(integer.into()),
        Ok(Value::Decimal(decimal)) => Ok(decimal.into()),
        Ok(_) => Err(format!("a field of {kind} holds no number")),
        Err(error) => Err(format!("{error}, and the field is {kind}; if the value is right, {ADVICE}")),
    }
}
