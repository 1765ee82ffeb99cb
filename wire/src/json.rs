//! Internal. Events from and to JSON objects, with every number kept exact.

pub mod nested;

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::filter::error::excerpt;
use crate::text::{self, Plain};
use crate::{BuildError, Event, EventBuilder, FieldId, FieldType, Value};

/// The member that says of a key that it has left a view.
pub const LEFT: &str = "_left";
/// The members by which a row deletes its key. With the second, what a view prints can be published again.
pub const DELETES: [&str; 2] = ["_delete", LEFT];

/// How deep objects may nest. Each level is scanned once more.
const MAX_NESTING: usize = 32;

/// Why JSON text is not an event.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum JsonError {
    #[error("bad JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("JSON objects nest more than {MAX_NESTING} deep")]
    Nesting,
    #[error(transparent)]
    Build(#[from] BuildError),
}

/// What one member of an object holds. Numbers, arrays and objects are as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Member<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(&'a str),
    Array(&'a str),
    /// Only one that is taken whole.
    Object(&'a str),
}

impl<'a> Member<'a> {
    /// The text that [`text::parse`] takes; none for `null`.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Null => None,
            Self::Bool(flag) => Some(if flag { "true" } else { "false" }),
            Self::Number(text) | Self::String(text) | Self::Array(text) | Self::Object(text) => Some(text),
        }
    }
}

/// Appends an event as one object: `before`, every field by name, then `after`. The extra members
/// are pairs of a name and JSON text.
pub fn write_event(event: &Event<'_>, before: &[(&str, &str)], after: &[(&str, &str)], out: &mut Vec<u8>) {
    write_fields(event, event.schema().iter().map(|(id, _)| id), [before, after], out);
}

/// The same with only the fields of its key.
pub fn write_key(event: &Event<'_>, before: &[(&str, &str)], after: &[(&str, &str)], out: &mut Vec<u8>) {
    write_fields(event, event.schema().key().iter().copied(), [before, after], out);
}

fn write_fields(
    event: &Event<'_>,
    fields: impl Iterator<Item = FieldId>,
    [before, after]: [&[(&str, &str)]; 2],
    out: &mut Vec<u8>,
) {
    out.push(b'{');
    let start = out.len();
    let name = |name: &str, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b',');
        }
        write_value(Some(Value::Str(name)), out);
        out.push(b':');
    };
    let extras = |members: &[(&str, &str)], out: &mut Vec<u8>| {
        for (extra, json) in members {
            name(extra, out);
            out.extend_from_slice(json.as_bytes());
        }
    };
    extras(before, out);
    for id in fields {
        name(&event.schema().fields()[id.index()].name, out);
        write_value(event.get(id), out);
    }
    extras(after, out);
    out.push(b'}');
}

/// Appends one value. NaN is absent, and so `null`; the infinities, which JSON lacks, are strings.
pub fn write_value(value: Option<Value<'_>>, out: &mut Vec<u8>) {
    let written = match value {
        None => out.write_all(b"null"),
        Some(Value::Float(f64::INFINITY)) => out.write_all(b"\"Infinity\""),
        Some(Value::Float(f64::NEG_INFINITY)) => out.write_all(b"\"-Infinity\""),
        Some(Value::Float(float)) => serde_json::to_writer(out, &float).map_err(io::Error::from),
        Some(Value::Int(integer)) => serde_json::to_writer(out, &integer).map_err(io::Error::from),
        Some(Value::UInt(integer)) => serde_json::to_writer(out, &integer).map_err(io::Error::from),
        Some(Value::Str(text)) => serde_json::to_writer(out, text).map_err(io::Error::from),
        // Inside a JSON string a line's end is escaped, so these are between tokens.
        Some(Value::Json(json)) => {
            json.split(['\n', '\r']).try_for_each(|line| out.write_all(line.as_bytes()))
        }
        Some(value @ (Value::Bool(_) | Value::Decimal(_))) => write!(out, "{}", Plain(value)),
        Some(value @ (Value::Timestamp(_) | Value::Bytes(_))) => write!(out, "\"{}\"", Plain(value)),
    };
    written.expect("a Vec takes every write");
}

/// Builds the event that one object spells. A member that is no field is refused, unless it is
/// `null` or one of the extras that Tamis itself prints.
pub fn read_event<'b>(json: &str, builder: &'b mut EventBuilder) -> Result<Event<'b>, JsonError> {
    fill(json, builder, &mut |_, _| false)?;
    Ok(builder.finish()?)
}

/// The same for an object that may delete its key instead. Returns whether it does, too.
pub fn read_change<'b>(json: &str, builder: &'b mut EventBuilder) -> Result<(Event<'b>, bool), JsonError> {
    let mut is_delete = false;
    fill(json, builder, &mut |name, member| {
        let is_flag = DELETES.contains(&name) && matches!(member, Member::Bool(_));
        is_delete |= is_flag && member == Member::Bool(true);
        is_flag
    })?;
    Ok((if is_delete { builder.finish_key()? } else { builder.finish()? }, is_delete))
}

/// `takes` is offered each member that is no field.
fn fill(
    json: &str,
    builder: &mut EventBuilder,
    takes: &mut dyn FnMut(&str, Member<'_>) -> bool,
) -> Result<(), JsonError> {
    builder.clear();
    let (schema, mut inexact) = (builder.schema().clone(), vec![]);
    let is_json = |id: FieldId| schema.fields()[id.index()].kind == FieldType::Json;
    for_each_member(json, &|name| schema.find(name).is_some_and(is_json), &mut |name, member| {
        let Some(text) = member.text() else { return Ok(()) };
        let unknown = |name: &str| BuildError::UnknownField {
            type_name: schema.name().to_owned(),
            field: excerpt(name),
        };
        let Some(field) = schema.find(name) else {
            return (matches!(name, "_type" | "_matched") || takes(name, member))
                .then_some(())
                .ok_or_else(|| unknown(name));
        };
        // Two names that differ in their case are two fields, and the type has only one of them.
        if name != schema.fields()[field.index()].name {
            inexact.push((field, name.to_owned()));
        }
        if let Some((_, name)) = inexact.iter().find(|(id, _)| *id == field && builder.has(field)) {
            return Err(unknown(name));
        }
        match member {
            Member::String(text) if is_json(field) => builder.set(field, text).map(drop),
            Member::Array(json) | Member::Object(json) if is_json(field) => {
                text::set(builder, field, &minified(json))
            }
            _ => text::set(builder, field, text),
        }
    })
}

/// JSON without the space between its tokens, so that indentation does not change a value.
pub fn minified(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let is_kept = |&c: &char| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// What [`for_each_member`] calls.
pub type Visit<'a> = dyn FnMut(&str, Member<'_>) -> Result<(), BuildError> + 'a;

/// Visits an object's members in order. Those of an inner object get dotted names, unless its own name `is_whole`.
pub fn for_each_member(
    json: &str,
    is_whole: &dyn Fn(&str) -> bool,
    visit: &mut Visit<'_>,
) -> Result<(), JsonError> {
    walk(json, &mut String::new(), 0, is_whole, visit)
}

fn walk(
    json: &str,
    path: &mut String,
    nesting: usize,
    is_whole: &dyn Fn(&str) -> bool,
    visit: &mut Visit<'_>,
) -> Result<(), JsonError> {
    if nesting == MAX_NESTING {
        return Err(JsonError::Nesting);
    }
    let Object(members) = serde_json::from_str(json).map_err(JsonError::Syntax)?;
    let parent_len = path.len();
    for (Unescaped(name), value) in members {
        path.truncate(parent_len);
        path.push_str(&name);
        let value = value.get();
        match value.as_bytes().first() {
            Some(b'{') if is_whole(path) => visit(path, Member::Object(value))?,
            Some(b'{') => {
                path.push('.');
                walk(value, path, nesting + 1, is_whole, visit)?;
            }
            Some(b'"') => {
                let Unescaped(text) = serde_json::from_str(value).map_err(JsonError::Syntax)?;
                visit(path, Member::String(&text))?;
            }
            Some(b'[') => visit(path, Member::Array(value))?,
            Some(b'n') => visit(path, Member::Null)?,
            Some(b't' | b'f') => visit(path, Member::Bool(value == "true"))?,
            _ => visit(path, Member::Number(value))?,
        }
    }
    Ok(())
}

#[derive(Deserialize)]
pub(crate) struct Unescaped<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members in order, their values not yet read.
#[derive(Default)]
struct Object<'a>(Vec<(Unescaped<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
