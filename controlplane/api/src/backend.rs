//! What the API needs of the router that it serves. `tamis-server` provides it.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use tamis_controlplane::{Control, LaneEndpoints};
use tamis_dataplane::counters::CoreCounters;
use tamis_dataplane::{IoMode, Pulse, QueueMemory};
use tamis_store::History;

/// The router is no longer running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the router has stopped")]
pub struct Stopped;

/// Work for the control thread. It must be brief.
pub type Action = Box<dyn FnOnce(&mut Control) + Send>;

/// What is called once a change is in force.
pub type Confirmation = Box<dyn FnOnce() + Send>;

/// What the control thread and the API know of each other without asking.
#[derive(Default)]
pub struct ControlStatus {
    /// The control thread's.
    pub pulse: Pulse,
    is_stopping: AtomicBool,
    is_ready: AtomicBool,
    api_descriptors: AtomicU64,
}

impl ControlStatus {
    /// Says whether the router has been asked to stop.
    pub fn set_stopping(&self, is_stopping: bool) {
        self.is_stopping.store(is_stopping, Relaxed);
    }

    /// Says whether it has had its links, or has waited long enough for them.
    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }

    /// The descriptors that the API holds for its connections to the router, beside the router's own.
    pub fn api_descriptors(&self) -> u64 {
        self.api_descriptors.load(Relaxed)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// `change` wraps, to take some away.
    pub(crate) fn add_api_descriptors(&self, change: i64) {
        self.api_descriptors.fetch_add(change as u64, Relaxed);
    }
}

/// What can be read of a running router without asking its control thread.
pub struct RouterInfo {
    /// Where it listens.
    pub address: SocketAddr,
    /// The mode really in use.
    pub io: IoMode,
    /// Where it takes lanes.
    pub lanes: LaneEndpoints,
    /// Each core's counters. Reading them disturbs nothing.
    pub cores: Arc<[Arc<CoreCounters>]>,
    /// The memory in all queues.
    pub queue_memory: Arc<QueueMemory>,
    /// How its control thread is doing.
    pub control: Arc<ControlStatus>,
    /// Its history, and its streams.
    pub history: Arc<History>,
    /// When the certificate that it now serves expires.
    pub certificate_expiry: Arc<Expiry>,
}

/// A certificate's `notAfter`, in seconds since 1970; none without TLS.
#[derive(Debug, Default)]
pub struct Expiry(Mutex<Option<i64>>);

impl Expiry {
    /// That of the certificate in force.
    pub fn get(&self) -> Option<i64> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that another certificate is in force.
    pub fn set(&self, seconds: Option<i64>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = seconds;
    }
}

/// A running router, as other threads see it.
pub trait Backend: Send + Sync {
    /// Its addresses and counters.
    fn info(&self) -> &RouterInfo;

    /// Has the control thread run `action`, between two batches of changes.
    fn submit(&self, action: Action) -> Result<(), Stopped>;

    /// Calls `confirmation` when the cores have been handed all that earlier actions changed.
    fn confirm(&self, confirmation: Confirmation) -> Result<(), Stopped>;

    /// A connection from inside the process, on behalf of `address`. It speaks the whole protocol,
    /// token included, so no right can be bypassed through it.
    fn connect(&self, address: String) -> io::Result<UnixStream>;
}

impl dyn Backend {
    /// [Submits](Backend::submit) `action`, and blocks until it has a result.
    pub fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = mpsc::sync_channel(1);
        self.submit(Box::new(move |control| drop(reply.send(action(control)))))?;
        result.recv().map_err(|_| Stopped)
    }
}

impl RouterInfo {
    /// Well past the compilation of the longest filter.
    const LONGEST_TURN: Duration = Duration::from_secs(3);

    /// Which thread makes no progress, if any. It asks none, so it answers at once whatever they are doing.
    pub fn stall(&self, now: Instant) -> Option<String> {
        let cores = self.cores.iter().enumerate().map(|(number, core)| (Some(number), &core.pulse));
        let mut silences =
            cores.chain([(None, &self.control.pulse)]).map(|(core, pulse)| (core, pulse.silence(now)));
        let (core, silence) = silences.find(|&(_, silence)| silence > Self::LONGEST_TURN)?;
        let thread = core.map_or("the control thread".to_owned(), |number| format!("core {number}"));
        Some(format!("{thread} has made no progress for {} ms", silence.as_millis()))
    }
}
