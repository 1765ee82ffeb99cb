//! Values as C has them.

use std::ffi::c_char;

use tamis_client::{Decimal, Value};

use crate::error::{Failure, Outcome};
use crate::pointer::{array, utf8};

/// Bytes that belong to somebody else. They do not end in a zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text {
    /// The first byte. The library never gives null, and takes it only with a size of 0.
    pub data: *const c_char,
    /// How many there are.
    pub size: usize,
}

impl Text {
    #[inline(always)]
    pub fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        // An empty slice's address may be dangling, which C's string functions do not allow.
        let data = if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() };
        Self { data, size: bytes.len() }
    }
}

/// What a value is. Later releases may add kinds.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Kind {
    /// No value. As a parameter it is NULL.
    Absent = 0,
    /// A `bool`, in `as.boolean`.
    Bool = 1,
    /// An `i32` or `i64`, in `as.i64`.
    Int = 2,
    /// A `u32` or `u64`, in `as.u64`.
    Uint = 3,
    /// An `f64`, in `as.f64`.
    Float = 4,
    /// A `decimal`: `as.i64` has its digits, and `scale` of them follow the point.
    Decimal = 5,
    /// Nanoseconds since 1970-01-01 UTC, in `as.i64`.
    Timestamp = 6,
    /// UTF-8, in `as.text`.
    String = 7,
    /// Any bytes, in `as.text`.
    Bytes = 8,
    /// The text of a JSON value, in `as.text`.
    Json = 9,
}

/// What a value holds. Its kind says in which member.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Content {
    pub boolean: bool,
    pub i64: i64,
    pub u64: u64,
    pub f64: f64,
    pub text: Text,
}

/// The value of a field or a parameter. `tamis_int`, `tamis_string` and their like make one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CValue {
    /// A `tamis_kind`.
    pub kind: u32,
    /// For a decimal, how many digits follow the point.
    pub scale: u32,
    /// The content.
    pub r#as: Content,
}

impl CValue {
    #[inline(always)]
    pub fn of(value: Option<Value<'_>>) -> Self {
        let plain = |kind: Kind, content| Self { kind: kind as u32, scale: 0, r#as: content };
        match value {
            Some(Value::Bool(boolean)) => plain(Kind::Bool, Content { boolean }),
            Some(Value::Int(i64)) => plain(Kind::Int, Content { i64 }),
            Some(Value::UInt(u64)) => plain(Kind::Uint, Content { u64 }),
            Some(Value::Float(f64)) => plain(Kind::Float, Content { f64 }),
            Some(Value::Decimal(Decimal { units, scale })) => {
                Self { scale: scale.into(), ..plain(Kind::Decimal, Content { i64: units }) }
            }
            Some(Value::Timestamp(i64)) => plain(Kind::Timestamp, Content { i64 }),
            Some(Value::Str(text)) => plain(Kind::String, Content { text: Text::of(text) }),
            Some(Value::Bytes(bytes)) => plain(Kind::Bytes, Content { text: Text::of(bytes) }),
            Some(Value::Json(text)) => plain(Kind::Json, Content { text: Text::of(text) }),
            _ => plain(Kind::Absent, Content { text: Text::of("") }),
        }
    }

    /// Gives the value to `take`, unless it is absent. Each kind has its own call, so that `take` is compiled for it.
    ///
    /// # Safety
    /// The member that `kind` names is initialised, and a text points to as many bytes as it says.
    #[inline(always)]
    pub unsafe fn give(&self, name: &str, take: &mut impl Taker) -> Outcome {
        const ABSENT: u32 = Kind::Absent as u32;
        const BOOL: u32 = Kind::Bool as u32;
        const INT: u32 = Kind::Int as u32;
        const UINT: u32 = Kind::Uint as u32;
        const FLOAT: u32 = Kind::Float as u32;
        const DECIMAL: u32 = Kind::Decimal as u32;
        const TIMESTAMP: u32 = Kind::Timestamp as u32;
        const STRING: u32 = Kind::String as u32;
        const BYTES: u32 = Kind::Bytes as u32;
        const JSON: u32 = Kind::Json as u32;

        let content = &self.r#as;
        // SAFETY: each arm reads only the member that its kind names, which the caller vouches for. A `bool` is read
        // as a byte, so any bits will do.
        unsafe {
            let bytes = || array(content.text.data.cast::<u8>(), content.text.size, name);
            match self.kind {
                ABSENT => Ok(()),
                BOOL => take.take(*std::ptr::from_ref(content).cast::<u8>() != 0),
                INT => take.take(content.i64),
                UINT => take.take(content.u64),
                FLOAT => take.take(content.f64),
                DECIMAL if self.scale <= Decimal::MAX_SCALE.into() => {
                    take.take(Decimal::new(content.i64, self.scale as u8))
                }
                DECIMAL => Err(Failure::misuse(format_args!("`{name}` has a scale above 18"))),
                TIMESTAMP => take.take(Value::Timestamp(content.i64)),
                STRING => take.take(utf8(bytes()?, name)?),
                BYTES => take.take(bytes()?),
                JSON => take.take(Value::Json(utf8(bytes()?, name)?)),
                kind => Err(Failure::misuse(format_args!("`{name}` has the unknown kind {kind}"))),
            }
        }
    }
}

/// Takes a checked value. Unlike a closure, it is compiled for each type of value.
pub trait Taker {
    fn take<'v>(&mut self, value: impl Into<Value<'v>>) -> Outcome;
}
