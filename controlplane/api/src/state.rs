//! What operators have changed through the API, kept in `--state DIR` across restarts.
//!
//! `state.json` is `{"version": 1, "crc32": N, "changes": {…}}`, where N sums the text of `changes`. It is
//! replaced whole, by a rename, so a crash leaves the old file or the new one. Version 2 is the same with types
//! that have a key, a revision or a `json` field, and is written only if there is one, so that release 1 can still read any other state.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tamis_controlplane::peer_address;
use tamis_controlplane::tuning::{KEYS, Tuning, TuningError};
use tamis_wire::Schema;

const VERSION: u64 = 2;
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
    #[error("{} has format version {found}, and this release reads version 1 to {VERSION}", path.display())]
    Version { path: PathBuf, found: u64 },
    #[error("{} does not fit the configuration: {cause}", path.display())]
    Misfit { path: PathBuf, cause: String },
}

/// The part of a router's configuration that the API can change.
#[derive(Clone)]
pub struct Editable {
    /// Its types.
    pub schemas: Vec<Schema>,
    /// The routers that it dials.
    pub peers: Vec<String>,
    /// Its tuning.
    pub tuning: Tuning,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    types: BTreeMap<String, Schema>,
    peers_added: BTreeSet<String>,
    /// Only those that the configuration names.
    peers_removed: BTreeSet<String>,
    tuning: Map<String, Value>,
}

impl Changes {
    /// The tuning that they make of `configured`, or why they cannot lie over it.
    fn fit(&self, configured: &Editable) -> Result<Tuning, String> {
        for schema in &configured.schemas {
            if let Some(kept) = self.types.get(schema.name()) {
                let kept = Arc::new(kept.clone());
                let is_other = |_: &_| !kept.supersedes(schema) && kept.fitted_to(schema).is_none();
                kept.reconcile(schema)
                    .err()
                    .filter(is_other)
                    .map_or(Ok(()), |error| Err(error.to_string()))?;
            }
        }
        tune(configured.tuning, &self.tuning).map_err(|error| error.to_string())
    }
}

/// Keys that are set through the API, checked, with the tuning that they give.
pub(crate) struct Tuned {
    keys: Map<String, Value>,
    tuning: Tuning,
}

impl Tuned {
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }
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
    configured: Editable,
    changes: Changes,
    /// The configured tuning with the changed keys.
    tuning: Tuning,
    /// The file, and its directory, which stays locked.
    home: Option<(PathBuf, File)>,
}

impl State {
    /// State that ends with the process.
    pub fn transient(configured: Editable) -> Self {
        Self { tuning: configured.tuning, configured, changes: Changes::default(), home: None }
    }

    /// Reads the changes that `directory` holds, checks that they fit `configured`, and touches nothing.
    pub fn inspect(directory: &Path, configured: Editable) -> Result<Self, StateError> {
        let path = directory.join(FILE);
        let mut changes = read(&path)?;
        changes.peers_removed.retain(|peer| configured.peers.contains(peer));
        let misfit = |cause: String| StateError::Misfit { path: path.clone(), cause };
        let tuning = changes.fit(&configured).map_err(misfit)?;
        for (key, value) in &changes.tuning {
            tracing::info!(key, %value, "keeping a key that was set through the API");
        }
        for peer in &changes.peers_removed {
            tracing::info!(peer, "not dialling a peer that was removed through the API");
        }
        Ok(Self { configured, changes, tuning, home: None })
    }

    /// The same, and takes the directory for the changes to come.
    pub fn open(directory: &Path, configured: Editable) -> Result<Self, StateError> {
        let failed = |cause| StateError::Io { path: directory.to_owned(), cause };
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::Taken(directory.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        let state =
            Self { home: Some((directory.join(FILE), lock)), ..Self::inspect(directory, configured)? };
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

    /// The configuration with the changes laid over it.
    pub fn in_force(&self) -> Editable {
        let Editable { mut schemas, mut peers, .. } = self.configured.clone();
        schemas.extend(self.changes.types.values().cloned());
        peers.retain(|peer| !self.changes.peers_removed.contains(peer));
        peers.extend(self.changes.peers_added.iter().cloned());
        Editable { schemas, peers, tuning: self.tuning }
    }

    pub(crate) fn configured(&self) -> &Editable {
        &self.configured
    }

    /// Lays the changes over another configuration, or says why they do not fit it.
    pub(crate) fn set_configured(&mut self, configured: Editable) -> Result<(), String> {
        self.tuning = self.changes.fit(&configured)?;
        let forgotten =
            self.changes.peers_removed.extract_if(.., |peer| !configured.peers.contains(peer)).count();
        self.configured = configured;
        if forgotten > 0
            && let Err(error) = self.save()
        {
            tracing::error!(%error, "cannot save the state");
        }
        Ok(())
    }

    /// Counts a type as configured so, since the router could not follow the configuration's change to it.
    pub(crate) fn keep_configured_type(&mut self, name: &str, schema: Option<Schema>) {
        self.configured.schemas.retain(|other| other.name() != name);
        self.configured.schemas.extend(schema);
    }

    pub(crate) fn configured_tuning(&self) -> Tuning {
        self.configured.tuning
    }

    pub(crate) fn put_type(&mut self, schema: Schema) {
        self.changes.types.insert(schema.name().to_owned(), schema);
    }

    pub(crate) fn remove_type(&mut self, name: &str) {
        self.changes.types.remove(name);
    }

    pub(crate) fn add_peer(&mut self, peer: &str) {
        self.remove_peer(peer_address(peer));
        self.changes.peers_removed.remove(peer);
        self.changes.peers_added.insert(peer.to_owned());
    }

    pub(crate) fn remove_peer(&mut self, address: &str) {
        self.changes.peers_added.retain(|peer| peer_address(peer) != address);
        let configured = self.configured.peers.iter().filter(|peer| peer_address(peer) == address);
        self.changes.peers_removed.extend(configured.cloned());
    }

    /// What `patch` would make of the tuning. A null returns its key to the configured value.
    pub(crate) fn patched_tuning(&self, patch: Map<String, Value>) -> Result<Tuned, TuningError> {
        let mut keys = self.changes.tuning.clone();
        keys.extend(patch);
        keys.retain(|name, value| !(value.is_null() && KEYS.iter().any(|key| key.name == name)));
        Ok(Tuned { tuning: tune(self.configured.tuning, &keys)?, keys })
    }

    pub(crate) fn set_tuning(&mut self, Tuned { keys, tuning }: Tuned) {
        self.changes.tuning = keys;
        self.tuning = tuning;
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        let Some((path, directory)) = &self.home else { return Ok(()) };
        let changes = serde_json::value::to_raw_value(&self.changes)?;
        let crc32 = crc32fast::hash(changes.get().as_bytes());
        let version = if self
            .changes
            .types
            .values()
            .all(|it| it.key().is_empty() && it.revision() == 0 && it.suits_release_1())
        {
            1
        } else {
            VERSION
        };
        let text = serde_json::to_string(&Envelope { version, crc32, changes: &changes })? + "\n";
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

fn tune(configured: Tuning, keys: &Map<String, Value>) -> Result<Tuning, TuningError> {
    configured.with(keys.iter().map(|(key, value)| (key.as_str(), value)))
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
    if !(1..=VERSION).contains(&version) {
        return Err(StateError::Version { path: path.to_owned(), found: version });
    }
    let Envelope { crc32, changes, .. } = serde_json::from_slice(&bytes).map_err(malformed)?;
    if crc32 != crc32fast::hash(changes.get().as_bytes()) {
        return Err(damaged("its checksum is wrong".to_owned()));
    }
    serde_json::from_str(changes.get()).map_err(malformed)
}
