//! Link state, and the spanning tree that every router works out alike from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_wire::message::link::{Adjacency, LinkId, LinkState, RouterId, View};
use tamis_wire::message::{Code, Refusal};

/// The most routers whose state is kept.
const MAX_ROUTERS: usize = 4096;
/// How long the state of an unreachable router is kept, in case the link to it is only late.
const FORGET_AFTER: Duration = Duration::from_secs(60);

struct Known {
    state: Arc<LinkState>,
    unreachable_since: Option<Instant>,
    /// Whether the neighbours have had this state since the router last became reachable.
    flooded: bool,
}

/// The tree, as one router needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tree {
    pub view: View,
    /// The link toward the root, which is the reachable router with the lowest id.
    pub parent: Option<LinkId>,
    /// Every link of the tree, at any router.
    pub links: BTreeSet<LinkId>,
}

pub(crate) struct Topology {
    me: RouterId,
    known: BTreeMap<RouterId, Known>,
    stale: bool,
}

impl Topology {
    pub fn new(me: RouterId, name: String) -> Self {
        let state = Arc::new(LinkState { router: me, version: 0, name, links: vec![] });
        let known = BTreeMap::from([(me, Known { state, unreachable_since: None, flooded: true })]);
        Self { me, known, stale: true }
    }

    pub fn own(&self) -> &LinkState {
        &self.known[&self.me].state
    }

    pub fn handle_own_links(&mut self, mut links: Vec<Adjacency>) {
        links.sort_unstable();
        let state = Arc::new(LinkState { version: self.own().version + 1, links, ..self.own().clone() });
        self.known.insert(self.me, Known { state, unreachable_since: None, flooded: false });
        self.stale = true;
    }

    /// Takes another router's state if it is news.
    pub fn handle_state(&mut self, state: Arc<LinkState>, now: Instant) -> Result<(), Refusal> {
        if !state.links.is_sorted() {
            return Err(Refusal::new(
                Code::Protocol,
                format!("router {} lists its links out of order", state.router),
            ));
        }
        let held = self.known.get(&state.router);
        if held.is_none() && self.known.len() >= MAX_ROUTERS {
            return Err(Refusal::new(Code::Limit, format!("a network has at most {MAX_ROUTERS} routers")));
        }
        if state.router != self.me && held.is_none_or(|held| held.state.version < state.version) {
            self.known.insert(state.router, Known { state, unreachable_since: Some(now), flooded: false });
            self.stale = true;
        }
        Ok(())
    }

    /// A generation that makes a new link younger than all that are known.
    pub fn next_generation(&self) -> u64 {
        let links = self.known.values().filter_map(|known| known.state.links.last());
        links.map(|adjacency| adjacency.link.generation).max().unwrap_or(0).saturating_add(1)
    }

    /// The states of the routers that could be reached when the tree was last worked out.
    pub fn reachable(&self) -> impl Iterator<Item = &Arc<LinkState>> {
        self.known.values().filter(|known| known.unreachable_since.is_none()).map(|known| &known.state)
    }

    /// The reachable states that the neighbours have yet to be sent.
    pub fn poll_news(&mut self) -> Vec<Arc<LinkState>> {
        let mut news = vec![];
        for known in self.known.values_mut().filter(|it| it.unreachable_since.is_none() && !it.flooded) {
            known.flooded = true;
            news.push(known.state.clone());
        }
        news
    }

    /// The tree, if any state has changed since the last call.
    pub fn poll_tree(&mut self, now: Instant) -> Option<Tree> {
        if !self.stale {
            return None;
        }
        self.stale = false;
        let reached = self.search(self.me, |_| true);
        self.known.retain(|router, known| {
            if reached.contains_key(router) {
                known.unreachable_since = None;
                return true;
            }
            known.flooded = false;
            now - *known.unreachable_since.get_or_insert(now) < FORGET_AFTER
        });
        let routers: Vec<RouterId> = reached.into_keys().collect();
        let links = self.spanning_tree(&routers);
        debug_assert!(links.len() < routers.len(), "a tree has no cycle");
        let parent = self.search(routers[0], |link| links.contains(&link)).remove(&self.me).flatten();
        let view =
            self.reachable().fold(0, |digest, state| mix(mix(digest ^ state.router.0) ^ state.version));
        Some(Tree { view: View(view), parent, links })
    }

    /// Whether the far end of one of this router's links has been heard to say that it is up.
    pub fn vouches_for(&self, Adjacency { link, peer }: Adjacency) -> bool {
        self.lists(peer, Adjacency { link, peer: self.me })
    }

    fn lists(&self, router: RouterId, adjacency: Adjacency) -> bool {
        self.known.get(&router).is_some_and(|known| known.state.links.binary_search(&adjacency).is_ok())
    }

    /// A router's links that both ends vouch for.
    fn links_of(&self, router: RouterId) -> impl Iterator<Item = Adjacency> {
        let links = self.known[&router].state.links.iter().copied();
        links.filter(move |&Adjacency { link, peer }| self.lists(peer, Adjacency { link, peer: router }))
    }

    /// Every router that `usable` links lead to from `start`, with the link by which it was reached.
    fn search(&self, start: RouterId, usable: impl Fn(LinkId) -> bool) -> BTreeMap<RouterId, Option<LinkId>> {
        let mut reached = BTreeMap::from([(start, None)]);
        let mut frontier = vec![start];
        while let Some(router) = frontier.pop() {
            for Adjacency { link, peer } in self.links_of(router).filter(|adjacency| usable(adjacency.link)) {
                reached.entry(peer).or_insert_with(|| {
                    frontier.push(peer);
                    Some(link)
                });
            }
        }
        reached
    }

    /// Kruskal's algorithm, oldest link first, so that a new link displaces none that works.
    fn spanning_tree(&self, routers: &[RouterId]) -> BTreeSet<LinkId> {
        let ends = |(near, &router)| {
            self.links_of(router).filter_map(move |Adjacency { link, peer }| {
                Some((link, near, routers.binary_search(&peer).ok()?))
            })
        };
        let mut links: Vec<(LinkId, usize, usize)> = routers.iter().enumerate().flat_map(ends).collect();
        links.sort_unstable();
        let mut leaders: Vec<usize> = (0..routers.len()).collect();
        let mut joins = |a, b| {
            let [a, b] = [a, b].map(|mut at: usize| {
                while leaders[at] != at {
                    leaders[at] = leaders[leaders[at]];
                    at = leaders[at];
                }
                at
            });
            leaders[a] = b;
            a != b
        };
        links.into_iter().filter(|&(_, a, b)| joins(a, b)).map(|(link, ..)| link).collect()
    }
}

/// SplitMix64's finalizer. Routers of every version must get the same digest, so it is spelled out.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
