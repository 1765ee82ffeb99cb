//! What the cores, the control plane and the disk's threads share.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_skiplist::SkipMap;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::whole_nanos;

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
    has_sources: AtomicBool,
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
        let (limits, streams, last_stream, has_sources, schemas, memory_bytes) = Default::default();
        Self {
            epochs,
            started,
            secret,
            limits,
            streams,
            last_stream,
            has_sources,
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

    /// When that began.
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
        let logs = self.epochs.iter().flat_map(|epoch| &epoch.logs);
        let ends = logs.flat_map(|log| log.horizons_since(0).map(|(_, end)| end).chain([log.unkept()]));
        let since_ns = ends.map(|end| end.time_ns).fold(self.epochs[0].started_ns, u64::max);
        Duration::from_nanos(self.now_ns().saturating_sub(since_ns))
    }

    /// Asks that all which has been recorded be put on the disk. None without a folder.
    pub fn request_sync(&self) -> Option<Receipt> {
        self.disk.as_ref().map(Queues::request_sync)
    }

    /// A new stream of the present epoch.
    pub fn add_stream(&self, token: Arc<str>, source: Option<Arc<str>>) -> Arc<Stream> {
        self.has_sources.fetch_or(source.is_some(), Relaxed);
        let id = self.last_stream.fetch_add(1, Relaxed).wrapping_add(1);
        let stream = Arc::new(Stream::new(id, self.epoch().id, token, source));
        self.list_stream(self.epochs.len() - 1, stream.clone());
        stream
    }

    /// The stream of the present epoch with this id.
    pub fn stream(&self, id: u32) -> Option<Arc<Stream>> {
        Some(self.streams.get(&(self.epochs.len() - 1, id))?.value().clone())
    }

    /// Its name, if it is a source. That costs nothing on a router that has had none.
    #[inline]
    pub fn source_name(&self, id: u32) -> Option<Arc<str>> {
        self.has_sources.load(Relaxed).then(|| self.stream(id)?.source().cloned())?
    }

    /// The streams from this key on, each with its key.
    pub fn streams_from(&self, key: (usize, u32)) -> impl Iterator<Item = ((usize, u32), Arc<Stream>)> {
        let entries = self.streams.range((Bound::Included(key), Bound::Unbounded));
        entries.map(|entry| (*entry.key(), entry.value().clone()))
    }

    /// No longer lists a stream. Its events stay until their time comes.
    pub fn forget_stream(&self, stream: &Stream) {
        if let Some(epoch) = self.epochs.iter().position(|epoch| epoch.id == stream.epoch()) {
            self.streams.remove(&(epoch, stream.id()));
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

    pub(crate) fn note_schema(&self, type_id: TypeId, schema: &Arc<Schema>) {
        self.schemas
            .compare_insert(type_id, schema.clone(), |held| held.fields().len() < schema.fields().len());
    }
}

/// For one core, with no limits set: it keeps nothing.
impl Default for History {
    fn default() -> Self {
        Self::new(Epoch::new(0, 0, 1), Instant::now(), [0; 32])
    }
}
