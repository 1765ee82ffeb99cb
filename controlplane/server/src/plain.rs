//! A second address, without TLS. Its connections go to the cores like any other, so only accepting is done here.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Sender;
use socket2::SockRef;
use tamis_controlplane::Origin;
use tamis_dataplane::Socket;

use crate::driver::Input;

/// How long to wait after a failure, such as having no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it ends its thread.
pub struct PlainListener {
    listener: Arc<TcpListener>,
    address: SocketAddr,
}

impl PlainListener {
    pub fn start(listener: TcpListener, inputs: Sender<Input>) -> io::Result<Self> {
        let (address, listener) = (listener.local_addr()?, Arc::new(listener));
        let served = listener.clone();
        std::thread::Builder::new()
            .name("plain-acceptor".to_owned())
            .spawn(move || serve(&served, &inputs))?;
        Ok(Self { listener, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn serve(listener: &TcpListener, inputs: &Sender<Input>) {
    loop {
        match listener.accept() {
            Ok((stream, address)) => {
                let socket = Socket { fd: stream.into(), tls: None };
                inputs.send(Input::Connected(Origin::Accepted(address.to_string()), socket)).ok();
            }
            // That is what a listener answers once it has been shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                std::thread::sleep(ACCEPT_PAUSE);
            }
        }
    }
}

impl Drop for PlainListener {
    fn drop(&mut self) {
        SockRef::from(&*self.listener).shutdown(Shutdown::Read).ok();
    }
}
