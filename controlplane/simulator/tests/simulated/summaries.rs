//! A summary costs no more than it saves.

use tamis_controlplane::tuning::Tuning;
use tamis_simulator::ClientId;

use crate::scene::{Got, Scene, point};

/// Two routers, with a publisher at the first and a subscriber at the second.
fn pair() -> (Scene, ClientId, ClientId) {
    let mut scene = Scene::chain(2, Tuning::default());
    let (publisher, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.settle();
    (scene, publisher, subscriber)
}

fn band(low: i64) -> String {
    format!("x BETWEEN {low} AND {}", low + 100)
}

/// Whether an event with this value crosses the link.
fn crosses(scene: &mut Scene, publisher: ClientId, x: i64) -> bool {
    scene.publish(publisher, x);
    scene.pass(50).events == 1
}

#[test]
fn most_moves_of_a_box_that_keeps_moving_send_nothing_and_it_is_exact_once_it_rests() {
    let (mut scene, publisher, subscriber) = pair();
    let id = scene.subscribe(subscriber, &band(0));
    scene.settle();
    let moves = (1..=60).filter(|step| {
        scene.update(subscriber, id, &band(10 * step));
        scene.pass(100).control_messages > 0
    });
    assert!(moves.count() <= 25);
    assert_eq!(scene.heard(subscriber), [Got::Done; 61]);
    assert!(crosses(&mut scene, publisher, 590));
    scene.pass(6_000);
    assert_eq!([599, 600, 700, 701].map(|x| crosses(&mut scene, publisher, x)), [false, true, true, false]);
    assert_eq!(scene.heard(subscriber), [Got::Event; 2]);
}

#[test]
fn slack_that_lets_many_unwanted_events_through_is_taken_back() {
    let (mut scene, publisher, subscriber) = pair();
    let id = scene.subscribe(subscriber, &band(0));
    let mut unwanted = 0;
    for step in 1..=40 {
        scene.update(subscriber, id, &band(10 * step));
        scene.pass(250);
        (0..500).for_each(|_| scene.publish(publisher, 10 * step - 1));
        unwanted += scene.pass(100).events;
    }
    assert!((1..5_000).contains(&unwanted), "{unwanted} of 20,000");
}

#[test]
fn a_large_summary_waits_until_unwanted_events_have_paid_for_it() {
    const SUBSCRIPTIONS: i64 = 34_000;
    let mut scene = Scene::chain(2, Tuning::default());
    let subscriber = scene.client(1);
    (0..SUBSCRIPTIONS).for_each(|x| _ = scene.subscribe(subscriber, &format!("x = {x}")));
    scene.publisher(1, point(&[]));
    scene.settle();
    let publisher = scene.publisher(0, point(&[]));
    assert!(scene.settle().control_bytes < 1_000);
    assert_eq!(scene.heard(publisher), [Got::Done]);
    assert!(crosses(&mut scene, publisher, -1));

    (0..SUBSCRIPTIONS).for_each(|_| scene.publish(publisher, -1));
    scene.settle();
    assert_eq!([-1, 0, SUBSCRIPTIONS - 1].map(|x| crosses(&mut scene, publisher, x)), [false, true, true]);
}
