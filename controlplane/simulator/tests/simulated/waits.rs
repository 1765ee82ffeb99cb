//! When acknowledgements come.

use tamis_controlplane::tuning::Tuning;

use crate::scene::{Got, Scene, point};

#[test]
fn a_publisher_that_waited_for_the_tree_causes_no_gap() {
    // The seed decides which router is the root.
    for seed in 0..12 {
        let mut scene = Scene::starting(seed, 3, Tuning::default());
        let (publisher, subscriber) = (scene.publisher(1, point(&[])), scene.client(2));
        scene.subscribe(subscriber, "");
        scene.settle();
        assert_eq!(scene.heard(publisher), [Got::Done]);
        scene.publish(publisher, 1);
        scene.settle();
        assert_eq!(scene.heard(subscriber), [Got::Waiting, Got::Active, Got::Event], "seed {seed}");
    }
}

#[test]
fn a_waiting_subscription_is_called_active_only_once_it_is_in_force() {
    let mut scene = Scene::chain(2, Tuning { ack_ms: 100, link_timeout_ms: 60_000, ..Tuning::default() });
    let subscriber = scene.client(1);
    scene.subscribe(subscriber, "");
    scene.settle();
    scene.world.set_silent(1, 0, true);
    let publisher = scene.publisher(0, point(&[]));
    scene.settle();
    assert_eq!([publisher, subscriber].map(|client| scene.heard(client)), [[Got::Refused], [Got::Waiting]]);

    scene.world.set_silent(1, 0, false);
    scene.settle();
    assert_eq!(scene.heard(subscriber), [Got::Active]);
}

#[test]
fn an_acknowledgement_takes_one_round_trip_to_the_farthest_publisher() {
    let mut scene = Scene::chain(6, Tuning::default());
    let (_, subscriber) = (scene.publisher(2, point(&[])), scene.client(5));
    scene.settle();
    scene.subscribe(subscriber, "x = 1");
    scene.pass(59);
    assert_eq!(scene.heard(subscriber), []);
    scene.pass(2);
    assert_eq!(scene.heard(subscriber), [Got::Done]);
}
