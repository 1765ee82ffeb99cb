//! Packets that wait until it is known where they belong.

use std::collections::BTreeMap;

use super::Segment;
use crate::net::Arrival;
use crate::{Nanos, SECOND};

/// For each kind of wait, in each session. Past it the wait ends early.
const MAX_BYTES: usize = 8 << 20;

/// A copy of a packet.
pub(super) struct Stored {
    first: u64,
    count: u16,
    blocks: Box<[u8]>,
    pub arrival: Arrival,
}

impl Stored {
    pub fn new(segment: Segment<'_>, arrival: Arrival) -> Self {
        Self { first: segment.first, count: segment.count, blocks: segment.blocks.into(), arrival }
    }

    pub fn segment(&self) -> Segment<'_> {
        Segment { session: 0, first: self.first, count: self.count, blocks: &self.blocks, convincing: true }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.blocks.len()
    }
}

/// The packets that are ahead of the sequence, and wait for what lies between.
#[derive(Default)]
pub(super) struct Ahead {
    /// By first number, and then in order of arrival.
    packets: BTreeMap<(u64, u64), Stored>,
    ever_added: u64,
    bytes: usize,
    since: Option<Nanos>,
}

impl Ahead {
    pub fn add(&mut self, packet: Stored) {
        self.bytes += packet.bytes();
        self.since.get_or_insert(packet.arrival.time);
        self.packets.insert((packet.first, self.ever_added), packet);
        self.ever_added += 1;
    }

    /// Takes the first packet, if it begins at `next` or before.
    pub fn pop_due(&mut self, next: u64) -> Option<Stored> {
        let packet = self.packets.first_entry().filter(|entry| entry.key().0 <= next)?.remove();
        self.bytes -= packet.bytes();
        self.since = self.packets.first_key_value().map(|(_, first)| first.arrival.time);
        Some(packet)
    }

    /// The lowest number that waits.
    pub fn first(&self) -> Option<u64> {
        self.packets.first_key_value().map(|(&(first, _), _)| first)
    }

    /// The number after the last packet.
    pub fn end(&self) -> Option<u64> {
        self.packets.last_key_value().map(|(_, packet)| packet.segment().end())
    }

    /// Since when the first packet has waited.
    pub fn since(&self) -> Option<Nanos> {
        self.since
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }
}

/// The packets with old numbers that may be a retransmission, or else the beginning of a restart. After a
/// retransmission the old sequence goes on, with a heartbeat at the latest.
#[derive(Default)]
pub(super) struct Behind {
    /// In order of arrival.
    packets: Vec<Stored>,
    bytes: usize,
    /// Whether one of them is where a sequence would begin.
    has_beginning: bool,
}

impl Behind {
    /// Feeds send a heartbeat each second.
    pub const PATIENCE: Nanos = 3 * SECOND;

    pub fn add(&mut self, packet: Stored, is_beginning: bool) {
        self.bytes += packet.bytes();
        self.has_beginning |= is_beginning;
        self.packets.push(packet);
    }

    /// Whether the latest came on the same line.
    pub fn is_on(&self, arrival: Arrival) -> bool {
        self.packets.last().is_some_and(|packet| packet.arrival.line() == arrival.line())
    }

    pub fn since(&self) -> Option<Nanos> {
        self.packets.first().map(|packet| packet.arrival.time)
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// The verdict when the old sequence has stayed silent: they began at a beginning, or have kept coming.
    pub fn is_restart(&self) -> bool {
        let latest = self.packets.last().map(|packet| packet.arrival.time);
        let span = self.since().zip(latest).map_or(0, |(first, last)| first.abs_diff(last));
        self.has_beginning || self.is_full() || span > Self::PATIENCE / 2
    }

    pub fn take(&mut self) -> Vec<Stored> {
        std::mem::take(self).packets
    }
}
