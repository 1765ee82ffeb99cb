//! Whether a peer is alive. Any byte counts, since its heartbeat may wait behind a long queue.

use std::time::{Duration, Instant};

use tamis_dataplane::counters::Traffic;
use tamis_wire::message::link::LinkMessage;

use crate::tuning::{Tuning, ms};

pub(super) struct Heartbeat {
    next_beat: Instant,
    last_heard: Instant,
    bytes_heard: u64,
    peer_interval: Duration,
}

impl Heartbeat {
    pub fn new(now: Instant) -> Self {
        Self { next_beat: now, last_heard: now, bytes_heard: 0, peer_interval: Duration::ZERO }
    }

    /// The peer will be heard again within this time.
    pub fn handle_peer_interval(&mut self, interval_ms: u32) {
        self.peer_interval = ms(interval_ms.into());
    }

    pub fn handle_traffic(&mut self, traffic: &Traffic, now: Instant) {
        let bytes = traffic.flow.bytes_in.get();
        // A link that is not being read cannot be heard.
        if bytes != self.bytes_heard || traffic.paused.get() != 0 {
            (self.last_heard, self.bytes_heard) = (now, bytes);
        }
    }

    /// The heartbeat to send, if one is due.
    pub fn poll_beat(&mut self, now: Instant, tuning: &Tuning) -> Option<LinkMessage> {
        if now < self.next_beat {
            return None;
        }
        self.next_beat = now + ms(tuning.heartbeat_ms);
        Some(LinkMessage::Heartbeat { interval_ms: tuning.heartbeat_ms as u32 })
    }

    /// How long the peer has been silent, if that is too long.
    pub fn poll_timeout(&self, now: Instant, tuning: &Tuning) -> Option<Duration> {
        let silence = now - self.last_heard;
        (silence > ms(tuning.link_timeout_ms).max(3 * self.peer_interval)).then_some(silence)
    }
}
