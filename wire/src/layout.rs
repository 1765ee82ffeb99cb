//! Where an event's fields lie. `docs/protocol.md` has the same in prose.
//!
//! ```text
//! fixed:   u16 end of slots | per field: [u8 present, if optional] slot  | heap
//! sparse:  u16 0x8000 + n   | n × u16 field, ascending | n × 8-byte slot | heap
//! ```
//!
//! The slot of a string, bytes or json field is a [`Span`] of the heap. Appending a field moves no
//! other, and a slot past the end of an older event reads as absent: that is how types grow.

use bytemuck::{AnyBitPattern, Pod, Zeroable};

use crate::{Field, FieldId, FieldType};

pub(crate) const HEAD_BYTES: usize = 2;
pub(crate) const SPARSE_FLAG: u16 = 0x8000;
pub(crate) const SPARSE_ID_BYTES: usize = 2;
pub(crate) const SPARSE_SLOT_BYTES: usize = 8;

/// A run of bytes, counted from the start of the heap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Span {
    pub start: [u8; 4],
    pub len: [u8; 4],
}

impl Span {
    #[inline]
    pub fn within(self, heap: &[u8]) -> Option<&[u8]> {
        heap.get(u32::from_le_bytes(self.start) as usize..)?.get(..u32::from_le_bytes(self.len) as usize)
    }
}

/// One field's place in the fixed layout.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    /// Where the value starts. An optional field's presence byte is just before it.
    pub at: u16,
    pub kind: FieldType,
    pub optional: bool,
}

impl Slot {
    #[inline]
    pub fn width(self) -> usize {
        match self.kind {
            FieldType::Bool => 1,
            FieldType::I32 | FieldType::U32 => 4,
            _ => 8,
        }
    }

    #[inline]
    pub fn end(self) -> usize {
        usize::from(self.at) + self.width()
    }
}

/// What is worked out once per type, so that no event pays for it.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// By field, and by column. They differ only in a type that has been revised.
    pub slots: Vec<Slot>,
    pub columns: Vec<Slot>,
    inheritance: Option<Box<Inheritance>>,
    /// The columns in which some bit patterns are invalid; the others need no check.
    pub checked: Vec<u16>,
    /// The same as places: the slots of strings and bytes, and the bytes that must be 0 or 1.
    pub spans: Vec<Slot>,
    pub flags: Vec<u16>,
    /// How many columns a sparse event must list.
    pub required: usize,
    /// Where the last required slot ends: no stage of the type is shorter.
    pub shortest: usize,
    pub fixed_bytes: usize,
}

/// How a revised type's fields stand to its columns.
#[derive(Clone, Debug)]
pub(crate) struct Inheritance {
    /// By field.
    pub columns: Vec<u16>,
    /// By column: the one that it has replaced, and whether it is out of use.
    pub earlier: Vec<Option<u16>>,
    pub is_retired: Vec<bool>,
}

impl Layout {
    pub fn revised(columns: &[Field], inheritance: Inheritance) -> Self {
        let mut layout = Self::of(columns);
        layout.slots =
            inheritance.columns.iter().map(|&column| layout.columns[usize::from(column)]).collect();
        layout.required =
            columns.iter().zip(&inheritance.is_retired).filter(|(it, out)| !it.optional && !**out).count();
        Self { inheritance: Some(Box::new(inheritance)), ..layout }
    }

    #[inline]
    pub fn is_revised(&self) -> bool {
        self.inheritance.is_some()
    }

    /// A field's newest column.
    #[inline]
    pub fn column(&self, field: FieldId) -> u16 {
        self.inheritance
            .as_ref()
            .map_or(field.0, |it| it.columns.get(field.index()).copied().unwrap_or(u16::MAX))
    }

    #[inline]
    pub fn earlier(&self, column: u16) -> Option<u16> {
        *self.inheritance.as_ref()?.earlier.get(usize::from(column))?
    }

    /// Whether older events have a field's value in another column.
    #[inline]
    pub fn inherits(&self, field: FieldId) -> bool {
        self.earlier(self.column(field)).is_some()
    }

    pub fn is_retired(&self, column: u16) -> bool {
        self.inheritance.as_ref().is_some_and(|it| it.is_retired.get(usize::from(column)) == Some(&true))
    }

    /// `fields` are at most 1,024 of at most 9 bytes, so every offset fits in 15 bits.
    pub fn of(fields: &[Field]) -> Self {
        let mut layout = Self {
            slots: vec![],
            columns: vec![],
            inheritance: None,
            checked: vec![],
            spans: vec![],
            flags: vec![],
            required: 0,
            shortest: HEAD_BYTES,
            fixed_bytes: HEAD_BYTES,
        };
        for (id, &Field { kind, optional, .. }) in (0..).zip(fields) {
            let slot = Slot { at: layout.fixed_bytes as u16 + u16::from(optional), kind, optional };
            layout.slots.push(slot);
            layout.fixed_bytes = slot.end();
            if !optional {
                layout.required += 1;
                layout.shortest = slot.end();
            }
            if optional || kind.is_variable() || kind == FieldType::Bool {
                layout.checked.push(id);
            }
            layout.spans.extend(kind.is_variable().then_some(slot));
            layout.flags.extend(optional.then_some(slot.at - 1));
            layout.flags.extend((kind == FieldType::Bool).then_some(slot.at));
        }
        Self { columns: layout.slots.clone(), ..layout }
    }
}

/// A bounds-checked, unaligned read.
#[inline]
pub(crate) fn read<T: AnyBitPattern>(bytes: &[u8], at: usize) -> Option<T> {
    bytes.get(at..at + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
