//! One router: the real forwarder and control plane, driven as a core and the control thread drive them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;
use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Commit, Control, Origin};
use tamis_dataplane::{Command, Forwarder, InterfaceId, Notice, Placement, Routes};

use super::fabric::{Fabric, Owner, SocketId, Task};
use super::pipe::Segment;

/// The time between the steps of a control plane that has more to do.
const STEP: Duration = Duration::from_micros(20);

/// What the control plane hears of in its next step.
pub enum Input {
    Notice(InterfaceId, Notice),
    Connected(Origin, SocketId),
    DialFailed(String),
}

struct Connection {
    socket: SocketId,
    /// The control plane has said its last words.
    closing: bool,
    /// The other side has.
    ended: bool,
}

pub struct Router {
    number: usize,
    /// Tells it from the routers that had its number before.
    pub life: u64,
    pub frozen: bool,
    /// The longest that the control plane takes to get to an input.
    pub lag: Duration,
    routes: Routes,
    forwarder: Forwarder,
    pub control: Control,
    epoch: Instant,
    /// By interface.
    connections: BTreeMap<u32, Connection>,
    inputs: Vec<Input>,
    /// The interfaces whose sockets have made room.
    writable: Vec<InterfaceId>,
    will_flush: bool,
    step_at: Option<Duration>,
}

impl Router {
    pub fn start(number: usize, tuning: Tuning, epoch: Instant, fabric: &mut Fabric) -> Self {
        let (placement, seed) = (Placement::new(1), fabric.random.random());
        let mut control = Control::new(format!("r{number}"), tuning, placement, seed, epoch + fabric.now);
        let mut router = Self {
            number,
            life: fabric.random.random(),
            frozen: false,
            lag: Duration::ZERO,
            routes: control.routes(),
            forwarder: Forwarder::new(0, placement, tuning.settings(), Arc::default(), Arc::default()),
            control,
            epoch,
            connections: BTreeMap::new(),
            inputs: vec![],
            writable: vec![],
            will_flush: false,
            step_at: None,
        };
        router.wake(fabric);
        router
    }

    /// Has both the core and the control plane look for work.
    pub fn wake(&mut self, fabric: &mut Fabric) {
        self.control.set_time(self.epoch + fabric.now);
        self.step_at = None;
        self.step_by(fabric.now, fabric);
        self.flush_soon(fabric);
    }

    pub fn tell(&mut self, input: Input, fabric: &mut Fabric) {
        self.inputs.push(input);
        let at = fabric.now + fabric.up_to(self.lag);
        self.step_by(at, fabric);
    }

    pub fn wants_bytes(&self, from: InterfaceId) -> bool {
        !self.frozen && self.forwarder.wants_bytes(from)
    }

    pub fn receive(&mut self, from: InterfaceId, segment: &Segment, fabric: &mut Fabric) {
        if let Segment::Bytes(bytes) = segment {
            self.forwarder.handle_bytes(&self.routes, from, bytes);
        } else {
            self.connections.entry(from.0).and_modify(|connection| connection.ended = true);
            let cause = matches!(segment, Segment::Reset).then(|| "connection reset".to_owned());
            self.forwarder.handle_end(&self.routes, from, cause);
            self.writable.push(from);
        }
        self.flush_soon(fabric);
    }

    pub fn note_room(&mut self, to: InterfaceId, fabric: &mut Fabric) {
        if !self.forwarder.is_drained(to) {
            self.writable.push(to);
            self.flush_soon(fabric);
        }
    }

    pub fn flush(&mut self, fabric: &mut Fabric) {
        self.will_flush = false;
        if self.frozen {
            return;
        }
        while let Some(id) = self.writable.pop().or_else(|| self.forwarder.poll_attention()) {
            self.attend(id, fabric);
        }
        for (from, notice) in self.forwarder.poll_notices().collect::<Vec<_>>() {
            self.tell(Input::Notice(from, notice), fabric);
        }
    }

    /// Returns the peers to dial, unless this step is not wanted after all.
    pub fn step(&mut self, fabric: &mut Fabric) -> Option<Vec<String>> {
        self.step_at.take_if(|at| *at == fabric.now && !self.frozen)?;
        self.control.set_time(self.epoch + fabric.now);
        for input in std::mem::take(&mut self.inputs) {
            match input {
                Input::Notice(from, notice) => self.control.handle_notice(from, notice),
                Input::Connected(origin, socket) => self.open(origin, socket, fabric),
                Input::DialFailed(address) => self.control.handle_dial_failure(&address, "no answer".into()),
            }
        }
        let Commit { settings, before, routes, after, dials } = self.control.step();
        settings.into_iter().for_each(|settings| self.forwarder.tune(settings));
        before.into_iter().for_each(|(id, command)| self.command(id, command, fabric));
        routes.into_iter().for_each(|routes| self.routes = routes);
        after.into_iter().for_each(|(id, command)| self.command(id, command, fabric));
        self.step_by((self.control.deadline() - self.epoch).max(fabric.now + STEP), fabric);
        self.flush(fabric);
        Some(dials)
    }

    fn open(&mut self, origin: Origin, socket: SocketId, fabric: &mut Fabric) {
        let Ok(id) = self.control.open(origin, u64::MAX) else { return fabric.close(socket) };
        fabric[socket].owner = Owner::Router(id);
        self.connections.insert(id.0, Connection { socket, closing: false, ended: false });
    }

    fn attend(&mut self, id: InterfaceId, fabric: &mut Fabric) {
        let Some(&Connection { socket, closing, ended }) = self.connections.get(&id.0) else { return };
        if self.forwarder.wants_bytes(id) {
            fabric.resume(socket);
        }
        let room = fabric.room(socket);
        if room > 0
            && let Some(parcel) = self.forwarder.poll_parcel(id)
        {
            let mut bytes = vec![];
            parcel.slices().for_each(|slice| bytes.extend(&slice[..slice.len().min(room - bytes.len())]));
            self.forwarder.handle_sent(&self.routes, id, parcel, Some(bytes.len()));
            fabric.write(socket, Segment::Bytes(bytes));
        } else if closing && self.forwarder.is_drained(id) {
            if ended { self.command(id, Command::Abort, fabric) } else { fabric.write(socket, Segment::Fin) }
        }
    }

    fn command(&mut self, id: InterfaceId, command: Command, fabric: &mut Fabric) {
        match command {
            Command::Close => _ = self.connections.entry(id.0).and_modify(|closed| closed.closing = true),
            Command::Abort => {
                self.connections.remove(&id.0).into_iter().for_each(|gone| fabric.close(gone.socket))
            }
            _ => {}
        }
        self.forwarder.handle_command(&self.routes, id, command);
    }

    /// After all else that arrives at this moment, so that it leaves in one batch.
    fn flush_soon(&mut self, fabric: &mut Fabric) {
        if !std::mem::replace(&mut self.will_flush, true) {
            fabric.schedule(fabric.now, Task::Flush(self.number));
        }
    }

    fn step_by(&mut self, at: Duration, fabric: &mut Fabric) {
        if self.step_at.is_none_or(|planned| at < planned) {
            self.step_at = Some(at);
            fabric.schedule(at, Task::Step(self.number));
        }
    }
}
