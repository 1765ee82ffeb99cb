//! A trial's routers: how they are tuned and wired, and what befalls them.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use tamis_controlplane::admin::LinkState;
use tamis_controlplane::tuning::Tuning;

use super::plan::{Plan, Random, ms, outage, pick};
use crate::{Host, Path, World};

pub struct Wiring {
    plan: Plan,
    random: Random,
    routers: Vec<Setup>,
    repairs: Vec<(Duration, Repair)>,
    deaths: Vec<Death>,
}

/// A router has died, and so lost its history.
pub struct Death {
    pub router: usize,
    pub at: Duration,
    /// Whether any of its links was forwarding.
    pub was_linked: bool,
}

/// What a router starts with, and starts with again.
struct Setup {
    tuning: Tuning,
    host: Host,
    peers: Vec<(usize, Path)>,
}

#[derive(Clone, Copy)]
enum Repair {
    Restart(usize),
    Thaw(usize),
    Hear(usize, usize),
    Widen(usize, usize),
}

impl Wiring {
    /// A random tree, and then any further links: cycles, doubles, both ends dialling, and to oneself.
    pub fn start(plan: Plan, random: Random, world: &mut World) -> Self {
        let mut wiring = Self { plan, random, routers: vec![], repairs: vec![], deaths: vec![] };
        (0..plan.founders).for_each(|_| wiring.plan_leaf());
        for _ in 0..wiring.random.random_range(0..=plan.founders + 1) {
            let [from, to] = [(); 2].map(|()| wiring.random.random_range(0..plan.founders));
            let path = wiring.draw_path();
            wiring.routers[from].peers.push((to, path));
        }
        (0..plan.founders).for_each(|router| wiring.start_router(router, world));
        wiring
    }

    /// How many there are, running or not.
    pub fn routers(&self) -> usize {
        self.routers.len()
    }

    pub fn clock_error(&self, router: usize) -> Duration {
        self.routers[router].host.clock_error
    }

    pub fn deaths(&self) -> &[Death] {
        &self.deaths
    }

    /// The routers that dial nobody.
    pub fn lone(&self) -> Vec<usize> {
        (0..self.routers.len()).filter(|&router| self.routers[router].peers.is_empty()).collect()
    }

    pub fn join_leaf(&mut self, world: &mut World) {
        self.plan_leaf();
        self.start_router(self.routers.len() - 1, world);
    }

    /// One fault.
    pub fn strike(&mut self, world: &mut World) {
        let router = self.random.random_range(0..self.routers.len());
        let peer = self.routers[router].peers.choose(&mut self.random).map_or(router, |&(peer, _)| peer);
        match self.random.random_range(0..12) {
            0..2 if self.plan.has_slow_links => {
                let (from, to) = pick([(router, peer), (peer, router)], &mut self.random);
                world.set_rate(from, to, Some(if self.plan.has_slow_readers { 100_000 } else { 5_000 }));
                self.repair_later(Repair::Widen(from, to), world);
            }
            0..4 => world.reset(router, peer),
            4 => self.silence(router, peer, world),
            5 => self.silence(peer, router, world),
            6 => {
                self.silence(router, peer, world);
                self.silence(peer, router, world);
            }
            7 => self.partition(world),
            _ if !world.is_running(router) => {}
            8 | 9 => {
                self.restart_later(router, world);
                world.kill(router);
            }
            10 => {
                self.restart_later(router, world);
                world.cut_power(router);
            }
            _ => {
                world.set_frozen(router, true);
                self.repair_later(Repair::Thaw(router), world);
            }
        }
    }

    /// Ends the faults that were to last until `due`, or less.
    pub fn repair(&mut self, due: Duration, world: &mut World) {
        for (_, repair) in self.repairs.extract_if(.., |(at, _)| *at <= due).collect::<Vec<_>>() {
            match repair {
                Repair::Restart(router) => self.start_router(router, world),
                Repair::Thaw(router) => world.set_frozen(router, false),
                Repair::Hear(from, to) => world.set_silent(from, to, false),
                Repair::Widen(from, to) => world.set_rate(from, to, None),
            }
        }
    }

    fn restart_later(&mut self, router: usize, world: &mut World) {
        let was_linked =
            world.control(router).view().links().iter().any(|link| link.state == LinkState::Forwarding);
        self.deaths.push(Death { router, at: world.now(), was_linked });
        self.routers[router].host.is_release_1 = false;
        self.repair_later(Repair::Restart(router), world);
    }

    fn repair_later(&mut self, repair: Repair, world: &World) {
        self.repairs.push((world.now() + outage(&mut self.random), repair));
    }

    fn start_router(&self, router: usize, world: &mut World) {
        let Setup { tuning, host, peers } = &self.routers[router];
        world.start(router, *tuning, *host);
        for &(peer, path) in peers {
            world.add_peer(router, peer, path);
        }
    }

    fn silence(&mut self, from: usize, to: usize, world: &mut World) {
        if from != to {
            world.set_silent(from, to, true);
            self.repair_later(Repair::Hear(from, to), world);
        }
    }

    /// Each link across the divide comes back in its own time.
    fn partition(&mut self, world: &mut World) {
        let sides: Vec<bool> = self.routers.iter().map(|_| self.random.random()).collect();
        for from in 0..sides.len() {
            for to in (0..from).filter(|&to| sides[from] != sides[to]) {
                self.silence(from, to, world);
                self.silence(to, from, world);
                if self.random.random() {
                    world.reset(from, to);
                }
            }
        }
    }

    fn plan_leaf(&mut self) {
        let parent = (!self.routers.is_empty()).then(|| self.random.random_range(0..self.routers.len()));
        let peers = parent.map(|parent| (parent, self.draw_path())).into_iter().collect();
        let (plan, random) = (self.plan, &mut self.random);
        let heartbeat_ms = pick([50, 100, 500], random);
        let tuning = Tuning {
            summary_budget: if plan.is_exact { 4096 } else { pick([1, 2, 5, 4096], random) },
            narrow_delay_ms: pick([0, 10, 100], random),
            snapshot_changes: pick([1, 3, 256], random),
            heartbeat_ms,
            link_timeout_ms: 6 * heartbeat_ms.max(100),
            retry_ms: pick([100, 2_000], random),
            ack_ms: if plan.is_stormy() { pick([300, 5_000], random) } else { 5_000 },
            queue_bytes: 256 << 10,
            block_bytes: 64 << 10,
            block_stall_ms: pick([300, 5_000], random),
            residual_share: pick([0, 256], random),
            repair_hold_ms: plan.hold_ms,
            return_ms: pick([0, 200, 3_000], random),
            ..Tuning::default()
        };
        let host = Host {
            cores: pick([1, 1, 2, 3], random),
            core_lag: Duration::from_micros(pick([0, 100, 2_000], random)),
            control_lag: Duration::from_micros(pick([0, 200, 5_000], random)),
            work_cost: Duration::from_micros(pick([0, 5, 200], random)),
            clock_error: ms(pick([0, 3, 400, 20_000], random)),
            is_release_1: plan.is_upgrading && random.random_bool(0.3),
        };
        self.routers.push(Setup { tuning, host, peers });
    }

    /// Very unequal delays let an event on one route overtake its copy on another. The slowest rate
    /// makes bursts queue, and still carries all that is published.
    fn draw_path(&mut self) -> Path {
        let (slowest, random) =
            (if self.plan.has_slow_readers { 5_000_000 } else { 200_000 }, &mut self.random);
        Path {
            delay: Duration::from_micros(pick([50, 1_000, 3_000, 10_000, 40_000], random)),
            jitter: ms(pick([0, 0, 2, 20], random)),
            window_bytes: pick([128 << 10, 1 << 20], random),
            bytes_per_second: pick([None, None, Some(slowest)], random),
        }
    }
}
