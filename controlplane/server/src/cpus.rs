//! Which CPUs a router's cores take.
//!
//! A router claims a CPU by binding an abstract socket named after it. Every user can see that, no file is needed, and
//! the claim ends with the process. It holds only within one network namespace.

use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPU of each core. None leaves it to the scheduler.
pub struct Cpus {
    chosen: Vec<Option<usize>>,
    _claims: Vec<UnixDatagram>,
}

impl Cpus {
    /// With none `named`, there is one core, on the last CPU that no other router has. It is not pinned if there is
    /// no such CPU, or if other routers might be out of sight.
    pub fn choose(named: &[usize]) -> Self {
        if !named.is_empty() {
            let claims = named.iter().filter_map(|&cpu| claim(cpu)).collect();
            return Self { chosen: named.iter().copied().map(Some).collect(), _claims: claims };
        }
        let candidates = if is_contained() { vec![] } else { allowed() };
        let (cpu, claim) = candidates.into_iter().rev().find_map(|cpu| Some((cpu, claim(cpu)?))).unzip();
        Self { chosen: vec![cpu], _claims: claim.into_iter().collect() }
    }

    pub fn chosen(&self) -> &[Option<usize>] {
        &self.chosen
    }
}

/// Those that this process may use.
pub fn allowed() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Whether a cgroup gives it less time than its CPUs have.
pub fn has_quota() -> bool {
    std::thread::available_parallelism().is_ok_and(|usable| usable.get() < allowed().len())
}

/// Whether a router has claimed this CPU.
pub fn is_taken(cpu: usize) -> bool {
    let probe = UnixDatagram::unbound();
    address(cpu).is_some_and(|address| probe.is_ok_and(|probe| probe.connect_addr(&address).is_ok()))
}

/// Containers on one host would each see the last CPU as free.
fn is_contained() -> bool {
    std::process::id() == 1 || has_quota()
}

fn claim(cpu: usize) -> Option<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&address(cpu)?).ok()?;
    socket.shutdown(Shutdown::Read).ok();
    Some(socket)
}

fn address(cpu: usize) -> Option<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tamis/cpu/{cpu}")).ok()
}
