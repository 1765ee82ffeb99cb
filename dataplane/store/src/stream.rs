//! An ordered, numbered sequence of events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ring::digest::SHA256;
use tamis_wire::message::history::Stamp;

/// Stands for a name among routers, and is never 0. No client can find a name that has the digest of another's.
pub fn digest(name: &str) -> u64 {
    let hash = ring::digest::digest(&SHA256, name.as_bytes());
    hash.as_ref().first_chunk().map_or(1, |&bytes| u64::from_le_bytes(bytes).max(1))
}

/// What every thread may know of a stream.
#[derive(Debug, Default)]
pub struct Stream {
    /// Unique in its epoch. A source outlives its epoch, and has the id that the present one gave it.
    id: u32,
    epoch: u64,
    token: Arc<str>,
    source: Option<Arc<str>>,
    /// What the stamps of its events say of those two.
    digests: (u32, u64),
    /// Zero before its first event.
    next: AtomicU64,
    /// One more than the number with which a source has begun in the present epoch, or zero.
    first: AtomicU64,
    /// One more than the oldest number that is held, or zero.
    oldest: AtomicU64,
    last_ns: AtomicU64,
    publishers: AtomicU64,
    /// How often some of it could not be stored.
    failures: AtomicU64,
}

impl Stream {
    pub(crate) fn new(id: u32, epoch: u64, token: Arc<str>, source: Option<Arc<str>>) -> Self {
        let digests = (digest(&token) as u32, source.as_deref().map_or(0, digest));
        Self { id, epoch, token, source, digests, ..Self::default() }
    }

    /// What the stamps of all its events have in common, in the epoch in which it began.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        let (token, source) = self.digests;
        Stamp { epoch: self.epoch, stream: self.id, token, source, ..Stamp::default() }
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

    /// The number with which a source has begun in the present epoch. If it has not, it does now: with its next
    /// number or, without one, with this.
    pub fn begin(&self, number: u64) -> u64 {
        if self.first.load(Relaxed) == 0 {
            let first = self.next().unwrap_or(number);
            self.first.store(first + 1, Relaxed);
            self.skip_to(first);
        }
        self.first.load(Relaxed) - 1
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
