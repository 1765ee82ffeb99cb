//! A run of events, packed as they would lie in a receive buffer.

/// Events as wire bytes, end to end.
#[derive(Clone, Debug)]
pub struct Events {
    bytes: Vec<u8>,
    /// Where each event starts, and then where the last one ends.
    bounds: Vec<usize>,
}

impl Default for Events {
    fn default() -> Self {
        Self { bytes: vec![], bounds: vec![0] }
    }
}

impl Events {
    /// Appends an event.
    pub fn push(&mut self, event: &[u8]) {
        self.bytes.extend_from_slice(event);
        self.bounds.push(self.bytes.len());
    }

    /// How many events there are.
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One event's bytes.
    #[inline]
    pub fn get(&self, nth: usize) -> &[u8] {
        &self.bytes[self.bounds[nth]..self.bounds[nth + 1]]
    }

    /// Every event's bytes, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|nth| self.get(nth))
    }
}
