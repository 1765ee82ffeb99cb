//! One router's cores, each with its sockets, taking turns as pinned threads would.

use std::collections::BTreeMap;
use std::time::Duration;

use tamis_dataplane::{Command, Cores, InterfaceId, Report};

use super::clock::Task;
use super::fabric::{Fabric, Owner, SocketId};
use super::pipe::Segment;
use crate::SimulatedCores;

/// The time that a round takes when a core has more to do.
const ROUND: Duration = Duration::from_millis(1);

pub struct Dataplane {
    router: usize,
    /// The longest that a core takes to get to its turn.
    lag: Duration,
    /// The cores' clocks count from then.
    started: Duration,
    cores: SimulatedCores,
    /// By core.
    turns: Vec<Turn>,
    /// The sockets of the interfaces that a coming commit opens.
    unopened: BTreeMap<InterfaceId, SocketId>,
    connections: BTreeMap<InterfaceId, Connection>,
}

/// A core's next turn.
#[derive(Default)]
struct Turn {
    at: Option<Duration>,
    /// Whether it is for something that has come, and not only for a deadline.
    is_called: bool,
    /// The interfaces whose sockets have made room.
    writable: Vec<InterfaceId>,
}

struct Connection {
    socket: SocketId,
    /// The control plane has said its last words.
    is_closing: bool,
    /// The other side has.
    has_ended: bool,
}

impl Dataplane {
    pub fn new(router: usize, cores: SimulatedCores, lag: Duration, started: Duration) -> Self {
        let turns = (0..cores.count()).map(|_| Turn::default()).collect();
        Self { router, lag, started, cores, turns, unopened: BTreeMap::new(), connections: BTreeMap::new() }
    }

    /// For the committer. [`wake_behind`](Self::wake_behind) must follow.
    pub fn cores(&mut self) -> &mut SimulatedCores {
        &mut self.cores
    }

    pub fn attach(&mut self, id: InterfaceId, socket: SocketId) {
        self.unopened.insert(id, socket);
    }

    /// Gives a turn to each core that has orders, handoffs or new routes.
    pub fn wake_behind(&mut self, fabric: &mut Fabric) {
        for core in 0..self.turns.len() {
            if self.cores.is_behind(core) {
                self.wake(core, fabric);
            }
        }
    }

    /// Gives every core a turn, whatever it had planned.
    pub fn wake_all(&mut self, fabric: &mut Fabric) {
        for core in 0..self.turns.len() {
            (self.turns[core].at, self.turns[core].is_called) = (None, false);
            self.wake(core, fabric);
        }
    }

    pub fn wants_bytes(&mut self, from: InterfaceId) -> bool {
        self.cores.forwarder(self.cores.core_of(from)).0.wants_bytes(from)
    }

    /// Events are matched at once, and leave in the core's next turn.
    pub fn handle_segment(&mut self, from: InterfaceId, segment: &Segment, fabric: &mut Fabric) {
        let core = self.cores.core_of(from);
        let (forwarder, routes) = self.cores.forwarder(core);
        forwarder.set_time(fabric.now() - self.started);
        if let Segment::Bytes(bytes) = segment {
            forwarder.handle_bytes(routes, from, bytes);
        } else {
            self.connections.entry(from).and_modify(|connection| connection.has_ended = true);
            let cause = matches!(segment, Segment::Reset).then(|| "connection reset".to_owned());
            forwarder.handle_end(routes, from, cause);
            self.turns[core].writable.push(from);
        }
        self.wake(core, fabric);
    }

    pub fn handle_room(&mut self, to: InterfaceId, fabric: &mut Fabric) {
        let core = self.cores.core_of(to);
        if !self.cores.forwarder(core).0.is_drained(to) {
            self.turns[core].writable.push(to);
            self.wake(core, fabric);
        }
    }

    /// A core obeys its orders and sends what has gathered, if this is the time that it planned.
    /// Returns what it tells the control plane.
    pub fn turn(&mut self, core: usize, fabric: &mut Fabric) -> Vec<Report> {
        let Some(turn) = self.turns.get_mut(core).filter(|turn| turn.at == Some(fabric.now())) else {
            return vec![];
        };
        (turn.at, turn.is_called) = (None, false);
        let Self { cores, unopened, connections, started, .. } = self;
        cores.forwarder(core).0.set_time(fabric.now() - *started);
        let barriers = cores.catch_up(core, |id, command| match command {
            Command::Open(_) => {
                let socket = unopened.remove(&id).expect("an interface is attached before it is opened");
                fabric.set_owner(socket, Owner::Router(id));
                connections.insert(id, Connection { socket, is_closing: false, has_ended: false });
            }
            Command::Close => _ = connections.entry(id).and_modify(|connection| connection.is_closing = true),
            Command::Abort => {
                if let Some(connection) = connections.remove(&id) {
                    fabric.close(connection.socket);
                }
            }
            _ => {}
        });
        let (forwarder, routes) = self.cores.forwarder(core);
        forwarder.end_round(routes, Default::default);
        while let Some(id) =
            self.turns[core].writable.pop().or_else(|| self.cores.forwarder(core).0.poll_attention())
        {
            self.attend(id, fabric);
        }
        self.cores.hand_off(core);
        self.wake_behind(fabric);
        let (forwarder, _) = self.cores.forwarder(core);
        let planned = forwarder.deadline().map(|at| self.started + at);
        let deadline = if forwarder.has_work() { Some(fabric.now() + ROUND) } else { planned };
        if let Some(at) = deadline {
            self.wake_by(at.max(fabric.now()), core, fabric);
        }
        let notices =
            self.cores.forwarder(core).0.poll_notices().map(|(id, notice)| Report::Notice(id, notice));
        (0..barriers).map(|_| Report::BarrierPassed).chain(notices).collect()
    }

    fn attend(&mut self, id: InterfaceId, fabric: &mut Fabric) {
        let Some(&Connection { socket, is_closing, has_ended }) = self.connections.get(&id) else { return };
        let (forwarder, routes) = self.cores.forwarder(self.cores.core_of(id));
        if forwarder.wants_bytes(id) {
            fabric.resume(socket);
        }
        let room = fabric.room(socket);
        if room > 0
            && let Some(parcel) = forwarder.poll_parcel(id)
        {
            let mut bytes = vec![];
            parcel.slices().for_each(|slice| bytes.extend(&slice[..slice.len().min(room - bytes.len())]));
            forwarder.handle_sent(routes, id, parcel, Some(bytes.len()));
            fabric.write(socket, Segment::Bytes(bytes));
        } else if is_closing && forwarder.is_drained(id) {
            fabric.write(socket, Segment::Fin);
            if has_ended {
                self.connections.remove(&id);
                fabric.abandon(socket);
                forwarder.handle_command(routes, id, Command::Abort);
            }
        }
    }

    /// At the soonest after all else that arrives at this moment, so that it leaves in one batch.
    fn wake(&mut self, core: usize, fabric: &mut Fabric) {
        if !std::mem::replace(&mut self.turns[core].is_called, true) {
            self.wake_by(fabric.within(self.lag), core, fabric);
        }
    }

    fn wake_by(&mut self, at: Duration, core: usize, fabric: &mut Fabric) {
        if self.turns[core].at.is_none_or(|planned| at < planned) {
            self.turns[core].at = Some(at);
            fabric.clock().schedule(at, Task::Turn { router: self.router, core });
        }
    }
}
