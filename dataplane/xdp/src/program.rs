//! The filter on a device.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use crate::filter::{self, Local};
use crate::socket::Socket;
use crate::sys::{self, Mode};
use crate::{Queue, XdpError};

/// The filter tries them in turn. Datagrams to any further ones go through the kernel.
const MAX_ADDRESSES: usize = 32;
/// The kernel frees a closed socket's queue a little later, so a restarted router finds it busy.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// Steers one port's datagrams to [`Queue`]s until it is dropped, or the process ends.
#[derive(Debug)]
pub struct Program {
    device: String,
    index: u32,
    queues: u32,
    mode: Mode,
    sockets: OwnedFd,
    _link: OwnedFd,
}

impl Program {
    /// Attaches in the driver if it can, and else in the network stack.
    ///
    /// An unspecified address stands for those that the host has now; `[::]` for both versions of IP.
    pub fn attach(device: &str, local: SocketAddr) -> Result<Self, XdpError> {
        let any = UnixDatagram::unbound().map_err(failed(device, "open a socket"))?;
        let index = rustix::net::netdevice::name_to_index(&any, device);
        let index = index.map_err(|_| XdpError::NoDevice(device.to_owned()))?;
        if !sys::is_ethernet(any.as_fd(), device).map_err(failed(device, "read its kind"))? {
            return Err(XdpError::NotEthernet(device.to_owned()));
        }
        let locals = addresses(local.ip(), index).map_err(failed(device, "list this host's addresses"))?;
        if locals.is_empty() {
            return Err(XdpError::NoAddress(local.ip()));
        }
        let queues = sys::receive_queues(any.as_fd(), device);
        let sockets = sys::create_socket_map(queues).map_err(failed(device, "create a BPF map"))?;
        let attach = |mode| {
            let program = sys::load_program(&filter::assemble(&locals, local.port(), mode, sockets.as_fd()));
            let program = program.map_err(failed(device, "load the BPF program"))?;
            let link = sys::attach(program.as_fd(), index, mode)
                .map_err(failed(device, "attach the BPF program"))?;
            Ok::<_, XdpError>((mode, link))
        };
        let (mode, link) = attach(Mode::Native).or_else(|_| attach(Mode::Generic))?;
        Ok(Self { device: device.to_owned(), index, queues, mode, sockets, _link: link })
    }

    /// How many receive queues the device has. Those that are not bound go through the kernel.
    pub fn queues(&self) -> u32 {
        self.queues
    }

    /// `native` or `generic`.
    pub fn mode(&self) -> &'static str {
        if self.mode == Mode::Native { "native" } else { "generic" }
    }

    /// Takes over one queue, without copying if the driver can.
    pub fn bind(&self, queue: u32) -> Result<Queue, XdpError> {
        let began = Instant::now();
        let socket = loop {
            match Socket::bind(self.index, queue, self.mode) {
                Err(error)
                    if Errno::from_io_error(&error) == Some(Errno::BUSY)
                        && began.elapsed() < BUSY_PATIENCE =>
                {
                    std::thread::sleep(BUSY_PATIENCE / 100);
                }
                bound => break bound.map_err(failed(&self.device, "bind a socket to a queue"))?,
            }
        };
        sys::insert_socket(self.sockets.as_fd(), queue, socket.as_fd())
            .map_err(failed(&self.device, "steer a queue to its socket"))?;
        Ok(Queue::new(socket, self.index))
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
fn failed(device: &str, step: &'static str) -> impl FnOnce(io::Error) -> XdpError {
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
            Some(Errno::AFNOSUPPORT) => ". The kernel was built without CONFIG_XDP_SOCKETS",
            _ => "",
        };
        XdpError::System { device, step, cause, hint }
    }
}

fn missing_privileges() -> String {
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
