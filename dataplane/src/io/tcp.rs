//! What the kernel knows of a TCP connection's other end.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use linux_raw_sys::net::tcp_info;
use socket2::{SockRef, TcpKeepalive};

/// From Linux 6.15 on.
const TCP_RTO_MAX_MS: libc::c_int = 44;
const KEEPALIVE_PROBES: u32 = 3;
const SECOND: Duration = Duration::from_secs(1);

/// How the other end takes what it is sent.
pub struct TcpState {
    pub bytes_acknowledged: u64,
    /// Whether everything has been sent and acknowledged.
    pub is_settled: bool,
    /// For how long its host has acknowledged nothing, if it has been asked twice since. A reader that
    /// only pauses does not show here, as its kernel answers window probes.
    pub unanswered_for: Option<Duration>,
}

/// Fails for a socket that is not TCP's.
pub fn tcp_state(socket: BorrowedFd<'_>) -> io::Result<TcpState> {
    // SAFETY: A `tcp_info` is integers, for all of which zero is valid.
    let mut info: tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of::<tcp_info>() as libc::socklen_t;
    // SAFETY: The kernel writes at most `size` bytes, which is what `info` has, and any bytes are valid there.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut size,
        )
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    let is_unanswered = info.tcpi_probes >= 2
        || (info.tcpi_retransmits >= 2 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv);
    Ok(TcpState {
        bytes_acknowledged: info.tcpi_bytes_acked,
        is_settled: info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0,
        unanswered_for: is_unanswered.then(|| Duration::from_millis(info.tcpi_last_ack_recv.into())),
    })
}

/// Has the kernel ask often enough to notice, within about `timeout`, a host that has vanished: by keepalives
/// while nothing is sent, and by window probes while the other end reads nothing.
pub fn probe_within(socket: BorrowedFd<'_>, timeout: Duration) -> io::Result<()> {
    let keepalive = TcpKeepalive::new()
        .with_time((timeout / 2).max(SECOND))
        .with_interval((timeout / 2 / KEEPALIVE_PROBES).max(SECOND))
        .with_retries(KEEPALIVE_PROBES);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    let longest_pause_ms = (timeout / 4).clamp(SECOND, 120 * SECOND).as_millis() as libc::c_int;
    let (value, size) = ((&raw const longest_pause_ms).cast(), size_of::<libc::c_int>() as libc::socklen_t);
    // An older kernel refuses this, and lets two minutes pass between window probes.
    // SAFETY: The option takes an `int`, which outlives the call.
    unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, value, size) };
    Ok(())
}
