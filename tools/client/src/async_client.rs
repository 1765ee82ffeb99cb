//! The client for tokio.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::event::PollFlags;
use tamis_session::Question;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout_at;

use crate::connection::{Connection, Operation, Step};
use crate::typed::Encoders;
use crate::{Cursor, Error, Event, EventType, Message, Options, Params, Publication, Schema, SubscriptionId};

/// [`Client`](crate::Client) for a tokio runtime with I/O and time enabled. It spawns no task.
///
/// [`recv`](Self::recv) and [`flush`](Self::flush) are safe to cancel, as in `select!`. Any other call that
/// is cancelled may still take effect, and a later call returns its refusal. End with
/// [`sync`](Self::sync): dropping the client sends only what the socket takes at once.
pub struct AsyncClient {
    connection: Connection,
    encoders: Encoders,
    /// A copy of the connection's descriptor, and which generation it is of. It is only watched for
    /// readiness, so it may be any stream socket.
    watched: Option<(u64, TcpStream)>,
}

impl AsyncClient {
    /// Connects to `HOST:PORT`.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, &Options::default()).await
    }

    /// Connects to `HOST:PORT` with options.
    pub async fn connect_with(address: &str, options: &Options) -> Result<Self, Error> {
        let (address, options) = (address.to_owned(), options.clone());
        let opened = tokio::task::spawn_blocking(move || Connection::open(&address, &options)).await;
        let connection = opened.map_err(|error| Error::Broken(error.into()))??;
        Ok(Self { connection, encoders: Encoders::default(), watched: None })
    }

    /// The router's definition of a type, if it has one.
    pub async fn describe(&mut self, type_name: &str) -> Result<Option<Arc<Schema>>, Error> {
        self.settle().await?;
        let answer = self.ask(Question::Describe(type_name.to_owned())).await;
        self.connection.described(type_name, answer)
    }

    /// Adds a type, or appends optional fields to it.
    pub async fn declare(&mut self, schema: impl Into<Arc<Schema>>) -> Result<(), Error> {
        let schema = schema.into();
        self.connection.session().check_type(&schema)?;
        self.ask(Question::Declare(schema)).await
    }

    /// Declares a type and prepares to publish it. On return, existing subscribers will get its events.
    pub async fn advertise(&mut self, schema: impl Into<Arc<Schema>>) -> Result<Publication, Error> {
        let schema = schema.into();
        self.connection.session().check_type(&schema)?;
        self.ask(Question::Advertise(schema.clone())).await?;
        Ok(self.connection.session().publication(schema)?)
    }

    /// Adds an event to the batch.
    pub async fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.make_room().await?;
        Ok(self.connection.session_mut().publish(publication, event)?)
    }

    /// Adds the deletion of an event's key to the batch. Only the key's fields count, so the event may come from
    /// [`finish_key`](crate::EventBuilder::finish_key). Views hear of it, and plain subscriptions do not.
    pub async fn delete(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.make_room().await?;
        self.connection.session_mut().delete(publication, event)?;
        Ok(())
    }

    /// The same for a struct's key.
    pub async fn send_delete<'a, T: EventType<'a>>(&mut self, event: &T) -> Result<(), Error> {
        let encoder = match self.encoders.find::<T>() {
            Some(encoder) => encoder,
            None => self.introduce::<T>().await?,
        };
        self.make_room().await?;
        self.encoders.delete(encoder, event, self.connection.session_mut())?;
        Ok(())
    }

    /// Adds a struct to the batch. The first of its kind advertises its type, and waits for that.
    pub async fn send<'a, T: EventType<'a>>(&mut self, event: &T) -> Result<(), Error> {
        let encoder = match self.encoders.find::<T>() {
            Some(encoder) => encoder,
            None => self.introduce::<T>().await?,
        };
        self.make_room().await?;
        self.encoders.publish(encoder, event, self.connection.session_mut())
    }

    /// Tells the type's subscribers that the publisher's own source lost events at this point.
    pub async fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        self.make_room().await?;
        Ok(self.connection.session_mut().announce_gap(publication, count)?)
    }

    /// Gives a [source](Options::source)'s next event this number, and those after it count up. Numbers start at 1
    /// otherwise. One that no copy of the source sends is a gap.
    pub async fn set_number(&mut self, number: u64) -> Result<(), Error> {
        self.make_room().await?;
        Ok(self.connection.session_mut().set_number(number, false)?)
    }

    /// The same, but the numbers that are passed over stand for no event, and so are no gap.
    pub async fn skip_to_number(&mut self, number: u64) -> Result<(), Error> {
        self.make_room().await?;
        Ok(self.connection.session_mut().set_number(number, true)?)
    }

    /// How many of a source's events the router had had already, as of the last [`sync`](Self::sync).
    pub fn repeats(&self) -> u64 {
        self.connection.session().repeats()
    }

    /// Sends the batch. It waits for as long as a `block` subscriber holds this publisher back.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.run(Connection::flush).await
    }

    /// Returns once the router has taken every event so far; see [`Client::sync`](crate::Client::sync).
    pub async fn sync(&mut self) -> Result<(), Error> {
        self.connection.session_mut().sync();
        self.settle().await?;
        Ok(self.connection.session_mut().poll_unconfirmed()?)
    }

    /// Subscribes, and returns when that is in force or [is waiting](Self::is_waiting) for its type.
    pub async fn subscribe(
        &mut self,
        type_name: &str,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        let id = self.connection.session_mut().subscribe(type_name, filter, params)?;
        self.settle().await.map(|()| id)
    }

    /// Subscribes to a struct's type. [`Delivery::decode`](crate::Delivery::decode) gives its events as structs.
    pub async fn subscribe_to<'a, T: EventType<'a>>(
        &mut self,
        filter: &str,
        params: Params,
    ) -> Result<SubscriptionId, Error> {
        self.subscribe(T::NAME, filter, params).await
    }

    /// Subscribes to every type whose name starts with `prefix`, those declared later too. A [`Message::Matched`]
    /// tells of each subscription that this makes, and does again, with a new id, after a reconnection.
    pub async fn subscribe_all(&mut self, prefix: &str, filter: &str, params: Params) -> Result<(), Error> {
        self.connection.session_mut().subscribe_all(prefix, filter, params)?;
        self.settle().await
    }

    /// The place after the last message received, for another client's [`since`](Options::since). It has one once
    /// it has [positions](Options::positions) and a subscription, and if it begins in the past, has begun to receive.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.connection.session().cursor()
    }

    /// Replaces a filter and its parameters, atomically. No event that fails them follows the return.
    pub async fn update(&mut self, id: SubscriptionId, filter: &str, params: Params) -> Result<(), Error> {
        self.connection.session_mut().update(id, Some(filter), params)?;
        self.settle().await
    }

    /// As [`update`](Self::update), but changes only the named parameters.
    pub async fn update_params(&mut self, id: SubscriptionId, params: Params) -> Result<(), Error> {
        self.connection.session_mut().update(id, None, params)?;
        self.settle().await
    }

    /// Ends a subscription.
    pub async fn unsubscribe(&mut self, id: SubscriptionId) -> Result<(), Error> {
        self.connection.session_mut().unsubscribe(id);
        self.settle().await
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
    pub async fn recv(&mut self) -> Result<Message<'_>, Error> {
        let ready = match self.connection.poll_message()? {
            Some(ready) => ready,
            None => self.run(Connection::receive).await?,
        };
        self.connection.message(ready)
    }

    async fn ask(&mut self, question: Question) -> Result<(), Error> {
        self.connection.session_mut().ask(question);
        self.settle().await
    }

    async fn settle(&mut self) -> Result<(), Error> {
        self.run(Connection::settle).await?;
        Ok(self.connection.session_mut().poll_failure()?)
    }

    async fn introduce<'a, T: EventType<'a>>(&mut self) -> Result<usize, Error> {
        let schema = Encoders::schema_for::<T>(self.describe(T::NAME).await?)?;
        let publication = self.advertise(schema).await?;
        Ok(self.encoders.add::<T>(publication))
    }

    /// All waiting comes before an event joins the batch, so one whose call was cancelled is not published.
    async fn make_room(&mut self) -> Result<(), Error> {
        if self.connection.is_batch_full() {
            self.flush().await?;
        }
        if self.connection.is_interrupted() { self.run(Connection::restore).await } else { Ok(()) }
    }

    async fn run<T>(&mut self, operation: Operation<T>) -> Result<T, Error> {
        loop {
            // A socket that is always ready must not keep the runtime's other tasks from running.
            tokio::task::coop::consume_budget().await;
            let (ready, deadline) = match operation(&mut self.connection)? {
                Step::Done(result) => return Ok(result),
                Step::Again => continue,
                Step::Wait(ready, deadline) => (ready, deadline),
            };
            self.wait(ready, deadline).await.map_err(Error::Broken)?;
        }
    }

    async fn wait(&mut self, ready: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        let (generation, ready) = (self.connection.generation(), self.connection.readiness(ready));
        let watched = match self.watched.take().filter(|&(watched, _)| watched == generation) {
            Some((_, watched)) => watched,
            None => TcpStream::from_std(self.connection.as_fd().try_clone_to_owned()?.into())?,
        };
        let interest = match (ready.contains(PollFlags::IN), ready.contains(PollFlags::OUT)) {
            (true, true) => Interest::READABLE | Interest::WRITABLE,
            (false, true) => Interest::WRITABLE,
            (_, false) => Interest::READABLE,
        };
        let (_, watched) = self.watched.insert((generation, watched));
        match deadline {
            Some(deadline) => timeout_at(deadline.into(), watched.ready(interest)).await.ok().transpose()?,
            None => Some(watched.ready(interest).await?),
        };
        // Clears the readiness. The operation runs again before the next wait, and finds whatever has come.
        watched.try_io(interest, || Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
        Ok(())
    }
}

impl Drop for AsyncClient {
    fn drop(&mut self) {
        self.connection.send().ok();
        self.connection.finish();
    }
}
