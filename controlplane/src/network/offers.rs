//! Offers, which flow over the tree away from publishers, and so tell interest where to go.

use std::ops::Bound;

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;
use tamis_wire::message::link::LinkMessage;

use super::{Context, Network};
use crate::tuning::ms;

impl Network {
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
    pub(super) fn review_remote(&mut self, id: InterfaceId, remote: TypeId, context: &mut Context<'_>) {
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
            held.forget(context.catalog);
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

    /// A publisher or some interest has gone, here or beyond a link. Other routers need not hear at once.
    pub fn retract_later(&mut self, local: TypeId, context: &Context<'_>) {
        self.narrowable.insert(local);
        self.narrow_at.get_or_insert(context.now + ms(context.tuning.narrow_delay_ms));
    }
}
