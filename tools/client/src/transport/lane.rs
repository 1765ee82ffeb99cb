//! The client's end of a lane: its events by datagram, and all else on the session's socket.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use tamis_lane::{Datagram, GRACE, Merger, Splitter, put_signal, udp};
use tamis_wire::message::lane::{LaneKey, LaneOffer, Signal};

use super::carrier::Carrier;
use super::or_nothing;
use super::socket::Socket;

/// No more is taken, or acknowledged, while this much waits to be read or to be sent.
const BACKLOG_BYTES: usize = 64 << 10;
const PROOF_INTERVAL: Duration = Duration::from_millis(100);
/// An idle lane shows its key so often, or a NAT would forget the way back.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A spinning reader looks at the socket once in so many reads, since that is a system call.
const READS_PER_LOOK: u8 = 64;

pub(super) struct Lane {
    key: LaneKey,
    carrier: Carrier,
    splitter: Splitter,
    merger: Merger,
    /// For the socket.
    staged: Vec<u8>,
    /// For the session, from `merged_from` on.
    merged: Vec<u8>,
    merged_from: usize,
    buffer: Box<[u8]>,
    /// The merger's progress when it was found stalled, and when that was.
    stalled: Option<(u32, Instant)>,
    proved: Instant,
    /// When it last read the socket for a caller that only writes.
    listened: Instant,
    reads: u8,
    /// Why the socket ended. What came before is read first.
    ended: Option<io::Error>,
    /// The one descriptor to wait on: an epoll set of the socket, the carrier and `timer`.
    waiter: OwnedFd,
    timer: OwnedFd,
}

impl Lane {
    pub fn open(
        socket: &mut Socket,
        mut carrier: Carrier,
        key: LaneKey,
        (offer, resends): (&LaneOffer, bool),
        timeout: Duration,
    ) -> io::Result<Self> {
        let terms = carrier.accept(key, offer, resends)?;
        let waiter = epoll::create(CreateFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&waiter, true)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for source in [socket.as_fd(), timer.as_fd()].into_iter().chain(carrier.socket()) {
            epoll::add(&waiter, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        let started = Instant::now();
        let mut lane = Self {
            key,
            carrier,
            splitter: Splitter::new(terms),
            merger: Merger::new(terms),
            staged: vec![],
            merged: vec![],
            merged_from: 0,
            buffer: vec![0; udp::RECEIVE_BYTES].into(),
            stalled: None,
            proved: started,
            listened: started,
            reads: 0,
            ended: None,
            waiter,
            timer,
        };
        while !lane.merger.is_confirmed() {
            if started.elapsed() >= timeout {
                return Err(io::Error::other(format!(
                    "it did not answer within {timeout:?}; is a firewall in the way?"
                )));
            }
            lane.carrier.prove(key);
            let pause = Timespec::try_from(PROOF_INTERVAL).ok();
            or_nothing(
                rustix::event::poll(&mut [PollFd::new(socket, PollFlags::IN)], pause.as_ref())
                    .map_err(Into::into),
            )?;
            lane.take_stream(socket)?;
            lane.ended.take().map_or(Ok(()), Err)?;
        }
        Ok(lane)
    }

    pub fn read(&mut self, socket: &mut Socket, into: &mut [u8], may_wait: bool) -> io::Result<usize> {
        if self.merged_from == self.merged.len() {
            self.merged.clear();
            self.merged_from = 0;
            self.reads = (self.reads + 1) % READS_PER_LOOK;
            self.take_datagrams(false)?;
            let looks =
                self.merger.needs_stream() || self.reads == 0 || self.carrier.socket().is_some() || may_wait;
            if self.merged.is_empty() && looks {
                self.listen(socket, may_wait)?;
            }
            // A failed send shows again as a failed read.
            self.signal(socket).ok();
        }
        let waiting = &self.merged[self.merged_from..];
        let bytes = waiting.len().min(into.len());
        into[..bytes].copy_from_slice(&waiting[..bytes]);
        self.merged_from += bytes;
        self.ended.take_if(|_| bytes == 0).map_or(Ok(bytes), Err)
    }

    pub fn write(&mut self, socket: &mut Socket, bytes: &[u8]) -> io::Result<usize> {
        let mut taken = self.split(bytes);
        if taken == 0 {
            self.listen_for_room(socket)?;
            taken = self.split(bytes);
        }
        self.signal(socket).map(|()| taken)
    }

    pub fn flush(&mut self, socket: &mut Socket) -> io::Result<bool> {
        self.listen_for_losses(socket)?;
        self.split(&[]);
        if !self.splitter.is_flushed() {
            self.listen_for_room(socket)?;
            self.split(&[]);
        }
        self.signal(socket)?;
        if self.staged.is_empty() && self.carrier.socket().is_some() {
            // The caller may never call again, and the last datagram may be lost. Corked, the mark
            // leaves with the next frame, or within 200 ms, and costs no packet now.
            self.splitter.mark(&mut self.staged);
            let corked = socket.write_corked(&self.staged)?;
            self.staged.drain(..corked);
            self.signal(socket)?;
        }
        Ok(self.splitter.is_flushed() && self.staged.is_empty() && socket.flush()?)
    }

    /// No bytes at all send the last datagrams.
    fn split(&mut self, bytes: &[u8]) -> usize {
        let Self { splitter, carrier, staged, .. } = self;
        splitter.answer(&mut self.merger, staged);
        if bytes.is_empty() {
            splitter.flush(staged, &mut |batch| carrier.send(batch));
        }
        if staged.len() < BACKLOG_BYTES {
            splitter.write(bytes, staged, &mut |batch| carrier.send(batch))
        } else {
            0
        }
    }

    /// The router may be waiting for a datagram, and a publisher may never read.
    fn listen_for_losses(&mut self, socket: &mut Socket) -> io::Result<()> {
        let has_room = self.merged.len() - self.merged_from < BACKLOG_BYTES;
        if self.carrier.socket().is_some() && has_room && self.listened.elapsed() >= GRACE {
            self.listened = Instant::now();
            self.take_stream(socket)?;
            // What else has come no longer makes the socket readable.
            if self.merged.len() > self.merged_from || self.merger.is_stalled() {
                self.set_timer(Duration::from_nanos(1))?;
            }
        }
        Ok(())
    }

    /// The window may be full of datagrams that were lost, so say how many there were.
    fn listen_for_room(&mut self, socket: &mut Socket) -> io::Result<()> {
        self.split(&[]);
        if self.carrier.socket().is_some() {
            self.splitter.mark(&mut self.staged);
        }
        self.signal(socket)?;
        self.listen(socket, true)?;
        if self.carrier.socket().is_some() && self.splitter.is_blocked() {
            self.set_timer(Duration::from_millis(1))?;
        }
        self.ended.take().map_or(Ok(()), Err)
    }

    /// Takes what has come by either way, and asks for datagrams that are overdue.
    fn listen(&mut self, socket: &mut Socket, may_wait: bool) -> io::Result<()> {
        self.take_stream(socket)?;
        let drained = self.take_datagrams(may_wait)?;
        let progress = (drained && self.merger.is_stalled()).then(|| self.merger.progress());
        let stalled = progress
            .map(|now| self.stalled.filter(|(then, _)| *then == now).unwrap_or((now, Instant::now())));
        self.stalled = stalled;
        let mut each = |bytes: &[u8]| self.merged.extend_from_slice(bytes);
        match &mut self.stalled {
            Some(_) if self.ended.is_some() => self.merger.give_up(&mut each).map_err(io::Error::other)?,
            Some((_, since)) if since.elapsed() >= GRACE => {
                *since = Instant::now();
                self.merger.mend(&mut self.staged, &mut each).map_err(io::Error::other)?;
            }
            _ => {}
        }
        if !may_wait || self.carrier.socket().is_none() {
            return Ok(());
        }
        if self.proved.elapsed() >= KEEP_ALIVE {
            self.proved = Instant::now();
            self.carrier.prove(self.key);
        }
        self.set_timer(if self.merger.is_stalled() { GRACE } else { KEEP_ALIVE })
    }

    fn take_stream(&mut self, socket: &mut Socket) -> io::Result<()> {
        // TLS may hold more than the socket shows, so read until there is nothing, or enough.
        for _ in 0..16 {
            let bytes = socket.read(&mut self.buffer).unwrap_or_else(|error| {
                self.ended = Some(error);
                0
            });
            if bytes == 0 {
                break;
            }
            let mut each = |bytes: &[u8]| self.merged.extend_from_slice(bytes);
            self.merger.stream(&self.buffer[..bytes], &mut each).map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Returns whether the carrier has no more. A socket is always emptied: its window bounds it,
    /// and what is left in it would keep a writer awake.
    fn take_datagrams(&mut self, may_wait: bool) -> io::Result<bool> {
        let is_socket = self.carrier.socket().is_some();
        while (is_socket && may_wait)
            || (self.merged.len() - self.merged_from < BACKLOG_BYTES && !self.merger.needs_stream())
        {
            let Some(mut bytes) = self.carrier.receive(&mut self.buffer, may_wait)? else { return Ok(true) };
            while let Some(datagram) =
                Datagram::split_off(&mut bytes).filter(|datagram| datagram.key == self.key)
            {
                let mut each = |bytes: &[u8]| self.merged.extend_from_slice(bytes);
                self.merger.datagram(datagram, &mut each).map_err(io::Error::other)?;
            }
        }
        Ok(false)
    }

    /// Sends acknowledgements and wake-ups, after whatever else waits for the socket.
    fn signal(&mut self, socket: &mut Socket) -> io::Result<()> {
        let was_waiting = !self.staged.is_empty();
        self.splitter.answer(&mut self.merger, &mut self.staged);
        if self.merged.len() - self.merged_from <= 4 * BACKLOG_BYTES {
            self.merger.acknowledge(&mut self.staged);
        }
        if self.carrier.wakes_peer() {
            put_signal(Signal::Wake, &mut self.staged);
        }
        if self.staged.is_empty() {
            return socket.flush().map(drop);
        }
        if !was_waiting && self.proved.elapsed() >= 10 * PROOF_INTERVAL {
            self.proved = Instant::now();
            self.carrier.prove(self.key);
        }
        while !self.staged.is_empty()
            && let written @ 1.. = socket.write(&self.staged)?
        {
            self.staged.drain(..written);
        }
        let room =
            if socket.flush()? && self.staged.is_empty() { EventFlags::empty() } else { EventFlags::OUT };
        Ok(epoll::modify(&self.waiter, socket, EventData::new_u64(0), EventFlags::IN | room)?)
    }

    /// It is no longer ready until then.
    fn set_timer(&self, after: Duration) -> io::Result<()> {
        let it_value = Timespec::try_from(after).unwrap_or_default();
        rustix::time::timerfd_settime(
            &self.timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: Timespec::default(), it_value },
        )?;
        Ok(())
    }
}

impl AsFd for Lane {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}
