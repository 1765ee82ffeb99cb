//! One core's side of history: it numbers events, and appends them to their streams' blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tamis_wire::Schema;
use tamis_wire::frame::{Header, TypeId};
use tamis_wire::message::history::Stamp;

use crate::block::{Block, Contents, Home, Point};
use crate::buffer::Appender;
use crate::log::Log;
use crate::outline::Outline;
use crate::run::{self, HEAD_BYTES, Run};
use crate::{History, Stream};

/// The streams that one token's publishers have on one core, beside their sources.
const STREAMS_PER_TOKEN: usize = 64;
/// A stream's blocks double from the first size to the second, so a quiet one takes little.
const BLOCK_BYTES: [usize; 2] = [4 << 10, 256 << 10];
/// What a block takes beside its buffer.
const BLOCK_OVERHEAD_BYTES: usize = 1 << 10;
/// A block is outlined once it has lasted so long. A flood's are gone sooner, and are spared the work.
const OUTLINE_AGE_NS: u64 = 500_000_000;

/// A stream's place in its recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackId(usize);

/// A stream, as its core holds it.
struct Track {
    stream: Arc<Stream>,
    /// Oldest first.
    blocks: VecDeque<(Arc<Block>, Appender)>,
    /// What is in the last of those, while it is open.
    open: Option<Contents>,
    bytes: usize,
    last_type: Option<TypeId>,
    /// How many publishers, or copies of its source, use it.
    users: usize,
}

/// Records the streams of one core.
pub struct Recorder {
    history: Arc<History>,
    log: Arc<Log>,
    core: u8,
    head: u64,
    tracks: Vec<Option<Track>>,
    vacant: Vec<TrackId>,
    by_token: HashMap<Arc<str>, Vec<TrackId>>,
    by_source: BTreeMap<u32, TrackId>,
    /// The tracks that hold anything, by their bytes.
    by_size: BTreeSet<(usize, TrackId)>,
    bytes: usize,
    /// The closed blocks that have no outline, oldest first.
    unoutlined: VecDeque<Arc<Block>>,
    /// By type, the stage of the definition that the history has been given.
    noted_stages: Vec<Option<usize>>,
}

impl Recorder {
    /// The recorder of the core with this number.
    pub fn new(history: Arc<History>, core: usize) -> Self {
        let log = history.epoch().logs.get(core).cloned().unwrap_or_default();
        let (tracks, vacant, by_token, by_source, by_size, unoutlined, noted_stages) = Default::default();
        let core = core as u8;
        Self {
            history,
            log,
            core,
            head: 0,
            tracks,
            vacant,
            by_token,
            by_source,
            by_size,
            bytes: 0,
            unoutlined,
            noted_stages,
        }
    }

    /// What it records into.
    #[inline]
    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// How many arrivals it has had.
    pub fn head(&self) -> u64 {
        self.head
    }

    /// A stream for a publisher that starts with this type, until it [leaves](Self::leave). It is a free one that
    /// the token last used for that type, or else a new one, or else the least busy.
    pub fn join(&mut self, token: &Arc<str>, type_id: TypeId) -> TrackId {
        let own = self.by_token.get(token).map_or(&[][..], Vec::as_slice);
        let rank = |&id: &TrackId| {
            let Track { users, last_type, stream, .. } = self.track(id);
            (*users, *last_type != Some(type_id), stream.last_ns())
        };
        let best = own.iter().copied().min_by_key(rank);
        let id = match best.filter(|id| matches!(rank(id), (0, false, _)) || own.len() >= STREAMS_PER_TOKEN) {
            Some(id) => id,
            None => {
                let id = self.add_track(self.history.add_stream(token.clone(), None));
                self.by_token.entry(token.clone()).or_default().push(id);
                id
            }
        };
        self.track_mut(id).users += 1;
        id
    }

    /// The same for a source.
    pub fn join_source(&mut self, source: &Arc<Stream>) -> TrackId {
        let known = self.by_source.get(&source.id()).copied();
        let id = known.unwrap_or_else(|| self.add_track(source.clone()));
        self.by_source.insert(source.id(), id);
        self.track_mut(id).users += 1;
        id
    }

    /// Undoes a join.
    pub fn leave(&mut self, id: TrackId) {
        self.track_mut(id).users -= 1;
        self.remove_if_spent(id);
    }

    /// The stream on a track.
    #[inline]
    pub fn stream(&self, id: TrackId) -> &Arc<Stream> {
        &self.track(id).stream
    }

    /// The stamp of a stream's next event, if that arrives at `time_ns`. Numbers start at 1.
    #[inline]
    pub fn stamp(&self, id: TrackId, time_ns: u64) -> Stamp {
        let stream = self.stream(id);
        Stamp {
            core: self.core,
            number: stream.next().unwrap_or(1),
            arrival: self.head,
            time_ns,
            ..stream.stamp()
        }
    }

    /// Records `count` events of these types or, if that is 0, one gap. `stamp` is the stream's [next](Self::stamp),
    /// but for a source's number, which may leap ahead.
    #[inline]
    pub fn append(
        &mut self,
        id: TrackId,
        types: &[(TypeId, &Arc<Schema>)],
        stamp: Stamp,
        count: u32,
        frames: &[u8],
    ) {
        debug_assert_eq!(stamp.arrival, self.head);
        let run = Run::new(if let [(only, _)] = types { *only } else { TypeId::ANY }, stamp, count, frames);
        debug_assert!(run.is_sound());
        self.track_mut(id).last_type = types.last().map(|&(type_id, _)| type_id);
        for &(type_id, schema) in types {
            if self.noted_stages.get(type_id.index()) != Some(&Some(schema.stage())) {
                self.note_schema(type_id, schema);
            }
        }
        if self.history.pool_bytes() == 0 {
            self.log.leave_unkept(Point::end_of(&run));
        } else {
            self.write(id, run, types.iter().map(|&(type_id, _)| type_id));
        }
        if count > 0 {
            self.stream(id).advance(run.end_number(), stamp.time_ns);
        }
        self.head = run.end_arrival();
        self.log.set_head(self.head);
    }

    /// Gives up what is too old, or over a limit that has been lowered.
    pub fn trim(&mut self, now_ns: u64) {
        self.make_room(0);
        let Some(oldest_ns) = now_ns.checked_sub(self.history.age_ns()) else { return };
        for (_, id) in Vec::from_iter(self.by_size.iter().copied()) {
            while self.tracks[id.0]
                .as_ref()
                .and_then(Track::first_end)
                .is_some_and(|end| end.time_ns < oldest_ns)
            {
                self.evict(id);
            }
        }
    }

    /// Whether a block may be due for its outline.
    pub fn has_outlining_due(&self, now_ns: u64) -> bool {
        let end = self.unoutlined.front().and_then(|block| Some(block.contents()?.end));
        end.is_some_and(|end| now_ns.saturating_sub(end.time_ns) >= OUTLINE_AGE_NS)
    }

    /// Outlines one that is. Returns whether there was one.
    pub fn outline_one(&mut self, now_ns: u64) -> bool {
        while self.has_outlining_due(now_ns)
            && let Some(block) = self.unoutlined.pop_front()
        {
            if let Some(buffer) = block.buffer() {
                block.set_outlines(Outline::of_block(buffer.bytes(), |type_id| self.history.schema(type_id)));
                return true;
            }
        }
        false
    }

    #[inline(never)]
    fn note_schema(&mut self, type_id: TypeId, schema: &Arc<Schema>) {
        self.noted_stages.resize(self.noted_stages.len().max(type_id.index() + 1), None);
        self.noted_stages[type_id.index()] = Some(schema.stage());
        self.history.note_schema(type_id, schema);
    }

    #[inline]
    fn write(&mut self, id: TrackId, run: Run<'_>, types: impl Iterator<Item = TypeId>) {
        match self.open_block_for(id, &run).filter(|(_, appender)| run.bytes() <= appender.room()) {
            Some((contents, appender)) => {
                contents.add_of_types(&run, types);
                appender.append([&run.head(), run.frames]);
            }
            None => self.write_across_blocks(id, run),
        }
    }

    #[inline(never)]
    fn write_across_blocks(&mut self, id: TrackId, mut run: Run<'_>) {
        loop {
            if let Some((contents, appender)) = self.open_block_for(id, &run) {
                let room = appender.room().saturating_sub(HEAD_BYTES);
                if run.frames.len() <= room {
                    contents.add(&run);
                    return appender.append([&run.head(), run.frames]);
                }
                if let (count @ 1.., bytes) = run::measure(run.frames, |_, bytes| bytes <= room) {
                    let (frames, rest) = run.frames.split_at(bytes);
                    let first = Run { count, frames, ..run };
                    contents.add(&first);
                    appender.append([&first.head(), frames]);
                    let (number, arrival) = (first.end_number(), first.end_arrival());
                    run = Run { count: run.count - count, number, arrival, frames: rest, ..run };
                }
            }
            self.open_block(id, &run);
        }
    }

    /// A block spans little of the age that is allowed, since it is given up as a whole.
    #[inline]
    fn open_block_for(&mut self, id: TrackId, run: &Run<'_>) -> Option<(&mut Contents, &mut Appender)> {
        let since_ns = run.time_ns.saturating_sub(self.history.age_ns() / 8);
        let track = self.track_mut(id);
        let (_, appender) = track.blocks.back_mut().filter(|(block, _)| block.start().time_ns >= since_ns)?;
        Some((track.open.as_mut()?, appender))
    }

    #[inline(never)]
    fn open_block(&mut self, id: TrackId, run: &Run<'_>) {
        self.close_block(id);
        let [least, most] = BLOCK_BYTES;
        let last_bytes = self.track(id).blocks.back().map_or(0, |(_, appender)| appender.len());
        let most = (self.history.pool_bytes() / 16).clamp(least, most);
        let capacity = (2 * last_bytes).max(run.bytes()).next_power_of_two().clamp(least, most);
        let capacity = capacity.max(HEAD_BYTES + Header::peek(run.frames).map_or(0, Header::frame_bytes));
        let spare =
            self.make_room(capacity + BLOCK_OVERHEAD_BYTES).filter(|spare| spare.capacity() == capacity);
        let appender = spare.and_then(Appender::recycle).unwrap_or_else(|| Appender::new(capacity));
        let (stream, home) =
            (self.stream(id), Home::Memory { buffer: appender.share(), stored_bytes: 0.into() });
        let block = Arc::new(Block::new(stream.clone(), stream.id(), Point::start_of(run), home));
        self.log.insert(block.clone());
        match &self.history.disk {
            Some(disk) => disk.store(self.core, block.clone()),
            None if stream.oldest().is_none() => stream.set_oldest(Some(run.number)),
            None => {}
        }
        let track = self.track_mut(id);
        track.blocks.push_back((block, appender));
        track.open = Some(Contents::default());
        self.resize(id, self.track(id).bytes + capacity + BLOCK_OVERHEAD_BYTES);
    }

    fn close_block(&mut self, id: TrackId) {
        let track = self.track_mut(id);
        let (Some(contents), Some((block, _))) = (track.open.take(), track.blocks.back()) else { return };
        let block = block.clone();
        block.close(contents);
        if !self.history.is_on_disk() {
            while self.unoutlined.pop_front_if(|block| block.buffer().is_none()).is_some() {}
            self.unoutlined.push_back(block);
            // Behind a block that lasts, those that have gone would gather.
            if self.unoutlined.len() > 2 * self.bytes / BLOCK_BYTES[0] {
                self.unoutlined.retain(|block| block.buffer().is_some());
            }
        }
    }

    /// Takes from the stream that holds most, so that a flood cannot wipe out a quiet one's past. A core may have
    /// more than its share while the others do not need theirs. Returns the last buffer that was freed.
    fn make_room(&mut self, bytes: usize) -> Option<Appender> {
        let (limit, mut freed) = (self.history.pool_bytes(), None);
        let share = limit / self.history.epoch().logs.len();
        while self.history.memory_bytes.load(Relaxed) + bytes > limit
            && self.bytes + bytes > share
            && let Some(&(_, largest)) = self.by_size.last()
        {
            freed = self.evict(largest);
        }
        freed
    }

    /// Gives up a stream's oldest block. With a folder, it is the disk's writer who takes a block out of the log.
    fn evict(&mut self, id: TrackId) -> Option<Appender> {
        if self.track(id).blocks.len() == 1 {
            self.close_block(id);
        }
        let (block, appender) = self.track_mut(id).blocks.pop_front()?;
        if let Some(Contents { types, end, .. }) = block.contents().filter(|_| !self.history.is_on_disk()) {
            self.log.give_up(types, *end);
            self.log.remove(&block);
            block.stream().set_oldest(self.track(id).blocks.front().map(|(block, _)| block.start().number));
        }
        self.resize(id, self.track(id).bytes - appender.capacity() - BLOCK_OVERHEAD_BYTES);
        self.remove_if_spent(id);
        Some(appender)
    }

    fn resize(&mut self, id: TrackId, bytes: usize) {
        let old = std::mem::replace(&mut self.track_mut(id).bytes, bytes);
        self.by_size.remove(&(old, id));
        self.by_size.extend((bytes > 0).then_some((bytes, id)));
        self.bytes = self.bytes - old + bytes;
        self.history.memory_bytes.fetch_add(bytes.wrapping_sub(old), Relaxed);
    }

    fn add_track(&mut self, stream: Arc<Stream>) -> TrackId {
        let id = self.vacant.pop().unwrap_or(TrackId(self.tracks.len()));
        self.tracks.resize_with(self.tracks.len().max(id.0 + 1), || None);
        self.tracks[id.0] =
            Some(Track { stream, blocks: VecDeque::new(), open: None, bytes: 0, last_type: None, users: 0 });
        id
    }

    /// A source has a track only while it has publishers or blocks.
    fn remove_if_spent(&mut self, id: TrackId) {
        let is_spent =
            |track: &mut Track| track.stream.source().is_some() && track.users == 0 && track.bytes == 0;
        if let Some(track) = self.tracks[id.0].take_if(is_spent) {
            self.by_source.remove(&track.stream.id());
            self.vacant.push(id);
        }
    }

    #[inline]
    fn track(&self, id: TrackId) -> &Track {
        self.tracks[id.0].as_ref().expect("a track stays while it is used")
    }

    #[inline]
    fn track_mut(&mut self, id: TrackId) -> &mut Track {
        self.tracks[id.0].as_mut().expect("a track stays while it is used")
    }
}

impl Track {
    /// Where its oldest block ends.
    fn first_end(&self) -> Option<Point> {
        Some(self.blocks.front()?.0.contents().or(self.open.as_ref())?.end)
    }
}

/// With a folder, the open blocks are stored before the memory goes.
impl Drop for Recorder {
    fn drop(&mut self) {
        for (_, id) in Vec::from_iter(self.by_size.iter().copied()) {
            self.close_block(id);
        }
        if let Some(disk) = &self.history.disk {
            let tracks = self.tracks.drain(..).flatten();
            tracks.flat_map(|track| track.blocks).for_each(|(_, appender)| disk.keep(appender));
        }
    }
}
