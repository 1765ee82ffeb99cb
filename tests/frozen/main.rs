//! What releases have said and stored, which every later one must still understand. `second` has version 2, and
//! the other modules version 1.
//!
//! The files in `v1` are never changed. The secrets in them guard nothing.

mod messages;
mod paid;
mod protocol;
mod second;
mod stored;
mod transcript;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

fn fixtures(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen").join(version)
}

fn fixture(name: &str) -> PathBuf {
    fixtures("v1").join(name)
}

fn copy_all(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_all(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

/// A copy of the fixtures, for commands that write.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self::of("v1")
    }

    fn of(version: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        copy_all(&fixtures(version), folder.0.path());
        let mut ledger =
            flate2::read::GzDecoder::new(File::open(folder.path("state/ledger.redb.gz")).unwrap());
        std::io::copy(&mut ledger, &mut File::create(folder.path("state/ledger.redb")).unwrap()).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> std::process::Command {
        let mut command = tamis_kit::process::tamis();
        command.current_dir(&self.0).args(line.split_whitespace());
        command
    }

    /// Its standard output, or if it fails its standard error.
    fn run(&self, line: &str) -> Result<String, String> {
        let output = self.command(line).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    fn router(&self) -> tamis_kit::process::Router {
        tamis_kit::process::Router::start_as(self.command(""), &["--config", "tamis.toml"])
    }
}
