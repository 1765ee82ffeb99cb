//! What the router sends, as answers and messages.

use tamis_wire::Event;
use tamis_wire::frame::{Kind, TypeId};
use tamis_wire::keyed::Key;
use tamis_wire::message::history::Mark;
use tamis_wire::message::{Code, GapReason, Loss, Refusal, Reply, RequestId};

use super::Session;
use crate::inbox::Offset;
use crate::requests::Pending;
use crate::{Delivery, Error, EventPlace, Gap, Matcher, Notice, Question, Ready, Terms, Wording, thinning};

/// Past so many that the application has not polled, it is told of no more rejected events.
const MAX_FAILURES: usize = 1 << 16;

impl<M: Matcher> Session<M> {
    /// Acts on every reply that has arrived, and leaves the messages for [`poll_message`](Self::poll_message).
    /// Refusals are kept for [`poll_failure`](Self::poll_failure).
    pub fn poll_answers(&mut self) -> Result<(), Error> {
        self.scanned = self.scanned.max(self.inbox.position());
        if self.scanned - self.inbox.position() > self.inbox_limit as Offset {
            self.inbox.replace_from(self.scanned, &thinning::shed(self.inbox.bytes_from(self.scanned)));
        }
        while let Some(frame) = self.inbox.frame_at(self.scanned) {
            let (at, bytes) = (self.scanned, frame.header.frame_bytes());
            self.scanned += bytes as Offset;
            // A client that never receives must not collect its answers, or its coverage, for ever.
            let is_first = at == self.inbox.position();
            match (frame.header.kind(), &mut self.tracker) {
                (Kind::REPLY, _) => {
                    let reply = frame.decode().map_err(Error::protocol)?;
                    if is_first && notice_of(&reply).is_none() {
                        self.inbox.consume(bytes);
                    }
                    self.handle_reply(reply)?;
                }
                (Kind::MARK, Some(tracker))
                    if is_first
                        && matches!(frame.decode(), Ok(Mark::Covered { .. } | Mark::Origin { .. })) =>
                {
                    tracker.handle_mark(frame)?;
                    self.inbox.consume(bytes);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Drops each unread event that a later one replaces, by having its value of `field`. A gap notice counts
    /// them. Returns what [`taken_bytes`](Self::taken_bytes) will be when the others have been polled.
    pub fn conflate(&mut self, field: &str) -> Result<u64, Error> {
        self.poll_answers()?;
        let start = self.inbox.position();
        if self.resumed <= start && self.recovery.is_restored() {
            let unread = &self.inbox.bytes_from(start)[..(self.scanned - start) as usize];
            let (kept, replaced) = thinning::conflate(unread, field, &self.types);
            self.inbox.replace_before(self.scanned, &kept);
            // The events have moved up, perhaps past the answer that made them stale.
            if self.stale > start {
                self.stale = self.scanned;
            }
            for (type_id, count) in replaced {
                let type_name = Some(self.types.schema(type_id)?.name().to_owned());
                self.recovery.push(Notice::Gap(Gap {
                    type_name,
                    reason: GapReason::Conflated,
                    count: Some(count),
                }));
            }
        }
        Ok(self.scanned)
    }

    /// Acts on replies up to the last answer that is due, and drops the messages before it. Returns whether
    /// that answer has come, or the first refusal.
    pub fn poll_answers_dropping_messages(&mut self) -> Result<bool, Error> {
        while !(self.is_welcome() && self.is_settled()) {
            let Some((at, kind)) = self.inbox.pop_frame() else { return Ok(false) };
            match (kind, &mut self.tracker) {
                (Kind::REPLY | Kind::MARK, _) => _ = self.examine(at)?,
                (Kind::EVENT, Some(tracker)) => _ = tracker.handle_event(),
                (_, Some(tracker)) => tracker.handle_gap(),
                (_, None) => {}
            }
        }
        Ok(true)
    }

    /// Fails with the oldest refusal that has not been returned yet.
    pub fn poll_failure(&mut self) -> Result<(), Error> {
        self.failures.pop_front().map_or(Ok(()), Err)
    }

    /// Moves to the next message, if one has arrived. It acts on the replies on its way, and returns their
    /// refusals.
    #[inline]
    pub fn poll_message(&mut self) -> Result<Option<Ready>, Error> {
        if self.recovery.holds_messages() {
            return self.poll_recovery();
        }
        loop {
            let Some((at, kind)) = self.inbox.pop_frame() else { return Ok(None) };
            if kind == Kind::EVENT {
                let is_new = self.tracker.as_mut().is_none_or(|tracker| tracker.handle_event());
                if !is_new {
                    continue;
                }
                if at >= self.stale && self.view.is_none() {
                    return Ok(Some(Ready::Event(EventPlace::new(at))));
                }
            }
            if let Some(ready) = self.examine(at)? {
                return Ok(Some(ready));
            }
        }
    }

    /// The unread input, if [`poll_message`](Self::poll_message) would give the events at its start as they are and note
    /// nothing of them. Otherwise it is empty. A driver may read those events itself.
    pub fn plain_input(&self) -> &[u8] {
        let start = self.inbox.position();
        let is_plain = self.tracker.is_none() && self.view.is_none() && !self.recovery.holds_messages();
        if is_plain && start >= self.stale { self.inbox.bytes_from(start) } else { &[] }
    }

    /// The driver has read so many bytes of whole events from the [plain input](Self::plain_input).
    pub fn handle_plain_read(&mut self, bytes: usize) {
        self.inbox.consume(bytes);
    }

    /// Reads the event that [`poll_message`](Self::poll_message) has just found.
    #[inline]
    pub fn delivery(&mut self, place: EventPlace) -> Result<Delivery<'_, M>, Error> {
        let frame = self.inbox.frame_at(place.position()).expect("the frame was whole when it was found");
        let type_id = frame.header.type_id();
        let tracker = self.tracker.as_deref().map(|tracker| (tracker, &self.router_name[..]));
        Ok(Delivery::new(type_id, self.types.schema(type_id)?, frame.body, &mut self.subscriptions, tracker))
    }

    /// Handles any frame but a fresh event.
    #[inline(never)]
    fn examine(&mut self, at: Offset) -> Result<Option<Ready>, Error> {
        let frame = self.inbox.frame_at(at).expect("the frame was whole when it was found");
        let notice = match frame.header.kind() {
            Kind::EVENT if at < self.resumed && self.view.is_none() => None,
            Kind::EVENT => {
                let is_fresh = at >= self.stale || (self.keeps_arrived && self.view.is_none());
                let mut delivery = self.delivery(EventPlace::new(at))?;
                let is_wanted = is_fresh || !delivery.matched().is_empty();
                if let Some((view, frame)) =
                    self.view.as_mut().zip(self.inbox.frame_at(at)).filter(|_| is_wanted)
                {
                    let schema = self.types.schema(frame.header.type_id())?;
                    view.handle_value(schema, &Event::trusted(schema, frame.body));
                }
                return Ok(is_wanted.then_some(Ready::Event(EventPlace::new(at))));
            }
            Kind::GAP => {
                let Loss { reason, count } = frame.decode().map_err(Error::protocol)?;
                let reason = if self.has_reconnected && reason == GapReason::Restart {
                    GapReason::Reconnect
                } else {
                    reason
                };
                self.tracker.iter_mut().for_each(|tracker| tracker.handle_gap());
                let type_name = match frame.header.type_id() {
                    TypeId::ANY => None,
                    type_id => Some(self.types.schema(type_id)?.name().to_owned()),
                };
                Some(Notice::Gap(Gap { type_name, reason, count }))
            }
            Kind::REPLY => {
                let reply: Reply = frame.decode().map_err(Error::protocol)?;
                let notice = notice_of(&reply);
                if at >= self.scanned {
                    self.scanned = self.inbox.position();
                    self.handle_reply(reply)?;
                    self.poll_failure()?;
                }
                notice
            }
            Kind::LEFT if let Some(view) = &mut self.view => {
                let schema = self.types.schema(frame.header.type_id())?;
                view.handle_left(schema, Key::parse(schema, frame.body).map_err(Error::protocol)?)
                    .map(Notice::Left)
            }
            Kind::MARK if let Some(view) = &mut self.view => {
                let is_marker = frame.decode() == Ok(Mark::Current) && !self.requests.has_subscribing();
                let Some(left) = is_marker.then(|| view.handle_marker(at)).flatten() else { return Ok(None) };
                left.into_iter()
                    .map(Notice::Left)
                    .chain([Notice::Current])
                    .for_each(|it| self.recovery.push(it));
                self.recovery.poll_notice()
            }
            Kind::MARK if let Some(tracker) = &mut self.tracker => tracker.handle_mark(frame)?,
            Kind(kind) => return Err(Error::protocol(format_args!("its kind is {kind}"))),
        };
        Ok(notice.map(|notice| Ready::Notice(Box::new(notice))))
    }

    fn handle_reply(&mut self, reply: Reply) -> Result<(), Error> {
        match reply {
            Reply::Welcome { features, router, max_event_bytes, max_filter_bytes, .. } => {
                self.router_name = router;
                self.terms = Some(Terms {
                    features: features & self.offered_features,
                    max_event_bytes: max_event_bytes as usize,
                    max_filter_bytes: max_filter_bytes as usize,
                });
            }
            Reply::Type { id, schema } => {
                if let Some(schema) = self.types.handle_type(id, schema)? {
                    self.subscriptions.handle_type(id, &schema);
                }
            }
            Reply::Done { request } => self.handle_answer(request, false, None)?,
            Reply::Waiting { request } => self.handle_answer(request, true, None)?,
            Reply::Refused { request, refusal } => self.handle_answer(request, false, Some(refusal))?,
            Reply::Active { id } => self.subscriptions.set_waiting(id, false),
            Reply::Ended { id, .. } => self.subscriptions.remove(id),
            Reply::Changed { id, filter, params } => {
                self.subscriptions.replace(id, Wording { filter: Some(filter), params });
            }
            Reply::Heartbeat => {}
            Reply::Pass(pass) => {
                self.tracker.iter_mut().for_each(|tracker| tracker.handle_pass(pass.clone()))
            }
            Reply::Matched { id, prefix, type_name } => {
                self.subscriptions.handle_match(id, &prefix, type_name)
            }
            Reply::Source { next, repeats, is_shared } => {
                self.source.iter_mut().for_each(|it| it.handle_report(next, repeats, is_shared))
            }
            Reply::Stored { request, refusal } => {
                self.durability.iter_mut().for_each(|durability| durability.handle_answer(request));
                self.failures.extend(refusal.map(Error::Refused));
            }
            Reply::Rejected { .. } if self.failures.len() >= MAX_FAILURES => {}
            Reply::Rejected { nth, refusal } => {
                self.failures
                    .push_back(Error::Rejected { nth: self.publications.nth_of_session(nth), refusal });
            }
            Reply::Lane { key, offer } => self.lane_offer = Some((key, offer)),
            Reply::Bye { refusal } => self.bye = Some(refusal),
        }
        Ok(())
    }

    fn handle_answer(
        &mut self,
        request: RequestId,
        waiting: bool,
        refusal: Option<Refusal>,
    ) -> Result<(), Error> {
        // A request that timed out holds on this router all the same.
        let accepted = refusal.as_ref().is_none_or(|refusal| refusal.code == Code::Timeout);
        let pending = self.requests.handle_answer(request)?;
        self.view
            .iter_mut()
            .filter(|_| pending.is_subscribing())
            .for_each(|view| view.handle_answer(self.scanned));
        let subscription = match pending {
            Pending::Restore(what) => {
                return self.handle_restored(what, waiting, refusal.filter(|_| !accepted));
            }
            Pending::Question(question) => {
                match *question {
                    Question::Declare(schema) if accepted => {
                        self.publications.declared(self.types.published_as(schema))
                    }
                    Question::Advertise(schema) if accepted => {
                        self.publications.advertised(
                            self.types.advertised_id(schema.name())?,
                            self.types.published_as(schema),
                        );
                    }
                    _ => {}
                }
                None
            }
            Pending::Sync { published } => {
                self.publications.confirm(published);
                // No `Stored` follows a refusal.
                self.durability.iter_mut().filter(|_| !accepted).for_each(|it| it.handle_answer(request));
                None
            }
            Pending::SubscribeAll(prefix) if !accepted => {
                self.subscriptions.remove_pattern(&prefix);
                None
            }
            Pending::Read | Pending::SubscribeAll(_) => None,
            Pending::Subscribe(id) if accepted => {
                self.subscriptions.set_waiting(id, waiting);
                Some(id)
            }
            Pending::Subscribe(id) => {
                self.subscriptions.remove(id);
                Some(id)
            }
            Pending::Update(id) => {
                self.subscriptions.conclude(id, accepted);
                self.stale = self.scanned;
                Some(id)
            }
            Pending::Unsubscribe(id) => {
                self.subscriptions.remove(id);
                self.stale = self.scanned;
                Some(id)
            }
        };
        if let Some(refusal) = refusal {
            self.failures.push_back(match subscription {
                None => Error::Refused(refusal),
                Some(id) => Error::Subscription { id, refusal },
            });
        }
        Ok(())
    }
}

/// What a subscriber is told of a reply.
pub(super) fn notice_of(reply: &Reply) -> Option<Notice> {
    match reply {
        Reply::Active { id } => Some(Notice::Active(*id)),
        Reply::Ended { id, refusal } => Some(Notice::Ended(*id, refusal.clone())),
        Reply::Matched { id, type_name, .. } => Some(Notice::Matched(*id, type_name.clone())),
        _ => None,
    }
}
