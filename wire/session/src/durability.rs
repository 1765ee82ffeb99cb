//! How many of a publisher's events are known to be on the router's disk.

use std::collections::VecDeque;

use tamis_wire::message::RequestId;

/// A durable sync is asked for after each so many bytes, and the publisher waits while two have no answer. So it
/// cannot outrun the disk by more than the router's buffer holds.
const STEP_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Durability {
    /// The syncs that have no `Stored` yet, each with the events published by then.
    waiting: VecDeque<(RequestId, u64)>,
    /// The first so many events are on the disk, or have been counted as in doubt.
    stored: u64,
    bytes_since_sync: usize,
}

impl Durability {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_sync_due(&self) -> bool {
        self.bytes_since_sync >= STEP_BYTES
    }

    pub fn handle_sent(&mut self, bytes: usize) {
        self.bytes_since_sync += bytes;
    }

    pub fn handle_request(&mut self, request: RequestId, published: u64) {
        self.waiting.push_back((request, published));
        self.bytes_since_sync = 0;
    }

    /// This sync has its answer, and so have those before it.
    pub fn handle_answer(&mut self, request: RequestId) {
        if let Some(at) = self.waiting.iter().position(|&(waiting, _)| waiting == request) {
            self.stored = self.stored.max(self.waiting[at].1);
            self.waiting.drain(..=at);
        }
    }

    /// The connection has broken. Returns whether a sync must be asked for again.
    pub fn interrupt(&mut self) -> bool {
        !std::mem::take(&mut self.waiting).is_empty()
    }

    /// Gives up on the first so many events, and returns how many of those were not known to be stored.
    pub fn give_up(&mut self, events: u64) -> u64 {
        let in_doubt = events.saturating_sub(self.stored);
        self.stored += in_doubt;
        in_doubt
    }
}
