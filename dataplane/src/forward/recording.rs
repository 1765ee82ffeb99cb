//! A publisher's events of one type on their way into history, several bursts at a time.

use std::sync::Arc;

use tamis_store::TrackId;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::Stamp;

use super::burst::Burst;
use super::egress::Shared;

/// History is given events whenever so much has gathered, while they are still in the nearest cache.
const RECORDED_BYTES: usize = 32 << 10;

/// The bursts that have been forwarded from the start of some bytes.
pub struct Recording<'a> {
    /// Where they go, with the first one's stamp. A link's events go nowhere.
    track: Option<(TrackId, Stamp)>,
    of_type: (TypeId, &'a Arc<Schema>),
    /// It starts with the first frame that history lacks.
    rest: &'a [u8],
    events: u32,
    recorded_events: u32,
    waiting_bytes: usize,
}

impl<'a> Recording<'a> {
    #[inline]
    pub fn new(track: Option<(TrackId, Stamp)>, of_type: (TypeId, &'a Arc<Schema>), bytes: &'a [u8]) -> Self {
        Self { track, of_type, rest: bytes, events: 0, recorded_events: 0, waiting_bytes: 0 }
    }

    /// How many it has been given.
    #[inline]
    pub fn events(&self) -> u32 {
        self.events
    }

    /// Takes the burst that follows the last.
    #[inline]
    pub fn add(&mut self, burst: &Burst<'_>, shared: &mut Shared) {
        self.events += burst.len() as u32;
        self.waiting_bytes += burst.frames().len();
        if self.waiting_bytes >= RECORDED_BYTES {
            self.flush(shared);
        }
    }

    #[inline]
    pub fn flush(&mut self, shared: &mut Shared) {
        let (frames, rest) = self.rest.split_at(self.waiting_bytes);
        if let Some((track, first)) = self.track.filter(|_| !frames.is_empty()) {
            let (stamp, count) =
                (first.after(self.recorded_events.into()), self.events - self.recorded_events);
            shared.record(track, &[self.of_type], stamp, count, frames);
        }
        (self.rest, self.recorded_events, self.waiting_bytes) = (rest, self.events, 0);
    }
}
