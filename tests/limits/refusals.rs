//! Up to each limit all is well, and one past it is refused by name.

use std::io::Write;

use tamis_client::{Client, Code, OnSlow, Params, Schema, SubscriptionId, Transport};
use tamis_kit::network::{await_links, links};
use tamis_kit::process::{Router, eventually};
use tamis_kit::raw::{Raw, tick};
use tamis_kit::ticks::{Got, Publisher, Setup, expect, next, schema};
use tamis_wire::frame::{TypeId, put_event};
use tamis_wire::message::{Reply, Request, RequestId};

use crate::rig::{Rig, assert_refused};

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_limit(reply: &Reply, key: &str) {
    let (Reply::Rejected { refusal, .. } | Reply::Refused { refusal, .. } | Reply::Bye { refusal }) = reply
    else {
        panic!("{reply:?} is no refusal");
    };
    assert!(refusal.code == Code::Limit && refusal.message.contains(key), "{refusal:?}");
}

#[test]
fn an_event_may_have_1_mib() {
    let mut rig = Rig::start(&[]);
    let mut subscriber = rig.router.client();
    subscriber.subscribe("tick", "source = 0", Params::new()).unwrap();
    let mut frames = vec![];
    for (n, bytes) in [(0, MIB), (1, MIB + 1), (2, 60 * MIB), (3, 100)] {
        let mut event = tick(n).split_off(tamis_wire::frame::HEADER_BYTES);
        event.resize(bytes, 0);
        put_event(TypeId(0), &event, &mut frames);
    }
    let replies = Raw::publisher(&rig.router).finish(&frames);
    replies[replies.len() - 2..].iter().for_each(|reply| assert_limit(reply, "limit.event_bytes"));
    expect(&mut subscriber, [0, 3]);
    rig.assert_unharmed();
}

#[test]
fn a_filter_may_have_2_mib() {
    let mut rig = Rig::start(&[]);
    let answer = |bytes: usize| {
        let (request, id, filter) = (RequestId(0), SubscriptionId(0), " ".repeat(bytes));
        let (mut raw, mut frames) = (Raw::publisher(&rig.router), vec![]);
        Request::Subscribe { request, id, type_name: "tick".into(), filter, params: Params::new() }
            .put_frame(&mut frames);
        raw.socket.write_all(&frames).unwrap();
        raw.read_until(|raw| raw.replies().len() > 3);
        raw.replies().pop().unwrap()
    };
    assert_eq!(answer(2 * MIB), Reply::Done { request: RequestId(0) });
    assert_limit(&answer(2 * MIB + 1), "limit.filter_bytes");
    assert_limit(&answer(20 * MIB), "limit.filter_bytes");
    rig.assert_unharmed();
}

#[test]
fn parameters_count_toward_a_filter_s_size() {
    let mut rig = Rig::tuned(&["limit.filter_bytes=1000"]);
    let (mut client, list) = (rig.router.client(), |length| Params::new().with_list("l", 0..length));
    let id = client.subscribe("tick", "source = 0 AND n IN :l", list(2)).unwrap();
    assert_refused(client.update_params(id, list(1_000)), Code::Limit, "limit.filter_bytes");
    Publisher::new(rig.router.client(), 0).publish(2);
    expect(&mut client, [0, 1]);
    rig.assert_unharmed();
}

#[test]
fn parentheses_may_nest_256_deep() {
    let mut rig = Rig::start(&[]);
    let mut client = rig.router.client();
    let mut nested = |type_name, depth| {
        client.subscribe(
            type_name,
            &format!("{}n = 1{}", "(".repeat(depth), ")".repeat(depth)),
            Params::new(),
        )
    };
    for type_name in ["tick", "undeclared"] {
        nested(type_name, 256).unwrap();
        assert_refused(nested(type_name, 257), Code::BadFilter, "limit.filter_nesting");
        assert_refused(nested(type_name, 1_000_000), Code::BadFilter, "limit.filter_nesting");
    }
    rig.assert_unharmed();
}

#[test]
fn types_and_names_that_are_waited_for_are_limited_apart() {
    let mut rig = Rig::tuned(&["limit.types=2"]);
    let mut client = rig.router.client();
    for name in ["a", "b"] {
        client.subscribe(name, "", Params::new()).unwrap();
    }
    assert_refused(client.subscribe("c", "", Params::new()), Code::Limit, "limit.types");
    client.declare(Schema::new("d", vec![]).unwrap()).unwrap();
    assert_refused(client.declare(Schema::new("e", vec![]).unwrap()), Code::Limit, "limit.types");
    rig.assert_unharmed();
}

#[test]
fn at_the_limit_on_subscriptions_updates_and_links_go_on() {
    let mut rig = Rig::tuned(&["limit.subscriptions=2"]);
    let mut client = rig.router.client();
    let id = client.subscribe("tick", "source = 1", Params::new()).unwrap();
    assert_refused(client.subscribe("tick", "", Params::new()), Code::Limit, "limit.subscriptions");
    client.update(id, "source = 2", Params::new()).unwrap();

    let peer = Router::start(&["--peer", &rig.router.address]);
    await_links(&peer, 1, 0);
    let mut beyond = peer.client();
    for digit in [1, 3, 5] {
        beyond.subscribe("tick", &format!("digit = {digit} AND n < {digit} + 1"), Params::new()).unwrap();
    }
    rig.assert_unharmed();
    assert_eq!(links(&peer)[0]["state"], "forwarding");
    let ticks = std::iter::repeat_with(|| next(&mut beyond)).filter(|got| matches!(got, Got::Tick(_)));
    assert!(ticks.take(3).eq([1, 3, 5].map(Got::Tick)));
}

#[test]
fn at_the_limit_on_connections_a_peer_is_still_dialled() {
    let mut rig = Rig::tuned(&["limit.connections=3"]);
    let last = rig.router.client();
    assert_refused(Client::connect(&rig.router.address), Code::Limit, "limit.connections");
    drop(last);
    let _last = eventually("its place is free", || Client::connect(&rig.router.address).ok());
    rig.assert_unharmed();

    let peer = Router::start(&[]);
    assert!(rig.router.ctl(&["links", "add", &peer.address]).status.success());
    await_links(&rig.router, 1, 0);
}

#[test]
fn stalled_subscribers_stay_within_the_total_of_all_queues() {
    const EVENTS: u64 = 400;
    let mut rig = Rig::tuned(&["queue.total_bytes=8388608"]);
    let mut stalled = [(); 10].map(|()| rig.router.client());
    for client in &mut stalled {
        client.subscribe("tick", "source = 0", Params::new()).unwrap();
    }
    Publisher::new(rig.router.client(), 0).padded(100_000).publish(EVENTS);
    assert!(rig.router.stat("queue_bytes") <= 8 << 20 && rig.router.stat("events_dropped") > 0);
    rig.assert_unharmed();
    for client in &mut stalled {
        let mut accounted = 0;
        while accounted < EVENTS {
            accounted += if let Got::Gap(gap) = next(client) { gap.count.unwrap() } else { 1 };
        }
        assert_eq!(accounted, EVENTS);
    }
}

#[test]
fn a_connection_on_a_lane_may_publish_or_block_but_not_both() {
    for transport in [Transport::Udp, Transport::Shm] {
        let rig = Setup { args: &[], cores: 1, transport }.start(&[]);
        let mut publisher = rig.publisher(0);
        let mut blocking = rig.client_with(|options| options.on_slow = OnSlow::Block);
        assert_refused(blocking.advertise(schema()), Code::Conflict, "second connection");
        let changed = rig.router.ctl(&["connections", "set", "1", "--on-slow", "block"]);
        assert!(String::from_utf8(changed.stderr).unwrap().contains("second connection"));
        blocking.subscribe("tick", "", Params::new()).unwrap();
        publisher.publish(3);
        expect(&mut blocking, 0..3);
    }
}
