//! What operators may ask of the control plane. A call runs on the control thread, so each does little work.

use std::sync::Arc;

use tamis_dataplane::memory::Account;
use tamis_dataplane::{Ending, InterfaceId};
use tamis_wire::filter::Params;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, OnSlow, Refusal, SubscriptionId};
use tamis_wire::{Schema, SchemaError};

use super::Control;
use crate::access::{Access, Grant, Secret};
use crate::admin::Views;
use crate::catalog::no_type;
use crate::network::{Link, peer_address};
use crate::sessions::{Origin, Review};
use crate::tuning::Tuning;

impl Control {
    /// The tuning in force.
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// Applies a tuning, without touching any connection.
    pub fn tune(&mut self, tuning: Tuning) {
        if tuning.summary_budget != self.tuning.summary_budget {
            self.catalog.set_summary_budget(tuning.summary_budget as usize);
        }
        self.tuning = tuning;
        self.set_default_memory(self.default_memory_bytes);
        self.outbox.tune(self.settings());
    }

    /// The tokens in force.
    pub fn access(&self) -> &Access {
        self.handshakes.access()
    }

    /// Replaces the tokens. A connection ends if its token is gone or allows less, and outlasts a new secret.
    pub fn set_access(&mut self, access: Access, peer_token: Option<Secret>) {
        self.handshakes.set_access(access, peer_token);
        let sessions = self.sessions.iter_from(0);
        let reviews = sessions.filter_map(|session| Some((session.id(), self.handshakes.review(session)?)));
        for (id, review) in Vec::from_iter(reviews) {
            match review {
                Review::End(refusal) => {
                    self.sessions.handle_end(id, Ending::Refused(refusal), self.now, &mut self.outbox);
                }
                Review::Widen(grant) => {
                    let session = &mut self.sessions[id];
                    session.handle_widening(&grant);
                    self.catalog.handle_widening(id, session.grant().clone());
                    self.patterns.handle_widening(session);
                }
            }
        }
        self.propagate();
    }

    /// Replaces the token that is shown to the peers that are dialled from now on.
    pub fn set_peer_token(&mut self, token: Secret) {
        self.handshakes.set_peer_token(token);
    }

    /// Adds or grows a type.
    pub fn declare(&mut self, schema: Arc<Schema>) -> Result<(), Refusal> {
        self.declare_with_id(self.catalog.types().fitted(schema)).map(drop)
    }

    /// Revises a declared type to be as `wanted`, on every router. `renames` are pairs of an old name and a new one. If it
    /// `discards`, the type starts afresh, without its history and values. Returns each change in words.
    pub fn replace_type(
        &mut self,
        wanted: &Schema,
        renames: &[(String, String)],
        discards: bool,
    ) -> Result<Vec<String>, Refusal> {
        let type_id = self.catalog.types().declared(wanted.name())?;
        let held = self.catalog.types().schema(type_id).map(|held| held.clone().by_fields(None));
        let held = held.ok_or_else(|| no_type(wanted.name()))?;
        let replaced = match discards {
            true => held.discarded_for(wanted).map(|schema| (schema, vec!["started afresh".to_owned()])),
            false => held.replaced(wanted, renames, self.network.has_conflict(wanted.name())),
        };
        let advice = "; to start the type afresh, without its history and values, discard it";
        let refusal = |error| match error {
            SchemaError::Key { .. } => Refusal::new(Code::Conflict, format!("{error}{advice}")),
            error => Refusal::new(Code::Conflict, error),
        };
        let (schema, changes) = replaced.map_err(refusal)?;
        self.declare_with_id(schema).map(|_| changes)
    }

    /// Adds or grows a type whose events are laid out just so, and gives its id.
    pub fn declare_with_id(&mut self, schema: Arc<Schema>) -> Result<TypeId, Refusal> {
        let type_id = self.catalog.declare(schema, None, &self.tuning)?;
        self.propagate();
        Ok(type_id)
    }

    /// Takes back some of the values that the history's journal holds, before any connection opens.
    pub fn restore_values(&mut self, type_name: &str, token: &str, items: &[u8]) {
        let Ok(type_id) = self.catalog.types().declared(type_name) else { return };
        let (values, _, context) = self.values();
        values.restore(type_id, token, items, &context);
    }

    /// That was the last of them. Other routers will be offered the types that have any.
    pub fn handle_values_restored(&mut self) {
        self.values.handle_restored(self.now);
        self.network.set_history(&self.history);
    }

    /// Removes a type that nothing uses.
    pub fn remove_type(&mut self, name: &str) -> Result<(), Refusal> {
        let type_id = self.catalog.types().declared(name)?;
        self.catalog.undeclare(name, self.network.links().count())?;
        self.network.handle_type_removed(type_id);
        self.values.handle_type_removed(type_id, self.now);
        Ok(())
    }

    /// Starts dialling `HOST:PORT[,cost=N]`, or gives its link that cost. Returns whether it is a new peer.
    pub fn add_peer(&mut self, peer: &str) -> Result<bool, Refusal> {
        let dialled = Origin::Dialled(peer_address(peer).to_owned());
        let is_dialled = |link: &InterfaceId| *self.sessions[*link].origin() == dialled;
        let link = self.network.links().iter().map(Link::interface).find(is_dialled);
        self.network.add_peer(peer, link, self.now)
    }

    /// Stops dialling a peer, and ends the link to it. A peer that dials in will come back.
    pub fn remove_peer(&mut self, address: &str) -> Result<(), Refusal> {
        let refusal = Refusal::new(Code::Removed, "an operator removed the link");
        let was_linked =
            self.sessions.end_all(|it| it.leads_to_peer(address), &refusal, self.now, &mut self.outbox);
        self.propagate();
        let was_dialled = self.network.peers_mut().remove(address);
        let unknown = || Refusal::new(Code::NotFound, format!("there is no link to {address:?}"));
        if was_dialled || was_linked { Ok(()) } else { Err(unknown()) }
    }

    /// Ends a connection, after its queue has drained.
    pub fn disconnect(&mut self, connection: u64) -> Result<(), Refusal> {
        let id = self.sessions.find_open(connection)?;
        self.end(id, Ending::Refused(Refusal::new(Code::Removed, "an operator ended the connection")));
        Ok(())
    }

    /// Changes what happens when a client falls behind.
    pub fn change_on_slow(&mut self, connection: u64, policy: OnSlow) -> Result<(), Refusal> {
        self.requests(self.sessions.find_client(connection)?).set_on_slow(policy)?;
        self.propagate();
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
        self.requests(self.sessions.find_client(connection)?).change_subscription(id, filter, params)?;
        self.propagate();
        Ok(())
    }

    /// Ends a subscription, and tells its client.
    pub fn remove_subscription(&mut self, connection: u64, id: SubscriptionId) -> Result<(), Refusal> {
        self.requests(self.sessions.find_client(connection)?).remove_subscription(id)?;
        self.propagate();
        Ok(())
    }

    /// An account for what the holder of a token makes the API hold.
    pub fn open_account(&self, grant: &Grant) -> Arc<Account> {
        let usage = self.handshakes.tokens().get(&grant.name);
        Account::new(self.memory.clone(), usage.map(|usage| usage.quota.clone()))
    }

    /// What there is to see.
    pub fn view(&self) -> Views<'_> {
        let Self { sessions, catalog, network, values, acks, memory, now, .. } = self;
        let (tokens, uptime) = (self.handshakes.tokens(), *now - self.started);
        Views { sessions, catalog, network, values, acks, tokens, memory, now: *now, uptime }
    }
}
