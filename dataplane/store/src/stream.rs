//! An ordered, numbered sequence of events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// What every thread may know of a stream.
#[derive(Debug, Default)]
pub struct Stream {
    /// Unique in its epoch. A source outlives its epoch, and has the id that the present one gave it.
    id: u32,
    epoch: u64,
    token: Arc<str>,
    source: Option<Arc<str>>,
    /// Zero before its first event.
    next: AtomicU64,
    /// One more than the oldest number that is held, or zero.
    oldest: AtomicU64,
    last_ns: AtomicU64,
    publishers: AtomicU64,
    /// How often some of it could not be stored.
    failures: AtomicU64,
}

impl Stream {
    pub(crate) fn new(id: u32, epoch: u64, token: Arc<str>, source: Option<Arc<str>>) -> Self {
        Self { id, epoch, token, source, ..Self::default() }
    }

    /// Its id in its epoch.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The epoch in which it began.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The name of its publishers' token.
    pub fn token(&self) -> &Arc<str> {
        &self.token
    }

    /// Its full name, if it is a source.
    pub fn source(&self) -> Option<&Arc<str>> {
        self.source.as_ref()
    }

    /// The number after its newest event's, once it has had one.
    #[inline]
    pub fn next(&self) -> Option<u64> {
        Some(self.next.load(Acquire)).filter(|&next| next > 0)
    }

    /// The oldest number that history holds.
    pub fn oldest(&self) -> Option<u64> {
        self.oldest.load(Relaxed).checked_sub(1)
    }

    /// When its newest event arrived.
    pub fn last_ns(&self) -> Option<u64> {
        Some(self.last_ns.load(Relaxed)).filter(|&time| time > 0)
    }

    /// How many of its publishers are connected.
    pub fn publishers(&self) -> u64 {
        self.publishers.load(Acquire)
    }

    /// Counts a publisher in.
    pub fn add_publisher(&self) {
        self.publishers.fetch_add(1, AcqRel);
    }

    /// Counts one out.
    pub fn remove_publisher(&self) {
        self.publishers.fetch_sub(1, AcqRel);
    }

    /// A count that grows whenever some of it could not be stored on the disk.
    pub fn failures(&self) -> u64 {
        self.failures.load(Acquire)
    }

    /// A source has declared the numbers before this one empty.
    pub fn skip_to(&self, next: u64) {
        self.next.store(next, Release);
    }

    #[inline]
    pub(crate) fn advance(&self, next: u64, time_ns: u64) {
        self.last_ns.store(time_ns, Relaxed);
        self.next.store(next, Release);
    }

    pub(crate) fn set_oldest(&self, oldest: Option<u64>) {
        self.oldest.store(oldest.map_or(0, |number| number.saturating_add(1)), Relaxed);
    }

    pub(crate) fn count_failure(&self) {
        self.failures.fetch_add(1, AcqRel);
    }
}
