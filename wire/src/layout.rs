//! Where an event's fields lie. `docs/protocol.md` has the same in prose.
//!
//! ```text
//! fixed:   u16 end of slots | per field: [u8 present, if optional] slot  | heap
//! sparse:  u16 0x8000 + n   | n × u16 field, ascending | n × 8-byte slot | heap
//! ```
//!
//! The slot of a string or bytes field is a [`Span`] of the heap. Appending a field moves no
//! other, and a slot past the end of an older event reads as absent: that is how types grow.

use bytemuck::{AnyBitPattern, Pod, Zeroable};

use crate::{Field, FieldType};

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
    pub slots: Vec<Slot>,
    /// The fields in which some bit patterns are invalid; the others need no check.
    pub checked: Vec<u16>,
    /// The same as places: the slots of strings and bytes, and the bytes that must be 0 or 1.
    pub spans: Vec<Slot>,
    pub flags: Vec<u16>,
    pub required: usize,
    /// Where the last required slot ends: no stage of the type is shorter.
    pub shortest: usize,
    pub fixed_bytes: usize,
}

impl Layout {
    /// `fields` are at most 1,024 of at most 9 bytes, so every offset fits in 15 bits.
    pub fn of(fields: &[Field]) -> Self {
        let mut layout = Self {
            slots: vec![],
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
        layout
    }
}

/// A bounds-checked, unaligned read.
#[inline]
pub(crate) fn read<T: AnyBitPattern>(bytes: &[u8], at: usize) -> Option<T> {
    bytes.get(at..at + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
