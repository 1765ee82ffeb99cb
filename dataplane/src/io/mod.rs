//! The seam between a core and the kernel. It has io_uring's shape: start operations, then collect
//! their completions. Epoll imitates that.

mod buffers;
mod epoll;
mod probe;
mod steering;
mod tcp;
mod uring;

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use serde::{Deserialize, Serialize};
use tamis_index::InterfaceId;

pub use self::epoll::Epoll;
pub use self::probe::{NoUring, await_locked_memory, probe_uring};
pub use self::steering::steer_by_byte;
pub use self::tcp::{probe_within, tcp_state};
pub use self::uring::Uring;
use crate::Parcel;
use crate::forward::Outlet;

/// How cores talk to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IoMode {
    /// io_uring where the kernel allows it, and otherwise epoll.
    #[default]
    Auto,
    /// io_uring, or an error.
    Uring,
    /// epoll.
    Epoll,
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for IoMode {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// An [`Io`]'s name for an attached socket.
#[derive(Clone, Copy, Debug)]
pub struct Key(usize);

pub enum Completion<'a> {
    /// A new connection. After an error, accepting stops until [`Io::accept`] is called again.
    Accepted(io::Result<OwnedFd>),
    /// Bytes, in a buffer that is reused as soon as the handler returns.
    Received(InterfaceId, &'a [u8]),
    /// One datagram, or several that the kernel has joined.
    Datagrams(SocketAddr, &'a [u8]),
    /// Nothing more will be received.
    Ended(InterfaceId, Option<io::Error>),
    /// Some of a parcel was sent, or sending failed for good.
    Sent(InterfaceId, Parcel, Option<usize>),
}

/// How much one turn receives at most.
#[derive(Clone, Copy)]
pub enum Intake {
    /// What stays in the cache.
    Cached,
    /// All that there are buffers for, so that each of many sends carries more.
    Full,
}

pub trait Io: Sized {
    /// Sets up on the calling thread.
    fn new(listener: Option<OwnedFd>, datagrams: Option<OwnedFd>) -> io::Result<Self>;

    /// From now on, each time that this becomes readable ends a [`wait`](Self::wait).
    fn watch(&mut self, bell: BorrowedFd<'_>) -> io::Result<()>;

    /// Starts accepting connections, if there is a listener.
    fn accept(&mut self);

    fn attach(&mut self, interface: InterfaceId, socket: Arc<OwnedFd>) -> Key;

    /// Closes a socket. No completion mentions it again.
    fn detach(&mut self, key: Key);

    fn socket(&self, key: Key) -> BorrowedFd<'_>;

    /// Starts or stops receiving. What is already on its way still arrives.
    fn set_receiving(&mut self, key: Key, receiving: bool);

    /// Says how much the next turns should receive. It is for a driver that receives all before any is handled.
    fn set_intake(&mut self, _: Intake) {}

    /// Starts sending. A socket has at most one parcel out.
    fn send(&mut self, key: Key, parcel: Parcel);

    /// Has the parcel that is out complete at once, with whatever has been sent of it.
    fn recall(&mut self, key: Key);

    /// Submits what was started, and waits for a completion at most this long.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Hands over what has completed. Returns whether there was anything.
    fn complete(&mut self, each: impl FnMut(Completion<'_>)) -> bool;
}

/// Sends at once, in either mode, for when no parcel is out. An error takes nothing, and the parcel
/// that follows meets it again.
pub fn outlet(socket: Arc<OwnedFd>) -> Outlet {
    Box::new(move |slices| {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        sendmsg(&socket, &slices.map(IoSlice::new), &mut SendAncillaryBuffer::default(), flags).unwrap_or(0)
    })
}
