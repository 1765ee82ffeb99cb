//! Every socket, and the network between them.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_dataplane::InterfaceId;
use tamis_wire::frame::Frame;

use super::client::ClientId;
use super::clock::{Clock, Task};
use super::pipe::{Path, Pipe, Segment};

/// On a path with a rate, bytes arrive this many at a time.
const PACKET_BYTES: usize = 1_500;

/// One end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketId(usize);

impl SocketId {
    pub fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Its router has yet to take it.
    Backlog,
    Router(InterfaceId),
    Client(ClientId),
    Closed,
}

struct Socket {
    /// The router at which it is. A client is at the router that it calls.
    host: usize,
    owner: Owner,
    inbound: Pipe,
    path: Path,
    /// When the last byte that it was given will have left.
    busy_until: Duration,
    /// Whether it has sent its last byte.
    is_shut: bool,
}

pub struct Fabric {
    clock: Clock,
    random: Xoshiro256PlusPlus,
    /// The directions, from one router to another, in which nothing gets through.
    silent: BTreeSet<(usize, usize)>,
    sockets: Vec<Socket>,
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { clock: Clock::new(), random, silent: BTreeSet::new(), sockets: vec![] }
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    pub fn clock(&mut self) -> &mut Clock {
        &mut self.clock
    }

    pub fn random(&mut self) -> &mut Xoshiro256PlusPlus {
        &mut self.random
    }

    /// A random time from now until `most` has passed.
    pub fn within(&mut self, most: Duration) -> Duration {
        self.now() + Duration::from_micros(self.random.random_range(0..=most.as_micros() as u64))
    }

    /// Returns the first host's end.
    pub fn connect(&mut self, hosts: [usize; 2], path: Path) -> SocketId {
        self.sockets.extend(hosts.map(|host| {
            let (inbound, busy_until) = (Pipe::default(), Duration::ZERO);
            Socket { host, owner: Owner::Backlog, inbound, path, busy_until, is_shut: false }
        }));
        SocketId(self.sockets.len() - 2)
    }

    pub fn host(&self, id: SocketId) -> usize {
        self.sockets[id.0].host
    }

    pub fn owner(&self, id: SocketId) -> Owner {
        self.sockets[id.0].owner
    }

    pub fn set_owner(&mut self, id: SocketId, owner: Owner) {
        self.sockets[id.0].owner = owner;
    }

    /// Whether it joins two routers.
    pub fn is_link(&self, id: SocketId) -> bool {
        self.host(id) != self.host(id.peer())
    }

    /// The open sockets at a router, its clients' included.
    pub fn sockets_at(&self, host: usize) -> Vec<SocketId> {
        let ids = (0..self.sockets.len()).map(SocketId);
        ids.filter(|&id| self.host(id) == host && self.owner(id) != Owner::Closed).collect()
    }

    pub fn is_silent(&self, from: usize, to: usize) -> bool {
        self.silent.contains(&(from, to))
    }

    /// What waited during a silence arrives when it ends.
    pub fn set_silent(&mut self, from: usize, to: usize, silent: bool) {
        if silent {
            self.silent.insert((from, to));
        } else if self.is_silent(from, to) {
            self.silent.remove(&(from, to));
            self.resume_all(to);
        }
    }

    /// Holds for what is written from now on.
    pub fn set_rate(&mut self, from: SocketId, bytes_per_second: Option<u64>) {
        self.sockets[from.0].path.bytes_per_second = bytes_per_second;
    }

    /// How much a socket takes now.
    pub fn room(&self, from: SocketId) -> usize {
        let unread_bytes = self.sockets[from.peer().0].inbound.unread_bytes();
        self.sockets[from.0].path.window_bytes.saturating_sub(unread_bytes)
    }

    pub fn write(&mut self, from: SocketId, segment: Segment) {
        let socket = &self.sockets[from.0];
        if socket.is_shut || self.owner(from.peer()) == Owner::Closed {
            return;
        }
        match segment {
            Segment::Bytes(bytes) if socket.path.bytes_per_second.is_some() => {
                for packet in bytes.chunks(PACKET_BYTES) {
                    self.transmit(from, Segment::Bytes(packet.to_vec()));
                }
            }
            segment => self.transmit(from, segment),
        }
    }

    /// The next segment that has arrived.
    pub fn read(&mut self, id: SocketId) -> Option<Segment> {
        if self.is_silent(self.host(id.peer()), self.host(id)) {
            return None;
        }
        self.sockets[id.0].inbound.pop(self.clock.now())
    }

    /// Shows each frame that the bytes just read complete.
    pub fn frames(&mut self, id: SocketId, bytes: &[u8], show: impl FnMut(Frame<'_>)) {
        self.sockets[id.0].inbound.frames(bytes, show);
    }

    /// The other end reads what is on its way, and then the end of the stream.
    pub fn close(&mut self, id: SocketId) {
        self.write(id, Segment::Fin);
        self.abandon(id);
    }

    /// The other end is told nothing.
    pub fn abandon(&mut self, id: SocketId) {
        self.set_owner(id, Owner::Closed);
        self.sockets[id.0].inbound.clear();
    }

    /// What is on its way is lost, and each end learns so in its own time.
    pub fn reset(&mut self, id: SocketId) {
        for from in [id, id.peer()] {
            self.sockets[from.peer().0].inbound.clear();
            let socket = &mut self.sockets[from.0];
            (socket.is_shut, socket.busy_until) = (false, Duration::ZERO);
            self.write(from, Segment::Reset);
        }
    }

    /// Has a socket read whatever arrived while it could not.
    pub fn resume(&mut self, id: SocketId) {
        if self.sockets[id.0].inbound.has_arrived(self.now()) {
            self.clock.schedule(self.now(), Task::Read(id));
        }
    }

    pub fn resume_all(&mut self, host: usize) {
        for id in self.sockets_at(host) {
            self.resume(id);
        }
    }

    /// A segment leaves behind those before it, and then crosses the path.
    fn transmit(&mut self, from: SocketId, segment: Segment) {
        let (now, socket) = (self.now(), &mut self.sockets[from.0]);
        let bytes = if let Segment::Bytes(bytes) = &segment { bytes.len() } else { 0 };
        socket.is_shut = !matches!(segment, Segment::Bytes(_));
        socket.busy_until = socket.busy_until.max(now) + socket.path.time_for(bytes);
        let (least, jitter) = (socket.busy_until - now + socket.path.delay, socket.path.jitter);
        let due = self.within(jitter) + least;
        if let Some(due) = self.sockets[from.peer().0].inbound.push(due, segment) {
            self.clock.schedule(due, Task::Read(from.peer()));
        }
    }
}
