//! One connection, from its handshake to its end: who it is, what it has been told, and its deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::InterfaceId;
use tamis_dataplane::counters::Traffic;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, OnSlow, Refusal, Reply};

use crate::access::{Fingerprint, Grant};
use crate::outbox::Outbox;
use crate::tuning::{Tuning, ms};

/// How long a stopping router waits for a client that has been sent everything to hang up.
const LINGER: Duration = Duration::from_millis(200);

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
    pub token: Option<Fingerprint>,
    pub grant: Arc<Grant>,
    /// Those that both sides named. Only their frames may be sent.
    pub features: u64,
}

/// How a session stands with its deadline.
pub(super) enum Deadline {
    None,
    Running,
    /// It must end, for this reason.
    Missed(Refusal),
    /// It is closing, and has had its time to drain.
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
    on_slow: OnSlow,
    /// The types that it has been sent, each with the number of fields that it had then.
    described: BTreeMap<TypeId, usize>,
    advertised: BTreeSet<TypeId>,
    /// When it was last seen to read, and the bytes that had been sent to it by then.
    last_read: (Instant, u64),
    /// Whether its core has forgotten it.
    is_gone: bool,
}

impl Session {
    pub(super) fn new(id: InterfaceId, connection: u64, origin: Origin, now: Instant) -> Self {
        Self {
            id,
            connection,
            origin,
            opened: now,
            traffic: Arc::default(),
            phase: Phase::Greeting,
            identity: Identity::default(),
            transport: Transport::Tcp,
            on_slow: OnSlow::Drop,
            described: BTreeMap::new(),
            advertised: BTreeSet::new(),
            last_read: (now, 0),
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

    pub fn knows_any_type(&self) -> bool {
        !self.described.is_empty()
    }

    /// Sends a client a type's definition, ahead of any event of it, unless it has that already.
    pub fn describe(&mut self, id: TypeId, schema: &Arc<Schema>, outbox: &mut Outbox) {
        debug_assert_eq!(self.phase, Phase::Client);
        let fields = schema.fields().len();
        if self.described.get(&id).is_none_or(|&known| known < fields) {
            self.described.insert(id, fields);
            outbox.before().reply(self.id, &Reply::Type { id, schema: schema.clone() });
        }
    }

    /// Returns whether it had not advertised that type before.
    pub fn handle_advertise(&mut self, id: TypeId) -> bool {
        debug_assert!(self.knows_type(id), "a publisher needs its type's id");
        self.advertised.insert(id)
    }

    pub(super) fn handle_handshake(&mut self, phase: Phase, identity: Identity) {
        debug_assert!(self.phase == Phase::Greeting && matches!(phase, Phase::Client | Phase::Link));
        (self.phase, self.identity) = (phase, identity);
    }

    pub(super) fn handle_lane(&mut self, transport: Transport) {
        debug_assert!(self.transport == Transport::Tcp, "a session has at most one lane");
        self.transport = transport;
    }

    /// Returns the policy that it had.
    pub(super) fn handle_on_slow(&mut self, policy: OnSlow, now: Instant) -> OnSlow {
        self.last_read.0 = now;
        std::mem::replace(&mut self.on_slow, policy)
    }

    /// Returns the types that it had advertised.
    pub(super) fn handle_close(&mut self, now: Instant) -> BTreeSet<TypeId> {
        debug_assert!(!self.is_closing());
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
                let message = format!("no handshake came within {} ms", tuning.handshake_ms);
                Deadline::Missed(Refusal::new(Code::Timeout, message))
            }
            Phase::Client if self.on_slow == OnSlow::Block => self.poll_stall(now, tuning.block_stall_ms),
            Phase::Client | Phase::Link => Deadline::None,
            Phase::Closing { since } => {
                let has_lingered =
                    is_stopping && now - since >= LINGER && self.traffic.queued_bytes.get() == 0;
                if has_lingered || now - since >= ms(tuning.drain_ms) {
                    Deadline::DrainOver
                } else {
                    Deadline::Running
                }
            }
        }
    }

    fn poll_stall(&mut self, now: Instant, stall_ms: u64) -> Deadline {
        let sent = self.traffic.flow.bytes_out.get();
        if self.traffic.holding.get() == 0 || sent != self.last_read.1 {
            self.last_read = (now, sent);
        }
        if now - self.last_read.0 < ms(stall_ms) {
            return Deadline::Running;
        }
        let message = format!("the subscriber held publishers back for {stall_ms} ms without reading");
        Deadline::Missed(Refusal::new(Code::Slow, message))
    }
}
