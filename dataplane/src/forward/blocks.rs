//! Bytes that wait for a later turn. What was added in one piece stays in one piece.

use std::collections::VecDeque;

use super::spares::Spares;

/// Small pieces share a block of this size.
const BLOCK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Blocks {
    blocks: VecDeque<Vec<u8>>,
    /// How much of the first block has been taken.
    start: usize,
    bytes: usize,
    memory_bytes: usize,
}

impl Blocks {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// About what [`memory_bytes`](Self::memory_bytes) would be with one more piece.
    pub fn memory_bytes_with(&self, bytes: usize) -> usize {
        self.memory_bytes + if self.has_room(bytes) { 0 } else { bytes.max(BLOCK_BYTES) }
    }

    pub fn push(&mut self, piece: &[u8], spares: &mut Spares) {
        debug_assert!(!piece.is_empty());
        if !self.has_room(piece.len()) {
            let block = spares.take(piece.len().max(BLOCK_BYTES));
            self.memory_bytes += block.capacity();
            self.blocks.push_back(block);
        }
        if let Some(last) = self.blocks.back_mut() {
            last.extend_from_slice(piece);
            self.bytes += piece.len();
        }
    }

    /// The oldest pieces. It is empty only if there are none.
    pub fn front(&self) -> &[u8] {
        self.blocks.front().map_or(&[], |block| &block[self.start..])
    }

    /// Takes so much of the [`front`](Self::front) away.
    pub fn advance(&mut self, bytes: usize, spares: &mut Spares) {
        self.start += bytes;
        self.bytes -= bytes;
        if let Some(block) = self.blocks.pop_front_if(|block| block.len() == self.start) {
            self.start = 0;
            self.memory_bytes -= block.capacity();
            spares.give(block);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.blocks.back().is_some_and(|last| last.capacity() - last.len() >= bytes)
    }
}
