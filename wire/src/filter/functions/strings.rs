//! Strings that a filter computes. They are built in buffers that each thread uses again, so once it has
//! met its longest string, evaluating allocates nothing.

use std::cell::RefCell;
use std::io::Write;
use std::mem;
use std::ops::{Deref, Range};

use memchr::memmem;

use crate::filter::like::starts_char;
use crate::filter::predicate::Scalar;

/// A joined string that is longer has overflowed, and is unknown.
const MAX_JOINED_BYTES: usize = 1 << 20;

/// A thread keeps this many buffers of any size, and beyond them only small ones.
const LARGE_SPARES: usize = 4;
const SMALL_BYTES: usize = 4 << 10;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// UTF-8, unless it is the value of a `bytes` field.
pub(in crate::filter) enum Str<'a> {
    Borrowed(&'a [u8]),
    Built(Buffer),
}

/// It returns to its thread's spares when it is dropped.
pub(in crate::filter) struct Buffer(Vec<u8>);

impl Buffer {
    fn new() -> Self {
        Self(SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut bytes = mem::take(&mut self.0);
        bytes.clear();
        // A thread that is ending has no spares any more.
        _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < LARGE_SPARES || bytes.capacity() <= SMALL_BYTES {
                spares.push(bytes);
            }
        });
    }
}

impl Deref for Str<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Built(buffer) => &buffer.0,
        }
    }
}

impl Str<'_> {
    pub(super) fn written(write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut buffer = Buffer::new();
        write(&mut buffer.0);
        Self::Built(buffer)
    }

    /// Strings and numbers, end to end; unknown if any is.
    pub(super) fn joined<'p>(parts: impl Iterator<Item = Option<Scalar<'p>>>) -> Option<Self> {
        let mut buffer = Buffer::new();
        for part in parts {
            match part? {
                Scalar::Text(text) if buffer.0.len() + text.len() > MAX_JOINED_BYTES => return None,
                Scalar::Text(text) => buffer.0.extend_from_slice(&text),
                Scalar::Number(number) => match number.integer() {
                    Some(integer) => write!(buffer.0, "{integer}").ok()?,
                    None if number.to_float() == f64::INFINITY => buffer.0.extend(b"Inf"),
                    None if number.to_float() == f64::NEG_INFINITY => buffer.0.extend(b"-Inf"),
                    // Adding zero turns -0.0 into 0.0.
                    None => write!(buffer.0, "{:?}", number.to_float() + 0.0).ok()?,
                },
            }
        }
        (buffer.0.len() <= MAX_JOINED_BYTES).then_some(Self::Built(buffer))
    }

    pub(super) fn characters(&self) -> usize {
        self.iter().filter(|byte| starts_char(byte)).count()
    }

    pub(super) fn edited(self, edit: fn(&mut [u8])) -> Self {
        let mut buffer = match self {
            Self::Built(buffer) => buffer,
            Self::Borrowed(bytes) => {
                let mut buffer = Buffer::new();
                buffer.0.extend_from_slice(bytes);
                buffer
            }
        };
        edit(&mut buffer.0);
        Self::Built(buffer)
    }

    /// `start` counts from 1, or back from the end. A negative `length` takes what comes before the start.
    pub(super) fn substr(self, start: i128, length: Option<i128>) -> Self {
        let first = if start < 0 { self.characters() as i128 + start } else { start - 1 };
        match length {
            None => self.between(first, i128::MAX),
            Some(length) => self.between(first.min(first + length), first.max(first + length)),
        }
    }

    /// The first characters or, for a negative count, all but the last.
    pub(super) fn left(self, count: i128) -> Self {
        let end = if count < 0 { self.characters() as i128 + count } else { count };
        self.between(0, end)
    }

    /// The last characters or, for a negative count, all but the first.
    pub(super) fn right(self, count: i128) -> Self {
        let start = if count < 0 { -count } else { self.characters() as i128 - count };
        self.between(start, i128::MAX)
    }

    pub(super) fn trimmed(self, characters: &[u8], at_start: bool, at_end: bool) -> Self {
        let is_listed = |character: &[u8]| memmem::find(characters, character).is_some();
        let mut kept = 0..self.len();
        while at_start && !kept.is_empty() {
            let width =
                1 + self[kept.start + 1..kept.end].iter().take_while(|byte| !starts_char(byte)).count();
            if !is_listed(&self[kept.start..][..width]) {
                break;
            }
            kept.start += width;
        }
        while at_end
            && let Some(last) = self[kept.clone()].iter().rposition(starts_char)
            && is_listed(&self[kept.start + last..kept.end])
        {
            kept.end = kept.start + last;
        }
        self.part(kept)
    }

    /// The characters from `start` up to `end`, counted from 0, as far as it has them.
    fn between(self, start: i128, end: i128) -> Self {
        let offset = |nth: i128| {
            let mut starts = self.iter().enumerate().filter(|(_, byte)| starts_char(byte));
            let nth = Some(nth.max(0)).filter(|&nth| nth < self.len() as i128);
            nth.and_then(|nth| starts.nth(nth as usize)).map_or(self.len(), |(at, _)| at)
        };
        let bytes = offset(start)..offset(end.max(start));
        self.part(bytes)
    }

    fn part(self, bytes: Range<usize>) -> Self {
        match self {
            Self::Borrowed(whole) => Self::Borrowed(&whole[bytes]),
            Self::Built(mut buffer) => {
                buffer.0.truncate(bytes.end);
                buffer.0.drain(..bytes.start);
                Self::Built(buffer)
            }
        }
    }
}
