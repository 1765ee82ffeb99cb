//! One pinned thread: obey the control plane, receive and match, hand off, flush.
//!
//! - `connections`: its sockets, each a `connection`, some with a `lane` over the core's `carriers`.
//! - `liveness`: noticing a host that has vanished.
//! - `spin`: when it sleeps.
//! - `stopwatch`: how long its rounds take.
//!
//! It flushes when input has run dry, which is after one round of buffers. If over 512 sends are due and no queue is
//! long, it reads on while there is input, for at most the 5 µs apiece that those sends would take. Events are sent or
//! copied at once, so a slow subscriber holds no receive buffer. When buffers run short, the socket that has waited
//! longest reads first.

pub mod carriers;
mod connection;
mod connections;
mod lane;
mod liveness;
mod spin;
mod stopwatch;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;
use tamis_index::InterfaceId;
use tamis_wire::message::OnSlow;
use tamis_xdp::Path;

use self::carriers::Carriers;
use self::connection::{Connection, Turn};
use self::connections::Connections;
use self::spin::Spin;
use self::stopwatch::Stopwatch;
use crate::counters::CoreCounters;
use crate::dataplane::{Order, Reporter};
use crate::io::{Completion, Intake, Io, outlet};
use crate::mesh::Mesh;
use crate::{Command, Forwarder, Placement, Report, Routes, Settings, Socket, rcu};

/// How long to leave connections in the backlog after accepting has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// About what a send costs, however little it carries.
const SEND_COST: Duration = Duration::from_micros(5);
/// Up to so many sends share one turn's input well enough.
const FEW_SENDS: usize = 512;
/// With up to so many to serve, a turn gains less from more input than from having it in the cache.
const FEW_INTERFACES: usize = 8;

/// What a core is given when it starts.
pub struct Wiring {
    pub number: usize,
    pub placement: Placement,
    pub mesh: Arc<Mesh>,
    pub orders: Arc<SegQueue<Vec<Order>>>,
    pub report: Reporter,
    pub counters: Arc<CoreCounters>,
}

pub struct Core<I> {
    wiring: Wiring,
    io: I,
    connections: Connections,
    spin: Spin,
    stopwatch: Stopwatch,
    accept_at: Option<Instant>,
    started: Instant,
    client_timeout: Duration,
}

impl<I: Io> Core<I> {
    /// Its time counts from `started`.
    pub fn new(wiring: Wiring, mut io: I, settings: Settings, started: Instant) -> Self {
        io.accept();
        Self {
            connections: Connections::new(wiring.placement, started),
            spin: Spin::new(settings.spin, started),
            stopwatch: Stopwatch::new(started),
            wiring,
            io,
            accept_at: None,
            started,
            client_timeout: settings.client_timeout,
        }
    }

    pub fn run(
        mut self,
        forwarder: &mut Forwarder,
        carriers: &mut Carriers,
        mut reader: rcu::Reader<Routes>,
    ) -> io::Result<()> {
        while !self.wiring.mesh.stopping.load(Relaxed) {
            let now = Instant::now();
            forwarder.set_time(now - self.started);
            // Events meet only routes that were loaded before the orders ran dry, and after the last
            // was taken. So an order sent before a publication is obeyed before its routes are used,
            // and no event meets older routes after an order that followed it.
            let routes = loop {
                let routes = reader.pin();
                let Some(orders) = self.wiring.orders.pop() else { break routes };
                drop(routes);
                self.obey(orders, &mut Turn { now, routes: &reader.pin(), forwarder, carriers });
            };
            let wake_at = self.turn(&mut Turn { now, routes: &routes, forwarder, carriers })?;
            // A sleeping core delays no reclamation.
            drop(routes);
            self.wait(now, wake_at)?;
        }
        Ok(())
    }

    /// Returns when the next turn is due, if nothing arrives before.
    fn turn(&mut self, turn: &mut Turn<'_>) -> io::Result<Instant> {
        self.stopwatch.restart(turn.now);
        let taken = self.wiring.counters.flow.events_in.get();
        let worked = self.receive(turn) | self.take_handoffs(turn);
        if worked {
            self.spin.worked(turn.now);
            self.read_on(turn)?;
        }
        turn.forwarder.end_round(turn.routes, || self.stopwatch.read());
        if self.connections.next_check() <= turn.now {
            self.wiring.counters.pulse.beat(turn.now);
            self.connections.check_hosts(&self.io, self.client_timeout, turn);
        }
        self.flush(turn);
        let taken = self.wiring.counters.flow.events_in.get() - taken;
        if taken > 0 {
            self.wiring.counters.transit.record(turn.now.elapsed(), taken);
        }
        if self.accept_at.take_if(|at| *at <= turn.now).is_some() {
            self.io.accept();
        }
        // A device's queue wakes the core only for new frames, and not for those left in it.
        let may_have_frames = worked && turn.carriers.queues().next().is_some();
        if may_have_frames || self.spin.is_on(turn.now) || turn.forwarder.has_work() {
            return Ok(turn.now);
        }
        let due = turn.forwarder.deadline().map(|deadline| self.started + deadline);
        let deadlines = [self.connections.park(turn), self.accept_at, due];
        Ok(deadlines.into_iter().flatten().fold(self.connections.next_check(), Instant::min))
    }

    fn wait(&mut self, now: Instant, wake_at: Instant) -> io::Result<()> {
        if wake_at <= now {
            return self.io.wait(Some(Duration::ZERO));
        }
        let Wiring { number, mesh, orders, .. } = &self.wiring;
        mesh.doorbells[*number].set_asleep();
        let called = !orders.is_empty() || mesh.has_batches(*number) || mesh.stopping.load(Relaxed);
        let waited = self.io.wait(Some(if called { Duration::ZERO } else { wake_at - now }));
        mesh.doorbells[*number].set_awake();
        waited
    }

    /// Takes everything that has arrived, through matching, as far as the queues.
    fn receive(&mut self, turn: &mut Turn<'_>) -> bool {
        let Self { wiring, io, connections, accept_at, .. } = self;
        let mut socket_is_drained = true;
        let any = io.complete(|completion| match completion {
            Completion::Received(from, bytes) => {
                connections.get(from).into_iter().for_each(|from| from.received(bytes, turn))
            }
            Completion::Sent(to, parcel, bytes) => {
                if let Some(connection) = connections.get(to) {
                    connection.sent(parcel, bytes, turn);
                }
            }
            Completion::Ended(from, error) => {
                if let Some(connection) = connections.get(from) {
                    connection.ended(error, turn);
                }
            }
            Completion::Datagrams(from, bytes) => {
                socket_is_drained = false;
                connections.datagrams(&Path::kernel(from), bytes, turn);
            }
            Completion::Accepted(Ok(socket)) => (wiring.report)(Report::Accepted(socket)),
            Completion::Accepted(Err(error)) => {
                tracing::warn!(%error, "cannot accept a connection");
                *accept_at = Some(turn.now + ACCEPT_PAUSE);
            }
        });
        let queued = carriers::poll_queues(wiring.number, &wiring.mesh, turn, |from, bytes, turn| {
            connections.datagrams(from, bytes, turn)
        });
        connections.open_claimed(io, turn);
        any | queued | connections.poll_lanes(socket_is_drained && !queued, turn)
    }

    fn take_handoffs(&mut self, turn: &mut Turn<'_>) -> bool {
        self.wiring
            .mesh
            .handoffs
            .receive(self.wiring.number, |batch| turn.forwarder.handle_handoff(turn.routes, batch))
    }

    /// Spread over thousands of interfaces, one round of buffers would make a send of each event. So
    /// while input keeps coming, more is taken first, for at most as long as those sends would last.
    fn read_on(&mut self, turn: &mut Turn<'_>) -> io::Result<()> {
        while let Some(sends) = turn.forwarder.patient_interfaces()
            && sends > FEW_SENDS
            && turn.now.elapsed() < SEND_COST * sends as u32
        {
            self.hand_off(turn);
            self.io.wait(Some(Duration::ZERO))?;
            if !(self.receive(turn) | self.take_handoffs(turn)) {
                break;
            }
        }
        Ok(())
    }

    /// Input has run dry: pass on everything that has gathered. No timer ever does.
    fn flush(&mut self, turn: &mut Turn<'_>) {
        let mut interfaces = 0;
        loop {
            self.hand_off(turn);
            let before = interfaces;
            while let Some(id) = turn.forwarder.poll_attention() {
                if self.connections.get(id).is_some_and(|connection| connection.attend(&mut self.io, turn)) {
                    self.command(id, Command::Abort, turn);
                }
                self.connections.list_lane(id, turn.now);
                interfaces += 1;
            }
            if interfaces == before {
                break;
            }
        }
        if interfaces > 0 {
            self.io.set_intake(if interfaces <= FEW_INTERFACES { Intake::Cached } else { Intake::Full });
        }
        // Last, so that the control plane hears of nothing that overtook an event.
        turn.forwarder
            .poll_notices()
            .for_each(|(id, notice)| (self.wiring.report)(Report::Notice(id, notice)));
    }

    /// A full ring is waited for, never dropped from. Emptying its own rings meanwhile keeps two
    /// cores from waiting for each other.
    fn hand_off(&mut self, turn: &mut Turn<'_>) {
        let (here, cores) = (self.wiring.number, self.wiring.placement.cores());
        while let Some(to) = (0..cores).find(|&to| to != here && !turn.forwarder.handoff_for(to).is_empty()) {
            let sent = self.wiring.mesh.handoffs.try_send(here, to, turn.forwarder.handoff_for(to));
            self.wiring.mesh.doorbells[to].ring();
            if !sent {
                if self.wiring.mesh.stopping.load(Relaxed) {
                    return;
                }
                self.take_handoffs(turn);
                std::thread::yield_now();
            }
        }
    }

    fn obey(&mut self, orders: Vec<Order>, turn: &mut Turn<'_>) {
        // What other cores handed off before a barrier goes ahead of the orders after it.
        self.take_handoffs(turn);
        for order in orders {
            match order {
                Order::Command(id, command) => self.command(id, command, turn),
                Order::Attach(id, Socket { fd, tls }) => {
                    let fd = Arc::new(fd);
                    turn.forwarder.set_outlet(id, tls.is_none().then(|| outlet(fd.clone())));
                    let traffic = turn.forwarder.traffic(id).cloned().unwrap_or_default();
                    let connection = Connection::new(id, self.io.attach(id, fd), tls, traffic);
                    connection.limit_unsent(&self.io, &OnSlow::Drop);
                    // Records may have come in with the handshake.
                    self.connections.insert(id, connection).received(&[], turn);
                }
                Order::Rings(key, rings) => self.connections.open_rings(key, rings, turn),
                Order::Tune(settings) => {
                    self.spin = Spin::new(settings.spin, turn.now);
                    self.client_timeout = settings.client_timeout;
                    turn.forwarder.tune(settings);
                }
                Order::Barrier => {
                    self.hand_off(turn);
                    (self.wiring.report)(Report::BarrierPassed);
                }
            }
        }
    }

    fn command(&mut self, id: InterfaceId, command: Command, turn: &mut Turn<'_>) {
        match (&command, self.connections.get(id)) {
            (Command::Close, Some(connection)) => connection.closing = true,
            (Command::Abort, _) => {
                self.connections.remove(id).into_iter().for_each(|gone| self.io.detach(gone.key))
            }
            (Command::OfferLane(terms), Some(connection)) => {
                connection.offered = Some(*terms);
                turn.forwarder.set_outlet(id, None);
            }
            (&Command::DialLane(terms, port), Some(_)) => {
                turn.forwarder.set_outlet(id, None);
                self.connections.dial_lane(terms, port, &self.io, turn);
            }
            (Command::OnSlow(policy), Some(connection)) => connection.limit_unsent(&self.io, policy),
            (Command::KeepFresh, Some(connection)) => connection.keep_fresh(&self.io),
            (Command::Truncate(_), Some(connection)) => connection.truncate(&mut self.io),
            _ => {}
        }
        turn.forwarder.handle_command(turn.routes, id, command);
    }
}
