//! How promptly an interface's socket takes what it is offered.

use std::time::Duration;

/// A socket that leaves a parcel waiting for so long has a reader who is slow, and not merely busy.
const STALL: Duration = Duration::from_millis(50);
/// A reader that lagged has recovered when it has not stalled for so long.
const RECOVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace {
    /// When the parcel that is out was offered.
    offered_at: Option<Duration>,
    /// While it lags: when it last stalled.
    last_stall: Option<Duration>,
}

impl Pace {
    #[inline]
    pub fn handle_offered(&mut self, now: Duration) {
        self.offered_at.get_or_insert(now);
    }

    #[inline]
    pub fn handle_taken(&mut self, now: Duration) {
        if let Some(last_stall) = self.last_stall {
            let last_stall = if self.is_stalled(now) { now } else { last_stall };
            self.last_stall = (now - last_stall < RECOVERY).then_some(last_stall);
        }
        self.offered_at = None;
    }

    /// The reader has fallen behind. It counts as lagging until it has recovered, and not only until it
    /// has caught up once, or its queue would fill with old events again.
    pub fn handle_lag(&mut self, now: Duration) {
        self.last_stall.get_or_insert(now);
    }

    #[inline]
    pub fn is_lagging(&self) -> bool {
        self.last_stall.is_some()
    }

    #[inline]
    pub fn is_stalled(&self, now: Duration) -> bool {
        self.offered_at.is_some_and(|at| now - at > STALL)
    }
}
