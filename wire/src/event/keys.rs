//! Internal. Reading one field's keys from a whole burst, with the field's type looked up only once.

use super::Event;
use crate::layout::{SPARSE_FLAG, Slot, read};
use crate::{FieldId, FieldType, Schema, key};

impl Schema {
    /// Writes the [`Event::key`] of each of up to 32 events of this type, or `of_text` of its
    /// [`Event::text`]. Gives a bit for each event that has one.
    #[doc(hidden)]
    #[inline]
    pub fn read_keys(
        &self,
        field: FieldId,
        events: &[Event<'_>],
        keys: &mut [u64; 32],
        of_text: impl Fn(&[u8]) -> u64,
    ) -> u32 {
        let Some(&slot) = self.layout.slots.get(field.index()) else { return 0 };
        if self.layout.inherits(field) {
            return read_inherited(field, events, keys, &of_text);
        }
        let reader = Reader { field, slot, events, keys };
        match slot.kind {
            FieldType::I64 | FieldType::Decimal(_) | FieldType::Timestamp => {
                reader.each(|event, at| read(event.bytes, at).map(i64::from_le_bytes).map(key::of_signed))
            }
            FieldType::U64 => reader.each(|event, at| read(event.bytes, at).map(u64::from_le_bytes)),
            FieldType::F64 => {
                reader.each(|event, at| key::of_float(f64::from_le_bytes(read(event.bytes, at)?)))
            }
            FieldType::I32 => reader
                .each(|event, at| Some(key::of_signed(i32::from_le_bytes(read(event.bytes, at)?).into()))),
            FieldType::U32 => {
                reader.each(|event, at| Some(u32::from_le_bytes(read(event.bytes, at)?).into()))
            }
            FieldType::Bool => reader.each(|event, at| event.bytes.get(at).map(|&byte| byte.into())),
            FieldType::String | FieldType::Bytes | FieldType::Json => {
                reader.each(|event, at| event.span(at).map(&of_text))
            }
        }
    }
}

#[cold]
fn read_inherited(
    field: FieldId,
    events: &[Event<'_>],
    keys: &mut [u64; 32],
    of_text: &dyn Fn(&[u8]) -> u64,
) -> u32 {
    let mut present = 0;
    for (nth, (event, out)) in events.iter().zip(keys).enumerate() {
        let key = event.key(field).or_else(|| event.text(field).map(of_text));
        (*out, present) = (key.unwrap_or(*out), present | u32::from(key.is_some()) << nth);
    }
    present
}

struct Reader<'a, 'e> {
    field: FieldId,
    slot: Slot,
    events: &'a [Event<'e>],
    keys: &'a mut [u64; 32],
}

impl Reader<'_, '_> {
    #[inline(always)]
    fn each(self, key_at: impl Fn(&Event<'_>, usize) -> Option<u64>) -> u32 {
        let mut present = u32::MAX.unbounded_shr(32 - self.events.len().min(32) as u32);
        // As a rule a required field is at one place in all of them.
        if !self.slot.optional
            && read_in_place(self.events, self.keys, |event| key_at(event, self.slot.at.into()))
        {
            return present;
        }
        for (nth, (event, out)) in self.events.iter().zip(self.keys).enumerate() {
            match event.locate(self.field).and_then(|(_, at)| key_at(event, at)) {
                Some(key) => *out = key,
                None => present &= !(1 << nth),
            }
        }
        present
    }
}

/// Returns false unless every event has the fixed layout, and a key. It is a loop of its own so as to stay in registers.
#[inline(never)]
fn read_in_place(
    events: &[Event<'_>],
    keys: &mut [u64; 32],
    key: impl Fn(&Event<'_>) -> Option<u64>,
) -> bool {
    let mut heads = 0;
    for (event, out) in events.iter().zip(keys) {
        let Some(key) = key(event) else { return false };
        (*out, heads) = (key, heads | event.head);
    }
    heads & SPARSE_FLAG == 0
}
