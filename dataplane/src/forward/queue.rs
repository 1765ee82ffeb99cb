//! The bytes that wait for one interface, in chunks from a pool.
//!
//! What a socket does not take at once is copied here, so a slow interface holds on to no receive buffer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tamis_index::prefetch;

pub const CHUNK_BYTES: usize = 16 << 10;
/// A new chunk has only this much room until it needs more or takes events, and is not pooled before.
/// Otherwise ten thousand connections that are greeted at once would take 160 MiB, and the pool would keep much of it.
const NEW_CHUNK_BYTES: usize = 256;
/// A core keeps at most this many free chunks, and gives the rest back to the allocator. Each round takes one for
/// every interface that gets an event, and fresh memory would have to be cleared by the kernel.
const POOLED_CHUNKS: usize = 16_384;
/// Beyond this many, it keeps only those that it goes on using.
const IDLE_CHUNKS: usize = 4096;

/// The memory in all of a router's queues.
#[derive(Debug, Default)]
pub struct QueueMemory(AtomicUsize);

impl QueueMemory {
    /// How much that is now.
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Something that waits beside a queue has changed its size.
    #[inline]
    pub(super) fn resize(&self, from: usize, to: usize) {
        if from != to {
            self.0.fetch_add(to.wrapping_sub(from), Relaxed);
        }
    }

    fn charge(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    fn refund(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

/// One core's free chunks. The last one freed is the next one used, while it is still in the cache.
pub struct Pool {
    free: Vec<Vec<u8>>,
    most_free: usize,
    /// The fewest that have been free since the last trim.
    least_free: usize,
    pub memory: Arc<QueueMemory>,
}

impl Pool {
    pub fn new(memory: Arc<QueueMemory>) -> Self {
        Self { free: Vec::with_capacity(POOLED_CHUNKS), most_free: POOLED_CHUNKS, least_free: 0, memory }
    }

    /// Keeps no more than this in free chunks, which are charged to nobody.
    pub fn set_limit(&mut self, bytes: usize) {
        self.most_free = (bytes / CHUNK_BYTES).min(POOLED_CHUNKS);
        self.free.truncate(self.most_free);
    }

    /// Gives back half of the chunks that have not been needed since the last call.
    pub fn trim(&mut self) {
        let kept = (self.free.len() - self.least_free.min(self.free.len()).div_ceil(2)).max(IDLE_CHUNKS);
        self.free.truncate(kept);
        self.least_free = self.free.len();
    }

    fn take(&mut self) -> Vec<u8> {
        self.memory.charge(CHUNK_BYTES);
        self.least_free = self.least_free.min(self.free.len().saturating_sub(1));
        self.free.pop().unwrap_or_else(|| Vec::with_capacity(NEW_CHUNK_BYTES))
    }

    fn give(&mut self, mut chunk: Vec<u8>) {
        self.memory.refund(CHUNK_BYTES);
        if chunk.capacity() >= CHUNK_BYTES && self.free.len() < self.most_free {
            chunk.clear();
            self.free.push(chunk);
        }
    }
}

/// The bytes of one send. The I/O layer owns them until the kernel has done with them.
#[derive(Debug, Default)]
pub struct Parcel {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been sent.
    offset: usize,
}

impl Parcel {
    /// The most slices in a parcel.
    pub const MAX_SLICES: usize = 256;

    /// What is still to be sent, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().enumerate().map(|(nth, chunk)| &chunk[if nth == 0 { self.offset } else { 0 }..])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(crate) fn push(&mut self, chunk: Vec<u8>) {
        self.chunks.push_back(chunk);
    }

    /// Moves past `bytes`, and hands over each chunk that this finishes.
    pub(crate) fn advance(&mut self, bytes: usize, mut finished: impl FnMut(Vec<u8>)) {
        self.offset += bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.offset) {
            self.offset -= chunk.len();
            finished(chunk);
        }
    }
}

/// Where the oldest bytes are.
enum Front {
    Here(Parcel),
    Out { chunks: usize },
}

pub struct Queue {
    filling: Vec<u8>,
    /// How far [`try_push`](Self::try_push) may fill. At 0, every event takes the slow path.
    fill_limit: usize,
    sealed: VecDeque<Vec<u8>>,
    front: Front,
    /// The bytes that are not in `filling`.
    older_bytes: usize,
}

impl Default for Queue {
    fn default() -> Self {
        let front = Front::Here(Parcel::default());
        Self { filling: vec![], fill_limit: 0, sealed: VecDeque::new(), front, older_bytes: 0 }
    }
}

impl Queue {
    /// The fast path: appends frames if they fit the open chunk.
    #[inline]
    pub fn try_push(&mut self, frames: &[u8]) -> bool {
        let fits = self.filling.len() + frames.len() <= self.fill_limit;
        if fits {
            self.filling.extend_from_slice(frames);
            // A core fills more queues by turns than the processor can follow.
            prefetch(self.filling.as_ptr_range().end.wrapping_add(128));
        }
        fits
    }

    /// Opens or shuts the fast path. Sealing a chunk shuts it too.
    pub fn set_fast_path(&mut self, open: bool) {
        self.fill_limit = if open && !self.filling.is_empty() { CHUNK_BYTES } else { 0 };
        self.filling.reserve_exact(self.fill_limit.saturating_sub(self.filling.len()));
    }

    pub fn write(&mut self, mut bytes: &[u8], pool: &mut Pool) {
        while !bytes.is_empty() {
            if self.filling.is_empty() || self.filling.len() == CHUNK_BYTES {
                self.seal();
                self.filling = pool.take();
            }
            let (now, later) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.filling.len()));
            if self.filling.len() + now.len() > NEW_CHUNK_BYTES {
                self.filling.reserve_exact(CHUNK_BYTES - self.filling.len());
            }
            self.filling.extend_from_slice(now);
            bytes = later;
        }
    }

    pub fn bytes(&self) -> usize {
        self.older_bytes + self.filling.len()
    }

    /// The memory that it would take with so many more bytes.
    #[inline]
    pub fn memory_bytes_with(&self, more_bytes: usize) -> usize {
        let front = match &self.front {
            Front::Here(parcel) => parcel.chunks.len(),
            Front::Out { chunks } => *chunks,
        };
        (front + self.sealed.len() + (self.filling.len() + more_bytes).div_ceil(CHUNK_BYTES)) * CHUNK_BYTES
    }

    pub fn is_out(&self) -> bool {
        matches!(self.front, Front::Out { .. })
    }

    /// Whether the socket has yet to take bytes that it was offered.
    pub fn is_backed_up(&self) -> bool {
        !matches!(&self.front, Front::Here(parcel) if parcel.is_empty())
    }

    /// All that waits, if it is within one chunk that was never offered to the socket.
    pub fn only_chunk(&self) -> Option<&[u8]> {
        (self.older_bytes == 0).then_some(&self.filling)
    }

    /// Takes up to so many bytes off the front of the [`only_chunk`](Self::only_chunk).
    pub fn forget(&mut self, bytes: usize, pool: &mut Pool) {
        if bytes < self.filling.len() {
            self.filling.drain(..bytes);
        } else if !self.filling.is_empty() {
            pool.give(std::mem::take(&mut self.filling));
        }
    }

    /// The oldest bytes, up to about `max_bytes`, unless there are none or they are out already.
    pub fn take(&mut self, max_bytes: usize) -> Option<Parcel> {
        if !self.is_backed_up() && self.sealed.len() < Parcel::MAX_SLICES {
            self.seal();
        }
        let Front::Here(parcel) = &mut self.front else { return None };
        let room = (max_bytes / CHUNK_BYTES).clamp(1, Parcel::MAX_SLICES).saturating_sub(parcel.chunks.len());
        parcel.chunks.extend(self.sealed.drain(..room.min(self.sealed.len())));
        let parcel = (!parcel.is_empty()).then(|| std::mem::take(parcel))?;
        self.front = Front::Out { chunks: parcel.chunks.len() };
        Some(parcel)
    }

    pub fn restore(&mut self, mut parcel: Parcel, sent_bytes: usize, pool: &mut Pool) {
        parcel.advance(sent_bytes, |chunk| pool.give(chunk));
        self.older_bytes -= sent_bytes;
        self.front = Front::Here(parcel);
    }

    /// Keeps only the oldest bytes. It does nothing while a parcel is out.
    pub fn truncate(&mut self, bytes: usize, pool: &mut Pool) {
        self.seal();
        let Front::Here(parcel) = &mut self.front else { return };
        parcel.chunks.append(&mut self.sealed);
        let mut left = parcel.offset + bytes;
        for mut chunk in std::mem::take(&mut parcel.chunks) {
            if left == 0 || bytes == 0 {
                pool.give(chunk);
                continue;
            }
            chunk.truncate(left);
            left -= chunk.len();
            let is_in_parcel = parcel.chunks.is_empty();
            if is_in_parcel { parcel.chunks.push_back(chunk) } else { self.sealed.push_back(chunk) }
        }
        parcel.offset = if bytes == 0 { 0 } else { parcel.offset };
        self.older_bytes = bytes;
    }

    /// Empties the queue. A parcel that is out must not be restored.
    pub fn discard(&mut self, pool: &mut Pool) {
        self.seal();
        let Self { sealed, front, .. } = std::mem::take(self);
        match front {
            Front::Here(parcel) => parcel.chunks.into_iter().for_each(|chunk| pool.give(chunk)),
            Front::Out { chunks } => pool.memory.refund(chunks * CHUNK_BYTES),
        }
        sealed.into_iter().for_each(|chunk| pool.give(chunk));
    }

    fn seal(&mut self) {
        self.fill_limit = 0;
        if !self.filling.is_empty() {
            self.older_bytes += self.filling.len();
            self.sealed.push_back(std::mem::take(&mut self.filling));
        }
    }
}

#[test]
fn only_a_chunk_that_needed_its_room_gets_it_and_is_pooled() {
    for (bytes, for_events, pooled) in
        [(100, false, 0), (100, true, 1), (5_000, false, 1), (18_000, false, 3)]
    {
        let (mut queue, mut pool) = (Queue::default(), Pool::new(Arc::default()));
        (0..2).for_each(|_| queue.write(&vec![7; bytes], &mut pool));
        queue.set_fast_path(for_events);
        let parcel = queue.take(usize::MAX).unwrap();
        assert_eq!(Vec::from_iter(parcel.slices()).concat(), vec![7; 2 * bytes]);
        queue.restore(parcel, 2 * bytes, &mut pool);
        assert_eq!(Vec::from_iter(pool.free.iter().map(Vec::capacity)), vec![CHUNK_BYTES; pooled]);
        assert_eq!(pool.memory.bytes(), 0);
    }
}

#[test]
fn a_pool_keeps_a_crowds_chunks_only_while_they_are_in_use() {
    let mut pool = Pool::new(Arc::default());
    let round = |pool: &mut Pool, interfaces| {
        for mut chunk in Vec::from_iter((0..interfaces).map(|_| pool.take())) {
            chunk.reserve(CHUNK_BYTES);
            pool.give(chunk);
        }
        pool.trim();
        pool.free.len()
    };
    assert_eq!(
        [6_000, 6_000, 5_000, 0, 0].map(|it| round(&mut pool, it)),
        [6_000, 6_000, 5_500, IDLE_CHUNKS, IDLE_CHUNKS]
    );
}
