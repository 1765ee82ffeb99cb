//! What operators change: tokens, types, peers and connections.

use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{Ending, InterfaceId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal};
use tamis_wire::{Schema, SchemaError};

use crate::access::{Access, Secret};
use crate::catalog::{Catalog, no_type};
use crate::network::{Link, Network, peer_address};
use crate::outbox::Outbox;
use crate::patterns::Patterns;
use crate::sessions::{Handshakes, Origin, Review, Session, Sessions};
use crate::tuning::Tuning;
use crate::values::Values;

/// The parts that an operator's changes reach, as [`Control::operate`](crate::Control::operate) lends them.
pub struct Operator<'a> {
    pub(crate) now: Instant,
    pub(crate) tuning: &'a Tuning,
    pub(crate) sessions: &'a mut Sessions,
    pub(crate) handshakes: &'a mut Handshakes,
    pub(crate) catalog: &'a mut Catalog,
    pub(crate) patterns: &'a mut Patterns,
    pub(crate) network: &'a mut Network,
    pub(crate) values: &'a mut Values,
    pub(crate) outbox: &'a mut Outbox,
}

impl Operator<'_> {
    /// Replaces the tokens. A connection ends if its token is gone or allows less, and outlasts a new secret.
    pub fn set_access(&mut self, access: Access, peer_token: Option<Secret>) {
        self.handshakes.set_access(access, peer_token);
        let sessions = self.sessions.iter_from(0);
        let reviews = sessions.filter_map(|session| Some((session.id(), self.handshakes.review(session)?)));
        for (id, review) in Vec::from_iter(reviews) {
            match review {
                Review::End(refusal) => {
                    self.sessions.handle_end(id, Ending::Refused(refusal), self.now, self.outbox);
                }
                Review::Widen(grant) => {
                    let session = &mut self.sessions[id];
                    session.handle_widening(&grant);
                    self.catalog.handle_widening(id, session.grant().clone());
                    self.patterns.handle_widening(session);
                }
            }
        }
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

    /// Declares a type as a history's folder has it, and gives its id. It may have been given another expiry since.
    pub fn declare_stored(&mut self, schema: &Arc<Schema>) -> Result<TypeId, Refusal> {
        self.declare_with_id(schema.clone()).or_else(|refusal| {
            let lasting = Schema::clone(schema).with_key(schema.key_names(), None).map_err(|_| refusal)?;
            self.declare_with_id(lasting.into())
        })
    }

    /// Adds or grows a type whose events are laid out just so, and gives its id.
    fn declare_with_id(&mut self, schema: Arc<Schema>) -> Result<TypeId, Refusal> {
        self.catalog.declare(schema, None, self.tuning)
    }

    /// Removes a type that nothing uses.
    pub fn remove_type(&mut self, name: &str) -> Result<(), Refusal> {
        let type_id = self.catalog.types().declared(name)?;
        self.catalog.undeclare(name, self.network.links().count())?;
        self.network.handle_type_removed(type_id);
        self.values.handle_type_removed(type_id, self.now);
        Ok(())
    }

    /// Starts dialling `HOST:PORT[,cost=N][,transport=udp]`, or changes its link to be so. Returns whether it is a new peer.
    pub fn add_peer(&mut self, peer: &str) -> Result<bool, Refusal> {
        let dialled = Origin::Dialled(peer_address(peer).to_owned());
        let is_dialled = |link: &InterfaceId| *self.sessions[*link].origin() == dialled;
        let link = self.network.links().iter().map(Link::interface).find(is_dialled);
        let is_new = self.network.add_peer(peer, link, self.now)?;
        let transport = self.network.peers().get(dialled.address()).map(|peer| peer.transport());
        let is_outdated = |it: &Session| *it.origin() == dialled && Some(it.transport()) != transport;
        let refusal = Refusal::new(Code::Removed, "the link is made again, with another transport");
        self.sessions.end_all(is_outdated, &refusal, self.now, self.outbox);
        Ok(is_new)
    }

    /// Stops dialling a peer, and ends the link to it. A peer that dials in will come back.
    pub fn remove_peer(&mut self, address: &str) -> Result<(), Refusal> {
        let refusal = Refusal::new(Code::Removed, "an operator removed the link");
        let was_linked =
            self.sessions.end_all(|it| it.leads_to_peer(address), &refusal, self.now, self.outbox);
        let was_dialled = self.network.peers_mut().remove(address);
        let unknown = || Refusal::new(Code::NotFound, format!("there is no link to {address:?}"));
        if was_dialled || was_linked { Ok(()) } else { Err(unknown()) }
    }

    /// Ends a connection, after its queue has drained.
    pub fn disconnect(&mut self, connection: u64) -> Result<(), Refusal> {
        let id = self.sessions.find_open(connection)?;
        let refusal = Refusal::new(Code::Removed, "an operator ended the connection");
        self.sessions.handle_end(id, Ending::Refused(refusal), self.now, self.outbox);
        Ok(())
    }
}
