//! Offering a client a lane for its events.

use std::net::SocketAddr;

use rand::RngExt;
use tamis_dataplane::{Command, InterfaceId};
use tamis_lane::Terms;
use tamis_wire::message::lane::{LaneKey, LaneOffer, LaneWish};
use tamis_wire::message::{Code, OnSlow, Refusal, Reply};

use super::Control;

const MIN_DATAGRAM_BYTES: u16 = 256;

/// Where a router takes lanes.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct LaneEndpoints {
    pub udp: Option<SocketAddr>,
    /// The mode in which AF_XDP runs.
    pub xdp: Option<String>,
    pub shm: Option<String>,
}

impl Control {
    /// Says where clients may open lanes.
    pub fn set_lane_endpoints(&mut self, endpoints: LaneEndpoints) {
        self.lanes = endpoints;
    }

    /// Refuses a client that would both publish and block on a lane. A lane's acknowledgements travel on
    /// the connection, which is not read while its publisher is held back, so its queue would never drain.
    pub(super) fn check_lane(
        &self,
        id: InterfaceId,
        publishes: bool,
        policy: &OnSlow,
    ) -> Result<(), Refusal> {
        let transport = self.interfaces[id].transport;
        if transport == "tcp" || !publishes || *policy != OnSlow::Block {
            return Ok(());
        }
        let message = format!(
            "over {transport}, a connection with the `block` policy cannot publish, since it could hold \
             itself back: publish on a second connection"
        );
        Err(Refusal::new(Code::Conflict, message))
    }

    /// A lane begins where both directions are silent, so that neither is cut inside a frame.
    pub(super) fn offer_lane(&mut self, to: InterfaceId, wish: LaneWish) -> Result<(), Refusal> {
        let (interface, tuning) = (&self.interfaces[to], &self.state.tuning);
        if interface.transport != "tcp"
            || !interface.described.is_empty()
            || interface.held_answers + self.state.catalog.held_count(to) > 0
        {
            return Err(Refusal::new(Code::Protocol, "a lane must be a connection's first request"));
        }
        let off = |flag| {
            Refusal::new(
                Code::NotFound,
                format!("the router does not offer that transport: it runs without `--{flag}`"),
            )
        };
        let key =
            LaneKey { core: self.interfaces.core(to) as u8, interface: to.0, secret: self.random.random() };
        let (transport, terms, offer) = match wish {
            LaneWish::Udp { datagram_bytes, window } => {
                let address = self.lanes.udp.ok_or_else(|| off("udp"))?.to_string();
                let datagram_bytes = datagram_bytes.clamp(MIN_DATAGRAM_BYTES, tuning.datagram_bytes as u16);
                let window = window.clamp(1, tuning.udp_window as u32);
                (
                    "udp",
                    Terms { key, datagram_bytes, window: Some(window) },
                    LaneOffer::Udp { address, datagram_bytes, window },
                )
            }
            LaneWish::Shm => (
                "shm",
                tamis_lane::shm::terms(key),
                LaneOffer::Shm { path: self.lanes.shm.clone().ok_or_else(|| off("shm"))? },
            ),
        };
        self.interfaces[to].transport = transport;
        self.state.outbox.after.push(to, Command::OfferLane(terms));
        self.state.outbox.after.reply(to, &Reply::Lane { key, offer });
        Ok(())
    }
}
