//! Offering a client a lane for its events, and agreeing on one with a peer.

use std::net::SocketAddr;

use rand::RngExt;
use rand::rngs::StdRng;
use tamis_dataplane::{Command, InterfaceId, Placement};
use tamis_lane::{Terms, udp};
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish, LinkLane};
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::{Code, OnSlow, REPAIR, Refusal, Reply};

use super::session::{Session, Transport};
use crate::outbox::Outbox;
use crate::tuning::Tuning;

const MIN_DATAGRAM_BYTES: u16 = 256;
/// The datagrams that a lane is filling.
const LANE_BYTES: usize = 128 << 10;

/// Where a router takes lanes.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct LaneEndpoints {
    pub udp: Option<SocketAddr>,
    /// How many datagrams of the usual size fit the buffer of a core's socket there.
    pub udp_window: u32,
    /// The mode in which AF_XDP runs.
    pub xdp: Option<String>,
    pub shm: Option<String>,
}

pub(crate) struct Lanes {
    endpoints: LaneEndpoints,
    placement: Placement,
    /// Draws the keys' secrets.
    random: StdRng,
}

impl Lanes {
    pub fn new(placement: Placement, random: StdRng) -> Self {
        Self { endpoints: LaneEndpoints::default(), placement, random }
    }

    pub fn set_endpoints(&mut self, endpoints: LaneEndpoints) {
        self.endpoints = endpoints;
    }

    /// Grants as much of a client's wish as the tuning allows.
    pub fn handle_wish(
        &mut self,
        session: &mut Session,
        wish: LaneWish,
        tuning: &Tuning,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let id = session.id();
        let key = self.new_key(id);
        let (transport, terms, offer) = match wish {
            LaneWish::Udp { datagram_bytes, window } => {
                let address = self.endpoints.udp.ok_or_else(|| not_offered(Transport::Udp))?.to_string();
                let datagram_bytes = datagram_bytes.clamp(MIN_DATAGRAM_BYTES, tuning.datagram_bytes as u16);
                let window = udp::scaled_window(window.min(tuning.udp_window as u32), datagram_bytes);
                let resends = session.identity().features & REPAIR != 0;
                let terms = Terms { key, datagram_bytes, window: Some(window), resends, peer: None };
                (Transport::Udp, terms, LaneOffer::Udp { address, datagram_bytes, window })
            }
            LaneWish::Shm => {
                let path = self.endpoints.shm.clone().ok_or_else(|| not_offered(Transport::Shm))?;
                (Transport::Shm, tamis_lane::shm::terms(key), LaneOffer::Shm { path })
            }
        };
        session.handle_lane(transport, lane_bytes(terms))?;
        outbox.after().push(id, Command::OfferLane(terms));
        outbox.after().reply(id, &Reply::Lane { key, offer });
        Ok(())
    }

    /// The lane to ask of a peer that this router has dialled.
    pub fn handle_dialled(&mut self, session: &mut Session, tuning: &Tuning) -> Result<LinkLane, Refusal> {
        self.endpoints.udp.ok_or_else(|| {
            Refusal::new(Code::NotFound, "`transport=udp` needs `--udp` on this router too")
        })?;
        let wish = self.link_lane(session.id(), tuning.datagram_bytes as u16, tuning);
        session.handle_lane(Transport::Udp, lane_bytes(link_terms(wish, wish)))?;
        session.handle_lane_wish(wish);
        Ok(wish)
    }

    /// Grants as much of a calling peer's wish as this router takes.
    pub fn handle_peer_wish(
        &mut self,
        session: &mut Session,
        wish: LinkLane,
        tuning: &Tuning,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        if session.transport() != Transport::Tcp {
            return Err(Refusal::new(Code::Protocol, "the peer asked for a second lane"));
        }
        let port = self.endpoints.udp.ok_or_else(|| not_offered(Transport::Udp))?.port();
        let own = self.link_lane(session.id(), wish.datagram_bytes, tuning);
        let terms = link_terms(own, wish);
        session.handle_lane(Transport::Udp, lane_bytes(terms))?;
        outbox.after().push(session.id(), Command::OfferLane(terms));
        outbox.after().tell(session.id(), &LinkMessage::Lane { lane: own, port });
        Ok(())
    }

    /// Takes up the lane that a peer offers at this UDP port. Nothing more is sent until the peer has opened it.
    pub fn handle_peer_offer(
        &self,
        session: &mut Session,
        offer: LinkLane,
        port: u16,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let unasked = || Refusal::new(Code::Protocol, "the peer offered a lane that was not asked for");
        let wish = session.take_lane_wish().ok_or_else(unasked)?;
        outbox.before().push(session.id(), Command::DialLane(link_terms(wish, offer), port));
        Ok(())
    }

    /// This router's end of a link's lane, with datagrams of at most so many bytes.
    fn link_lane(&mut self, id: InterfaceId, datagram_bytes: u16, tuning: &Tuning) -> LinkLane {
        let datagram_bytes = datagram_bytes.clamp(MIN_DATAGRAM_BYTES, tuning.datagram_bytes as u16);
        let window = self.endpoints.udp_window.min(tuning.udp_window as u32);
        LinkLane { key: self.new_key(id), datagram_bytes, window: udp::scaled_window(window, datagram_bytes) }
    }

    fn new_key(&mut self, id: InterfaceId) -> LaneKey {
        LaneKey { core: self.placement.core(id) as u8, interface: id.0, secret: self.random.random() }
    }
}

/// Both ends work out the same sizes: the lesser of each, so that neither holds more than it has said.
fn link_terms(own: LinkLane, peer: LinkLane) -> Terms {
    Terms {
        key: own.key,
        datagram_bytes: peer.datagram_bytes.clamp(MIN_DATAGRAM_BYTES, own.datagram_bytes),
        window: Some(peer.window.clamp(1, own.window)),
        resends: true,
        peer: Some(peer.key),
    }
}

/// Refuses a client that would both publish and block on a lane. A lane's acknowledgements travel on
/// the connection, which is not read while its publisher is held back, so its queue would never drain.
pub(crate) fn check_lane(transport: Transport, publishes: bool, policy: &OnSlow) -> Result<(), Refusal> {
    if transport == Transport::Tcp || !publishes || *policy != OnSlow::Block {
        return Ok(());
    }
    let message = format!(
        "over {}, a connection with the `block` policy cannot publish, since it could hold itself back: \
         publish on a second connection",
        transport.name()
    );
    Err(Refusal::new(Code::Conflict, message))
}

/// The most that a lane holds: a window of datagrams that came early and one that it may resend, or its
/// client's two rings.
fn lane_bytes(terms: Terms) -> usize {
    let datagram_bytes = usize::from(terms.datagram_bytes) * (1 + usize::from(terms.resends));
    LANE_BYTES + terms.window.map_or(tamis_lane::shm::MEMORY_BYTES, |window| window as usize * datagram_bytes)
}

fn not_offered(transport: Transport) -> Refusal {
    let message =
        format!("the router does not offer that transport: it runs without `--{}`", transport.name());
    Refusal::new(Code::NotFound, message)
}
