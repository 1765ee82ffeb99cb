//! Links and the network's map, as operators see and change them.

use serde::Serialize;
use tamis_dataplane::Ending;
use tamis_wire::message::{Code, Refusal};
use utoipa::ToSchema;

use crate::Control;
use crate::control::interfaces::Origin;
use crate::network::Link;

/// What a link is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    /// It is in the tree, and carries events.
    Forwarding,
    /// It is not needed: it carries only link state, types and heartbeats, or leads to this router itself.
    Standby,
    /// It is being dialled.
    #[default]
    Down,
}

/// One link, or one peer that is not linked.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct LinkView {
    /// The address that is dialled, or from which the peer called.
    pub peer: String,
    /// What it is doing.
    pub state: LinkState,
    /// The peer's name.
    pub name: Option<String>,
    /// Whether this router is the one that dials.
    pub dialled: bool,
    /// Its number among the connections.
    pub connection: Option<u64>,
    /// Why there is no connection.
    pub problem: Option<String>,
    /// The peer's types that cannot be used here, each with the reason.
    pub conflicts: Vec<String>,
    /// The boxes in the summaries sent to the peer.
    pub summary_boxes_out: usize,
    /// The boxes in the summaries received from it.
    pub summary_boxes_in: usize,
    /// Events received.
    pub events_in: u64,
    /// Events received that nobody on this side wanted.
    pub events_unwanted: u64,
    /// Their share of the events received.
    pub unwanted_share: f64,
    /// Events sent.
    pub events_out: u64,
    /// Events dropped.
    pub events_dropped: u64,
    /// Bytes received.
    pub bytes_in: u64,
    /// Bytes sent.
    pub bytes_out: u64,
    /// Those of them that were control messages, heartbeats aside.
    pub control_bytes_out: u64,
}

/// One router on the map.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RouterView {
    /// Its id, which is new on every start.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Whether it is this one.
    pub here: bool,
    /// The id at the far end of each of its links, and that link's state.
    pub links: Vec<(String, LinkState)>,
}

impl Control {
    /// Starts dialling `HOST:PORT`. Returns whether it is a new peer.
    pub fn add_peer(&mut self, address: &str) -> Result<bool, Refusal> {
        let is_host = |host: &str| {
            (1..=255).contains(&host.len()) && host.chars().all(|c| c.is_ascii_graphic() && c != '/')
        };
        if !address.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        {
            return Err(Refusal::new(
                Code::Protocol,
                format!("{address:.300?} is no peer's address: use HOST:PORT"),
            ));
        }
        Ok(self.network.peers.add(address, self.state.now))
    }

    /// Stops dialling a peer, and ends the link to it. A peer that dials in will come back.
    pub fn remove_peer(&mut self, address: &str) -> Result<(), Refusal> {
        let mut found = self.network.peers.0.remove(address).is_some();
        for id in self.interfaces.ids() {
            let origin = &self.interfaces[id].origin;
            if origin.address() == address
                && !self.interfaces[id].is_closing()
                && (matches!(origin, Origin::Dialled(_)) || self.network.links.contains_key(&id.0))
            {
                self.close(id, Ending::Refused(Refusal::new(Code::Removed, "an operator removed the link")));
                found = true;
            }
        }
        if found {
            Ok(())
        } else {
            Err(Refusal::new(Code::NotFound, format!("there is no link to {address:?}")))
        }
    }

    /// Every link, and every peer that is being dialled.
    pub fn links(&self) -> Vec<LinkView> {
        let mut views: Vec<LinkView> = self.network.links.values().map(|link| self.link_view(link)).collect();
        for (address, peer) in &self.network.peers.0 {
            if !views.iter().any(|view| view.dialled && view.peer == *address) {
                views.push(LinkView {
                    peer: address.clone(),
                    state: if peer.leads_here { LinkState::Standby } else { LinkState::Down },
                    dialled: true,
                    problem: peer.problem.clone(),
                    ..LinkView::default()
                });
            }
        }
        views.sort_by(|a, b| a.peer.cmp(&b.peer));
        views
    }

    /// Every router that this one reaches.
    pub fn map(&self) -> Vec<RouterView> {
        let (topology, tree) = (&self.network.topology, &self.network.sweep.tree);
        let state =
            |link| if tree.links.contains(&link) { LinkState::Forwarding } else { LinkState::Standby };
        let view = |router: &std::sync::Arc<tamis_wire::message::link::LinkState>| RouterView {
            id: router.router.to_string(),
            name: router.name.clone(),
            here: router.router == topology.own().router,
            links: router
                .links
                .iter()
                .map(|adjacency| (adjacency.peer.to_string(), state(adjacency.link)))
                .collect(),
        };
        topology.reachable().map(view).collect()
    }

    fn link_view(&self, link: &Link) -> LinkView {
        let (interface, catalog, flow) =
            (&self.interfaces[link.interface], &self.state.catalog, &link.traffic.flow);
        let upstreams =
            link.types.values().filter_map(|remote| remote.taken_as).flat_map(|id| &catalog[id].upstreams);
        let (events_in, events_unwanted) = (flow.events_in.get(), flow.events_unwanted.get());
        LinkView {
            peer: interface.origin.address().to_owned(),
            state: if link.forwarding { LinkState::Forwarding } else { LinkState::Standby },
            name: Some(link.peer.name.clone()),
            dialled: matches!(interface.origin, Origin::Dialled(_)),
            connection: Some(interface.connection),
            problem: None,
            conflicts: link.types.values().filter_map(|remote| remote.local.clone().err()).collect(),
            summary_boxes_out: upstreams
                .filter(|up| up.link == link.interface)
                .map(|up| up.summary.box_count())
                .sum(),
            summary_boxes_in: catalog.held_count(link.interface),
            events_in,
            events_unwanted,
            unwanted_share: events_unwanted as f64 / events_in.max(1) as f64,
            events_out: flow.events_out.get(),
            events_dropped: link.traffic.drops.total(),
            bytes_in: flow.bytes_in.get(),
            bytes_out: flow.bytes_out.get(),
            control_bytes_out: link.control_bytes_out,
        }
    }
}
