//! Raw memory for blocks, and a stock of what was lately freed.
//!
//! Every update frees blocks of just the sizes that the next one needs, and they are still in the
//! cache. An allocator would hand out cold ones from all over the index.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::simd::prefetch_all;

/// Sizes are multiples of this.
const GRAIN: usize = 8;
const LARGEST_SPARE: usize = 8 << 10;
/// Spares may take this share of what is in use, up to a limit.
const SPARE_SHARE: usize = 16;
const MOST_SPARE_BYTES: usize = 16 << 20;

/// An allocation with nothing in it. It is aligned to 32 bytes if its size is a multiple of that, and
/// else to 8.
pub struct Memory {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it has one owner and no contents.
unsafe impl Send for Memory {}

impl Memory {
    fn new(bytes: usize) -> Self {
        let layout = Self::layout(bytes);
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        Self { start: start.unwrap_or_else(|| alloc::handle_alloc_error(layout)), bytes }
    }

    fn layout(bytes: usize) -> Layout {
        let align = if bytes.is_multiple_of(32) { 32 } else { GRAIN };
        Layout::from_size_align(bytes.max(GRAIN), align).expect("a block is small")
    }

    pub fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).start
    }

    /// # Safety
    /// `start` came from [`Self::into_raw`] on memory of this size, and is used no more.
    pub unsafe fn from_raw(start: *mut u8, bytes: usize) -> Self {
        // SAFETY: `into_raw` gives no null pointer.
        Self { start: unsafe { NonNull::new_unchecked(start) }, bytes }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.bytes)) }
    }
}

#[derive(Default)]
pub struct Spares {
    by_size: Vec<Vec<Memory>>,
    spare_bytes: usize,
    used_bytes: usize,
    /// The size that gives up a spare next.
    hand: usize,
}

impl Spares {
    pub fn bytes(&self) -> usize {
        self.used_bytes + self.spare_bytes
    }

    /// `bytes` is a multiple of eight.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Memory {
        self.used_bytes += bytes;
        let Some(spares) = self.by_size.get_mut(bytes / GRAIN) else { return Memory::new(bytes) };
        let Some(spare) = spares.pop().filter(|spare| spare.bytes == bytes) else {
            return Memory::new(bytes);
        };
        self.spare_bytes -= bytes;
        // After a long-lived snapshot the stock is cold.
        spares.last().into_iter().for_each(|next| prefetch_all(next.start.as_ptr(), bytes));
        spare
    }

    #[inline]
    pub fn give(&mut self, memory: Memory) {
        self.used_bytes -= memory.bytes;
        let most = (self.used_bytes / SPARE_SHARE).min(MOST_SPARE_BYTES);
        if memory.bytes <= LARGEST_SPARE.min(most) {
            let size = memory.bytes / GRAIN;
            if size >= self.by_size.len() {
                self.by_size.resize_with(size + 1, Vec::new);
            }
            self.spare_bytes += memory.bytes;
            self.by_size[size].push(memory);
        }
        // Sizes take turns to give way, so that those no longer wanted do not fill the stock.
        while self.spare_bytes > most {
            let spares = &mut self.by_size[self.hand];
            self.spare_bytes -=
                spares.drain(..spares.len().div_ceil(2).min(16)).map(|spare| spare.bytes).sum::<usize>();
            self.hand = (self.hand + 1) % self.by_size.len();
        }
    }
}
