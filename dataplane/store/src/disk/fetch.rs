//! Reading a block back. A thread does it, since a core that touched a mapped file could wait for the disk, or be
//! killed by its errors.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, OnceLock, Weak};

use tamis_wire::frame::TypeId;

use super::Queues;
use crate::run;

/// The ids that an earlier epoch's types have now. [`TypeId::ANY`] is for one that conflicts.
pub type TypeIds = HashMap<TypeId, TypeId>;

/// Where a block is on the disk.
#[derive(Clone)]
pub struct Place {
    pub path: Arc<Path>,
    pub offset: u64,
    pub bytes: u32,
    pub checksum: u32,
    /// None if they are the same.
    pub type_ids: Option<Arc<TypeIds>>,
}

pub struct Request {
    place: Place,
    outcome: OnceLock<Option<Vec<u8>>>,
}

/// A block on its way. If it is dropped first, the block is not read.
#[derive(Clone)]
pub struct Fetch(Arc<Request>);

/// The block is damaged, or has been deleted.
pub struct Unreadable;

impl Fetch {
    pub(super) fn new(place: Place) -> Self {
        Self(Arc::new(Request { place, outcome: OnceLock::new() }))
    }

    pub(super) fn request(&self) -> Weak<Request> {
        Arc::downgrade(&self.0)
    }

    pub fn bytes(&self) -> usize {
        self.0.place.bytes as usize
    }

    pub fn poll(&self) -> Option<Result<&[u8], Unreadable>> {
        Some(self.0.outcome.get()?.as_deref().ok_or(Unreadable))
    }
}

/// The thread's whole work.
pub fn serve(queues: &Queues) {
    while !queues.is_stopping.load(Acquire) {
        let Some(request) = queues.fetches.pop() else {
            std::thread::park();
            continue;
        };
        let Some(request) = request.upgrade() else { continue };
        let Place { path, offset, .. } = &request.place;
        let outcome = read(&request.place).inspect_err(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                queues.count_failure();
                tracing::warn!(file = %path.display(), offset, %error, "a block of history is lost");
            }
        });
        request.outcome.get_or_init(|| outcome.ok());
    }
}

fn read(Place { path, offset, bytes, checksum, type_ids }: &Place) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    if offset.saturating_add((*bytes).into()) > file.metadata()?.len() {
        return Err(io::Error::other("its file is cut short"));
    }
    let mut block = Vec::with_capacity(*bytes as usize);
    file.seek(SeekFrom::Start(*offset))?;
    file.take((*bytes).into()).read_to_end(&mut block)?;
    if crc32fast::hash(&block) != *checksum {
        return Err(io::Error::other("its checksum is wrong"));
    }
    if !run::is_sound(&block) {
        return Err(io::Error::other("its runs are malformed"));
    }
    if let Some(type_ids) = type_ids {
        run::retag(&mut block, |id| type_ids.get(&id).copied().unwrap_or(TypeId::ANY));
    }
    Ok(block)
}
