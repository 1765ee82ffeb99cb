//! A WebSocket's bytes, cut anywhere. The router must get what a plain decoder finds in them, and the client whole frames.

#![no_main]

#[expect(dead_code, reason = "only the route needs its constant")]
#[path = "../../../controlplane/api/src/tunnel.rs"]
mod tunnel;

use std::io::Cursor;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

tamis_fuzz::target!(check, seeds);

/// The first byte is the most that one read gives.
fn check(input: &[u8]) {
    let Some((&piece_bytes, stream)) = input.split_first() else { return };
    let (mut forwarded, mut replies) = (vec![], vec![]);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (client, near) = tokio::io::duplex(1 + usize::from(piece_bytes));
        let ((mut from_tunnel, mut to_tunnel), (far, mut router)) =
            (tokio::io::split(client), UnixStream::pair().unwrap());
        let send = async {
            // The tunnel may end before it has read everything.
            to_tunnel.write_all(stream).await.ok();
            to_tunnel.shutdown().await.unwrap();
        };
        let route = async {
            router.read_to_end(&mut forwarded).await.unwrap();
            drop(router);
        };
        let listen = async { from_tunnel.read_to_end(&mut replies).await.unwrap() };
        tokio::join!(tunnel::run(near, far), send, route, listen);
    });
    assert_eq!(forwarded, payloads(stream));
    let mut rest = &replies[..];
    while !rest.is_empty() {
        let (header, length) = split_header(&mut rest).unwrap();
        assert!(matches!(header.opcode, OpCode::Control(Control::Pong | Control::Close)), "{header:?}");
        rest = &rest[length..];
    }
}

fn split_header(bytes: &mut &[u8]) -> Option<(FrameHeader, usize)> {
    let mut cursor = Cursor::new(*bytes);
    let (header, length) = FrameHeader::parse(&mut cursor).ok()??;
    *bytes = &bytes[cursor.position() as usize..];
    Some((header, length as usize))
}

/// The bytes of the binary messages, until a close or a frame that a client may not send.
fn payloads(mut stream: &[u8]) -> Vec<u8> {
    let mut all = vec![];
    while let Some((header, length)) = split_header(&mut stream)
        && let Some(mask) = header.mask.filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3))
    {
        let payload;
        (payload, stream) = stream.split_at(length.min(stream.len()));
        match header.opcode {
            OpCode::Data(Data::Binary | Data::Continue) => {
                all.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
            }
            OpCode::Control(Control::Ping | Control::Pong) if header.is_final && length <= 125 => {}
            _ => break,
        }
    }
    all
}

fn seeds() -> Vec<Vec<u8>> {
    let frames = [
        (OpCode::Data(Data::Binary), false, 5),
        (OpCode::Control(Control::Ping), true, 3),
        (OpCode::Data(Data::Continue), true, 200),
        (OpCode::Control(Control::Close), true, 2),
    ];
    let mut stream = vec![];
    for (opcode, is_final, length) in frames {
        let header = FrameHeader { opcode, is_final, mask: Some([1, 2, 3, 4]), ..FrameHeader::default() };
        header.format(length.into(), &mut stream).unwrap();
        stream.extend(0..length);
    }
    [0, 6, 255].map(|piece_bytes| [&[piece_bytes], &stream[..]].concat()).into()
}
