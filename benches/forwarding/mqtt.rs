//! MQTT 3.1.1 at quality of service 0, which Mosquitto speaks.

use anyhow::bail;
use tamis_kit::brokers::{event_topic, payload, subscription_topic};
use tamis_load::drive::{Dialect, Notice, Role};
use tamis_load::{Kind, Subscription};
use tamis_wire::Event;

use crate::varint;

const CONNECT: u8 = 0x10;
const CONNECTED: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const SUBSCRIBE: u8 = 0x82;
const SUBSCRIBED: u8 = 0x90;
const UNSUBSCRIBE: u8 = 0xa2;
const UNSUBSCRIBED: u8 = 0xb0;
const PING: u8 = 0xc0;
const PONG: u8 = 0xd0;
/// Nothing here waits for the answer to one request, so all have the same id.
const PACKET_ID: &[u8] = &[0, 1];

pub struct Mqtt(pub Kind);

fn packet(kind: u8, parts: &[&[u8]], out: &mut Vec<u8>) {
    let body = parts.concat();
    out.push(kind);
    varint::put(body.len(), out);
    out.extend(body);
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

impl Dialect for Mqtt {
    /// A clean session with no keep-alive, whose id the server makes up.
    fn greet(&self, _: Role, out: &mut Vec<u8>) {
        packet(CONNECT, &[&string("MQTT"), &[4, 0b10, 0, 0], &string("")], out);
    }

    fn subscribe(&self, _: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        packet(SUBSCRIBE, &[PACKET_ID, &string(subscription_topic(subscription)), &[0]], out);
    }

    fn replace(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        packet(UNSUBSCRIBE, &[PACKET_ID, &string(subscription_topic(subscription))], out);
        self.subscribe(nth, subscription, out);
    }

    fn fence(&self, _: Role, out: &mut Vec<u8>) -> bool {
        packet(PING, &[], out);
        true
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        packet(PUBLISH, &[&string(event_topic(self.0, event)), payload(event)], out);
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        self.publication(event, out);
    }

    fn read(&mut self, bytes: &mut &[u8], _: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        let Some((&kind, mut rest)) = bytes.split_first() else { return Ok(None) };
        let Some(body) = varint::split_off_counted(&mut rest) else { return Ok(None) };
        *bytes = rest;
        Ok(Some(match (kind, body) {
            (PUBLISH, _) => Notice::Delivery,
            (PONG, _) => Notice::Fence,
            (CONNECTED | SUBSCRIBED, [.., 0]) | (UNSUBSCRIBED, _) => Notice::Other,
            _ => bail!("the server sent a packet of kind {kind:#x}: {body:?}"),
        }))
    }
}
