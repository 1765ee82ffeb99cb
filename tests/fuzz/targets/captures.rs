//! Capture files and the feeds in them. Every event must fit its type, and every packet be accounted for.

#![no_main]

use std::io::Cursor;
use std::time::Duration;

use tamis_capture::{Capture, Item, Recorder};
use tamis_fuzz::sample::{EVENTS, SCHEMA};
use tamis_fuzz::script::{advertise, hello, requests};
use tamis_fuzz::{joined, pieces};
use tamis_kit::captures::{MORNING, MS, PLAIN, Style, TCP, UDP};
use tamis_kit::captures::{
    datagram, ethernet, evenly, iex, ipv4, ipv6, itch, itch_file, mold, orders, tcp, udp,
};
use tamis_wire::Event;
use tamis_wire::frame::{PREAMBLE, TypeId, put_event};
use tamis_wire::message::{GapReason, Loss, Reply};

tamis_fuzz::target!(check, seeds);

/// The rest is a whole file.
const FILE: u8 = 0;
/// The rest is payloads, each after a byte that says how it travels. The file around them is sound.
const PAYLOADS: u8 = 1;

fn check(input: &[u8]) {
    let file = match input.split_first() {
        Some((&FILE, file)) => file.to_vec(),
        Some((&PAYLOADS, payloads)) => wrap(payloads),
        _ => return,
    };
    let whole = tamis_capture::whole_bytes(Cursor::new(file.clone()));
    assert!(whole.is_err() || whole.is_ok_and(|bytes| bytes <= file.len() as u64));
    let Ok(mut capture) = Capture::new("fuzzed", Cursor::new(file), None) else { return };
    while capture.advance(16) {
        for item in capture.batch().items() {
            if let Item::Event { event, .. } = item {
                Event::parse(event.schema(), event.as_bytes()).unwrap();
            }
        }
    }
    let tally = capture.batch().tally();
    assert_eq!(tally.packets, tally.used + tally.skipped.values().sum::<u64>(), "{tally:?}");
    std::hint::black_box(capture.verdict().map_err(|error| error.to_string())).ok();
}

/// The low bits of the first byte choose the headers, and the others the milliseconds that pass.
fn wrap(payloads: &[u8]) -> Vec<u8> {
    let (mut time, mut sequences) = (MORNING, [0_u32; 2]);
    let packets = pieces(payloads).map(|(how, payload)| {
        time += u64::from(how >> 3) * 4 * MS;
        let packet = match (how & 7, payload.split_first_chunk()) {
            (line @ (0 | 1), _) => datagram(line.into(), payload),
            (way @ (2 | 3), _) => {
                let (way, ports) = (usize::from(way - 2), if way == 2 { [1, 2] } else { [2, 1] });
                let segment = tcp(ports, sequences[way], false, payload);
                sequences[way] += payload.len() as u32;
                ethernet(&ipv4(TCP, 0, &segment))
            }
            (4, _) => ethernet(&ipv4(TCP, 0, payload)),
            (5, Some((&fragment, rest))) => ethernet(&ipv4(UDP, u16::from_be_bytes(fragment), rest)),
            (6, _) => ethernet(&ipv6(44, payload)),
            _ => payload.to_vec(),
        };
        (time, packet)
    });
    PLAIN.pcap(&packets.collect::<Vec<_>>())
}

fn recording() -> Vec<u8> {
    let mut file = vec![];
    let mut recorder = Recorder::new(&mut file).unwrap();
    recorder.describe(&SCHEMA);
    recorder.event(Event::trusted(&SCHEMA, &EVENTS[0]));
    recorder.gap(Some(SCHEMA.name()), Loss { reason: GapReason::Route, count: Some(1) });
    recorder.write(Duration::from_secs(1)).unwrap();
    file
}

fn seeds() -> Vec<Vec<u8>> {
    let packets = evenly([datagram(1, &orders(1..3)), ethernet(&ipv6(UDP, &udp(1, &orders(4..5))))]);
    let other = Style { big_endian: true, nanos: false, link: 1 };
    let day = itch_file(tamis_kit::captures::trading_day(8));
    let files = [PLAIN.pcap(&packets), other.pcap(&packets), PLAIN.pcapng(&packets), other.pcapng(&packets)];
    let files = files.into_iter().chain([day, recording()]).map(|file| [vec![FILE], file].concat());

    let (mut from_router, mut event) = (PREAMBLE.to_vec(), vec![]);
    Reply::Type { id: TypeId(0), schema: SCHEMA.clone() }.put_frame(&mut from_router);
    put_event(TypeId(0), &EVENTS[0], &mut event);
    let from_client = [PREAMBLE.to_vec(), requests([hello(), advertise(&SCHEMA)])].concat();
    let whole = udp(1, &orders(1..3));
    let (head, tail) = whole.split_at(32);
    let mut payloads = vec![
        vec![
            (0, orders(1..3)),
            (1, orders(2..4)),
            (0, orders(6..7)),
            (0xf8, orders(9..10)),
            (1, orders(4..6)),
        ],
        vec![(2, from_client), (3, from_router), (2, event.clone()), (4, tcp([1, 2], 900, false, &event))],
        vec![(5, [&[0x20, 0], head].concat()), (5, [&[0, 4], tail].concat())],
        vec![
            (6, [&[UDP, 0, 0, 1, 0, 0, 0, 1], head].concat()),
            (6, [&[UDP, 0, 0, 32, 0, 0, 0, 1], tail].concat()),
        ],
    ];
    for kind in *b"SRHYLVWKJhAFECXDUPQBINO" {
        payloads.push(vec![(0, mold(b"SESSION001", 1, &[itch(kind, 1, 0, &[&[b'1'; 39]])]))]);
    }
    for (kind, protocol) in b"SDHIOPQTXBAE85aMRLC".iter().zip((0x8002..=0x8005).cycle()) {
        payloads.push(vec![(0, iex(protocol, 1, &[[&[*kind][..], &[b'1'; 79]].concat()]))]);
    }
    files.chain(payloads.into_iter().map(|payloads| [vec![PAYLOADS], joined(payloads)].concat())).collect()
}
