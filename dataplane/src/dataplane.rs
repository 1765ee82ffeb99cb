//! The cores as the control plane holds them: started, given orders, and stopped.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crossbeam::queue::SegQueue;
use tamis_index::InterfaceId;
use tamis_lane::shm::Rings;
use tamis_store::History;
use tamis_wire::message::lane::LaneKey;
use tamis_xdp::{Program, Queue, XdpError, XdpMode};

use crate::core::carriers::{self, Carriers};
use crate::core::{Core, Wiring};
use crate::counters::CoreCounters;
use crate::io::{Epoll, Io, NoUring, Uring, await_locked_memory, probe_uring};
use crate::mesh::Mesh;
use crate::{Command, Cores, Forwarder, IoMode, Notice, Placement, QueueMemory, Routes, Settings, rcu};

/// A connected stream, with its TLS handshake done if it has one.
#[allow(missing_docs)]
pub struct Socket {
    pub fd: OwnedFd,
    pub tls: Option<Box<rustls::Connection>>,
}

/// From a core to the control plane.
pub enum Report {
    /// A new connection, which belongs to no core yet.
    Accepted(OwnedFd),
    /// News of an interface.
    Notice(InterfaceId, Notice),
    /// One core's answer to [`Cores::barrier`].
    BarrierPassed,
    /// A core has stopped, so the router must.
    Failed(String),
}

pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

pub enum Order {
    Command(InterfaceId, Command),
    Attach(InterfaceId, Socket),
    Rings(LaneKey, Rings),
    Tune(Settings),
    Barrier,
}

/// Why the cores did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StartError {
    #[error("cannot pin a core to CPU {cpu}: this process may use only CPUs {allowed:?}")]
    Cpu { cpu: usize, allowed: Vec<usize> },
    #[error("{0}; or use `--io auto` or `--io epoll`")]
    Uring(#[from] NoUring),
    #[error("cannot start a core: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Xdp(#[from] XdpError),
    #[error("cannot take datagrams on {address}: {cause}")]
    Udp { address: SocketAddr, cause: io::Error },
}

/// Where the cores meet the network.
pub struct Ports {
    /// How they talk to the kernel.
    pub io: IoMode,
    /// The first core accepts from this.
    pub listener: TcpListener,
    /// Where to take datagrams.
    pub udp: Option<SocketAddr>,
    /// The device whose queues are read for them, past the kernel.
    pub xdp: Option<(String, XdpMode)>,
}

/// What is one core's alone.
struct Parts {
    cpu: Option<usize>,
    listener: Option<OwnedFd>,
    carriers: Carriers,
    settings: Settings,
    routes: rcu::Reader<Routes>,
    history: Arc<History>,
}

/// The running cores. Dropping it stops them.
pub struct Dataplane {
    mode: IoMode,
    udp: Option<SocketAddr>,
    udp_window: u32,
    /// Attached for as long as it exists, with a description of how.
    xdp: Option<(Program, String)>,
    placement: Placement,
    mesh: Arc<Mesh>,
    routes: rcu::Writer<Routes>,
    cores: Vec<Handle>,
    /// The sockets of the interfaces that a coming commit opens.
    unopened: BTreeMap<InterfaceId, Socket>,
    memory: Arc<QueueMemory>,
}

struct Handle {
    orders: Arc<SegQueue<Vec<Order>>>,
    unsent: Vec<Order>,
    counters: Arc<CoreCounters>,
    thread: JoinHandle<()>,
}

impl Dataplane {
    /// Starts a core on each of `cpus`; none leaves that core unpinned.
    pub fn start(
        cpus: &[Option<usize>],
        ports: Ports,
        settings: Settings,
        (routes, history): (Routes, Arc<History>),
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let io = choose(ports.io, cpus.len(), ports.udp.is_some())?;
        let start = if io == IoMode::Uring { Self::start_on::<Uring> } else { Self::start_on::<Epoll> };
        start(cpus, Ports { io, ..ports }, settings, (routes, history), Arc::new(report))
    }

    fn start_on<I: Io>(
        cpus: &[Option<usize>],
        ports: Ports,
        settings: Settings,
        (routes, history): (Routes, Arc<History>),
        report: Reporter,
    ) -> Result<Self, StartError> {
        let bind =
            |address| carriers::bind(address, cpus.len()).map_err(|cause| StartError::Udp { address, cause });
        let sockets = ports.udp.map(bind).transpose()?.unwrap_or_default();
        let udp = sockets.first().map(|first| first.socket.local_addr()).transpose()?;
        let udp_window = sockets.first().map_or(Ok(0), |first| first.window())?;
        let mut queues: Vec<Vec<Queue>> = cpus.iter().map(|_| vec![]).collect();
        let xdp = ports
            .xdp
            .zip(udp)
            .map(|((device, mode), address)| attach(&device, address, mode, &mut queues))
            .transpose()?;
        let (routes, readers) = rcu::cell(routes, cpus.len());
        let (placement, mesh) = (Placement::new(cpus.len()), Arc::new(Mesh::new(cpus.len())?));
        let (cores, unopened, memory) = Default::default();
        let mut dataplane =
            Self { mode: ports.io, udp, udp_window, xdp, placement, mesh, routes, cores, unopened, memory };
        let (mut listener, mut sockets) = (Some(ports.listener.into()), sockets.into_iter());
        for ((&cpu, routes), queues) in cpus.iter().zip(readers).zip(queues) {
            let parts = Parts {
                cpu,
                listener: listener.take(),
                carriers: Carriers::new(sockets.next(), queues, cpus.len()),
                settings,
                routes,
                history: history.clone(),
            };
            dataplane.spawn::<I>(parts, report.clone())?;
        }
        Ok(dataplane)
    }

    fn spawn<I: Io>(&mut self, parts: Parts, report: Reporter) -> Result<(), StartError> {
        let Parts { cpu, listener, mut carriers, settings, routes, history } = parts;
        let (number, placement, memory) = (self.cores.len(), self.placement, self.memory.clone());
        let (orders, counters) = (Arc::<SegQueue<_>>::default(), Arc::<CoreCounters>::default());
        let (mesh, failed) = (self.mesh.clone(), report.clone());
        let wiring =
            Wiring { number, placement, mesh, orders: orders.clone(), report, counters: counters.clone() };
        let (started, outcome) = mpsc::channel();
        // A core allocates after it is pinned, so that its memory is on its own NUMA node.
        let run = move || {
            let io = pin(cpu).and_then(|()| Ok(open_io::<I>(&wiring, listener, &carriers)?));
            let Ok(io) = io.map_err(|error| started.send(error)) else { return };
            drop(started);
            let (counters, epoch) = (wiring.counters.clone(), history.started());
            let mut forwarder = Forwarder::new(number, placement, settings, memory, counters, history);
            let run = || Core::new(wiring, io, settings, epoch).run(&mut forwarder, &mut carriers, routes);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => failed(Report::Failed(format!("core {number} failed: {error}"))),
                Err(_) => failed(Report::Failed(format!("core {number} panicked"))),
            }
        };
        let thread = thread::Builder::new().name(format!("core-{number}")).spawn(run)?;
        self.cores.push(Handle { orders, unsent: vec![], counters, thread });
        outcome.recv().map_or(Ok(()), Err)
    }

    /// How AF_XDP really runs, such as `native, copy`.
    pub fn xdp_mode(&self) -> Option<&str> {
        self.xdp.as_ref().map(|(_, mode)| mode.as_str())
    }

    /// Where datagrams are taken.
    pub fn udp_address(&self) -> Option<SocketAddr> {
        self.udp
    }

    /// How many datagrams of the usual size fit the buffer of a core's socket there.
    pub fn udp_window(&self) -> u32 {
        self.udp_window
    }

    /// The mode really in use.
    pub fn mode(&self) -> IoMode {
        self.mode
    }

    /// Each core's counters.
    pub fn counters(&self) -> Vec<Arc<CoreCounters>> {
        self.cores.iter().map(|core| core.counters.clone()).collect()
    }

    /// The memory in all queues.
    pub fn queue_memory(&self) -> Arc<QueueMemory> {
        self.memory.clone()
    }

    /// Keeps an interface's socket, for its core to get with the command that opens it.
    pub fn attach(&mut self, interface: InterfaceId, socket: Socket) {
        let displaced = self.unopened.insert(interface, socket);
        debug_assert!(displaced.is_none());
    }

    /// Passes a client's rings to the core that its key names, which checks the key. They leave with the next commit.
    pub fn open_rings(&mut self, key: LaneKey, rings: Rings) {
        if let Some(core) = self.cores.get_mut(usize::from(key.core)) {
            core.unsent.push(Order::Rings(key, rings));
        }
    }

    /// Frees the routes that no core reads any more. Returns whether others remain.
    pub fn reclaim(&mut self) -> bool {
        self.routes.reclaim()
    }
}

impl Cores for Dataplane {
    fn count(&self) -> usize {
        self.cores.len()
    }

    fn tune(&mut self, settings: Settings) {
        self.cores.iter_mut().for_each(|core| core.unsent.push(Order::Tune(settings)));
    }

    fn command(&mut self, interface: InterfaceId, command: Command) {
        let socket = if let Command::Open(_) = command { self.unopened.remove(&interface) } else { None };
        let unsent = &mut self.cores[self.placement.core(interface)].unsent;
        unsent.push(Order::Command(interface, command));
        unsent.extend(socket.map(|socket| Order::Attach(interface, socket)));
    }

    fn barrier(&mut self) {
        self.cores.iter_mut().for_each(|core| core.unsent.push(Order::Barrier));
    }

    fn publish(&mut self, routes: Routes) {
        self.flush();
        self.routes.publish(routes);
    }

    fn flush(&mut self) {
        for (core, doorbell) in self.cores.iter_mut().zip(&self.mesh.doorbells) {
            if !core.unsent.is_empty() {
                core.orders.push(std::mem::take(&mut core.unsent));
                doorbell.ring();
            }
        }
    }
}

impl Drop for Dataplane {
    fn drop(&mut self) {
        self.mesh.stopping.store(true, Relaxed);
        self.mesh.doorbells.iter().for_each(|doorbell| doorbell.ring());
        for core in self.cores.drain(..) {
            core.thread.join().ok();
        }
    }
}

fn choose(mode: IoMode, cores: usize, has_datagrams: bool) -> Result<IoMode, StartError> {
    if mode == IoMode::Epoll {
        return Ok(mode);
    }
    match probe_uring(cores, has_datagrams) {
        Ok(()) => Ok(IoMode::Uring),
        Err(error) if mode == IoMode::Uring => Err(error.into()),
        Err(error) => {
            tracing::warn!("the cores run on epoll, since {error}");
            Ok(IoMode::Epoll)
        }
    }
}

/// Deals the device's queues out to the cores.
fn attach(
    device: &str,
    address: SocketAddr,
    mode: XdpMode,
    cores: &mut [Vec<Queue>],
) -> Result<(Program, String), XdpError> {
    let program = Program::attach(device, address, mode)?;
    for queue in 0..program.queues() {
        cores[queue as usize % cores.len()].push(program.bind(queue)?);
    }
    let (zero_copy, all) =
        (cores.iter().flatten().filter(|it| it.is_zero_copy()).count(), program.queues() as usize);
    if let Some(warning) = program.warning(zero_copy) {
        tracing::warn!("{warning}");
    }
    let copying = match zero_copy {
        0 => "copy".to_owned(),
        _ if zero_copy == all => "zero-copy".to_owned(),
        _ => format!("zero-copy on {zero_copy} of {all} queues"),
    };
    let mode = format!("{}, {copying}", program.mode());
    Ok((program, mode))
}

fn open_io<I: Io>(wiring: &Wiring, listener: Option<OwnedFd>, carriers: &Carriers) -> io::Result<I> {
    let mut io = await_locked_memory(|| {
        let datagrams =
            carriers.udp.as_ref().map(|udp| udp.socket.as_fd().try_clone_to_owned()).transpose()?;
        I::new(listener.as_ref().map(OwnedFd::try_clone).transpose()?, datagrams)
    })?;
    io.watch(wiring.mesh.doorbells[wiring.number].as_fd())?;
    carriers.queues().try_for_each(|queue| io.watch(queue))?;
    Ok(io)
}

fn pin(cpu: Option<usize>) -> Result<(), StartError> {
    let Some(cpu) = cpu else { return Ok(()) };
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    // Past the size of a CPU set, the call would panic.
    if cpu < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        return Ok(());
    }
    Err(StartError::Cpu { cpu, allowed: allowed.iter().map(|core| core.id).collect() })
}
