//! The kinds of value that the type check tells apart.

use crate::FieldType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    /// An integer or a decimal.
    Exact,
    Float,
    Timestamp,
    String,
    Bytes,
    /// A literal string, which may spell a timestamp.
    Quoted,
    /// A parameter's text, which may spell anything.
    Untyped,
    Null,
    /// A part of a `json` field, which is read as what it meets.
    Json,
}

impl Kind {
    pub fn of(field: FieldType) -> Self {
        match field {
            FieldType::Bool => Self::Bool,
            FieldType::F64 => Self::Float,
            FieldType::Timestamp => Self::Timestamp,
            FieldType::String => Self::String,
            FieldType::Bytes => Self::Bytes,
            _ => Self::Exact,
        }
    }

    /// The kind as which two values are compared, if they can be.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Bytes, _) | (_, Self::Bytes) => None,
            (Self::Json, kind) | (kind, Self::Json) => match kind {
                Self::Exact | Self::Float => Some(Self::Float),
                Self::Quoted | Self::Untyped => Some(Self::String),
                Self::Null => Some(Self::Json),
                Self::Timestamp => None,
                kind => Some(kind),
            },
            (Self::Null | Self::Untyped, kind) | (kind, Self::Null | Self::Untyped) => Some(kind),
            (Self::Exact, Self::Float) | (Self::Float, Self::Exact) => Some(Self::Float),
            (Self::Quoted, kind @ (Self::String | Self::Timestamp))
            | (kind @ (Self::String | Self::Timestamp), Self::Quoted) => Some(kind),
            _ => (self == other).then_some(self),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "a bool",
            Self::Exact | Self::Float => "a number",
            Self::Timestamp => "a timestamp",
            Self::String | Self::Quoted | Self::Untyped => "a string",
            Self::Bytes => "bytes",
            Self::Null => "NULL",
            Self::Json => "a JSON value",
        }
    }

    /// How to write a value of this kind.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Bool => "a bool compares with TRUE or FALSE",
            Self::Exact | Self::Float => "a number compares with a number, written without quotes",
            Self::Timestamp => "write a timestamp as '2024-05-17' or '2024-05-17T09:30:00Z'",
            Self::Bytes => "bytes are opaque: only IS NULL and IS NOT NULL apply",
            Self::Json => "a JSON value compares with a number, a string, TRUE or FALSE",
            _ => "a string compares with a string, written in 'single quotes'",
        }
    }
}
