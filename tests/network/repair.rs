//! Nobody misses an event when a router dies, hangs or stops, and no stream waits for another.

use std::thread;

use rustix::process::Signal;
use tamis_client::{EventBuilder, GapReason, OnSlow, Params, Schema};
use tamis_kit::network::{
    Got, Ticker, await_links, chain, expect, link_total, next, ring, roaming_client, schema,
};
use tamis_kit::process::{Router, eventually, program};

/// Ticks go from the first router of a ring to the third at 100,000 a second, and one router is killed.
fn kill_in_a_ring(victim: usize) {
    const TICKS: u64 = 150_000;
    let routers = ring([&program(); 4].map(AsRef::as_ref));
    let mut subscriber = roaming_client(&routers, 2, |options| options.resume = true);
    let publisher = roaming_client(&routers, 0, |options| options.source = Some("feed".to_owned()));
    let mut ticker = Ticker::with_client(publisher, &[]);
    subscriber.subscribe("tick", "digit <> 3", Params::new()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| ticker.publish_steadily(|published| published < TICKS));
        let mut wanted = (0..TICKS).filter(|n| n % 10 != 3);
        expect(&mut subscriber, wanted.by_ref().take(40_000));
        routers[victim].signal(Signal::KILL);
        expect(&mut subscriber, wanted);
    });
}

#[test]
fn a_ring_loses_nothing_when_the_publishers_router_is_killed() {
    kill_in_a_ring(0);
}

#[test]
fn a_ring_loses_nothing_when_the_subscribers_router_is_killed() {
    kill_in_a_ring(2);
}

#[test]
fn a_ring_loses_nothing_when_a_router_between_them_is_killed() {
    kill_in_a_ring(1);
    kill_in_a_ring(3);
}

/// Publishes ticks 0 to 10, by a client that leaves at once and by HTTP, while the middle of a chain is frozen.
fn publish_across_a_frozen_router(routers: &[Router; 3]) {
    let [source, middle, sink] = routers;
    middle.signal(Signal::STOP);
    await_links(source, 0, 0);
    await_links(sink, 0, 0);
    Ticker::new(source, &[]).publish(10);
    let (status, body) = source.request("POST", "/v1/events/tick", r#"{"n": 10, "digit": 0, "padding": ""}"#);
    assert!(status < 300, "{body}");
    middle.signal(Signal::CONT);
}

#[test]
fn what_is_published_during_a_partition_comes_when_it_heals() {
    let routers = chain(&["--set", "repair.hold_ms=600000", "--set", "link.timeout_ms=1500"]);
    let mut subscriber = routers[2].client();
    subscriber.declare(schema(&[])).unwrap();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    publish_across_a_frozen_router(&routers);
    expect(&mut subscriber, 0..11);
    // If the first link is back before the second, it carries them as a page for that one, and that one repairs.
    let repaired = [0, 1].map(|nth| link_total(&routers[nth], "events_repaired"));
    assert!(repaired.contains(&11), "{repaired:?}");
}

#[test]
fn what_history_does_not_hold_is_announced() {
    let routers = chain(&["--set", "history.bytes=0", "--set", "link.timeout_ms=1500"]);
    let mut subscriber = routers[2].client();
    subscriber.declare(schema(&[])).unwrap();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    publish_across_a_frozen_router(&routers);
    assert_eq!(next(&mut subscriber), Got::Gap(GapReason::History));
}

#[test]
fn a_router_that_stops_hands_over_what_it_has_taken() {
    let [mut source, _middle, sink] = chain(&[]);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    ticker.padding = vec![0; 200];
    thread::scope(|scope| {
        scope.spawn(|| expect(&mut subscriber, 0..50_000));
        ticker.publish(50_000);
        source.signal(Signal::TERM);
    });
    drop(ticker);
    assert!(source.wait().success());
}

#[test]
fn a_blocking_subscriber_holds_back_no_other_stream_and_no_acknowledgement() {
    let [source, _middle, sink] =
        chain(&["--set", "queue.bytes=1048576", "--set", "queue.block_stall_ms=600000"]);
    let (mut ticker, mut blocker) =
        (Ticker::new(&source, &[]), sink.client_with(|it| it.on_slow = OnSlow::Block));
    blocker.subscribe("tick", "", Params::new()).unwrap();
    ticker.padding = vec![0; 10_000];
    thread::scope(|scope| {
        scope.spawn(|| ticker.publish(10_000));
        eventually("the publisher is held back", || {
            let connections = source.get("/v1/connections");
            connections["items"].as_array().unwrap().iter().any(|it| it["paused"] == true).then_some(())
        });
        let alarm = Schema::new("alarm", schema(&[]).fields()[..1].to_vec()).unwrap();
        let (mut publisher, mut bystander) = (source.client(), sink.client());
        let (publication, mut builder) =
            (publisher.advertise(alarm.clone()).unwrap(), EventBuilder::new(alarm));
        for n in 0..20 {
            bystander.subscribe("alarm", "n = :n", Params::new().with("n", n)).unwrap();
            publisher.publish(&publication, builder.put("n", n).unwrap().finish().unwrap()).unwrap();
            publisher.sync().unwrap();
            expect(&mut bystander, [n]);
        }
        expect(&mut blocker, 0..10_000);
    });
}
