//! One socket of the load, and the check of what arrives on it.
//!
//! The bytes that a subscriber must get are known beforehand, so checking content and order is one
//! `memcmp` for each read. Only where they differ does the dialect have to say what came.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};

use super::{Dialect, Notice};

/// Totals over all connections.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub delivered: u64,
    pub lost: u64,
    /// Fences that were sent and are not answered yet.
    pub open_fences: u64,
}

/// Frames of one length, end to end, that repeat for ever.
#[derive(Clone, Debug, Default)]
pub struct Lap {
    bytes: Rc<[u8]>,
    pub frame_bytes: usize,
}

impl Lap {
    pub fn new(events: impl ExactSizeIterator<Item = u32>, put: impl Fn(u32, &mut Vec<u8>)) -> Self {
        let (count, mut bytes) = (events.len(), vec![]);
        events.for_each(|nth| put(nth, &mut bytes));
        Self { frame_bytes: bytes.len().checked_div(count).unwrap_or(0), bytes: bytes.into() }
    }

    /// From the `position`th byte of the endless stream to the end of its lap.
    #[inline]
    pub fn rest(&self, position: u64) -> &[u8] {
        &self.bytes[position.checked_rem(self.bytes.len() as u64).unwrap_or(0) as usize..]
    }

    /// Takes off `bytes` the frames which equal those from the `nth` on, and counts them.
    #[inline]
    fn strip(&self, nth: u64, bytes: &mut &[u8]) -> u64 {
        let (due, size) = (self.rest(nth * self.frame_bytes as u64), self.frame_bytes.max(1));
        let mut count = due.len().min(bytes.len()) / size;
        if bytes[..count * size] != due[..count * size] {
            count = bytes.chunks(size).zip(due.chunks(size)).take_while(|(came, due)| came == due).count();
        }
        *bytes = &bytes[count * size..];
        count as u64
    }
}

#[derive(Debug)]
pub struct Connection {
    pub socket: TcpStream,
    pub output: Vec<u8>,
    written: usize,
    /// The start of a frame whose end has not come yet.
    partial: Vec<u8>,
    pub expected: Lap,
    /// How many of the expected events have come, or were announced as lost.
    pub accounted: u64,
}

impl Connection {
    pub fn open(address: &str, dialect: &dyn Dialect) -> anyhow::Result<Self> {
        let mut socket =
            TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        dialect.shake_hands(&mut socket)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            output: vec![],
            written: 0,
            partial: vec![],
            expected: Lap::default(),
            accounted: 0,
        })
    }

    /// Writes what the socket takes of `bytes`, and says how much that was.
    pub fn write(&self, bytes: &[u8]) -> anyhow::Result<usize> {
        Ok(if_ready((&self.socket).write(bytes))?.unwrap_or(0))
    }

    /// The same for `bytes` behind an `envelope`, which loses what was written of it.
    pub fn write_after(&self, envelope: &mut Vec<u8>, bytes: &[u8]) -> anyhow::Result<usize> {
        if envelope.is_empty() {
            return self.write(bytes);
        }
        let written =
            if_ready((&self.socket).write_vectored(&[envelope, bytes].map(IoSlice::new)))?.unwrap_or(0);
        Ok(written - envelope.drain(..written.min(envelope.len())).count())
    }

    /// Writes what the socket takes of the output, and says whether that was all.
    pub fn flush(&mut self) -> anyhow::Result<bool> {
        if !self.output.is_empty() {
            self.written += self.write(&self.output[self.written..])?;
        }
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Ok(self.output.is_empty())
    }

    /// Reads once, through `buffer`, and accounts for every whole frame.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        dialect: &mut dyn Dialect,
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let kept = self.partial.len();
        ensure!(kept < buffer.len(), "the server sent a frame of more than {kept} bytes");
        let Some(read) = if_ready(self.socket.read(&mut buffer[kept..]))? else { return Ok(()) };
        ensure!(read > 0, "the server closed a connection");
        buffer[..kept].copy_from_slice(&self.partial);
        let mut bytes = &buffer[..kept + read];
        while !bytes.is_empty() {
            let count = self.expected.strip(self.accounted, &mut bytes);
            self.accounted += count;
            tally.delivered += count;
            if count > 0 {
                continue;
            }
            match dialect.read(&mut bytes, &mut self.output)? {
                None => break,
                Some(Notice::Delivery) => {
                    bail!("a subscriber's event {} is not the one that was due", self.accounted + 1)
                }
                Some(Notice::Fence) => {
                    tally.open_fences = tally.open_fences.checked_sub(1).context("an answer came twice")?
                }
                Some(Notice::Deferred) => tally.open_fences += 1,
                Some(Notice::Lost(count)) => {
                    self.accounted += count;
                    tally.lost += count;
                }
                Some(Notice::Other) => {}
            }
        }
        bytes.clone_into(&mut self.partial);
        Ok(())
    }
}

/// The message keeps the cause as text: a bare broken pipe would pass for a closed standard output.
fn if_ready(result: io::Result<usize>) -> anyhow::Result<Option<usize>> {
    match result {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        Err(error) => bail!("a connection to the server broke: {error}"),
    }
}
