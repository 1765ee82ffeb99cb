//! NATS JetStream, driven over a raw socket with many acknowledgements in flight.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tamis_load::process::{Server, loopback_address_after};

/// A stream in files.
pub const STREAM: &str = r#"{"name":"S","subjects":["q"],"storage":"file"}"#;
/// What NATS's clients make for a key-value bucket in memory. A key's subject is `k.KEY`.
pub const BUCKET: &str = r#"{"name":"S","subjects":["k.>"],"storage":"memory","max_msgs_per_subject":1,"discard":"new","allow_rollup_hdrs":true,"deny_delete":true,"allow_direct":true}"#;

const PAYLOAD: [u8; 64] = [b'x'; 64];
const BATCH: u64 = 1_000;
const IN_FLIGHT: u64 = 8 * BATCH;

pub struct JetStream {
    socket: BufReader<TcpStream>,
    line: String,
    body: Vec<u8>,
    _server: Server,
}

impl JetStream {
    /// None if `nats-server` is not installed.
    pub fn start(folder: &Path, stream: &str) -> anyhow::Result<Option<Self>> {
        if Command::new("nats-server").arg("--version").output().is_err() {
            return Ok(None);
        }
        let mut command = Command::new("nats-server");
        command.args(["--addr", "127.0.0.1", "--port", "-1", "--jetstream", "--store_dir"]).arg(folder);
        let server = Server::start(command, |line| loopback_address_after("client connections", line))?;
        let socket = TcpStream::connect(&server.address)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket.set_nodelay(true)?;
        let socket = BufReader::with_capacity(1 << 20, socket);
        let mut this = Self { socket, line: String::new(), body: vec![], _server: server };
        this.send(b"CONNECT {\"verbose\":false,\"pedantic\":false}\r\nSUB r 1\r\nSUB d 2\r\n")?;
        this.request("STREAM.CREATE.S", stream)?;
        ensure!(!this.receive()?.starts_with(b"{\"error"), "the stream was refused");
        Ok(Some(this))
    }

    pub fn store(&mut self, events: u64, subject_of: impl Fn(u64) -> String) -> anyhow::Result<()> {
        let message =
            |nth| [b"PUB ", subject_of(nth).as_bytes(), b" r 64\r\n", &PAYLOAD[..], b"\r\n"].concat();
        let mut sent = 0;
        for acknowledged in 0..events {
            while sent < events && sent - acknowledged + BATCH <= IN_FLIGHT {
                let count = BATCH.min(events - sent);
                self.send(&Vec::from_iter((sent..sent + count).map(message)).concat())?;
                sent += count;
            }
            ensure!(self.receive()?.starts_with(b"{\"stream\""), "an event was not stored");
        }
        Ok(())
    }

    /// Through a consumer that pushes, and asks for no acknowledgements.
    pub fn replay(&mut self, events: u64) -> anyhow::Result<()> {
        let consumer = r#"{"stream_name":"S","config":{"deliver_subject":"d","deliver_policy":"all","ack_policy":"none"}}"#;
        self.request("CONSUMER.CREATE.S", consumer)?;
        let mut received = 0;
        while received < events {
            received += u64::from(self.receive()? == PAYLOAD);
        }
        Ok(())
    }

    fn request(&mut self, subject: &str, body: &str) -> anyhow::Result<()> {
        self.send(format!("PUB $JS.API.{subject} r {}\r\n{body}\r\n", body.len()).as_bytes())
    }

    fn send(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        Ok(self.socket.get_mut().write_all(bytes)?)
    }

    /// The next message's payload.
    fn receive(&mut self) -> anyhow::Result<&[u8]> {
        loop {
            self.line.clear();
            self.socket.read_line(&mut self.line)?;
            match self.line.split_whitespace().next() {
                Some("MSG") => break,
                Some("PING") => self.send(b"PONG\r\n")?,
                Some("INFO") => {}
                _ => bail!("NATS said {:?}", self.line),
            }
        }
        let length: usize =
            self.line.split_whitespace().next_back().context("a message has no length")?.parse()?;
        self.body.resize(length + 2, 0);
        self.socket.read_exact(&mut self.body)?;
        Ok(&self.body[..length])
    }
}
