//! Current values: the newest event for each key, and the views that follow them. `docs/delivery.md` has the rules.
//!
//! In the order that a keyed event meets them:
//!
//! - `writes`: gives it a version from the `clock`, if one of the `holders` can pay for it.
//! - `tables`: keep it, with the `saver` for the disk and `upkeep` for what falls due. They note the `changes`.
//! - `views`: finds those that it concerns in the `watch`. Each `view` tests it with its `query`.
//! - `reader`: a client or a link, which gets it once, as its `outlet` has room.
//!
//! Between routers, `feeds` carry views and `claims` toward the origins, and `askers` are their far ends. `exchange` takes
//! the messages of both.
//!
//! A core puts a copy of each keyed event among its publisher's requests. Values therefore share that publisher's turns
//! and its bounded backlog, and a sync is answered behind them. A type without a key pays for one test in each burst.
//!
//! While a view's reader keeps up, each change goes out at once. At most 256 KiB wait in a client's queue, and 128 KiB
//! on a link. A table builds a grid when a view first bounds its fields. A type has up to eight grids, and one that is
//! unused for 5 to 10 minutes is dropped.
//!
//! The far router of a feed serves its boxes as views of its own, with the link as their reader, and passes them on.
//! The near router keeps what comes back as copies, and serves its views from those with their exact filters. A version
//! is a time and a digest of the origin's identity. When two parts of a network meet, all keys are claimed again.

mod askers;
mod changes;
mod claims;
mod clock;
mod exchange;
mod feeds;
mod holders;
mod outlet;
mod query;
mod reader;
mod saver;
mod tables;
mod upkeep;
mod view;
mod views;
mod watch;
mod writes;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ring::signature::KeyPair;
use tamis_dataplane::memory::{Account, Charge, Memory, Term};
use tamis_dataplane::{Command, InterfaceId, KeyedRun, Origin};
use tamis_store::History;
use tamis_store::values::{Label, Slot};
use tamis_wire::frame::{Frame, Header, TypeId};
use tamis_wire::keyed::Key;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{Refusal, Reply, SubscriptionId};
use tamis_wire::{Event, Schema};

use self::askers::Askers;
use self::claims::Claims;
use self::clock::{Clock, origin_of};
use self::exchange::Exchange;
use self::feeds::Feeds;
use self::outlet::{Address, Outlet};
use self::query::Query;
use self::saver::Saved;
pub use self::tables::Counts;
use self::tables::Tables;
use self::upkeep::Upkeep;
use self::views::{News, Views};
use self::writes::Writes;
use crate::catalog::{Catalog, ViewChange};
use crate::network::Network;
use crate::outbox::Outbox;
use crate::passes::signing_key;
use crate::sessions::Session;
use crate::tokens::Tokens;
use crate::tuning::{Tuning, ms};

/// Work here is counted in look-ups of a key. So many take as long as a request of the usual size.
const WORK_PER_REQUEST: usize = 16;
/// A router that has never had a peer needs its tombstones only until one that is about to call has done so.
const LONE_TOMBSTONE_LIFE: Duration = Duration::from_secs(10);

/// What the values are lent for one call.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub tuning: &'a Tuning,
    /// Whether the router has ever had a peer.
    pub is_networked: bool,
    pub catalog: &'a Catalog,
    pub network: &'a Network,
    pub tokens: &'a Tokens,
    pub outbox: &'a mut Outbox,
}

pub(crate) struct Values {
    tables: Tables,
    views: Views,
    feeds: Feeds,
    askers: Askers,
    claims: Claims,
    upkeep: Upkeep,
    clock: Clock,
    history: Arc<History>,
    memory: Arc<Memory>,
    /// The grids are nobody's in particular.
    grid_charge: Charge,
    /// Since when the routers have not agreed on a tree.
    unsettled_since: Option<Instant>,
    ended: VecDeque<(InterfaceId, SubscriptionId, Refusal)>,
}

/// Types, publishers and the disk.
impl Values {
    /// `seed` keys its hashes.
    pub fn new(history: Arc<History>, memory: Arc<Memory>, seed: u64) -> Self {
        let (feeds, askers, claims, upkeep, clock, unsettled_since, ended) = Default::default();
        let (tables, views) = (Tables::new(history.clone()), Views::new(seed));
        let grid_charge = Charge::new(Account::new(memory.clone(), None));
        let mut values = Self {
            tables,
            views,
            feeds,
            askers,
            claims,
            upkeep,
            clock,
            history,
            memory,
            grid_charge,
            unsettled_since,
            ended,
        };
        values.set_history(values.history.clone());
        values
    }

    /// The router has another history. It has no value yet.
    pub fn set_history(&mut self, history: Arc<History>) {
        self.clock.set_origin(origin_of(signing_key(&history).public_key().as_ref()));
        *self.tables.saver() = saver::Saver::new(history.clone());
        self.history = history;
    }

    /// Those of one type, or of all.
    pub fn counts(&self, type_id: Option<TypeId>) -> Counts {
        type_id.map_or_else(|| self.tables.total_counts(), |type_id| self.tables.counts(type_id))
    }

    /// How many views it serves, for its own clients and for other routers.
    pub fn view_count(&self) -> usize {
        self.views.count()
    }

    /// A type is new, or has grown.
    pub fn handle_type(&mut self, type_id: TypeId, schema: &Arc<Schema>, context: &mut Context<'_>) {
        if !schema.key().is_empty() {
            self.tables.handle_type(type_id, schema);
            for link in context.catalog.summaries().of_type(type_id).iter().map(|upstream| upstream.link()) {
                self.exchange(link, context).open_feed(type_id);
            }
        }
    }

    /// A type has been removed or superseded, and its values go with it.
    pub fn handle_type_removed(&mut self, type_id: TypeId, now: Instant) {
        let Some(mut editor) = self.tables.edit(type_id) else { return };
        let schema = editor.table().schema().clone();
        (0..editor.table().end().0).for_each(|slot| editor.remove(Slot(slot)));
        self.tables.drain_changes(|_| {});
        self.tables.saver().handle_type_removed(schema.name());
        self.upkeep.begin_rewrite(now, &mut self.tables);
    }

    /// Keeps a publisher's events, and tells it of those for which there is no room. Returns the work.
    pub fn handle_run(
        &mut self,
        run: KeyedRun<'_>,
        publisher: Option<&Session>,
        context: &mut Context<'_>,
    ) -> usize {
        let type_id = Header::peek(run.frames).map_or(TypeId::ANY, Header::type_id);
        if type_id == TypeId::ANY || !context.catalog.types().is_current(type_id) {
            return 1;
        }
        let mut writes = Writes {
            run,
            holder: self.holder_of(run.token, context.tokens),
            clock: &mut self.clock,
            publisher: publisher.map(|session| &*session.traffic().account),
            tombstone_life: if context.is_networked {
                ms(context.tuning.tombstone_ms)
            } else {
                LONE_TOMBSTONE_LIFE
            },
            new_keys: vec![],
            refused: vec![],
        };
        let (work, Writes { new_keys, refused, .. }) = (writes.apply(type_id, &mut self.tables), writes);
        if !new_keys.is_empty() && self.feeds.count(type_id) > 0 {
            self.claims.add(type_id, new_keys);
        }
        for ((nth, refusal), session) in
            refused.into_iter().filter_map(|it| Some((it, publisher.filter(|it| !it.is_closing())?)))
        {
            context.outbox.after().answer(session.id(), &Reply::Rejected { nth, refusal });
        }
        1 + (work + self.spread(type_id, context)) / WORK_PER_REQUEST
    }

    /// Keeps those of a publisher that has gone.
    pub fn handle_last_frames(&mut self, mut frames: &[u8], context: &mut Context<'_>) {
        for run in std::iter::from_fn(|| Frame::split_off(&mut frames)).filter_map(KeyedRun::read) {
            self.handle_run(run, None, context);
        }
    }

    /// Takes the items of one of the journal's entries, which a token has paid for.
    pub fn restore(&mut self, type_id: TypeId, token: &str, items: &[u8], context: &Context<'_>) {
        let (holder, now_ns) = (self.holder_of(token, context.tokens), self.now_ns(context.now));
        let Some(mut editor) = self.tables.edit(type_id) else { return };
        let schema = editor.table().schema().clone();
        self.history.note_schema(type_id, &schema);
        for (saved, bytes) in saver::items(items).filter(|(_, bytes)| Key::parse(&schema, bytes).is_ok()) {
            let event = Event::trusted(&schema, bytes);
            let hash = editor.table().hash(&event);
            let old = editor.own(hash, &event).map(|(slot, _)| slot);
            match saved.filter(|saved| saved.due_ns > now_ns) {
                Some(Saved { version, due_ns, is_deleted }) => {
                    self.clock.handle_version(version, now_ns);
                    editor.put(
                        hash,
                        &event,
                        Label { version, due_ns, holder, is_own: true, is_deleted },
                        old,
                    );
                }
                None => old.into_iter().for_each(|slot| editor.remove(slot)),
            }
        }
    }

    /// The journal has been read. It is written anew, and takes changes from now on.
    pub fn handle_restored(&mut self, now: Instant) {
        self.tables.saver().start();
        self.upkeep.begin_rewrite(now, &mut self.tables);
    }

    fn holder_of(&mut self, token: &str, tokens: &Tokens) -> u32 {
        let account =
            || Account::new(self.memory.clone(), tokens.get(token).map(|usage| usage.quota.clone()));
        self.tables.holders().of_token(token, account)
    }
}

/// Clients' views.
impl Values {
    /// Each of a client's subscriptions is a view from now on.
    pub fn add_viewer(&mut self, client: &Session, viewing: Viewing, outbox: &mut Outbox) {
        self.views.add_reader(address_of(client.id()), viewing, client.traffic().account.clone());
        outbox.after().push(client.id(), Command::KeepFresh);
    }

    pub fn is_viewer(&self, client: InterfaceId) -> bool {
        self.views.has_reader(address_of(client))
    }

    /// A client has asked to change its subscriptions, with or without success.
    pub fn handle_request(&mut self, client: InterfaceId) {
        self.views.owe_marker(client);
    }

    pub fn handle_view(&mut self, ViewChange { client, id, query }: ViewChange, now: Instant) {
        let clock = (now, self.clock.read(self.now_ns(now)));
        match query {
            Some((type_id, form)) => {
                self.views.put(address_of(client), (id, 0), type_id, Query::new(form), clock)
            }
            None => self.views.remove(address_of(client), id, now),
        }
        self.views.owe_marker(client);
        self.carry_news();
    }

    /// A client's queue is empty.
    pub fn handle_drained(&mut self, client: InterfaceId) {
        self.views.with_outlet(address_of(client), Outlet::handle_drained);
    }

    /// A client or a link takes part no more.
    pub fn handle_close(&mut self, id: InterfaceId, context: &mut Context<'_>) {
        self.views.remove_reader(address_of(id), context.now);
        self.ended.retain(|(client, ..)| *client != id);
        self.exchange(id, context).close_askers();
    }

    /// The next subscription whose view has had to end, and why.
    pub fn poll_ended(&mut self) -> Option<(InterfaceId, SubscriptionId, Refusal)> {
        self.ended.pop_front()
    }
}

/// Other routers, and each step's work.
impl Values {
    /// A link leads to origins of a type from now on, or no longer.
    pub fn handle_admission(
        &mut self,
        link: InterfaceId,
        type_id: TypeId,
        is_admitted: bool,
        context: &mut Context<'_>,
    ) {
        let mut exchange = self.exchange(link, context);
        if is_admitted { exchange.open_feed(type_id) } else { exchange.close_feed(type_id) }
    }

    pub fn handle_origins(&mut self, origins: &[Origin]) {
        origins
            .iter()
            .for_each(|origin| self.clock.handle_lead(origin.clock_offset_ns.try_into().unwrap_or(0)));
    }

    /// Takes a peer's `Ask` or `Answer` of so many bytes. Returns the work. An error ends the link.
    pub fn handle_message(
        &mut self,
        link: InterfaceId,
        (message, bytes): (LinkMessage, usize),
        context: &mut Context<'_>,
    ) -> Result<usize, Refusal> {
        let (type_id, outcome) = match message {
            LinkMessage::Ask { feed, ask } => {
                (self.askers.type_of(link, feed), self.exchange(link, context).handle_ask(feed, ask, bytes))
            }
            LinkMessage::Answer { feed, answer } => (
                self.feeds.find(link, feed).map(|it| it.0),
                self.exchange(link, context).handle_answer(feed, answer),
            ),
            _ => (None, Ok(())),
        };
        let work = type_id.map_or(0, |type_id| self.spread(type_id, context));
        outcome.map(|()| work / WORK_PER_REQUEST)
    }

    pub fn handle_tick(&mut self, now: Instant, tuning: &Tuning) {
        self.upkeep.handle_tick(now, ms(tuning.repair_hold_ms), &mut self.tables);
    }

    /// Whether a step would do anything that no input and no tick has asked for.
    pub fn has_work(&self) -> bool {
        self.views.has_work() || !self.ended.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.views.deadline()
    }

    /// Does up to so many requests' worth of each sort of work. Returns the most that any sort has had.
    pub fn work(&mut self, requests: usize, context: &mut Context<'_>) -> usize {
        let (budget, now, now_ns) = (requests * WORK_PER_REQUEST, context.now, self.now_ns(context.now));
        let (mut removing, mut rewriting) = (0, 0);
        while removing < budget
            && let Some((type_id, work)) = self.upkeep.poll_removals(now_ns, &mut self.tables)
        {
            removing += work + self.spread(type_id, context);
        }
        while rewriting < budget
            && let Some(work) = self.upkeep.poll_rewrite(&mut self.tables)
        {
            rewriting += work;
        }
        let claiming = self.exchange_with_peers(budget, context);
        let grid_bytes = self.grid_charge.ceiling(Term::Lasting).saturating_sub(self.grid_charge.bytes());
        self.views.flush(now, context.outbox);
        let viewing = self.views.work(&mut self.tables, grid_bytes, budget, now);
        if viewing > 0 || self.grid_charge.bytes() > 0 {
            self.grid_charge.resize(self.tables.grid_bytes());
        }
        self.views.flush(now, context.outbox);
        self.carry_news();
        self.tables.saver().flush();
        removing.max(rewriting).max(claiming).max(viewing) / WORK_PER_REQUEST
    }

    /// Tells the clients whose views are level, if `is_answered` says that no answer to them is being held.
    pub fn put_markers(
        &mut self,
        is_answered: impl Fn(InterfaceId) -> bool,
        now: Instant,
        outbox: &mut Outbox,
    ) {
        self.views.put_markers(is_answered);
        self.views.flush(now, outbox);
    }

    /// While the tree is changing, a view could go round a cycle, or be level without its origins. So it waits, for as
    /// long as an acknowledgement would.
    fn exchange_with_peers(
        &mut self,
        budget: usize,
        Context { now, tuning, network, outbox, .. }: &mut Context<'_>,
    ) -> usize {
        self.carry_news();
        self.unsettled_since = (!network.is_settled()).then(|| self.unsettled_since.unwrap_or(*now));
        if self.unsettled_since.is_some_and(|since| *now - since < ms(tuning.ack_ms)) {
            return 0;
        }
        self.feeds.poll_transmit(&self.views, outbox);
        let work = self.claims.poll_transmit(&self.tables, &mut self.feeds, budget);
        if work > 0 {
            self.feeds.poll_transmit(&self.views, outbox);
        }
        self.askers.poll_transmit(&self.feeds, outbox);
        while let Some(slot) = self.feeds.poll_answered(&self.views) {
            self.views.handle_answered(slot, *now);
        }
        if self.upkeep.has_orphans() && self.unsettled_since.is_none() && self.feeds.are_level() {
            let types = self.upkeep.handle_level(&network.reachable_keys().map(origin_of).collect());
            types.iter().for_each(|&type_id| self.feeds.ask_again(type_id, &self.views));
            if !types.is_empty() || self.upkeep.is_purging() {
                return budget;
            }
        }
        work
    }

    /// Tells the views of a type's last changes, and sends what that gives. Returns the work.
    fn spread(&mut self, type_id: TypeId, context: &mut Context<'_>) -> usize {
        let (Some(schema), mut work) = (self.tables.table(type_id).map(|table| table.schema().clone()), 0)
        else {
            return 0;
        };
        self.tables.drain_changes(|changes| {
            work = self.views.handle_changes((type_id, &schema), changes, context.now)
        });
        self.views.flush(context.now, context.outbox);
        self.carry_news();
        work
    }

    fn carry_news(&mut self) {
        while let Some(news) = self.views.poll_news() {
            match news {
                News::Asked { slot, type_id, link } => self.feeds.handle_view(slot, type_id, link),
                News::Watched(type_id, is_watched) => self.tables.set_watched(type_id, is_watched),
                News::Ended { client, id, refusal } => {
                    self.ended.push_back((client, SubscriptionId(id), refusal))
                }
            }
        }
    }

    fn now_ns(&self, now: Instant) -> u64 {
        self.history.time_ns(now.saturating_duration_since(self.history.started()))
    }

    fn exchange<'a>(&'a mut self, link: InterfaceId, context: &'a mut Context<'_>) -> Exchange<'a> {
        let (now, now_ns) = (context.now, self.now_ns(context.now));
        let Self { tables, views, feeds, askers, claims, upkeep, clock, .. } = self;
        let Context { catalog, network, outbox, .. } = context;
        Exchange {
            link,
            now,
            now_ns,
            tables,
            views,
            feeds,
            askers,
            claims,
            upkeep,
            clock,
            catalog,
            network,
            outbox,
        }
    }
}

fn address_of(client: InterfaceId) -> Address {
    Address { interface: client, feed: None }
}
