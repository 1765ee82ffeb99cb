//! Internal. Reading one field's keys from a whole burst, with the field's type looked up only once.

use super::Event;
use crate::layout::{Slot, read};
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
        for (nth, (event, out)) in self.events.iter().zip(self.keys).enumerate() {
            let is_in_place = !self.slot.optional && !event.is_sparse();
            let at =
                if is_in_place { Some(self.slot.at.into()) } else { event.locate(self.field).map(|at| at.1) };
            match at.and_then(|at| key_at(event, at)) {
                Some(key) => *out = key,
                None => present &= !(1 << nth),
            }
        }
        present
    }
}
