//! What operators see and change. A call runs on the control thread, so each does little work.

mod links;
mod views;

use std::sync::Arc;

use tamis_dataplane::{Ending, InterfaceId};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::message::{Code, OnSlow, Refusal, Reply, SubscriptionId};

pub use self::links::{LinkState, LinkView, RouterView};
pub use self::views::{ConnectionView, Overview, SubscriptionView, TypeView};
use super::Control;
use super::answers::Scope;
use super::interfaces::{Origin, Phase};
use super::requests::{no_subscription, no_type};
use crate::access::{Access, Grant, Secret};
use crate::tuning::Tuning;

impl Control {
    /// The tuning in force.
    pub fn tuning(&self) -> Tuning {
        self.state.tuning
    }

    /// Applies a tuning, without touching any connection.
    pub fn tune(&mut self, tuning: Tuning) {
        if std::mem::replace(&mut self.state.tuning, tuning).summary_budget != tuning.summary_budget {
            self.state.catalog.set_summary_budget(tuning.summary_budget as usize);
        }
        self.retuned = true;
    }

    /// The tokens in force.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Replaces the tokens, and ends each connection whose token is gone or has other rights.
    pub fn set_access(&mut self, access: Access, peer_token: Option<Secret>) {
        (self.access, self.peer_token) = (access, peer_token);
        for id in self.interfaces.ids() {
            let interface = &self.interfaces[id];
            let showed_token =
                interface.phase != Phase::Greeting && matches!(interface.origin, Origin::Accepted(_));
            if showed_token && self.access.grant(interface.token).ok().as_ref() != Some(&interface.grant) {
                self.close(
                    id,
                    Ending::Refused(Refusal::new(Code::Denied, "its token was revoked or changed")),
                );
            }
        }
    }

    /// Adds or grows a type.
    pub fn declare(&mut self, schema: Arc<Schema>) -> Result<(), Refusal> {
        self.declare_as(&Grant::everything(), schema).map(drop)
    }

    /// Removes a type that nothing uses.
    pub fn remove_type(&mut self, name: &str) -> Result<(), Refusal> {
        let (id, _) = self.state.catalog.schema(name).ok_or_else(|| no_type(name))?;
        let of_type = &self.state.catalog[id];
        let (publishers, subscriptions, links) =
            (of_type.publishers, of_type.interests.len(), self.network.links.len());
        if publishers + subscriptions + links > 0 {
            let users = format!("{publishers} publishers, {subscriptions} subscriptions and {links} links");
            return Err(Refusal::new(
                Code::Conflict,
                format!("type `{name}` is in use by {users}: end those first"),
            ));
        }
        self.state.catalog.undeclare(id);
        Ok(())
    }

    /// Ends a connection, after its queue has drained.
    pub fn disconnect(&mut self, connection: u64) -> Result<(), Refusal> {
        let id = self.open_connection(connection, |_| true)?;
        self.close(id, Ending::Refused(Refusal::new(Code::Removed, "an operator ended the connection")));
        Ok(())
    }

    /// Changes what happens when a client falls behind.
    pub fn change_on_slow(&mut self, connection: u64, policy: OnSlow) -> Result<(), Refusal> {
        let id = self.client(connection)?;
        self.check_lane(id, !self.interfaces[id].advertised.is_empty(), &policy)?;
        self.set_on_slow(id, policy);
        Ok(())
    }

    /// Replaces a subscription's filter, and tells its client.
    pub fn change_subscription(
        &mut self,
        connection: u64,
        id: SubscriptionId,
        filter: String,
        params: Params,
    ) -> Result<(), Refusal> {
        let client = self.client(connection)?;
        self.update(client, id, Some(filter.clone()), params.clone())?;
        self.answer(client, Reply::Changed { id, filter, params }, Scope::Here);
        Ok(())
    }

    /// Ends a subscription, and tells its client.
    pub fn remove_subscription(&mut self, connection: u64, id: SubscriptionId) -> Result<(), Refusal> {
        let client = self.client(connection)?;
        if !self.state.catalog.remove(client, id.0) {
            return Err(no_subscription(id));
        }
        let refusal = Refusal::new(Code::Removed, "an operator removed the subscription");
        self.answer(client, Reply::Ended { id, refusal }, Scope::Here);
        Ok(())
    }

    fn client(&self, connection: u64) -> Result<InterfaceId, Refusal> {
        self.open_connection(connection, |phase| phase == Phase::Client)
    }

    fn open_connection(&self, connection: u64, fits: impl Fn(Phase) -> bool) -> Result<InterfaceId, Refusal> {
        let id = self.interfaces.by_connection.get(&connection).copied();
        let id = id.filter(|&id| !self.interfaces[id].is_closing() && fits(self.interfaces[id].phase));
        id.ok_or_else(|| no_connection(connection))
    }
}

fn no_connection(connection: u64) -> Refusal {
    Refusal::new(Code::NotFound, format!("there is no such connection as {connection}"))
}
