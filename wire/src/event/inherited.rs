//! The values that an event gave a field before that was replaced by one of another type.

use super::Event;
use crate::{Decimal, FieldId, FieldType, Value, key};

/// A decimal of up to 15 digits reads the same as its nearest float.
const FLOAT_DIGITS: u64 = 10_u64.pow(15);

impl<'a> Event<'a> {
    /// The value that it has in an earlier column of a field, as it was given.
    #[cold]
    pub(super) fn inherited(&self, field: FieldId) -> Option<Value<'a>> {
        let (layout, mut column) = (&self.schema.layout, self.schema.layout.column(field));
        loop {
            // A fixed event has slots for all the columns that its publisher knew, and the newest of those counts.
            let slot = layout.columns.get(usize::from(column))?;
            if !self.is_sparse() && slot.at < self.head {
                return None;
            }
            column = layout.earlier(column)?;
            let slot = layout.columns[usize::from(column)];
            if let Some(at) = self.find(slot, || column) {
                return self.read_value(slot.kind, at);
            }
        }
    }

    /// The same as a value of the field's present type: the nearest float, or else an equal one if there is any.
    #[cold]
    pub(super) fn converted(&self, field: FieldId) -> Option<Value<'a>> {
        convert(self.inherited(field)?, self.schema.fields()[field.index()].kind).map(|(value, _)| value)
    }

    /// The same where that loses nothing, and otherwise as it was given.
    #[cold]
    pub(super) fn converted_exactly(&self, field: FieldId) -> Option<Value<'a>> {
        let value = self.inherited(field)?;
        let converted = convert(value, self.schema.fields()[field.index()].kind);
        Some(converted.filter(|&(_, is_exact)| is_exact).map_or(value, |(value, _)| value))
    }

    #[cold]
    pub(super) fn inherited_key(&self, field: FieldId) -> Option<u64> {
        match self.converted(field).filter(|_| !self.schema.fields()[field.index()].kind.is_variable())? {
            Value::Bool(flag) => Some(flag.into()),
            Value::UInt(integer) => Some(integer),
            Value::Int(units) | Value::Timestamp(units) | Value::Decimal(Decimal { units, .. }) => {
                Some(key::of_signed(units))
            }
            Value::Float(float) => key::of_float(float),
            Value::Str(_) | Value::Bytes(_) | Value::Json(_) => None,
        }
    }

    #[cold]
    pub(super) fn inherited_text(&self, field: FieldId) -> Option<&'a [u8]> {
        match self.converted(field)? {
            Value::Str(text) | Value::Json(text) => Some(text.as_bytes()),
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// A value as one of `kind`, and whether that says the same.
fn convert(value: Value<'_>, kind: FieldType) -> Option<(Value<'_>, bool)> {
    let integer = match value {
        Value::Int(integer) => Some(i128::from(integer)),
        Value::UInt(integer) => Some(integer.into()),
        Value::Decimal(decimal) => decimal.units_at(0).map(i128::from),
        _ => None,
    };
    let exact = match (kind, value) {
        (FieldType::F64, Value::Decimal(Decimal { units, scale })) => {
            let nearest = units as f64 / 10_f64.powi(scale.into());
            return Some((Value::Float(nearest), units.unsigned_abs() < FLOAT_DIGITS));
        }
        (FieldType::F64, Value::Int(_) | Value::UInt(_)) => {
            return integer.map(|integer| (Value::Float(integer as f64), integer.unsigned_abs() <= 1 << 53));
        }
        (FieldType::I32, _) => i32::try_from(integer?).ok()?.into(),
        (FieldType::I64, _) => i64::try_from(integer?).ok()?.into(),
        (FieldType::U32, _) => u32::try_from(integer?).ok()?.into(),
        (FieldType::U64, _) => u64::try_from(integer?).ok()?.into(),
        (FieldType::Decimal(scale), Value::Decimal(old)) => Decimal::new(old.units_at(scale)?, scale).into(),
        (FieldType::Decimal(scale), _) => {
            Decimal::new(Decimal::new(integer?.try_into().ok()?, 0).units_at(scale)?, scale).into()
        }
        (FieldType::Bytes, Value::Str(text)) => Value::Bytes(text.as_bytes()),
        (FieldType::Json, Value::Timestamp(_) | Value::Bytes(_)) => return None,
        (FieldType::Json, _)
        | (FieldType::Bool, Value::Bool(_))
        | (FieldType::F64, Value::Float(_))
        | (FieldType::Timestamp, Value::Timestamp(_))
        | (FieldType::String, Value::Str(_))
        | (FieldType::Bytes, Value::Bytes(_)) => value,
        _ => return None,
    };
    Some((exact, true))
}
