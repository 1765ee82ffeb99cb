//! Interest, which flows back along the offers: summaries, and word of `block` subscribers.

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Code, OnSlow, Refusal};
use tamis_wire::summary::Change;

use super::types::undescribed;
use super::{Context, Link, Network};
use crate::catalog::Upstream;
use crate::outbox::Outbox;

/// How much of a summary goes into one message, and how much may be sent between two marks.
const PIECE_BYTES: usize = 64 << 10;
/// How many marks may be unanswered.
const MAX_MARKS: usize = 3;

/// Keeps summaries from filling a link. Events and heartbeats share its queue and its socket, and
/// would otherwise wait while the peer works through a whole table.
#[derive(Default)]
pub(crate) struct Window {
    unmarked_bytes: usize,
    unanswered_marks: usize,
}

impl Window {
    pub fn handle_answer(&mut self) {
        self.unanswered_marks = self.unanswered_marks.saturating_sub(1);
    }

    fn is_open(&self) -> bool {
        self.unanswered_marks < MAX_MARKS
    }
}

impl Link {
    /// Sends one piece of what has changed in a summary, if the window allows.
    fn send_changes(&mut self, id: TypeId, upstream: &mut Upstream, narrow: bool, outbox: &mut Outbox) {
        let is_due =
            |upstream: &Upstream| upstream.is_behind() || (narrow && upstream.summary.has_narrowed());
        self.probes.unprobed |= upstream.is_behind();
        if is_due(upstream) && upstream.is_complete() && self.window.is_open() {
            let changes = upstream.summary.take_changes(narrow, PIECE_BYTES);
            if !changes.is_empty() {
                self.window.unmarked_bytes += self.tell(&LinkMessage::Interest { id, changes }, outbox);
            }
            if self.window.unmarked_bytes >= PIECE_BYTES {
                self.window =
                    Window { unmarked_bytes: 0, unanswered_marks: self.window.unanswered_marks + 1 };
                self.tell(&LinkMessage::Mark, outbox);
            }
        }
        self.probes.behind |= upstream.is_behind();
    }
}

impl Network {
    pub(super) fn handle_interest(
        &mut self,
        from: InterfaceId,
        remote: TypeId,
        changes: Vec<Change>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let Link { types, grant, .. } = self.link(from);
        let held = types.get_mut(&remote).ok_or_else(|| undescribed(remote))?;
        for change in changes {
            let pieces = held
                .mirror
                .apply(&held.schema, change)
                .map_err(|error| Refusal::new(Code::Protocol, error))?;
            pieces.into_iter().try_for_each(|piece| held.enforce(piece, grant, context))?;
        }
        Ok(())
    }

    /// Sends what has changed in the summaries: wider at once, narrower when that is due. While the
    /// tree is changing nothing narrows, since the routers do not yet agree on where publishers are.
    /// Returns whether more can be done without waiting for a peer.
    pub(super) fn send_summaries(&mut self, context: &mut Context<'_>) -> bool {
        let settled = self.sweep.is_over();
        if self.narrow_at.take_if(|at| settled && *at <= context.now).is_some() {
            for local in std::mem::take(&mut self.narrowable) {
                let of_type = &mut context.catalog[local];
                of_type.live &= of_type.publishers > 0;
                self.review_offers(local, true, context);
                self.narrowing.insert(local);
                context.catalog.stirred.insert(local);
            }
        }
        self.links.values_mut().for_each(|link| link.probes.behind = false);
        let mut more = false;
        for local in std::mem::take(&mut context.catalog.stirred) {
            let narrow = self.narrowing.remove(&local) && settled;
            let (mut unfinished, mut narrowed) = (false, false);
            for upstream in &mut context.catalog[local].upstreams {
                let link = self.link(upstream.link);
                let regrouping = upstream.summary.maintain();
                link.send_changes(local, upstream, narrow, context.outbox);
                narrowed |= upstream.summary.has_narrowed();
                let unsent = upstream.is_behind() || (narrow && upstream.summary.has_narrowed());
                unfinished |= regrouping || unsent;
                more |= regrouping || !upstream.is_complete() || (unsent && link.window.is_open());
            }
            context.catalog.stirred.extend(unfinished.then_some(local));
            if narrowed && narrow {
                self.narrowing.insert(local);
            } else if narrowed {
                self.retract_later(local, context);
            }
        }
        more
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
}
