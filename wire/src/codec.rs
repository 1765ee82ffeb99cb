//! Internal. The few encodings from which every control message is made.
//!
//! Integers are little-endian. A string or a list follows its `u32` count, an option follows a
//! byte that is 0 or 1, and a choice follows its one-byte tag.

use std::sync::Arc;

use crate::{Field, FieldId, FieldType, Schema};

/// Why bytes are not the message that they claim to be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} at byte {offset} of the frame's body")]
pub struct DecodeError {
    cause: String,
    offset: usize,
}

/// A cursor over untrusted bytes.
pub struct Reader<'a> {
    rest: &'a [u8],
    total: usize,
}

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, total: bytes.len() }
    }

    /// The next value.
    pub fn get<T: Codec>(&mut self) -> Result<T, DecodeError> {
        T::get(self)
    }

    /// The next `count` bytes.
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..count).ok_or_else(|| self.error("the message is cut short"))
    }

    /// The bytes that follow a `u32` count.
    pub fn counted(&mut self) -> Result<&'a [u8], DecodeError> {
        let count: u32 = self.get()?;
        self.take(count as usize)
    }

    /// Whether all has been read.
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// An error at the cursor.
    pub fn error(&self, cause: impl ToString) -> DecodeError {
        DecodeError { cause: cause.to_string(), offset: self.total - self.rest.len() }
    }
}

/// A value with an encoding, which is never empty.
pub trait Codec: Sized {
    /// Appends the encoding to `out`.
    fn put(&self, out: &mut Vec<u8>);
    /// Reads one value.
    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError>;
}

/// Appends `bytes` after their `u32` count.
pub fn put_counted(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u32).put(out);
    out.extend_from_slice(bytes);
}

/// Appends `items` after their `u32` count, as a `Vec` of them is read.
pub fn put_list<T: Codec>(items: &[T], out: &mut Vec<u8>) {
    (items.len() as u32).put(out);
    items.iter().for_each(|item| item.put(out));
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Codec for $number {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
                from.take(size_of::<Self>()).map(bytemuck::pod_read_unaligned).map(Self::from_le_bytes)
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, i64, i128, f64);

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match from.get()? {
            0_u8 => Ok(false),
            1 => Ok(true),
            other => Err(from.error(format_args!("a flag is {other}, not 0 or 1"))),
        }
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_counted(self.as_bytes(), out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        str::from_utf8(from.counted()?).map(str::to_owned).map_err(|_| from.error("a string is not UTF-8"))
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    /// Grows as items arrive, so that a false count reserves nothing.
    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        (0..from.get::<u32>()?).map(|_| from.get()).collect()
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get::<bool>()?.then(|| from.get()).transpose()
    }
}

impl<T: Codec> Codec for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get().map(Self::new)
    }
}

impl<T: Codec> Codec for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        from.get().map(Self::new)
    }
}

/// Encodes a struct as its listed fields in order; `0` lists a newtype's one field.
#[doc(hidden)]
#[macro_export]
macro_rules! codec_struct {
    ($name:ident { $($field:tt),* }) => {
        impl $crate::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::codec::Codec::put(&self.$field, out);)*
            }

            fn get(from: &mut $crate::codec::Reader<'_>) -> Result<Self, $crate::codec::DecodeError> {
                Ok(Self { $($field: from.get()?),* })
            }
        }
    };
}

/// Encodes an enum as a one-byte tag and then the variant's listed fields.
#[doc(hidden)]
#[macro_export]
macro_rules! codec_enum {
    ($name:ident { $($tag:literal => $variant:ident $({ $($field:ident),* })? $(($($item:ident),*))?),* $(,)? }) => {
        impl $crate::codec::Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),* })? $(($($item),*))? => {
                        out.push($tag);
                        $($($crate::codec::Codec::put($field, out);)*)?
                        $($($crate::codec::Codec::put($item, out);)*)?
                    }
                )*}
            }

            fn get(from: &mut $crate::codec::Reader<'_>) -> Result<Self, $crate::codec::DecodeError> {
                match from.get::<u8>()? {
                    $($tag => {
                        $($(let $field = from.get()?;)*)?
                        $($(let $item = from.get()?;)*)?
                        Ok(Self::$variant $({ $($field),* })? $(($($item),*))?)
                    })*
                    tag => Err(from.error(format_args!("{tag} is no tag of {}", stringify!($name)))),
                }
            }
        }
    };
}

codec_struct!(FieldId { 0 });
codec_struct!(Field { name, kind, optional });
codec_enum!(FieldType {
    1 => Bool, 2 => I32, 3 => I64, 4 => U32, 5 => U64, 6 => F64, 7 => Decimal(scale), 8 => Timestamp,
    9 => String, 10 => Bytes, 11 => Json,
});

/// Bytes after their count, which are copied as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl Codec for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        put_counted(&self.0, out);
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self(from.counted()?.to_vec()))
    }
}

/// A type ends every message that holds one. So its key can follow its columns, where release 1 ignores it, and then its
/// revisions. It is read [by its columns](Schema::by_columns).
impl Codec for Schema {
    fn put(&self, out: &mut Vec<u8>) {
        put_counted(self.name().as_bytes(), out);
        put_list(self.columns(), out);
        if !self.key().is_empty() || self.revision() > 0 {
            self.key_columns().put(out);
            self.expiry().put(out);
        }
        if self.revision() > 0 {
            put_list(self.revisions(), out);
        }
    }

    fn get(from: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (name, columns) = (from.get()?, from.get()?);
        let key = if from.is_empty() { (vec![], None) } else { (from.get()?, from.get()?) };
        let revisions = if from.is_empty() { vec![] } else { from.get()? };
        Self::assemble(name, columns, revisions, key).map_err(|error| from.error(error))
    }
}
