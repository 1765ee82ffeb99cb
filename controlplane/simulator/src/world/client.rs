//! Clients, which speak the protocol and hide none of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tamis_session::Tracker;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_frame};
use tamis_wire::message::history::{Mark, Since, Until};
use tamis_wire::message::{FEATURES, Loss, Reply, Request, RequestId};
use tamis_wire::{Event, Schema};

use super::fabric::{Fabric, Owner, SocketId};
use super::pipe::Segment;

const SOUND: &str = "a router sends sound frames, of types that it has described";

/// A client's number. They count from 0, in the order of connecting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub usize);

/// The next thing in a client's stream.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Heard<'a> {
    Event(Event<'a>),
    Gap(Option<&'a Schema>, Loss),
    Left(Event<'a>),
    Current,
    Reply(Reply),
    Closed,
}

/// Whoever watches a [`World`] run.
pub trait Observer {
    /// A client has read something.
    fn hear(&mut self, now: Duration, client: ClientId, heard: Heard<'_>);

    /// A router has read an event, from a publisher or from a link.
    fn overhear(&mut self, _now: Duration, _event: &[u8]) {}
}

pub struct Client {
    id: ClientId,
    socket: SocketId,
    is_reading: bool,
    requests: u32,
    types: BTreeMap<TypeId, Arc<Schema>>,
    type_ids: BTreeMap<String, TypeId>,
    /// Keeps its cursor, if it has asked for positions.
    tracker: Option<Tracker>,
}

impl Client {
    /// Takes its end of a new connection, and says Hello.
    pub fn start(id: ClientId, socket: SocketId, fabric: &mut Fabric) -> Self {
        let mut hello = PREAMBLE.to_vec();
        Request::Hello { features: FEATURES, name: String::new(), token: None }.put_frame(&mut hello);
        fabric.set_owner(socket, Owner::Client(id));
        fabric.write(socket, Segment::Bytes(hello));
        Self {
            id,
            socket,
            is_reading: true,
            requests: 0,
            types: BTreeMap::new(),
            type_ids: BTreeMap::new(),
            tracker: None,
        }
    }

    /// Goes on over another connection, from its cursor if it has one. Its requests' numbers go on too.
    pub fn restart(&mut self, socket: SocketId, fabric: &mut Fabric) {
        let cursor = self.tracker.as_ref().and_then(Tracker::cursor).cloned();
        *self = Self { requests: self.requests, ..Self::start(self.id, socket, fabric) };
        if let Some(cursor) = cursor {
            self.follow(Since::Cursor(cursor), fabric);
        }
    }

    pub fn follow(&mut self, since: Since, fabric: &mut Fabric) {
        self.tracker = Some(Tracker::new(&since, Until::Never));
        self.ask(|request| Request::Follow { request, since, until: Until::Never }, fabric);
    }

    pub fn has_cursor(&self) -> bool {
        self.tracker.as_ref().and_then(Tracker::cursor).is_some()
    }

    pub fn send_mark(&self, mark: &Mark, fabric: &mut Fabric) {
        let mut frame = vec![];
        mark.put_frame(&mut frame);
        fabric.write(self.socket, Segment::Bytes(frame));
    }

    pub fn socket(&self) -> SocketId {
        self.socket
    }

    pub fn ask(&mut self, request: impl FnOnce(RequestId) -> Request, fabric: &mut Fabric) -> RequestId {
        self.requests += 1;
        let (id, mut frame) = (RequestId(self.requests), vec![]);
        request(id).put_frame(&mut frame);
        fabric.write(self.socket, Segment::Bytes(frame));
        id
    }

    pub fn publish(&self, kind: Kind, event: Event<'_>, fabric: &mut Fabric) {
        let mut frame = vec![];
        put_frame(kind, self.type_ids[event.schema().name()], event.as_bytes(), &mut frame);
        fabric.write(self.socket, Segment::Bytes(frame));
    }

    pub fn set_reading(&mut self, reading: bool, fabric: &mut Fabric) {
        self.is_reading = reading;
        fabric.resume(self.socket);
    }

    /// Reads all that has arrived, unless it has stopped reading.
    pub fn read(&mut self, fabric: &mut Fabric, observer: &mut impl Observer) {
        let (now, id) = (fabric.now(), self.id);
        while self.is_reading
            && let Some(segment) = fabric.read(self.socket)
        {
            let Segment::Bytes(bytes) = segment else {
                fabric.close(self.socket);
                return observer.hear(now, id, Heard::Closed);
            };
            fabric.frames(self.socket, &bytes, |frame| {
                if self.track(frame) {
                    observer.hear(now, id, self.decode(frame));
                }
            });
        }
    }

    /// Returns whether a frame is for the observer. As in the client library, a source's repeat is not.
    fn track(&mut self, frame: Frame<'_>) -> bool {
        let Some(tracker) = &mut self.tracker else { return true };
        match frame.header.kind() {
            Kind::EVENT => return tracker.handle_event(),
            Kind::GAP => tracker.handle_gap(),
            Kind::MARK => _ = tracker.handle_mark(frame).expect(SOUND),
            _ => {
                if let Reply::Pass(pass) = frame.decode().expect(SOUND) {
                    tracker.handle_pass(pass);
                }
            }
        }
        frame.header.kind() != Kind::MARK
    }

    fn decode<'a>(&'a mut self, frame: Frame<'a>) -> Heard<'a> {
        let type_id = frame.header.type_id();
        match frame.header.kind() {
            Kind::EVENT => {
                Heard::Event(Event::parse(self.types.get(&type_id).expect(SOUND), frame.body).expect(SOUND))
            }
            Kind::LEFT => Heard::Left(Event::trusted(self.types.get(&type_id).expect(SOUND), frame.body)),
            Kind::MARK => {
                assert_eq!(frame.decode(), Ok(Mark::Current), "{SOUND}");
                Heard::Current
            }
            Kind::GAP => {
                let schema = (type_id != TypeId::ANY).then(|| &**self.types.get(&type_id).expect(SOUND));
                Heard::Gap(schema, frame.decode().expect(SOUND))
            }
            _ => {
                let reply = frame.decode().expect(SOUND);
                if let Reply::Type { id, schema } = &reply {
                    self.type_ids.insert(schema.name().to_owned(), *id);
                    self.types.insert(*id, schema.clone());
                }
                Heard::Reply(reply)
            }
        }
    }
}
