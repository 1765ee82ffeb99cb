//! Internal to Tamis. UDP datagrams straight from a network device's queues, with AF_XDP.
//!
//! In the order that a datagram meets them:
//!
//! - [`Device`]: what the card is like.
//! - `filter`: the BPF program that picks out this router's datagrams, and leaves the rest to the kernel.
//! - [`Program`]: that program on a device, through the system calls in `sys`.
//! - `socket`: one queue's frames, and the `ring`s through which they change hands with the kernel.
//! - [`Path`]: the headers of a frame, read so that they can be written the other way round.
//! - [`Queue`]: payloads in and out.
//!
//! `sys`, `ring` and `socket` hold the `unsafe` code.

#![doc(hidden)]

mod device;
mod filter;
mod path;
mod program;
mod queue;
#[allow(unsafe_code)]
mod ring;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod sys;

use std::io;
use std::net::IpAddr;

pub use device::Device;
pub use path::Path;
pub use program::{Program, missing_privileges};
pub use queue::Queue;

/// The most that [`Queue::send`] takes: what an MTU of 1,500 leaves under IPv6.
pub const MAX_PAYLOAD: usize = 1452;

/// Whether the card writes into the router's own memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum XdpMode {
    /// Where it can. If the host leaves some queues spare, then only on those.
    #[default]
    Auto,
    /// Never.
    Copy,
    /// On every queue, or else the router does not start.
    ZeroCopy,
}

impl std::str::FromStr for XdpMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "copy" => Ok(Self::Copy),
            "zero-copy" => Ok(Self::ZeroCopy),
            _ => Err("the modes are auto, copy and zero-copy"),
        }
    }
}

/// Why a device cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum XdpError {
    #[error("there is no network device named `{0}`; `ip link` lists them")]
    NoDevice(String),
    #[error("AF_XDP needs an Ethernet device, and `{0}` is not one")]
    NotEthernet(String),
    #[error(
        "`{0}` is a bond, on which AF_XDP would lose datagrams: use `--udp` alone, or a card outside the bond"
    )]
    Bond(String),
    #[error(
        "`{device}` has an MTU of {mtu}, and zero-copy mode takes at most {most}: lower it, or use `--xdp-mode copy`"
    )]
    Mtu { device: String, mtu: u32, most: u32 },
    #[error(
        "AF_XDP has no address to receive on: {0} must be, or stand for, one of this host's that is not loopback"
    )]
    NoAddress(IpAddr),
    #[error(
        "AF_XDP on `{device}` lacks {missing}: run as root, or grant that with setcap or AmbientCapabilities="
    )]
    Privileges { device: String, missing: String },
    #[error("AF_XDP on `{device}`: cannot {step}: {cause}{hint}")]
    System { device: String, step: &'static str, cause: io::Error, hint: &'static str },
}
