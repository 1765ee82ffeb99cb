//! Types: a name and its fields, and the one way in which they may change.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Decimal;
use crate::layout::Layout;

/// A field's position in its type, from 0. It never changes as the type grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldId(pub u16);

impl FieldId {
    /// The position as an index into [`Schema::fields`].
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum FieldType {
    /// True or false.
    Bool,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// An IEEE 754 double. Filters treat NaN as absent.
    F64,
    /// An exact number with this many digits after the point, held as a scaled `i64`.
    Decimal(u8),
    /// Nanoseconds since 1970-01-01 UTC.
    Timestamp,
    /// UTF-8 text.
    String,
    /// Opaque bytes.
    Bytes,
}

impl FieldType {
    const NAMES: [(Self, &'static str); 9] = [
        (Self::Bool, "bool"),
        (Self::I32, "i32"),
        (Self::I64, "i64"),
        (Self::U32, "u32"),
        (Self::U64, "u64"),
        (Self::F64, "f64"),
        (Self::Timestamp, "timestamp"),
        (Self::String, "string"),
        (Self::Bytes, "bytes"),
    ];

    /// Whether values differ in length, and so lie after the event's slots.
    #[doc(hidden)]
    #[inline]
    pub fn is_variable(self) -> bool {
        matches!(self, Self::String | Self::Bytes)
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(scale) => write!(f, "decimal({scale})"),
            _ => f.write_str(Self::NAMES.iter().find(|(kind, _)| kind == self).map_or("", |(_, name)| name)),
        }
    }
}

impl FromStr for FieldType {
    type Err = SchemaError;

    fn from_str(text: &str) -> Result<Self, SchemaError> {
        let word = text.trim().to_ascii_lowercase();
        let decimal = || {
            let scale = word.strip_prefix("decimal")?.trim().strip_prefix('(')?.strip_suffix(')')?;
            scale.trim().parse().ok().filter(|&scale| scale <= Decimal::MAX_SCALE).map(Self::Decimal)
        };
        let named = Self::NAMES.iter().find(|(_, name)| *name == word).map(|&(kind, _)| kind);
        named.or_else(decimal).ok_or_else(|| SchemaError::UnknownFieldType(text.to_owned()))
    }
}

impl TryFrom<String> for FieldType {
    type Error = SchemaError;

    fn try_from(text: String) -> Result<Self, SchemaError> {
        text.parse()
    }
}

impl From<FieldType> for String {
    fn from(kind: FieldType) -> Self {
        kind.to_string()
    }
}

/// One named part of a type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Field {
    /// The name that filters use.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub kind: FieldType,
    /// Whether an event may leave it out.
    #[serde(default)]
    pub optional: bool,
}

impl Field {
    /// A field that every event has.
    pub fn required(name: impl Into<String>, kind: FieldType) -> Self {
        Self { name: name.into(), kind, optional: false }
    }

    /// A field that an event may leave out.
    pub fn optional(name: impl Into<String>, kind: FieldType) -> Self {
        Self { name: name.into(), kind, optional: true }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({}{})", self.name, if self.optional { "optional " } else { "" }, self.kind)
    }
}

/// Why a definition is not a type, or not this type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SchemaError {
    #[error("{0:?} cannot name a type: use 1 to 255 bytes of letters, digits, `_`, `-` and `.`")]
    TypeName(String),
    #[error("{0:?} cannot name a field: use 1 to 255 bytes without control characters")]
    FieldName(String),
    #[error("two fields are named `{0}`: rename one")]
    DuplicateField(String),
    #[error("a type has at most {max} fields, and this one has {0}", max = Schema::MAX_FIELDS)]
    TooManyFields(usize),
    #[error(
        "{0:?} is not a field type: use bool, i32, i64, u32, u64, f64, decimal(0) to decimal(18), \
         timestamp, string or bytes"
    )]
    UnknownFieldType(String),
    #[error(
        "type `{name}` is already declared differently: {difference}. A type can only gain optional \
         fields at its end; use another name for anything else"
    )]
    Conflict { name: String, difference: String },
}

/// How an offered definition stands to the one that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// It is the same, or an earlier stage of it.
    Known,
    /// It appends optional fields.
    Grown,
}

/// A type of event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Definition", into = "Definition")]
pub struct Schema {
    name: String,
    fields: Vec<Field>,
    by_name: HashMap<String, FieldId>,
    /// None where two fields differ only in case.
    by_lowercase_name: HashMap<String, Option<FieldId>>,
    pub(crate) layout: Layout,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    name: String,
    fields: Vec<Field>,
}

impl Schema {
    /// The most fields that a type may have.
    pub const MAX_FIELDS: usize = 1024;
    const MAX_NAME_BYTES: usize = 255;

    /// Checks a definition.
    pub fn new(name: impl Into<String>, fields: Vec<Field>) -> Result<Self, SchemaError> {
        let name = name.into();
        Self::check_name(&name)?;
        if fields.len() > Self::MAX_FIELDS {
            return Err(SchemaError::TooManyFields(fields.len()));
        }
        let mut by_name = HashMap::with_capacity(fields.len());
        let mut by_lowercase_name = HashMap::with_capacity(fields.len());
        for (id, field) in (0..).map(FieldId).zip(&fields) {
            by_lowercase_name
                .entry(field.name.to_lowercase())
                .and_modify(|id| *id = None)
                .or_insert(Some(id));
            if !(1..=Self::MAX_NAME_BYTES).contains(&field.name.len())
                || field.name.contains(char::is_control)
            {
                return Err(SchemaError::FieldName(excerpt(&field.name)));
            }
            if matches!(field.kind, FieldType::Decimal(scale) if scale > Decimal::MAX_SCALE) {
                return Err(SchemaError::UnknownFieldType(field.kind.to_string()));
            }
            if by_name.insert(field.name.clone(), id).is_some() {
                return Err(SchemaError::DuplicateField(field.name.clone()));
            }
        }
        Ok(Self { layout: Layout::of(&fields), name, fields, by_name, by_lowercase_name })
    }

    /// Checks that `name` could name a type.
    #[doc(hidden)]
    pub fn check_name(name: &str) -> Result<(), SchemaError> {
        let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
        if (1..=Self::MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) {
            Ok(())
        } else {
            Err(SchemaError::TypeName(excerpt(name)))
        }
    }

    /// The type's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The fields, in [`FieldId`] order.
    #[inline]
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Every field with its id.
    pub fn iter(&self) -> impl Iterator<Item = (FieldId, &Field)> {
        (0..).map(FieldId).zip(&self.fields)
    }

    /// The field with exactly this name, or else the only one that has it in another case.
    pub fn find(&self, name: &str) -> Option<FieldId> {
        self.by_name.get(name).copied().or_else(|| *self.by_lowercase_name.get(&name.to_lowercase())?)
    }

    /// Compares another definition of this type with this one.
    #[doc(hidden)]
    pub fn reconcile(&self, offered: &Self) -> Result<Growth, SchemaError> {
        let conflict = |difference| Err(SchemaError::Conflict { name: self.name.clone(), difference });
        for (place, (held, new)) in (1..).zip(self.fields.iter().zip(&offered.fields)) {
            if held != new {
                return conflict(format!("field {place} is {held}, not {new}"));
            }
        }
        let shared = self.fields.len().min(offered.fields.len());
        if let Some(field) = self.fields[shared..].iter().find(|field| !field.optional) {
            return conflict(format!("it also has {field}"));
        }
        if let Some(field) = offered.fields[shared..].iter().find(|field| !field.optional) {
            return conflict(format!("the added field {field} is not optional"));
        }
        Ok(if offered.fields.len() > shared { Growth::Grown } else { Growth::Known })
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.fields == other.fields
    }
}

impl Eq for Schema {}

impl TryFrom<Definition> for Schema {
    type Error = SchemaError;

    fn try_from(definition: Definition) -> Result<Self, SchemaError> {
        Self::new(definition.name, definition.fields)
    }
}

impl From<Schema> for Definition {
    fn from(schema: Schema) -> Self {
        Self { name: schema.name, fields: schema.fields }
    }
}

/// Enough of a refused name to recognize it by.
fn excerpt(name: &str) -> String {
    name.chars().take(80).collect()
}

/// The name that a mistyped `word` most likely meant.
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = excerpt(word).to_lowercase();
    let scored = names.into_iter().map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    scored.filter(|&(score, _)| score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
