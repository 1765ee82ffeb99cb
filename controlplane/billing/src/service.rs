//! The thread that runs the desk, as a client of its own router.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tamis_seal::call::Mailbox;

use crate::connection::{Connection, Failure};
use crate::{Desk, Ledger};

/// How soon it notices that it should stop, and how long it waits to connect again.
const PAUSE: Duration = Duration::from_millis(200);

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
            let open = || Connection::open(connect()?, token.clone(), mailbox, PAUSE);
            while let Err(error) = open().and_then(|connection| serve(connection, &mut desk, &stopped)) {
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

/// Answers calls until it is stopped, or the connection fails.
fn serve(mut connection: Connection, desk: &mut Desk, stopped: &Receiver<()>) -> Result<(), Failure> {
    while stopped.try_recv() == Err(TryRecvError::Empty) {
        let calls = connection.receive()?;
        // No call is charged for unless its reply can be sent.
        let Some(replies) = connection.replies().filter(|_| !calls.is_empty()) else { continue };
        match desk.serve(&calls, Instant::now()) {
            Ok(events) => connection.send(&replies, &events)?,
            Err(error) => tracing::error!(%error, "no key can be sold"),
        }
    }
    Ok(())
}
