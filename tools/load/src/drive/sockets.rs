//! All of the load's connections, served by one thread.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::retry_on_intr;

use super::connection::{Connection, Tally};
use super::{Dialect, Role};

const READ_BYTES: usize = 256 << 10;
/// While answers come this quickly the load does not sleep, so the server never pays to wake it.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };
const PATIENCE: Duration = Duration::from_secs(30);

/// The publisher is the first connection, and subscribers follow in their order.
pub const PUBLISHER: usize = 0;

pub struct Sockets {
    pub dialect: Box<dyn Dialect>,
    pub connections: Vec<Connection>,
    pub tally: Tally,
    /// The subscribers that have output waiting. The publisher's must go between two events.
    unflushed: BTreeSet<usize>,
    epoll: OwnedFd,
    ready: Vec<epoll::Event>,
    buffer: Vec<u8>,
    last_active: Instant,
}

impl Sockets {
    pub fn new(dialect: Box<dyn Dialect>) -> anyhow::Result<Self> {
        Ok(Self {
            dialect,
            connections: vec![],
            tally: Tally::default(),
            unflushed: BTreeSet::new(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            ready: Vec::with_capacity(1024),
            buffer: vec![0; READ_BYTES],
            last_active: Instant::now(),
        })
    }

    pub fn open(&mut self, address: &str) -> anyhow::Result<()> {
        let (nth, mut connection) = (self.connections.len(), Connection::open(address, &*self.dialect)?);
        epoll::add(
            &self.epoll,
            &connection.socket,
            epoll::EventData::new_u64(nth as u64),
            epoll::EventFlags::IN,
        )?;
        self.dialect.greet(role(nth), &mut connection.output);
        connection.flush()?;
        self.connections.push(connection);
        Ok(())
    }

    /// Sends a subscriber's requests, which end in a fence.
    pub fn send_fenced(&mut self, nth: usize, requests: &[u8]) {
        self.connections[nth].output.extend_from_slice(requests);
        self.unflushed.insert(nth);
        self.tally.open_fences += 1;
    }

    /// Waits until all that these connections have sent is in force.
    pub fn settle(&mut self, connections: std::ops::Range<usize>) -> anyhow::Result<()> {
        for nth in connections {
            self.tally.open_fences +=
                u64::from(self.dialect.fence(role(nth), &mut self.connections[nth].output));
            self.unflushed.insert(nth);
        }
        self.note_activity();
        while self.tally.open_fences > 0 || !self.unflushed.is_empty() {
            self.poll()?;
        }
        Ok(())
    }

    /// Restarts the clocks that decide when to sleep and when to give up.
    pub fn note_activity(&mut self) {
        self.last_active = Instant::now();
    }

    /// Writes what is waiting, and reads once from each connection that has input.
    pub fn poll(&mut self) -> anyhow::Result<()> {
        for nth in std::mem::take(&mut self.unflushed) {
            if !self.connections[nth].flush()? {
                self.unflushed.insert(nth);
            }
        }
        let idle = self.last_active.elapsed();
        ensure!(
            idle < PATIENCE,
            "the server has been silent for {PATIENCE:?}, with deliveries or answers due"
        );
        let timeout = if idle < SPIN { Timespec::default() } else { NAP };
        self.ready.clear();
        if retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut self.ready), Some(&timeout)))? > 0 {
            self.note_activity();
        }
        for nth in self.ready.iter().map(|event| { event.data }.u64() as usize) {
            let connection = &mut self.connections[nth];
            connection.receive(&mut self.buffer, &mut *self.dialect, &mut self.tally)?;
            if nth != PUBLISHER && !connection.output.is_empty() {
                self.unflushed.insert(nth);
            }
        }
        Ok(())
    }
}

fn role(nth: usize) -> Role {
    if nth == PUBLISHER { Role::Publisher } else { Role::Subscriber }
}
