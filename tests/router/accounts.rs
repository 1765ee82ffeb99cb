//! Whatever a router loses is counted and announced, and no client can make it count what it did not lose.

use std::io::Write;

use tamis_client::{Code, Error, GapReason, Message, Params};
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::raw::{Raw, tick};
use tamis_kit::ticks::{Got, Publisher, expect, expect_no_more, next, number};
use tamis_wire::frame::TypeId;
use tamis_wire::message::Loss;

fn subscriber(router: &Router) -> tamis_client::Client {
    let mut client = router.client();
    client.subscribe("tick", "", Params::new()).unwrap();
    client
}

#[test]
fn a_drain_that_times_out_ends_with_a_counted_gap_a_goodbye_and_a_line_in_the_log() {
    const EVENTS: u64 = 20_000;
    for io in ["auto", "epoll"] {
        let (log, mut command) = (tempfile::NamedTempFile::new().unwrap(), tamis_kit::process::tamis());
        command.stderr(log.reopen().unwrap());
        let mut router = Router::start_as(command, &["--io", io, "--set", "timeout.drain_ms=100"]);
        let mut publisher = Publisher::new(router.client(), 0).padded(1_000);
        let mut stalled = subscriber(&router);
        publisher.publish(EVENTS);
        router.signal(rustix::process::Signal::TERM);
        assert!(router.wait().success());

        let (mut received, mut lost) = (0, 0);
        let goodbye = loop {
            match stalled.recv_timeout(PATIENCE) {
                Ok(Some(Message::Event(it))) if number(it.event(), "n") == received && lost == 0 => {
                    received += 1
                }
                Ok(Some(Message::Gap(gap))) => lost += gap.count.unwrap(),
                Err(Error::Closed(goodbye)) => break goodbye,
                other => panic!("{other:?} came after {received} events on {io}"),
            }
        };
        assert!(lost > 0 && received + lost == EVENTS, "{received} + {lost}");
        assert!(
            goodbye.code == Code::Shutdown && goodbye.message.contains("`timeout.drain_ms`"),
            "{goodbye}"
        );
        assert!(std::fs::read_to_string(log).unwrap().contains("dropped the rest of a queue"));
    }
}

#[test]
fn a_publisher_that_is_reset_leaves_a_gap_and_one_that_closes_leaves_none() {
    let router = Router::start(&[]);
    let (mut closing, mut reset) = (Raw::publisher(&router), Raw::publisher(&router));
    let mut subscriber = subscriber(&router);
    closing.socket.write_all(&tick(0)).unwrap();
    closing.finish(&[]);
    reset.socket.write_all(&tick(1)).unwrap();
    expect(&mut subscriber, 0..2);
    reset.reset_on_close();
    drop(reset);
    let Got::Gap(gap) = next(&mut subscriber) else { panic!("no gap") };
    assert_eq!((gap.type_name.as_deref(), gap.reason, gap.count), (Some("tick"), GapReason::Reconnect, None));
    eventually("both have gone", || (router.stat("connections") == 1).then_some(()));
    expect_no_more(&mut subscriber);
}

#[test]
fn a_client_s_gap_of_any_type_is_passed_on_for_what_it_publishes_and_counts_as_no_drop() {
    let router = Router::start(&[]);
    let (publisher, mut stranger) = (Raw::publisher(&router), Raw::connect(&router));
    let mut subscriber = subscriber(&router);
    let mut gaps = vec![];
    for reason in [GapReason::Source, GapReason::Datagram] {
        Loss { reason, count: Some(1 << 40) }.put_frame(TypeId::ANY, &mut gaps);
    }
    stranger.socket.write_all(&tamis_kit::raw::hello()).unwrap();
    stranger.read_until(|raw| !raw.replies().is_empty());
    assert_eq!(stranger.finish(&gaps).len(), 1, "it is only welcomed");
    publisher.finish(&gaps);
    let heard = [(); 2].map(|()| match next(&mut subscriber) {
        Got::Gap(gap) => (gap.reason, gap.count),
        tick => panic!("{tick:?}"),
    });
    assert_eq!(heard, [(GapReason::Source, Some(1 << 40)), (GapReason::Datagram, None)]);
    expect_no_more(&mut subscriber);
    assert_eq!(router.stat("events_dropped"), 0);
}
