//! The protocol by hand, for what a client library would never send.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use tamis_wire::frame::{self, Frame, Kind, PREAMBLE, TypeId};
use tamis_wire::message::{Reply, Request, RequestId};

use crate::process::{PATIENCE, Router};
use crate::ticks::schema;

pub struct Raw {
    pub socket: TcpStream,
    pub received: Vec<u8>,
}

impl Raw {
    pub fn connect(router: &Router) -> Self {
        let socket = TcpStream::connect(&router.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, received: vec![] }
    }

    /// Has advertised the ticks, as type 0.
    pub fn publisher(router: &Router) -> Self {
        let mut raw = Self::connect(router);
        raw.socket.write_all(&opening()).unwrap();
        raw.read_until(|raw| raw.replies().iter().any(|reply| matches!(reply, Reply::Done { .. })));
        raw
    }

    /// A reset also leaves no port in `TIME_WAIT`, which other tests would miss.
    pub fn reset_on_close(&self) {
        rustix::net::sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO)).unwrap();
    }

    pub fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            let mut chunk = [0; 4096];
            let bytes = self.socket.read(&mut chunk).unwrap();
            assert!(bytes > 0, "{:?}", self.replies());
            self.received.extend(&chunk[..bytes]);
        }
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let mut rest = self.received.get(PREAMBLE.len()..).unwrap_or_default();
        std::iter::from_fn(move || Frame::split_off(&mut rest))
    }

    pub fn replies(&self) -> Vec<Reply> {
        self.frames()
            .filter(|frame| frame.header.kind() == Kind::REPLY)
            .map(|frame| frame.decode().unwrap())
            .collect()
    }

    /// Sends the last bytes, and returns every reply.
    pub fn finish(mut self, bytes: &[u8]) -> Vec<Reply> {
        self.socket.write_all(bytes).unwrap();
        self.socket.shutdown(Shutdown::Write).unwrap();
        self.socket.read_to_end(&mut self.received).unwrap();
        self.replies()
    }
}

pub fn hello() -> Vec<u8> {
    let mut bytes = PREAMBLE.to_vec();
    Request::Hello { features: 0, name: "raw".into(), token: None }.put_frame(&mut bytes);
    bytes
}

pub fn opening() -> Vec<u8> {
    let mut bytes = hello();
    Request::Advertise { request: RequestId(0), schema: schema().into() }.put_frame(&mut bytes);
    bytes
}

pub fn tick(n: u64) -> Vec<u8> {
    let mut builder = tamis_client::EventBuilder::new(schema());
    builder
        .put("source", 0)
        .unwrap()
        .put("n", n)
        .unwrap()
        .put("digit", n % 10)
        .unwrap()
        .put("padding", "")
        .unwrap();
    let mut bytes = vec![];
    frame::put_event(TypeId(0), builder.finish().unwrap().as_bytes(), &mut bytes);
    bytes
}
