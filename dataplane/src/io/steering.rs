//! Has the kernel choose among the sockets that share a port.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use libc::{BPF_A, BPF_ABS, BPF_B, BPF_LD, BPF_RET, sock_filter, sock_fprog};

/// Each datagram goes to the socket whose place in the order of binding is its byte at `offset`.
pub fn steer_by_byte(socket: &impl AsRawFd, offset: usize) -> io::Result<()> {
    let step = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut steps = [step(BPF_LD | BPF_B | BPF_ABS, offset as u32), step(BPF_RET | BPF_A, 0)];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (level, name, size) =
        (libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, size_of_val(&program) as u32);
    // SAFETY: The option takes a `sock_fprog`. It and its steps outlive the call, which copies them.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const program).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
