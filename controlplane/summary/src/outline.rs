//! A condition without the items of its list, so that it stays small however long the list is.

use tamis_wire::FieldId;
use tamis_wire::filter::boxes::{Condition, Text, Values, successor};
use tamis_wire::summary::{Form, Item, Step};

/// A plain value: other modules read it and make new ones, and none changes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub field: FieldId,
    pub absent: bool,
    /// Whether only listed items pass, and `values` merely spans them.
    pub listed: bool,
    pub values: Values,
    /// How many items those are.
    pub items: usize,
}

impl Outline {
    pub fn of(Condition { field, absent, values }: &Condition) -> Self {
        let spanning = match values {
            Values::Keys(keys) => Values::range(keys[0], keys[keys.len() - 1]),
            Values::Texts(texts) => {
                Values::TextRange { low: texts[0].clone(), high: Some(successor(&texts[texts.len() - 1])) }
            }
            _ => values.clone(),
        };
        let (listed, items) = (list(values).is_some(), list_len(values));
        Self { field: *field, absent: *absent, listed, values: spanning, items }
    }

    /// What a box without a condition on `field` asks of it.
    pub fn open(field: FieldId) -> Self {
        Self { field, absent: true, listed: false, values: Values::Any, items: 0 }
    }

    /// The same, for a list of which the span is not known.
    pub fn without_span(self) -> Self {
        debug_assert!(self.listed, "only a list passes the same without its span");
        Self { values: Values::Any, ..self }
    }

    pub fn is_open(&self) -> bool {
        self.absent && !self.listed && matches!(self.values, Values::Any)
    }

    /// Whether this passes all that `other` does, lists aside.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_values = || self.values == other.values || self.values.covers(&other.values);
        self.absent >= other.absent && if self.listed { other.listed } else { covers_values() }
    }

    /// Whether the two travel alike, lists aside.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.absent, self.listed) == (other.absent, other.listed)
            && (self.listed || self.values == other.values)
    }

    pub fn lub(&self, other: &Self) -> Self {
        let values = self.values.lub(&other.values);
        let outline = Self::of(&Condition { field: self.field, absent: self.absent || other.absent, values });
        Self { listed: self.listed && other.listed, ..outline }
    }

    /// The steps that turn this into `new`, lists aside.
    pub fn steps_to(&self, new: &Self) -> impl Iterator<Item = Step> + use<> {
        let ((old_form, old_low, old_high), (form, low, high)) = (self.registers(), new.registers());
        let (mut freed, mut excepted) = (vec![], vec![]);
        if self.values != new.values {
            differences(self.exceptions(), new.exceptions(), |item, is_new| {
                if is_new { &mut excepted } else { &mut freed }.push(item);
            });
        }
        let steps = [
            (self.absent != new.absent).then_some(Step::Absent(new.absent)),
            (old_form != form).then_some(Step::Form(form)),
            (old_low != low).then_some(Step::Low(low)),
            (old_high != high).then_some(Step::High(high)),
            (!excepted.is_empty()).then_some(Step::Except(excepted)),
            (!freed.is_empty()).then_some(Step::Unexcept(freed)),
        ];
        steps.into_iter().flatten()
    }

    fn registers(&self) -> (Form, Option<Item>, Option<Item>) {
        match &self.values {
            _ if self.listed => (Form::Listed, None, None),
            Values::Suffix(text) => (Form::Suffix, Some(Item::Text(text.clone())), None),
            Values::Substring(text) => (Form::Substring, Some(Item::Text(text.clone())), None),
            values => {
                let (low, high) = bounds(values);
                (Form::Range, low, high)
            }
        }
    }

    fn exceptions(&self) -> impl Iterator<Item = Item> {
        match &self.values {
            Values::RangeExcept { except, .. } => items(except, &[]),
            Values::TextsExcept(except) => items(&[], except),
            _ => items(&[], &[]),
        }
    }
}

/// The items of values that are given one by one, ascending.
pub fn list(values: &Values) -> Option<impl Iterator<Item = Item>> {
    match values {
        Values::Nothing => Some(items(&[], &[])),
        Values::Texts(texts) => Some(items(&[], texts)),
        _ => values.listed_keys().map(|keys| items(keys, &[])),
    }
}

/// How many items those are; 0 for other values.
pub fn list_len(values: &Values) -> usize {
    if let Values::Texts(texts) = values { texts.len() } else { values.listed_keys().map_or(0, <[_]>::len) }
}

/// The bounds of a range, with none for an open end. Other values have two open ends.
pub fn bounds(values: &Values) -> (Option<Item>, Option<Item>) {
    match values {
        Values::Range { low, high } | Values::RangeExcept { low, high, .. } => {
            ((*low > 0).then_some(Item::Key(*low)), (*high < u64::MAX).then_some(Item::Key(*high)))
        }
        Values::TextRange { low, high } => {
            ((!low.is_empty()).then(|| Item::Text(low.clone())), high.clone().map(Item::Text))
        }
        _ => (None, None),
    }
}

/// The inverse of [`bounds`].
pub fn range(low: Option<&Item>, high: Option<&Item>) -> Values {
    let (low_text, high_text) = (low.and_then(text).filter(|low| !low.is_empty()), high.and_then(text));
    if low_text.is_some() || high_text.is_some() {
        Values::TextRange { low: low_text.unwrap_or_default(), high: high_text }
    } else {
        Values::range(low.and_then(key).unwrap_or(0), high.and_then(key).unwrap_or(u64::MAX))
    }
}

pub fn key(item: &Item) -> Option<u64> {
    if let Item::Key(key) = item { Some(*key) } else { None }
}

pub fn text(item: &Item) -> Option<Text> {
    if let Item::Text(text) = item { Some(text.clone()) } else { None }
}

/// Visits what only one of two ascending sequences has, and says whether that is the new one.
pub fn differences(
    old: impl Iterator<Item = Item>,
    new: impl Iterator<Item = Item>,
    mut visit: impl FnMut(Item, bool),
) {
    let mut old = old.peekable();
    for item in new {
        while let Some(gone) = old.next_if(|next| *next < item) {
            visit(gone, false);
        }
        if old.next_if_eq(&item).is_none() {
            visit(item, true);
        }
    }
    old.for_each(|gone| visit(gone, false));
}

fn items<'a>(keys: &'a [u64], texts: &'a [Text]) -> impl Iterator<Item = Item> + use<'a> {
    keys.iter().copied().map(Item::Key).chain(texts.iter().cloned().map(Item::Text))
}
