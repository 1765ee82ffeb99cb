//! Reading history in memory: where it begins and ends, and how it joins the live stream.

use std::time::{Duration, SystemTime};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{
    Code, EventBuilder, Field, FieldType, GapReason, Message, OnSlow, Params, Schema, Since, Until,
};
use tamis_kit::network::await_links;
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::ticks::{Publisher, Setup, number};

use crate::{Received, past, read, resumed, subscribed};

tamis_kit::in_every_setup!(
    the_past_joins_the_live_stream_with_no_hole_and_no_double,
    a_cursor_resumes_exactly_wherever_it_was_taken,
    every_event_has_its_number_whether_it_is_past_live_or_deferred,
    a_subscriber_that_falls_behind_catches_up_and_holds_nobody_back,
);

fn the_past_joins_the_live_stream_with_no_hole_and_no_double(setup: &Setup) {
    let rig = setup.start(&[]);
    let mut next = 0;
    // Publishers that follow one another land on different cores.
    for _ in 0..5 {
        let mut publisher = rig.publisher(0);
        publisher.next = next;
        publisher.publish(2_000);
        next = publisher.next;
    }
    let mut publisher = rig.publisher(0);
    publisher.next = next;
    let flow = publisher.flow();
    let mut client = subscribed(rig.client_with(|it| it.since = Since::Start), "digit <> 3");
    let mut expected = (0..).filter(|n| n % 10 != 3);
    let (mut is_level, mut live) = (false, 0);
    while live < 2_000 {
        match client.recv_timeout(PATIENCE).unwrap().unwrap() {
            Message::Event(delivery) => assert_eq!(Some(number(delivery.event(), "n")), expected.next()),
            Message::Level => is_level = true,
            other => panic!("{other:?}"),
        }
        live += usize::from(is_level);
    }
    flow.stop();
}

fn a_cursor_resumes_exactly_wherever_it_was_taken(setup: &Setup) {
    let (rig, mut rng) = (setup.start(&[]), StdRng::seed_from_u64(1));
    let mut client = subscribed(rig.client_with(|it| it.positions = true), "");
    let flows = [0, 1, 2].map(|source| rig.publisher(source).flow());
    let mut next = [0; 3];
    for _ in 0..20 {
        for _ in 0..rng.random_range(0..400) {
            match client.recv_timeout(PATIENCE).unwrap().unwrap() {
                Message::Event(delivery) => {
                    let next = &mut next[number(delivery.event(), "source") as usize];
                    assert_eq!(number(delivery.event(), "n"), std::mem::replace(next, *next + 1));
                }
                other => assert!(matches!(other, Message::Level | Message::Active(_)), "{other:?}"),
            }
        }
        let since = resumed(&client);
        client = subscribed(rig.client_with(|it| it.since = since), "");
    }
    let published = flows.map(|flow| flow.stop().next);
    let rest = read(rig.client_with(past(resumed(&client))), "");
    assert_eq!(next.iter().sum::<u64>() + rest.ticks.len() as u64, published.iter().sum::<u64>());
}

fn every_event_has_its_number_whether_it_is_past_live_or_deferred(setup: &Setup) {
    let rig = setup.start(&["--set", "share.residual_work=0"]);
    let mut publisher = rig.publisher(0);
    for (since, filter) in [
        (Since::Now, "digit IN (1, 2, 7)"),
        (Since::Now, "1 IN (digit, digit - 1, digit - 6)"),
        (Since::Start, "1 IN (digit, digit - 1, digit - 6)"),
    ] {
        let first = if since == Since::Now { publisher.next } else { 0 };
        let mut client = subscribed(rig.client_with(|it| (it.positions, it.since) = (true, since)), filter);
        publisher.publish(1_000);
        for n in (first..publisher.next).filter(|n| [1, 2, 7].contains(&(n % 10))) {
            let Some(Message::Event(delivery)) = client.recv_timeout(PATIENCE).unwrap() else {
                panic!("no {n}")
            };
            assert_eq!((number(delivery.event(), "n"), delivery.position().unwrap().number()), (n, n + 1));
        }
    }
    assert!(rig.router.stat("events_deferred") > 0);
}

fn a_subscriber_that_falls_behind_catches_up_and_holds_nobody_back(setup: &Setup) {
    let rig = setup.start(&["--set", "queue.bytes=65536"]);
    let mut client = subscribed(rig.client_with(|it| it.on_slow = OnSlow::CatchUp), "digit < 8");
    let mut publisher = rig.publisher(0).padded(1_000);
    for _ in 0..2 {
        let first = publisher.next;
        (0..150).for_each(|_| publisher.publish(100));
        Received::take(&mut client, 12_000).assert_is((first..publisher.next).filter(|n| n % 10 < 8));
    }
    assert!(rig.router.stat("events_replayed") > 0 && rig.router.stat("events_dropped") == 0);
}

fn publisher(router: &Router) -> Publisher {
    Publisher::new(router.client(), 0)
}

#[test]
fn an_update_while_catching_up_is_atomic() {
    let router = Router::start(&[]);
    publisher(&router).padded(500).publish(60_000);
    let mut client = router.client_with(past(Since::Start));
    let id = client.subscribe("tick", "digit < 6", Params::new()).unwrap();
    let before = Received::take(&mut client, 10).ticks;
    client.update(id, "digit > 3", Params::new()).unwrap();
    let after = Received::take(&mut client, usize::MAX).ticks;
    assert!(after.iter().all(|n| n % 10 > 3) && after.is_sorted_by(|a, b| a < b) && after.contains(&59_999));
    let in_both = |n: &u64| (4..6).contains(&(n % 10));
    assert!(before.into_iter().chain(after).filter(in_both).eq((0..60_000).filter(in_both)));
}

#[test]
fn a_range_of_times_is_read_and_a_cursor_goes_on_from_its_end() {
    let router = Router::start(&[]);
    let mut publisher = publisher(&router);
    (0..3).for_each(|_| publisher.publish(10));
    let mut all = subscribed(router.client_with(past(Since::Start)), "digit = 0");
    let times = [(); 3].map(|()| match all.recv().unwrap() {
        Message::Event(delivery) => delivery.position().unwrap().time(),
        other => panic!("{other:?}"),
    });
    let client =
        router.client_with(|it| (it.since, it.until) = (Since::Time(times[1]), Until::Time(times[2])));
    let mut client = subscribed(client, "");
    Received::take(&mut client, usize::MAX).assert_is(10..20);
    read(router.client_with(past(resumed(&client))), "").assert_is(20..30);

    let before_it_started = read(router.client_with(past(Since::Ago(Duration::from_secs(3_600)))), "");
    before_it_started.assert_ticks(0..30);
    assert!(matches!(&before_it_started.gaps[..], [(0, gap)] if gap.reason == GapReason::History));
    let soon = Until::Time(SystemTime::now() + Duration::from_millis(200));
    read(router.client_with(|it| it.until = soon), "").assert_is([]);
}

#[test]
fn a_flood_costs_its_own_past_and_not_a_quiet_type_s() {
    let router = Router::start(&["--set", "history.bytes=1000000"]);
    let alarm = Schema::new("alarm", vec![Field::required("n", FieldType::U64)]).unwrap();
    let (mut quiet, mut builder) = (router.client(), EventBuilder::new(alarm.clone()));
    let publication = quiet.advertise(alarm).unwrap();
    let since = resumed(&subscribed(router.client_with(|it| it.positions = true), ""));
    quiet.publish(&publication, builder.put("n", 7).unwrap().finish().unwrap()).unwrap();
    quiet.sync().unwrap();
    publisher(&router).padded(1_000).publish(5_000);
    assert!(router.stat("history_bytes") <= 1_000_000);

    let mut alarms = router.client_with(past(since.clone()));
    alarms.subscribe("alarm", "", Params::new()).unwrap();
    Received::take(&mut alarms, usize::MAX).assert_is([7]);
    let (from_cursor, from_start) =
        (read(router.client_with(past(since)), ""), read(router.client_with(past(Since::Start)), ""));
    assert!(matches!(&from_cursor.gaps[..], [(0, gap)] if gap.type_name.as_deref() == Some("tick")));
    assert!((4_000..4_500).contains(&from_start.ticks[0]));
    from_start.assert_is(from_start.ticks[0]..5_000);
    from_cursor.assert_ticks(from_start.ticks[0]..5_000);
}

#[test]
fn a_cursor_moves_past_what_does_not_match_so_that_losing_that_is_no_gap() {
    let router = Router::start(&["--set", "history.bytes=100000"]);
    let mut publisher = publisher(&router).padded(1_000);
    let mut client = subscribed(router.client_with(|it| it.positions = true), "n >= 2000");
    let first = client.cursor().cloned();
    publisher.publish(2_000);
    eventually("the cursor has covered them", || {
        assert!(client.recv_timeout(Duration::ZERO).unwrap().is_none());
        let has_moved = client.cursor() != first.as_ref();
        (has_moved && read(router.client_with(past(resumed(&client))), "n >= 2000").gaps.is_empty())
            .then_some(())
    });
}

#[test]
fn what_is_too_old_or_was_never_kept_is_a_gap() {
    for setting in ["history.bytes=0", "history.seconds=1"] {
        let router = Router::start(&["--set", setting]);
        let since = resumed(&subscribed(router.client_with(|it| it.positions = true), ""));
        publisher(&router).publish(10);
        eventually("history is empty", || (router.stat("history_bytes") == 0).then_some(()));
        let received = read(router.client_with(past(since)), "");
        assert!(received.ticks.is_empty() && received.gaps[0].1.reason == GapReason::History, "{setting}");
        read(router.client_with(past(Since::Start)), "").assert_is([]);
    }
}

#[test]
fn a_cursor_from_before_a_restart_is_a_gap_and_then_all_that_came_since() {
    let since = resumed(&subscribed(Router::start(&[]).client_with(|it| it.positions = true), ""));
    let router = Router::start(&[]);
    publisher(&router).publish(3);
    let received = read(router.client_with(past(since)), "");
    received.assert_ticks(0..3);
    assert!(matches!(&received.gaps[..], [(0, gap)] if gap.reason == GapReason::Restart));
}

#[test]
fn a_publisher_s_gap_is_in_its_place_in_history() {
    let router = Router::start(&[]);
    let mut publisher = publisher(&router);
    publisher.send(2);
    publisher.client.announce_gap(&publisher.publication, Some(5)).unwrap();
    publisher.publish(2);
    let received = read(router.client_with(past(Since::Start)), "");
    received.assert_ticks(0..4);
    assert!(matches!(&received.gaps[..], [(2, gap)] if gap.count == Some(5)));
}

#[test]
fn events_of_another_router_have_its_positions_and_a_resume_fetches_them() {
    let origin = Router::start(&["--name", "far"]);
    let router = Router::start(&["--peer", &origin.address]);
    await_links(&router, 1, 0);
    let mut publisher = publisher(&origin);
    let mut client = subscribed(router.client_with(|it| it.positions = true), "");
    publisher.publish(1);
    let position = eventually("the event has come", || match client.recv().unwrap() {
        Message::Event(delivery) => Some(delivery.position().map(|it| (it.origin().to_owned(), it.number()))),
        _ => None,
    });
    assert_eq!(position, Some(("far".to_owned(), 1)));
    publisher.publish(3);
    read(router.client_with(past(resumed(&client))), "").assert_is(1..4);
}

#[test]
fn a_reader_with_costly_filters_is_exact() {
    let router = Router::start(&[]);
    publisher(&router).publish(60);
    let mut client = router.client_with(past(Since::Start));
    for k in 0..5_000 {
        client.begin_subscribe("tick", &format!("{} IN (n * 7, n * 11)", k * 14), Params::new()).unwrap();
    }
    client.settle().unwrap();
    Received::take(&mut client, usize::MAX).assert_is((0..60).step_by(2));
}

#[test]
fn conflation_and_positions_exclude_each_other_and_resuming_is_then_left_out() {
    let (router, mut options) = (Router::start(&[]), tamis_client::Options::default());
    (options.on_slow, options.resume) = (OnSlow::Conflate("digit".to_owned()), true);
    assert!(
        subscribed(tamis_client::Client::connect_with(&router.address, &options).unwrap(), "")
            .cursor()
            .is_none()
    );
    options.positions = true;
    let refused = tamis_client::Client::connect_with(&router.address, &options).err().unwrap();
    assert_eq!(refused.code(), Some(Code::Conflict));
}
