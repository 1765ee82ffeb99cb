//! A trial's routers: how they are tuned and wired, and what befalls them.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use tamis_controlplane::tuning::Tuning;

use super::{Repair, Trial, ms};
use crate::Path;

/// What a router starts with, and starts with again.
pub struct Setup {
    pub tuning: Tuning,
    lag: Duration,
    peers: Vec<(usize, Path)>,
}

impl Trial {
    /// A random tree, and then any further links: cycles, doubles, both ends dialling, and to oneself.
    pub(super) fn wire(&mut self) {
        (0..self.founders).for_each(|_| self.plan_leaf());
        for _ in 0..self.random.random_range(0..=self.founders + 1) {
            let [from, to] = [(); 2].map(|()| self.random.random_range(0..self.founders));
            let path = self.draw_path();
            self.routers[from].peers.push((to, path));
        }
        (0..self.founders).for_each(|router| self.start(router));
    }

    pub(super) fn join_leaf(&mut self) {
        self.plan_leaf();
        self.start(self.routers.len() - 1);
    }

    pub(super) fn start(&mut self, router: usize) {
        let Setup { tuning, lag, peers } = &self.routers[router];
        self.world.start(router, *tuning, *lag);
        peers.iter().for_each(|&(peer, path)| drop(self.world.add_peer(router, peer, path)));
    }

    pub(super) fn strike(&mut self) {
        let router = self.random.random_range(0..self.routers.len());
        let peer = self.routers[router].peers.choose(&mut self.random).map_or(router, |&(peer, _)| peer);
        match self.random.random_range(0..12) {
            0..4 => self.world.reset(router, peer),
            4 => self.silence(router, peer),
            5 => self.silence(peer, router),
            6 => [(router, peer), (peer, router)].into_iter().for_each(|(from, to)| self.silence(from, to)),
            7 => self.partition(),
            _ if !self.world.is_running(router) => {}
            8 | 9 => {
                self.world.kill(router);
                self.repair_later(Repair::Restart(router));
            }
            10 => {
                self.world.cut_power(router);
                self.repair_later(Repair::Restart(router));
            }
            _ => {
                self.world.set_frozen(router, true);
                self.repair_later(Repair::Thaw(router));
            }
        }
    }

    fn silence(&mut self, from: usize, to: usize) {
        if from != to {
            self.world.set_silent(from, to, true);
            self.repair_later(Repair::Hear(from, to));
        }
    }

    /// Each link across the divide comes back in its own time.
    fn partition(&mut self) {
        let sides: Vec<bool> = self.routers.iter().map(|_| self.random.random()).collect();
        for from in 0..sides.len() {
            for to in (0..from).filter(|&to| sides[from] != sides[to]) {
                self.silence(from, to);
                self.silence(to, from);
                if self.random.random() {
                    self.world.reset(from, to);
                }
            }
        }
    }

    fn plan_leaf(&mut self) {
        let parent = (!self.routers.is_empty()).then(|| self.random.random_range(0..self.routers.len()));
        let peers = parent.map(|parent| (parent, self.draw_path())).into_iter().collect();
        let heartbeat_ms = self.pick([50, 100, 500]);
        let tuning = Tuning {
            summary_budget: if self.is_exact { 4096 } else { self.pick([1, 2, 5, 4096]) },
            narrow_delay_ms: self.pick([0, 10, 100]),
            snapshot_changes: self.pick([1, 3, 256]),
            heartbeat_ms,
            link_timeout_ms: 6 * heartbeat_ms.max(100),
            retry_ms: self.pick([100, 2_000]),
            ack_ms: if self.is_stormy() { self.pick([300, 5_000]) } else { 5_000 },
            queue_bytes: 256 << 10,
            block_bytes: 64 << 10,
            block_stall_ms: self.pick([300, 5_000]),
            ..Tuning::default()
        };
        let lag = Duration::from_micros(self.pick([0, 200, 5_000]));
        self.routers.push(Setup { tuning, lag, peers });
    }

    /// Very unequal delays let an event on one route overtake its copy on another.
    fn draw_path(&mut self) -> Path {
        let delay = Duration::from_micros(self.pick([50, 1_000, 3_000, 10_000, 40_000]));
        Path { delay, jitter: ms(self.pick([0, 0, 2, 20])), window_bytes: self.pick([128 << 10, 1 << 20]) }
    }
}
