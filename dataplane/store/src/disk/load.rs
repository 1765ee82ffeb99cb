//! What a folder holds at the start. Only its indexes are read, and a block is checked when it is fetched.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tamis_wire::Schema;
use tamis_wire::frame::TypeId;

use super::fetch::TypeIds;
use super::format::{self, BlockRecord, EPOCH_FILE, EVENTS, EndRecord, EpochRecord, INDEX, Record};
use super::segments::{Holder, Segment, Segments};
use super::writer::EpochFile;
use super::{Place, Queues};
use crate::block::{Block, Contents, Home, Point};
use crate::log::Log;
use crate::{Epoch, History, Stream};

/// An epoch that holds nothing is kept while it is among so many of the last, since a cursor may be in it.
const REMEMBERED_EPOCHS: usize = 16;

pub struct Loaded {
    pub history: Arc<History>,
    pub segments: Segments,
    /// One for each of the history's.
    pub epochs: Vec<EpochFile>,
}

/// An epoch's files, as they were read.
struct Found {
    file: EpochFile,
    schemas: BTreeMap<TypeId, Arc<Schema>>,
    /// By stream, oldest first.
    indexes: BTreeMap<u32, BTreeMap<u64, Index>>,
}

#[derive(Default)]
struct Index {
    events: PathBuf,
    /// Its token and its source.
    names: Option<(String, Option<String>)>,
    core: Option<u8>,
    previous: Option<Point>,
    types: BTreeSet<TypeId>,
    blocks: Vec<BlockRecord>,
}

pub fn load(
    folder: &Path,
    mut present: Epoch,
    started: Instant,
    secret: [u8; 32],
    mut declare: impl FnMut(&Arc<Schema>) -> Option<TypeId>,
) -> io::Result<Loaded> {
    let (found, next_folder) = read_epochs(folder)?;
    // Times order the past, so they never go back, whatever the host's clock has done.
    present.started_ns =
        found.iter().map(|it| it.last_ns().saturating_add(1)).fold(present.started_ns, u64::max);
    let record = EpochRecord {
        id: present.id,
        started_ns: present.started_ns,
        cores: present.logs.len() as u16,
        ..EpochRecord::default()
    };
    let epochs = found.iter().map(Found::to_epoch).chain([present]).collect();
    let history = Arc::new(History::of(epochs, started, secret, Some(Queues::default())));
    let (mut type_ids, mut by_name) = (vec![], HashMap::new());
    for epoch in found.iter().rev() {
        let ids = epoch.schemas.iter().rev().map(|(&stored, schema)| {
            let Some(id) = declare(schema) else { return (stored, TypeId::ANY) };
            history.note_schema(id, schema);
            by_name.insert(schema.name().to_owned(), id);
            (stored, id)
        });
        type_ids.push(Arc::new(TypeIds::from_iter(ids)));
    }
    let mut builder =
        Builder { history: &history, by_name, sources: HashMap::new(), segments: Segments::default() };
    let places = found.into_iter().zip(type_ids.into_iter().rev()).enumerate();
    let mut epochs =
        Vec::from_iter(places.map(|(place, (epoch, ids))| builder.add_epoch(place, epoch, &ids)));
    epochs.push(EpochFile { folder: next_folder, record });
    let segments = builder.segments;
    Ok(Loaded { history, segments, epochs })
}

/// Oldest first, and the folder for the next.
fn read_epochs(folder: &Path) -> io::Result<(Vec<Found>, PathBuf)> {
    let mut folders = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number =
            path.file_name().and_then(|name| name.to_str().filter(|it| it.len() == 8)?.parse::<u32>().ok());
        folders.extend(number.filter(|_| path.join(EPOCH_FILE).exists() || has_index(&path)).zip(Some(path)));
    }
    let next = folder.join(format!("{:08}", folders.keys().next_back().map_or(1, |last| last + 1)));
    let mut found = folders.into_values().map(Found::read).collect::<io::Result<Vec<_>>>()?;
    let spent = found
        .iter()
        .take(found.len().saturating_sub(REMEMBERED_EPOCHS))
        .take_while(|it| it.indexes.is_empty());
    for Found { file, .. } in found.drain(..spent.count()) {
        fs::remove_file(file.folder.join(EPOCH_FILE)).and_then(|()| fs::remove_dir(&file.folder)).ok();
    }
    Ok((found, next))
}

fn has_index(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|it| it == INDEX))
}

/// A file that cannot be read counts as a damaged one.
fn records(path: &Path) -> Vec<Record> {
    let bytes = fs::read(path)
        .inspect_err(|error| tracing::warn!(file = %path.display(), %error, "cannot read history"));
    format::records(&bytes.unwrap_or_default()).map(|(record, _)| record).collect()
}

impl Found {
    fn read(folder: PathBuf) -> io::Result<Self> {
        let record = match records(&folder.join(EPOCH_FILE)).pop() {
            Some(Record::Epoch(record)) => record,
            _ => EpochRecord {
                id: xxhash_rust::xxh64::xxh64(folder.as_os_str().as_encoded_bytes(), 0),
                ..EpochRecord::default()
            },
        };
        let entries = fs::read_dir(&folder)?;
        let mut found =
            Self { file: EpochFile { folder, record }, schemas: BTreeMap::new(), indexes: BTreeMap::new() };
        for entry in entries {
            let path = entry?.path();
            let name = path.file_stem().and_then(|stem| stem.to_str()?.split_once('-'));
            let Some((Ok(stream), Ok(serial))) =
                name.map(|(stream, serial)| (stream.parse(), serial.parse()))
            else {
                continue;
            };
            match path.extension().and_then(|it| it.to_str()) {
                Some(INDEX) => {
                    let index = found.read_index(&path);
                    found.indexes.entry(stream).or_default().insert(serial, index);
                }
                // The router was killed before it could write the index.
                Some(EVENTS) if !path.with_extension(INDEX).exists() => _ = fs::remove_file(&path),
                _ => {}
            }
        }
        Ok(found)
    }

    fn read_index(&mut self, path: &Path) -> Index {
        let mut index = Index { events: path.with_extension(EVENTS), ..Index::default() };
        for record in records(path) {
            match record {
                Record::Segment { token, source, core, previous } => {
                    (index.names, index.core, index.previous) =
                        (Some((token, source)), Some(core), Some(previous));
                }
                Record::Type { id, schema } => {
                    index.types.insert(id);
                    let held = self.schemas.entry(id).or_insert_with(|| schema.clone());
                    if held.stage() < schema.stage() {
                        *held = schema;
                    }
                }
                Record::Block(block) => {
                    index.core = Some(block.core);
                    index.blocks.push(block);
                }
                Record::Epoch(_) => {}
            }
        }
        index
    }

    fn all_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.values().flat_map(BTreeMap::values)
    }

    fn last_ns(&self) -> u64 {
        let blocks = self.all_indexes().flat_map(|index| &index.blocks);
        blocks.map(|block| block.end.time_ns).fold(self.file.record.started_ns, u64::max)
    }

    fn to_epoch(&self) -> Epoch {
        let EpochRecord { id, started_ns, cores, horizons, ends } = &self.file.record;
        let named =
            self.all_indexes().filter_map(|index| index.core).chain(horizons.iter().map(|it| it.core));
        let named = named.chain(ends.iter().flatten().map(|end| end.core));
        let cores = named.map(|core| usize::from(core) + 1).fold(usize::from(*cores).min(256), usize::max);
        Epoch { is_complete: ends.is_some(), ..Epoch::new(*id, *started_ns, cores.max(1)) }
    }
}

/// Puts what was found into a history.
struct Builder<'a> {
    history: &'a History,
    by_name: HashMap<String, TypeId>,
    sources: HashMap<String, Arc<Stream>>,
    segments: Segments,
}

/// One stream of one epoch, as its blocks are added.
struct Chain<'a> {
    stream: Arc<Stream>,
    id: u32,
    log: &'a Log,
    types: Vec<TypeId>,
    end: Point,
}

impl Builder<'_> {
    fn add_epoch(
        &mut self,
        place: usize,
        Found { file, mut indexes, .. }: Found,
        type_ids: &Arc<TypeIds>,
    ) -> EpochFile {
        let logs = &self.history.epochs()[place].logs;
        for horizon in &file.record.horizons {
            let type_id = self.by_name.get(&horizon.type_name).copied().unwrap_or(TypeId::ANY);
            give_up(&logs[usize::from(horizon.core)], &[type_id], horizon.end);
        }
        let ends: HashMap<_, _> = file.record.ends.iter().flatten().map(|end| (end.stream, end)).collect();
        for &stream in ends.keys() {
            let events = file.folder.join(format!("{stream}-0.{EVENTS}"));
            indexes.entry(stream).or_insert_with(|| [(0, Index { events, ..Index::default() })].into());
        }
        let mut segments = vec![];
        for (id, indexes) in indexes {
            let indexes = Vec::from_iter(indexes.into_values());
            segments.extend(self.add_stream((place, id), indexes, ends.get(&id).copied(), type_ids));
        }
        segments.sort_by_key(|(_, segment)| segment.end().time_ns);
        for (holder, segment) in segments {
            self.segments.add(holder, segment);
        }
        file
    }

    fn add_stream(
        &mut self,
        (place, id): (usize, u32),
        indexes: Vec<Index>,
        end: Option<&EndRecord>,
        type_ids: &Arc<TypeIds>,
    ) -> Vec<(Holder, Segment)> {
        let (token, source) = indexes.iter().find_map(|index| index.names.clone()).unwrap_or_default();
        let core = indexes.iter().find_map(|index| index.core).or(end.map(|end| end.core)).unwrap_or(0);
        let stored_types = BTreeSet::from_iter(indexes.iter().flat_map(|index| &index.types));
        let mut types = Vec::from_iter(stored_types.into_iter().map(|stored| present_id(type_ids, *stored)));
        types.extend(types.is_empty().then_some(TypeId::ANY));
        let stream = self.stream((place, id), token, source);
        let holder = stream.source().cloned();
        let holder = holder
            .map_or_else(|| Holder::Past(stream.token().clone(), types.first().copied()), Holder::Source);
        let log = &self.history.epochs()[place].logs[usize::from(core)];
        let deleted = indexes.first().and_then(|index| index.previous).unwrap_or_default();
        give_up(log, &types, deleted);
        let (mut chain, mut segments) = (Chain { stream, id, log, types, end: deleted }, vec![]);
        for Index { events, blocks, .. } in indexes {
            let mut segment = Segment::new(events.into(), (place, core), chain.stream.clone(), id);
            blocks.into_iter().for_each(|record| chain.add_block(&mut segment, record, type_ids));
            segments.push((holder.clone(), segment));
        }
        if let (Some(end), Some((_, segment))) = (end, segments.last_mut()) {
            chain.reach(segment, end.end);
        }
        segments
    }

    /// A source is one stream over all epochs.
    fn stream(&mut self, (place, id): (usize, u32), token: String, source: Option<String>) -> Arc<Stream> {
        if let Some(name) = source {
            let add = |name: &String| self.history.add_stream(token.into(), Some(name[..].into()));
            return self.sources.entry(name).or_insert_with_key(add).clone();
        }
        let stream = Arc::new(Stream::new(id, self.history.epochs()[place].id, token.into(), None));
        self.history.list_stream(place, stream.clone());
        stream
    }
}

impl Chain<'_> {
    fn add_block(&mut self, segment: &mut Segment, record: BlockRecord, type_ids: &Arc<TypeIds>) {
        let BlockRecord { previous, start, end, offset, bytes, checksum, mut outlines, .. } = record;
        self.reach(segment, previous);
        if outlines.iter().any(|outline| !type_ids.contains_key(&outline.type_id)) {
            return segment.add_block(
                self.push(start, Contents { end, bytes: 0, types: vec![TypeId::ANY] }, Home::Lost),
                bytes.into(),
            );
        }
        let mut is_retagged = false;
        for outline in &mut outlines {
            let present = present_id(type_ids, outline.type_id);
            is_retagged |= std::mem::replace(&mut outline.type_id, present) != present;
        }
        let type_ids = is_retagged.then(|| type_ids.clone());
        let home = Home::Disk(Place { path: segment.path().clone(), offset, bytes, checksum, type_ids });
        let types = outlines.iter().map(|outline| outline.type_id).filter(|&id| id != TypeId::ANY).collect();
        let block = self.push(start, Contents { end, bytes: bytes as usize, types }, home);
        block.set_outlines(outlines);
        segment.add_block(block, bytes.into());
        if self.stream.oldest().is_none() {
            self.stream.set_oldest(Some(start.number));
        }
        self.stream.advance(end.number, end.time_ns);
    }

    /// If the stream is known to have gone further than its blocks so far, a lost one stands for the rest.
    fn reach(&mut self, segment: &mut Segment, end: Point) {
        if end.arrival > self.end.arrival {
            let contents = Contents { end, bytes: 0, types: self.types.clone() };
            segment.add_block(self.push(self.end, contents, Home::Lost), 0);
        }
    }

    fn push(&mut self, start: Point, contents: Contents, home: Home) -> Arc<Block> {
        self.end = contents.end;
        let block = Arc::new(Block::new(self.stream.clone(), self.id, start, home));
        block.close(contents);
        self.log.set_head(self.log.head().max(self.end.arrival));
        self.log.insert(block.clone());
        block
    }
}

fn present_id(type_ids: &TypeIds, stored: TypeId) -> TypeId {
    type_ids.get(&stored).copied().unwrap_or(TypeId::ANY)
}

fn give_up(log: &Log, types: &[TypeId], end: Point) {
    if end.arrival > 0 {
        log.give_up(types, end);
        log.set_head(log.head().max(end.arrival));
    }
}
