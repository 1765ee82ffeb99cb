//! A non-blocking socket to the router, plain or under TLS.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::net::{SendFlags, sockopt};

use crate::{Error, Options};

pub(crate) enum Socket {
    Plain(TcpStream),
    #[cfg(feature = "tls")]
    Tls(Box<rustls::StreamOwned<rustls::ClientConnection, Unsignalled>>),
}

/// A socket that never raises `SIGPIPE`, which ends a C program. rustls writes several buffers at once, and `TcpStream`
/// suppresses the signal only for one.
#[cfg(feature = "tls")]
pub(crate) struct Unsignalled(TcpStream);

#[cfg(feature = "tls")]
impl Read for Unsignalled {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

#[cfg(feature = "tls")]
impl Write for Unsignalled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_vectored(&mut self, buffers: &[io::IoSlice<'_>]) -> io::Result<usize> {
        Ok(rustix::net::sendmsg(&self.0, buffers, &mut Default::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    pub fn connect(address: &str, options: &Options) -> Result<Self, Error> {
        let unreachable = |cause| Error::Connect { address: address.to_owned(), cause };
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for candidate in address.to_socket_addrs().map_err(unreachable)? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, options.timeout));
        }
        let socket = socket.map_err(unreachable)?;
        socket.set_nodelay(true).and_then(|()| keep_alive(&socket)).map_err(Error::Broken)?;
        let transport = match &options.tls_ca {
            None => Self::Plain(socket),
            Some(authorities) => Self::secure(socket, address, authorities, options)?,
        };
        rustix::io::ioctl_fionbio(&transport, true).map_err(|errno| Error::Broken(errno.into()))?;
        Ok(transport)
    }

    #[cfg(not(feature = "tls"))]
    fn secure(_: TcpStream, _: &str, _: &std::path::Path, _: &Options) -> Result<Self, Error> {
        Err(Error::Tls("tamis-client was built without its `tls` feature".to_owned()))
    }

    #[cfg(feature = "tls")]
    fn secure(
        socket: TcpStream,
        address: &str,
        authorities: &std::path::Path,
        options: &Options,
    ) -> Result<Self, Error> {
        use rustls::pki_types::ServerName;

        let config = tamis_trust::client_config(authorities)
            .map_err(|cause| Error::Tls(format!("{}: {cause}", authorities.display())))?;
        let failed =
            |cause: &dyn std::error::Error| Error::Tls(format!("no handshake with {address}: {cause}"));
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|error| failed(&error))?;
        let mut tls = rustls::ClientConnection::new(config.into(), name).map_err(|error| failed(&error))?;
        socket.set_read_timeout(Some(options.timeout)).map_err(Error::Broken)?;
        let mut socket = Unsignalled(socket);
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).map_err(|error| {
                match error.get_ref().and_then(|it| it.downcast_ref()) {
                    Some(rustls::Error::InvalidMessage(_)) => {
                        Error::Tls(format!("{address} does not answer in TLS: {error}"))
                    }
                    _ => failed(&error),
                }
            })?;
        }
        Ok(Self::Tls(Box::new(rustls::StreamOwned::new(tls, socket))))
    }

    /// How many bytes came, which is 0 if none are there yet.
    pub fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = match self {
            Self::Plain(socket) => socket.read(into),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream.read(into),
        };
        match read {
            Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the router closed it")),
            read => or_nothing(read),
        }
    }

    /// How many bytes were taken, which is 0 if there is no room yet.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        or_nothing(match self {
            Self::Plain(socket) => socket.write(bytes),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream.write(bytes),
        })
    }

    /// As [`write`](Self::write), but the kernel may hold the bytes back until more follow.
    pub fn write_corked(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) if !bytes.is_empty() => or_nothing(
                rustix::net::send(socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL).map_err(Into::into),
            ),
            _ => Ok(0),
        }
    }

    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            #[cfg(feature = "tls")]
            Self::Tls(stream) => &stream.sock.0,
        }
    }

    /// Whether everything written has reached the kernel.
    pub fn flush(&mut self) -> io::Result<bool> {
        match self {
            Self::Plain(_) => Ok(true),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => or_nothing(stream.flush().map(|()| !stream.conn.wants_write())),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tcp().as_fd()
    }
}

/// A subscriber may never write, and would wait for ever on a router whose machine has vanished.
fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepcnt(socket, 3)?;
    Ok(sockopt::set_socket_keepalive(socket, true)?)
}

pub(crate) fn or_nothing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(T::default()),
        _ => Err(error),
    })
}
