//! The Rust types that a struct's members may have.

use std::time::{Duration, SystemTime};

use crate::{Decimal, FieldType, Value};

/// A Rust type that one field holds. `'a` is the life of the event that it is read from.
///
/// | Field | Rust |
/// |---|---|
/// | `bool`, `i64`, `u64`, `f64` | the same |
/// | `i32`, `u32` | the same, and the narrower integers |
/// | `decimal(S)` | [`Decimal`], with `#[tamis(scale = S)]` |
/// | `timestamp` | [`SystemTime`] |
/// | `string` | `String`, `&str` |
/// | `bytes` | `Vec<u8>`, `&[u8]` |
///
/// Implement it for an enum or a wrapper of your own:
///
/// ```
/// use tamis_client::{FieldType, FieldValue, Value};
///
/// enum Side { Buy, Sell }
///
/// impl FieldValue<'_> for Side {
///     const KIND: FieldType = FieldType::String;
///
///     fn to_value(&self) -> Option<Value<'_>> {
///         Some(Value::Str(match self { Side::Buy => "B", Side::Sell => "S" }))
///     }
///
///     fn from_value(value: Value<'_>) -> Option<Self> {
///         match value {
///             Value::Str("B") => Some(Side::Buy),
///             Value::Str("S") => Some(Side::Sell),
///             _ => None,
///         }
///     }
/// }
/// ```
pub trait FieldValue<'a>: Sized {
    /// The field that holds it.
    const KIND: FieldType;

    /// Its value, unless it is beyond what the field holds.
    fn to_value(&self) -> Option<Value<'_>>;

    /// It, if it holds this value exactly.
    fn from_value(value: Value<'a>) -> Option<Self>;
}

/// A [`FieldValue`] or an `Option` of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of an event",
    note = "use a number, bool, Decimal, SystemTime, String, &str, Vec<u8>, &[u8] or an Option of one, or implement `FieldValue`"
)]
pub trait Member<'a>: Sized {
    const KIND: FieldType;
    const OPTIONAL: bool;

    /// None if it is absent, or else what [`FieldValue::to_value`] gives.
    fn to_member(&self) -> Option<Option<Value<'_>>>;

    fn from_member(value: Option<Value<'a>>) -> Option<Self>;
}

#[diagnostic::do_not_recommend]
impl<'a, T: FieldValue<'a>> Member<'a> for T {
    const KIND: FieldType = T::KIND;
    const OPTIONAL: bool = false;

    #[inline]
    fn to_member(&self) -> Option<Option<Value<'_>>> {
        Some(self.to_value())
    }

    #[inline]
    fn from_member(value: Option<Value<'a>>) -> Option<Self> {
        T::from_value(value?)
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: FieldValue<'a>> Member<'a> for Option<T> {
    const KIND: FieldType = T::KIND;
    const OPTIONAL: bool = true;

    #[inline]
    fn to_member(&self) -> Option<Option<Value<'_>>> {
        self.as_ref().map(T::to_value)
    }

    #[inline]
    fn from_member(value: Option<Value<'a>>) -> Option<Self> {
        value.map_or(Some(None), |value| T::from_value(value).map(Some))
    }
}

/// `rust => field, |it| its value, { the values that give it }`.
macro_rules! field_values {
    ($($rust:ty => $kind:expr, |$it:ident| $to:expr, { $($value:pat => $from:expr),* };)*) => {$(
        impl<'a> FieldValue<'a> for $rust {
            const KIND: FieldType = $kind;

            #[inline]
            fn to_value(&self) -> Option<Value<'_>> {
                let $it = self;
                Some($to)
            }

            #[inline]
            fn from_value(value: Value<'a>) -> Option<Self> {
                match value {
                    $($value => Some($from),)*
                    _ => None,
                }
            }
        }
    )*};
}

macro_rules! integers {
    ($($rust:ty => $kind:ident $variant:ident),*) => {field_values! {$(
        $rust => FieldType::$kind, |it| Value::$variant((*it).into()),
            { Value::Int(n) => Self::try_from(i128::from(n)).ok()?, Value::UInt(n) => Self::try_from(i128::from(n)).ok()? };
    )*}};
}

integers!(
    i8 => I32 Int, i16 => I32 Int, i32 => I32 Int, i64 => I64 Int,
    u8 => U32 UInt, u16 => U32 UInt, u32 => U32 UInt, u64 => U64 UInt
);

field_values! {
    bool => FieldType::Bool, |it| Value::Bool(*it), { Value::Bool(flag) => flag };
    f64 => FieldType::F64, |it| Value::Float(*it),
        { Value::Float(float) => float, Value::Int(n) => exact_float(n.into())?, Value::UInt(n) => exact_float(n.into())? };
    Decimal => FieldType::Decimal(u8::MAX), |it| Value::Decimal(*it),
        { Value::Decimal(decimal) => decimal, Value::Int(n) => Decimal::new(n, 0), Value::UInt(n) => Decimal::new(n.try_into().ok()?, 0) };
    SystemTime => FieldType::Timestamp, |it| Value::Timestamp(to_nanos(*it)?), { Value::Timestamp(nanos) => from_nanos(nanos)? };
    String => FieldType::String, |it| Value::Str(it), { Value::Str(text) => text.to_owned() };
    &'a str => FieldType::String, |it| Value::Str(it), { Value::Str(text) => text };
    Vec<u8> => FieldType::Bytes, |it| Value::Bytes(it), { Value::Bytes(bytes) => bytes.to_vec() };
    &'a [u8] => FieldType::Bytes, |it| Value::Bytes(it), { Value::Bytes(bytes) => bytes };
}

fn exact_float(integer: i128) -> Option<f64> {
    (integer as f64 as i128 == integer).then_some(integer as f64)
}

fn to_nanos(time: SystemTime) -> Option<i64> {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(since) => since.as_nanos().try_into().ok(),
        Err(before) => 0_i64.checked_sub_unsigned(before.duration().as_nanos().try_into().ok()?),
    }
}

fn from_nanos(nanos: i64) -> Option<SystemTime> {
    let distance = Duration::from_nanos(nanos.unsigned_abs());
    if nanos < 0 {
        SystemTime::UNIX_EPOCH.checked_sub(distance)
    } else {
        SystemTime::UNIX_EPOCH.checked_add(distance)
    }
}
