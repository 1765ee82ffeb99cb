//! Internal. One field's value from and to text, as CSV cells, JSON strings and filters write it.
//!
//! Nothing is rounded on the way in but an `f64`. Timestamps are RFC 3339 and bytes are base64.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp};

use crate::filter::error::excerpt;
use crate::filter::number::Number;
use crate::json::nested;
use crate::{BuildError, Decimal, EventBuilder, FieldId, FieldType, Value};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Why text is not a value of some field type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{excerpt:?} {cause}")]
pub struct TextError {
    excerpt: String,
    cause: &'static str,
}

/// Reads a value of type `kind`. Only strings keep their outer spaces, and only bytes use `scratch`.
pub fn parse<'a>(kind: FieldType, text: &'a str, scratch: &'a mut Vec<u8>) -> Result<Value<'a>, TextError> {
    let trimmed = text.trim_ascii();
    let value = match kind {
        FieldType::String => Ok(Value::Str(text)),
        FieldType::Json => nested::check(text)
            .map(|()| Value::Json(text))
            .map_err(|_| "is not JSON that nests at most 32 deep"),
        FieldType::Bool => parse_bool(trimmed).map(Value::Bool).ok_or("is not true or false"),
        FieldType::I32 => units::<i32>(trimmed, 0).map(Value::from),
        FieldType::I64 => units(trimmed, 0).map(Value::Int),
        FieldType::U32 => units::<u32>(trimmed, 0).map(Value::from),
        FieldType::U64 => units(trimmed, 0).map(Value::UInt),
        FieldType::Decimal(scale) => units(trimmed, scale).map(|units| Decimal::new(units, scale).into()),
        FieldType::F64 => trimmed.parse().map(Value::Float).map_err(|_| "is not a number"),
        FieldType::Timestamp => parse_nanos(trimmed)
            .ok_or("is not a date or a time such as 2024-05-17T09:30:00Z")
            .and_then(|nanos| nanos.try_into().map_err(|_| "is outside the years 1677 to 2262"))
            .map(Value::Timestamp),
        FieldType::Bytes => {
            scratch.clear();
            BASE64_STANDARD
                .decode_vec(trimmed, scratch)
                .map(|()| Value::Bytes(scratch))
                .map_err(|_| "is not base64")
        }
    };
    value.map_err(|cause| TextError { excerpt: excerpt(text), cause })
}

/// Gives a field the value that `text` spells.
pub fn set(builder: &mut EventBuilder, field: FieldId, text: &str) -> Result<(), BuildError> {
    // The builder itself refuses a field that the type lacks.
    let kind = builder.schema().fields().get(field.index()).map_or(FieldType::String, |field| field.kind);
    match parse(kind, text, &mut vec![]) {
        Ok(value) => builder.set(field, value).map(drop),
        Err(TextError { excerpt, cause }) => Err(BuildError::Misfit {
            field: builder.schema().fields()[field.index()].clone(),
            value: format!("{excerpt:?}, which {cause}"),
        }),
    }
}

/// `true` or `false` in any case, or `1` or `0`.
pub fn parse_bool(text: &str) -> Option<bool> {
    let is = |word: &str, digit: &str| text.eq_ignore_ascii_case(word) || text == digit;
    is("true", "1").then_some(true).or(is("false", "0").then_some(false))
}

/// Nanoseconds since 1970 of a date, or of a date and time, which is UTC unless it has an offset.
pub fn parse_nanos(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = SignedDuration::from_secs(offset.map_or(0, |offset| offset.seconds().into()));
    Some((local.duration_since(EPOCH) - offset).as_nanos())
}

/// The number × 10^`scale`, which must be whole and fit.
fn units<T: TryFrom<i128>>(text: &str, scale: u8) -> Result<T, &'static str> {
    const OUT_OF_RANGE: &str = "is out of range";
    let number = Number::parse(text).ok_or("is not a number")?;
    match number.units(scale) {
        Some((units, true)) => units.try_into().map_err(|_| OUT_OF_RANGE),
        None if number.to_float().abs() >= 1e19 => Err(OUT_OF_RANGE),
        _ if scale == 0 => Err("is not a whole number"),
        _ => Err("has too many digits after the point"),
    }
}

/// Displays a value so that [`parse`] reads it back.
#[derive(Clone, Copy, Debug)]
pub struct Plain<'a>(pub Value<'a>);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Bool(value) => value.fmt(f),
            Value::Int(value) => value.fmt(f),
            Value::UInt(value) => value.fmt(f),
            Value::Float(value) => write!(f, "{value:?}"),
            Value::Decimal(value) => value.fmt(f),
            Value::Timestamp(nanos) => time(nanos.into()).fmt(f),
            Value::Str(text) | Value::Json(text) => text.fmt(f),
            Value::Bytes(bytes) => Base64Display::new(bytes, &BASE64_STANDARD).fmt(f),
        }
    }
}

/// Saturates, which only a filter's literal can need.
pub(crate) fn time(nanos: i128) -> Timestamp {
    let nanos = nanos.clamp(Timestamp::MIN.as_nanosecond(), Timestamp::MAX.as_nanosecond());
    Timestamp::from_nanosecond(nanos).unwrap_or_default()
}

/// The units of a duration, each with its milliseconds.
const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// Reads a duration such as `500ms` or `1.5h`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let parse = || {
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let (_, milliseconds) = UNITS.into_iter().find(|&(name, _)| name == unit.trim())?;
        Duration::try_from_secs_f64(amount.trim().parse::<f64>().ok()? * milliseconds as f64 / 1e3).ok()
    };
    parse().ok_or("write a duration such as 500ms, 10s, 5m or 2h")
}

/// Writes the whole milliseconds of a duration, in the largest unit that keeps them exact.
pub fn duration(duration: Duration) -> String {
    let total = duration.as_millis() as u64;
    let (unit, each) = UNITS.into_iter().find(|&(_, each)| total.is_multiple_of(each)).unwrap_or(("ms", 1));
    format!("{}{unit}", total / each)
}
