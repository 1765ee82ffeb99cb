//! The values of one field that pass one test against constants.

use std::cmp::Ordering;
use std::ops::Range;

use super::Fit;
use crate::filter::boxes::{Text, Values};
use crate::filter::functions::regexp::Regexp;
use crate::filter::grade::Grade;
use crate::filter::like::{ANY_CHAR, ANY_RUN, Pattern};
use crate::filter::number::Number;
use crate::filter::predicate::{List, Operand, Relation};
use crate::filter::values::{after_prefix, successor};
use crate::{FieldType, key};

pub(in crate::filter) fn compared(kind: FieldType, relation: Relation, constant: &Operand) -> Values {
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

pub(in crate::filter) fn listed(kind: FieldType, list: &List, wanted: bool) -> Values {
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

/// Covers the values from one float to another. A derived key's last value stands for all beyond it, so the
/// range never passes the ends of its type.
pub(super) fn spanned(kind: FieldType, [low, high]: [f64; 2]) -> Values {
    if kind == FieldType::F64 {
        let end = |value: f64, open: f64| key::of_float(value).filter(|_| value != open);
        return Values::range(
            end(low, f64::NEG_INFINITY).unwrap_or(0),
            end(high, f64::INFINITY).unwrap_or(u64::MAX),
        );
    }
    let unit = 10_f64.powi(Grade::of(kind).scale().unwrap_or(0).into());
    let moved = |value: f64, direction: f64| value * unit * (1.0 + 1e-14 * direction * value.signum());
    let key = |units: f64| match kind {
        FieldType::Bool | FieldType::U32 | FieldType::U64 => units as u64,
        _ => key::of_signed(units as i64),
    };
    Values::range(key(moved(low, -1.0).ceil()), key(moved(high, 1.0).floor()))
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
pub(super) fn like(pattern: &Pattern) -> (Values, Fit) {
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

pub(super) fn unlike(pattern: &Pattern) -> (Values, Fit) {
    match like(pattern) {
        (Values::Texts(texts), _) => (Values::TextsExcept(texts), Fit::Exact),
        _ => (Values::Any, Fit::Loose),
    }
}

/// What every string that matches a regular expression has.
pub(super) fn matching(Regexp { prefix, substring, .. }: &Regexp) -> Values {
    if substring.len() > prefix.len() {
        Values::Substring(substring[..].into())
    } else {
        Values::text_range(prefix[..].into(), after_prefix(prefix))
    }
}
