//! Types: a name and its fields. `change` compares and makes definitions, and `lineage` keeps their events readable.

mod change;
mod lineage;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::change::Growth;
use self::lineage::{Lineage, Revision};
use crate::layout::Layout;
use crate::{Decimal, text};

/// A field's position in its type, from 0. It never changes as the type grows, nor on one client as it is revised.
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
    /// Any JSON value, with lists and objects up to 32 deep. Filters reach into it.
    Json,
}

impl FieldType {
    const NAMES: [(Self, &'static str); 10] = [
        (Self::Bool, "bool"),
        (Self::I32, "i32"),
        (Self::I64, "i64"),
        (Self::U32, "u32"),
        (Self::U64, "u64"),
        (Self::F64, "f64"),
        (Self::Timestamp, "timestamp"),
        (Self::String, "string"),
        (Self::Bytes, "bytes"),
        (Self::Json, "json"),
    ];

    /// Whether values differ in length, and so lie after the event's slots.
    #[doc(hidden)]
    #[inline]
    pub fn is_variable(self) -> bool {
        matches!(self, Self::String | Self::Bytes | Self::Json)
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

    fn check(&self) -> Result<(), SchemaError> {
        if !(1..=Schema::MAX_NAME_BYTES).contains(&self.name.len()) || self.name.contains(char::is_control) {
            return Err(SchemaError::FieldName(excerpt(&self.name)));
        }
        if matches!(self.kind, FieldType::Decimal(scale) if scale > Decimal::MAX_SCALE) {
            return Err(SchemaError::UnknownFieldType(self.kind.to_string()));
        }
        Ok(())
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
         timestamp, string, bytes or json"
    )]
    UnknownFieldType(String),
    #[error(
        "type `{name}` is already declared differently: {difference}. A type can only gain optional \
         fields at its end; use another name or `tamis ctl types replace` for anything else"
    )]
    Conflict { name: String, difference: String },
    #[error("type `{name}` cannot have that key: {cause}")]
    Key { name: String, cause: String },
    #[error("type `{name}` cannot change so: {cause}")]
    Revision { name: String, cause: String },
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
    /// Ascending.
    key: Vec<FieldId>,
    expiry: Option<Duration>,
    /// There is one once it has been revised.
    lineage: Option<Arc<Lineage>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    name: String,
    fields: Vec<Field>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    key: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expire: Option<String>,
    /// With these, `fields` are its columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revisions: Vec<Revision>,
}

impl Schema {
    /// The most fields that a type may have.
    pub const MAX_FIELDS: usize = 1024;
    const MAX_NAME_BYTES: usize = 255;
    const MAX_KEY_FIELDS: usize = 16;
    const EXPIRIES: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_hours(24 * 36_500);

    /// Checks a definition.
    pub fn new(name: impl Into<String>, fields: Vec<Field>) -> Result<Self, SchemaError> {
        let name = name.into();
        Self::check_fields(&name, &fields)?;
        Ok(Self::unchecked(name, Layout::of(&fields), fields))
    }

    fn check_fields(name: &str, fields: &[Field]) -> Result<(), SchemaError> {
        Self::check_name(name)?;
        if fields.len() > Self::MAX_FIELDS {
            return Err(SchemaError::TooManyFields(fields.len()));
        }
        let mut names = HashSet::with_capacity(fields.len());
        fields.iter().try_for_each(|field| {
            field.check()?;
            names
                .insert(&field.name)
                .then_some(())
                .ok_or_else(|| SchemaError::DuplicateField(field.name.clone()))
        })
    }

    fn unchecked(name: String, layout: Layout, fields: Vec<Field>) -> Self {
        let mut by_name = HashMap::with_capacity(fields.len());
        let mut by_lowercase_name = HashMap::with_capacity(fields.len());
        for (id, field) in (0..).map(FieldId).zip(&fields) {
            by_lowercase_name
                .entry(field.name.to_lowercase())
                .and_modify(|id| *id = None)
                .or_insert(Some(id));
            by_name.insert(field.name.clone(), id);
        }
        Self { layout, name, fields, by_name, by_lowercase_name, key: vec![], expiry: None, lineage: None }
    }

    /// The same type with a key. Routers keep the newest event for each value of these fields, until it has gone
    /// without an update for `expiry`, if that is given. An expiry counts in whole milliseconds.
    ///
    /// ```
    /// use tamis_wire::{Field, FieldId, FieldType, Schema};
    ///
    /// let fields = vec![Field::required("lat", FieldType::F64), Field::required("mmsi", FieldType::U32)];
    /// assert_eq!(Schema::new("ship", fields)?.with_key(["mmsi"], None)?.key(), [FieldId(1)]);
    /// # Ok::<(), tamis_wire::SchemaError>(())
    /// ```
    pub fn with_key(
        self,
        fields: impl IntoIterator<Item = impl AsRef<str>>,
        expiry: Option<Duration>,
    ) -> Result<Self, SchemaError> {
        let find = |name: &str| {
            self.find(name).ok_or_else(|| {
                let nearest = nearest(name, self.fields.iter().map(|field| &field.name[..]));
                let hint = nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                self.bad_key(format!("it has no field `{}`{hint}", excerpt(name)))
            })
        };
        let key = fields.into_iter().map(|name| find(name.as_ref())).collect::<Result<_, _>>()?;
        self.with_key_ids(key, expiry)
    }

    pub(crate) fn with_key_ids(
        self,
        mut key: Vec<FieldId>,
        expiry: Option<Duration>,
    ) -> Result<Self, SchemaError> {
        key.sort_unstable();
        key.dedup();
        let cause = match expiry {
            _ if key.last().is_some_and(|last| last.index() >= self.fields.len()) => "it lacks a field of it",
            _ if key.len() > Self::MAX_KEY_FIELDS => "a key has at most 16 fields",
            _ if key.iter().any(|id| self.fields[id.index()].kind == FieldType::Json) => {
                "a key has no `json` field"
            }
            _ if key.iter().any(|&id| self.is_retired(id) || self.layout.inherits(id)) => {
                "a field of it has been dropped, or has had another type"
            }
            Some(_) if key.is_empty() => "only a type with a key can expire, so name its fields too",
            Some(expiry) if !Self::EXPIRIES.contains(&expiry) => "an expiry is from 1ms to 36500d",
            _ => {
                let expiry = expiry.map(|expiry| Duration::from_millis(expiry.as_millis() as u64));
                return Ok(Self { key, expiry, ..self });
            }
        };
        Err(self.bad_key(cause.to_owned()))
    }

    /// The fields of its key, ascending. There are none if it has no key.
    #[inline]
    pub fn key(&self) -> &[FieldId] {
        &self.key
    }

    /// For how long a key lasts without an update, unless that is for ever.
    pub fn expiry(&self) -> Option<Duration> {
        self.expiry
    }

    /// The names of its key's fields.
    #[doc(hidden)]
    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|id| &self.fields[id.index()].name[..]).collect()
    }

    fn bad_key(&self, cause: String) -> SchemaError {
        SchemaError::Key { name: self.name.clone(), cause }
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
        self.exact(name).or_else(|| *self.by_lowercase_name.get(&name.to_lowercase())?)
    }

    /// The field with exactly this name.
    #[doc(hidden)]
    pub fn exact(&self, name: &str) -> Option<FieldId> {
        // So few names are compared sooner than one is hashed.
        if self.fields.len() <= 16 {
            return self.iter().find(|(_, field)| field.name == name).map(|(id, _)| id);
        }
        self.by_name.get(name).copied()
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.columns(), self.revisions()) == (&other.name, other.columns(), other.revisions())
            && (self.key_columns(), self.expiry) == (other.key_columns(), other.expiry)
    }
}

impl Eq for Schema {}

impl TryFrom<Definition> for Schema {
    type Error = SchemaError;

    fn try_from(definition: Definition) -> Result<Self, SchemaError> {
        let schema =
            Self::assemble(definition.name, definition.fields, definition.revisions, (vec![], None))?;
        let schema = Arc::unwrap_or_clone(Arc::new(schema).by_fields(None));
        let expiry = definition.expire.as_deref().map(text::parse_duration).transpose();
        let expiry = expiry.map_err(|cause| schema.bad_key(format!("`expire`: {cause}")))?;
        schema.with_key(definition.key, expiry)
    }
}

impl From<Schema> for Definition {
    fn from(schema: Schema) -> Self {
        let key = schema.key_names().into_iter().map(str::to_owned).collect();
        let (fields, revisions) = (schema.columns().to_vec(), schema.revisions().to_vec());
        Self { name: schema.name, fields, key, expire: schema.expiry.map(text::duration), revisions }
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
