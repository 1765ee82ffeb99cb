//! What the router sends, as answers and messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_wire::frame::{self, Kind, TypeId};
use tamis_wire::message::{Loss, Reply, RequestId};

use super::{Limits, Pending, Question, Session};
use crate::inbox::Position;
use crate::subscriptions::Wording;
use crate::{Code, Delivery, Error, Event, Gap, Message, Refusal, Schema};

/// Where the next message is.
pub enum Ready {
    Event(Position),
    Other(Box<Message<'static>>),
}

impl Session {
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
        if !self.notices.is_empty() || self.restoring > 0 {
            return self.next_notice();
        }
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
            Kind::EVENT if at < self.resumed => return Ok(None),
            Kind::EVENT => return Ok((!self.delivery(at)?.matched().is_empty()).then_some(Ready::Event(at))),
            Kind::GAP => {
                let Loss { reason, count } = frame.decode().map_err(Error::protocol)?;
                let type_id = Some(frame.header.type_id()).filter(|&type_id| type_id != TypeId::ANY);
                let schema = type_id.map(|type_id| schema_of(&self.schemas, type_id)).transpose()?;
                let type_name = schema.map(|schema| schema.name().to_owned());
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
            Reply::Type { id, schema } => self.learn_type(id, schema)?,
            Reply::Done { request } => self.answer(request, false, None)?,
            Reply::Waiting { request } => self.answer(request, true, None)?,
            Reply::Refused { request, refusal } => self.answer(request, false, Some(refusal))?,
            Reply::Active { id } => self.subscriptions.set_waiting(id, false),
            Reply::Ended { id, .. } => self.subscriptions.remove(id),
            Reply::Changed { id, filter, params } => {
                self.subscriptions.replace(id, Wording { filter: Some(filter), params });
            }
            Reply::Rejected { nth, refusal } => {
                let nth = nth.saturating_add(self.publications.published_earlier);
                self.failures.push_back(Error::Rejected { nth, refusal });
            }
            Reply::Lane { key, offer } => self.lane_offer = Some((key, offer)),
            Reply::Bye { refusal } => self.bye = Some(refusal),
        }
        Ok(())
    }

    /// Filters have been compiled against what the id stood for, so that may only grow.
    fn learn_type(&mut self, id: TypeId, schema: Arc<Schema>) -> Result<(), Error> {
        if id.0 >= TypeId::ANY.0 {
            return Err(Error::protocol(format_args!("{} is too high for a type's id", id.0)));
        }
        match self.schemas.get(&id) {
            Some(held) if held.name() != schema.name() || held.reconcile(&schema).is_err() => {
                return Err(Error::protocol(format_args!("it redefines type `{}`", held.name())));
            }
            Some(held) if held.fields().len() > schema.fields().len() => return Ok(()),
            _ => {}
        }
        self.schemas.insert(id, schema.clone());
        self.subscriptions.learn_type(id, schema);
        Ok(())
    }

    fn answer(&mut self, request: RequestId, waiting: bool, refusal: Option<Refusal>) -> Result<(), Error> {
        let pending = self.pending.pop_front().filter(|_| request.0 == self.answered);
        let pending = pending.ok_or_else(|| Error::protocol("it answers a request out of turn"))?;
        self.answered = self.answered.wrapping_add(1);
        // A request that timed out holds on this router all the same.
        let accepted = refusal.as_ref().is_none_or(|refusal| refusal.code == Code::Timeout);
        let subscription = match pending {
            Pending::Restore(what) => return self.restored(what, waiting, refusal.filter(|_| !accepted)),
            Pending::Question(question) => {
                match *question {
                    Question::Declare(schema) if accepted => self.publications.declared(schema),
                    Question::Advertise(schema) if accepted => {
                        self.publications.advertised(self.type_id(schema.name())?, schema);
                    }
                    _ => {}
                }
                None
            }
            Pending::Sync { published } => {
                self.publications.confirm(published);
                None
            }
            Pending::Subscribe(id) => {
                if accepted {
                    self.subscriptions.set_waiting(id, waiting)
                } else {
                    self.subscriptions.remove(id)
                }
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
        self.failures.extend(refusal.map(|refusal| match subscription {
            None => Error::Refused(refusal),
            Some(id) => Error::Subscription { id, refusal },
        }));
        Ok(())
    }

    pub(super) fn type_id(&self, name: &str) -> Result<TypeId, Error> {
        let known = self.subscriptions.type_named(name).map(|&(type_id, _)| type_id);
        known.ok_or_else(|| Error::protocol("an advertised type was never described"))
    }
}

#[inline]
fn schema_of(schemas: &BTreeMap<TypeId, Arc<Schema>>, id: TypeId) -> Result<&Arc<Schema>, Error> {
    schemas.get(&id).ok_or_else(|| Error::protocol(format_args!("type {} was never described", id.0)))
}
