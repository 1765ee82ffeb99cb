//! The receive buffer. Events stay in it, unread, while a call looks ahead for its answer.

use tamis_wire::frame::{self, Frame, Kind, PreambleError};

/// A byte's place in the router's stream.
pub type Offset = u64;

/// A buffer that a backlog has made larger than this is given back once that has been read.
const KEPT_READS: usize = 16;

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    /// The position of `buffer[0]`.
    base: Offset,
    /// Where the first byte that the application has not had lies in `buffer`.
    start: usize,
    end: usize,
}

impl Inbox {
    /// Room to read into. [`filled`](Self::filled) says how much of it was used.
    pub fn room(&mut self, read_bytes: usize) -> &mut [u8] {
        // Move only what is no more than was consumed, so that a backlog is moved in linear time.
        if self.start >= self.unread_bytes() {
            self.buffer.copy_within(self.start..self.end, 0);
            self.base += self.start as Offset;
            (self.start, self.end) = (0, self.unread_bytes());
            if self.end < read_bytes && self.buffer.len() > KEPT_READS * read_bytes {
                self.buffer.truncate(2 * read_bytes);
                self.buffer.shrink_to_fit();
            }
        }
        if self.buffer.len() < self.end + read_bytes / 2 {
            self.buffer.resize(self.end + read_bytes, 0);
        }
        &mut self.buffer[self.end..]
    }

    /// Checks and consumes the preamble. Bytes that begin with anything else are dropped.
    pub fn filled(&mut self, bytes: usize) -> Result<(), PreambleError> {
        self.end += bytes;
        debug_assert!(self.end <= self.buffer.len(), "no more is read than there is room for");
        if self.position() == 0
            && let Some(&first) = self.bytes_from(0).first_chunk()
        {
            if let Err(error) = frame::check_preamble(first) {
                self.end = 0;
                return Err(error);
            }
            self.consume(first.len());
        }
        Ok(())
    }

    #[inline]
    pub fn position(&self) -> Offset {
        self.base + self.start as Offset
    }

    pub fn unread_bytes(&self) -> usize {
        self.end - self.start
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// Puts fewer bytes in the place of the unread ones before `position`. Later positions stay as they are.
    pub fn replace_before(&mut self, position: Offset, bytes: &[u8]) {
        let end = (position - self.base) as usize;
        debug_assert!(bytes.len() <= end - self.start);
        self.start = end - bytes.len();
        self.buffer[self.start..end].copy_from_slice(bytes);
    }

    /// Puts other bytes in the place of all from `position` on.
    pub fn replace_from(&mut self, position: Offset, bytes: &[u8]) {
        let start = (position - self.base) as usize;
        self.end = start + bytes.len();
        self.buffer.resize(self.buffer.len().max(self.end), 0);
        self.buffer[start..self.end].copy_from_slice(bytes);
    }

    /// What has arrived from `position` on, which is not before [`position`](Self::position) was
    /// when room was last made.
    #[inline]
    pub fn bytes_from(&self, position: Offset) -> &[u8] {
        &self.buffer[(position - self.base) as usize..self.end]
    }

    /// The frame at `position`, if all of it has arrived.
    #[inline]
    pub fn frame_at(&self, position: Offset) -> Option<Frame<'_>> {
        Frame::split_off(&mut self.bytes_from(position))
    }

    /// Consumes the first frame, if all of it has arrived. It stays readable until room is next made.
    #[inline]
    pub fn pop_frame(&mut self) -> Option<(Offset, Kind)> {
        let at = self.position();
        let header = self.frame_at(at)?.header;
        self.consume(header.frame_bytes());
        Some((at, header.kind()))
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        debug_assert!(self.start <= self.end, "only what has arrived is consumed");
    }
}
