//! About how much memory the catalog's contents take. The estimates err on the high side, and
//! `tests/limits/memory.rs` holds them to a real process under a cap.

use std::collections::HashSet;
use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::filter::{DerivedKey, FilterBox, NormalForm};

/// An interest's place in the catalog.
const INTEREST_BYTES: usize = 120;
/// A name that is waited for, beside two copies of it.
const NAME_BYTES: usize = 200;
const BOX_BYTES: usize = 96;
const CONDITION_BYTES: usize = 40;
/// A member of a set, which may become pieces of its own in the index.
const MEMBER_BYTES: usize = 96;
const RESIDUAL_WORD_BYTES: usize = 72;
/// A box's place in a summary, beside the copies of it.
const SUMMARY_BYTES: usize = 200;
/// A type's tables in both indexes.
const TYPE_BYTES: usize = 2 << 10;
/// A field, beside three copies of its name.
const FIELD_BYTES: usize = 200;
/// The most that compiling takes for a moment, for each byte of a filter.
const COMPILATION_FACTOR: usize = 64;
const SHORT_FILTER_BYTES: usize = 4 << 10;

/// A subscription, which without a `form` waits for its type.
pub(super) fn subscription(wording_bytes: usize, type_name: &str, form: Option<&NormalForm>) -> usize {
    match form {
        Some(form) => interest(wording_bytes, form),
        None => INTEREST_BYTES + wording_bytes + NAME_BYTES + 2 * type_name.len(),
    }
}

/// An interest that is in the index.
pub(super) fn interest(wording_bytes: usize, form: &NormalForm) -> usize {
    let mut seen = HashSet::new();
    let residuals = form.terms.iter().filter_map(|term| term.residual.as_ref());
    let words: usize = residuals
        .filter(|residual| seen.insert(Arc::as_ptr(residual)))
        .map(|residual| residual.weight())
        .sum();
    let key_words: usize = form.keys.iter().map(DerivedKey::weight).sum();
    let boxes: usize = form.terms.iter().map(|term| filter_box(&term.bounds)).sum();
    INTEREST_BYTES + wording_bytes + boxes + (words + key_words) * RESIDUAL_WORD_BYTES
}

/// An interest's boxes in one summary.
pub(super) fn summarized(boxes: &[Arc<FilterBox>]) -> usize {
    boxes.iter().map(|bounds| SUMMARY_BYTES + 2 * filter_box(bounds)).sum()
}

/// None if it is too little to ask for.
pub(super) fn compilation(wording_bytes: usize) -> Option<usize> {
    (wording_bytes > SHORT_FILTER_BYTES).then_some(wording_bytes * COMPILATION_FACTOR)
}

pub(super) fn schema(schema: &Schema) -> usize {
    // Its lineage holds each field twice more.
    let copies = if schema.revision() > 0 { 2 } else { 1 };
    TYPE_BYTES
        + schema.revision() * FIELD_BYTES
        + copies * schema.fields().iter().map(|field| FIELD_BYTES + 3 * field.name.len()).sum::<usize>()
}

fn filter_box(bounds: &FilterBox) -> usize {
    BOX_BYTES + bounds.conditions.iter().map(condition).sum::<usize>()
}

fn condition(condition: &Condition) -> usize {
    CONDITION_BYTES
        + match &condition.values {
            Values::Nothing | Values::Any | Values::Range { .. } => 0,
            Values::Texts(texts) if texts.len() == 1 => texts[0].len(),
            Values::Keys(keys) | Values::RangeExcept { except: keys, .. } => keys.len() * MEMBER_BYTES,
            Values::Texts(texts) | Values::TextsExcept(texts) => {
                texts.iter().map(|text| MEMBER_BYTES + text.len()).sum()
            }
            Values::TextRange { low, high } => {
                MEMBER_BYTES + low.len() + high.as_ref().map_or(0, |it| it.len())
            }
            Values::Suffix(text) | Values::Substring(text) => MEMBER_BYTES + text.len(),
        }
}
