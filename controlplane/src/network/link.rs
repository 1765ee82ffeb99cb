//! The connections to other routers. Every message to a peer leaves through its [`Link`].

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use tamis_dataplane::counters::Traffic;
use tamis_dataplane::{Command, InterfaceId, Role};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::{Adjacency, LinkMessage, RouterId};
use tamis_wire::message::{REPAIR, REVISIONS};

use super::heartbeat::Heartbeat;
use super::probes::Probes;
use crate::access::Grant;
use crate::outbox::Outbox;
use crate::tuning::Tuning;

pub(crate) struct Link {
    interface: InterfaceId,
    adjacency: Adjacency,
    peer_name: String,
    features: u64,
    grant: Arc<Grant>,
    traffic: Arc<Traffic>,
    /// Whether it is in this router's tree.
    in_tree: bool,
    /// Whether its events are taken. That needs the whole tree to agree.
    is_forwarding: bool,
    heartbeat: Heartbeat,
    probes: Probes,
    control_bytes_out: u64,
}

impl Link {
    pub fn new(
        interface: InterfaceId,
        adjacency: Adjacency,
        peer_name: String,
        features: u64,
        grant: Arc<Grant>,
        traffic: Arc<Traffic>,
    ) -> Self {
        Self {
            interface,
            adjacency,
            peer_name,
            features,
            grant,
            traffic,
            in_tree: false,
            is_forwarding: false,
            heartbeat: Heartbeat::default(),
            probes: Probes::default(),
            control_bytes_out: 0,
        }
    }

    pub fn interface(&self) -> InterfaceId {
        self.interface
    }

    /// The link's id, and the router at its far end.
    pub fn adjacency(&self) -> Adjacency {
        self.adjacency
    }

    pub fn peer_name(&self) -> &str {
        &self.peer_name
    }

    /// The optional features that both ends named.
    pub fn features(&self) -> u64 {
        self.features
    }

    /// Whether its peer numbers its events and has costs, as long as every other router does.
    pub fn has_repair(&self) -> bool {
        self.features & REPAIR != 0
    }

    pub fn grant(&self) -> &Arc<Grant> {
        &self.grant
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    pub fn is_in_tree(&self) -> bool {
        self.in_tree
    }

    pub fn is_forwarding(&self) -> bool {
        self.is_forwarding
    }

    /// The size of all that has been [sent](Self::send).
    pub fn control_bytes_out(&self) -> u64 {
        self.control_bytes_out
    }

    pub(super) fn probes(&self) -> &Probes {
        &self.probes
    }

    pub(super) fn probes_mut(&mut self) -> &mut Probes {
        &mut self.probes
    }

    /// Returns the frame's size.
    pub(super) fn send(&mut self, message: &LinkMessage, outbox: &mut Outbox) -> usize {
        // An acknowledgement waits for these to take effect, and for summaries that widen.
        if let LinkMessage::Type { .. }
        | LinkMessage::Offer { offered: true, .. }
        | LinkMessage::Blocking { .. }
        | LinkMessage::BlockingTypes { .. }
        | LinkMessage::Origins { .. } = message
        {
            self.probes.handle_news();
        }
        let bytes = outbox.after().tell(self.interface, message);
        self.control_bytes_out += bytes as u64;
        bytes
    }

    /// Tells the peer as much of a type as it can be told.
    pub(super) fn describe(&mut self, id: TypeId, schema: &Arc<Schema>, outbox: &mut Outbox) {
        let schema = if self.features & REVISIONS != 0 { schema.clone() } else { schema.for_release_1() };
        self.send(&LinkMessage::Type { id, schema }, outbox);
    }

    /// It starts to forward only when the sweep is over.
    pub(super) fn join_tree(&mut self) {
        debug_assert!(!self.in_tree && !self.is_forwarding);
        self.in_tree = true;
    }

    pub(super) fn leave_tree(&mut self, outbox: &mut Outbox) {
        debug_assert!(self.in_tree);
        self.in_tree = false;
        self.set_forwarding(false, outbox);
        self.send(&LinkMessage::Standby, outbox);
    }

    pub(super) fn set_forwarding(&mut self, forwarding: bool, outbox: &mut Outbox) {
        debug_assert!(self.in_tree || !forwarding);
        if self.is_forwarding != forwarding {
            self.is_forwarding = forwarding;
            tracing::info!(
                peer = self.peer_name,
                "a link {}",
                if forwarding { "forwards" } else { "stands by" }
            );
            outbox.after().push(self.interface, Command::Role(Role::Link { forwarding }));
        }
    }

    pub(super) fn handle_heartbeat(&mut self, interval_ms: u32) {
        self.heartbeat.handle_peer_interval(interval_ms);
    }

    /// Keeps its core's heartbeats as they are tuned. Returns how long the peer has been silent, if that is too long.
    pub(super) fn handle_tick(&mut self, tuning: &Tuning, outbox: &mut Outbox) -> Option<Duration> {
        if let Some(command) = self.heartbeat.poll_command(tuning) {
            outbox.after().push(self.interface, command);
        }
        self.heartbeat.poll_timeout(&self.traffic, tuning)
    }
}

/// The links that are up, by interface.
#[derive(Default)]
pub(crate) struct Links(BTreeMap<InterfaceId, Link>);

impl Links {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.0.values()
    }

    /// Those that lead to one router.
    pub fn to(&self, peer: RouterId) -> impl Iterator<Item = InterfaceId> {
        self.iter().filter(move |link| link.adjacency.peer == peer).map(Link::interface)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.0.values_mut()
    }

    pub(super) fn in_tree_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.iter_mut().filter(|link| link.in_tree)
    }

    pub(super) fn ids(&self) -> Vec<InterfaceId> {
        self.0.keys().copied().collect()
    }

    pub fn get(&self, id: InterfaceId) -> Option<&Link> {
        self.0.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: InterfaceId) -> Option<&mut Link> {
        self.0.get_mut(&id)
    }

    pub(super) fn insert(&mut self, link: Link) {
        let displaced = self.0.insert(link.interface, link);
        debug_assert!(displaced.is_none());
    }

    pub(super) fn remove(&mut self, id: InterfaceId) {
        self.0.remove(&id);
    }
}

impl Index<InterfaceId> for Links {
    type Output = Link;

    fn index(&self, id: InterfaceId) -> &Link {
        self.get(id).expect("only links that are up are named")
    }
}

impl IndexMut<InterfaceId> for Links {
    fn index_mut(&mut self, id: InterfaceId) -> &mut Link {
        self.get_mut(id).expect("only links that are up are named")
    }
}
