//! Starts the dataplane's cores, and the thread that drives the control plane beside them.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel;
use rustix::process::{Resource, Rlimit};
use socket2::{Domain, Type};
use tamis_controlplane::{Control, LaneEndpoints, Restore};
use tamis_dataplane::{Dataplane, Ports};
use tamis_store::{Archive, Epoch, History};
use tamis_wire::Schema;
use tamis_wire::message::history::nanos;

use crate::cpus::Cpus;
use crate::driver::{Driver, Input};
use crate::plain::PlainListener;
use crate::shm::ShmListener;
use crate::{Config, Handle, RouterInfo, StartError};

/// Descriptors that connections leave to the API, to files and to refusing.
const SPARE_DESCRIPTORS: u64 = 64;
/// Its ring or epoll instance, the claim to its CPU, and two each for its doorbell and its UDP socket.
const DESCRIPTORS_PER_CORE: u64 = 6;
/// The kernel closes a killed process's ring, and the sockets in it, a moment after the process has gone.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(2);

/// Both planes, running. Dropping it halts them.
pub struct Planes {
    handle: Handle,
    _cpus: Cpus,
    _shm_listener: Option<ShmListener>,
    plain_listener: Option<PlainListener>,
    control_thread: Mutex<Option<JoinHandle<Result<(), String>>>>,
}

impl Planes {
    pub fn start(mut config: Config) -> Result<Self, StartError> {
        let unavailable = |cause| StartError::Listen { address: config.listen, cause };
        let listener = listen(config.listen).map_err(unavailable)?;
        config.listen = listener.local_addr().map_err(unavailable)?;
        let mut control = config.control()?;
        let archive = open_history(&mut control, config.history.as_deref(), config.cores.len().max(1))?;
        let cpus = Cpus::choose(&config.cores);
        let descriptors = raise_descriptor_limit()
            .saturating_sub(SPARE_DESCRIPTORS + DESCRIPTORS_PER_CORE * cpus.chosen().len() as u64);
        let (inputs, received) = channel::unbounded();
        let reports = inputs.clone();
        let report = move |report| drop(reports.send(Input::Report(report)));
        let listen_plain = |address| {
            let started = listen(address).and_then(|listener| PlainListener::start(listener, inputs.clone()));
            started.map_err(|cause| StartError::PlainListen { address, cause })
        };
        let plain_listener = config.listen_plain.map(listen_plain).transpose()?;
        let listen_for_shm = |path: PathBuf| {
            ShmListener::start(&path, inputs.clone()).map_err(|cause| StartError::Shm { path, cause })
        };
        let shm_listener = config.shm.map(listen_for_shm).transpose()?;
        let udp = config.udp.or(config.xdp.is_some().then_some(config.listen));
        let ports =
            Ports { io: config.io, listener, udp, xdp: config.xdp.map(|device| (device, config.xdp_mode)) };
        let shared = (control.routes(), control.history().clone());
        let dataplane = Dataplane::start(cpus.chosen(), ports, control.settings(), shared, report)?;
        let shm = shm_listener.as_ref().map(|listener| listener.path().display().to_string());
        let lanes = LaneEndpoints {
            udp: dataplane.udp_address(),
            udp_window: dataplane.udp_window(),
            xdp: dataplane.xdp_mode().map(str::to_owned),
            shm,
        };
        control.set_lane_endpoints(lanes.clone());
        let info = RouterInfo {
            address: config.listen,
            io: dataplane.mode(),
            lanes,
            cores: dataplane.counters().into(),
            queue_memory: dataplane.queue_memory(),
            control: Arc::default(),
            history: control.history().clone(),
            certificate_expiry: Arc::default(),
        };
        info.certificate_expiry.set(config.tls.expiry);
        let status = info.control.clone();
        status.set_ready(control.is_ready());
        let handle = Handle::new(inputs.clone(), info);
        let driver = Driver::new(
            control,
            dataplane,
            config.tls,
            config.peer_token_file,
            descriptors,
            status,
            (inputs, received),
        );
        let thread = thread::Builder::new()
            .name("control".to_owned())
            // The folder is closed once the cores have stopped, and before anybody is told that they have.
            .spawn(|| {
                let outcome = driver.run();
                drop(archive);
                outcome
            })
            .map_err(StartError::Thread)?;
        Ok(Self {
            handle,
            _cpus: cpus,
            _shm_listener: shm_listener,
            plain_listener,
            control_thread: Mutex::new(Some(thread)),
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn plain_address(&self) -> Option<SocketAddr> {
        self.plain_listener.as_ref().map(PlainListener::address)
    }

    /// Waits until the control thread has ended. Only the first call learns why.
    pub fn wait(&self) -> Result<(), String> {
        let mut control_thread = self.control_thread.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(thread) = control_thread.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err("the control plane panicked".to_owned()))
    }
}

impl Drop for Planes {
    fn drop(&mut self) {
        self.handle.halt();
        self.wait().ok();
    }
}

/// Begins an epoch, in a folder if there is one. The types that the folder holds are declared again.
fn open_history(
    control: &mut Control,
    folder: Option<&Path>,
    cores: usize,
) -> Result<Option<Archive>, StartError> {
    let (started, epoch) = (Instant::now(), Epoch::new(rand::random(), nanos(SystemTime::now()), cores));
    let Some(folder) = folder else {
        control.set_history(Arc::new(History::new(epoch, started, rand::random())));
        return Ok(None);
    };
    let limits = control.history_limits();
    let declare = |schema: &Arc<Schema>| {
        control
            .operate(|it| it.declare_stored(schema))
            .inspect_err(
                |cause| tracing::warn!(name = schema.name(), %cause, "some history of a type cannot be read"),
            )
            .ok()
    };
    let archive = Archive::open(folder, (epoch, started), rand::random(), limits, declare)?;
    control.set_history(archive.history().clone());
    let mut restore = Restore::new(control);
    archive.read_journal(|entry| restore.handle_entry(entry))?;
    restore.finish().map_err(|cause| StartError::Values { folder: folder.join("values"), cause })?;
    Ok(Some(archive))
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

fn raise_descriptor_limit() -> u64 {
    let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
