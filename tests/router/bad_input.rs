//! Bad input gets an error that names its cause, and harms nobody else.

use std::io::{Read, Write};
use std::net::TcpListener;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{Code, Params};
use tamis_kit::process::{eventually, tamis};
use tamis_kit::raw::{Raw, opening, tick};
use tamis_kit::ticks::{Rig, Setup, expect};
use tamis_wire::frame::{Header, Kind, PREAMBLE, TypeId};
use tamis_wire::message::{Reply, Request, RequestId};

fn rig(settings: &[&str]) -> Rig {
    let args: Vec<&str> = settings.iter().flat_map(|setting| ["--set", setting]).collect();
    Setup { args: &[], cores: 1, transport: tamis_client::Transport::Tcp }.start(&args)
}

fn frame(kind: Kind, claimed_bytes: usize, body: &[u8]) -> Vec<u8> {
    [&Header::new(kind, TypeId(0), claimed_bytes).to_bytes()[..], body].concat()
}

#[track_caller]
fn assert_bye(replies: &[Reply], code: Code, words: &str) {
    let said = matches!(replies.last(), Some(Reply::Bye { refusal }) if refusal.code == code && refusal.message.contains(words));
    assert!(said, "expected {code:?} with {words:?}, got {replies:?}");
}

#[test]
fn a_broken_stream_ends_only_its_own_connection_and_says_why() {
    let rig = rig(&[]);
    let (mut publisher, mut subscriber) = (rig.publisher(0), rig.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    for (bytes, words) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "speaks HTTP"),
        (b"\x09TAMIS\r\n".to_vec(), "version 9"),
        ([&PREAMBLE[..], &tick(0)].concat(), "before the handshake"),
    ] {
        assert_bye(&Raw::connect(&rig.router).finish(&bytes), Code::Protocol, words);
    }
    for (bytes, code, words) in [
        (frame(Kind(77), 0, &[]), Code::Protocol, "unknown kind 77"),
        (frame(Kind::REQUEST, 3, &[9, 0, 0]), Code::Protocol, "cut short at byte 1"),
        (frame(Kind::REQUEST, 1, &[200]), Code::Protocol, "200 is no tag"),
        (frame(Kind::LINK, 1, &[7]), Code::Protocol, "out of place"),
        (frame(Kind::REQUEST, 3 << 20, &[]), Code::Limit, "claims 3145728 bytes"),
        (frame(Kind::EVENT, u32::MAX as usize, &[]), Code::Limit, "limit.event_bytes"),
    ] {
        assert_bye(&Raw::publisher(&rig.router).finish(&bytes), code, words);
        publisher.publish(1);
    }
    expect(&mut subscriber, 0..publisher.next);
}

#[test]
fn a_bad_event_is_named_and_those_around_it_are_forwarded() {
    let rig = rig(&["limit.event_bytes=1000"]);
    let (raw, mut subscriber) = (Raw::publisher(&rig.router), rig.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    let mut pointing_outside = tick(9);
    *pointing_outside.last_mut().unwrap() = 1;
    let mut unadvertised = tick(9);
    unadvertised[5] = 3;
    let oversized = frame(Kind::EVENT, 200_000, &[0; 200_000]);
    let stream = [tick(0), pointing_outside, tick(1), unadvertised, tick(2), oversized, tick(3)].concat();
    let rejections: Vec<_> = (raw.finish(&stream).into_iter())
        .filter_map(|reply| {
            if let Reply::Rejected { nth, refusal } = reply { Some((nth, refusal.message)) } else { None }
        })
        .collect();
    assert_eq!(rejections.len(), 3, "{rejections:?}");
    for (got, expected) in
        rejections.iter().zip([(2, "`padding` points outside"), (4, "not advertised"), (6, "200000 bytes")])
    {
        assert!(got.0 == expected.0 && got.1.contains(expected.1), "{got:?}");
    }
    expect(&mut subscriber, 0..4);
}

#[test]
fn a_stream_may_arrive_a_byte_at_a_time_and_end_inside_a_frame() {
    let rig = rig(&[]);
    let (mut raw, mut subscriber) = (Raw::publisher(&rig.router), rig.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    raw.socket.set_nodelay(true).unwrap();
    for byte in [tick(0), tick(1)].concat() {
        raw.socket.write_all(&[byte]).unwrap();
        subscriber.sync().unwrap();
    }
    raw.finish(&tick(2)[..20]);
    expect(&mut subscriber, 0..2);
    eventually("the publisher is forgotten", || {
        (rig.router.get("/v1/stats")["connections"] == 1).then_some(())
    });
}

#[test]
fn damaged_requests_never_stop_the_router() {
    let rig = rig(&["log.level=error"]);
    let mut stream = opening();
    let (id, request) = (tamis_client::SubscriptionId(1), RequestId(1));
    let params = Params::new().with_list("a", [1, 2]);
    Request::Subscribe {
        request,
        id,
        type_name: "tick".into(),
        filter: "n IN :a".into(),
        params: params.clone(),
    }
    .put_frame(&mut stream);
    Request::Update { request, id, filter: None, params }.put_frame(&mut stream);
    stream.extend(tick(1));
    Request::Unsubscribe { request, id }.put_frame(&mut stream);
    let (mut publisher, mut random) = (rig.publisher(0), StdRng::seed_from_u64(1));
    for _ in 0..400 {
        let mut damaged = stream.clone();
        let at = random.random_range(PREAMBLE.len()..damaged.len());
        damaged[at] = random.random();
        Raw::connect(&rig.router).finish(&damaged);
    }
    let mut subscriber = rig.client();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    publisher.publish(3);
    expect(&mut subscriber, 0..3);
    eventually("their subscriptions are gone", || {
        (rig.router.get("/v1/stats")["subscriptions"] == 1).then_some(())
    });
}

#[test]
fn a_refused_update_leaves_the_old_filter_in_force() {
    let rig = rig(&[]);
    let (mut publisher, mut subscriber) = (rig.publisher(0), rig.client());
    let id = subscriber.subscribe("tick", "digit = 3", Params::new()).unwrap();
    let error = subscriber.update(id, "digit = 'three'", Params::new()).unwrap_err();
    assert!(error.code() == Some(Code::BadFilter) && error.to_string().contains('^'), "{error}");
    publisher.publish(20);
    expect(&mut subscriber, [3, 13]);
}

#[test]
fn a_silent_stranger_is_sent_away() {
    let rig = rig(&["timeout.handshake_ms=100"]);
    let mut raw = Raw::connect(&rig.router);
    raw.socket.read_to_end(&mut raw.received).unwrap();
    assert_bye(&raw.replies(), Code::Timeout, "no handshake");
}

#[test]
fn set_up_errors_name_their_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let fails = |args: &[&str], words: &str| {
        let output = tamis().args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(words), "{args:?}: {said}");
    };
    fails(&["run", "--api", "127.0.0.1:0", "--listen", &address], &format!("cannot listen on {address}"));
    fails(&["run", "--api", "127.0.0.1:0", "--listen", "127.0.0.1:0", "--cores", "4000"], "CPU 4000");
    drop(taken);
    fails(&["sub", "tick", "--router", &address], &format!("cannot reach a router at {address}"));
}
