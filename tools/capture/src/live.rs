//! A feed taken live from UDP sockets, and published.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use crate::feeds::{FEEDS, Merge, Receiver};
use crate::net::Arrival;
use crate::{Batch, Error, Nanos, Skip};

/// The kernel grants at most `net.core.rmem_max` of it.
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;
/// Datagrams taken from each line before the batch is given out.
const BURST: usize = 64;

/// The names of the feeds that can be taken live.
pub fn live_feed_names() -> impl Iterator<Item = &'static str> {
    FEEDS.iter().map(|feed| feed.name)
}

/// The lines of one feed, merged by sequence number.
pub struct Live {
    lines: Vec<(UdpSocket, SocketAddr)>,
    receiver: Box<dyn Receiver>,
    began: Instant,
    datagram: Vec<u8>,
    batch: Batch,
}

impl Live {
    /// Binds each address, and joins those that are multicast groups on `device`.
    ///
    /// A packet that is ahead of the sequence waits for `patience`; after that the stream has a gap.
    pub fn open(
        feed: &str,
        from: &[SocketAddr],
        device: Option<&str>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let feed =
            FEEDS.iter().find(|it| it.name == feed).ok_or_else(|| Error::UnknownFeed(feed.to_owned()))?;
        let line =
            |&address: &SocketAddr| listen(address, device).map_err(|cause| Error::Listen { address, cause });
        let lines = from.iter().map(line).collect::<Result<_, _>>()?;
        let mut receiver =
            (feed.receiver)(Merge { patience: patience.as_nanos() as Nanos, keep_late: false });
        let mut batch = Batch::default();
        receiver.introduce(&mut batch);
        Ok(Self { lines, receiver, began: Instant::now(), datagram: vec![0; 1 << 16], batch })
    }

    /// The addresses that were bound.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.lines.iter().map(|&(_, address)| address)
    }

    /// The latest items, the feed's types and the counts so far.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Waits at most `timeout` for datagrams, and decodes them into the batch.
    pub fn advance(&mut self, timeout: Duration) -> io::Result<()> {
        self.batch.clear();
        let overdue_in =
            self.receiver.deadline().map(|at| Duration::from_nanos(at.saturating_sub(self.now())));
        let timeout = Timespec::try_from(timeout.min(overdue_in.unwrap_or(timeout))).ok();
        let mut sockets: Vec<_> =
            self.lines.iter().map(|(socket, _)| PollFd::new(socket, PollFlags::IN)).collect();
        match rustix::event::poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let time = self.now();
        for _ in 0..BURST {
            if !self.take_turns(time)? {
                break;
            }
        }
        self.receiver.expire(time, &mut self.batch);
        Ok(())
    }

    /// Puts what is still being held into the batch.
    pub fn finish(&mut self) {
        self.batch.clear();
        self.receiver.expire(Nanos::MAX, &mut self.batch);
    }

    /// Takes a datagram from each line that has one, so that none runs ahead. False if none had.
    fn take_turns(&mut self, time: Nanos) -> io::Result<bool> {
        let before = self.batch.tally.packets;
        for &(ref socket, to) in &self.lines {
            let length = match socket.recv(&mut self.datagram) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                received => received?,
            };
            self.batch.tally.packets += 1;
            if !self.receiver.receive(
                &self.datagram[..length],
                Arrival { time, to, packets: 1 },
                &mut self.batch,
            ) {
                self.batch.tally.settle(1, Err(Skip::OtherUdp));
            }
        }
        Ok(self.batch.tally.packets > before)
    }

    fn now(&self) -> Nanos {
        self.began.elapsed().as_nanos() as Nanos
    }
}

fn listen(mut address: SocketAddr, device: Option<&str>) -> io::Result<(UdpSocket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    socket.set_nonblocking(true)?;
    // Other programs on this host may take the same group.
    socket.set_reuse_address(address.ip().is_multicast())?;
    let index = device.map_or(Ok(0), |name| rustix::net::netdevice::name_to_index(&socket, name))?;
    match address.ip() {
        IpAddr::V4(group) if group.is_multicast() => {
            let any = InterfaceIndexOrAddress::Address(Ipv4Addr::UNSPECIFIED);
            socket.join_multicast_v4_n(
                &group,
                &device.map_or(any, |_| InterfaceIndexOrAddress::Index(index)),
            )?;
        }
        IpAddr::V6(group) if group.is_multicast() => {
            socket.join_multicast_v6(&group, index)?;
            address = std::net::SocketAddrV6::new(group, address.port(), 0, index).into();
        }
        _ => {}
    }
    // Bound to the group and not to any address, a socket gets no other group on its port.
    socket.bind(&address.into())?;
    let socket = UdpSocket::from(socket);
    socket.local_addr().map(|bound| (socket, bound))
}
