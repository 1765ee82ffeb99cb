//! One router: the real control plane and committer, driven as the control thread drives them.

use std::time::Duration;

use rand::RngExt;
use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::{Commit, Committer, InterfaceId, Placement, Report};
use tamis_store::{Epoch, History};
use tamis_wire::message::FEATURES;
use tamis_wire::message::history::whole_nanos;

use super::clock::Task;
use super::dataplane::Dataplane;
use super::fabric::{Fabric, SocketId};
use super::pipe::Segment;
use crate::SimulatedCores;

/// The time between the steps of a control plane that has more to do.
const STEP: Duration = Duration::from_micros(20);
/// When the world starts, counted from 1970.
const CREATION: Duration = Duration::from_secs(1_800_000_000);

/// The machine that a router runs on.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// How many cores forward.
    pub cores: usize,
    /// The longest that a core takes to get to its next turn.
    pub core_lag: Duration,
    /// The longest that the control thread takes to get to an input.
    pub control_lag: Duration,
    /// How long one request of the usual size occupies the control thread. A step's commit leaves at its end.
    pub work_cost: Duration,
    /// How far its clock is ahead.
    pub clock_error: Duration,
    /// Whether it runs release 1, as far as other routers can tell.
    pub is_release_1: bool,
}

impl Host {
    /// One core, and nothing takes time.
    pub const IDEAL: Self = Self {
        cores: 1,
        core_lag: Duration::ZERO,
        control_lag: Duration::ZERO,
        work_cost: Duration::ZERO,
        clock_error: Duration::ZERO,
        is_release_1: false,
    };
}

/// What the control thread hears of in its next turn.
pub enum Input {
    Report(Report),
    Connected(Origin, SocketId),
    DialFailed(String),
}

pub struct Router {
    number: usize,
    /// Tells it from the routers that had its number before.
    life: u64,
    host: Host,
    is_frozen: bool,
    dataplane: Dataplane,
    committer: Committer,
    control: Control,
    inputs: Vec<Input>,
    step_at: Option<Duration>,
    /// The commit that the control thread is still working on, and when it will be done.
    unfinished: Option<(Commit, Duration)>,
}

impl Router {
    pub fn start(number: usize, tuning: Tuning, host: Host, fabric: &mut Fabric) -> Self {
        let (placement, seed) = (Placement::new(host.cores), fabric.random().random());
        let (name, features) = (format!("r{number}"), if host.is_release_1 { 0 } else { FEATURES });
        let mut control =
            Control::with_features(name, features, tuning, placement, seed, fabric.clock().instant());
        let started_ns = whole_nanos(CREATION + fabric.now() + host.clock_error);
        let epoch = Epoch::new(fabric.random().random(), started_ns, host.cores);
        control.set_history(History::new(epoch, fabric.clock().instant(), fabric.random().random()).into());
        let cores = SimulatedCores::new(placement, control.settings(), control.routes(), control.history());
        let mut router = Self {
            number,
            life: fabric.random().random(),
            host,
            is_frozen: false,
            dataplane: Dataplane::new(number, cores, host.core_lag, fabric.now()),
            committer: Committer::default(),
            control,
            inputs: vec![],
            step_at: None,
            unfinished: None,
        };
        router.step_by(fabric.now(), fabric);
        router
    }

    pub fn life(&self) -> u64 {
        self.life
    }

    /// Its control plane, which takes a step after whatever is done to it.
    pub fn control(&mut self, fabric: &mut Fabric) -> &mut Control {
        self.control.set_time(fabric.clock().instant());
        self.step_by(fabric.now(), fabric);
        &mut self.control
    }

    pub fn set_frozen(&mut self, frozen: bool, fabric: &mut Fabric) {
        self.is_frozen = frozen;
        self.step_at = None;
        self.step_by(fabric.now(), fabric);
        self.dataplane.wake_all(fabric);
    }

    pub fn handle_input(&mut self, input: Input, fabric: &mut Fabric) {
        self.inputs.push(input);
        self.step_by(fabric.within(self.host.control_lag), fabric);
    }

    /// Reads and forwards one segment, if one has arrived and is wanted.
    pub fn read(&mut self, from: InterfaceId, socket: SocketId, fabric: &mut Fabric) -> Option<Segment> {
        if self.is_frozen || !self.dataplane.wants_bytes(from) {
            return None;
        }
        let segment = fabric.read(socket)?;
        self.dataplane.handle_segment(from, &segment, fabric);
        Some(segment)
    }

    pub fn handle_room(&mut self, to: InterfaceId, fabric: &mut Fabric) {
        self.dataplane.handle_room(to, fabric);
    }

    pub fn turn(&mut self, core: usize, fabric: &mut Fabric) {
        if !self.is_frozen {
            for report in self.dataplane.turn(core, fabric) {
                self.handle_input(Input::Report(report), fabric);
            }
        }
    }

    /// The control thread's turn, if this is the time that it planned. Returns whether it took a step.
    pub fn step(&mut self, fabric: &mut Fabric) -> bool {
        let now = fabric.now();
        if self.is_frozen || self.step_at != Some(now) {
            return false;
        }
        self.step_at = None;
        if !self.finish_step(fabric) {
            return false;
        }
        self.control.set_time(fabric.clock().instant());
        for input in std::mem::take(&mut self.inputs) {
            self.handle(input, fabric);
        }
        if !self.committer.is_idle() {
            return false;
        }
        let commit = self.control.step();
        self.unfinished = Some((commit, now + self.host.work_cost * self.control.step_work() as u32));
        if self.finish_step(fabric) {
            let deadline = fabric.clock().time_of(self.control.deadline());
            self.step_by(deadline.max(now + STEP), fabric);
        }
        true
    }

    pub fn poll_dial(&mut self) -> Option<String> {
        self.control.poll_dial()
    }

    /// Applies the last step's commit, once the time that it cost has passed. Returns whether it has.
    fn finish_step(&mut self, fabric: &mut Fabric) -> bool {
        if let Some((commit, _)) = self.unfinished.take_if(|(_, done)| *done <= fabric.now()) {
            self.committer.handle_commit(commit, self.dataplane.cores());
            self.handle_progress(fabric);
        }
        let Some((_, done)) = self.unfinished else { return true };
        self.step_by(done, fabric);
        false
    }

    fn handle(&mut self, input: Input, fabric: &mut Fabric) {
        match input {
            Input::Report(Report::Notice(from, notice)) => self.control.handle_notice(from, notice),
            Input::Report(Report::BarrierPassed) => {
                self.committer.handle_barrier_passed(self.dataplane.cores());
                self.handle_progress(fabric);
            }
            Input::Report(_) => unreachable!("a simulated core neither accepts nor fails"),
            Input::Connected(origin, socket) => match self.control.open(origin, u64::MAX) {
                Ok(id) => self.dataplane.attach(id, socket),
                Err(_) => fabric.close(socket),
            },
            Input::DialFailed(address) => self.control.handle_dial_failure(&address, "no answer".into()),
        }
    }

    fn handle_progress(&mut self, fabric: &mut Fabric) {
        self.dataplane.wake_behind(fabric);
        if self.committer.is_idle() {
            self.control.handle_applied(fabric.clock().instant());
        }
    }

    fn step_by(&mut self, at: Duration, fabric: &mut Fabric) {
        if self.step_at.is_none_or(|planned| at < planned) {
            self.step_at = Some(at);
            fabric.clock().schedule(at, Task::Step(self.number));
        }
    }
}
