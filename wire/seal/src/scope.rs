//! What version 2 of a header adds: where its key stands among a seller's, and what its events' fields mean.
//!
//! Events carry values and no names, and a buyer has their type from a router. So the publisher signs the
//! type it sealed them as. That is in the header, and not in each event, so that release 1 still opens them.

use tamis_wire::codec::put_counted;
use tamis_wire::{Field, FieldId, FieldType, Schema, codec_struct};

use crate::{Digest, Run, crypto};

/// The events that a key is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The run of the seller that listed it.
    pub run: Run,
    /// A run uses its keys one after another, in the order of this number.
    pub ordinal: u64,
    /// The fields of its events.
    pub definition: Definition,
}

/// The names and types of some fields, and which of them is sealed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    names: Digest,
    kinds: Vec<FieldType>,
    sealed: FieldId,
}

codec_struct!(Scope { run, ordinal, definition });
codec_struct!(Definition { names, kinds, sealed });

impl Definition {
    /// That of a type's fields.
    pub fn new(schema: &Schema, sealed: FieldId) -> Self {
        let fields = schema.fields();
        Self { names: names(fields), kinds: fields.iter().map(|field| field.kind).collect(), sealed }
    }

    /// Whether events that were sealed by this definition mean the same when they are read as `schema`.
    /// It may have more fields: an event's tag covers which fields have a value.
    pub fn fits(&self, schema: &Schema, sealed: FieldId) -> bool {
        let Some(fields) = schema.fields().get(..self.kinds.len()) else { return false };
        sealed == self.sealed
            && names(fields) == self.names
            && self.kinds.iter().zip(fields).all(|(&signed, field)| reads_as(signed, field.kind))
    }
}

fn names(fields: &[Field]) -> Digest {
    let mut names = vec![];
    for field in fields {
        put_counted(field.name.as_bytes(), &mut names);
    }
    crypto::digest("field names", &names)
}

/// An event's tag covers an integer as 64 bits, so a wider integer is the same number.
fn reads_as(signed: FieldType, shown: FieldType) -> bool {
    use FieldType::{I32, I64, U32, U64};
    signed == shown || matches!((signed, shown), (I32 | U32, I64) | (U32, U64))
}
