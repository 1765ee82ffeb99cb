//! A session on a socket. Each operation goes as far as it can and then says what to wait for, so that
//! the blocking and the async client differ only in how they wait.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use tamis_session::{Question, Ready};
use tamis_wire::message::FEATURES;

use crate::matcher::IndexMatcher;
use crate::message::read_message;
use crate::redial::Redial;
use crate::transport::{Stream, or_nothing};
use crate::{Code, Error, Message, OnSlow, Options, Schema};

/// Output is sent by itself once this much has gathered.
const BATCH_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 256 << 10;
/// A client that only writes reads no further ahead than this, and so becomes a slow subscriber.
const READ_AHEAD_BYTES: usize = 16 << 20;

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
    /// Until when receiving polls.
    spin_until: Option<Instant>,
    /// Takes the transport's place while that is broken.
    redial: Option<Redial>,
    generation: u64,
    address: String,
    options: Options,
}

impl Connection {
    /// Connects and greets the router. This alone blocks.
    pub fn open(address: &str, options: &Options) -> Result<Self, Error> {
        let mut connection = Self {
            session: Session::new(FEATURES, options.name.clone(), options.token.clone()),
            transport: Stream::connect(address, options)?,
            sent: 0,
            quiet_since: None,
            spin_until: None,
            redial: None,
            generation: 0,
            address: address.to_owned(),
            options: options.clone(),
        };
        connection.block_on(|connection| connection.listen_until(Session::is_welcome))?;
        if let Some((carrier, wish)) = connection.transport.prepare_lane(options.transport)? {
            connection.ask_first(Question::OpenLane(wish))?;
            let (key, offer) =
                connection.session.poll_lane_offer().ok_or_else(|| Error::protocol("no lane was offered"))?;
            connection.transport.open_lane(carrier, key, &offer, options)?;
        }
        if options.on_slow != OnSlow::Drop {
            connection.ask_first(Question::SetOnSlow(options.on_slow.clone()))?;
        }
        Ok(connection)
    }

    fn ask_first(&mut self, question: Question) -> Result<(), Error> {
        self.session.ask(question);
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

    pub fn flush(&mut self) -> Result<Step<()>, Error> {
        self.persist(Self::send)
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
            // A failed send shows again as a failed read, after whatever the router had sent.
            if let Ok(Step::Wait(ready, deadline)) = connection.send() {
                return Ok(Step::Wait(ready, deadline));
            }
            let spins = connection.spin_until.is_some_and(|until| Instant::now() < until);
            let bytes = connection.read_or_spin(spins);
            if let Some(ready) = connection.session.poll_message()? {
                return Ok(Step::Done(ready));
            }
            connection.session.check_open()?;
            Ok(if bytes? > 0 || spins { Step::Again } else { Step::Wait(PollFlags::IN, None) })
        })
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
                Err(error) if error.is_outage() && self.options.reconnect > Duration::ZERO => {
                    self.start_redial()?
                }
                step => return step,
            }
        }
    }

    #[cold]
    fn start_redial(&mut self) -> Result<(), Error> {
        self.redial = Some(Redial::start(self.address.clone(), self.options.clone()).map_err(Error::Broken)?);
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
        self.session.handle_reconnection(fresh.session);
        (self.transport, self.sent, self.quiet_since, self.redial) = (fresh.transport, 0, None, None);
        self.generation += 1;
        Ok(true)
    }

    fn listen_until(&mut self, is_done: fn(&Session) -> bool) -> Result<Step<()>, Error> {
        if let wait @ Step::Wait(..) = self.send()? {
            return Ok(wait);
        }
        self.session.poll_answers()?;
        if is_done(&self.session) {
            return Ok(Step::Done(()));
        }
        self.session.check_open()?;
        if self.read()? > 0 {
            return Ok(Step::Again);
        }
        let since = *self.quiet_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= self.options.timeout {
            self.quiet_since = None;
            return Err(Error::Silent(self.options.timeout));
        }
        Ok(Step::Wait(PollFlags::IN, since.checked_add(self.options.timeout)))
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
            if self.session.unread_bytes() >= READ_AHEAD_BYTES {
                return Ok(Step::Wait(PollFlags::OUT, None));
            }
            if self.read()? == 0 {
                return Ok(Step::Wait(PollFlags::OUT | PollFlags::IN, None));
            }
            self.session.poll_answers()?;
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
