//! The state machine itself.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tamis_wire::filter::{self, Params, Warning};
use tamis_wire::frame::{self, Kind, PREAMBLE, TypeId};
use tamis_wire::message::lane::{LaneKey, LaneOffer};
use tamis_wire::message::{
    Code, GapReason, HEARTBEATS, Loss, Refusal, Reply, Request, RequestId, SubscriptionId,
};
use tamis_wire::{Event, Schema};

use crate::inbox::{Inbox, Position};
use crate::publications::Publications;
use crate::recovery::Recovery;
use crate::requests::{Pending, Requests, Restore};
use crate::subscriptions::Subscriptions;
use crate::types::Types;
use crate::{
    Delivery, Error, EventPlace, Gap, Matcher, Notice, Publication, Question, Ready, Scan, Subscription,
    Terms, Wording, thinning,
};

/// Past so many that the application has not polled, it is told of no more rejected events.
const MAX_FAILURES: usize = 1 << 16;

/// A client's side of a session.
///
/// Its driver makes requests and publishes, and writes what [`poll_output`](Self::poll_output) then gives. It
/// reads into [`input_buffer`](Self::input_buffer), calls [`handle_input`](Self::handle_input), and polls for
/// answers or for messages.
pub struct Session<M = Scan> {
    /// The features that its `Hello` named.
    offered_features: u64,
    terms: Option<Terms>,
    output: Vec<u8>,
    inbox: Inbox,
    /// Past this many unread bytes, looking for answers drops events.
    inbox_limit: usize,
    received_bytes: u64,
    requests: Requests,
    types: Types,
    publications: Publications,
    subscriptions: Subscriptions<M>,
    recovery: Recovery,
    lane_offer: Option<(LaneKey, LaneOffer)>,
    /// Refusals that have not been polled.
    failures: VecDeque<Error>,
    bye: Option<Refusal>,
    /// Replies before this have taken effect.
    scanned: Position,
    /// Events before this were matched against filters that have since changed.
    stale: Position,
    /// Events before this came while a reconnection was still restoring subscriptions, and fall into its gap.
    resumed: Position,
}

/// The handshake, and the bytes in each direction.
impl<M: Matcher> Session<M> {
    /// A session whose output is the greeting, which offers `features`.
    pub fn new(features: u64, name: String, token: Option<String>) -> Self {
        let mut output = PREAMBLE.to_vec();
        Request::Hello { features, name, token }.put_frame(&mut output);
        Self {
            offered_features: features,
            terms: None,
            output,
            inbox: Inbox::default(),
            inbox_limit: usize::MAX,
            received_bytes: 0,
            requests: Requests::default(),
            types: Types::default(),
            publications: Publications::default(),
            subscriptions: Subscriptions::default(),
            recovery: Recovery::default(),
            lane_offer: None,
            failures: VecDeque::new(),
            bye: None,
            scanned: 0,
            stale: 0,
            resumed: 0,
        }
    }

    /// What the handshake on the present connection agreed on, once it has.
    pub fn terms(&self) -> Option<Terms> {
        self.terms
    }

    /// Whether the handshake is over.
    pub fn is_welcome(&self) -> bool {
        self.terms.is_some()
    }

    /// What is to be sent. It only grows, until [`handle_output_sent`](Self::handle_output_sent).
    #[inline]
    pub fn poll_output(&self) -> &[u8] {
        &self.output
    }

    /// All of the output has been sent.
    pub fn handle_output_sent(&mut self) {
        self.output.clear();
    }

    /// Room for a read of about `bytes`: at least half as many.
    pub fn input_buffer(&mut self, bytes: usize) -> &mut [u8] {
        self.inbox.room(bytes)
    }

    /// So many bytes have been read into the input buffer.
    pub fn handle_input(&mut self, bytes: usize) -> Result<(), Error> {
        self.received_bytes += bytes as u64;
        self.inbox.filled(bytes).map_err(|error| Error::Protocol(error.to_string()))
    }

    /// How much has been read on the present connection.
    #[inline]
    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// A number that grows as messages are polled.
    #[inline]
    pub fn taken_bytes(&self) -> u64 {
        self.inbox.position()
    }

    /// The size of its buffers.
    pub fn memory_bytes(&self) -> usize {
        self.inbox.memory_bytes() + self.output.capacity()
    }

    /// Has [`poll_answers`](Self::poll_answers) drop the events, with a gap notice, that come when so much is unread.
    pub fn limit_inbox(&mut self, bytes: usize) {
        self.inbox_limit = bytes;
    }

    /// How much of that has yet to be polled as messages.
    pub fn unread_bytes(&self) -> usize {
        self.inbox.unread_bytes()
    }

    /// Fails once the router has said that it ends the connection.
    pub fn check_open(&self) -> Result<(), Error> {
        self.bye.clone().map_or(Ok(()), |refusal| Err(Error::Closed(refusal)))
    }
}

/// Requests.
impl<M: Matcher> Session<M> {
    /// Makes a request that concerns no subscription.
    pub fn ask(&mut self, question: Question) {
        let request = question.to_request(self.requests.next_id());
        self.send(Pending::Question(question.into()), |_| request);
    }

    /// Asks for an answer once the router has taken every event so far.
    pub fn sync(&mut self) {
        self.send(Pending::Sync { published: self.publications.published() }, |request| Request::Sync {
            request,
        });
    }

    /// Whether the router takes heartbeats.
    pub fn has_heartbeats(&self) -> bool {
        self.terms.is_some_and(|terms| terms.features & HEARTBEATS != 0)
    }

    /// Says that the client is alive and how far it has read, if the router [takes that](Self::has_heartbeats).
    /// An `interval_ms` other than zero promises the next within that time.
    pub fn send_heartbeat(&mut self, interval_ms: u32, wants_reply: bool) {
        if self.has_heartbeats() {
            Request::Heartbeat { taken_bytes: self.taken_bytes(), interval_ms, wants_reply }
                .put_frame(&mut self.output);
        }
    }

    /// Whether it has any subscription.
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions.ids().next().is_some()
    }

    /// Whether it has published any event.
    pub fn is_publisher(&self) -> bool {
        self.publications.published() > 0
    }

    /// Subscribes, unless the filter passes the router's limit.
    pub fn subscribe(
        &mut self,
        type_name: &str,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        self.terms.unwrap_or_default().check_filter(filter, &params, &mut self.output)?;
        Ok(self.subscribe_unchecked(type_name, filter, params))
    }

    /// Subscribes, and leaves the limit to the router. So it need not wait for the handshake.
    pub fn subscribe_unchecked(&mut self, type_name: &str, filter: &str, params: Params) -> SubscriptionId {
        let id =
            self.subscriptions.add(type_name.to_owned(), Wording { filter: Some(filter.to_owned()), params });
        self.send_subscribe(Pending::Subscribe(id), id);
        id
    }

    /// With a filter, replaces a subscription's filter and parameters. Without, only the named parameters.
    pub fn update(&mut self, id: SubscriptionId, filter: Option<&str>, params: Params) -> Result<(), Error> {
        self.terms.unwrap_or_default().check_filter(filter.unwrap_or_default(), &params, &mut self.output)?;
        let change = Wording { filter: filter.map(str::to_owned), params };
        self.subscriptions.propose(id, change.clone());
        self.send_update(id, change);
        Ok(())
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        self.send(Pending::Unsubscribe(id), |request| Request::Unsubscribe { request, id });
    }

    /// How many requests have no answer yet.
    pub fn unanswered(&self) -> usize {
        self.requests.unanswered()
    }

    /// Whether every request has its answer.
    pub fn is_settled(&self) -> bool {
        self.unanswered() == 0
    }

    /// A subscription that has not ended.
    pub fn subscription(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.subscriptions.get(id)
    }

    /// Whether a subscription waits for its type.
    pub fn is_waiting(&self, id: SubscriptionId) -> bool {
        self.subscription(id).is_some_and(|subscription| subscription.waiting)
    }

    /// The likely mistakes in a subscription's filter and parameters, as they now are.
    pub fn warnings(&self, id: SubscriptionId) -> Vec<Warning> {
        let Some(Subscription { type_name, current, .. }) = self.subscription(id) else { return vec![] };
        let schema = self.schema(type_name).map(Arc::as_ref);
        filter::warnings(schema, current.filter.as_deref().unwrap_or_default(), &current.params)
    }

    /// A type that the router has described.
    pub fn schema(&self, name: &str) -> Option<&Arc<Schema>> {
        self.types.schema(self.types.id(name)?).ok()
    }

    /// The answer to a [`Question::OpenLane`].
    pub fn poll_lane_offer(&mut self) -> Option<(LaneKey, LaneOffer)> {
        self.lane_offer.take()
    }

    fn send_subscribe(&mut self, pending: Pending, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get(id) else { return };
        let Wording { filter, params } = subscription.current.clone();
        let (type_name, filter) = (subscription.type_name.clone(), filter.unwrap_or_default());
        self.send(pending, |request| Request::Subscribe { request, id, type_name, filter, params });
    }

    fn send_update(&mut self, id: SubscriptionId, Wording { filter, params }: Wording) {
        self.send(Pending::Update(id), |request| Request::Update { request, id, filter, params });
    }

    fn send(&mut self, pending: Pending, request: impl FnOnce(RequestId) -> Request) {
        request(self.requests.next_id()).put_frame(&mut self.output);
        self.requests.push(pending);
    }
}

/// Publishing.
impl<M: Matcher> Session<M> {
    /// The right to publish a type, once the router has accepted its [`Question::Advertise`].
    pub fn publication(&self, schema: Arc<Schema>) -> Result<Publication, Error> {
        self.publications.publication(schema)
    }

    /// The same as soon as the router has described the type, while other routers may have yet to confirm the
    /// advertisement. Its events may miss their subscribers, and it ends with the connection.
    pub fn unconfirmed_publication(&self, schema: Arc<Schema>) -> Option<Publication> {
        Some(self.publications.unconfirmed(self.types.id(schema.name())?, schema))
    }

    /// Adds an event to the output.
    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let fits = self.terms.is_some_and(|terms| event.as_bytes().len() <= terms.max_event_bytes);
        if !fits || !std::ptr::eq(event.schema(), &**publication.schema()) {
            self.check_event(publication, event)?;
        }
        frame::put_event(self.publications.type_id(publication)?, event.as_bytes(), &mut self.output);
        self.publications.count_event();
        Ok(())
    }

    /// Tells the type's subscribers that the publisher's own source lost events at this point.
    pub fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        let type_id = self.publications.type_id(publication)?;
        Loss { reason: GapReason::Source, count }.put_frame(type_id, &mut self.output);
        Ok(())
    }

    /// Fails, once, if a reconnection has left events in doubt.
    pub fn poll_unconfirmed(&mut self) -> Result<(), Error> {
        self.publications.take_doubt()
    }

    #[inline(never)]
    fn check_event(&self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let (built, advertised) = (event.schema().name(), publication.schema().name());
        if built != advertised {
            return Err(Error::Misuse(format!(
                "an event of `{built}` cannot be published as `{advertised}`"
            )));
        }
        self.terms.unwrap_or_default().check_event(event.as_bytes().len())
    }
}

/// What the router sends, as answers and messages.
impl<M: Matcher> Session<M> {
    /// Acts on every reply that has arrived, and leaves the messages for [`poll_message`](Self::poll_message).
    /// Refusals are kept for [`poll_failure`](Self::poll_failure).
    pub fn poll_answers(&mut self) -> Result<(), Error> {
        self.scanned = self.scanned.max(self.inbox.position());
        if self.scanned - self.inbox.position() > self.inbox_limit as Position {
            self.inbox.replace_from(self.scanned, &thinning::shed(self.inbox.bytes_from(self.scanned)));
        }
        while let Some(frame) = self.inbox.frame_at(self.scanned) {
            let (at, bytes) = (self.scanned, frame.header.frame_bytes());
            self.scanned += bytes as Position;
            if frame.header.kind() == Kind::REPLY {
                let reply = frame.decode().map_err(Error::protocol)?;
                // A client that never receives must not collect its answers for ever.
                if at == self.inbox.position() && !matches!(reply, Reply::Active { .. } | Reply::Ended { .. })
                {
                    self.inbox.consume(bytes);
                }
                self.handle_reply(reply)?;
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
            if kind == Kind::REPLY {
                self.examine(at)?;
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
            if kind == Kind::EVENT && at >= self.stale {
                return Ok(Some(Ready::Event(EventPlace::new(at))));
            }
            if let Some(ready) = self.examine(at)? {
                return Ok(Some(ready));
            }
        }
    }

    /// Reads the event that [`poll_message`](Self::poll_message) has just found.
    #[inline]
    pub fn delivery(&mut self, place: EventPlace) -> Result<Delivery<'_, M>, Error> {
        let frame = self.inbox.frame_at(place.position()).expect("the frame was whole when it was found");
        let type_id = frame.header.type_id();
        Ok(Delivery::new(type_id, self.types.schema(type_id)?, frame.body, &mut self.subscriptions))
    }

    /// Handles any frame but a fresh event.
    #[inline(never)]
    fn examine(&mut self, at: Position) -> Result<Option<Ready>, Error> {
        let frame = self.inbox.frame_at(at).expect("the frame was whole when it was found");
        let notice = match frame.header.kind() {
            Kind::EVENT if at < self.resumed => None,
            Kind::EVENT => {
                let is_wanted = !self.delivery(EventPlace::new(at))?.matched().is_empty();
                return Ok(is_wanted.then_some(Ready::Event(EventPlace::new(at))));
            }
            Kind::GAP => {
                let Loss { reason, count } = frame.decode().map_err(Error::protocol)?;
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
            Kind(kind) => return Err(Error::protocol(format_args!("its kind is {kind}"))),
        };
        Ok(notice.map(|notice| Ready::Notice(Box::new(notice))))
    }

    fn handle_reply(&mut self, reply: Reply) -> Result<(), Error> {
        match reply {
            Reply::Welcome { features, max_event_bytes, max_filter_bytes, .. } => {
                self.terms = Some(Terms {
                    features: features & self.offered_features,
                    max_event_bytes: max_event_bytes as usize,
                    max_filter_bytes: max_filter_bytes as usize,
                });
            }
            Reply::Type { id, schema } => {
                let is_current = self.types.handle_type(id, &schema)?;
                if is_current {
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
        let subscription = match self.requests.handle_answer(request)? {
            Pending::Restore(what) => {
                return self.handle_restored(what, waiting, refusal.filter(|_| !accepted));
            }
            Pending::Question(question) => {
                match *question {
                    Question::Declare(schema) if accepted => self.publications.declared(schema),
                    Question::Advertise(schema) if accepted => {
                        self.publications.advertised(self.types.advertised_id(schema.name())?, schema);
                    }
                    _ => {}
                }
                None
            }
            Pending::Sync { published } => {
                self.publications.confirm(published);
                None
            }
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

/// Going on over a new connection.
impl<M: Matcher> Session<M> {
    /// Whether all that was in force before a reconnection is in force again.
    #[inline]
    pub fn is_restored(&self) -> bool {
        self.recovery.is_restored()
    }

    /// Goes on where `greeted`, the session of a connection that has only just been made, has got to. What was
    /// in force is asked for again, and then what had no answer. No event is sent twice.
    pub fn handle_reconnection(&mut self, greeted: Self) {
        debug_assert!(greeted.is_welcome() && greeted.is_settled());
        self.keep_notices();
        let old = std::mem::replace(self, greeted);
        self.publications = old.publications;
        self.subscriptions = old.subscriptions;
        self.recovery = old.recovery;
        self.failures = old.failures;
        self.publications.interrupt();
        self.subscriptions.handle_reconnection();

        let unanswered = old.requests.into_unanswered();
        self.restore_types();
        self.restore_subscriptions(&unanswered);
        self.recovery.start(self.requests.unanswered());
        self.ask_again(unanswered);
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
        if !in_force.is_empty() {
            self.recovery.push_gap();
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
                Pending::Restore(_) => {}
            }
        }
    }

    /// Takes the answer to one of the requests that restore the session.
    fn handle_restored(
        &mut self,
        what: Restore,
        waiting: bool,
        refusal: Option<Refusal>,
    ) -> Result<(), Error> {
        self.recovery.handle_answer();
        // What came so far met only some of the subscriptions, on some of the routers, and so has holes.
        (self.resumed, self.stale) = (self.scanned, self.scanned);
        match (what, refusal) {
            (Restore::Type, None) => {}
            (Restore::Type, Some(refusal)) => self.failures.push_back(Error::Refused(refusal)),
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
        Ok(())
    }

    #[cold]
    fn poll_recovery(&mut self) -> Result<Option<Ready>, Error> {
        self.poll_answers()?;
        if !self.recovery.holds_messages() {
            return self.poll_message();
        }
        Ok(self.recovery.poll_notice().map(|notice| Ready::Notice(Box::new(notice))))
    }
}

/// What a subscriber is told of a reply.
fn notice_of(reply: &Reply) -> Option<Notice> {
    match reply {
        Reply::Active { id } => Some(Notice::Active(*id)),
        Reply::Ended { id, refusal } => Some(Notice::Ended(*id, refusal.clone())),
        _ => None,
    }
}
