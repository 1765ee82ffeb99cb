//! A file or a pipe, whose start can be read more than once.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::FileError;

/// How much of a pipe is kept to be read again.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// Where rows come from.
#[derive(Debug)]
pub struct Source {
    name: String,
    file: File,
    start: Start,
}

#[derive(Debug)]
enum Start {
    /// A regular file is read again from this offset.
    Offset(u64),
    Kept {
        bytes: Vec<u8>,
        ended: bool,
    },
}

impl Source {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let (name, file) = match path.to_str() {
            Some("-") => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
            _ => (path.display().to_string(), File::open(path)),
        };
        file.and_then(|file| Self::new(&name, file)).map_err(|error| FileError::from(error).in_file(name))
    }

    /// Reads an open file or pipe, which messages call `name`.
    pub fn new(name: &str, mut file: File) -> io::Result<Self> {
        let start = if file.metadata()?.is_file() {
            Start::Offset(file.stream_position()?)
        } else {
            Start::Kept { bytes: vec![], ended: false }
        };
        Ok(Self { name: name.to_owned(), file, start })
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for more of a pipe, then keeps what else comes within `patience`.
    pub(crate) fn gather(&mut self, patience: Duration) -> io::Result<()> {
        let Start::Kept { bytes, ended } = &mut self.start else { return Ok(()) };
        if bytes.len() >= MAX_KEPT_BYTES {
            return Err(io::Error::other(format!("its first {} MiB hold no row", MAX_KEPT_BYTES >> 20)));
        }
        let mut chunk = vec![0; 64 << 10];
        let mut deadline: Option<Instant> = None;
        while !*ended && bytes.len() < MAX_KEPT_BYTES && is_readable(&self.file, deadline)? {
            let count = self.file.read(&mut chunk)?;
            bytes.extend_from_slice(&chunk[..count]);
            *ended = count == 0;
            if *deadline.get_or_insert_with(|| Instant::now() + patience) <= Instant::now() {
                break;
            }
        }
        Ok(())
    }

    /// Reads from the start. Past what has been kept of a pipe that is still open, reads would block.
    pub(crate) fn preview(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(match &self.start {
            Start::Offset(offset) => {
                (&self.file).seek(SeekFrom::Start(*offset))?;
                Box::new(&self.file)
            }
            Start::Kept { bytes, ended: true } => Box::new(&bytes[..]),
            Start::Kept { bytes, ended: false } => Box::new(bytes.chain(NotYet)),
        })
    }

    /// Reads from the start to the end, and calls `waiting` before each read that may have to wait.
    pub(crate) fn into_reader<'a>(
        mut self,
        waiting: impl Fn() -> io::Result<()> + 'a,
    ) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self.start {
            Start::Offset(offset) => {
                self.file.seek(SeekFrom::Start(offset))?;
                Box::new(self.file)
            }
            Start::Kept { bytes, ended: true } => Box::new(Cursor::new(bytes)),
            Start::Kept { bytes, ended: false } => {
                Box::new(Cursor::new(bytes).chain(Live(self.file, waiting)))
            }
        })
    }
}

fn is_readable(file: &File, deadline: Option<Instant>) -> io::Result<bool> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let left = left.and_then(|left| Timespec::try_from(left).ok());
    Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, PollFlags::IN)], left.as_ref()))? > 0)
}

struct NotYet;

impl Read for NotYet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

struct Live<F>(File, F);

impl<F: Fn() -> io::Result<()>> Read for Live<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.1)()?;
        is_readable(&self.0, None)?;
        self.0.read(buffer)
    }
}
