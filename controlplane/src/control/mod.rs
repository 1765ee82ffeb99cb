//! The control plane's state machine: notices and time in, commits out.
//!
//! - `interfaces`: the table of connections. `connections`: how they start. `closing`: how they end.
//! - `turns`: who is served next. `requests`: what clients ask for, `lanes` among it.
//! - `answers`: acknowledgements, held until what they acknowledge is in force.
//! - [`admin`]: what operators see and change.

pub mod admin;
mod answers;
mod closing;
mod connections;
mod interfaces;
mod lanes;
mod requests;
mod turns;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_dataplane::{InterfaceId, Notice, Placement, Routes};
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::RouterId;

use self::answers::Answers;
use self::closing::Disconnects;
pub use self::interfaces::Origin;
use self::interfaces::{Inbound, Interfaces};
pub use self::lanes::LaneEndpoints;
use self::turns::QUANTUM;
use crate::access::{Access, Secret};
use crate::catalog::Catalog;
use crate::network::{Context, Network};
use crate::outbox::{Commit, Outbox};
use crate::tuning::Tuning;

/// How often deadlines and heartbeats are looked at.
const TICK: Duration = Duration::from_millis(50);

/// One router's control plane.
pub struct Control {
    state: State,
    network: Network,
    interfaces: Interfaces,
    answers: Answers,
    access: Access,
    lanes: LaneEndpoints,
    /// What this router shows to the peers that it dials.
    peer_token: Option<Secret>,
    /// The interfaces with work waiting, in turn.
    ready: VecDeque<InterfaceId>,
    /// Those whose last turn was heavy. They take turns apart, in steps of their own.
    heavy: VecDeque<InterfaceId>,
    /// Whether the last step had a heavy turn.
    served_heavy: bool,
    /// Types newly advertised here, of which other routers hear once the tree has settled.
    unoffered: BTreeSet<TypeId>,
    disconnects: Disconnects,
    random: StdRng,
    started: Instant,
    next_tick: Instant,
    retuned: bool,
    /// Whether the index may have upkeep to do.
    untidy: bool,
    /// Whether the last commit left work undone.
    unfinished: bool,
    stopping: bool,
}

/// What the network shares with the rest.
struct State {
    now: Instant,
    tuning: Tuning,
    catalog: Catalog,
    outbox: Outbox,
}

impl State {
    fn context(&mut self) -> Context<'_> {
        Context { now: self.now, tuning: &self.tuning, catalog: &mut self.catalog, outbox: &mut self.outbox }
    }
}

impl Control {
    /// A router with no types and no connections. Everything that it draws at random follows from `seed`.
    pub fn new(name: String, tuning: Tuning, placement: Placement, seed: [u8; 32], now: Instant) -> Self {
        let mut random = StdRng::from_seed(seed);
        Self {
            state: State { now, tuning, catalog: Catalog::new(random.random()), outbox: Outbox::default() },
            network: Network::new(RouterId(random.random()), name),
            interfaces: Interfaces::new(placement),
            answers: Answers::default(),
            access: Access::default(),
            lanes: LaneEndpoints::default(),
            peer_token: None,
            ready: VecDeque::new(),
            heavy: VecDeque::new(),
            served_heavy: false,
            unoffered: BTreeSet::new(),
            disconnects: Disconnects::default(),
            random,
            started: now,
            next_tick: now,
            retuned: false,
            untidy: false,
            unfinished: false,
            stopping: false,
        }
    }

    /// The routes for the cores to start with.
    pub fn routes(&mut self) -> Routes {
        self.state.catalog.routes()
    }

    /// Tells the time, which holds for the calls that follow.
    pub fn set_time(&mut self, now: Instant) {
        self.state.now = now;
        self.answers.record_delays(now);
    }

    /// Takes news from a core. It is acted on in the next [`step`](Self::step).
    pub fn handle_notice(&mut self, from: InterfaceId, notice: Notice) {
        let Some(interface) = self.interfaces.get_mut(from) else { return };
        interface.inbox.push_back(Inbound { notice, arrived: self.state.now, done_bytes: 0 });
        self.schedule(from);
    }

    /// When [`step`](Self::step) is next needed, if nothing arrives before.
    pub fn deadline(&self) -> Instant {
        if self.unfinished || !self.ready.is_empty() || !self.heavy.is_empty() {
            return self.state.now;
        }
        self.network.deadline().map_or(self.next_tick, |deadline| deadline.min(self.next_tick))
    }

    /// Does a bounded amount of work, and returns what the cores must do about it.
    pub fn step(&mut self) -> Commit {
        if self.state.now >= self.next_tick {
            self.next_tick = self.state.now + TICK;
            self.tick();
        }
        let budget = self.state.tuning.snapshot_changes as usize;
        let served = self.serve_interfaces(budget);
        self.network.learned_types.split_off(0).into_iter().for_each(|id| self.describe_growth(id));
        self.unfinished = self.activate_waiting(budget) | self.state.catalog.build_summaries(budget);
        self.tidy_index(1 + served.min(budget) / QUANTUM);
        self.unfinished |= self.untidy | self.network.flush(&mut self.state.context());
        self.offer_new_types();
        if !self.state.catalog.is_activating() {
            self.network.send_echoes(&mut self.state.outbox);
        }
        self.release_answers();
        self.network.send_probes(&mut self.state.outbox);
        self.commit()
    }

    fn tidy_index(&mut self, steps: usize) {
        let catalog = &mut self.state.catalog;
        if self.untidy {
            catalog.touch();
        }
        if catalog.has_changed() {
            self.untidy = (0..steps).all(|_| catalog.maintain());
        }
    }

    /// A publisher that is not yet acknowledged has lost nothing, so the links that open meanwhile
    /// must not think of it when they announce their gaps.
    fn offer_new_types(&mut self) {
        if self.network.is_settled() || self.answers.is_overdue(self.state.now, &self.state.tuning) {
            for id in std::mem::take(&mut self.unoffered) {
                let of_type = &mut self.state.catalog[id];
                of_type.live |= of_type.publishers > 0;
                self.network.review_offers(id, false, &mut self.state.context());
            }
        }
    }

    fn commit(&mut self) -> Commit {
        let Outbox { before, after } = std::mem::take(&mut self.state.outbox);
        self.interfaces.reuse_released();
        Commit {
            settings: std::mem::take(&mut self.retuned).then(|| self.state.tuning.settings()),
            before: before.0,
            routes: self.state.catalog.has_changed().then(|| self.routes()),
            after: after.0,
            dials: if self.stopping { vec![] } else { self.network.peers.take_due(self.state.now) },
        }
    }
}
