//! The numbers of the filter language: how they are read, compared and computed with.

use std::cmp::Ordering;

use crate::{Decimal, Value};

/// The digits, and the places after the point, that a literal keeps. Ten times as much fits `i128`.
const KEPT_DIGITS: u32 = 37;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    ShiftLeft,
    ShiftRight,
}

impl Operator {
    pub fn is_additive(self) -> bool {
        matches!(self, Self::Add | Self::Subtract)
    }

    pub fn is_bitwise(self) -> bool {
        self.level() == 0
    }

    /// A higher level binds more tightly.
    pub fn level(self) -> u8 {
        match self {
            Self::BitAnd | Self::BitOr | Self::ShiftLeft | Self::ShiftRight => 0,
            Self::Add | Self::Subtract => 1,
            Self::Multiply | Self::Divide | Self::Remainder => 2,
        }
    }
}

/// Bools and timestamps are numbers too, once the type check has kept them apart.
/// Two are `==` if they are written alike; [`compare`](Self::compare) tells whether they are the same number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    /// An integer that overflows where `i64` does.
    Signed(i64),
    /// An integer that came from an unsigned one, and so may reach `u64::MAX`.
    Wide(i128),
    Ratio(Ratio),
    /// Never NaN.
    Float(f64),
    /// A literal too long to keep: it lies just beyond `digits` × 10^−`scale`, away from zero.
    /// No field's value can lie between the two, so comparisons stay exact.
    Long {
        digits: i128,
        scale: u32,
        nearest: f64,
    },
}

/// A fraction with a positive denominator, not always in lowest terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ratio {
    pub numerator: i128,
    pub denominator: i128,
}

impl Number {
    /// Reads `[sign] digits [. digits] [e [sign] digits]`, of any length.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_short(text.as_bytes()).or_else(|| Self::parse_any(text))
    }

    /// The same, or `0x` and up to 64 bits in hexadecimal.
    #[inline]
    pub(super) fn parse_literal(text: &str) -> Option<Self> {
        Self::parse(text).or_else(|| {
            let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
            let bits = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
            Some(Self::of_integer(bits.into()))
        })
    }

    /// An integer as its literal reads.
    pub(super) fn of_integer(value: i128) -> Self {
        i64::try_from(value).map_or(Self::Wide(value), Self::Signed)
    }

    /// Only `digits [. digits]`, where 64 bits hold them.
    #[inline]
    fn parse_short(text: &[u8]) -> Option<Self> {
        let (mut digits, mut point) = (0_i64, None);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                b'0'..=b'9' if at < 18 => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if at > 0 && point.is_none() => point = Some(at),
                _ => return None,
            }
        }
        let Some(point) = point else { return (!text.is_empty()).then_some(Self::Signed(digits)) };
        let scale = Some(text.len() - point - 1).filter(|&scale| scale <= 9)?;
        Some(Self::Ratio(Ratio { numerator: digits.into(), denominator: 10_i64.pow(scale as u32).into() }))
    }

    fn parse_any(text: &str) -> Option<Self> {
        if let Ok(integer) = text.parse::<i64>() {
            return Some(Self::Signed(integer));
        }
        if let Ok(integer) = text.parse::<u64>() {
            return Some(Self::Wide(integer.into()));
        }
        let (negative, text) = split_sign(text);
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, parse_exponent(exponent)?),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let (mut digits, mut scale, mut cut) = (0_i128, -(whole.len() as i64) - exponent, false);
        for byte in whole.bytes().chain(fraction.bytes()) {
            let digit = char::from(byte).to_digit(10)?;
            if digits < 10_i128.pow(KEPT_DIGITS - 1) && scale < KEPT_DIGITS.into() {
                (digits, scale) = (digits * 10 + i128::from(digit), scale + 1);
            } else {
                cut |= digit != 0;
            }
        }
        // Zeros at the end of a long fraction would only use up room in arithmetic.
        while !cut && scale > 9 && digits % 10 == 0 && digits != 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        if scale < 0 && digits != 0 {
            let whole =
                10_i128.checked_pow(scale.max(-99).unsigned_abs() as u32).and_then(|p| p.checked_mul(digits));
            (digits, cut) = whole.map_or((i128::MAX, true), |whole| (whole, cut));
        }
        let scale = scale.clamp(0, KEPT_DIGITS.into()) as u32;
        let magnitude = if cut {
            Self::Long { digits, scale, nearest: text.parse().ok()? }
        } else {
            Self::Ratio(Ratio { numerator: digits, denominator: 10_i128.pow(scale) })
        };
        Some(if negative { magnitude.negated() } else { magnitude })
    }

    /// A field's value; none for NaN, strings and bytes.
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Bool(value) => Self::Signed(value.into()),
            Value::Int(value) | Value::Timestamp(value) => Self::Signed(value),
            Value::UInt(value) => Self::Wide(value.into()),
            Value::Float(value) if !value.is_nan() => Self::Float(value),
            Value::Decimal(Decimal { units, scale }) => Self::Ratio(Ratio {
                numerator: units.into(),
                denominator: 10_u64.checked_pow(scale.into())?.into(),
            }),
            _ => return None,
        })
    }

    /// The opposite of a literal without a sign.
    pub fn negated(self) -> Self {
        match self {
            Self::Signed(value) => Self::Signed(-value),
            Self::Wide(value) => i64::try_from(-value).map_or(Self::Wide(-value), Self::Signed),
            Self::Ratio(ratio) => Self::Ratio(Ratio { numerator: -ratio.numerator, ..ratio }),
            Self::Float(value) => Self::Float(-value),
            Self::Long { digits, scale, nearest } => Self::Long { digits: -digits, scale, nearest: -nearest },
        }
    }

    /// The nearest `f64`.
    #[inline]
    pub fn to_float(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Wide(value) => value as f64,
            Self::Ratio(ratio) => ratio.to_float(),
            Self::Float(value) | Self::Long { nearest: value, .. } => value,
        }
    }

    /// The number × 10^`scale`, rounded down, and whether that lost nothing. None if it is not
    /// exact to begin with, or the product is too large.
    #[inline]
    pub fn units(self, scale: u8) -> Option<(i128, bool)> {
        let Ratio { numerator, denominator } = self.exact()?;
        let unit = 10_u64.checked_pow(scale.into())?.into();
        if denominator == unit {
            return Some((numerator, true));
        }
        let scaled = numerator.checked_mul(unit)?;
        if denominator == 1 {
            return Some((scaled, true));
        }
        let floor = scaled.div_euclid(denominator);
        Some((floor, floor.wrapping_mul(denominator) == scaled))
    }

    /// The order of two numbers; none only for two long literals that agree in all kept digits.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Signed(a), Self::Signed(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            (_, Self::Float(float)) => {
                // Rounding keeps order, so only a tie needs an integer's own digits.
                let tie = || self.integer().map_or(Ordering::Equal, |integer| integer.cmp(&(float as i128)));
                Some(self.to_float().partial_cmp(&float)?.then_with(tie))
            }
            (Self::Float(_), _) => other.compare(self).map(Ordering::reverse),
            _ => {
                let ((a, a_beyond), (b, b_beyond)) = (self.kept()?, other.kept()?);
                let order = a.compare(b).then(a_beyond.cmp(&b_beyond));
                (order.is_ne() || a_beyond.is_eq()).then_some(order)
            }
        }
    }

    /// `self operator other`; none on overflow and on division by zero.
    #[inline]
    pub(super) fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Float(a), _) => apply_to_floats(a, operator, other.to_float()),
            _ => self.apply_to_any(operator, other),
        }
    }

    fn apply_to_any(self, operator: Operator, other: Self) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.integer(), other.integer()) {
            let result = match operator {
                Operator::Add => a.checked_add(b),
                Operator::Subtract => a.checked_sub(b),
                Operator::Multiply => a.checked_mul(b),
                Operator::Divide => a.checked_div(b),
                Operator::Remainder => a.checked_rem(b),
                _ => return self.apply_bitwise(operator, other),
            }?;
            return match (self, other) {
                (Self::Signed(_), Self::Signed(_)) => result.try_into().ok().map(Self::Signed),
                _ => (i64::MIN.into()..=u64::MAX.into()).contains(&result).then_some(Self::Wide(result)),
            };
        }
        if let (Some(a), Some(b)) = (self.exact(), other.exact()) {
            return a
                .apply(operator, b)
                .or_else(|| a.reduced().apply(operator, b.reduced()))
                .map(Self::Ratio);
        }
        apply_to_floats(self.to_float(), operator, other.to_float())
    }

    #[inline]
    pub(super) fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Wide(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn exact(self) -> Option<Ratio> {
        match self {
            Self::Ratio(ratio) => Some(ratio),
            _ => self.integer().map(|numerator| Ratio { numerator, denominator: 1 }),
        }
    }

    /// The digits that are kept, and on which side of them the number lies.
    #[inline]
    fn kept(self) -> Option<(Ratio, Ordering)> {
        let Self::Long { digits, scale, nearest } = self else {
            return Some((self.exact()?, Ordering::Equal));
        };
        let side = if nearest.is_sign_negative() { Ordering::Less } else { Ordering::Greater };
        Some((Ratio { numerator: digits, denominator: 10_i128.pow(scale) }, side))
    }
}

impl Ratio {
    /// Where cross products overflow, this compares continued fractions, term by term.
    fn compare(mut self, mut other: Self) -> Ordering {
        loop {
            let crossed = |a: Self, b: Self| a.numerator.checked_mul(b.denominator);
            if let (Some(left), Some(right)) = (crossed(self, other), crossed(other, self)) {
                return left.cmp(&right);
            }
            let split =
                |r: Self| (r.numerator.div_euclid(r.denominator), r.numerator.rem_euclid(r.denominator));
            let (left, right) = (split(self), split(other));
            if left.0 != right.0 || left.1 == 0 || right.1 == 0 {
                return left.cmp(&right);
            }
            (self, other) = (
                Self { numerator: other.denominator, denominator: right.1 },
                Self { numerator: self.denominator, denominator: left.1 },
            );
        }
    }

    fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        let over_one_denominator = |combine: fn(i128, i128) -> Option<i128>| {
            if self.denominator == other.denominator {
                return Some(Self { numerator: combine(self.numerator, other.numerator)?, ..self });
            }
            let shared = gcd(self.denominator, other.denominator);
            let (mine, theirs) = (other.denominator / shared, self.denominator / shared);
            let numerator = combine(self.numerator.checked_mul(mine)?, other.numerator.checked_mul(theirs)?)?;
            Some(Self { numerator, denominator: self.denominator.checked_mul(mine)? })
        };
        let times = |numerator: i128, denominator: i128| {
            Some(Self {
                numerator: self.numerator.checked_mul(numerator)?,
                denominator: self.denominator.checked_mul(denominator)?,
            })
        };
        match operator {
            Operator::Add => over_one_denominator(i128::checked_add),
            Operator::Subtract => over_one_denominator(i128::checked_sub),
            Operator::Remainder => over_one_denominator(i128::checked_rem),
            Operator::Multiply => times(other.numerator, other.denominator),
            Operator::Divide if other.numerator == 0 => None,
            Operator::Divide => {
                times(other.denominator * other.numerator.signum(), other.numerator.checked_abs()?)
            }
            _ => None,
        }
    }

    fn reduced(self) -> Self {
        let shared = gcd(self.denominator, self.numerator.rem_euclid(self.denominator));
        Self { numerator: self.numerator / shared, denominator: self.denominator / shared }
    }

    /// Rounds once. Large terms are divided out to 64 bits, the last of which stands for all the rest.
    fn to_float(self) -> f64 {
        let (numerator, denominator) = (self.numerator.unsigned_abs(), self.denominator.unsigned_abs());
        if numerator == 0 || numerator.max(denominator) <= 1 << f64::MANTISSA_DIGITS {
            return self.numerator as i64 as f64 / self.denominator as f64;
        }
        let (mut quotient, mut rest, mut unit) = (numerator / denominator, numerator % denominator, 1.0);
        while quotient < 1 << 63 {
            let bit = u128::from(rest * 2 >= denominator);
            (quotient, rest, unit) = (quotient * 2 + bit, rest * 2 - bit * denominator, unit / 2.0);
        }
        (quotient | u128::from(rest != 0)) as f64 * unit * self.numerator.signum() as f64
    }
}

#[inline]
fn apply_to_floats(a: f64, operator: Operator, b: f64) -> Option<Number> {
    let result = match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide | Operator::Remainder if b == 0.0 => return None,
        Operator::Divide => a / b,
        Operator::Remainder => a % b,
        _ => return None,
    };
    let overflowed = result.is_infinite() && a.is_finite() && b.is_finite();
    (!overflowed && !result.is_nan()).then_some(Number::Float(result))
}

fn gcd(mut a: i128, mut b: i128) -> i128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// Saturates far beyond the length of any text.
fn parse_exponent(text: &str) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let append = |sum: i64, digit: char| Some((sum * 10 + i64::from(digit.to_digit(10)?)).min(1 << 48));
    let magnitude = digits.chars().try_fold(0, append).filter(|_| !digits.is_empty())?;
    Some(if negative { -magnitude } else { magnitude })
}

#[test]
fn short_numbers_read_as_long_ones_do() {
    for text in ["0", "7", "007", "1.", "1.50", "0.000000001", "123456789012345678", "12345678.123456789"] {
        let [short, any] = [Number::parse_short(text.as_bytes()), Number::parse_any(text)];
        assert_eq!(format!("{short:?}"), format!("{any:?}"));
    }
    for text in ["", ".", ".5", "1.2.3", "1e3", "-1", "1234567890123456789", "0.0000000010"] {
        assert!(Number::parse_short(text.as_bytes()).is_none(), "{text}");
    }
}
