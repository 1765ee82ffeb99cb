//! What a network device is like, as far as that decides how it can be used.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use crate::program::failed;
use crate::socket::MAX_ZERO_COPY_BYTES;
use crate::{XdpError, sys};

/// An Ethernet header, a VLAN tag and a checksum.
const FRAMING_BYTES: u32 = 14 + 4 + 4;

/// An Ethernet device that AF_XDP can use.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) name: String,
    pub(crate) index: u32,
    driver: String,
    mtu: u32,
    queues: u32,
    /// The queues over which the card spreads the host's traffic. None if it does not say.
    shared: Option<BTreeSet<u32>>,
}

impl Device {
    /// Asks the kernel about it, which takes no privilege.
    pub fn inspect(name: &str) -> Result<Self, XdpError> {
        let socket = UnixDatagram::unbound().map_err(failed(name, "open a socket"))?;
        let (any, owned) = (socket.as_fd(), || name.to_owned());
        let index =
            rustix::net::netdevice::name_to_index(any, name).map_err(|_| XdpError::NoDevice(owned()))?;
        if !sys::is_ethernet(any, name).map_err(failed(name, "read its kind"))? {
            return Err(XdpError::NotEthernet(owned()));
        }
        let driver = sys::driver(any, name).unwrap_or_default();
        // A bond runs the program on its members, whose frames a socket on the bond then refuses.
        if driver == "bonding" {
            return Err(XdpError::Bond(owned()));
        }
        let (mtu, queues) =
            (sys::mtu(any, name).map_err(failed(name, "read its MTU"))?, sys::receive_queues(any, name));
        // What RSS cannot hash, such as ARP, goes to the first queue.
        let shared = sys::spread(any, name).map(|table| table.into_iter().chain([0]).collect());
        Ok(Self { name: owned(), index, driver, mtu, queues, shared })
    }

    /// The name of its driver.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// How many receive queues it has.
    pub fn queues(&self) -> u32 {
        self.queues
    }

    /// Whether only a steering rule can send anything to this queue.
    pub fn is_spare(&self, queue: u32) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.contains(&queue))
    }

    /// How many such queues it has.
    pub fn spare_queues(&self) -> usize {
        (0..self.queues).filter(|&queue| self.is_spare(queue)).count()
    }

    /// In zero-copy mode every frame of a queue lands in the router's memory, and one that does not fit is dropped.
    pub fn check_mtu(&self) -> Result<(), XdpError> {
        let most = MAX_ZERO_COPY_BYTES - FRAMING_BYTES;
        if self.mtu <= most {
            Ok(())
        } else {
            Err(XdpError::Mtu { device: self.name.clone(), mtu: self.mtu, most })
        }
    }

    /// What zero-copy on the host's own queues risks, and the commands that give a router on `port` a queue of its own.
    pub fn stall_warning(&self, port: u16) -> String {
        let (name, last) = (&self.name, self.queues - 1);
        let steer = format!(
            "Give it a queue of its own with `ethtool -X {name} equal {last}`, `ethtool -K {name} ntuple on` and \
             `ethtool -N {name} flow-type udp4 dst-port {port} action {last}`, or use"
        );
        format!(
            "in zero-copy mode, a router that stalls stops all of this host's traffic on `{name}`. {} `--xdp-mode copy`",
            if last > 0 && self.shared.is_some() { &steer } else { "To be safe from that, use" }
        )
    }
}
