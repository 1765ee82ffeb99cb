//! What a subscription receives, in forms that outlast the receive buffer.

use std::sync::Arc;

use pyo3::prelude::*;
use tamis_client::{Event, Field, FieldType, Position, Schema, Value};
use tamis_paid::Unopened;
use tamis_wire::message::history::nanos;

use crate::error::snake_case;

/// A copy of an event.
pub struct Kept {
    pub schema: Arc<Schema>,
    pub bytes: Vec<u8>,
}

impl Kept {
    pub fn new(schema: &Arc<Schema>, event: Event<'_>) -> Self {
        Self { schema: schema.clone(), bytes: event.as_bytes().to_vec() }
    }

    pub fn event(&self) -> Event<'_> {
        Event::trusted(&self.schema, &self.bytes)
    }
}

/// A copy of an event's position.
pub struct Place {
    origin: String,
    source: Option<String>,
    stream: String,
    number: u64,
    time_ns: i64,
}

impl Place {
    pub fn new(position: Position<'_>) -> Box<Self> {
        Box::new(Self {
            origin: position.origin().to_owned(),
            source: position.source().map(str::to_owned),
            stream: position.stream().to_string(),
            number: position.number(),
            time_ns: nanos(position.time()).try_into().unwrap_or(i64::MAX),
        })
    }
}

/// What is added to an event's own fields, under the names that `tamis sub` uses.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub type_name: bool,
    pub position: bool,
}

impl Extras {
    const FIELDS: [(&str, FieldType); 6] = [
        ("_type", FieldType::String),
        ("_origin", FieldType::String),
        ("_source", FieldType::String),
        ("_stream", FieldType::String),
        ("_number", FieldType::U64),
        ("_time", FieldType::Timestamp),
    ];

    #[inline]
    pub fn is_empty(self) -> bool {
        !self.type_name && !self.position
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.chosen(Self::FIELDS).map(|(name, _)| name)
    }

    pub fn fields(self) -> impl Iterator<Item = Field> {
        self.chosen(Self::FIELDS).map(|(name, kind)| Field::optional(name, kind))
    }

    pub fn values<'a>(
        self,
        schema: &'a Schema,
        place: Option<&'a Place>,
    ) -> impl Iterator<Item = Option<Value<'a>>> {
        self.chosen([
            Some(Value::Str(schema.name())),
            place.map(|place| Value::Str(&place.origin)),
            place.and_then(|place| place.source.as_deref()).map(Value::Str),
            place.map(|place| Value::Str(&place.stream)),
            place.map(|place| Value::UInt(place.number)),
            place.map(|place| Value::Timestamp(place.time_ns)),
        ])
    }

    fn chosen<T>(self, all: [T; 6]) -> impl Iterator<Item = T> {
        let end = if self.position { all.len() } else { 1 };
        all.into_iter().take(end).skip(usize::from(!self.type_name))
    }
}

/// A notice that events were lost.
#[pyclass(frozen, module = "tamis")]
pub struct Gap {
    /// Why, such as "queue_full" or "reconnect".
    #[pyo3(get)]
    reason: String,
    /// How many, where that is known.
    #[pyo3(get)]
    count: Option<u64>,
    /// Their type, unless they could be of any.
    #[pyo3(get)]
    type_name: Option<String>,
    text: String,
}

#[pymethods]
impl Gap {
    fn __str__(&self) -> &str {
        &self.text
    }

    fn __repr__(&self) -> String {
        format!("<Gap: {}>", self.text)
    }
}

impl Gap {
    pub fn lost(gap: tamis_client::Gap) -> Box<Self> {
        let text = gap.to_string();
        Box::new(Self { reason: snake_case(gap.reason), count: gap.count, type_name: gap.type_name, text })
    }

    pub fn unopened(type_name: &str, cause: &Unopened) -> Box<Self> {
        let text = format!("an event of `{type_name}` could not be opened: {cause}");
        Box::new(Self { reason: "unopened".into(), count: Some(1), type_name: Some(type_name.into()), text })
    }
}

/// A view's marker: it has had all values so far.
#[pyclass(frozen, module = "tamis._native")]
pub struct Current;
