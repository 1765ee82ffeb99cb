//! One field's values, cut into stripes that hold about equally many.

use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::{Event, FieldId};

/// A string is told from others by so many of its bytes.
const TEXT_BYTES: usize = 64;

/// Stripe 0 is for the absent value, and each bound begins another after stripe 1.
pub struct Axis {
    field: FieldId,
    /// Ascending. A field has one kind or the other.
    keys: Vec<u64>,
    texts: Vec<Box<[u8]>>,
}

impl Axis {
    /// One of about so many stripes, by a sample. A field with few values gets fewer.
    pub fn new(field: FieldId, sample: &[Event<'_>], stripes: usize) -> Self {
        let keys = bounds(sample.iter().filter_map(|event| event.key(field)).collect(), stripes);
        let texts = bounds(sample.iter().filter_map(|event| event.text(field)).map(head).collect(), stripes);
        Self { field, keys, texts: texts.into_iter().map(Box::from).collect() }
    }

    /// How well an axis would serve a condition: 0 for a few values, 1 for a range. None if not at all.
    pub fn rank(condition: &Condition) -> Option<u8> {
        match condition.values {
            _ if condition.field.as_derived().is_some() => None,
            Values::Nothing | Values::Keys(_) | Values::Texts(_) => Some(0),
            Values::Range { low, high } => Some((low != high).into()),
            Values::RangeExcept { .. } | Values::TextRange { .. } => Some(1),
            Values::Any | Values::TextsExcept(_) | Values::Suffix(_) | Values::Substring(_) => None,
        }
    }

    pub fn field(&self) -> FieldId {
        self.field
    }

    pub fn stripes(&self) -> usize {
        2 + self.keys.len() + self.texts.len()
    }

    #[inline]
    pub fn stripe(&self, event: &Event<'_>) -> usize {
        match event.key(self.field) {
            Some(key) => self.of_key(key),
            None => event.text(self.field).map_or(0, |text| self.of_text(text)),
        }
    }

    /// The stripes in which values may pass a condition on its field, ascending.
    pub fn stripes_of(&self, condition: Option<&Condition>) -> Vec<usize> {
        let mut stripes = Vec::from_iter(condition.is_none_or(|condition| condition.absent).then_some(0));
        let last = self.stripes() - 1;
        match condition.map_or(&Values::Any, |condition| &condition.values) {
            Values::Nothing => {}
            Values::Range { low, high } | Values::RangeExcept { low, high, .. } => {
                stripes.extend(self.of_key(*low)..=self.of_key(*high));
            }
            Values::TextRange { low, high } => {
                stripes.extend(self.of_text(low)..=high.as_ref().map_or(last, |high| self.of_text(high)));
            }
            Values::Keys(keys) => stripes.extend(keys.iter().map(|&key| self.of_key(key))),
            Values::Texts(texts) => stripes.extend(texts.iter().map(|text| self.of_text(text))),
            Values::Any | Values::TextsExcept(_) | Values::Suffix(_) | Values::Substring(_) => {
                stripes.extend(1..=last)
            }
        }
        stripes.dedup();
        stripes
    }

    #[inline]
    fn of_key(&self, key: u64) -> usize {
        1 + self.keys.partition_point(|&bound| bound <= key)
    }

    fn of_text(&self, text: &[u8]) -> usize {
        1 + self.texts.partition_point(|bound| **bound <= *text)
    }
}

fn head(text: &[u8]) -> &[u8] {
    &text[..text.len().min(TEXT_BYTES)]
}

fn bounds<T: Copy + Ord>(mut sample: Vec<T>, stripes: usize) -> Vec<T> {
    sample.sort_unstable();
    let mut bounds =
        Vec::from_iter((1..stripes).filter_map(|nth| sample.get(nth * sample.len() / stripes).copied()));
    bounds.dedup();
    bounds
}
