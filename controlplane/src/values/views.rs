//! All views and their readers, and whose turn it is. Readers take turns, and within a reader's turn its views do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;
use tamis_dataplane::InterfaceId;
use tamis_dataplane::memory::Account;
use tamis_index::{BURST, Matcher};
use tamis_wire::filter::FilterBox;
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::Refusal;
use tamis_wire::message::values::{Answer, Viewing};
use tamis_wire::{Event, Schema};

use super::changes::{Changes, Outcome};
use super::outlet::{Address, Outlet};
use super::query::Query;
use super::reader::Reader;
use super::tables::Tables;
use super::view::{Scene, Step, View};
use super::watch::Watch;
use crate::outbox::Outbox;

/// The work of a reader's turn, and of a view's within it. One is about a look-up of a key.
const READER_TURN: usize = 512;
const VIEW_TURN: usize = 128;
const WATCH_WORK: usize = 16;
/// So many views may take each change at once, in its publisher's turn. The others take it in their own.
const PROMPT_VIEWS: usize = 2;

/// What the other parts must hear of.
pub(super) enum News {
    /// The view in a slot has come, moved or gone. The link is that of its reader.
    Asked { slot: usize, type_id: TypeId, link: Option<InterfaceId> },
    /// A type has its first view, or has lost its last.
    Watched(TypeId, bool),
    /// A client's view is over.
    Ended { client: InterfaceId, id: u64, refusal: Refusal },
}

/// A view, as other routers are told of it.
pub(super) struct Question<'a> {
    pub type_id: TypeId,
    pub link: Option<InterfaceId>,
    pub serial: u64,
    pub boxes: &'a [FilterBox],
}

struct ViewEntry {
    view: View,
    seat: usize,
    /// Its reader's name for it, and for its present query.
    id: u64,
    asked_as: u64,
    /// This router's names for its first query and for its present one.
    serials: (u64, u64),
    level: Level,
    /// As its reader last heard.
    size: (usize, usize),
    is_narrowing: bool,
    is_queued: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Awaited,
    Queued,
    Reached,
}

/// A reader's place in the turns.
struct Seat {
    reader: Reader,
    /// By the reader's names for them. Those that are ending have none.
    views: BTreeMap<u64, usize>,
    ready: VecDeque<usize>,
    /// How many of its views there are: in all, not yet level, and narrowing.
    count: usize,
    unlevel: usize,
    narrowing: usize,
    /// Whether one of them is ending for lack of memory.
    is_shedding: bool,
    is_queued: bool,
}

pub(super) struct Views {
    views: Slab<ViewEntry>,
    seats: Slab<Seat>,
    by_address: BTreeMap<Address, usize>,
    by_type: BTreeMap<TypeId, BTreeSet<usize>>,
    ready: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    /// The seats whose readers may have frames to send.
    touched: BTreeSet<usize>,
    /// The clients that are to be told when all of their views are level.
    unmarked: BTreeSet<InterfaceId>,
    watch: Watch,
    matcher: Matcher,
    last_serial: u64,
    news: VecDeque<News>,
}

/// Readers and their views come and go.
impl Views {
    pub fn new(seed: u64) -> Self {
        let (views, seats, by_address, by_type, ready, timers, touched, unmarked, matcher, news) =
            Default::default();
        let watch = Watch::new(seed);
        Self {
            views,
            seats,
            by_address,
            by_type,
            ready,
            timers,
            touched,
            unmarked,
            watch,
            matcher,
            last_serial: 0,
            news,
        }
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    pub fn has_reader(&self, address: Address) -> bool {
        self.by_address.contains_key(&address)
    }

    pub fn add_reader(&mut self, address: Address, viewing: Viewing, account: Arc<Account>) {
        let (reader, views, ready) =
            (Reader::new(address, viewing, account), BTreeMap::new(), VecDeque::new());
        let seat = Seat {
            reader,
            views,
            ready,
            count: 0,
            unlevel: 0,
            narrowing: 0,
            is_shedding: false,
            is_queued: false,
        };
        self.by_address.insert(address, self.seats.insert(seat));
    }

    /// Its views end in their turns, without a word.
    pub fn remove_reader(&mut self, address: Address, now: Instant) {
        let Some(seat) = self.by_address.remove(&address) else { return };
        self.unmarked.remove(&address.interface);
        self.seats[seat].reader.outlet().close();
        for slot in std::mem::take(&mut self.seats[seat].views).into_values() {
            self.set_query(slot, None, 0, now);
        }
        self.touched.insert(seat);
    }

    /// Adds a view or moves it. `names` are the reader's, for the view and for this query.
    pub fn put(
        &mut self,
        address: Address,
        names: (u64, u64),
        type_id: TypeId,
        query: Query,
        clock: (Instant, u64),
    ) {
        let (Some(&seat), (id, asked_as)) = (self.by_address.get(&address), names) else { return };
        let slot =
            self.seats[seat].views.get(&id).copied().unwrap_or_else(|| self.add_view(seat, id, type_id));
        self.views[slot].asked_as = asked_as;
        let since_ns = if self.seats[seat].reader.is_current() { 0 } else { clock.1 };
        self.set_query(slot, Some(query), since_ns, clock.0);
    }

    pub fn remove(&mut self, address: Address, id: u64, now: Instant) {
        if let Some(slot) = self.by_address.get(&address).and_then(|&seat| self.seats[seat].views.remove(&id))
        {
            self.set_query(slot, None, 0, now);
        }
    }

    /// Another router has ended the view that it knew by this slot and serial.
    pub fn handle_ended(&mut self, slot: usize, serial: u64, refusal: Refusal, now: Instant) {
        if self.views.get(slot).is_some_and(|entry| serial >= entry.serials.0) {
            self.end(slot, refusal, now);
        }
    }

    /// Ends a reader's largest view, unless one is ending already.
    pub fn shed(&mut self, address: Address, refusal: Refusal, now: Instant) {
        let Some(seat) = self.by_address.get(&address).map(|&seat| &mut self.seats[seat]) else { return };
        let size = |slot: &usize| (self.views[*slot].view.key_count(), self.views[*slot].size.1);
        let largest = seat.views.values().copied().max_by_key(size);
        if let Some(slot) = largest.filter(|_| seat.count == seat.views.len()) {
            seat.is_shedding = true;
            self.end(slot, refusal, now);
        }
    }

    /// A client has asked something of its views, so it is told when they are level, even if nothing has changed.
    pub fn owe_marker(&mut self, client: InterfaceId) {
        let seat = self.by_address.get(&Address { interface: client, feed: None });
        self.unmarked.extend(seat.filter(|&&seat| self.seats[seat].reader.is_current()).map(|_| client));
    }

    pub fn poll_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    pub fn slots_of(&self, type_id: TypeId) -> impl Iterator<Item = usize> {
        self.by_type.get(&type_id).into_iter().flatten().copied()
    }

    /// What the view in a slot asks, if there is one that asks anything.
    pub fn question(&self, slot: usize) -> Option<Question<'_>> {
        let ViewEntry { view, seat, serials, .. } = self.views.get(slot)?;
        let link = self.seats[*seat].reader.link();
        Some(Question { type_id: view.type_id(), link, serial: serials.1, boxes: view.query()?.boxes() })
    }

    fn add_view(&mut self, seat: usize, id: u64, type_id: TypeId) -> usize {
        let (view, serials, level) = (View::new(type_id), (self.last_serial + 1, 0), Level::Reached);
        let (size, is_narrowing, is_queued) = Default::default();
        let slot = self.views.insert(ViewEntry {
            view,
            seat,
            id,
            asked_as: 0,
            serials,
            level,
            size,
            is_narrowing,
            is_queued,
        });
        self.seats[seat].views.insert(id, slot);
        self.seats[seat].count += 1;
        self.by_type.entry(type_id).or_default().insert(slot);
        self.news.push_back(News::Watched(type_id, true));
        slot
    }

    fn set_query(&mut self, slot: usize, query: Option<Query>, since_ns: u64, now: Instant) {
        let entry = &mut self.views[slot];
        let Seat { reader, unlevel, narrowing, .. } = &mut self.seats[entry.seat];
        // A client drops the values that fail its new filter, and hears only later that they have left. If it asks for
        // them again before that, they must be sent again.
        entry.view.set_query(query, since_ns, *narrowing > 0 && reader.link().is_none());
        *unlevel += usize::from(std::mem::replace(&mut entry.level, Level::Awaited) == Level::Reached);
        self.last_serial += 1;
        entry.serials.1 = self.last_serial;
        self.news.push_back(News::Asked { slot, type_id: entry.view.type_id(), link: reader.link() });
        self.review(slot, now);
    }

    fn end(&mut self, slot: usize, refusal: Refusal, now: Instant) {
        let ViewEntry { view, seat, id, asked_as, .. } = &self.views[slot];
        if view.query().is_none() {
            return;
        }
        let (Seat { reader, views, .. }, id) = (&mut self.seats[*seat], *id);
        views.remove(&id);
        match reader.address() {
            Address { interface: client, feed: None } => {
                self.news.push_back(News::Ended { client, id, refusal })
            }
            _ => reader.outlet().answer(Answer::Ended { id, serial: *asked_as, refusal }),
        }
        self.set_query(slot, None, 0, now);
    }

    fn drop_view(&mut self, slot: usize) {
        let ViewEntry { view, seat, level, .. } = self.views.remove(slot);
        self.watch.remove(slot);
        let seat = &mut self.seats[seat];
        seat.count -= 1;
        seat.unlevel -= usize::from(level != Level::Reached);
        if seat.is_shedding && seat.count == seat.views.len() {
            seat.is_shedding = false;
            seat.reader.outlet().handle_shed();
        }
        let others = self.by_type.entry(view.type_id()).or_default();
        others.remove(&slot);
        if others.is_empty() {
            self.by_type.remove(&view.type_id());
            self.news.push_back(News::Watched(view.type_id(), false));
        }
    }
}

/// Their work.
impl Views {
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || !self.touched.is_empty() || !self.news.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Changes a reader's window.
    pub fn with_outlet(&mut self, address: Address, change: impl FnOnce(&mut Outlet)) {
        if let Some(&seat) = self.by_address.get(&address) {
            change(self.seats[seat].reader.outlet());
            self.touched.insert(seat);
        }
    }

    /// The other routers have sent all that they had for the view in a slot.
    pub fn handle_answered(&mut self, slot: usize, now: Instant) {
        if let Some(entry) =
            self.views.get_mut(slot).filter(|it| it.level == Level::Awaited && it.view.query().is_some())
        {
            entry.level = Level::Queued;
            entry.view.handle_answered();
            self.review(slot, now);
        }
    }

    /// Tells the views that they concern of some changes to a type. Returns the work.
    pub fn handle_changes(
        &mut self,
        (type_id, schema): (TypeId, &Schema),
        changes: &Changes,
        now: Instant,
    ) -> usize {
        let (mut matcher, mut events, mut told) =
            (std::mem::take(&mut self.matcher), vec![], BTreeSet::new());
        let (mut first, mut prompt_left, mut work) = (None, VIEW_TURN, 0);
        for touches in changes.touches().chunks(BURST) {
            events.clear();
            events.extend(touches.iter().map(|touch| Event::trusted(schema, changes.bytes(touch))));
            if !self.watch.run(type_id, &events, &mut matcher) {
                break;
            }
            for (nth, (touch, &event)) in touches.iter().zip(&events).enumerate() {
                if touch.is_first {
                    (first, prompt_left) = (Some((event, None)), prompt_left + PROMPT_VIEWS);
                    told.clear();
                }
                let Some((new, key)) = &mut first else { continue };
                for slot in
                    matcher.matched(nth).iter().map(|slot| slot.0 as usize).filter(|&slot| told.insert(slot))
                {
                    let key = key.get_or_insert_with(|| Key::of(new));
                    let is_prompt = self.tell(slot, (key, *new, touch.outcome), prompt_left > 0, now);
                    prompt_left -= usize::from(is_prompt);
                    work += if is_prompt { 8 } else { 1 };
                }
            }
        }
        self.matcher = matcher;
        (work + changes.touches().len()) / 4
    }

    /// Gives readers their turns, for about `budget`. A new grid may take `grid_bytes`. Returns the work.
    pub fn work(&mut self, tables: &mut Tables, grid_bytes: usize, budget: usize, now: Instant) -> usize {
        while self.deadline().is_some_and(|due| due <= now)
            && let Some((_, slot)) = self.timers.pop_first()
        {
            self.review(slot, now);
        }
        let mut work = 0;
        while work < budget
            && let Some(seat) = self.ready.pop_front()
        {
            let until = work + READER_TURN;
            while work < until
                && self.seats[seat].reader.has_room()
                && let Some(slot) = self.seats[seat].ready.pop_front()
            {
                work += 1 + self.take_turn(slot, tables, grid_bytes, now);
            }
            self.seats[seat].is_queued = false;
            self.wake(seat);
        }
        work + if self.watch.maintain() { budget } else { 0 }
    }

    /// Tells each client whose views are level, once `is_answered` says that it has had its answers.
    pub fn put_markers(&mut self, is_answered: impl Fn(InterfaceId) -> bool) {
        self.unmarked.retain(|&client| {
            let seat = self.by_address[&Address { interface: client, feed: None }];
            let is_due = self.seats[seat].unlevel == 0 && is_answered(client);
            if is_due {
                self.seats[seat].reader.outlet().put_marker();
                self.touched.insert(seat);
            }
            !is_due
        });
    }

    /// Sends what has gathered, so that it precedes any later answer. A reader that holds too much loses a view.
    pub fn flush(&mut self, now: Instant, outbox: &mut Outbox) {
        while let Some(seat) = self.touched.pop_first() {
            let Seat { reader, count, is_queued, .. } = &mut self.seats[seat];
            let (settled, address) = (reader.settle(), reader.address());
            reader.outlet().flush(outbox);
            let is_closed = reader.outlet().is_closed();
            if is_closed && *count == 0 && !*is_queued {
                self.seats.remove(seat);
                continue;
            }
            settled
                .err()
                .filter(|_| !is_closed)
                .into_iter()
                .for_each(|refusal| self.shed(address, refusal, now));
            self.wake(seat);
        }
    }

    /// Tells a view of one change. Returns whether it has taken that at once, as it `may`.
    fn tell(
        &mut self,
        slot: usize,
        (key, new, outcome): (&Key, Event<'_>, Outcome),
        may: bool,
        now: Instant,
    ) -> bool {
        let ViewEntry { view, seat, .. } = &mut self.views[slot];
        let reader = &mut self.seats[*seat].reader;
        let value = match outcome {
            Outcome::Value { version, link } => {
                Some((link.is_none() || link != reader.link()).then_some((version, new)))
            }
            Outcome::Gone => Some(None),
            Outcome::Contested => None,
        };
        let value = value.filter(|_| may && view.is_keeping_up(&new, reader));
        match value.map(|value| view.consider(key, value, reader, now)) {
            Some(Ok(())) => {}
            Some(Err(refusal)) => self.end(slot, refusal, now),
            None if view.queue(key, reader) => {}
            // So a view that has fallen behind costs the publishers nothing.
            None => self.watch.remove(slot),
        }
        self.review(slot, now);
        value.is_some()
    }

    /// Returns the work.
    fn take_turn(&mut self, slot: usize, tables: &mut Tables, grid_bytes: usize, now: Instant) -> usize {
        let ViewEntry { view, seat, id, asked_as, level, is_queued, .. } = &mut self.views[slot];
        let (Seat { reader, unlevel, .. }, type_id) = (&mut self.seats[*seat], view.type_id());
        let (table, holders) = tables.table_mut(type_id).expect("a view's type has a table");
        let (mut scene, mut work, mut outcome) =
            (Scene { table, holders, reader, now, grid_bytes }, 0, Ok(()));
        while work < VIEW_TURN && scene.reader.has_room() && outcome.is_ok() {
            match view.step(&mut scene) {
                Ok(Step::Worked(more)) => work += more,
                Ok(Step::Watch) => {
                    let (boxes, bytes) =
                        view.query().map_or((&[][..], 0), |it| (it.boxes(), it.memory_bytes()));
                    self.watch.insert(slot, (type_id, scene.table.schema()), boxes);
                    work += WATCH_WORK + bytes / 64;
                }
                Ok(Step::Level) => {
                    (*level, *unlevel) = (Level::Reached, *unlevel - 1);
                    scene.reader.outlet().answer(Answer::Level { id: *id, serial: *asked_as });
                }
                Ok(Step::Idle) => break,
                Err(refusal) => outcome = Err(refusal),
            }
        }
        *is_queued = false;
        if let Err(refusal) = outcome {
            self.end(slot, refusal, now);
        }
        self.review(slot, now);
        work
    }

    /// Follows every change to a view: keeps its reader's accounts, and has it wait for a turn, for a time, or no more.
    fn review(&mut self, slot: usize, now: Instant) {
        let Some(entry) = self.views.get_mut(slot) else { return };
        let (seat, is_over) = (
            &mut self.seats[entry.seat],
            entry.view.is_over() && !entry.is_queued && !entry.view.has_work(now),
        );
        let (size, is_narrowing) =
            (if is_over { (0, 0) } else { entry.view.size() }, entry.view.is_narrowing());
        seat.reader.handle_view_size(std::mem::replace(&mut entry.size, size), size);
        seat.narrowing += usize::from(is_narrowing);
        seat.narrowing -= usize::from(std::mem::replace(&mut entry.is_narrowing, is_narrowing));
        self.touched.insert(entry.seat);
        if is_over {
            self.drop_view(slot);
        } else if !entry.view.has_work(now) {
            self.timers.extend(entry.view.deadline().map(|due| (due, slot)));
        } else if !std::mem::replace(&mut entry.is_queued, true) {
            seat.ready.push_back(slot);
        }
    }

    /// Has a reader wait for a turn, if it has work and room for it.
    fn wake(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        if !seat.ready.is_empty() && seat.reader.has_room() && !std::mem::replace(&mut seat.is_queued, true) {
            self.ready.push_back(index);
        }
    }
}
