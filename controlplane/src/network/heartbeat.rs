//! Whether a peer is alive. The link's core sends the heartbeats and measures the silence, so a busy
//! control thread at either end does not end the link.

use std::time::Duration;

use tamis_dataplane::counters::Traffic;
use tamis_dataplane::{Command, Heartbeat as Beat};
use tamis_wire::message::link::LinkMessage;

use crate::tuning::{Tuning, ms};

#[derive(Default)]
pub(super) struct Heartbeat {
    /// What the core has been told.
    interval_ms: Option<u64>,
    peer_interval: Duration,
}

impl Heartbeat {
    /// The peer will be heard again within this time.
    pub fn handle_peer_interval(&mut self, interval_ms: u32) {
        self.peer_interval = ms(interval_ms.into());
    }

    /// What to tell the core, if the interval is news to it.
    pub fn poll_command(&mut self, tuning: &Tuning) -> Option<Command> {
        let told = self.interval_ms.replace(tuning.heartbeat_ms);
        if told == self.interval_ms {
            return None;
        }
        let mut frame = vec![];
        LinkMessage::Heartbeat { interval_ms: tuning.heartbeat_ms as u32 }.put_frame(&mut frame);
        Some(Command::Watch(Some(Beat { interval: ms(tuning.heartbeat_ms), frame })))
    }

    /// How long the peer has been silent, if that is too long.
    pub fn poll_timeout(&self, traffic: &Traffic, tuning: &Tuning) -> Option<Duration> {
        let silence = ms(traffic.silent_ms.get());
        (silence > ms(tuning.link_timeout_ms).max(3 * self.peer_interval)).then_some(silence)
    }
}
