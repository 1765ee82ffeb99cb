//! One connection, from its handshake to its end: who it is, what it has been told, and its deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Traffic;
use tamis_dataplane::memory::{Charge, Term};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::lane::LinkLane;
use tamis_wire::message::{Code, OnSlow, REVISIONS, Refusal, Reply};

use super::watchdog::Watchdog;
use crate::access::{Grant, Shown};
use crate::outbox::Outbox;
use crate::tokens::Usage;
use crate::tuning::{Tuning, ms};

/// How long a client that has been sent everything has to hang up, if the router is stopping or its drain is over.
const LINGER: Duration = Duration::from_millis(200);
/// The memory for a type that it knows and perhaps publishes, here and on its core.
const KNOWN_TYPE_BYTES: usize = 64;
/// It may know so many however short memory is.
const ASSURED_TYPES: usize = 16;

/// How a connection came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From this address.
    Accepted(String),
    /// To the peer with this address.
    Dialled(String),
}

impl Origin {
    /// The other side's address.
    pub fn address(&self) -> &str {
        let (Self::Accepted(address) | Self::Dialled(address)) = self;
        address
    }

    /// Whether this router made the call.
    pub fn is_dialled(&self) -> bool {
        matches!(self, Self::Dialled(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Greeting,
    Client,
    Link,
    Closing { since: Instant },
}

/// What carries a session's events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Udp,
    Shm,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Shm => "shm",
        }
    }
}

/// What a handshake settled. Until then a session has the default, which holds no right.
#[derive(Default)]
pub(crate) struct Identity {
    pub name: String,
    pub token: Option<Shown>,
    pub grant: Arc<Grant>,
    /// That of the token that it showed.
    pub usage: Option<Arc<Usage>>,
    /// Those that both sides named. Only their frames may be sent.
    pub features: u64,
}

/// How a session stands with its deadline.
pub(super) enum Deadline {
    None,
    Running,
    /// It must end, for this reason.
    Missed(Refusal),
    /// It is closing, and its time to drain is up. The rest of its queue gives way to this goodbye.
    Undrained(Refusal),
    /// It is closing, and has had its last chance.
    DrainOver,
}

pub(crate) struct Session {
    id: InterfaceId,
    /// Its number for operators. Unlike its id, that is never used again.
    connection: u64,
    origin: Origin,
    opened: Instant,
    traffic: Arc<Traffic>,
    phase: Phase,
    identity: Identity,
    transport: Transport,
    /// The lane that this router has asked a peer for, until that answers.
    wished_lane: Option<LinkLane>,
    on_slow: OnSlow,
    /// The types that it has been sent, each with the stage that it had then.
    described: BTreeMap<TypeId, usize>,
    advertised: BTreeSet<TypeId>,
    watchdog: Watchdog,
    /// For the connection itself, and for its lane.
    charge: Charge,
    /// Why the router ended it.
    goodbye: Option<Refusal>,
    /// When its queue was cut short.
    truncated: Option<Instant>,
    /// Whether its core has forgotten it.
    is_gone: bool,
}

impl Session {
    pub(super) fn new(
        id: InterfaceId,
        connection: u64,
        origin: Origin,
        charge: Charge,
        now: Instant,
    ) -> Self {
        Self {
            id,
            connection,
            origin,
            opened: now,
            traffic: Arc::new(Traffic { account: charge.account().clone(), ..Traffic::default() }),
            phase: Phase::Greeting,
            identity: Identity::default(),
            transport: Transport::Tcp,
            wished_lane: None,
            on_slow: OnSlow::Drop,
            described: BTreeMap::new(),
            advertised: BTreeSet::new(),
            watchdog: Watchdog::new(now),
            charge,
            goodbye: None,
            truncated: None,
            is_gone: false,
        }
    }

    pub fn id(&self) -> InterfaceId {
        self.id
    }

    pub fn connection(&self) -> u64 {
        self.connection
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn age(&self, now: Instant) -> Duration {
        now - self.opened
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    /// Whether it is a link to this address, or a call that is to become one.
    pub fn leads_to_peer(&self, address: &str) -> bool {
        self.origin.address() == address && (self.origin.is_dialled() || self.phase == Phase::Link)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn grant(&self) -> &Arc<Grant> {
        &self.identity.grant
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    pub fn on_slow(&self) -> &OnSlow {
        &self.on_slow
    }

    pub fn advertised(&self) -> &BTreeSet<TypeId> {
        &self.advertised
    }

    pub fn knows_type(&self, id: TypeId) -> bool {
        self.described.contains_key(&id)
    }

    /// Whether it can be told all of a type.
    pub fn has_revisions(&self) -> bool {
        self.identity.features & REVISIONS != 0
    }

    pub fn knows_any_type(&self) -> bool {
        !self.described.is_empty()
    }

    /// Sends a client a type's definition, ahead of any event of it, unless it has that already.
    pub fn describe(&mut self, id: TypeId, schema: &Arc<Schema>, outbox: &mut Outbox) {
        let is_news = self.handle_described(id, schema);
        if is_news {
            let schema = if self.has_revisions() { schema.clone() } else { schema.for_release_1() };
            outbox.before().reply(self.id, &Reply::Type { id, schema });
            outbox.note_introduction();
        }
    }

    /// It is about to be sent a definition. Returns whether it did not have that.
    pub(super) fn handle_described(&mut self, id: TypeId, schema: &Schema) -> bool {
        debug_assert_eq!(self.phase, Phase::Client);
        let stage = schema.stage();
        let known = self.described.get(&id).copied();
        if known.is_none() {
            self.charge.resize(self.charge.bytes() + KNOWN_TYPE_BYTES);
        }
        let is_news = known.is_none_or(|known| known < stage);
        if is_news {
            self.described.insert(id, stage);
        }
        is_news
    }

    /// Refuses if there is no memory to tell it of one more type.
    pub fn check_room_for_type(&self) -> Result<(), Refusal> {
        let bytes = self.charge.bytes() + KNOWN_TYPE_BYTES;
        let has_room = self.described.len() < ASSURED_TYPES || self.charge.allows(bytes, Term::Lasting);
        if has_room { Ok(()) } else { Err(self.charge.refusal(bytes, "one more type on this connection")) }
    }

    /// Returns whether it had not advertised that type before.
    pub fn handle_advertise(&mut self, id: TypeId) -> bool {
        debug_assert!(self.knows_type(id), "a publisher needs its type's id");
        self.advertised.insert(id)
    }

    pub(super) fn handle_handshake(&mut self, phase: Phase, identity: Identity) {
        debug_assert!(self.phase == Phase::Greeting && matches!(phase, Phase::Client | Phase::Link));
        if let Some(usage) = &identity.usage {
            usage.connections.take();
            self.charge.account().set_quota(usage.quota.clone());
            self.charge.resize(self.charge.bytes());
        }
        (self.phase, self.identity) = (phase, identity);
    }

    /// A client's token allows more now. Its filter stays, since that is a part of each of its subscriptions.
    pub fn handle_widening(&mut self, grant: &Grant) {
        debug_assert!(self.phase == Phase::Client && grant.includes(self.grant()));
        let Grant { name, filter, .. } = Grant::clone(self.grant());
        self.identity.grant = Arc::new(Grant { name, filter, ..grant.clone() });
    }

    /// A peer that was dialled has shown a token on another link. This one ends when that is revoked.
    pub(super) fn handle_token(&mut self, token: Shown, grant: Arc<Grant>) {
        debug_assert!(self.origin.is_dialled() && grant.is_unrestricted_peer());
        (self.identity.token, self.identity.grant) = (Some(token), grant);
    }

    /// It asks for a lane that may take so much memory.
    pub(super) fn handle_lane(&mut self, transport: Transport, bytes: usize) -> Result<(), Refusal> {
        debug_assert!(self.transport == Transport::Tcp, "a session has at most one lane");
        self.charge.try_resize(self.charge.bytes() + bytes, Term::Lasting, "a lane")?;
        self.transport = transport;
        Ok(())
    }

    pub(super) fn handle_lane_wish(&mut self, wish: LinkLane) {
        self.wished_lane = Some(wish);
    }

    /// The peer has answered. Returns the lane that it was asked for, if any.
    pub(super) fn take_lane_wish(&mut self) -> Option<LinkLane> {
        self.wished_lane.take()
    }

    /// Returns whether it promises more of them, and did not before.
    pub(super) fn handle_heartbeat(&mut self, taken_bytes: u64, interval_ms: u32) -> bool {
        let had_promise = self.watchdog.has_promise();
        self.watchdog.handle_heartbeat(taken_bytes, interval_ms);
        self.watchdog.has_promise() && !had_promise
    }

    pub(super) fn handle_on_slow(&mut self, policy: OnSlow, now: Instant) {
        self.watchdog.handle_policy(now);
        self.on_slow = policy;
    }

    /// Returns the types that it had advertised.
    pub(super) fn handle_close(&mut self, goodbye: Option<Refusal>, now: Instant) -> BTreeSet<TypeId> {
        debug_assert!(!self.is_closing());
        if let Some(usage) = self.identity.usage.take() {
            usage.connections.give_back();
        }
        self.goodbye = goodbye;
        self.phase = Phase::Closing { since: now };
        std::mem::take(&mut self.advertised)
    }

    pub fn handle_gone(&mut self) {
        debug_assert!(self.is_closing(), "a core forgets an interface only once it has ended");
        self.is_gone = true;
    }

    /// `has_input` says that it has spoken, and waits for its turn.
    pub(super) fn poll_deadline(
        &mut self,
        now: Instant,
        tuning: &Tuning,
        has_input: bool,
        is_stopping: bool,
    ) -> Deadline {
        match self.phase {
            // Whatever it has said ends this phase.
            Phase::Greeting if has_input || self.age(now) < ms(tuning.handshake_ms) => Deadline::Running,
            Phase::Greeting => {
                let cause = match (self.transport, self.wished_lane) {
                    (Transport::Udp, None) => {
                        "; the link's datagrams must get through, between the addresses of its TCP connection"
                    }
                    _ => "",
                };
                let message = format!("no handshake came within {} ms{cause}", tuning.handshake_ms);
                Deadline::Missed(Refusal::new(Code::Timeout, message))
            }
            Phase::Client if self.on_slow == OnSlow::Block || self.watchdog.has_promise() => {
                self.check_client(now, tuning).map_or_else(Deadline::Missed, |()| Deadline::Running)
            }
            Phase::Client | Phase::Link => Deadline::None,
            Phase::Closing { since } => self.poll_drain(since, now, tuning, is_stopping),
        }
    }

    fn check_client(&mut self, now: Instant, tuning: &Tuning) -> Result<(), Refusal> {
        if self.on_slow == OnSlow::Block {
            self.watchdog.check_reading(&self.traffic, now, tuning)?;
        }
        self.watchdog.check_promise(&self.traffic, tuning)
    }

    fn poll_drain(&mut self, since: Instant, now: Instant, tuning: &Tuning, is_stopping: bool) -> Deadline {
        let (is_drained, is_late) = (self.traffic.unsent_bytes() == 0, now - since >= ms(tuning.drain_ms));
        match self.truncated {
            Some(at) if now - at >= LINGER => Deadline::DrainOver,
            None if is_drained && (is_late || (is_stopping && now - since >= LINGER)) => Deadline::DrainOver,
            None if is_late => {
                self.truncated = Some(now);
                let Refusal { code, message, .. } = self
                    .goodbye
                    .take()
                    .unwrap_or_else(|| Refusal::new(Code::Slow, "the connection is closing"));
                let drain_ms = tuning.drain_ms;
                let message =
                    format!("{message}; its queue was not read within {drain_ms} ms (`timeout.drain_ms`)");
                Deadline::Undrained(Refusal::new(code, message))
            }
            _ => Deadline::Running,
        }
    }
}
