//! Turns a table of a feed's messages into types, and into code that writes their events.
//!
//! The code stores straight into the fixed layout of `docs/protocol.md`. Every offset is a constant
//! once the columns are inlined, which leaves a load, a swap and a store for most fields. A test
//! holds the result equal to what [`tamis_wire::EventBuilder`] makes.

use std::marker::PhantomData;

use tamis_wire::FieldType;

use super::symbols::Symbols;

/// No event of a feed is longer.
pub(crate) const ROOM_BYTES: usize = 256;

/// One message on its way to being an event.
pub(crate) struct Row<'a> {
    /// At least as long as its kind's entry in the table says.
    pub message: &'a [u8],
    pub symbols: &'a mut Symbols,
    out: &'a mut [u8; ROOM_BYTES],
    next_slot: usize,
    heap_start: usize,
    end: usize,
    valid: bool,
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn new(
        message: &'a [u8],
        symbols: &'a mut Symbols,
        out: &'a mut [u8; ROOM_BYTES],
        slot_bytes: usize,
    ) -> Self {
        let heap_start = 2 + slot_bytes;
        let mut row = Self { message, symbols, out, next_slot: 0, heap_start, end: heap_start, valid: true };
        row.put((heap_start as u16).to_le_bytes());
        row
    }

    /// The `N` bytes at `at`, the first of them lowest.
    #[inline(always)]
    pub fn little<const N: usize>(&self, at: usize) -> u64 {
        let mut word = [0; 8];
        store(&mut word, *self.message[at..].first_chunk::<N>().expect("a field lies within its message"));
        u64::from_le_bytes(word)
    }

    /// The `N` bytes at `at`, the first of them highest.
    #[inline(always)]
    pub fn big<const N: usize>(&self, at: usize) -> u64 {
        self.little::<N>(at).swap_bytes() >> (64 - 8 * N)
    }

    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        store(&mut self.out[self.next_slot..], bytes);
        self.next_slot += N;
    }

    /// Puts up to eight ASCII characters, without the spaces or zeros that pad them.
    #[inline(always)]
    pub fn put_text(&mut self, text: u64) {
        const SPACES: u64 = u64::from_le_bytes([b' '; 8]);
        const HIGH_BITS: u64 = u64::from_le_bytes([0x80; 8]);
        let length = 8 - (text & !SPACES).leading_zeros() as usize / 8;
        self.valid &= text & HIGH_BITS == 0;
        store(&mut self.out[self.end..], text.to_le_bytes());
        self.put(((self.end - self.heap_start) as u64 | (length as u64) << 32).to_le_bytes());
        self.end += length;
    }

    #[inline(always)]
    pub fn put_optional_text(&mut self, text: Option<u64>) {
        self.put([text.is_some().into()]);
        match text {
            Some(text) => self.put_text(text),
            None => self.put([0; 8]),
        }
    }

    /// The event's length, unless some text was not ASCII.
    #[inline(always)]
    pub fn finish(self) -> Option<usize> {
        self.valid.then_some(self.end)
    }
}

/// One store, where `copy_from_slice` may stay a call.
#[inline(always)]
fn store<const N: usize>(out: &mut [u8], bytes: [u8; N]) {
    *out.first_chunk_mut().expect("a feed's event fits its room") = bytes;
}

/// One way in which a feed encodes a field.
pub(crate) trait Column {
    const KIND: FieldType;
    const OPTIONAL: bool = false;
    const SLOT_BYTES: usize = Self::OPTIONAL as usize
        + match Self::KIND {
            FieldType::Bool => 1,
            FieldType::I32 | FieldType::U32 => 4,
            _ => 8,
        };

    /// Fills the next slot from the message's bytes at `at`.
    fn copy(row: &mut Row<'_>, at: usize);
}

/// A column that is a whole number.
pub(crate) trait Number {
    const BYTES: usize;

    fn read(row: &Row<'_>, at: usize) -> u64;
}

/// An unsigned big-endian integer of `N` bytes.
pub(crate) struct Be<const N: usize>;
/// An unsigned little-endian integer of `N` bytes.
pub(crate) struct Le<const N: usize>;
/// A number with `SCALE` implied digits after the point. Eight bytes of it are signed.
pub(crate) struct Fixed<N, const SCALE: u8>(PhantomData<N>);
/// A number of ticks since 1970, each `TICK` nanoseconds long.
pub(crate) struct Epoch<N, const TICK: u64>(PhantomData<N>);
/// `N` ASCII characters, padded on the right.
pub(crate) struct Text<const N: usize>;
/// Whether any of these bits of a byte is set.
pub(crate) struct Flag<const MASK: u8>;

impl<const N: usize> Number for Be<N> {
    const BYTES: usize = N;

    #[inline(always)]
    fn read(row: &Row<'_>, at: usize) -> u64 {
        row.big::<N>(at)
    }
}

impl<const N: usize> Number for Le<N> {
    const BYTES: usize = N;

    #[inline(always)]
    fn read(row: &Row<'_>, at: usize) -> u64 {
        row.little::<N>(at)
    }
}

impl<N: Number> Column for N {
    const KIND: FieldType = if N::BYTES <= 4 { FieldType::U32 } else { FieldType::U64 };

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        let number = N::read(row, at);
        if N::BYTES <= 4 { row.put((number as u32).to_le_bytes()) } else { row.put(number.to_le_bytes()) }
    }
}

impl<N: Number, const SCALE: u8> Column for Fixed<N, SCALE> {
    const KIND: FieldType = FieldType::Decimal(SCALE);

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put(N::read(row, at).to_le_bytes());
    }
}

impl<N: Number, const TICK: u64> Column for Epoch<N, TICK> {
    const KIND: FieldType = FieldType::Timestamp;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put(N::read(row, at).wrapping_mul(TICK).to_le_bytes());
    }
}

impl<const N: usize> Column for Text<N> {
    const KIND: FieldType = FieldType::String;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put_text(row.little::<N>(at));
    }
}

impl<const MASK: u8> Column for Flag<MASK> {
    const KIND: FieldType = FieldType::Bool;

    #[inline(always)]
    fn copy(row: &mut Row<'_>, at: usize) {
        row.put([(row.message[at] & MASK != 0).into()]);
    }
}

/// Implements [`Messages`](super::Messages) for a feed. An entry reads
/// `name [first byte = length, …] { field: Column = offset, … }`, and the fields after `each`
/// begin every type.
macro_rules! messages {
    ($feed:ident, each $common:tt $($name:ident $tags:tt $fields:tt)*) => {
        #[allow(non_camel_case_types)]
        enum Place { $($name),* }

        messages!(@implement $feed $($name $tags $common $fields)*);
    };
    (@implement $feed:ident $(
        $name:ident [$($tag:literal = $length:literal),+] $({ $($field:ident: $column:ty = $at:literal),* $(,)? })+
    )*) => {
        impl $crate::feeds::Messages for $feed {
            fn types() -> Vec<tamis_wire::Schema> {
                use tamis_wire::{Field, Schema};
                let field = |name: &str, kind, optional| match optional {
                    true => Field::optional(name, kind),
                    false => Field::required(name, kind),
                };
                let types = [$(Schema::new(
                    format!("{}.{}", <Self as $crate::feeds::Feed>::NAME, stringify!($name)),
                    vec![$($(field(stringify!($field), <$column>::KIND, <$column>::OPTIONAL),)*)+],
                )),*];
                types.map(|schema| schema.expect("a feed's table has valid names")).into()
            }

            #[inline]
            fn length(tag: u8) -> Option<usize> {
                const LENGTHS: [u8; 256] = {
                    let mut lengths = [0; 256];
                    $($(lengths[$tag as usize] = $length;)+)*
                    lengths
                };
                Some(LENGTHS[usize::from(tag)].into()).filter(|&length| length > 0)
            }

            #[inline(always)]
            fn transcode(message: &[u8], symbols: &mut Symbols, out: &mut [u8; ROOM_BYTES]) -> Option<(usize, usize)> {
                let tag = *message.first()?;
                match tag {
                    $($($tag)|+ if $((tag == $tag && message.len() >= $length))||+ => {
                        let mut row = Row::new(message, symbols, out, 0 $($(+ <$column>::SLOT_BYTES)*)+);
                        $($(<$column>::copy(&mut row, $at);)*)+
                        Some((Place::$name as usize, row.finish()?))
                    })*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use messages;
