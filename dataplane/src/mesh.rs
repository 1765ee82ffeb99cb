//! The rings between cores, and the doorbells that wake them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

const RING_BATCHES: usize = 8;

/// Wakes a core, at the cost of a system call only if it sleeps.
pub struct Doorbell {
    asleep: CachePadded<AtomicBool>,
    /// Never read: both I/O modes react to each write.
    event: OwnedFd,
}

impl Doorbell {
    fn new() -> io::Result<Self> {
        Ok(Self {
            asleep: CachePadded::default(),
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// Call after queueing the work. With the fence in [`set_asleep`](Self::set_asleep), either
    /// this sees the sleeper or the sleeper sees the work.
    pub fn ring(&self) {
        fence(SeqCst);
        if self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed) {
            rustix::io::write(&self.event, &1_u64.to_ne_bytes()).ok();
        }
    }

    /// Call before the last look for work.
    pub fn set_asleep(&self) {
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
    }

    pub fn set_awake(&self) {
        self.asleep.store(false, Relaxed);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// One direction between two cores. Emptied buffers travel back, so that none is allocated.
struct Ring {
    full: ArrayQueue<Vec<u8>>,
    empty: ArrayQueue<Vec<u8>>,
}

pub struct Mesh {
    pub doorbells: Vec<Doorbell>,
    pub stopping: AtomicBool,
    /// For events that have been matched.
    pub handoffs: Rings,
    /// For datagrams that a device's queue gave to another core than their lane's.
    pub strays: Rings,
}

impl Mesh {
    pub fn new(cores: usize) -> io::Result<Self> {
        Ok(Self {
            doorbells: (0..cores).map(|_| Doorbell::new()).collect::<io::Result<_>>()?,
            stopping: AtomicBool::new(false),
            handoffs: Rings::new(cores),
            strays: Rings::new(cores),
        })
    }

    pub fn has_batches(&self, core: usize) -> bool {
        self.handoffs.0[core].iter().chain(&self.strays.0[core]).any(|ring| !ring.full.is_empty())
    }
}

/// A ring from each core to each: by receiving core, then by sending core.
pub struct Rings(Vec<Vec<Ring>>);

impl Rings {
    fn new(cores: usize) -> Self {
        let ring = |_| Ring { full: ArrayQueue::new(RING_BATCHES), empty: ArrayQueue::new(RING_BATCHES + 2) };
        Self((0..cores).map(|_| (0..cores).map(ring).collect()).collect())
    }

    /// Sends `batch` and leaves an empty one in its place, unless the ring is full.
    pub fn try_send(&self, from: usize, to: usize, batch: &mut Vec<u8>) -> bool {
        let ring = &self.0[to][from];
        let refused = ring.full.push(std::mem::take(batch)).err();
        let sent = refused.is_none();
        *batch = refused.or_else(|| ring.empty.pop()).unwrap_or_default();
        sent
    }

    /// Hands over every batch that was sent to a core before this call. Returns whether there was any.
    pub fn receive(&self, core: usize, mut each: impl FnMut(&[u8])) -> bool {
        let mut any = false;
        for ring in &self.0[core] {
            for mut batch in std::iter::from_fn(|| ring.full.pop()).take(RING_BATCHES) {
                each(&batch);
                batch.clear();
                ring.empty.push(batch).ok();
                any = true;
            }
        }
        any
    }
}
