//! Lays values out as events.

use std::sync::Arc;

use crate::json::{self, nested};
use crate::keyed::Key;
use crate::layout::{HEAD_BYTES, SPARSE_FLAG, SPARSE_ID_BYTES, SPARSE_SLOT_BYTES, Slot};
use crate::{Decimal, Event, Field, FieldId, FieldType, Schema, Value};

/// Why values do not make an event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum BuildError {
    #[error("type `{type_name}` has no field `{field}`")]
    UnknownField { type_name: String, field: String },
    #[error("field {field} cannot hold {value}")]
    Misfit { field: Field, value: String },
    #[error("field {0} needs a value")]
    Missing(Field),
    #[error("type `{0}` has no key, so nothing of it can be deleted")]
    Unkeyed(String),
}

/// Builds one event after another in a buffer that it reuses.
///
/// ```
/// use tamis_wire::{EventBuilder, Field, FieldType, Schema, Value};
///
/// let quote = Schema::new("quote", vec![Field::required("symbol", FieldType::String)])?;
/// let mut builder = EventBuilder::new(quote);
/// let event = builder.put("symbol", "IBM")?.finish()?;
/// assert_eq!(event.field("symbol"), Some(Value::Str("IBM")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct EventBuilder {
    schema: Arc<Schema>,
    /// The event in the fixed layout.
    fixed: Vec<u8>,
    sparse: Vec<u8>,
    /// A bit for each column that has a value.
    given: [u64; Schema::MAX_FIELDS / 64],
    given_count: usize,
    /// How many required fields have a value, and how many there are.
    required_count: usize,
    required: usize,
    finished: bool,
}

impl EventBuilder {
    /// A builder for events of this type.
    pub fn new(schema: impl Into<Arc<Schema>>) -> Self {
        let schema = schema.into();
        let mut fixed = vec![0; schema.layout.fixed_bytes];
        fixed[..HEAD_BYTES].copy_from_slice(&(schema.layout.fixed_bytes as u16).to_le_bytes());
        Self {
            required: schema.fields().iter().filter(|field| !field.optional).count(),
            schema,
            fixed,
            sparse: vec![],
            given: [0; _],
            given_count: 0,
            required_count: 0,
            finished: false,
        }
    }

    /// The type being built.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Forgets the values given so far.
    #[inline]
    pub fn clear(&mut self) {
        self.fixed.truncate(self.schema.layout.fixed_bytes);
        self.fixed[HEAD_BYTES..].fill(0);
        (self.given, self.given_count, self.required_count, self.finished) = ([0; _], 0, 0, false);
    }

    /// Gives a value to the field with this name. [`set`](Self::set) saves the look-up.
    pub fn put<'v>(&mut self, name: &str, value: impl Into<Value<'v>>) -> Result<&mut Self, BuildError> {
        let field = self.schema.find(name).ok_or_else(|| self.unknown(name))?;
        self.set(field, value)
    }

    /// Gives a field its value. A number of another kind is taken if the field holds it exactly, and a `json` field
    /// takes any value.
    #[inline]
    pub fn set<'v>(&mut self, field: FieldId, value: impl Into<Value<'v>>) -> Result<&mut Self, BuildError> {
        if self.finished {
            self.clear();
        }
        let Some(&slot) = self.schema.layout.slots.get(field.index()) else {
            return Err(self.unknown(&field.0.to_string()));
        };
        let value = value.into();
        let Some(word) = self.encode(slot.kind, value) else {
            return Err(self.misfit(field, value));
        };
        self.write(slot, word);
        let column = self.schema.layout.column(field);
        let (given, bit) = (&mut self.given[usize::from(column) / 64], 1 << (column % 64));
        if *given & bit == 0 {
            *given |= bit;
            self.given_count += 1;
            self.required_count += usize::from(!self.schema.fields()[field.index()].optional);
        }
        Ok(self)
    }

    /// The event, in the sparse layout if that halves its slots. The next value starts a new event.
    #[inline]
    pub fn finish(&mut self) -> Result<Event<'_>, BuildError> {
        if self.finished {
            self.clear();
        }
        self.finished = true;
        let layout = &self.schema.layout;
        if self.required_count != self.required {
            return Err(self.missing());
        }
        let sparse_bytes = HEAD_BYTES + self.given_count * (SPARSE_ID_BYTES + SPARSE_SLOT_BYTES);
        if sparse_bytes * 2 > layout.fixed_bytes {
            return Ok(Event::trusted(&self.schema, &self.fixed));
        }
        self.write_sparse();
        Ok(Event::trusted(&self.schema, &self.sparse))
    }

    /// An event that holds only its type's [key](Schema::key), for deleting that. The other fields need no value.
    pub fn finish_key(&mut self) -> Result<Event<'_>, BuildError> {
        if self.finished {
            self.clear();
        }
        self.finished = true;
        if self.schema.key().is_empty() {
            return Err(BuildError::Unkeyed(self.schema.name().to_owned()));
        }
        let event = Event::trusted(&self.schema, &self.fixed);
        let lacking = self.schema.key().iter().find(|&&field| !self.has(field)).copied();
        if let Some(field) = lacking.or_else(|| event.missing_key()) {
            return Err(BuildError::Missing(self.schema.fields()[field.index()].clone()));
        }
        self.sparse.clear();
        self.sparse.extend_from_slice(Key::of(&event).as_bytes());
        Ok(Event::trusted(&self.schema, &self.sparse))
    }

    /// The slot's content as a little-endian word. Strings and bytes go onto the heap on the way.
    #[inline(always)]
    fn encode(&mut self, kind: FieldType, value: Value<'_>) -> Option<u64> {
        let integer = || match value {
            Value::Int(value) => Some(i128::from(value)),
            Value::UInt(value) => Some(value.into()),
            Value::Decimal(value) => value.units_at(0).map(i128::from),
            _ => None,
        };
        Some(match (kind, value) {
            (FieldType::Bool, Value::Bool(value)) => value.into(),
            (FieldType::I32, _) => i32::try_from(integer()?).ok()?.cast_unsigned().into(),
            (FieldType::U32, _) => u32::try_from(integer()?).ok()?.into(),
            (FieldType::I64, _) => i64::try_from(integer()?).ok()?.cast_unsigned(),
            (FieldType::U64, _) => u64::try_from(integer()?).ok()?,
            (FieldType::F64, Value::Float(value)) => value.to_bits(),
            (FieldType::F64, _) => {
                integer().filter(|&n| n as f64 as i128 == n).map(|n| (n as f64).to_bits())?
            }
            (FieldType::Decimal(scale), Value::Decimal(value)) => value.units_at(scale)?.cast_unsigned(),
            (FieldType::Decimal(scale), _) => {
                Decimal::new(integer()?.try_into().ok()?, 0).units_at(scale)?.cast_unsigned()
            }
            (FieldType::Timestamp, Value::Timestamp(nanos)) => nanos.cast_unsigned(),
            (FieldType::String | FieldType::Bytes, Value::Str(text)) => self.append(text.as_bytes())?,
            (FieldType::Bytes, Value::Bytes(bytes)) => self.append(bytes)?,
            (FieldType::Json, _) => self.append_json(value)?,
            _ => return None,
        })
    }

    /// A value of another kind becomes what it is in an event's JSON.
    #[inline(never)]
    fn append_json(&mut self, value: Value<'_>) -> Option<u64> {
        if let Value::Json(text) = value {
            return nested::check(text).ok().and_then(|()| self.append(text.trim().as_bytes()));
        }
        let mut text = vec![];
        json::write_value(Some(value), &mut text);
        self.append(&text)
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) -> Option<u64> {
        let start = u32::try_from(self.fixed.len() - self.schema.layout.fixed_bytes).ok()?;
        let len = u32::try_from(bytes.len()).ok()?;
        self.fixed.extend_from_slice(bytes);
        Some(u64::from(start) | u64::from(len) << 32)
    }

    #[inline(always)]
    fn write(&mut self, slot: Slot, word: u64) {
        let (at, word) = (usize::from(slot.at), word.to_le_bytes());
        match slot.width() {
            8 => self.fixed[at..at + 8].copy_from_slice(&word),
            4 => self.fixed[at..at + 4].copy_from_slice(&word[..4]),
            _ => self.fixed[at] = word[0],
        }
        if slot.optional {
            self.fixed[at - 1] = 1;
        }
    }

    pub(crate) fn has(&self, field: FieldId) -> bool {
        let column = self.schema.layout.column(field);
        self.given[usize::from(column) / 64] & 1 << (column % 64) != 0
    }

    fn write_sparse(&mut self) {
        let layout = &self.schema.layout;
        let slots_at = HEAD_BYTES + self.given_count * SPARSE_ID_BYTES;
        self.sparse.clear();
        self.sparse.resize(slots_at + self.given_count * SPARSE_SLOT_BYTES, 0);
        self.sparse[..HEAD_BYTES].copy_from_slice(&(SPARSE_FLAG | self.given_count as u16).to_le_bytes());
        let given = (0_u16..).step_by(64).zip(self.given).flat_map(|(base, bits)| {
            std::iter::successors(Some(bits), |&bits| Some(bits & bits.wrapping_sub(1)))
                .take_while(|&bits| bits != 0)
                .map(move |bits| base + bits.trailing_zeros() as u16)
        });
        for (nth, id) in given.enumerate() {
            let slot = layout.columns[usize::from(id)];
            self.sparse[HEAD_BYTES + nth * SPARSE_ID_BYTES..][..SPARSE_ID_BYTES]
                .copy_from_slice(&id.to_le_bytes());
            self.sparse[slots_at + nth * SPARSE_SLOT_BYTES..][..slot.width()]
                .copy_from_slice(&self.fixed[slot.at.into()..slot.end()]);
        }
        self.sparse.extend_from_slice(&self.fixed[layout.fixed_bytes..]);
    }

    #[cold]
    fn unknown(&self, field: &str) -> BuildError {
        BuildError::UnknownField { type_name: self.schema.name().to_owned(), field: field.to_owned() }
    }

    #[cold]
    fn misfit(&self, field: FieldId, value: Value<'_>) -> BuildError {
        let value = match value {
            Value::Bool(value) => value.to_string(),
            Value::Int(value) => value.to_string(),
            Value::UInt(value) => value.to_string(),
            Value::Decimal(value) => value.to_string(),
            Value::Float(value) => format!("the float {value}"),
            Value::Timestamp(_) => "a timestamp".to_owned(),
            Value::Str(_) => "a string".to_owned(),
            Value::Bytes(_) => "bytes".to_owned(),
            Value::Json(text) => {
                nested::check(text).map_or_else(|error| format!("bad JSON ({error})"), |()| "JSON".to_owned())
            }
        };
        BuildError::Misfit { field: self.schema.fields()[field.index()].clone(), value }
    }

    #[cold]
    fn missing(&self) -> BuildError {
        let lacking = self.schema.iter().find(|&(id, field)| !field.optional && !self.has(id));
        BuildError::Missing(lacking.expect("fewer required fields were given than exist").1.clone())
    }
}
