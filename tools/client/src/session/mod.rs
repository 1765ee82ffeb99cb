//! The client's side of the protocol, with no socket and no clock: calls fill `output`, and bytes
//! put into `inbox` come out as messages and answers.

mod input;
mod resume;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tamis_wire::codec::Codec;
use tamis_wire::frame::{self, PREAMBLE, TypeId};
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};
use tamis_wire::message::{FEATURES, Loss, Request, RequestId};

pub use self::input::Ready;
use self::resume::Restore;
use crate::inbox::{Inbox, Position};
use crate::publications::Publications;
use crate::subscriptions::{Subscriptions, Wording};
use crate::{Code, Error, Event, GapReason, OnSlow, Params, Publication, Refusal, Schema, SubscriptionId};

/// A request that concerns no subscription.
pub enum Question {
    Describe(String),
    Declare(Arc<Schema>),
    Advertise(Arc<Schema>),
    SetOnSlow(OnSlow),
    OpenLane(LaneWish),
}

/// A request that has no answer yet: what to do with the answer, and enough to ask again.
enum Pending {
    Question(Box<Question>),
    Sync { published: u64 },
    Subscribe(SubscriptionId),
    Update(SubscriptionId),
    Unsubscribe(SubscriptionId),
    Restore(Restore),
}

/// The router's limits, checked here so that passing one costs a call and not the connection.
#[derive(Clone, Copy)]
struct Limits {
    event_bytes: usize,
    filter_bytes: usize,
}

#[derive(Default)]
pub struct Session {
    pub output: Vec<u8>,
    pub inbox: Inbox,
    pub subscriptions: Subscriptions,
    pub publications: Publications,
    pub lane_offer: Option<(LaneKey, LaneOffer)>,
    schemas: BTreeMap<TypeId, Arc<Schema>>,
    limits: Option<Limits>,
    pending: VecDeque<Pending>,
    answered: u32,
    next_subscription: u64,
    /// Refusals that no call has returned yet.
    failures: VecDeque<Error>,
    bye: Option<Refusal>,
    /// Replies before this have taken effect. It is 0 until the preamble has been checked.
    scanned: Position,
    /// Events before this were matched against filters that have since changed.
    stale: Position,
    /// Events before this came while a reconnection was still restoring subscriptions, and fall into its gap.
    resumed: Position,
    /// How many of the requests that follow a reconnection have no answer yet.
    restoring: usize,
    /// Messages that come before anything in the inbox.
    notices: VecDeque<resume::Notice>,
}

impl Session {
    pub fn new(name: String, token: Option<String>) -> Self {
        let mut output = PREAMBLE.to_vec();
        Request::Hello { features: FEATURES, name, token }.put_frame(&mut output);
        Self { output, ..Self::default() }
    }

    pub fn is_welcome(&self) -> bool {
        self.limits.is_some()
    }

    pub fn unanswered(&self) -> usize {
        self.pending.len()
    }

    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn take_failure(&mut self) -> Result<(), Error> {
        self.failures.pop_front().map_or(Ok(()), Err)
    }

    /// Why the router ended the connection, if it has said so.
    pub fn farewell(&self) -> Option<Error> {
        self.bye.clone().map(Error::Closed)
    }

    /// What the answer to a [`Question::Describe`] means.
    pub fn described(&self, name: &str, answer: Result<(), Error>) -> Result<Option<Arc<Schema>>, Error> {
        match answer {
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => Ok(None),
            answer => answer.map(|()| self.subscriptions.type_named(name).map(|(_, schema)| schema.clone())),
        }
    }

    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let fits = self.limits.is_some_and(|limits| event.as_bytes().len() <= limits.event_bytes);
        if !fits || !std::ptr::eq(event.schema(), &**publication.schema()) {
            self.check_event(publication, event)?;
        }
        frame::put_event(self.publications.type_id(publication)?, event.as_bytes(), &mut self.output);
        self.publications.published += 1;
        Ok(())
    }

    fn check_event(&self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let (built, advertised) = (event.schema().name(), publication.schema().name());
        if built != advertised {
            return Err(Error::Misuse(format!(
                "an event of `{built}` cannot be published as `{advertised}`"
            )));
        }
        let limit = self.limits.map_or(0, |limits| limits.event_bytes);
        within(event.as_bytes().len(), limit, "event").map_err(Error::Refused)
    }

    pub fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        let type_id = self.publications.type_id(publication)?;
        Loss { reason: GapReason::Source, count }.put_frame(type_id, &mut self.output);
        Ok(())
    }

    pub fn ask(&mut self, question: Question) {
        let request = self.next_request();
        let request = match &question {
            Question::Describe(name) => Request::Describe { request, type_name: name.clone() },
            Question::Declare(schema) => Request::Declare { request, schema: schema.clone() },
            Question::Advertise(schema) => Request::Advertise { request, schema: schema.clone() },
            &Question::OpenLane(wish) => Request::OpenLane { request, wish },
            Question::SetOnSlow(policy) => Request::SetOnSlow { request, policy: policy.clone() },
        };
        self.send(Pending::Question(question.into()), &request);
    }

    pub fn sync(&mut self) {
        let request = self.next_request();
        self.send(Pending::Sync { published: self.publications.published }, &Request::Sync { request });
    }

    pub fn subscribe(
        &mut self,
        type_name: &str,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        self.check_filter(filter, &params)?;
        self.next_subscription += 1;
        let id = SubscriptionId(self.next_subscription);
        self.subscriptions.add(id, type_name.to_owned(), Wording { filter: Some(filter.to_owned()), params });
        self.send_subscribe(Pending::Subscribe(id), id);
        Ok(id)
    }

    pub fn update(&mut self, id: SubscriptionId, filter: Option<&str>, params: Params) -> Result<(), Error> {
        self.check_filter(filter.unwrap_or_default(), &params)?;
        let change = Wording { filter: filter.map(str::to_owned), params };
        self.subscriptions.propose(id, change.clone());
        self.send_update(id, change);
        Ok(())
    }

    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        let request = self.next_request();
        self.send(Pending::Unsubscribe(id), &Request::Unsubscribe { request, id });
    }

    fn check_filter(&mut self, filter: &str, params: &Params) -> Result<(), Error> {
        let start = self.output.len();
        params.put(&mut self.output);
        let bytes = filter.len() + self.output.drain(start..).len() - size_of::<u32>();
        within(bytes, self.limits.map_or(0, |limits| limits.filter_bytes), "filter").map_err(Error::Refused)
    }

    fn send_subscribe(&mut self, pending: Pending, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get(id) else { return };
        let Wording { filter, params } = subscription.current.clone();
        let (type_name, filter) = (subscription.type_name.clone(), filter.unwrap_or_default());
        self.send(
            pending,
            &Request::Subscribe { request: self.next_request(), id, type_name, filter, params },
        );
    }

    fn send_update(&mut self, id: SubscriptionId, Wording { filter, params }: Wording) {
        self.send(Pending::Update(id), &Request::Update { request: self.next_request(), id, filter, params });
    }

    fn next_request(&self) -> RequestId {
        RequestId(self.answered.wrapping_add(self.pending.len() as u32))
    }

    fn send(&mut self, pending: Pending, request: &Request) {
        request.put_frame(&mut self.output);
        self.pending.push_back(pending);
    }
}

fn within(bytes: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    let message =
        format!("the {what} has {bytes} bytes, and the router takes {limit} (its `limit.{what}_bytes`)");
    Err(Refusal::new(Code::Limit, message))
}
