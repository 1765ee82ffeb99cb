//! The key service's connection to its own router: calls in, replies out.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use tamis_seal::call::{self, CALLS, Mailbox, REPLIES};
use tamis_session::{Error, Notice, Publication, Question, Ready, Session};
use tamis_wire::filter::Params;
use tamis_wire::message::{Code, FEATURES, SubscriptionId};
use tamis_wire::{Event, EventBuilder, Schema};

use crate::Outgoing;

/// A batch is what one read brings: a few hundred calls at most, for one write to disk.
const READ_BYTES: usize = 64 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection is of no more use.
pub type Failure = Box<dyn std::error::Error>;

pub struct Connection {
    socket: UnixStream,
    session: Session,
    calls: Arc<Schema>,
    replies: Arc<Schema>,
    subscription: SubscriptionId,
    filter: String,
}

impl Connection {
    /// Subscribes to the calls for `mailbox`. Each read then waits at most `read_timeout`.
    pub fn open(
        socket: UnixStream,
        token: Option<String>,
        mailbox: Mailbox,
        read_timeout: Duration,
    ) -> Result<Self, Failure> {
        socket.set_read_timeout(Some(read_timeout))?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let [calls, replies] = [CALLS, REPLIES].map(|name| Arc::new(call::schema(name)));
        let filter = mailbox.filter();
        let mut session = Session::new(FEATURES, "billing".to_owned(), token);
        session.ask(Question::Declare(calls.clone()));
        session.ask(Question::Advertise(replies.clone()));
        let subscription = session.subscribe_unchecked(CALLS, &filter, Params::new());
        let mut connection = Self { socket, session, calls, replies, subscription, filter };
        connection.flush()?;
        Ok(connection)
    }

    /// The bodies of the calls that one read brings.
    pub fn receive(&mut self) -> Result<Vec<Vec<u8>>, Failure> {
        match self.socket.read(self.session.input_buffer(READ_BYTES)) {
            Ok(0) => return Err("the router hung up".into()),
            Ok(bytes) => self.session.handle_input(bytes)?,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        let bodies = self.poll_calls()?;
        self.session.check_open()?;
        let filter =
            self.session.subscription(self.subscription).and_then(|held| held.current.filter.as_ref());
        if filter != Some(&self.filter) {
            return Err("an operator changed its subscription".into());
        }
        Ok(bodies)
    }

    /// The way to reply, once this router has described the type. Sales do not wait for the other routers.
    pub fn replies(&self) -> Option<Publication> {
        self.session.unconfirmed_publication(self.replies.clone())
    }

    pub fn send(&mut self, replies: &Publication, events: &[Outgoing]) -> Result<(), Failure> {
        let mut builder = EventBuilder::new(replies.schema().clone());
        for Outgoing { mailbox, body } in events {
            if let Err(refusal) = self.session.publish(replies, mailbox.event(body, &mut builder)) {
                warn_of_rejection(&refusal);
            }
        }
        self.flush()
    }

    fn poll_calls(&mut self) -> Result<Vec<Vec<u8>>, Failure> {
        let mut bodies = vec![];
        loop {
            match self.session.poll_message() {
                Ok(None) => return Ok(bodies),
                Ok(Some(Ready::Event(place))) => {
                    let bytes = self.session.delivery(place)?.event().as_bytes();
                    bodies.push(call::body(Event::parse(&self.calls, bytes)?).to_vec());
                }
                Ok(Some(Ready::Notice(notice))) => {
                    // Callers retry what a gap took.
                    if let Notice::Ended(_, refusal) = *notice {
                        return Err(refusal.into());
                    }
                }
                // The request holds, though some router has yet to confirm it.
                Err(Error::Refused(refusal) | Error::Subscription { refusal, .. })
                    if refusal.code == Code::Timeout => {}
                Err(Error::Rejected { refusal, .. }) => warn_of_rejection(&refusal),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.socket.write_all(self.session.poll_output())?;
        self.session.handle_output_sent();
        Ok(())
    }
}

fn warn_of_rejection(refusal: &dyn std::fmt::Display) {
    tracing::warn!(%refusal, "the router rejected a reply of billing's");
}
