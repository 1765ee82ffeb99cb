//! Named sources: each number once, in order, whichever copy has it.

use tamis_client::{
    Client, Code, Error, Field, FieldType, GapReason, Message, Options, Params, Schema, Since,
};
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::ticks::{Publisher, Setup};

use crate::{Received, past, read, subscribed};

tamis_kit::in_every_setup!(two_copies_with_holes_give_one_whole_stream);

fn named(name: &str) -> impl FnOnce(&mut Options) {
    |options| options.source = Some(name.to_owned())
}

/// Adds a tick for each number, with that as its `n`.
fn send(copy: &mut Publisher, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        copy.next = number;
        copy.client.set_number(number).unwrap();
        copy.send(1);
    }
}

fn two_copies_with_holes_give_one_whole_stream(setup: &Setup) {
    let rig = setup.start(&["--set", "source.wait_ms=60000"]);
    let mut live = subscribed(rig.client(), "");
    let mut copies = [0, 1].map(|nth| Publisher::new(rig.client_with(named("feed@monday")), nth));
    for hundred in 0..20 {
        for (copy, hole) in copies.iter_mut().zip([3, 8]) {
            send(copy, (100 * hundred..100 * hundred + 100).filter(|n| n % 10 != hole));
            copy.client.sync().unwrap();
        }
    }
    Received::take(&mut live, 2_000).assert_is(0..2_000);
    read(rig.client_with(past(Since::Start)), "").assert_is(0..2_000);
    copies.iter_mut().for_each(|copy| copy.client.sync().unwrap());
    assert_eq!(copies.map(|copy| copy.client.repeats()).iter().sum::<u64>(), 1_600);
}

#[test]
fn a_number_that_no_copy_has_is_a_gap_unless_it_was_declared_empty() {
    for copies in [1, 2] {
        let router = Router::start(&[]);
        let mut live = subscribed(router.client(), "");
        let mut all =
            Vec::from_iter((0..copies).map(|nth| Publisher::new(router.client_with(named("a@1")), nth)));
        send(&mut all[0], [1, 2, 6]);
        all[0].client.skip_to_number(20).unwrap();
        send(&mut all[0], [20]);
        all[0].client.sync().unwrap();
        for received in [Received::take(&mut live, 4), read(router.client_with(past(Since::Start)), "")] {
            received.assert_ticks([1, 2, 6, 20]);
            assert!(
                matches!(&received.gaps[..], [(2, gap)] if (gap.reason, gap.count) == (GapReason::Source, Some(3)))
            );
        }
    }
}

#[test]
fn a_hole_between_two_connections_has_its_size_for_every_advertised_type() {
    let router = Router::start(&[]);
    let rare = Schema::new("rare", vec![Field::required("n", FieldType::U32)]).unwrap();
    let mut watcher = router.client();
    watcher.declare(rare.clone()).unwrap();
    watcher.subscribe("rare", "", Params::new()).unwrap();
    for numbers in [[1, 2], [10, 11]] {
        let mut copy = Publisher::new(router.client_with(named("a@1")), 0);
        copy.client.advertise(rare.clone()).unwrap();
        send(&mut copy, numbers);
        copy.client.sync().unwrap();
    }
    let Some(Message::Gap(gap)) = watcher.recv_timeout(PATIENCE).unwrap() else { panic!("no gap came") };
    assert_eq!((gap.reason, gap.count), (GapReason::Source, Some(7)));
}

#[test]
fn empty_numbers_after_a_far_one_cannot_silence_a_source() {
    let router = Router::start(&[]);
    let mut copy = Publisher::new(router.client_with(named("a@1")), 0);
    send(&mut copy, [1]);
    copy.client.set_number(1 << 40).unwrap();
    copy.client.skip_to_number((1 << 40) + 1).unwrap();
    send(&mut copy, [2]);
    copy.client.sync().unwrap();
    read(router.client_with(past(Since::Start)), "").assert_is(1..3);
}

#[test]
fn one_far_number_cannot_silence_a_source_and_a_real_leap_is_followed() {
    let router = Router::start(&[]);
    let mut copy = Publisher::new(router.client_with(named("a@1")), 0);
    for numbers in [[1, 1 << 40, 2], [3, 1 << 30, (1 << 30) + 1]] {
        send(&mut copy, numbers);
        let rejected = copy.client.sync();
        assert!(
            matches!(rejected, Err(Error::Rejected { refusal, .. }) if refusal.message.contains("far ahead"))
        );
    }
    read(router.client_with(past(Since::Start)), "").assert_ticks([1, 2, 3, (1 << 30) + 1]);
}

#[test]
fn sources_are_listed_limited_and_forgotten() {
    let router =
        Router::start(&["--name", "r", "--set", "limit.sources=2", "--set", "timeout.source_ms=1000"]);
    let mut kept = Publisher::new(router.client_with(named("kept@1")), 0);
    kept.publish(5);
    let other = router.client_with(named("other"));
    let mut options = Options::default();
    named("third")(&mut options);
    let refused = Client::connect_with(&router.address, &options).err().unwrap();
    assert!(
        refused.code() == Some(Code::Limit) && refused.to_string().contains("`limit.sources`"),
        "{refused}"
    );
    drop(other);
    eventually("the other is forgotten", || Client::connect_with(&router.address, &options).ok());

    let listed = &router.get("/v1/streams")["items"][0];
    let facts =
        ["stream", "source", "origin", "oldest", "newest", "connected"].map(|key| listed[key].to_string());
    assert_eq!(facts, [r#""kept@1""#, r#""kept""#, r#""r""#, "1", "5", "true"]);
    let metrics = String::from_utf8(router.ctl(&["metrics"]).stdout).unwrap();
    assert!(metrics.contains("tamis_source_publishers{source=\"kept\"} 1"));
    assert!(metrics.contains("tamis_source_silent_seconds{source=\"kept\"} "));
}

#[test]
fn publishers_that_follow_one_another_share_a_stream() {
    let router = Router::start(&[]);
    for _ in 0..5 {
        Publisher::new(router.client(), 0).publish(2);
        eventually("it has left", || (router.stat("connections") == 0).then_some(()));
    }
    let streams = router.get("/v1/streams")["items"].clone();
    assert_eq!((streams.as_array().unwrap().len(), &streams[0]["newest"]), (1, &10.into()));
    let many = Vec::from_iter(
        (0..70).map(|nth| Publisher::new(router.client(), nth)).map(|mut it| (it.publish(1), it)),
    );
    assert_eq!((many.len(), router.get("/v1/streams")["items"].as_array().unwrap().len()), (70, 64));
}
