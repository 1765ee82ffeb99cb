//! A connection's life: opened, greeted as a client or a link, watched, and closed for a named reason.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;
use tamis_dataplane::counters::Counter;
use tamis_dataplane::{Command, Ending, InterfaceId, Role, counters};
use tamis_wire::codec::{Codec, DecodeError};
use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage};
use tamis_wire::message::{Code, FEATURES, OnSlow, Refusal, Reply, Request};

use super::Control;
use super::interfaces::{Origin, Phase};
use crate::access::{Fingerprint, Grant};
use crate::catalog::past_limit;
use crate::network::{ITSELF, Link};
use crate::tuning::ms;

/// A request counts as one more unit of work for each so many bytes.
const WORK_BYTES: usize = 256;
const NAME_CHARS: usize = 128;
/// How long a stopping router waits for a client that has been sent everything to hang up.
const PARTING: Duration = Duration::from_millis(200);

counters! {
    /// Connections that have ended, by reason.
    Disconnects {
        /// The other side closed it.
        closed,
        /// It failed.
        broken,
        /// It sent a malformed frame.
        protocol,
        /// Its token was missing, wrong or revoked.
        denied,
        /// It passed a limit.
        limit,
        /// It did not keep up.
        slow,
        /// It stayed silent, in its handshake or as a link.
        timeout,
        /// An operator ended it, or the router stopped.
        removed,
    }
}

impl Disconnects {
    fn of(&self, ending: &Ending) -> &Counter {
        match ending {
            Ending::Closed => &self.closed,
            Ending::Broken(_) => &self.broken,
            Ending::Refused(refusal) => match refusal.code {
                Code::Denied => &self.denied,
                Code::Limit => &self.limit,
                Code::Slow => &self.slow,
                Code::Timeout => &self.timeout,
                Code::Removed | Code::Shutdown => &self.removed,
                _ => &self.protocol,
            },
        }
    }
}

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
        if let Err(refusal) = self.dispatch(from, frame, arrived) {
            self.close(from, Ending::Refused(refusal));
        }
        1 + frame.body.len() / WORK_BYTES
    }

    fn dispatch(&mut self, from: InterfaceId, frame: Frame<'_>, arrived: Instant) -> Result<(), Refusal> {
        let interface = &self.interfaces[from];
        let dialled = matches!(interface.origin, Origin::Dialled(_));
        let out_of_place =
            || Refusal::new(Code::Protocol, "a frame came out of place: a connection starts with one Hello");
        match (interface.phase, frame.header.kind()) {
            (Phase::Closing { .. }, _) => Ok(()),
            (Phase::Client, Kind::REQUEST) => self.handle_request(from, decode(frame)?, arrived),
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

    /// Ends an interface's part at once. Its queue drains, and its subscriptions go, over time.
    pub(super) fn close(&mut self, id: InterfaceId, ending: Ending) {
        let (now, interface) = (self.state.now, &mut self.interfaces[id]);
        if interface.is_closing() {
            return;
        }
        let phase = std::mem::replace(&mut interface.phase, Phase::Closing { since: now });
        let (connection, origin, lasted) =
            (interface.connection, interface.origin.clone(), now - interface.opened);
        let cause = match &ending {
            Ending::Closed => "the other side closed the connection".to_owned(),
            Ending::Broken(cause) => cause.clone(),
            Ending::Refused(refusal) => refusal.to_string(),
        };
        let (address, name) = (origin.address(), &interface.name);
        match (&ending, phase) {
            (Ending::Refused(refusal), _) if refusal.code == Code::Shutdown || refusal.message == ITSELF => {}
            (Ending::Refused(_), _) => tracing::warn!(connection, address, name, cause, "ended a connection"),
            (_, Phase::Link) => tracing::warn!(connection, address, name, cause, "a link is down"),
            _ => tracing::debug!(connection, address, name, cause, "a connection ended"),
        }
        self.disconnects.of(&ending).add(1);
        for type_id in std::mem::take(&mut interface.advertised) {
            self.state.catalog[type_id].publishers -= 1;
            self.network.retract_later(type_id, &self.state.context());
        }
        self.set_on_slow(id, OnSlow::Drop);
        if phase == Phase::Link {
            // The core must announce the gap while it still knows which types the link carried.
            self.state.outbox.after.push(id, Command::Role(Role::Link { forwarding: false }));
            self.network.link_down(id, &mut self.state.context());
        }
        if let Origin::Dialled(address) = origin {
            if phase == Phase::Link && lasted > ms(self.state.tuning.retry_ms) {
                self.network.peers.proved(&address);
            }
            self.handle_dial_failure(&address, cause);
        }
        self.part(id, if let Ending::Refused(refusal) = ending { Some(refusal) } else { None });
        self.interfaces.watched.insert(connection);
        self.schedule(id);
    }

    /// Enforces the deadlines.
    pub(super) fn tick(&mut self) {
        for (id, silence) in self.network.tick(&mut self.state.context()) {
            let message = format!("the link was silent for {} ms", silence.as_millis());
            self.close(id, Ending::Refused(Refusal::new(Code::Timeout, message)));
        }
        for connection in std::mem::take(&mut self.interfaces.watched) {
            if self.watch(self.interfaces.by_connection[&connection]) {
                self.interfaces.watched.insert(connection);
            }
        }
    }

    /// Returns whether it needs watching still.
    fn watch(&mut self, id: InterfaceId) -> bool {
        let (now, tuning, interface) = (self.state.now, &self.state.tuning, &mut self.interfaces[id]);
        let traffic = &interface.traffic;
        let refusal = match interface.phase {
            Phase::Greeting if now - interface.opened < ms(tuning.handshake_ms) => return true,
            Phase::Greeting => {
                Refusal::new(Code::Timeout, format!("no handshake came within {} ms", tuning.handshake_ms))
            }
            Phase::Client if interface.on_slow == OnSlow::Block => {
                let sent = traffic.flow.bytes_out.get();
                if traffic.holding.get() == 0 || sent != interface.progress.0 {
                    interface.progress = (sent, now);
                }
                if now - interface.progress.1 < ms(tuning.block_stall_ms) {
                    return true;
                }
                let stall = tuning.block_stall_ms;
                Refusal::new(
                    Code::Slow,
                    format!("the subscriber held publishers back for {stall} ms without reading"),
                )
            }
            Phase::Client | Phase::Link => return false,
            Phase::Closing { since } => {
                let parted = self.stopping && now - since >= PARTING && traffic.queued_bytes.get() == 0;
                let over = parted || now - since >= ms(tuning.drain_ms);
                if over {
                    self.state.outbox.after.push(id, Command::Abort);
                }
                return !over;
            }
        };
        self.close(id, Ending::Refused(refusal));
        true
    }

    /// Tells everyone that the router is stopping, and drains their queues.
    pub fn stop(&mut self) {
        self.stopping = true;
        for id in self.interfaces.ids() {
            self.close(id, Ending::Refused(Refusal::new(Code::Shutdown, "the router is stopping")));
        }
    }

    /// Whether it has been asked to [`stop`](Self::stop), and every connection has gone.
    pub fn has_stopped(&self) -> bool {
        self.stopping && self.interfaces.by_connection.values().all(|&id| self.interfaces[id].gone)
    }
}

fn decode<T: Codec>(frame: Frame<'_>) -> Result<T, Refusal> {
    frame
        .decode()
        .map_err(|error: DecodeError| Refusal::new(Code::Protocol, format!("a malformed message: {error}")))
}
