//! A client's connection made on a caller's behalf. It shows the caller's token and speaks the real
//! protocol, so the event routes have no rights, limits or policies of their own to get wrong.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tamis_controlplane::memory::{Charge, Term};
use tamis_session::{Error, Session};
use tamis_wire::message::{Code, FEATURES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::{Caller, Context, ControlStatus, Problem};

const READ_BYTES: usize = 16 << 10;
/// Its caller's socket, and its own end of the pair.
const DESCRIPTORS: i64 = 2;

/// A session on a socket to the API's own router.
pub struct Connection {
    socket: UnixStream,
    session: Session,
    charge: Charge,
    _descriptors: Descriptors,
}

/// Counts a caller's descriptors against the router's limit, for as long as it lasts.
pub struct Descriptors(Arc<ControlStatus>);

/// A socket to the API's own router, which takes it for a client at this address.
pub fn connect(context: &Context, address: SocketAddr) -> Result<(UnixStream, Descriptors), Problem> {
    let socket = context.router().connect(address.to_string()).map_err(Problem::broken)?;
    socket.set_nonblocking(true).map_err(Problem::broken)?;
    let socket = UnixStream::from_std(socket).map_err(Problem::broken)?;
    let status = context.router().info().control.clone();
    status.add_api_descriptors(DESCRIPTORS);
    Ok((socket, Descriptors(status)))
}

impl Connection {
    pub async fn open(context: &Context, caller: &Caller, name: &str) -> Result<Self, Problem> {
        let (socket, _descriptors) = connect(context, caller.address)?;
        let session = Session::new(FEATURES, name.to_owned(), caller.token.clone().map(|token| token.0));
        let mut connection =
            Self { socket, session, charge: Charge::new(caller.account.clone()), _descriptors };
        connection.settle().await?;
        Ok(connection)
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Charges the caller for the session's buffers, and for so many bytes beside them.
    pub fn charge(&mut self, bytes: usize, term: Term, what: &str) -> Result<(), Problem> {
        self.charge.try_resize(self.session.memory_bytes() + bytes, term, what).map_err(Problem::busy)
    }

    /// Sends the session's output. If the router has hung up, it has said why, and reading finds that.
    pub async fn send(&mut self) {
        self.socket.write_all(self.session.poll_output()).await.ok();
        self.session.handle_output_sent();
    }

    /// Sends the session's output, and waits for every answer. A subscription starts when its answer comes,
    /// and what is sent before is not owed to it.
    pub async fn settle(&mut self) -> Result<(), Problem> {
        self.send().await;
        loop {
            let is_settled = self.session.poll_answers_dropping_messages()?;
            if is_settled {
                return Ok(());
            }
            match self.session.check_open() {
                Ok(()) => self.read().await?,
                Err(Error::Closed(refusal)) if refusal.code == Code::Limit => {
                    return Err(Problem::busy(refusal));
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

impl Drop for Descriptors {
    fn drop(&mut self) {
        self.0.add_api_descriptors(-DESCRIPTORS);
    }
}
