//! A session on a socket. Each operation goes as far as it can and then says what to wait for, so that
//! the blocking and the async client differ only in how they wait.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use tamis_session::{Question, Ready};
use tamis_wire::message::FEATURES;

use crate::matcher::IndexMatcher;
use crate::message::read_message;
use crate::pace::Pace;
use crate::redial::Redial;
use crate::routers::Routers;
use crate::silence::{Silence, Verdict};
use crate::transport::{Stream, or_nothing};
use crate::{Code, Error, Message, OnSlow, Options, Refusal, Schema, Since, opening};

/// Output is sent by itself once this much has gathered.
const BATCH_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;
/// A client that only writes reads no further ahead than this, and so becomes a slow subscriber.
const READ_AHEAD_BYTES: usize = 16 << 20;
/// A conflating reader that skips ahead reads at most this much for it, which is more than a socket holds.
const SKIP_BYTES: usize = 8 << 20;

pub type Session = tamis_session::Session<IndexMatcher>;

/// How far an operation got. Unless it is done, it is to be called again.
pub enum Step<T> {
    Done(T),
    Again,
    /// The descriptor was found not to be ready for these. Wait until it is, or until the deadline.
    Wait(PollFlags, Option<Instant>),
}

pub type Operation<T> = fn(&mut Connection) -> Result<Step<T>, Error>;

pub struct Connection {
    session: Session,
    transport: Stream,
    /// How much of the session's output has been written.
    sent: usize,
    /// Since when an answer has been awaited with nothing heard.
    quiet_since: Option<Instant>,
    /// Of a router that sends nothing, and of one that takes nothing.
    silence: Silence,
    stall: Silence,
    pace: Option<Box<Pace>>,
    /// Until when receiving polls.
    spin_until: Option<Instant>,
    /// Takes the transport's place while that is broken.
    redial: Option<Redial>,
    generation: u64,
    /// The routers that it may use, of which the first is the one that it does.
    routers: Routers,
    options: Options,
}

impl Connection {
    /// Connects and greets the first router that answers, of those with these addresses. This alone blocks.
    pub fn open(addresses: &str, options: &Options) -> Result<Self, Error> {
        Self::open_any(Routers::new(addresses), &opening::with_run(options))
    }

    pub(crate) fn open_any(routers: Routers, options: &Options) -> Result<Self, Error> {
        routers.first_that_answers(options, Self::open_first)
    }

    fn open_first(routers: Routers, options: &Options) -> Result<Self, Error> {
        let mut connection = Self {
            session: Session::new(FEATURES, options.name.clone(), options.read_token()?),
            transport: Stream::connect(routers.first(), options)?,
            sent: 0,
            quiet_since: None,
            silence: Silence::default(),
            stall: Silence::default(),
            pace: None,
            spin_until: None,
            redial: None,
            generation: 0,
            routers,
            options: options.clone(),
        };
        let welcome = connection.block_on(|connection| connection.listen_until(Session::is_welcome));
        welcome.map_err(|error| opening::suggest_tls(error, options))?;
        if let Some((carrier, wish)) = connection.transport.prepare_lane(options.transport)? {
            connection.session.ask(Question::OpenLane(wish));
            connection.await_first_answers()?;
            let (key, offer) =
                connection.session.poll_lane_offer().ok_or_else(|| Error::protocol("no lane was offered"))?;
            connection.transport.open_lane(
                carrier,
                key,
                (&offer, connection.session.has_repair()),
                options,
            )?;
        }
        opening::ask(&mut connection.session, options)?;
        connection.await_first_answers()?;
        if connection.may_drop() {
            connection.session.limit_inbox(options.inbox_bytes);
        }
        if !options.heartbeat.is_zero() {
            connection.send_heartbeat(false);
        }
        connection.pace = Pace::new(options);
        Ok(connection)
    }

    fn await_first_answers(&mut self) -> Result<(), Error> {
        self.block_on(|connection| connection.listen_until(Session::is_settled))?;
        Ok(self.session.poll_failure()?)
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    #[inline]
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Counts the changes of the descriptor.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Moves to the next message, if one has arrived.
    #[inline]
    pub fn poll_message(&mut self) -> Result<Option<Ready>, Error> {
        if self.pace.is_some() { self.poll_at_pace() } else { Ok(self.session.poll_message()?) }
    }

    /// The message that the session has just found.
    #[inline]
    pub fn message(&mut self, ready: Ready) -> Result<Message<'_>, Error> {
        read_message(&mut self.session, ready)
    }

    /// What the answer to a [`Question::Describe`] means.
    pub fn described(&self, name: &str, answer: Result<(), Error>) -> Result<Option<Arc<Schema>>, Error> {
        match answer {
            Err(Error::Refused(refusal)) if refusal.code == Code::NotFound => Ok(None),
            answer => answer.map(|()| self.session.schema(name).cloned()),
        }
    }

    /// What to poll the descriptor for, when a step waits for `wanted`.
    pub fn readiness(&self, wanted: PollFlags) -> PollFlags {
        self.transport.readiness(wanted)
    }

    #[inline]
    pub fn is_batch_full(&self) -> bool {
        self.session.poll_output().len() >= BATCH_BYTES
    }

    /// Whether events must wait for [`restore`](Self::restore).
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.redial.is_some() || !self.session.is_restored()
    }

    /// A durable publisher also waits while it is far ahead of the router's disk.
    pub fn flush(&mut self) -> Result<Step<()>, Error> {
        self.persist(|connection| {
            connection.session.sync_if_due();
            if connection.session.is_near_disk() {
                connection.send()
            } else {
                connection.listen_until(Session::is_near_disk)
            }
        })
    }

    /// Is done when every request has its answer.
    pub fn settle(&mut self) -> Result<Step<()>, Error> {
        self.persist(|connection| connection.listen_until(Session::is_settled))
    }

    /// Is done when all that was in force before a break is in force again.
    pub fn restore(&mut self) -> Result<Step<()>, Error> {
        self.persist(|connection| connection.listen_until(Session::is_restored))
    }

    /// Reads more, for a session that has no message left.
    pub fn receive(&mut self) -> Result<Step<Ready>, Error> {
        self.session.poll_failure()?;
        self.persist(|connection| {
            connection.session.start_reading();
            // A failed send shows again as a failed read, after whatever the router had sent.
            match connection.send() {
                Ok(Step::Wait(ready, deadline)) => return Ok(Step::Wait(ready, deadline)),
                Err(Error::Broken(cause)) if cause.kind() == ErrorKind::TimedOut => {
                    return Err(Error::Broken(cause));
                }
                _ => {}
            }
            let spins = connection.spin_until.is_some_and(|until| Instant::now() < until);
            let bytes = connection.read_or_spin(spins);
            if let Some(ready) = connection.poll_message()? {
                return Ok(Step::Done(ready));
            }
            connection.session.check_open()?;
            if bytes? > 0 || spins { Ok(Step::Again) } else { connection.await_messages() }
        })
    }

    /// Ends a publisher's stream, if all of it has been sent.
    pub fn finish(&self) {
        if self.session.is_publisher() && self.session.poll_output().is_empty() && self.redial.is_none() {
            self.transport.finish();
        }
    }

    pub fn block_on<T>(&mut self, operation: Operation<T>) -> Result<T, Error> {
        loop {
            match operation(self)? {
                Step::Done(result) => return Ok(result),
                Step::Again => {}
                Step::Wait(ready, deadline) => self.wait(ready, deadline)?,
            }
        }
    }

    /// Sleeps until the descriptor is ready, a signal comes or the deadline passes.
    pub fn wait(&self, ready: PollFlags, deadline: Option<Instant>) -> Result<(), Error> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let polled = rustix::event::poll(&mut [PollFd::new(self, self.readiness(ready))], left.as_ref());
        or_nothing(polled.map_err(Into::into)).map(drop).map_err(Error::Broken)
    }

    /// Runs an operation on a working transport: waits for one first, and looks for another if it breaks.
    #[inline]
    fn persist<T>(
        &mut self,
        operation: impl Fn(&mut Self) -> Result<Step<T>, Error>,
    ) -> Result<Step<T>, Error> {
        loop {
            if self.redial.is_some() && !self.take_redialled()? {
                return Ok(Step::Wait(PollFlags::IN, None));
            }
            match operation(self) {
                Err(error)
                    if (error.is_outage() || error.is_about_token())
                        && self.options.reconnect > Duration::ZERO =>
                {
                    self.start_redial()?
                }
                step => return step,
            }
        }
    }

    #[cold]
    fn start_redial(&mut self) -> Result<(), Error> {
        if let Some(cursor) = self.session.handle_break() {
            self.options.since = Since::Cursor(cursor);
        }
        self.redial =
            Some(Redial::start(self.routers.rotated(), self.options.clone()).map_err(Error::Broken)?);
        self.generation += 1;
        Ok(())
    }

    /// Whether a new transport has come. After a redial has given up, the next operation starts another.
    #[cold]
    fn take_redialled(&mut self) -> Result<bool, Error> {
        if self.redial.as_ref().is_some_and(Redial::is_spent) {
            self.start_redial()?;
        }
        let Some(fresh) = self.redial.as_mut().and_then(Redial::outcome).transpose()? else {
            return Ok(false);
        };
        self.session.handle_reconnection(fresh.session, fresh.routers.first() != self.routers.first());
        self.routers = fresh.routers;
        (self.transport, self.sent, self.quiet_since, self.redial) = (fresh.transport, 0, None, None);
        (self.silence, self.stall, self.pace) = (fresh.silence, fresh.stall, fresh.pace);
        self.generation += 1;
        Ok(true)
    }

    fn listen_until(&mut self, is_done: fn(&Session) -> bool) -> Result<Step<()>, Error> {
        if let wait @ Step::Wait(..) = self.send()? {
            return Ok(wait);
        }
        self.session.poll_answers()?;
        // An answer may have had a source send its events again.
        if !self.session.poll_output().is_empty() {
            return Ok(Step::Again);
        }
        if is_done(&self.session) {
            return Ok(Step::Done(()));
        }
        self.session.check_open()?;
        if !self.may_drop() && self.session.unread_bytes() > self.options.inbox_bytes {
            let message = format!(
                "the answer is behind over {} bytes of events (`inbox_bytes`): receive those, and it will come",
                self.options.inbox_bytes
            );
            return Err(Error::Refused(Refusal::new(Code::Limit, message)));
        }
        if self.read()? > 0 {
            return Ok(Step::Again);
        }
        let since = *self.quiet_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= self.options.timeout {
            self.quiet_since = None;
            return Err(Error::Silent(self.options.timeout));
        }
        // An answer may wait for a subscriber's own filters, while the router is well.
        let asking: Step<()> =
            if self.session.is_subscriber() { self.await_messages()? } else { self.await_promise() };
        let Step::Wait(ready, deadline) = asking else { return Ok(Step::Again) };
        Ok(Step::Wait(ready, deadline.into_iter().chain(since.checked_add(self.options.timeout)).min()))
    }

    /// Nothing has come. Says how long to wait before a heartbeat is due, or the router is asked for one.
    fn await_messages<T>(&mut self) -> Result<Step<T>, Error> {
        let Step::Wait(ready, promise) = self.await_promise::<()>() else { return Ok(Step::Again) };
        if !self.session.has_heartbeats() || !self.session.is_subscriber() {
            return Ok(Step::Wait(ready, promise));
        }
        match self.silence.poll(self.session.is_publisher(), self.routers.first(), &self.options)? {
            Verdict::Wait(deadline) => Ok(Step::Wait(ready, deadline.into_iter().chain(promise).min())),
            Verdict::Ask => {
                self.send_heartbeat(true);
                Ok(Step::Again)
            }
        }
    }

    /// The same for the heartbeats that the client has promised.
    fn await_promise<T>(&mut self) -> Step<T> {
        let interval = self.options.heartbeat;
        let Some(pace) = self.pace.as_mut().filter(|_| !interval.is_zero()) else {
            return Step::Wait(PollFlags::IN, None);
        };
        if !pace.poll(0).report {
            return Step::Wait(PollFlags::IN, Instant::now().checked_add(interval / 2));
        }
        self.send_heartbeat(false);
        Step::Again
    }

    #[inline(never)]
    fn poll_at_pace(&mut self) -> Result<Option<Ready>, Error> {
        let Some(mut pace) = self.pace.take() else { return Ok(None) };
        let due = pace.poll(self.session.taken_bytes());
        let has_news = self.session.unread_bytes() > 0 || !self.options.heartbeat.is_zero();
        if due.report && has_news && self.redial.is_none() {
            self.send_heartbeat(false);
        }
        let skipped = if due.skip { self.skip_ahead().map(|end| pace.handle_skipped(end)) } else { Ok(()) };
        let ready = skipped.and_then(|()| Ok(self.session.poll_message()?));
        pace.handle_polled(matches!(ready, Ok(Some(_))));
        self.pace = Some(pace);
        ready
    }

    /// Reads all that has arrived, and keeps the newest event for each key. A failed read shows again later.
    #[cold]
    fn skip_ahead(&mut self) -> Result<u64, Error> {
        let enough = self.session.unread_bytes() + SKIP_BYTES;
        while self.redial.is_none()
            && self.session.unread_bytes() < enough
            && self.read().is_ok_and(|it| it > 0)
        {}
        let OnSlow::Conflate(field) = &self.options.on_slow else { return Ok(0) };
        Ok(self.session.conflate(field)?)
    }

    /// A failure shows again when the connection is next used.
    #[cold]
    fn send_heartbeat(&mut self, wants_reply: bool) {
        let interval_ms = self.options.heartbeat.as_micros().div_ceil(1_000).try_into().unwrap_or(u32::MAX);
        self.session.send_heartbeat(interval_ms, wants_reply);
        self.write().ok();
    }

    /// Whether its policy lets events be lost.
    fn may_drop(&self) -> bool {
        matches!(self.options.on_slow, OnSlow::Drop | OnSlow::Conflate(_)) && !self.options.has_views()
    }

    /// Writes the output to the present transport, and never reconnects.
    pub fn send(&mut self) -> Result<Step<()>, Error> {
        self.write().map_err(|error| {
            // The router's last words explain more than a broken pipe does.
            while self.read().is_ok_and(|bytes| bytes > 0) {}
            let farewell = self.session.poll_answers().ok().and_then(|()| self.session.check_open().err());
            farewell.map_or(error, Error::from)
        })
    }

    /// Reads while there is no room, since the router may be waiting for this client too.
    fn write(&mut self) -> Result<Step<()>, Error> {
        loop {
            let rest = &self.session.poll_output()[self.sent..];
            let written =
                if rest.is_empty() { 0 } else { self.transport.write(rest).map_err(Error::Broken)? };
            self.sent += written;
            if written > 0 {
                self.stall.handle_heard();
            }
            if self.sent == self.session.poll_output().len()
                && self.transport.flush().map_err(Error::Broken)?
            {
                self.session.handle_output_sent();
                self.sent = 0;
                return Ok(Step::Done(()));
            }
            if written > 0 {
                continue;
            }
            let may_read = self.session.unread_bytes() < READ_AHEAD_BYTES.min(self.options.inbox_bytes);
            if may_read && self.read()? > 0 {
                self.session.poll_answers()?;
                continue;
            }
            // Once the router is given up, no later write waits for it again.
            let verdict = self.stall.poll(true, self.routers.first(), &self.options);
            if let Verdict::Wait(deadline) = verdict.inspect_err(|_| self.transport.finish())? {
                let ready = if may_read { PollFlags::OUT | PollFlags::IN } else { PollFlags::OUT };
                return Ok(Step::Wait(ready, deadline));
            }
        }
    }

    fn read(&mut self) -> Result<usize, Error> {
        self.read_or_spin(false)
    }

    fn read_or_spin(&mut self, spins: bool) -> Result<usize, Error> {
        let bytes =
            self.transport.read(self.session.input_buffer(READ_BYTES), !spins).map_err(Error::Broken)?;
        self.session.handle_input(bytes)?;
        if bytes > 0 {
            self.quiet_since = None;
            self.silence.handle_heard();
            self.stall.handle_heard();
            self.spin_until = Some(self.options.spin)
                .filter(|spin| !spin.is_zero())
                .and_then(|spin| Instant::now().checked_add(spin));
        }
        Ok(bytes)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.redial.as_ref().map_or(self.transport.as_fd(), Redial::as_fd)
    }
}
