//! Lanes in the hands of a client that loses datagrams, borrows a key, or scribbles on its rings.

use std::fs::File;
use std::io::Write;
use std::net::UdpSocket;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tamis_client::{Client, Code, GapReason, Options, Params, Transport};
use tamis_kit::process::{Router, eventually};
use tamis_kit::raw::{Raw, hello, tick};
use tamis_kit::ticks::{Got, Rig, Setup, expect, expect_no_more, next, schema};
use tamis_lane::shm::{self, Rings};
use tamis_lane::{Batch, Datagram, Splitter, Terms};
use tamis_wire::frame::Kind;
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};
use tamis_wire::message::{Reply, Request, RequestId};

const REQUEST: RequestId = RequestId(0);

fn rig() -> (Rig, Client) {
    let rig = Setup { args: &[], cores: 2, transport: Transport::Shm }.start(&[]);
    let mut subscriber = rig.router.client();
    subscriber.declare(schema()).unwrap();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    (rig, subscriber)
}

fn ask(router: &Router, wish: LaneWish) -> (Raw, LaneKey, LaneOffer) {
    let (mut raw, mut bytes) = (Raw::connect(router), hello());
    Request::OpenLane { request: REQUEST, wish }.put_frame(&mut bytes);
    raw.socket.write_all(&bytes).unwrap();
    raw.read_until(|raw| raw.replies().len() == 3);
    let Reply::Lane { key, offer } = raw.replies().swap_remove(1) else { panic!("{:?}", raw.replies()) };
    (raw, key, offer)
}

/// Waits for the lane to open, and advertises over it.
fn advertise(raw: &mut Raw, terms: Terms) -> Splitter {
    raw.read_until(|raw| raw.frames().any(|frame| frame.header.kind() == Kind::LANE));
    let (mut splitter, mut request) = (Splitter::new(terms), vec![]);
    Request::Advertise { request: REQUEST, schema: schema().into() }.put_frame(&mut request);
    assert!(split(&mut splitter, raw, &request).is_empty());
    raw.read_until(|raw| raw.replies().len() == 5);
    splitter
}

/// Sends what belongs on the connection, and returns the datagram.
fn split(splitter: &mut Splitter, raw: &mut Raw, frames: &[u8]) -> Vec<u8> {
    let (mut stream, mut datagram) = (vec![], vec![]);
    let mut take = |batch: Batch<'_>| batch.unpadded().map(|bytes| datagram.extend(bytes)).count();
    splitter.write(frames, &mut stream, &mut take);
    splitter.flush(&mut stream, &mut take);
    raw.socket.write_all(&stream).unwrap();
    datagram
}

fn udp_publisher(router: &Router) -> (Raw, UdpSocket, Splitter) {
    let (mut raw, key, offer) = ask(router, LaneWish::Udp { datagram_bytes: 1_000, window: 100 });
    let LaneOffer::Udp { address, datagram_bytes, window } = offer else { panic!("{offer:?}") };
    // The right key from another host opens nothing, so the lane is the second socket's.
    let [stranger, socket] = ["127.0.0.2:0", "127.0.0.1:0"].map(|local| UdpSocket::bind(local).unwrap());
    for socket in [&stranger, &socket] {
        socket.connect(&address).unwrap();
        socket.send(&Datagram::proof(key)).unwrap();
    }
    let splitter =
        advertise(&mut raw, Terms { key, datagram_bytes, window: Some(window), resends: false, peer: None });
    (raw, socket, splitter)
}

fn expect_lost_datagram(subscriber: &mut Client) {
    let got = next(subscriber);
    assert!(matches!(&got, Got::Gap(gap) if gap.reason == GapReason::Datagram), "{got:?}");
}

#[test]
fn lost_late_and_repeated_datagrams_never_break_order_and_a_lost_last_one_shows() {
    let (rig, mut subscriber) = rig();
    let (mut raw, socket, mut splitter) = udp_publisher(&rig.router);
    let datagrams: Vec<_> = (0..5).map(|n| split(&mut splitter, &mut raw, &tick(n))).collect();
    let send = |order: &[usize]| order.iter().for_each(|&nth| assert!(socket.send(&datagrams[nth]).is_ok()));
    send(&[0, 0, 2]);
    expect(&mut subscriber, [0]);
    expect_lost_datagram(&mut subscriber);
    send(&[1, 2, 3]);
    expect(&mut subscriber, [2, 3]);
    let mut mark = vec![];
    splitter.mark(&mut mark);
    raw.socket.write_all(&mark).unwrap();
    expect_lost_datagram(&mut subscriber);
    expect_no_more(&mut subscriber);
    let lost = |reply| match reply {
        Reply::Rejected { nth, refusal } if refusal.code == Code::Lost => Some(nth),
        _ => None,
    };
    assert_eq!(raw.finish(&[]).into_iter().filter_map(lost).collect::<Vec<_>>(), [2, 5]);
    assert_eq!(rig.router.get("/v1/stats")["events_dropped"], 2);
}

#[test]
fn events_count_only_with_the_key_and_from_the_proved_address() {
    let (rig, mut subscriber) = rig();
    let (mut raw, socket, mut splitter) = udp_publisher(&rig.router);
    let genuine = split(&mut splitter, &mut raw, &tick(0));
    let forged = [&genuine[..tamis_lane::HEADER_BYTES], &tick(666)].concat();
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&forged, socket.peer_addr().unwrap()).unwrap();
    let mut wrong_secret = forged.clone();
    wrong_secret[8] ^= 1;
    for datagram in [&wrong_secret[..], b"noise", &genuine[..40], &genuine] {
        socket.send(datagram).unwrap();
    }
    expect(&mut subscriber, [0]);
    expect_no_more(&mut subscriber);
}

/// The same datagram under another number.
fn renumbered(datagram: &[u8], number: u32) -> Vec<u8> {
    [&datagram[..20], &number.to_le_bytes(), &datagram[24..]].concat()
}

#[test]
fn a_router_with_capped_memory_serves_on_after_a_datagram_from_half_way_round_the_numbers() {
    let (rig, mut subscriber) = rig();
    let cap = Some((rig.router.memory_mib("VmSize") + 2048) << 20);
    let router = Pid::from_child(&rig.router.process);
    prlimit(Some(router), Resource::As, Rlimit { current: cap, maximum: cap }).unwrap();
    let (mut raw, socket, mut splitter) = udp_publisher(&rig.router);
    let [first, second] = [0, 1].map(|n| split(&mut splitter, &mut raw, &tick(n)));
    for datagram in [&first, &renumbered(&second, 0x8000_0000), &second] {
        socket.send(datagram).unwrap();
    }
    expect(&mut subscriber, [0, 1]);
    expect_no_more(&mut subscriber);
    assert_eq!(rig.router.get("/v1/stats")["datagrams"]["overrun"], 1);
}

#[test]
fn every_datagram_is_counted_by_what_became_of_it() {
    let (rig, mut subscriber) = rig();
    let (mut raw, socket, mut splitter) = udp_publisher(&rig.router);
    // Until the request arrives, the datagrams behind it are held, and no deadline runs.
    let (mut request, mut withheld) = (vec![], vec![]);
    Request::Sync { request: REQUEST }.put_frame(&mut request);
    splitter.write(&request, &mut withheld, &mut |_| 0);
    let [first, second] = [0, 1].map(|n| split(&mut splitter, &mut raw, &tick(n)));
    let denied_before = rig.router.get("/v1/stats")["datagrams"]["denied"].as_u64().unwrap();
    let (mut no_event, mut wrong_secret) = (first.clone(), first.clone());
    no_event[tamis_lane::HEADER_BYTES + 4] = Kind::REQUEST.0;
    wrong_secret[8] ^= 1;
    let [late, overrun] = [u32::MAX, 100].map(|number| renumbered(&first, number));
    for datagram in [&second[..], &second, &no_event, &first[..40], &wrong_secret, &late, &overrun, &first] {
        socket.send(datagram).unwrap();
    }
    let counts = eventually("the last datagram is counted", || {
        Some(rig.router.get("/v1/stats")["datagrams"].clone()).filter(|counts| counts["due"] == 1)
    });
    let denied = denied_before + 1;
    assert_eq!(
        counts,
        json!({ "due": 1, "early": 1, "late": 1, "repeated": 1, "overrun": 1, "malformed": 2, "denied": denied })
    );
    raw.socket.write_all(&withheld).unwrap();
    expect(&mut subscriber, [0, 1]);
}

#[test]
fn a_client_that_scribbles_on_its_ring_ends_only_its_own_session() {
    let (rig, mut subscriber) = rig();
    let (mut raw, key, LaneOffer::Shm { path }) = ask(&rig.router, LaneWish::Shm) else { panic!() };
    let (mut rings, memory) = Rings::create().unwrap();
    shm::present(path.as_ref(), key, &memory).unwrap();
    let mut splitter = advertise(&mut raw, shm::terms(key));
    assert!(rings.producer.push(&split(&mut splitter, &mut raw, &tick(0))));
    let mut wake = vec![];
    tamis_lane::put_signal(tamis_wire::message::lane::Signal::Wake, &mut wake);
    raw.socket.write_all(&wake).unwrap();
    expect(&mut subscriber, [0]);
    File::from(memory).write_all_at(&[0xa5; 8192], 0).unwrap();
    raw.socket.write_all(&wake).unwrap();
    assert_eq!(std::io::copy(&mut raw.socket, &mut std::io::sink()).map(drop).ok(), Some(()));
    drop(raw);
    rig.publisher(0).publish(2);
    assert!(matches!(next(&mut subscriber), Got::Gap(_)), "what the ring held is lost");
    expect(&mut subscriber, [0, 1]);
    eventually("only the subscriber is left", || {
        (rig.router.get("/v1/stats")["connections"] == 1).then_some(())
    });
}

#[test]
fn a_transport_that_the_router_lacks_is_refused_with_its_flag() {
    let router = Router::start(&[]);
    for (transport, flag) in [(Transport::Udp, "--udp"), (Transport::Shm, "--shm")] {
        let mut options = Options::default();
        options.transport = transport;
        let error = Client::connect_with(&router.address, &options).err().unwrap();
        assert!(error.to_string().contains(flag), "{error}");
    }
}
