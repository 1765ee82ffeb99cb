//! What the cores, the control plane and the disk's threads share.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_skiplist::SkipMap;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Progress, whole_nanos};

use crate::Stream;
use crate::disk::{Queues, Receipt};
use crate::log::Log;

/// With a folder, memory only has to hold what waits for the disk.
const WRITE_BUFFER_BYTES: usize = 64 << 20;

/// One run of a router.
pub struct Epoch {
    /// It is drawn at random.
    pub id: u64,
    /// When it began, in nanoseconds since 1970.
    pub started_ns: u64,
    /// False if the router did not stop cleanly, so that nobody knows what its last events were.
    pub is_complete: bool,
    /// By core.
    pub(crate) logs: Vec<Arc<Log>>,
}

impl Epoch {
    /// One that has no events yet.
    pub fn new(id: u64, started_ns: u64, cores: usize) -> Self {
        Self { id, started_ns, is_complete: true, logs: (0..cores).map(|_| Arc::default()).collect() }
    }

    /// How many arrivals each of its cores has had.
    pub fn heads(&self) -> Vec<u64> {
        self.logs.iter().map(|log| log.head()).collect()
    }
}

/// How much is kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// In memory, or in the folder if there is one. Zero keeps nothing.
    pub bytes: usize,
    /// The most memory that may be used, whatever `bytes` says.
    pub memory_bytes: usize,
    /// Zero for any age.
    pub age: Duration,
    /// How long an event may take to reach the disk.
    pub sync_interval: Duration,
}

#[derive(Default)]
struct SharedLimits {
    bytes: AtomicUsize,
    pool_bytes: AtomicUsize,
    age_ns: AtomicU64,
    sync_ns: AtomicU64,
}

/// A router's history.
pub struct History {
    /// Oldest first. The last is the present one.
    epochs: Vec<Epoch>,
    started: Instant,
    secret: [u8; 32],
    limits: SharedLimits,
    /// By their epoch's place, and their id.
    streams: SkipMap<(usize, u32), Arc<Stream>>,
    last_stream: AtomicU32,
    /// The names of sources, here or at other routers, by their digests. Each has when it was last heard of.
    source_names: SkipMap<u64, (Arc<str>, AtomicU64)>,
    /// The arrivals of the present epoch before which events may have crossed a link without numbers.
    unnumbered: Vec<AtomicU64>,
    /// When that was last so.
    unnumbered_ns: AtomicU64,
    origin_version: AtomicU64,
    /// The longest definition of each type that has been recorded.
    schemas: SkipMap<TypeId, Arc<Schema>>,
    pub(crate) memory_bytes: AtomicUsize,
    pub(crate) disk: Option<Queues>,
}

impl History {
    /// One that is kept in memory alone. `epoch` began at `started`.
    pub fn new(epoch: Epoch, started: Instant, secret: [u8; 32]) -> Self {
        Self::of(vec![epoch], started, secret, None)
    }

    pub(crate) fn of(epochs: Vec<Epoch>, started: Instant, secret: [u8; 32], disk: Option<Queues>) -> Self {
        let (limits, streams, last_stream, source_names, schemas, memory_bytes) = Default::default();
        let cores = epochs.last().map_or(0, |epoch| epoch.logs.len());
        Self {
            unnumbered: (0..cores).map(|_| AtomicU64::new(0)).collect(),
            unnumbered_ns: AtomicU64::new(0),
            origin_version: AtomicU64::new(0),
            epochs,
            started,
            secret,
            limits,
            streams,
            last_stream,
            source_names,
            schemas,
            memory_bytes,
            disk,
        }
    }

    /// Every epoch that it knows, oldest first.
    pub fn epochs(&self) -> &[Epoch] {
        &self.epochs
    }

    /// The present epoch.
    pub fn epoch(&self) -> &Epoch {
        &self.epochs[self.epochs.len() - 1]
    }

    /// The place of the epoch with this id.
    pub fn place_of(&self, epoch: u64) -> Option<usize> {
        self.epochs.iter().position(|known| known.id == epoch)
    }

    /// The types of which it has had events.
    pub fn types(&self) -> impl Iterator<Item = TypeId> {
        self.schemas.iter().map(|entry| *entry.key())
    }

    /// When the present epoch began.
    pub fn started(&self) -> Instant {
        self.started
    }

    /// The router's clock, so long after that. It never steps, whatever the host's does.
    #[inline]
    pub fn time_ns(&self, elapsed: Duration) -> u64 {
        self.epoch().started_ns.saturating_add(whole_nanos(elapsed))
    }

    /// What that clock says now.
    pub fn now_ns(&self) -> u64 {
        self.time_ns(self.started.elapsed())
    }

    /// What passes are signed with. It lasts as long as the events do.
    pub fn secret(&self) -> &[u8; 32] {
        &self.secret
    }

    /// Whether it has a folder.
    pub fn is_on_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Applies from the next event on. What is over the limits is given up within a moment.
    pub fn set_limits(&self, Limits { bytes, memory_bytes, age, sync_interval }: Limits) {
        let wanted = if self.is_on_disk() && bytes > 0 { WRITE_BUFFER_BYTES } else { bytes };
        self.limits.bytes.store(bytes, Relaxed);
        self.limits.pool_bytes.store(wanted.min(memory_bytes), Relaxed);
        self.limits.age_ns.store(whole_nanos(age), Relaxed);
        self.limits.sync_ns.store(whole_nanos(sync_interval), Relaxed);
    }

    /// The most that it holds, in the folder or else in memory.
    pub fn limit_bytes(&self) -> usize {
        if self.is_on_disk() { self.limits.bytes.load(Relaxed) } else { self.pool_bytes() }
    }

    /// What it holds there.
    pub fn bytes(&self) -> usize {
        self.disk.as_ref().map_or(&self.memory_bytes, |disk| &disk.bytes).load(Relaxed)
    }

    /// How often the folder has not taken events, or has not given them back.
    pub fn disk_failures(&self) -> u64 {
        self.disk.as_ref().map_or(0, |disk| disk.failures.load(Relaxed))
    }

    /// For how long back it has every event.
    pub fn span(&self) -> Duration {
        let age = Duration::from_nanos(self.now_ns().saturating_sub(self.epochs[0].started_ns));
        self.span_since_loss(self.now_ns()).map_or(age, |span| span.min(age))
    }

    /// The age at this time of the newest event that it has given up, if it has given up any.
    pub fn span_since_loss(&self, now_ns: u64) -> Option<Duration> {
        let logs = self.epochs.iter().flat_map(|epoch| &epoch.logs);
        let ends = logs.flat_map(|log| log.horizons_since(0).map(|(_, end)| end).chain([log.unkept()]));
        let since_ns = ends.filter(|end| end.arrival > 0).map(|end| end.time_ns).max()?;
        Some(Duration::from_nanos(now_ns.saturating_sub(since_ns)))
    }

    /// Asks that all which has been recorded be put on the disk. None without a folder.
    pub fn request_sync(&self) -> Option<Receipt> {
        self.disk.as_ref().map(Queues::request_sync)
    }

    /// A new stream of the present epoch.
    pub fn add_stream(&self, token: Arc<str>, source: Option<Arc<str>>) -> Arc<Stream> {
        let id = self.last_stream.fetch_add(1, Relaxed).wrapping_add(1);
        let stream = Arc::new(Stream::new(id, self.epoch().id, token, source));
        if let Some(name) = stream.source() {
            self.source_names.insert(stream.stamp().source, (name.clone(), AtomicU64::new(u64::MAX)));
        }
        self.list_stream(self.epochs.len() - 1, stream.clone());
        stream
    }

    /// The stream of the present epoch with this id.
    pub fn stream(&self, id: u32) -> Option<Arc<Stream>> {
        Some(self.streams.get(&(self.epochs.len() - 1, id))?.value().clone())
    }

    /// The name of the source with this digest.
    #[inline]
    pub fn source_name(&self, digest: u64) -> Option<Arc<str>> {
        (digest != 0).then(|| Some(self.source_names.get(&digest)?.value().0.clone()))?
    }

    /// Another router has named a source at this time.
    pub fn note_source(&self, digest: u64, name: &str, now_ns: u64) {
        let known = self.source_names.get_or_insert_with(digest, || (name.into(), AtomicU64::new(0)));
        known.value().1.fetch_max(now_ns, Relaxed);
    }

    /// Forgets the names of other routers' sources that have not been heard of since this time.
    pub fn forget_sources(&self, before_ns: u64) {
        for entry in self.source_names.iter().filter(|entry| entry.value().1.load(Relaxed) < before_ns) {
            entry.remove();
        }
    }

    /// The version of what this router has last told others of its publishers.
    pub fn origin_version(&self) -> u64 {
        self.origin_version.load(Relaxed)
    }

    /// Sets that.
    pub fn set_origin_version(&self, version: u64) {
        self.origin_version.store(version, Relaxed);
    }

    /// Whatever has arrived by this time may have crossed a link without numbers.
    pub fn note_unnumbered(&self, now_ns: u64) {
        for (until, head) in self.unnumbered.iter().zip(self.epoch().heads()) {
            until.fetch_max(head, Relaxed);
        }
        self.unnumbered_ns.fetch_max(now_ns, Relaxed);
    }

    /// Moves a reader past such events, if it was taking live ones from `live_since_ns` on and so may have had
    /// them. Returns whether that passes over any that it wants.
    pub fn pass_unnumbered(&self, progress: &mut Progress, live_since_ns: u64) -> bool {
        let until = Vec::from_iter(self.unnumbered.iter().map(|until| until.load(Relaxed)));
        let until_ns = self.unnumbered_ns.load(Relaxed);
        let is_present = progress.epoch == self.epoch().id;
        if until_ns == 0
            || until_ns < live_since_ns.max(progress.since_ns)
            || (is_present && progress.has_reached(&until))
        {
            return false;
        }
        if !is_present {
            *progress = Progress::since(self.epoch().id, progress.since_ns);
        }
        progress.raise(&until);
        true
    }

    /// The streams from this key on, each with its key.
    pub fn streams_from(&self, key: (usize, u32)) -> impl Iterator<Item = ((usize, u32), Arc<Stream>)> {
        let entries = self.streams.range((Bound::Included(key), Bound::Unbounded));
        entries.map(|entry| (*entry.key(), entry.value().clone()))
    }

    /// No longer lists a stream. Its events stay until their time comes.
    pub fn forget_stream(&self, stream: &Stream) {
        if let Some(epoch) = self.place_of(stream.epoch()) {
            self.streams.remove(&(epoch, stream.id()));
        }
        if let Some(name) = self.source_names.get(&stream.stamp().source) {
            name.value().1.store(self.now_ns(), Relaxed);
        }
    }

    pub(crate) fn list_stream(&self, epoch: usize, stream: Arc<Stream>) {
        self.streams.insert((epoch, stream.id()), stream);
    }

    /// The most memory that its blocks take.
    #[inline]
    pub fn pool_bytes(&self) -> usize {
        self.limits.pool_bytes.load(Relaxed)
    }

    /// The age past which events are given up.
    #[inline]
    pub(crate) fn age_ns(&self) -> u64 {
        Some(self.limits.age_ns.load(Relaxed)).filter(|&age| age > 0).unwrap_or(u64::MAX)
    }

    pub(crate) fn sync_interval(&self) -> Duration {
        Duration::from_nanos(self.limits.sync_ns.load(Relaxed))
    }

    pub(crate) fn schema(&self, type_id: TypeId) -> Option<Arc<Schema>> {
        Some(self.schemas.get(&type_id)?.value().clone())
    }

    /// It has events of this type, or values.
    pub fn note_schema(&self, type_id: TypeId, schema: &Arc<Schema>) {
        self.schemas.compare_insert(type_id, schema.clone(), |held| held.stage() < schema.stage());
    }
}

/// For one core, with no limits set: it keeps nothing.
impl Default for History {
    fn default() -> Self {
        Self::new(Epoch::new(0, 0, 1), Instant::now(), [0; 32])
    }
}
