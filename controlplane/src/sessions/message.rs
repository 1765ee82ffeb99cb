//! Which control frames a connection may send in which phase, and what they say.

use tamis_wire::codec::{Codec, DecodeError, Reader};
use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::lane::LinkLane;
use tamis_wire::message::link::{Greeting, LinkMessage};
use tamis_wire::message::{Code, Refusal, Reply, Request, WANTS_LANE};

use super::session::{Phase, Session};

/// A control frame that came in its place.
pub(crate) enum Message {
    Opening(Opening),
    Request(Request),
    Link(LinkMessage),
    PeerBye(Refusal),
}

/// A frame of a handshake.
pub(crate) enum Opening {
    ClientHello(ClientHello),
    PeerHello { greeting: Greeting, token: Option<String>, lane: Option<LinkLane> },
    PeerLane { lane: LinkLane, port: u16 },
    PeerWelcome(Greeting),
}

pub(crate) struct ClientHello {
    pub features: u64,
    pub name: String,
    pub token: Option<String>,
}

impl Message {
    /// An error ends the connection. One that is already closing is not listened to.
    pub fn decode(from: &Session, frame: Frame<'_>) -> Result<Option<Self>, Refusal> {
        let dialled = from.origin().is_dialled();
        let message = match (from.phase(), frame.header.kind()) {
            (Phase::Closing { .. }, _) => return Ok(None),
            (Phase::Client, Kind::REQUEST) => Self::Request(decode(frame)?),
            (Phase::Link, Kind::LINK) => Self::Link(decode(frame)?),
            (Phase::Greeting, Kind::REQUEST) if !dialled => match decode(frame)? {
                Request::Hello { features, name, token } => {
                    Self::Opening(Opening::ClientHello(ClientHello { features, name, token }))
                }
                _ => return Err(out_of_place()),
            },
            (Phase::Greeting, Kind::LINK) => Self::Opening(peer_opening(frame, dialled)?),
            (phase, Kind::REPLY) if dialled || phase == Phase::Link => match decode(frame)? {
                Reply::Bye { refusal } => Self::PeerBye(refusal),
                _ => return Err(out_of_place()),
            },
            _ => return Err(out_of_place()),
        };
        Ok(Some(message))
    }
}

fn peer_opening(frame: Frame<'_>, dialled: bool) -> Result<Opening, Refusal> {
    let mut body = Reader::new(frame.body);
    match body.get().map_err(malformed)? {
        LinkMessage::Hello { greeting, token } if !dialled => {
            let has_wish = greeting.features & WANTS_LANE != 0 && !body.is_empty();
            let lane = has_wish.then(|| body.get()).transpose().map_err(malformed)?;
            Ok(Opening::PeerHello { greeting, token, lane })
        }
        LinkMessage::Lane { lane, port } if dialled => Ok(Opening::PeerLane { lane, port }),
        LinkMessage::Welcome { greeting } if dialled => Ok(Opening::PeerWelcome(greeting)),
        _ => Err(out_of_place()),
    }
}

fn decode<T: Codec>(frame: Frame<'_>) -> Result<T, Refusal> {
    frame.decode().map_err(malformed)
}

fn malformed(error: DecodeError) -> Refusal {
    Refusal::new(Code::Protocol, format!("a malformed message: {error}"))
}

fn out_of_place() -> Refusal {
    Refusal::new(Code::Protocol, "a frame came out of place: a connection starts with one Hello")
}
