//! One seeded run: a random network, a spell of churn and faults, and then a calm.
//!
//! - `wiring`: the routers, and the faults. `churn`: the clients. `content`: their events and filters.
//! - `history`: what they said and heard, which `judge` holds to the promises.

mod churn;
mod content;
mod history;
mod judge;
mod wiring;

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_controlplane::admin::{LinkState, LinkView};

use self::history::History;
use self::judge::{Judge, require};
use self::wiring::Setup;
use crate::{ClientId, World};

const CHURN_MS: u64 = 4_000;
/// Longer than a link's time-out, a handshake's and a back-off together.
const RECOVERY_MS: u64 = 12_000;
const CALM_MS: u64 = 300;
/// A control plane that has nothing to do wakes 20 times a second, and for each heartbeat.
const MAX_IDLE_STEPS_PER_SECOND: u64 = 1_000;

/// What trials have put to the test. A check that never had cause to fire would show here as a zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Faults that struck.
    pub faults: u64,
    /// Subscriptions, updates, cancellations and advertisements.
    pub requests: u64,
    /// Those that were answered with a time-out.
    pub time_outs: u64,
    /// Events that reached a subscriber.
    pub deliveries: u64,
    /// Gap notices that did.
    pub gaps: u64,
    /// Events that were owed and lost, each with a notice in its place.
    pub announced_losses: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weather {
    /// Routers join as leaves, and nothing fails.
    Fair,
    Stormy,
}

#[derive(Clone, Copy)]
enum Repair {
    Restart(usize),
    Thaw(usize),
    Hear(usize, usize),
    Read(ClientId),
}

struct Trial {
    random: Xoshiro256PlusPlus,
    world: World,
    history: History,
    weather: Weather,
    routers: Vec<Setup>,
    founders: usize,
    types: usize,
    /// Whether every summary has room for every box.
    is_exact: bool,
    /// Whether subscribers may stop reading. Events are then padded, to fill their queues.
    has_dawdlers: bool,
    padding: Vec<u8>,
    repairs: Vec<(Duration, Repair)>,
}

/// Runs the trial with this seed, and adds to `findings`. An error describes a broken promise.
pub fn run(seed: u64, findings: &mut Findings) -> Result<(), String> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let has_dawdlers = random.random_bool(0.2);
    let mut trial = Trial {
        world: World::new(random.random()),
        history: History::default(),
        weather: if random.random_bool(0.2) { Weather::Fair } else { Weather::Stormy },
        routers: vec![],
        founders: random.random_range(2..=9),
        types: random.random_range(1..=content::TYPES.len()),
        is_exact: random.random(),
        has_dawdlers,
        padding: vec![0; if has_dawdlers { 2_000 } else { 0 }],
        repairs: vec![],
        random,
    };
    trial.run(findings).map_err(|breach| format!("seed {seed}: {breach}"))
}

impl Trial {
    fn run(&mut self, findings: &mut Findings) -> Result<(), String> {
        self.wire();
        // In a storm, clients and faults may come while the links are still being made.
        if !self.is_stormy() || self.random.random() {
            self.pass(3_000);
        }
        let first_fault = self.stir(findings);
        self.repair(Duration::MAX);
        self.pass(RECOVERY_MS);
        self.add_publisher();
        self.add_subscriber();
        self.publish();
        self.pass(3_000);
        let calm = self.world.now();
        self.rest()?;
        Judge { history: &self.history, weather: self.weather, founders: self.founders, first_fault, calm }
            .judge(findings)
    }

    /// Returns the time from which two routers may have been out of each other's reach.
    fn stir(&mut self, findings: &mut Findings) -> Duration {
        let mut first_fault = if self.world.now().is_zero() { Duration::ZERO } else { Duration::MAX };
        let (faults_per_ms, mut aftershocks) = (self.pick([0.0005, 0.002, 0.006]), 0.0);
        for _ in 0..CHURN_MS {
            // Faults come in clusters, so that they strike while the tree is being mended.
            aftershocks *= 0.99;
            if self.random.random_bool(faults_per_ms + aftershocks) {
                first_fault = first_fault.min(self.world.now());
                if self.is_stormy() {
                    self.strike();
                    (findings.faults, aftershocks) = (findings.faults + 1, 0.006);
                } else if self.routers.len() < self.founders + 4 {
                    self.join_leaf();
                }
            }
            if self.random.random_bool(0.06) {
                self.churn();
            }
            self.repair(self.world.now());
            self.publish();
            self.pass(1);
        }
        first_fault
    }

    /// Publishes into a network that should be whole and still. The judge checks what arrives.
    fn rest(&mut self) -> Result<(), String> {
        let unwanted = |links: &[LinkView]| links.iter().map(|link| link.events_unwanted).sum::<u64>();
        let (before, steps) = (self.links(), self.world.steps());
        self.world.take_traffic();
        for _ in 0..CALM_MS {
            self.publish();
            self.pass(1);
        }
        self.pass(2_000 - CALM_MS);
        let (after, traffic, routers) = (self.links(), self.world.take_traffic(), self.routers.len());
        require!(traffic.control_messages == 0, "the calm had control traffic: {traffic:?}");
        let forwarding = after.iter().filter(|link| link.state == LinkState::Forwarding).count();
        require!(
            forwarding == 2 * (routers - 1),
            "{forwarding} ends of links forward among {routers} routers"
        );
        require!(!self.is_exact || unwanted(&after) == unwanted(&before), "unwanted events crossed a link");
        let steps = (self.world.steps() - steps) / (2 * routers as u64);
        require!(steps <= MAX_IDLE_STEPS_PER_SECOND, "idle routers took {steps} steps a second");
        Ok(())
    }

    fn links(&mut self) -> Vec<LinkView> {
        (0..self.routers.len()).flat_map(|router| self.world.control(router).links()).collect()
    }

    /// Some faults end before anybody notices, and some outlast every time-out.
    fn repair_later(&mut self, repair: Repair) {
        let longest = self.pick([30, 300, 1_500, 5_000]);
        self.repairs.push((self.world.now() + ms(self.random.random_range(0..longest)), repair));
    }

    fn repair(&mut self, due: Duration) {
        for (_, repair) in self.repairs.extract_if(.., |(at, _)| *at <= due).collect::<Vec<_>>() {
            match repair {
                Repair::Restart(router) => self.start(router),
                Repair::Thaw(router) => self.world.set_frozen(router, false),
                Repair::Hear(from, to) => self.world.set_silent(from, to, false),
                Repair::Read(client) => self.world.set_reading(client, true),
            }
        }
    }

    fn pass(&mut self, milliseconds: u64) {
        self.world.run(ms(milliseconds), &mut self.history);
    }

    fn is_stormy(&self) -> bool {
        self.weather == Weather::Stormy
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.random_range(0..N)]
    }
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
