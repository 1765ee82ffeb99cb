//! One attempt to reach a peer, on a thread of its own, since resolving a name blocks.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Sender;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use tamis_controlplane::Origin;
use tamis_controlplane::access::Secret;
use tamis_dataplane::Socket;

use crate::driver::Input;

pub fn start(
    address: String,
    tls: Option<Arc<ClientConfig>>,
    token_file: Option<PathBuf>,
    timeout: Duration,
    inputs: Sender<Input>,
) {
    let (peer, results) = (address.clone(), inputs.clone());
    let attempt = move || {
        if let Some(token) = token_file.as_deref().and_then(read_token) {
            results
                .send(Input::Call(Box::new(|control| control.operate(|it| it.set_peer_token(token)))))
                .ok();
        }
        let input = match dial(&peer, tls, timeout) {
            Ok(socket) => Input::Connected(Origin::Dialled(peer), socket),
            Err(error) => Input::DialFailed(peer, error.to_string()),
        };
        results.send(input).ok();
    };
    if let Err(error) = std::thread::Builder::new().name("dial".to_owned()).spawn(attempt) {
        inputs.send(Input::DialFailed(address, error.to_string())).ok();
    }
}

/// None while the file is missing or empty, as when it is being replaced. The last token is then shown.
fn read_token(path: &Path) -> Option<Secret> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(Secret(text.trim().to_owned())).filter(|token| !token.0.is_empty())
}

fn dial(address: &str, tls: Option<Arc<ClientConfig>>, timeout: Duration) -> io::Result<Socket> {
    let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in address.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    let mut stream = stream?;
    let Some(config) = tls else { return Ok(Socket { fd: stream.into(), tls: None }) };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut connection = ClientConnection::new(config, name).map_err(io::Error::other)?;
    stream.set_read_timeout(Some(timeout))?;
    while connection.is_handshaking() {
        connection.complete_io(&mut stream).map_err(|error| io::Error::other(format!("TLS: {error}")))?;
    }
    Ok(Socket { fd: stream.into(), tls: Some(Box::new(connection.into())) })
}
