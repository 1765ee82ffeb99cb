//! How far each origin's events have come through this core.

use std::collections::{BTreeMap, BTreeSet};

/// By origin and then by the origin's core: the arrival before which this core's interfaces have been offered all.
#[derive(Default)]
pub struct Heads {
    by_origin: BTreeMap<u64, Vec<u64>>,
    moved: BTreeSet<u64>,
}

impl Heads {
    pub fn of(&self, origin: u64) -> &[u64] {
        self.by_origin.get(&origin).map_or(&[], Vec::as_slice)
    }

    pub fn handle_head(&mut self, origin: u64, core: u8, head: u64) {
        let (heads, core) = (self.by_origin.entry(origin).or_default(), usize::from(core));
        heads.resize(heads.len().max(core + 1), 0);
        heads[core] = head.max(heads[core]);
        self.moved.insert(origin);
    }

    /// The next origin that has moved since it was last named.
    pub fn poll_moved(&mut self) -> Option<u64> {
        self.moved.pop_first()
    }

    pub fn retain(&mut self, is_known: impl Fn(u64) -> bool) {
        self.by_origin.retain(|&origin, _| is_known(origin));
    }
}
