//! Places between two frames of a long queue, at which it can be cut short without being read through.

use std::collections::VecDeque;

/// About how far apart they are. A queue that is shorter has none, and is never cut.
pub const SPACING_BYTES: usize = 16 << 10;

/// How much an interface's stream holds up to some place.
#[derive(Clone, Copy)]
pub struct Boundary {
    pub bytes: u64,
    pub events: u64,
}

#[derive(Default)]
pub struct Boundaries(VecDeque<Boundary>);

impl Boundaries {
    /// Notes the queue's end, if that is far enough from the last. `sent_bytes` have left it.
    pub fn note(&mut self, end: Boundary, sent_bytes: u64) {
        while self.0.pop_front_if(|boundary| boundary.bytes < sent_bytes).is_some() {}
        if self.0.back().is_none_or(|last| end.bytes >= last.bytes + SPACING_BYTES as u64) {
            self.0.push_back(end);
        }
    }

    /// The first that has not been sent. It forgets them all.
    pub fn take_first(&mut self, sent_bytes: u64) -> Option<Boundary> {
        std::mem::take(&mut self.0).into_iter().find(|boundary| boundary.bytes >= sent_bytes)
    }
}
