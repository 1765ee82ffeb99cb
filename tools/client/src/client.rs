//! The blocking client.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use tamis_session::{Question, Ready};

use crate::connection::{Connection, Step};
use crate::typed::Encoders;
use crate::{Cursor, Error, Event, EventType, Message, Options, Params, Publication, Schema, SubscriptionId};

/// One connection to a router, for any number of publications and subscriptions.
///
/// Output is batched. It leaves when a batch is full, on [`flush`](Self::flush), and whenever a call
/// waits for the router. End with [`sync`](Self::sync) to know that every event was taken.
pub struct Client {
    connection: Connection,
    encoders: Encoders,
}

impl Client {
    /// Connects to `HOST:PORT`.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, &Options::default())
    }

    /// Connects to `HOST:PORT` with options.
    pub fn connect_with(address: &str, options: &Options) -> Result<Self, Error> {
        Ok(Self { connection: Connection::open(address, options)?, encoders: Encoders::default() })
    }

    /// The router's definition of a type, if it has one.
    pub fn describe(&mut self, type_name: &str) -> Result<Option<Arc<Schema>>, Error> {
        self.settle()?;
        let answer = self.ask(Question::Describe(type_name.to_owned()));
        self.connection.described(type_name, answer)
    }

    /// Adds a type, or appends optional fields to it.
    pub fn declare(&mut self, schema: impl Into<Arc<Schema>>) -> Result<(), Error> {
        let schema = schema.into();
        self.connection.session().check_type(&schema)?;
        self.ask(Question::Declare(schema))
    }

    /// Declares a type and prepares to publish it. On return, existing subscribers will get its events.
    pub fn advertise(&mut self, schema: impl Into<Arc<Schema>>) -> Result<Publication, Error> {
        let schema = schema.into();
        self.connection.session().check_type(&schema)?;
        self.ask(Question::Advertise(schema.clone()))?;
        Ok(self.connection.session().publication(schema)?)
    }

    /// Adds an event to the batch.
    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        self.connection.session_mut().publish(publication, event)?;
        self.flush_if_full()
    }

    /// Adds a struct to the batch. The first of its kind advertises its type, and waits for that.
    #[inline]
    pub fn send<'a, T: EventType<'a>>(&mut self, event: &T) -> Result<(), Error> {
        let encoder = match self.encoders.find::<T>() {
            Some(encoder) => encoder,
            None => self.introduce::<T>()?,
        };
        self.restore_if_interrupted()?;
        self.encoders.publish(encoder, event, self.connection.session_mut())?;
        self.flush_if_full()
    }

    /// Adds the deletion of an event's key to the batch. Only the key's fields count, so the event may come from
    /// [`finish_key`](crate::EventBuilder::finish_key). Views hear of it, and plain subscriptions do not.
    pub fn delete(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        self.connection.session_mut().delete(publication, event)?;
        self.flush_if_full()
    }

    /// The same for a struct's key.
    pub fn send_delete<'a, T: EventType<'a>>(&mut self, event: &T) -> Result<(), Error> {
        let encoder = match self.encoders.find::<T>() {
            Some(encoder) => encoder,
            None => self.introduce::<T>()?,
        };
        self.restore_if_interrupted()?;
        self.encoders.delete(encoder, event, self.connection.session_mut())?;
        self.flush_if_full()
    }

    /// Tells the type's subscribers that the publisher's own source lost events at this point.
    pub fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        self.connection.session_mut().announce_gap(publication, count)?;
        self.flush_if_full()
    }

    /// Gives a [source](Options::source)'s next event this number, and those after it count up. Numbers start at 1
    /// otherwise. One that no copy of the source sends is a gap.
    pub fn set_number(&mut self, number: u64) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        Ok(self.connection.session_mut().set_number(number, false)?)
    }

    /// The same, but the numbers that are passed over stand for no event, and so are no gap.
    pub fn skip_to_number(&mut self, number: u64) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        Ok(self.connection.session_mut().set_number(number, true)?)
    }

    /// Internal: as `set_number`, for a number that is sure however far ahead it is. The gap is announced at once.
    #[doc(hidden)]
    pub fn leap_to_number(&mut self, number: u64) -> Result<(), Error> {
        self.restore_if_interrupted()?;
        Ok(self.connection.session_mut().leap_to_number(number)?)
    }

    /// Internal: the number that the router takes next from this source, if it has had any.
    #[doc(hidden)]
    pub fn wanted_number(&self) -> Option<u64> {
        self.connection.session().wanted_number()
    }

    /// Internal: whether the router has sources, which release 1 lacks.
    #[doc(hidden)]
    pub fn has_sources(&self) -> bool {
        self.connection.session().has_history()
    }

    /// Internal: for the C client, which waits in its own way.
    #[doc(hidden)]
    #[inline]
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// How many of a source's events the router had had already, as of the last [`sync`](Self::sync).
    pub fn repeats(&self) -> u64 {
        self.connection.session().repeats()
    }

    /// Sends the batch. It waits for as long as a `block` subscriber holds this publisher back.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.connection.block_on(Connection::flush)
    }

    /// Returns once the router has taken every event so far, or with the first that it rejected, or with
    /// [`Error::Unconfirmed`] if a reconnection since the last call has left some in doubt.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.connection.session_mut().sync();
        self.settle()?;
        Ok(self.connection.session_mut().poll_unconfirmed()?)
    }

    /// Subscribes, and returns when that is in force or [is waiting](Self::is_waiting) for its type.
    pub fn subscribe(
        &mut self,
        type_name: &str,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        let id = self.begin_subscribe(type_name, filter, params)?;
        self.settle().map(|()| id)
    }

    /// Subscribes to a struct's type. [`Delivery::decode`](crate::Delivery::decode) gives its events as structs.
    pub fn subscribe_to<'a, T: EventType<'a>>(
        &mut self,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        self.subscribe(T::NAME, filter, params)
    }

    /// Subscribes to every type whose name starts with `prefix`, those declared later too. A [`Message::Matched`]
    /// tells of each subscription that this makes, and does again, with a new id, after a reconnection.
    pub fn subscribe_all(&mut self, prefix: &str, filter: &str, params: Params) -> Result<(), Error> {
        self.connection.session_mut().subscribe_all(prefix, filter, params)?;
        self.settle()
    }

    /// The place after the last message received, for another client's [`since`](Options::since). It has one once
    /// it has [positions](Options::positions) and a subscription, and if it begins in the past, has begun to receive.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.connection.session().cursor()
    }

    /// Replaces a filter and its parameters, atomically. No event that fails them follows the return.
    pub fn update(&mut self, id: SubscriptionId, filter: &str, params: Params) -> Result<(), Error> {
        self.begin_update(id, filter, params)?;
        self.settle()
    }

    /// As [`update`](Self::update), but changes only the named parameters.
    pub fn update_params(&mut self, id: SubscriptionId, params: Params) -> Result<(), Error> {
        self.begin_update_params(id, params)?;
        self.settle()
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, id: SubscriptionId) -> Result<(), Error> {
        self.begin_unsubscribe(id)?;
        self.settle()
    }

    /// [`subscribe`](Self::subscribe) without the wait, to send many at once; see [`settle`](Self::settle).
    pub fn begin_subscribe(
        &mut self,
        type_name: &str,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        let id = self.connection.session_mut().subscribe(type_name, filter, params)?;
        self.flush_if_full().map(|()| id)
    }

    /// [`update`](Self::update) without the wait.
    pub fn begin_update(&mut self, id: SubscriptionId, filter: &str, params: Params) -> Result<(), Error> {
        self.connection.session_mut().update(id, Some(filter), params)?;
        self.flush_if_full()
    }

    /// [`update_params`](Self::update_params) without the wait.
    pub fn begin_update_params(&mut self, id: SubscriptionId, params: Params) -> Result<(), Error> {
        self.connection.session_mut().update(id, None, params)?;
        self.flush_if_full()
    }

    /// [`unsubscribe`](Self::unsubscribe) without the wait.
    pub fn begin_unsubscribe(&mut self, id: SubscriptionId) -> Result<(), Error> {
        self.connection.session_mut().unsubscribe(id);
        self.flush_if_full()
    }

    /// Waits for every request's answer, and returns the first refusal; call again for the next.
    /// Receiving also takes answers, and returns refusals.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.connection.block_on(Connection::settle)?;
        Ok(self.connection.session_mut().poll_failure()?)
    }

    /// How many requests the router has yet to answer.
    pub fn unanswered(&self) -> usize {
        self.connection.session().unanswered()
    }

    /// Whether a subscription waits for its type. [`Message::Active`] or [`Message::Ended`] ends the wait.
    pub fn is_waiting(&self, id: SubscriptionId) -> bool {
        self.connection.session().is_waiting(id)
    }

    /// What the router accepted in a subscription, but is likely a mistake: a parameter under a name that the
    /// filter lacks, for one. It is worked out here, on each call.
    pub fn warnings(&self, id: SubscriptionId) -> Vec<crate::Warning> {
        self.connection.session().warnings(id)
    }

    /// Waits for the next message.
    #[inline]
    pub fn recv(&mut self) -> Result<Message<'_>, Error> {
        loop {
            if let Some(ready) = self.next_within(Duration::MAX)? {
                return self.connection.message(ready);
            }
        }
    }

    /// Waits at most this long for the next message. With zero it only polls.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message<'_>>, Error> {
        self.next_within(timeout)?.map(|ready| self.connection.message(ready)).transpose()
    }

    /// The next message that has already been read from the socket. It never waits.
    #[inline]
    pub fn recv_buffered(&mut self) -> Result<Option<Message<'_>>, Error> {
        self.connection.poll_message()?.map(|ready| self.connection.message(ready)).transpose()
    }

    #[inline]
    fn next_within(&mut self, timeout: Duration) -> Result<Option<Ready>, Error> {
        match self.connection.poll_message()? {
            None => self.fetch(timeout),
            ready => Ok(ready),
        }
    }

    fn fetch(&mut self, timeout: Duration) -> Result<Option<Ready>, Error> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            match self.connection.receive()? {
                Step::Done(ready) => return Ok(Some(ready)),
                // Output never stays behind, so a caller that polls need only watch for input.
                Step::Wait(ready, due) if ready.contains(PollFlags::OUT) => {
                    self.connection.wait(ready, due)?
                }
                _ if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return Ok(None),
                Step::Wait(ready, due) => {
                    self.connection.wait(ready, deadline.into_iter().chain(due).min())?
                }
                Step::Again => {}
            }
        }
    }

    fn ask(&mut self, question: Question) -> Result<(), Error> {
        self.connection.session_mut().ask(question);
        self.settle()
    }

    #[cold]
    fn introduce<'a, T: EventType<'a>>(&mut self) -> Result<usize, Error> {
        let schema = Encoders::schema_for::<T>(self.describe(T::NAME)?)?;
        let publication = self.advertise(schema)?;
        Ok(self.encoders.add::<T>(publication))
    }

    #[inline]
    fn restore_if_interrupted(&mut self) -> Result<(), Error> {
        if self.connection.is_interrupted() { self.connection.block_on(Connection::restore) } else { Ok(()) }
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<(), Error> {
        if self.connection.is_batch_full() { self.flush() } else { Ok(()) }
    }
}

/// What to poll for input, to serve several clients in one thread. Poll only after receiving has returned
/// nothing, and ask for it anew each time: a client that reconnects changes it.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}

impl Drop for Client {
    /// Sends what is left of the batch, as a buffered writer does.
    fn drop(&mut self) {
        self.connection.block_on(Connection::send).ok();
        self.connection.finish();
    }
}
