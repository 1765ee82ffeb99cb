//! Each interface's share of the work of asking rules.
//!
//! Every event that a matcher takes earns each interface the same amount of work, and an interface can
//! save up a few bursts' worth. One that needs more is *deferred*: the matcher names the events that it
//! may want, and leaves the asking to a [`Trial`](crate::Trial).

use crate::{BURST, InterfaceId};

/// An interface can save up the share of so many events.
const SAVED_EVENTS: u64 = 2 * BURST as u64;
/// One that has overdrawn gets no share of so many events. Otherwise it would spend its share on
/// every event, and settle none.
const BARRED_EVENTS: u64 = 32 * BURST as u64;

/// A token bucket for each interface, kept as the time at which it is full again. Time is the work
/// that has been earned, so a bucket needs no refilling.
#[derive(Default)]
pub struct Meter {
    /// The work that an event earns. Without it nothing is metered.
    share: Option<u64>,
    exempt: Vec<InterfaceId>,
    now: u64,
    /// By interface.
    buckets: Vec<Bucket>,
    /// The interfaces with work that has not been reported.
    spenders: Vec<InterfaceId>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    full_at: u64,
    barred_until: u64,
    unreported: u64,
}

impl Meter {
    /// Lets each interface spend `share` work for each event, and those that are `exempt` any amount.
    #[inline]
    pub fn set_share(&mut self, share: u64, exempt: &[InterfaceId]) {
        self.share = Some(share);
        if self.exempt != exempt {
            exempt.clone_into(&mut self.exempt);
        }
    }

    /// The next interface that has spent work since it was last named, and how much.
    pub fn poll_spent(&mut self) -> Option<(InterfaceId, u64)> {
        let interface = self.spenders.pop()?;
        Some((interface, std::mem::take(&mut self.buckets[interface.0 as usize].unreported)))
    }

    #[inline]
    pub(crate) fn earn(&mut self, events: usize) {
        self.now += events as u64 * self.share.unwrap_or(0);
    }

    /// Returns whether the interface can afford the work.
    #[inline]
    pub(crate) fn spend(&mut self, interface: InterfaceId, work: u64) -> bool {
        let Some(share) = self.share else { return true };
        if self.buckets.len() <= interface.0 as usize {
            self.buckets.resize(interface.0 as usize + 1, Bucket::default());
        }
        let bucket = &mut self.buckets[interface.0 as usize];
        let (full_at, is_barred) = (bucket.full_at.max(self.now) + work, self.now < bucket.barred_until);
        if full_at <= self.now + share * SAVED_EVENTS && !is_barred {
            bucket.full_at = full_at;
        } else if !self.exempt.contains(&interface) {
            if !is_barred {
                bucket.barred_until = self.now + share * BARRED_EVENTS;
            }
            return false;
        }
        if bucket.unreported == 0 {
            self.spenders.push(interface);
        }
        bucket.unreported += work;
        true
    }
}
