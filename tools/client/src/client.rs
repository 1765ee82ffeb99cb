//! The blocking client.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use tamis_wire::message::{Loss, Request};

use crate::session::{Ready, Session};
use crate::transport::Transport;
use crate::{Code, Error, Event, GapReason, Message, OnSlow, Params, Publication, Schema, SubscriptionId};

/// Output is sent by itself once this much has gathered.
const BATCH_BYTES: usize = 128 << 10;
/// A client that only writes reads no further ahead than this, and so becomes a slow subscriber.
const READ_AHEAD_BYTES: usize = 16 << 20;

/// How to connect. Start from [`Options::default`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// What operators see this connection as.
    pub name: String,
    /// The token, for a router that asks for one.
    pub token: Option<String>,
    /// Turns TLS on, trusting the authorities in this PEM file.
    pub tls_ca: Option<PathBuf>,
    /// What the router does if this client falls behind.
    pub on_slow: OnSlow,
    /// How long to wait for the connection, and for an answer from a router that sends nothing.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let timeout = Duration::from_secs(15);
        Self { name: String::new(), token: None, tls_ca: None, on_slow: OnSlow::Drop, timeout }
    }
}

/// One connection to a router, for any number of publications and subscriptions.
///
/// Output is batched. It leaves when a batch is full, on [`flush`](Self::flush), and whenever a call
/// waits for the router. End with [`sync`](Self::sync) to know that every event was taken.
pub struct Client {
    transport: Transport,
    session: Session,
    timeout: Duration,
}

impl Client {
    /// Connects to `HOST:PORT`.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, &Options::default())
    }

    /// Connects to `HOST:PORT` with options.
    pub fn connect_with(address: &str, options: &Options) -> Result<Self, Error> {
        let transport = Transport::connect(address, options)?;
        let session = Session::new(options.name.clone(), options.token.clone());
        let mut client = Self { transport, session, timeout: options.timeout };
        client.wait_until(Session::is_welcome)?;
        if options.on_slow != OnSlow::Drop {
            client.session.ask(|request| Request::SetOnSlow { request, policy: options.on_slow.clone() });
            client.settle()?;
        }
        Ok(client)
    }

    /// The router's definition of a type, if it has one.
    pub fn describe(&mut self, type_name: &str) -> Result<Option<Arc<Schema>>, Error> {
        self.settle()?;
        self.session.ask(|request| Request::Describe { request, type_name: type_name.to_owned() });
        match self.settle() {
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => Ok(None),
            answer => {
                answer.map(|()| self.session.subscriptions.type_named(type_name).map(|of| of.1.clone()))
            }
        }
    }

    /// Adds a type, or appends optional fields to it.
    pub fn declare(&mut self, schema: impl Into<Arc<Schema>>) -> Result<(), Error> {
        self.session.ask(|request| Request::Declare { request, schema: schema.into() });
        self.settle()
    }

    /// Declares a type and prepares to publish it. On return, existing subscribers will get its events.
    pub fn advertise(&mut self, schema: impl Into<Arc<Schema>>) -> Result<Publication, Error> {
        let schema = schema.into();
        self.session.ask(|request| Request::Advertise { request, schema: schema.clone() });
        self.settle()?;
        self.session
            .publication(schema)
            .ok_or_else(|| Error::protocol("an advertised type was never described"))
    }

    /// Adds an event to the batch.
    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.session.publish(publication, event)?;
        self.flush_if_full()
    }

    /// Tells the type's subscribers that the publisher's own source lost events at this point.
    pub fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        self.session.announce_gap(publication, Loss { reason: GapReason::Source, count });
        self.flush_if_full()
    }

    /// Sends the batch. It waits for as long as a `block` subscriber holds this publisher back.
    pub fn flush(&mut self) -> Result<(), Error> {
        let mut sent = 0;
        let outcome = self.write_from(&mut sent);
        self.session.output.drain(..sent);
        outcome.map_err(|error| {
            // The router's last words explain more than a broken pipe does.
            while self.read().is_ok_and(|bytes| bytes > 0) {}
            self.session.look_ahead().ok().and(self.session.farewell()).unwrap_or(error)
        })
    }

    /// Returns once the router has taken every event so far, or with the first that it rejected.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.session.ask(|request| Request::Sync { request });
        self.settle()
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
        let id = self.session.subscribe(type_name, filter, params)?;
        self.flush_if_full().map(|()| id)
    }

    /// [`update`](Self::update) without the wait.
    pub fn begin_update(&mut self, id: SubscriptionId, filter: &str, params: Params) -> Result<(), Error> {
        self.session.update(id, Some(filter), params)?;
        self.flush_if_full()
    }

    /// [`update_params`](Self::update_params) without the wait.
    pub fn begin_update_params(&mut self, id: SubscriptionId, params: Params) -> Result<(), Error> {
        self.session.update(id, None, params)?;
        self.flush_if_full()
    }

    /// [`unsubscribe`](Self::unsubscribe) without the wait.
    pub fn begin_unsubscribe(&mut self, id: SubscriptionId) -> Result<(), Error> {
        self.session.unsubscribe(id);
        self.flush_if_full()
    }

    /// Waits for every request's answer, and returns the first refusal; call again for the next.
    /// Receiving also takes answers, and returns refusals.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.wait_until(|session| session.unanswered() == 0)?;
        self.session.take_failure()
    }

    /// How many requests the router has yet to answer.
    pub fn unanswered(&self) -> usize {
        self.session.unanswered()
    }

    /// Whether a subscription waits for its type. [`Message::Active`] or [`Message::Ended`] ends the wait.
    pub fn is_waiting(&self, id: SubscriptionId) -> bool {
        self.session.subscriptions.get(id).is_some_and(|subscription| subscription.waiting)
    }

    /// Waits for the next message.
    #[inline]
    pub fn recv(&mut self) -> Result<Message<'_>, Error> {
        loop {
            if let Some(ready) = self.next_within(Duration::MAX)? {
                return self.session.message(ready);
            }
        }
    }

    /// Waits at most this long for the next message. With zero it only polls.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message<'_>>, Error> {
        self.next_within(timeout)?.map(|ready| self.session.message(ready)).transpose()
    }

    /// The next message that has already been read from the socket. It makes no system call.
    #[inline]
    pub fn recv_buffered(&mut self) -> Result<Option<Message<'_>>, Error> {
        self.session.advance()?.map(|ready| self.session.message(ready)).transpose()
    }

    #[inline]
    fn next_within(&mut self, timeout: Duration) -> Result<Option<Ready>, Error> {
        match self.session.advance()? {
            None => self.fetch(timeout),
            ready => Ok(ready),
        }
    }

    fn fetch(&mut self, timeout: Duration) -> Result<Option<Ready>, Error> {
        let deadline = Instant::now().checked_add(timeout);
        self.session.take_failure()?;
        // A failed send shows again as a failed read, after whatever the router had sent.
        self.flush().ok();
        loop {
            let bytes = self.read();
            if let Some(ready) = self.session.advance()? {
                return Ok(Some(ready));
            }
            let bytes = self.session.farewell().map_or(bytes, Err)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
            if bytes == 0 {
                self.transport.wait(PollFlags::IN, deadline).map_err(Error::Broken)?;
            }
        }
    }

    fn wait_until(&mut self, done: impl Fn(&Session) -> bool) -> Result<(), Error> {
        self.flush()?;
        let mut heard = Instant::now();
        loop {
            self.session.look_ahead()?;
            if done(&self.session) {
                return Ok(());
            }
            self.session.farewell().map_or(Ok(()), Err)?;
            if self.read()? > 0 {
                heard = Instant::now();
            } else if heard.elapsed() < self.timeout {
                self.transport.wait(PollFlags::IN, heard.checked_add(self.timeout)).map_err(Error::Broken)?;
            } else {
                return Err(Error::Silent(self.timeout));
            }
        }
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<(), Error> {
        if self.session.output.len() < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    /// Reads while it waits for room, since the router may be waiting for this client too.
    fn write_from(&mut self, sent: &mut usize) -> Result<(), Error> {
        loop {
            let rest = &self.session.output[*sent..];
            let written =
                if rest.is_empty() { 0 } else { self.transport.write(rest).map_err(Error::Broken)? };
            *sent += written;
            if *sent == self.session.output.len() && self.transport.flush().map_err(Error::Broken)? {
                return Ok(());
            }
            if written > 0 {
                continue;
            }
            let mut ready = PollFlags::OUT;
            if self.session.inbox.unread_bytes() < READ_AHEAD_BYTES {
                self.read()?;
                self.session.look_ahead()?;
                ready |= PollFlags::IN;
            }
            self.transport.wait(ready, None).map_err(Error::Broken)?;
        }
    }

    fn read(&mut self) -> Result<usize, Error> {
        let bytes = self.transport.read(self.session.inbox.room()).map_err(Error::Broken)?;
        self.session.inbox.filled(bytes);
        Ok(bytes)
    }
}

/// The socket, to poll several clients at once. Poll only after receiving has returned nothing.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.transport.as_fd()
    }
}

impl Drop for Client {
    /// Sends what is left of the batch, as a buffered writer does.
    fn drop(&mut self) {
        self.flush().ok();
    }
}
