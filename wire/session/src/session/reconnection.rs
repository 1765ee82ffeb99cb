//! Going on over a new connection.

use std::collections::{HashMap, HashSet, VecDeque};

use tamis_wire::frame::Kind;
use tamis_wire::message::history::Cursor;
use tamis_wire::message::{GapReason, Loss, Refusal, Request, SubscriptionId};

use super::Session;
use super::incoming::notice_of;
use crate::requests::{Pending, Restore};
use crate::{Error, Matcher, Notice, Ready};

impl<M: Matcher> Session<M> {
    /// Whether all that was in force before a reconnection is in force again.
    #[inline]
    pub fn is_restored(&self) -> bool {
        self.recovery.is_restored()
    }

    /// The connection has broken. If it has a cursor, that is returned for the next connection to begin at, and the
    /// events that have not been polled are dropped, since they will come again.
    pub fn handle_break(&mut self) -> Option<Cursor> {
        self.cursor()?;
        self.keep_notices();
        self.cursor().cloned()
    }

    /// Goes on where `greeted`, the session of a connection that has only just been made, has got to. What was
    /// in force is asked for again, and then what had no answer. Only a source sends events again. It `has_moved` if
    /// this is another router than the last.
    pub fn handle_reconnection(&mut self, greeted: Self, has_moved: bool) {
        debug_assert!(greeted.is_welcome() && greeted.is_settled());
        self.keep_notices();
        let old = std::mem::replace(self, greeted);
        self.types.handle_reconnection(old.types);
        self.publications = old.publications;
        self.subscriptions = old.subscriptions;
        self.recovery = old.recovery;
        self.failures = old.failures;
        self.has_reconnected = true;
        self.durability = old.durability;
        self.view = old.view;
        self.view.iter_mut().for_each(|view| view.handle_reconnection());
        if let Some((mut source, greeted)) = old.source.zip(self.source.take()) {
            source.handle_reconnection(&greeted, has_moved);
            self.source = Some(source);
        }
        self.subscriptions.handle_reconnection();

        let mut unanswered = old.requests.into_unanswered();
        unanswered.extend(old.deferred);
        self.count_doubt(&mut unanswered);
        self.restore_types();
        self.restore_subscriptions(&unanswered);
        self.recovery.start(self.requests.unanswered());
        if self.source.is_some() {
            self.deferred = unanswered;
            self.resend_if_restored();
        } else {
            self.ask_again(unanswered);
        }
    }

    /// Notes the events that may be lost for good, and adds a durable sync that had no `Stored` to the `unanswered`.
    fn count_doubt(&mut self, unanswered: &mut VecDeque<Pending>) {
        let published = self.publications.published();
        self.publications.interrupt(self.source.as_ref().is_some_and(|source| source.may_resend()));
        self.publications.raise_doubt(self.source.as_ref().map_or(0, |source| source.missing()));
        let Some(durability) = &mut self.durability else { return };
        unanswered.extend(durability.interrupt().then_some(Pending::Sync { published }));
        let beyond_recall =
            self.source.as_ref().map_or(published, |it| if it.is_known() { 0 } else { it.forgotten() });
        self.publications.raise_doubt(durability.give_up(beyond_recall));
    }

    /// A source's events follow its advertisements, and precede whatever else it has asked.
    fn resend_if_restored(&mut self) {
        if let Some(source) = self.source.as_ref().filter(|_| self.recovery.is_restored()) {
            let resent = source.resend(|slot| self.publications.id_of_slot(slot), &mut self.output);
            self.publications.handle_resent(resent);
            let deferred = std::mem::take(&mut self.deferred);
            self.ask_again(deferred);
        }
    }

    /// Events that were not read fall into the gap, but news of subscriptions is kept.
    fn keep_notices(&mut self) {
        self.poll_answers().ok();
        while let Some((at, kind)) = self.inbox.pop_frame() {
            let frame = self.inbox.frame_at(at).filter(|_| kind == Kind::REPLY);
            if let Some(notice) = frame.and_then(|frame| notice_of(&frame.decode().ok()?)) {
                self.recovery.push(notice);
            }
        }
    }

    fn restore_types(&mut self) {
        for schema in self.publications.declarations() {
            self.send(Pending::Restore(Restore::Type), |request| Request::Declare { request, schema });
        }
        for (slot, schema) in self.publications.advertisements().into_iter().enumerate() {
            self.send(Pending::Restore(Restore::Publication(slot)), |request| Request::Advertise {
                request,
                schema,
            });
        }
    }

    fn restore_subscriptions(&mut self, unanswered: &VecDeque<Pending>) {
        let subscribing =
            |pending: &Pending| if let Pending::Subscribe(id) = *pending { Some(id) } else { None };
        let not_in_force: HashSet<_> = unanswered.iter().filter_map(subscribing).collect();
        let in_force: Vec<_> = self.subscriptions.ids().filter(|id| !not_in_force.contains(id)).collect();
        let is_asked = |prefix: &String| {
            unanswered.iter().any(|it| matches!(it, Pending::SubscribeAll(asked) if asked == prefix))
        };
        let patterns = Vec::from_iter(
            self.subscriptions.patterns().map(|(prefix, _)| prefix).filter(|it| !is_asked(it)).cloned(),
        );
        let resumes = self.tracker.as_ref().is_some_and(|tracker| tracker.goes_back())
            || self.view.as_ref().is_some_and(|view| view.is_current());
        if in_force.len() + patterns.len() > 0 && !resumes {
            self.recovery.push_gap();
        }
        for prefix in patterns {
            self.send_pattern(Pending::Restore(Restore::Pattern), prefix);
        }
        for id in in_force {
            self.send_subscribe(Pending::Restore(Restore::Subscription(id)), id);
        }
    }

    fn ask_again(&mut self, unanswered: VecDeque<Pending>) {
        let mut updates_sent = HashMap::<SubscriptionId, usize>::new();
        for pending in unanswered {
            match pending {
                Pending::Question(question) => self.ask(*question),
                Pending::Sync { .. } => self.sync(),
                Pending::Subscribe(id) => self.send_subscribe(pending, id),
                Pending::Update(id) => {
                    let sent = updates_sent.entry(id).or_default();
                    let change = self.subscriptions.get(id).and_then(|held| held.proposed.get(*sent));
                    *sent += 1;
                    // The router will refuse an update to a subscription that is gone, whatever it says.
                    self.send_update(id, change.cloned().unwrap_or_default());
                }
                Pending::Unsubscribe(id) => self.unsubscribe(id),
                Pending::SubscribeAll(prefix) => {
                    self.send_pattern(Pending::SubscribeAll(prefix.clone()), prefix)
                }
                Pending::Read | Pending::Restore(_) => {}
            }
        }
    }

    /// Takes the answer to one of the requests that restore the session.
    pub(super) fn handle_restored(
        &mut self,
        what: Restore,
        waiting: bool,
        refusal: Option<Refusal>,
    ) -> Result<(), Error> {
        self.recovery.handle_answer();
        // What came so far met only some of the subscriptions, on some of the routers, and so has holes.
        (self.resumed, self.stale) = (self.scanned, self.scanned);
        match (what, refusal) {
            (Restore::Type | Restore::Pattern, None) => {}
            (Restore::Type | Restore::Pattern, Some(refusal)) => {
                self.failures.push_back(Error::Refused(refusal))
            }
            (Restore::Publication(slot), Some(refusal)) => self.publications.restored(slot, Err(refusal)),
            (Restore::Publication(slot), None) => {
                let type_id = self.types.advertised_id(self.publications.name(slot))?;
                self.publications.restored(slot, Ok(type_id));
                let may_have_lost_events = self.publications.take_unannounced(slot);
                if may_have_lost_events {
                    Loss { reason: GapReason::Reconnect, count: None }.put_frame(type_id, &mut self.output);
                }
            }
            (Restore::Subscription(id), Some(refusal)) => {
                self.subscriptions.remove(id);
                self.recovery.push(Notice::Ended(id, refusal));
            }
            (Restore::Subscription(id), None) => {
                if !waiting && self.is_waiting(id) {
                    self.recovery.push(Notice::Active(id));
                }
                self.subscriptions.set_waiting(id, waiting);
            }
        }
        self.resend_if_restored();
        Ok(())
    }

    #[cold]
    pub(super) fn poll_recovery(&mut self) -> Result<Option<Ready>, Error> {
        self.poll_answers()?;
        if !self.recovery.holds_messages() {
            return self.poll_message();
        }
        Ok(self.recovery.poll_notice().map(|notice| Ready::Notice(Box::new(notice))))
    }
}
