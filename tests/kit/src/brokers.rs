//! NATS's and Valkey's protocols. They match topics, not content: a `keyed` subscription's topic is
//! its symbol, and every `plain` one has the same short topic.

use anyhow::{Context, bail, ensure};
use std::path::Path;
use std::process::Command;
use tamis_load::drive::{Dialect, Notice, Role};
use tamis_load::process::unpin;
use tamis_load::{Kind, Subscription, Test};
use tamis_wire::{Event, Value};

const PLAIN_TOPIC: &str = "q";

/// An event's fields, without the two bytes that describe their layout.
pub fn payload(event: Event<'_>) -> &[u8] {
    &event.as_bytes()[2..]
}

pub fn event_topic(kind: Kind, event: Event<'_>) -> &str {
    match (kind, event.field("symbol")) {
        (Kind::Keyed, Some(Value::Str(symbol))) => symbol,
        _ => PLAIN_TOPIC,
    }
}

pub fn subscription_topic(subscription: &Subscription) -> &str {
    match &subscription.conditions[0].test {
        Test::AmongTexts(symbols) => &symbols[0],
        _ => PLAIN_TOPIC,
    }
}

/// Takes a line off `bytes`, if all of it is there.
fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    bytes.split_off(..=end).map(<[u8]>::trim_ascii_end)
}

/// The NATS client protocol. A subscription's id is its topic.
pub struct Nats(pub Kind);

impl Nats {
    fn message(head: &str, event: Event<'_>, out: &mut Vec<u8>) {
        out.extend(
            [format!("{head} {}\r\n", payload(event).len()).as_bytes(), payload(event), b"\r\n"].concat(),
        );
    }
}

impl Dialect for Nats {
    fn greet(&self, _: Role, out: &mut Vec<u8>) {
        out.extend(b"CONNECT {\"verbose\":false,\"pedantic\":false}\r\n");
    }

    fn subscribe(&self, _: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        out.extend(format!("SUB {0} {0}\r\n", subscription_topic(subscription)).bytes());
    }

    fn replace(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        out.extend(format!("UNSUB {}\r\n", subscription_topic(subscription)).bytes());
        self.subscribe(nth, subscription, out);
    }

    fn fence(&self, _: Role, out: &mut Vec<u8>) -> bool {
        out.extend(b"PING\r\n");
        true
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        Self::message(&format!("PUB {}", event_topic(self.0, event)), event, out);
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        Self::message(&format!("MSG {0} {0}", event_topic(self.0, event)), event, out);
    }

    fn read(&mut self, bytes: &mut &[u8], out: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        let mut rest = *bytes;
        let Some(line) = line(&mut rest) else { return Ok(None) };
        let mut words = str::from_utf8(line)?.split(' ');
        let notice = match words.next() {
            Some("MSG") => {
                let length: usize = words.next_back().context("a message has no length")?.parse()?;
                let Some(_) = rest.split_off(..length + 2) else { return Ok(None) };
                Notice::Delivery
            }
            Some("PONG") => Notice::Fence,
            Some("PING") => {
                out.extend(b"PONG\r\n");
                Notice::Other
            }
            Some("INFO") => Notice::Other,
            _ => bail!("NATS said {}", line.escape_ascii()),
        };
        *bytes = rest;
        Ok(Some(notice))
    }
}

/// RESP2, which Valkey and Redis speak. The publisher turns its replies off, to spare the server.
pub struct Resp(pub Kind);

impl Resp {
    fn array(words: &[&[u8]], out: &mut Vec<u8>) {
        out.extend(format!("*{}\r\n", words.len()).bytes());
        for word in words {
            out.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
    }

    /// Takes a value off `bytes`, if all of it is there, and gives its text or that of its first part.
    fn value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let line = line(bytes)?;
        let count = || str::from_utf8(line.get(1..)?).ok()?.parse::<usize>().ok();
        match line.first() {
            Some(b'$') => bytes.split_off(..count()? + 2).map(<[u8]>::trim_ascii_end),
            Some(b'*') => {
                let first = Self::value(bytes)?;
                (1..count()?).try_fold(first, |first, _| Self::value(bytes).and(Some(first)))
            }
            _ => Some(line),
        }
    }
}

impl Dialect for Resp {
    fn greet(&self, role: Role, out: &mut Vec<u8>) {
        if role == Role::Publisher {
            Self::array(&[b"CLIENT", b"REPLY", b"OFF"], out);
        }
    }

    fn subscribe(&self, _: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        Self::array(&[b"SUBSCRIBE", subscription_topic(subscription).as_bytes()], out);
    }

    fn replace(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        Self::array(&[b"UNSUBSCRIBE", subscription_topic(subscription).as_bytes()], out);
        self.subscribe(nth, subscription, out);
    }

    fn fence(&self, role: Role, out: &mut Vec<u8>) -> bool {
        if role == Role::Subscriber {
            Self::array(&[b"PING"], out);
        }
        role == Role::Subscriber
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        Self::array(&[b"PUBLISH", event_topic(self.0, event).as_bytes(), payload(event)], out);
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        Self::array(&[b"message", event_topic(self.0, event).as_bytes(), payload(event)], out);
    }

    fn read(&mut self, bytes: &mut &[u8], _: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        let mut rest = *bytes;
        let notice = match Self::value(&mut rest) {
            None => return Ok(None),
            Some(b"message") => Notice::Delivery,
            Some(b"pong") => Notice::Fence,
            Some(b"subscribe" | b"unsubscribe") => Notice::Other,
            Some(other) => bail!("the server said {}", other.escape_ascii()),
        };
        *bytes = rest;
        Ok(Some(notice))
    }
}

/// What `tamis bench throughput` gets from a router with the default tuning.
pub fn plain_rate(program: &Path) -> anyhow::Result<f64> {
    unpin()?;
    let arguments = ["bench", "throughput", "--workload", "plain", "--seconds", "1", "--json"];
    let output = Command::new(program).args(arguments).output()?;
    ensure!(output.status.success(), "{}", output.stderr.escape_ascii());
    let outcome: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    outcome["delivered"]
        .as_f64()
        .zip(outcome["seconds"].as_f64())
        .map(|(events, seconds)| events / seconds)
        .context("no rate")
}
