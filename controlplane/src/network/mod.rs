//! This router among others. `docs/network.md` tells the whole story. The [`Network`] passes each of a
//! peer's messages to the part that it is for, and has the parts transmit in the order that is safe.
//!
//! - `peers`: whom to dial. `link`: the connections to routers, each with its `heartbeat`.
//! - `topology`: link state, and the spanning tree. `sweep`: changing trees safely.
//! - `peer_types`: what a peer has said of types. `offers`, `summary_sender` and `blocking`: what it is told.
//! - `confirmations`: learning that a change is in force everywhere, from each link's `probes`.

mod blocking;
mod confirmations;
mod heartbeat;
mod link;
mod offers;
mod peer_types;
mod peers;
mod probes;
mod summary_sender;
mod sweep;
mod topology;

use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{Command, InterfaceId, Role};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage, RouterId};
use tamis_wire::message::{Code, FEATURES, GapReason, Loss, Refusal};

use self::blocking::Blocking;
pub(crate) use self::confirmations::Confirmation;
use self::confirmations::Confirmations;
pub(crate) use self::link::Link;
use self::link::Links;
use self::offers::Offers;
use self::peer_types::{Event, PeerTypes};
use self::peers::Peers;
use self::summary_sender::SummarySender;
use self::sweep::Sweep;
use self::topology::{Topology, Tree};
use crate::catalog::Catalog;
use crate::outbox::Outbox;
use crate::table::InterfaceTable;
use crate::tuning::Tuning;

/// What the network is lent for one call.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub tuning: &'a Tuning,
    pub catalog: &'a mut Catalog,
    pub outbox: &'a mut Outbox,
}

pub(crate) struct Network {
    peers: Peers,
    links: Links,
    topology: Topology,
    sweep: Sweep,
    peer_types: InterfaceTable<PeerTypes>,
    offers: Offers,
    summary_sender: SummarySender,
    blocking: Blocking,
    confirmations: Confirmations,
}

impl Network {
    pub fn new(me: RouterId, name: String) -> Self {
        Self {
            peers: Peers::default(),
            links: Links::default(),
            topology: Topology::new(me, name),
            sweep: Sweep::new(),
            peer_types: InterfaceTable::default(),
            offers: Offers::default(),
            summary_sender: SummarySender::default(),
            blocking: Blocking::default(),
            confirmations: Confirmations::default(),
        }
    }

    /// Whether it has a link, or a peer to dial.
    pub fn has_peers(&self) -> bool {
        self.links.count() > 0 || !self.peers.is_empty()
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn peers_mut(&mut self) -> &mut Peers {
        &mut self.peers
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn peer_types(&self, link: InterfaceId) -> &PeerTypes {
        &self.peer_types[link]
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn tree(&self) -> &Tree {
        self.sweep.tree()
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
        self.sweep.is_over()
            && self.peers.are_all_tried()
            && self.links.iter().all(|link| self.topology.vouches_for(link.adjacency()))
    }

    /// Whether more can be sent without waiting for a peer.
    pub fn has_work(&self) -> bool {
        self.summary_sender.has_work()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let narrowing = self.summary_sender.deadline().filter(|_| self.sweep.is_over());
        self.peers.deadline().into_iter().chain(narrowing).min()
    }

    pub fn handle_link_up(&mut self, mut link: Link, context: &mut Context<'_>) {
        tracing::info!(peer = link.peer_name(), "a link is up");
        link.handle_tick(context.tuning, context.outbox);
        let states = self.topology.reachable().cloned().collect();
        link.send(&LinkMessage::States { states }, context.outbox);
        for (id, schema) in context.catalog.types().iter_from(Bound::Unbounded) {
            link.send(&LinkMessage::Type { id, schema: schema.clone() }, context.outbox);
        }
        self.peer_types.insert(link.interface(), PeerTypes::new(link.interface(), link.grant().clone()));
        self.links.insert(link);
        self.topology.handle_own_links(self.links.iter().map(Link::adjacency).collect());
    }

    /// The link's boxes stay in the catalog, which its closing session empties a turn at a time, as a
    /// client's does.
    pub fn handle_link_down(&mut self, id: InterfaceId, context: &mut Context<'_>) {
        // The core must announce the gap while it still knows which types the link carried.
        context.outbox.after().push(id, Command::Role(Role::Link { forwarding: false }));
        self.blocking.handle_peer(&self.links[id], false, context.outbox);
        self.links.remove(id);
        self.handle_tree_change(id, false, context);
        self.peer_types.remove(id);
        self.sweep.handle_link_down(id);
        self.summary_sender.handle_link_down(id);
        self.confirmations.handle_link_down(id);
        self.topology.handle_own_links(self.links.iter().map(Link::adjacency).collect());
    }

    /// An error ends the link.
    pub fn handle_message(
        &mut self,
        from: InterfaceId,
        message: LinkMessage,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let (link, types) = (&mut self.links[from], &mut self.peer_types[from]);
        match message {
            LinkMessage::Hello { .. } | LinkMessage::Welcome { .. } => {
                return Err(Refusal::new(Code::Protocol, "the peer greeted twice"));
            }
            LinkMessage::Heartbeat { interval_ms } => link.handle_heartbeat(interval_ms),
            LinkMessage::States { states } => {
                for state in states {
                    self.topology.handle_state(state, context.now)?;
                }
            }
            LinkMessage::Swept { view, round } => self.sweep.handle_swept(from, view, round),
            LinkMessage::Sweep { view, round } => {
                self.sweep.handle_sweep(link, view, round);
                // The last round needs nothing more said. An offer right behind it is from a publisher
                // that has waited for it, and must find the links open, or they would announce a gap.
                if self.sweep.is_ending() {
                    self.sweep.poll_transmit(&mut self.links, context.outbox);
                }
            }
            LinkMessage::Standby => {
                link.set_forwarding(false, context.outbox);
                types.handle_standby(context.catalog);
                self.blocking.handle_peer(link, false, context.outbox);
            }
            LinkMessage::Type { id, schema } => {
                types.handle_type(id, schema, context.catalog, context.tuning)?
            }
            LinkMessage::Offer { id, offered } => types.handle_offer(id, offered)?,
            LinkMessage::Interest { id, changes } => types.handle_interest(id, changes, context.catalog)?,
            LinkMessage::Forget { id } => types.handle_forget(id, context.catalog)?,
            LinkMessage::Mark => _ = link.send(&LinkMessage::Marked, context.outbox),
            LinkMessage::Marked => self.summary_sender.handle_marked(from),
            LinkMessage::Blocking { blocking } => self.blocking.handle_peer(link, blocking, context.outbox),
            LinkMessage::Probe { version } => self.confirmations.handle_probe(from, version),
            LinkMessage::Echo { version } => link.probes_mut().handle_echo(version),
        }
        self.propagate(from, context);
        Ok(())
    }

    /// Tells every peer of a type that is new here, or has grown.
    pub fn handle_local_type(&mut self, id: TypeId, schema: &Arc<Schema>, context: &mut Context<'_>) {
        for link in self.links.ids() {
            self.links[link].send(&LinkMessage::Type { id, schema: schema.clone() }, context.outbox);
            self.peer_types[link].handle_local_type(schema.name(), context.catalog, context.tuning);
            self.propagate(link, context);
        }
    }

    /// Other routers hear of it with the next [`announce_publishers`](Self::announce_publishers).
    pub fn handle_publisher_added(&mut self, type_id: TypeId) {
        self.offers.handle_publisher(type_id);
    }

    pub fn handle_publisher_removed(&mut self, type_id: TypeId, context: &Context<'_>) {
        self.summary_sender.narrow_later(type_id, context.now, context.tuning);
    }

    /// Whether any client here has the `block` policy has changed.
    pub fn handle_blocking_clients(&mut self, blocking: bool, outbox: &mut Outbox) {
        self.blocking.handle_clients(blocking);
        self.blocking.poll_transmit(&mut self.links, outbox);
    }

    /// Returns the links that have gone silent, each with the reason to end it.
    pub fn handle_tick(&mut self, context: &mut Context<'_>) -> Vec<(InterfaceId, Refusal)> {
        let mut silent = vec![];
        for link in self.links.iter_mut() {
            if let Some(silence) = link.handle_tick(context.tuning, context.outbox) {
                let message = format!("the link was silent for {} ms", silence.as_millis());
                silent.push((link.interface(), Refusal::new(Code::Timeout, message)));
            }
        }
        silent
    }

    /// Acts on all that has been heard in this step: link state, then summaries, then the sweep,
    /// which must follow both.
    pub fn poll_transmit(&mut self, context: &mut Context<'_>) {
        if let Some(tree) = self.topology.poll_tree(context.now) {
            self.flood(context.outbox);
            self.adopt(tree, context);
        }
        self.send_summaries(context);
        if !context.catalog.is_activating() && !self.links.iter().any(|link| link.probes().is_behind()) {
            self.sweep.poll_transmit(&mut self.links, context.outbox);
        }
    }

    pub fn announce_publishers(&mut self, context: &mut Context<'_>) {
        self.offers.announce(context.catalog);
        self.offers.poll_transmit(context.catalog, &mut self.links, context.outbox);
    }

    /// Whether all that was said before `confirmation` was first polled is now in force everywhere.
    /// Call it between [`poll_transmit`](Self::poll_transmit) and [`poll_probes`](Self::poll_probes).
    pub fn poll_confirmed(&mut self, confirmation: &mut Confirmation) -> bool {
        self.is_settled() && self.confirmations.poll_confirmed(confirmation, &mut self.links)
    }

    /// Answers the peers' probes that can be. Call it in the same span.
    pub fn poll_echoes(&mut self, outbox: &mut Outbox) {
        if self.confirmations.owes_echoes() && self.is_settled() {
            self.confirmations.poll_echoes(&mut self.links, outbox);
        }
    }

    /// Sends the probes that confirmations wait for.
    pub fn poll_probes(&mut self, outbox: &mut Outbox) {
        for link in self.links.iter_mut() {
            if let Some(version) = link.probes_mut().poll_probe() {
                link.send(&LinkMessage::Probe { version }, outbox);
            }
        }
    }

    fn flood(&mut self, outbox: &mut Outbox) {
        let states = self.topology.poll_news();
        if !states.is_empty() {
            let news = LinkMessage::States { states };
            for link in self.links.iter_mut() {
                link.send(&news, outbox);
            }
        }
    }

    fn adopt(&mut self, tree: Tree, context: &mut Context<'_>) {
        if tree.view == self.tree().view {
            return;
        }
        self.confirmations.handle_new_tree(&mut self.links);
        for id in self.links.ids() {
            let link = &mut self.links[id];
            let in_tree = tree.links.contains(&link.adjacency().link);
            match (link.is_in_tree(), in_tree) {
                (false, true) => link.join_tree(),
                (true, false) => link.leave_tree(context.outbox),
                _ => continue,
            }
            self.handle_tree_change(id, in_tree, context);
        }
        self.sweep.handle_tree(tree);
    }

    /// A link has joined the tree, or has left it or gone down.
    fn handle_tree_change(&mut self, id: InterfaceId, in_tree: bool, context: &mut Context<'_>) {
        if in_tree {
            for (type_id, _) in context.catalog.types().iter_from(Bound::Unbounded) {
                self.offers.extend(type_id);
            }
        } else {
            self.offers.handle_link_left(id);
        }
        self.peer_types[id].handle_tree_change(in_tree);
        self.blocking.handle_tree_change(id);
        self.propagate(id, context);
    }

    /// Acts on what has become of one peer's types, and tells the others what follows from it.
    fn propagate(&mut self, from: InterfaceId, context: &mut Context<'_>) {
        while let Some(event) = self.peer_types[from].poll_event() {
            match event {
                Event::Admitted { remote, local } => {
                    context.outbox.after().push(from, Command::Admit(remote, Some(local)));
                    context.catalog.add_upstream(local, from, self.links[from].features(), context.tuning);
                    self.offers.extend(local);
                }
                Event::Withdrawn { remote, local } => {
                    context.outbox.after().push(from, Command::Admit(remote, None));
                    context.catalog.remove_upstream(local, from);
                    if let Some(link) = self.links.get_mut(from).filter(|link| link.is_in_tree()) {
                        link.send(&LinkMessage::Forget { id: local }, context.outbox);
                    }
                    self.summary_sender.narrow_later(local, context.now, context.tuning);
                }
                Event::Conflict { local, was_admitted, problem } => {
                    tracing::warn!(peer = self.links[from].peer_name(), problem, "a peer's type is not used");
                    if let Some(local) = local {
                        self.interrupt(from, local, was_admitted, context.outbox);
                    }
                }
            }
        }
        self.offers.poll_transmit(context.catalog, &mut self.links, context.outbox);
        self.blocking.poll_transmit(&mut self.links, context.outbox);
    }

    /// One type has stopped on a link that goes on forwarding, so nothing else would tell either side.
    fn interrupt(&self, link: InterfaceId, type_id: TypeId, was_admitted: bool, outbox: &mut Outbox) {
        if was_admitted {
            outbox.after().push(link, Command::Interrupt(type_id));
        }
        if self.offers.is_offered(link, type_id) {
            let mut gap = vec![];
            Loss { reason: GapReason::Route, count: None }.put_frame(type_id, &mut gap);
            outbox.after().push(link, Command::Send(gap));
        }
    }

    /// While the tree is changing nothing narrows, since the routers do not yet agree on where publishers are.
    fn send_summaries(&mut self, Context { now, tuning, catalog, outbox }: &mut Context<'_>) {
        let may_narrow = self.sweep.is_over();
        if may_narrow {
            for type_id in self.summary_sender.poll_narrowing(*now) {
                self.offers.retract(type_id, catalog);
            }
            self.offers.poll_transmit(catalog, &mut self.links, outbox);
        }
        let narrowed =
            self.summary_sender.poll_transmit(may_narrow, catalog.summaries_mut(), &mut self.links, outbox);
        for type_id in narrowed {
            self.summary_sender.narrow_later(type_id, *now, tuning);
        }
    }
}
