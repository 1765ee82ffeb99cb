//! The interfaces of a core that may read history, followers and links alike, and whose turn it is.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tamis_index::InterfaceId;

/// The work of one turn at reading.
pub const SLICE: usize = 32_000;
/// How soon a reader asks again for a block from the disk.
const DISK_POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Readers {
    all: BTreeSet<InterfaceId>,
    ready: VecDeque<InterfaceId>,
    /// Those that wait for the disk.
    fetching: Vec<InterfaceId>,
}

impl Readers {
    pub fn all(&self) -> Vec<InterfaceId> {
        self.all.iter().copied().collect()
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// How soon it must be [woken](Self::wake), if at all.
    pub fn patience(&self) -> Option<Duration> {
        (!self.fetching.is_empty()).then_some(DISK_POLL)
    }

    /// Gives those that wait for the disk another turn.
    pub fn wake(&mut self) {
        self.ready.extend(self.fetching.drain(..));
    }

    pub fn poll_turn(&mut self) -> Option<InterfaceId> {
        self.ready.pop_front()
    }

    pub fn add(&mut self, id: InterfaceId) {
        self.all.insert(id);
    }

    /// One gets a turn.
    pub fn schedule(&mut self, id: InterfaceId) {
        self.ready.push_back(id);
    }

    /// One gets its turn a little later.
    pub fn postpone(&mut self, id: InterfaceId) {
        self.fetching.push(id);
    }

    pub fn forget(&mut self, id: InterfaceId) {
        self.all.remove(&id);
        self.ready.retain(|&other| other != id);
        self.fetching.retain(|&other| other != id);
    }
}
