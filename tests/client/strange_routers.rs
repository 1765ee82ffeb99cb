//! Routers that say what none of this release would.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tamis_client::{
    Client, Error, EventBuilder, Field, FieldType, Message, Options, Params, Schema, Transport,
};
use tamis_wire::frame::{Frame, PREAMBLE, TypeId, put_event};
use tamis_wire::message::lane::{LaneKey, LaneOffer};
use tamis_wire::message::{Reply, Request, RequestId};

use crate::PATIENCE;

/// Welcomes one client, and then sends it these frames.
fn router(frames: Vec<u8>) -> (String, JoinHandle<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = move || {
        let (mut stream, router) = (PREAMBLE.to_vec(), "strange".to_owned());
        Reply::Welcome { features: 0, router, connection: 1, max_event_bytes: 64, max_filter_bytes: 64 }
            .put_frame(&mut stream);
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&[stream, frames].concat()).map(|()| socket).unwrap()
    };
    (address, thread::spawn(serve))
}

fn tick(kind: FieldType) -> Arc<Schema> {
    Schema::new("tick", vec![Field::required("n", kind)]).unwrap().into()
}

#[test]
fn a_type_that_is_redefined_under_its_id_is_an_error() {
    let mut frames = vec![];
    for kind in [FieldType::I64, FieldType::String] {
        Reply::Type { id: TypeId(0), schema: tick(kind) }.put_frame(&mut frames);
    }
    let (address, router) = router(frames);
    let outcome = Client::connect(&address).and_then(|mut it| it.recv_timeout(PATIENCE).map(drop));
    assert!(
        matches!(&outcome, Err(Error::Protocol(cause)) if cause.contains("redefines type `tick`")),
        "{outcome:?}"
    );
    router.join().unwrap();
}

#[test]
fn the_highest_type_id_sizes_no_table() {
    let (id, schema, mut frames) = (TypeId(TypeId::ANY.0 - 1), tick(FieldType::I64), vec![]);
    Reply::Type { id, schema: schema.clone() }.put_frame(&mut frames);
    put_event(id, EventBuilder::new(schema).put("n", 7).unwrap().finish().unwrap().as_bytes(), &mut frames);
    let (address, router) = router(frames);
    let mut client = Client::connect(&address).unwrap();
    let subscription = client.begin_subscribe("tick", "n = 7", Params::new()).unwrap();
    let Some(Message::Event(mut delivery)) = client.recv_timeout(PATIENCE).unwrap() else { panic!() };
    assert_eq!(delivery.matched(), [subscription]);
    router.join().unwrap();

    // Tables of that size would take over 2 GiB.
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap();
    assert!(peak.parse::<u64>().unwrap() < 1 << 20, "the peak is {peak} KiB");
}

#[test]
fn a_window_that_was_not_asked_for_is_refused() {
    for window in [0, 0x7fff_ffff, u32::MAX] {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let key = LaneKey { core: 0, interface: 0, secret: 0 };
        let offer = LaneOffer::Udp { address, datagram_bytes: 1408, window };
        let (address, router) = router(vec![]);
        let client = thread::spawn(move || {
            let mut options = Options::default();
            options.transport = Transport::Udp;
            Client::connect_with(&address, &options).map(drop)
        });
        let mut session = router.join().unwrap();
        let (request, mut frames) = (lane_request(&mut session), vec![]);
        Reply::Lane { key, offer }.put_frame(&mut frames);
        Reply::Done { request }.put_frame(&mut frames);
        session.write_all(&frames).unwrap();
        let error = client.join().unwrap().unwrap_err().to_string();
        assert!(error.contains(&format!("offered a window of {window} datagrams")), "{error}");
    }
}

/// Reads as far as the client's request for a lane.
fn lane_request(session: &mut TcpStream) -> RequestId {
    session.set_read_timeout(Some(PATIENCE)).unwrap();
    session.read_exact(&mut [0; PREAMBLE.len()]).unwrap();
    let mut bytes = vec![];
    loop {
        let mut byte = [0];
        session.read_exact(&mut byte).unwrap();
        bytes.extend(byte);
        let Some(frame) = Frame::split_off(&mut &bytes[..]) else { continue };
        if let Request::OpenLane { request, .. } = frame.decode().unwrap() {
            return request;
        }
        bytes.clear();
    }
}
