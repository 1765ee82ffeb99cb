//! A stretch of one stream.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};

use tamis_wire::codec_struct;
use tamis_wire::frame::TypeId;

use crate::Stream;
use crate::buffer::Buffer;
use crate::disk::Place;
use crate::outline::Outline;
use crate::run::Run;

/// A place in a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub number: u64,
    pub arrival: u64,
    pub time_ns: u64,
}

codec_struct!(Point { number, arrival, time_ns });

impl Point {
    pub fn start_of(run: &Run<'_>) -> Self {
        Self { number: run.number, arrival: run.arrival, time_ns: run.time_ns }
    }

    /// The number and the arrival after the run's last, and its time.
    #[inline]
    pub fn end_of(run: &Run<'_>) -> Self {
        Self { number: run.end_number(), arrival: run.end_arrival(), time_ns: run.time_ns }
    }
}

/// What is known of a block once it is closed.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub end: Point,
    pub bytes: usize,
    /// [`TypeId::ANY`] stands for those that are not known.
    pub types: Vec<TypeId>,
}

impl Contents {
    pub fn add(&mut self, run: &Run<'_>) {
        self.add_of_types(run, run.by_type().map(|run| run.type_id));
    }

    /// The same for a run whose types are known.
    #[inline]
    pub fn add_of_types(&mut self, run: &Run<'_>, types: impl Iterator<Item = TypeId>) {
        (self.end, self.bytes) = (Point::end_of(run), self.bytes + run.bytes());
        for type_id in types {
            if let Err(at) = self.types.binary_search(&type_id) {
                self.types.insert(at, type_id);
            }
        }
    }
}

/// Where a block's bytes are.
pub enum Home {
    /// Until its core needs the memory. The first so many bytes have become blocks on the disk.
    Memory {
        buffer: Weak<Buffer>,
        stored_bytes: AtomicUsize,
    },
    Disk(Place),
    /// It never reached the disk, or its record there is damaged.
    Lost,
}

/// A block's place in its log: its first arrival, and then its home and its stream. One in memory comes before its
/// copy on the disk.
pub type Key = (u64, bool, u32);

pub struct Block {
    stream: Arc<Stream>,
    /// The stream's id in the block's epoch.
    stream_id: u32,
    start: Point,
    home: Home,
    contents: OnceLock<Contents>,
    outlines: OnceLock<Vec<Outline>>,
}

impl Block {
    pub fn new(stream: Arc<Stream>, stream_id: u32, start: Point, home: Home) -> Self {
        Self { stream, stream_id, start, home, contents: OnceLock::new(), outlines: OnceLock::new() }
    }

    pub fn key(&self) -> Key {
        (self.start.arrival, !matches!(self.home, Home::Memory { .. }), self.stream_id)
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    pub fn stream_id(&self) -> u32 {
        self.stream_id
    }

    pub fn start(&self) -> Point {
        self.start
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Its bytes, if they are in memory still.
    #[inline]
    pub fn buffer(&self) -> Option<Arc<Buffer>> {
        if let Home::Memory { buffer, .. } = &self.home { buffer.upgrade() } else { None }
    }

    /// None while it is open.
    pub fn contents(&self) -> Option<&Contents> {
        self.contents.get()
    }

    /// Nothing more is appended to it.
    pub fn close(&self, contents: Contents) {
        let was_open = self.contents.set(contents).is_ok();
        debug_assert!(was_open);
    }

    pub fn outlines(&self) -> Option<&[Outline]> {
        self.outlines.get().map(Vec::as_slice)
    }

    pub fn set_outlines(&self, outlines: Vec<Outline>) {
        self.outlines.set(outlines).ok();
    }

    pub fn stored_bytes(&self) -> usize {
        if let Home::Memory { stored_bytes, .. } = &self.home { stored_bytes.load(Acquire) } else { 0 }
    }

    pub fn set_stored_bytes(&self, bytes: usize) {
        if let Home::Memory { stored_bytes, .. } = &self.home {
            stored_bytes.store(bytes, Release);
        }
    }

    /// Whether it is a block in memory, all of which is on the disk too.
    pub fn is_stored(&self) -> bool {
        self.contents().is_some_and(|contents| contents.bytes > 0 && contents.bytes == self.stored_bytes())
    }
}
