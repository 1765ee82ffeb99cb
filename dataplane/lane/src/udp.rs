//! Datagrams over UDP, with segmentation and receive offload, and never fragmented.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use quinn_udp::{Transmit, UdpSocketState};
use rustix::net::sockopt;

use crate::Batch;

/// The most that one receive can give, when the kernel has joined datagrams.
pub const RECEIVE_BYTES: usize = 64 << 10;
/// What is asked of the kernel, which gives no more than `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 16 << 20;
/// The kernel charges a datagram up to a page, or twice its size.
const CHARGE_BYTES: usize = 4_096;

/// How many datagrams of this size fit where a [`window`](Socket::window) of the usual ones does.
pub fn scaled_window(window: u32, datagram_bytes: u16) -> u32 {
    (window as usize * CHARGE_BYTES / (2 * usize::from(datagram_bytes)).max(CHARGE_BYTES)).max(1) as u32
}

/// A non-blocking UDP socket.
pub struct Socket {
    /// To receive from.
    pub socket: UdpSocket,
    state: UdpSocketState,
}

impl Socket {
    /// Turns on the offloads, and forbids fragments.
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
        Ok(Self { state: UdpSocketState::new((&socket).into())?, socket })
    }

    /// How many datagrams of an Ethernet frame's size surely fit the receive buffer, which the kernel frees a
    /// quarter at a time.
    pub fn window(&self) -> io::Result<u32> {
        Ok((sockopt::socket_recv_buffer_size(&self.socket)? * 3 / 4 / CHARGE_BYTES).max(1) as u32)
    }

    /// Returns how many datagrams are gone. One that failed is lost, as on the wire, and is announced.
    pub fn send(&self, batch: Batch<'_>, from: Option<IpAddr>, to: SocketAddr) -> usize {
        let mut gone = 0;
        for contents in batch.bytes.chunks(batch.stride * self.state.max_gso_segments()) {
            let segment_size = Some(batch.stride).filter(|&stride| stride < contents.len());
            let transmit = Transmit { destination: to, ecn: None, contents, segment_size, src_ip: from };
            match self.state.try_send((&self.socket).into(), &transmit) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The device cannot segment. That is remembered, so the next try sends them singly.
                Err(_) if segment_size.is_some() && self.state.max_gso_segments() == 1 => break,
                _ => gone += contents.len().div_ceil(batch.stride),
            }
        }
        gone
    }
}
