//! Links and the network's map, as operators see them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::catalog::Catalog;
use crate::network::{Link, Network};
use crate::sessions::{Session, Sessions};

/// What a link is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    /// It is in the tree, and carries events.
    Forwarding,
    /// It is not needed: it carries only link state, types and heartbeats, or leads to this router itself.
    Standby,
    /// It is being dialled, or its peer had called and has gone.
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
    /// The peer's name, or the last that it had.
    pub name: Option<String>,
    /// Its cost, where this router is the one that dials.
    pub cost: Option<u32>,
    /// What carries its events while it is up: `tcp` or `udp`.
    pub transport: Option<&'static str>,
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
    /// Those of them that came from history, after a change of route or a full queue.
    pub events_repaired: u64,
    /// The bytes that wait to be sent.
    pub queued_bytes: u64,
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

impl LinkState {
    fn of(is_forwarding: bool) -> Self {
        if is_forwarding { Self::Forwarding } else { Self::Standby }
    }
}

/// Every link, every peer that is being dialled, and every router that had called and has gone.
pub(super) fn links(network: &Network, sessions: &Sessions, catalog: &Catalog) -> Vec<LinkView> {
    let view = |link: &Link| link_view(link, &sessions[link.interface()], network, catalog);
    let mut views: Vec<LinkView> = network.links().iter().map(view).collect();
    for (address, peer) in network.peers().iter() {
        if !views.iter().any(|view| view.dialled && view.peer == address) {
            views.push(LinkView {
                peer: address.to_owned(),
                state: if peer.leads_here() { LinkState::Standby } else { LinkState::Down },
                dialled: true,
                name: peer.name().map(str::to_owned),
                cost: Some(peer.cost()),
                problem: peer.problem().map(str::to_owned),
                ..LinkView::default()
            });
        }
    }
    views.extend(network.peers().lost_callers().map(|(name, address, cause)| LinkView {
        peer: address.to_owned(),
        name: Some(name.to_owned()),
        problem: Some(cause.to_owned()),
        ..LinkView::default()
    }));
    views.sort_by(|a, b| a.peer.cmp(&b.peer));
    views
}

/// Every router that this one reaches.
pub(super) fn map(network: &Network) -> Vec<RouterView> {
    let (topology, tree) = (network.topology(), network.tree());
    let views = topology.reachable().map(|state| &state.links).map(|router| RouterView {
        id: router.router.to_string(),
        name: router.name.clone(),
        here: router.router == topology.own().router,
        links: Vec::from_iter(
            router.links.iter().map(|it| (it.peer.to_string(), LinkState::of(tree.links.contains(&it.link)))),
        ),
    });
    views.collect()
}

fn link_view(link: &Link, session: &Session, network: &Network, catalog: &Catalog) -> LinkView {
    let (id, flow) = (link.interface(), &session.traffic().flow);
    let types = network.peer_types(id);
    let upstreams = types.admitted().flat_map(|type_id| catalog.summaries().of_type(type_id));
    let (events_in, events_unwanted) = (flow.events_in.get(), flow.events_unwanted.get());
    LinkView {
        peer: session.origin().address().to_owned(),
        state: LinkState::of(link.is_forwarding()),
        name: Some(link.peer_name().to_owned()),
        dialled: session.origin().is_dialled(),
        cost: network
            .peers()
            .get(session.origin().address())
            .filter(|_| session.origin().is_dialled())
            .map(|peer| peer.cost()),
        transport: Some(session.transport().name()),
        connection: Some(session.connection()),
        problem: None,
        conflicts: types.conflicts().map(str::to_owned).collect(),
        summary_boxes_out: upstreams.filter(|it| it.link() == id).map(|it| it.box_count()).sum(),
        summary_boxes_in: catalog.interests().count_of(id),
        events_in,
        events_unwanted,
        unwanted_share: events_unwanted as f64 / events_in.max(1) as f64,
        events_out: flow.events_out.get(),
        events_repaired: flow.events_repaired.get(),
        queued_bytes: session.traffic().queued_bytes.get() + session.traffic().stream_bytes.get(),
        events_dropped: session.traffic().drops.total(),
        bytes_in: flow.bytes_in.get(),
        bytes_out: flow.bytes_out.get(),
        control_bytes_out: link.control_bytes_out(),
    }
}
