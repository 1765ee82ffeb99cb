//! A router with no sockets and no clock: the real forwarder and control plane, fed bytes by hand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Commit, Control, Origin};
use tamis_dataplane::{Command, Forwarder, InterfaceId, Placement, Routes};

/// A router that has not run out of work after this many steps never will.
const MAX_STEPS: usize = 100_000;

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
    forwarder: Forwarder,
    routes: Routes,
    now: Instant,
    sockets: Vec<Socket>,
    ports: BTreeMap<InterfaceId, Port>,
}

impl Machine {
    /// The same seed gives the same router, its id included.
    pub fn new(seed: u8, tuning: Tuning) -> Self {
        let (placement, now) = (Placement::new(1), Instant::now());
        let mut control = Control::new(format!("r{seed}"), tuning, placement, [seed; 32], now);
        let forwarder = Forwarder::new(0, placement, tuning.settings(), Arc::default(), Arc::default());
        Self { routes: control.routes(), control, forwarder, now, sockets: vec![], ports: BTreeMap::new() }
    }

    pub fn accept(&mut self) -> Port {
        self.open(Origin::Accepted("caller".into()))
    }

    pub fn dial(&mut self, address: &str) -> Port {
        self.control.add_peer(address).expect("a well-formed address");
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
            self.forwarder.handle_bytes(&self.routes, id, bytes);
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
            self.forwarder.handle_end(&self.routes, id, None);
        }
    }

    pub fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.control.set_time(self.now);
        self.settle();
    }

    /// Runs both planes until neither has work.
    pub fn settle(&mut self) {
        for _ in 0..MAX_STEPS {
            let Commit { before, routes, after, .. } = self.control.step();
            before.into_iter().for_each(|(id, command)| self.command(id, command));
            routes.into_iter().for_each(|routes| self.routes = routes);
            after.into_iter().for_each(|(id, command)| self.command(id, command));
            while self.forwarder.poll_attention().is_some() {}
            self.ports.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.send(id));
            let notices: Vec<_> = self.forwarder.poll_notices().collect();
            if notices.is_empty() && self.control.deadline() > self.now {
                return;
            }
            notices.into_iter().for_each(|(from, notice)| self.control.handle_notice(from, notice));
        }
        panic!("the router never runs out of work");
    }

    fn send(&mut self, id: InterfaceId) {
        let socket = &mut self.sockets[self.ports[&id].0];
        while !socket.stalled
            && let Some(parcel) = self.forwarder.poll_parcel(id)
        {
            let start = socket.unread.len();
            parcel.slices().for_each(|slice| socket.unread.extend_from_slice(slice));
            self.forwarder.handle_sent(&self.routes, id, parcel, Some(socket.unread.len() - start));
        }
    }

    fn command(&mut self, id: InterfaceId, command: Command) {
        let (is_close, is_abort) = (matches!(command, Command::Close), matches!(command, Command::Abort));
        self.forwarder.handle_command(&self.routes, id, command);
        if is_close && self.ports.contains_key(&id) {
            self.send(id);
            if self.forwarder.is_drained(id) {
                self.command(id, Command::Abort);
            }
        } else if is_abort && let Some(port) = self.ports.remove(&id) {
            self.sockets[port.0].interface = None;
        }
    }
}
