//! The checked, zero-copy view of one event.

mod check;
mod inherited;
mod keys;
mod template;

use std::fmt;

pub use self::template::Template;
use crate::layout::{HEAD_BYTES, SPARSE_FLAG, SPARSE_ID_BYTES, SPARSE_SLOT_BYTES, Slot, Span, read};
use crate::{Decimal, FieldId, FieldType, Schema, Value, key};

/// Why some bytes are not an event of a type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EventError(Box<str>);

/// One event, read in place.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    schema: &'a Schema,
    bytes: &'a [u8],
    head: u16,
}

impl<'a> Event<'a> {
    /// Checks that `bytes` are an event of `schema`, or of an earlier stage of it.
    #[inline(always)]
    pub fn parse(schema: &'a Schema, bytes: &'a [u8]) -> Result<Self, EventError> {
        if !check::is_plainly_good(schema, bytes) {
            check::check(schema, bytes)?;
        }
        Ok(Self::trusted(schema, bytes))
    }

    /// A view of bytes that were checked before. Bad ones read as absent; they never panic.
    #[doc(hidden)]
    #[inline]
    pub fn trusted(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, bytes, head: read(bytes, 0).map_or(0, u16::from_le_bytes) }
    }

    /// The event's type.
    #[inline]
    pub fn schema(&self) -> &'a Schema {
        self.schema
    }

    /// The event as it travels.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// A field's value, unless it is absent. In an event from before the field was given another type, it is converted
    /// where that loses nothing, and otherwise is what it was.
    #[inline]
    pub fn get(&self, field: FieldId) -> Option<Value<'a>> {
        match self.locate(field) {
            Some((kind, at)) => self.read_value(kind, at),
            None => self.or_inherited(field, Self::converted_exactly),
        }
    }

    /// The same as filters have it: of the field's present type, even if that rounds it or leaves it out.
    #[doc(hidden)]
    #[inline]
    pub fn typed(&self, field: FieldId) -> Option<Value<'a>> {
        match self.locate(field) {
            Some((kind, at)) => self.read_value(kind, at),
            None => self.or_inherited(field, Self::converted),
        }
    }

    /// A field is absent from its newest column.
    #[inline]
    fn or_inherited<T>(&self, field: FieldId, read: fn(&Self, FieldId) -> Option<T>) -> Option<T> {
        if self.schema.layout.is_revised() { read(self, field) } else { None }
    }

    #[inline]
    fn read_value(&self, kind: FieldType, at: usize) -> Option<Value<'a>> {
        let word = || read(self.bytes, at).map(u64::from_le_bytes);
        Some(match kind {
            FieldType::Bool => Value::Bool(*self.bytes.get(at)? != 0),
            FieldType::I32 => Value::Int(i32::from_le_bytes(read(self.bytes, at)?).into()),
            FieldType::U32 => Value::UInt(u32::from_le_bytes(read(self.bytes, at)?).into()),
            FieldType::I64 => Value::Int(word()?.cast_signed()),
            FieldType::U64 => Value::UInt(word()?),
            FieldType::F64 => Value::Float(f64::from_bits(word()?)),
            FieldType::Decimal(scale) => Value::Decimal(Decimal::new(word()?.cast_signed(), scale)),
            FieldType::Timestamp => Value::Timestamp(word()?.cast_signed()),
            FieldType::String => Value::Str(str::from_utf8(self.span(at)?).ok()?),
            FieldType::Bytes => Value::Bytes(self.span(at)?),
            FieldType::Json => Value::Json(str::from_utf8(self.span(at)?).ok()?),
        })
    }

    /// The value of the field with this name, unless it is absent or the type has no such field.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        self.get(self.schema.find(name)?)
    }

    /// The [`key`] of a fixed-width field; none if it is absent or NaN.
    #[doc(hidden)]
    #[inline]
    pub fn key(&self, field: FieldId) -> Option<u64> {
        let Some((kind, at)) = self.locate(field) else {
            return self.or_inherited(field, Self::inherited_key);
        };
        match kind {
            FieldType::I64 | FieldType::Decimal(_) | FieldType::Timestamp => {
                read(self.bytes, at).map(i64::from_le_bytes).map(key::of_signed)
            }
            FieldType::U64 => read(self.bytes, at).map(u64::from_le_bytes),
            FieldType::F64 => key::of_float(f64::from_le_bytes(read(self.bytes, at)?)),
            FieldType::I32 => Some(key::of_signed(i32::from_le_bytes(read(self.bytes, at)?).into())),
            FieldType::U32 => Some(u32::from_le_bytes(read(self.bytes, at)?).into()),
            FieldType::Bool => self.bytes.get(at).map(|&byte| byte.into()),
            FieldType::String | FieldType::Bytes | FieldType::Json => None,
        }
    }

    /// The bytes of a string or bytes field, unless it is absent.
    #[doc(hidden)]
    #[inline]
    pub fn text(&self, field: FieldId) -> Option<&'a [u8]> {
        let Some((kind, at)) = self.locate(field) else {
            return self.or_inherited(field, Self::inherited_text);
        };
        if kind.is_variable() { self.span(at) } else { None }
    }

    /// The fields that the event has, ascending. A sparse event costs only as many steps as it has.
    #[inline]
    pub fn present(&self) -> impl Iterator<Item = FieldId> + use<'a> {
        let event = *self;
        let is_listed = self.is_sparse() && !self.schema.layout.is_revised();
        let (listed, others) =
            if is_listed { (self.sparse_ids(), 0) } else { (&[][..], self.schema.fields().len()) };
        let has = move |&field: &FieldId| {
            event.locate(field).is_some() || event.or_inherited(field, Self::converted).is_some()
        };
        listed
            .iter()
            .map(|&id| FieldId(u16::from_le_bytes(id)))
            .chain((0..others as u16).map(FieldId).filter(has))
    }

    #[inline]
    fn is_sparse(&self) -> bool {
        self.head & SPARSE_FLAG != 0
    }

    #[inline]
    fn sparse_count(&self) -> usize {
        usize::from(self.head.saturating_sub(SPARSE_FLAG))
    }

    #[inline]
    fn sparse_ids(&self) -> &'a [[u8; SPARSE_ID_BYTES]] {
        let ids = self.bytes.get(HEAD_BYTES..HEAD_BYTES + self.sparse_count() * SPARSE_ID_BYTES);
        ids.unwrap_or_default().as_chunks().0
    }

    #[inline]
    fn sparse_slot(&self, nth: usize) -> usize {
        HEAD_BYTES + self.sparse_count() * SPARSE_ID_BYTES + nth * SPARSE_SLOT_BYTES
    }

    #[inline]
    fn heap_start(&self) -> usize {
        if self.is_sparse() { self.sparse_slot(self.sparse_count()) } else { self.head.into() }
    }

    #[inline]
    fn span(&self, at: usize) -> Option<&'a [u8]> {
        read::<Span>(self.bytes, at)?.within(self.bytes.get(self.heap_start()..)?)
    }

    /// A present field's type and the offset of its slot.
    #[inline]
    fn locate(&self, field: FieldId) -> Option<(FieldType, usize)> {
        let slot = *self.schema.layout.slots.get(field.index())?;
        self.find(slot, || self.schema.layout.column(field)).map(|at| (slot.kind, at))
    }

    /// Where its value of a column is, if it has one.
    #[inline]
    fn find(&self, slot: Slot, column: impl FnOnce() -> u16) -> Option<usize> {
        if self.is_sparse() {
            return self.search(column());
        }
        let at = usize::from(slot.at);
        (!slot.optional || (slot.at < self.head && self.bytes.get(at - 1) == Some(&1))).then_some(at)
    }

    fn search(&self, column: u16) -> Option<usize> {
        let nth = self.sparse_ids().binary_search_by_key(&column, |&id| u16::from_le_bytes(id));
        nth.ok().map(|nth| self.sparse_slot(nth))
    }
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(self.schema.name());
        for (id, field) in self.schema.iter() {
            if let Some(value) = self.get(id) {
                fields.field(&field.name, &value);
            }
        }
        fields.finish()
    }
}
