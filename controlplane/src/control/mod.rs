//! The control plane's parts, wired together: notices and time in, commits out.

mod operating;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_dataplane::memory::Memory;
use tamis_dataplane::{Command, Commit, Ending, InterfaceId, Notice, Placement, Routes, Settings};
use tamis_store::{Epoch, History, Limits};
use tamis_wire::frame::Frame;
use tamis_wire::message::link::{Adjacency, LinkId, RouterId};
use tamis_wire::message::{FEATURES, Refusal};

use crate::acks::Acks;
use crate::catalog::{self, Activation, Catalog, Party};
use crate::network::{Context, Link, Network};
use crate::outbox::Outbox;
use crate::patterns::Patterns;
use crate::positions::Positions;
use crate::requests::Requests;
use crate::scheduler::{Input, QUANTUM, Scheduler, Turn};
use crate::sessions::{self, Closed, Handshakes, LaneEndpoints, Lanes, Message, Origin, Session, Sessions};
use crate::sources::Sources;
use crate::tuning::{Tuning, ms};

/// How often deadlines and heartbeats are looked at.
const TICK: Duration = Duration::from_millis(50);
/// A frame counts as one more unit of work for each so many bytes of it, and of what it is answered with.
const WORK_BYTES: usize = 256;

/// One router's control plane.
pub struct Control {
    scheduler: Scheduler,
    sessions: Sessions,
    handshakes: Handshakes,
    lanes: Lanes,
    catalog: Catalog,
    positions: Positions,
    sources: Sources,
    patterns: Patterns,
    history: Arc<History>,
    placement: Placement,
    network: Network,
    acks: Acks,
    outbox: Outbox,
    tuning: Tuning,
    memory: Arc<Memory>,
    /// What a `limit.memory_bytes` of 0 stands for.
    default_memory_bytes: usize,
    random: StdRng,
    started: Instant,
    now: Instant,
    next_tick: Instant,
    step_work: usize,
    /// Whether the last step left background work undone.
    has_backlog: bool,
}

/// For whoever runs it beside the cores.
impl Control {
    /// A router with no types and no connections. Everything that it draws at random follows from `seed`.
    pub fn new(name: String, tuning: Tuning, placement: Placement, seed: [u8; 32], now: Instant) -> Self {
        let (mut random, memory) = (StdRng::from_seed(seed), Arc::<Memory>::default());
        // It is drawn apart, so that the other draws do not depend on it.
        let mut drawn = StdRng::from_seed(seed.map(|byte| !byte));
        let history =
            Arc::new(History::new(Epoch::new(drawn.random(), 0, placement.cores()), now, drawn.random()));
        let mut control = Self {
            positions: Positions::new(history.clone()),
            sources: Sources::new(history.clone(), memory.clone(), placement, now),
            patterns: Patterns::default(),
            history,
            placement,
            catalog: Catalog::new(random.random(), memory.clone()),
            network: Network::new(RouterId(random.random()), name),
            lanes: Lanes::new(placement, StdRng::from_rng(&mut random)),
            scheduler: Scheduler::default(),
            sessions: Sessions::new(placement, memory.clone()),
            handshakes: Handshakes::new(FEATURES),
            acks: Acks::default(),
            outbox: Outbox::default(),
            tuning,
            default_memory_bytes: memory.limit(),
            memory,
            random,
            started: now,
            now,
            next_tick: now,
            step_work: 0,
            has_backlog: false,
        };
        control.set_default_memory(control.default_memory_bytes);
        control
    }

    /// Says what a `limit.memory_bytes` of 0 stands for. Without this, it is no limit.
    pub fn set_default_memory(&mut self, bytes: usize) {
        self.default_memory_bytes = bytes;
        self.memory.set_limit(self.tuning.memory_limit(bytes));
        self.history.set_limits(self.history_limits());
        self.memory.set_aside(self.history.pool_bytes());
    }

    /// How much history the tuning allows.
    pub fn history_limits(&self) -> Limits {
        self.tuning.history_limits(self.memory.limit())
    }

    /// Gives it another history than the one it has, in memory and by a clock that starts at zero. No connection
    /// may be open yet.
    pub fn set_history(&mut self, history: Arc<History>) {
        self.positions = Positions::new(history.clone());
        self.sources = Sources::new(history.clone(), self.memory.clone(), self.placement, self.now);
        self.history = history;
        self.set_default_memory(self.default_memory_bytes);
    }

    /// Where the cores are to record.
    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// The settings for the cores to start with.
    pub fn settings(&self) -> Settings {
        self.tuning.settings(self.memory.limit())
    }

    /// The routes for the cores to start with.
    pub fn routes(&mut self) -> Routes {
        self.catalog.routes()
    }

    /// Says where clients may open lanes.
    pub fn set_lane_endpoints(&mut self, endpoints: LaneEndpoints) {
        self.lanes.set_endpoints(endpoints);
    }

    /// Tells the time, which holds for the calls that follow.
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    /// Every commit so far has been handed to the cores in full, at this time.
    pub fn handle_applied(&mut self, at: Instant) {
        self.acks.handle_applied(at);
    }

    /// Takes a new connection, for which there are `descriptors` in all. The next commit opens it.
    pub fn open(&mut self, origin: Origin, descriptors: u64) -> Result<InterfaceId, Refusal> {
        let is_peer = self.network.peers().contains(origin.address());
        let charge = self.sessions.check_room(&origin, is_peer, descriptors, &self.tuning);
        if let (Err(refusal), Origin::Dialled(address)) = (&charge, &origin) {
            self.handle_dial_failure(address, refusal.to_string());
        }
        let id = self.sessions.handle_open(origin, charge?, self.now, &mut self.outbox);
        self.scheduler.handle_open(id);
        self.acks.handle_open(
            id,
            self.sessions[id].connection(),
            self.sessions[id].traffic().account.clone(),
        );
        if self.sessions[id].origin().is_dialled() {
            let greeting = self.network.greeting(LinkId { generation: 0, nonce: self.random.random() });
            self.handshakes.handle_dialled(id, greeting, &mut self.outbox);
        }
        Ok(id)
    }

    /// A peer could not be reached.
    pub fn handle_dial_failure(&mut self, address: &str, problem: String) {
        self.network.peers_mut().handle_failure(address, problem, self.now, &self.tuning, &mut self.random);
    }

    /// Takes news from a core. It is acted on in the next [`step`](Self::step).
    pub fn handle_notice(&mut self, from: InterfaceId, notice: Notice) {
        self.scheduler.handle_notice(from, notice, self.now);
    }

    /// When [`step`](Self::step) is next needed, if nothing arrives before.
    pub fn deadline(&self) -> Instant {
        if self.has_backlog || self.scheduler.has_work() || self.network.has_work() {
            return self.now;
        }
        self.network.deadline().map_or(self.next_tick, |deadline| deadline.min(self.next_tick))
    }

    /// Does a bounded amount of work, and returns what the cores must do about it.
    pub fn step(&mut self) -> Commit {
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.tick();
        }
        if self.network.has_peers() {
            self.positions.handle_linked(self.now);
        }
        let budget = self.tuning.snapshot_changes as usize;
        self.scheduler.start_round(budget);
        while let Some(turn) = self.scheduler.poll_turn() {
            self.serve(turn);
        }
        let served = self.scheduler.round_work();
        let (activated, summarized) = (self.activate(budget), self.catalog.build_summaries(budget));
        let needs_upkeep = self.catalog.maintain_index(1 + served.min(budget) / QUANTUM);
        self.step_work = served + activated + summarized;
        self.has_backlog = activated >= budget || summarized >= budget || needs_upkeep;
        self.transmit();
        self.acknowledge();
        while let Some((reader, wants)) = self.catalog.poll_wants() {
            self.outbox.before().push(reader, Command::Want(Arc::new(wants)));
        }
        self.sessions.handle_commit();
        self.outbox.poll_commit(self.catalog.poll_routes())
    }

    /// The work of the last step, in requests of the usual size.
    pub fn step_work(&self) -> usize {
        self.step_work
    }

    /// The next peer to dial. [`open`](Self::open) or [`handle_dial_failure`](Self::handle_dial_failure) answers it.
    pub fn poll_dial(&mut self) -> Option<String> {
        if self.sessions.is_stopping() { None } else { self.network.peers_mut().poll_dial(self.now) }
    }

    /// Tells everyone that the router is stopping, and drains their queues.
    pub fn stop(&mut self) {
        self.sessions.handle_stop(self.now, &mut self.outbox);
        self.propagate();
    }

    /// Whether it has been asked to [`stop`](Self::stop), and every connection has gone.
    pub fn has_stopped(&self) -> bool {
        self.sessions.is_stopping() && self.sessions.iter_from(0).all(Session::is_gone)
    }
}

/// One step, in its order.
impl Control {
    fn tick(&mut self) {
        self.handshakes.tokens_mut().handle_tick(self.now);
        self.sources.handle_tick(self.now, &self.tuning);
        let (network, mut context) = self.network();
        for (link, refusal) in network.handle_tick(&mut context) {
            self.end(link, Ending::Refused(refusal));
        }
        self.sessions.handle_tick(
            self.now,
            &self.tuning,
            |id| self.scheduler.has_input(id),
            &mut self.outbox,
        );
        self.propagate();
    }

    fn serve(&mut self, mut turn: Turn) {
        let id = turn.interface();
        while let Some(input) = turn.poll_input() {
            match input {
                Input::Frame(frame, arrived) => {
                    let (mut work, said) = (1 + frame.body.len() / WORK_BYTES, self.outbox.bytes());
                    match self.dispatch(id, frame, arrived, &mut work) {
                        Ok(()) => self.propagate(),
                        Err(refusal) => self.end(id, Ending::Refused(refusal)),
                    }
                    turn.charge(work + (self.outbox.bytes() - said) / WORK_BYTES);
                }
                Input::Consumed(bytes) => self.outbox.before().push(id, Command::Consumed(bytes)),
                Input::Ended(ending) => self.end(id, ending),
                Input::Gone => self.sessions[id].handle_gone(),
            }
        }
        if self.sessions[id].is_closing() {
            turn.charge(self.catalog.remove_some(id, turn.work_left()));
        }
        self.scheduler.handle_turn_end(turn);
        if self.sessions[id].is_gone() && self.scheduler.is_idle(id) {
            self.scheduler.handle_release(id);
            self.catalog.handle_release(id);
            self.sessions.handle_release(id);
        }
    }

    /// Passes a frame to the part that it is for. An error ends the connection.
    fn dispatch(
        &mut self,
        from: InterfaceId,
        frame: Frame<'_>,
        arrived: Instant,
        work: &mut usize,
    ) -> Result<(), Refusal> {
        let session = &mut self.sessions[from];
        match Message::decode(session, frame)? {
            None => {}
            Some(Message::Request(request)) => {
                let mut requests = self.requests(from);
                *work += requests.hidden_work(&request);
                requests.handle_request(request, arrived)?;
            }
            Some(Message::Link(message)) => {
                let (network, mut context) = self.network();
                network.handle_message(from, message, &mut context)?;
            }
            Some(Message::ClientHello(hello)) => {
                let name = &self.network.topology().own().name;
                self.handshakes.handle_client_hello(session, hello, name, &self.tuning, &mut self.outbox)?;
                self.catalog.handle_handshake(from, party(session));
            }
            Some(Message::PeerHello { greeting, token }) => {
                let own = self.network.greeting(greeting.link);
                let adjacency = Adjacency { link: own.link, peer: greeting.router };
                self.handshakes.handle_peer_hello(session, &greeting, token, own, &mut self.outbox)?;
                self.link_up(from, adjacency);
                self.extend_token(from, greeting.router);
            }
            Some(Message::PeerWelcome(greeting)) => {
                let address = session.origin().address().to_owned();
                let calls = self.network.links().to(greeting.router).map(|id| &self.sessions[id]);
                let shown =
                    calls.filter(|call| !call.origin().is_dialled()).find_map(|call| call.identity().token);
                let shown = self.network.peers_mut().handle_token(&address, shown);
                self.handshakes.handle_peer_welcome(&mut self.sessions[from], &greeting, shown)?;
                self.network.peers_mut().handle_linked(&address);
                self.link_up(from, Adjacency { link: greeting.link, peer: greeting.router });
            }
            Some(Message::PeerBye(refusal)) => {
                self.sessions.handle_bye(from, &refusal, self.now, &mut self.outbox)
            }
        }
        Ok(())
    }

    fn link_up(&mut self, id: InterfaceId, adjacency: Adjacency) {
        let session = &self.sessions[id];
        let (name, grant) = (session.identity().name.clone(), session.grant().clone());
        let (features, traffic) = (session.identity().features, session.traffic().clone());
        let link = Link::new(id, adjacency, name, features, grant, traffic);
        self.catalog.handle_handshake(id, party(session));
        let (network, mut context) = self.network();
        network.handle_link_up(link, &mut context);
    }

    /// The token that a `peer` has shown in a `call` holds for the links that this router has dialled to it too.
    fn extend_token(&mut self, call: InterfaceId, peer: RouterId) {
        if self.handshakes.has_peer_token() {
            self.network.peers_mut().handle_called(self.now);
        }
        let Some(token) = self.sessions[call].identity().token else { return };
        for id in Vec::from_iter(self.network.links().to(peer)) {
            let session = &mut self.sessions[id];
            if session.origin().is_dialled() {
                self.network.peers_mut().handle_token(session.origin().address(), Some(token));
                if let Err(refusal) = self.handshakes.handle_shown_token(session, token) {
                    self.end(id, Ending::Refused(refusal));
                }
            }
        }
    }

    fn end(&mut self, id: InterfaceId, ending: Ending) {
        self.sessions.handle_end(id, ending, self.now, &mut self.outbox);
        self.propagate();
    }

    /// Carries the events of the sessions and of the catalog to the other parts. It follows every change to either.
    fn propagate(&mut self) {
        while let Some(event) = self.sessions.poll_event() {
            match event {
                sessions::Event::Blocking(blocking) => {
                    self.network.handle_blocking_clients(blocking, &mut self.outbox)
                }
                sessions::Event::Closed(closed) => self.handle_closed(&closed),
            }
        }
        while let Some(event) = self.catalog.poll_event() {
            if let catalog::Event::Declared { type_id, schema, has_grown: true } = &event {
                self.sessions.handle_growth(*type_id, schema, &mut self.outbox);
            }
            if let catalog::Event::Declared { schema, has_grown: false, .. } = &event {
                self.patterns.handle_declared(schema.name());
            }
            let (network, mut context) = self.network();
            match event {
                catalog::Event::Declared { type_id, schema, .. } => {
                    network.handle_local_type(type_id, &schema, &mut context)
                }
                catalog::Event::PublisherAdded(type_id) => network.handle_publisher_added(type_id),
                catalog::Event::PublisherRemoved(type_id) => {
                    network.handle_publisher_removed(type_id, &context)
                }
            }
        }
    }

    fn handle_closed(&mut self, closed: &Closed) {
        self.positions.handle_close(closed.interface);
        self.sources.handle_close(closed.interface, self.now);
        self.patterns.handle_close(closed.interface);
        for &type_id in &closed.advertised {
            self.catalog.remove_publisher(type_id);
        }
        if closed.link_age.is_some() {
            let (network, mut context) = self.network();
            network.handle_link_down(closed.interface, &mut context);
        }
        self.network.peers_mut().handle_closed(closed, self.now, &self.tuning, &mut self.random);
        // Its turns remove its interests.
        self.scheduler.wake(closed.interface);
    }

    /// Puts waiting subscriptions into force, until that has been `limit` work. Returns the work.
    fn activate(&mut self, limit: usize) -> usize {
        let mut total = 0;
        while total < limit {
            let Some(Activation { interface, id, outcome, work }) = self.catalog.poll_activation() else {
                break;
            };
            self.requests(interface).handle_activation(id, outcome);
            total += work;
        }
        while total < limit && self.patterns.is_searching() {
            let found = self.patterns.poll_match(&self.catalog);
            total += found.map_or(1, |found| self.requests(found.client).handle_match(found));
        }
        total
    }

    fn transmit(&mut self) {
        let is_overdue = self.acks.is_overdue(self.now, ms(self.tuning.ack_ms));
        let (network, mut context) = self.network();
        network.poll_transmit(&mut context);
        // A publisher that is not yet acknowledged has lost nothing, so the links that open meanwhile
        // must not think of it when they announce their gaps.
        if network.is_settled() || is_overdue {
            network.announce_publishers(&mut context);
        }
    }

    /// Nothing is confirmed, to a peer or to a client, while subscriptions wait for a declared type.
    fn acknowledge(&mut self) {
        let is_complete = !self.catalog.is_activating() && !self.patterns.is_searching();
        if is_complete {
            self.network.poll_echoes(&mut self.outbox);
        }
        self.acks
            .handle_step(self.now, |confirmation| is_complete && self.network.poll_confirmed(confirmation));
        while let Some((client, due)) = self.acks.poll_due(self.now, ms(self.tuning.ack_ms)) {
            self.requests(client).handle_due(due);
        }
        while let Some(id) = self.sessions.poll_goodbye(&mut self.outbox) {
            self.acks.handle_close(id);
        }
        self.network.poll_probes(&mut self.outbox);
    }

    fn requests(&mut self, client: InterfaceId) -> Requests<'_> {
        let Self {
            now, tuning, sessions, lanes, catalog, positions, sources, patterns, acks, outbox, ..
        } = self;
        Requests {
            client,
            now: *now,
            tuning,
            sessions,
            lanes,
            catalog,
            positions,
            sources,
            patterns,
            acks,
            outbox,
        }
    }

    fn network(&mut self) -> (&mut Network, Context<'_>) {
        let Self { now, tuning, catalog, outbox, network, .. } = self;
        (network, Context { now: *now, tuning, catalog, outbox })
    }
}

fn party(session: &Session) -> Party {
    let (grant, usage) = (session.grant().clone(), session.identity().usage.clone());
    Party {
        grant,
        usage,
        traffic: session.traffic().clone(),
        is_link: session.phase() == sessions::Phase::Link,
    }
}
