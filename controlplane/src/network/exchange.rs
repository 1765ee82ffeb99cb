//! What flows over the tree: types in all directions, offers away from publishers, and summaries
//! of interest back toward them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tamis_dataplane::{Command, InterfaceId};
use tamis_summary::Mirror;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Code, OnSlow, Refusal};
use tamis_wire::summary::Change;

use super::link::RemoteType;
use super::{Context, Link, Network};
use crate::catalog::{Declared, Source, past_limit};
use crate::tuning::ms;

/// How much of a summary goes out in one commit. Events and heartbeats pass between the pieces.
const PIECE_BYTES: usize = 64 << 10;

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
        if link.types.len() as u64 >= 2 * context.tuning.types {
            return Err(past_limit("types", context.tuning.types));
        }
        let named = *link.type_ids.entry(schema.name().to_owned()).or_insert(remote);
        let held = link.types.entry(remote).or_insert_with(|| RemoteType {
            schema: schema.clone(),
            local: Err(String::new()),
            offered: false,
            taken_as: None,
            mirror: Mirror::default(),
            pieces: BTreeMap::new(),
        });
        if named != remote || held.schema.name() != schema.name() || held.schema.reconcile(&schema).is_err() {
            return Err(Refusal::new(Code::Protocol, format!("the peer redefined its type {}", remote.0)));
        }
        held.schema = schema;
        self.reconcile(from, remote, context);
        Ok(())
    }

    /// Works out which type here the peer's is, declaring it if need be. Definitions that conflict
    /// are reported, and exchange neither events nor interest.
    fn reconcile(&mut self, id: InterfaceId, remote: TypeId, context: &mut Context<'_>) {
        let link = self.link(id);
        let Some(held) = link.types.get_mut(&remote) else { return };
        let (schema, grant) = (held.schema.clone(), &link.grant);
        let declared = context.catalog.declare(
            schema.clone(),
            || grant.require(grant.declare, "declare types"),
            context.tuning,
        );
        let local = declared.as_ref().map(|&(local, _)| local).map_err(Refusal::to_string);
        if local != held.local {
            held.pieces = held.withdraw(id, context.catalog);
            match &local {
                Ok(local) => {
                    for (key, bounds) in held.pieces.values().filter(|_| grant.may_subscribe(schema.name())) {
                        context
                            .catalog
                            .put(id, *key, *local, Source::Box(bounds.clone()), context.tuning)
                            .ok();
                    }
                }
                Err(problem) => tracing::warn!(peer = link.peer.name, problem, "a peer's type is not used"),
            }
            held.local = local;
            self.review_remote(id, remote, context);
        }
        if let Ok((local, Declared::New | Declared::Grown)) = declared {
            self.learned_types.push(local);
            self.spread_type(local, &schema, context);
        }
    }

    pub(super) fn handle_offer(
        &mut self,
        from: InterfaceId,
        remote: TypeId,
        offered: bool,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.remote_type(from, remote)?.offered = offered;
        self.review_remote(from, remote, context);
        Ok(())
    }

    /// Takes a type's events from a link, and sends it a summary, exactly while the peer offers the
    /// type over the tree.
    fn review_remote(&mut self, id: InterfaceId, remote: TypeId, context: &mut Context<'_>) {
        let link = self.link(id);
        let Some(held) = link.types.get_mut(&remote) else { return };
        let usable = held.offered && link.attached && link.grant.may_publish(held.schema.name());
        let taken_as = held.local.as_ref().ok().copied().filter(|_| usable);
        let was_taken_as = std::mem::replace(&mut held.taken_as, taken_as);
        if was_taken_as == taken_as {
            return;
        }
        context.outbox.after.push(id, Command::Admit(remote, taken_as));
        if let Some(local) = was_taken_as {
            context.catalog.remove_upstream(local, id);
            if link.attached {
                link.tell(&LinkMessage::Forget { id: local }, context.outbox);
            }
            self.retract_later(local, context);
        }
        if let Some(local) = taken_as {
            context.catalog.add_upstream(local, id, context.tuning.summary_budget as usize);
            self.review_offers(local, false, context);
        }
    }

    /// Brings everything up to date after a link has joined or left the tree.
    pub(super) fn review_link(&mut self, id: InterfaceId, context: &mut Context<'_>) {
        for remote in self.link(id).types.keys().copied().collect::<Vec<_>>() {
            self.review_remote(id, remote, context);
        }
        if self.link(id).attached {
            let types: Vec<TypeId> =
                context.catalog.schemas(Bound::Unbounded).map(|(local, _)| local).collect();
            types.into_iter().for_each(|local| self.review_offers(local, false, context));
        }
        self.review_blocking(context);
    }

    /// The peer's offers and interest are void.
    pub(super) fn void(&mut self, id: InterfaceId, context: &mut Context<'_>) {
        for held in self.link(id).types.values_mut() {
            held.offered = false;
            held.forget(id, context.catalog);
        }
        self.handle_blocking(id, false, context);
        self.review_link(id, context);
    }

    /// Offers a type over each tree link that has a publisher on this side of it.
    pub fn review_offers(&mut self, local: TypeId, retract: bool, context: &mut Context<'_>) {
        let of_type = &context.catalog[local];
        for link in self.links.values_mut().filter(|link| link.attached) {
            let published =
                of_type.live || of_type.upstreams.iter().any(|upstream| upstream.link != link.interface);
            if published && link.grant.may_subscribe(&of_type.name) {
                if link.offers.insert(local) {
                    link.promise(&LinkMessage::Offer { id: local, offered: true }, context.outbox);
                }
            } else if retract && link.offers.remove(&local) {
                link.tell(&LinkMessage::Offer { id: local, offered: false }, context.outbox);
            }
        }
    }

    /// A publisher of this type has gone, here or beyond a link.
    pub fn retract_later(&mut self, local: TypeId, context: &Context<'_>) {
        self.narrowable.insert(local);
        self.narrow_at.get_or_insert(context.now + ms(context.tuning.narrow_delay_ms));
    }

    pub(super) fn handle_interest(
        &mut self,
        from: InterfaceId,
        remote: TypeId,
        changes: Vec<Change>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let Link { types, keys, grant, .. } = self.link(from);
        let held = types.get_mut(&remote).ok_or_else(|| undescribed(remote))?;
        let local = held.local.as_ref().ok().copied().filter(|_| grant.may_subscribe(held.schema.name()));
        for change in changes {
            let pieces = held
                .mirror
                .apply(&held.schema, change)
                .map_err(|error| Refusal::new(Code::Protocol, error))?;
            for (piece, bounds) in pieces {
                *keys += 1;
                let key = held.pieces.remove(&piece).map_or(*keys, |(key, _)| key);
                let Some(bounds) = bounds else {
                    context.catalog.remove(from, key);
                    continue;
                };
                held.pieces.insert(piece, (key, bounds.clone()));
                let put = local
                    .map(|local| context.catalog.put(from, key, local, Source::Box(bounds), context.tuning));
                // A token's filter that does not fit a type lets none of it through.
                if let Some(refusal) =
                    put.and_then(Result::err).filter(|refusal| refusal.code != Code::Denied)
                {
                    return Err(refusal);
                }
            }
        }
        Ok(())
    }

    /// Sends what has changed in the summaries: wider at once, narrower when that is due. While the
    /// tree is changing nothing narrows, since the routers do not yet agree on where publishers are.
    /// Returns whether there is more to send.
    pub(super) fn send_summaries(&mut self, context: &mut Context<'_>) -> bool {
        let settled = self.sweep.is_over();
        let narrow = self.narrow_at.take_if(|at| settled && *at <= context.now).is_some();
        if narrow {
            for local in std::mem::take(&mut self.narrowable) {
                let of_type = &mut context.catalog[local];
                of_type.live &= of_type.publishers > 0;
                self.review_offers(local, true, context);
                context.catalog.stirred.insert(local);
            }
        }
        self.links.values_mut().for_each(|link| link.probes.behind = false);
        for local in std::mem::take(&mut context.catalog.stirred) {
            let (mut busy, mut narrowed) = (false, false);
            for upstream in &mut context.catalog[local].upstreams {
                let (link, complete) = (self.link(upstream.link), upstream.is_complete());
                let summary = &mut upstream.summary;
                busy |= summary.maintain();
                link.probes.unprobed |= !complete || summary.has_widened();
                if complete && (summary.has_widened() || (narrow && summary.has_narrowed())) {
                    let changes = summary.take_changes(narrow, PIECE_BYTES);
                    if !changes.is_empty() {
                        link.tell(&LinkMessage::Interest { id: local, changes }, context.outbox);
                    }
                }
                let behind = !complete || summary.has_widened();
                link.probes.behind |= behind;
                busy |= behind;
                narrowed |= summary.has_narrowed();
            }
            context.catalog.stirred.extend(busy.then_some(local));
            if narrowed {
                self.retract_later(local, context);
            }
        }
        !context.catalog.stirred.is_empty()
    }

    pub(super) fn handle_blocking(&mut self, from: InterfaceId, blocking: bool, context: &mut Context<'_>) {
        let link = self.link(from);
        let blocking = blocking && link.grant.block;
        if std::mem::replace(&mut link.blocking, blocking) != blocking {
            context
                .outbox
                .after
                .push(from, Command::OnSlow(if blocking { OnSlow::Block } else { OnSlow::Drop }));
            self.review_blocking(context);
        }
    }

    /// A link holds publishers back, and loses nothing, exactly while a `block` subscriber is beyond it.
    pub fn review_blocking(&mut self, context: &mut Context<'_>) {
        let sources =
            self.blocking_clients + self.links.values().filter(|link| link.attached && link.blocking).count();
        for link in self.links.values_mut().filter(|link| link.attached) {
            let blocking = sources > usize::from(link.blocking);
            if std::mem::replace(&mut link.told_blocking, blocking) != blocking {
                link.promise(&LinkMessage::Blocking { blocking }, context.outbox);
            }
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

fn undescribed(remote: TypeId) -> Refusal {
    Refusal::new(Code::Protocol, format!("the peer never described its type {}", remote.0))
}
