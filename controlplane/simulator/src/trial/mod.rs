//! One seeded run: a random network, a spell of churn and faults, and then a calm.
//!
//! - `plan`: what kind of run it is. `wiring`: the routers, and the faults.
//! - `churn`: the clients. `content`: their events and filters.
//! - `history`: what they said and heard, which `judge` holds to the promises.
//!
//! [`values`] is a trial of its own, on the same networks.

mod churn;
mod content;
mod history;
mod judge;
mod plan;
pub mod values;
mod winners;
mod wiring;

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use tamis_controlplane::admin::{LinkState, LinkView};
use tamis_wire::message::OnSlow;

use self::churn::Churn;
use self::judge::{Judge, require};
use self::plan::{Plan, Random, ms, pick};
use self::wiring::Wiring;
use crate::World;

const CHURN_MS: u64 = 4_000;
/// Longer than a link's time-out, a handshake's, a back-off, a mended link's wait and a repair's together.
const RECOVERY_MS: u64 = 20_000;
/// Longer than slack lasts in a summary.
const SETTLING_MS: u64 = 7_000;
const CALM_MS: u64 = 300;
/// The calm, and the time for its events to reach the slowest subscriber.
const REST_SECONDS: u64 = 5;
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
    /// Events that a router fetched again for a link.
    pub repairs: u64,
    /// The times that a source or a subscriber went on at another router.
    pub moves: u64,
}

struct Trial {
    plan: Plan,
    random: Random,
    world: World,
    wiring: Wiring,
    churn: Churn,
}

/// Runs the trial with this seed, and adds to `findings`. An error describes a broken promise.
pub fn run(seed: u64, findings: &mut Findings) -> Result<(), String> {
    let mut random = Random::seed_from_u64(seed);
    let (plan, mut world) = (Plan::draw(&mut random), World::new(random.random()));
    let wiring = Wiring::start(plan, Random::from_rng(&mut random), &mut world);
    let churn = Churn::new(plan, Random::from_rng(&mut random));
    Trial { plan, random, world, wiring, churn }
        .run(findings)
        .map_err(|breach| format!("seed {seed}: {breach}"))
}

impl Trial {
    fn run(&mut self, findings: &mut Findings) -> Result<(), String> {
        // In a storm, clients and faults may come while the links are still being made.
        if !self.plan.is_stormy() || self.random.random() {
            self.pass(3_000);
        }
        let first_fault = self.disturb(findings);
        self.repair(Duration::MAX);
        for _ in 0..RECOVERY_MS / 20 {
            self.churn.recover(self.wiring.routers(), &mut self.world);
            self.churn.resend(&mut self.world);
            self.pass(20);
        }
        self.churn.add_publisher(&mut self.world);
        self.churn.add_subscriber(self.wiring.routers(), &mut self.world);
        self.churn.publish(&mut self.world);
        self.pass(SETTLING_MS);
        let calm = self.world.now();
        self.rest()?;
        findings.repairs += self.links().iter().map(|link| link.events_repaired).sum::<u64>();
        let (history, deaths, lone) = (self.churn.history(), self.wiring.deaths(), &self.wiring.lone());
        Judge { history, plan: self.plan, deaths, lone, first_fault, calm }.judge(findings)
    }

    /// Returns the time from which two routers may have been out of each other's reach.
    fn disturb(&mut self, findings: &mut Findings) -> Duration {
        let mut first_fault = if self.world.now().is_zero() { Duration::ZERO } else { Duration::MAX };
        let (faults_per_ms, mut aftershocks) = (pick([0.0005, 0.002, 0.006], &mut self.random), 0.0);
        for _ in 0..CHURN_MS {
            // Faults come in clusters, so that they strike while the tree is being mended.
            aftershocks *= 0.99;
            if self.random.random_bool(faults_per_ms + aftershocks) {
                first_fault = first_fault.min(self.world.now());
                if self.plan.is_stormy() {
                    self.wiring.strike(&mut self.world);
                    (findings.faults, aftershocks) = (findings.faults + 1, 0.006);
                } else if self.wiring.routers() < self.plan.founders + 4 {
                    self.wiring.join_leaf(&mut self.world);
                }
            }
            if self.random.random_bool(0.06) {
                self.churn.act(self.wiring.routers(), &mut self.world);
            }
            self.repair(self.world.now());
            self.churn.recover(self.wiring.routers(), &mut self.world);
            self.churn.publish(&mut self.world);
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
            self.churn.publish(&mut self.world);
            self.pass(1);
        }
        self.pass(REST_SECONDS * 1_000 - CALM_MS);
        let (after, traffic, routers) = (self.links(), self.world.take_traffic(), self.wiring.routers());
        // Large events may overflow a link whose window is still opening. Under `catch-up`, costly ones are fetched too.
        let mut catching_up = self.churn.history().clients.iter().filter(|it| it.on_slow == OnSlow::CatchUp);
        let may_fetch = self.plan.has_slow_readers || catching_up.any(|it| it.has_residual());
        require!(
            traffic.control_messages == 0 && (traffic.fetches == 0 || may_fetch),
            "the calm had control traffic: {traffic:?}"
        );
        let forwarding = after.iter().filter(|link| link.state == LinkState::Forwarding).count();
        require!(
            forwarding == 2 * (routers - 1),
            "{forwarding} ends of links forward among {routers} routers"
        );
        require!(
            !self.plan.is_exact || unwanted(&after) == unwanted(&before),
            "unwanted events crossed a link"
        );
        let steps = (self.world.steps() - steps) / (REST_SECONDS * routers as u64);
        require!(steps <= MAX_IDLE_STEPS_PER_SECOND, "idle routers took {steps} steps a second");
        Ok(())
    }

    fn links(&mut self) -> Vec<LinkView> {
        (0..self.wiring.routers()).flat_map(|router| self.world.control(router).view().links()).collect()
    }

    fn repair(&mut self, due: Duration) {
        self.wiring.repair(due, &mut self.world);
        self.churn.resume_reading(due, &mut self.world);
    }

    fn pass(&mut self, milliseconds: u64) {
        self.churn.listen(ms(milliseconds), &mut self.world);
    }
}
