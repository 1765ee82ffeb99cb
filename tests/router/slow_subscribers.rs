//! Promise 7: a slow subscriber hurts only itself, in the way that it chose.

use tamis_client::{Client, Code, Error, GapReason, Message, OnSlow, Params};
use tamis_kit::process::{PATIENCE, eventually};
use tamis_kit::ticks::{Got, Rig, Setup, expect, next};

tamis_kit::in_every_setup!(
    drop_announces_exactly_what_it_dropped,
    conflate_keeps_the_newest_of_each_key,
    disconnect_ends_the_connection_after_what_was_queued,
    block_holds_the_publisher_back_and_loses_nothing,
    block_ends_in_a_disconnect_when_nothing_is_read,
    stalled_queues_share_one_total_and_leave_room_for_the_healthy,
);

/// Together far more than the queue and the kernel's socket buffers hold.
const EVENTS: u64 = 24_000;
const PADDING: usize = 1_000;
const SMALL_QUEUES: &[&str] = &["--set", "queue.bytes=1048576", "--set", "timeout.drain_ms=60000"];

fn subscriber(rig: &Rig, on_slow: OnSlow) -> Client {
    let mut client = rig.client_with(|options| options.on_slow = on_slow);
    client.subscribe("tick", "", Params::new()).unwrap();
    client
}

/// Publishes every event past some subscribers that do not read, to one that does.
fn stall(rig: &Rig, policies: &[OnSlow]) -> Vec<Client> {
    let mut publisher = rig.publisher(0).padded(PADDING);
    let stalled = policies.iter().map(|policy| subscriber(rig, policy.clone())).collect();
    let mut healthy = subscriber(rig, OnSlow::Drop);
    while publisher.next < EVENTS {
        publisher.publish(100);
        expect(&mut healthy, publisher.next - 100..publisher.next);
    }
    stalled
}

/// Reads to the end, checks that each gap has the size of its hole, and returns what was lost.
fn account(client: &mut Client) -> u64 {
    let (mut expected, mut lost) = (0, 0);
    while expected < EVENTS {
        match next(client) {
            Got::Tick(n) => assert_eq!(n, std::mem::replace(&mut expected, n + 1)),
            Got::Gap(gap) => {
                assert_eq!(gap.reason, GapReason::QueueFull);
                expected += gap.count.unwrap();
                lost += gap.count.unwrap();
            }
        }
    }
    assert_eq!(expected, EVENTS);
    lost
}

fn drop_announces_exactly_what_it_dropped(setup: &Setup) {
    let rig = setup.start(SMALL_QUEUES);
    let lost = account(&mut stall(&rig, &[OnSlow::Drop])[0]);
    assert!(lost > 0);
    assert_eq!(rig.router.get("/v1/stats")["events_dropped"], lost);
}

fn conflate_keeps_the_newest_of_each_key(setup: &Setup) {
    let rig = setup.start(SMALL_QUEUES);
    let mut stalled = stall(&rig, &[OnSlow::Conflate("digit".into())]);
    let (mut numbers, mut replaced) = (vec![], 0);
    while numbers.last() != Some(&(EVENTS - 1)) {
        match next(&mut stalled[0]) {
            Got::Tick(n) => numbers.push(n),
            Got::Gap(gap) if gap.reason == GapReason::Conflated => replaced += gap.count.unwrap(),
            Got::Gap(gap) => panic!("{gap}"),
        }
    }
    assert!(replaced > 0 && numbers.is_sorted_by(|a, b| a < b));
    assert!(numbers.ends_with(&Vec::from_iter(EVENTS - 10..EVENTS)));
    assert_eq!(numbers.len() as u64 + replaced, EVENTS);
}

/// Reads events from the first on, until the router ends the connection for being slow.
fn read_to_eviction(client: &mut Client) -> u64 {
    let mut count = 0;
    loop {
        match client.recv_timeout(PATIENCE) {
            Ok(Some(Message::Event(delivery))) => {
                assert_eq!(tamis_kit::ticks::number(delivery.event(), "n"), count)
            }
            Err(Error::Closed(refusal)) if refusal.code == Code::Slow => return count,
            other => panic!("unexpected {other:?}"),
        }
        count += 1;
    }
}

fn disconnect_ends_the_connection_after_what_was_queued(setup: &Setup) {
    let rig = setup.start(SMALL_QUEUES);
    let received = read_to_eviction(&mut stall(&rig, &[OnSlow::Disconnect])[0]);
    assert!((900..EVENTS).contains(&received), "{received}");
}

fn block_holds_the_publisher_back_and_loses_nothing(setup: &Setup) {
    let rig = setup.start(&[SMALL_QUEUES, &["--set", "queue.block_stall_ms=60000"]].concat());
    let publisher = rig.publisher(0).padded(PADDING);
    let mut blocking = subscriber(&rig, OnSlow::Block);
    let flow = publisher.flow();
    eventually("the publisher is held", || {
        let connections = rig.router.get("/v1/connections").to_string();
        (connections.contains(r#""paused":true"#) || flow.taken() > EVENTS).then_some(())
    });
    assert!(flow.taken() < EVENTS);
    expect(&mut blocking, 0..EVENTS);
    drop(blocking);
    flow.stop();
}

fn block_ends_in_a_disconnect_when_nothing_is_read(setup: &Setup) {
    let rig = setup.start(&[SMALL_QUEUES, &["--set", "queue.block_stall_ms=300"]].concat());
    let received = read_to_eviction(&mut stall(&rig, &[OnSlow::Block])[0]);
    assert!((900..EVENTS).contains(&received), "{received}");
}

fn stalled_queues_share_one_total_and_leave_room_for_the_healthy(setup: &Setup) {
    const TOTAL: u64 = 4 << 20;
    let rig = setup.start(&["--set", &format!("queue.total_bytes={TOTAL}")]);
    let mut stalled = stall(&rig, &[const { OnSlow::Drop }; 3]);
    let queued = rig.router.get("/v1/stats")["queue_bytes"].as_u64().unwrap();
    assert!((TOTAL / 4..TOTAL).contains(&queued), "{queued}");
    stalled.iter_mut().for_each(|client| assert!(account(client) > 0));
    eventually("the queues are empty", || (rig.router.get("/v1/stats")["queue_bytes"] == 0).then_some(()));
}
