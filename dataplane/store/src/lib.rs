//! A router's history, and its current [`values`]. Internal to Tamis: nothing here is kept from release to release, but the folder's format.
//!
//! In the order that an event meets them:
//!
//! - `recorder`: a core numbers the event in its `stream`, and appends it to that stream's open `block`, as part of
//!   a `run`. A block's bytes are in a `buffer`, which other cores may read meanwhile.
//! - `log`: each core's blocks, in the order in which they began, and how far they have been given up.
//! - `outline`: what a closed block holds, in brief, so that a read can pass over it.
//! - `disk`: threads that store blocks in a folder and load them again.
//! - `reader`: takes one subscriber through the past. A `merge` puts the streams of one log back in order.
//!
//! [`History`] is what they all share. No core takes a lock on it, or waits for the disk.

#![doc(hidden)]

mod block;
mod buffer;
mod disk;
mod history;
mod log;
mod merge;
mod outline;
mod reader;
mod recorder;
mod run;
mod stream;
pub mod values;

pub use disk::{Archive, Entry, FolderError, Journal, Receipt};
pub use history::{Epoch, History, Limits};
pub use outline::Wants;
pub use reader::{Pause, Range, Reader, Sink, Start, Taken};
pub use recorder::{Recorder, TrackId};
pub use stream::{Stream, digest};
