//! This router among others. `docs/network.md` tells the whole story.
//!
//! - `peers`: whom to dial. `link`: what is known of one connection to a router.
//! - `topology`: link state, and the spanning tree. `sweep`: changing trees safely.
//! - `types`, `offers` and `interest`: what routers tell each other over that tree.
//! - `confirm`: learning that a change is in force everywhere.

mod confirm;
mod interest;
mod link;
mod offers;
mod peers;
mod sweep;
mod topology;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::{Adjacency, Greeting, LinkId, LinkMessage, RouterId, View};
use tamis_wire::message::{Code, FEATURES, Refusal};

pub(crate) use self::confirm::Confirmation;
pub(crate) use self::link::Link;
use self::link::Pulse;
use self::peers::Peers;
use self::sweep::Sweep;
use self::topology::{Topology, Tree};
use crate::catalog::Catalog;
use crate::outbox::Outbox;
use crate::tuning::Tuning;

/// How a router refuses its own call.
pub(crate) const ITSELF: &str = "the address leads to this router itself";

/// The rest of the control plane, as the network works on it.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub tuning: &'a Tuning,
    pub catalog: &'a mut Catalog,
    pub outbox: &'a mut Outbox,
}

pub(crate) struct Network {
    pub topology: Topology,
    pub peers: Peers,
    /// By interface.
    pub links: BTreeMap<u32, Link>,
    pub sweep: Sweep,
    /// How many trees there have been.
    epoch: u64,
    /// How many clients here have the `block` policy.
    pub blocking_clients: usize,
    /// The types that peers have added or grown, until the clients here have been told.
    pub learned_types: Vec<TypeId>,
    /// The types with an offer to retract or a summary to narrow, and when to do so.
    narrowable: BTreeSet<TypeId>,
    narrow_at: Option<Instant>,
    /// The types for which that time has come, until all of it has been sent.
    narrowing: BTreeSet<TypeId>,
}

impl Network {
    pub fn new(me: RouterId, name: String) -> Self {
        Self {
            topology: Topology::new(me, name),
            peers: Peers::default(),
            links: BTreeMap::new(),
            sweep: Sweep::new(Tree { view: View(0), parent: None, links: BTreeSet::new() }),
            epoch: 0,
            blocking_clients: 0,
            learned_types: vec![],
            narrowable: BTreeSet::new(),
            narrow_at: None,
            narrowing: BTreeSet::new(),
        }
    }

    /// What this router says of itself, with an id for the link that is no older than `proposed`.
    pub fn greeting(&self, proposed: LinkId) -> Greeting {
        let own = self.topology.own();
        let link =
            LinkId { generation: proposed.generation.max(self.topology.next_generation()), ..proposed };
        Greeting { features: FEATURES, router: own.router, name: own.name.clone(), link }
    }

    /// Whether this router has tried its peers, and agrees on a tree with all that it reaches.
    pub fn is_settled(&self) -> bool {
        let is_known = |link: &Link| self.topology.vouches_for(link.peer.router, link.peer.link);
        self.sweep.is_over() && self.peers.all_tried() && self.links.values().all(is_known)
    }

    pub fn link_up(&mut self, mut link: Link, context: &mut Context<'_>) {
        tracing::info!(peer = link.peer.name, "a link is up");
        link.tell(
            &LinkMessage::States { states: self.topology.reachable().cloned().collect() },
            context.outbox,
        );
        for (id, schema) in context.catalog.schemas(Bound::Unbounded) {
            link.promise(&LinkMessage::Type { id, schema: schema.clone() }, context.outbox);
        }
        self.links.insert(link.interface.0, link);
        self.state_own_links();
    }

    /// The link's core announces the gap. Its boxes stay in the catalog, which the closing interface
    /// empties a turn at a time, as a client's does.
    pub fn link_down(&mut self, id: InterfaceId, context: &mut Context<'_>) {
        self.link(id).attached = false;
        self.link(id).types.values_mut().for_each(|held| held.mirror = Default::default());
        self.void(id, context);
        self.links.remove(&id.0);
        self.state_own_links();
    }

    pub fn handle(
        &mut self,
        from: InterfaceId,
        message: LinkMessage,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        match message {
            LinkMessage::Hello { .. } | LinkMessage::Welcome { .. } => {
                return Err(Refusal::new(Code::Protocol, "the peer greeted twice"));
            }
            LinkMessage::Heartbeat { interval_ms } => {
                self.link(from).pulse.peer_interval = Duration::from_millis(interval_ms.into());
            }
            LinkMessage::States { states } => {
                states.into_iter().try_for_each(|state| self.topology.learn(state, context.now))?;
            }
            LinkMessage::Swept { view, round } => self.link(from).swept = Some((view, round)),
            LinkMessage::Sweep { view, round } => self.handle_sweep(from, view, round, context.outbox),
            LinkMessage::Standby => {
                sweep::set_forwarding(self.link(from), false, context.outbox);
                self.void(from, context);
            }
            LinkMessage::Type { id, schema } => self.handle_type(from, id, schema, context)?,
            LinkMessage::Offer { id, offered } => self.handle_offer(from, id, offered, context)?,
            LinkMessage::Interest { id, changes } => self.handle_interest(from, id, changes, context)?,
            LinkMessage::Forget { id } => self.remote_type(from, id)?.forget(context.catalog),
            LinkMessage::Mark => _ = self.link(from).tell(&LinkMessage::Marked, context.outbox),
            LinkMessage::Marked => self.link(from).window.handle_answer(),
            LinkMessage::Blocking { blocking } => self.handle_blocking(from, blocking, context),
            LinkMessage::Probe { version } => self.handle_probe(from, version),
            LinkMessage::Echo { version } => self.link(from).probes.echoed = version,
        }
        Ok(())
    }

    /// Acts on all that has been heard since the last commit. Returns whether there is more to send.
    pub fn flush(&mut self, context: &mut Context<'_>) -> bool {
        if let Some(tree) = self.topology.recompute(context.now) {
            let states = self.topology.take_news();
            if !states.is_empty() {
                let news = LinkMessage::States { states };
                self.links.values_mut().for_each(|link| _ = link.tell(&news, context.outbox));
            }
            self.adopt(tree, context);
        }
        let more = self.send_summaries(context);
        if !context.catalog.is_activating() && !self.links.values().any(|link| link.probes.behind) {
            self.advance_sweep(context.outbox);
        }
        more
    }

    /// Sends heartbeats, and returns the links that have gone silent.
    pub fn tick(&mut self, context: &mut Context<'_>) -> Vec<(InterfaceId, Duration)> {
        let silence = |link: &mut Link| {
            Some((link.interface, Pulse::check(link, context.now, context.tuning, context.outbox)?))
        };
        self.links.values_mut().filter_map(silence).collect()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.peers.next_due().into_iter().chain(self.narrow_at.filter(|_| self.sweep.is_over())).min()
    }

    fn state_own_links(&mut self) {
        let links =
            self.links.values().map(|link| Adjacency { link: link.peer.link, peer: link.peer.router });
        self.topology.set_own_links(links.collect());
    }

    fn link_ids(&self) -> Vec<InterfaceId> {
        self.links.keys().copied().map(InterfaceId).collect()
    }

    fn link(&mut self, id: InterfaceId) -> &mut Link {
        self.links.get_mut(&id.0).expect("only links that are up are named")
    }
}
