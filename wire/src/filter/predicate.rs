//! A checked filter, and the plain evaluator: SQL's three-valued logic, with `None` for unknown.
//!
//! It knows nothing of keys or boxes, so tests can hold the normal form and the index to it.

use std::cmp::Ordering;

use super::boxes::Text;
use super::like::Pattern;
use super::number::{Number, Operator};
use crate::{Event, FieldId, FieldType};

#[derive(Clone, Debug)]
pub(super) enum Predicate {
    Constant(Option<bool>),
    Compare(Operand, Relation, Operand),
    In(Operand, List),
    Like(Operand, Pattern),
    IsNull(Operand),
    Not(Box<Predicate>),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Null,
    Number(Number),
    Text(Text),
    Field(FieldRef),
    /// A first operand and the steps applied to it, from the left.
    Arithmetic(Box<Operand>, Vec<(Operator, Operand)>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FieldRef {
    pub id: FieldId,
    pub kind: FieldType,
    /// Whether it can be absent or NaN.
    pub nullable: bool,
}

/// What follows `IN`.
#[derive(Clone, Debug, Default)]
pub(super) struct List {
    /// Numbers or strings, ascending.
    pub sorted: Vec<Operand>,
    /// What has no place in that order, such as fields and `NULL`.
    pub others: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// An operand's value in one event.
#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    Number(Number),
    Text(&'a [u8]),
}

impl Predicate {
    pub fn truth(&self, event: &Event<'_>) -> Option<bool> {
        match self {
            Self::Constant(truth) => *truth,
            Self::Compare(left, relation, right) => {
                left.value(event)?.compare(right.value(event)?).map(|order| relation.holds(order))
            }
            Self::In(subject, list) => list.holds(subject.value(event), event),
            Self::Like(subject, pattern) => match subject.value(event)? {
                Scalar::Text(text) => Some(pattern.matches(text)),
                Scalar::Number(_) => None,
            },
            Self::IsNull(subject) => Some(subject.value(event).is_none()),
            Self::Not(inner) => inner.truth(event).map(|truth| !truth),
            Self::All(parts) => decide(false, parts.iter().map(|part| part.truth(event))),
            Self::Any(parts) => decide(true, parts.iter().map(|part| part.truth(event))),
        }
    }

    /// About how many words the predicate takes to write.
    pub fn weight(&self) -> usize {
        1 + match self {
            Self::Constant(_) => 0,
            Self::Compare(left, _, right) => left.weight() + right.weight(),
            Self::In(subject, List { sorted, others }) => {
                subject.weight() + sorted.iter().chain(others).map(Operand::weight).sum::<usize>()
            }
            Self::Like(subject, pattern) => subject.weight() + pattern.as_bytes().len() / 8,
            Self::IsNull(subject) => subject.weight(),
            Self::Not(inner) => inner.weight(),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::weight).sum(),
        }
    }
}

/// `OR` if `decisive` is true and `AND` if it is false: one decisive part outweighs the unknown.
fn decide(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut known = true;
    for truth in truths {
        if truth == Some(decisive) {
            return truth;
        }
        known &= truth.is_some();
    }
    known.then_some(!decisive)
}

impl Operand {
    #[inline]
    fn value<'a>(&'a self, event: &Event<'a>) -> Option<Scalar<'a>> {
        match self {
            Self::Field(field) if field.kind.is_variable() => event.text(field.id).map(Scalar::Text),
            Self::Text(text) => Some(Scalar::Text(text)),
            _ => self.number(event).map(Scalar::Number),
        }
    }

    fn number(&self, event: &Event<'_>) -> Option<Number> {
        match self {
            Self::Null | Self::Text(_) => None,
            Self::Number(number) => Some(*number),
            Self::Field(field) => Number::of(event.get(field.id)?),
            Self::Arithmetic(first, steps) => {
                steps.iter().try_fold(first.number(event)?, |left, (operator, right)| {
                    left.apply(*operator, right.number(event)?)
                })
            }
        }
    }

    /// The value of a number or a string.
    #[inline]
    pub fn constant(&self) -> Option<Scalar<'_>> {
        match self {
            Self::Number(number) => Some(Scalar::Number(*number)),
            Self::Text(text) => Some(Scalar::Text(text)),
            _ => None,
        }
    }

    /// Whether it is the same in every event.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::Null | Self::Number(_) | Self::Text(_))
    }

    fn weight(&self) -> usize {
        match self {
            Self::Text(text) => 1 + text.len() / 8,
            Self::Arithmetic(first, steps) => {
                first.weight() + steps.iter().map(|step| step.1.weight()).sum::<usize>()
            }
            _ => 1,
        }
    }
}

impl List {
    /// Puts `sorted` in order, with no member twice.
    pub fn sort(&mut self) {
        let order = |a: &Operand, b: &Operand| a.constant()?.compare(b.constant()?);
        self.sorted.sort_unstable_by(|a, b| order(a, b).unwrap_or(Ordering::Equal));
        self.sorted.dedup_by(|a, b| order(a, b) == Some(Ordering::Equal));
    }

    /// Nothing is in an empty list, not even the unknown.
    fn holds(&self, subject: Option<Scalar<'_>>, event: &Event<'_>) -> Option<bool> {
        if self.sorted.is_empty() && self.others.is_empty() {
            return Some(false);
        }
        let subject = subject?;
        let order = |item: &Operand| item.value(event)?.compare(subject);
        let candidate = self.sorted.partition_point(|item| order(item) == Some(Ordering::Less));
        let candidates = self.sorted.get(candidate).into_iter().chain(&self.others);
        decide(true, candidates.map(|item| order(item).map(Ordering::is_eq)))
    }
}

impl Scalar<'_> {
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.compare(b),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }
}

impl Relation {
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }

    /// The relation that holds where this one is false.
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
        }
    }

    /// The same relation, read from the right.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            Self::Equal | Self::NotEqual => self,
        }
    }
}
