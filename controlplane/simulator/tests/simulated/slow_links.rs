//! Streams share a link that is too slow for all of them.

use tamis_controlplane::tuning::Tuning;
use tamis_simulator::{ClientId, Host, Path};

use crate::scene::{Got, LINK, Scene, point};

/// About 10,000 events a second.
const SLOW: Path = Path { bytes_per_second: Some(260_000), ..LINK };
const FLOOD: i64 = 1;

/// Two routers, a publisher at the first, and a subscriber to its flood at the second.
fn pair() -> (Scene, ClientId, ClientId) {
    let tuning = Tuning { queue_bytes: 128 << 10, repair_hold_ms: 1_000, ..Tuning::default() };
    let mut scene = Scene::starting_on(0, &[Host::IDEAL; 2], SLOW, tuning);
    let (flooder, drain) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.subscribe(drain, &format!("x = {FLOOD}"));
    scene.settle();
    scene.heard(drain);
    (scene, flooder, drain)
}

#[test]
fn a_burst_that_overflows_a_links_queue_comes_whole_from_history() {
    let (mut scene, flooder, drain) = pair();
    for _ in 0..20 {
        (0..1_000).for_each(|_| scene.publish(flooder, FLOOD));
        scene.pass(1);
    }
    scene.pass(4_000);
    assert_eq!(scene.heard(drain), [Got::Event; 20_000]);
    assert!(scene.total(0, |link| link.events_repaired as usize) > 5_000);
}

#[test]
fn a_lasting_flood_skips_ahead_and_delays_neither_alarms_nor_acknowledgements() {
    let (mut scene, flooder, drain) = pair();
    let (alarmist, watcher) = (scene.publisher(0, point(&[])), scene.client(1));
    scene.settle();
    let flood_for_250_ms = |scene: &mut Scene| {
        for _ in 0..25 {
            (0..300).for_each(|_| scene.publish(flooder, FLOOD));
            scene.pass(10);
        }
    };
    flood_for_250_ms(&mut scene);
    for alarm in 100..110 {
        scene.subscribe(watcher, &format!("x = {alarm}"));
        flood_for_250_ms(&mut scene);
        assert!(scene.heard(watcher).contains(&Got::Done));
        scene.publish(alarmist, alarm);
        flood_for_250_ms(&mut scene);
        assert_eq!(scene.heard(watcher).iter().filter(|&&got| got == Got::Event).count(), 1);
    }
    assert!(scene.heard(drain).contains(&Got::Gap));
}
