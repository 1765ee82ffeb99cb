//! The router's own current values on the disk, as a journal of their changes. It is kept apart from the events,
//! since a value may outlast all of those.
//!
//! Now and then every value is written once more, into a new file, and the older files go.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_queue::SegQueue;
use tamis_wire::codec::Bytes;
use tamis_wire::{Schema, codec_enum};

use super::{Queues, format};

const FOLDER: &str = "values";
const EXTENSION: &str = "journal";
/// The most that may wait for the disk, of changes and of a rewrite.
const CHANGE_BYTES: usize = 32 << 20;
const REWRITE_BYTES: usize = 4 << 20;

/// One record of the journal. A later one overrides an earlier.
#[allow(missing_docs)]
pub enum Entry {
    /// A keyed type, new or grown.
    Type { schema: Arc<Schema> },
    /// Values that one token has paid for, and keys that have gone.
    Values { type_name: String, token: String, items: Bytes },
    /// The type was removed, with all of its values.
    Removed { type_name: String },
}

codec_enum!(Entry {
    1 => Type { schema },
    2 => Values { type_name, token, items },
    3 => Removed { type_name },
});

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Order>() + if let Self::Values { items, .. } = self { items.0.capacity() } else { 0 }
    }
}

enum Order {
    Change(Entry),
    /// Changes are missing here.
    Hole,
    BeginRewrite,
    Rewrite(Entry),
    EndRewrite,
}

#[derive(Default)]
pub(super) struct Orders {
    queue: SegQueue<Order>,
    change_bytes: AtomicUsize,
    rewrite_bytes: AtomicUsize,
    ends_with_hole: AtomicBool,
    is_incomplete: AtomicBool,
}

/// The way to the journal. No call waits for the disk.
#[derive(Clone, Copy)]
pub struct Journal<'a>(pub(super) &'a Queues);

impl Journal<'_> {
    /// Appends a change. If the disk is too far behind, the journal [is incomplete](Self::is_incomplete) instead.
    pub fn append(self, entry: Entry) {
        let waiting = &self.0.journal.change_bytes;
        if waiting.load(Relaxed) > CHANGE_BYTES && matches!(entry, Entry::Values { .. }) {
            if !self.0.journal.ends_with_hole.load(Relaxed) {
                self.order(Order::Hole);
            }
            return;
        }
        waiting.fetch_add(entry.bytes(), Relaxed);
        self.order(Order::Change(entry));
    }

    /// Whether it lacks changes, which only a rewrite can make up for.
    pub fn is_incomplete(self) -> bool {
        self.0.journal.is_incomplete.load(Relaxed)
    }

    /// Starts a new file, for every type and value as well as for the changes.
    pub fn begin_rewrite(self) {
        self.order(Order::BeginRewrite);
    }

    /// Whether the disk is ready for more of that.
    pub fn may_rewrite(self) -> bool {
        self.0.journal.rewrite_bytes.load(Relaxed) < REWRITE_BYTES
    }

    /// Appends a part of it.
    pub fn rewrite(self, entry: Entry) {
        self.0.journal.rewrite_bytes.fetch_add(entry.bytes(), Relaxed);
        self.order(Order::Rewrite(entry));
    }

    /// The older files may go.
    pub fn end_rewrite(self) {
        self.order(Order::EndRewrite);
    }

    fn order(self, order: Order) {
        self.0.journal.ends_with_hole.store(matches!(order, Order::Hole), Relaxed);
        self.0.journal.queue.push(order);
        super::wake(&self.0.writer);
    }
}

/// The journal's files in a history's folder, oldest first, each with its number.
fn files(root: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let (folder, mut files) = (root.join(FOLDER), vec![]);
    for entry in folder.try_exists()?.then(|| fs::read_dir(&folder)).transpose()?.into_iter().flatten() {
        let path = entry?.path();
        let stem = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == EXTENSION));
        files.extend(stem.and_then(|stem| stem.to_str()?.parse::<u32>().ok()).map(u64::from).zip(Some(path)));
    }
    files.sort_unstable();
    Ok(files)
}

/// Gives `each` every sound entry of the journal, oldest first.
pub(super) fn read(root: &Path, mut each: impl FnMut(Entry)) -> io::Result<()> {
    for (_, path) in files(root)? {
        let (bytes, mut sound_bytes) = (fs::read(&path)?, 0);
        for (entry, length) in format::records(&bytes) {
            sound_bytes += length;
            each(entry);
        }
        if sound_bytes < bytes.len() {
            let (path, bytes) = (path.display(), bytes.len() - sound_bytes);
            tracing::warn!(%path, bytes, "some changes to current values are cut short or damaged, and are left out");
        }
    }
    Ok(())
}

/// The disk's thread's side.
pub(super) struct Writer {
    root: PathBuf,
    /// With its number. It is made by the first entry.
    file: Option<(u64, File)>,
    is_synced: bool,
    /// Since the last rewrite began: whether any change was left out, and whether a write has failed.
    has_hole: bool,
    has_failed: bool,
}

impl Writer {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), file: None, is_synced: true, has_hole: false, has_failed: false }
    }

    /// Carries out the orders so far. Returns the last error, if there was one.
    pub fn work(&mut self, orders: &Orders) -> io::Result<()> {
        let mut outcome = Ok(());
        for order in std::iter::from_fn(|| orders.queue.pop()).take(orders.queue.len()) {
            if let Err(error) = self.obey(order, orders) {
                (outcome, self.has_failed) = (Err(error), true);
            }
            orders.is_incomplete.fetch_or(self.has_hole || self.has_failed, Relaxed);
        }
        outcome
    }

    /// Succeeds once every change so far is on the disk.
    pub fn sync(&mut self, orders: &Orders) -> io::Result<()> {
        if let Err(error) = self.flush() {
            self.has_failed = true;
            orders.is_incomplete.store(true, Relaxed);
            return Err(error);
        }
        if orders.is_incomplete.load(Relaxed) {
            return Err(io::Error::other("some current values have yet to be written again"));
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, orders: &Orders) -> io::Result<()> {
        match order {
            Order::Change(entry) => self.write(&entry, &orders.change_bytes)?,
            Order::Rewrite(entry) => self.write(&entry, &orders.rewrite_bytes)?,
            Order::Hole => self.has_hole = true,
            // No new file is made until the disk works again, or failing rewrites would leave a trail of them.
            Order::BeginRewrite if self.has_failed => (self.has_hole, self.has_failed) = (true, false),
            Order::BeginRewrite => {
                self.flush()?;
                (self.file, self.has_hole) = (None, false);
            }
            Order::EndRewrite if self.has_failed => {}
            Order::EndRewrite => {
                self.flush()?;
                let newest = self.file.as_ref().map_or(u64::MAX, |(number, _)| *number);
                for (_, path) in files(&self.root)?.into_iter().filter(|(number, _)| *number < newest) {
                    fs::remove_file(path)?;
                }
                orders.is_incomplete.store(false, Relaxed);
            }
        }
        Ok(())
    }

    fn write(&mut self, entry: &Entry, waiting_bytes: &AtomicUsize) -> io::Result<()> {
        waiting_bytes.fetch_sub(entry.bytes(), Relaxed);
        let (_, file) = match &mut self.file {
            Some(open) => open,
            none => none.insert(create(&self.root)?),
        };
        let mut bytes = vec![];
        format::put_record(entry, &mut bytes);
        self.is_synced = false;
        file.write_all(&bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let was_synced = std::mem::replace(&mut self.is_synced, true);
        self.file.as_ref().filter(|_| !was_synced).map_or(Ok(()), |(_, file)| file.sync_data())
    }
}

fn create(root: &Path) -> io::Result<(u64, File)> {
    let (folder, number) = (root.join(FOLDER), files(root)?.last().map_or(1, |(last, _)| last + 1));
    let path = folder.join(format!("{number:08}.{EXTENSION}"));
    fs::create_dir_all(&folder).and_then(|()| format::sync_folder_of(&folder))?;
    let file = format::options().open(&path)?;
    format::sync_folder_of(&path).map(|()| (number, file))
}
