//! The thread that copies blocks from memory to the disk, and keeps the folder within its limits.
//!
//! A block that is still open is copied as far as it goes whenever a sync is due, so one block in memory may become
//! several on the disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use tamis_wire::frame::TypeId;

use super::format::{self, BlockRecord, EPOCH_FILE, EVENTS, EndRecord, EpochRecord, HorizonRecord, Record};
use super::segments::{Holder, Segment, Segments, Serial};
use super::{Place, journal};
use crate::History;
use crate::block::{Block, Contents, Home, Point};
use crate::outline::Outline;
use crate::run::Run;

/// A segment is deleted as a whole, so it is about one part in so many of the folder's limit, within these sizes.
const SEGMENTS: usize = 32;
const SEGMENT_BYTES: [usize; 2] = [32 << 10, 64 << 20];

/// An epoch's folder, and what its `epoch` file says.
pub struct EpochFile {
    pub folder: PathBuf,
    pub record: EpochRecord,
}

/// The end of a stream of the present epoch.
#[derive(Default)]
struct Tail {
    core: u8,
    /// The segment that takes its next block, and the stage of each type in that one's index.
    open: Option<(Serial, BTreeMap<TypeId, usize>)>,
    /// All that it has carried.
    types: BTreeSet<TypeId>,
    end: Point,
}

pub struct Writer {
    history: Arc<History>,
    segments: Segments,
    epochs: Vec<EpochFile>,
    tails: HashMap<u32, Tail>,
    journal: journal::Writer,
    /// The blocks that are open or have yet to be copied, oldest first, each with its core.
    pending: Vec<(u8, Arc<Block>)>,
    unsynced: BTreeSet<Serial>,
    /// The places of the epochs whose files are out of date.
    unsaved: BTreeSet<usize>,
    /// The latest thing to have gone wrong since the last sync.
    failure: Option<String>,
    is_failing: bool,
}

impl Writer {
    pub fn new(
        history: Arc<History>,
        segments: Segments,
        epochs: Vec<EpochFile>,
        journal: journal::Writer,
    ) -> Self {
        let (tails, pending, unsynced, failure) = Default::default();
        let unsaved = BTreeSet::from([epochs.len() - 1]);
        let mut writer = Self {
            history,
            segments,
            epochs,
            tails,
            journal,
            pending,
            unsynced,
            unsaved,
            failure,
            is_failing: false,
        };
        // Before any position of this epoch is given out, a later start must be able to know of it.
        writer.save_epochs();
        writer.trim();
        writer
    }

    pub fn run(mut self) {
        let (history, mut last_sync) = (self.history.clone(), Instant::now());
        let queues = history.queues();
        loop {
            // In this order, so that a receipt speaks of every block that was opened before it was asked for.
            let is_stopping = queues.is_stopping.load(Acquire);
            let receipts = Vec::from_iter(std::iter::from_fn(|| queues.syncs.pop()));
            self.pending.extend(std::iter::from_fn(|| queues.blocks.pop()));
            if let Err(error) = self.journal.work(&queues.journal) {
                self.note_failure(error.to_string());
            }
            let interval = history.sync_interval() / 2;
            let is_due = is_stopping || !receipts.is_empty() || last_sync.elapsed() >= interval;
            for (core, block) in std::mem::take(&mut self.pending) {
                if !self.copy(core, &block, is_due) {
                    self.pending.push((core, block));
                }
            }
            if is_due {
                last_sync = Instant::now();
                self.trim();
                let outcome = self.sync();
                receipts.iter().for_each(|receipt| _ = receipt.0.set(outcome.clone()));
            }
            if is_stopping {
                return self.finish();
            }
            std::thread::park_timeout(interval.saturating_sub(last_sync.elapsed()));
        }
    }

    /// Copies what is new in a block, if that is closed or a sync `is_due`. Returns whether the block is done with.
    fn copy(&mut self, core: u8, block: &Arc<Block>, is_due: bool) -> bool {
        let is_closed = block.contents().is_some();
        if !is_closed && !is_due {
            return false;
        }
        if let Some(buffer) = block.buffer() {
            let (bytes, stored) = (buffer.bytes(), block.stored_bytes());
            if bytes.len() > stored {
                match self.store(core, block, &bytes[stored..]) {
                    Ok(()) => block.set_stored_bytes(bytes.len()),
                    Err(error) => self.note_failure(error.to_string()),
                }
            }
        } else if !block.is_stored() {
            self.note_failure("the disk does not keep up with the events".to_owned());
        }
        match block.contents().filter(|_| is_closed || block.buffer().is_none()) {
            None => return false,
            Some(_) if block.is_stored() => self.history.epoch().logs[usize::from(core)].remove(block),
            // It stays in the log, and is read while its memory lasts. After that it stands for a gap.
            Some(Contents { end, types, .. }) => {
                block.stream().count_failure();
                let serial = self.segment_for(core, block, types);
                self.segments.edit(serial, |segment| segment.add_block(block.clone(), 0));
                self.tails.entry(block.stream_id()).or_default().end = *end;
            }
        }
        self.shorten_to(self.history.limit_bytes());
        true
    }

    /// Makes a block on the disk of some runs of one in memory.
    fn store(&mut self, core: u8, origin: &Arc<Block>, bytes: &[u8]) -> io::Result<()> {
        let mut contents = Contents::default();
        Run::all(bytes).for_each(|run| contents.add(&run));
        let start = Run::all(bytes).next().map_or(origin.start(), |run| Point::start_of(&run));
        let (serial, offset, path) = loop {
            let serial = self.segment_for(core, origin, &contents.types);
            let segment = self.segments.get(serial).expect("it has just been found");
            match segment.write_events(bytes) {
                Ok(offset) => break (serial, offset, segment.path().clone()),
                Err(error) if is_full(&error) && self.segments.bytes() > segment.bytes() => {
                    self.shorten_to(self.segments.bytes() - 1);
                }
                Err(error) => return Err(error),
            }
        };
        let outlines = Outline::of_block(bytes, |type_id| self.history.schema(type_id));
        let (end, checksum, length) = (contents.end, crc32fast::hash(bytes), bytes.len() as u32);
        let place = Place { path, offset, bytes: length, checksum, type_ids: None };
        let block =
            Arc::new(Block::new(origin.stream().clone(), origin.stream_id(), start, Home::Disk(place)));
        block.close(contents);
        block.set_outlines(outlines.clone());
        let previous = std::mem::replace(&mut self.tails.entry(origin.stream_id()).or_default().end, end);
        let record = BlockRecord { core, previous, start, end, offset, bytes: length, checksum, outlines };
        self.segments.edit(serial, |segment| {
            segment.add_record(&Record::Block(record));
            segment.add_block(block.clone(), length.into());
        });
        if origin.stream().oldest().is_none() {
            origin.stream().set_oldest(Some(start.number));
        }
        self.history.epoch().logs[usize::from(core)].insert(block);
        Ok(())
    }

    /// The segment that takes a stream's next block, with the definitions of these types in its index.
    fn segment_for(&mut self, core: u8, block: &Block, types: &[TypeId]) -> Serial {
        let Self { history, segments, tails, epochs, unsynced, .. } = self;
        let (stream, tail) = (block.stream(), tails.entry(block.stream_id()).or_default());
        let most_bytes = (history.limit_bytes() / SEGMENTS).clamp(SEGMENT_BYTES[0], SEGMENT_BYTES[1]);
        let since_ns = block.start().time_ns.saturating_sub(history.age_ns() / 8);
        let has_room =
            |it: &Segment| it.bytes() < most_bytes && it.start().is_none_or(|it| it.time_ns >= since_ns);
        tail.open.take_if(|(serial, _)| !segments.get(*serial).is_some_and(has_room));
        let (serial, written) = tail.open.get_or_insert_with(|| {
            let name = format!("{}-{}.{EVENTS}", block.stream_id(), segments.next_serial());
            let path = epochs[epochs.len() - 1].folder.join(name);
            let mut segment =
                Segment::new(path.into(), (epochs.len() - 1, core), stream.clone(), block.stream_id());
            let (token, source) = (stream.token().to_string(), stream.source().map(ToString::to_string));
            segment.add_record(&Record::Segment { token, source, core, previous: tail.end });
            let holder = stream.source().cloned().map_or(Holder::Stream(block.stream_id()), Holder::Source);
            (segments.add(holder, segment), BTreeMap::new())
        });
        tail.core = core;
        tail.types.extend(types);
        let unwritten =
            if written.is_empty() { Vec::from_iter(tail.types.iter().copied()) } else { types.to_vec() };
        for (id, schema) in unwritten.into_iter().filter_map(|id| Some((id, history.schema(id)?))) {
            if written.insert(id, schema.stage()) != Some(schema.stage()) {
                segments.edit(*serial, |segment| segment.add_record(&Record::Type { id, schema }));
            }
        }
        unsynced.insert(*serial);
        *serial
    }

    fn sync(&mut self) -> Result<(), String> {
        let had_work = !self.unsynced.is_empty();
        self.save_epochs();
        for serial in std::mem::take(&mut self.unsynced) {
            let Some(Err(error)) = self.segments.edit(serial, Segment::sync) else { continue };
            // The kernel may have dropped what it could not write, and would not say so again.
            self.segments.edit(serial, |segment| segment.stream().count_failure());
            self.unsynced.insert(serial);
            if is_full(&error) && self.segments.bytes() > self.segments.get(serial).map_or(0, Segment::bytes)
            {
                self.shorten_to(self.segments.bytes() - 1);
            }
            self.note_failure(error.to_string());
        }
        if let Err(error) = self.journal.sync(&self.history.queues().journal) {
            self.note_failure(error.to_string());
        }
        if had_work && self.failure.is_none() && std::mem::take(&mut self.is_failing) {
            tracing::info!("history reaches the disk again");
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Deletes what is too old or too much.
    fn trim(&mut self) {
        self.shorten_to(self.history.limit_bytes());
        let Some(oldest_ns) = self.history.now_ns().checked_sub(self.history.age_ns()) else { return };
        while let Some(holder) = self.segments.expired(oldest_ns) {
            self.evict(&holder);
        }
    }

    fn shorten_to(&mut self, bytes: usize) {
        while self.segments.bytes() > bytes
            && let Some(holder) = self.segments.largest()
        {
            self.evict(&holder);
        }
        self.history.queues().bytes.store(self.segments.bytes(), Relaxed);
    }

    fn evict(&mut self, holder: &Holder) {
        let Some(segment) = self.segments.pop(holder) else { return };
        let ((epoch, core), types, stream) = (segment.log(), segment.types(), segment.stream());
        let log = &self.history.epochs()[epoch].logs[usize::from(core)];
        log.give_up(&types, segment.end());
        segment.blocks().iter().for_each(|block| log.remove(block));
        let next = self.segments.first_of(holder, stream);
        stream.set_oldest(next.and_then(Segment::start).map(|start| start.number));
        if next.is_none_or(|next| (next.log(), next.stream_id()) != (segment.log(), segment.stream_id())) {
            self.note_deleted(&segment);
        }
        segment.delete_files();
    }

    /// A stream has no segment left in an epoch, so the epoch's own file must say how far it has been deleted.
    fn note_deleted(&mut self, segment: &Segment) {
        let (epoch, core) = segment.log();
        let record = &mut self.epochs[epoch].record;
        record.horizons.retain(|horizon| horizon.core != core);
        for (type_id, end) in self.history.epochs()[epoch].logs[usize::from(core)].horizons_since(0) {
            let type_name = self.history.schema(type_id).map(|it| it.name().to_owned()).unwrap_or_default();
            record.horizons.push(HorizonRecord { core, type_name, end });
        }
        record.ends.iter_mut().for_each(|ends| ends.retain(|end| end.stream != segment.stream_id()));
        if epoch + 1 == self.epochs.len() {
            self.tails.remove(&segment.stream_id());
        } else if segment.stream().source().is_none() {
            self.history.forget_stream(segment.stream());
        }
        self.unsaved.insert(epoch);
        self.save_epochs();
    }

    fn save_epochs(&mut self) {
        for epoch in std::mem::take(&mut self.unsaved) {
            let (EpochFile { folder, record }, mut bytes) = (&self.epochs[epoch], vec![]);
            format::put_record(&Record::Epoch(record.clone()), &mut bytes);
            let made = std::fs::create_dir_all(folder).and_then(|()| format::sync_folder_of(folder));
            if let Err(error) = made.and_then(|()| format::replace(&folder.join(EPOCH_FILE), &bytes)) {
                self.unsaved.insert(epoch);
                self.note_failure(error.to_string());
            }
        }
    }

    /// Says where each stream ended. A block that is missing before that will be announced.
    fn finish(mut self) {
        if !self.pending.is_empty() {
            return;
        }
        let ends =
            self.tails.iter().map(|(&stream, &Tail { core, end, .. })| EndRecord { stream, core, end });
        let present = self.epochs.len() - 1;
        self.epochs[present].record.ends = Some(ends.collect());
        self.unsaved.insert(present);
        self.save_epochs();
    }

    fn note_failure(&mut self, cause: String) {
        self.history.queues().count_failure();
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(cause, "history does not reach the disk, and has gaps; forwarding goes on");
        }
        self.failure = Some(cause);
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
