//! One field of an event, sealed under a content key.
//!
//! The field holds a version byte, the key's id, the event's number under that key, and the ciphertext
//! with its tag. The tag covers the other fields' values too, so none of them can be changed on the way.
//! Their names and types are in the key's [`Scope`](crate::Scope).

use std::sync::Arc;

use tamis_wire::codec::{Codec, Reader, put_counted};
use tamis_wire::text::Plain;
use tamis_wire::{Event, EventBuilder, FieldId, FieldType, Schema, Value};

use crate::{KeyId, Secret, Unreadable};

const VERSION: u8 = 1;

/// What sealing adds to an event.
pub const OVERHEAD_BYTES: usize = 1 + 16 + 8 + 16;

/// Which key a sealed field is under, and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Label {
    pub key: KeyId,
    pub nth: u64,
}

impl Label {
    /// The label of a sealed event.
    pub fn of(event: Event<'_>, field: FieldId) -> Result<Self, Unreadable> {
        split(event, field).map(|(label, _)| label)
    }
}

fn split(event: Event<'_>, field: FieldId) -> Result<(Label, &[u8]), Unreadable> {
    let Some(Value::Bytes([VERSION, rest @ ..])) = event.get(field) else { return Err(Unreadable) };
    let (label, ciphertext) = rest.split_at_checked(16 + 8).ok_or(Unreadable)?;
    let mut label = Reader::new(label);
    let (Ok(key), Ok(nth)) = (label.get(), label.get()) else { return Err(Unreadable) };
    Ok((Label { key, nth }, ciphertext))
}

/// The field to seal: the one that is named, or else the type's only `bytes` field.
pub fn sealed_field(schema: &Schema, name: Option<&str>) -> Result<FieldId, String> {
    let candidates = schema.iter().filter(|(_, field)| field.kind == FieldType::Bytes);
    let mut candidates = candidates.filter(|(_, field)| name.is_none_or(|name| field.name == name));
    match (candidates.next(), candidates.next(), name, schema.name()) {
        (Some((id, _)), None, ..) => Ok(id),
        (Some(_), Some(_), _, of) => {
            Err(format!("type `{of}` has several `bytes` fields: name the sealed one"))
        }
        (None, _, Some(name), of) => Err(format!("type `{of}` has no `bytes` field `{name}`")),
        (None, _, None, of) => {
            Err(format!("type `{of}` has no `bytes` field to seal: a schema file can give it one"))
        }
    }
}

/// Seals and opens events of one type, in buffers that it reuses.
pub struct Sealer {
    builder: EventBuilder,
    field: FieldId,
    context: Vec<u8>,
    text: Vec<u8>,
}

impl Sealer {
    /// For events of exactly this type, and its [`sealed_field`].
    pub fn new(schema: Arc<Schema>, field: FieldId) -> Self {
        Self { builder: EventBuilder::new(schema), field, context: vec![], text: vec![] }
    }

    /// The type.
    pub fn schema(&self) -> &Arc<Schema> {
        self.builder.schema()
    }

    /// The sealed field.
    pub fn field(&self) -> FieldId {
        self.field
    }

    /// The event with its field sealed, unless it lacks that. No label may be used twice.
    pub fn seal(&mut self, event: Event<'_>, label: Label, content: &Secret) -> Option<Event<'_>> {
        let Some(Value::Bytes(clear)) = event.get(self.field) else { return None };
        self.load(event, clear);
        content.lock_nth(label.nth, &self.context, &mut self.text);
        self.text.splice(..0, [VERSION].into_iter().chain(label.key.0).chain(label.nth.to_le_bytes()));
        self.rebuild(event)
    }

    /// The event as it was before it was sealed.
    pub fn open(&mut self, event: Event<'_>, content: &Secret) -> Result<Event<'_>, Unreadable> {
        let (label, ciphertext) = split(event, self.field)?;
        let fields = event.schema().fields();
        if !others(event, self.field).all(|(id, value)| is_of(fields[id.index()].kind, value)) {
            return Err(Unreadable);
        }
        self.load(event, ciphertext);
        content.unlock_nth(label.nth, &self.context, &mut self.text)?;
        self.rebuild(event).ok_or(Unreadable)
    }

    /// The context is made of values, not of the event's bytes, whose layout depends on the type's age.
    fn load(&mut self, event: Event<'_>, text: &[u8]) {
        text.clone_into(&mut self.text);
        let out = &mut self.context;
        out.clear();
        for (id, value) in others(event, self.field) {
            id.put(out);
            match value {
                Value::Bool(value) => value.put(out),
                Value::Int(value) | Value::Timestamp(value) => value.put(out),
                Value::UInt(value) => value.put(out),
                Value::Float(value) => value.put(out),
                Value::Decimal(value) => value.units.put(out),
                Value::Str(text) => put_counted(text.as_bytes(), out),
                Value::Bytes(bytes) => put_counted(bytes, out),
                other => put_counted(Plain(other).to_string().as_bytes(), out),
            }
        }
    }

    fn rebuild(&mut self, event: Event<'_>) -> Option<Event<'_>> {
        self.builder.clear();
        for (id, value) in others(event, self.field) {
            self.builder.set(id, value).ok()?;
        }
        self.builder.set(self.field, &self.text[..]).ok()?.finish().ok()
    }
}

/// A revised type may give a value as its field once held it. The tag covers bits and not their type, so a
/// made-up revision could pass a float's bits off as an integer.
fn is_of(kind: FieldType, value: Value<'_>) -> bool {
    match value {
        Value::Bool(_) => kind == FieldType::Bool,
        Value::Int(_) => matches!(kind, FieldType::I32 | FieldType::I64),
        Value::UInt(_) => matches!(kind, FieldType::U32 | FieldType::U64),
        Value::Float(_) => kind == FieldType::F64,
        Value::Decimal(value) => kind == FieldType::Decimal(value.scale),
        Value::Timestamp(_) => kind == FieldType::Timestamp,
        Value::Str(_) => kind == FieldType::String,
        Value::Bytes(_) => kind == FieldType::Bytes,
        Value::Json(_) => kind == FieldType::Json,
        _ => false,
    }
}

fn others(event: Event<'_>, sealed: FieldId) -> impl Iterator<Item = (FieldId, Value<'_>)> {
    event.present().filter(move |&id| id != sealed).filter_map(move |id| Some((id, event.get(id)?)))
}
