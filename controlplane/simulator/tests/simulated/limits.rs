//! What takes time in the simulator: bytes on a link, control work, and a core's turn.

use std::time::Duration;

use tamis_controlplane::tuning::Tuning;
use tamis_simulator::{Host, Path};

use crate::scene::{Got, LINK, Scene, point};

#[test]
fn a_link_carries_no_more_than_its_rate_and_queues_the_rest() {
    const RATE: u64 = 100_000;
    const EVENTS: i64 = 10_000;
    let link = Path { bytes_per_second: Some(RATE), window_bytes: 16 << 10, ..LINK };
    let mut scene = Scene::starting_on(0, &[Host::IDEAL; 2], link, Tuning::default());
    let (publisher, subscriber) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.subscribe(subscriber, "");
    scene.settle();
    scene.heard(subscriber);

    let received = |scene: &mut Scene| scene.total(1, |link| link.bytes_in as usize) as u64;
    let before = received(&mut scene);
    (0..EVENTS).for_each(|x| scene.publish(publisher, x));
    scene.pass(1_010);
    let in_a_second = received(&mut scene) - before;
    assert!((RATE - 2_000..=RATE).contains(&in_a_second), "{in_a_second}");
    scene.pass(5_000);
    assert_eq!(scene.heard(subscriber), [Got::Event; EVENTS as usize]);
}

#[test]
fn control_work_takes_its_cost_and_events_do_not_wait_for_it() {
    let host = Host { work_cost: Duration::from_millis(10), ..Host::IDEAL };
    let mut scene = Scene::starting_on(0, &[host], LINK, Tuning::default());
    let (publisher, subscriber, busy) = (scene.publisher(0, point(&[])), scene.client(0), scene.client(0));
    scene.subscribe(subscriber, "");
    scene.settle();
    scene.heard(subscriber);

    (0..50).for_each(|x| _ = scene.subscribe(busy, &format!("x = {x} AND y = 1")));
    scene.pass(100);
    scene.publish(publisher, 1);
    scene.pass(399);
    assert_eq!([subscriber, busy].map(|client| scene.heard(client)), [vec![Got::Event], vec![]]);
    scene.pass(2);
    assert_eq!(scene.heard(busy), [Got::Done; 50]);
}

#[test]
fn no_event_of_the_old_filter_follows_the_answer_however_the_cores_lag() {
    let host = Host { cores: 3, core_lag: Duration::from_millis(20), ..Host::IDEAL };
    let mut in_flight = 0;
    for seed in 0..40 {
        let mut scene = Scene::starting_on(seed, &[host], LINK, Tuning::default());
        let (publisher, subscriber) = (scene.publisher(0, point(&[])), scene.client(0));
        let id = scene.subscribe(subscriber, "x = 1");
        scene.settle();
        scene.heard(subscriber);
        let cores: Vec<_> = scene.world.control(0).view().connections(0).map(|view| view.core).collect();
        assert_eq!(cores, [0, 1]);

        scene.update(subscriber, id, "x = 2");
        for _ in 0..200 {
            scene.publish(publisher, 1);
            scene.pass(1);
        }
        let heard = scene.heard(subscriber);
        assert_eq!(heard.last(), Some(&Got::Done), "seed {seed}: {heard:?}");
        in_flight += heard.len() - 1;
    }
    assert!(in_flight > 0);
}
