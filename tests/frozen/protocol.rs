//! Recorded exchanges, played to this release from either side.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;

use tamis_client::{Client, Code, Decimal, EventBuilder, Field, FieldType, Message, Params, Schema};
use tamis_controlplane::tuning::Tuning;
use tamis_kit::machine::Machine;
use tamis_kit::process::PATIENCE;
use tamis_lane::shm::{self, Rings};
use tamis_lane::{Batch, Datagram, Merger, Splitter, Terms};
use tamis_wire::frame::{HEADER_BYTES, Header, PREAMBLE};
use tamis_wire::message::lane::LaneKey;

use crate::transcript::{self, Line, divide, essence, is_link_message};

const TERMS: Terms = Terms {
    key: LaneKey { core: 1, interface: 2, secret: 3 },
    datagram_bytes: 96,
    window: Some(8),
    resends: false,
    peer: None,
};

/// The recorded link depends on the router's id, which this seed must go on giving.
fn router() -> Machine {
    Machine::new(1, Tuning::default())
}

/// A router may say more to a peer than it did, and in another order. All else must be as it was.
fn play_to_router(fixture: &str) {
    let (mut router, mut ports) = (router(), HashMap::new());
    for (Line { name, to_router, bytes }, nth) in transcript::read(fixture).into_iter().zip(1..) {
        let (port, said) = ports.entry(name).or_insert_with(|| (router.accept(), vec![]));
        if to_router {
            router.write(*port, &bytes);
        }
        said.extend(divide(&router.read(*port)));
        if !to_router {
            let is_meant = |part: &Vec<u8>| match is_link_message(&bytes) {
                true => essence(part) == essence(&bytes),
                false => !is_link_message(part),
            };
            let found = said.iter().position(is_meant).map(|at| essence(&said.remove(at)));
            assert_eq!(found, Some(essence(&bytes)), "entry {nth} of {fixture}");
        }
    }
    for (port, said) in ports.into_values() {
        assert!(said.iter().chain(&divide(&router.read(port))).all(|part| is_link_message(part)));
    }
}

/// What the client of the recorded session did.
fn converse(address: &str) {
    let mut fields =
        vec![Field::required("symbol", FieldType::String), Field::required("price", FieldType::Decimal(2))];
    fields.extend((0..8).map(|nth| Field::optional(format!("f{nth}"), FieldType::I64)));
    let mut client = Client::connect(address).unwrap();
    assert!(client.describe("quote").unwrap().is_none());
    let band = client.subscribe("quote", "price > :floor", Params::new().with("floor", 100)).unwrap();
    let quotes = client.advertise(Schema::new("quote", fields).unwrap()).unwrap();
    assert!(matches!(client.recv().unwrap(), Message::Active(id) if id == band));
    let refused = client.update(band, "prise > 1", Params::new()).unwrap_err();
    assert_eq!(refused.code(), Some(Code::BadFilter));
    client.update_params(band, Params::new().with("floor", Decimal::new(1015, 1))).unwrap();

    // The first two are in the sparse layout, and the last in the fixed one.
    let mut builder = EventBuilder::new(quotes.schema().clone());
    for (price, more) in [(101, 0), (102, 0), (103, 8)] {
        builder.put("symbol", "IBM").unwrap().put("price", price).unwrap();
        (0..more).for_each(|nth| _ = builder.put(&format!("f{nth}"), nth).unwrap());
        client.publish(&quotes, builder.finish().unwrap()).unwrap();
    }
    client.announce_gap(&quotes, Some(7)).unwrap();
    client.sync().unwrap();
    for price in [10200, 10300] {
        let Message::Event(delivery) = client.recv().unwrap() else { panic!("not an event") };
        assert_eq!(delivery.event().field("price"), Some(Decimal::new(price, 2).into()));
    }
    assert!(matches!(client.recv().unwrap(), Message::Gap(gap) if gap.count == Some(7)));
    client.unsubscribe(band).unwrap();
}

#[test]
fn a_router_serves_a_client_of_version_1() {
    play_to_router("session.hex");
}

#[test]
fn a_router_links_with_one_of_version_1() {
    play_to_router("link.hex");
}

#[test]
fn a_client_works_with_a_router_of_version_1() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let client = std::thread::spawn(move || converse(&address));
    let (mut socket, _) = listener.accept().unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for Line { to_router, bytes, .. } in transcript::read("session.hex") {
        if !to_router {
            socket.write_all(&bytes).unwrap();
            continue;
        }
        let mut part = vec![0; HEADER_BYTES];
        socket.read_exact(&mut part).unwrap();
        if part != PREAMBLE {
            part.resize(Header::peek(&part).unwrap().frame_bytes(), 0);
            socket.read_exact(&mut part[HEADER_BYTES..]).unwrap();
        }
        assert_eq!(essence(&part), essence(&bytes));
    }
    client.join().unwrap();
}

fn lane(name: &str) -> Vec<Vec<u8>> {
    transcript::read("lane.hex").into_iter().filter(|line| line.name == name).map(|line| line.bytes).collect()
}

#[test]
fn a_stream_is_split_into_the_same_datagrams_and_joined_from_them() {
    let (mut splitter, mut connection, mut datagrams) = (Splitter::new(TERMS), vec![], vec![]);
    let send = &mut |batch: Batch<'_>| {
        batch.bytes.chunks(batch.stride).map(|it| datagrams.push(it.to_vec())).count()
    };
    splitter.write(&lane("whole").concat(), &mut connection, send);
    splitter.flush(&mut connection, send);
    assert_eq!((datagrams, connection), (lane("datagram"), lane("connection").concat()));

    let (mut merger, mut whole) = (Merger::new(TERMS), vec![]);
    let each = &mut |bytes: &[u8]| whole.extend_from_slice(bytes);
    for bytes in lane("datagram").iter().rev() {
        let datagram = Datagram::split_off(&mut &bytes[..]).unwrap();
        assert_eq!(datagram.key, TERMS.key);
        merger.datagram(datagram, each).unwrap();
    }
    merger.stream(&lane("connection").concat(), each).unwrap();
    assert_eq!(whole, lane("whole").concat());
}

#[test]
fn shared_memory_has_the_same_layout() {
    const RING_BYTES: u64 = 1_052_672;
    let (_, memory) = Rings::create().unwrap();
    let (mut router, memory) = (Rings::adopt(&memory).unwrap(), std::fs::File::from(memory));
    assert_eq!((memory.metadata().unwrap().len(), shm::DATAGRAM_BYTES), (2 * RING_BYTES, 32 << 10));
    memory.write_all_at(b"\x03\0\0\0ask", 4096).unwrap();
    memory.write_all_at(&[7], 0).unwrap();
    assert_eq!(router.consumer.pop(&mut [0; 8]).unwrap(), Some(&b"ask"[..]));
    assert!(router.consumer.park() && router.producer.push(b"say"));
    let word = |at| {
        let mut word = [0; 8];
        memory.read_exact_at(&mut word, at).map(|()| u64::from_le_bytes(word)).unwrap()
    };
    let record = u64::from_le_bytes(*b"\x03\0\0\0say\0");
    assert_eq!([128, 256, RING_BYTES, RING_BYTES + 4096].map(word), [7, 1, 7, record]);
    memory.write_all_at(&[1], 384).unwrap();
    assert!(router.wakes_peer());
}
