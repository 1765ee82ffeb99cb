//! Tamis's own protocol, in TCP and in recordings.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tamis_capture::{Recorder, Skip};
use tamis_kit::captures::*;
use tamis_wire::frame::{PREAMBLE, TypeId, put_event};
use tamis_wire::message::{GapReason, Loss, Reply, Request};
use tamis_wire::{EventBuilder, Field, FieldType, Schema};

use crate::read;

const ROUTER: u16 = 7000;
const TICK: TypeId = TypeId(3);
/// Close enough to the end that sequence numbers wrap.
const START: u32 = u32::MAX - 60;
const FRAME_BYTES: usize = 27;

fn schema() -> Arc<Schema> {
    let fields = vec![Field::required("n", FieldType::U64), Field::optional("note", FieldType::String)];
    Schema::new("tick", fields).unwrap().into()
}

fn ticks(numbers: Range<u64>) -> Vec<u8> {
    let (mut builder, mut out) = (EventBuilder::new(schema()), vec![]);
    numbers
        .for_each(|n| put_event(TICK, builder.put("n", n).unwrap().finish().unwrap().as_bytes(), &mut out));
    out
}

/// A connection's opening in four packets, and then `frames` in segments of `size` bytes.
fn connection(port: u16, from_client: bool, frames: &[u8], size: usize) -> Vec<Vec<u8>> {
    let (mut hello, mut welcome) = (PREAMBLE.to_vec(), PREAMBLE.to_vec());
    Request::Hello { features: 0, name: String::new(), token: None }.put_frame(&mut hello);
    Reply::Type { id: TICK, schema: schema() }.put_frame(&mut welcome);
    let ends = [([port, ROUTER], hello), ([ROUTER, port], welcome)];
    let packet =
        |ports, sequence, syn, bytes: &[u8]| ethernet(&ipv4(TCP, 0, &tcp(ports, sequence, syn, bytes)));
    let syns = ends.iter().map(|(ports, _)| packet(*ports, START - 1, true, &[]));
    let greetings = ends.iter().map(|(ports, greeting)| packet(*ports, START, false, greeting));
    let (ports, greeting) = &ends[usize::from(!from_client)];
    let places = (greeting.len() as u32..).step_by(size).map(|at| START.wrapping_add(at));
    let data = frames.chunks(size).zip(places).map(|(bytes, at)| packet(*ports, at, false, bytes));
    syns.chain(greetings).chain(data).collect()
}

pub fn published(numbers: Range<u64>, size: usize) -> Vec<Vec<u8>> {
    connection(5001, true, &ticks(numbers), size)
}

/// Ticks numbered from 1, whose notes have these lengths, and then a gap of 9.
pub fn recording(note_bytes: &[usize]) -> Vec<u8> {
    let (mut file, mut builder) = (vec![], EventBuilder::new(schema()));
    let mut recorder = Recorder::new(&mut file).unwrap();
    recorder.describe(&schema());
    for (n, &bytes) in (1_u64..).zip(note_bytes) {
        recorder
            .event(builder.put("n", n).unwrap().put("note", &*"x".repeat(bytes)).unwrap().finish().unwrap());
    }
    recorder.gap(Some(schema().name()), Loss { reason: GapReason::QueueFull, count: Some(9) });
    recorder.write(Duration::from_nanos(MORNING + 1)).unwrap();
    file
}

#[test]
fn frames_are_found_whatever_the_segments_are() {
    for size in [1, 5, FRAME_BYTES, 1000] {
        let read = read(PLAIN.pcap(&evenly(published(1..9, size))));
        assert_eq!((read.numbers("n"), read.skipped()), ((1..9).collect(), vec![(Skip::NoPayload, 2)]));
    }
}

#[test]
fn segments_may_be_swapped_repeated_and_overlap() {
    let (mut packets, larger) = (published(1..9, 20), published(1..9, 50));
    packets.swap(5, 8);
    packets.insert(7, packets[4].clone());
    packets.insert(8, larger[4].clone());
    let read = read(PLAIN.pcap(&evenly(packets)));
    assert_eq!((read.numbers("n"), read.tally.gaps), ((1..9).collect(), 0));
}

#[test]
fn after_a_dropped_segment_reading_resumes_at_one_that_begins_with_a_frame() {
    let mut packets = published(1..11, FRAME_BYTES * 4 / 3);
    packets.remove(5);
    let read = read(PLAIN.pcap(&evenly(packets)));
    assert_eq!(read.numbers("n"), [1, 0, 5, 6, 7, 8, 9, 10]);
    assert_eq!((read.tally.gaps, read.tally.skipped[&Skip::AfterTcpHole]), (1, 1));
}

#[test]
fn deliveries_count_only_where_no_publisher_was_captured() {
    let delivered = connection(5002, false, &ticks(2..4), 1000);
    let both = read(PLAIN.pcap(&evenly([published(1..5, 1000), delivered.clone()].concat())));
    assert_eq!((both.numbers("n"), both.tally.skipped[&Skip::Delivery]), (vec![1, 2, 3, 4], 1));
    assert_eq!(read(PLAIN.pcap(&evenly(delivered))).numbers("n"), [2, 3]);
}

#[test]
fn a_recording_keeps_times_gaps_and_events_larger_than_a_packet() {
    let read = read(recording(&[10, 1 << 20, 100_000, 100_000]));
    assert_eq!((read.numbers("n"), read.times[0]), (vec![1, 2, 3, 4, -9], MORNING + 1));
    assert_eq!(read.items[1]["note"].as_str().unwrap().len(), 1 << 20);
}

/// Users keep recordings, so these bytes must stay readable whatever becomes of the protocol.
#[test]
fn version_1_of_a_recording_is_read_and_a_later_one_is_refused() {
    let file = |version: u8| {
        let described = b"\x18\0\0\0\x04\0\0\0\x02\0\0\0\0\x04\0\0\0tick\x01\0\0\0\x01\0\0\0n\x05\0";
        let event = b"\x0a\0\0\0\x01\0\0\0\x0a\0\x2a\0\0\0\0\0\0\0";
        let packet =
            [&b"\0\x0c\0\x10tamis_recording\0\0\0\0\0"[..], &[version, 0], described, event].concat();
        Style { link: 252, ..PLAIN }.pcapng(&evenly([packet]))
    };
    assert_eq!(read(file(1)).items, [serde_json::json!({ "_type": "tick", "n": 42 })]);
    let error = read(file(2)).verdict.unwrap_err().to_string();
    assert!(error.ends_with("the recording is of version 2, and this release reads version 1"), "{error}");
}
