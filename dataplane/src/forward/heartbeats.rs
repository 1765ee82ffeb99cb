//! Heartbeats out, and silence in. A core does both, so neither waits for the control thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tamis_index::InterfaceId;

use crate::Heartbeat;
use crate::counters::Traffic;

const TICK: Duration = Duration::from_millis(25);
/// A core that was kept from running could not hear, so no tick counts for more silence than this.
const LONGEST_TICK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Heartbeats {
    watched: BTreeMap<InterfaceId, Watched>,
    last_tick: Duration,
}

struct Watched {
    traffic: Arc<Traffic>,
    heartbeat: Option<Heartbeat>,
    /// None until this heartbeat has been sent once.
    last_beat: Option<Duration>,
    bytes_heard: u64,
    silence: Duration,
}

impl Heartbeats {
    pub fn watch(&mut self, id: InterfaceId, traffic: Arc<Traffic>, heartbeat: Option<Heartbeat>) {
        let silence = Duration::from_millis(traffic.silent_ms.get());
        let bytes_heard = traffic.flow.bytes_in.get();
        self.watched.insert(id, Watched { traffic, heartbeat, last_beat: None, bytes_heard, silence });
    }

    pub fn forget(&mut self, id: InterfaceId) {
        self.watched.remove(&id);
    }

    pub fn deadline(&self) -> Option<Duration> {
        (!self.watched.is_empty()).then(|| self.last_tick + TICK)
    }

    /// Measures each interface's silence, and has `send` send the heartbeats that are due.
    pub fn tick(&mut self, now: Duration, mut send: impl FnMut(InterfaceId, &[u8])) {
        if self.deadline().is_none_or(|due| now < due) {
            return;
        }
        let elapsed = (now - std::mem::replace(&mut self.last_tick, now)).min(LONGEST_TICK);
        for (&id, watched) in &mut self.watched {
            watched.listen(elapsed);
            if let Some(frame) = watched.poll_beat(now) {
                send(id, frame);
            }
        }
    }
}

impl Watched {
    /// Any byte counts, since a heartbeat may wait behind a long queue. One that is not being read cannot be heard.
    fn listen(&mut self, elapsed: Duration) {
        let bytes = self.traffic.flow.bytes_in.get();
        let is_silent = bytes == self.bytes_heard && self.traffic.paused.get() == 0;
        self.bytes_heard = bytes;
        self.silence = if is_silent { self.silence + elapsed } else { Duration::ZERO };
        self.traffic.silent_ms.set(self.silence.as_millis() as u64);
    }

    /// The first one tells the interval. Later ones would add nothing to a queue that waits.
    fn poll_beat(&mut self, now: Duration) -> Option<&[u8]> {
        let heartbeat = self.heartbeat.as_ref()?;
        let is_due = |last| now - last >= heartbeat.interval && self.traffic.queued_bytes.get() == 0;
        if !self.last_beat.is_none_or(is_due) {
            return None;
        }
        self.last_beat = Some(now);
        Some(&heartbeat.frame)
    }
}
