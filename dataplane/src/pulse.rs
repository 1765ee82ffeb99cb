//! A thread's sign of life, which other threads read without asking it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// When a thread last began a turn. An idle one still wakes several times a second.
#[derive(Debug)]
pub struct Pulse {
    started: Instant,
    last_ms: AtomicU64,
}

impl Default for Pulse {
    fn default() -> Self {
        Self { started: Instant::now(), last_ms: AtomicU64::new(0) }
    }
}

impl Pulse {
    /// Notes a turn.
    pub fn beat(&self, now: Instant) {
        self.last_ms.store((now - self.started).as_millis() as u64, Relaxed);
    }

    /// For how long there has been none.
    pub fn silence(&self, now: Instant) -> Duration {
        (now - self.started).saturating_sub(Duration::from_millis(self.last_ms.load(Relaxed)))
    }
}
