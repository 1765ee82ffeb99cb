//! Zenoh 1.x over TCP, as a client of its router. A topic is a key expression, which each message spells out.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, anyhow, ensure};
use tamis_kit::brokers::{event_topic, payload, subscription_topic};
use tamis_load::drive::{Dialect, Notice, Role};
use tamis_load::{Kind, Subscription};
use tamis_wire::Event;

use crate::varint;

/// Runs the router in the wheel of the package `eclipse-zenoh`, at the address that it is given. Python only waits.
pub const ROUTER: &str = r#"
import json, signal, sys, zenoh
off = {"enabled": False}
config = {"mode": "router", "listen": {"endpoints": ["tcp/" + sys.argv[1]]}, "timestamping": off,
          "scouting": {"multicast": off, "gossip": off}, "transport": {"unicast": {"max_sessions": 11000}}}
session = zenoh.open(zenoh.Config.from_json5(json.dumps(config)))
print("ready", flush=True)
signal.pause()
"#;

/// The first byte of each message, with its flags.
const INIT: u8 = 0x01;
const OPEN: u8 = 0x42;
const OPENED: u8 = 0x62;
const KEEP_ALIVE: u8 = 0x04;
const RELIABLE_FRAME: u8 = 0x25;
const DECLARE: u8 = 0x1e;
const SUBSCRIBER: u8 = 0x62;
const PUSH: u8 = 0xfd;

const VERSION: u8 = 9;
/// A client, with an id of four bytes.
const CLIENT: u8 = 0x32;
const LEASE_SECONDS: usize = 3_600;
/// What the router agrees to, less a frame's head.
const BATCH_BYTES: usize = (48 << 10) - 16;
/// Between a push's key and its payload: the usual priority, never to be dropped, and a put.
const BLOCKING_PUT: [u8; 3] = [0x21, 0x0d, 0x01];
/// An interest in the tokens that there are now, and the answer that there are no more.
const QUESTION: &[u8] = b"\x39\x07\x78\x00\x05fence";
const ANSWER: &[u8] = b"\xbe\x07\x21\x08\x1a";

pub struct Zenoh {
    kind: Kind,
    /// A connection's frames need only have ascending numbers, so one count serves all.
    last_number: Cell<usize>,
}

impl Zenoh {
    pub fn new(kind: Kind) -> Self {
        Self { kind, last_number: Cell::new(0) }
    }

    fn next_number(&self) -> usize {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }

    fn frame(&self, message: &[u8], out: &mut Vec<u8>) {
        self.envelope(message.len(), out);
        out.extend(message);
    }
}

fn put_key(key: &str, out: &mut Vec<u8>) {
    out.extend([0, key.len() as u8]);
    out.extend(key.bytes());
}

/// Sends one batch, and reads one.
fn exchange(socket: &mut TcpStream, message: &[u8]) -> anyhow::Result<Vec<u8>> {
    socket.write_all(&[&(message.len() as u16).to_le_bytes(), message].concat())?;
    let mut length = [0; 2];
    socket.read_exact(&mut length)?;
    let mut answer = vec![0; u16::from_le_bytes(length).into()];
    socket.read_exact(&mut answer)?;
    Ok(answer)
}

/// What follows the router's id and its sizes, in its first answer.
fn cookie(answer: &[u8]) -> Option<&[u8]> {
    let id_bytes = 1 + usize::from(answer.get(2)? >> 4);
    varint::split_off_counted(&mut answer.get(3 + id_bytes + 3..)?)
}

/// Takes a message off `bytes`, if all of it is there. Its third byte tells a batch's length and head from the rest.
fn split_off(bytes: &mut &[u8]) -> Option<anyhow::Result<Notice>> {
    let notice = match <[u8; 3]>::try_from(bytes.split_off(..3)?).ok()? {
        [1, 0, KEEP_ALIVE] => Notice::Other,
        [_, _, RELIABLE_FRAME] => varint::split_off(bytes).map(|_| Notice::Other)?,
        [PUSH, 0, key_bytes] => {
            bytes.split_off(..usize::from(key_bytes) + BLOCKING_PUT.len())?;
            varint::split_off_counted(bytes).map(|_| Notice::Delivery)?
        }
        start if ANSWER.starts_with(&start) => bytes.split_off(..ANSWER.len() - 3).map(|_| Notice::Fence)?,
        other => return Some(Err(anyhow!("Zenoh sent {other:02x?}"))),
    };
    Some(Ok(notice))
}

impl Dialect for Zenoh {
    fn shake_hands(&self, socket: &mut TcpStream) -> anyhow::Result<()> {
        let id = 1 << 24 | self.next_number() as u32;
        let answer = exchange(socket, &[&[INIT, VERSION, CLIENT][..], &id.to_le_bytes()].concat())?;
        let (cookie, mut open) = (cookie(&answer).context("Zenoh's answer has no cookie")?, vec![OPEN]);
        [LEASE_SECONDS, self.next_number(), cookie.len()]
            .into_iter()
            .for_each(|it| varint::put(it, &mut open));
        open.extend(cookie);
        ensure!(exchange(socket, &open)?.first() == Some(&OPENED), "Zenoh did not open a session");
        Ok(())
    }

    fn envelope_bytes(&self) -> usize {
        BATCH_BYTES
    }

    fn envelope(&self, bytes: usize, out: &mut Vec<u8>) {
        let mut head = vec![RELIABLE_FRAME];
        varint::put(self.next_number(), &mut head);
        out.extend(((head.len() + bytes) as u16).to_le_bytes());
        out.extend(head);
    }

    fn greet(&self, _: Role, _: &mut Vec<u8>) {}

    fn subscribe(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        let mut message = vec![DECLARE, SUBSCRIBER];
        varint::put(1 + nth, &mut message);
        put_key(subscription_topic(subscription), &mut message);
        self.frame(&message, out);
    }

    fn replace(&self, _: usize, _: &Subscription, _: &mut Vec<u8>) {
        unreachable!(
            "the load sends the same replacements again and again, and Zenoh takes a frame's number once"
        );
    }

    fn fence(&self, _: Role, out: &mut Vec<u8>) -> bool {
        self.frame(QUESTION, out);
        true
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        out.push(PUSH);
        put_key(event_topic(self.kind, event), out);
        out.extend(BLOCKING_PUT);
        varint::put(payload(event).len(), out);
        out.extend(payload(event));
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        self.publication(event, out);
    }

    fn read(&mut self, bytes: &mut &[u8], _: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        let mut rest = *bytes;
        let notice = split_off(&mut rest).transpose()?;
        if notice.is_some() {
            *bytes = rest;
        }
        Ok(notice)
    }
}
