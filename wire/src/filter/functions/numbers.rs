//! Rounding, casts and operations on bits.

use crate::FieldType;
use crate::filter::number::{Number, Operator, Ratio};

/// From here on, every float is whole.
const ALL_WHOLE: f64 = (1_u64 << 52) as f64;

impl Number {
    pub(super) fn abs(self) -> Option<Self> {
        Some(match self {
            Self::Signed(value) => Self::Signed(value.checked_abs()?),
            Self::Wide(value) => Self::Wide(value.abs()),
            Self::Ratio(ratio) => Self::Ratio(Ratio { numerator: ratio.numerator.checked_abs()?, ..ratio }),
            _ => Self::Float(self.to_float().abs()),
        })
    }

    /// To so many places, with a half going away from zero. The result is never an integer, so `/` keeps
    /// its fraction.
    pub(super) fn round(self, places: u8) -> Option<Self> {
        let unit = 10_i128.checked_pow(places.into())?;
        let Some(Ratio { numerator, denominator }) = self.exact() else {
            let value = self.to_float();
            let is_whole = (value * unit as f64).abs() >= ALL_WHOLE;
            return Some(Self::Float(if is_whole {
                value
            } else {
                rounded_units(value, unit) / unit as f64
            }));
        };
        let rest = (numerator % denominator).checked_mul(unit)?;
        let left_over = (rest % denominator).abs();
        let carry = if left_over >= denominator - left_over { numerator.signum() } else { 0 };
        let units = (numerator / denominator).checked_mul(unit)?.checked_add(rest / denominator + carry)?;
        Some(Self::Ratio(Ratio { numerator: units, denominator: unit }))
    }

    /// The next whole number up or down, of the same kind.
    pub(super) fn whole(self, up: bool) -> Self {
        match self {
            Self::Signed(_) | Self::Wide(_) => self,
            Self::Ratio(Ratio { numerator, denominator }) => {
                let carry = i128::from(up && numerator % denominator != 0);
                Self::Ratio(Ratio { numerator: numerator.div_euclid(denominator) + carry, denominator: 1 })
            }
            _ => Self::Float(if up { self.to_float().ceil() } else { self.to_float().floor() }),
        }
    }

    /// The integer that it equals, if an `i64` or a `u64` holds one.
    pub(super) fn as_whole(self) -> Option<i128> {
        let (whole, is_whole) =
            self.units(0).unwrap_or_else(|| (self.to_float() as i128, self.to_float().fract() == 0.0));
        (is_whole && (i64::MIN.into()..=u64::MAX.into()).contains(&whole)).then_some(whole)
    }

    pub(super) fn inverted(self) -> Option<Self> {
        match self {
            Self::Signed(value) => Some(Self::Signed(!value)),
            _ => Some(Self::Wide(!self.integer()?)),
        }
    }

    /// Integers are in two's complement. A shift keeps 64 bits, and by a negative count goes the other way.
    pub(in crate::filter) fn apply_bitwise(self, operator: Operator, other: Self) -> Option<Self> {
        let (a, b) = (self.integer()?, other.integer()?);
        let is_signed = matches!((self, other), (Self::Signed(_), Self::Signed(_)));
        let count = b.unsigned_abs().min(64) as u32;
        let result = match operator {
            Operator::BitAnd => a & b,
            Operator::BitOr => a | b,
            _ if (operator == Operator::ShiftLeft) == (b < 0) => a >> count,
            _ if matches!(self, Self::Wide(0..)) => (a as u64).unbounded_shl(count).into(),
            _ => (a as i64).unbounded_shl(count).into(),
        };
        Some(if is_signed { Self::Signed(result as i64) } else { Self::Wide(result) })
    }

    /// An `i64` saturates, as SQLite's integer does. For the other types, what does not fit is unknown.
    pub(super) fn cast(self, to: FieldType) -> Option<Self> {
        let truncated =
            || self.exact().map_or_else(|| self.to_float() as i128, |it| it.numerator / it.denominator);
        Some(match to {
            FieldType::F64 => Self::Float(self.to_float()),
            FieldType::Bool => Self::Signed((self.to_float() != 0.0).into()),
            FieldType::I64 => Self::Signed(truncated().clamp(i64::MIN.into(), i64::MAX.into()) as i64),
            FieldType::Timestamp => Self::Signed(truncated().try_into().ok()?),
            FieldType::I32 => Self::Signed(i32::try_from(truncated()).ok()?.into()),
            FieldType::U32 => Self::Wide(u32::try_from(truncated()).ok()?.into()),
            FieldType::U64 => Self::Wide(u64::try_from(truncated()).ok()?.into()),
            FieldType::Decimal(scale) if self.exact().is_some() => self.round(scale)?,
            FieldType::Decimal(scale) => {
                let denominator = 10_i128.checked_pow(scale.into())?;
                let units = Some(rounded_units(self.to_float(), denominator)).filter(|it| it.abs() < 1e37)?;
                Self::Ratio(Ratio { numerator: units as i128, denominator })
            }
            FieldType::String | FieldType::Bytes | FieldType::Json => return None,
        })
    }

    /// The number with which a string starts, or else 0, as SQLite reads it for a cast to `kind`.
    pub(super) fn at_start_of(text: &[u8], kind: FieldType) -> Self {
        let text = text.trim_ascii_start();
        let digits =
            |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let signed = |from: usize| from + usize::from(matches!(text.get(from), Some(b'+' | b'-')));
        let mut end = digits(signed(0));
        if matches!(kind, FieldType::F64 | FieldType::Decimal(_)) {
            if text.get(end) == Some(&b'.') {
                end = digits(end + 1);
            }
            if matches!(text.get(end), Some(b'e' | b'E')) && digits(signed(end + 1)) > signed(end + 1) {
                end = digits(signed(end + 1));
            }
        }
        str::from_utf8(&text[..end]).ok().and_then(Self::parse).unwrap_or(Self::Signed(0))
    }
}

/// `value` × `unit`, rounded once. Where the product only seems to be a half, its error tells the side.
fn rounded_units(value: f64, unit: i128) -> f64 {
    let scaled = value * unit as f64;
    let error = value.mul_add(unit as f64, -scaled);
    if scaled.fract().abs() == 0.5 && error * scaled < 0.0 { scaled.trunc() } else { scaled.round() }
}
