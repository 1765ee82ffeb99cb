//! What can be said of an operand's values before any event is seen.

use super::functions::Function;
use super::number::{Number, Operator};
use super::predicate::Operand;
use crate::FieldType;

/// Each kind of number includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    /// Bools and timestamps too.
    Integer,
    /// Exact, with at most so many digits after the point.
    Scaled(u8),
    /// Any number that is not known to be a float.
    Fraction,
    Float,
    Text,
}

impl Grade {
    pub fn of(kind: FieldType) -> Self {
        match kind {
            FieldType::Decimal(scale) => Self::Scaled(scale),
            FieldType::F64 => Self::Float,
            FieldType::String | FieldType::Bytes | FieldType::Json => Self::Text,
            _ => Self::Integer,
        }
    }

    /// The digits after the point, if they are limited.
    pub fn scale(self) -> Option<u8> {
        match self {
            Self::Integer => Some(0),
            Self::Scaled(scale) => Some(scale),
            _ => None,
        }
    }

    fn after(self, operator: Operator, right: Self) -> Self {
        match (self.max(right), operator, self.scale().zip(right.scale())) {
            (Self::Scaled(_), Operator::Multiply, Some((a, b))) => {
                a.checked_add(b).map_or(Self::Fraction, Self::Scaled)
            }
            (Self::Scaled(_), Operator::Divide, _) => Self::Fraction,
            (wider, ..) => wider,
        }
    }
}

impl Number {
    pub(super) fn grade(self) -> Grade {
        match self {
            Self::Signed(_) | Self::Wide(_) => Grade::Integer,
            Self::Ratio(ratio) => {
                let scale = ratio.denominator.ilog10();
                if 10_i128.pow(scale) == ratio.denominator {
                    Grade::Scaled(scale as u8)
                } else {
                    Grade::Fraction
                }
            }
            Self::Float(_) => Grade::Float,
            Self::Long { .. } => Grade::Fraction,
        }
    }
}

impl Operand {
    pub fn grade(&self) -> Grade {
        match self {
            Self::Null | Self::Truth(_) => Grade::Integer,
            Self::Number(number) => number.grade(),
            Self::Text(_) => Grade::Text,
            Self::Field(field) => Grade::of(field.kind),
            Self::Arithmetic(first, steps) => {
                let (start, steps) = match steps.iter().rposition(|(operator, _)| operator.is_bitwise()) {
                    Some(last) => (Grade::Integer, &steps[last + 1..]),
                    None => (first.grade(), &steps[..]),
                };
                steps.iter().fold(start, |left, (operator, right)| left.after(*operator, right.grade()))
            }
            Self::Call(function, arguments) if !function.chooses() => function.grade(arguments),
            Self::Call(..) | Self::Case(_) => self.choices().map(Self::grade).max().unwrap_or(Grade::Integer),
        }
    }

    /// Bools and timestamps are held as integers. This is the type of an operand that is known to be one.
    pub fn disguised_type(&self) -> Option<FieldType> {
        match *self {
            Self::Truth(_) => Some(FieldType::Bool),
            Self::Field(field) => Some(field.kind),
            Self::Call(Function::Cast(kind), _) => Some(kind),
            _ => self.choices().find_map(Self::disguised_type),
        }
        .filter(|kind| matches!(kind, FieldType::Bool | FieldType::Timestamp))
    }
}
