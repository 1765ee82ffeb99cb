//! Datagrams through two rings in a memfd, which the client makes and passes to the router.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;

use memmap2::MmapOptions;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tamis_wire::message::lane::LaneKey;

use crate::ring::RING_BYTES;
pub use crate::ring::{Consumer, Corrupt, Producer};
use crate::{Batch, Datagram, HEADER_BYTES, Terms};

/// The largest datagram in a ring.
pub const DATAGRAM_BYTES: u16 = 32 << 10;
/// The size of the memfd: the ring to the router, and then the ring from it.
pub const MEMORY_BYTES: usize = 2 * RING_BYTES;
const TMPFS_MAGIC: u64 = 0x0102_1994;

/// The terms of every shared-memory lane.
pub fn terms(key: LaneKey) -> Terms {
    Terms { key, datagram_bytes: DATAGRAM_BYTES, window: None, resends: false, peer: None }
}

/// One side's ends of the two rings.
#[allow(missing_docs)]
pub struct Rings {
    pub producer: Producer,
    pub consumer: Consumer,
}

impl Rings {
    /// Makes the memory, and returns the client's ends with it.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let memory = rustix::fs::memfd_create("tamis-lane", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&memory, MEMORY_BYTES as u64)?;
        rustix::fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&memory, 0)?, memory))
    }

    /// The router's ends of a client's memory. Memory that could shrink, or run out of huge pages,
    /// is refused: touching it could kill the router with `SIGBUS`.
    pub fn adopt(memory: &OwnedFd) -> io::Result<Self> {
        let is_safe = rustix::fs::fcntl_get_seals(memory)?.contains(SealFlags::SHRINK)
            && rustix::fs::fstatfs(memory)?.f_type as u64 == TMPFS_MAGIC
            && rustix::fs::fstat(memory)?.st_size as u64 == MEMORY_BYTES as u64;
        if !is_safe {
            return Err(io::Error::other(format!(
                "it is not a memfd of {MEMORY_BYTES} bytes, sealed against shrinking"
            )));
        }
        Self::map(memory, 1)
    }

    fn map(memory: &OwnedFd, outgoing: usize) -> io::Result<Self> {
        let memory = Arc::new(MmapOptions::new().len(MEMORY_BYTES).populate().map_raw(memory)?);
        Ok(Self {
            producer: Producer::new(memory.clone(), outgoing),
            consumer: Consumer::new(memory, 1 - outgoing),
        })
    }

    /// Returns how many datagrams there was room for.
    pub fn send(&mut self, batch: Batch<'_>) -> usize {
        batch.unpadded().take_while(|datagram| self.producer.push(datagram)).count()
    }

    /// Whether the other side sleeps on a ring that this side has since used.
    pub fn wakes_peer(&self) -> bool {
        self.producer.wakes_consumer() | self.consumer.wakes_producer()
    }
}

/// Sends a lane's key and memory to the router's socket.
pub fn present(path: &Path, key: LaneKey, memory: &OwnedFd) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.connect(path)?;
    let (mut space, descriptors) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [memory.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(&socket, &[IoSlice::new(&Datagram::proof(key))], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Waits for the next message on the router's socket, which should be what [`present`] sends.
pub fn receive(socket: &UnixDatagram) -> io::Result<(LaneKey, Rings)> {
    let (mut space, mut proof) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0; HEADER_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut proof)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let memory = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let presented = Datagram::split_off(&mut &proof[..]).zip(memory);
    let (proof, memory) =
        presented.ok_or_else(|| io::Error::other("it is not a lane's key with a descriptor"))?;
    Ok((proof.key, Rings::adopt(&memory)?))
}
