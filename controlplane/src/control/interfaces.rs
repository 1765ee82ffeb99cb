//! The table of interfaces, and the ids that name them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::counters::Traffic;
use tamis_dataplane::{InterfaceId, Notice, Placement};
use tamis_wire::frame::TypeId;
use tamis_wire::message::OnSlow;

use crate::access::{Fingerprint, Grant};

/// How a connection came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From this address.
    Accepted(String),
    /// To the peer with this address.
    Dialled(String),
}

impl Origin {
    /// The other side's address.
    pub fn address(&self) -> &str {
        let (Self::Accepted(address) | Self::Dialled(address)) = self;
        address
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Greeting,
    Client,
    Link,
    Closing { since: Instant },
}

pub(super) struct Inbound {
    pub notice: Notice,
    pub arrived: Instant,
    /// How much of its frames has been served.
    pub done_bytes: usize,
}

pub(super) struct Interface {
    /// Its number for operators. Unlike its id, that is never used again.
    pub connection: u64,
    pub origin: Origin,
    pub name: String,
    pub phase: Phase,
    pub opened: Instant,
    pub traffic: Arc<Traffic>,
    pub token: Option<Fingerprint>,
    pub grant: Arc<Grant>,
    pub on_slow: OnSlow,
    /// What carries its events: `tcp`, `udp` or `shm`.
    pub transport: &'static str,
    /// The types that it has been sent.
    pub described: BTreeSet<TypeId>,
    pub advertised: BTreeSet<TypeId>,
    pub inbox: VecDeque<Inbound>,
    pub scheduled: bool,
    /// Whether its last turn took far more than its share.
    pub is_heavy: bool,
    /// How many of its answers are held.
    pub held_answers: usize,
    /// The bytes that had been sent to it when it was last seen to read, and when that was.
    pub progress: (u64, Instant),
    /// Whether its core has forgotten it.
    pub gone: bool,
}

impl Interface {
    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    /// Whether its last frame has been sent.
    pub fn closed_before(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Closing { since } if since < now)
    }
}

#[derive(Default)]
struct CoreSlots {
    made: usize,
    free: Vec<InterfaceId>,
}

pub(super) struct Interfaces {
    placement: Placement,
    /// By id.
    table: Vec<Option<Interface>>,
    cores: Vec<CoreSlots>,
    /// Ids that the published routes may still name.
    released: Vec<InterfaceId>,
    pub by_connection: BTreeMap<u64, InterfaceId>,
    /// The connections with a deadline to watch.
    pub watched: BTreeSet<u64>,
    /// How many there have ever been.
    pub opened: u64,
}

impl Interfaces {
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            table: vec![],
            cores: (0..placement.cores()).map(|_| CoreSlots::default()).collect(),
            released: vec![],
            by_connection: BTreeMap::new(),
            watched: BTreeSet::new(),
            opened: 0,
        }
    }

    /// Places a new interface on the core that has the fewest.
    pub fn open(&mut self, origin: Origin, now: Instant) -> InterfaceId {
        let cores = self.cores.iter_mut().enumerate();
        let (core, slots) =
            cores.min_by_key(|(_, slots)| slots.made - slots.free.len()).expect("a router has a core");
        let id = slots.free.pop().unwrap_or_else(|| {
            slots.made += 1;
            self.placement.interface(core, slots.made - 1)
        });
        self.opened += 1;
        self.by_connection.insert(self.opened, id);
        self.watched.insert(self.opened);
        self.table.resize_with(self.table.len().max(id.0 as usize + 1), || None);
        self.table[id.0 as usize] = Some(Interface {
            connection: self.opened,
            origin,
            name: String::new(),
            phase: Phase::Greeting,
            opened: now,
            traffic: Arc::default(),
            token: None,
            grant: Arc::default(),
            on_slow: OnSlow::Drop,
            transport: "tcp",
            described: BTreeSet::new(),
            advertised: BTreeSet::new(),
            inbox: VecDeque::new(),
            scheduled: false,
            is_heavy: false,
            held_answers: 0,
            progress: (0, now),
            gone: false,
        });
        id
    }

    pub fn get_mut(&mut self, id: InterfaceId) -> Option<&mut Interface> {
        self.table.get_mut(id.0 as usize)?.as_mut()
    }

    pub fn ids(&self) -> Vec<InterfaceId> {
        self.by_connection.values().copied().collect()
    }

    pub fn core(&self, id: InterfaceId) -> usize {
        self.placement.core(id)
    }

    /// Forgets an interface that has no work left, if its core has too.
    pub fn release_if_gone(&mut self, id: InterfaceId) {
        if let Some(interface) =
            self.table[id.0 as usize].take_if(|interface| interface.gone && !interface.scheduled)
        {
            self.by_connection.remove(&interface.connection);
            self.watched.remove(&interface.connection);
            self.released.push(id);
        }
    }

    /// Call when routes without the released ids are on their way to the cores.
    pub fn reuse_released(&mut self) {
        self.released.drain(..).for_each(|id| self.cores[self.placement.core(id)].free.push(id));
    }
}

impl std::ops::Index<InterfaceId> for Interfaces {
    type Output = Interface;

    fn index(&self, id: InterfaceId) -> &Interface {
        self.table[id.0 as usize].as_ref().expect("only open interfaces are named")
    }
}

impl std::ops::IndexMut<InterfaceId> for Interfaces {
    fn index_mut(&mut self, id: InterfaceId) -> &mut Interface {
        self.get_mut(id).expect("only open interfaces are named")
    }
}
