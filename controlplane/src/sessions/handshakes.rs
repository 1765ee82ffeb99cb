//! A connection's first exchange: who is calling, with which rights, and which features both sides know.

use std::sync::Arc;

use tamis_dataplane::memory::included;
use tamis_dataplane::{Command, InterfaceId, Role};
use tamis_wire::codec::Codec;
use tamis_wire::frame::{Kind, TypeId, put_frame};
use tamis_wire::message::lane::LinkLane;
use tamis_wire::message::link::{Greeting, LinkMessage, RouterId};
use tamis_wire::message::{Code, Refusal, Reply, WANTS_LANE};

use super::message::ClientHello;
use super::session::{Identity, Phase, Session};
use crate::access::{Access, Fingerprint, Grant, Secret, Shown};
use crate::outbox::Outbox;
use crate::tokens::Tokens;
use crate::tuning::Tuning;

/// How a router refuses its own call.
pub(super) const ITSELF: &str = "the address leads to this router itself";
const NAME_CHARS: usize = 128;
/// A link takes no events until the whole tree has agreed on it.
const NEW_LINK: Command = Command::Role(Role::Link { forwarding: false });

/// What becomes of a session whose token has changed.
pub(crate) enum Review {
    Widen(Arc<Grant>),
    End(Refusal),
}

pub(crate) struct Handshakes {
    /// Those that this router knows.
    features: u64,
    access: Access,
    tokens: Tokens,
    /// What this router shows to the peers that it dials.
    peer_token: Option<Secret>,
}

impl Handshakes {
    pub fn new(features: u64) -> Self {
        Self { features, access: Access::default(), tokens: Tokens::default(), peer_token: None }
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn has_peer_token(&self) -> bool {
        self.peer_token.is_some()
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    pub fn tokens_mut(&mut self) -> &mut Tokens {
        &mut self.tokens
    }

    pub fn set_access(&mut self, access: Access, peer_token: Option<Secret>) {
        self.tokens.handle_access(&access);
        (self.access, self.peer_token) = (access, peer_token);
    }

    pub fn set_peer_token(&mut self, token: Secret) {
        self.peer_token = Some(token);
    }

    /// What the tokens now in force mean for a session. None if they leave it as it is.
    pub fn review(&self, session: &Session) -> Option<Review> {
        let Identity { token, grant, .. } = session.identity();
        let is_named_peer = session.origin().is_dialled() && token.is_none();
        if is_named_peer || !matches!(session.phase(), Phase::Client | Phase::Link) {
            return None;
        }
        let end = |message| Some(Review::End(Refusal::new(Code::Denied, message)));
        match self.access.renew(token.as_ref()) {
            None => end("its token was revoked"),
            Some(now) if !now.includes(grant) => end("its token was narrowed"),
            Some(now) if grant.includes(now) => None,
            // The two ends of a link agree on its types as it starts, and it mends itself.
            Some(_) if session.phase() == Phase::Link => {
                end("the link is made again, with its token's new rights")
            }
            Some(now) => Some(Review::Widen(now.clone())),
        }
    }

    /// Greets a peer that this router has dialled, and perhaps asks it for a `lane`.
    pub fn handle_dialled(
        &self,
        id: InterfaceId,
        mut greeting: Greeting,
        lane: Option<LinkLane>,
        outbox: &mut Outbox,
    ) {
        let (token, mut frame) = (self.peer_token.clone().map(|secret| secret.0), vec![]);
        greeting.features |= lane.map_or(0, |_| WANTS_LANE);
        let mut body = vec![];
        LinkMessage::Hello { greeting, token }.put(&mut body);
        lane.iter().for_each(|lane| lane.put(&mut body));
        put_frame(Kind::LINK, TypeId(0), &body, &mut frame);
        outbox.before().push(id, NEW_LINK);
        outbox.before().push(id, Command::Send(frame));
    }

    /// `router` is this router's name.
    pub fn handle_client_hello(
        &self,
        session: &mut Session,
        ClientHello { features, name, token }: ClientHello,
        router: &str,
        tuning: &Tuning,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        session.handle_handshake(Phase::Client, self.authenticate(&name, features, token)?);
        let welcome = Reply::Welcome {
            features: session.identity().features,
            router: router.to_owned(),
            connection: session.connection(),
            max_event_bytes: tuning.event_bytes as u32,
            max_filter_bytes: tuning.filter_bytes as u32,
        };
        outbox.before().push(session.id(), Command::Role(Role::Client));
        outbox.before().reply(session.id(), &welcome);
        Ok(())
    }

    /// Who has called this router, whose id is `own`, if it may link.
    pub fn authenticate_peer(
        &self,
        peer: &Greeting,
        token: Option<String>,
        own: RouterId,
    ) -> Result<Identity, Refusal> {
        if peer.router == own {
            return Err(Refusal::new(Code::Conflict, ITSELF));
        }
        let identity = self.authenticate(&peer.name, peer.features, token)?;
        identity.grant.require(identity.grant.peer, "link as a router")?;
        Ok(identity)
    }

    /// Answers a peer's greeting with this router's `own`.
    pub fn handle_peer_hello(
        &self,
        session: &mut Session,
        peer: &Greeting,
        token: Option<String>,
        own: Greeting,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        session.handle_handshake(Phase::Link, self.authenticate_peer(peer, token, own.router)?);
        outbox.before().push(session.id(), NEW_LINK);
        outbox.before().tell(session.id(), &LinkMessage::Welcome { greeting: own });
        Ok(())
    }

    /// A peer that the operator has named has every right, unless it has `shown` a token in a call of its own.
    pub fn handle_peer_welcome(
        &self,
        session: &mut Session,
        peer: &Greeting,
        shown: Option<Shown>,
    ) -> Result<(), Refusal> {
        if session.take_lane_wish().is_some() {
            let message = "the peer is of a release whose links have no lanes: upgrade it, or leave out `transport=udp`";
            return Err(Refusal::new(Code::NotFound, message));
        }
        let grant = if shown.is_some() {
            self.access.renew(shown.as_ref()).cloned()
        } else {
            Some(Grant::everything().into())
        };
        let grant = grant.filter(|grant| grant.peer).ok_or_else(|| {
            let message = "the token that the peer has shown is revoked: give it another, or remove the peer \
                           and add it again to link without one";
            Refusal::new(Code::Denied, message)
        })?;
        session.handle_handshake(Phase::Link, self.identity(&peer.name, peer.features, shown, grant));
        Ok(())
    }

    /// The peer at the far end of a link that this router `dialled` has shown a token on another. An error
    /// ends the link, which has had more rights than that.
    pub fn handle_shown_token(&self, dialled: &mut Session, token: Shown) -> Result<(), Refusal> {
        let grant = self.access.grant(Some(token.secret))?;
        if dialled.identity().token.as_ref().is_some_and(|earlier| earlier.name == token.name) {
            return Ok(());
        }
        if !(grant.is_unrestricted_peer() && dialled.grant().is_unrestricted_peer()) {
            let message = format!("the link is made again, with the rights of token `{}`", grant.name);
            return Err(Refusal::new(Code::Denied, message));
        }
        dialled.handle_token(token, grant);
        Ok(())
    }

    fn authenticate(&self, name: &str, features: u64, token: Option<String>) -> Result<Identity, Refusal> {
        let token =
            token.as_deref().filter(|_| matches!(self.access, Access::Tokens(_))).map(Fingerprint::of);
        let grant = self.access.grant(token)?;
        let usage = self.tokens.get(&grant.name).filter(|_| token.is_some()).cloned();
        if let Some(usage) = &usage {
            usage.connections.check()?;
            usage.quota.check_bytes(included::CONNECTION_BYTES, "a connection")?;
        }
        let token = token.map(|secret| Shown { name: grant.name.clone(), secret });
        Ok(Identity { usage, ..self.identity(name, features, token, grant) })
    }

    fn identity(&self, name: &str, features: u64, token: Option<Shown>, grant: Arc<Grant>) -> Identity {
        let name = name.chars().take(NAME_CHARS).collect();
        Identity { name, token, grant, usage: None, features: features & self.features }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use tamis_dataplane::memory::Charge;
    use tamis_wire::message::link::LinkId;

    use super::*;
    use crate::Origin;

    fn greeting(router: u64, features: u64) -> Greeting {
        let link = LinkId { generation: 1, nonce: 1 };
        Greeting { features, router: RouterId(router), name: String::new(), link }
    }

    #[test]
    fn every_kind_of_session_keeps_the_features_that_both_sides_named() {
        let (handshakes, outbox) = (Handshakes::new(0b011), &mut Outbox::default());
        let [mut client, mut caller, mut called] =
            [Origin::Accepted, Origin::Accepted, Origin::Dialled].map(|origin| {
                Session::new(
                    InterfaceId(0),
                    1,
                    origin(String::new()),
                    Charge::new(Arc::default()),
                    Instant::now(),
                )
            });
        let hello = ClientHello { features: 0b110, name: String::new(), token: None };
        handshakes.handle_client_hello(&mut client, hello, "", &Tuning::default(), outbox).unwrap();
        handshakes
            .handle_peer_hello(&mut caller, &greeting(1, 0b101), None, greeting(2, 0b011), outbox)
            .unwrap();
        handshakes.handle_peer_welcome(&mut called, &greeting(1, 0b111), None).unwrap();
        assert_eq!(
            [client, caller, called].map(|session| session.identity().features),
            [0b010, 0b001, 0b011]
        );
    }
}
