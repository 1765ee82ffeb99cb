//! Internal. How a summary travels: as changes to boxes that keep their identity.
//!
//! For each field of a box, the receiver holds a few registers and two sets, and each [`Step`]
//! sets one register or changes one set. They start out passing everything. `docs/link-protocol.md`
//! has the bytes.

use crate::filter::boxes::Text;
use crate::filter::derived::Reading;
use crate::{FieldId, codec_enum, codec_struct};

/// The most derived keys that one summary has numbers for.
pub const MAX_KEYS: usize = 256;

/// A box's name within one summary. It may be used again once the box is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BoxId(pub u32);

/// One change to a summary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Change {
    /// A new box: the one that passes everything, edited so.
    Add { id: BoxId, edits: Vec<Edit> },
    /// What differs in a box.
    Edit { id: BoxId, edits: Vec<Edit> },
    /// The end of a box.
    Remove { id: BoxId },
    /// What boxes mean by a [derived](FieldId::derived) field from now on. It needs the feature
    /// [`DERIVED_KEYS`](crate::message::DERIVED_KEYS).
    Key { field: FieldId, reading: Reading, expression: String },
}

/// One step on one field of a box.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Edit {
    pub field: FieldId,
    pub step: Step,
}

/// What an [`Edit`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Sets whether an absent value passes.
    Absent(bool),
    /// Sets how the rest is read.
    Form(Form),
    /// Sets or opens the lower bound.
    Low(Option<Item>),
    /// Sets or opens the upper bound, which a key may equal and a string may not.
    High(Option<Item>),
    /// Adds to the list. The list is kept while another form is in force.
    List(Vec<Item>),
    /// Takes from the list.
    Unlist(Vec<Item>),
    /// Adds to the exceptions.
    Except(Vec<Item>),
    /// Takes from the exceptions.
    Unexcept(Vec<Item>),
}

/// Which present values pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Those within the bounds, less the exceptions.
    #[default]
    Range,
    /// Those in the list.
    Listed,
    /// Strings that end with the lower bound.
    Suffix,
    /// Strings that contain the lower bound.
    Substring,
}

/// One value of a field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// The [`key`](crate::key) of a fixed-width value.
    Key(u64),
    /// A string.
    Text(Text),
}

impl Item {
    /// The length of its encoding.
    pub fn encoded_bytes(&self) -> usize {
        match self {
            Self::Key(_) => 9,
            Self::Text(text) => 5 + text.len(),
        }
    }
}

codec_struct!(BoxId { 0 });
codec_struct!(Edit { field, step });
codec_enum!(Change {
    0 => Add { id, edits }, 1 => Edit { id, edits }, 2 => Remove { id }, 3 => Key { field, reading, expression },
});
codec_enum!(Step {
    0 => Absent(passes), 1 => Form(form), 2 => Low(bound), 3 => High(bound), 4 => List(items),
    5 => Unlist(items), 6 => Except(items), 7 => Unexcept(items),
});
codec_enum!(Form { 0 => Range, 1 => Listed, 2 => Suffix, 3 => Substring });
codec_enum!(Item { 0 => Key(key), 1 => Text(text) });
