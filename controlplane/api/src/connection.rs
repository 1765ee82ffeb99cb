//! A client's connection made on a caller's behalf. It shows the caller's token and speaks the real
//! protocol, so the event routes have no rights, limits or policies of their own to get wrong.

use std::io;

use axum::http::StatusCode;
use tamis_session::{Error, Session};
use tamis_wire::message::{Code, FEATURES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::{Caller, Context, Problem};

const READ_BYTES: usize = 64 << 10;

/// A session on a socket to the API's own router.
pub struct Connection {
    socket: UnixStream,
    session: Session,
}

impl Connection {
    pub async fn open(context: &Context, caller: &Caller, name: &str) -> Result<Self, Problem> {
        let socket = context.router().connect(caller.address.to_string()).map_err(Problem::broken)?;
        socket.set_nonblocking(true).map_err(Problem::broken)?;
        let socket = UnixStream::from_std(socket).map_err(Problem::broken)?;
        let token = caller.token.clone().map(|token| token.0);
        let mut connection = Self { socket, session: Session::new(FEATURES, name.to_owned(), token) };
        connection.settle().await?;
        Ok(connection)
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Sends the session's output, and waits for every answer. A subscription starts when its answer comes,
    /// and what is sent before is not owed to it.
    pub async fn settle(&mut self) -> Result<(), Problem> {
        // If the router has hung up, it has said why, and reading finds that.
        self.socket.write_all(self.session.poll_output()).await.ok();
        self.session.handle_output_sent();
        loop {
            let is_settled = self.session.poll_answers_dropping_messages()?;
            if is_settled {
                return Ok(());
            }
            match self.session.check_open() {
                Ok(()) => self.read().await?,
                Err(Error::Closed(refusal)) if refusal.code == Code::Limit => {
                    return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, refusal));
                }
                Err(closed) => return Err(closed.into()),
            }
        }
    }

    /// Reads more. Cancelling it loses nothing.
    pub async fn read(&mut self) -> Result<(), Problem> {
        match self.socket.read(self.session.input_buffer(READ_BYTES)).await.map_err(Problem::broken)? {
            0 => Err(Problem::broken(io::ErrorKind::UnexpectedEof)),
            bytes => Ok(self.session.handle_input(bytes)?),
        }
    }
}
