//! The limits of one token that cores enforce, and what all of its holders together have used.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tamis_wire::message::{Code, Refusal};

/// One token's memory and events.
#[derive(Debug)]
pub struct Quota {
    token: String,
    max_bytes: AtomicUsize,
    bytes: AtomicUsize,
    /// [`u64::MAX`] for no limit.
    events_per_second: AtomicU64,
    /// A token bucket that holds one second's events. The control plane fills it.
    events_left: AtomicU64,
}

impl Quota {
    /// The quota of the token with this name, with no limits yet.
    pub fn new(token: String) -> Self {
        Self {
            token,
            max_bytes: AtomicUsize::new(usize::MAX),
            bytes: AtomicUsize::new(0),
            events_per_second: AtomicU64::new(u64::MAX),
            events_left: AtomicU64::new(u64::MAX),
        }
    }

    /// Sets its `max_memory_bytes` and its `max_events_per_second`.
    pub fn set_limits(&self, max_bytes: Option<usize>, events_per_second: Option<u64>) {
        self.max_bytes.store(max_bytes.unwrap_or(usize::MAX), Relaxed);
        self.events_per_second.store(events_per_second.unwrap_or(u64::MAX), Relaxed);
        self.add_events(0);
    }

    /// The token's name.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The memory that is charged to it.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The most that may be.
    pub fn max_bytes(&self) -> usize {
        self.max_bytes.load(Relaxed)
    }

    /// Refuses if so many more bytes, for `what`, would pass its limit.
    pub fn check_bytes(&self, bytes: usize, what: &str) -> Result<(), Refusal> {
        if bytes <= self.free_bytes() {
            return Ok(());
        }
        let (token, held, most) = (&self.token, self.bytes(), self.max_bytes.load(Relaxed));
        let cause = format!("token `{token}` holds {held} of its {most} bytes (`max_memory_bytes`)");
        Err(Refusal::new(Code::Limit, format!("there is no memory for {what}: {cause}")))
    }

    /// Lets it publish so many more events, as far as its bucket has room.
    pub fn add_events(&self, events: u64) {
        let most = self.events_per_second.load(Relaxed);
        self.events_left.update(Relaxed, Relaxed, |left| left.saturating_add(events).min(most));
    }

    pub(crate) fn limits_events(&self) -> bool {
        self.events_per_second.load(Relaxed) != u64::MAX
    }

    /// Takes up to so many events out of the bucket, and returns how many there were.
    pub(crate) fn take_events(&self, events: usize) -> usize {
        let left = self.events_left.update(Relaxed, Relaxed, |left| left.saturating_sub(events as u64));
        left.min(events as u64) as usize
    }

    pub(crate) fn events_refusal(&self) -> Refusal {
        let (token, most) = (&self.token, self.events_per_second.load(Relaxed));
        let message = format!("token `{token}` may publish {most} events a second (`max_events_per_second`)");
        Refusal::new(Code::Limit, message)
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.max_bytes.load(Relaxed).saturating_sub(self.bytes())
    }

    /// `change` wraps, to take bytes away.
    pub(crate) fn add_bytes(&self, change: usize) {
        self.bytes.fetch_add(change, Relaxed);
    }
}
