//! Recorded bytes. A line has a name, `>` toward the router or `<` from it, hexadecimal, and a comment.

use tamis_wire::codec::Codec;
use tamis_wire::frame::{Frame, Kind, PREAMBLE};
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Reply, Request};

pub struct Line {
    pub name: String,
    pub to_router: bool,
    pub bytes: Vec<u8>,
}

pub fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

pub fn read(fixture: &str) -> Vec<Line> {
    let line = |line: &str| {
        let [name, way, hex] = line.split('#').next()?.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Line { name: name.to_owned(), to_router: way == ">", bytes: unhex(hex) })
    };
    let lines: Vec<_> = crate::text(fixture).lines().filter_map(line).collect();
    assert!(!lines.is_empty());
    lines
}

/// The preamble, if the stream has it, and each frame.
pub fn divide(stream: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = stream.strip_prefix(&PREAMBLE).unwrap_or(stream);
    let mut parts = Vec::from_iter(stream.starts_with(&PREAMBLE).then(|| PREAMBLE.to_vec()));
    while let Some(frame) = Frame::split_off(&mut rest) {
        parts.push([&frame.header.to_bytes(), frame.body].concat());
    }
    parts
}

pub fn is_link_message(part: &[u8]) -> bool {
    Frame::split_off(&mut &*part).is_some_and(|frame| frame.header.kind() == Kind::LINK)
}

/// A part without what a release may change: the features that it offers, and the words of a refusal.
pub fn essence(part: &[u8]) -> Vec<u8> {
    let Some(frame) = Frame::split_off(&mut &*part) else { return part.to_vec() };
    let mut out = vec![frame.header.kind().0];
    match frame.header.kind() {
        Kind::REQUEST => {
            let mut request = frame.decode().unwrap();
            if let Request::Hello { features, .. } = &mut request {
                *features = 0;
            }
            request.put(&mut out);
        }
        Kind::REPLY => {
            let mut reply = frame.decode().unwrap();
            if let Reply::Refused { refusal, .. } | Reply::Rejected { refusal, .. } = &mut reply {
                refusal.message.clear();
            }
            reply.put(&mut out);
        }
        Kind::LINK => {
            let mut message = frame.decode().unwrap();
            if let LinkMessage::Welcome { greeting } = &mut message {
                greeting.features = 0;
            }
            message.put(&mut out);
        }
        _ => return part.to_vec(),
    }
    out
}
