//! This router among others. `docs/routing.md` tells the whole story. The [`Network`] passes each of a
//! peer's messages to the part that it is for, and has the parts transmit in the order that is safe.
//!
//! - `peers`: whom to dial. `link`: the connections to routers, each with its `heartbeat`.
//! - `own_links` and `flooding`: link state. `topology`: the spanning tree. `sweep`: changing trees safely.
//! - `peer_types`: what a peer has said of types. `offers`, `summary_sender` and `blocking`: what it is told.
//! - `conflicts`: announcing the types that cannot cross a link.
//! - `confirmations`: learning that a change is in force everywhere, from each link's `probes`.
//! - `repair`: getting every origin's events, whatever becomes of the links.
//!
//! `messages` passes a peer's messages to those parts, with a `context`.

mod blocking;
mod confirmations;
mod conflicts;
mod context;
mod flooding;
mod heartbeat;
mod link;
mod messages;
mod offers;
mod own_links;
mod peer_types;
mod peers;
mod probes;
mod repair;
mod summary_sender;
mod sweep;
mod topology;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{Command, InterfaceId, LinkCommand, LinkNotice, Origin, Role};
use tamis_store::History;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage, RouterId};
use tamis_wire::message::{Code, REPAIR, Refusal};

pub(crate) use self::blocking::Blockers;
use self::blocking::Blocking;
pub(crate) use self::confirmations::Confirmation;
use self::confirmations::Confirmations;
use self::conflicts::Conflicts;
pub(crate) use self::context::Context;
use self::flooding::Flooding;
pub(crate) use self::link::Link;
use self::link::Links;
use self::messages::Messages;
use self::offers::Offers;
use self::own_links::OwnLinks;
use self::peer_types::{Event, PeerTypes};
use self::peers::Peers;
pub use self::peers::peer_address;
use self::repair::Repair;
pub(crate) use self::repair::{FIRST_CONTACT, MEMORY};
use self::summary_sender::SummarySender;
use self::sweep::Sweep;
use self::topology::{Topology, Tree};
use crate::catalog::Advertisement;
use crate::outbox::Outbox;
use crate::sessions::Closed;
use crate::table::InterfaceTable;
use crate::tuning::ms;

pub(crate) struct Network {
    features: u64,
    own_links: OwnLinks,
    flooding: Flooding,
    repair: Repair,
    peers: Peers,
    links: Links,
    topology: Topology,
    sweep: Sweep,
    peer_types: InterfaceTable<PeerTypes>,
    conflicts: Conflicts,
    offers: Offers,
    summary_sender: SummarySender,
    blocking: Blocking,
    confirmations: Confirmations,
}

impl Network {
    /// `first_id` is drawn at random.
    pub fn new((me, name): (RouterId, String), features: u64, history: &History, first_id: u64) -> Self {
        Self {
            features,
            own_links: OwnLinks::default(),
            flooding: Flooding::default(),
            repair: Repair::new(me, name.clone(), history, first_id),
            peers: Peers::default(),
            links: Links::default(),
            topology: Topology::new(me, name, features & REPAIR != 0),
            sweep: Sweep::new(features & REPAIR != 0),
            peer_types: InterfaceTable::default(),
            conflicts: Conflicts::default(),
            offers: Offers::default(),
            summary_sender: SummarySender::default(),
            blocking: Blocking::default(),
            confirmations: Confirmations::default(),
        }
    }

    /// The router has another history, with the types that this holds. It has had no link yet.
    pub fn set_history(&mut self, history: &History) {
        self.repair.set_history(history);
        for type_id in history.types() {
            self.offers.handle_published(type_id);
            self.offers.handle_publisher(type_id);
        }
    }

    /// Whether events may have entered here.
    pub fn is_active(&self) -> bool {
        self.repair.is_active()
    }

    /// Whether it has a link, or a peer to dial.
    pub fn has_peers(&self) -> bool {
        self.links.count() > 0 || !self.peers.is_empty()
    }

    /// The public keys of the other routers that can be reached.
    pub fn reachable_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.repair.reachable_keys()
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

    /// Whether a peer has another definition of a type.
    pub fn has_conflict(&self, name: &str) -> bool {
        self.links.iter().any(|link| self.peer_types[link.interface()].has_conflict(name))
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
        Greeting { features: self.features, router: own.router, name: own.name.clone(), link }
    }

    /// Whether this router has tried its peers, and agrees on a tree with all that it reaches.
    pub fn is_settled(&self) -> bool {
        self.sweep.is_over()
            && self.own_links.deadline().is_none()
            && self.peers.are_all_tried()
            && self.links.iter().all(|link| self.topology.vouches_for(link.adjacency()))
    }

    /// Whether more can be sent without waiting for a peer.
    pub fn has_work(&self) -> bool {
        self.summary_sender.has_work()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let narrowing = self.summary_sender.deadline().filter(|_| self.sweep.is_over());
        self.peers.deadline().into_iter().chain(narrowing).chain(self.own_links.deadline()).min()
    }

    /// Starts dialling a peer, or gives its `link` the cost that is named. Returns whether it is a new peer.
    pub fn add_peer(&mut self, peer: &str, link: Option<InterfaceId>, now: Instant) -> Result<bool, Refusal> {
        let is_new = self.peers.add(peer, now)?;
        if let Some((link, peer)) = link.zip(self.peers.get(peer_address(peer))) {
            self.own_links.set_cost(link, peer.cost(), now);
        }
        Ok(is_new)
    }

    /// A link is up, which this router may have `dialled` at an address.
    pub fn handle_link_up(&mut self, mut link: Link, dialled: Option<&str>, context: &mut Context<'_>) {
        tracing::info!(peer = link.peer_name(), "a link is up");
        let (id, now, is_numbered) = (link.interface(), context.now, self.tree().is_numbered);
        let is_in_network = is_numbered && self.tree().next_hops.contains_key(&link.adjacency().peer);
        let (cost, is_mended) =
            dialled.map_or((0, false), |address| self.peers.handle_linked(address, link.peer_name()));
        let probation = is_mended.then(|| (self.topology.highest_cost(), now + ms(context.tuning.return_ms)));
        self.own_links.handle_link_up(id, cost, probation, !is_in_network, now);
        self.peers.handle_present(link.peer_name());
        context.outbox.after().link(id, LinkCommand::Number(is_numbered && link.has_repair()));
        link.handle_tick(context.tuning, context.outbox);
        self.flooding.handle_link_up(&mut link, is_in_network, &self.topology, context.outbox);
        for (id, schema) in context.catalog.types().iter_from(Bound::Unbounded) {
            link.describe(id, schema, context.outbox);
        }
        self.peer_types.insert(id, PeerTypes::new(id, link.grant().clone(), link.features()));
        self.links.insert(link);
    }

    /// A client or a link takes part no more. A link's boxes stay in the catalog, which its closing session empties
    /// a turn at a time, as a client's does.
    pub fn handle_closed(&mut self, closed: &Closed, context: &mut Context<'_>) {
        let id = closed.interface;
        self.repair.handle_close(id);
        let Some(name) = self.links.get(id).map(|link| link.peer_name().to_owned()) else { return };
        // The core must announce the gap while it still knows which types the link carried.
        context.outbox.after().push(id, Command::Role(Role::Link { forwarding: false }));
        self.blocking.handle_void(&self.links[id], context.outbox);
        self.links.remove(id);
        self.handle_tree_change(id, false, context);
        self.peer_types.remove(id);
        self.conflicts.handle_link_down(id);
        self.sweep.handle_link_down(id);
        self.flooding.handle_link_down(id);
        self.summary_sender.handle_link_down(id);
        self.confirmations.handle_link_down(id);
        self.own_links.handle_link_down(id, context.now);
        if !closed.origin.is_dialled() && self.links.iter().all(|link| link.peer_name() != name) {
            self.peers.handle_caller_lost(&name, closed);
        }
    }

    /// An error ends the link.
    pub fn handle_message(
        &mut self,
        from: InterfaceId,
        message: LinkMessage,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let Self {
            peer_types, links, topology, sweep, repair, summary_sender, blocking, confirmations, ..
        } = self;
        let types = &mut peer_types[from];
        Messages { from, types, links, topology, sweep, repair, summary_sender, blocking, confirmations }
            .handle_message(message, context)?;
        self.propagate(from, context);
        Ok(())
    }

    /// Takes a core's news of the events of other routers.
    pub fn handle_notice(&mut self, from: InterfaceId, notice: LinkNotice) {
        self.repair.handle_notice(from, notice);
    }

    /// A client resumes, and knows how far it had got with the sources that have these digests.
    pub fn handle_resumed(&mut self, client: InterfaceId, sources: BTreeSet<u64>) {
        self.repair.handle_known_sources(client, sources);
    }

    /// The router is stopping, and has no clients any more. Returns whether it has anything to hand over first.
    pub fn handle_stop(&mut self, context: &Context<'_>) -> bool {
        let hands_over = self.links.count() > 0 && self.tree().is_numbered;
        if hands_over {
            self.own_links.handle_stop(context.now);
            self.repair.handle_stop(context);
        }
        hands_over
    }

    /// Whether the tree goes round it where it can, and every router has had its last events.
    pub fn has_handed_over(&self) -> bool {
        !self.tree().is_numbered
            || (self.sweep.is_over()
                && self.own_links.deadline().is_none()
                && self.repair.has_handed_over(&self.links))
    }

    /// Tells every peer of a type that is new here, or has grown.
    pub fn handle_local_type(&mut self, id: TypeId, schema: &Arc<Schema>, context: &mut Context<'_>) {
        for link in self.links.ids() {
            self.links[link].describe(id, schema, context.outbox);
            self.peer_types[link].handle_local_type(schema.name(), context.catalog, context.tuning);
            self.propagate(link, context);
        }
    }

    /// Other routers hear of it with the next [`announce_publishers`](Self::announce_publishers).
    pub fn handle_publisher_added(
        &mut self,
        Advertisement { type_id, source, .. }: Advertisement,
        context: &Context<'_>,
    ) {
        self.offers.handle_publisher(type_id);
        self.repair.handle_publisher(type_id, source, true, context);
    }

    /// A type has been removed. The router has no links.
    pub fn handle_type_removed(&mut self, type_id: TypeId) {
        self.offers.forget(type_id);
    }

    pub fn handle_publisher_removed(
        &mut self,
        Advertisement { type_id, source, has_published }: Advertisement,
        context: &Context<'_>,
    ) {
        if has_published {
            self.offers.handle_published(type_id);
        }
        self.repair.handle_publisher(type_id, source, false, context);
        self.summary_sender.narrow_later(type_id, context.now, context.tuning);
    }

    /// What the clients here with the `block` policy want may have changed.
    pub fn handle_blocking_clients(&mut self, blocking: Blockers, outbox: &mut Outbox) {
        self.blocking.handle_clients(blocking);
        self.blocking.poll_transmit(&mut self.links, outbox);
    }

    /// Returns the links that have gone silent, each with the reason to end it.
    pub fn handle_tick(&mut self, context: &mut Context<'_>) -> Vec<(InterfaceId, Refusal)> {
        self.own_links.handle_tick(context.now);
        self.repair.handle_tick(self.sweep.is_over(), context);
        if !self.sweep.is_over() {
            self.flooding.handle_unswept(context.now, &self.topology, &mut self.links, context.outbox);
        }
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
    /// which must follow both, and last what needs the sweep to be over.
    pub fn poll_transmit(&mut self, context: &mut Context<'_>) {
        if let Some(links) = self.own_links.poll_links(&self.links, context.now) {
            self.topology.handle_own_links(links);
        }
        if let Some(tree) = self.topology.poll_tree(context.now) {
            let (news, me) = (self.topology.poll_news(), self.topology.own().router);
            self.flooding.handle_news(&news, me, context.now, &mut self.links, context.outbox);
            self.adopt(tree, context);
        }
        self.repair.poll_origins(self.sweep.tree(), &mut self.links, context);
        for link in self.links.iter().map(Link::interface) {
            self.conflicts.review(link, &self.peer_types[link], &mut self.offers, context);
        }
        self.send_summaries(context);
        if !context.catalog.is_activating() && !self.links.iter().any(|link| link.probes().is_behind()) {
            self.sweep.poll_transmit(&mut self.links, context.outbox);
        }
        let is_swept = self.sweep.is_over() && !context.catalog.is_activating();
        for link in self.repair.poll_transmit(self.sweep.tree(), is_swept, &mut self.links, context) {
            for type_id in self.peer_types[link].admitted() {
                context.outbox.after().push(link, Command::Interrupt(type_id));
            }
        }
    }

    /// The other routers as the cores must know them, if they have changed.
    pub fn poll_origins(&mut self, context: &Context<'_>) -> Option<Arc<[Origin]>> {
        self.repair.poll_table(context)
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

    fn adopt(&mut self, tree: Tree, context: &mut Context<'_>) {
        if tree.view == self.tree().view {
            return;
        }
        self.confirmations.handle_new_tree(&mut self.links);
        let was_numbered = self.tree().is_numbered;
        self.repair.handle_tree(&tree, was_numbered, &mut self.links, context);
        if tree.is_numbered != was_numbered {
            self.change_numbering(tree.is_numbered, context);
        }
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

    /// A router of release 1 has come into view, or the last has gone. Every link starts again. It stops while it
    /// numbers nothing, and so announces a gap.
    fn change_numbering(&mut self, is_numbered: bool, context: &mut Context<'_>) {
        tracing::info!(
            "events {} numbered and repaired between routers",
            if is_numbered { "are" } else { "are not" }
        );
        for id in self.links.ids() {
            let has_repair = self.links[id].has_repair();
            if has_repair && !is_numbered {
                context.outbox.after().link(id, LinkCommand::Number(false));
            }
            if self.links[id].is_in_tree() {
                self.links[id].leave_tree(context.outbox);
                self.handle_tree_change(id, false, context);
            }
            if has_repair && is_numbered {
                context.outbox.after().link(id, LinkCommand::Number(true));
                self.blocking.handle_numbered(id, context.outbox);
            }
        }
    }

    /// A link has joined the tree, or has left it or gone down.
    fn handle_tree_change(&mut self, id: InterfaceId, in_tree: bool, context: &mut Context<'_>) {
        if in_tree {
            for (type_id, _) in context.catalog.types().iter_from(Bound::Unbounded) {
                self.offers.extend(type_id);
            }
        } else {
            self.offers.handle_link_left(id);
            self.repair.handle_link_left(id, &mut self.links, context);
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
                Event::Conflict(problem) => {
                    tracing::warn!(peer = self.links[from].peer_name(), problem, "a peer's type is not used");
                }
            }
        }
        self.offers.poll_transmit(context.catalog, &mut self.links, context.outbox);
        self.blocking.poll_transmit(&mut self.links, context.outbox);
    }

    /// While the tree is changing nothing narrows, since the routers do not yet agree on where publishers are.
    fn send_summaries(&mut self, Context { now, tuning, catalog, outbox, .. }: &mut Context<'_>) {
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
