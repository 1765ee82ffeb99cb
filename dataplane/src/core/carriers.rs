//! What one core's lanes share: its UDP socket, and its queues of the AF_XDP device.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Type};
use tamis_lane::{Batch, Datagram, udp};
use tamis_xdp::{Path, Queue};

use super::connection::Turn;
use crate::mesh::Mesh;

/// Past this much for one core, stray datagrams are lost, as in a full socket.
const STRAY_BYTES: usize = 4 << 20;

/// The one address to which a lane's datagrams go, and from which they are taken.
pub struct Destination {
    pub path: Path,
    /// The address at which the session reached the router, for a socket that is bound to all.
    pub source: IpAddr,
}

pub struct Carriers {
    pub udp: Option<udp::Socket>,
    is_wildcard: bool,
    queues: Vec<Queue>,
    /// For each other core: datagrams, each after its path and its length.
    strays: Vec<Vec<u8>>,
    /// Where a record is copied to before anything in it is believed.
    pub ring_buffer: Vec<u8>,
}

impl Carriers {
    pub fn new(udp: Option<udp::Socket>, queues: Vec<Queue>, cores: usize) -> Self {
        let is_wildcard =
            udp.as_ref().is_some_and(|udp| udp.socket.local_addr().is_ok_and(|at| at.ip().is_unspecified()));
        let ring_buffer = vec![0; tamis_lane::shm::DATAGRAM_BYTES.into()];
        Self { udp, is_wildcard, queues, strays: vec![vec![]; cores], ring_buffer }
    }

    pub fn queues(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.queues.iter().map(AsFd::as_fd)
    }

    /// Sends at once, and not through io_uring: datagrams must leave in order, and ahead of their mark.
    pub fn send(&mut self, batch: Batch<'_>, to: &Destination) -> usize {
        match (self.queues.first_mut(), &self.udp) {
            (Some(queue), _) if !to.path.is_kernel() && batch.stride <= tamis_xdp::MAX_PAYLOAD => {
                let sent = batch.padded().take_while(|datagram| queue.send(&to.path, datagram)).count();
                queue.flush();
                sent
            }
            (_, udp) => udp
                .as_ref()
                .map_or(0, |udp| udp.send(batch, self.is_wildcard.then_some(to.source), to.path.remote())),
        }
    }
}

/// Reads the device's queues, and passes each datagram to the core that it names. This core's, from
/// any queue, go to `each`. Returns whether there may be more.
pub fn poll_queues(
    here: usize,
    mesh: &Mesh,
    turn: &mut Turn<'_>,
    mut each: impl FnMut(&Path, &[u8], &mut Turn<'_>),
) -> bool {
    let mut busy = mesh.strays.receive(here, |mut batch| {
        while let Some((path, rest)) = batch.split_at_checked(size_of::<Path>())
            && let Some((&length, rest)) = rest.split_first_chunk()
            && let Some((datagram, rest)) = rest.split_at_checked(u16::from_ne_bytes(length).into())
        {
            each(&bytemuck::pod_read_unaligned(path), datagram, turn);
            batch = rest;
        }
    });
    if turn.carriers.queues.is_empty() {
        return busy;
    }
    // Receiving sends nothing, so the queues are not missed.
    let mut queues = std::mem::take(&mut turn.carriers.queues);
    for queue in &mut queues {
        let frames = queue.receive(|path, datagram| {
            match datagram.get(Datagram::CORE_OFFSET).copied().map(usize::from) {
                Some(core) if core != here => {
                    if let Some(strays) =
                        turn.carriers.strays.get_mut(core).filter(|strays| strays.len() < STRAY_BYTES)
                    {
                        strays.extend_from_slice(bytemuck::bytes_of(path));
                        strays.extend_from_slice(&(datagram.len() as u16).to_ne_bytes());
                        strays.extend_from_slice(datagram);
                    }
                }
                _ => each(path, datagram, turn),
            }
        });
        busy |= frames > 0 || queue.flush();
    }
    turn.carriers.queues = queues;
    for (to, strays) in turn.carriers.strays.iter_mut().enumerate().filter(|(_, strays)| !strays.is_empty()) {
        busy |= !mesh.strays.try_send(here, to, strays);
        mesh.doorbells[to].ring();
    }
    busy
}

/// A socket for each core on one port. The kernel gives each datagram to the core that it names.
pub fn bind(mut address: SocketAddr, cores: usize) -> io::Result<Vec<udp::Socket>> {
    // Sharing a port would succeed beside another router, so first see that it is free.
    address = UdpSocket::bind(address)?.local_addr()?;
    let bind_one = |core| {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        socket.set_reuse_port(cores > 1)?;
        socket.bind(&address.into())?;
        if core == 1 {
            crate::io::steer_by_byte(&socket, Datagram::CORE_OFFSET)?;
        }
        udp::Socket::new(socket.into())
    };
    (0..cores).map(bind_one).collect()
}
