//! The filter on a device.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use crate::filter::{self, Local};
use crate::socket::Socket;
use crate::sys::{self, Mode};
use crate::{Device, Queue, XdpError, XdpMode};

/// The filter tries them in turn. Datagrams to any further ones go through the kernel.
const MAX_ADDRESSES: usize = 32;
/// The kernel frees a device and its queues a little after their router has ended, so the next one finds them busy.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// Steers one port's datagrams to [`Queue`]s until it is dropped, or the process ends.
#[derive(Debug)]
pub struct Program {
    device: Device,
    port: u16,
    wanted: XdpMode,
    /// Why the program runs in the network stack, and not in the driver.
    native_refusal: Option<io::Error>,
    sockets: OwnedFd,
    _link: OwnedFd,
}

impl Program {
    /// Attaches in the driver if it can, and else in the network stack.
    ///
    /// An unspecified address stands for those that the host has now; `[::]` for both versions of IP.
    pub fn attach(name: &str, local: SocketAddr, wanted: XdpMode) -> Result<Self, XdpError> {
        let device = Device::inspect(name)?;
        if wanted == XdpMode::ZeroCopy {
            device.check_mtu()?;
        }
        let locals =
            addresses(local.ip(), device.index).map_err(failed(name, "list this host's addresses"))?;
        if locals.is_empty() {
            return Err(XdpError::NoAddress(local.ip()));
        }
        let sockets = sys::create_socket_map(device.queues()).map_err(failed(name, "create a BPF map"))?;
        let attach = |mode| {
            let program = sys::load_program(&filter::assemble(&locals, local.port(), mode, sockets.as_fd()));
            let program = program.map_err(failed(name, "load the BPF program"))?;
            once_free(|| sys::attach(program.as_fd(), device.index, mode))
                .map_err(failed(name, "attach the BPF program"))
        };
        let (link, native_refusal) = match attach(Mode::Native) {
            Err(XdpError::System { cause, .. }) if wanted != XdpMode::ZeroCopy && !is_busy(&cause) => {
                (attach(Mode::Generic)?, Some(cause))
            }
            native => (native?, None),
        };
        Ok(Self { device, port: local.port(), wanted, native_refusal, sockets, _link: link })
    }

    /// How many receive queues the device has. Those that are not bound go through the kernel.
    pub fn queues(&self) -> u32 {
        self.device.queues()
    }

    /// `native` or `generic`.
    pub fn mode(&self) -> &'static str {
        if self.native_refusal.is_none() { "native" } else { "generic" }
    }

    /// What the operator should know, if so many queues have been bound without copying.
    pub fn warning(&self, zero_copy_queues: usize) -> Option<String> {
        if let Some(refusal) = &self.native_refusal {
            let name = &self.device.name;
            return Some(format!(
                "the driver of `{name}` runs no XDP program, or none at this MTU: {refusal}. In generic mode the kernel \
                 turns GRO and LRO off for the device, which slows all of its TCP; `--udp` alone is likely to be faster"
            ));
        }
        let too_large = self.device.check_mtu().err().filter(|_| self.wanted == XdpMode::Auto);
        let stall =
            || (zero_copy_queues > self.device.spare_queues()).then(|| self.device.stall_warning(self.port));
        too_large.map(|error| error.to_string()).or_else(stall)
    }

    /// A zero-copy queue stops when its router does. So where the host leaves queues spare, its own are copied from.
    fn mode_of(&self, queue: u32) -> XdpMode {
        let is_the_hosts = self.device.spare_queues() > 0 && !self.device.is_spare(queue);
        let should_copy = self.wanted == XdpMode::Auto && (is_the_hosts || self.device.check_mtu().is_err());
        if should_copy || self.native_refusal.is_some() { XdpMode::Copy } else { self.wanted }
    }

    /// Takes over one queue.
    pub fn bind(&self, queue: u32) -> Result<Queue, XdpError> {
        let socket = once_free(|| Socket::bind(self.device.index, queue, self.mode_of(queue)))
            .map_err(failed(&self.device.name, "bind a socket to a queue"))?;
        sys::insert_socket(self.sockets.as_fd(), queue, socket.as_fd())
            .map_err(failed(&self.device.name, "steer a queue to its socket"))?;
        Ok(Queue::new(socket, self.device.index))
    }
}

fn is_busy(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::BUSY | Errno::EXIST))
}

/// Tries again for a while, if another program or socket holds what `take` wants.
fn once_free<T>(take: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match take() {
            Err(error) if is_busy(&error) && began.elapsed() < BUSY_PATIENCE => {
                std::thread::sleep(BUSY_PATIENCE / 100);
            }
            taken => return taken,
        }
    }
}

/// Never a loopback address: the kernel would not take one from the wire, and the filter runs before it.
fn addresses(wanted: IpAddr, device: u32) -> io::Result<Vec<Local>> {
    let is_wanted =
        |ip: IpAddr| ip == wanted || (wanted.is_unspecified() && (wanted.is_ipv6() || ip.is_ipv4()));
    let all = if_addrs::get_if_addrs()?
        .into_iter()
        .map(|it| Local { ip: it.ip(), on_device: it.index == Some(device) });
    let mut locals: Vec<_> = all.filter(|it| is_wanted(it.ip) && !it.ip.is_loopback()).collect();
    locals.sort_by_key(|it| !it.on_device);
    locals.truncate(MAX_ADDRESSES);
    Ok(locals)
}

/// Explains a failed step by a missing privilege, if one is missing.
pub(crate) fn failed(device: &str, step: &'static str) -> impl FnOnce(io::Error) -> XdpError {
    move |cause| {
        let (device, errno) = (device.to_owned(), Errno::from_io_error(&cause));
        let hint = match errno {
            Some(Errno::PERM | Errno::ACCESS | Errno::NOBUFS) => match missing_privileges() {
                missing if missing.is_empty() => ". A user namespace or a seccomp profile may forbid it",
                missing => return XdpError::Privileges { device, missing },
            },
            Some(Errno::BUSY | Errno::EXIST) => {
                ". Another XDP program or socket has the device; `ip link` shows it"
            }
            Some(Errno::OPNOTSUPP) => ". Its driver has no zero-copy mode; use `--xdp-mode auto`",
            Some(Errno::AFNOSUPPORT) => ". The kernel was built without CONFIG_XDP_SOCKETS",
            _ => "",
        };
        XdpError::System { device, step, cause, hint }
    }
}

/// The capabilities that AF_XDP needs and this process lacks, between commas.
pub fn missing_privileges() -> String {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        ("CAP_NET_RAW", CapabilitySet::NET_RAW),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_IPC_LOCK", CapabilitySet::IPC_LOCK),
    ];
    let missing = needed.into_iter().filter(|&(_, any_of)| !held.intersects(any_of)).map(|(name, _)| name);
    missing.collect::<Vec<_>>().join(", ")
}
