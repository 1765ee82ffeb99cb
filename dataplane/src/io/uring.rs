//! Sockets on io_uring: multishot accept and receive into provided buffers, and one system call a
//! turn for all sends.
//!
//! # Contract
//!
//! What an operation points to (its descriptor, its parcel, its `msghdr`) lives in the socket's
//! slab entry, and the entry stays until every operation on it has had its last completion.

#![allow(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd, RecvMsgOut, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;
use tamis_index::InterfaceId;

use super::buffers::{self, Buffers};
use super::{Completion, Intake, Io, Key};
use crate::Parcel;

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 2048;

/// An operation, as its completions name it.
#[derive(Clone, Copy)]
enum Operation {
    Watch(usize),
    Datagrams,
    Accept,
    Cancel,
    Receive(usize),
    Send(usize),
}

impl Operation {
    fn to_bits(self) -> u64 {
        match self {
            Self::Watch(nth) => (nth as u64) << 3,
            Self::Datagrams => 5,
            Self::Accept => 1,
            Self::Cancel => 2,
            Self::Receive(key) => (key as u64) << 3 | 3,
            Self::Send(key) => (key as u64) << 3 | 4,
        }
    }

    fn from_bits(bits: u64) -> Self {
        match bits & 7 {
            0 => Self::Watch((bits >> 3) as usize),
            5 => Self::Datagrams,
            1 => Self::Accept,
            3 => Self::Receive((bits >> 3) as usize),
            4 => Self::Send((bits >> 3) as usize),
            _ => Self::Cancel,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receive {
    Idle,
    Armed,
    Cancelling,
    /// It has stopped, and waits for its turn in `stopped`.
    Stopped,
    Ended,
}

struct Socket {
    fd: Arc<OwnedFd>,
    /// None once it is detached.
    interface: Option<InterfaceId>,
    wants_bytes: bool,
    receive: Receive,
    /// When it last got bytes, in completions.
    last_receive: u64,
    parcel: Option<Parcel>,
    slices: Vec<libc::iovec>,
    /// Boxed, because the slab moves its entries as it grows.
    message: Box<libc::msghdr>,
}

struct DatagramSocket {
    fd: OwnedFd,
    buffers: Buffers,
    /// Says how much of each buffer is for the sender's address.
    layout: Box<libc::msghdr>,
}

pub struct Uring {
    /// Declared first, so that it is closed before what its operations use.
    ring: IoUring,
    buffers: Buffers,
    sockets: Slab<Socket>,
    watched: Vec<OwnedFd>,
    datagrams: Option<DatagramSocket>,
    listener: Option<OwnedFd>,
    /// Started and not yet in the submission queue.
    started: Vec<squeue::Entry>,
    completed: Vec<cqueue::Entry>,
    receives: u64,
    /// The sockets whose receive has stopped, each after its `last_receive`.
    stopped: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Io for Uring {
    fn new(listener: Option<OwnedFd>, datagrams: Option<OwnedFd>) -> io::Result<Self> {
        // A single issuer needs Linux 6.0, as multishot receive does; deferred task work needs 6.1.
        let mut builder = IoUring::builder();
        builder.setup_cqsize(COMPLETIONS).setup_submit_all().setup_single_issuer();
        builder.setup_coop_taskrun().setup_taskrun_flag();
        let ring = builder
            .clone()
            .setup_defer_taskrun()
            .build(SUBMISSIONS)
            .or_else(|_| builder.build(SUBMISSIONS))?;
        let open_datagrams = |fd| {
            let mut layout = empty_message();
            layout.msg_namelen = size_of::<libc::sockaddr_in6>() as u32;
            Buffers::register(&ring, buffers::DATAGRAMS).map(|buffers| DatagramSocket { fd, buffers, layout })
        };
        let mut uring = Self {
            buffers: Buffers::register(&ring, buffers::STREAMS)
                .or_else(|_| Buffers::register(&ring, buffers::STREAMS_IN_WHOLE_BUFFERS))?,
            datagrams: datagrams.map(open_datagrams).transpose()?,
            ring,
            sockets: Slab::new(),
            watched: vec![],
            listener,
            started: vec![],
            receives: 0,
            stopped: BinaryHeap::new(),
            completed: Vec::with_capacity(COMPLETIONS as usize),
        };
        uring.receive_datagrams();
        // A seccomp profile may forbid only this call.
        uring.submit_and_run()?;
        Ok(uring)
    }

    fn watch(&mut self, bell: BorrowedFd<'_>) -> io::Result<()> {
        self.watched.push(bell.try_clone_to_owned()?);
        self.poll(self.watched.len() - 1);
        Ok(())
    }

    fn accept(&mut self) {
        if let Some(listener) = &self.listener {
            let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).flags(libc::SOCK_CLOEXEC);
            self.start(accept.build(), Operation::Accept);
        }
    }

    fn attach(&mut self, interface: InterfaceId, fd: Arc<OwnedFd>) -> Key {
        let message = empty_message();
        let (interface, receive) = (Some(interface), Receive::Idle);
        Key(self.sockets.insert(Socket {
            fd,
            interface,
            wants_bytes: false,
            receive,
            last_receive: 0,
            parcel: None,
            slices: vec![],
            message,
        }))
    }

    fn detach(&mut self, Key(key): Key) {
        let socket = &mut self.sockets[key];
        (socket.interface, socket.wants_bytes) = (None, false);
        // This completes whatever is in flight, wherever it waits.
        rustix::net::shutdown(&socket.fd, rustix::net::Shutdown::Both).ok();
        self.review(key);
    }

    fn socket(&self, Key(key): Key) -> BorrowedFd<'_> {
        self.sockets[key].fd.as_fd()
    }

    fn set_receiving(&mut self, Key(key): Key, receiving: bool) {
        self.sockets[key].wants_bytes = receiving;
        self.review(key);
    }

    fn set_intake(&mut self, intake: Intake) {
        self.buffers.set_intake(intake);
    }

    fn send(&mut self, Key(key): Key, parcel: Parcel) {
        let socket = &mut self.sockets[key];
        assert!(socket.parcel.is_none(), "a socket has one parcel out at a time");
        let iovec =
            |slice: &[u8]| libc::iovec { iov_base: slice.as_ptr().cast_mut().cast(), iov_len: slice.len() };
        socket.slices.clear();
        socket.slices.extend(socket.parcel.insert(parcel).slices().map(iovec));
        let fd = Fd(socket.fd.as_raw_fd());
        let entry = if let [only] = socket.slices[..] {
            opcode::Send::new(fd, only.iov_base.cast(), only.iov_len as u32).flags(libc::MSG_NOSIGNAL).build()
        } else {
            (socket.message.msg_iov, socket.message.msg_iovlen) =
                (socket.slices.as_mut_ptr(), socket.slices.len() as _);
            opcode::SendMsg::new(fd, &raw const *socket.message).flags(libc::MSG_NOSIGNAL as u32).build()
        };
        self.start(entry, Operation::Send(key));
    }

    fn recall(&mut self, Key(key): Key) {
        self.start(opcode::AsyncCancel::new(Operation::Send(key).to_bits()).build(), Operation::Cancel);
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let all_queued = self.queue_started()? && self.stopped.is_empty();
        let submission = self.ring.submission();
        let kernel_has_work = !submission.is_empty() || submission.taskrun() || submission.cq_overflow();
        drop(submission);
        let entered = match timeout {
            Some(Duration::ZERO) if !kernel_has_work => return Ok(()),
            None if all_queued => self.ring.submit_and_wait(1),
            Some(timeout) if all_queued && !timeout.is_zero() => self
                .ring
                .submitter()
                .submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(timeout))),
            _ => self.submit_and_run(),
        };
        tolerate(entered).map(drop)
    }

    fn complete(&mut self, mut each: impl FnMut(Completion<'_>)) -> bool {
        let mut completed = std::mem::take(&mut self.completed);
        completed.extend(self.ring.completion());
        let any = !completed.is_empty();
        for entry in completed.drain(..) {
            match Operation::from_bits(entry.user_data()) {
                Operation::Receive(key) => self.received(key, &entry, &mut each),
                Operation::Send(key) => self.sent(key, &entry, &mut each),
                Operation::Accept => self.accepted(&entry, &mut each),
                Operation::Datagrams => self.received_datagrams(&entry, &mut each),
                Operation::Watch(nth) if !cqueue::more(entry.flags()) => self.poll(nth),
                Operation::Watch(_) | Operation::Cancel => {}
            }
        }
        self.completed = completed;
        self.rearm();
        any
    }
}

impl Uring {
    /// The first to be armed can take every buffer, so that is whoever has waited longest. To arm more than the
    /// buffers can serve would only have the rest stop again, in every turn.
    fn rearm(&mut self) {
        for _ in 0..self.buffers.receivers() {
            let Some(Reverse((_, key))) = self.stopped.pop() else { return };
            self.sockets[key].receive = Receive::Idle;
            self.review(key);
        }
    }

    fn start(&mut self, entry: squeue::Entry, operation: Operation) {
        self.started.push(entry.user_data(operation.to_bits()));
    }

    /// Returns false if the kernel wants completions collected before it takes more.
    fn queue_started(&mut self) -> io::Result<bool> {
        let mut queued = 0;
        while let Some(entry) = self.started.get(queued) {
            // SAFETY: By the module's contract, what the entry points to outlives its operation.
            if unsafe { self.ring.submission().push(entry) }.is_ok() {
                queued += 1;
            } else if tolerate(self.ring.submit())? == 0 {
                break;
            }
        }
        self.started.drain(..queued);
        Ok(self.started.is_empty())
    }

    /// Submits, and has the kernel run its deferred work, without waiting.
    fn submit_and_run(&mut self) -> io::Result<usize> {
        let count = self.ring.submission().len() as u32;
        // SAFETY: No argument is passed, and the queued entries were checked when they were pushed.
        unsafe {
            self.ring.submitter().enter::<libc::sigset_t>(
                count,
                0,
                io_uring::EnterFlags::GETEVENTS.bits(),
                None,
            )
        }
    }

    fn poll(&mut self, nth: usize) {
        let poll = opcode::PollAdd::new(Fd(self.watched[nth].as_raw_fd()), libc::POLLIN as u32).multi(true);
        self.start(poll.build(), Operation::Watch(nth));
    }

    fn receive_datagrams(&mut self) {
        if let Some(DatagramSocket { fd, layout, .. }) = &self.datagrams {
            let receive =
                opcode::RecvMsgMulti::new(Fd(fd.as_raw_fd()), &raw const **layout, buffers::DATAGRAMS.id);
            self.start(receive.build(), Operation::Datagrams);
        }
    }

    fn received_datagrams(&mut self, entry: &cqueue::Entry, each: &mut impl FnMut(Completion<'_>)) {
        let Some(DatagramSocket { buffers, layout, .. }) = &mut self.datagrams else { return };
        buffers.consume(entry, |bytes| {
            if let Ok(message) = RecvMsgOut::parse(bytes, layout)
                && let Some(from) = address(message.name_data())
            {
                each(Completion::Datagrams(from, message.payload_data()));
            }
        });
        if !cqueue::more(entry.flags()) {
            self.receive_datagrams();
        }
    }

    /// Brings a socket's operations in line with what is wanted of it.
    fn review(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        match (socket.receive, socket.wants_bytes) {
            (Receive::Idle, true) => {
                socket.receive = Receive::Armed;
                let receive = opcode::RecvMulti::new(Fd(socket.fd.as_raw_fd()), buffers::STREAMS.id);
                self.start(receive.build(), Operation::Receive(key));
            }
            (Receive::Armed, false) => {
                socket.receive = Receive::Cancelling;
                self.start(
                    opcode::AsyncCancel::new(Operation::Receive(key).to_bits()).build(),
                    Operation::Cancel,
                );
            }
            (Receive::Idle | Receive::Ended, _) if socket.interface.is_none() && socket.parcel.is_none() => {
                self.sockets.remove(key);
            }
            _ => {}
        }
    }

    fn received(&mut self, key: usize, entry: &cqueue::Entry, each: &mut impl FnMut(Completion<'_>)) {
        let socket = &mut self.sockets[key];
        self.buffers.consume(entry, |bytes| {
            if let Some(interface) = socket.interface.filter(|_| !bytes.is_empty()) {
                self.receives += 1;
                socket.last_receive = self.receives;
                each(Completion::Received(interface, bytes));
            }
        });
        if cqueue::more(entry.flags()) {
            return;
        }
        // A multishot also stops when the buffers or the completion queue run out.
        let result = entry.result();
        if result > 0 || [libc::ENOBUFS, libc::ECANCELED, libc::EINTR, libc::EAGAIN].contains(&-result) {
            socket.receive = Receive::Stopped;
            return self.stopped.push(Reverse((socket.last_receive, key)));
        }
        socket.receive = Receive::Ended;
        if let Some(interface) = socket.interface {
            each(Completion::Ended(interface, outcome(entry).err()));
        }
        self.review(key);
    }

    fn sent(&mut self, key: usize, entry: &cqueue::Entry, each: &mut impl FnMut(Completion<'_>)) {
        let socket = &mut self.sockets[key];
        if let (Some(parcel), Some(interface)) = (socket.parcel.take(), socket.interface) {
            each(Completion::Sent(interface, parcel, tolerate(outcome(entry)).ok()));
        }
        self.review(key);
    }

    fn accepted(&mut self, entry: &cqueue::Entry, each: &mut impl FnMut(Completion<'_>)) {
        // SAFETY: A successful accept's result is a new descriptor that nothing else owns.
        let socket = outcome(entry).map(|_| unsafe { OwnedFd::from_raw_fd(entry.result()) });
        if socket.is_ok() && !cqueue::more(entry.flags()) {
            self.accept();
        }
        each(Completion::Accepted(socket));
    }
}

impl Drop for Uring {
    /// Closing a ring only starts its cancellation, so end the operations first.
    fn drop(&mut self) {
        self.ring.submitter().register_sync_cancel(None, CancelBuilder::any()).ok();
    }
}

fn empty_message() -> Box<libc::msghdr> {
    // SAFETY: A `msghdr` is integers and raw pointers, for all of which zero is valid.
    Box::new(unsafe { std::mem::zeroed() })
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`, which differ in length.
fn address(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*name.get(2..)?.first_chunk()?);
    if name.len() == size_of::<libc::sockaddr_in>() {
        return Some((*name[4..].first_chunk::<4>()?, port).into());
    }
    let ip = Ipv6Addr::from(*name.get(8..)?.first_chunk::<16>()?);
    Some(SocketAddrV6::new(ip, port, 0, u32::from_ne_bytes(*name.last_chunk()?)).into())
}

fn outcome(entry: &cqueue::Entry) -> io::Result<usize> {
    usize::try_from(entry.result()).map_err(|_| io::Error::from_raw_os_error(-entry.result()))
}

/// Turns the errors that only mean "not now" into no progress.
fn tolerate(result: io::Result<usize>) -> io::Result<usize> {
    match result.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN | libc::ECANCELED)) => Ok(0),
        _ => result,
    }
}

#[test]
fn a_crowd_of_readable_sockets_is_armed_a_few_times_each_with_whole_buffers() {
    const SOCKETS: usize = 400;
    // Where io_uring is forbidden, the tests of that mode fail too.
    let mut uring = Uring::new(None, None).unwrap();
    uring.ring.submitter().unregister_buf_ring(buffers::STREAMS.id).unwrap();
    uring.buffers = Buffers::register(&uring.ring, buffers::STREAMS_IN_WHOLE_BUFFERS).unwrap();
    for nth in 0..SOCKETS {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        io::Write::write_all(&mut far, b"x").unwrap();
        let key = uring.attach(InterfaceId(nth as u32), Arc::new(near.into()));
        uring.set_receiving(key, true);
    }
    let (mut armed, mut ended) = (0, 0);
    while ended < SOCKETS {
        armed += uring.started.len();
        uring.wait(None).unwrap();
        uring.complete(|completion| ended += usize::from(matches!(completion, Completion::Ended(..))));
    }
    assert!(armed <= 4 * SOCKETS, "{armed}");
}
