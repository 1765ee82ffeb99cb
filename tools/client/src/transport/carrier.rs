//! What carries a lane's datagrams, at the client's end.

use std::io;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::sockopt;
use tamis_lane::shm::{self, Rings};
use tamis_lane::{Batch, Datagram, Terms, udp};
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};

use super::or_nothing;

pub(crate) enum Carrier {
    Udp {
        socket: udp::Socket,
        router: SocketAddr,
        wished_window: u32,
    },
    /// The descriptor is kept until it has been shown.
    Shm(Rings, Option<OwnedFd>),
}

impl Carrier {
    /// The router takes datagrams only from the address that the session came from.
    pub fn udp(session: &TcpStream) -> io::Result<(Self, LaneWish)> {
        let (mut local, router) = (session.local_addr()?, session.peer_addr()?);
        local.set_port(0);
        let socket = udp::Socket::new(UdpSocket::bind(local)?)?;
        let room = if local.is_ipv4() {
            sockopt::ip_mtu(session)?.saturating_sub(28)
        } else {
            sockopt::ipv6_mtu(session)?.saturating_sub(48)
        };
        let window = socket.window()?;
        let wish = LaneWish::Udp { datagram_bytes: room.try_into().unwrap_or(u16::MAX), window };
        Ok((Self::Udp { socket, router, wished_window: window }, wish))
    }

    pub fn shm() -> io::Result<(Self, LaneWish)> {
        Rings::create().map(|(rings, memory)| (Self::Shm(rings, Some(memory)), LaneWish::Shm))
    }

    pub fn accept(&mut self, key: LaneKey, offer: &LaneOffer, resends: bool) -> io::Result<Terms> {
        match (self, offer) {
            (
                Self::Udp { router, wished_window, .. },
                &LaneOffer::Udp { ref address, datagram_bytes, window },
            ) if datagram_bytes > 0 => {
                // The window sizes what this side holds of datagrams that come early.
                if !(1..=*wished_window).contains(&window) {
                    return Err(io::Error::other(format!(
                        "the router offered a window of {window} datagrams, and 1 to {wished_window} were asked for"
                    )));
                }
                let offered: SocketAddr = address.parse().map_err(io::Error::other)?;
                router.set_port(offered.port());
                if !offered.ip().is_unspecified() {
                    router.set_ip(offered.ip());
                }
                Ok(Terms { key, datagram_bytes, window: Some(window), resends, peer: None })
            }
            (Self::Shm(_, memory), LaneOffer::Shm { path }) => {
                memory.take().map(|memory| shm::present(path.as_ref(), key, &memory)).transpose()?;
                Ok(shm::terms(key))
            }
            _ => Err(io::Error::other("the router offered something else")),
        }
    }

    /// Shows the key from this address. It also keeps the way back open through firewalls.
    pub fn prove(&mut self, key: LaneKey) {
        if let Self::Udp { .. } = self {
            self.send(Batch { bytes: &Datagram::proof(key), stride: tamis_lane::HEADER_BYTES });
        }
    }

    pub fn send(&mut self, batch: Batch<'_>) -> usize {
        match self {
            Self::Udp { socket, router, .. } => socket.send(batch, None, *router),
            Self::Shm(rings, _) => rings.send(batch),
        }
    }

    /// The next datagrams. If there are none and the caller `may_wait`, the next will wake it.
    pub fn receive<'a>(&mut self, buffer: &'a mut [u8], may_wait: bool) -> io::Result<Option<&'a [u8]>> {
        match self {
            Self::Udp { socket, .. } => {
                Ok(or_nothing(socket.socket.recv(buffer).map(Some))?.map(|bytes| &buffer[..bytes]))
            }
            Self::Shm(rings, _) if may_wait && rings.consumer.is_empty() && rings.consumer.park() => Ok(None),
            Self::Shm(rings, _) => rings.consumer.pop(buffer).map_err(io::Error::other),
        }
    }

    pub fn wakes_peer(&self) -> bool {
        matches!(self, Self::Shm(rings, _) if rings.wakes_peer())
    }

    /// The UDP socket, if that is what this is.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Udp { socket, .. } = self { Some(socket.socket.as_fd()) } else { None }
    }
}
