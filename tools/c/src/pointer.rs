//! Checks what can be checked of the pointers that C passes.
//!
//! A handle or an output arrives as an `Option` of a reference or a box, which has a nullable pointer's ABI.
//! An output is `MaybeUninit`, since C need not have initialised it.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::error::{Failure, Outcome};

#[inline(always)]
pub fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| null(name))
}

/// The place for a new handle, which is null until that has been made.
pub fn cleared<T>(out: Option<&mut MaybeUninit<Option<Box<T>>>>) -> Outcome<&mut Option<Box<T>>> {
    Ok(required(out, "out")?.write(None))
}

#[cold]
fn null(name: &str) -> Failure {
    Failure::misuse(format_args!("`{name}` is null"))
}

/// # Safety
/// `text` is null, or ends in a zero and stays unchanged for `'a`.
pub unsafe fn string<'a>(text: *const c_char, name: &str) -> Outcome<&'a str> {
    if text.is_null() {
        return Err(null(name));
    }
    // SAFETY: it is not null, so the caller has promised the rest.
    utf8(unsafe { CStr::from_ptr(text) }.to_bytes(), name)
}

#[inline(always)]
pub fn utf8<'a>(bytes: &'a [u8], name: &str) -> Outcome<&'a str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8. For short strings this check is much the quicker.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).map_err(|error| Failure::misuse(format_args!("`{name}` is not UTF-8: {error}")))
}

/// # Safety
/// `first` is null, or points to `count` items that stay unchanged for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if first.is_null() {
        return Err(null(name));
    }
    if count > isize::MAX.cast_unsigned() / size_of::<T>() {
        return Err(Failure::misuse(format_args!("`{name}` is longer than any array can be")));
    }
    // SAFETY: it is not null and its size fits an `isize`, and the caller has promised the rest.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}
