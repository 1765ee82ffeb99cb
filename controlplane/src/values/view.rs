//! One view: the keys that it has, and what is left to do before those are the ones that it wants.
//!
//! It queues the keys that have changed, and looks each up when its turn comes, so it skips what has been overwritten.
//! A **pass** makes up for anything: it goes over the keys that it has, and then over the values in its boxes. That is how
//! it begins, moves and ends, and how it recovers when its queue has overflowed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Instant;

use tamis_store::values::{Scan, Slot, Table};
use tamis_wire::Event;
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::Refusal;
use tamis_wire::message::values::{Item, Version};

use super::holders::Holders;
use super::query::Query;
use super::reader::Reader;
use super::tables::newest;

/// It queues so many changes, beside one for each key that it has.
const QUEUED_KEYS: usize = 4_096;
const VIEW_BYTES: usize = 1 << 10;
/// A step of a scan, in the work of looking a key up.
const SCAN_WORK: usize = 16;

enum Task {
    Key(Key),
    Pass { is_move: bool },
    Level,
}

struct Pass {
    /// While it goes over the keys that the view has, where it goes on.
    from: Option<Bound<Key>>,
    scan: Scan,
    found: Vec<Slot>,
    is_move: bool,
}

/// What one step has come to.
pub(super) enum Step {
    Worked(usize),
    /// A pass begins, so it must hear of changes in these boxes from now on.
    Watch,
    /// It has had all that there was when it was [answered](View::handle_answered).
    Level,
    Idle,
}

/// What a view is lent for a step.
pub(super) struct Scene<'a> {
    pub table: &'a mut Table,
    pub holders: &'a Holders,
    pub reader: &'a mut Reader,
    pub now: Instant,
    /// What a new grid may take.
    pub grid_bytes: usize,
}

pub(super) struct View {
    type_id: TypeId,
    /// Without one, it lets go of its keys and ends.
    query: Option<Query>,
    /// It wants no value from this time or before.
    since_ns: u64,
    /// Each with the version that it last wanted.
    shown: BTreeMap<Key, Version>,
    tasks: VecDeque<Task>,
    pass: Option<Pass>,
    /// The changes that its reader may not have yet, by when it may.
    delayed: BTreeSet<(Instant, Key)>,
    /// The memory of the keys in all of those.
    key_bytes: usize,
    /// Whether a pass is queued, which will see any change that comes meanwhile.
    is_pass_due: bool,
    /// Whether its passes send even the values that the reader has had, until one is finished.
    resends: bool,
}

impl View {
    pub fn new(type_id: TypeId) -> Self {
        let (query, shown, tasks, pass, delayed) = Default::default();
        Self {
            type_id,
            query,
            since_ns: 0,
            shown,
            tasks,
            pass,
            delayed,
            key_bytes: 0,
            is_pass_due: false,
            resends: false,
        }
    }

    pub fn type_id(&self) -> TypeId {
        self.type_id
    }

    pub fn query(&self) -> Option<&Query> {
        self.query.as_ref()
    }

    pub fn key_count(&self) -> usize {
        self.shown.len()
    }

    /// How many tasks it has queued, and its memory.
    pub fn size(&self) -> (usize, usize) {
        (
            self.tasks.len(),
            VIEW_BYTES + 2 * self.key_bytes + self.query.as_ref().map_or(0, Query::memory_bytes),
        )
    }

    /// Whether it may still have keys that only an earlier query wanted.
    pub fn is_narrowing(&self) -> bool {
        let is_due = matches!(self.tasks.front(), Some(Task::Pass { is_move: true }));
        !self.shown.is_empty()
            && (is_due || self.pass.as_ref().is_some_and(|pass| pass.is_move && pass.from.is_some()))
    }

    pub fn has_work(&self, now: Instant) -> bool {
        self.pass.is_some() || !self.tasks.is_empty() || self.deadline().is_some_and(|due| due <= now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.delayed.first().map(|&(due, _)| due)
    }

    /// Whether it has no query, and has let go of every key.
    pub fn is_over(&self) -> bool {
        self.query.is_none() && self.shown.is_empty()
    }

    /// It wants something else from now on, or nothing.
    pub fn set_query(&mut self, query: Option<Query>, since_ns: u64, resends: bool) {
        let queued = std::mem::take(&mut self.tasks).into_iter().filter_map(|task| match task {
            Task::Key(key) => Some(key),
            _ => None,
        });
        let delayed = std::mem::take(&mut self.delayed).into_iter().map(|(_, key)| key);
        self.key_bytes -= queued.chain(delayed).map(|key| key.memory_bytes()).sum::<usize>();
        (self.query, self.since_ns, self.pass, self.is_pass_due) = (query, since_ns, None, true);
        self.resends |= resends;
        self.tasks.push_back(Task::Pass { is_move: true });
    }

    /// The other routers have sent all that they had for it.
    pub fn handle_answered(&mut self) {
        self.tasks.push_back(Task::Level);
    }

    /// Whether it could take this change at once and cheaply. It then misses no value that is soon overwritten.
    pub fn is_keeping_up(&self, event: &Event<'_>, reader: &Reader) -> bool {
        self.tasks.is_empty()
            && reader.has_room()
            && self.query.as_ref().is_some_and(|query| query.work(event) == 0)
    }

    /// Queues a key that has changed. Returns whether it needs to hear of any more before its next pass.
    pub fn queue(&mut self, key: &Key, reader: &Reader) -> bool {
        if self.is_pass_due {
            return false;
        }
        self.is_pass_due = self.tasks.len() >= QUEUED_KEYS + self.shown.len() || !reader.may_queue();
        self.key_bytes += if self.is_pass_due { 0 } else { key.memory_bytes() };
        self.tasks.push_back(if self.is_pass_due {
            Task::Pass { is_move: false }
        } else {
            Task::Key(key.clone())
        });
        !self.is_pass_due
    }

    /// Takes a key's newest value, or its having none. An error ends the view.
    pub fn consider(
        &mut self,
        key: &Key,
        value: Option<(Version, Event<'_>)>,
        reader: &mut Reader,
        now: Instant,
    ) -> Result<(), Refusal> {
        let wanted = self.wanted(value)?;
        self.apply(key, wanted, false, reader, now);
        Ok(())
    }

    /// Does the next small thing. An error ends the view.
    pub fn step(&mut self, scene: &mut Scene<'_>) -> Result<Step, Refusal> {
        if let Some(mut pass) = self.pass.take() {
            let work = self.step_in(&mut pass, scene)?;
            self.resends &= work.is_some();
            self.pass = work.map(|_| pass);
            return Ok(Step::Worked(work.unwrap_or(0)));
        }
        let is_due = self.deadline().is_some_and(|due| due <= scene.now);
        let delayed = is_due.then(|| self.delayed.pop_first()).flatten().map(|(_, key)| Task::Key(key));
        match delayed.or_else(|| self.tasks.pop_front()) {
            Some(Task::Key(key)) => {
                self.key_bytes -= key.memory_bytes();
                self.look_up(&key, None, scene).map(Step::Worked)
            }
            Some(Task::Pass { is_move }) => {
                let scan =
                    Scan::new(self.query.as_ref().map(|query| query.boxes().clone()).unwrap_or_default());
                self.pass = Some(Pass { from: Some(Bound::Unbounded), scan, found: vec![], is_move });
                self.is_pass_due = false;
                Ok(Step::Watch)
            }
            Some(Task::Level) => Ok(Step::Level),
            None => {
                self.tasks.shrink_to(16);
                Ok(Step::Idle)
            }
        }
    }

    /// Returns the work, unless the pass is over.
    fn step_in(&mut self, pass: &mut Pass, scene: &mut Scene<'_>) -> Result<Option<usize>, Refusal> {
        if let Some(from) = pass.from.take()
            && let Some(key) = self.shown.range((from, Bound::Unbounded)).next().map(|(key, _)| key.clone())
        {
            let work = self.look_up(&key, Some(pass.is_move), scene)?;
            pass.from = Some(Bound::Excluded(key));
            return Ok(Some(work));
        }
        let (Some(slot), Some(query)) = (pass.found.pop(), &self.query) else {
            let has_more = !pass.scan.is_done();
            pass.scan.step(scene.table, scene.grid_bytes, &mut pass.found);
            return Ok(has_more.then_some(SCAN_WORK));
        };
        let Some(value) = scene.table.get(slot).filter(|value| !value.label().is_deleted) else {
            return Ok(Some(0));
        };
        let event = scene.table.event(value);
        let key = query.matches(&event)?.then(|| Key::of(&event)).filter(|key| !self.shown.contains_key(key));
        let work = query.work(&event);
        Ok(Some(work + key.map_or(Ok(0), |key| self.look_up(&key, Some(pass.is_move), scene))?))
    }

    /// Considers a key as it stands now, perhaps in a pass that `is_move`. Returns the work.
    fn look_up(&mut self, key: &Key, is_move: Option<bool>, scene: &mut Scene<'_>) -> Result<usize, Refusal> {
        let Scene { table, holders, reader, now, .. } = scene;
        let (event, is_shown) = (key.event(table.schema()), |version| self.shown.get(key) == Some(&version));
        let value = self.query.as_ref().and_then(|_| newest(table, holders, &event, reader.link(), is_shown));
        let value = value.map(|value| (value.label().version, table.event(value)));
        let work = value
            .zip(self.query.as_ref())
            .map_or(0, |((_, event), it)| it.work(&event) + event.as_bytes().len() / 1_024);
        match self.wanted(value)? {
            // What the filter has moved away from does not wait.
            None if is_move == Some(true) => self.remove(key, reader),
            wanted => self.apply(key, wanted, is_move.is_some() && self.resends, reader, *now),
        }
        Ok(2 + work)
    }

    fn wanted<'a>(&self, value: Option<(Version, Event<'a>)>) -> Result<Option<Item<'a>>, Refusal> {
        let Some(((version, event), query)) = value.zip(self.query.as_ref()) else { return Ok(None) };
        let is_wanted = version.clock_ns > self.since_ns && query.matches(&event)?;
        Ok(is_wanted.then_some(Item { version: Some(version), bytes: event.as_bytes() }))
    }

    fn apply(&mut self, key: &Key, wanted: Option<Item<'_>>, again: bool, reader: &mut Reader, now: Instant) {
        if wanted.is_none() && !self.shown.contains_key(key) {
            return;
        }
        if let Some(due) = reader.not_before(self.type_id, key, wanted.and_then(|item| item.version), now) {
            let is_new = self.delayed.insert((due, key.clone()));
            self.key_bytes += if is_new { key.memory_bytes() } else { 0 };
            return;
        }
        let Some(item) = wanted else { return self.remove(key, reader) };
        let had = self.shown.insert(key.clone(), item.version.unwrap_or_default());
        self.key_bytes += if had.is_none() { key.memory_bytes() } else { 0 };
        reader.show((self.type_id, key), item, had, again, now);
    }

    fn remove(&mut self, key: &Key, reader: &mut Reader) {
        if let Some(had) = self.shown.remove(key) {
            self.key_bytes -= key.memory_bytes();
            reader.hide(self.type_id, key, had);
        }
    }
}
