//! A capture, read from its first byte to its last.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::decoder::Decoder;
use crate::feeds::{FEEDS, itch};
use crate::file::{Format, Input, Records, Stop};
use crate::{Batch, Directory, Error, traffic};

/// Enough of a file to tell its format by, or to quote if it has none.
const TELLING_BYTES: usize = 16;

/// The names of the feeds that a capture may hold.
pub fn feed_names() -> impl Iterator<Item = &'static str> {
    FEEDS.iter().map(|feed| feed.name).chain([traffic::NAME])
}

/// How a capture ended. Offsets count bytes after decompression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Ending {
    #[error("is complete")]
    Complete,
    #[error("is cut short in the record at offset {offset}{}", inflated(*compressed))]
    CutShort { offset: u64, compressed: bool },
    #[error("is unreadable from offset {offset}{}: {cause}", inflated(*compressed))]
    Damaged { offset: u64, compressed: bool, cause: String },
}

fn inflated(compressed: bool) -> &'static str {
    if compressed { " of the decompressed data" } else { "" }
}

enum Layout {
    Packets(Records, Box<Decoder>),
    Itch(itch::File),
}

/// An open capture. Its memory does not grow with the file.
pub struct Capture {
    name: String,
    input: Input,
    /// The size of the file; none for a pipe.
    stored_bytes: Option<u64>,
    layout: Layout,
    batch: Batch,
    /// Whether the window holds no whole record.
    dry: bool,
    ending: Option<Ending>,
}

impl Capture {
    /// Opens a file, or standard input for `-`. With one of [`feed_names`], other feeds are skipped.
    pub fn open(path: &Path, feed: Option<&str>) -> Result<Self, Error> {
        if path == "-" {
            return Self::new("standard input", io::stdin(), feed);
        }
        let name = path.display().to_string();
        let file = File::open(path).map_err(|cause| Error::Read { name: name.clone(), cause })?;
        let stored_bytes = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        Ok(Self { stored_bytes, ..Self::new(&name, file, feed)? })
    }

    /// Reads from any source. `name` is for messages.
    pub fn new(name: &str, source: impl Read + Send + 'static, feed: Option<&str>) -> Result<Self, Error> {
        let name = name.to_owned();
        let mut input = Input::new(source).map_err(|cause| Error::Read { name: name.clone(), cause })?;
        let mut ending = None;
        while input.window().len() < TELLING_BYTES && ending.is_none() {
            ending = refill(&mut input).err();
        }
        let refuse = |holds| Err(Error::NoFeed { name: name.clone(), feed: wanted(feed), holds });
        let layout = match (Format::of(input.window()), input.window()) {
            (Some(Format::Itch), _) if feed.is_none_or(|it| it == "itch") => Layout::Itch(Default::default()),
            (Some(Format::Itch), _) => return refuse("it is a file of ITCH messages".to_owned()),
            (Some(_), _) => Layout::Packets(Records::default(), Box::new(Decoder::new(feed))),
            // Decompression ended before it gave anything, so no layout will be used.
            (None, []) if ending != Some(Ending::Complete) => Layout::Itch(Default::default()),
            (None, []) => return refuse("it is empty".to_owned()),
            (None, bytes) => {
                let start = bytes[..bytes.len().min(TELLING_BYTES)].escape_ascii();
                return refuse(format!(
                    "it is not pcap, pcapng or a file of ITCH messages, and begins `{start}`"
                ));
            }
        };
        let ending = ending.filter(|_| input.window().is_empty());
        Ok(Self { name, input, stored_bytes: None, layout, batch: Batch::default(), dry: false, ending })
    }

    /// Gives every session these symbols to begin with. It must precede the first [`advance`](Self::advance).
    pub fn set_directory(&mut self, directory: &Directory) {
        match &mut self.layout {
            Layout::Packets(_, decoder) => decoder.set_directory(directory),
            Layout::Itch(file) => file.set_directory(directory.clone()),
        }
    }

    /// The file's name, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Decodes about `limit` more items into [`batch`](Self::batch). False if there are no more.
    ///
    /// It waits for input only while it has nothing to give.
    pub fn advance(&mut self, limit: usize) -> bool {
        self.batch.clear();
        while self.batch.len() == 0 && self.ending.is_none() {
            if self.dry
                && let Err(ending) = self.refill()
            {
                self.end(ending);
                break;
            }
            let mut window = self.input.window();
            let outcome = match &mut self.layout {
                Layout::Packets(records, decoder) => {
                    decoder.read(records, &mut window, limit, &mut self.batch)
                }
                Layout::Itch(file) => file.read(&mut window, limit, &mut self.batch),
            };
            self.input.consume(self.input.window().len() - window.len());
            self.dry = outcome.is_err();
            if let Err(Stop::Damaged(cause)) = outcome {
                self.end(damaged(&self.input, cause));
            }
        }
        self.batch.len() > 0
    }

    /// The latest items, and the types and counts so far.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Whether the capture is a file, which can be opened again and never keeps its reader waiting.
    pub fn is_file(&self) -> bool {
        self.stored_bytes.is_some()
    }

    /// Whether the next [`advance`](Self::advance) may have to wait for a pipe.
    pub fn may_wait(&self) -> bool {
        self.dry && !self.is_file()
    }

    /// The share of the file that has been decoded, if its size is known.
    pub fn progress(&self) -> Option<f64> {
        self.stored_bytes.map(|bytes| self.input.stored_offset() as f64 / bytes.max(1) as f64)
    }

    /// Whether every type that the capture can bring is known from its first event on.
    pub fn has_fixed_types(&self) -> bool {
        !matches!(&self.layout, Layout::Packets(_, decoder) if decoder.found_traffic())
    }

    /// How the capture ended, once it has.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// Fails if the capture, now read, was damaged or held no feed.
    pub fn verdict(&self) -> Result<(), Error> {
        let (name, tally) = (self.name.clone(), self.batch.tally());
        match (&self.ending, &self.layout) {
            (Some(ending @ Ending::Damaged { .. }), _) => {
                Err(Error::Damaged { name, ending: ending.clone() })
            }
            (Some(Ending::CutShort { .. }), _) if tally.packets == 0 => Ok(()),
            (Some(_), Layout::Packets(_, decoder))
                if self.batch.types().is_empty() && !decoder.found_traffic() =>
            {
                Err(Error::NoFeed { name, feed: wanted(decoder.only), holds: decoder.contents(&self.batch) })
            }
            _ => Ok(()),
        }
    }

    fn refill(&mut self) -> Result<(), Ending> {
        refill(&mut self.input).map_err(|ending| match (ending, &self.layout, self.input.window()) {
            (Ending::Complete, _, []) | (Ending::Complete, Layout::Itch(_), itch::File::TRAILER) => {
                Ending::Complete
            }
            (Ending::Complete, ..) => cut_short(&self.input),
            (ending, ..) => ending,
        })
    }

    fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
        if let Layout::Packets(_, decoder) = &mut self.layout {
            decoder.finish(&mut self.batch);
        }
    }
}

fn refill(input: &mut Input) -> Result<(), Ending> {
    match input.extend() {
        Ok(true) => Ok(()),
        Ok(false) => Err(Ending::Complete),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(cut_short(input)),
        Err(error) => Err(damaged(input, error.to_string())),
    }
}

fn cut_short(input: &Input) -> Ending {
    Ending::CutShort { offset: input.offset(), compressed: input.compressed }
}

fn damaged(input: &Input, cause: String) -> Ending {
    Ending::Damaged { offset: input.offset(), compressed: input.compressed, cause }
}

fn wanted(feed: Option<&str>) -> String {
    let all = || format!("known feed ({})", feed_names().collect::<Vec<_>>().join(", "));
    feed.map_or_else(all, |name| format!("{name} feed"))
}
