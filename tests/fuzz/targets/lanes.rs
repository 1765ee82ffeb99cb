//! Datagrams and signals into a lane, over UDP, in Ethernet frames, and through a ring that its peer scribbles on.

#![no_main]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tamis_fuzz::sample::EVENTS;
use tamis_fuzz::{joined, pieces};
use tamis_lane::shm::{self, Rings};
use tamis_lane::{Arrival, Batch, Datagram, Malformed, Merger, Position, Splitter, Terms};
use tamis_wire::frame::{TypeId, put_event};
use tamis_wire::message::lane::LaneKey;
use tamis_wire::message::{Request, RequestId};
use tamis_xdp::{MAX_PAYLOAD, Path};

tamis_fuzz::target!(check, seeds);

const KEY: LaneKey = LaneKey { core: 0, interface: 0, secret: 0 };
const WINDOW: u32 = 8;
const UDP: Terms = Terms { key: KEY, datagram_bytes: 256, window: Some(WINDOW), resends: true, peer: None };
/// Where a datagram has its number.
const NUMBER: Range<usize> = 20..24;
/// Where a ring's records start, after its control words.
const RING_DATA: u32 = 4096;

const DATAGRAM: u8 = 0;
const STREAM: u8 = 1;
const GIVE_UP: u8 = 2;
const ETHERNET: u8 = 3;
/// A `u32` offset in the shared memory, and the bytes to put there.
const SCRIBBLE: u8 = 4;
/// A [`distance`] from the next number, and a datagram to send under the number there.
const RENUMBERED: u8 = 5;
/// A [`distance`] from 0 for each of the counts at which the lane starts.
const START: u8 = 6;
const MEND: u8 = 7;

/// A quarter of the way round the numbers, and a small step either way. Mutating four plain bytes
/// would hardly ever hit the few numbers at which a comparison turns.
fn distance([quarter, step]: [u8; 2]) -> u32 {
    (u32::from(quarter) << 30).wrapping_add_signed(step.cast_signed().into())
}

/// A router's end of a lane.
struct End {
    merger: Merger,
    splitter: Splitter,
    /// With the peer's handle on their memory.
    rings: Option<(Rings, File)>,
    /// How much may still come out: a lane must not make much of little.
    credit_bytes: usize,
}

fn check(input: &[u8]) {
    let is_shared = pieces(input).any(|(kind, _)| kind == SCRIBBLE);
    let terms = if is_shared { shm::terms(KEY) } else { UDP };
    let rings = is_shared.then(|| {
        let (_, memory) = Rings::create().unwrap();
        (Rings::adopt(&memory).unwrap(), memory.into())
    });
    let credit_bytes = 2 * input.len() + if is_shared { 16 * input.len().pow(2) } else { 0 };
    let start = match pieces(input).find(|&(kind, _)| kind == START).map(|(_, bytes)| bytes.as_chunks().0) {
        Some(&[datagrams, events, frames, ..]) => {
            Position { datagrams: distance(datagrams), events: distance(events), frames: distance(frames) }
        }
        _ => Position::default(),
    };
    let (merger, splitter) = (Merger::starting_at(terms, start), Splitter::starting_at(terms, start));
    let mut end = End { merger, splitter, rings, credit_bytes };
    _ = pieces(input).try_for_each(|(kind, bytes)| end.take(kind, bytes));
}

impl End {
    fn take(&mut self, kind: u8, bytes: &[u8]) -> Result<(), Malformed> {
        let each =
            &mut |merged: &[u8]| self.credit_bytes = self.credit_bytes.checked_sub(merged.len()).unwrap();
        let next = self.merger.progress();
        let mut receive = |mut bytes: &[u8]| {
            while let Some(number) = number_of(bytes)
                && let Some(datagram) = Datagram::split_off(&mut bytes)
            {
                let ahead = number.wrapping_sub(self.merger.progress());
                let arrival = self.merger.datagram(datagram, each)?;
                assert!(arrival != Arrival::Due || ahead == 0, "{ahead} ahead, and due");
                assert!(arrival != Arrival::Early || (1..WINDOW).contains(&ahead), "{ahead} ahead, and held");
            }
            Ok(())
        };
        match (kind, &mut self.rings, bytes.split_first_chunk()) {
            (DATAGRAM, ..) => receive(bytes)?,
            (ETHERNET, ..) => receive(unwrap_frame(bytes))?,
            (RENUMBERED, ..) => receive(&renumbered(bytes, next).unwrap_or_default())?,
            (SCRIBBLE, Some((rings, memory)), Some((&offset, bytes))) => {
                let offset = u32::from_le_bytes(offset) as usize % (shm::MEMORY_BYTES - bytes.len());
                memory.write_all_at(bytes, offset as u64).unwrap();
                let mut buffer = vec![0; shm::DATAGRAM_BYTES.into()];
                // A core too takes only so many records in a turn.
                for _ in 0..16 {
                    receive(rings.consumer.pop(&mut buffer).map_err(|_| Malformed)?.unwrap_or_default())?;
                }
                std::hint::black_box((rings.consumer.park(), rings.wakes_peer()));
            }
            (STREAM, ..) => self.merger.stream(bytes, each)?,
            (GIVE_UP, ..) => self.merger.give_up(each)?,
            (MEND, ..) => self.merger.mend(&mut vec![], each)?,
            _ => {}
        }
        self.merger.acknowledge(&mut vec![]);
        self.splitter.answer(&mut self.merger, &mut vec![]);
        let send = &mut |batch: Batch<'_>| match &mut self.rings {
            Some((rings, _)) => rings.send(batch),
            None => batch.unpadded().count(),
        };
        if self.splitter.is_flushed() {
            self.splitter.write(&events(1), &mut vec![], send);
        }
        self.splitter.flush(&mut vec![], send);
        Ok(())
    }
}

fn number_of(datagram: &[u8]) -> Option<u32> {
    datagram.get(NUMBER)?.try_into().ok().map(u32::from_le_bytes)
}

fn renumbered(step: &[u8], next: u32) -> Option<Vec<u8>> {
    let (&from_next, datagram) = step.split_first_chunk()?;
    let mut datagram = datagram.to_vec();
    datagram.get_mut(NUMBER)?.copy_from_slice(&next.wrapping_add(distance(from_next)).to_le_bytes());
    Some(datagram)
}

/// The payload of a frame that AF_XDP would take. The answer to it must fit a frame, and lead back.
fn unwrap_frame(frame: &[u8]) -> &[u8] {
    let Some((path, payload)) = Path::read(frame, 1) else { return &[] };
    let (mut answer, echo) = ([0; 2048], &payload[..payload.len().min(MAX_PAYLOAD)]);
    let length = path.write(echo, &mut answer);
    if let Some((back, echoed)) = Path::read(&answer[..length], 1) {
        assert_eq!(echoed, echo);
        let length = back.write(echo, &mut answer);
        assert_eq!(Path::read(&answer[..length], 1), Some((path, echo)));
    }
    payload
}

fn events(count: usize) -> Vec<u8> {
    let mut stream = vec![];
    EVENTS[..count].iter().for_each(|event| put_event(TypeId(0), event, &mut stream));
    stream
}

/// From another host than the fixtures' own, since AF_XDP takes nothing from loopback.
fn in_ethernet(datagram: &[u8], ipv4: bool) -> Vec<u8> {
    let mut udp = tamis_kit::captures::udp(7420, datagram);
    let checksum = |bytes: &[u8]| {
        let sum: u32 = bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
        (sum % 0xffff) as u16
    };
    if ipv4 {
        let mut ip = tamis_kit::captures::ipv4(tamis_kit::captures::UDP, 0, &udp);
        ip[12..20].copy_from_slice(&[192, 0, 2, 1, 192, 0, 2, 2]);
        let sum = !checksum(&ip[..20]);
        ip[10..12].copy_from_slice(&sum.to_be_bytes());
        return tamis_kit::captures::ethernet(&ip);
    }
    // Only the sum of the pseudo-header, as a veth peer leaves it.
    let sum = 0x2001 * 2 + 2 + u16::from(tamis_kit::captures::UDP) + udp.len() as u16 + 1;
    udp[6..8].copy_from_slice(&sum.to_be_bytes());
    let mut ip = tamis_kit::captures::ipv6(tamis_kit::captures::UDP, &udp);
    (ip[8], ip[9], ip[24], ip[25], ip[39]) = (0x20, 1, 0x20, 1, 2);
    tamis_kit::captures::ethernet(&ip)
}

fn seeds() -> Vec<Vec<u8>> {
    let (mut splitter, mut stream, mut datagrams) = (Splitter::new(UDP), vec![], vec![]);
    let mut frames = events(6);
    Request::Sync { request: RequestId(1) }.put_frame(&mut frames);
    let send = &mut |batch: Batch<'_>| batch.unpadded().map(|it| datagrams.push(it.to_vec())).count();
    splitter.write(&[frames, events(2)].concat(), &mut stream, send);
    splitter.flush(&mut stream, send);
    let rest = [(STREAM, stream), (GIVE_UP, vec![])];
    let plain = datagrams.iter().map(|datagram| (DATAGRAM, datagram.clone()));
    let framed = datagrams.iter().zip([true, false]).map(|(it, ipv4)| (ETHERNET, in_ethernet(it, ipv4)));
    let records = datagrams.iter().map(|it| [&(it.len() as u32).to_le_bytes(), &it[..]].concat());
    let records = records.collect::<Vec<_>>().concat();
    let scribble = |offset: u32, bytes: &[u8]| (SCRIBBLE, [&offset.to_le_bytes(), bytes].concat());
    let ring = [
        scribble(RING_DATA, &records),
        scribble(0, &records.len().to_le_bytes()),
        scribble(shm::MEMORY_BYTES as u32 / 2 + 128, &[1]),
    ];
    let in_turn = datagrams.iter().map(|datagram| (RENUMBERED, [&[0, 0], &datagram[..]].concat()));
    let before_the_wrap = (START, [0, 0xff].repeat(3));
    // After one datagram, which is too few to be acknowledged, the numbers around each quarter.
    let edges = (0..4).flat_map(|quarter| [0xff, 0, 1].map(|step| [quarter, step]));
    let edges = edges.map(|edge| (RENUMBERED, [&edge, &datagrams[1][..]].concat()));
    vec![
        joined(in_turn.clone()),
        joined(in_turn.clone().take(1).chain(edges.rev())),
        joined([before_the_wrap].into_iter().chain(in_turn).chain(rest.clone())),
        joined(plain.clone().chain(rest.clone())),
        joined(plain.skip(1).rev().chain(rest.clone())),
        joined(framed),
        joined(ring.into_iter().chain(rest)),
    ]
}
