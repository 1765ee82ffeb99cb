//! Buffers that interfaces need only now and then, shared so that an idle one holds none.

/// A core keeps so many, of so many bytes together.
const KEPT: usize = 64;
const KEPT_BYTES: usize = 4 << 20;
/// No buffer is smaller, so small needs all fit one another's.
const LEAST_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Spares {
    /// An empty buffer for so many bytes, and for at most twice as many, since its holder is charged for it.
    pub fn take(&mut self, bytes: usize) -> Vec<u8> {
        let bytes = bytes.max(LEAST_BYTES);
        let fits = |buffer: &Vec<u8>| (bytes..=2 * bytes).contains(&buffer.capacity());
        let Some(at) = self.buffers.iter().rposition(fits) else { return Vec::with_capacity(bytes) };
        self.bytes -= self.buffers[at].capacity();
        self.buffers.remove(at)
    }

    /// The oldest make way.
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if !(LEAST_BYTES..=KEPT_BYTES / 2).contains(&buffer.capacity()) {
            return;
        }
        buffer.clear();
        self.bytes += buffer.capacity();
        self.buffers.push(buffer);
        while self.buffers.len() > KEPT || self.bytes > KEPT_BYTES {
            self.bytes -= self.buffers.remove(0).capacity();
        }
    }
}
