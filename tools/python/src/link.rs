//! A connection that several threads or tasks take turns on.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::PollFlags;
use tamis_client::polled::{Connection, Operation, Question, SessionError, Step};
use tamis_client::{Error, Event, Left, Message, Schema};

use crate::buyer::{Purchase, TICK};
use crate::columns::Columns;
use crate::message::{Gap, Kept, Place};
use crate::reader::{Held, Reader, Take};
use crate::request::{Answer, Ask, Request};
use crate::wait::{Bell, Wait};

/// A batch of large events ends here, however few rows it has.
const BATCH_BYTES: usize = 32 << 20;
/// A view takes so many messages in one step.
const VIEW_STEP: usize = 65_536;

/// Why a step did not get to its end.
pub enum Stop {
    Wait(PollFlags, Option<Instant>),
    Gap(Box<Gap>),
    Left(Box<Left>),
    Current,
    End,
    Warning(String),
    Unpaid(Box<tamis_paid::Error>),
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
    pub reader: Reader,
    purchase: Option<Purchase>,
    /// Only one request is under way, so a refusal can be nobody else's.
    asking: Option<Answer>,
    /// The first event that the router rejected and that no call has reported.
    rejected: Option<Error>,
    bell: Bell,
    /// The socket's generation, the bytes read and the bytes to write, when the last turn ended.
    progress: (u64, u64, usize),
}

impl Link {
    pub fn new(connection: Connection, reader: Reader, purchase: Option<Purchase>) -> Self {
        let (bell, progress) = Default::default();
        Self { connection, reader, purchase, asking: None, rejected: None, bell, progress }
    }

    /// A subscriber's cursor, and a source's count of repeats.
    pub fn outcome(&self) -> (Option<String>, u64) {
        let session = self.connection.session();
        (self.reader.cursor(session).map(ToString::to_string), session.repeats())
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
        // Only a wait for a key leaves the socket alone.
        let ready = if ready.is_empty() { ready } else { self.connection.readiness(ready) };
        let buyer = self.purchase.as_ref().filter(|purchase| purchase.is_awaited()).map(AsFd::as_fd);
        self.bell.wait(self.connection.as_fd(), buyer, ready, deadline)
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
        if let Some(purchase) = &mut self.purchase {
            purchase.set_awaited(false);
        }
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
        if let Ask::Declare(schema) | Ask::Advertise(schema) = ask {
            session.check_type(schema)?;
        }
        match ask {
            Ask::Describe(name) => session.ask(Question::Describe(name.clone())),
            Ask::Declare(schema) => session.ask(Question::Declare(schema.clone())),
            Ask::Advertise(schema) => session.ask(Question::Advertise(schema.clone())),
            Ask::Sync => session.sync(),
            Ask::Subscribe { type_name, filter, params } => {
                self.reader.subscribe(session, type_name, filter, params)?;
            }
            Ask::Update { type_name, filter, params } => {
                self.reader.update(session, type_name.as_deref(), filter.as_deref(), params)?;
            }
            Ask::Unsubscribe(type_name) => self.reader.unsubscribe(session, type_name)?,
        }
        Ok(())
    }

    /// Keeps a failure for the call that it concerns, or else returns it.
    fn file(&mut self, failure: Error) -> Result<(), Error> {
        if let Error::Subscription { id, .. } = &failure {
            self.reader.handle_refusal(self.connection.session(), *id);
        }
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
    pub fn next<T>(&mut self, may_read: bool, take: impl Take<T>) -> Result<Option<T>, Stop> {
        if self.purchase.is_none() {
            return self.next_as_sent(may_read, take);
        }
        let opened = match self.reader.take_put_back() {
            Some(Held::Event(event, _)) => Some(event),
            Some(Held::Stop(stop)) => return Err(stop),
            None => self.next_opened(may_read)?,
        };
        Ok(opened.map(|opened| take(&opened.schema, opened.event(), None)))
    }

    /// The events that have arrived, up to the next notice or the next event that needs other columns.
    pub fn next_batch(&mut self, max_rows: usize) -> Result<Columns, Stop> {
        let mut columns = Columns::new(self.reader.extras);
        while columns.rows < max_rows && columns.bytes < BATCH_BYTES {
            let before = self.reader.cursor(self.connection.session()).cloned();
            let next =
                self.next(true, |schema: &Arc<Schema>, event: Event<'_>, place: Option<Box<Place>>| {
                    let has_joined = columns.push(schema, event, place.as_deref());
                    (!has_joined).then(|| (Kept::new(schema, event), place))
                });
            match next {
                Ok(Some(Some((event, place)))) => self.reader.hold(Held::Event(event, place), before),
                Ok(_) => continue,
                Err(stop) if columns.rows == 0 => return Err(stop),
                Err(Stop::Wait(..)) => {}
                Err(stop) => self.reader.hold(Held::Stop(stop), before),
            }
            break;
        }
        Ok(columns)
    }

    /// Applies what has arrived to a view. Returns whether that is current, and not only has more to apply.
    pub fn refresh_view(&mut self) -> Result<bool, Stop> {
        for _ in 0..VIEW_STEP {
            match self.next(true, |_: &Arc<Schema>, _: Event<'_>, _| ()) {
                Ok(_) | Err(Stop::Left(_) | Stop::Current) => {}
                Err(Stop::End) => return Ok(true),
                Err(Stop::Wait(..)) if self.reader.is_current(&self.connection) => break,
                Err(stop) => return Err(stop),
            }
        }
        Ok(self.reader.is_current(&self.connection))
    }

    #[inline(never)]
    fn next_opened(&mut self, may_read: bool) -> Result<Option<Kept>, Stop> {
        let Some(mut purchase) = self.purchase.take() else { return Ok(None) };
        let opened = self.advance(&mut purchase, may_read);
        self.purchase = Some(purchase);
        opened
    }

    /// Puts what has arrived in line, and takes what is first there.
    fn advance(&mut self, purchase: &mut Purchase, may_read: bool) -> Result<Option<Kept>, Stop> {
        let opened = purchase.pop()?;
        if opened.is_some() || !may_read {
            return Ok(opened);
        }
        let (mut ready, mut deadline) = (PollFlags::empty(), None);
        while purchase.has_room() {
            match self
                .next_as_sent(true, |schema: &Arc<Schema>, event: Event<'_>, _| Kept::new(schema, event))
            {
                Ok(Some(event)) => purchase.push_event(event),
                Ok(None) => break,
                Err(Stop::Wait(wanted, due)) => {
                    (ready, deadline) = (wanted, due);
                    break;
                }
                Err(stop) => purchase.push_stop(stop),
            }
        }
        purchase.silence();
        if let Some(opened) = purchase.pop()? {
            return Ok(Some(opened));
        }
        // Another caller may silence the bell that this one sleeps on.
        let tick = purchase.is_busy().then(|| Instant::now() + TICK);
        purchase.set_awaited(tick.is_some());
        Err(Stop::Wait(ready, deadline.into_iter().chain(tick).min()))
    }

    #[inline]
    fn next_as_sent<T>(&mut self, may_read: bool, take: impl Take<T>) -> Result<Option<T>, Stop> {
        match self.reader.take_held() {
            Some(Held::Event(event, place)) => return Ok(Some(take(&event.schema, event.event(), place))),
            Some(Held::Stop(stop)) => return Err(stop),
            None => {}
        }
        loop {
            let ready = match self.connection.poll_message() {
                Ok(Some(ready)) => Ok(ready),
                Ok(None) if may_read => self.run(Connection::receive),
                Ok(None) => return Ok(None),
                Err(failure) => Err(Stop::Failed(failure)),
            };
            let generation = self.connection.generation();
            match ready {
                Ok(ready) => match self.connection.message(ready)? {
                    Message::Event(delivery) => {
                        let (schema, event) = (delivery.schema(), delivery.event());
                        self.reader.handle_event(schema, event);
                        let position = if self.reader.extras.position { delivery.position() } else { None };
                        return Ok(Some(take(schema, event, position.map(Place::new))));
                    }
                    notice => self.reader.handle_notice(notice, generation)?,
                },
                Err(Stop::Failed(failure)) => self.file(failure)?,
                Err(stop) => return Err(stop),
            }
        }
    }
}
