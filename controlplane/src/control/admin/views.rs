//! The router, its types, its connections and their subscriptions, as operators see them.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tamis_dataplane::counters::{Histogram, Reading, Traffic};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::message::{OnSlow, Refusal, SubscriptionId};

use super::{no_connection, no_subscription, no_type};
use crate::Control;
use crate::control::interfaces::Phase;

/// The control plane's own figures. The cores' are in [`Handle::cores`](crate::Handle::cores).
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

impl Control {
    /// The router as a whole.
    pub fn overview(&self) -> Overview {
        let catalog = &self.state.catalog;
        Overview {
            name: self.network.topology.own().name.clone(),
            uptime: self.state.now - self.started,
            types: catalog.type_count(),
            subscriptions: catalog.subscription_count(),
            connections: self.interfaces.by_connection.len(),
            connections_opened: self.interfaces.opened,
            links: self.network.links.len(),
            settled: self.network.is_settled(),
            stopping: self.stopping,
            disconnects: self.disconnects.readings(),
        }
    }

    /// The time from a change's arrival to its acknowledgement.
    pub fn update_delay(&self) -> &Histogram {
        &self.answers.delay
    }

    /// The types from this name on, by name.
    pub fn types(&self, from: Bound<&str>) -> impl Iterator<Item = TypeView> {
        self.state.catalog.schemas(from).map(|(id, schema)| {
            let of_type = &self.state.catalog[id];
            TypeView {
                schema: schema.clone(),
                publishers: of_type.publishers,
                interests: of_type.interests.len(),
            }
        })
    }

    /// One type.
    pub fn type_named(&self, name: &str) -> Result<TypeView, Refusal> {
        let view = self.types(Bound::Included(name)).next();
        view.filter(|view| view.schema.name() == name).ok_or_else(|| no_type(name))
    }

    /// The connections from this number on, by number.
    pub fn connections(&self, from: u64) -> impl Iterator<Item = ConnectionView> {
        self.interfaces.by_connection.range(from..).map(|(&connection, &id)| {
            let (interface, catalog) = (&self.interfaces[id], &self.state.catalog);
            ConnectionView {
                connection,
                phase: match interface.phase {
                    Phase::Greeting => "greeting",
                    Phase::Client => "client",
                    Phase::Link => "link",
                    Phase::Closing { .. } => "closing",
                },
                name: interface.name.clone(),
                address: interface.origin.address().to_owned(),
                transport: interface.transport,
                token: interface.grant.name.clone(),
                core: self.interfaces.core(id),
                age: self.state.now - interface.opened,
                on_slow: interface.on_slow.clone(),
                subscriptions: catalog.held_count(id),
                publishes: interface
                    .advertised
                    .iter()
                    .map(|&type_id| catalog[type_id].name.clone())
                    .collect(),
                traffic: interface.traffic.clone(),
            }
        })
    }

    /// One connection.
    pub fn connection(&self, connection: u64) -> Result<ConnectionView, Refusal> {
        let view = self.connections(connection).next();
        view.filter(|view| view.connection == connection).ok_or_else(|| no_connection(connection))
    }

    /// Only the counters of the connections from this number on, which is far cheaper.
    pub fn traffic(&self, from: u64) -> impl Iterator<Item = (u64, Arc<Traffic>)> {
        let connections = self.interfaces.by_connection.range(from..);
        connections.map(|(&connection, &id)| (connection, self.interfaces[id].traffic.clone()))
    }

    /// One subscription.
    pub fn subscription(&self, connection: u64, id: SubscriptionId) -> Result<SubscriptionView, Refusal> {
        self.state.catalog.get(self.client(connection)?, id.0).ok_or_else(|| no_subscription(id))?;
        self.subscriptions(connection, id).next().ok_or_else(|| no_subscription(id))
    }

    /// The subscriptions from this one of this connection on, by connection and id.
    pub fn subscriptions(&self, from: u64, first: SubscriptionId) -> impl Iterator<Item = SubscriptionView> {
        let connections = self.interfaces.by_connection.range(from..);
        connections.filter(|&(_, &id)| self.interfaces[id].phase == Phase::Client).flat_map(
            move |(&connection, &id)| {
                let held = self.state.catalog.held_from(id, if connection == from { first.0 } else { 0 });
                held.filter_map(move |(type_id, interest)| {
                    let (filter, params) = interest.source.wording()?;
                    Some(SubscriptionView {
                        connection,
                        id: SubscriptionId(interest.key),
                        type_name: self.state.catalog[type_id].name.clone(),
                        filter,
                        params,
                        waiting: interest.is_waiting(),
                    })
                })
            },
        )
    }
}
