//! Carries a session over to a new connection.
//!
//! What was in force is asked for again, and then what had no answer. No event is sent twice. The
//! subscriber hears of the gap only when every subscription is back, so that whatever it does to catch
//! up overlaps the new stream.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use tamis_wire::frame::Kind;
use tamis_wire::message::{Loss, Reply, Request};

use super::{Pending, Ready, Session};
use crate::{Error, Gap, GapReason, Message, Refusal, SubscriptionId};

/// Something that was in force, and has been asked for again.
pub(super) enum Restore {
    Type,
    Publication(usize),
    Subscription(SubscriptionId),
}

pub(super) enum Notice {
    Gap,
    Active(SubscriptionId),
    Ended(SubscriptionId, Refusal),
}

impl Session {
    #[inline]
    pub fn is_restored(&self) -> bool {
        self.restoring == 0
    }

    /// Goes on where `greeted`, the session of a connection that has only just been made, has got to.
    pub fn resume(&mut self, greeted: Self) {
        self.keep_notices();
        let old = std::mem::replace(self, greeted);
        (self.subscriptions, self.publications) = (old.subscriptions, old.publications);
        (self.next_subscription, self.failures, self.notices) =
            (old.next_subscription, old.failures, old.notices);
        self.subscriptions.forget_types();
        self.publications.interrupt();
        self.restore_types();
        self.restore_subscriptions(&old.pending.iter().filter_map(Pending::new_subscription).collect());
        self.restoring = self.pending.len();
        let mut updates_sent = HashMap::new();
        old.pending.into_iter().for_each(|pending| self.ask_again(pending, &mut updates_sent));
    }

    /// Events that were not read fall into the gap, but news of subscriptions is kept.
    fn keep_notices(&mut self) {
        self.look_ahead().ok();
        let mut inbox = take(&mut self.inbox);
        while let Some(frame) = inbox.frame_at(inbox.position()) {
            match (frame.header.kind() == Kind::REPLY).then(|| frame.decode()) {
                Some(Ok(Reply::Active { id })) => self.notices.push_back(Notice::Active(id)),
                Some(Ok(Reply::Ended { id, refusal })) => self.notices.push_back(Notice::Ended(id, refusal)),
                _ => {}
            }
            inbox.consume(frame.header.frame_bytes());
        }
    }

    fn restore_types(&mut self) {
        for schema in self.publications.declarations() {
            self.send(
                Pending::Restore(Restore::Type),
                &Request::Declare { request: self.next_request(), schema },
            );
        }
        for (slot, schema) in self.publications.advertisements().into_iter().enumerate() {
            let request = Request::Advertise { request: self.next_request(), schema };
            self.send(Pending::Restore(Restore::Publication(slot)), &request);
        }
    }

    fn restore_subscriptions(&mut self, unanswered: &HashSet<SubscriptionId>) {
        let held: Vec<_> = self.subscriptions.ids().filter(|id| !unanswered.contains(id)).collect();
        if !held.is_empty() && !self.notices.iter().any(|notice| matches!(notice, Notice::Gap)) {
            self.notices.push_back(Notice::Gap);
        }
        held.into_iter().for_each(|id| self.send_subscribe(Pending::Restore(Restore::Subscription(id)), id));
    }

    fn ask_again(&mut self, pending: Pending, updates_sent: &mut HashMap<SubscriptionId, usize>) {
        match pending {
            Pending::Question(question) => self.ask(*question),
            Pending::Sync { .. } => self.sync(),
            Pending::Subscribe(id) => self.send_subscribe(pending, id),
            Pending::Update(id) => {
                let nth = updates_sent.entry(id).and_modify(|sent| *sent += 1).or_default();
                // The router will refuse an update to a subscription that is gone, whatever it says.
                let change =
                    self.subscriptions.get(id).and_then(|subscription| subscription.proposed.get(*nth));
                self.send_update(id, change.cloned().unwrap_or_default());
            }
            Pending::Unsubscribe(id) => self.unsubscribe(id),
            Pending::Restore(_) => {}
        }
    }

    /// Takes the answer to one of the requests that restore the session.
    pub(super) fn restored(
        &mut self,
        what: Restore,
        waiting: bool,
        refusal: Option<Refusal>,
    ) -> Result<(), Error> {
        self.restoring -= 1;
        // What came so far met only some of the subscriptions, on some of the routers, and so has holes.
        (self.resumed, self.stale) = (self.scanned, self.scanned);
        match (what, refusal) {
            (Restore::Type, refusal) => self.failures.extend(refusal.map(Error::Refused)),
            (Restore::Publication(slot), Some(refusal)) => self.publications.restored(slot, Err(refusal)),
            (Restore::Publication(slot), None) => {
                let type_id = self.type_id(self.publications.name(slot))?;
                self.publications.restored(slot, Ok(type_id));
                if self.publications.take_unannounced(slot) {
                    Loss { reason: GapReason::Reconnect, count: None }.put_frame(type_id, &mut self.output);
                }
            }
            (Restore::Subscription(id), Some(refusal)) => {
                self.subscriptions.remove(id);
                self.notices.push_back(Notice::Ended(id, refusal));
            }
            (Restore::Subscription(id), None) => {
                if !waiting && self.subscriptions.get(id).is_some_and(|subscription| subscription.waiting) {
                    self.notices.push_back(Notice::Active(id));
                }
                self.subscriptions.set_waiting(id, waiting);
            }
        }
        Ok(())
    }

    #[cold]
    pub(super) fn next_notice(&mut self) -> Result<Option<Ready>, Error> {
        self.look_ahead()?;
        if !self.is_restored() {
            return Ok(None);
        }
        let message = match self.notices.pop_front() {
            Some(Notice::Gap) => {
                Message::Gap(Gap { type_name: None, reason: GapReason::Reconnect, count: None })
            }
            Some(Notice::Active(id)) => Message::Active(id),
            Some(Notice::Ended(id, refusal)) => Message::Ended(id, refusal),
            None => return self.advance(),
        };
        Ok(Some(Ready::Other(Box::new(message))))
    }
}

impl Pending {
    fn new_subscription(&self) -> Option<SubscriptionId> {
        if let Self::Subscribe(id) = *self { Some(id) } else { None }
    }
}
