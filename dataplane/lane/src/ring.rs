//! A ring of records in memory that another process shares, and may scribble on.
//!
//! # Contract
//!
//! Nothing in the ring is trusted. Each end keeps its own index privately, and checks the other's.
//! No reference into the records ever exists: they are copied in and out, within bounds that come
//! from masks and from the caller's slices, so the other process can change only which bytes are
//! copied. The control words are only ever used as atomics.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;

/// Small enough to stay in the cache of the cores that share it.
const DATA_BYTES: usize = 1 << 20;
const CONTROL_BYTES: usize = 4096;
pub(crate) const RING_BYTES: usize = CONTROL_BYTES + DATA_BYTES;
const LENGTH_BYTES: usize = size_of::<u32>();

/// The control words, by offset. Each has a pair of cache lines to itself.
#[derive(Clone, Copy)]
enum Word {
    Written = 0,
    Read = 128,
    ConsumerSleeps = 256,
    ProducerSleeps = 384,
}

/// A ring's indexes or a record's length are impossible.
#[derive(Debug, thiserror::Error)]
#[error("the shared-memory ring is corrupt")]
pub struct Corrupt;

struct Ring {
    memory: Arc<MmapRaw>,
    start: usize,
}

impl Ring {
    fn new(memory: Arc<MmapRaw>, nth: usize) -> Self {
        assert!((nth + 1) * RING_BYTES <= memory.len(), "the mapping holds the ring");
        Self { memory, start: nth * RING_BYTES }
    }

    fn word(&self, word: Word) -> &AtomicU64 {
        // SAFETY: The word lies in this ring's control page, which `new` found within the mapping.
        // It is aligned, since mappings and rings start on pages, and it lives as long as `memory`.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(self.start + word as usize).cast()) }
    }

    /// The two stretches, as offsets in the mapping, that `bytes` take from `index` on.
    fn stretches(&self, index: u64, bytes: usize) -> [(usize, usize); 2] {
        assert!(bytes <= DATA_BYTES, "a record is smaller than its ring");
        let (data, at) = (self.start + CONTROL_BYTES, index as usize % DATA_BYTES);
        let first = bytes.min(DATA_BYTES - at);
        [(data + at, first), (data, bytes - first)]
    }

    fn copy_in(&self, index: u64, mut bytes: &[u8]) {
        for (offset, len) in self.stretches(index, bytes.len()) {
            // SAFETY: The stretch lies within this ring's data, the two lengths add up to that of
            // `bytes`, and `bytes` is private memory.
            unsafe { self.memory.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), len) };
            bytes = &bytes[len..];
        }
    }

    fn copy_out(&self, index: u64, mut into: &mut [u8]) {
        for (offset, len) in self.stretches(index, into.len()) {
            // SAFETY: As in `copy_in`. Any bytes are valid bytes, whoever is writing them meanwhile.
            unsafe { self.memory.as_ptr().add(offset).copy_to_nonoverlapping(into.as_mut_ptr(), len) };
            into = &mut into[len..];
        }
    }

    /// With the fence in `wakes`, either the sleeper's next look sees the work, or the other side sees the flag.
    fn sleep(&self, flag: Word) {
        self.word(flag).store(1, Relaxed);
        fence(SeqCst);
    }

    fn wakes(&self, flag: Word) -> bool {
        fence(SeqCst);
        self.word(flag).load(Relaxed) != 0 && self.word(flag).swap(0, Relaxed) != 0
    }
}

/// The writing end.
pub struct Producer {
    ring: Ring,
    written: u64,
    /// The consumer's index when it was last looked at.
    read: u64,
}

impl Producer {
    pub(crate) fn new(memory: Arc<MmapRaw>, nth: usize) -> Self {
        Self { ring: Ring::new(memory, nth), written: 0, read: 0 }
    }

    /// Appends a record. If there is no room, the consumer will ask for this side to be woken.
    pub fn push(&mut self, record: &[u8]) -> bool {
        let bytes = (LENGTH_BYTES + record.len()) as u64;
        let fits = |read: u64| self.written.wrapping_sub(read).saturating_add(bytes) <= DATA_BYTES as u64;
        if !fits(self.read) {
            self.read = self.ring.word(Word::Read).load(Acquire);
        }
        if !fits(self.read) {
            self.ring.sleep(Word::ProducerSleeps);
            self.read = self.ring.word(Word::Read).load(Acquire);
            if !fits(self.read) {
                return false;
            }
        }
        self.ring.copy_in(self.written, &(record.len() as u32).to_le_bytes());
        self.ring.copy_in(self.written + LENGTH_BYTES as u64, record);
        self.written += bytes;
        self.ring.word(Word::Written).store(self.written, Release);
        true
    }

    /// Whether the consumer must be woken for what has been pushed.
    pub fn wakes_consumer(&self) -> bool {
        self.ring.wakes(Word::ConsumerSleeps)
    }
}

/// The reading end.
pub struct Consumer {
    ring: Ring,
    read: u64,
    abandoned: bool,
}

impl Consumer {
    pub(crate) fn new(memory: Arc<MmapRaw>, nth: usize) -> Self {
        Self { ring: Ring::new(memory, nth), read: 0, abandoned: false }
    }

    /// From now on the ring is empty, whatever is written to it.
    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    /// Copies the next record out. Whatever is checked afterwards cannot be rewritten.
    pub fn pop<'a>(&mut self, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>, Corrupt> {
        let waiting = self.ring.word(Word::Written).load(Acquire).wrapping_sub(self.read);
        if waiting == 0 || self.abandoned {
            return Ok(None);
        }
        let mut length = [0; LENGTH_BYTES];
        self.ring.copy_out(self.read, &mut length);
        let length = u32::from_le_bytes(length) as usize;
        let bytes = (LENGTH_BYTES + length) as u64;
        let record = buffer
            .get_mut(..length)
            .filter(|_| (bytes..=DATA_BYTES as u64).contains(&waiting))
            .ok_or(Corrupt)?;
        self.ring.copy_out(self.read + LENGTH_BYTES as u64, record);
        self.read += bytes;
        self.ring.word(Word::Read).store(self.read, Release);
        Ok(Some(record))
    }

    /// Whether the producer must be woken for the room that has been made.
    pub fn wakes_producer(&self) -> bool {
        self.ring.wakes(Word::ProducerSleeps)
    }

    /// Asks to be woken for the next record. Returns false if that is here already.
    pub fn park(&self) -> bool {
        self.ring.sleep(Word::ConsumerSleeps);
        self.is_empty()
    }

    /// Whether there is no record now.
    pub fn is_empty(&self) -> bool {
        self.ring.word(Word::Written).load(Acquire) == self.read || self.abandoned
    }
}
