//! The control plane's parts, wired together: notices and time in, commits out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_dataplane::memory::{Account, Memory};
use tamis_dataplane::{
    Command, Commit, Ending, InterfaceId, KeyedRun, LinkNotice, Notice, Placement, Routes, Settings,
};
use tamis_store::{Epoch, History, Limits};
use tamis_wire::filter::Params;
use tamis_wire::frame::Frame;
use tamis_wire::message::link::{LinkMessage, RouterId};
use tamis_wire::message::{FEATURES, OnSlow, Refusal, SubscriptionId, VALUES};

use crate::access::{Access, Grant};
use crate::acks::Acks;
use crate::admin::{Operator, Views};
use crate::catalog::{self, Activation, Advertisement, Catalog};
use crate::greetings::Greetings;
use crate::history_watch::HistoryWatch;
use crate::network::{Blockers, Context, Network};
use crate::outbox::Outbox;
use crate::patterns::Patterns;
use crate::positions::{Positions, Standing};
use crate::requests::Requests;
use crate::scheduler::{Input, QUANTUM, Scheduler, Turn};
use crate::sessions::{self, Closed, Handshakes, LaneEndpoints, Lanes, Message, Origin, Session, Sessions};
use crate::sources::Sources;
use crate::tuning::{Tuning, ms};
use crate::values::{self, Values};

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
    history_watch: HistoryWatch,
    placement: Placement,
    network: Network,
    values: Values,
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
    /// Whether it has ever had a peer.
    is_networked: bool,
    /// Whether it has had its links, or has waited long enough for them.
    is_ready: bool,
    /// The catalog's count of changes to audiences, when the network was last told what `block` subscribers want.
    blockers_told: Option<u64>,
    /// Since when it has been stopping, while it keeps its links to hand over.
    handing_over: Option<Instant>,
}

/// For whoever runs it beside the cores.
impl Control {
    /// A router with no types and no connections. Everything that it draws at random follows from `seed`.
    pub fn new(name: String, tuning: Tuning, placement: Placement, seed: [u8; 32], now: Instant) -> Self {
        Self::with_features(name, FEATURES, tuning, placement, seed, now)
    }

    /// The same with only these optional features. With none, it behaves as release 1 does among other routers.
    pub fn with_features(
        name: String,
        features: u64,
        tuning: Tuning,
        placement: Placement,
        seed: [u8; 32],
        now: Instant,
    ) -> Self {
        let (mut random, memory) = (StdRng::from_seed(seed), Arc::<Memory>::default());
        // It is drawn apart, so that the other draws do not depend on it.
        let mut drawn = StdRng::from_seed(seed.map(|byte| !byte));
        let history =
            Arc::new(History::new(Epoch::new(drawn.random(), 0, placement.cores()), now, drawn.random()));
        let mut control = Self {
            positions: Positions::new(history.clone()),
            sources: Sources::new(history.clone(), memory.clone(), placement, now),
            patterns: Patterns::default(),
            placement,
            catalog: Catalog::new(random.random(), memory.clone()),
            network: Network::new((RouterId(random.random()), name), features, &history, drawn.random()),
            values: Values::new(history.clone(), memory.clone(), drawn.random()),
            history,
            lanes: Lanes::new(placement, StdRng::from_rng(&mut random)),
            scheduler: Scheduler::default(),
            sessions: Sessions::new(placement, memory.clone()),
            handshakes: Handshakes::new(features),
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
            is_networked: false,
            is_ready: false,
            blockers_told: None,
            handing_over: None,
            history_watch: HistoryWatch::default(),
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
        self.network.set_history(&history);
        self.values.set_history(history.clone());
        self.history = history;
        self.set_default_memory(self.default_memory_bytes);
    }

    /// Where the cores are to record.
    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    /// The settings for the cores to start with.
    pub fn settings(&self) -> Settings {
        self.tuning.settings(self.memory.limit(), self.is_networked)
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
        if self.sessions[id].origin().is_dialled()
            && let Err(refusal) = self.greetings(id).handle_dialled()
        {
            self.end(id, Ending::Broken(refusal.message));
        }
        Ok(id)
    }

    /// A peer could not be reached.
    pub fn handle_dial_failure(&mut self, address: &str, problem: String) {
        self.network.peers_mut().handle_failure(address, problem, self.now, &self.tuning, &mut self.random);
    }

    /// Takes news from a core. It is acted on in the next [`step`](Self::step).
    pub fn handle_notice(&mut self, from: InterfaceId, notice: Notice) {
        match notice {
            Notice::Link(notice)
                if matches!(*notice, LinkNotice::Fetch { .. }) && self.sessions[from].is_closing() => {}
            Notice::Link(notice) => self.network.handle_notice(from, *notice),
            Notice::Drained => self.values.handle_drained(from),
            Notice::LastFrames(frames) => {
                let (values, _, mut context) = self.values();
                values.handle_last_frames(&frames, &mut context);
            }
            notice => self.scheduler.handle_notice(from, notice, self.now),
        }
    }

    /// When [`step`](Self::step) is next needed, if nothing arrives before.
    pub fn deadline(&self) -> Instant {
        if self.has_backlog || self.scheduler.has_work() || self.network.has_work() || self.values.has_work()
        {
            return self.now;
        }
        [self.network.deadline(), self.values.deadline()]
            .into_iter()
            .flatten()
            .fold(self.next_tick, Instant::min)
    }

    /// Does a bounded amount of work, and returns what the cores must do about it.
    pub fn step(&mut self) -> Commit {
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.tick();
        }
        self.review_network();
        let budget = self.tuning.snapshot_changes as usize;
        self.scheduler.start_round(budget);
        while let Some(turn) = self.scheduler.poll_turn() {
            self.serve(turn);
        }
        let served = self.scheduler.round_work();
        let (activated, summarized) = (self.activate(budget), self.catalog.build_summaries(budget));
        let needs_upkeep = self.catalog.maintain_index(1 + served.min(budget) / QUANTUM);
        self.transmit();
        self.review_network();
        let viewed = self.serve_views(budget);
        self.step_work = served + activated + summarized + viewed;
        self.has_backlog = activated.max(summarized).max(viewed) >= budget || needs_upkeep;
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

    /// Tells everyone that the router is stopping, and drains their queues. Links stay until it has handed over.
    pub fn stop(&mut self) {
        if self.sessions.is_stopping() {
            return;
        }
        let (network, context) = self.network();
        let hands_over = network.handle_stop(&context);
        self.handing_over = hands_over.then_some(self.now);
        self.sessions.handle_stop(hands_over, self.now, &mut self.outbox);
        self.propagate();
    }

    /// Whether it has been linked to each of its peers, or has waited for `timeout.ready_ms`.
    pub fn is_ready(&self) -> bool {
        self.is_ready || self.network.peers().is_empty()
    }

    /// Whether it has been asked to [`stop`](Self::stop), and every connection has gone.
    pub fn has_stopped(&self) -> bool {
        self.sessions.is_stopping() && self.sessions.iter_from(0).all(Session::is_gone)
    }
}

/// For operators.
impl Control {
    /// The tuning in force.
    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// Applies a tuning, without touching any connection.
    pub fn tune(&mut self, tuning: Tuning) {
        if tuning.summary_budget != self.tuning.summary_budget {
            self.catalog.set_summary_budget(tuning.summary_budget as usize);
        }
        self.tuning = tuning;
        self.set_default_memory(self.default_memory_bytes);
        self.outbox.tune(self.settings());
    }

    /// The tokens in force.
    pub fn access(&self) -> &Access {
        self.handshakes.access()
    }

    /// Makes an operator's change, and carries what follows from it to the other parts.
    pub fn operate<T>(&mut self, change: impl FnOnce(&mut Operator<'_>) -> T) -> T {
        let Self { now, tuning, sessions, handshakes, catalog, patterns, network, values, outbox, .. } = self;
        let now = *now;
        let outcome = change(&mut Operator {
            now,
            tuning,
            sessions,
            handshakes,
            catalog,
            patterns,
            network,
            values,
            outbox,
        });
        self.propagate();
        outcome
    }

    /// Takes back some of the values that the history's journal holds, before any connection opens.
    pub(crate) fn restore_values(&mut self, type_name: &str, token: &str, items: &[u8]) {
        let Ok(type_id) = self.catalog.types().declared(type_name) else { return };
        let (values, _, context) = self.values();
        values.restore(type_id, token, items, &context);
    }

    /// That was the last of them. Other routers will be offered the types that have any.
    pub(crate) fn handle_values_restored(&mut self) {
        self.values.handle_restored(self.now);
        self.network.set_history(&self.history);
    }

    /// Changes what happens when a client falls behind.
    pub fn change_on_slow(&mut self, connection: u64, policy: OnSlow) -> Result<(), Refusal> {
        self.requests(self.sessions.find_client(connection)?).set_on_slow(policy)?;
        self.propagate();
        Ok(())
    }

    /// Replaces a subscription's filter, and tells its client.
    pub fn change_subscription(
        &mut self,
        connection: u64,
        id: SubscriptionId,
        filter: String,
        params: Params,
    ) -> Result<(), Refusal> {
        self.requests(self.sessions.find_client(connection)?).change_subscription(id, filter, params)?;
        self.propagate();
        Ok(())
    }

    /// Ends a subscription, and tells its client.
    pub fn remove_subscription(&mut self, connection: u64, id: SubscriptionId) -> Result<(), Refusal> {
        self.requests(self.sessions.find_client(connection)?).remove_subscription(id)?;
        self.propagate();
        Ok(())
    }

    /// An account for what the holder of a token makes the API hold.
    pub fn open_account(&self, grant: &Grant) -> Arc<Account> {
        let usage = self.handshakes.tokens().get(&grant.name);
        Account::new(self.memory.clone(), usage.map(|usage| usage.quota.clone()))
    }

    /// What there is to see.
    pub fn view(&self) -> Views<'_> {
        let Self { sessions, catalog, network, values, acks, memory, now, .. } = self;
        let (tokens, uptime) = (self.handshakes.tokens(), *now - self.started);
        Views { sessions, catalog, network, values, acks, tokens, memory, now: *now, uptime }
    }
}

/// One step, in its order.
impl Control {
    fn tick(&mut self) {
        self.handshakes.tokens_mut().handle_tick(self.now);
        self.sources.handle_tick(self.now, &self.tuning);
        self.values.handle_tick(self.now, &self.tuning);
        if self
            .handing_over
            .take_if(|since| self.network.has_handed_over() || self.now - *since >= ms(self.tuning.drain_ms))
            .is_some()
        {
            self.sessions.handle_stop(false, self.now, &mut self.outbox);
            self.propagate();
        }
        if self.network.links().count() > 0 {
            self.history_watch.handle_tick(&self.history, &self.tuning, self.now);
        }
        self.catalog.summaries_mut().handle_tick(self.now, 1 + self.network.tree().next_hops.len());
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

    /// Carries how the network stands to the parts that depend on it.
    fn review_network(&mut self) {
        if !self.is_networked && self.network.has_peers() {
            self.is_networked = true;
            self.acks.handle_networked();
            self.outbox.tune(self.settings());
        }
        let (is_unnumbered, is_active) = (!self.network.tree().is_numbered, self.network.is_active());
        self.positions.handle_standing(
            Standing { is_networked: self.is_networked, is_unnumbered, is_active },
            self.now,
        );
        if !self.is_ready {
            let is_linked = self.network.peers().are_all_linked() && self.network.is_settled();
            self.is_ready = is_linked || self.now - self.started >= ms(self.tuning.ready_ms);
        }
        let (network, context) = self.network();
        if let Some(origins) = network.poll_origins(&context) {
            self.positions.handle_origins(origins.clone());
            self.values.handle_origins(&origins);
            self.catalog.set_origins(origins);
        }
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
        if let Some(run) = KeyedRun::read(frame) {
            let (values, sessions, mut context) = self.values();
            *work = values.handle_run(run, Some(&sessions[from]), &mut context);
            return Ok(());
        }
        let session = &self.sessions[from];
        let has_values = session.identity().features & VALUES != 0;
        match Message::decode(session, frame)? {
            None => {}
            Some(Message::Request(request)) => {
                let mut requests = self.requests(from);
                *work += requests.hidden_work(&request);
                requests.handle_request(request, arrived)?;
            }
            Some(Message::Link(message @ (LinkMessage::Ask { .. } | LinkMessage::Answer { .. })))
                if has_values =>
            {
                let (values, _, mut context) = self.values();
                *work += values.handle_message(from, (message, frame.header.frame_bytes()), &mut context)?;
            }
            Some(Message::Link(message)) => {
                let (network, mut context) = self.network();
                network.handle_message(from, message, &mut context)?;
            }
            Some(Message::Opening(opening)) => self.greetings(from).handle_opening(opening)?,
            Some(Message::PeerBye(refusal)) => {
                self.sessions.handle_bye(from, &refusal, self.now, &mut self.outbox)
            }
        }
        Ok(())
    }

    fn end(&mut self, id: InterfaceId, ending: Ending) {
        self.sessions.handle_end(id, ending, self.now, &mut self.outbox);
        self.propagate();
    }

    /// Puts waiting subscriptions into force, until that has been `limit` work. Returns the work.
    fn activate(&mut self, limit: usize) -> usize {
        let mut total = 0;
        while total < limit {
            let Some(Activation { interface, id, outcome, work }) = self.catalog.poll_activation() else {
                break;
            };
            outcome.into_iter().for_each(|outcome| self.requests(interface).handle_activation(id, outcome));
            total += work;
        }
        while total < limit && self.patterns.is_searching() {
            let found = self.patterns.poll_match(&self.catalog);
            total += found.map_or(1, |found| self.requests(found.client).handle_match(found));
        }
        total
    }

    fn transmit(&mut self) {
        while let Some((client, sources)) = self.positions.poll_resumed() {
            self.network.handle_resumed(client, sources);
        }
        let changes = Some(self.catalog.audience_changes());
        if self.is_networked && std::mem::replace(&mut self.blockers_told, changes) != changes {
            let clients = self.sessions.blocking();
            let types = clients.iter().flat_map(|&client| self.catalog.types_of(client)).collect();
            self.network
                .handle_blocking_clients(Blockers { any: !clients.is_empty(), types }, &mut self.outbox);
        }
        let is_overdue = self.acks.is_overdue(self.now, ms(self.tuning.ack_ms));
        let (network, mut context) = self.network();
        network.poll_transmit(&mut context);
        // A publisher that is not yet acknowledged has lost nothing, so the links that open meanwhile
        // must not think of it when they announce their gaps.
        if network.is_settled() || is_overdue {
            network.announce_publishers(&mut context);
        }
    }

    /// Returns the work.
    fn serve_views(&mut self, budget: usize) -> usize {
        while let Some((client, id, refusal)) = self.values.poll_ended() {
            self.requests(client).end_subscription(id, refusal).ok();
        }
        self.propagate_to_values();
        let (values, _, mut context) = self.values();
        values.work(budget, &mut context)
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
        self.values.put_markers(|id| is_complete && !self.acks.holds_any_for(id), self.now, &mut self.outbox);
        while let Some(id) = self.sessions.poll_goodbye(&mut self.outbox) {
            self.acks.handle_close(id);
        }
        self.network.poll_probes(&mut self.outbox);
    }
}

/// Each part's events, carried to the others.
impl Control {
    /// Carries the events of the sessions and of the catalog to the other parts. It follows every change to either.
    fn propagate(&mut self) {
        self.propagate_closings();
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
                    network.handle_local_type(type_id, &schema, &mut context);
                    self.propagate_to_values();
                    let (values, _, mut context) = self.values();
                    values.handle_type(type_id, &schema, &mut context);
                }
                catalog::Event::Outgrown(type_id, refusal) => {
                    let publishes = |session: &Session| session.advertised().contains(&type_id);
                    self.sessions.end_all(publishes, &refusal, self.now, &mut self.outbox);
                    self.propagate_closings();
                }
                catalog::Event::Superseded(type_id) => self.values.handle_type_removed(type_id, self.now),
                catalog::Event::PublisherAdded(added) => network.handle_publisher_added(added, &context),
                catalog::Event::PublisherRemoved(removed) => {
                    network.handle_publisher_removed(removed, &context)
                }
            }
        }
        self.propagate_to_values();
    }

    fn propagate_closings(&mut self) {
        while let Some(event) = self.sessions.poll_event() {
            match event {
                sessions::Event::Blocking => self.blockers_told = None,
                sessions::Event::Closed(closed) => self.handle_closed(&closed),
            }
        }
    }

    fn propagate_to_values(&mut self) {
        while let Some((link, type_id, is_admitted)) = self.catalog.summaries_mut().poll_admission() {
            let (values, _, mut context) = self.values();
            values.handle_admission(link, type_id, is_admitted, &mut context);
        }
        while let Some(change) = self.catalog.poll_view_change() {
            self.values.handle_view(change, self.now);
        }
    }

    fn handle_closed(&mut self, closed: &Closed) {
        self.positions.handle_close(closed.interface);
        let (source, has_published) = (self.sources.digest_of(closed.interface), closed.has_published);
        self.sources.handle_close(closed.interface, self.now);
        self.patterns.handle_close(closed.interface);
        for &type_id in &closed.advertised {
            self.catalog.remove_publisher(Advertisement { type_id, source, has_published });
        }
        let (network, mut context) = self.network();
        network.handle_closed(closed, &mut context);
        self.network.peers_mut().handle_closed(closed, self.now, &self.tuning, &mut self.random);
        let (values, _, mut context) = self.values();
        values.handle_close(closed.interface, &mut context);
        // Its turns remove its interests.
        self.scheduler.wake(closed.interface);
    }
}

/// The parts, lent to whatever needs several of them for one call.
impl Control {
    fn greetings(&mut self, id: InterfaceId) -> Greetings<'_> {
        let Self {
            now, tuning, catalog, outbox, history, random, sessions, handshakes, lanes, network, ..
        } = self;
        let context = Context { now: *now, tuning, catalog, outbox, history };
        Greetings { id, random, sessions, handshakes, lanes, network, context }
    }

    fn requests(&mut self, client: InterfaceId) -> Requests<'_> {
        let Self {
            now,
            tuning,
            sessions,
            lanes,
            catalog,
            positions,
            sources,
            patterns,
            values,
            acks,
            outbox,
            ..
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
            values,
            acks,
            outbox,
        }
    }

    fn values(&mut self) -> (&mut Values, &Sessions, values::Context<'_>) {
        let Self { now, tuning, catalog, network, handshakes, outbox, values, sessions, .. } = self;
        let (now, is_networked, tokens) = (*now, self.is_networked, handshakes.tokens());
        (values, sessions, values::Context { now, is_networked, tuning, catalog, network, tokens, outbox })
    }

    fn network(&mut self) -> (&mut Network, Context<'_>) {
        let Self { now, tuning, catalog, outbox, network, history, .. } = self;
        (network, Context { now: *now, tuning, catalog, outbox, history })
    }
}
