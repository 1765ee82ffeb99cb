//! Whether the cores can have io_uring here.

use std::io;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketType, socket};

use super::{Io, Uring};

/// The kernel gives a closed ring's locked memory back a moment later.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

/// Why they cannot.
#[derive(Debug, thiserror::Error)]
#[error("io_uring is not available: {0}. {hint}", hint = hint(.0))]
pub struct NoUring(io::Error);

fn hint(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::OutOfMemory => {
            "Each core locks 64 KiB of memory for it, so raise `ulimit -l` or LimitMEMLOCK="
        }
        _ => {
            "It needs Linux 6.0, and kernel.io_uring_disabled or a seccomp profile such as Docker's default forbids it"
        }
    }
}

/// Opens as many rings as there are cores, since newer kernels count them all against the user's locked memory.
pub fn probe_uring(cores: usize, has_datagrams: bool) -> Result<(), NoUring> {
    let datagrams =
        || has_datagrams.then(|| socket(AddressFamily::INET, SocketType::DGRAM, None)).transpose();
    let rings = (0..cores).map(|_| await_locked_memory(|| Uring::new(None, datagrams()?)));
    rings.collect::<io::Result<Vec<_>>>().map(drop).map_err(NoUring)
}

/// Tries again for a while, if `open` lacks memory that a probe or an earlier router may still hold.
pub fn await_locked_memory<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match open() {
            Err(error)
                if error.kind() == io::ErrorKind::OutOfMemory && began.elapsed() < RELEASE_PATIENCE =>
            {
                std::thread::sleep(RELEASE_PATIENCE / 20);
            }
            opened => return opened,
        }
    }
}
