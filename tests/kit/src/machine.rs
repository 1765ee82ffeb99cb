//! A router with no sockets and no clock: the real forwarder and control plane, fed bytes by hand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::{Command, Committer, InterfaceId, Placement};
use tamis_simulator::SimulatedCores;

/// A router that has not run out of work after this many steps never will.
const MAX_STEPS: usize = 100_000;
/// Its one core.
const CORE: usize = 0;

/// One connection. Unlike an interface's id, it is never used again.
#[derive(Clone, Copy, Debug)]
pub struct Port(usize);

#[derive(Default)]
struct Socket {
    /// None once the router has closed it.
    interface: Option<InterfaceId>,
    unread: Vec<u8>,
    stalled: bool,
}

pub struct Machine {
    pub control: Control,
    committer: Committer,
    cores: SimulatedCores,
    started: Instant,
    now: Instant,
    sockets: Vec<Socket>,
    ports: BTreeMap<InterfaceId, Port>,
}

impl Machine {
    /// The same seed gives the same router, its id included.
    pub fn new(seed: u8, tuning: Tuning) -> Self {
        Self::prepared(seed, tuning, |_| {})
    }

    /// The same, with a call between the start of its control plane and that of its core.
    pub fn prepared(seed: u8, tuning: Tuning, prepare: impl FnOnce(&mut Control)) -> Self {
        let (placement, now) = (Placement::new(1), Instant::now());
        let mut control = Control::new(format!("r{seed}"), tuning, placement, [seed; 32], now);
        prepare(&mut control);
        let cores = SimulatedCores::new(placement, control.settings(), control.routes(), control.history());
        Self {
            control,
            committer: Committer::default(),
            cores,
            started: now,
            now,
            sockets: vec![],
            ports: BTreeMap::new(),
        }
    }

    pub fn accept(&mut self) -> Port {
        self.open(Origin::Accepted("caller".into()))
    }

    pub fn dial(&mut self, address: &str) -> Port {
        self.control.operate(|it| it.add_peer(address)).expect("a well-formed address");
        self.open(Origin::Dialled(address.into()))
    }

    fn open(&mut self, origin: Origin) -> Port {
        let (port, interface) = (Port(self.sockets.len()), self.control.open(origin, u64::MAX).ok());
        self.sockets.push(Socket { interface, ..Socket::default() });
        self.ports.extend(interface.map(|id| (id, port)));
        self.settle();
        port
    }

    pub fn is_open(&self, port: Port) -> bool {
        self.sockets[port.0].interface.is_some()
    }

    /// Hands bytes to the core. The control plane hears of them in [`settle`](Self::settle).
    pub fn write(&mut self, port: Port, bytes: &[u8]) {
        if let Some(id) = self.sockets[port.0].interface {
            let (forwarder, routes) = self.cores.forwarder(CORE);
            forwarder.handle_bytes(routes, id, bytes);
        }
    }

    /// What the router has sent since the last call.
    pub fn read(&mut self, port: Port) -> Vec<u8> {
        self.settle();
        std::mem::take(&mut self.sockets[port.0].unread)
    }

    /// Has a socket take no more bytes, or take them again.
    pub fn toggle_stall(&mut self, port: Port) {
        self.sockets[port.0].stalled ^= true;
    }

    pub fn hang_up(&mut self, port: Port) {
        self.sockets[port.0].stalled = false;
        if let Some(id) = self.sockets[port.0].interface {
            let (forwarder, routes) = self.cores.forwarder(CORE);
            forwarder.handle_end(routes, id, None);
        }
    }

    pub fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.control.set_time(self.now);
        self.cores.forwarder(CORE).0.set_time(self.now - self.started);
        self.settle();
    }

    /// Runs both planes until neither has work.
    pub fn settle(&mut self) {
        for _ in 0..MAX_STEPS {
            self.committer.handle_commit(self.control.step(), &mut self.cores);
            self.control.handle_applied(self.now);
            // Nobody answers. `dial` makes the connections that a test wants.
            while self.control.poll_dial().is_some() {}
            while self.turn() {
                self.committer.handle_barrier_passed(&mut self.cores);
            }
            let notices: Vec<_> = self.cores.forwarder(CORE).0.poll_notices().collect();
            if notices.is_empty()
                && !self.cores.forwarder(CORE).0.has_work()
                && self.control.deadline() > self.now
            {
                return;
            }
            notices.into_iter().for_each(|(from, notice)| self.control.handle_notice(from, notice));
        }
        panic!("the router never runs out of work");
    }

    /// The core obeys and sends. A connection that it closes with nothing left to send is over at once. Returns
    /// whether it has come to a barrier.
    fn turn(&mut self) -> bool {
        let (mut closed, mut over) = (vec![], vec![]);
        let barriers = self.cores.catch_up(CORE, |id, command| match command {
            Command::Close => closed.push(id),
            Command::Abort => over.push(id),
            _ => {}
        });
        let (forwarder, routes) = self.cores.forwarder(CORE);
        forwarder.end_round(routes, Duration::default);
        while forwarder.poll_attention().is_some() {}
        for (&id, port) in &self.ports {
            let socket = &mut self.sockets[port.0];
            while !socket.stalled
                && let Some(parcel) = forwarder.poll_parcel(id)
            {
                let start = socket.unread.len();
                parcel.slices().for_each(|slice| socket.unread.extend_from_slice(slice));
                forwarder.handle_sent(routes, id, parcel, Some(socket.unread.len() - start));
            }
        }
        over.extend(closed.into_iter().filter(|&id| forwarder.is_drained(id)));
        for id in over {
            forwarder.handle_command(routes, id, Command::Abort);
            if let Some(port) = self.ports.remove(&id) {
                self.sockets[port.0].interface = None;
            }
        }
        barriers > 0
    }
}
