//! Talking to a running router from other threads.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crossbeam::channel::{self, Sender};
use tamis_dataplane::counters::CoreCounters;
use tamis_dataplane::{IoMode, QueueMemory, Socket};

use super::Tls;
use super::driver::Input;
use crate::{Control, LaneEndpoints, Origin};

/// The router is no longer running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the router has stopped")]
pub struct Stopped;

/// A way to talk to a running router, from any thread.
#[derive(Clone)]
pub struct Handle {
    pub(super) inputs: Sender<Input>,
    /// Where it listens.
    pub address: SocketAddr,
    /// The mode really in use.
    pub io: IoMode,
    /// Where it takes lanes.
    pub lanes: LaneEndpoints,
    /// Each core's counters. Reading them disturbs nothing.
    pub cores: Arc<[Arc<CoreCounters>]>,
    /// The memory in all queues.
    pub queue_memory: Arc<QueueMemory>,
}

impl Handle {
    /// Has the control thread run `action`, between two batches of changes.
    pub fn send(&self, action: impl FnOnce(&mut Control) + Send + 'static) -> Result<(), Stopped> {
        self.inputs.send(Input::Call(Box::new(action))).map_err(|_| Stopped)
    }

    /// The same, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = channel::bounded(1);
        self.send(move |control| drop(reply.send(action(control))))?;
        result.recv().map_err(|_| Stopped)
    }

    /// A connection from inside the process, on behalf of `address`. It speaks the whole protocol,
    /// token included, so no right can be bypassed through it.
    pub fn connect(&self, address: String) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        let input = Input::Connected(Origin::Accepted(address), Socket { fd: far.into(), tls: None });
        self.inputs.send(input).map_err(|_| io::Error::other(Stopped))?;
        Ok(near)
    }

    /// Replaces the certificates for connections yet to be made.
    pub fn set_tls(&self, tls: Tls) -> Result<(), Stopped> {
        self.inputs.send(Input::Tls(tls)).map_err(|_| Stopped)
    }

    /// Has the router tell its clients, drain their queues and stop.
    pub fn stop(&self) {
        self.send(Control::stop).ok();
    }
}
