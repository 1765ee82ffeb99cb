//! The client's side of the protocol, with no socket and no clock: calls fill `output`, and bytes
//! put into `inbox` come out as messages and answers.

use std::collections::VecDeque;
use std::sync::Arc;

use tamis_wire::codec::Codec;
use tamis_wire::frame::{self, Kind, PREAMBLE, TypeId};
use tamis_wire::message::{FEATURES, Loss, Reply, Request, RequestId};

use crate::inbox::{Inbox, Position};
use crate::subscriptions::{Subscriptions, Wording};
use crate::{Code, Delivery, Error, Event, Gap, Message, Params, Refusal, Schema, SubscriptionId};

/// The right to publish one type on one client, from [`Client::advertise`](crate::Client::advertise).
#[derive(Clone, Debug)]
pub struct Publication {
    type_id: TypeId,
    schema: Arc<Schema>,
}

impl Publication {
    /// The type as it was advertised.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }
}

/// What to do with a request's answer.
#[derive(Clone, Copy)]
enum Pending {
    Other,
    Subscribe(SubscriptionId),
    Update(SubscriptionId),
    Unsubscribe(SubscriptionId),
}

/// The router's limits, checked here so that passing one costs a call and not the connection.
#[derive(Clone, Copy)]
struct Limits {
    event_bytes: usize,
    filter_bytes: usize,
}

/// Where the next message is.
pub(crate) enum Ready {
    Event(Position),
    Other(Box<Message<'static>>),
}

#[derive(Default)]
pub(crate) struct Session {
    pub output: Vec<u8>,
    pub inbox: Inbox,
    pub subscriptions: Subscriptions,
    schemas: Vec<Option<Arc<Schema>>>,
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

    pub fn take_failure(&mut self) -> Result<(), Error> {
        self.failures.pop_front().map_or(Ok(()), Err)
    }

    /// Why the router ended the connection, if it has said so.
    pub fn farewell(&self) -> Option<Error> {
        self.bye.clone().map(Error::Closed)
    }

    pub fn publication(&self, schema: Arc<Schema>) -> Option<Publication> {
        self.subscriptions.type_named(schema.name()).map(|&(type_id, _)| Publication { type_id, schema })
    }

    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let fits = self.limits.is_some_and(|limits| event.as_bytes().len() <= limits.event_bytes);
        if !fits || !std::ptr::eq(event.schema(), &*publication.schema) {
            self.check_event(publication, event)?;
        }
        frame::put_event(publication.type_id, event.as_bytes(), &mut self.output);
        Ok(())
    }

    fn check_event(&self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let (built, advertised) = (event.schema().name(), publication.schema.name());
        if built != advertised {
            return Err(Error::Misuse(format!(
                "an event of `{built}` cannot be published as `{advertised}`"
            )));
        }
        let limit = self.limits.map_or(0, |limits| limits.event_bytes);
        within(event.as_bytes().len(), limit, "event").map_err(Error::Refused)
    }

    pub fn announce_gap(&mut self, publication: &Publication, loss: Loss) {
        loss.put_frame(publication.type_id, &mut self.output);
    }

    /// Sends a request that concerns no subscription.
    pub fn ask(&mut self, request: impl FnOnce(RequestId) -> Request) {
        self.send(Pending::Other, request);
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
        let (type_name, filter) = (type_name.to_owned(), filter.to_owned());
        let wording = Wording { filter: Some(filter.clone()), params: params.clone() };
        self.subscriptions.add(id, type_name.clone(), wording);
        self.send(Pending::Subscribe(id), |request| Request::Subscribe {
            request,
            id,
            type_name,
            filter,
            params,
        });
        Ok(id)
    }

    pub fn update(&mut self, id: SubscriptionId, filter: Option<&str>, params: Params) -> Result<(), Error> {
        self.check_filter(filter.unwrap_or_default(), &params)?;
        let filter = filter.map(str::to_owned);
        self.subscriptions.propose(id, Wording { filter: filter.clone(), params: params.clone() });
        self.send(Pending::Update(id), |request| Request::Update { request, id, filter, params });
        Ok(())
    }

    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        self.send(Pending::Unsubscribe(id), |request| Request::Unsubscribe { request, id });
    }

    fn check_filter(&mut self, filter: &str, params: &Params) -> Result<(), Error> {
        let start = self.output.len();
        params.put(&mut self.output);
        let bytes = filter.len() + self.output.drain(start..).len() - size_of::<u32>();
        within(bytes, self.limits.map_or(0, |limits| limits.filter_bytes), "filter").map_err(Error::Refused)
    }

    fn send(&mut self, pending: Pending, request: impl FnOnce(RequestId) -> Request) {
        request(RequestId(self.answered.wrapping_add(self.pending.len() as u32))).put_frame(&mut self.output);
        self.pending.push_back(pending);
    }

    /// Acts on every reply that has arrived, and leaves events where they are.
    pub fn look_ahead(&mut self) -> Result<(), Error> {
        if self.scanned == 0 {
            let Some(&first) = self.inbox.bytes_from(0).first_chunk() else { return Ok(()) };
            frame::check_preamble(first).map_err(|error| Error::Protocol(error.to_string()))?;
            self.inbox.consume(first.len());
        }
        self.scanned = self.scanned.max(self.inbox.position());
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
                self.handle(reply)?;
            }
        }
        Ok(())
    }

    /// Moves to the next message, if one has arrived. [`message`](Self::message) reads it.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<Ready>, Error> {
        loop {
            let at = self.inbox.position();
            let Some(header) = self.inbox.frame_at(at).map(|frame| frame.header) else { return Ok(None) };
            self.inbox.consume(header.frame_bytes());
            if header.kind() == Kind::EVENT && at >= self.stale {
                return Ok(Some(Ready::Event(at)));
            }
            if let Some(ready) = self.examine(at)? {
                return Ok(Some(ready));
            }
        }
    }

    #[inline]
    pub fn message(&mut self, ready: Ready) -> Result<Message<'_>, Error> {
        match ready {
            Ready::Event(at) => self.delivery(at).map(Message::Event),
            Ready::Other(message) => Ok(*message),
        }
    }

    #[inline]
    fn delivery(&mut self, at: Position) -> Result<Delivery<'_>, Error> {
        let frame = self.inbox.frame_at(at).expect("the frame was whole when it was found");
        let type_id = frame.header.type_id();
        let schema = schema_of(&self.schemas, type_id)?;
        // The router has checked it, and a view of bad bytes is harmless.
        let event = Event::trusted(schema, frame.body);
        Ok(Delivery { type_id, schema, event, subscriptions: &mut self.subscriptions })
    }

    /// Handles any frame but a fresh event.
    fn examine(&mut self, at: Position) -> Result<Option<Ready>, Error> {
        let frame = self.inbox.frame_at(at).expect("the frame was whole when it was found");
        let message = match frame.header.kind() {
            Kind::EVENT => return Ok((!self.delivery(at)?.matched().is_empty()).then_some(Ready::Event(at))),
            Kind::GAP => {
                let Loss { reason, count } = frame.decode().map_err(Error::protocol)?;
                let type_name = Some(schema_of(&self.schemas, frame.header.type_id())?.name().to_owned());
                Message::Gap(Gap { type_name, reason, count })
            }
            Kind::REPLY => {
                let reply: Reply = frame.decode().map_err(Error::protocol)?;
                if at >= self.scanned {
                    self.scanned = self.inbox.position();
                    self.handle(reply.clone())?;
                    self.take_failure()?;
                }
                match reply {
                    Reply::Active { id } => Message::Active(id),
                    Reply::Ended { id, refusal } => Message::Ended(id, refusal),
                    _ => return Ok(None),
                }
            }
            Kind(kind) => return Err(Error::protocol(format_args!("its kind is {kind}"))),
        };
        Ok(Some(Ready::Other(Box::new(message))))
    }

    fn handle(&mut self, reply: Reply) -> Result<(), Error> {
        match reply {
            Reply::Welcome { max_event_bytes, max_filter_bytes, .. } => {
                self.limits = Some(Limits {
                    event_bytes: max_event_bytes as usize,
                    filter_bytes: max_filter_bytes as usize,
                });
            }
            Reply::Type { id, schema } => {
                if id.0 >= 1 << 24 {
                    return Err(Error::protocol(format_args!("type id {} needs more than 24 bits", id.0)));
                }
                self.schemas.resize(self.schemas.len().max(id.index() + 1), None);
                self.schemas[id.index()] = Some(schema.clone());
                self.subscriptions.learn_type(id, schema);
            }
            Reply::Done { request } => self.answer(request, false, None)?,
            Reply::Waiting { request } => self.answer(request, true, None)?,
            Reply::Refused { request, refusal } => self.answer(request, false, Some(refusal))?,
            Reply::Active { id } => self.subscriptions.set_waiting(id, false),
            Reply::Ended { id, .. } => self.subscriptions.remove(id),
            Reply::Changed { id, filter, params } => {
                self.subscriptions.replace(id, Wording { filter: Some(filter), params });
            }
            Reply::Rejected { nth, refusal } => self.failures.push_back(Error::Rejected { nth, refusal }),
            Reply::Bye { refusal } => self.bye = Some(refusal),
        }
        Ok(())
    }

    fn answer(&mut self, request: RequestId, waiting: bool, refusal: Option<Refusal>) -> Result<(), Error> {
        let pending = self.pending.pop_front().filter(|_| request.0 == self.answered);
        let pending = pending.ok_or_else(|| Error::protocol("it answers a request out of turn"))?;
        self.answered = self.answered.wrapping_add(1);
        let accepted = refusal.as_ref().is_none_or(|refusal| refusal.code == Code::Timeout);
        match pending {
            Pending::Other => {}
            Pending::Subscribe(id) if accepted => self.subscriptions.set_waiting(id, waiting),
            Pending::Subscribe(id) => self.subscriptions.remove(id),
            Pending::Update(id) => {
                self.subscriptions.conclude(id, accepted);
                self.stale = self.scanned;
            }
            Pending::Unsubscribe(id) => {
                self.subscriptions.remove(id);
                self.stale = self.scanned;
            }
        }
        self.failures.extend(refusal.map(|refusal| match pending {
            Pending::Other => Error::Refused(refusal),
            Pending::Subscribe(id) | Pending::Update(id) | Pending::Unsubscribe(id) => {
                Error::Subscription { id, refusal }
            }
        }));
        Ok(())
    }
}

#[inline]
fn schema_of(schemas: &[Option<Arc<Schema>>], id: TypeId) -> Result<&Arc<Schema>, Error> {
    let schema = schemas.get(id.index()).and_then(Option::as_ref);
    schema.ok_or_else(|| Error::protocol(format_args!("type {} was never described", id.0)))
}

fn within(bytes: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    let message =
        format!("the {what} has {bytes} bytes, and the router takes {limit} (its `limit.{what}_bytes`)");
    Err(Refusal::new(Code::Limit, message))
}
