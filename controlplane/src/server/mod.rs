//! A running router: the cores, and a thread that drives [`Control`] beside them.
//!
//! - `config`: what it starts with. `handle`: how other threads talk to it.
//! - `driver`: that thread's loop.
//! - `doorman`, `dial` and `shm`: what may block while a connection is made, kept off that thread and the cores.

mod config;
mod dial;
mod doorman;
mod driver;
mod handle;
mod shm;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel;
use rustix::process::{Resource, Rlimit};
use socket2::{Domain, Type};
use tamis_dataplane::{Dataplane, Ports};
use tamis_wire::message::Refusal;

use self::config::MAX_CORES;
pub use self::config::{Config, Tls};
use self::driver::{Driver, Input};
pub use self::handle::{Handle, Stopped};
use self::shm::Reception;
use crate::LaneEndpoints;

/// Descriptors that connections leave to the API, to files and to refusing.
const SPARE_DESCRIPTORS: u64 = 64;
/// Its ring or epoll instance, and two each for its doorbell and its UDP socket.
const DESCRIPTORS_PER_CORE: u64 = 5;
/// The kernel closes a killed process's ring, and the sockets in it, a moment after the process has gone.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(2);

/// Why a router did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}{}", match cause.kind() {
        io::ErrorKind::AddrInUse => ". Is a router running there already? `--listen` chooses another address",
        _ => "",
    })]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("a router has at most {MAX_CORES} cores")]
    Cores,
    #[error("datagrams are not encrypted, so a router with TLS cannot use `--udp` or `--xdp`")]
    UdpUnderTls,
    #[error("cannot take shared memory at {}: {cause}", path.display())]
    Shm { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Dataplane(#[from] tamis_dataplane::StartError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot start the control plane: {0}")]
    Thread(io::Error),
}

/// A running router. Dropping it stops it at once, as a crash would; [`Handle::stop`] drains first.
pub struct Router {
    handle: Handle,
    _reception: Option<Reception>,
    thread: Option<JoinHandle<Result<(), String>>>,
}

impl Router {
    /// Starts the cores and the control plane.
    pub fn start(mut config: Config) -> Result<Self, StartError> {
        let unavailable = |cause| StartError::Listen { address: config.listen, cause };
        let listener = listen(config.listen).map_err(unavailable)?;
        config.listen = listener.local_addr().map_err(unavailable)?;
        let mut control = config.control()?;
        let cpus: Vec<_> = if config.cores.is_empty() {
            vec![last_cpu()]
        } else {
            config.cores.iter().copied().map(Some).collect()
        };
        let descriptors = raise_descriptor_limit()
            .saturating_sub(SPARE_DESCRIPTORS + DESCRIPTORS_PER_CORE * cpus.len() as u64);
        let (inputs, received) = channel::unbounded();
        let reports = inputs.clone();
        let report = move |report| drop(reports.send(Input::Report(report)));
        let receive = |path: PathBuf| {
            Reception::start(&path, inputs.clone()).map_err(|cause| StartError::Shm { path, cause })
        };
        let reception = config.shm.map(receive).transpose()?;
        let udp = config.udp.or(config.xdp.is_some().then_some(config.listen));
        let ports = Ports { io: config.io, listener, udp, xdp: config.xdp };
        let dataplane = Dataplane::start(&cpus, ports, config.tuning.settings(), control.routes(), report)?;
        let shm = reception.as_ref().map(|reception| reception.path.display().to_string());
        let lanes =
            LaneEndpoints { udp: dataplane.udp_address(), xdp: dataplane.xdp_mode().map(str::to_owned), shm };
        control.set_lane_endpoints(lanes.clone());
        let handle = Handle {
            inputs: inputs.clone(),
            address: config.listen,
            io: dataplane.mode(),
            lanes,
            cores: dataplane.counters().into(),
            queue_memory: dataplane.queue_memory(),
        };
        let driver = Driver::new(control, dataplane, config.tls, descriptors, (inputs, received));
        let thread = thread::Builder::new()
            .name("control".to_owned())
            .spawn(|| driver.run())
            .map_err(StartError::Thread)?;
        Ok(Self { handle, _reception: reception, thread: Some(thread) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.handle.address
    }

    /// The way to talk to it.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Waits until it has been [stopped](Handle::stop), or has failed.
    pub fn wait(mut self) -> Result<(), String> {
        self.join()
    }

    fn join(&mut self) -> Result<(), String> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err("the control plane panicked".to_owned()))
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.handle.inputs.send(Input::Halt).ok();
        self.join().ok();
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    let deadline = Instant::now() + PREDECESSOR_PATIENCE;
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || Instant::now() >= deadline {
            return Err(error);
        }
        thread::sleep(PREDECESSOR_PATIENCE / 100);
    }
    // The kernel lowers this to `net.core.somaxconn`.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}

/// The last, because the first tends to serve the most interrupts.
fn last_cpu() -> Option<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).ok()?;
    (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu))
}

fn raise_descriptor_limit() -> u64 {
    let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
