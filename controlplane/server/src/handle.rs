//! Talking to a running router from other threads.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crossbeam::channel::Sender;
use socket2::SockRef;
use tamis_api::{Action, Backend, Confirmation, RouterInfo, Stopped};
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::Socket;

use crate::Tls;
use crate::driver::Input;

/// What the kernel holds for a connection inside the process is charged to nobody, so it is kept small.
const INNER_BUFFER_BYTES: usize = 32 << 10;

/// A way to talk to a running router, from any thread.
#[derive(Clone)]
pub struct Handle {
    inputs: Sender<Input>,
    info: Arc<RouterInfo>,
}

impl Handle {
    pub(crate) fn new(inputs: Sender<Input>, info: RouterInfo) -> Self {
        Self { inputs, info: Arc::new(info) }
    }

    /// What can be read without asking the control thread.
    pub fn info(&self) -> &RouterInfo {
        &self.info
    }

    /// Has the control thread run `action`, between two batches of changes, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        <dyn Backend>::call(self, action)
    }

    /// Has the router tell its clients, drain their queues and stop.
    pub fn stop(&self) {
        self.submit(Box::new(Control::stop)).ok();
    }

    /// Has the router stop without a word to its clients.
    pub(crate) fn halt(&self) {
        self.send(Input::Halt).ok();
    }

    pub(crate) fn set_tls(&self, tls: Tls) -> Result<(), Stopped> {
        self.info.certificate_expiry.set(tls.expiry);
        self.send(Input::Tls(tls))
    }

    fn send(&self, input: Input) -> Result<(), Stopped> {
        self.inputs.send(input).map_err(|_| Stopped)
    }
}

impl Backend for Handle {
    fn info(&self) -> &RouterInfo {
        &self.info
    }

    fn submit(&self, action: Action) -> Result<(), Stopped> {
        self.send(Input::Call(action))
    }

    fn confirm(&self, confirmation: Confirmation) -> Result<(), Stopped> {
        self.send(Input::Confirm(confirmation))
    }

    fn connect(&self, address: String) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        SockRef::from(&far).set_send_buffer_size(INNER_BUFFER_BYTES)?;
        let socket = Socket { fd: far.into(), tls: None };
        self.send(Input::Connected(Origin::Accepted(address), socket)).map_err(io::Error::other)?;
        Ok(near)
    }
}
