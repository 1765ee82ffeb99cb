//! Sockets on epoll, for where io_uring is forbidden.

use std::io::{self, IoSlice};
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, SocketFlags};
use slab::Slab;
use tamis_index::InterfaceId;

use super::{Completion, Io, Key};
use crate::Parcel;

const DATAGRAMS: u64 = u64::MAX - 2;
const WATCHED: u64 = u64::MAX;
const LISTENER: u64 = u64::MAX - 1;
const READY_SOCKETS: usize = 256;
const RECEIVES_PER_TURN: usize = 64;
const RECEIVE_BYTES: usize = 256 << 10;

struct Socket {
    fd: Arc<OwnedFd>,
    interface: InterfaceId,
    wants_bytes: bool,
    ended: bool,
    /// A parcel that waits for room.
    blocked: Option<Parcel>,
    /// A parcel whose completion is yet to be handed over.
    sent: Option<(Parcel, Option<usize>)>,
    watched: EventFlags,
}

pub struct Epoll {
    epoll: OwnedFd,
    listener: Option<OwnedFd>,
    datagrams: Option<UdpSocket>,
    sockets: Slab<Socket>,
    ready: Vec<epoll::Event>,
    /// The sockets that have a `sent`.
    senders: Vec<usize>,
    failures: Vec<(usize, Errno)>,
    buffer: Box<[u8]>,
}

impl Io for Epoll {
    fn new(listener: Option<OwnedFd>, datagrams: Option<OwnedFd>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        if let Some(socket) = &datagrams {
            epoll::add(&epoll, socket, EventData::new_u64(DATAGRAMS), EventFlags::IN)?;
        }
        listener.as_ref().map(|listener| rustix::io::ioctl_fionbio(listener, true)).transpose()?;
        Ok(Self {
            epoll,
            listener,
            datagrams: datagrams.map(Into::into),
            sockets: Slab::new(),
            ready: Vec::with_capacity(READY_SOCKETS),
            senders: vec![],
            failures: vec![],
            buffer: vec![0; RECEIVE_BYTES].into(),
        })
    }

    fn watch(&mut self, bell: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, bell, EventData::new_u64(WATCHED), EventFlags::IN | EventFlags::ET)?)
    }

    fn accept(&mut self) {
        let watch =
            |listener| epoll::add(&self.epoll, listener, EventData::new_u64(LISTENER), EventFlags::IN);
        if let Some(Err(error)) = self.listener.as_ref().map(watch) {
            tracing::error!(%error, "cannot watch the listening socket");
        }
    }

    fn attach(&mut self, interface: InterfaceId, fd: Arc<OwnedFd>) -> Key {
        let watched = EventFlags::empty();
        Key(self.sockets.insert(Socket {
            fd,
            interface,
            wants_bytes: false,
            ended: false,
            blocked: None,
            sent: None,
            watched,
        }))
    }

    fn detach(&mut self, Key(key): Key) {
        epoll::delete(&self.epoll, self.sockets.remove(key).fd).ok();
        self.failures.retain(|&(failed, _)| failed != key);
    }

    fn socket(&self, Key(key): Key) -> BorrowedFd<'_> {
        self.sockets[key].fd.as_fd()
    }

    fn set_receiving(&mut self, Key(key): Key, receiving: bool) {
        self.sockets[key].wants_bytes = receiving;
        self.review(key);
    }

    fn send(&mut self, Key(key): Key, parcel: Parcel) {
        let socket = &mut self.sockets[key];
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = match parcel.slices().enumerate().last() {
            Some((0, only)) => rustix::net::send(&socket.fd, only, flags),
            _ => {
                let mut slices = [IoSlice::new(&[]); Parcel::MAX_SLICES];
                let count =
                    slices.iter_mut().zip(parcel.slices()).map(|(to, from)| *to = IoSlice::new(from)).count();
                rustix::net::sendmsg(&socket.fd, &slices[..count], &mut SendAncillaryBuffer::default(), flags)
            }
        };
        if let Err(Errno::AGAIN | Errno::INTR) = sent {
            socket.blocked = Some(parcel);
        } else {
            socket.sent = Some((parcel, sent.ok()));
            self.senders.push(key);
        }
        self.review(key);
    }

    fn recall(&mut self, Key(key): Key) {
        let socket = &mut self.sockets[key];
        if let Some(parcel) = socket.blocked.take() {
            socket.sent = Some((parcel, Some(0)));
            self.senders.push(key);
            self.review(key);
        }
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let idle = self.senders.is_empty() && self.failures.is_empty();
        let timeout = if idle { timeout } else { Some(Duration::ZERO) };
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match epoll::wait(&self.epoll, spare_capacity(&mut self.ready), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Readiness may be that of a socket since detached, whose key is in use again. Acting on it
    /// does no harm: no call here blocks.
    fn complete(&mut self, mut each: impl FnMut(Completion<'_>)) -> bool {
        let any = !self.senders.is_empty() || !self.ready.is_empty();
        for key in self.senders.drain(..) {
            let Some(socket) = self.sockets.get_mut(key) else { continue };
            if let Some((parcel, bytes)) = socket.sent.take() {
                each(Completion::Sent(socket.interface, parcel, bytes));
            }
        }
        for (key, error) in self.failures.drain(..) {
            each(Completion::Ended(self.sockets[key].interface, Some(error.into())));
        }
        let mut ready = std::mem::take(&mut self.ready);
        for epoll::Event { flags, data } in ready.drain(..) {
            match data.u64() {
                WATCHED => {}
                DATAGRAMS => self.receive_datagrams(&mut each),
                LISTENER => self.accept_waiting(&mut each),
                key => self.serve(key as usize, flags, &mut each),
            }
        }
        self.ready = ready;
        any
    }
}

impl Epoll {
    fn accept_waiting(&mut self, each: &mut impl FnMut(Completion<'_>)) {
        let Some(listener) = &self.listener else { return };
        for _ in 0..READY_SOCKETS {
            match rustix::net::accept_with(listener, SocketFlags::CLOEXEC) {
                Ok(socket) => each(Completion::Accepted(Ok(socket))),
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(error) => {
                    epoll::delete(&self.epoll, listener).ok();
                    return each(Completion::Accepted(Err(error.into())));
                }
            }
        }
    }

    fn receive_datagrams(&mut self, each: &mut impl FnMut(Completion<'_>)) {
        for _ in 0..RECEIVES_PER_TURN {
            let Some(Ok((bytes, from))) =
                self.datagrams.as_ref().map(|socket| socket.recv_from(&mut self.buffer))
            else {
                return;
            };
            each(Completion::Datagrams(from, &self.buffer[..bytes]));
        }
    }

    fn serve(&mut self, key: usize, ready: EventFlags, each: &mut impl FnMut(Completion<'_>)) {
        let Some(socket) = self.sockets.get_mut(key) else { return };
        if socket.wants_bytes && !socket.ended && ready != EventFlags::OUT {
            match rustix::net::recv(&socket.fd, &mut self.buffer[..], RecvFlags::DONTWAIT) {
                Ok((bytes @ 1.., _)) => each(Completion::Received(socket.interface, &self.buffer[..bytes])),
                Err(Errno::AGAIN | Errno::INTR) => {}
                ended => {
                    socket.ended = true;
                    each(Completion::Ended(socket.interface, ended.err().map(Into::into)));
                }
            }
        }
        match socket.blocked.take_if(|_| ready != EventFlags::IN) {
            Some(parcel) => self.send(Key(key), parcel),
            None => self.review(key),
        }
    }

    /// A socket of which nothing is wanted leaves the set, where a hang-up would keep it ready.
    fn review(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        let mut wanted = EventFlags::empty();
        wanted.set(EventFlags::IN, socket.wants_bytes && !socket.ended);
        wanted.set(EventFlags::OUT, socket.blocked.is_some());
        let data = EventData::new_u64(key as u64);
        let changed = match std::mem::replace(&mut socket.watched, wanted) {
            watched if watched == wanted => Ok(()),
            watched if watched.is_empty() => epoll::add(&self.epoll, &socket.fd, data, wanted),
            _ if wanted.is_empty() => epoll::delete(&self.epoll, &socket.fd),
            _ => epoll::modify(&self.epoll, &socket.fd, data, wanted),
        };
        if let Err(error) = changed
            && !std::mem::replace(&mut socket.ended, true)
        {
            self.failures.push((key, error));
        }
    }
}
