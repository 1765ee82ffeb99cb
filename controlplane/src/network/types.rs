//! Types, which spread over every link, and what each of the peer's is here.

use std::sync::Arc;

use tamis_dataplane::{Command, InterfaceId};
use tamis_summary::{Mirror, Piece};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Code, GapReason, Loss, Refusal};

use super::{Context, Network};
use crate::access::Grant;
use crate::catalog::{Catalog, Declared, Source, past_limit};

/// A frame's header has room for this much of a type's id. The rest of a key numbers the piece.
const TYPE_ID_BITS: u32 = 24;

/// A type as the peer has it.
pub(crate) struct RemoteType {
    link: InterfaceId,
    id: TypeId,
    pub schema: Arc<Schema>,
    /// The same type here, or why it is not.
    pub local: Result<TypeId, String>,
    /// Whether the peer offers it.
    pub offered: bool,
    /// The type as which its events are taken, and for which a summary goes to the peer.
    pub taken_as: Option<TypeId>,
    /// What the peer's side wants of it.
    pub mirror: Mirror,
}

impl RemoteType {
    /// Makes the catalog agree with a piece of the mirror.
    pub fn enforce(
        &self,
        (piece, bounds): Piece,
        grant: &Grant,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let key = self.key(piece.0);
        match (bounds, &self.local) {
            (Some(bounds), &Ok(local)) if grant.may_subscribe(self.schema.name()) => {
                match context.catalog.put(self.link, key, local, Source::Box(bounds), None, context.tuning) {
                    // A token's filter that does not fit a type lets none of it through.
                    Err(refusal) if refusal.code != Code::Denied => return Err(refusal),
                    _ => {}
                }
            }
            _ => _ = context.catalog.remove(self.link, key),
        }
        Ok(())
    }

    /// Empties the mirror.
    pub fn forget(&mut self, catalog: &mut Catalog) {
        self.withdraw(catalog);
        self.mirror = Mirror::default();
    }

    fn withdraw(&self, catalog: &mut Catalog) {
        self.mirror.iter().for_each(|(piece, _)| _ = catalog.remove(self.link, self.key(piece.0)));
    }

    /// Moves the peer's interest to the type that its own now is, or out of the catalog.
    fn rebind(&mut self, local: Result<TypeId, String>, grant: &Grant, context: &mut Context<'_>) {
        self.withdraw(context.catalog);
        self.local = local;
        let moved =
            self.mirror.iter().try_for_each(|(id, bounds)| self.enforce((id, Some(bounds)), grant, context));
        if let Err(refusal) = moved {
            self.withdraw(context.catalog);
            self.local = Err(format!("type `{}` is not forwarded: {refusal}", self.schema.name()));
        }
    }

    fn key(&self, piece: u64) -> u64 {
        piece << TYPE_ID_BITS | u64::from(self.id.0)
    }
}

impl Network {
    /// Tells every peer of a type that is new here, or has grown.
    pub fn spread_type(&mut self, id: TypeId, schema: &Arc<Schema>, context: &mut Context<'_>) {
        for link in self.link_ids() {
            self.link(link).promise(&LinkMessage::Type { id, schema: schema.clone() }, context.outbox);
            if let Some(&remote) = self.link(link).type_ids.get(schema.name()) {
                self.reconcile(link, remote, context);
            }
        }
    }

    pub(super) fn handle_type(
        &mut self,
        from: InterfaceId,
        remote: TypeId,
        schema: Arc<Schema>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let link = self.link(from);
        if link.types.len() as u64 >= 2 * context.tuning.types || remote.0 >> TYPE_ID_BITS != 0 {
            return Err(past_limit("types", context.tuning.types));
        }
        let named = *link.type_ids.entry(schema.name().to_owned()).or_insert(remote);
        let held = link.types.entry(remote).or_insert_with(|| RemoteType {
            link: from,
            id: remote,
            schema: schema.clone(),
            local: Err(String::new()),
            offered: false,
            taken_as: None,
            mirror: Mirror::default(),
        });
        if named != remote || held.schema.name() != schema.name() || held.schema.reconcile(&schema).is_err() {
            return Err(Refusal::new(Code::Protocol, format!("the peer redefined its type {}", remote.0)));
        }
        // Its interest was checked against the latest stage, so an earlier one must not replace that.
        if schema.fields().len() > held.schema.fields().len() {
            held.schema = schema;
        }
        self.reconcile(from, remote, context);
        Ok(())
    }

    /// Works out which type here the peer's is, declaring it if need be. Definitions that conflict
    /// are reported, and exchange neither events nor interest.
    fn reconcile(&mut self, id: InterfaceId, remote: TypeId, context: &mut Context<'_>) {
        let link = self.link(id);
        let Some(held) = link.types.get_mut(&remote) else { return };
        let (schema, grant) = (held.schema.clone(), &link.grant);
        let permit =
            || grant.require(grant.declare, format_args!("declare or grow type `{}`", schema.name()));
        let declared = context.catalog.declare(schema.clone(), permit, context.tuning);
        let local = declared.as_ref().map(|&(local, _)| local).map_err(Refusal::to_string);
        if local != held.local {
            let was = held.local.clone();
            held.rebind(local, grant, context);
            if let Err(problem) = &held.local {
                tracing::warn!(peer = link.peer.name, problem, "a peer's type is not used");
            }
            // The link goes on forwarding, so nothing else would tell either side that this type has stopped.
            if let Some(local) = held.taken_as {
                context.outbox.after.push(id, Command::Interrupt(local));
            }
            if let Some(local) = was.ok().filter(|local| link.offers.contains(local)) {
                let mut gap = vec![];
                Loss { reason: GapReason::Route, count: None }.put_frame(local, &mut gap);
                context.outbox.after.push(id, Command::Send(gap));
            }
            self.review_remote(id, remote, context);
        }
        if let Ok((local, Declared::New | Declared::Grown)) = declared {
            self.learned_types.push(local);
            self.spread_type(local, &schema, context);
        }
    }

    pub(super) fn remote_type(
        &mut self,
        link: InterfaceId,
        remote: TypeId,
    ) -> Result<&mut RemoteType, Refusal> {
        self.link(link).types.get_mut(&remote).ok_or_else(|| undescribed(remote))
    }
}

pub(super) fn undescribed(remote: TypeId) -> Refusal {
    Refusal::new(Code::Protocol, format!("the peer never described its type {}", remote.0))
}
