//! The versions of the values that this router writes.
//!
//! A key's publisher may move to a router whose clock is behind, and its newer value must still win. So versions follow
//! the fastest clock that the router has heard of.

use tamis_wire::message::values::Version;

#[derive(Default)]
pub(super) struct Clock {
    origin: u16,
    /// How far that clock is ahead of the router's own. It never shrinks.
    lead_ns: u64,
    last_ns: u64,
}

/// What stands in versions for the router that signs with this public key. It lasts as long as its values do.
pub(super) fn origin_of(key: &[u8]) -> u16 {
    key.first_chunk().copied().map_or(0, u16::from_le_bytes)
}

impl Clock {
    pub fn set_origin(&mut self, origin: u16) {
        self.origin = origin;
    }

    /// Another router's clock is so far ahead.
    pub fn handle_lead(&mut self, lead_ns: u64) {
        self.lead_ns = self.lead_ns.max(lead_ns);
    }

    /// A version exists by this time.
    pub fn handle_version(&mut self, version: Version, now_ns: u64) {
        self.handle_lead(version.clock_ns.saturating_sub(now_ns));
    }

    /// What it shows at a time of the router's own, or when it last gave a version.
    pub fn read(&self, time_ns: u64) -> u64 {
        self.at(time_ns).clock_ns.max(self.last_ns)
    }

    /// The version for a time of the router's own.
    #[inline]
    pub fn at(&self, time_ns: u64) -> Version {
        Version { clock_ns: time_ns.saturating_add(self.lead_ns), origin: self.origin }
    }

    /// The same, but higher than any that it has given so, and than `known`.
    #[inline]
    pub fn after(&mut self, known: Version, time_ns: u64) -> Version {
        self.last_ns = self.at(time_ns).clock_ns.max(self.last_ns.max(known.clock_ns).saturating_add(1));
        Version { clock_ns: self.last_ns, origin: self.origin }
    }
}
