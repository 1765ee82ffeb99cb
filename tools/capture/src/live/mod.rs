//! A feed taken live from UDP sockets.

mod line;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::Serialize;

pub use self::line::LineAddress;
use crate::feeds::{Entry, FEEDS, Merge, Receiver};
use crate::net::Arrival;
use crate::{Batch, Directory, Error, Nanos, Run, SECOND, Skip};

/// Datagrams taken from each line before the batch is given out.
const BURST: usize = 64;

/// The names of the feeds that can be taken live.
pub fn live_feed_names() -> impl Iterator<Item = &'static str> {
    FEEDS.iter().map(|feed| feed.name)
}

/// Where a live feed comes from.
pub struct Wiring {
    /// Each line, and the device on which to join it.
    pub lines: Vec<(LineAddress, Option<String>)>,
    /// How long a packet that is ahead of the sequence waits for another line.
    pub patience: Duration,
    /// The servers to ask for what no line has brought, in order of preference.
    pub servers: Vec<SocketAddr>,
    /// How much longer the packet then waits, from their last answer.
    pub server_patience: Duration,
}

/// The counts of one line.
#[derive(Serialize)]
pub struct LineCounts {
    /// Its address.
    pub address: String,
    /// The datagrams that it brought.
    pub packets: u64,
    /// The messages that it left out, whether or not another line had them.
    pub missed: u64,
    /// The datagrams that reached this host and found the socket's buffer full.
    pub overflowed: Option<u64>,
    /// Since its last datagram, or since the start.
    pub silent_seconds: f64,
}

struct Line {
    socket: UdpSocket,
    address: LineAddress,
    packets: u64,
    heard: Nanos,
}

/// The lines of one feed, merged by sequence number.
pub struct Live {
    feed: &'static Entry,
    lines: Vec<Line>,
    /// A socket for each re-request server. The first is the one that is asked.
    servers: Vec<(UdpSocket, SocketAddr)>,
    receiver: Box<dyn Receiver>,
    began: Instant,
    datagram: Vec<u8>,
    batch: Batch,
}

impl Live {
    /// Binds each address, and joins those that are multicast groups.
    pub fn open(feed: &str, wiring: &Wiring) -> Result<Self, Error> {
        let feed =
            FEEDS.iter().find(|it| it.name == feed).ok_or_else(|| Error::UnknownFeed(feed.to_owned()))?;
        if !wiring.servers.is_empty() && !feed.has_requests {
            return Err(Error::NoRequests(feed.name));
        }
        let line = |(address, device): &(LineAddress, Option<String>)| {
            let (socket, address) = address
                .listen(device.as_deref())
                .map_err(|cause| Error::Listen { address: *address, cause })?;
            Ok::<_, Error>(Line { socket, address, packets: 0, heard: 0 })
        };
        let server = |&address: &SocketAddr| {
            connect(address).map(|socket| (socket, address)).map_err(|cause| Error::Server { address, cause })
        };
        let lines: Vec<_> = wiring.lines.iter().map(line).collect::<Result<_, _>>()?;
        let servers: Vec<_> = wiring.servers.iter().map(server).collect::<Result<_, _>>()?;
        let mut receiver = (feed.receiver)(Merge {
            patience: wiring.patience.as_nanos() as Nanos,
            asking: (!servers.is_empty()).then_some(wiring.server_patience.as_nanos() as Nanos),
            is_live: true,
        });
        let mut batch = Batch::of_lines(lines.len());
        receiver.introduce(&mut batch);
        Ok(Self { feed, lines, servers, receiver, began: Instant::now(), datagram: vec![0; 1 << 16], batch })
    }

    /// Gives every session these symbols to begin with.
    pub fn set_directory(&mut self, directory: Directory) {
        self.receiver.set_directory(directory);
    }

    /// The addresses that were bound.
    pub fn addresses(&self) -> impl Iterator<Item = LineAddress> {
        self.lines.iter().map(|line| line.address)
    }

    /// The latest items, the feed's types and the counts so far.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// The counts of each line so far.
    pub fn line_counts(&self) -> Vec<LineCounts> {
        let counts = |(line, &missed): (&Line, _)| LineCounts {
            address: line.address.to_string(),
            packets: line.packets,
            missed,
            overflowed: line::kernel_drops(&line.socket),
            silent_seconds: ((self.now() - line.heard) / (SECOND / 1000)) as f64 / 1000.0,
        };
        self.lines.iter().zip(self.batch.missed()).map(counts).collect()
    }

    /// A run's name, which is the same for every handler of the feed.
    pub fn name_of(&self, run: Run) -> String {
        let session = (self.feed.session_name)(run.session);
        if run.restarts == 0 { session } else { format!("{session}+{}", run.restarts) }
    }

    /// The next session that has begun, and its first number. If that is not 1, it gives no item until it has
    /// been polled, so that it can be [resumed](Self::resume).
    pub fn poll_joined(&mut self) -> Option<(Run, u64)> {
        self.receiver.poll_joined()
    }

    /// Says that an earlier handler of a run had come to `next`. What is missing from there on is asked for, or a gap.
    pub fn resume(&mut self, run: Run, next: u64) {
        self.receiver.resume(run, next, self.now());
    }

    /// Waits at most `timeout` for datagrams, and decodes them into the batch.
    pub fn advance(&mut self, timeout: Duration) -> io::Result<()> {
        self.batch.clear();
        self.wait(timeout)?;
        let time = self.now();
        for _ in 0..BURST {
            let (has_packets, has_answers) = (self.take_turns(time)?, self.take_answers(time));
            if !has_packets && !has_answers {
                break;
            }
        }
        self.ask(time);
        self.receiver.expire(time, &mut self.batch);
        Ok(())
    }

    /// Puts what is still being held into the batch.
    pub fn finish(&mut self) {
        self.batch.clear();
        self.receiver.finish(&mut self.batch);
    }

    fn wait(&self, timeout: Duration) -> io::Result<()> {
        let due_in = self.receiver.deadline().map(|at| Duration::from_nanos(at.saturating_sub(self.now())));
        let timeout = Timespec::try_from(timeout.min(due_in.unwrap_or(timeout))).ok();
        let sockets = self.lines.iter().map(|line| &line.socket).chain(self.servers.iter().map(|it| &it.0));
        let mut sockets = Vec::from_iter(sockets.map(|socket| PollFd::new(socket, PollFlags::IN)));
        match rustix::event::poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Takes a datagram from each line that has one, so that none runs ahead. False if none had.
    fn take_turns(&mut self, time: Nanos) -> io::Result<bool> {
        let before = self.batch.tally.packets;
        for (line, interface) in self.lines.iter_mut().zip(0..) {
            let length = match line.socket.recv(&mut self.datagram) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                received => received?,
            };
            (line.packets, line.heard) = (line.packets + 1, time);
            self.batch.tally.packets += 1;
            let arrival = Arrival { time, to: line.address.destination(), interface, packets: 1 };
            if !self.receiver.receive(&self.datagram[..length], arrival, &mut self.batch) {
                self.batch.tally.settle(1, Err(Skip::OtherUdp));
            }
        }
        Ok(self.batch.tally.packets > before)
    }

    /// The same for the servers. An error only says that one is not there, which its silence says too.
    fn take_answers(&mut self, time: Nanos) -> bool {
        let before = self.batch.tally.packets;
        for &(ref socket, to) in &self.servers {
            let Ok(length) = socket.recv(&mut self.datagram) else { continue };
            self.batch.tally.packets += 1;
            let arrival = Arrival { time, to, interface: u32::MAX, packets: 1 };
            if !self.receiver.receive_answer(&self.datagram[..length], arrival, &mut self.batch) {
                self.batch.tally.settle(1, Err(Skip::OtherUdp));
            }
        }
        self.batch.tally.packets > before
    }

    /// A request that must be repeated goes to the next server. One that cannot be sent is as good as lost.
    fn ask(&mut self, time: Nanos) {
        while let Some(request) = self.receiver.poll_request(time) {
            self.servers.rotate_left(request.is_repeat.into());
            self.servers[0].0.send(&request.datagram).ok();
            self.batch.tally.requests += 1;
        }
    }

    fn now(&self) -> Nanos {
        self.began.elapsed().as_nanos() as Nanos
    }
}

/// A connected socket gets datagrams from that address alone.
fn connect(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: SocketAddr =
        if server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let socket = UdpSocket::bind(any)?;
    socket.connect(server)?;
    socket.set_nonblocking(true).map(|()| socket)
}
