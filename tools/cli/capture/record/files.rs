//! The files that `tamis record` writes.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tamis_wire::text::parse_duration;

pub type Output = BufWriter<File>;

#[derive(clap::Args)]
pub struct Destination {
    /// The file to write; - is standard output. With rotation, day.pcapng stands for day-000001.pcapng and so on
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long, conflicts_with_all = ["rotate_bytes", "rotate_every", "resume"])]
    overwrite: bool,
    /// Begin the next file once one has this many bytes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rotate_bytes: Option<u64>,
    /// Begin the next file after this long: 10s, 5m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    rotate_every: Option<Duration>,
}

/// The file that is being written, and those that follow it.
pub struct Files<'a> {
    destination: &'a Destination,
    path: PathBuf,
    /// In a rotation, the present file's.
    number: u64,
    began: Instant,
    is_regular: bool,
}

impl<'a> Files<'a> {
    /// Opens the first. Only if it `goes_on` from an earlier recording does it add to an existing file.
    pub fn open(destination: &'a Destination, goes_on: bool) -> anyhow::Result<(Self, Output)> {
        let path = destination.out.clone();
        let mut files = Self { destination, path, number: 0, began: Instant::now(), is_regular: true };
        if destination.rotate_bytes.is_some() || destination.rotate_every.is_some() {
            ensure!(files.path != *"-", "standard output cannot be rotated: name a file with --out");
            files.number = highest_number(&files.path).with_context(|| files.cannot_write())?;
            return files.open_next().map(|output| (files, output));
        }
        let file = files.open_single(goes_on).with_context(|| files.cannot_write())?;
        files.is_regular = file.metadata()?.is_file();
        Ok((files, BufWriter::new(file)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    /// The next file, if the present one is full or old. What was written to it must have been flushed.
    pub fn rotate(&mut self, present: &mut Output) -> anyhow::Result<Option<Output>> {
        let is_old = self.destination.rotate_every.is_some_and(|every| self.began.elapsed() >= every);
        let is_full = match self.destination.rotate_bytes {
            Some(bytes) => present.get_ref().metadata()?.len() >= bytes,
            None => false,
        };
        if !is_old && !is_full {
            return Ok(None);
        }
        self.sync(present)?;
        self.open_next().map(Some)
    }

    /// Waits until what was written is on the disk.
    pub fn sync(&self, present: &mut Output) -> anyhow::Result<()> {
        let synced = present
            .flush()
            .and_then(|()| if self.is_regular { present.get_ref().sync_data() } else { Ok(()) });
        synced.with_context(|| self.cannot_write())
    }

    fn open_next(&mut self) -> anyhow::Result<Output> {
        self.number += 1;
        (self.path, self.began) = (numbered(&self.destination.out, self.number), Instant::now());
        Ok(BufWriter::new(File::create_new(&self.path).with_context(|| self.cannot_write())?))
    }

    fn open_single(&self, goes_on: bool) -> anyhow::Result<File> {
        if self.path == *"-" {
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        let file = File::options().append(true).create(true).open(&self.path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(file);
        }
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => bail!("another process is recording to it"),
            // Some file systems have no locks.
            Ok(()) | Err(fs::TryLockError::Error(_)) => {}
        }
        match metadata.len() {
            0 => {}
            _ if self.destination.overwrite => file.set_len(0)?,
            _ if goes_on => file.set_len(tamis_capture::whole_bytes(File::open(&self.path)?)?)?,
            _ => bail!("it exists: give --overwrite to replace it, or --resume to add to it"),
        }
        Ok(file)
    }
}

fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number:06}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// Among the files of a rotation, even those that have since been compressed under a longer name.
fn highest_number(path: &Path) -> io::Result<u64> {
    let stem = path.file_stem().ok_or(ErrorKind::IsADirectory)?.to_string_lossy();
    let number =
        |name: &str| name.strip_prefix(&*stem)?.strip_prefix('-')?.split('.').next()?.parse::<u32>().ok();
    let mut highest = 0;
    for entry in fs::read_dir(path.with_file_name("."))? {
        highest = highest.max(number(&entry?.file_name().to_string_lossy()).unwrap_or(0));
    }
    Ok(highest.into())
}
