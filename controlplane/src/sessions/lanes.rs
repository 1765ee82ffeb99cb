//! Offering a client a lane for its events.

use std::net::SocketAddr;

use rand::RngExt;
use rand::rngs::StdRng;
use tamis_dataplane::{Command, Placement};
use tamis_lane::{Terms, udp};
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};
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
        let key =
            LaneKey { core: self.placement.core(id) as u8, interface: id.0, secret: self.random.random() };
        let (transport, terms, offer) = match wish {
            LaneWish::Udp { datagram_bytes, window } => {
                let address = self.endpoints.udp.ok_or_else(|| not_offered(Transport::Udp))?.to_string();
                let datagram_bytes = datagram_bytes.clamp(MIN_DATAGRAM_BYTES, tuning.datagram_bytes as u16);
                let window = udp::scaled_window(window.min(tuning.udp_window as u32), datagram_bytes);
                let resends = session.identity().features & REPAIR != 0;
                let terms = Terms { key, datagram_bytes, window: Some(window), resends };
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
