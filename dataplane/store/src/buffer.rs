//! Bytes that one thread appends to while others read what is there already.
//!
//! The contract: the bytes below `len` are initialized and never written again, and those from `len` on are touched
//! only by the one [`Appender`]. It writes them first, and then raises `len` with release ordering.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

type Byte = UnsafeCell<MaybeUninit<u8>>;

pub struct Buffer {
    bytes: Box<[Byte]>,
    len: AtomicUsize,
}

// SAFETY: by the contract, no byte is ever written by one thread while another may read it.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// All that has been appended so far.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the acquiring load sees the writes of the bytes below `len`, and those never change while
        // `self` is borrowed: a buffer is emptied only by an owner who has taken it out of its `Arc`.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.len.load(Acquire)) }
    }
}

/// The one handle that can append to a buffer. The buffer goes when it does, or with the last read under way.
pub struct Appender(Arc<Buffer>);

impl Appender {
    pub fn new(capacity: usize) -> Self {
        // SAFETY: a cell of `MaybeUninit` is valid without being initialized.
        let bytes = unsafe { Box::<[Byte]>::new_uninit_slice(capacity).assume_init() };
        Self(Arc::new(Buffer { bytes, len: AtomicUsize::new(0) }))
    }

    pub fn capacity(&self) -> usize {
        self.0.bytes.len()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity() - self.len()
    }

    /// Appends both parts, which readers see together or not at all.
    ///
    /// # Panics
    /// If there is no room for them.
    #[inline]
    pub fn append(&mut self, parts: [&[u8]; 2]) {
        let mut len = self.len();
        for part in parts {
            let place = &self.0.bytes[len..][..part.len()];
            // SAFETY: `place` is as long as `part`, and lies beyond the published length, where only this appender
            // reaches. So no reference to those bytes exists, and `part` is not among them.
            unsafe {
                UnsafeCell::raw_get(place.as_ptr())
                    .cast::<u8>()
                    .copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
            len += part.len();
        }
        self.0.len.store(len, Release);
    }

    pub fn share(&self) -> Weak<Buffer> {
        Arc::downgrade(&self.0)
    }

    /// The same memory, empty, unless it is being read just now. What was shared leads nowhere from now on.
    pub fn recycle(self) -> Option<Self> {
        let Buffer { bytes, .. } = Arc::into_inner(self.0)?;
        Some(Self(Arc::new(Buffer { bytes, len: AtomicUsize::new(0) })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_on_another_thread_sees_only_whole_appends() {
        const PAIRS: usize = 20_000;
        let mut appender = Appender::new(2 * PAIRS);
        let buffer = appender.share().upgrade().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..PAIRS).for_each(|n| appender.append([&[n as u8], &[!n as u8]])));
            while let bytes = buffer.bytes()
                && bytes.len() < 2 * PAIRS
            {
                let last = (bytes.len() / 2).wrapping_sub(1);
                assert!(bytes.is_empty() || bytes[2 * last..] == [last as u8, !last as u8]);
            }
        });
    }

    #[test]
    fn memory_is_used_again_only_when_nobody_reads_it() {
        let [mut idle, busy] = [8, 8].map(Appender::new);
        idle.append([b"ab", b"c"]);
        let (stale, _reading) = (idle.share(), busy.share().upgrade());
        assert_eq!(idle.recycle().map(|it| it.room()), Some(8));
        assert!(stale.upgrade().is_none() && busy.recycle().is_none());
    }
}
