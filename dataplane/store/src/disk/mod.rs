//! History in a folder. Cores only ever touch memory, and two threads do the rest.
//!
//! - `format`: the folder's files.
//! - `load`: what a folder holds at the start.
//! - `writer`: copies new events to their streams' `segments`, and deletes the oldest.
//! - `fetch`: reads blocks back for readers, and checks them.
//! - `journal`: the current values.

mod fetch;
mod format;
mod journal;
mod load;
mod segments;
mod writer;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use crossbeam_queue::SegQueue;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;

pub use self::fetch::{Fetch, Place};
use self::format::VERSION;
pub use self::journal::{Entry, Journal};
use self::load::Loaded;
use self::writer::Writer;
use crate::block::Block;
use crate::buffer::Appender;
use crate::{Epoch, History, Limits};

/// Why a folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum FolderError {
    #[error("cannot keep history in {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another router keeps its history in {}: give each a folder of its own", .0.display())]
    Taken(PathBuf),
    #[error("{} has format version {found}, and this release reads version {VERSION}", path.display())]
    Version { path: PathBuf, found: u32 },
    #[error("{} is not a file of Tamis's history: name another folder, or remove that file", .0.display())]
    Foreign(PathBuf),
}

/// Will say whether all that had been recorded when it was asked for is on the disk.
#[derive(Clone, Default)]
pub struct Receipt(Arc<OnceLock<Result<(), String>>>);

impl Receipt {
    /// None until that is known. An error gives the cause.
    pub fn poll(&self) -> Option<&Result<(), String>> {
        self.0.get()
    }
}

/// The way from the cores to the two threads.
#[derive(Default)]
pub struct Queues {
    /// Each new block, with its core.
    blocks: SegQueue<(u8, Arc<Block>)>,
    syncs: SegQueue<Receipt>,
    journal: journal::Orders,
    fetches: SegQueue<Weak<fetch::Request>>,
    /// The buffers of cores that have stopped.
    kept: SegQueue<Appender>,
    writer: OnceLock<Thread>,
    fetcher: OnceLock<Thread>,
    is_stopping: AtomicBool,
    pub bytes: AtomicUsize,
    pub failures: AtomicU64,
}

impl Queues {
    pub fn store(&self, core: u8, block: Arc<Block>) {
        self.blocks.push((core, block));
        wake(&self.writer);
    }

    pub fn keep(&self, appender: Appender) {
        self.kept.push(appender);
    }

    pub fn request_sync(&self) -> Receipt {
        let receipt = Receipt::default();
        self.syncs.push(receipt.clone());
        wake(&self.writer);
        receipt
    }

    pub fn fetch(&self, place: &Place) -> Fetch {
        let fetch = Fetch::new(place.clone());
        self.fetches.push(fetch.request());
        wake(&self.fetcher);
        fetch
    }

    fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }
}

fn wake(thread: &OnceLock<Thread>) {
    if let Some(thread) = thread.get() {
        thread.unpark();
    }
}

/// An open folder. Dropping it, once the cores have stopped, stores what is left and marks the epoch complete.
pub struct Archive {
    history: Arc<History>,
    folder: PathBuf,
    threads: Vec<JoinHandle<()>>,
    _lock: File,
}

impl Archive {
    /// Takes a folder, and begins `epoch` in it. `declare` is offered each type that it holds, newest first, and
    /// gives the id that the type has now, unless it conflicts. A new folder gets this `secret`.
    pub fn open(
        folder: &Path,
        (epoch, started): (Epoch, Instant),
        secret: [u8; 32],
        limits: Limits,
        declare: impl FnMut(&Arc<Schema>) -> Option<TypeId>,
    ) -> Result<Self, FolderError> {
        let failed = |cause| FolderError::Io { path: folder.to_owned(), cause };
        fs::create_dir_all(folder).map_err(failed)?;
        let lock = format::options().open(folder.join(format::LOCK_FILE)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => FolderError::Taken(folder.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        let secret = format::read_or_create_root(folder, secret)?;
        let Loaded { history, segments, epochs } =
            load::load(folder, epoch, started, secret, declare).map_err(failed)?;
        history.set_limits(limits);
        let mut archive =
            Self { history: history.clone(), folder: folder.to_owned(), threads: vec![], _lock: lock };
        let (writer, fetching) =
            (Writer::new(history.clone(), segments, epochs, journal::Writer::new(folder)), history.clone());
        let queues = history.queues();
        archive.spawn("history-write", &queues.writer, move || writer.run()).map_err(failed)?;
        archive
            .spawn("history-read", &queues.fetcher, move || fetch::serve(fetching.queues()))
            .map_err(failed)?;
        Ok(archive)
    }

    /// What the cores record into.
    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// Gives `each` what the journal of current values holds, oldest first. Nothing may have been added to it yet.
    pub fn read_journal(&self, each: impl FnMut(Entry)) -> Result<(), FolderError> {
        journal::read(&self.folder, each)
            .map_err(|cause| FolderError::Io { path: self.folder.clone(), cause })
    }

    fn spawn(
        &mut self,
        name: &str,
        handle: &OnceLock<Thread>,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work)?;
        handle.get_or_init(|| thread.thread().clone());
        self.threads.push(thread);
        Ok(())
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        self.history.queues().is_stopping.store(true, Release);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            thread.join().ok();
        }
    }
}

impl History {
    /// Where current values are stored, if it has a folder.
    pub fn journal(&self) -> Option<Journal<'_>> {
        self.disk.as_ref().map(Journal)
    }

    fn queues(&self) -> &Queues {
        self.disk.as_ref().expect("the history of a folder has queues")
    }
}
