//! The blocks of one core in one epoch. Lock-free maps hold them, so any core may read while one adds.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_skiplist::SkipMap;
use tamis_wire::frame::TypeId;

use crate::block::{Block, Key, Point};

/// How far events have been given up.
#[derive(Default)]
pub struct Horizon {
    /// The arrival after the last of them, and its time.
    arrival: AtomicU64,
    time_ns: AtomicU64,
    /// The log's count of losses when it last moved.
    serial: AtomicU64,
}

impl Horizon {
    /// Only its arrival and its time count.
    pub fn point(&self) -> Point {
        Point { number: 0, arrival: self.arrival.load(Acquire), time_ns: self.time_ns.load(Acquire) }
    }

    #[inline]
    fn raise(&self, end: Point, serial: u64) {
        self.time_ns.store(self.time_ns.load(Relaxed).max(end.time_ns), Release);
        self.arrival.store(self.arrival.load(Relaxed).max(end.arrival), Release);
        self.serial.store(serial, Release);
    }
}

#[derive(Default)]
pub struct Log {
    blocks: SkipMap<Key, Arc<Block>>,
    /// All arrivals before this are in its blocks, or behind a horizon.
    head: AtomicU64,
    horizons: SkipMap<TypeId, Horizon>,
    /// How often one of those has moved.
    losses: AtomicU64,
    /// For what arrived while no history was kept. It moves with each burst, so it is not counted.
    unkept: Horizon,
}

impl Log {
    pub fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    #[inline]
    pub fn set_head(&self, head: u64) {
        self.head.store(head, Release);
    }

    pub fn insert(&self, block: Arc<Block>) {
        self.blocks.insert(block.key(), block);
    }

    pub fn remove(&self, block: &Block) {
        self.blocks.remove(&block.key());
    }

    /// The block that follows the one with this key, or the first.
    pub fn block_after(&self, key: Option<Key>) -> Option<Arc<Block>> {
        let entry = self.blocks.lower_bound(key.as_ref().map_or(Bound::Unbounded, Bound::Excluded))?;
        Some(entry.value().clone())
    }

    /// Events of these types are about to be given up, as far as `end`. It must come before their block is
    /// removed, so that a reader who misses the block finds the horizon. One thread makes all of a log's calls.
    pub fn give_up(&self, types: &[TypeId], end: Point) {
        let serial = self.losses() + 1;
        for &type_id in types {
            self.horizons.get_or_insert_with(type_id, Horizon::default).value().raise(end, serial);
        }
        self.losses.fetch_add(1, AcqRel);
    }

    pub fn losses(&self) -> u64 {
        self.losses.load(Acquire)
    }

    /// Each type's horizon that has moved since the log had so many `losses`.
    pub fn horizons_since(&self, losses: u64) -> impl Iterator<Item = (TypeId, Point)> {
        let moved = self.horizons.iter().filter(move |entry| entry.value().serial.load(Acquire) > losses);
        moved.map(|entry| (*entry.key(), entry.value().point()))
    }

    pub fn unkept(&self) -> Point {
        self.unkept.point()
    }

    #[inline]
    pub fn leave_unkept(&self, end: Point) {
        self.unkept.raise(end, 0);
    }
}
