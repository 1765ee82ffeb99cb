//! One pinned thread: obey the control plane, receive and match, hand off, flush.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;
use socket2::SockRef;
use tamis_index::InterfaceId;
use tamis_wire::message::OnSlow;

use crate::counters::CoreCounters;
use crate::dataplane::{Order, Reporter};
use crate::io::{Completion, Io, Key};
use crate::mesh::Mesh;
use crate::tls::{Progress, Tls};
use crate::{Command, Forwarder, Parcel, Placement, Report, Routes, Socket, rcu};

/// How long to leave connections in the backlog after accepting has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// What the kernel may hold unsent for a subscriber whose lag the router must notice early.
const UNSENT_BYTES: u32 = 128 << 10;

struct Connection {
    key: Key,
    tls: Option<Box<Tls>>,
    /// The control plane has said its last words.
    closing: bool,
    /// The other side has.
    ended: bool,
}

/// What a core is given when it starts.
pub struct Wiring {
    pub number: usize,
    pub placement: Placement,
    pub mesh: Arc<Mesh>,
    pub orders: Arc<SegQueue<Vec<Order>>>,
    pub report: Reporter,
    pub counters: Arc<CoreCounters>,
    pub spin: Duration,
}

pub struct Core<I> {
    wiring: Wiring,
    io: I,
    forwarder: Forwarder,
    /// By slot.
    connections: Vec<Option<Connection>>,
    /// TLS records that a short send left over.
    resend: Vec<(Key, Parcel)>,
    accept_at: Option<Instant>,
}

impl<I: Io> Core<I> {
    pub fn new(wiring: Wiring, mut io: I, forwarder: Forwarder) -> Self {
        io.accept();
        Self { wiring, io, forwarder, connections: vec![], resend: vec![], accept_at: None }
    }

    pub fn run(mut self, mut routes: rcu::Reader<Routes>) -> io::Result<()> {
        let mut last_work = Instant::now();
        while !self.wiring.mesh.stopping.load(Relaxed) {
            let now = Instant::now();
            if self.turn(&mut routes, now) {
                last_work = now;
            }
            self.wait(now, now - last_work < self.wiring.spin)?;
        }
        Ok(())
    }

    /// Returns whether there was work.
    fn turn(&mut self, reader: &mut rcu::Reader<Routes>, now: Instant) -> bool {
        let mut worked = false;
        // Events meet only routes that were loaded before the orders ran dry, and after the last
        // was taken. So an order sent before a publication is obeyed before its routes are used,
        // and no event meets older routes after an order that followed it.
        let routes = loop {
            let routes = reader.pin();
            let Some(orders) = self.wiring.orders.pop() else { break routes };
            drop(routes);
            self.obey(&reader.pin(), orders);
            worked = true;
        };
        let taken = self.wiring.counters.flow.events_in.get();
        worked |= self.receive(&routes, now);
        worked |= self.take_handoffs(&routes);
        self.flush(&routes);
        let taken = self.wiring.counters.flow.events_in.get() - taken;
        if taken > 0 {
            self.wiring.counters.transit.record(now.elapsed(), taken);
        }
        worked
    }

    /// No routes are pinned here, so a sleeping core delays no reclamation.
    fn wait(&mut self, now: Instant, spin: bool) -> io::Result<()> {
        if self.accept_at.take_if(|at| *at <= now).is_some() {
            self.io.accept();
        }
        if spin {
            return self.io.wait(Some(Duration::ZERO));
        }
        let Wiring { number, mesh, orders, .. } = &self.wiring;
        mesh.doorbells[*number].set_asleep();
        let called = !orders.is_empty() || mesh.has_batches(*number) || mesh.stopping.load(Relaxed);
        let waited =
            self.io.wait(if called { Some(Duration::ZERO) } else { self.accept_at.map(|at| at - now) });
        mesh.doorbells[*number].set_awake();
        waited
    }

    fn receive(&mut self, routes: &Routes, now: Instant) -> bool {
        let Self { wiring, io, forwarder, connections, resend, accept_at } = self;
        io.complete(|completion| match completion {
            Completion::Received(from, bytes) => match &mut connections[wiring.placement.slot(from)] {
                Some(Connection { tls: Some(tls), .. }) => decrypt(tls, bytes, forwarder, routes, from),
                _ => forwarder.handle_bytes(routes, from, bytes),
            },
            Completion::Sent(to, parcel, bytes) => match &mut connections[wiring.placement.slot(to)] {
                Some(Connection { tls: Some(tls), key, .. }) => match tls.sent(parcel, bytes) {
                    Progress::Records(rest) => resend.push((*key, rest)),
                    Progress::Plain(parcel, bytes) => forwarder.handle_sent(routes, to, parcel, bytes),
                },
                _ => forwarder.handle_sent(routes, to, parcel, bytes),
            },
            Completion::Ended(from, error) => {
                if let Some(connection) = &mut connections[wiring.placement.slot(from)] {
                    connection.ended = true;
                }
                forwarder.handle_end(routes, from, error.map(|error| error.to_string()));
            }
            Completion::Accepted(Ok(socket)) => (wiring.report)(Report::Accepted(socket)),
            Completion::Accepted(Err(error)) => {
                tracing::warn!(%error, "cannot accept a connection");
                *accept_at = Some(now + ACCEPT_PAUSE);
            }
        })
    }

    fn take_handoffs(&mut self, routes: &Routes) -> bool {
        self.wiring.mesh.receive(self.wiring.number, |batch| self.forwarder.handle_handoff(routes, batch))
    }

    /// Input has run dry: pass on everything that has gathered. No timer ever does.
    fn flush(&mut self, routes: &Routes) {
        self.resend.drain(..).for_each(|(key, records)| self.io.send(key, records));
        loop {
            self.hand_off(routes);
            let mut attended = false;
            while let Some(id) = self.forwarder.poll_attention() {
                self.attend(routes, id);
                attended = true;
            }
            if !attended {
                break;
            }
        }
        // Last, so that the control plane hears of nothing that overtook an event.
        self.forwarder
            .poll_notices()
            .for_each(|(id, notice)| (self.wiring.report)(Report::Notice(id, notice)));
    }

    /// A full ring is waited for, never dropped from. Emptying its own rings meanwhile keeps two
    /// cores from waiting for each other.
    fn hand_off(&mut self, routes: &Routes) {
        let (here, cores) = (self.wiring.number, self.wiring.placement.cores());
        while let Some(to) = (0..cores).find(|&to| to != here && !self.forwarder.handoff_for(to).is_empty()) {
            if !self.wiring.mesh.try_send(here, to, self.forwarder.handoff_for(to)) {
                if self.wiring.mesh.stopping.load(Relaxed) {
                    return;
                }
                self.take_handoffs(routes);
                std::thread::yield_now();
            }
        }
    }

    fn attend(&mut self, routes: &Routes, id: InterfaceId) {
        let Some(connection) = &mut self.connections[self.wiring.placement.slot(id)] else { return };
        self.io.set_receiving(connection.key, self.forwarder.wants_bytes(id));
        if let Some(parcel) = self.forwarder.poll_parcel(id) {
            let progress = match &mut connection.tls {
                Some(tls) => tls.seal(parcel),
                None => Progress::Records(parcel),
            };
            match progress {
                Progress::Records(parcel) => self.io.send(connection.key, parcel),
                Progress::Plain(parcel, bytes) => self.forwarder.handle_sent(routes, id, parcel, bytes),
            }
        } else if connection.closing && self.forwarder.is_drained(id) {
            if connection.ended {
                self.command(routes, id, Command::Abort);
            } else {
                rustix::net::shutdown(self.io.socket(connection.key), rustix::net::Shutdown::Write).ok();
            }
        }
    }

    fn obey(&mut self, routes: &Routes, orders: Vec<Order>) {
        // What other cores handed off before a barrier goes ahead of the orders after it.
        self.take_handoffs(routes);
        for order in orders {
            match order {
                Order::Command(id, command) => self.command(routes, id, command),
                Order::Attach(id, socket) => self.attach(routes, id, socket),
                Order::Tune(settings) => {
                    self.wiring.spin = settings.spin;
                    self.forwarder.tune(settings);
                }
                Order::Barrier => {
                    self.hand_off(routes);
                    (self.wiring.report)(Report::BarrierPassed);
                }
            }
        }
    }

    fn attach(&mut self, routes: &Routes, id: InterfaceId, Socket { fd, tls }: Socket) {
        let mut tls = tls.map(|connection| Box::new(Tls::new(*connection)));
        if let Some(tls) = &mut tls {
            decrypt(tls, &[], &mut self.forwarder, routes, id);
        }
        let connection = Connection { key: self.io.attach(id, fd), tls, closing: false, ended: false };
        *self.connection(id) = Some(connection);
    }

    fn command(&mut self, routes: &Routes, id: InterfaceId, command: Command) {
        let connection = self.connection(id);
        match (&command, connection) {
            (Command::Close, Some(connection)) => connection.closing = true,
            (Command::Abort, connection) => {
                connection.take().into_iter().for_each(|gone| self.io.detach(gone.key))
            }
            (Command::OnSlow(policy), &mut Some(Connection { key, .. })) => {
                let bytes =
                    if matches!(policy, OnSlow::Block | OnSlow::Conflate(_)) { UNSENT_BYTES } else { 0 };
                SockRef::from(&self.io.socket(key)).set_tcp_notsent_lowat(bytes).ok();
            }
            _ => {}
        }
        self.forwarder.handle_command(routes, id, command);
    }

    fn connection(&mut self, id: InterfaceId) -> &mut Option<Connection> {
        let slot = self.wiring.placement.slot(id);
        self.connections.resize_with(self.connections.len().max(slot + 1), || None);
        &mut self.connections[slot]
    }
}

fn decrypt(tls: &mut Tls, records: &[u8], forwarder: &mut Forwarder, routes: &Routes, from: InterfaceId) {
    if let Err(error) = tls.open(records, |bytes| forwarder.handle_bytes(routes, from, bytes)) {
        forwarder.handle_end(routes, from, Some(format!("TLS: {error}")));
    }
}
