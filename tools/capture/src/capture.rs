//! A capture, read from its first byte to its last.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;

use crate::feeds::{FEEDS, Merge, Receiver, itch};
use crate::file::{Format, Input, Packet, Records, Stop};
use crate::net::{Network, Payload};
use crate::traffic::{self, Traffic, recording};
use crate::units::{counted, grouped};
use crate::{Batch, Error, Nanos, PATIENCE, Skip};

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
        let unreadable = |cause| Error::Read { name: name.clone(), cause };
        let mut input = Input::new(source).map_err(unreadable)?;
        while input.window().len() < Format::MAGIC_BYTES && input.extend().map_err(unreadable)? {}
        let refuse = |holds| Err(Error::NoFeed { name: name.clone(), feed: wanted(feed), holds });
        let layout = match (Format::of(input.window()), input.window()) {
            (Some(Format::Itch), _) if feed.is_none_or(|it| it == "itch") => Layout::Itch(Default::default()),
            (Some(Format::Itch), _) => return refuse("it is a file of ITCH messages".to_owned()),
            (Some(_), _) => Layout::Packets(Records::default(), Box::new(Decoder::new(feed))),
            (None, []) => return refuse("it is empty".to_owned()),
            (None, bytes) => {
                let start = bytes[..bytes.len().min(24)].escape_ascii();
                return refuse(format!("it is not pcap, pcapng or a file of ITCH messages, and begins `{start}`"));
            }
        };
        Ok(Self { name, input, stored_bytes: None, layout, batch: Batch::default(), dry: false, ending: None })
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
            if self.dry && let Err(ending) = self.refill() {
                self.end(ending);
                break;
            }
            let mut window = self.input.window();
            let outcome = match &mut self.layout {
                Layout::Packets(records, decoder) => decoder.read(records, &mut window, limit, &mut self.batch),
                Layout::Itch(file) => file.read(&mut window, limit, &mut self.batch),
            };
            self.input.consume(self.input.window().len() - window.len());
            self.dry = outcome.is_err();
            if let Err(Stop::Damaged(cause)) = outcome {
                self.end(self.damaged(cause));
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
            (Some(ending @ Ending::Damaged { .. }), _) => Err(Error::Damaged { name, ending: ending.clone() }),
            (Some(Ending::CutShort { .. }), _) if tally.packets == 0 => Ok(()),
            (Some(_), Layout::Packets(_, decoder)) if self.batch.types().is_empty() && !decoder.found_traffic() => {
                Err(Error::NoFeed { name, feed: wanted(decoder.only), holds: decoder.contents(&self.batch) })
            }
            _ => Ok(()),
        }
    }

    fn refill(&mut self) -> Result<(), Ending> {
        let cut_short = Ending::CutShort { offset: self.input.offset(), compressed: self.input.compressed };
        match self.input.extend() {
            Ok(true) => Ok(()),
            Ok(false) => Err(match (&self.layout, self.input.window()) {
                (_, []) | (Layout::Itch(_), itch::File::TRAILER) => Ending::Complete,
                _ => cut_short,
            }),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(cut_short),
            Err(error) => Err(self.damaged(error.to_string())),
        }
    }

    fn damaged(&self, cause: String) -> Ending {
        Ending::Damaged { offset: self.input.offset(), compressed: self.input.compressed, cause }
    }

    fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
        if let Layout::Packets(_, decoder) = &mut self.layout {
            decoder.finish(&mut self.batch);
        }
    }
}

fn wanted(feed: Option<&str>) -> String {
    let all = || format!("known feed ({})", feed_names().collect::<Vec<_>>().join(", "));
    feed.map_or_else(all, |name| format!("{name} feed"))
}

/// Hands each packet to whatever recognizes it.
struct Decoder {
    only: Option<&'static str>,
    network: Network,
    feeds: Vec<Box<dyn Receiver>>,
    traffic: Option<Traffic>,
    /// Packets by destination while no feed has been found, to say what there is instead.
    destinations: BTreeMap<(&'static str, SocketAddr), u64>,
}

impl Decoder {
    const MAX_DESTINATIONS: usize = 1024;

    fn new(only: Option<&str>) -> Self {
        let is_wanted = |name| only.is_none_or(|only| only == name);
        let merge = Merge { patience: PATIENCE.as_nanos() as Nanos, keep_late: true };
        Self {
            only: feed_names().find(|&name| only == Some(name)),
            network: Network::default(),
            feeds: FEEDS.iter().filter(|it| is_wanted(it.name)).map(|it| (it.receiver)(merge)).collect(),
            traffic: is_wanted(traffic::NAME).then(Traffic::default),
            destinations: BTreeMap::new(),
        }
    }

    /// Consumes records from the start of `window` until the batch has `limit` items.
    fn read(&mut self, records: &mut Records, window: &mut &[u8], limit: usize, batch: &mut Batch) -> Result<(), Stop> {
        while batch.len() < limit {
            let (bytes, packet) = records.next(window)?;
            if let Some(packet) = packet {
                self.packet(&packet, batch).map_err(Stop::Damaged)?;
                batch.tally.packets += 1;
            }
            *window = &window[bytes..];
        }
        Ok(())
    }

    fn packet(&mut self, packet: &Packet<'_>, batch: &mut Batch) -> Result<(), String> {
        if let Some(traffic) = self.traffic.as_mut().filter(|_| packet.link == recording::LINK) {
            return traffic.recorded(&packet.bytes, packet.time, batch);
        }
        self.feeds.iter_mut().for_each(|feed| feed.expire(packet.time, batch));
        let Some((arrival, payload)) = self.network.peel(packet, &mut batch.tally) else { return Ok(()) };
        if batch.types().is_empty() {
            let key = (if matches!(payload, Payload::Udp(_)) { "UDP" } else { "TCP" }, arrival.to);
            if self.destinations.len() < Self::MAX_DESTINATIONS || self.destinations.contains_key(&key) {
                *self.destinations.entry(key).or_default() += arrival.packets;
            }
        }
        match (payload, &mut self.traffic) {
            (Payload::Udp(datagram), _) => {
                if !self.feeds.iter_mut().any(|feed| feed.receive(datagram, arrival, batch)) {
                    batch.tally.settle(arrival.packets, Err(Skip::OtherUdp));
                }
            }
            (Payload::Tcp { from, segment }, Some(traffic)) => traffic.segment(from, &segment, arrival, batch),
            (Payload::Tcp { .. }, None) => batch.tally.settle(arrival.packets, Err(Skip::OtherTcp)),
        }
        Ok(())
    }

    fn finish(&mut self, batch: &mut Batch) {
        self.network.finish(&mut batch.tally);
        self.feeds.iter_mut().for_each(|feed| feed.expire(Nanos::MAX, batch));
        self.traffic.iter_mut().for_each(|traffic| traffic.finish(batch));
    }

    fn found_traffic(&self) -> bool {
        self.traffic.as_ref().is_some_and(Traffic::is_recognized)
    }

    fn contents(&self, batch: &Batch) -> String {
        let tally = batch.tally();
        let mut text = format!("it has {}", counted(tally.packets, "packet"));
        if !tally.skipped.is_empty() {
            text += &format!(" ({})", tally.reasons());
        }
        let mut busiest: Vec<_> = self.destinations.iter().collect();
        busiest.sort_by_key(|&(_, &packets)| std::cmp::Reverse(packets));
        for (&(protocol, to), &packets) in busiest.into_iter().take(5) {
            text += &format!("\n{:>9}  {protocol} to {to}", grouped(packets));
        }
        if tally.skipped.contains_key(&Skip::Truncated) {
            text += "\nPackets were cut off: capture them whole, with `tcpdump -s 0`";
        }
        if tally.skipped.contains_key(&Skip::OtherTcp) {
            text += "\nA Tamis connection is recognized only if it began after the capture did";
        }
        text
    }
}
