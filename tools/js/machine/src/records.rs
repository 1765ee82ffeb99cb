//! Lays messages out for `src/records.ts`, which so need not know an event's layouts or a type's revisions.
//!
//! ```text
//! record:  u8 what | u8 has news | u8 has position | 1 spare | u32 type | u32 cells | 4 spare | u64 number | u64 time
//!          | u32 address and u32 length of its run | the u32 that ends the header of a frame of its type | 4 spare
//! cell:    u16 field | u8 tag | u8 scale | 4 spare | 8 bytes of value, or a u32 address and a u32 length
//! ```
//!
//! An event's run is the input after it, if JavaScript may go on to read events of the same type there by itself.
//!
//! A notice is JSON in the answer. So is an event's news: what JavaScript does not know yet of its type and its stream.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value as Json, json};
use tamis_session::{Left, Notice, Position, Ready, Session};
use tamis_wire::frame::{Kind, TypeId};
use tamis_wire::message::SubscriptionId;
use tamis_wire::{Event, FieldType, Schema, Value};

use crate::failure::{Failure, snake_case};

const EVENT: u8 = 0;
const LEFT: u8 = 1;
const NOTICE: u8 = 2;
const FAILURE: u8 = 3;
const HEAD_ROWS: usize = 3;

type Row = [u8; 16];

#[derive(Default)]
pub struct Records {
    rows: Vec<Row>,
    types: KnownTypes,
    stream: KnownStream,
    /// The record points into it.
    left: Option<Left>,
    is_matching: bool,
}

impl Records {
    /// Whether to tell which subscriptions each event matches.
    pub fn set_matching(&mut self, is_matching: bool) {
        self.is_matching = is_matching;
    }

    pub fn next(&mut self, session: &mut Session, answer: &mut Vec<u8>) -> Option<&[u8]> {
        self.rows.clear();
        self.rows.extend([[0; 16]; HEAD_ROWS]);
        let mut news = Json::Null;
        let what = self.lay_out(session, &mut news).unwrap_or_else(|failure| {
            news = json!(failure);
            Some(FAILURE)
        })?;
        let cells = (self.rows.len() - HEAD_ROWS) as u32;
        self.rows[0][0] = what;
        self.rows[0][8..12].copy_from_slice(&cells.to_le_bytes());
        if !news.is_null() {
            self.rows[0][1] = 1;
            *answer = news.to_string().into_bytes();
        }
        Some(self.rows.as_flattened())
    }

    fn lay_out(&mut self, session: &mut Session, news: &mut Json) -> Result<Option<u8>, Failure> {
        let notice = match session.poll_message()? {
            None => return Ok(None),
            Some(Ready::Notice(notice)) => *notice,
            Some(Ready::Event(place)) => {
                if !self.is_matching {
                    put_run(session.plain_input(), &mut self.rows);
                }
                let mut delivery = session.delivery(place)?;
                self.rows[2][8..12].copy_from_slice(&header_end(delivery.type_id()).to_le_bytes());
                put_event(self.types.number(delivery.schema(), news), delivery.event(), &mut self.rows);
                if let Some(position) = delivery.position() {
                    self.stream.tell(&position, news);
                    put_position(&position, &mut self.rows);
                }
                if self.is_matching {
                    news["matched"] = delivery.matched().iter().map(SubscriptionId::to_string).collect();
                }
                return Ok(Some(EVENT));
            }
        };
        *news = match notice {
            Notice::Left(left) => {
                let left = self.left.insert(left);
                put_event(self.types.number(left.schema(), news), left.event(), &mut self.rows);
                return Ok(Some(LEFT));
            }
            Notice::Gap(gap) => json!({
                "kind": "gap",
                "type": gap.type_name,
                "reason": snake_case(gap.reason),
                "count": gap.count.map(|count| count.to_string()),
                "message": gap.to_string(),
            }),
            Notice::Active(id) => json!({ "kind": "active", "id": id.to_string() }),
            Notice::Ended(id, refusal) => {
                json!({ "kind": "ended", "id": id.to_string(), "failure": Failure::refused(&refusal) })
            }
            Notice::Matched(id, name) => json!({ "kind": "matched", "id": id.to_string(), "type": name }),
            Notice::Level => json!({ "kind": "level" }),
            Notice::End => json!({ "kind": "end" }),
            Notice::Current => json!({ "kind": "current" }),
        };
        Ok(Some(NOTICE))
    }
}

fn span(bytes: &[u8]) -> u64 {
    bytes.as_ptr().expose_provenance() as u64 | (bytes.len() as u64) << 32
}

fn put_run(input: &[u8], rows: &mut [Row]) {
    rows[2][..8].copy_from_slice(&span(input).to_le_bytes());
}

fn header_end(type_id: TypeId) -> u32 {
    u32::from(Kind::EVENT.0) | type_id.0 << 8
}

fn put_event(type_number: u32, event: Event<'_>, rows: &mut Vec<Row>) {
    rows[0][4..8].copy_from_slice(&type_number.to_le_bytes());
    for (id, field) in event.schema().iter() {
        // An event from before its field was narrowed may hold more than the field does now.
        let is_narrow = matches!(field.kind, FieldType::I32 | FieldType::U32);
        let (tag, scale, word) = match event.get(id) {
            Some(Value::Bool(value)) => (0, 0, value.into()),
            Some(Value::Float(value)) => (1, 0, value.to_bits()),
            Some(Value::Int(value)) if is_narrow && value.unsigned_abs() < 1 << 53 => (2, 0, value as u64),
            Some(Value::UInt(value)) if is_narrow && value < 1 << 53 => (2, 0, value),
            Some(Value::Int(value) | Value::Timestamp(value)) => (3, 0, value.cast_unsigned()),
            Some(Value::UInt(value)) => (4, 0, value),
            Some(Value::Decimal(value)) => (5, value.scale, value.units.cast_unsigned()),
            Some(Value::Str(text) | Value::Json(text)) => (6, 0, span(text.as_bytes())),
            Some(Value::Bytes(bytes)) => (7, 0, span(bytes)),
            _ => continue,
        };
        let head = u128::from(id.0) | tag << 16 | u128::from(scale) << 24;
        rows.push((head | u128::from(word) << 64).to_le_bytes());
    }
}

fn put_position(position: &Position<'_>, rows: &mut [Row]) {
    let nanos = position.time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    rows[0][2] = 1;
    rows[1] = (u128::from(position.number()) | nanos << 64).to_le_bytes();
}

/// The definitions that JavaScript has been told of, with the numbers that it knows them by.
#[derive(Default)]
struct KnownTypes {
    last: Option<(Arc<Schema>, u32)>,
    by_name: HashMap<String, (Arc<Schema>, u32)>,
}

impl KnownTypes {
    #[inline]
    fn number(&mut self, schema: &Arc<Schema>, news: &mut Json) -> u32 {
        match &self.last {
            Some((last, number)) if Arc::ptr_eq(last, schema) => *number,
            _ => self.look_up(schema, news),
        }
    }

    fn look_up(&mut self, schema: &Arc<Schema>, news: &mut Json) -> u32 {
        let known = self.by_name.get(schema.name());
        let number = known.map_or(self.by_name.len() as u32, |(_, number)| *number);
        if !known.is_some_and(|(held, _)| Arc::ptr_eq(held, schema)) {
            let (name, is_revised) = (schema.name(), schema.revision() > 0);
            news["type"] = json!({ "name": name, "fields": schema.fields(), "isRevised": is_revised });
            self.by_name.insert(schema.name().to_owned(), (schema.clone(), number));
        }
        self.last = Some((schema.clone(), number));
        number
    }
}

/// The stream of the last event that had a position.
#[derive(Default)]
struct KnownStream {
    origin: String,
    name: String,
    scratch: String,
}

impl KnownStream {
    fn tell(&mut self, position: &Position<'_>, news: &mut Json) {
        self.scratch.clear();
        write!(self.scratch, "{}", position.stream()).ok();
        if self.scratch != self.name || position.origin() != self.origin {
            std::mem::swap(&mut self.name, &mut self.scratch);
            position.origin().clone_into(&mut self.origin);
            news["stream"] = json!({ "origin": self.origin, "name": self.name, "source": position.source() });
        }
    }
}
