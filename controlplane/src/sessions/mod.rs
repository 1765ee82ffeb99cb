//! The router's connections, clients and links alike: how many there may be, their deadlines and their ends.
//!
//! - `session`: one of them. `ids`: what names it, and places it on a core.
//! - `message`: what it may say in each phase. `handshakes` and `lanes`: how it starts.
//! - `watchdog`: a client's deadlines.
//! - `disconnects`: the count of each way to end.

mod disconnects;
mod handshakes;
mod ids;
mod lanes;
mod message;
mod session;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_dataplane::counters::Reading;
use tamis_dataplane::memory::{Account, Charge, Memory, Term, included};
use tamis_dataplane::{Command, Ending, InterfaceId, Placement};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, HEARTBEATS, OnSlow, Refusal, Reply};

use self::disconnects::Disconnects;
use self::handshakes::ITSELF;
pub(crate) use self::handshakes::{Handshakes, Review};
use self::ids::InterfaceIds;
pub use self::lanes::LaneEndpoints;
pub(crate) use self::lanes::{Lanes, check_lane};
pub(crate) use self::message::{Message, Opening};
use self::session::Deadline;
pub use self::session::Origin;
pub(crate) use self::session::{Phase, Session, Transport};
use crate::outbox::Outbox;
use crate::table::InterfaceTable;
use crate::tuning::{Tuning, past_limit};

/// What the other parts must hear of.
pub(crate) enum Event {
    /// A client has chosen the `block` policy, or has given it up.
    Blocking,
    Closed(Closed),
}

/// A session that takes part no more. Its queue drains, and its subscriptions go, over time.
pub(crate) struct Closed {
    pub interface: InterfaceId,
    pub origin: Origin,
    pub advertised: BTreeSet<TypeId>,
    pub has_published: bool,
    /// How long it lasted, if it was a link.
    pub link_age: Option<Duration>,
    pub cause: String,
    /// Whether it was this router's call to itself.
    pub reached_itself: bool,
}

pub(crate) struct Sessions {
    table: InterfaceTable<Session>,
    ids: InterfaceIds,
    memory: Arc<Memory>,
    by_connection: BTreeMap<u64, InterfaceId>,
    /// The connections that may have a deadline running.
    timed: BTreeSet<u64>,
    /// How many there have ever been.
    opened: u64,
    /// The clients that have the `block` policy.
    blocking: BTreeSet<InterfaceId>,
    is_stopping: bool,
    disconnects: Disconnects,
    /// The sessions that were closed in this step, each with the reason to give it.
    goodbyes: VecDeque<(InterfaceId, Option<Refusal>)>,
    events: VecDeque<Event>,
}

impl Sessions {
    pub fn new(placement: Placement, memory: Arc<Memory>) -> Self {
        Self {
            memory,
            table: InterfaceTable::default(),
            ids: InterfaceIds::new(placement),
            by_connection: BTreeMap::new(),
            timed: BTreeSet::new(),
            opened: 0,
            blocking: BTreeSet::new(),
            is_stopping: false,
            disconnects: Disconnects::default(),
            goodbyes: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    /// Whether there is room for a new connection, if there are `descriptors` in all. `is_peer` says
    /// whether its address is one that the operator wants dialled. Returns the charge for its memory.
    pub fn check_room(
        &self,
        origin: &Origin,
        is_peer: bool,
        descriptors: u64,
        tuning: &Tuning,
    ) -> Result<Charge, Refusal> {
        let mut charge = Charge::new(Account::new(self.memory.clone(), None));
        let is_linking = |session: &Session| session.origin() == origin && !session.is_closing();
        let open = self.count() as u64;
        let refusal = match origin {
            _ if self.is_stopping => stopping(),
            // The peer was removed while it was being dialled, and perhaps added again.
            Origin::Dialled(_) if !is_peer || self.iter_from(0).any(is_linking) => {
                Refusal::new(Code::Removed, "the link is no longer wanted")
            }
            // There are only as many as the operator has named, and clients must not crowd them out.
            Origin::Dialled(_) => {
                charge.resize(included::CONNECTION_BYTES);
                return Ok(charge);
            }
            _ if open >= tuning.connections => past_limit("connections", tuning.connections),
            _ if open >= descriptors => Refusal::new(
                Code::Limit,
                format!("the router's limit on open files allows only {descriptors} connections"),
            ),
            _ => match charge.try_resize(included::CONNECTION_BYTES, Term::Lasting, "a connection") {
                Ok(()) => return Ok(charge),
                Err(refusal) => refusal,
            },
        };
        self.disconnects.count(&Ending::Refused(refusal.clone()));
        if let Origin::Accepted(address) = origin {
            tracing::warn!(address, cause = %refusal, "refused a connection");
        }
        Err(refusal)
    }

    pub fn handle_open(
        &mut self,
        origin: Origin,
        charge: Charge,
        now: Instant,
        outbox: &mut Outbox,
    ) -> InterfaceId {
        let id = self.ids.allocate();
        self.opened += 1;
        let session = Session::new(id, self.opened, origin, charge, now);
        outbox.before().push(id, Command::Open(session.traffic().clone()));
        self.table.insert(id, session);
        self.by_connection.insert(self.opened, id);
        self.timed.insert(self.opened);
        id
    }

    pub fn handle_on_slow(&mut self, id: InterfaceId, policy: OnSlow, now: Instant, outbox: &mut Outbox) {
        let session = &mut self.table[id];
        if *session.on_slow() == policy {
            return;
        }
        session.handle_on_slow(policy.clone(), now);
        let has_changed =
            if policy == OnSlow::Block { self.blocking.insert(id) } else { self.blocking.remove(&id) };
        if has_changed {
            self.events.push_back(Event::Blocking);
        }
        self.timed.insert(session.connection());
        outbox.after().push(id, Command::OnSlow(policy));
    }

    /// An error ends the connection.
    pub fn handle_heartbeat(
        &mut self,
        id: InterfaceId,
        taken_bytes: u64,
        interval_ms: u32,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let session = &mut self.table[id];
        if session.identity().features & HEARTBEATS == 0 {
            return Err(Refusal::new(Code::Protocol, "the handshake did not agree on heartbeats"));
        }
        let is_new_promise = session.handle_heartbeat(taken_bytes, interval_ms);
        if is_new_promise {
            self.timed.insert(session.connection());
            outbox.after().push(id, Command::Watch(None));
        }
        Ok(())
    }

    /// Sends a type that has grown to the clients that know it. They share one copy of it.
    pub fn handle_growth(&mut self, type_id: TypeId, schema: &Arc<Schema>, outbox: &mut Outbox) {
        let [plain, whole] = [schema.for_release_1(), schema.clone()]
            .map(|schema| Arc::<[u8]>::from(Reply::Type { id: type_id, schema }.to_frame()));
        for &id in self.by_connection.values() {
            let session = &mut self.table[id];
            if !session.knows_type(type_id) || session.is_closing() {
                continue;
            }
            let is_news = session.handle_described(type_id, schema);
            if is_news {
                outbox.before().push(
                    id,
                    Command::SendShared(if session.has_revisions() { &whole } else { &plain }.clone()),
                );
            }
        }
    }

    /// Ends a session's part at once, unless it has ended already.
    pub fn handle_end(&mut self, id: InterfaceId, ending: Ending, now: Instant, outbox: &mut Outbox) {
        self.close(id, ending, false, now, outbox);
    }

    /// A peer has said why it hangs up.
    pub fn handle_bye(&mut self, id: InterfaceId, refusal: &Refusal, now: Instant, outbox: &mut Outbox) {
        let reached_itself = refusal.code == Code::Conflict && self.table[id].phase() == Phase::Greeting;
        let cause = if reached_itself { ITSELF.to_owned() } else { format!("the peer said: {refusal}") };
        self.close(id, Ending::Broken(cause), reached_itself, now, outbox);
    }

    /// Ends every session that `is_meant`. Returns whether there was one.
    pub fn end_all(
        &mut self,
        is_meant: impl Fn(&Session) -> bool,
        refusal: &Refusal,
        now: Instant,
        outbox: &mut Outbox,
    ) -> bool {
        let meant = self.iter_from(0).filter(|session| !session.is_closing() && is_meant(session));
        let ids: Vec<InterfaceId> = meant.map(Session::id).collect();
        for &id in &ids {
            self.handle_end(id, Ending::Refused(refusal.clone()), now, outbox);
        }
        !ids.is_empty()
    }

    /// Tells everyone that the router is stopping, unless it `keeps_links` for now, and refuses those who come later.
    pub fn handle_stop(&mut self, keeps_links: bool, now: Instant, outbox: &mut Outbox) {
        self.is_stopping = true;
        self.end_all(|session| !keeps_links || session.phase() != Phase::Link, &stopping(), now, outbox);
    }

    /// Enforces the deadlines. `has_input` says whether an interface has sent what is yet to be served.
    pub fn handle_tick(
        &mut self,
        now: Instant,
        tuning: &Tuning,
        has_input: impl Fn(InterfaceId) -> bool,
        outbox: &mut Outbox,
    ) {
        for connection in std::mem::take(&mut self.timed) {
            let id = self.by_connection[&connection];
            match self.table[id].poll_deadline(now, tuning, has_input(id), self.is_stopping) {
                Deadline::None => {}
                Deadline::Running => _ = self.timed.insert(connection),
                Deadline::Missed(refusal) => self.handle_end(id, Ending::Refused(refusal), now, outbox),
                Deadline::Undrained(refusal) => {
                    log_undrained(&self.table[id], &refusal);
                    self.timed.insert(connection);
                    outbox.after().push(id, Command::Truncate(Reply::Bye { refusal }.to_frame()));
                }
                Deadline::DrainOver => outbox.after().push(id, Command::Abort),
            }
        }
    }

    /// Forgets a session that is gone from its core, and has no work left.
    pub fn handle_release(&mut self, id: InterfaceId) {
        let Some(session) = self.table.remove(id) else { return };
        debug_assert!(session.is_gone() && *session.on_slow() == OnSlow::Drop);
        self.by_connection.remove(&session.connection());
        self.timed.remove(&session.connection());
        self.ids.release(id);
    }

    /// The step's commit has been made.
    pub fn handle_commit(&mut self) {
        debug_assert!(self.events.is_empty() && self.goodbyes.is_empty());
        self.ids.handle_commit();
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Sends the last frame to the next session that was closed in this step, and names it.
    pub fn poll_goodbye(&mut self, outbox: &mut Outbox) -> Option<InterfaceId> {
        let (id, refusal) = self.goodbyes.pop_front()?;
        if let Some(refusal) = refusal {
            outbox.after().reply(id, &Reply::Bye { refusal });
        }
        outbox.after().push(id, Command::Close);
        Some(id)
    }

    /// The session with this number, if it has not been closed.
    pub fn find_open(&self, connection: u64) -> Result<InterfaceId, Refusal> {
        let found = self.by_connection.get(&connection).copied();
        found.filter(|&id| !self.table[id].is_closing()).ok_or_else(|| no_connection(connection))
    }

    /// The same, if it is a client's.
    pub fn find_client(&self, connection: u64) -> Result<InterfaceId, Refusal> {
        let id = self.find_open(connection)?;
        if self.table[id].phase() == Phase::Client { Ok(id) } else { Err(no_connection(connection)) }
    }

    /// The sessions from this number on, by number.
    pub fn iter_from(&self, connection: u64) -> impl Iterator<Item = &Session> {
        self.by_connection.range(connection..).map(|(_, &id)| &self.table[id])
    }

    /// The clients that have the `block` policy.
    pub fn blocking(&self) -> &BTreeSet<InterfaceId> {
        &self.blocking
    }

    pub fn count(&self) -> usize {
        self.by_connection.len()
    }

    pub fn ever_opened(&self) -> u64 {
        self.opened
    }

    pub fn core(&self, id: InterfaceId) -> usize {
        self.ids.core(id)
    }

    pub fn disconnects(&self) -> Vec<Reading> {
        self.disconnects.readings()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    fn close(
        &mut self,
        id: InterfaceId,
        ending: Ending,
        reached_itself: bool,
        now: Instant,
        outbox: &mut Outbox,
    ) {
        let session = &mut self.table[id];
        if session.is_closing() {
            return;
        }
        let cause = match &ending {
            Ending::Closed => "the other side closed the connection".to_owned(),
            Ending::Broken(cause) => cause.clone(),
            Ending::Refused(refusal) => refusal.to_string(),
        };
        log_end(session, &ending, &cause);
        self.disconnects.count(&ending);
        self.timed.insert(session.connection());
        let link_age = (session.phase() == Phase::Link).then(|| session.age(now));
        let goodbye = if let Ending::Refused(refusal) = ending { Some(refusal) } else { None };
        let (origin, advertised) = (session.origin().clone(), session.handle_close(goodbye.clone(), now));
        let has_published = session.traffic().flow.events_in.get() > 0;
        outbox.before().push(id, Command::StopTesting);
        self.handle_on_slow(id, OnSlow::Drop, now, outbox);
        self.goodbyes.push_back((id, goodbye));
        let closed =
            Closed { interface: id, origin, advertised, has_published, link_age, cause, reached_itself };
        self.events.push_back(Event::Closed(closed));
    }
}

impl Index<InterfaceId> for Sessions {
    type Output = Session;

    fn index(&self, id: InterfaceId) -> &Session {
        &self.table[id]
    }
}

impl IndexMut<InterfaceId> for Sessions {
    fn index_mut(&mut self, id: InterfaceId) -> &mut Session {
        &mut self.table[id]
    }
}

fn log_end(session: &Session, ending: &Ending, cause: &str) {
    let (connection, address, name) =
        (session.connection(), session.origin().address(), &session.identity().name);
    match (ending, session.phase()) {
        (Ending::Refused(refusal), _) if refusal.code == Code::Shutdown || refusal.message == ITSELF => {}
        (Ending::Refused(_), _) => tracing::warn!(connection, address, name, cause, "ended a connection"),
        (_, Phase::Link) => tracing::warn!(connection, address, name, cause, "a link is down"),
        _ => tracing::debug!(connection, address, name, cause, "a connection ended"),
    }
}

fn log_undrained(session: &Session, goodbye: &Refusal) {
    let (connection, address, name) =
        (session.connection(), session.origin().address(), &session.identity().name);
    let bytes = session.traffic().unsent_bytes();
    tracing::warn!(connection, address, name, bytes, cause = %goodbye, "dropped the rest of a queue");
}

pub(crate) fn no_connection(connection: u64) -> Refusal {
    Refusal::new(Code::NotFound, format!("there is no such connection as {connection}"))
}

fn stopping() -> Refusal {
    Refusal::new(Code::Shutdown, "the router is stopping")
}
