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
/// The cost of the links of a router that is stopping. The tree goes round it where it can.
pub(super) const LAST_RESORT: u32 = u32::MAX;

/// What one router has said of itself.
#[derive(Clone)]
pub(crate) struct State {
    pub links: Arc<LinkState>,
    /// One for each link. None if it is of release 1, or its state has come only by way of such a router.
    pub costs: Option<Arc<[u32]>>,
}

impl State {
    /// The cost with which it lists a link, if it does.
    fn cost_of(&self, adjacency: Adjacency) -> Option<u32> {
        self.links.links.binary_search(&adjacency).ok().map(|at| self.cost_at(at))
    }

    fn cost_at(&self, at: usize) -> u32 {
        self.costs.as_ref().map_or(0, |costs| costs[at])
    }
}

struct Known {
    state: State,
    unreachable_since: Option<Instant>,
    /// Whether the neighbours have had this state since the router last became reachable.
    flooded: bool,
}

/// The tree, as one router needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tree {
    pub view: View,
    /// Whether every router in it numbers its events and has costs. Otherwise all behave as release 1 does.
    pub is_numbered: bool,
    /// The link toward the root, which is the reachable router with the lowest id.
    pub parent: Option<LinkId>,
    /// Every link of the tree, at any router.
    pub links: BTreeSet<LinkId>,
    /// The link toward each other router.
    pub next_hops: BTreeMap<RouterId, LinkId>,
}

/// A link that both ends vouch for, between the routers with these places.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    cost: u32,
    link: LinkId,
    ends: [usize; 2],
}

pub(crate) struct Topology {
    me: RouterId,
    known: BTreeMap<RouterId, Known>,
    stale: bool,
}

impl Topology {
    /// A router without costs behaves as release 1 does.
    pub fn new(me: RouterId, name: String, has_costs: bool) -> Self {
        let links = Arc::new(LinkState { router: me, version: 0, name, links: vec![] });
        let state = State { links, costs: has_costs.then(Arc::default) };
        let known = BTreeMap::from([(me, Known { state, unreachable_since: None, flooded: true })]);
        Self { me, known, stale: true }
    }

    pub fn own(&self) -> &LinkState {
        &self.known[&self.me].state.links
    }

    /// This router has these links now, each with its cost.
    pub fn handle_own_links(&mut self, mut links: Vec<(Adjacency, u32)>) {
        links.sort_unstable();
        let ((links, costs), old): ((_, Vec<u32>), _) =
            (links.into_iter().unzip(), &self.known[&self.me].state);
        let links = Arc::new(LinkState { version: self.own().version + 1, links, ..self.own().clone() });
        let state = State { links, costs: old.costs.as_ref().map(|_| costs.into()) };
        self.known.insert(self.me, Known { state, unreachable_since: None, flooded: false });
        self.stale = true;
    }

    /// Takes another router's state if it is news.
    pub fn handle_state(&mut self, state: State, now: Instant) -> Result<(), Refusal> {
        let LinkState { router, version, links, .. } = &*state.links;
        if !links.is_sorted() || state.costs.as_ref().is_some_and(|costs| costs.len() != links.len()) {
            let message = format!("router {router} lists its links out of order, or not each with a cost");
            return Err(Refusal::new(Code::Protocol, message));
        }
        let held = self.known.get(router).map(|held| (held.state.links.version, held.state.costs.is_some()));
        if held.is_none() && self.known.len() >= MAX_ROUTERS {
            return Err(Refusal::new(Code::Limit, format!("a network has at most {MAX_ROUTERS} routers")));
        }
        if *router != self.me && held < Some((*version, state.costs.is_some())) {
            self.known.insert(*router, Known { state, unreachable_since: Some(now), flooded: false });
            self.stale = true;
        }
        Ok(())
    }

    /// A generation that makes a new link younger than all that are known.
    pub fn next_generation(&self) -> u64 {
        let links = self.known.values().filter_map(|known| known.state.links.links.last());
        links.map(|adjacency| adjacency.link.generation).max().unwrap_or(0).saturating_add(1)
    }

    /// A new link with this cost displaces none.
    pub fn highest_cost(&self) -> u32 {
        let costs = self.reachable().filter_map(|state| state.costs.as_deref()).flatten();
        costs.copied().filter(|&cost| cost != LAST_RESORT).max().unwrap_or(0)
    }

    /// The states of the routers that could be reached when the tree was last worked out.
    pub fn reachable(&self) -> impl Iterator<Item = &State> {
        self.known.values().filter(|known| known.unreachable_since.is_none()).map(|known| &known.state)
    }

    /// The reachable states that the neighbours have yet to be sent.
    pub fn poll_news(&mut self) -> Vec<State> {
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
        let routers = Vec::from_iter(self.known.keys().copied());
        let (me, mut edges) = (routers.binary_search(&self.me).ok()?, self.edges(&routers));
        let ways = first_links(me, routers.len(), &edges);
        let is_reached = |place: usize| place == me || ways[place].is_some();
        let mut places = 0..;
        self.known.retain(|_, known| {
            if places.next().is_some_and(is_reached) {
                known.unreachable_since = None;
                return true;
            }
            known.flooded = false;
            now - *known.unreachable_since.get_or_insert(now) < FORGET_AFTER
        });
        let is_numbered = self.reachable().all(|state| state.costs.is_some());
        edges.retain(|edge| is_reached(edge.ends[0]));
        edges.iter_mut().filter(|_| !is_numbered).for_each(|edge| edge.cost = 0);
        let edges = spanning_tree(edges, routers.len());
        let ways = routers.iter().zip(first_links(me, routers.len(), &edges));
        let next_hops = BTreeMap::from_iter(ways.filter_map(|(&router, way)| Some((router, way?))));
        debug_assert_eq!(edges.len(), next_hops.len(), "a tree has no cycle");
        let parent = next_hops.first_key_value().filter(|(root, _)| **root < self.me).map(|(_, &link)| link);
        let digest = |digest, state: &State| mix(mix(digest ^ state.links.router.0) ^ state.links.version);
        let view = View(self.reachable().fold(is_numbered.into(), digest));
        Some(Tree {
            view,
            is_numbered,
            parent,
            links: edges.iter().map(|edge| edge.link).collect(),
            next_hops,
        })
    }

    /// Whether both ends of one of this router's links have been heard to say that it is up.
    pub fn vouches_for(&self, adjacency: Adjacency) -> bool {
        let lists = |router, adjacency| {
            self.known.get(&router).is_some_and(|it| it.state.cost_of(adjacency).is_some())
        };
        lists(self.me, adjacency) && lists(adjacency.peer, Adjacency { link: adjacency.link, peer: self.me })
    }

    /// The links between all that are known, which are these `routers`. Each has the higher of its ends' costs.
    fn edges(&self, routers: &[RouterId]) -> Vec<Edge> {
        let (states, mut edges) = (Vec::from_iter(self.known.values().map(|known| &known.state)), vec![]);
        for (near, (&router, state)) in routers.iter().zip(&states).enumerate() {
            for (at, &Adjacency { link, peer }) in state.links.links.iter().enumerate() {
                if peer > router
                    && let Ok(far) = routers.binary_search(&peer)
                    && let Some(cost) = states[far].cost_of(Adjacency { link, peer: router })
                {
                    edges.push(Edge { cost: state.cost_at(at).max(cost), link, ends: [near, far] });
                }
            }
        }
        edges
    }
}

/// For each of so many routers, the first link of a way to it from `start`.
fn first_links(start: usize, routers: usize, edges: &[Edge]) -> Vec<Option<LinkId>> {
    let mut neighbours = vec![vec![]; routers];
    for &Edge { link, ends: [a, b], .. } in edges {
        neighbours[a].push((b, link));
        neighbours[b].push((a, link));
    }
    let (mut ways, mut frontier) = (vec![None; routers], vec![start]);
    while let Some(router) = frontier.pop() {
        for &(next, link) in &neighbours[router] {
            if next != start && ways[next].is_none() {
                ways[next] = ways[router].or(Some(link));
                frontier.push(next);
            }
        }
    }
    ways
}

/// Kruskal's algorithm: the cheapest link first and then the oldest, so that a new link displaces none as good.
fn spanning_tree(mut edges: Vec<Edge>, routers: usize) -> Vec<Edge> {
    edges.sort_unstable();
    let mut leaders = Vec::from_iter(0..routers);
    edges.retain(|edge| {
        let [a, b] = edge.ends.map(|mut at| {
            while leaders[at] != at {
                leaders[at] = leaders[leaders[at]];
                at = leaders[at];
            }
            at
        });
        leaders[a] = b;
        a != b
    });
    edges
}

/// SplitMix64's finalizer. Routers of every version must get the same digest, so it is spelled out.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
