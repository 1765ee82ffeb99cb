//! TLS under the API's requests. ureq's own cannot be told to accept what clients and links accept.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

/// Puts TLS on every connection.
#[derive(Debug)]
pub struct Https(Arc<ClientConfig>);

impl Https {
    pub fn trusting(certificates: &Path) -> anyhow::Result<Self> {
        Ok(Self(tamis_server::tls::client(certificates)?))
    }
}

impl<Plain: Transport> Connector<Plain> for Https {
    type Out = Stream;

    fn connect(&self, details: &ConnectionDetails, plain: Option<Plain>) -> Result<Option<Stream>, Error> {
        let Some(plain) = plain else { return Ok(None) };
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        let mut socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        connection.complete_io(&mut socket)?;
        let buffers =
            LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Stream { buffers, tls: StreamOwned::new(connection, socket) }))
    }
}

pub struct Stream {
    buffers: LazyBuffers,
    tls: StreamOwned<ClientConnection, TransportAdapter>,
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, bytes: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.tls.sock.set_timeout(timeout);
        self.tls.write_all(&self.buffers.output()[..bytes])?;
        Ok(self.tls.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.tls.sock.set_timeout(timeout);
        let bytes = self.tls.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(bytes);
        Ok(bytes > 0)
    }

    fn is_open(&mut self) -> bool {
        self.tls.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
