//! Internal. Boxes: the conjunctions of a filter's normal form, with one condition per field.

use std::sync::Arc;

use crate::FieldId;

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
    /// The field.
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
