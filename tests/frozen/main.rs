//! What version 1 said and stored, which every later release must still understand.
//!
//! The files in `v1` are never changed. The secrets in them guard nothing.

mod messages;
mod paid;
mod protocol;
mod stored;
mod transcript;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/v1").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

/// A copy of the fixtures, for commands that write.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for part in ["", "state", "run"] {
            fs::create_dir_all(folder.path(part)).unwrap();
            for entry in fs::read_dir(fixture(part)).unwrap().map(Result::unwrap) {
                if entry.path().is_file() {
                    fs::copy(entry.path(), folder.path(part).join(entry.file_name())).unwrap();
                }
            }
        }
        let mut ledger = flate2::read::GzDecoder::new(File::open(fixture("state/ledger.redb.gz")).unwrap());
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
