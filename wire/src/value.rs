//! The values that fields hold.

use std::fmt;

/// An exact number: `units` × 10^−`scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    /// The digits, without the point.
    pub units: i64,
    /// How many of them follow the point.
    pub scale: u8,
}

impl Decimal {
    /// The most digits that a field may have after the point.
    pub const MAX_SCALE: u8 = 18;

    /// `units` × 10^−`scale`.
    pub const fn new(units: i64, scale: u8) -> Self {
        Self { units, scale }
    }

    /// The same number's units at another scale, if no digit is lost and they fit.
    #[inline]
    pub fn units_at(self, scale: u8) -> Option<i64> {
        if scale == self.scale || self.units == 0 {
            return Some(self.units);
        }
        let factor = 10_i64.checked_pow(scale.abs_diff(self.scale).into())?;
        if scale > self.scale {
            self.units.checked_mul(factor)
        } else {
            (self.units % factor == 0).then(|| self.units / factor)
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let magnitude = self.units.unsigned_abs();
        let sign = if self.units < 0 { "-" } else { "" };
        match 10_u64.checked_pow(self.scale.into()) {
            Some(1) => write!(f, "{}", self.units),
            Some(one) => write!(f, "{sign}{}.{:0scale$}", magnitude / one, magnitude % one),
            None => write!(f, "{sign}0.{magnitude:0scale$}"),
        }
    }
}

/// What one field of one event holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A `bool`.
    Bool(bool),
    /// An `i32` or `i64`.
    Int(i64),
    /// A `u32` or `u64`.
    UInt(u64),
    /// An `f64`.
    Float(f64),
    /// A `decimal(S)`.
    Decimal(Decimal),
    /// Nanoseconds since 1970-01-01 UTC.
    Timestamp(i64),
    /// A `string`.
    Str(&'a str),
    /// A `bytes`.
    Bytes(&'a [u8]),
    /// A `json`, as its text.
    Json(&'a str),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i32 => Int, i64 => Int, u32 => UInt, u64 => UInt, f64 => Float, Decimal => Decimal,
    &'a str => Str, &'a [u8] => Bytes
);
