//! The values of a filter's named parameters.

use crate::codec::{Codec, DecodeError, Reader, put_list};
use crate::{Decimal, codec_enum, codec_struct};

/// A name that no filter can give a parameter.
const LATE_FIELDS: &str = "";

/// One value of a parameter. It means what the same value means as a literal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Param {
    /// `NULL`.
    Null,
    /// `TRUE` or `FALSE`.
    Bool(bool),
    /// An integer.
    Int(i128),
    /// An exact number.
    Decimal(Decimal),
    /// A float.
    Float(f64),
    /// Nanoseconds since 1970-01-01 UTC.
    Timestamp(i64),
    /// A string.
    Text(String),
    /// Text that is read as whatever it is compared with, for values from a command line or a URL.
    Untyped(String),
}

codec_struct!(Decimal { units, scale });
codec_enum!(Param {
    0 => Null, 1 => Bool(value), 2 => Int(value), 3 => Decimal(value), 4 => Float(value),
    5 => Timestamp(nanos), 6 => Text(text), 7 => Untyped(text),
});

macro_rules! param_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Param {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

param_from!(
    bool => Bool, i32 => Int, i64 => Int, u32 => Int, u64 => Int, f64 => Float, Decimal => Decimal,
    &str => Text, String => Text
);

#[derive(Clone, Debug, PartialEq)]
struct Binding {
    name: String,
    values: Vec<Param>,
}

codec_struct!(Binding { name, values });

/// Values for a filter's `:names`: one each, or any number for `IN :name`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(Vec<Binding>);

impl Params {
    /// No parameters.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Gives `:name` one value.
    #[must_use]
    pub fn with(self, name: impl Into<String>, value: impl Into<Param>) -> Self {
        self.with_list(name, [value])
    }

    /// Gives `:name` a list of values.
    #[must_use]
    pub fn with_list(
        mut self,
        name: impl Into<String>,
        values: impl IntoIterator<Item: Into<Param>>,
    ) -> Self {
        let binding = Binding { name: name.into(), values: values.into_iter().map(Into::into).collect() };
        match self.position(&binding.name) {
            Ok(at) => self.0[at] = binding,
            Err(at) => self.0.insert(at, binding),
        }
        self
    }

    /// Lets the filter name fields that its type lacks. Each counts as absent until the type gains it.
    #[must_use]
    pub fn with_late_fields(self) -> Self {
        self.with(LATE_FIELDS, true)
    }

    /// Whether they [do that](Self::with_late_fields).
    #[doc(hidden)]
    pub fn has_late_fields(&self) -> bool {
        self.get(LATE_FIELDS) == Some(&[Param::Bool(true)])
    }

    /// The values of `:name`.
    pub fn get(&self, name: &str) -> Option<&[Param]> {
        self.position(name).ok().map(|at| &self.0[at].values[..])
    }

    /// Every name with its values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Param])> {
        self.0
            .iter()
            .filter(|binding| binding.name != LATE_FIELDS)
            .map(|binding| (&binding.name[..], &binding.values[..]))
    }

    /// These parameters, with the values of `newer` where both have a name.
    #[doc(hidden)]
    #[must_use]
    pub fn overlaid(self, newer: Self) -> Self {
        Self::sorted(newer.0.into_iter().chain(self.0).collect())
    }

    /// Keeps the first binding of each name.
    fn sorted(mut bindings: Vec<Binding>) -> Self {
        bindings.sort_by(|a, b| a.name.cmp(&b.name));
        bindings.dedup_by(|later, first| later.name == first.name);
        Self(bindings)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|binding| binding.name.as_str().cmp(name))
    }
}

impl Codec for Params {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(&self.0, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get().map(Self::sorted)
    }
}
