//! The cores as the control plane holds them: started, given orders, and stopped.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crossbeam::queue::SegQueue;
use tamis_index::InterfaceId;

use crate::core::{Core, Wiring};
use crate::counters::CoreCounters;
use crate::io::{Epoll, Io, Uring};
use crate::mesh::Mesh;
use crate::{Command, Forwarder, IoMode, Notice, Placement, QueueMemory, Routes, Settings, rcu};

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
    /// One core's answer to [`Dataplane::barrier`].
    BarrierPassed,
    /// A core has stopped, so the router must.
    Failed(String),
}

pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

pub enum Order {
    Command(InterfaceId, Command),
    Attach(InterfaceId, Socket),
    Tune(Settings),
    Barrier,
}

/// Why the cores did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StartError {
    #[error("cannot pin a core to CPU {cpu}: this process may use only CPUs {allowed:?}")]
    Cpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "io_uring is not available: {0}. It needs Linux 6.0, and a seccomp profile such as Docker's \
         default forbids it; use `--io auto` or `--io epoll`"
    )]
    Uring(io::Error),
    #[error("cannot start a core: {0}")]
    Io(io::Error),
}

/// The running cores. Dropping it stops them.
pub struct Dataplane {
    mode: IoMode,
    placement: Placement,
    mesh: Arc<Mesh>,
    routes: rcu::Writer<Routes>,
    cores: Vec<Handle>,
    memory: Arc<QueueMemory>,
}

struct Handle {
    orders: Arc<SegQueue<Vec<Order>>>,
    unsent: Vec<Order>,
    counters: Arc<CoreCounters>,
    thread: JoinHandle<()>,
}

impl Dataplane {
    /// Starts a core on each of `cpus`; none leaves that core unpinned. The first one accepts.
    pub fn start(
        cpus: &[Option<usize>],
        mode: IoMode,
        listener: TcpListener,
        settings: Settings,
        routes: Routes,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let mesh = Arc::new(Mesh::new(cpus.len()).map_err(StartError::Io)?);
        let mode = match (mode, Uring::new(mesh.doorbells[0].as_fd(), None)) {
            (IoMode::Epoll, _) => IoMode::Epoll,
            (_, Ok(_)) => IoMode::Uring,
            (IoMode::Uring, Err(error)) => return Err(StartError::Uring(error)),
            (IoMode::Auto, Err(error)) => {
                tracing::warn!(%error, "io_uring is not available, so the cores run on epoll");
                IoMode::Epoll
            }
        };
        let (routes, readers) = rcu::cell(routes, cpus.len());
        let placement = Placement::new(cpus.len());
        let mut dataplane = Self { mode, placement, mesh, routes, cores: vec![], memory: Arc::default() };
        let (mut listener, report) = (Some(listener.into()), Arc::new(report) as Reporter);
        for (&cpu, reader) in cpus.iter().zip(readers) {
            let spawn = if mode == IoMode::Uring { Self::spawn::<Uring> } else { Self::spawn::<Epoll> };
            spawn(&mut dataplane, cpu, listener.take(), settings, reader, report.clone())?;
        }
        Ok(dataplane)
    }

    fn spawn<I: Io>(
        &mut self,
        cpu: Option<usize>,
        listener: Option<OwnedFd>,
        settings: Settings,
        routes: rcu::Reader<Routes>,
        report: Reporter,
    ) -> Result<(), StartError> {
        let (number, placement, memory) = (self.cores.len(), self.placement, self.memory.clone());
        let (orders, counters) = (Arc::<SegQueue<_>>::default(), Arc::<CoreCounters>::default());
        let wiring = Wiring {
            number,
            placement,
            mesh: self.mesh.clone(),
            orders: orders.clone(),
            report: report.clone(),
            counters: counters.clone(),
            spin: settings.spin,
        };
        let (started, outcome) = mpsc::channel();
        // A core allocates after it is pinned, so that its memory is on its own NUMA node.
        let run = move || {
            let io = pin(cpu).and_then(|()| {
                I::new(wiring.mesh.doorbells[number].as_fd(), listener).map_err(StartError::Io)
            });
            let Ok(io) = io.map_err(|error| started.send(error)) else { return };
            drop(started);
            let forwarder = Forwarder::new(number, placement, settings, memory, wiring.counters.clone());
            let core = Core::new(wiring, io, forwarder);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| core.run(routes))) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => report(Report::Failed(format!("core {number} failed: {error}"))),
                Err(_) => report(Report::Failed(format!("core {number} panicked"))),
            }
        };
        let thread =
            thread::Builder::new().name(format!("core-{number}")).spawn(run).map_err(StartError::Io)?;
        self.cores.push(Handle { orders, unsent: vec![], counters, thread });
        outcome.recv().map_or(Ok(()), Err)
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

    /// Queues a command. Like the other orders, it leaves with the next [`flush`](Self::flush).
    pub fn command(&mut self, interface: InterfaceId, command: Command) {
        self.cores[self.placement.core(interface)].unsent.push(Order::Command(interface, command));
    }

    /// Gives an opened interface its socket.
    pub fn attach(&mut self, interface: InterfaceId, socket: Socket) {
        self.cores[self.placement.core(interface)].unsent.push(Order::Attach(interface, socket));
    }

    /// Changes every core's settings.
    pub fn tune(&mut self, settings: Settings) {
        self.cores.iter_mut().for_each(|core| core.unsent.push(Order::Tune(settings)));
    }

    /// Returns how many [`Report::BarrierPassed`] will come. After the last, every core has obeyed
    /// the orders so far and uses the latest routes, and what it matched against older ones is ahead
    /// of any later order. A lone core keeps that order by itself.
    pub fn barrier(&mut self) -> usize {
        if self.cores.len() == 1 {
            return 0;
        }
        self.cores.iter_mut().for_each(|core| core.unsent.push(Order::Barrier));
        self.flush();
        self.cores.len()
    }

    /// Sends the queued orders.
    pub fn flush(&mut self) {
        for (core, doorbell) in self.cores.iter_mut().zip(&self.mesh.doorbells) {
            if !core.unsent.is_empty() {
                core.orders.push(std::mem::take(&mut core.unsent));
                doorbell.ring();
            }
        }
    }

    /// Swaps the root pointer, after the orders so far.
    pub fn publish(&mut self, routes: Routes) {
        self.flush();
        self.routes.publish(routes);
    }

    /// Frees the routes that no core reads any more. Returns whether others remain.
    pub fn reclaim(&mut self) -> bool {
        self.routes.reclaim()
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

fn pin(cpu: Option<usize>) -> Result<(), StartError> {
    let Some(cpu) = cpu else { return Ok(()) };
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    // Past the size of a CPU set, the call would panic.
    if cpu < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        return Ok(());
    }
    Err(StartError::Cpu { cpu, allowed: allowed.iter().map(|core| core.id).collect() })
}
