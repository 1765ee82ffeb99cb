//! A single-producer ring that is shared with the kernel.
//!
//! Each side writes only its own counter, and touches only the entries that the two counters give it.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};
use rustix::net::xdp::{XdpRingFlags, XdpRingOffset};

/// The entries in every ring.
pub(crate) const ENTRIES: u32 = 2048;

struct Ring<T> {
    memory: MmapRaw,
    layout: XdpRingOffset,
    entries: PhantomData<T>,
}

impl<T: Pod> Ring<T> {
    fn map(socket: BorrowedFd<'_>, page: u64, layout: XdpRingOffset) -> io::Result<Self> {
        let counters = [layout.producer, layout.consumer, layout.flags.unwrap_or(0)];
        assert!(
            counters.iter().all(|at| at % 4 == 0 && at + 4 <= layout.desc) && layout.desc.is_multiple_of(8)
        );
        let bytes = layout.desc as usize + ENTRIES as usize * size_of::<T>();
        let memory = MmapOptions::new().offset(page).len(bytes).populate().map_raw(socket.as_raw_fd())?;
        Ok(Self { memory, layout, entries: PhantomData })
    }

    /// `offset` is one of the layout's three.
    #[inline]
    fn counter(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: `map` checked that it is aligned and inside the mapping, which lives as long as `self`.
        // The kernel too reads and writes it whole.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    /// An aligned entry inside the mapping.
    #[inline]
    fn entry(&self, position: u32) -> *mut T {
        let entries = self.memory.as_mut_ptr().wrapping_add(self.layout.desc as usize).cast::<T>();
        entries.wrapping_add((position % ENTRIES) as usize)
    }
}

/// A ring that this side fills.
pub(crate) struct Producer<T> {
    ring: Ring<T>,
    pushed: u32,
}

impl<T: Pod> Producer<T> {
    pub fn map(socket: BorrowedFd<'_>, page: u64, layout: XdpRingOffset) -> io::Result<Self> {
        Ring::map(socket, page, layout).map(|ring| Self { ring, pushed: 0 })
    }

    /// The entries that the kernel has not taken yet.
    #[inline]
    pub fn waiting(&self) -> u32 {
        self.pushed.wrapping_sub(self.ring.counter(self.ring.layout.consumer).load(Acquire))
    }

    /// Adds an entry unless the ring is full. The kernel sees it after [`publish`](Self::publish).
    #[inline]
    pub fn push(&mut self, entry: T) -> bool {
        let has_room = self.waiting() < ENTRIES;
        if has_room {
            // SAFETY: the kernel has consumed what was in this entry, and will not look again until `publish`.
            unsafe { self.ring.entry(self.pushed).write(entry) };
            self.pushed = self.pushed.wrapping_add(1);
        }
        has_room
    }

    #[inline]
    pub fn publish(&mut self) {
        self.ring.counter(self.ring.layout.producer).store(self.pushed, Release);
    }

    /// Whether the kernel will look at the ring only after a system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        let is_asked =
            |at| self.ring.counter(at).load(Relaxed) & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits() != 0;
        self.ring.layout.flags.is_none_or(is_asked)
    }
}

/// A ring that the kernel fills.
pub(crate) struct Consumer<T> {
    ring: Ring<T>,
    popped: u32,
}

impl<T: Pod> Consumer<T> {
    pub fn map(socket: BorrowedFd<'_>, page: u64, layout: XdpRingOffset) -> io::Result<Self> {
        Ring::map(socket, page, layout).map(|ring| Self { ring, popped: 0 })
    }

    /// Takes up to `limit` entries, and says how many there were.
    #[inline]
    pub fn drain(&mut self, limit: u32, mut take: impl FnMut(T)) -> u32 {
        let count =
            self.ring.counter(self.ring.layout.producer).load(Acquire).wrapping_sub(self.popped).min(limit);
        for _ in 0..count {
            // SAFETY: the kernel wrote this entry before it moved its counter, and leaves it until ours moves.
            let entry = unsafe { self.ring.entry(self.popped).read() };
            self.popped = self.popped.wrapping_add(1);
            take(entry);
        }
        self.ring.counter(self.ring.layout.consumer).store(self.popped, Release);
        count
    }
}
