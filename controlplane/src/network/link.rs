//! What a router knows of one link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Traffic;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::{Greeting, LinkMessage, View};

use super::confirm::Confirmation;
use super::interest::Window;
use super::types::RemoteType;
use crate::access::Grant;
use crate::outbox::Outbox;
use crate::tuning::{Tuning, ms};

pub(crate) struct Link {
    pub interface: InterfaceId,
    pub peer: Greeting,
    pub grant: Arc<Grant>,
    pub traffic: Arc<Traffic>,
    /// Whether it is in this router's tree.
    pub attached: bool,
    /// Whether its events are taken. That needs the whole tree to agree.
    pub forwarding: bool,
    /// The last round that the peer has reported as a child.
    pub swept: Option<(View, u8)>,
    /// By the peer's id.
    pub types: BTreeMap<TypeId, RemoteType>,
    pub type_ids: BTreeMap<String, TypeId>,
    /// What has been offered to the peer.
    pub offers: BTreeSet<TypeId>,
    /// Whether the peer has been told of a `block` subscriber on this side.
    pub told_blocking: bool,
    /// Whether it has told of one on its side.
    pub blocking: bool,
    pub window: Window,
    pub probes: Probes,
    /// The peer's probes that are yet to be echoed.
    pub echoes: VecDeque<(u64, Confirmation)>,
    pub control_bytes_out: u64,
    pub pulse: Pulse,
}

/// How much of what this router has said is known to be in force beyond the link.
#[derive(Default)]
pub(crate) struct Probes {
    pub sent: u64,
    pub echoed: u64,
    /// Whether something has been said, or is about to be, that no probe has followed.
    pub unprobed: bool,
    /// Whether somebody waits for the next probe.
    pub wanted: bool,
    /// Whether a wider summary is still to be sent.
    pub behind: bool,
}

impl Link {
    pub fn new(
        interface: InterfaceId,
        peer: Greeting,
        grant: Arc<Grant>,
        traffic: Arc<Traffic>,
        now: Instant,
    ) -> Self {
        Self {
            interface,
            peer,
            grant,
            traffic,
            attached: false,
            forwarding: false,
            swept: None,
            types: BTreeMap::new(),
            type_ids: BTreeMap::new(),
            offers: BTreeSet::new(),
            told_blocking: false,
            blocking: false,
            window: Window::default(),
            probes: Probes::default(),
            echoes: VecDeque::new(),
            control_bytes_out: 0,
            pulse: Pulse { heard: now, bytes_heard: 0, beat: None, peer_interval: Duration::ZERO },
        }
    }

    /// Returns the frame's size.
    pub fn tell(&mut self, message: &LinkMessage, outbox: &mut Outbox) -> usize {
        let bytes = outbox.after.tell(self.interface, message);
        self.control_bytes_out += bytes as u64;
        bytes
    }

    /// Says something that acknowledgements must wait for.
    pub fn promise(&mut self, message: &LinkMessage, outbox: &mut Outbox) {
        self.probes.unprobed = true;
        self.tell(message, outbox);
    }
}

/// Whether the peer is alive. Any byte counts, since a heartbeat may wait behind a long queue.
pub(crate) struct Pulse {
    heard: Instant,
    bytes_heard: u64,
    beat: Option<Instant>,
    pub peer_interval: Duration,
}

impl Pulse {
    /// Sends a heartbeat if one is due. Returns how long the peer has been silent, if that is too long.
    pub fn check(link: &mut Link, now: Instant, tuning: &Tuning, outbox: &mut Outbox) -> Option<Duration> {
        let pulse = &mut link.pulse;
        if pulse.beat.is_none_or(|due| now >= due) {
            pulse.beat = Some(now + ms(tuning.heartbeat_ms));
            outbox
                .after
                .tell(link.interface, &LinkMessage::Heartbeat { interval_ms: tuning.heartbeat_ms as u32 });
        }
        let bytes = link.traffic.flow.bytes_in.get();
        // A link that is not being read cannot be heard.
        if std::mem::replace(&mut pulse.bytes_heard, bytes) != bytes || link.traffic.paused.get() != 0 {
            pulse.heard = now;
        }
        Some(now - pulse.heard)
            .filter(|&silence| silence > ms(tuning.link_timeout_ms).max(3 * pulse.peer_interval))
    }
}
