//! What one test, such as a comparison or a `LIKE`, says about single fields.

use std::cmp::Ordering;
use std::ops::Range;

use super::boxes::{Condition, Text, Values};
use super::like::{ANY_CHAR, ANY_RUN, Pattern};
use super::number::Number;
use super::predicate::{FieldRef, List, Operand, Predicate, Relation};
use super::values::{after_prefix, successor};
use crate::{FieldType, key};

/// How well some conditions stand for a test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Exact,
    /// They let more through.
    Loose,
    /// No event passes the test, so there are none.
    Never,
}

/// Appends the conditions that hold whenever `test` comes out as `wanted`.
pub(super) fn constrain(test: &Predicate, wanted: bool, out: &mut Vec<Condition>) -> Fit {
    let signed = |relation: Relation| if wanted { relation } else { relation.negated() };
    let (field, values, fit) = match test {
        Predicate::Constant(truth) => return if *truth == Some(wanted) { Fit::Exact } else { Fit::Never },
        Predicate::Compare(Operand::Null, ..) | Predicate::Compare(.., Operand::Null) => return Fit::Never,
        Predicate::Compare(Operand::Field(field), relation, other) if other.is_fixed() => {
            (field, compared(field.kind, signed(*relation), other), Fit::Exact)
        }
        Predicate::Compare(other, relation, Operand::Field(field)) if other.is_fixed() => {
            (field, compared(field.kind, signed(relation.mirrored()), other), Fit::Exact)
        }
        Predicate::Compare(left, _, right) => {
            require_fields(left, out);
            return require_fields(right, out);
        }
        Predicate::In(_, list) if list.sorted.is_empty() && list.others.is_empty() => {
            return if wanted { Fit::Never } else { Fit::Exact };
        }
        Predicate::In(Operand::Field(field), list)
            if list.others.iter().all(|item| matches!(item, Operand::Null)) =>
        {
            (field, listed(field.kind, list, wanted), Fit::Exact)
        }
        Predicate::Like(Operand::Field(field), pattern) => {
            let (values, fit) = if wanted { like(pattern) } else { unlike(pattern) };
            (field, values, fit)
        }
        Predicate::In(subject, _) | Predicate::Like(subject, _) => return require_fields(subject, out),
        Predicate::IsNull(Operand::Field(field)) if !wanted => (field, Values::Any, Fit::Exact),
        Predicate::IsNull(Operand::Field(FieldRef { nullable: false, .. })) => return Fit::Never,
        Predicate::IsNull(Operand::Field(field)) => {
            out.push(Condition { field: field.id, absent: true, values: Values::Nothing });
            return Fit::Exact;
        }
        Predicate::IsNull(subject) if !wanted => return require_fields(subject, out),
        _ => return Fit::Loose,
    };
    match values {
        Values::Nothing => return Fit::Never,
        Values::Any if !field.nullable => {}
        values => out.push(Condition { field: field.id, absent: false, values }),
    }
    fit
}

/// An operand is known only if all its fields are present.
fn require_fields(operand: &Operand, out: &mut Vec<Condition>) -> Fit {
    match operand {
        Operand::Field(field) if field.nullable => {
            out.push(Condition { field: field.id, absent: false, values: Values::Any });
        }
        Operand::Arithmetic(first, steps) => {
            require_fields(first, out);
            for (_, operand) in steps {
                require_fields(operand, out);
            }
        }
        _ => {}
    }
    Fit::Loose
}

pub(super) fn compared(kind: FieldType, relation: Relation, constant: &Operand) -> Values {
    match constant {
        Operand::Number(number) => compared_keys(kind, relation, *number),
        Operand::Text(text) => compared_texts(relation, text),
        _ => Values::Nothing,
    }
}

fn compared_keys(kind: FieldType, relation: Relation, number: Number) -> Values {
    let (equal, end) = (equal_keys(kind, number), key_count(kind));
    let keys = match relation {
        Relation::Equal => equal,
        Relation::Less => 0..equal.start,
        Relation::AtMost => 0..equal.end,
        Relation::Greater => equal.end..end,
        Relation::AtLeast => equal.start..end,
        Relation::NotEqual => {
            return Values::range_except(0, (end - 1) as u64, equal.map(|key| key as u64).collect());
        }
    };
    if keys.is_empty() { Values::Nothing } else { Values::range(keys.start as u64, (keys.end - 1) as u64) }
}

fn compared_texts(relation: Relation, text: &Text) -> Values {
    match relation {
        Relation::Equal => Values::Texts([text.clone()].into()),
        Relation::NotEqual => Values::TextsExcept([text.clone()].into()),
        Relation::Less => Values::text_range(Text::default(), Some(text.clone())),
        Relation::AtMost => Values::text_range(Text::default(), Some(successor(text))),
        Relation::Greater => Values::text_range(successor(text), None),
        Relation::AtLeast => Values::text_range(text.clone(), None),
    }
}

pub(super) fn listed(kind: FieldType, list: &List, wanted: bool) -> Values {
    // With a NULL in the list, IN is true or unknown.
    if !wanted && !list.others.is_empty() {
        return Values::Nothing;
    }
    let (mut texts, mut keys) = (vec![], vec![]);
    for item in &list.sorted {
        match item {
            Operand::Text(text) => texts.push(text.clone()),
            Operand::Number(number) => keys.extend(equal_keys(kind, *number).map(|key| key as u64)),
            _ => {}
        }
    }
    match (kind.is_variable(), wanted) {
        (true, true) => Values::texts(texts),
        (true, false) => Values::texts_except(texts),
        (false, true) => Values::keys(keys),
        (false, false) => Values::range_except(0, (key_count(kind) - 1) as u64, keys),
    }
}

fn key_count(kind: FieldType) -> i128 {
    if kind == FieldType::Bool { 2 } else { 1 << 64 }
}

/// The keys whose values equal `number`. If there is none, the range starts where it would be.
fn equal_keys(kind: FieldType, number: Number) -> Range<i128> {
    let zero_key = i128::from(key::of_signed(0));
    let (units, zero_key) = match kind {
        FieldType::F64 => (key::of_float(number.to_float()).map(|key| (key.into(), true)), 0),
        FieldType::Bool | FieldType::U32 | FieldType::U64 => (number.units(0), 0),
        FieldType::Decimal(scale) => (number.units(scale), zero_key),
        _ => (number.units(0), zero_key),
    };
    let Some((floor, is_whole)) = units else {
        return first_key(kind, number, Ordering::is_ge)..first_key(kind, number, Ordering::is_gt);
    };
    let above = floor.saturating_add(zero_key + 1);
    (above - i128::from(is_whole)).clamp(0, key_count(kind))..above.clamp(0, key_count(kind))
}

/// Bisects for the first key whose value stands so to a number that is too odd to scale.
fn first_key(kind: FieldType, number: Number, is_reached: fn(Ordering) -> bool) -> i128 {
    let (mut low, mut high) = (0, key_count(kind));
    while low < high {
        let middle = low.midpoint(high);
        let order =
            key::to_value(kind, middle as u64).and_then(Number::of).and_then(|value| value.compare(number));
        if order.is_some_and(is_reached) { high = middle } else { low = middle + 1 }
    }
    low
}

fn is_wild(byte: &u8) -> bool {
    matches!(*byte, ANY_RUN | ANY_CHAR)
}

/// A pattern that no box can say is covered by its longest literal run: its prefix, in a tie.
fn like(pattern: &Pattern) -> (Values, Fit) {
    let is_literal = |bytes: &[u8]| !bytes.iter().any(is_wild);
    let starting = |prefix: &[u8]| Values::text_range(prefix.into(), after_prefix(prefix));
    match pattern.as_bytes() {
        whole if is_literal(whole) => (Values::Texts([whole.into()].into()), Fit::Exact),
        [prefix @ .., ANY_RUN] if is_literal(prefix) => (starting(prefix), Fit::Exact),
        [ANY_RUN, suffix @ ..] if is_literal(suffix) => (Values::Suffix(suffix.into()), Fit::Exact),
        [ANY_RUN, inner @ .., ANY_RUN] if is_literal(inner) => (Values::Substring(inner.into()), Fit::Exact),
        whole => {
            let mut runs = whole.split(is_wild);
            let prefix = runs.next().unwrap_or_default();
            match runs.max_by_key(|run| run.len()) {
                Some(run) if run.len() > prefix.len() => (Values::Substring(run.into()), Fit::Loose),
                _ => (starting(prefix), Fit::Loose),
            }
        }
    }
}

fn unlike(pattern: &Pattern) -> (Values, Fit) {
    match like(pattern) {
        (Values::Texts(texts), _) => (Values::TextsExcept(texts), Fit::Exact),
        _ => (Values::Any, Fit::Loose),
    }
}
