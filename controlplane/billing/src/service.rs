//! The thread that runs the desk, as a client of its own router.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tamis_seal::call::{self, CALLS, Mailbox, REPLIES};
use tamis_wire::filter::Params;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{Code, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::{Event, EventBuilder, Schema};

use crate::{Desk, Ledger};

/// A batch is what one read brings: a few hundred calls at most, for one write to disk.
const READ_BYTES: usize = 64 << 10;
/// How soon it notices that it should stop, and how long it waits to connect again.
const PAUSE: Duration = Duration::from_millis(200);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// The running key service. Dropping it stops it.
pub struct Service {
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Service {
    /// Serves calls over the connections that `connect` makes, showing `token` on each.
    pub fn start(
        ledger: Arc<Ledger>,
        token: Option<String>,
        connect: impl Fn() -> io::Result<UnixStream> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mailbox = Mailbox::of(ledger.network_key());
        let mut desk = Desk::new(ledger);
        let thread = thread::Builder::new().name("billing".to_owned()).spawn(move || {
            while let Err(error) = Session::open(&connect, token.clone(), mailbox)
                .map_err(Box::from)
                .and_then(|session| session.run(&mut desk, &stopped))
            {
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
                tracing::warn!(%error, "billing lost its connection to the router, and connects again");
            }
        })?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

struct Session {
    socket: UnixStream,
    calls: Arc<Schema>,
    replies: EventBuilder,
    /// The router's number for replies, once it has said.
    replies_id: Option<TypeId>,
}

type Failure = Box<dyn Error>;

impl Session {
    fn open(
        connect: impl Fn() -> io::Result<UnixStream>,
        token: Option<String>,
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        let [calls, replies] = [CALLS, REPLIES].map(|name| Arc::new(call::schema(name)));
        let greeting = [
            Request::Hello { features: 0, name: "billing".to_owned(), token },
            Request::Declare { request: RequestId(0), schema: calls.clone() },
            Request::Advertise { request: RequestId(1), schema: replies.clone() },
            Request::Subscribe {
                request: RequestId(2),
                id: SubscriptionId(0),
                type_name: CALLS.to_owned(),
                filter: mailbox.filter(),
                params: Params::new(),
            },
        ];
        let mut frames = PREAMBLE.to_vec();
        greeting.iter().for_each(|request| request.put_frame(&mut frames));
        let mut socket = connect()?;
        socket.write_all(&frames)?;
        socket.read_exact(&mut [0; PREAMBLE.len()])?;
        socket.set_read_timeout(Some(PAUSE))?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { socket, calls, replies: EventBuilder::new(replies), replies_id: None })
    }

    fn run(mut self, desk: &mut Desk, stopped: &Receiver<()>) -> Result<(), Failure> {
        let (mut inbox, mut chunk) = (vec![], vec![0; READ_BYTES]);
        while stopped.try_recv() == Err(TryRecvError::Empty) {
            match self.socket.read(&mut chunk) {
                Ok(0) => return Err("the router hung up".into()),
                Ok(count) => inbox.extend_from_slice(&chunk[..count]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            let (mut rest, mut bodies) = (&inbox[..], vec![]);
            while let Some(frame) = Frame::split_off(&mut rest) {
                match frame.header.kind() {
                    Kind::EVENT => bodies.push(call::body(Event::parse(&self.calls, frame.body)?).to_vec()),
                    // Callers retry.
                    Kind::GAP => {}
                    _ => self.note(frame.decode()?)?,
                }
            }
            inbox.drain(..inbox.len() - rest.len());
            self.answer(desk, &bodies)?;
        }
        Ok(())
    }

    fn note(&mut self, reply: Reply) -> Result<(), Failure> {
        match reply {
            Reply::Type { id, schema } if schema.name() == REPLIES => self.replies_id = Some(id),
            // The request holds, though some router has yet to confirm it.
            Reply::Refused { refusal, .. } if refusal.code == Code::Timeout => {}
            Reply::Refused { refusal, .. } | Reply::Ended { refusal, .. } | Reply::Bye { refusal } => {
                return Err(refusal.into());
            }
            Reply::Changed { .. } => return Err("an operator changed its subscription".into()),
            Reply::Rejected { refusal, .. } => {
                tracing::warn!(%refusal, "the router rejected a reply of billing's")
            }
            _ => {}
        }
        Ok(())
    }

    fn answer(&mut self, desk: &mut Desk, bodies: &[Vec<u8>]) -> io::Result<()> {
        let Some(id) = self.replies_id.filter(|_| !bodies.is_empty()) else { return Ok(()) };
        let letters = desk.serve(bodies, Instant::now()).unwrap_or_else(|error| {
            tracing::error!(%error, "no key can be sold");
            vec![]
        });
        let mut frames = vec![];
        for letter in letters {
            put_event(id, letter.mailbox.event(&letter.body, &mut self.replies).as_bytes(), &mut frames);
        }
        self.socket.write_all(&frames)
    }
}
