//! A ring of provided buffers, from which the kernel picks as data arrives.
//!
//! # Contract
//!
//! A buffer belongs to the kernel from when its entry is published until a completion says that it
//! was filled. A kernel that consumes buffers incrementally (6.12) keeps the unfilled rest of one,
//! and says so. [`Buffers`] must outlive every receive on its ring.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::BufRingEntry;
use io_uring::{IoUring, cqueue};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::Intake;

/// `IOU_PBUF_RING_INC`.
const INCREMENTAL: u16 = 2;

/// So much of what is received stays in a core's own cache until it has been forwarded.
const CACHED_BYTES: usize = 512 << 10;

/// What a ring's buffers are like.
#[derive(Clone, Copy)]
pub struct Group {
    pub id: u16,
    count: u16,
    bytes: usize,
    flags: u16,
}

/// For connections. A small message takes only its own length of a buffer.
pub const STREAMS: Group = Group { id: 0, count: 8, bytes: 256 << 10, flags: INCREMENTAL };
/// The same before Linux 6.12, where each message takes a whole buffer.
pub const STREAMS_IN_WHOLE_BUFFERS: Group = Group { count: 32, bytes: 64 << 10, flags: 0, ..STREAMS };
/// For datagrams, each of which needs room for all that the kernel may join, and its address.
pub const DATAGRAMS: Group =
    Group { id: 1, count: 64, bytes: tamis_lane::udp::RECEIVE_BYTES + 192, flags: 0 };

pub struct Buffers {
    group: Group,
    entries: MmapRaw,
    memory: MmapRaw,
    tail: u16,
    /// How much of each buffer earlier completions have filled.
    filled: Vec<usize>,
    /// The buffers that the kernel does not have, and how many of them should be kept from it.
    withheld: Vec<u16>,
    most_withheld: usize,
}

impl Buffers {
    pub fn register(ring: &IoUring, group: Group) -> io::Result<Self> {
        let count = usize::from(group.count);
        let entries = MmapRaw::from(MmapMut::map_anon(count * size_of::<BufRingEntry>())?);
        let memory = MmapRaw::from(MmapMut::map_anon(count * group.bytes)?);
        memory.advise(Advice::HugePage).ok();
        // SAFETY: The mapping is page-aligned, holds `count` entries, and by the module's contract
        // stays mapped for as long as the kernel may use it.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                entries.as_ptr() as u64,
                group.count,
                group.id,
                group.flags,
            )
        }?;
        let mut buffers = Self {
            group,
            entries,
            memory,
            tail: 0,
            filled: vec![0; count],
            withheld: Vec::with_capacity(count),
            most_withheld: 0,
        };
        (0..group.count).for_each(|id| buffers.provide(id));
        Ok(buffers)
    }

    /// How many sockets can receive before the buffers come back, where that does not depend on how much they receive.
    pub fn receivers(&self) -> usize {
        if self.group.flags & INCREMENTAL == 0 { self.group.count.into() } else { usize::MAX }
    }

    /// Lends out the bytes of a receive's completion, and then returns its buffer to the kernel.
    pub fn consume(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        let Some(id) = cqueue::buffer_select(completion.flags()) else { return };
        let bytes = usize::try_from(completion.result()).unwrap_or(0);
        let start = self.filled[usize::from(id)];
        assert!(start + bytes <= self.group.bytes, "the kernel filled more than a buffer holds");
        // SAFETY: The range lies within buffer `id`, as just checked. The kernel has finished
        // writing it, and does not write it again before `provide`, which follows the borrow.
        read(unsafe {
            std::slice::from_raw_parts(
                self.memory.as_ptr().add(usize::from(id) * self.group.bytes + start),
                bytes,
            )
        });
        self.filled[usize::from(id)] += bytes;
        if !cqueue::buffer_more(completion.flags()) {
            self.withheld.push(id);
            self.provide_withheld();
        }
    }

    /// Has the kernel use only a few of the buffers, or all. Where each message takes a whole one, it needs all.
    pub fn set_intake(&mut self, intake: Intake) {
        self.most_withheld = match intake {
            Intake::Cached if self.group.flags & INCREMENTAL != 0 => {
                usize::from(self.group.count) - CACHED_BYTES / self.group.bytes
            }
            _ => 0,
        };
        self.provide_withheld();
    }

    /// The last to come back goes first, while it is still in the cache.
    fn provide_withheld(&mut self) {
        while self.withheld.len() > self.most_withheld
            && let Some(id) = self.withheld.pop()
        {
            self.provide(id);
        }
    }

    fn provide(&mut self, id: u16) {
        self.filled[usize::from(id)] = 0;
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: The index is below the count. There are as many entries as buffers and this buffer
        // is not in the ring, so the entry at the tail is not one that the kernel is using.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % self.group.count)) };
        entry.set_addr(self.memory.as_ptr() as u64 + (usize::from(id) * self.group.bytes) as u64);
        entry.set_len(self.group.bytes as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the ring's first entry, in which the tail lies, aligned. Only this
        // thread writes it, and the kernel reads it atomically.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}
