//! A connection's start: opened, greeted as a client or a link, and from then on its frames sorted.

use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;
use tamis_dataplane::{Command, Ending, InterfaceId, Role};
use tamis_wire::codec::{Codec, DecodeError};
use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage};
use tamis_wire::message::{Code, FEATURES, Refusal, Reply, Request};

use super::Control;
use super::interfaces::{Origin, Phase};
use crate::access::{Fingerprint, Grant};
use crate::catalog::past_limit;
use crate::network::{ITSELF, Link};
use crate::tuning::ms;

/// A request counts as one more unit of work for each so many bytes.
const WORK_BYTES: usize = 256;
const NAME_CHARS: usize = 128;

impl Control {
    /// Takes a new connection, for which there are `descriptors` in all. Its socket goes to the cores
    /// after the next commit's `before`.
    pub fn open(&mut self, origin: Origin, descriptors: u64) -> Result<InterfaceId, Refusal> {
        if let Err(refusal) = self.check_room(&origin, descriptors) {
            self.disconnects.of(&Ending::Refused(refusal.clone())).add(1);
            match &origin {
                Origin::Dialled(address) => self.handle_dial_failure(address, refusal.to_string()),
                Origin::Accepted(address) => {
                    tracing::warn!(address, cause = %refusal, "refused a connection")
                }
            }
            return Err(refusal);
        }
        let dialled = matches!(origin, Origin::Dialled(_));
        let id = self.interfaces.open(origin, self.state.now);
        let commands = &mut self.state.outbox.before;
        commands.push(id, Command::Open(self.interfaces[id].traffic.clone()));
        if dialled {
            let greeting = self.network.greeting(LinkId { generation: 0, nonce: self.random.random() });
            commands.push(id, Command::Role(Role::Link { forwarding: false }));
            commands.tell(
                id,
                &LinkMessage::Hello { greeting, token: self.peer_token.clone().map(|secret| secret.0) },
            );
        }
        Ok(id)
    }

    fn check_room(&self, origin: &Origin, descriptors: u64) -> Result<(), Refusal> {
        let open = self.interfaces.by_connection.len() as u64;
        let is_linking =
            |id: &InterfaceId| self.interfaces[*id].origin == *origin && !self.interfaces[*id].is_closing();
        match origin {
            _ if self.stopping => Err(Refusal::new(Code::Shutdown, "the router is stopping")),
            // The peer was removed while it was being dialled, and perhaps added again.
            Origin::Dialled(address)
                if !self.network.peers.0.contains_key(address)
                    || self.interfaces.by_connection.values().any(is_linking) =>
            {
                Err(Refusal::new(Code::Removed, "the link is no longer wanted"))
            }
            // There are only as many as the operator has named, and clients must not crowd them out.
            Origin::Dialled(_) => Ok(()),
            _ if open >= self.state.tuning.connections => {
                Err(past_limit("connections", self.state.tuning.connections))
            }
            _ if open >= descriptors => Err(Refusal::new(
                Code::Limit,
                format!("the router's limit on open files allows only {descriptors} connections"),
            )),
            _ => Ok(()),
        }
    }

    /// A peer could not be reached.
    pub fn handle_dial_failure(&mut self, address: &str, problem: String) {
        self.network.peers.failed(
            address,
            problem,
            self.state.now,
            ms(self.state.tuning.retry_ms),
            self.random.random(),
        );
    }

    /// Returns how much work it was.
    pub(super) fn handle_frame(&mut self, from: InterfaceId, frame: Frame<'_>, arrived: Instant) -> usize {
        let mut work = 1 + frame.body.len() / WORK_BYTES;
        if let Err(refusal) = self.dispatch(from, frame, arrived, &mut work) {
            self.close(from, Ending::Refused(refusal));
        }
        work
    }

    fn dispatch(
        &mut self,
        from: InterfaceId,
        frame: Frame<'_>,
        arrived: Instant,
        work: &mut usize,
    ) -> Result<(), Refusal> {
        let interface = &self.interfaces[from];
        let dialled = matches!(interface.origin, Origin::Dialled(_));
        let out_of_place =
            || Refusal::new(Code::Protocol, "a frame came out of place: a connection starts with one Hello");
        match (interface.phase, frame.header.kind()) {
            (Phase::Closing { .. }, _) => Ok(()),
            (Phase::Client, Kind::REQUEST) => {
                let request = decode(frame)?;
                *work += self.hidden_work(from, &request);
                self.handle_request(from, request, arrived)
            }
            (Phase::Link, Kind::LINK) => self.network.handle(from, decode(frame)?, &mut self.state.context()),
            (Phase::Greeting, Kind::REQUEST) if !dialled => match decode(frame)? {
                Request::Hello { features, name, token } => self.welcome_client(from, features, &name, token),
                _ => Err(out_of_place()),
            },
            (Phase::Greeting, Kind::LINK) => match decode(frame)? {
                LinkMessage::Hello { greeting, token } if !dialled => {
                    self.welcome_peer(from, greeting, token)
                }
                LinkMessage::Welcome { greeting } if dialled => {
                    self.interfaces[from].grant = Arc::new(Grant::everything());
                    self.network.peers.linked(self.interfaces[from].origin.address());
                    self.link_up(from, greeting);
                    Ok(())
                }
                _ => Err(out_of_place()),
            },
            (phase, Kind::REPLY) if dialled || phase == Phase::Link => match decode(frame)? {
                Reply::Bye { refusal } => {
                    if refusal.code == Code::Conflict && phase == Phase::Greeting {
                        self.network.peers.leads_here(interface.origin.address());
                    }
                    self.close(from, Ending::Broken(format!("the peer said: {refusal}")));
                    Ok(())
                }
                _ => Err(out_of_place()),
            },
            _ => Err(out_of_place()),
        }
    }

    fn authenticate(&mut self, id: InterfaceId, token: Option<String>) -> Result<(), Refusal> {
        let interface = &mut self.interfaces[id];
        interface.token = token.as_deref().map(Fingerprint::of);
        interface.grant = self.access.grant(interface.token)?;
        Ok(())
    }

    fn enter(&mut self, id: InterfaceId, phase: Phase, name: &str) {
        let interface = &mut self.interfaces[id];
        (interface.phase, interface.name) = (phase, name.chars().take(NAME_CHARS).collect());
        self.state.catalog.admit(id, interface.grant.filter.clone());
    }

    fn welcome_client(
        &mut self,
        id: InterfaceId,
        features: u64,
        name: &str,
        token: Option<String>,
    ) -> Result<(), Refusal> {
        self.authenticate(id, token)?;
        self.enter(id, Phase::Client, name);
        let welcome = Reply::Welcome {
            features: features & FEATURES,
            router: self.network.topology.own().name.clone(),
            connection: self.interfaces[id].connection,
            max_event_bytes: self.state.tuning.event_bytes as u32,
            max_filter_bytes: self.state.tuning.filter_bytes as u32,
        };
        self.state.outbox.before.push(id, Command::Role(Role::Client));
        self.state.outbox.before.reply(id, &welcome);
        Ok(())
    }

    fn welcome_peer(
        &mut self,
        id: InterfaceId,
        peer: Greeting,
        token: Option<String>,
    ) -> Result<(), Refusal> {
        let greeting = self.network.greeting(peer.link);
        if peer.router == greeting.router {
            return Err(Refusal::new(Code::Conflict, ITSELF));
        }
        self.authenticate(id, token)?;
        let grant = &self.interfaces[id].grant;
        grant.require(grant.peer, "link as a router")?;
        let link = greeting.link;
        self.state.outbox.before.push(id, Command::Role(Role::Link { forwarding: false }));
        self.state.outbox.before.tell(id, &LinkMessage::Welcome { greeting });
        self.link_up(id, Greeting { link, ..peer });
        Ok(())
    }

    fn link_up(&mut self, id: InterfaceId, peer: Greeting) {
        self.enter(id, Phase::Link, &peer.name);
        let interface = &self.interfaces[id];
        let peer = Greeting { name: interface.name.clone(), ..peer };
        let link = Link::new(id, peer, interface.grant.clone(), interface.traffic.clone(), self.state.now);
        self.network.link_up(link, &mut self.state.context());
    }
}

fn decode<T: Codec>(frame: Frame<'_>) -> Result<T, Refusal> {
    frame
        .decode()
        .map_err(|error: DecodeError| Refusal::new(Code::Protocol, format!("a malformed message: {error}")))
}
