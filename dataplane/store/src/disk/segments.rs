//! The segments in a folder, and which goes next.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tamis_wire::frame::TypeId;

use super::format::{self, INDEX, Record};
use crate::Stream;
use crate::block::{Block, Point};

/// What a segment's two files take however little they hold.
const FILE_BYTES: usize = 8 << 10;
/// What a block is counted for beside its events: its record, and its place in memory.
const BLOCK_BYTES: usize = 512;

/// Who a segment is counted to. The one that holds most gives up its oldest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Stream(u32),
    Source(Arc<str>),
    /// A token's streams of earlier epochs that began with one type. Were they apart, each restart would
    /// shrink the share of the present ones.
    Past(Arc<str>, Option<TypeId>),
}

/// Blocks in a row, of one stream, in one pair of files.
pub struct Segment {
    /// That of its events.
    path: Arc<Path>,
    /// Its epoch's place.
    epoch: usize,
    core: u8,
    stream: Arc<Stream>,
    stream_id: u32,
    /// Those that never reached the disk are among them.
    blocks: Vec<Arc<Block>>,
    event_bytes: u64,
    index_bytes: u64,
    /// The records that wait until their blocks are on the disk.
    unwritten: Vec<u8>,
}

impl Segment {
    pub fn new(path: Arc<Path>, (epoch, core): (usize, u8), stream: Arc<Stream>, stream_id: u32) -> Self {
        Self {
            path,
            epoch,
            core,
            stream,
            stream_id,
            blocks: vec![],
            event_bytes: 0,
            index_bytes: 0,
            unwritten: vec![],
        }
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.path
    }

    /// Its epoch's place, and its core.
    pub fn log(&self) -> (usize, u8) {
        (self.epoch, self.core)
    }

    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    pub fn stream_id(&self) -> u32 {
        self.stream_id
    }

    pub fn blocks(&self) -> &[Arc<Block>] {
        &self.blocks
    }

    /// What it is counted for.
    pub fn bytes(&self) -> usize {
        FILE_BYTES + self.event_bytes as usize + self.blocks.len() * BLOCK_BYTES
    }

    pub fn start(&self) -> Option<Point> {
        Some(self.blocks.first()?.start())
    }

    pub fn end(&self) -> Point {
        self.blocks.last().and_then(|block| block.contents()).map_or_else(Point::default, |it| it.end)
    }

    pub fn types(&self) -> Vec<TypeId> {
        let types = self.blocks.iter().filter_map(|block| block.contents()).flat_map(|it| &it.types);
        Vec::from_iter(BTreeSet::from_iter(types.copied()))
    }

    /// Adds a closed block, so many bytes of which are in its file.
    pub fn add_block(&mut self, block: Arc<Block>, stored_bytes: u64) {
        self.blocks.push(block);
        self.event_bytes += stored_bytes;
    }

    pub fn add_record(&mut self, record: &Record) {
        format::put_record(record, &mut self.unwritten);
    }

    /// Writes a block's bytes after the others, and returns their offset.
    pub fn write_events(&self, bytes: &[u8]) -> io::Result<u64> {
        format::options().open(&self.path)?.write_all_at(bytes, self.event_bytes).map(|()| self.event_bytes)
    }

    /// Puts its events on the disk, and only then their records. So no record speaks of a block that is torn.
    pub fn sync(&mut self) -> io::Result<()> {
        format::options().open(&self.path)?.sync_data()?;
        let index = format::options().open(self.path.with_extension(INDEX))?;
        index.write_all_at(&self.unwritten, self.index_bytes)?;
        index.sync_data()?;
        if self.index_bytes == 0 {
            format::sync_folder_of(&self.path)?;
        }
        self.index_bytes += std::mem::take(&mut self.unwritten).len() as u64;
        Ok(())
    }

    pub fn delete_files(&self) {
        for path in [&self.path.with_extension(INDEX), &*self.path] {
            if let Err(error) = fs::remove_file(path)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(file = %path.display(), %error, "cannot delete old history");
            }
        }
    }
}

/// A segment's name among the others. Later ones have higher.
pub type Serial = u64;

#[derive(Default)]
struct Holding {
    bytes: usize,
    /// Oldest first.
    segments: VecDeque<Serial>,
}

#[derive(Default)]
pub struct Segments {
    by_serial: BTreeMap<Serial, (Holder, Segment)>,
    holdings: HashMap<Holder, Holding>,
    next: Serial,
    bytes: usize,
}

impl Segments {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, serial: Serial) -> Option<&Segment> {
        self.by_serial.get(&serial).map(|(_, segment)| segment)
    }

    /// The serial that the next one gets.
    pub fn next_serial(&self) -> Serial {
        self.next
    }

    /// Adds one that is newer than the holder's others.
    pub fn add(&mut self, holder: Holder, segment: Segment) -> Serial {
        let (serial, holding) = (self.next, self.holdings.entry(holder.clone()).or_default());
        holding.segments.push_back(serial);
        holding.bytes += segment.bytes();
        (self.next, self.bytes) = (serial + 1, self.bytes + segment.bytes());
        self.by_serial.insert(serial, (holder, segment));
        serial
    }

    /// Changes one, unless it has gone.
    pub fn edit<T>(&mut self, serial: Serial, change: impl FnOnce(&mut Segment) -> T) -> Option<T> {
        let (holder, segment) = self.by_serial.get_mut(&serial)?;
        let (before, outcome) = (segment.bytes(), change(segment));
        self.holdings.get_mut(holder)?.bytes += segment.bytes() - before;
        self.bytes += segment.bytes() - before;
        Some(outcome)
    }

    /// The holder that has most.
    pub fn largest(&self) -> Option<Holder> {
        self.holdings.iter().max_by_key(|(_, holding)| holding.bytes).map(|(holder, _)| holder.clone())
    }

    /// A holder whose oldest segment ended before this time.
    pub fn expired(&self, oldest_ns: u64) -> Option<Holder> {
        let first = |holding: &Holding| self.get(*holding.segments.front()?);
        let expired =
            self.holdings.iter().find(|(_, it)| first(it).is_some_and(|it| it.end().time_ns < oldest_ns));
        expired.map(|(holder, _)| holder.clone())
    }

    /// Takes out a holder's oldest segment.
    pub fn pop(&mut self, holder: &Holder) -> Option<Segment> {
        let holding = self.holdings.get_mut(holder)?;
        let (_, segment) = self.by_serial.remove(&holding.segments.pop_front()?)?;
        holding.bytes -= segment.bytes();
        self.bytes -= segment.bytes();
        if holding.segments.is_empty() {
            self.holdings.remove(holder);
        }
        Some(segment)
    }

    /// The oldest of a holder's segments that is of this stream.
    pub fn first_of(&self, holder: &Holder, stream: &Arc<Stream>) -> Option<&Segment> {
        let mut segments = self.holdings.get(holder)?.segments.iter().filter_map(|&serial| self.get(serial));
        segments.find(|segment| Arc::ptr_eq(&segment.stream, stream))
    }
}
