//! Whether some bytes are an event of a type: at a glance for the usual ones, and else field by field.

use super::{Event, EventError};
use crate::json::nested;
use crate::layout::{HEAD_BYTES, Slot, Span, read};
use crate::{FieldType, Schema};

#[derive(Clone, Copy)]
enum Fault {
    CutShort,
    SlotsEnd,
    FieldOrder,
    Missing,
    Flag(u16),
    OutsideHeap(u16),
    NotUtf8(u16),
    NotJson(u16),
}

/// Accepts the fixed layout of the type as it now is, with ASCII strings. A no proves nothing.
#[inline(always)]
pub(super) fn is_plainly_good(schema: &Schema, bytes: &[u8]) -> bool {
    let layout = &schema.layout;
    let Some((slots, heap)) = bytes.split_at_checked(layout.fixed_bytes) else { return false };
    if read(slots, 0).map(u16::from_le_bytes) != Some(layout.fixed_bytes as u16) {
        return false;
    }
    let mut claimed = 0;
    for slot in &layout.spans {
        let Some(text) = read::<Span>(slots, slot.at.into()).and_then(|span| span.within(heap)) else {
            return false;
        };
        claimed += text.len();
        if claimed > heap.len()
            || (slot.kind != FieldType::Bytes && (slot.kind == FieldType::Json || !is_ascii(text)))
        {
            return false;
        }
    }
    layout.flags.iter().all(|&at| slots.get(usize::from(at)).is_some_and(|&flag| flag <= 1))
}

#[inline(never)]
pub(super) fn check(schema: &Schema, bytes: &[u8]) -> Result<(), EventError> {
    let event = Event::trusted(schema, bytes);
    event.find_fault().map_err(|fault| event.explain(fault))
}

/// Most strings in events are short, and the standard library takes those a byte at a time.
#[inline(always)]
fn is_ascii(text: &[u8]) -> bool {
    match (text.first_chunk(), text.last_chunk()) {
        (Some(&head), Some(&tail)) if text.len() <= 16 => {
            (u64::from_ne_bytes(head) | u64::from_ne_bytes(tail)) & u64::from_ne_bytes([0x80; _]) == 0
        }
        _ => text.is_ascii(),
    }
}

impl Event<'_> {
    fn find_fault(&self) -> Result<(), Fault> {
        let heap = self.bytes.get(self.heap_start().max(HEAD_BYTES)..).ok_or(Fault::CutShort)?;
        if self.is_sparse() { self.check_sparse(heap) } else { self.check_fixed(heap) }
    }

    fn check_fixed(&self, heap: &[u8]) -> Result<(), Fault> {
        let layout = &self.schema.layout;
        let end = usize::from(self.head);
        let is_earlier_stage = || {
            end == layout.shortest
                || (end > layout.shortest && layout.columns.binary_search_by_key(&end, |s| s.end()).is_ok())
        };
        if end != layout.fixed_bytes && !is_earlier_stage() {
            return Err(Fault::SlotsEnd);
        }
        let mut unclaimed = heap.len();
        for &id in &layout.checked {
            let slot = layout.columns[usize::from(id)];
            let at = usize::from(slot.at);
            if slot.optional {
                match self.bytes[..end].get(at - 1) {
                    None => break,
                    Some(0) => continue,
                    Some(1) => {}
                    Some(_) => return Err(Fault::Flag(id)),
                }
            }
            self.check_value(id, slot, at, heap, &mut unclaimed)?;
        }
        Ok(())
    }

    fn check_sparse(&self, heap: &[u8]) -> Result<(), Fault> {
        let layout = &self.schema.layout;
        let (mut lowest, mut required, mut unclaimed) = (0, 0, heap.len());
        for (nth, id) in self.sparse_ids().iter().map(|&id| u16::from_le_bytes(id)).enumerate() {
            let slot =
                *layout.columns.get(usize::from(id)).filter(|_| id >= lowest).ok_or(Fault::FieldOrder)?;
            lowest = id + 1;
            required += usize::from(!slot.optional && !layout.is_retired(id));
            self.check_value(id, slot, self.sparse_slot(nth), heap, &mut unclaimed)?;
        }
        if required == layout.required { Ok(()) } else { Err(Fault::Missing) }
    }

    /// Spans may together claim no more than the heap holds, which keeps checking linear.
    #[inline]
    fn check_value(
        &self,
        id: u16,
        slot: Slot,
        at: usize,
        heap: &[u8],
        unclaimed: &mut usize,
    ) -> Result<(), Fault> {
        if slot.kind.is_variable() {
            let text = read::<Span>(self.bytes, at).and_then(|span| span.within(heap));
            let text = text.ok_or(Fault::OutsideHeap(id))?;
            *unclaimed = unclaimed.checked_sub(text.len()).ok_or(Fault::OutsideHeap(id))?;
            if slot.kind == FieldType::String && !is_ascii(text) && str::from_utf8(text).is_err() {
                return Err(Fault::NotUtf8(id));
            }
            if slot.kind == FieldType::Json
                && !str::from_utf8(text).is_ok_and(|json| nested::check(json).is_ok())
            {
                return Err(Fault::NotJson(id));
            }
        } else if slot.kind == FieldType::Bool && self.bytes.get(at).is_none_or(|&byte| byte > 1) {
            return Err(Fault::Flag(id));
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, fault: Fault) -> EventError {
        let name = |id: u16| &self.schema.columns()[usize::from(id)].name;
        let cause = match fault {
            Fault::CutShort => format!("its {} bytes end inside its slots", self.bytes.len()),
            Fault::SlotsEnd => {
                format!(
                    "its slots end at byte {}, the type's at {}",
                    self.head, self.schema.layout.fixed_bytes
                )
            }
            Fault::FieldOrder => "its sparse field numbers are unknown or do not ascend".to_owned(),
            Fault::Missing => {
                let lacking =
                    self.schema.iter().find(|&(id, field)| !field.optional && self.locate(id).is_none());
                format!("it lacks the required field `{}`", lacking.map_or("", |(_, field)| &field.name))
            }
            Fault::Flag(id) => format!("field `{}` has a flag byte that is neither 0 nor 1", name(id)),
            Fault::OutsideHeap(id) => format!("field `{}` points outside the event's own bytes", name(id)),
            Fault::NotUtf8(id) => format!("field `{}` is not UTF-8", name(id)),
            Fault::NotJson(id) => {
                format!("field `{}` is not JSON that nests at most {} deep", name(id), nested::MAX_DEPTH)
            }
        };
        EventError(format!("the event does not fit type `{}`: {cause}", self.schema.name()).into())
    }
}

#[cfg(all(test, feature = "testing"))]
#[test]
fn what_is_plainly_good_passes_the_full_check() {
    let mut plain = 0;
    for seed in 0..20_000 {
        let mut make = crate::testing::Generator::new(seed);
        let schema = make.schema();
        let mut bytes = make.event(&schema);
        let at = make.rng.usize(..bytes.len());
        bytes[at] = make.pick(&[0, 1, 2, 9, 0x7F, 0x80, 0xFF]);
        if is_plainly_good(&schema, &bytes) {
            assert_eq!(check(&schema, &bytes), Ok(()), "seed {seed}");
            plain += 1;
        }
    }
    assert!((2_000..18_000).contains(&plain), "{plain}");
}
