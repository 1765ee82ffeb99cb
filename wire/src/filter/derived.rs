//! Internal. Derived keys: expressions that many filters compare with constants of their own. One is computed
//! once for an event, and then stands in boxes, in the index and in summaries as a field does.

use std::sync::Arc;

use super::boxes::{Condition, FilterBox};
use super::functions::Function;
use super::grade::Grade;
use super::number::{Number, Operator};
use super::predicate::{Operand, Predicate};
use super::sum::{Addend, Sum};
use super::{Filter, Term, check, describe, parser};
use crate::{Event, FieldId, FieldType, Schema, codec_enum, key};

/// A key is computed on behalf of all who use it, so it may be only so many words long.
pub(super) const MAX_WEIGHT: usize = 32;
/// The same for its text, in which names may be long.
const MAX_TEXT_BYTES: usize = 4 << 10;

/// An exact key has at most this many digits after the point, which leaves ten before it.
pub(super) const MAX_SCALE: u8 = 9;

/// More than the relative error of adding up a [`Sum`] in floats, in any order.
pub(super) const SUM_ERROR: f64 = 1e-14;

/// How an expression is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// As in a filter.
    Value,
    /// As a sum of exact fields, which does not overflow.
    ExactSum,
    /// As a float that is no greater than a sum, however that is rounded.
    BelowSum,
    /// As one that is no less.
    AboveSum,
}

codec_enum!(Reading { 0 => Value, 1 => ExactSum, 2 => BelowSum, 3 => AboveSum });

/// An expression as a field. Clones share it, and two are equal if they compute the same in the same way.
///
/// An exact value beyond what its type holds counts as the last that it does. A fraction that no decimal
/// holds counts as the nearest `f64`. Both keep the order of values.
#[derive(Clone, Debug, PartialEq)]
pub struct DerivedKey(Arc<Definition>);

#[derive(Debug, PartialEq)]
struct Definition {
    kind: FieldType,
    reading: Reading,
    operand: Operand,
    /// Empty for [`Reading::Value`].
    addends: Vec<Addend>,
    weight: usize,
}

impl FieldId {
    /// What a box calls the `nth` of the derived keys that go with it. They follow every possible field.
    #[doc(hidden)]
    pub const fn derived(nth: usize) -> Self {
        Self((Schema::MAX_FIELDS + nth) as u16)
    }

    /// The inverse of [`derived`](Self::derived); none for a field of the type.
    #[doc(hidden)]
    #[inline]
    pub fn as_derived(self) -> Option<usize> {
        self.index().checked_sub(Schema::MAX_FIELDS)
    }
}

/// The type of a field, or of a derived key.
pub fn kind_of(field: FieldId, schema: &Schema, keys: &[DerivedKey]) -> Option<FieldType> {
    match field.as_derived() {
        Some(nth) => keys.get(nth).map(DerivedKey::kind),
        None => schema.fields().get(field.index()).map(|field| field.kind),
    }
}

impl DerivedKey {
    /// None if the operand is too costly, or cannot be read so.
    pub(super) fn new(reading: Reading, operand: &Operand) -> Option<Self> {
        let is_costly = operand.weight() > MAX_WEIGHT || operand.pattern_states() > 0;
        if is_costly || operand.is_fixed() || matches!(operand, Operand::Field(_)) {
            return None;
        }
        let addends = match reading {
            Reading::Value => vec![],
            _ => Sum::of(operand).filter(|sum| sum.constants.is_empty())?.addends,
        };
        let kind = match (reading, operand.grade(), operand) {
            (Reading::Value, _, Operand::Call(Function::Ipv6High | Function::Ipv6Low, _)) => FieldType::U64,
            (Reading::Value, ..) if let Some(kind) = operand.disguised_type() => kind,
            (Reading::Value, Grade::Text, _) => FieldType::String,
            (Reading::ExactSum, ..) if !addends.iter().all(Addend::is_exact_field) => return None,
            (Reading::Value | Reading::ExactSum, Grade::Integer, _) => FieldType::I64,
            (Reading::Value | Reading::ExactSum, Grade::Scaled(scale @ ..=MAX_SCALE), _) => {
                FieldType::Decimal(scale)
            }
            (Reading::ExactSum, ..) => return None,
            _ => FieldType::F64,
        };
        let operand = if reading == Reading::Value { in_one_order(operand.clone()) } else { operand.clone() };
        let weight = operand.weight();
        Some(Self(Arc::new(Definition { kind, reading, operand, addends, weight })))
    }

    /// Reads the key that another router has [described](Self::describe).
    pub fn parse(schema: &Schema, reading: Reading, text: &str) -> Option<Self> {
        let syntax =
            parser::parse(Some(text).filter(|text| text.len() <= MAX_TEXT_BYTES)?, 2 * MAX_WEIGHT).ok()?;
        Self::new(reading, &check::expression(&syntax, text, schema).ok()?)
    }

    /// Its expression in the filter language.
    pub fn describe(&self, schema: &Schema) -> String {
        describe::expression(&self.0.operand, schema)
    }

    /// How that is read.
    pub fn reading(&self) -> Reading {
        self.0.reading
    }

    /// The type of field that it stands as.
    #[inline]
    pub fn kind(&self) -> FieldType {
        self.0.kind
    }

    /// Its [`key`](crate::key) in an event, or `of_text` of its string; none if it is unknown.
    #[inline]
    pub fn read(&self, event: &Event<'_>, of_text: impl FnOnce(&[u8]) -> u64) -> Option<u64> {
        if self.0.kind == FieldType::String { self.with_text(event, of_text) } else { self.key(event) }
    }

    /// Lends its string in an event, if it is a string and is known.
    #[inline]
    pub fn with_text<R>(&self, event: &Event<'_>, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.0.operand.text(event).map(|text| read(&text))
    }

    /// Whether its value in an event passes a condition.
    pub fn passes(&self, condition: &Condition, event: &Event<'_>) -> bool {
        let passes = match self.0.kind {
            FieldType::String => self.with_text(event, |text| condition.values.has_text(text)),
            _ => self.key(event).map(|key| condition.values.has_key(key)),
        };
        passes.unwrap_or(condition.absent)
    }

    /// Whether values that differ may share a key anywhere, and not only at the ends of its type.
    pub(super) fn is_rounded(&self) -> bool {
        self.0.kind == FieldType::F64 && self.0.operand.grade() != Grade::Float
    }

    /// About how many words it takes to write.
    #[inline]
    pub fn weight(&self) -> usize {
        self.0.weight
    }

    fn key(&self, event: &Event<'_>) -> Option<u64> {
        let Definition { kind, reading, operand, addends, .. } = &*self.0;
        let scale = Grade::of(*kind).scale().unwrap_or(0);
        let units = |number: Number| match number.units(scale) {
            Some((units, _)) => units,
            None => {
                if number.to_float() < 0.0 {
                    i128::MIN
                } else {
                    i128::MAX
                }
            }
        };
        let units = match (reading, kind) {
            (Reading::Value, FieldType::F64) => return key::of_float(operand.float(event)?),
            (Reading::Value, FieldType::Bool | FieldType::U64) => {
                return Some(units(operand.number(event)?) as u64);
            }
            (Reading::Value, _) => units(operand.number(event)?),
            (Reading::ExactSum, _) => {
                addends.iter().try_fold(0, |sum, Addend { operand, is_negative }| {
                    let units = units(operand.number(event)?);
                    Some(if *is_negative { sum - units } else { sum + units })
                })?
            }
            (Reading::BelowSum, _) => return key::of_float(beyond(addends, event, -1.0)?),
            (Reading::AboveSum, _) => return key::of_float(beyond(addends, event, 1.0)?),
        };
        Some(key::of_signed(units.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
    }
}

/// The sum, moved in a direction by as much as rounding could have moved it.
fn beyond(addends: &[Addend], event: &Event<'_>, direction: f64) -> Option<f64> {
    let (mut sum, mut magnitude) = (0.0, 0.0);
    for Addend { operand, is_negative } in addends {
        let value = operand.float(event)?;
        sum += if *is_negative { -value } else { value };
        magnitude += value.abs();
    }
    Some(direction * SUM_ERROR * magnitude + if magnitude.is_finite() { sum } else { 0.0 })
}

/// `size * price` is the same key as `price * size`.
fn in_one_order(mut operand: Operand) -> Operand {
    if let Operand::Arithmetic(first, steps) = &mut operand
        && let Some((Operator::Add | Operator::Multiply | Operator::BitAnd | Operator::BitOr, second)) =
            steps.first_mut()
        && matches!((&**first, &*second), (Operand::Field(a), Operand::Field(b)) if a.id > b.id)
    {
        std::mem::swap(&mut **first, second);
    }
    operand
}

impl FilterBox {
    /// Whether any condition is on a derived key.
    #[inline]
    pub fn has_derived(&self) -> bool {
        self.conditions.last().is_some_and(|last| last.field.as_derived().is_some())
    }

    /// Moves its conditions from `keys` to another list of keys, in which `place` finds or makes each one's
    /// place. It takes out those whose key gets none, and returns them.
    pub fn move_keys(
        &mut self,
        keys: &[DerivedKey],
        mut place: impl FnMut(&DerivedKey) -> Option<usize>,
    ) -> Vec<(DerivedKey, Condition)> {
        let (first, mut unplaced) =
            (self.conditions.partition_point(|it| it.field.as_derived().is_none()), vec![]);
        for condition in self.conditions.split_off(first) {
            let key = &keys[condition.field.index() - Schema::MAX_FIELDS];
            // Another router may know one key by two numbers, and a box has one condition on each.
            match place(key).map(FieldId::derived) {
                Some(field) if self.conditions[first..].iter().all(|other| other.field != field) => {
                    self.conditions.push(Condition { field, ..condition });
                }
                _ => unplaced.push((key.clone(), condition)),
            }
        }
        self.conditions[first..].sort_by_key(|condition| condition.field);
        unplaced
    }
}

impl Term {
    /// As [`FilterBox::move_keys`], but a condition whose key gets no place joins the residual. One that only
    /// covers a sum is left out, since the residual has that sum already.
    pub fn move_keys(&mut self, keys: &[DerivedKey], place: impl FnMut(&DerivedKey) -> Option<usize>) {
        let mut unplaced = self.bounds.move_keys(keys, place);
        unplaced.retain(|(key, _)| !matches!(key.reading(), Reading::BelowSum | Reading::AboveSum));
        if !unplaced.is_empty() {
            let tests = unplaced.into_iter().map(|(key, condition)| Predicate::Keyed(key, condition));
            let rest = self.residual.take().map(|residual| Predicate::clone(&residual.predicate));
            self.residual = Some(Arc::new(Filter::new(Predicate::all(tests.chain(rest).collect()))));
        }
    }
}
