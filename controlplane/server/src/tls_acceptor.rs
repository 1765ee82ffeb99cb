//! TLS handshakes, all on one thread, so that public-key work delays no event and no subscription.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::{self, Receiver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustls::{ServerConfig, ServerConnection};
use tamis_controlplane::Origin;
use tamis_dataplane::Socket;

use crate::driver::Input;

/// Past this many, the oldest handshake gives way: it is the likeliest never to finish.
const MAX_HANDSHAKES: usize = 4096;

struct Handshake {
    stream: TcpStream,
    address: String,
    connection: ServerConnection,
    deadline: Instant,
}

/// Dropping it ends the thread.
pub struct TlsAcceptor {
    arrivals: Sender<Handshake>,
    /// A byte written here wakes the thread from its poll.
    waker: UnixStream,
}

impl TlsAcceptor {
    pub fn start(inputs: Sender<Input>) -> io::Result<Self> {
        let (arrivals, arrived) = channel::unbounded();
        let (waker, wakeups) = UnixStream::pair()?;
        waker.set_nonblocking(true)?;
        std::thread::Builder::new()
            .name("tls-acceptor".to_owned())
            .spawn(move || serve(&arrived, &wakeups, &inputs))?;
        Ok(Self { arrivals, waker })
    }

    pub fn accept(
        &mut self,
        stream: TcpStream,
        address: String,
        config: Arc<ServerConfig>,
        deadline: Instant,
    ) {
        match stream
            .set_nonblocking(true)
            .and_then(|()| ServerConnection::new(config).map_err(io::Error::other))
        {
            Ok(connection) => {
                self.arrivals.send(Handshake { stream, address, connection, deadline }).ok();
                // If the socket is full, a wake-up is pending already.
                self.waker.write_all(&[0]).ok();
            }
            Err(error) => tracing::warn!(address, %error, "a TLS handshake failed"),
        }
    }
}

fn serve(arrived: &Receiver<Handshake>, mut wakeups: &UnixStream, inputs: &Sender<Input>) {
    let mut handshakes: Vec<Handshake> = vec![];
    loop {
        let ready = wait(wakeups, &handshakes);
        if ready[0] {
            let read = wakeups.read(&mut [0; 1024]);
            if matches!(read, Ok(0)) {
                return;
            }
        }
        let now = Instant::now();
        for (handshake, &ready) in std::mem::take(&mut handshakes).into_iter().zip(&ready[1..]) {
            handshakes.extend(advance(handshake, ready, now, inputs));
        }
        handshakes.extend(arrived.try_iter());
        handshakes.drain(..handshakes.len().saturating_sub(MAX_HANDSHAKES));
    }
}

/// Whether a wake-up, and then each handshake, is ready.
fn wait(wakeups: &UnixStream, handshakes: &[Handshake]) -> Vec<bool> {
    let mut watched = vec![PollFd::new(wakeups, PollFlags::IN)];
    watched.extend(handshakes.iter().map(|Handshake { stream, connection, .. }| {
        PollFd::new(stream, if connection.wants_write() { PollFlags::OUT } else { PollFlags::IN })
    }));
    let left =
        handshakes.iter().map(|handshake| handshake.deadline.saturating_duration_since(Instant::now())).min();
    rustix::event::poll(&mut watched, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()).ok();
    watched.iter().map(|watched| !watched.revents().is_empty()).collect()
}

/// Returns the handshake if it is not over.
fn advance(mut handshake: Handshake, ready: bool, now: Instant, inputs: &Sender<Input>) -> Option<Handshake> {
    let progress =
        if ready { handshake.connection.complete_io(&mut handshake.stream).map(drop) } else { Ok(()) };
    let error = match progress {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => error,
        _ if !handshake.connection.is_handshaking() => {
            let socket =
                Socket { fd: handshake.stream.into(), tls: Some(Box::new(handshake.connection.into())) };
            inputs.send(Input::Connected(Origin::Accepted(handshake.address), socket)).ok();
            return None;
        }
        _ if now < handshake.deadline => return Some(handshake),
        _ => io::ErrorKind::TimedOut.into(),
    };
    tracing::warn!(address = handshake.address, %error, "a TLS handshake failed");
    None
}
