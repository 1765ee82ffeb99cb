//! A connection that several threads or tasks take turns on. It has at most one subscription.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::PollFlags;
use tamis_client::polled::{Connection, Operation, Question, SessionError, Step};
use tamis_client::{Error, Event, Gap, Message, Refusal, Schema, SubscriptionId};

use crate::request::{Answer, Ask, Request};
use crate::wait::{Bell, Wait};

/// Why a step did not get to its end.
pub enum Stop {
    Wait(PollFlags, Option<Instant>),
    Gap(Gap),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<SessionError> for Stop {
    fn from(error: SessionError) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Link {
    pub connection: Connection,
    subscription: Option<SubscriptionId>,
    ended: Option<Refusal>,
    /// Only one request is under way, so a refusal can be nobody else's.
    asking: Option<Answer>,
    /// The first event that the router rejected and that no call has reported.
    rejected: Option<Error>,
    /// What ended the last batch, and so comes next.
    pub held: Option<Stop>,
    /// An event that could not join the last batch.
    pub put_back: Option<(Arc<Schema>, Vec<u8>)>,
    bell: Bell,
    /// The socket's generation, the bytes read and the bytes to write, when the last turn ended.
    progress: (u64, u64, usize),
}

impl Link {
    pub fn new(connection: Connection) -> Self {
        let (bell, progress) = Default::default();
        Self {
            connection,
            subscription: None,
            ended: None,
            asking: None,
            rejected: None,
            held: None,
            put_back: None,
            bell,
            progress,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.subscription.is_some_and(|id| self.connection.session().is_waiting(id))
    }

    pub fn warnings(&self) -> Vec<String> {
        let found = self.subscription.into_iter().flat_map(|id| self.connection.session().warnings(id));
        found.map(|warning| warning.to_string()).collect()
    }

    /// Ends a turn. What was read or written in it may be what another caller sleeps for.
    #[inline]
    pub fn wake_others(&mut self) {
        let session = self.connection.session();
        let progress = (self.connection.generation(), session.received_bytes(), session.poll_output().len());
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.bell.ring();
        }
    }

    pub fn wait(&mut self, ready: PollFlags, deadline: Option<Instant>) -> std::io::Result<Wait> {
        self.bell.wait(self.connection.as_fd(), self.connection.readiness(ready), deadline)
    }

    pub fn run<T>(&mut self, operation: Operation<T>) -> Result<T, Stop> {
        loop {
            match operation(&mut self.connection)? {
                Step::Done(result) => return Ok(result),
                Step::Again => {}
                Step::Wait(ready, deadline) => return Err(Stop::Wait(ready, deadline)),
            }
        }
    }

    /// Is done when the request has its answer.
    pub fn ask(&mut self, request: &Request) -> Result<(), Stop> {
        while request.answer.get().is_none() {
            self.run(Connection::settle)?;
            while let Err(failure) = self.connection.session_mut().poll_failure() {
                self.file(failure.into())?;
            }
            if let Some(answer) = self.asking.take() {
                answer.get_or_init(|| Ok(()));
            }
            if request.answer.get().is_none() {
                self.send(&request.ask)?;
                self.asking = Some(Arc::clone(&request.answer));
            }
        }
        Ok(())
    }

    fn send(&mut self, ask: &Ask) -> Result<(), Error> {
        let session = self.connection.session_mut();
        match ask {
            Ask::Describe(name) => session.ask(Question::Describe(name.clone())),
            Ask::Declare(schema) => session.ask(Question::Declare(schema.clone())),
            Ask::Advertise(schema) => session.ask(Question::Advertise(schema.clone())),
            Ask::Sync => session.sync(),
            Ask::Subscribe { type_name, filter, params } => {
                self.subscription = Some(session.subscribe(type_name, filter, params.clone())?);
            }
            Ask::Update { filter, params } => {
                let id = self.subscription.ok_or_else(|| Error::Misuse("nothing is subscribed".into()))?;
                session.update(id, filter.as_deref(), params.clone())?;
            }
        }
        Ok(())
    }

    /// Keeps a failure for the call that it concerns, or else returns it.
    fn file(&mut self, failure: Error) -> Result<(), Error> {
        match (&failure, &self.asking) {
            (Error::Rejected { .. }, _) => _ = self.rejected.get_or_insert(failure),
            (Error::Refused(_) | Error::Subscription { .. }, Some(answer)) => _ = answer.set(Err(failure)),
            _ => return Err(failure),
        }
        Ok(())
    }

    pub fn take_rejection(&mut self) -> Result<(), Error> {
        self.rejected.take().map_or(Ok(()), Err)
    }

    /// Is done when an event may be added to the output.
    #[inline]
    pub fn make_room(&mut self) -> Result<(), Stop> {
        if self.connection.session().poll_output().is_empty() {
            // A publisher that has been idle would otherwise learn of a break by losing this event.
            if let Err(Stop::Failed(failure)) = self.run(Connection::receive) {
                self.file(failure)?;
            }
            self.take_rejection()?;
        } else if self.connection.is_batch_full() {
            self.run(Connection::flush)?;
        }
        if self.connection.is_interrupted() { self.run(Connection::restore) } else { Ok(()) }
    }

    /// Gives the next event to `take`. Unless it `may_read`, it looks only at what has been read already.
    #[inline]
    pub fn next<T>(
        &mut self,
        may_read: bool,
        take: impl FnOnce(&Arc<Schema>, Event<'_>) -> T,
    ) -> Result<Option<T>, Stop> {
        if let Some((schema, bytes)) = self.put_back.take() {
            return Ok(Some(take(&schema, Event::trusted(&schema, &bytes))));
        }
        if self.held.is_some() {
            self.held.take().map_or(Ok(()), Err)?;
        }
        loop {
            if let Some(refusal) = &self.ended {
                return Err(Error::Refused(refusal.clone()).into());
            }
            let ready = match self.connection.poll_message() {
                Ok(Some(ready)) => Ok(ready),
                Ok(None) if may_read => self.run(Connection::receive),
                Ok(None) => return Ok(None),
                Err(failure) => Err(Stop::Failed(failure)),
            };
            match ready {
                Ok(ready) => match self.connection.message(ready)? {
                    Message::Event(delivery) => return Ok(Some(take(delivery.schema(), delivery.event()))),
                    Message::Gap(gap) => return Err(Stop::Gap(gap)),
                    Message::Ended(_, refusal) => self.ended = Some(refusal),
                    _ => {}
                },
                Err(Stop::Failed(failure)) => self.file(failure)?,
                Err(stop) => return Err(stop),
            }
        }
    }
}
