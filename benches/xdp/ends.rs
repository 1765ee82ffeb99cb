//! The far ends of the cable: ordinary clients, or one that bypasses its own kernel too.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tamis_client::{Client, Event, Gap, Message, Options, Params, Publication, Schema, Transport};
use tamis_kit::hosts::DEVICE;
use tamis_lane::{Batch, Datagram, Merger, Splitter, Terms};
use tamis_wire::frame::{self, Frame, Kind, PREAMBLE, TypeId};
use tamis_wire::message::lane::{LaneOffer, LaneWish};
use tamis_wire::message::{FEATURES, REPAIR, Reply, Request, RequestId, SubscriptionId};
use tamis_xdp::{Path, Program, Queue};

/// A publisher of one event, over and over, and a subscriber to it.
pub trait Ends {
    fn publish(&mut self, count: u64) -> anyhow::Result<()>;
    /// How many more have come, and how many were announced as lost.
    fn receive(&mut self) -> anyhow::Result<[u64; 2]>;
}

/// The client library: on UDP sockets, unless it is given its connections.
pub struct Ordinary<'a> {
    publisher: Client,
    subscriber: Client,
    publication: Publication,
    event: Event<'a>,
}

impl<'a> Ordinary<'a> {
    pub fn connect(address: &str, event: Event<'a>) -> anyhow::Result<Self> {
        let mut options = Options::default();
        options.transport = Transport::Udp;
        let connect = || Client::connect_with(address, &options);
        Self::of(connect()?, connect()?, event)
    }

    pub fn of(mut publisher: Client, mut subscriber: Client, event: Event<'a>) -> anyhow::Result<Self> {
        let publication = publisher.advertise(event.schema().clone())?;
        subscriber.subscribe(event.schema().name(), "", Params::new())?;
        Ok(Self { publisher, subscriber, publication, event })
    }
}

impl Ends for Ordinary<'_> {
    fn publish(&mut self, count: u64) -> anyhow::Result<()> {
        (0..count).try_for_each(|_| self.publisher.publish(&self.publication, self.event))?;
        Ok(self.publisher.flush()?)
    }

    fn receive(&mut self) -> anyhow::Result<[u64; 2]> {
        let (mut next, mut came, mut lost) = (self.subscriber.recv_timeout(Duration::from_secs(1))?, 0, 0);
        while let Some(message) = next {
            match message {
                Message::Event(delivery) if delivery.event().as_bytes() == self.event.as_bytes() => came += 1,
                // A veth device drops what passes its ring of 256 packets.
                Message::Gap(Gap { count: Some(count), .. }) => lost += count,
                _ => bail!("{message:?} came where an event was due"),
            }
            next = self.subscriber.recv_buffered()?;
        }
        Ok([came, lost])
    }
}

/// One session that gets its own events back, with its datagrams on AF_XDP.
pub struct Fast {
    session: TcpStream,
    /// It proves the lane, and sends until an answer has shown the path.
    socket: UdpSocket,
    path: Option<Path>,
    queue: Queue,
    _program: Program,
    splitter: Splitter,
    merger: Merger,
    frame: Vec<u8>,
    /// Frames that wait for the window, and frames that have come and are not yet counted.
    unsent: Vec<u8>,
    merged: Vec<u8>,
    answers_due: u32,
}

impl Fast {
    /// In datagrams: within a veth device's ring, so that none is lost.
    const WINDOW: u32 = 192;

    pub fn connect(address: &str, event: Event<'_>) -> anyhow::Result<Self> {
        let (mut session, socket) = (TcpStream::connect(address)?, UdpSocket::bind("0.0.0.0:0")?);
        session.set_nodelay(true)?;
        socket.connect(address)?;
        let terms = Self::ask_for_lane(&mut session)?;
        let program = Program::attach(DEVICE, socket.local_addr()?, tamis_xdp::XdpMode::Auto)?;
        let (splitter, merger, mut frame) = (Splitter::new(terms), Merger::new(terms), vec![]);
        frame::put_event(TypeId(0), event.as_bytes(), &mut frame);
        session.set_nonblocking(true)?;
        let (queue, unsent, merged) = (program.bind(0)?, vec![], vec![]);
        let mut fast = Self {
            session,
            socket,
            path: None,
            queue,
            _program: program,
            splitter,
            merger,
            frame,
            unsent,
            merged,
            answers_due: 2,
        };
        fast.open(terms, event.schema()).map(|()| fast)
    }

    fn ask_for_lane(session: &mut TcpStream) -> anyhow::Result<Terms> {
        let (mut bytes, request) = (PREAMBLE.to_vec(), RequestId(0));
        Request::Hello { features: FEATURES & !REPAIR, name: "fast".into(), token: None }
            .put_frame(&mut bytes);
        let wish = LaneWish::Udp { datagram_bytes: u16::MAX, window: Self::WINDOW };
        Request::OpenLane { request, wish }.put_frame(&mut bytes);
        session.write_all(&bytes)?;
        let (mut head, mut terms) = ([0; frame::HEADER_BYTES], None);
        session.read_exact(&mut head)?;
        loop {
            session.read_exact(&mut head)?;
            let header = frame::Header::peek(&head).context("no header")?;
            let mut body = vec![0; header.body_bytes()];
            session.read_exact(&mut body)?;
            match (Frame { header, body: &body }).decode()? {
                Reply::Lane { key, offer: LaneOffer::Udp { datagram_bytes, window, .. } } => {
                    terms =
                        Some(Terms { key, datagram_bytes, window: Some(window), resends: false, peer: None })
                }
                Reply::Welcome { .. } => {}
                last => return terms.with_context(|| format!("the router said {last:?}")),
            }
        }
    }

    fn open(&mut self, terms: Terms, schema: &Schema) -> anyhow::Result<()> {
        let (mut attempts, pause) = (0..1000, Duration::from_millis(5));
        while !self.merger.is_confirmed() {
            attempts.next().context("the lane did not open")?;
            self.socket.send(&Datagram::proof(terms.key))?;
            std::thread::sleep(pause);
            self.read_session()?;
        }
        let (request, type_name) = (RequestId(1), schema.name().to_owned());
        Request::Advertise { request, schema: schema.clone().into() }.put_frame(&mut self.unsent);
        let (id, filter, params) = (SubscriptionId(1), String::new(), Params::new());
        Request::Subscribe { request, id, type_name, filter, params }.put_frame(&mut self.unsent);
        while self.answers_due > 0 {
            attempts.next().context("the router did not answer")?;
            self.receive()?;
            std::thread::sleep(pause);
        }
        Ok(())
    }

    fn read_session(&mut self) -> anyhow::Result<()> {
        let mut buffer = [0; 4096];
        let bytes = match self.session.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            read => read?,
        };
        Ok(self.merger.stream(&buffer[..bytes], &mut |frames| self.merged.extend(frames))?)
    }

    fn send(&mut self) -> anyhow::Result<()> {
        let (Self { splitter, merger, unsent, queue, path, socket, session, .. }, mut stream) =
            (self, vec![]);
        let mut send = |batch: Batch<'_>| {
            let mut is_sent = |datagram: &&[u8]| match path {
                Some(path) => queue.send(path, datagram),
                None => socket.send(datagram).is_ok(),
            };
            batch.padded().take_while(&mut is_sent).count()
        };
        splitter.acknowledge(merger.peer_acknowledged());
        unsent.drain(..splitter.write(unsent, &mut stream, &mut send));
        splitter.flush(&mut stream, &mut send);
        queue.flush();
        merger.acknowledge(&mut stream);
        Ok(session.write_all(&stream)?)
    }
}

impl Ends for Fast {
    fn publish(&mut self, count: u64) -> anyhow::Result<()> {
        (0..count).for_each(|_| self.unsent.extend_from_slice(&self.frame));
        self.send()
    }

    fn receive(&mut self) -> anyhow::Result<[u64; 2]> {
        let mut outcome = Ok(());
        let frames = self.queue.receive(|path, mut bytes| {
            self.path = Some(*path);
            if let Some(datagram) = Datagram::split_off(&mut bytes).filter(|_| outcome.is_ok()) {
                outcome = self.merger.datagram(datagram, &mut |frames| self.merged.extend(frames)).map(drop);
            }
        });
        outcome?;
        if frames == 0 || !self.unsent.is_empty() {
            self.read_session()?;
        }
        self.send()?;
        let (mut rest, mut came) = (&self.merged[..], 0);
        while let Some(frame) = Frame::split_off(&mut rest) {
            if frame.header.kind() == Kind::REPLY {
                self.answers_due -= u32::from(matches!(frame.decode()?, Reply::Done { .. }));
            } else {
                ensure!(frame.body == &self.frame[frame::HEADER_BYTES..], "{frame:?} is not the event");
                came += 1;
            }
        }
        self.merged.drain(..self.merged.len() - rest.len());
        Ok([came, 0])
    }
}
