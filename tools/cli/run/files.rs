//! The files that a router reads again when it reloads, and the watch for changes to them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::ensure;
use signal_hook::consts::SIGHUP;
use tamis_controlplane::access::{Access, Secret};
use tamis_server::{Reconfiguration, Sources, Tls};

use super::settings::Settings;

/// Polling sees a swapped symbolic link, which is how Kubernetes updates a volume, on any file system.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub struct Files {
    config: Option<PathBuf>,
    flags: Settings,
    /// The flags over the config file, as it was at the start.
    started: Settings,
}

/// For each file, what differs once it has been written or replaced: its inode, length and time of change.
#[derive(PartialEq)]
pub struct Stamps(Vec<Option<(u64, u64, i64, i64)>>);

impl Files {
    pub fn read(config: Option<PathBuf>, flags: Settings) -> anyhow::Result<Self> {
        Ok(Self { started: flags.clone().over_file(config.as_deref())?, config, flags })
    }

    pub fn settings(&self) -> &Settings {
        &self.started
    }

    pub fn stamps(&self) -> Stamps {
        let mut paths = self.started.credential_files();
        paths.extend(self.config.clone());
        paths.extend(self.present_settings().iter().flat_map(Settings::schema_files).cloned());
        let files = paths.iter().map(|path| path.metadata().ok());
        Stamps(files.map(|file| file.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))).collect())
    }

    /// Has the router reload whenever the files differ from those that it has `loaded`, until it has `stopped`.
    pub fn watch(&self, mut loaded: Stamps, stopped: Receiver<()>) {
        let mut last = None;
        while stopped.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let stamps = self.stamps();
            // Files that are still changing may be half written, or a certificate without its key.
            if stamps != loaded && last.as_ref() == Some(&stamps) {
                tracing::info!("a file has changed: reloading");
                signal_hook::low_level::raise(SIGHUP).ok();
                loaded = stamps;
            } else {
                last = Some(stamps);
            }
        }
    }

    fn present_settings(&self) -> anyhow::Result<Settings> {
        self.config.as_deref().map_or(Ok(()), check_readable_again)?;
        self.flags.clone().over_file(self.config.as_deref())
    }
}

impl Sources for Files {
    fn tokens(&self) -> anyhow::Result<(Access, Option<Secret>)> {
        self.started.tokens()
    }

    fn certificates(&self) -> anyhow::Result<Tls> {
        self.started.certificates()
    }

    fn settings(&self) -> anyhow::Result<Reconfiguration> {
        let settings = self.present_settings()?;
        settings.schema_files().iter().try_for_each(|path| check_readable_again(path))?;
        Ok(Reconfiguration {
            editable: settings.editable()?,
            needing_restart: self.started.needing_restart(&settings),
        })
    }
}

/// A pipe that has been read would pass for a file from which everything was removed.
fn check_readable_again(path: &Path) -> anyhow::Result<()> {
    ensure!(path.is_file(), "{} is not a file that can be read again", path.display());
    Ok(())
}
