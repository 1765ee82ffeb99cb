//! Takes packets from pcapng blocks.
//!
//! pcap-file refuses files that the specification allows or that Wireshark reads: a clock finer
//! than a nanosecond, a reserved field that is not zero, any option that is out of shape. Only the
//! options that concern time are of use here, so the blocks are read directly.

use pcap_file::DataLink;

use super::{MAX_BLOCK_BYTES, Packet, Record, Stop, incomplete};
use crate::{Nanos, SECOND};

const SECTION: u64 = 0x0a0d_0d0a;
const INTERFACE: u64 = 1;
const OBSOLETE_PACKET: u64 = 2;
const SIMPLE_PACKET: u64 = 3;
const ENHANCED_PACKET: u64 = 6;

const END_OF_OPTIONS: u64 = 0;
const TIME_RESOLUTION: u64 = 9;
const TIME_OFFSET: u64 = 14;

const MAJOR_VERSION: u64 = 1;
/// A block's kind, and its length at either end.
const FRAMING_BYTES: usize = 12;
const MAX_INTERFACES: usize = 1 << 16;

/// What the current section has said of itself.
#[derive(Default)]
pub(crate) struct Section {
    big_endian: bool,
    interfaces: Vec<Interface>,
}

struct Interface {
    link: DataLink,
    snapshot_bytes: usize,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn time(&self, ticks: u64) -> Nanos {
        let nanos = (u128::from(ticks) * u128::from(SECOND) / self.ticks_per_second).cast_signed();
        (nanos + i128::from(self.offset_seconds) * i128::from(SECOND)).try_into().unwrap_or(0)
    }
}

/// A cursor over a block, in its section's byte order.
struct Fields<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Fields<'a> {
    /// The next bytes, after which it skips their padding.
    #[inline]
    fn padded(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..bytes.next_multiple_of(4)).map(|padded| &padded[..bytes])
    }

    #[inline]
    fn number<const BYTES: usize>(&mut self) -> Option<u64> {
        let mut word = [0; 8];
        word[..BYTES].copy_from_slice(self.rest.split_off(..BYTES)?);
        let little = u64::from_le_bytes(word);
        Some(if self.big_endian { little.swap_bytes() >> (64 - 8 * BYTES) } else { little })
    }
}

impl Section {
    pub fn interfaces(&self) -> usize {
        self.interfaces.len()
    }

    pub fn next<'a>(&mut self, window: &'a [u8]) -> Result<Record<'a>, Stop> {
        match *window.first_chunk::<FRAMING_BYTES>().ok_or(Stop::NeedMore)? {
            [0x0a, 0x0d, 0x0d, 0x0a, .., 0x1a, 0x2b, 0x3c, 0x4d] => self.big_endian = true,
            [0x0a, 0x0d, 0x0d, 0x0a, .., 0x4d, 0x3c, 0x2b, 0x1a] => self.big_endian = false,
            [0x0a, 0x0d, 0x0d, 0x0a, ..] => return Err(damage("a section does not give its byte order")),
            _ => {}
        }
        let word = |at: usize| self.fields(&window[at..]).number::<4>().unwrap_or_default();
        let (kind, length) = (word(0), word(4) as usize);
        if length < FRAMING_BYTES || length % 4 != 0 {
            return Err(damage(format_args!("a block claims {length} bytes")));
        }
        if length > window.len() {
            return Err(incomplete(length, MAX_BLOCK_BYTES));
        }
        if word(length - 4) as usize != length {
            return Err(damage("a block gives one length at its start and another at its end"));
        }
        let body = self.fields(&window[8..length - 4]);
        let packet = match kind {
            SECTION => self.begin(body).map(|()| None),
            INTERFACE => self.describe(body).map(|()| None),
            OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => self.packet(kind, body).map(Some),
            _ => Ok(None),
        };
        packet.map(|packet| (length, packet))
    }

    fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields { rest: bytes, big_endian: self.big_endian }
    }

    fn begin(&mut self, mut body: Fields<'_>) -> Result<(), Stop> {
        self.interfaces.clear();
        match body.number::<4>().and(body.number::<2>()).ok_or_else(too_short)? {
            MAJOR_VERSION => Ok(()),
            other => Err(damage(format_args!("it is pcapng of version {other}, not {MAJOR_VERSION}"))),
        }
    }

    fn describe(&mut self, mut body: Fields<'_>) -> Result<(), Stop> {
        if self.interfaces.len() == MAX_INTERFACES {
            return Err(damage(format_args!("a section has over {MAX_INTERFACES} interfaces")));
        }
        let (Some(link), _reserved, Some(snapshot)) =
            (body.number::<2>(), body.number::<2>(), body.number::<4>())
        else {
            return Err(too_short());
        };
        let mut interface = Interface {
            link: DataLink::from(link as u32),
            snapshot_bytes: if snapshot == 0 { usize::MAX } else { snapshot as usize },
            ticks_per_second: 1_000_000,
            offset_seconds: 0,
        };
        while let (Some(code), Some(length)) = (body.number::<2>(), body.number::<2>())
            && code != END_OF_OPTIONS
            && let Some(value) = body.padded(length as usize)
        {
            match (code, value, self.fields(value).number::<8>()) {
                (TIME_RESOLUTION, &[resolution], _) => {
                    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    interface.ticks_per_second = base.saturating_pow((resolution & 0x7f).into());
                }
                (TIME_OFFSET, _, Some(seconds)) => interface.offset_seconds = seconds.cast_signed(),
                _ => {}
            }
        }
        self.interfaces.push(interface);
        Ok(())
    }

    fn packet<'a>(&self, kind: u64, mut body: Fields<'a>) -> Result<Packet<'a>, Stop> {
        let number = match kind {
            ENHANCED_PACKET => body.number::<4>(),
            // A count of drops follows it.
            OBSOLETE_PACKET => body.number::<2>().filter(|_| body.number::<2>().is_some()),
            _ => Some(0),
        };
        let number = number.ok_or_else(too_short)? as u32;
        let interface = self.interfaces.get(number as usize);
        let interface = interface.ok_or_else(|| damage("a packet comes before its interface"))?;
        let mut word = || body.number::<4>().ok_or_else(too_short);
        let (time, captured, original) = if kind == SIMPLE_PACKET {
            word().map(|original| (0, interface.snapshot_bytes.min(original as usize), original))?
        } else {
            (interface.time(word()? << 32 | word()?), word()? as usize, word()?)
        };
        let bytes = body.padded(captured).ok_or_else(too_short)?.into();
        Ok(Packet {
            time,
            interface: number,
            link: interface.link,
            bytes,
            truncated: captured < original as usize,
        })
    }
}

fn damage(cause: impl ToString) -> Stop {
    Stop::Damaged(cause.to_string())
}

fn too_short() -> Stop {
    damage("a block is too short for what it holds")
}
