//! A link never drops because a router is busy.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_controlplane::tuning::Tuning;
use tamis_simulator::Host;

use crate::scene::{Got, LINK, Scene, point};

const ROUTERS: usize = 3;

/// The numbers of each router's links. One that drops comes back under another.
fn links(scene: &mut Scene) -> Vec<Option<u64>> {
    let views = (0..ROUTERS).flat_map(|router| scene.world.control(router).view().links());
    views.map(|link| link.connection).collect()
}

#[test]
fn links_stay_up_while_single_steps_of_a_control_thread_outlast_their_time_out() {
    let tuning = Tuning { heartbeat_ms: 50, link_timeout_ms: 300, ack_ms: 600_000, ..Tuning::default() };
    let mut stalls = 0;
    for seed in 0..60 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let hosts = [(); ROUTERS].map(|()| Host {
            cores: random.random_range(1..=3),
            core_lag: Duration::from_millis(random.random_range(0..20)),
            control_lag: Duration::from_millis(random.random_range(0..5)),
            work_cost: Duration::from_millis(random.random_range(1..20)),
            ..Host::IDEAL
        });
        let mut scene = Scene::starting_on(seed, &hosts, LINK, tuning);
        let (publisher, bystander) = (scene.publisher(0, point(&[])), scene.client(ROUTERS - 1));
        scene.subscribe(bystander, "y = 0");
        scene.pass(10_000);
        scene.heard(bystander);
        let before = links(&mut scene);
        assert!(before.len() == 2 * (ROUTERS - 1) && before.iter().all(Option::is_some), "seed {seed}");

        for x in 0..10 {
            let router = random.random_range(0..ROUTERS);
            let (busy, spaces) = (scene.client(router), random.random_range(0..20_000));
            scene.subscribe(busy, &format!("x = {x} AND {} y = 1", " ".repeat(spaces)));
            stalls +=
                usize::from(hosts[router].work_cost * (spaces / 256) as u32 > Duration::from_millis(300));
            scene.publish(publisher, x);
            scene.pass(random.random_range(0..1_000));
        }
        scene.pass(5_000);
        assert_eq!(links(&mut scene), before, "seed {seed}");
        assert_eq!(scene.heard(bystander), [Got::Event; 10], "seed {seed}");
    }
    assert!(stalls > 200, "{stalls}");
}
