//! A checked filter, and the plain evaluator: SQL's three-valued logic, with `None` for unknown.
//!
//! A filter as it was written is evaluated without keys or boxes, so tests can hold the normal form and the index to it.

use std::cmp::Ordering;
use std::sync::Arc;

use super::boxes::{Condition, Text};
use super::derived::DerivedKey;
use super::functions::address::Network;
use super::functions::place::Area;
use super::functions::regexp::Regexp;
use super::functions::{Function, Str};
use super::like::Pattern;
use super::number::{Number, Operator};
use super::region::Region;
use crate::{Event, FieldId, FieldType, Value};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Predicate {
    Constant(Option<bool>),
    Compare(Operand, Relation, Operand),
    In(Operand, List),
    Like(Operand, Pattern),
    Regexp(Operand, Arc<Regexp>),
    /// A latitude and a longitude.
    Within(Box<[Operand; 2]>, Arc<Area>),
    InNetwork(Operand, Network),
    IsNull(Operand),
    Not(Box<Predicate>),
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    /// Only in residuals, where false and unknown are alike: a quick test, and the one that it stands for.
    InRegion(Region, Box<Predicate>),
    /// Only in residuals: a box's condition on a derived key that an index had no room for.
    Keyed(DerivedKey, Condition),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    Null,
    Number(Number),
    Text(Text),
    Field(FieldRef),
    /// A first operand and the steps applied to it, from the left.
    Arithmetic(Box<Operand>, Vec<(Operator, Operand)>),
    Call(Function, Vec<Operand>),
    /// The value beside the first condition that is true. `ELSE` is a last one that always is.
    Case(Vec<(Predicate, Operand)>),
    /// A condition as a bool.
    Truth(Box<Predicate>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FieldRef {
    pub id: FieldId,
    pub kind: FieldType,
    /// Whether it can be absent or NaN.
    pub nullable: bool,
}

/// What follows `IN`.
#[derive(Clone, Debug, Default, PartialEq)]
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
pub(super) enum Scalar<'a> {
    Number(Number),
    Text(Str<'a>),
}

impl Predicate {
    pub fn all(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.swap_remove(0) } else { Self::All(parts) }
    }

    pub fn truth(&self, event: &Event<'_>) -> Option<bool> {
        match self {
            Self::Constant(truth) => *truth,
            Self::Compare(left, relation, right) => {
                left.value(event)?.compare(&right.value(event)?).map(|order| relation.holds(order))
            }
            Self::In(subject, list) => list.holds(subject.value(event), event),
            Self::Like(subject, pattern) => Some(pattern.matches(&subject.text(event)?)),
            Self::Regexp(subject, regexp) => Some(regexp.matches(&subject.text(event)?)),
            Self::Within(position, area) => {
                area.contains(position[0].float(event)?, position[1].float(event)?)
            }
            Self::InNetwork(address, network) => network.contains(&address.text(event)?),
            Self::IsNull(subject) => Some(subject.value(event).is_none()),
            Self::Not(inner) => inner.truth(event).map(|truth| !truth),
            Self::All(parts) => decide(false, parts.iter().map(|part| part.truth(event))),
            Self::Any(parts) => decide(true, parts.iter().map(|part| part.truth(event))),
            Self::InRegion(region, test) => region.holds(event).or_else(|| test.truth(event)),
            Self::Keyed(key, condition) => Some(key.passes(condition, event)),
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
            Self::Regexp(subject, regexp) => subject.weight() + regexp.weight(),
            Self::Within(position, area) => position[0].weight() + position[1].weight() + area.weight(),
            Self::IsNull(subject) | Self::InNetwork(subject, _) => subject.weight(),
            Self::Not(inner) | Self::InRegion(_, inner) => inner.weight(),
            Self::Keyed(key, condition) => key.weight() + condition.values.weight(),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::weight).sum(),
        }
    }

    /// The states of its regular expressions. Each may be visited for each byte of a string.
    pub fn pattern_states(&self) -> usize {
        match self {
            Self::Constant(_) | Self::Keyed(..) => 0,
            Self::Compare(left, _, right) => left.pattern_states() + right.pattern_states(),
            Self::In(subject, List { others, .. }) => {
                subject.pattern_states() + others.iter().map(Operand::pattern_states).sum::<usize>()
            }
            Self::Regexp(subject, regexp) => subject.pattern_states() + regexp.states(),
            Self::Within(position, _) => position.iter().map(Operand::pattern_states).sum(),
            Self::Like(subject, _) | Self::IsNull(subject) | Self::InNetwork(subject, _) => {
                subject.pattern_states()
            }
            Self::Not(inner) | Self::InRegion(_, inner) => inner.pattern_states(),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(Self::pattern_states).sum(),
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
    pub fn value<'a>(&'a self, event: &Event<'a>) -> Option<Scalar<'a>> {
        match self {
            Self::Field(field) if field.kind.is_variable() => {
                event.text(field.id).map(|text| Scalar::Text(Str::Borrowed(text)))
            }
            Self::Text(text) => Some(Scalar::Text(Str::Borrowed(text))),
            Self::Call(..) | Self::Case(_) | Self::Truth(_) => self.computed(event),
            _ => self.number(event).map(Scalar::Number),
        }
    }

    /// Constants and fields, of which most arithmetic is made, are read without a call.
    #[inline]
    pub fn number(&self, event: &Event<'_>) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Field(field) => Number::of(event.typed(field.id)?),
            _ => self.worked_out(event),
        }
    }

    #[inline]
    pub fn float(&self, event: &Event<'_>) -> Option<f64> {
        match self {
            Self::Field(field) => float(event, field.id),
            _ => self.number(event).map(Number::to_float),
        }
    }

    #[inline]
    pub fn text<'a>(&'a self, event: &Event<'a>) -> Option<Str<'a>> {
        match self.value(event)? {
            Scalar::Text(text) => Some(text),
            Scalar::Number(_) => None,
        }
    }

    #[inline(never)]
    fn worked_out(&self, event: &Event<'_>) -> Option<Number> {
        let Self::Arithmetic(first, steps) = self else {
            return if let Scalar::Number(number) = self.computed(event)? { Some(number) } else { None };
        };
        let mut result = first.number(event)?;
        for (operator, right) in steps {
            result = result.apply(*operator, right.number(event)?)?;
        }
        Some(result)
    }

    /// Kept apart, so that its large frame is not part of the recursion through arithmetic.
    #[inline(never)]
    fn computed<'a>(&'a self, event: &Event<'a>) -> Option<Scalar<'a>> {
        match self {
            Self::Call(function, arguments) => function.call(arguments, event),
            Self::Case(arms) => arms.iter().find(|(when, _)| when.truth(event) == Some(true))?.1.value(event),
            Self::Truth(condition) => Some(Scalar::Number(Number::Signed(condition.truth(event)?.into()))),
            _ => None,
        }
    }

    /// The operands of which it yields one, if it only chooses.
    pub fn choices(&self) -> impl Iterator<Item = &Self> {
        let (arguments, arms) = match self {
            Self::Call(function, arguments) if function.chooses() => (&arguments[..], &[][..]),
            Self::Case(arms) => (&[][..], &arms[..]),
            _ => Default::default(),
        };
        arguments.iter().chain(arms.iter().map(|(_, then)| then))
    }

    /// The value of a number or a string.
    #[inline]
    pub fn constant(&self) -> Option<Scalar<'_>> {
        match self {
            Self::Number(number) => Some(Scalar::Number(*number)),
            Self::Text(text) => Some(Scalar::Text(Str::Borrowed(text))),
            _ => None,
        }
    }

    /// Whether it is the same in every event.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::Null | Self::Number(_) | Self::Text(_))
    }

    pub fn weight(&self) -> usize {
        match self {
            Self::Call(_, arguments) => 1 + arguments.iter().map(Self::weight).sum::<usize>(),
            Self::Case(arms) => arms.iter().map(|(when, then)| when.weight() + then.weight()).sum(),
            Self::Truth(condition) => condition.weight(),
            Self::Text(text) => 1 + text.len() / 8,
            Self::Arithmetic(first, steps) => {
                first.weight() + steps.iter().map(|step| step.1.weight()).sum::<usize>()
            }
            _ => 1,
        }
    }

    pub fn pattern_states(&self) -> usize {
        match self {
            Self::Call(_, arguments) => arguments.iter().map(Self::pattern_states).sum(),
            Self::Case(arms) => {
                arms.iter().map(|(when, then)| when.pattern_states() + then.pattern_states()).sum()
            }
            Self::Truth(condition) => condition.pattern_states(),
            Self::Arithmetic(first, steps) => {
                first.pattern_states() + steps.iter().map(|step| step.1.pattern_states()).sum::<usize>()
            }
            Self::Null | Self::Number(_) | Self::Text(_) | Self::Field(_) => 0,
        }
    }
}

/// A numeric field as the nearest `f64`; none if it is absent or NaN.
#[inline]
pub(super) fn float(event: &Event<'_>, field: FieldId) -> Option<f64> {
    match event.typed(field)? {
        Value::Float(value) => Some(value).filter(|value| !value.is_nan()),
        value => Number::of(value).map(Number::to_float),
    }
}

impl List {
    /// Puts `sorted` in order, with no member twice.
    pub fn sort(&mut self) {
        let order = |a: &Operand, b: &Operand| a.constant()?.compare(&b.constant()?);
        self.sorted.sort_unstable_by(|a, b| order(a, b).unwrap_or(Ordering::Equal));
        self.sorted.dedup_by(|a, b| order(a, b) == Some(Ordering::Equal));
    }

    /// Nothing is in an empty list, not even the unknown.
    fn holds(&self, subject: Option<Scalar<'_>>, event: &Event<'_>) -> Option<bool> {
        if self.sorted.is_empty() && self.others.is_empty() {
            return Some(false);
        }
        let subject = subject?;
        let order = |item: &Operand| item.value(event)?.compare(&subject);
        let candidate = self.sorted.partition_point(|item| order(item) == Some(Ordering::Less));
        let candidates = self.sorted.get(candidate).into_iter().chain(&self.others);
        decide(true, candidates.map(|item| order(item).map(Ordering::is_eq)))
    }
}

impl Scalar<'_> {
    #[inline]
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.compare(*b),
            (Self::Text(a), Self::Text(b)) => Some(a[..].cmp(b)),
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

    /// Covers the floats that stand so to a number between `low` and `high`; none for `<>`.
    pub fn passing(self, low: f64, high: f64) -> Option<[f64; 2]> {
        match self {
            Self::Equal => Some([low, high]),
            Self::NotEqual => None,
            Self::Less | Self::AtMost => Some([f64::NEG_INFINITY, high]),
            Self::Greater | Self::AtLeast => Some([low, f64::INFINITY]),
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
