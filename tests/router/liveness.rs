//! Telling the dead from the slow, on both sides of a connection.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tamis_client::{Client, Code, Error, GapReason, OnSlow, Options, Params};
use tamis_kit::hosts::{DEVICE, Host, ROUTER_V4};
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::ticks::{Got, Publisher, expect, next};

const SHORT: Duration = Duration::from_secs(1);

fn subscriber(router: &Router, adjust: impl FnOnce(&mut Options)) -> Client {
    let mut client = router.client_with(adjust);
    client.subscribe("tick", "", Params::new()).unwrap();
    client
}

fn disconnects(router: &Router, reason: &str) -> u64 {
    router.get("/v1/stats")["disconnects"][reason].as_u64().unwrap()
}

#[track_caller]
fn assert_timed_out<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    assert!(
        matches!(&outcome, Err(Error::Broken(cause)) if cause.kind() == ErrorKind::TimedOut),
        "{outcome:?}"
    );
}

#[test]
fn a_subscriber_and_a_publisher_notice_a_frozen_router() {
    let router = Router::start(&[]);
    let mut publisher = Publisher::new(router.client_with(|options| options.timeout = 3 * SHORT), 0);
    let mut subscriber = subscriber(&router, |options| options.timeout = 3 * SHORT);
    router.signal(Signal::STOP);
    let receiving = std::thread::spawn(move || assert_timed_out(subscriber.recv_timeout(PATIENCE).map(drop)));
    let mut flood = |_| publisher.client.announce_gap(&publisher.publication, None);
    assert_timed_out((0..100_000_000).try_for_each(&mut flood));
    receiving.join().unwrap();
}

#[test]
fn a_quiet_router_and_a_long_hold_are_not_taken_for_a_frozen_one() {
    let router = Router::start(&["--set", "queue.block_stall_ms=60000", "--set", "timeout.client_ms=1000"]);
    let publisher = Publisher::new(router.client_with(|options| options.timeout = 3 * SHORT), 0);
    let mut paused = subscriber(&router, |options| options.on_slow = OnSlow::Block);
    let mut idle = router.client_with(|options| options.timeout = 3 * SHORT);
    idle.subscribe("tick", "source = 1", Params::new()).unwrap();
    let publishing = std::thread::spawn(move || {
        let mut publisher = publisher.padded(10_000);
        publisher.send(5_000);
        publisher.client.flush().unwrap();
        publisher
    });
    assert!(idle.recv_timeout(4 * SHORT).unwrap().is_none());
    assert!(!publishing.is_finished());
    expect(&mut paused, 0..5_000);
    publishing.join().unwrap();
}

#[test]
fn only_a_client_that_promised_heartbeats_is_ended_for_its_silence() {
    let router = Router::start(&["--set", "timeout.client_ms=1000"]);
    let promising = |options: &mut Options| options.heartbeat = SHORT / 10;
    let [mut silent, mut faithful] = [(); 2].map(|()| subscriber(&router, promising));
    let mut unbound = subscriber(&router, |_| {});
    eventually("the silent one is ended", || {
        assert!(faithful.recv_timeout(SHORT / 4).unwrap().is_none());
        (disconnects(&router, "timeout") == 1).then_some(())
    });
    assert!(faithful.recv_timeout(SHORT / 2).unwrap().is_none());
    let ending = silent.recv_timeout(PATIENCE).unwrap_err();
    assert!(
        ending.code() == Some(Code::Timeout) && ending.to_string().contains("`timeout.client_ms`"),
        "{ending}"
    );
    faithful.sync().and_then(|()| unbound.sync()).unwrap();
}

#[test]
fn a_block_subscriber_that_reads_steadily_stays_however_slow() {
    const EVENTS: u64 = 300_000;
    let router = Router::start(&["--set", "queue.block_stall_ms=700"]);
    let mut publisher = Publisher::new(router.client(), 0);
    let mut slow = subscriber(&router, |options| options.on_slow = OnSlow::Block);
    let publishing = std::thread::spawn(move || publisher.publish(EVENTS));
    eventually("it is behind", || {
        router.get("/v1/connections").to_string().contains(r#""holding":1"#).then_some(())
    });
    for n in 0..100 {
        expect(&mut slow, [n]);
        std::thread::sleep(SHORT / 50);
    }
    expect(&mut slow, 100..EVENTS);
    publishing.join().unwrap();
}

#[test]
fn a_slow_conflating_reader_skips_what_its_socket_holds() {
    const EVENTS: u64 = 3_000;
    let router = Router::start(&[]);
    let mut publisher = Publisher::new(router.client(), 0);
    let mut slow = subscriber(&router, |options| options.on_slow = OnSlow::Conflate("digit".into()));
    publisher.publish(EVENTS);
    let (mut numbers, mut replaced) = (vec![], 0);
    while numbers.last() != Some(&(EVENTS - 1)) {
        match next(&mut slow) {
            Got::Tick(n) => numbers.push(n),
            Got::Gap(gap) => replaced += gap.count.filter(|_| gap.reason == GapReason::Conflated).unwrap(),
        }
        std::thread::sleep(SHORT / 100);
    }
    assert!(numbers.len() < 50 && numbers.is_sorted(), "{numbers:?}");
    assert!(numbers.ends_with(&Vec::from_iter(EVENTS - 10..EVENTS)));
    assert_eq!(numbers.len() as u64 + replaced, EVENTS);
}

#[test]
fn a_client_reads_only_so_far_ahead_for_an_answer() {
    const EVENTS: u64 = 1_500;
    let router = Router::start(&[]);
    let mut publisher = Publisher::new(router.client(), 0).padded(1_000);
    let [mut dropping, mut blocking] = [OnSlow::Drop, OnSlow::Block].map(|policy| {
        subscriber(&router, |options| (options.on_slow, options.inbox_bytes) = (policy, 100_000))
    });
    publisher.publish(EVENTS);

    dropping.sync().unwrap();
    let (mut received, mut lost) = (0, 0);
    while received + lost < EVENTS {
        match next(&mut dropping) {
            Got::Tick(n) if n == received && lost == 0 => received += 1,
            Got::Gap(gap) => lost += gap.count.unwrap(),
            tick => panic!("{tick:?}"),
        }
    }
    assert!(received < EVENTS / 2 && received + lost == EVENTS, "{received} + {lost}");

    let refusal = blocking.sync().unwrap_err();
    assert!(
        refusal.code() == Some(Code::Limit) && refusal.to_string().contains("`inbox_bytes`"),
        "{refusal}"
    );
    expect(&mut blocking, 0..EVENTS);
    blocking.settle().unwrap();
}

#[test]
#[ignore = "needs root and AF_XDP, as every host of the kit does"]
fn a_host_that_vanishes_is_noticed_whether_or_not_events_flow() {
    let [here, there] = Host::pair(1);
    let listen = format!("{ROUTER_V4}:0");
    let router =
        here.enter(|| Router::start(&["--insecure", "--listen", &listen, "--set", "timeout.client_ms=2000"]));
    let mut publisher = Publisher::new(here.enter(|| router.client()), 0);
    let _remote = there.enter(|| (subscriber(&router, |_| {}), router.client()));
    // With its welcome unacknowledged, the idle client would be noticed as the subscriber is.
    eventually("all is acknowledged", || (!here.run("ss --tcp --info").contains("unacked")).then_some(()));
    there.run(&format!("ip address flush dev {DEVICE}"));
    let vanished = Instant::now();
    eventually("both are noticed", || {
        publisher.publish(1);
        here.enter(|| disconnects(&router, "timeout") == 1 && disconnects(&router, "broken") == 1)
            .then_some(())
    });
    assert!(vanished.elapsed() > SHORT);
}
