//! What routers send each other, and what they do not.

use tamis_controlplane::tuning::Tuning;
use tamis_simulator::{ClientId, Host};
use tamis_wire::message::SubscriptionId;
use tamis_wire::{Field, FieldType, Schema};

use crate::scene::{Got, LINK, Scene, point};

#[test]
fn interest_flows_only_toward_publishers_and_only_while_they_publish() {
    let mut scene = Scene::chain(3, Tuning::default());
    let (publisher, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.subscribe(subscriber, "x > 0");
    let boxes = |scene: &mut Scene| [0, 1, 2].map(|router| scene.total(router, |link| link.summary_boxes_in));
    scene.settle();
    assert_eq!(boxes(&mut scene), [1, 0, 0]);
    scene.world.hang_up(publisher);
    scene.settle();
    assert_eq!(boxes(&mut scene), [0, 0, 0]);
}

#[test]
fn a_change_that_leaves_the_summary_as_it_is_sends_nothing() {
    let mut scene = Scene::chain(3, Tuning::default());
    let (_, subscriber) = (scene.publisher(0, point(&[])), scene.client(2));
    scene.settle();
    scene.subscribe(subscriber, "x BETWEEN 0 AND 100");
    assert!(scene.settle().control_messages > 0);
    let covered = scene.subscribe(subscriber, "x BETWEEN 10 AND 20");
    assert_eq!(scene.settle().control_messages, 0);
    scene.update(subscriber, covered, "x BETWEEN 30 AND 40 AND y = 1");
    assert_eq!(scene.settle().control_messages, 0);
    assert_eq!(scene.heard(subscriber), [Got::Done; 3]);
}

#[test]
fn one_more_member_costs_the_same_however_long_the_list() {
    let cost = |members: i64| {
        let mut scene = Scene::chain(2, Tuning::default());
        let list = |members: i64| {
            let members: Vec<_> = (0..members).map(|nth| (2 * nth).to_string()).collect();
            format!("y > 5 AND x IN ({})", members.join(","))
        };
        let (_, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
        scene.settle();
        let id = scene.subscribe(subscriber, &list(members));
        scene.settle();
        scene.update(subscriber, id, &list(members + 1));
        scene.settle().control_bytes
    };
    assert_eq!(cost(10), cost(5_000));
}

#[test]
fn changes_that_arrive_together_travel_together() {
    let mut scene = Scene::chain(2, Tuning::default());
    let (_, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.settle();
    (0..50).for_each(|x| _ = scene.subscribe(subscriber, &format!("x = {x} AND y = {x}")));
    // The changes, a probe and its echo.
    assert_eq!(scene.settle().control_messages, 3);
}

const BOXES: usize = 12_000;

/// Two routers, of which the second has a table of about a megabyte that the first has yet to ask for.
fn large_table(narrow_delay_ms: u64) -> (Scene, ClientId) {
    let mut scene = Scene::chain(2, Tuning { summary_budget: 1 << 20, narrow_delay_ms, ..Tuning::default() });
    scene.world.control(1).operate(|it| it.declare(point(&[]))).unwrap();
    let subscriber = scene.client(1);
    for x in (0..BOXES).map(|nth| 10 * nth) {
        scene.subscribe(subscriber, &format!("x BETWEEN {x} AND {} AND y BETWEEN -{x} AND {x}", x + 5));
    }
    scene.settle();
    (scene, subscriber)
}

#[test]
fn a_large_table_crosses_a_window_at_a_time() {
    let (mut scene, _) = large_table(100);
    let publisher = scene.publisher(0, point(&[]));
    let round_trips: Vec<_> = (0..20).map(|_| scene.pass(20).control_bytes).collect();
    assert!(round_trips.iter().sum::<u64>() > 600 << 10, "{round_trips:?}");
    assert!(round_trips.iter().all(|&bytes| bytes < 300 << 10), "{round_trips:?}");
    assert_eq!(scene.heard(publisher), [Got::Done]);
    assert_eq!(scene.total(0, |link| link.summary_boxes_in), BOXES);
}

#[test]
fn a_large_narrowing_waits_for_one_delay_only() {
    let (mut scene, subscriber) = large_table(10_000);
    scene.publisher(0, point(&[]));
    // The exact summary takes the place of a coarse one, which is a narrowing too.
    scene.pass(12_000);
    for nth in 0..BOXES as u64 {
        let (id, x) = (SubscriptionId(nth + 1), 10 * nth);
        scene.update(
            subscriber,
            id,
            &format!("x BETWEEN {} AND {} AND y BETWEEN -{x} AND {x}", x + 1, x + 4),
        );
    }
    assert!(scene.pass(9_000).control_bytes < 100);
    assert!(scene.settle().control_bytes > 200 << 10);
    assert_eq!(scene.pass(30_000).control_messages, 0);
}

#[test]
fn a_type_that_comes_into_conflict_stops_with_a_notice() {
    let mut scene = Scene::chain(2, Tuning::default());
    let (publisher, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.settle();
    scene.subscribe(subscriber, "");
    scene.settle();
    scene.publish(publisher, 1);
    scene.settle();
    assert_eq!(scene.heard(subscriber), [Got::Done, Got::Event]);

    scene.world.control(0).operate(|it| it.declare(point(&["west"]))).unwrap();
    scene.world.control(1).operate(|it| it.declare(point(&["east"]))).unwrap();
    scene.settle();
    scene.publish(publisher, 2);
    assert_eq!(scene.settle().events, 0);
    assert_eq!(scene.heard(subscriber), [Got::Gap]);
    assert_eq!([0, 1].map(|router| scene.total(router, |link| link.conflicts.len())), [1, 1]);
}

#[test]
fn a_revised_type_is_withheld_from_a_router_of_release_1_with_a_gap_on_either_side() {
    let hosts = [Host::IDEAL, Host { is_release_1: true, ..Host::IDEAL }];
    let mut scene = Scene::starting_on(0, &hosts, LINK, Tuning::default());
    let (publishers, subscribers) =
        ([0, 1].map(|it| scene.publisher(it, point(&[]))), [0, 1].map(|it| scene.client(it)));
    scene.settle();
    subscribers.iter().for_each(|&client| _ = scene.subscribe(client, ""));
    scene.settle();
    subscribers.iter().for_each(|&client| assert_eq!(scene.heard(client), [Got::Done]));

    let wanted =
        Schema::new("point", ["x", "z"].map(|name| Field::required(name, FieldType::F64)).into()).unwrap();
    scene.world.control(0).operate(|it| it.replace_type(&wanted, &[], false)).unwrap();
    scene.settle();
    publishers.iter().for_each(|&client| scene.publish(client, 1));
    assert_eq!(scene.settle().events, 0);
    subscribers.iter().for_each(|&client| assert_eq!(scene.heard(client), [Got::Gap, Got::Event]));
    let late = scene.client(1);
    scene.subscribe(late, "x > 5");
    scene.pass(12_000);
    assert!(scene.heard(late).contains(&Got::Gap));
}
