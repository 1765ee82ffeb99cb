//! How a connection becomes a client or a link: its handshake, and what the other parts must then be told.

use rand::RngExt;
use rand::rngs::StdRng;
use tamis_dataplane::{Ending, InterfaceId};
use tamis_wire::message::Refusal;
use tamis_wire::message::link::{Adjacency, Greeting, LinkId, RouterId};

use crate::catalog::Party;
use crate::network::{Context, Link, Network};
use crate::sessions::{Handshakes, Lanes, Opening, Origin, Phase, Session, Sessions, Transport};

/// One connection, with the parts that its handshake reaches. Each error ends the connection.
pub(crate) struct Greetings<'a> {
    pub id: InterfaceId,
    pub random: &'a mut StdRng,
    pub sessions: &'a mut Sessions,
    pub handshakes: &'a Handshakes,
    pub lanes: &'a mut Lanes,
    pub network: &'a mut Network,
    pub context: Context<'a>,
}

impl Greetings<'_> {
    /// This router has made the call, and speaks first.
    pub fn handle_dialled(&mut self) -> Result<(), Refusal> {
        let session = &mut self.sessions[self.id];
        let peer = self.network.peers().get(session.origin().address());
        let wants_lane = peer.is_some_and(|peer| peer.transport() == Transport::Udp);
        let lane = wants_lane.then(|| self.lanes.handle_dialled(session, self.context.tuning)).transpose()?;
        let greeting = self.proposal();
        self.handshakes.handle_dialled(self.id, greeting, lane, self.context.outbox);
        Ok(())
    }

    pub fn handle_opening(&mut self, opening: Opening) -> Result<(), Refusal> {
        let (session, Context { tuning, outbox, .. }) = (&mut self.sessions[self.id], &mut self.context);
        match opening {
            Opening::ClientHello(hello) => {
                let name = &self.network.topology().own().name;
                self.handshakes.handle_client_hello(session, hello, name, tuning, outbox)?;
                self.context.catalog.handle_handshake(self.id, party(session));
            }
            Opening::PeerHello { greeting, token, lane: Some(wish) } => {
                self.handshakes.authenticate_peer(&greeting, token, self.network.topology().own().router)?;
                self.lanes.handle_peer_wish(session, wish, tuning, outbox)?;
            }
            Opening::PeerLane { lane, port } => {
                self.lanes.handle_peer_offer(session, lane, port, outbox)?;
                let greeting = self.proposal();
                self.handshakes.handle_dialled(self.id, greeting, None, self.context.outbox);
            }
            Opening::PeerHello { greeting, token, lane: None } => {
                let own = self.network.greeting(greeting.link);
                let adjacency = Adjacency { link: own.link, peer: greeting.router };
                self.handshakes.handle_peer_hello(session, &greeting, token, own, outbox)?;
                self.link_up(adjacency);
                self.extend_token(greeting.router);
            }
            Opening::PeerWelcome(greeting) => self.handle_welcome(&greeting)?,
        }
        Ok(())
    }

    fn proposal(&mut self) -> Greeting {
        self.network.greeting(LinkId { generation: 0, nonce: self.random.random() })
    }

    fn handle_welcome(&mut self, peer: &Greeting) -> Result<(), Refusal> {
        let calls = self.network.links().to(peer.router).map(|id| &self.sessions[id]);
        let shown =
            calls.filter(|call| !call.origin().is_dialled()).find_map(|call| call.identity().token.clone());
        let session = &mut self.sessions[self.id];
        let shown = self.network.peers_mut().handle_token(session.origin().address(), shown);
        self.handshakes.handle_peer_welcome(session, peer, shown)?;
        self.link_up(Adjacency { link: peer.link, peer: peer.router });
        Ok(())
    }

    fn link_up(&mut self, adjacency: Adjacency) {
        let session = &self.sessions[self.id];
        let (name, grant) = (session.identity().name.clone(), session.grant().clone());
        let (features, traffic) = (session.identity().features, session.traffic().clone());
        let link = Link::new(self.id, adjacency, name, features, grant, traffic);
        self.context.catalog.handle_handshake(self.id, party(session));
        let dialled = Some(session.origin()).filter(|origin| origin.is_dialled());
        self.network.handle_link_up(link, dialled.map(Origin::address), &mut self.context);
    }

    /// The token that a `peer` has shown in this call holds for the links that this router has dialled to it too.
    fn extend_token(&mut self, peer: RouterId) {
        let Context { now, outbox, .. } = &mut self.context;
        if self.handshakes.has_peer_token() {
            self.network.peers_mut().handle_called(*now);
        }
        let Some(token) = self.sessions[self.id].identity().token.clone() else { return };
        for id in Vec::from_iter(self.network.links().to(peer)) {
            let session = &mut self.sessions[id];
            if session.origin().is_dialled() {
                self.network.peers_mut().handle_token(session.origin().address(), Some(token.clone()));
                if let Err(refusal) = self.handshakes.handle_shown_token(session, token.clone()) {
                    self.sessions.handle_end(id, Ending::Refused(refusal), *now, outbox);
                }
            }
        }
    }
}

fn party(session: &Session) -> Party {
    let (grant, usage) = (session.grant().clone(), session.identity().usage.clone());
    Party {
        grant,
        usage,
        traffic: session.traffic().clone(),
        features: session.identity().features,
        is_link: session.phase() == Phase::Link,
    }
}
