//! No number that a peer sends sizes the merger's memory.
//!
//! This is a program of its own because it caps its address space. A failure is then an abort, and
//! not a machine out of memory.

use rustix::process::{Resource, Rlimit, setrlimit};
use tamis_lane::{Datagram, Merger, Terms, put_signal};
use tamis_wire::frame::{TypeId, put_event};
use tamis_wire::message::lane::{LaneKey, Signal};

const ADDRESS_SPACE_BYTES: u64 = 1 << 30;
const KEY: LaneKey = LaneKey { core: 0, interface: 1, secret: 2 };

fn capped_merger(window: u32) -> Merger {
    let cap = Some(ADDRESS_SPACE_BYTES);
    setrlimit(Resource::As, Rlimit { current: cap, maximum: cap }).unwrap();
    Merger::new(Terms { key: KEY, datagram_bytes: 1408, window: Some(window), resends: false, peer: None })
}

fn event(body: &[u8]) -> Vec<u8> {
    let mut frame = vec![];
    put_event(TypeId(0), body, &mut frame);
    frame
}

/// Gives the merger a datagram laid out as in `docs/lanes.md`, and returns what it handed on.
fn receive(merger: &mut Merger, number: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes: Vec<u8> = [&Datagram::proof(KEY)[..], payload].concat();
    bytes[2..4].copy_from_slice(&(payload.len() as u16).to_le_bytes());
    bytes[20..24].copy_from_slice(&number.to_le_bytes());
    let (datagram, mut merged) = (Datagram::split_off(&mut &bytes[..]).unwrap(), Vec::<u8>::new());
    merger.datagram(datagram, &mut |bytes| merged.extend_from_slice(bytes)).unwrap();
    merged
}

#[test]
fn a_datagram_from_half_way_round_the_numbers_is_dropped() {
    let mut merger = capped_merger(512);
    assert_eq!(receive(&mut merger, 0, &event(b"first")), event(b"first"));
    assert_eq!(receive(&mut merger, 0x8000_0000, &event(b"far")), b"");
    assert!(!merger.is_stalled());
    assert_eq!(receive(&mut merger, 1, &event(b"second")), event(b"second"));
}

#[test]
fn a_mark_far_past_the_window_opens_no_room_behind_it() {
    let (mut merger, mut mark) = (capped_merger(512), vec![]);
    put_signal(Signal::Mark { datagrams: 0x7000_0000, events: 0 }, &mut mark);
    merger.stream(&mark, &mut |_| {}).unwrap();
    merger.give_up(&mut |_| {}).unwrap();
    assert_eq!(receive(&mut merger, 0xe000_0000, &event(b"far")), b"");
    assert!(!merger.is_stalled());
    merger.acknowledge(&mut vec![]);
    assert_eq!(receive(&mut merger, 0x7000_0000, &event(b"next")), event(b"next"));
}

#[test]
fn datagrams_larger_than_was_agreed_are_not_held() {
    const WINDOW: u32 = 16_384;
    let (mut merger, large) = (capped_merger(WINDOW), event(&[0; 65_500]));
    for number in 1..WINDOW {
        assert_eq!(receive(&mut merger, number, &large), b"");
    }
    assert!(!merger.is_stalled());
}
