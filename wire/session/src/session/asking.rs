//! Requests.

use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::filter::{self, Params, Warning};
use tamis_wire::message::history::Cursor;
use tamis_wire::message::lane::{LaneKey, LaneOffer};
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{
    HEARTBEATS, HISTORY, REPAIR, REVISIONS, Request, RequestId, SubscriptionId, VALUES,
};

use super::Session;
use crate::requests::Pending;
use crate::tracker::Tracker;
use crate::view::View;
use crate::{Error, Matcher, Question, Subscription, Wording};

impl<M: Matcher> Session<M> {
    /// Makes a request that concerns no subscription.
    pub fn ask(&mut self, question: Question) {
        if let Question::Follow(since, until) = &question {
            self.tracker = Some(Box::new(Tracker::new(since, *until)));
        }
        let request = question.to_request(self.requests.next_id());
        self.send(Pending::Question(question.into()), |_| request);
    }

    /// Makes each subscription a view. If it `keeps_keys`, it knows which keys it has shown, and so can tell which have left
    /// during a reconnection.
    pub fn make_viewer(&mut self, viewing: Viewing, keeps_keys: bool) -> Result<(), Error> {
        self.check_values()?;
        self.view = Some(Box::new(View::new(viewing, keeps_keys)));
        self.ask(Question::View(viewing));
        Ok(())
    }

    /// Fails if the router would misread a type.
    pub fn check_type(&self, schema: &Schema) -> Result<(), Error> {
        if !schema.suits_release_1() && self.terms.is_none_or(|terms| terms.features & REVISIONS == 0) {
            return Err(Error::Misuse(
                "the router is of release 1, which has no `json` fields and cannot widen a field".to_owned(),
            ));
        }
        if schema.key().is_empty() { Ok(()) } else { self.check_values() }
    }

    fn check_values(&self) -> Result<(), Error> {
        let has_values = self.terms.is_some_and(|terms| terms.features & VALUES != 0);
        has_values.then_some(()).ok_or_else(|| {
            Error::Misuse("the router is of release 1, which has no keys or current values".to_owned())
        })
    }

    /// Asks for an answer once the router has taken every event so far, and stored it if syncs are durable.
    pub fn sync(&mut self) {
        let published = self.publications.published();
        if self.source.is_some() && !self.is_restored() {
            return self.deferred.push_back(Pending::Sync { published });
        }
        let request = self.requests.next_id();
        self.durability.iter_mut().for_each(|durability| durability.handle_request(request, published));
        let sync = if self.durability.is_some() {
            Request::DurableSync { request }
        } else {
            Request::Sync { request }
        };
        self.send(Pending::Sync { published }, |_| sync);
    }

    /// Whether the router has history, positions and sources.
    pub fn has_history(&self) -> bool {
        self.terms.is_some_and(|terms| terms.features & HISTORY != 0)
    }

    /// Tells the router that the subscriptions are made, if it waits for that to send their past.
    pub fn start_reading(&mut self) {
        if let Some(tracker) = self.tracker.as_mut().filter(|tracker| tracker.needs_read())
            && self.recovery.is_restored()
            && !self.requests.has_pattern()
        {
            tracker.handle_read_sent();
            self.send(Pending::Read, |request| Request::Read { request });
        }
    }

    /// How far the messages that have been polled go, once that is known.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.tracker.as_ref()?.cursor()
    }

    /// Whether the router sends lost datagrams again, and asks for them.
    pub fn has_repair(&self) -> bool {
        self.terms.is_some_and(|terms| terms.features & REPAIR != 0)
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
        self.subscriptions.ids().next().is_some() || self.subscriptions.patterns().next().is_some()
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

    /// Subscribes to every type whose name starts with `prefix`, now or later.
    pub fn subscribe_all(&mut self, prefix: &str, filter: &str, params: Params) -> Result<(), Error> {
        self.terms.unwrap_or_default().check_filter(filter, &params, &mut self.output)?;
        if !self.has_history() {
            return Err(Error::Misuse(
                "the router is too old to subscribe to types by the start of their names".to_owned(),
            ));
        }
        let is_new =
            self.subscriptions.add_pattern(prefix, Wording { filter: Some(filter.to_owned()), params });
        if !is_new {
            return Err(Error::Misuse(format!(
                "`{prefix}*` is subscribed to already: join the filters with OR"
            )));
        }
        self.send_pattern(Pending::SubscribeAll(prefix.to_owned()), prefix.to_owned());
        Ok(())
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
        self.unanswered() == 0 && self.durability.as_ref().is_none_or(|durability| durability.waiting() == 0)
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

    pub(super) fn send_subscribe(&mut self, pending: Pending, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get(id) else { return };
        let Wording { filter, params } = subscription.current.clone();
        let (type_name, filter) = (subscription.type_name.clone(), filter.unwrap_or_default());
        self.send(pending, |request| Request::Subscribe { request, id, type_name, filter, params });
    }

    pub(super) fn send_pattern(&mut self, pending: Pending, prefix: String) {
        let Wording { filter, params } = self.subscriptions.pattern(&prefix).cloned().unwrap_or_default();
        self.send(pending, |request| Request::SubscribeAll {
            request,
            prefix,
            filter: filter.unwrap_or_default(),
            params,
        });
    }

    pub(super) fn send_update(&mut self, id: SubscriptionId, Wording { filter, params }: Wording) {
        self.send(Pending::Update(id), |request| Request::Update { request, id, filter, params });
    }

    pub(super) fn send(&mut self, pending: Pending, request: impl FnOnce(RequestId) -> Request) {
        request(self.requests.next_id()).put_frame(&mut self.output);
        self.requests.push(pending);
    }
}
