//! Internal. Order-preserving keys: every value of a fixed-width field as one `u64`, so that boxes
//! and the index compare all such fields alike.

use crate::{Decimal, FieldType, Value};

const SIGN: u64 = 1 << 63;

/// The key of a signed integer, a decimal's units or a timestamp.
#[inline]
pub fn of_signed(value: i64) -> u64 {
    value.cast_unsigned() ^ SIGN
}

/// The key of a float. NaN has none, and the two zeros share one.
#[inline]
pub fn of_float(value: f64) -> Option<u64> {
    let bits = (value + 0.0).to_bits();
    (!value.is_nan()).then_some(if bits & SIGN == 0 { bits | SIGN } else { !bits })
}

/// The value that `key` stands for in a field of type `kind`; none for strings and bytes.
pub fn to_value(kind: FieldType, key: u64) -> Option<Value<'static>> {
    let signed = (key ^ SIGN).cast_signed();
    Some(match kind {
        FieldType::Bool => Value::Bool(key != 0),
        FieldType::U32 | FieldType::U64 => Value::UInt(key),
        FieldType::I32 | FieldType::I64 => Value::Int(signed),
        FieldType::Decimal(scale) => Value::Decimal(Decimal::new(signed, scale)),
        FieldType::Timestamp => Value::Timestamp(signed),
        FieldType::F64 => Value::Float(f64::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN })),
        FieldType::String | FieldType::Bytes | FieldType::Json => return None,
    })
}
