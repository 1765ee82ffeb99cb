//! The clock, what is due to happen, and every socket.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use tamis_dataplane::InterfaceId;

use super::ClientId;
use super::pipe::{Path, Pipe, Segment};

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

pub struct Socket {
    /// The router at which it is. A client is at the router that it calls.
    pub host: usize,
    pub owner: Owner,
    pub inbound: Pipe,
    path: Path,
    /// Whether it has sent its last byte.
    shut: bool,
}

pub enum Task {
    Read(SocketId),
    /// A router's core passes on what has gathered.
    Flush(usize),
    /// A router's control plane has its turn.
    Step(usize),
    /// One life of a router learns how its call went.
    Dial {
        router: usize,
        life: u64,
        address: String,
    },
}

pub struct Fabric {
    pub now: Duration,
    pub random: Xoshiro256PlusPlus,
    /// The directions, from one router to another, in which nothing gets through.
    pub silent: BTreeSet<(usize, usize)>,
    agenda: BTreeMap<Duration, VecDeque<Task>>,
    sockets: Vec<Socket>,
}

impl Fabric {
    pub fn new(random: Xoshiro256PlusPlus) -> Self {
        Self {
            now: Duration::ZERO,
            random,
            silent: BTreeSet::new(),
            agenda: BTreeMap::new(),
            sockets: vec![],
        }
    }

    pub fn schedule(&mut self, at: Duration, task: Task) {
        self.agenda.entry(at).or_default().push_back(task);
    }

    /// Moves the clock to the next task, or else to `until`.
    pub fn next_task(&mut self, until: Duration) -> Option<Task> {
        while let Some(mut tasks) = self.agenda.first_entry().filter(|tasks| *tasks.key() <= until) {
            self.now = *tasks.key();
            match tasks.get_mut().pop_front() {
                Some(task) => return Some(task),
                None => drop(tasks.remove()),
            }
        }
        self.now = until;
        None
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.random.random_range(0..=most.as_micros() as u64))
    }

    /// Returns the first host's end.
    pub fn connect(&mut self, hosts: [usize; 2], path: Path) -> SocketId {
        let socket =
            |host| Socket { host, owner: Owner::Backlog, inbound: Pipe::default(), path, shut: false };
        self.sockets.extend(hosts.map(socket));
        SocketId(self.sockets.len() - 2)
    }

    /// The open sockets at a router, its clients' included.
    pub fn sockets_at(&self, host: usize) -> Vec<SocketId> {
        let ids = (0..self.sockets.len()).map(SocketId);
        ids.filter(|&id| self[id].host == host && self[id].owner != Owner::Closed).collect()
    }

    pub fn is_silent_toward(&self, to: SocketId) -> bool {
        self.silent.contains(&(self[to.peer()].host, self[to].host))
    }

    /// How much a socket takes now.
    pub fn room(&self, from: SocketId) -> usize {
        self[from].path.window_bytes.saturating_sub(self[from.peer()].inbound.unread_bytes)
    }

    pub fn write(&mut self, from: SocketId, segment: Segment) {
        let (to, path) = (from.peer(), self[from].path);
        if self[from].shut || self[to].owner == Owner::Closed {
            return;
        }
        self[from].shut = !matches!(segment, Segment::Bytes(_));
        let due = self.now + path.delay + self.up_to(path.jitter);
        if let Some(due) = self[to].inbound.push(due, segment) {
            self.schedule(due, Task::Read(to));
        }
    }

    /// The other end reads what is on its way, and then the end of the stream.
    pub fn close(&mut self, id: SocketId) {
        self.write(id, Segment::Fin);
        self.abandon(id);
    }

    /// The other end is told nothing.
    pub fn abandon(&mut self, id: SocketId) {
        self[id].owner = Owner::Closed;
        self[id].inbound.clear();
    }

    /// What is on its way is lost, and each end learns so in its own time.
    pub fn reset(&mut self, id: SocketId) {
        for from in [id, id.peer()] {
            self[from.peer()].inbound.clear();
            self[from].shut = false;
            self.write(from, Segment::Reset);
        }
    }

    /// Has a socket read whatever arrived while it could not.
    pub fn resume(&mut self, id: SocketId) {
        if self[id].inbound.has_arrived(self.now) {
            self.schedule(self.now, Task::Read(id));
        }
    }
}

impl std::ops::Index<SocketId> for Fabric {
    type Output = Socket;

    fn index(&self, id: SocketId) -> &Socket {
        &self.sockets[id.0]
    }
}

impl std::ops::IndexMut<SocketId> for Fabric {
    fn index_mut(&mut self, id: SocketId) -> &mut Socket {
        &mut self.sockets[id.0]
    }
}
