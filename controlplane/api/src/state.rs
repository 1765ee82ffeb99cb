//! What operators have changed through the API, kept in `--state DIR` across restarts.
//!
//! `state.json` is `{"version": 1, "crc32": N, "changes": {…}}`, where N sums the text of `changes`. It is
//! replaced whole, by a rename, so a crash leaves the old file or the new one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tamis_controlplane::Config;
use tamis_controlplane::tuning::{Tuning, TuningError};
use tamis_wire::Schema;

const VERSION: u64 = 1;
const FILE: &str = "state.json";

/// Why the state cannot be used. The file is left as it is.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StateError {
    #[error("cannot use the state in {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another router keeps its state in {}: give each its own --state", .0.display())]
    Taken(PathBuf),
    #[error("{} is damaged: {cause}. Restore it, or move it away to start without it", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} has format version {found}, and this release reads version {VERSION}", path.display())]
    Version { path: PathBuf, found: u64 },
    #[error("{} does not fit the configuration: {cause}", path.display())]
    Misfit { path: PathBuf, cause: String },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Changes {
    pub types: BTreeMap<String, Schema>,
    pub peers_added: BTreeSet<String>,
    /// Only those that the configuration names.
    pub peers_removed: BTreeSet<String>,
    pub tuning: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u64,
    crc32: u32,
    #[serde(borrow)]
    changes: &'a RawValue,
}

/// A router's changes, and the configuration that they lie over.
pub struct State {
    pub(crate) changes: Changes,
    pub(crate) configured_tuning: Tuning,
    pub(crate) configured_peers: Vec<String>,
    /// The file, and its directory, which stays locked.
    home: Option<(PathBuf, File)>,
}

impl State {
    /// State that ends with the process.
    pub fn transient(config: &Config) -> Self {
        let (configured_tuning, configured_peers) = (config.tuning, config.peers.clone());
        Self { changes: Changes::default(), configured_tuning, configured_peers, home: None }
    }

    /// Lays the changes that `directory` holds over `config`, and touches nothing.
    pub fn inspect(directory: &Path, config: &mut Config) -> Result<Self, StateError> {
        let path = directory.join(FILE);
        let mut state = Self { changes: read(&path)?, ..Self::transient(config) };
        state.changes.peers_removed.retain(|peer| config.peers.contains(peer));
        state.apply(config).map_err(|cause| StateError::Misfit { path, cause })?;
        Ok(state)
    }

    /// The same, and takes the directory for the changes to come.
    pub fn open(directory: &Path, config: &mut Config) -> Result<Self, StateError> {
        let failed = |cause| StateError::Io { path: directory.to_owned(), cause };
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::Taken(directory.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        let state = Self { home: Some((directory.join(FILE), lock)), ..Self::inspect(directory, config)? };
        // A directory that can never be written should stop the start, not the first change. A full disk
        // passes, and the router can work meanwhile.
        match state.save() {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                tracing::warn!(directory = %directory.display(), %error, "changes cannot be saved for now");
            }
            saved => saved.map_err(failed)?,
        }
        Ok(state)
    }

    fn apply(&self, config: &mut Config) -> Result<(), String> {
        let Changes { types, peers_added, peers_removed, tuning } = &self.changes;
        for configured in &config.schemas {
            if let Some(kept) = types.get(configured.name()) {
                kept.reconcile(configured).map_err(|error| error.to_string())?;
            }
        }
        config.schemas.extend(types.values().cloned());
        config.peers.retain(|peer| !peers_removed.contains(peer));
        config.peers.extend(peers_added.iter().cloned());
        config.tuning = self.tuning_with(tuning).map_err(|error| error.to_string())?;
        for (key, value) in tuning {
            tracing::info!(key, %value, "keeping a key that was set through the API");
        }
        for peer in peers_removed {
            tracing::info!(peer, "not dialling a peer that was removed through the API");
        }
        Ok(())
    }

    pub(crate) fn tuning_with(&self, changes: &Map<String, Value>) -> Result<Tuning, TuningError> {
        self.configured_tuning.with(changes.iter().map(|(key, value)| (key.as_str(), value)))
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        let Some((path, directory)) = &self.home else { return Ok(()) };
        let changes = serde_json::value::to_raw_value(&self.changes)?;
        let crc32 = crc32fast::hash(changes.get().as_bytes());
        let text = serde_json::to_string(&Envelope { version: VERSION, crc32, changes: &changes })? + "\n";
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        // Half a draft would keep what little room the disk has left.
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        fs::rename(draft, path)?;
        directory.sync_all()
    }
}

fn read(path: &Path) -> Result<Changes, StateError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Changes::default()),
        read => read.map_err(|cause| StateError::Io { path: path.to_owned(), cause })?,
    };
    let damaged = |cause: String| StateError::Damaged { path: path.to_owned(), cause };
    let malformed = |error: serde_json::Error| damaged(error.to_string());
    let Versioned { version } = serde_json::from_slice(&bytes).map_err(malformed)?;
    if version != VERSION {
        return Err(StateError::Version { path: path.to_owned(), found: version });
    }
    let Envelope { crc32, changes, .. } = serde_json::from_slice(&bytes).map_err(malformed)?;
    if crc32 != crc32fast::hash(changes.get().as_bytes()) {
        return Err(damaged("its checksum is wrong".to_owned()));
    }
    serde_json::from_str(changes.get()).map_err(malformed)
}
