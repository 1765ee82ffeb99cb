//! Which control frames a connection may send in which phase, and what they say.

use tamis_wire::codec::{Codec, DecodeError};
use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::{Greeting, LinkMessage};
use tamis_wire::message::{Code, Refusal, Reply, Request};

use super::session::{Phase, Session};

/// A control frame that came in its place.
pub(crate) enum Message {
    ClientHello(ClientHello),
    Request(Request),
    PeerHello { greeting: Greeting, token: Option<String> },
    PeerWelcome(Greeting),
    Link(LinkMessage),
    PeerBye(Refusal),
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
                    Self::ClientHello(ClientHello { features, name, token })
                }
                _ => return Err(out_of_place()),
            },
            (Phase::Greeting, Kind::LINK) => match decode(frame)? {
                LinkMessage::Hello { greeting, token } if !dialled => Self::PeerHello { greeting, token },
                LinkMessage::Welcome { greeting } if dialled => Self::PeerWelcome(greeting),
                _ => return Err(out_of_place()),
            },
            (phase, Kind::REPLY) if dialled || phase == Phase::Link => match decode(frame)? {
                Reply::Bye { refusal } => Self::PeerBye(refusal),
                _ => return Err(out_of_place()),
            },
            _ => return Err(out_of_place()),
        };
        Ok(Some(message))
    }
}

fn decode<T: Codec>(frame: Frame<'_>) -> Result<T, Refusal> {
    frame
        .decode()
        .map_err(|error: DecodeError| Refusal::new(Code::Protocol, format!("a malformed message: {error}")))
}

fn out_of_place() -> Refusal {
    Refusal::new(Code::Protocol, "a frame came out of place: a connection starts with one Hello")
}
