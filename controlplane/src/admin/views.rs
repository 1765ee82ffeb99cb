//! The router, its types, its connections and their subscriptions, as operators see them.

use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tamis_dataplane::counters::{Histogram, Reading, Traffic};
use tamis_dataplane::memory::Memory;
use tamis_index::KeySlots;
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::message::{OnSlow, Refusal, SubscriptionId};
use utoipa::ToSchema;

use super::{LinkView, RouterView, links};
use crate::access::Quotas;
use crate::acks::Acks;
use crate::catalog::{Catalog, no_subscription, no_type};
use crate::network::Network;
use crate::sessions::{Phase, Sessions, no_connection};
use crate::tokens::Tokens;
use crate::values::{Counts, Values};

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
    pub memory_bytes: usize,
    /// What `limit.memory_bytes` comes to.
    pub memory_limit_bytes: usize,
    pub values: Counts,
    pub views: usize,
    /// One for each link and each type that cannot cross it.
    pub type_conflicts: usize,
    /// By name.
    pub tokens: Vec<TokenView>,
}

/// What the holders of one token use together, and its quotas where it has them.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[allow(missing_docs)]
pub struct TokenView {
    pub name: String,
    pub connections: u64,
    pub subscriptions: u64,
    pub memory_bytes: u64,
    pub max_connections: Option<u64>,
    pub max_subscriptions: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub max_events_per_second: Option<u64>,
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
    /// Those whose origin this router is.
    pub keys: usize,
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

/// The control plane's parts, to be looked at.
#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub(crate) sessions: &'a Sessions,
    pub(crate) catalog: &'a Catalog,
    pub(crate) network: &'a Network,
    pub(crate) values: &'a Values,
    pub(crate) acks: &'a Acks,
    pub(crate) tokens: &'a Tokens,
    pub(crate) memory: &'a Memory,
    pub(crate) now: Instant,
    pub(crate) uptime: Duration,
}

impl<'a> Views<'a> {
    /// The router as a whole.
    pub fn overview(self) -> Overview {
        let Self { sessions, catalog, network, .. } = self;
        Overview {
            name: network.topology().own().name.clone(),
            uptime: self.uptime,
            types: catalog.types().count(),
            subscriptions: catalog.interests().subscription_count(),
            connections: sessions.count(),
            connections_opened: sessions.ever_opened(),
            links: network.links().count(),
            settled: network.is_settled(),
            stopping: sessions.is_stopping(),
            disconnects: sessions.disconnects(),
            memory_bytes: self.memory.used(),
            memory_limit_bytes: self.memory.limit(),
            values: self.values.counts(None),
            views: self.values.view_count(),
            type_conflicts: self
                .network
                .links()
                .iter()
                .map(|link| self.network.peer_types(link.interface()).conflicts().count())
                .sum(),
            tokens: self.tokens(),
        }
    }

    /// The router's name.
    pub fn name(self) -> &'a str {
        &self.network.topology().own().name
    }

    /// Whether the router has been asked to stop.
    pub fn is_stopping(self) -> bool {
        self.sessions.is_stopping()
    }

    /// The time from a change's arrival to its acknowledgement.
    pub fn update_delay(self) -> &'a Histogram {
        self.acks.delay()
    }

    fn tokens(self) -> Vec<TokenView> {
        let views = self.tokens.iter().map(|(name, usage)| {
            let Quotas { max_connections, max_subscriptions, max_memory_bytes, max_events_per_second } =
                self.tokens.quotas(name);
            TokenView {
                name: name.to_owned(),
                connections: usage.connections.used(),
                subscriptions: usage.subscriptions.used(),
                memory_bytes: usage.quota.bytes() as u64,
                max_connections,
                max_subscriptions,
                max_memory_bytes,
                max_events_per_second,
            }
        });
        views.collect()
    }

    /// The types from this name on, by name.
    pub fn types(self, from: Bound<&str>) -> impl Iterator<Item = TypeView> {
        let catalog = self.catalog;
        catalog.types().iter_from(from).map(move |(id, schema)| TypeView {
            schema: schema.clone().by_fields(None),
            publishers: catalog.types().publishers(id),
            interests: catalog.interests().count_in(id),
            keys: self.values.counts(Some(id)).keys,
        })
    }

    /// One type.
    pub fn type_named(self, name: &str) -> Result<TypeView, Refusal> {
        let view = self.types(Bound::Included(name)).next();
        view.filter(|view| view.schema.name() == name).ok_or_else(|| no_type(name))
    }

    /// The room that a type has for derived keys, to tell what would become of a filter's.
    pub fn key_slots(self, type_name: &str) -> Result<KeySlots, Refusal> {
        self.catalog.key_slots(type_name)
    }

    /// The connections from this number on, by number.
    pub fn connections(self, from: u64) -> impl Iterator<Item = ConnectionView> {
        let Self { sessions, catalog, now, .. } = self;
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

    /// One connection.
    pub fn connection(self, connection: u64) -> Result<ConnectionView, Refusal> {
        let view = self.connections(connection).next();
        view.filter(|view| view.connection == connection).ok_or_else(|| no_connection(connection))
    }

    /// Only the counters of the connections from this number on, which is far cheaper.
    pub fn traffic(self, from: u64) -> impl Iterator<Item = (u64, Arc<Traffic>)> {
        self.sessions.iter_from(from).map(|session| (session.connection(), session.traffic().clone()))
    }

    /// The subscriptions from this one of this connection on, by connection and id.
    pub fn subscriptions(self, from: u64, first: SubscriptionId) -> impl Iterator<Item = SubscriptionView> {
        let Self { sessions, catalog, .. } = self;
        let clients = sessions.iter_from(from).filter(|session| session.phase() == Phase::Client);
        clients.flat_map(move |session| {
            let connection = session.connection();
            let held =
                catalog.interests().iter_from(session.id(), if connection == from { first.0 } else { 0 });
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

    /// One subscription.
    pub fn subscription(self, connection: u64, id: SubscriptionId) -> Result<SubscriptionView, Refusal> {
        self.sessions.find_client(connection)?;
        let view = self.subscriptions(connection, id).next();
        view.filter(|view| (view.connection, view.id) == (connection, id)).ok_or_else(|| no_subscription(id))
    }

    /// Every link, and every peer that is being dialled.
    pub fn links(self) -> Vec<LinkView> {
        links::links(self.network, self.sessions, self.catalog)
    }

    /// Every router that this one reaches.
    pub fn map(self) -> Vec<RouterView> {
        links::map(self.network)
    }
}
