//! Datagrams in and out of one of a device's queues.

use std::os::fd::{AsFd, BorrowedFd};

use crate::socket::Socket;
use crate::{MAX_PAYLOAD, Path};

const BATCH: u32 = 64;

/// One queue, for one core. Its descriptor is readable while datagrams wait.
pub struct Queue {
    socket: Socket,
    device: u32,
    rejected: u64,
}

impl Queue {
    pub(crate) fn new(socket: Socket, device: u32) -> Self {
        Self { socket, device, rejected: 0 }
    }

    /// Whether the device reads and writes this process's memory itself.
    pub fn is_zero_copy(&self) -> bool {
        self.socket.is_zero_copy()
    }

    /// Shows one batch of datagrams to `take`, and says how many frames there were, good or bad.
    pub fn receive(&mut self, mut take: impl FnMut(&Path, &[u8])) -> usize {
        let frames = self.socket.receive(BATCH, |frame| match Path::read(frame, self.device) {
            Some((path, payload)) => take(&path, payload),
            None => self.rejected += 1,
        });
        frames as usize
    }

    /// The frames so far with a wrong length, checksum or source.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// The frames so far for which the kernel found no room. It takes a system call.
    pub fn dropped(&self) -> u64 {
        self.socket.dropped()
    }

    /// Queues a datagram back along a path that [`receive`](Self::receive) showed. False if no frame is
    /// free until a [`flush`](Self::flush).
    ///
    /// # Panics
    ///
    /// If the payload is longer than [`MAX_PAYLOAD`], or the path is the kernel's.
    pub fn send(&mut self, path: &Path, payload: &[u8]) -> bool {
        assert!(payload.len() <= MAX_PAYLOAD && !path.is_kernel());
        self.socket.send(|frame| path.write(payload, frame))
    }

    /// Sends what is queued. True if the device has not taken all of it, so that it should be called again.
    pub fn flush(&mut self) -> bool {
        self.socket.flush()
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
