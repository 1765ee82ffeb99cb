//! The way to the router: a `socket`, and beside it perhaps a `lane` for the events.

mod carrier;
mod lane;
mod socket;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::PollFlags;
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};

use self::carrier::Carrier;
use self::lane::Lane;
use self::socket::Socket;
pub(crate) use self::socket::or_nothing;
use crate::{Error, Options, Transport};

/// One ordered stream in each direction, whatever carries it. No call blocks, once it is open.
pub(crate) struct Stream {
    socket: Socket,
    lane: Option<Box<Lane>>,
}

impl Stream {
    pub fn connect(address: &str, options: &Options) -> Result<Self, Error> {
        Ok(Self { socket: Socket::connect(address, options)?, lane: None })
    }

    /// Prepares what is to carry the events, unless that is the socket.
    pub fn prepare_lane(&self, transport: Transport) -> Result<Option<(Carrier, LaneWish)>, Error> {
        let prepared = match transport {
            Transport::Tcp => return Ok(None),
            Transport::Udp => Carrier::udp(self.socket.tcp()),
            Transport::Shm => Carrier::shm(),
        };
        prepared.map(Some).map_err(|cause| Error::Transport(format!("cannot prepare {transport}: {cause}")))
    }

    /// Takes up the router's offer. This blocks.
    pub fn open_lane(
        &mut self,
        carrier: Carrier,
        key: LaneKey,
        (offer, resends): (&LaneOffer, bool),
        options: &Options,
    ) -> Result<(), Error> {
        let lane = Lane::open(&mut self.socket, carrier, key, (offer, resends), options.timeout).map_err(
            |cause| {
                let (LaneOffer::Udp { address: place, .. } | LaneOffer::Shm { path: place }) = offer;
                Error::Transport(format!(
                    "cannot open {} to the router at {place}: {cause}",
                    options.transport
                ))
            },
        )?;
        self.lane = Some(Box::new(lane));
        Ok(())
    }

    /// How many bytes came, which is 0 if none are there yet. Without `may_wait`, the caller
    /// promises to read again before it waits.
    pub fn read(&mut self, into: &mut [u8], may_wait: bool) -> io::Result<usize> {
        match &mut self.lane {
            None => self.socket.read(into),
            Some(lane) => lane.read(&mut self.socket, into, may_wait),
        }
    }

    /// How many bytes were taken, which is 0 if there is no room yet.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.lane {
            None => self.socket.write(bytes),
            Some(lane) => lane.write(&mut self.socket, bytes),
        }
    }

    /// Whether everything written has left this process.
    pub fn flush(&mut self) -> io::Result<bool> {
        match &mut self.lane {
            None => self.socket.flush(),
            Some(lane) => lane.flush(&mut self.socket),
        }
    }

    /// Says that nothing more is sent. The router then takes it for a clean end, even if closing resets the
    /// connection because something is unread.
    pub fn finish(&self) {
        self.socket.tcp().shutdown(Shutdown::Write).ok();
    }

    /// What to poll the descriptor for, to learn of `wanted`. A lane's becomes readable for anything.
    pub fn readiness(&self, wanted: PollFlags) -> PollFlags {
        if self.lane.is_some() { PollFlags::IN } else { wanted }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lane.as_ref().map_or(self.socket.as_fd(), |lane| lane.as_fd())
    }
}
