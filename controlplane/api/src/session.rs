//! A client's connection made on a caller's behalf. It shows the caller's token and speaks the real
//! protocol, so the event routes have no rights, limits or policies of their own to get wrong.

use std::io;
use std::sync::Arc;

use axum::http::StatusCode;
use tamis_wire::Schema;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId};
use tamis_wire::message::{Code, Loss, Reply, Request, RequestId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::{Caller, Context, Problem};

const READ_BYTES: usize = 64 << 10;

pub enum Incoming<'a> {
    Event(&'a Schema, &'a [u8]),
    Gap(Loss),
    Reply(Reply),
}

/// How a request was granted.
#[derive(PartialEq, Eq)]
pub enum Answer {
    Done,
    Waiting,
}

pub struct Session {
    socket: UnixStream,
    inbox: Vec<u8>,
    /// How much of the inbox has been handed out, counting the preamble.
    taken: usize,
    /// The one type that a session is about.
    pub described: Option<(TypeId, Arc<Schema>)>,
    pub max_event_bytes: usize,
}

impl Session {
    pub async fn open(context: &Context, caller: &Caller, name: &str) -> Result<Self, Problem> {
        let socket = context.router().connect(caller.address.to_string()).map_err(broken)?;
        let socket =
            socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)).map_err(broken)?;
        let mut session =
            Self { socket, inbox: vec![], taken: PREAMBLE.len(), described: None, max_event_bytes: 0 };
        let token = caller.token.clone().map(|token| token.0);
        let hello = Request::Hello { features: 0, name: name.to_owned(), token };
        session.exchange(PREAMBLE.to_vec(), hello).await?;
        Ok(session)
    }

    pub async fn ask(&mut self, request: impl FnOnce(RequestId) -> Request) -> Result<Answer, Problem> {
        self.exchange(vec![], request(RequestId::default())).await
    }

    /// Sends `frames` and then a request, and waits for its answer.
    pub async fn exchange(&mut self, mut frames: Vec<u8>, request: Request) -> Result<Answer, Problem> {
        request.put_frame(&mut frames);
        // If the router has hung up, it has said why, and reading finds that.
        self.socket.write_all(&frames).await.ok();
        loop {
            match self.next()? {
                None => self.fill().await?,
                Some(Incoming::Reply(Reply::Welcome { max_event_bytes, .. })) => {
                    self.max_event_bytes = max_event_bytes as usize;
                    return Ok(Answer::Done);
                }
                Some(Incoming::Reply(Reply::Done { .. })) => return Ok(Answer::Done),
                Some(Incoming::Reply(Reply::Waiting { .. })) => return Ok(Answer::Waiting),
                Some(Incoming::Reply(Reply::Bye { refusal })) if refusal.code == Code::Limit => {
                    return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, refusal));
                }
                Some(Incoming::Reply(
                    Reply::Refused { refusal, .. } | Reply::Rejected { refusal, .. } | Reply::Bye { refusal },
                )) => return Err(refusal.into()),
                // A subscription starts when its answer comes, and what is sent before is not owed to it.
                Some(_) => {}
            }
        }
    }

    /// The next frame, if all of it has been read.
    pub fn next(&mut self) -> Result<Option<Incoming<'_>>, Problem> {
        let Some(frame) = Frame::split_off(&mut self.inbox.get(self.taken..).unwrap_or_default()) else {
            return Ok(None);
        };
        self.taken += frame.header.frame_bytes();
        let incoming = match frame.header.kind() {
            Kind::EVENT => {
                let (_, schema) =
                    self.described.as_ref().ok_or_else(|| broken("an event came before its type"))?;
                Incoming::Event(schema, frame.body)
            }
            Kind::GAP => Incoming::Gap(frame.decode().map_err(broken)?),
            _ => {
                let reply = frame.decode().map_err(broken)?;
                if let Reply::Type { id, schema } = &reply {
                    self.described = Some((*id, schema.clone()));
                }
                Incoming::Reply(reply)
            }
        };
        Ok(Some(incoming))
    }

    /// Reads more. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<(), Problem> {
        self.taken -= self.inbox.drain(..self.taken.min(self.inbox.len())).len();
        self.inbox.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.inbox).await.map_err(broken)? {
            0 => Err(broken(io::ErrorKind::UnexpectedEof)),
            _ => Ok(()),
        }
    }
}

fn broken(cause: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("the connection to the router failed: {cause}"))
}
