//! The control thread: hear the cores, step the control plane, apply its commit.

use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender};
use socket2::SockRef;
use tamis_api::{Action, Confirmation, ControlStatus};
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::{Committer, Dataplane, Report, Socket};
use tamis_lane::shm::Rings;
use tamis_wire::frame::PREAMBLE;
use tamis_wire::message::lane::LaneKey;
use tamis_wire::message::{Refusal, Reply};

use crate::tls_acceptor::TlsAcceptor;
use crate::{Tls, dial};

/// How many inputs are taken before the control plane steps again.
const INPUTS_PER_STEP: usize = 1024;
/// How often it shows that it is alive while it waits for the cores.
const PULSE: Duration = Duration::from_millis(250);

pub enum Input {
    Report(Report),
    Call(Action),
    Confirm(Confirmation),
    Connected(Origin, Socket),
    DialFailed(String, String),
    Rings(LaneKey, Rings),
    Tls(Tls),
    Halt,
}

pub struct Driver {
    // The cores stop first, while the snapshots that they read have their writer.
    dataplane: Dataplane,
    committer: Committer,
    control: Control,
    tls: Tls,
    peer_token_file: Option<PathBuf>,
    /// Started by the first connection that needs it.
    tls_acceptor: Option<TlsAcceptor>,
    descriptors: u64,
    status: Arc<ControlStatus>,
    /// Those who wait for the next commit to be applied, and those who wait for the one under way.
    uncommitted: Vec<Confirmation>,
    unapplied: Vec<Confirmation>,
    inputs: Sender<Input>,
    received: Receiver<Input>,
    /// When `snapshot.interval_us` allows the next step.
    paused_until: Option<Instant>,
    outcome: Option<Result<(), String>>,
}

impl Driver {
    pub fn new(
        control: Control,
        dataplane: Dataplane,
        tls: Tls,
        peer_token_file: Option<PathBuf>,
        descriptors: u64,
        status: Arc<ControlStatus>,
        (inputs, received): (Sender<Input>, Receiver<Input>),
    ) -> Self {
        Self {
            dataplane,
            committer: Committer::default(),
            control,
            tls,
            peer_token_file,
            tls_acceptor: None,
            descriptors,
            status,
            uncommitted: vec![],
            unapplied: vec![],
            inputs,
            received,
            paused_until: None,
            outcome: None,
        }
    }

    /// What arrives while the cores pass a commit's barriers is taken at once, and goes into the next commit.
    pub fn run(mut self) -> Result<(), String> {
        while self.outcome.is_none() && !self.control.has_stopped() {
            let first = self.wait();
            let now = Instant::now();
            self.status.pulse.beat(now);
            self.control.set_time(now);
            if let Some(input) = first {
                self.handle(input);
            }
            for _ in 0..INPUTS_PER_STEP {
                let Ok(input) = self.received.try_recv() else { break };
                self.handle(input);
            }
            if self.committer.is_idle() && self.paused_until.is_none_or(|until| now >= until) {
                self.step(now);
            }
        }
        self.outcome.unwrap_or(Ok(()))
    }

    /// Waits for an input, or until a step is due.
    fn wait(&self) -> Option<Input> {
        if !self.committer.is_idle() {
            return self.received.recv_timeout(PULSE).ok();
        }
        let due = if self.uncommitted.is_empty() { self.control.deadline() } else { Instant::now() };
        let deadline = self.paused_until.unwrap_or(due);
        // A wait yields the CPU before it looks at its deadline, which is dear beside a busy core.
        if deadline > Instant::now() { self.received.recv_deadline(deadline).ok() } else { None }
    }

    fn step(&mut self, now: Instant) {
        self.dataplane.reclaim();
        let commit = self.control.step();
        self.status.set_ready(self.control.is_ready());
        let tuning = self.control.tuning();
        let interval = Duration::from_micros(tuning.snapshot_interval_us);
        self.paused_until = (commit.routes.is_some() && !interval.is_zero()).then(|| now + interval);
        self.unapplied.append(&mut self.uncommitted);
        self.committer.handle_commit(commit, &mut self.dataplane);
        self.report_progress();
        while let Some(address) = self.control.poll_dial() {
            let timeout = Duration::from_millis(tuning.handshake_ms);
            let (tls, token_file) = (self.tls.client.clone(), self.peer_token_file.clone());
            dial::start(address, tls, token_file, timeout, self.inputs.clone());
        }
    }

    fn report_progress(&mut self) {
        if self.committer.is_idle() {
            self.control.handle_applied(Instant::now());
            self.unapplied.drain(..).for_each(|confirm| confirm());
        }
    }

    fn handle(&mut self, input: Input) {
        match input {
            Input::Report(Report::Notice(from, notice)) => self.control.handle_notice(from, notice),
            Input::Report(Report::Accepted(socket)) => self.accept(socket.into()),
            Input::Report(Report::BarrierPassed) => {
                self.committer.handle_barrier_passed(&mut self.dataplane);
                self.report_progress();
            }
            Input::Report(Report::Failed(cause)) => self.outcome = Some(Err(cause)),
            Input::Call(action) => {
                action(&mut self.control);
                self.status.set_stopping(self.control.view().is_stopping());
            }
            Input::Confirm(confirm) => self.uncommitted.push(confirm),
            Input::Connected(origin, socket) => self.open(origin, socket),
            Input::DialFailed(address, problem) => self.control.handle_dial_failure(&address, problem),
            Input::Rings(key, rings) => self.dataplane.open_rings(key, rings),
            Input::Tls(tls) => self.tls = tls,
            Input::Halt => self.outcome = Some(Ok(())),
        }
    }

    fn accept(&mut self, stream: TcpStream) {
        let Ok(address) = stream.peer_addr().map(|address| address.to_string()) else { return };
        let Some(config) = self.tls.server.clone() else {
            return self.open(Origin::Accepted(address), Socket { fd: stream.into(), tls: None });
        };
        let deadline = Instant::now() + Duration::from_millis(self.control.tuning().handshake_ms);
        let acceptor = self.tls_acceptor.take().map_or_else(|| TlsAcceptor::start(self.inputs.clone()), Ok);
        match acceptor {
            Ok(acceptor) => self.tls_acceptor.insert(acceptor).accept(stream, address, config, deadline),
            Err(error) => tracing::error!(%error, "cannot start the thread for TLS handshakes"),
        }
    }

    fn open(&mut self, origin: Origin, socket: Socket) {
        // It fails, harmlessly, on a connection from inside the process.
        SockRef::from(&socket.fd).set_tcp_nodelay(true).ok();
        match self.control.open(origin, self.descriptors.saturating_sub(self.status.api_descriptors())) {
            Ok(id) => self.dataplane.attach(id, socket),
            Err(refusal) => drop(turn_away(socket, refusal)),
        }
    }
}

/// Says why to a connection for which there is no room. A new socket takes these few bytes at once.
fn turn_away(Socket { fd, tls }: Socket, refusal: Refusal) -> std::io::Result<()> {
    let mut frames = PREAMBLE.to_vec();
    Reply::Bye { refusal }.put_frame(&mut frames);
    let mut socket = socket2::Socket::from(fd);
    socket.set_nonblocking(true)?;
    match tls {
        None => socket.write_all(&frames),
        Some(mut tls) => tls.writer().write_all(&frames).and_then(|()| tls.write_tls(&mut socket)).map(drop),
    }
}
