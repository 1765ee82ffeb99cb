//! The limit: a server that copies bytes between sockets and parses nothing.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tamis_kit::brokers::payload;
use tamis_load::Subscription;
use tamis_load::drive::{Dialect, Notice, Role};
use tamis_wire::Event;

const BUFFER_BYTES: usize = 256 << 10;
/// How long a spinning relay goes without input before it sleeps, and leaves the core to the next turn.
const SPIN: Duration = Duration::from_millis(1);

/// Aligned, because the kernel's copy into a buffer that starts 16 bytes into a page, as `malloc`'s do, is
/// several times slower on some AMD processors.
#[repr(align(4096))]
struct Buffer([u8; BUFFER_BYTES]);

/// Copies what its first connection sends to each of the next `subscribers`, until that one closes.
pub fn serve(subscribers: usize, spin: bool) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::net::listen(&listener, i32::MAX)?;
    println!("listening on {}", listener.local_addr()?);
    let (mut source, _) = listener.accept()?;
    source.set_nonblocking(spin)?;
    let mut sinks: Vec<TcpStream> = listener.incoming().take(subscribers).collect::<Result<_, _>>()?;
    sinks.iter().try_for_each(|sink| sink.set_nodelay(true))?;
    let Buffer(buffer) = &mut Buffer([0; BUFFER_BYTES]);
    let mut last_input = Instant::now();
    loop {
        match source.read(buffer) {
            Ok(0) => return Ok(()),
            Ok(read) => {
                sinks.iter_mut().try_for_each(|sink| sink.write_all(&buffer[..read]))?;
                last_input = Instant::now();
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if last_input.elapsed() < SPIN => {}
            Err(_) => _ = poll(&mut [PollFd::new(&source, PollFlags::IN)], None)?,
        }
    }
}

/// The relay's protocol: payloads, with nothing around them.
pub struct Bare {
    pub payload_bytes: usize,
}

impl Dialect for Bare {
    fn greet(&self, _: Role, _: &mut Vec<u8>) {}

    fn subscribe(&self, _: usize, _: &Subscription, _: &mut Vec<u8>) {}

    fn replace(&self, _: usize, _: &Subscription, _: &mut Vec<u8>) {}

    fn fence(&self, _: Role, _: &mut Vec<u8>) -> bool {
        false
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        out.extend(payload(event));
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        out.extend(payload(event));
    }

    fn read(&mut self, bytes: &mut &[u8], _: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        Ok(bytes.split_off(..self.payload_bytes).map(|_| Notice::Delivery))
    }
}
