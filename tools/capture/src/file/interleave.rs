//! Puts the packets of several interfaces in order of time.
//!
//! dumpcap reads each interface in a thread of its own, and writes what each has gathered in turn. So a file can
//! have a quarter of a second of one line before the same stretch of the other.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::Packet;
use crate::{Nanos, SECOND};

/// A packet waits for a silent interface until the file has got so far past it, or so much is waiting.
const WINDOW: Nanos = 2 * SECOND;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Interleave {
    /// For each interface that has any, in the file's order and with their places in it.
    queues: HashMap<u32, VecDeque<(u64, Packet<'static>)>>,
    /// The time, place and interface of each queue's first.
    fronts: BTreeSet<(Nanos, u64, u32)>,
    pushed: u64,
    latest: Nanos,
    bytes: usize,
}

impl Interleave {
    pub fn push(&mut self, packet: Packet<'_>) {
        let packet = Packet { bytes: packet.bytes.into_owned().into(), ..packet };
        (self.pushed, self.latest) = (self.pushed + 1, packet.time);
        self.bytes += size_of::<Packet<'_>>() + packet.bytes.len();
        let queue = self.queues.entry(packet.interface).or_default();
        if queue.is_empty() {
            self.fronts.insert((packet.time, self.pushed, packet.interface));
        }
        queue.push_back((self.pushed, packet));
    }

    /// The earliest packet, unless another of so many `interfaces` may yet bring an earlier one.
    #[inline]
    pub fn pop(&mut self, interfaces: usize) -> Option<Packet<'static>> {
        let &(time, _, interface) = self.fronts.first()?;
        if self.fronts.len() < interfaces && time.abs_diff(self.latest) <= WINDOW && self.bytes <= MAX_BYTES {
            return None;
        }
        self.fronts.pop_first();
        let queue = self.queues.get_mut(&interface)?;
        let (_, packet) = queue.pop_front()?;
        match queue.front() {
            Some((place, next)) => _ = self.fronts.insert((next.time, *place, interface)),
            None => _ = self.queues.remove(&interface),
        }
        self.bytes -= size_of::<Packet<'_>>() + packet.bytes.len();
        Some(packet)
    }
}
