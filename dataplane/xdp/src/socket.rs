//! An AF_XDP socket with its frames.
//!
//! Half of the frames receive: the fill ring gives one to the kernel, and the receive ring gives it
//! back. The other half send: the transmit ring gives one away, and the completion ring back. This
//! side touches a frame only while it is in neither direction's hands.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;
use rustix::net::xdp::{
    self, SocketAddrXdp, SocketAddrXdpFlags, XdpOptionsFlags, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::XdpMode;
use crate::ring::{Consumer, ENTRIES, Producer};

const FRAME_BYTES: usize = 4096;
/// The kernel keeps the start of each frame as headroom.
pub(crate) const MAX_RECEIVED_BYTES: usize = FRAME_BYTES - 256;
/// A card may take its buffers' size only in whole KiB, as Intel's do.
pub(crate) const MAX_ZERO_COPY_BYTES: u32 = MAX_RECEIVED_BYTES as u32 / 1024 * 1024;

/// The kernel's `struct xdp_desc`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    address: u64,
    length: u32,
    options: u32,
}

pub(crate) struct Socket {
    fd: OwnedFd,
    fill: Producer<u64>,
    received: Consumer<Descriptor>,
    transmit: Producer<Descriptor>,
    completed: Consumer<u64>,
    frames: MmapRaw,
    /// The sending frames that are on this side.
    free: Vec<u64>,
}

impl Socket {
    pub fn bind(device: u32, queue: u32, mode: XdpMode) -> io::Result<Self> {
        let fd = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let frames = MmapRaw::from(MmapOptions::new().len(2 * ENTRIES as usize * FRAME_BYTES).map_anon()?);
        let region = XdpUmemReg {
            addr: frames.as_ptr() as u64,
            len: frames.len() as u64,
            chunk_size: FRAME_BYTES as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&fd, region)?;
        sockopt::set_xdp_umem_fill_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_rx_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_tx_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_umem_completion_ring_size(&fd, ENTRIES)?;
        let layouts = sockopt::xdp_mmap_offsets(&fd)?;
        let mut addresses = (0..frames.len() as u64).step_by(FRAME_BYTES);
        let mut socket = Self {
            fill: Producer::map(fd.as_fd(), xdp::XDP_UMEM_PGOFF_FILL_RING, layouts.fr)?,
            received: Consumer::map(fd.as_fd(), xdp::XDP_PGOFF_RX_RING, layouts.rx)?,
            transmit: Producer::map(fd.as_fd(), xdp::XDP_PGOFF_TX_RING, layouts.tx)?,
            completed: Consumer::map(fd.as_fd(), xdp::XDP_UMEM_PGOFF_COMPLETION_RING, layouts.cr)?,
            free: addresses.by_ref().take(ENTRIES as usize).collect(),
            frames,
            fd,
        };
        addresses.for_each(|address| _ = socket.fill.push(address));
        socket.fill.publish();
        // Unless told to copy, the kernel tries zero-copy first.
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_COPY, mode == XdpMode::Copy);
        flags.set(SocketAddrXdpFlags::XDP_ZEROCOPY, mode == XdpMode::ZeroCopy);
        net::bind(&socket.fd, &SocketAddrXdp::new(flags, device, queue))?;
        Ok(socket)
    }

    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.fd)
            .is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    pub fn dropped(&self) -> u64 {
        sockopt::xdp_statistics(&self.fd)
            .map_or(0, |counts| counts.rx_dropped + counts.rx_ring_full.unwrap_or(0))
    }

    /// Shows up to `limit` frames to `take`, and gives them back to the kernel.
    #[inline]
    pub fn receive(&mut self, limit: u32, mut take: impl FnMut(&[u8])) -> u32 {
        let count = self.received.drain(limit, |Descriptor { address, length, .. }| {
            let (start, length) = (address as usize, length as usize);
            assert!(start < self.frames.len() && start % FRAME_BYTES + length <= FRAME_BYTES);
            // SAFETY: the bytes lie in one frame of the mapping, which the kernel has handed over and will
            // not write until it is in the fill ring again. `take` cannot keep the slice.
            take(unsafe { std::slice::from_raw_parts(self.frames.as_ptr().add(start), length) });
            // The ring has an entry for every receiving frame.
            self.fill.push(address - address % FRAME_BYTES as u64);
        });
        if count > 0 {
            self.fill.publish();
        }
        // A driver that ran out of frames may ask only after the last of them has been given back.
        if self.fill.needs_wakeup() {
            net::recv(&self.fd, &mut [0_u8; 0], RecvFlags::DONTWAIT).ok();
        }
        count
    }

    /// Queues the frame that `write` makes and gives the length of. False if none is free.
    #[inline]
    pub fn send(&mut self, write: impl FnOnce(&mut [u8]) -> usize) -> bool {
        if self.free.is_empty() {
            self.reclaim();
        }
        let Some(address) = self.free.pop() else { return false };
        // SAFETY: a free frame is a whole one inside the mapping, and is in no ring. `write` cannot keep the slice.
        let frame = unsafe {
            std::slice::from_raw_parts_mut(self.frames.as_mut_ptr().add(address as usize), FRAME_BYTES)
        };
        // The ring has an entry for every sending frame.
        self.transmit.push(Descriptor { address, length: write(frame) as u32, options: 0 })
    }

    /// True if frames are still waiting, and another call may send them.
    pub fn flush(&mut self) -> bool {
        self.transmit.publish();
        let mut before = u32::MAX;
        // When it copies, the kernel sends only a few dozen frames for each call.
        while (1..before).contains(&self.transmit.waiting()) && self.transmit.needs_wakeup() {
            before = self.transmit.waiting();
            match net::send(&self.fd, &[], SendFlags::DONTWAIT) {
                Ok(_) | Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS | Errno::INTR) => self.reclaim(),
                // The device is down or gone, and trying again at once would only spin.
                Err(_) => return false,
            }
        }
        self.transmit.waiting() > 0
    }

    fn reclaim(&mut self) {
        self.completed.drain(ENTRIES, |address| self.free.push(address));
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
