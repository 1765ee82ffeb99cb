//! What a client asks for, or an operator on its behalf: check the right, change the catalog, answer.

use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::frame::TypeId;
use tamis_wire::message::history::{Since, Until};
use tamis_wire::message::lane::LaneWish;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{
    Code, HISTORY, OnSlow, REVISIONS, Refusal, Reply, Request, RequestId, SubscriptionId, VALUES,
};

use crate::acks::{Acks, Due, Scope};
use crate::catalog::{Advertisement, Catalog, Standing, check_publisher, no_subscription};
use crate::outbox::Outbox;
use crate::patterns::{Match, Pattern, Patterns};
use crate::positions::Positions;
use crate::sessions::{Lanes, Sessions, Transport, check_lane};
use crate::sources::Sources;
use crate::tuning::Tuning;
use crate::values::Values;

/// One client, with the parts that its requests reach. The network is not among them: it hears of
/// what changed from the catalog and the sessions.
pub(crate) struct Requests<'a> {
    pub client: InterfaceId,
    pub now: Instant,
    pub tuning: &'a Tuning,
    pub sessions: &'a mut Sessions,
    pub lanes: &'a mut Lanes,
    pub catalog: &'a mut Catalog,
    pub positions: &'a mut Positions,
    pub sources: &'a mut Sources,
    pub patterns: &'a mut Patterns,
    pub values: &'a mut Values,
    pub acks: &'a mut Acks,
    pub outbox: &'a mut Outbox,
}

/// A request that was granted.
enum Granted {
    /// It concerns this router alone.
    Here,
    /// Its answer says that every event before it has been dealt with.
    Synced,
    /// It is acknowledged when the network has it.
    Everywhere,
    /// The same for a filter that is in force here.
    Upstream,
    Waiting,
}

impl Requests<'_> {
    /// The work that a request hides: a few bytes can have a huge filter compiled again, or removed, and so
    /// can they be a regular expression.
    pub fn hidden_work(&self, request: &Request) -> usize {
        let held = |id: &SubscriptionId| {
            self.catalog.interests().find(self.client, id.0).map_or(0, |(_, interest)| interest.work() - 1)
        };
        match request {
            Request::Subscribe { filter, .. } | Request::SubscribeAll { filter, .. } => pattern_work(filter),
            Request::Update { id, filter, .. } => held(id) + filter.as_deref().map_or(0, pattern_work),
            Request::Unsubscribe { id, .. } => held(id),
            _ => 0,
        }
    }

    /// An error ends the connection; a request that is merely refused does not.
    pub fn handle_request(&mut self, request: Request, arrived: Instant) -> Result<(), Refusal> {
        self.acks.check_room(self.client)?;
        if let Request::Subscribe { .. }
        | Request::SubscribeAll { .. }
        | Request::Update { .. }
        | Request::Unsubscribe { .. } = request
        {
            self.values.handle_request(self.client);
        }
        let features = self.sessions[self.client].identity().features;
        let (request, granted) = match request {
            Request::Heartbeat { taken_bytes, interval_ms, wants_reply } => {
                self.sessions.handle_heartbeat(self.client, taken_bytes, interval_ms, self.outbox)?;
                if wants_reply {
                    self.outbox.after().push(self.client, Command::SendAhead(Reply::Heartbeat.to_frame()));
                }
                return Ok(());
            }
            Request::Hello { .. } => {
                return Err(Refusal::new(Code::Protocol, "a connection says Hello only once"));
            }
            Request::Describe { request, type_name } => (request, self.describe_named(&type_name)),
            Request::Declare { request, schema } => (request, self.declare(schema)),
            Request::Advertise { request, schema } => (request, self.advertise(schema)),
            Request::Subscribe { request, id, type_name, filter, params } => {
                (request, self.subscribe(id, &type_name, &filter, &params))
            }
            Request::Update { request, id, filter, params } => (request, self.update(id, filter, params)),
            Request::Unsubscribe { request, id } => (request, self.unsubscribe(id)),
            Request::SetOnSlow { request, policy } => (request, self.choose_on_slow(policy)),
            Request::OpenLane { request, wish } => (request, self.open_lane(wish)),
            Request::Sync { request } => (request, Ok(self.sync())),
            Request::View { request, viewing } if features & VALUES != 0 => (request, self.view(viewing)),
            Request::View { .. } => return Err(unnamed_feature()),
            _ if features & HISTORY == 0 => return Err(unnamed_feature()),
            Request::Follow { request, since, until } => (request, self.follow(since, until)),
            Request::Read { request } => (request, self.read()),
            Request::SubscribeAll { request, prefix, filter, params } => {
                (request, self.subscribe_all(Pattern { prefix, filter, params }))
            }
            Request::Source { request, name } => (request, self.name_source(&name)),
            Request::DurableSync { request } => (request, self.sync_durably(request)),
        };
        match granted {
            Ok(Granted::Here) => self.answer(Reply::Done { request }, Scope::Here),
            Ok(Granted::Synced) => self.answer(Reply::Done { request }, Scope::Synced),
            Ok(Granted::Everywhere) => self.answer(Reply::Done { request }, Scope::Everywhere { arrived }),
            Ok(Granted::Upstream) => self.answer(Reply::Done { request }, Scope::Upstream { arrived }),
            Ok(Granted::Waiting) => self.answer(Reply::Waiting { request }, Scope::Here),
            Err(refusal) => self.answer(Reply::Refused { request, refusal }, Scope::Here),
        }
        Ok(())
    }

    /// A subscription that waited has met its type, and is in force or did not fit.
    pub fn handle_activation(&mut self, id: SubscriptionId, outcome: Result<TypeId, Refusal>) {
        if self.sessions[self.client].is_closing() {
            return;
        }
        match outcome {
            Ok(type_id) => {
                self.describe(type_id);
                self.answer(Reply::Active { id }, Scope::Everywhere { arrived: self.now });
            }
            Err(refusal) => self.answer(Reply::Ended { id, refusal }, Scope::Here),
        }
    }

    /// Subscribes to a type that one of the client's patterns has matched. Returns the work.
    pub fn handle_match(&mut self, Match { id, type_name, pattern, .. }: Match) -> usize {
        let Pattern { prefix, filter, params } = &*pattern;
        let made = self.catalog.subscribe(self.client, id, &type_name, filter, params, self.tuning);
        let outcome = made.and_then(|_| self.catalog.types().declared(&type_name));
        self.outbox.before().reply(self.client, &Reply::Matched { id, prefix: prefix.clone(), type_name });
        self.handle_activation(id, outcome);
        self.catalog.interests().find(self.client, id.0).map_or(1 + filter.len() / 256, |(_, it)| it.work())
    }

    /// Sends an answer that was held.
    pub fn handle_due(&mut self, due: Due) {
        match due {
            Due::Reply(reply) => self.outbox.after().answer(self.client, &reply),
            Due::Synced(reply) => self.outbox.after().reply(self.client, &reply),
            Due::UnconfirmedActivation(id, scope) => {
                let held = self.catalog.interests().find(self.client, id.0);
                if held.is_some_and(|(_, interest)| !interest.is_waiting()) {
                    self.answer(Reply::Active { id }, scope);
                }
            }
        }
    }

    /// Sets the policy, whatever the client's token allows.
    pub fn set_on_slow(&mut self, policy: OnSlow) -> Result<(), Refusal> {
        let session = &self.sessions[self.client];
        check_lane(session.transport(), !session.advertised().is_empty(), &policy)?;
        match (&policy, self.positions.is_following(self.client)) {
            _ if policy != OnSlow::Drop && self.values.is_viewer(self.client) => {
                return Err(views_stand_alone());
            }
            (OnSlow::Conflate(_), true) => return Err(conflation_has_no_positions()),
            (OnSlow::CatchUp, false) => {
                return Err(Refusal::new(
                    Code::Conflict,
                    "`catch-up` is for a connection that has asked for positions",
                ));
            }
            (OnSlow::CatchUp, true) => self.catalog.add_reader(self.client),
            _ => {}
        }
        self.sessions.handle_on_slow(self.client, policy, self.now, self.outbox);
        Ok(())
    }

    /// Replaces a filter for an operator, and tells the client.
    pub fn change_subscription(
        &mut self,
        id: SubscriptionId,
        filter: String,
        params: Params,
    ) -> Result<(), Refusal> {
        self.update(id, Some(filter.clone()), params.clone())?;
        self.answer(Reply::Changed { id, filter, params }, Scope::Here);
        Ok(())
    }

    /// Ends a subscription for an operator, and tells the client.
    pub fn remove_subscription(&mut self, id: SubscriptionId) -> Result<(), Refusal> {
        self.end_subscription(id, Refusal::new(Code::Removed, "an operator removed the subscription"))
    }

    /// Ends a subscription, and tells the client why.
    pub fn end_subscription(&mut self, id: SubscriptionId, refusal: Refusal) -> Result<(), Refusal> {
        self.unsubscribe(id)?;
        self.answer(Reply::Ended { id, refusal }, Scope::Here);
        Ok(())
    }

    fn describe_named(&mut self, name: &str) -> Result<Granted, Refusal> {
        Schema::check_name(name).map_err(|error| Refusal::new(Code::NotFound, error))?;
        let grant = self.sessions[self.client].grant();
        let allowed = grant.may_publish(name) || grant.may_subscribe(name) || grant.declare || grant.read;
        grant.require(allowed, format_args!("publish or subscribe to `{name}`"))?;
        self.sessions[self.client].check_room_for_type()?;
        self.describe(self.catalog.types().declared(name)?);
        Ok(Granted::Here)
    }

    fn declare(&mut self, schema: Arc<Schema>) -> Result<Granted, Refusal> {
        let grant = self.sessions[self.client].grant();
        grant.require(grant.declare, "declare types")?;
        self.sessions[self.client].check_room_for_type()?;
        let type_id =
            self.catalog.declare(self.catalog.types().fitted(schema), Some(self.client), self.tuning)?;
        self.describe(type_id);
        Ok(Granted::Everywhere)
    }

    fn advertise(&mut self, schema: Arc<Schema>) -> Result<Granted, Refusal> {
        let session = &self.sessions[self.client];
        let grant = session.grant();
        grant.require(grant.may_publish(schema.name()), format_args!("publish `{}`", schema.name()))?;
        check_lane(session.transport(), true, session.on_slow())?;
        session.check_room_for_type()?;
        // Only a client that knows revisions takes its layout from the type that it is sent.
        let (types, has_revisions) = (self.catalog.types(), session.identity().features & REVISIONS != 0);
        let schema = if has_revisions { types.fitted(schema) } else { schema };
        let held = types.declared(schema.name()).ok().and_then(|type_id| types.schema(type_id));
        held.filter(|held| held.reconcile(&schema).is_ok())
            .map_or(Ok(()), |held| check_publisher(held, &schema))?;
        let type_id = self.catalog.declare(schema, Some(self.client), self.tuning)?;
        self.describe(type_id);
        let is_new = self.sessions[self.client].handle_advertise(type_id);
        if is_new {
            let source = self.sources.digest_of(self.client);
            self.catalog.add_publisher(Advertisement { type_id, source, has_published: false });
            self.outbox.after().push(self.client, Command::Admit(type_id, Some(type_id)));
        }
        Ok(Granted::Everywhere)
    }

    fn subscribe(
        &mut self,
        id: SubscriptionId,
        type_name: &str,
        filter: &str,
        params: &Params,
    ) -> Result<Granted, Refusal> {
        let grant = self.sessions[self.client].grant();
        grant.require(grant.may_subscribe(type_name), format_args!("subscribe to `{type_name:.255}`"))?;
        let standing = self.catalog.subscribe(self.client, id, type_name, filter, params, self.tuning)?;
        self.give_pass();
        match standing {
            Standing::Waiting => Ok(Granted::Waiting),
            Standing::Activated(type_id) => {
                self.describe(type_id);
                Ok(self.in_force())
            }
            Standing::Replaced => Ok(self.in_force()),
        }
    }

    fn subscribe_all(&mut self, pattern: Pattern) -> Result<Granted, Refusal> {
        self.patterns.handle_pattern(&self.sessions[self.client], pattern, self.tuning)?;
        self.give_pass();
        Ok(Granted::Everywhere)
    }

    fn give_pass(&mut self) {
        if let Some(pass) =
            self.positions.poll_pass(self.client, self.sessions[self.client].grant(), self.now)
        {
            self.outbox.before().reply(self.client, &Reply::Pass(pass));
        }
    }

    fn follow(&mut self, since: Since, until: Until) -> Result<Granted, Refusal> {
        let session = &self.sessions[self.client];
        if self.positions.is_following(self.client) || self.catalog.interests().count_of(self.client) > 0 {
            return Err(Refusal::new(
                Code::Protocol,
                "a connection asks for positions once, before it subscribes",
            ));
        }
        if let OnSlow::Conflate(_) = session.on_slow() {
            return Err(conflation_has_no_positions());
        }
        if self.values.is_viewer(self.client) {
            return Err(views_stand_alone());
        }
        let plan = self.positions.handle_follow((self.client, session.grant()), since, until, self.now)?;
        if plan.is_held || plan.ends_now {
            self.catalog.add_reader(self.client);
        }
        self.outbox.before().push(self.client, Command::Follow(Box::new(plan)));
        Ok(Granted::Here)
    }

    fn view(&mut self, viewing: Viewing) -> Result<Granted, Refusal> {
        let session = &self.sessions[self.client];
        if self.values.is_viewer(self.client) || self.catalog.interests().count_of(self.client) > 0 {
            return Err(Refusal::new(
                Code::Protocol,
                "a connection asks for views once, before it subscribes",
            ));
        }
        let is_plain = *session.on_slow() == OnSlow::Drop && session.transport() != Transport::Udp;
        if !is_plain || self.positions.is_following(self.client) {
            return Err(views_stand_alone());
        }
        self.catalog.add_viewer(self.client);
        self.values.add_viewer(session, viewing, self.outbox);
        Ok(Granted::Here)
    }

    fn read(&mut self) -> Result<Granted, Refusal> {
        if !self.positions.is_following(self.client) {
            return Err(Refusal::new(Code::Protocol, "a `Read` must follow a `Follow`"));
        }
        self.outbox.after().push(self.client, Command::Read);
        Ok(Granted::Here)
    }

    fn name_source(&mut self, name: &str) -> Result<Granted, Refusal> {
        let (stream, home) = self.sources.handle_publisher(&self.sessions[self.client], name, self.tuning)?;
        self.outbox.before().push(self.client, Command::Source(stream, home));
        Ok(self.sync())
    }

    fn sync(&mut self) -> Granted {
        if self.sources.is_publisher(self.client) {
            self.outbox.after().push(self.client, Command::ReportSource(self.positions.are_sources_shared()));
        }
        Granted::Synced
    }

    fn sync_durably(&mut self, request: RequestId) -> Result<Granted, Refusal> {
        self.positions.check_storage(self.tuning)?;
        self.outbox.after().push(self.client, Command::Store(request));
        Ok(self.sync())
    }

    fn update(
        &mut self,
        id: SubscriptionId,
        filter: Option<String>,
        params: Params,
    ) -> Result<Granted, Refusal> {
        match self.catalog.update(self.client, id, filter, params, self.tuning)? {
            Standing::Waiting => Ok(Granted::Here),
            Standing::Activated(type_id) => {
                self.handle_activation(id, Ok(type_id));
                Ok(self.in_force())
            }
            Standing::Replaced => Ok(self.in_force()),
        }
    }

    /// A view loses nothing while it spreads, and its marker says when that is over.
    fn in_force(&self) -> Granted {
        if self.values.is_viewer(self.client) { Granted::Here } else { Granted::Upstream }
    }

    fn unsubscribe(&mut self, id: SubscriptionId) -> Result<Granted, Refusal> {
        let existed = self.catalog.remove(self.client, id.0);
        if existed { Ok(Granted::Here) } else { Err(no_subscription(id)) }
    }

    fn choose_on_slow(&mut self, policy: OnSlow) -> Result<Granted, Refusal> {
        let grant = self.sessions[self.client].grant();
        grant.require(policy != OnSlow::Block || grant.block, "block publishers")?;
        if matches!(&policy, OnSlow::Conflate(field) if !(1..=255).contains(&field.len())) {
            return Err(Refusal::new(Code::NotFound, "conflating needs a field's name, of 1 to 255 bytes"));
        }
        self.set_on_slow(policy)?;
        Ok(Granted::Everywhere)
    }

    /// A lane begins where both directions are silent, so that neither is cut inside a frame.
    fn open_lane(&mut self, wish: LaneWish) -> Result<Granted, Refusal> {
        let session = &mut self.sessions[self.client];
        let is_silent = session.transport() == Transport::Tcp
            && !session.knows_any_type()
            && !self.acks.holds_any_for(self.client)
            && self.catalog.interests().count_of(self.client) == 0;
        if !is_silent {
            return Err(Refusal::new(Code::Protocol, "a lane must be a connection's first request"));
        }
        self.lanes.handle_wish(session, wish, self.tuning, self.outbox)?;
        Ok(Granted::Here)
    }

    fn describe(&mut self, type_id: TypeId) {
        if let Some(schema) = self.catalog.types().schema(type_id) {
            self.sessions[self.client].describe(type_id, schema, self.outbox);
        }
    }

    fn answer(&mut self, reply: Reply, scope: Scope) {
        self.acks.handle_answer(self.client, reply, scope, self.outbox);
    }
}

fn unnamed_feature() -> Refusal {
    Refusal::new(Code::Protocol, "a request needs a feature that the Hello did not name")
}

fn views_stand_alone() -> Refusal {
    let message = "a view gets the newest values at its reader's pace and loses none, so it goes with no history, \
                   positions, policy for slow subscribers or UDP";
    Refusal::new(Code::Conflict, message)
}

fn conflation_has_no_positions() -> Refusal {
    Refusal::new(
        Code::Conflict,
        "a subscriber that conflates gets events out of order, so it cannot have positions or history",
    )
}

/// The most that compiling a filter's regular expressions can take.
fn pattern_work(filter: &str) -> usize {
    const WORK_PER_PATTERN: usize = 64;
    // Most filters have no `x`, which a loop without an early end sees many bytes at a time.
    if !filter.bytes().fold(false, |has_x, byte| has_x | (byte | 0x20 == b'x')) {
        return 0;
    }
    let words = filter.as_bytes().array_windows::<6>();
    words.filter(|word| word.eq_ignore_ascii_case(b"regexp")).count() * WORK_PER_PATTERN
}
