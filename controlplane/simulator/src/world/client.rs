//! Clients, which speak the protocol and hide none of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tamis_controlplane::Origin;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{FEATURES, Loss, Reply, Request, RequestId};
use tamis_wire::{Event, Schema};

use super::World;
use super::fabric::{Owner, SocketId};
use super::pipe::{Path, Segment};
use super::router::Input;

/// A client's number. They count from 0, in the order of connecting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub usize);

/// The next thing in a client's stream.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Heard<'a> {
    Event(Event<'a>),
    Gap(&'a Schema, Loss),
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
    socket: SocketId,
    pub reading: bool,
    requests: u32,
    types: BTreeMap<TypeId, Arc<Schema>>,
    type_ids: BTreeMap<String, TypeId>,
}

impl Client {
    pub fn decode<'a>(&'a mut self, frame: Frame<'a>) -> Heard<'a> {
        const SOUND: &str = "a router sends sound frames, of types that it has described";
        let type_id = frame.header.type_id();
        match frame.header.kind() {
            Kind::EVENT => {
                Heard::Event(Event::parse(self.types.get(&type_id).expect(SOUND), frame.body).expect(SOUND))
            }
            Kind::GAP => Heard::Gap(self.types.get(&type_id).expect(SOUND), frame.decode().expect(SOUND)),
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

impl World {
    /// Connects a client to a running router.
    pub fn connect(&mut self, router: usize, path: Path) -> ClientId {
        let (id, socket) = (ClientId(self.clients.len()), self.fabric.connect([router; 2], path));
        self.fabric[socket].owner = Owner::Client(id);
        let (types, type_ids) = Default::default();
        self.clients.push(Client { socket, reading: true, requests: 0, types, type_ids });
        self.tell(router, Input::Connected(Origin::Accepted(format!("client {}", id.0)), socket.peer()));
        let mut hello = PREAMBLE.to_vec();
        Request::Hello { features: FEATURES, name: String::new(), token: None }.put_frame(&mut hello);
        self.send(id, hello);
        id
    }

    /// Sends a request under the client's next number, which it returns.
    pub fn ask(&mut self, client: ClientId, request: impl FnOnce(RequestId) -> Request) -> RequestId {
        self.clients[client.0].requests += 1;
        let (id, mut frame) = (RequestId(self.clients[client.0].requests), vec![]);
        request(id).put_frame(&mut frame);
        self.send(client, frame);
        id
    }

    /// Publishes an event of a type that the client has advertised.
    pub fn publish(&mut self, client: ClientId, event: Event<'_>) {
        let mut frame = vec![];
        put_event(self.clients[client.0].type_ids[event.schema().name()], event.as_bytes(), &mut frame);
        self.send(client, frame);
    }

    /// Has a client stop reading, or go on.
    pub fn set_reading(&mut self, client: ClientId, reading: bool) {
        self.clients[client.0].reading = reading;
        self.fabric.resume(self.clients[client.0].socket);
    }

    /// Closes a client's connection.
    pub fn hang_up(&mut self, client: ClientId) {
        let socket = self.clients[client.0].socket;
        self.fabric.close(socket);
        self.note_room(socket.peer());
    }

    fn send(&mut self, client: ClientId, bytes: Vec<u8>) {
        self.fabric.write(self.clients[client.0].socket, Segment::Bytes(bytes));
    }
}
