//! The functions of the filter language. Where SQLite has one, it gives what SQLite's gives.

pub(super) mod address;
pub(super) mod json;
mod numbers;
pub(super) mod place;
pub(super) mod regexp;
mod signatures;
mod strings;

use std::cmp::Ordering;

use xxhash_rust::xxh64::xxh64;

use self::json::Taken;
pub(super) use self::signatures::{Callee, Signature};
pub(super) use self::strings::Str;
use super::grade::Grade;
use super::number::Number;
use super::predicate::{FieldRef, Operand, Scalar};
use crate::{Event, FieldType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Lower,
    Upper,
    Length,
    Substr,
    Left,
    Right,
    Trim,
    TrimStart,
    TrimEnd,
    /// It leaves out what is unknown.
    Concat,
    /// `||`, which is unknown if any part is.
    Join,
    Abs,
    Round,
    Floor,
    Ceil,
    Sqrt,
    /// `~`
    Invert,
    Min,
    Max,
    Coalesce,
    Cast(FieldType),
    Hash,
    Distance,
    Ipv4,
    Ipv6High,
    Ipv6Low,
    /// Its arguments are a `json` field and the steps of a path.
    Json(Taken),
    /// 1 if the [items](Taken::Items) of a list have a value, and else 0.
    HasItem,
}

impl Function {
    /// Its result for arguments that the type check has passed.
    pub fn call<'a>(self, arguments: &'a [Operand], event: &Event<'a>) -> Option<Scalar<'a>> {
        let values = || arguments.iter().map(|argument| argument.value(event));
        match self {
            Self::Json(taken) => json::read(taken, arguments, event),
            Self::Coalesce => values().flatten().next(),
            Self::Min => extreme(values(), Ordering::Less),
            Self::Max => extreme(values(), Ordering::Greater),
            _ if self.gives_text() => self.text(arguments, event).map(Scalar::Text),
            _ => self.number(arguments, event).map(Scalar::Number),
        }
    }

    /// Whether its result is one of its arguments.
    pub fn chooses(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::Coalesce)
    }

    /// Whether its result is a string, whatever its arguments.
    pub fn gives_text(self) -> bool {
        use Function::*;
        matches!(
            self,
            Lower
                | Upper
                | Substr
                | Left
                | Right
                | Trim
                | TrimStart
                | TrimEnd
                | Concat
                | Join
                | Cast(FieldType::String)
                | Json(Taken::Text | Taken::Items)
        )
    }

    /// What its results are, unless it [chooses](Self::chooses).
    pub fn grade(self, arguments: &[Operand]) -> Grade {
        let first = || arguments.first().map_or(Grade::Integer, Operand::grade);
        match self {
            Self::Abs => first(),
            Self::Round | Self::Floor | Self::Ceil => match (self, first(), arguments.get(1)) {
                (_, Grade::Float, _) => Grade::Float,
                (Self::Floor | Self::Ceil, Grade::Integer, _) => Grade::Integer,
                (_, _, Some(&Operand::Number(Number::Signed(places)))) => Grade::Scaled(places as u8),
                _ => Grade::Scaled(0),
            },
            Self::Sqrt | Self::Distance | Self::Json(Taken::Number) => Grade::Float,
            Self::Json(Taken::AsItIs) => Grade::Fraction,
            Self::Cast(kind) => Grade::of(kind),
            _ if self.gives_text() => Grade::Text,
            _ => Grade::Integer,
        }
    }

    fn text<'a>(self, arguments: &'a [Operand], event: &Event<'a>) -> Option<Str<'a>> {
        let values = || arguments.iter().map(|argument| argument.value(event));
        let subject = || arguments.first()?.text(event);
        let count = |nth: usize| arguments.get(nth)?.number(event)?.integer();
        Some(match self {
            Self::Lower => subject()?.edited(<[u8]>::make_ascii_lowercase),
            Self::Upper => subject()?.edited(<[u8]>::make_ascii_uppercase),
            Self::Substr => {
                subject()?.substr(count(1)?, if arguments.len() > 2 { Some(count(2)?) } else { None })
            }
            Self::Left => subject()?.left(count(1)?),
            Self::Right => subject()?.right(count(1)?),
            Self::Trim | Self::TrimStart | Self::TrimEnd => {
                let characters = arguments.get(1).map_or(Some(Str::Borrowed(b" ")), |it| it.text(event))?;
                subject()?.trimmed(&characters, self != Self::TrimEnd, self != Self::TrimStart)
            }
            Self::Concat => Str::joined(values().filter(Option::is_some))?,
            _ => Str::joined(values())?,
        })
    }

    fn number(self, arguments: &[Operand], event: &Event<'_>) -> Option<Number> {
        let first = arguments.first()?;
        match self {
            Self::Length => {
                let is_bytes = matches!(first, Operand::Field(FieldRef { kind: FieldType::Bytes, .. }));
                let text = first.text(event)?;
                Some(Number::Signed(if is_bytes { text.len() } else { text.characters() } as i64))
            }
            Self::Abs => first.number(event)?.abs(),
            Self::Round => {
                let places = arguments.get(1).map_or(Some(0), |places| places.number(event)?.integer())?;
                first.number(event)?.round(places.try_into().ok()?)
            }
            Self::Floor => Some(first.number(event)?.whole(false)),
            Self::Ceil => Some(first.number(event)?.whole(true)),
            Self::Sqrt => Some(first.float(event)?.sqrt()).filter(|root| !root.is_nan()).map(Number::Float),
            Self::Invert => first.number(event)?.inverted(),
            Self::Cast(kind) => match first.value(event)? {
                Scalar::Number(number) => number.cast(kind),
                Scalar::Text(text) => Number::at_start_of(&text, kind).cast(kind),
            },
            Self::HasItem => {
                let (items, item) = (first.text(event)?, json::item(&arguments.get(1)?.value(event)?));
                Some(Number::Signed(memchr::memmem::find(&items, &item).is_some().into()))
            }
            Self::Hash => Some(Number::Signed(hash(&first.value(event)?))),
            Self::Distance => {
                let at = |nth: usize| arguments.get(nth)?.float(event);
                place::distance([at(0)?, at(1)?], [at(2)?, at(3)?]).map(Number::Float)
            }
            Self::Ipv4 => address::ipv4(&first.text(event)?).map(|bits| Number::Signed(bits.into())),
            Self::Ipv6High => Some(Number::Wide(address::ipv6(&first.text(event)?)?[0].into())),
            Self::Ipv6Low => Some(Number::Wide(address::ipv6(&first.text(event)?)?[1].into())),
            _ => None,
        }
    }
}

/// The least or the greatest; unknown if any is. As in SQLite, a tie goes to the last least and the first greatest.
fn extreme<'a>(mut values: impl Iterator<Item = Option<Scalar<'a>>>, wanted: Ordering) -> Option<Scalar<'a>> {
    let mut best = values.next()??;
    for value in values {
        let value = value?;
        if value.compare(&best)?.then(Ordering::Less) == wanted {
            best = value;
        }
    }
    Some(best)
}

/// Subscribers share out a stream by this, so it must never change. Equal numbers of any type hash alike.
fn hash(value: &Scalar<'_>) -> i64 {
    let bits = match value {
        Scalar::Text(text) => xxh64(text, 0),
        Scalar::Number(number) => {
            let word = number.as_whole().map_or_else(|| number.to_float().to_bits(), |whole| whole as u64);
            xxh64(&word.to_le_bytes(), 0)
        }
    };
    bits.cast_signed() & i64::MAX
}
