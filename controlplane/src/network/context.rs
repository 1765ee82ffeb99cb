//! The other parts, as the network meets them.

use std::time::Instant;

use tamis_store::History;

use crate::catalog::Catalog;
use crate::outbox::Outbox;
use crate::tuning::Tuning;

/// What the network is lent for one call.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub tuning: &'a Tuning,
    pub catalog: &'a mut Catalog,
    pub outbox: &'a mut Outbox,
    pub history: &'a History,
}

impl Context<'_> {
    /// The time by the router's clock.
    pub(super) fn now_ns(&self) -> u64 {
        self.history.time_ns(self.now.saturating_duration_since(self.history.started()))
    }
}
