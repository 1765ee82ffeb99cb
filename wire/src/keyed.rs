//! Internal. What an event of a keyed type is known by.

use std::cmp::Ordering;
use std::hash::Hasher;

use smallvec::SmallVec;

use crate::layout::{HEAD_BYTES, SPARSE_FLAG, SPARSE_ID_BYTES, SPARSE_SLOT_BYTES};
use crate::message::{Code, Refusal};
use crate::{Event, FieldId, FieldType, Schema, Value, key};

/// A key by itself: the sparse event that has the key's fields and no other. Equal keys have equal bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(SmallVec<[u8; 24]>);

impl Key {
    /// That of an event in which none of it [is missing](Event::missing_key).
    pub fn of(event: &Event<'_>) -> Self {
        let (schema, fields) = (event.schema(), event.schema().key());
        let mut bytes = SmallVec::from_slice(&(SPARSE_FLAG | fields.len() as u16).to_le_bytes());
        fields.iter().for_each(|field| bytes.extend_from_slice(&schema.layout.column(*field).to_le_bytes()));
        let mut heap_bytes = 0;
        for &field in fields {
            let slot = match event.text(field) {
                Some(text) => {
                    heap_bytes += text.len() as u64;
                    (heap_bytes - text.len() as u64) | (text.len() as u64) << 32
                }
                None => slot_of(schema.fields()[field.index()].kind, event.key(field).unwrap_or(0)),
            };
            bytes.extend_from_slice(&slot.to_le_bytes());
        }
        debug_assert_eq!(bytes.len(), HEAD_BYTES + fields.len() * (SPARSE_ID_BYTES + SPARSE_SLOT_BYTES));
        fields.iter().filter_map(|&field| event.text(field)).for_each(|text| bytes.extend_from_slice(text));
        Self(bytes)
    }

    /// That of bytes from the network or from a file, if they hold one.
    pub fn parse(schema: &Schema, bytes: &[u8]) -> Result<Self, Refusal> {
        let event = Event::trusted(schema, bytes);
        let unreadable = schema.key().iter().copied().find(|&field| event.get(field).is_none());
        match unreadable.or_else(|| event.missing_key()) {
            _ if schema.key().is_empty() => {
                Err(Refusal::new(Code::BadEvent, crate::BuildError::Unkeyed(schema.name().to_owned())))
            }
            Some(field) => Err(no_key(schema, field)),
            None => Ok(Self::of(&event)),
        }
    }

    /// The key as it travels.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The key as an event of its type.
    pub fn event<'a>(&'a self, schema: &'a Schema) -> Event<'a> {
        Event::trusted(schema, &self.0)
    }

    /// The memory that it takes, in itself and beside.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + if self.0.spilled() { self.0.len().next_power_of_two() } else { 0 }
    }
}

/// Why an event is refused that has no value in a field of its key.
pub fn no_key(schema: &Schema, field: FieldId) -> Refusal {
    let (field, name) = (&schema.fields()[field.index()].name, schema.name());
    Refusal::new(Code::BadEvent, format!("it has no `{field}`, which the key of `{name}` needs"))
}

/// A slot's content, for the value with this [`key`]. So both zeros give the same.
fn slot_of(kind: FieldType, key: u64) -> u64 {
    match key::to_value(kind, key) {
        Some(Value::Bool(value)) => value.into(),
        Some(Value::Int(value)) if kind == FieldType::I32 => (value as u32).into(),
        Some(Value::Int(_) | Value::Decimal(_) | Value::Timestamp(_)) => key::of_signed(key.cast_signed()),
        Some(Value::Float(value)) => value.to_bits(),
        _ => key,
    }
}

impl Event<'_> {
    /// A field of its key that is absent, or NaN.
    #[doc(hidden)]
    #[inline]
    pub fn missing_key(&self) -> Option<FieldId> {
        self.schema()
            .key()
            .iter()
            .copied()
            .find(|&field| self.key(field).is_none() && self.text(field).is_none())
    }

    /// Feeds its key to a hasher.
    #[doc(hidden)]
    #[inline(always)]
    pub fn hash_key(&self, hasher: &mut impl Hasher) {
        for &field in self.schema().key() {
            match self.key(field) {
                Some(key) => hasher.write_u64(key),
                None => std::hash::Hash::hash(self.text(field).unwrap_or_default(), hasher),
            }
        }
    }

    /// Orders two events of one type by their keys, field by field.
    #[doc(hidden)]
    #[inline]
    pub fn compare_keys(&self, other: &Event<'_>) -> Ordering {
        let compare = |&field: &FieldId| match (self.key(field), other.key(field)) {
            (None, None) => self.text(field).cmp(&other.text(field)),
            (own, other) => own.cmp(&other),
        };
        self.schema().key().iter().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
