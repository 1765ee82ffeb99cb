//! The file in which `--resume` keeps its cursor.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use tamis_client::Cursor;
use tempfile::NamedTempFile;

const VERSION: u64 = 1;
/// After `kill -9`, the events of about so long repeat.
pub const SAVE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Contents {
    version: u64,
    #[serde(default)]
    cursor: String,
}

pub struct ResumeFile {
    path: PathBuf,
    saved: Option<Cursor>,
    saved_at: Instant,
}

impl ResumeFile {
    /// One that is missing or empty has no cursor yet. It fails now if it could not be written later.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let saved = read(path).with_context(|| format!("cannot resume from {}", path.display()))?;
        let file = Self { path: path.to_owned(), saved, saved_at: Instant::now() };
        file.draft().map(|_| file)
    }

    pub fn cursor(&self) -> Option<&Cursor> {
        self.saved.as_ref()
    }

    pub fn is_due(&self) -> bool {
        self.saved_at.elapsed() >= SAVE_INTERVAL
    }

    /// Replaces the file, whole or not at all. Every event before the cursor must have been written out.
    pub fn save(&mut self, cursor: Option<&Cursor>) -> anyhow::Result<()> {
        self.saved_at = Instant::now();
        let Some(cursor) = cursor.filter(|&cursor| Some(cursor) != self.cursor()) else { return Ok(()) };
        let mut draft = self.draft()?;
        let written =
            writeln!(draft, "{}", serde_json::json!({ "version": VERSION, "cursor": cursor.to_string() }));
        let kept =
            written.and_then(|()| draft.as_file().sync_data()).and_then(|()| Ok(draft.persist(&self.path)?));
        kept.map_err(|error| self.unwritable(&error))?;
        self.saved = Some(cursor.clone());
        Ok(())
    }

    fn draft(&self) -> anyhow::Result<NamedTempFile> {
        NamedTempFile::new_in(self.path.with_file_name(".")).map_err(|error| self.unwritable(&error))
    }

    fn unwritable(&self, error: &std::io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::NotFound => anyhow!("cannot write {}: its folder does not exist", self.path.display()),
            kind => anyhow!("cannot write {}: {kind}", self.path.display()),
        }
    }
}

fn read(path: &Path) -> anyhow::Result<Option<Cursor>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    let Contents { version, cursor } =
        serde_json::from_slice(&bytes).ok().context("it is damaged, or is not a file that --resume wrote")?;
    ensure!(
        version == VERSION,
        "the file has format version {version}, and this release reads version {VERSION}"
    );
    Ok(Some(cursor.parse()?))
}
