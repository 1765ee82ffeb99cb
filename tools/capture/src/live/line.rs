//! One line of a live feed: a socket, and its membership of a group.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::str::FromStr;

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

/// The kernel grants at most `net.core.rmem_max` of it.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;

/// Where a line arrives: `ADDR:PORT`, or `SENDER@GROUP:PORT` for a source-specific join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineAddress {
    sender: Option<Ipv4Addr>,
    to: SocketAddr,
}

impl FromStr for LineAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write ADDRESS:PORT, or SENDER@GROUP:PORT, with numeric addresses";
        let (sender, to) = text.split_once('@').map_or((None, text), |(sender, to)| (Some(sender), to));
        let to: SocketAddr = to.parse().or(Err(FORMS))?;
        if sender.is_some() && !(to.is_ipv4() && to.ip().is_multicast()) {
            return Err("only an IPv4 multicast group can be joined for one sender");
        }
        Ok(Self { sender: sender.map(str::parse).transpose().or(Err(FORMS))?, to })
    }
}

impl fmt::Display for LineAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sender {
            Some(sender) => write!(f, "{sender}@{}", self.to),
            None => self.to.fmt(f),
        }
    }
}

impl LineAddress {
    pub(super) fn destination(self) -> SocketAddr {
        self.to
    }

    /// Binds it, and joins it on `device` if it is a group. Returns it with the port that was bound.
    pub(super) fn listen(self, device: Option<&str>) -> io::Result<(UdpSocket, Self)> {
        let socket = Socket::new(Domain::for_address(self.to), Type::DGRAM, None)?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
        socket.set_nonblocking(true)?;
        // Other programs on this host may take the same group.
        socket.set_reuse_address(self.to.ip().is_multicast())?;
        let index = device.map_or(Ok(0), |name| rustix::net::netdevice::name_to_index(&socket, name))?;
        let mut local = self.to;
        match self.to.ip() {
            IpAddr::V4(group) if group.is_multicast() => {
                // Otherwise it would also get the group from any device on which somebody else has joined it.
                socket.set_multicast_all_v4(device.is_none())?;
                match self.sender {
                    Some(sender) => socket.join_ssm_v4(&sender, &group, &address_of(device)?)?,
                    None => socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index))?,
                }
            }
            IpAddr::V6(group) if group.is_multicast() => {
                socket.join_multicast_v6(&group, index)?;
                local = SocketAddrV6::new(group, local.port(), 0, index).into();
            }
            _ => {}
        }
        // Bound to the group and not to any address, a socket gets no other group on its port.
        socket.bind(&local.into())?;
        let socket = UdpSocket::from(socket);
        socket.local_addr().map(|to| (socket, Self { to, ..self }))
    }
}

/// A source-specific join names its device by an address.
fn address_of(device: Option<&str>) -> io::Result<Ipv4Addr> {
    let Some(device) = device else { return Ok(Ipv4Addr::UNSPECIFIED) };
    let own = if_addrs::get_if_addrs()?.into_iter().filter(|interface| interface.name == device);
    let found =
        own.filter_map(|interface| if let IpAddr::V4(ip) = interface.ip() { Some(ip) } else { None }).next();
    let cause = || format!("`{device}` has no IPv4 address, which a join for one sender needs");
    found.ok_or_else(|| io::Error::new(ErrorKind::AddrNotAvailable, cause()))
}

/// How many datagrams the kernel has dropped because the socket's buffer was full.
pub(super) fn kernel_drops(socket: &UdpSocket) -> Option<u64> {
    const INODE_COLUMN: usize = 9;
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let path = if socket.local_addr().ok()?.is_ipv4() { "/proc/net/udp" } else { "/proc/net/udp6" };
    let table = std::fs::read_to_string(path).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
