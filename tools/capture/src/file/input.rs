//! A window that slides over a file or a pipe, which may be compressed.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Small enough that inflating this much does not disturb a paced replay.
const READ_BYTES: usize = 64 << 10;

pub(crate) struct Input {
    reader: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How far `start` is into the stream, after decompression.
    offset: u64,
    stored_bytes_read: Arc<AtomicU64>,
    pub compressed: bool,
}

impl Input {
    pub fn new(source: impl Read + Send + 'static) -> io::Result<Self> {
        let stored_bytes_read = Arc::<AtomicU64>::default();
        let mut source = Metered { source, count: stored_bytes_read.clone() };
        let mut magic = vec![];
        source.by_ref().take(4).read_to_end(&mut magic)?;
        let whole = io::Cursor::new(magic.clone()).chain(source);
        let (reader, compressed): (Box<dyn Read + Send>, _) = match magic[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(whole)), true),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                (Box::new(zstd::Decoder::new(whole)?), true)
            }
            _ => (Box::new(whole), false),
        };
        let buffer = vec![0; 4 * READ_BYTES];
        Ok(Self { reader, buffer, start: 0, end: 0, offset: 0, stored_bytes_read, compressed })
    }

    /// What has been read and not yet consumed.
    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        self.offset += bytes as u64;
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// About how much of the stored file the consumed bytes took up.
    pub fn stored_offset(&self) -> u64 {
        let share = self.offset as f64 / (self.offset + self.window().len() as u64).max(1) as f64;
        (self.stored_bytes_read.load(Relaxed) as f64 * share) as u64
    }

    /// Lengthens the window with one read. False at the end of the stream.
    pub fn extend(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let limit = self.end + READ_BYTES;
        self.buffer.resize(self.buffer.len().max(limit), 0);
        let count = self.reader.read(&mut self.buffer[self.end..limit])?;
        self.end += count;
        Ok(count > 0)
    }
}

struct Metered<R> {
    source: R,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.count.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
