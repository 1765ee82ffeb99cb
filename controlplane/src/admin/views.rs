//! The router, its types, its connections and their subscriptions, as operators see them.

use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::counters::{Reading, Traffic};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::message::{OnSlow, SubscriptionId};

use crate::catalog::Catalog;
use crate::network::Network;
use crate::sessions::{Phase, Sessions};

/// The control plane's own figures. Each core has its own [`counters`](crate::counters).
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Overview {
    pub name: String,
    pub uptime: Duration,
    pub types: usize,
    /// Clients' subscriptions, without the boxes of links.
    pub subscriptions: usize,
    /// Connections of every kind, links included.
    pub connections: usize,
    pub connections_opened: u64,
    pub links: usize,
    /// Whether the routers agree on their tree, so that acknowledgements do not wait for that.
    pub settled: bool,
    pub stopping: bool,
    pub disconnects: Vec<Reading>,
}

/// One type.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct TypeView {
    pub schema: Arc<Schema>,
    /// Its publishers on this router.
    pub publishers: usize,
    /// Its subscriptions here, and the boxes of links' summaries.
    pub interests: usize,
}

/// One connection.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct ConnectionView {
    pub connection: u64,
    /// `greeting`, `client`, `link` or `closing`.
    pub phase: &'static str,
    pub name: String,
    pub address: String,
    pub transport: &'static str,
    /// The name of its token.
    pub token: String,
    /// Those that its handshake agreed on.
    pub features: u64,
    pub core: usize,
    pub age: Duration,
    pub on_slow: OnSlow,
    pub subscriptions: usize,
    pub publishes: Vec<String>,
    pub traffic: Arc<Traffic>,
}

/// One subscription.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct SubscriptionView {
    pub connection: u64,
    pub id: SubscriptionId,
    pub type_name: String,
    pub filter: String,
    pub params: Params,
    pub waiting: bool,
}

pub(crate) fn overview(
    sessions: &Sessions,
    catalog: &Catalog,
    network: &Network,
    uptime: Duration,
) -> Overview {
    Overview {
        name: network.topology().own().name.clone(),
        uptime,
        types: catalog.types().count(),
        subscriptions: catalog.interests().subscription_count(),
        connections: sessions.count(),
        connections_opened: sessions.ever_opened(),
        links: network.links().count(),
        settled: network.is_settled(),
        stopping: sessions.is_stopping(),
        disconnects: sessions.disconnects(),
    }
}

pub(crate) fn types(catalog: &Catalog, from: Bound<&str>) -> impl Iterator<Item = TypeView> {
    catalog.types().iter_from(from).map(|(id, schema)| TypeView {
        schema: schema.clone(),
        publishers: catalog.types().publishers(id),
        interests: catalog.interests().count_in(id),
    })
}

pub(crate) fn connections(
    sessions: &Sessions,
    catalog: &Catalog,
    from: u64,
    now: Instant,
) -> impl Iterator<Item = ConnectionView> {
    sessions.iter_from(from).map(move |session| ConnectionView {
        connection: session.connection(),
        phase: match session.phase() {
            Phase::Greeting => "greeting",
            Phase::Client => "client",
            Phase::Link => "link",
            Phase::Closing { .. } => "closing",
        },
        name: session.identity().name.clone(),
        address: session.origin().address().to_owned(),
        transport: session.transport().name(),
        token: session.grant().name.clone(),
        features: session.identity().features,
        core: sessions.core(session.id()),
        age: session.age(now),
        on_slow: session.on_slow().clone(),
        subscriptions: catalog.interests().count_of(session.id()),
        publishes: session.advertised().iter().map(|&id| catalog.types().name(id).to_owned()).collect(),
        traffic: session.traffic().clone(),
    })
}

pub(crate) fn subscriptions(
    sessions: &Sessions,
    catalog: &Catalog,
    from: u64,
    first: SubscriptionId,
) -> impl Iterator<Item = SubscriptionView> {
    let clients = sessions.iter_from(from).filter(|session| session.phase() == Phase::Client);
    clients.flat_map(move |session| {
        let connection = session.connection();
        let held = catalog.interests().iter_from(session.id(), if connection == from { first.0 } else { 0 });
        held.filter_map(move |(place, interest)| {
            let (filter, params) = interest.source().wording().ok()?;
            Some(SubscriptionView {
                connection,
                id: SubscriptionId(interest.key()),
                type_name: catalog.types().name(place.type_id).to_owned(),
                filter,
                params,
                waiting: interest.is_waiting(),
            })
        })
    })
}
