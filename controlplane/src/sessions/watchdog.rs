//! A client's own deadlines: a `block` subscriber must keep reading, and one that promised heartbeats must send them.

use std::time::{Duration, Instant};

use tamis_dataplane::counters::Traffic;
use tamis_wire::message::{Code, Refusal};

use crate::tuning::{Tuning, ms};

pub(super) struct Watchdog {
    /// When it was last seen to read, and the signs of that by then.
    last_read: (Instant, Progress),
    /// What it says that its application has taken.
    taken_bytes: u64,
    /// The time within which it has promised to be heard. Zero is no promise.
    interval: Duration,
}

/// The bytes that the socket has taken, that the client's host has, and that its application has. A socket's
/// buffers hide a slow reader's progress for minutes, so any of them counts.
type Progress = [u64; 3];

impl Watchdog {
    pub fn new(now: Instant) -> Self {
        Self { last_read: (now, [0; 3]), taken_bytes: 0, interval: Duration::ZERO }
    }

    pub fn has_promise(&self) -> bool {
        !self.interval.is_zero()
    }

    pub fn handle_policy(&mut self, now: Instant) {
        self.last_read.0 = now;
    }

    pub fn handle_heartbeat(&mut self, taken_bytes: u64, interval_ms: u32) {
        (self.taken_bytes, self.interval) = (taken_bytes, ms(interval_ms.into()));
    }

    /// For a `block` subscriber. One that waits for its own filters has nothing to read.
    pub fn check_reading(&mut self, traffic: &Traffic, now: Instant, tuning: &Tuning) -> Result<(), Refusal> {
        let progress = [traffic.flow.bytes_out.get(), traffic.bytes_acknowledged.get(), self.taken_bytes];
        if traffic.holding.get() == 0 || traffic.queued_bytes.get() == 0 || progress != self.last_read.1 {
            self.last_read = (now, progress);
        }
        if now - self.last_read.0 < ms(tuning.block_stall_ms) {
            return Ok(());
        }
        let stall_ms = tuning.block_stall_ms;
        let message = format!("the subscriber held publishers back for {stall_ms} ms without reading");
        Err(Refusal::new(Code::Slow, message))
    }

    pub fn check_promise(&self, traffic: &Traffic, tuning: &Tuning) -> Result<(), Refusal> {
        let silent_ms = traffic.silent_ms.get();
        if !self.has_promise() || ms(silent_ms) <= ms(tuning.client_ms).max(3 * self.interval) {
            return Ok(());
        }
        let message = format!(
            "the client promised heartbeats, and was silent for {silent_ms} ms (`timeout.client_ms`)"
        );
        Err(Refusal::new(Code::Timeout, message))
    }
}
