//! Promises 1 to 7, with the publisher at one end of a chain and the subscriber at the other.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rustix::process::Signal;
use tamis_client::{Code, Error, GapReason, OnSlow, Params};
use tamis_kit::network::{Got, Ticker, chain, expect, link_total, links, next};
use tamis_kit::process::eventually;

#[test]
fn an_event_crosses_a_link_once_and_only_if_it_is_wanted() {
    let [source, middle, sink] = chain(&[]);
    let mut ticker = Ticker::new(&source, &[]);
    let (mut low, mut lower, mut near) = (sink.client(), sink.client(), middle.client());
    low.subscribe("tick", "digit < 3", Params::new()).unwrap();
    low.subscribe("tick", "digit = 1", Params::new()).unwrap();
    lower.subscribe("tick", "digit < 2", Params::new()).unwrap();
    near.subscribe("tick", "digit = 9", Params::new()).unwrap();
    ticker.publish(10_000);
    expect(&mut low, (0..10_000).filter(|n| n % 10 < 3));
    expect(&mut lower, (0..10_000).filter(|n| n % 10 < 2));
    expect(&mut near, (0..10_000).filter(|n| n % 10 == 9));
    let counts = || [&middle, &sink].map(|router| link_total(router, "events_in"));
    eventually("the links have counted", || (counts() == [4_000, 3_000]).then_some(()));
    assert_eq!([&middle, &sink].map(|router| link_total(router, "events_unwanted")), [0, 0]);
    assert_eq!(link_total(&source, "summary_boxes_in"), 2);
}

#[test]
fn a_link_tells_the_share_of_its_events_that_nobody_wanted() {
    let [source, _middle, sink] = chain(&["--set", "summary.budget=1"]);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.subscribe("tick", "digit < 2 OR digit > 7", Params::new()).unwrap();
    ticker.publish(1_000);
    expect(&mut subscriber, (0..1_000).filter(|n| !(2..=7).contains(&(n % 10))));
    eventually("the link has counted", || (links(&sink)[0]["unwanted_share"] == 0.6).then_some(()));
}

#[test]
fn events_flow_both_ways_in_order() {
    let [left, _middle, right] = chain(&[]);
    let mut subscribers = [left.client(), right.client()];
    let mut tickers = [Ticker::new(&right, &["west"]), Ticker::new(&left, &["west", "east"])];
    subscribers[0].subscribe("tick", "east IS NULL", Params::new()).unwrap();
    subscribers[1].subscribe("tick", "east IS NOT NULL", Params::new()).unwrap();
    thread::scope(|scope| {
        for (ticker, subscriber) in tickers.iter_mut().zip(&mut subscribers) {
            scope.spawn(|| (0..40).for_each(|_| ticker.publish(500)));
            scope.spawn(|| expect(subscriber, 0..20_000));
        }
    });
}

#[test]
fn an_acknowledged_change_is_in_force_at_the_far_end() {
    let [source, _middle, sink] = chain(&[]);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    let id = subscriber.subscribe("tick", "n = :n", Params::new().with("n", 0)).unwrap();
    for n in 0..100 {
        ticker.publish(1);
        expect(&mut subscriber, [n]);
        subscriber.update_params(id, Params::new().with("n", n + 1)).unwrap();
    }
}

#[test]
fn an_acknowledgement_that_a_router_holds_up_says_so() {
    let [source, _middle, sink] = chain(&["--set", "timeout.ack_ms=1000", "--set", "link.timeout_ms=600000"]);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    source.signal(Signal::STOP);
    let outcome = subscriber.subscribe("tick", "digit = 0", Params::new());
    assert!(
        matches!(&outcome, Err(Error::Subscription { refusal, .. }) if refusal.code == Code::Timeout),
        "{outcome:?}"
    );

    source.signal(Signal::CONT);
    subscriber.subscribe("tick", "digit = 0", Params::new()).unwrap();
    ticker.publish(11);
    expect(&mut subscriber, [0, 10]);
}

#[test]
fn an_update_neither_loses_nor_doubles_what_both_filters_match() {
    let [source, _middle, sink] = chain(&["--set", "summary.narrow_delay_ms=0"]);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    let id = subscriber.subscribe("tick", "digit <= 5", Params::new()).unwrap();
    let finished = AtomicBool::new(false);
    let mut fives = (5..).step_by(10);
    thread::scope(|scope| {
        scope.spawn(|| (0..20_000).take_while(|_| !finished.load(Relaxed)).for_each(|_| ticker.publish(20)));
        for (filter, digits) in [("digit >= 5", 5..10), ("digit <= 5", 0..6)].iter().cycle().take(100) {
            subscriber.update(id, filter, Params::new()).unwrap();
            for _ in 0..20 {
                let Got::Tick(n) = next(&mut subscriber) else { panic!("ticks were lost") };
                assert!(digits.contains(&(n % 10)), "tick {n} fails `{filter}`");
                assert!(n % 10 != 5 || fives.next() == Some(n), "tick {n} is out of turn");
            }
        }
        finished.store(true, Relaxed);
    });
}

#[test]
fn a_subscription_that_waits_gets_a_far_publishers_first_event() {
    let [source, _middle, sink] = chain(&[]);
    let mut subscriber = sink.client();
    let id = subscriber.subscribe("tick", "digit = 0", Params::new()).unwrap();
    assert!(subscriber.is_waiting(id));
    Ticker::new(&source, &[]).publish(11);
    let got = [(); 3].map(|()| next(&mut subscriber));
    assert!(got.contains(&Got::Active));
    assert!(got.into_iter().filter(|&got| got != Got::Active).eq([0, 10].map(Got::Tick)), "{got:?}");
}

#[test]
fn a_slow_subscriber_loses_events_with_notice_and_its_neighbour_loses_none() {
    let [source, _middle, sink] = chain(&["--set", "queue.bytes=1048576"]);
    let (mut ticker, mut slow, mut healthy) = (Ticker::new(&source, &[]), sink.client(), sink.client());
    for subscriber in [&mut slow, &mut healthy] {
        subscriber.subscribe("tick", "", Params::new()).unwrap();
    }
    ticker.padding = vec![0; 10_000];
    while sink.get("/v1/stats")["events_dropped"] == 0 {
        ticker.publish(50);
        expect(&mut healthy, ticker.published - 50..ticker.published);
    }
    let first_missing = (0..).map(|n| (n, next(&mut slow))).find(|&(n, got)| got != Got::Tick(n));
    assert_eq!(first_missing.unwrap().1, Got::Gap(GapReason::QueueFull));
}

#[test]
fn a_blocking_subscriber_holds_a_far_publisher_back_and_loses_nothing() {
    const TICKS: u64 = 10_000;
    let [source, _middle, sink] =
        chain(&["--set", "queue.bytes=1048576", "--set", "queue.block_stall_ms=600000"]);
    let mut ticker = Ticker::new(&source, &[]);
    let mut subscriber = sink.client_with(|options| options.on_slow = OnSlow::Block);
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    ticker.padding = vec![0; 10_000];
    thread::scope(|scope| {
        scope.spawn(|| ticker.publish(TICKS));
        let is_held = |connection: &serde_json::Value| connection["paused"] == true;
        eventually("the publisher is held back", || {
            source.get("/v1/connections")["items"].as_array().unwrap().iter().any(is_held).then_some(())
        });
        expect(&mut subscriber, 0..TICKS);
    });
}
