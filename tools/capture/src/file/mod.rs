//! Capture files: from stored bytes to packets.

mod input;
mod interleave;
mod pcapng;

use std::borrow::Cow;
use std::error::Error;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapParseError, PcapParser, PcapTsResolution};

pub(crate) use self::input::Input;
pub(crate) use self::interleave::Interleave;
use self::pcapng::Section;
use crate::Nanos;
use crate::feeds::itch;

/// A length past these is damage, and not a reason to buffer the rest of the file. The first is
/// libpcap's largest snapshot length, and the second Wireshark's largest block.
const MAX_PACKET_BYTES: usize = 256 << 10;
pub(crate) const MAX_BLOCK_BYTES: usize = 16 << 20;

/// One packet as it was captured.
pub(crate) struct Packet<'a> {
    /// Since 1970, or 0 if the file does not say.
    pub time: Nanos,
    /// Its place among its section's interfaces.
    pub interface: u32,
    pub link: DataLink,
    pub bytes: Cow<'a, [u8]>,
    /// Whether the snapshot length cut off its end.
    pub truncated: bool,
}

/// Why no record could be taken from the start of the window.
pub(crate) enum Stop {
    NeedMore,
    Damaged(String),
}

/// The kinds of file, told apart by their first bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Pcap,
    PcapNg,
    /// ITCH messages, each after its length, with no packets around them.
    Itch,
}

impl Format {
    pub fn of(start: &[u8]) -> Option<Self> {
        match *start.first_chunk()? {
            [0xa1, 0xb2, 0xc3, 0xd4] | [0xd4, 0xc3, 0xb2, 0xa1] => Some(Self::Pcap),
            [0xa1, 0xb2, 0x3c, 0x4d] | [0x4d, 0x3c, 0xb2, 0xa1] => Some(Self::Pcap),
            [0x0a, 0x0d, 0x0d, 0x0a] => Some(Self::PcapNg),
            _ => itch::begins_file(start).then_some(Self::Itch),
        }
    }
}

/// The bytes that a record took, and its packet unless it only describes the file.
pub(crate) type Record<'a> = (usize, Option<Packet<'a>>);

/// Takes records from a pcap or pcapng file.
#[derive(Default)]
pub(crate) enum Records {
    #[default]
    AtStart,
    Pcap(PcapParser),
    PcapNg(Section),
}

impl Records {
    /// How many interfaces the packets to come may be of.
    #[inline]
    pub fn interfaces(&self) -> usize {
        if let Self::PcapNg(section) = self { section.interfaces() } else { 1 }
    }

    pub fn next<'a>(&mut self, window: &'a [u8]) -> Result<Record<'a>, Stop> {
        match self {
            Self::Pcap(parser) => pcap_packet(parser, window),
            Self::PcapNg(section) => section.next(window),
            Self::AtStart if Format::of(window) == Some(Format::Pcap) => {
                let (rest, parser) = PcapParser::new(window)?;
                *self = Self::Pcap(parser);
                Ok((window.len() - rest.len(), None))
            }
            Self::AtStart => {
                *self = Self::PcapNg(Section::default());
                self.next(window)
            }
        }
    }
}

/// Reads the raw record, because real files break rules that the checked one holds them to, such
/// as their own snapshot length, or that a packet is at least as long as what was captured of it.
fn pcap_packet<'a>(parser: &PcapParser, window: &'a [u8]) -> Result<Record<'a>, Stop> {
    let header = parser.header();
    let (rest, record) = parser.next_raw_packet(window)?;
    if record.data.len() > MAX_PACKET_BYTES {
        return Err(incomplete(record.data.len(), MAX_PACKET_BYTES));
    }
    let tick = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
    let packet = Packet {
        time: u64::from(record.ts_sec) * crate::SECOND + u64::from(record.ts_frac) * tick,
        interface: 0,
        // The upper bits say whether frames end in a checksum.
        link: DataLink::from(u32::from(header.datalink) & 0xffff),
        truncated: record.incl_len < record.orig_len,
        bytes: record.data,
    };
    Ok((window.len() - rest.len(), Some(packet)))
}

impl From<PcapParseError> for Stop {
    fn from(error: PcapParseError) -> Self {
        match error {
            PcapParseError::IncompleteBuffer(needed, _) => incomplete(needed, MAX_PACKET_BYTES),
            error => damaged(&error),
        }
    }
}

fn incomplete(needed: usize, limit: usize) -> Stop {
    if needed <= limit { Stop::NeedMore } else { Stop::Damaged(format!("a record claims {needed} bytes")) }
}

fn damaged(error: &(dyn Error + 'static)) -> Stop {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Stop::Damaged(root.to_string())
}
