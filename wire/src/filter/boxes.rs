//! Internal. Boxes: the conjunctions of a filter's normal form, with one condition per field.

use std::sync::Arc;

use super::derived::{DerivedKey, kind_of};
pub use super::values::{after_prefix, successor};
use crate::codec::{Codec, DecodeError, Reader, put_list};
use crate::{Event, FieldId, FieldType, Schema, codec_enum, codec_struct};

/// A string as boxes compare it: by bytes.
pub type Text = Arc<[u8]>;

/// The present values of one field that a condition lets through. Keys are those of
/// [`crate::key`]; sets are sorted and hold no member twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Values {
    /// None: with `absent`, this is `IS NULL`.
    Nothing,
    /// All: without `absent`, this is `IS NOT NULL`.
    Any,
    /// The keys from `low` to `high`, both included.
    Range { low: u64, high: u64 },
    /// Two or more keys.
    Keys(Arc<[u64]>),
    /// The keys of a range, less some.
    RangeExcept { low: u64, high: u64, except: Arc<[u64]> },
    /// One or more strings.
    Texts(Arc<[Text]>),
    /// Every string but these.
    TextsExcept(Arc<[Text]>),
    /// The strings from `low` up to, and without, `high`. A `LIKE` prefix is such a range.
    TextRange { low: Text, high: Option<Text> },
    /// The strings that end so.
    Suffix(Text),
    /// The strings that contain this.
    Substring(Text),
}

/// What a box asks of one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    /// The field, or a [derived key](FieldId::derived).
    pub field: FieldId,
    /// Whether an absent value, or NaN, passes.
    pub absent: bool,
    /// The present values that pass.
    pub values: Values,
}

/// A conjunction of conditions. A field without one may hold anything, or be absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FilterBox {
    /// At most one per field, by ascending field.
    pub conditions: Vec<Condition>,
}

/// Why a box from another router does not fit its type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the condition on field {} of a box {cause}", field.0)]
pub struct BoxError {
    field: FieldId,
    cause: &'static str,
}

impl Condition {
    /// Whether the event's field passes.
    #[inline]
    pub fn matches(&self, event: &Event<'_>) -> bool {
        match event.key(self.field) {
            Some(key) => self.values.has_key(key),
            None => event.text(self.field).map_or(self.absent, |text| self.values.has_text(text)),
        }
    }

    /// Whether this passes all that `other`, on the same field, passes; see [`Values::covers`].
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        self.absent >= other.absent && self.values.covers(&other.values)
    }

    /// A condition that covers both, which are on the same field.
    #[must_use]
    pub fn lub(&self, other: &Self) -> Self {
        Self {
            field: self.field,
            absent: self.absent || other.absent,
            values: self.values.lub(&other.values),
        }
    }

    /// Whether it asks nothing, and so has no place in a box.
    pub fn passes_all(&self) -> bool {
        self.absent && matches!(self.values, Values::Any)
    }

    /// Whether it leaves its box empty.
    pub fn passes_none(&self) -> bool {
        !self.absent && matches!(self.values, Values::Nothing)
    }

    /// Checks all that the other methods, and the index, take for granted.
    fn validate(&self, schema: &Schema, keys: &[DerivedKey]) -> Result<(), BoxError> {
        fn ascend<T: Ord>(members: &[T], at_least: usize) -> bool {
            members.len() >= at_least && members.is_sorted_by(|a, b| a < b)
        }
        let refuse = |cause| Err(BoxError { field: self.field, cause });
        let Some(kind) = kind_of(self.field, schema, keys) else {
            return refuse("is beyond the type's fields");
        };
        let (has_keys, has_texts) = (!kind.is_variable(), kind == FieldType::String);
        let (suits_field, is_in_order) = match &self.values {
            Values::Nothing | Values::Any => (true, true),
            Values::Range { low, high } => (has_keys, low <= high),
            Values::Keys(keys) => (has_keys, ascend(keys, 2)),
            Values::RangeExcept { low, high, except } => {
                (has_keys, ascend(except, 1) && *low < except[0] && except[except.len() - 1] < *high)
            }
            Values::Texts(texts) | Values::TextsExcept(texts) => (has_texts, ascend(texts, 1)),
            Values::TextRange { low, high } => (has_texts, high.as_ref().is_none_or(|high| low < high)),
            Values::Suffix(text) | Values::Substring(text) => (has_texts, !text.is_empty()),
        };
        if !suits_field {
            refuse("does not suit the field's type")
        } else if !is_in_order {
            refuse("has bounds or members that are missing or out of order")
        } else if self.passes_all() || self.passes_none() {
            refuse("passes everything or nothing")
        } else {
            Ok(())
        }
    }
}

impl FilterBox {
    /// The condition on `field`, if there is one.
    #[inline]
    pub fn condition(&self, field: FieldId) -> Option<&Condition> {
        let at = self.conditions.binary_search_by_key(&field, |condition| condition.field);
        at.ok().map(|at| &self.conditions[at])
    }

    /// As [`matches`](Self::matches), for a box that may name these derived keys.
    pub fn matches_with(&self, keys: &[DerivedKey], event: &Event<'_>) -> bool {
        self.conditions.iter().all(|condition| match condition.field.as_derived() {
            Some(nth) => keys[nth].passes(condition, event),
            None => condition.matches(event),
        })
    }

    /// Whether the event passes every condition, of which none may be on a derived key.
    #[inline]
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.conditions.iter().all(|condition| condition.matches(event))
    }

    /// Whether this passes every event that `other` passes; see [`Values::covers`].
    pub fn covers(&self, other: &Self) -> bool {
        self.conditions
            .iter()
            .all(|outer| other.condition(outer.field).is_some_and(|inner| outer.covers(inner)))
    }

    /// A box that covers both: their least upper bound, field by field.
    #[must_use]
    pub fn lub(&self, other: &Self) -> Self {
        let shared = self.conditions.iter().filter_map(|mine| Some(mine.lub(other.condition(mine.field)?)));
        Self { conditions: shared.filter(|condition| !condition.passes_all()).collect() }
    }

    /// About how many 8-byte words the box takes.
    pub fn weight(&self) -> usize {
        1 + self.conditions.iter().map(|condition| condition.values.weight()).sum::<usize>()
    }

    /// Checks a box that was decoded, as decoding alone does not.
    pub fn validate(&self, schema: &Schema) -> Result<(), BoxError> {
        self.validate_with(schema, &[])
    }

    /// The same for a box that may name these derived keys.
    pub fn validate_with(&self, schema: &Schema, keys: &[DerivedKey]) -> Result<(), BoxError> {
        if let Some(pair) = self.conditions.windows(2).find(|pair| pair[0].field >= pair[1].field) {
            return Err(BoxError { field: pair[1].field, cause: "is out of order" });
        }
        self.conditions.iter().try_for_each(|condition| condition.validate(schema, keys))
    }
}

impl<T: Codec> Codec for Arc<[T]> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get::<Vec<T>>().map(Self::from)
    }
}

codec_struct!(FilterBox { conditions });
codec_struct!(Condition { field, absent, values });
codec_enum!(Values {
    0 => Nothing, 1 => Any, 2 => Range { low, high }, 3 => Keys(keys), 4 => RangeExcept { low, high, except },
    5 => Texts(texts), 6 => TextsExcept(texts), 7 => TextRange { low, high }, 8 => Suffix(text),
    9 => Substring(text),
});
