//! Carries bytes between a WebSocket and a connection to the router.
//!
//! Messages have no meaning here, so a frame is passed on piece by piece and never held whole. A socket's memory is
//! then fixed, whatever length a frame claims.

use std::io::{self, Cursor};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::timeout;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

/// The most that a socket moves each way in one turn. All sockets share the API's thread.
const TURN_BYTES: usize = 32 << 10;
/// What a tunnel holds: a turn's bytes to the client, and from it both masked and not.
pub const BUFFER_BYTES: usize = 3 * TURN_BYTES;
const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;
/// Once one direction has ended, the other has so long to.
const LINGER: Duration = Duration::from_secs(5);

/// Runs until either side has closed.
pub async fn run(client: impl AsyncRead + AsyncWrite + Unpin, mut router: UnixStream) {
    let (from_client, to_client) = tokio::io::split(client);
    let ((from_router, to_router), to_client) = (router.split(), Mutex::new(to_client));
    let up = pin!(Upward::new(from_client, to_router).run(&to_client));
    let down = pin!(downward(from_router, &to_client));
    // The router's last frame says why it ends, and the client's last events are still to be taken.
    match select(up, down).await {
        Either::Left((Ok(()), down)) => _ = timeout(LINGER, down).await,
        Either::Right((Ok(()), up)) => _ = timeout(LINGER, up).await,
        Either::Left((Err(_), _)) | Either::Right((Err(_), _)) => {}
    }
}

async fn downward(
    mut router: impl AsyncRead + Unpin,
    client: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    let mut buffer = vec![0; MAX_HEADER_BYTES + TURN_BYTES];
    while let Ok(bytes @ 1..) = router.read(&mut buffer[MAX_HEADER_BYTES..]).await {
        // The header goes right before the bytes, so that they leave in one write.
        let header = header(OpCode::Data(Data::Binary), bytes);
        let frame = &mut buffer[MAX_HEADER_BYTES - header.len()..MAX_HEADER_BYTES + bytes];
        frame[..header.len()].copy_from_slice(&header);
        send(client, frame).await?;
        yield_now().await;
    }
    send(client, &close_frame(CloseCode::Normal, "")).await?;
    client.lock().await.shutdown().await
}

struct Upward<R, W> {
    client: BufReader<R>,
    router: W,
    /// Unmasked, and not yet written.
    unsent: Vec<u8>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Upward<R, W> {
    fn new(client: R, router: W) -> Self {
        Self { client: BufReader::with_capacity(TURN_BYTES, client), router, unsent: vec![] }
    }

    /// It succeeds if the client closes in good order.
    async fn run(mut self, replies: &Mutex<impl AsyncWrite + Unpin>) -> io::Result<()> {
        let (code, cause) = loop {
            let Some((
                FrameHeader { opcode, mask: Some(mask), is_final, rsv1: false, rsv2: false, rsv3: false },
                length,
            )) = self.header().await?
            else {
                break (CloseCode::Protocol, "a client's frame is masked, and uses no extension");
            };
            match opcode {
                OpCode::Data(Data::Binary | Data::Continue) => self.forward(length, mask).await?,
                OpCode::Data(_) => break (CloseCode::Unsupported, "the protocol goes in binary messages"),
                OpCode::Control(_) if length > MAX_CONTROL_BYTES || !is_final => {
                    break (CloseCode::Protocol, "a control frame is whole, and has at most 125 bytes");
                }
                OpCode::Control(control) => {
                    let mut payload = vec![0; length as usize];
                    self.flush().await;
                    self.client.read_exact(&mut payload).await?;
                    unmask(&mut payload, mask);
                    match control {
                        Control::Close => return self.router.shutdown().await,
                        Control::Ping => send(replies, &frame(Control::Pong, &payload)).await?,
                        _ => {}
                    }
                }
            }
        };
        self.flush().await;
        send(replies, &close_frame(code, cause)).await?;
        Err(io::ErrorKind::InvalidData.into())
    }

    /// The next frame's header and length, unless it is malformed.
    async fn header(&mut self) -> io::Result<Option<(FrameHeader, u64)>> {
        let mut bytes = [0; MAX_HEADER_BYTES];
        for length in 1..=MAX_HEADER_BYTES {
            bytes[length - 1] = self.fill().await?[0];
            self.client.consume(1);
            match FrameHeader::parse(&mut Cursor::new(&bytes[..length])) {
                Ok(None) => {}
                parsed => return Ok(parsed.ok().flatten()),
            }
        }
        Ok(None)
    }

    async fn forward(&mut self, mut left: u64, mut mask: [u8; 4]) -> io::Result<()> {
        while left > 0 {
            let bytes = self.fill().await?.len().min(left.try_into().unwrap_or(usize::MAX));
            let start = self.unsent.len();
            self.unsent.extend_from_slice(&self.client.buffer()[..bytes]);
            self.client.consume(bytes);
            unmask(&mut self.unsent[start..], mask);
            mask.rotate_left(bytes % 4);
            left -= bytes as u64;
        }
        Ok(())
    }

    /// Some of the client's bytes. Before it reads more, it passes on what it has and lets the other sockets have a turn.
    async fn fill(&mut self) -> io::Result<&[u8]> {
        if self.client.buffer().is_empty() {
            self.flush().await;
            yield_now().await;
        }
        Some(self.client.fill_buf().await?)
            .filter(|it| !it.is_empty())
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// If the router has hung up, it has said why, and the client is still to read that.
    async fn flush(&mut self) {
        self.router.write_all(&self.unsent).await.ok();
        self.unsent.clear();
    }
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}

async fn send(client: &Mutex<impl AsyncWrite + Unpin>, frame: &[u8]) -> io::Result<()> {
    let mut client = client.lock().await;
    client.write_all(frame).await?;
    client.flush().await
}

fn header(opcode: OpCode, length: usize) -> Vec<u8> {
    let mut bytes = vec![];
    FrameHeader { opcode, ..FrameHeader::default() }
        .format(length as u64, &mut bytes)
        .expect("a vector takes any bytes");
    bytes
}

fn frame(control: Control, payload: &[u8]) -> Vec<u8> {
    [&header(OpCode::Control(control), payload.len()), payload].concat()
}

fn close_frame(code: CloseCode, cause: &str) -> Vec<u8> {
    frame(Control::Close, &[&u16::from(code).to_be_bytes(), cause.as_bytes()].concat())
}
