//! The files of a folder. `docs/storage.md` has them byte by byte.
//!
//! ```text
//! version                     the format's version, and the secret that passes are signed with
//! 00000001/epoch              one run of the router
//! 00000001/STREAM-N.events    a segment of one stream: its blocks, one after another
//! 00000001/STREAM-N.index     a record for each of them, which is written once the block is on the disk
//! values/00000001.journal     changes to the router's own current values
//! ```

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use tamis_wire::codec::{Codec, Reader};
use tamis_wire::frame::TypeId;
use tamis_wire::{Schema, codec_enum, codec_struct};

use super::FolderError;
use crate::block::Point;
use crate::outline::Outline;

pub const VERSION: u32 = 1;
pub const LOCK_FILE: &str = "lock";
pub const EPOCH_FILE: &str = "epoch";
pub const EVENTS: &str = "events";
pub const INDEX: &str = "index";
const ROOT_FILE: &str = "version";
const ROOT_WORDS: &str = "tamis history ";
/// It begins each record, so that the next can be found after a damaged one.
const MARKER: &[u8; 4] = b"\xf0TAM";

pub enum Record {
    /// The whole of an `epoch` file.
    Epoch(EpochRecord),
    /// The first of an index. What its stream had before `previous` is in earlier segments, or has been deleted.
    Segment {
        token: String,
        source: Option<String>,
        core: u8,
        previous: Point,
    },
    /// A type that the stream has carried, under the id that it had in this epoch.
    Type {
        id: TypeId,
        schema: Arc<Schema>,
    },
    Block(BlockRecord),
}

#[derive(Clone, Default)]
pub struct EpochRecord {
    pub id: u64,
    pub started_ns: u64,
    pub cores: u16,
    /// What was deleted of streams that have no segment left to say so.
    pub horizons: Vec<HorizonRecord>,
    /// Where each stream ended, once the router has stopped cleanly.
    pub ends: Option<Vec<EndRecord>>,
}

#[derive(Clone)]
pub struct HorizonRecord {
    pub core: u8,
    /// Empty if it is not known.
    pub type_name: String,
    pub end: Point,
}

#[derive(Clone)]
pub struct EndRecord {
    pub stream: u32,
    pub core: u8,
    pub end: Point,
}

pub struct BlockRecord {
    pub core: u8,
    /// Where the stream's block before it ended. If none there does, some are missing.
    pub previous: Point,
    pub start: Point,
    pub end: Point,
    pub offset: u64,
    pub bytes: u32,
    pub checksum: u32,
    pub outlines: Vec<Outline>,
}

codec_enum!(Record {
    1 => Epoch(epoch), 2 => Segment { token, source, core, previous }, 3 => Type { id, schema }, 4 => Block(block),
});
codec_struct!(EpochRecord { id, started_ns, cores, horizons, ends });
codec_struct!(HorizonRecord { core, type_name, end });
codec_struct!(EndRecord { stream, core, end });
codec_struct!(BlockRecord { core, previous, start, end, offset, bytes, checksum, outlines });

/// Appends a record, behind its marker, its length and its checksum.
pub fn put_record(record: &impl Codec, out: &mut Vec<u8>) {
    let mut body = vec![];
    record.put(&mut body);
    out.extend_from_slice(MARKER);
    (body.len() as u32).put(out);
    crc32fast::hash(&body).put(out);
    out.extend_from_slice(&body);
}

/// Every sound record in a file's bytes, each with its length there.
pub fn records<T: Codec>(mut bytes: &[u8]) -> impl Iterator<Item = (T, usize)> {
    std::iter::from_fn(move || {
        loop {
            bytes = &bytes[memchr::memmem::find(bytes, MARKER)? + MARKER.len()..];
            if let Some((record, rest)) = read_record(bytes) {
                let length = MARKER.len() + bytes.len() - rest.len();
                bytes = rest;
                return Some((record, length));
            }
        }
    })
}

fn read_record<T: Codec>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let is_sound = crc32fast::hash(body).to_le_bytes() == *checksum;
    Some((is_sound.then(|| Reader::new(body).get().ok())??, rest))
}

/// Opens for writing, and creates what only the router's user can read.
pub fn options() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    options
}

/// Puts a file in place whole, or not at all.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = options().truncate(true).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    sync_folder_of(path)
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name("."))?.sync_all()
}

/// Checks a folder's version, and returns its secret. A folder without one is given `secret`.
pub fn read_or_create_root(folder: &Path, secret: [u8; 32]) -> Result<[u8; 32], FolderError> {
    let path = folder.join(ROOT_FILE);
    let bytes = match fs::read(&path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let written = replace(&path, &[format!("{ROOT_WORDS}{VERSION}\n").as_bytes(), &secret].concat());
            return written.map(|()| secret).map_err(|cause| FolderError::Io { path, cause });
        }
        Err(cause) => return Err(FolderError::Io { path, cause }),
    };
    let (line, rest) = bytes.split_at(memchr::memchr(b'\n', &bytes).map_or(0, |end| end + 1));
    let version =
        str::from_utf8(line).ok().and_then(|line| line.strip_prefix(ROOT_WORDS)?.trim().parse().ok());
    match version {
        // A secret that is cut short costs only the passes that it has signed.
        Some(VERSION) => Ok(rest.try_into().unwrap_or(secret)),
        Some(found) => Err(FolderError::Version { path, found }),
        None => Err(FolderError::Foreign(path)),
    }
}
