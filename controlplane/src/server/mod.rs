//! A running router: the cores, and a thread that drives [`Control`] beside them.
//!
//! - `driver`: that thread's loop.
//! - `doorman` and `dial`: what may block while a connection is made, kept off that thread and the cores.

mod dial;
mod doorman;
mod driver;
mod shm;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam::channel::{self, Sender};
use rustix::process::{Resource, Rlimit};
use socket2::{Domain, Type};
use tamis_dataplane::counters::CoreCounters;
use tamis_dataplane::{Dataplane, IoMode, Placement, Ports, QueueMemory, Socket};
use tamis_wire::Schema;
use tamis_wire::message::Refusal;

use self::driver::{Driver, Input};
use self::shm::Reception;
use crate::access::{Access, Secret};
use crate::tuning::Tuning;
use crate::{Control, LaneEndpoints, Origin};

/// Descriptors that connections leave to the API, to files and to refusing.
const SPARE_DESCRIPTORS: u64 = 64;
const MAX_CORES: usize = 256;

/// How a router starts.
#[derive(Clone)]
pub struct Config {
    /// What other routers and operators know it as; its address if empty.
    pub name: String,
    /// Where clients and peers connect.
    pub listen: SocketAddr,
    /// The CPU of each core. If empty, there is one, on the last CPU that the process may use.
    pub cores: Vec<usize>,
    /// How cores talk to the kernel.
    pub io: IoMode,
    /// Where to take UDP lanes.
    pub udp: Option<SocketAddr>,
    /// The device whose queues the cores read for them, past the kernel.
    pub xdp: Option<String>,
    /// The socket at which to take shared-memory lanes.
    pub shm: Option<PathBuf>,
    /// The routers to dial.
    pub peers: Vec<String>,
    /// The types to start with.
    pub schemas: Vec<Schema>,
    /// The tuning to start with.
    pub tuning: Tuning,
    /// The tokens that it accepts.
    pub access: Access,
    /// The token that it shows to the peers that it dials.
    pub peer_token: Option<Secret>,
    /// Its certificates.
    pub tls: Tls,
}

/// TLS in each direction, or none.
#[derive(Clone, Default)]
pub struct Tls {
    /// With this, every connection that comes in must use TLS.
    pub server: Option<Arc<rustls::ServerConfig>>,
    /// With this, every peer is dialled with TLS.
    pub client: Option<Arc<rustls::ClientConfig>>,
}

impl Config {
    /// An open router on any free loopback port.
    pub fn ephemeral() -> Self {
        Self {
            name: String::new(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            cores: vec![],
            io: IoMode::Auto,
            udp: None,
            xdp: None,
            shm: None,
            peers: vec![],
            schemas: vec![],
            tuning: Tuning::default(),
            access: Access::default(),
            peer_token: None,
            tls: Tls::default(),
        }
    }

    /// The control plane that this describes, or what is wrong with it. It touches no socket.
    pub fn control(&self) -> Result<Control, StartError> {
        if self.cores.len() > MAX_CORES {
            return Err(StartError::Cores);
        }
        if self.tls.server.is_some() && (self.udp.is_some() || self.xdp.is_some()) {
            return Err(StartError::UdpUnderTls);
        }
        let name = if self.name.is_empty() { self.listen.to_string() } else { self.name.clone() };
        let placement = Placement::new(self.cores.len().max(1));
        let mut control = Control::new(name, self.tuning, placement, rand::random(), Instant::now());
        control.set_access(self.access.clone(), self.peer_token.clone());
        self.schemas.iter().try_for_each(|schema| control.declare(Arc::new(schema.clone())))?;
        self.peers.iter().try_for_each(|peer| control.add_peer(peer).map(drop))?;
        Ok(control)
    }
}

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

/// The router is no longer running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the router has stopped")]
pub struct Stopped;

/// A way to talk to a running router, from any thread.
#[derive(Clone)]
pub struct Handle {
    inputs: Sender<Input>,
    /// Where it listens.
    pub address: SocketAddr,
    /// The mode really in use.
    pub io: IoMode,
    /// Where it takes lanes.
    pub lanes: LaneEndpoints,
    /// Each core's counters. Reading them disturbs nothing.
    pub cores: Arc<[Arc<CoreCounters>]>,
    /// The memory in all queues.
    pub queue_memory: Arc<QueueMemory>,
}

impl Handle {
    /// Has the control thread run `action`, between two batches of changes.
    pub fn send(&self, action: impl FnOnce(&mut Control) + Send + 'static) -> Result<(), Stopped> {
        self.inputs.send(Input::Call(Box::new(action))).map_err(|_| Stopped)
    }

    /// The same, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = channel::bounded(1);
        self.send(move |control| drop(reply.send(action(control))))?;
        result.recv().map_err(|_| Stopped)
    }

    /// A connection from inside the process, on behalf of `address`. It speaks the whole protocol,
    /// token included, so no right can be bypassed through it.
    pub fn connect(&self, address: String) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        let input = Input::Connected(Origin::Accepted(address), Socket { fd: far.into(), tls: None });
        self.inputs.send(input).map_err(|_| io::Error::other(Stopped))?;
        Ok(near)
    }

    /// Replaces the certificates for connections yet to be made.
    pub fn set_tls(&self, tls: Tls) -> Result<(), Stopped> {
        self.inputs.send(Input::Tls(tls)).map_err(|_| Stopped)
    }

    /// Has the router tell its clients, drain their queues and stop.
    pub fn stop(&self) {
        self.send(Control::stop).ok();
    }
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
        let descriptors = raise_descriptor_limit().saturating_sub(SPARE_DESCRIPTORS + 3 * cpus.len() as u64);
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
    socket.bind(&address.into())?;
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
