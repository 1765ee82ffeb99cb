//! What a publisher's keyed events and deletes do to the router's own values.

use std::time::Duration;

use tamis_dataplane::KeyedRun;
use tamis_dataplane::memory::{Account, included};
use tamis_index::{BURST, prefetch_all};
use tamis_store::values::{Guess, Label, Slot, Table};
use tamis_wire::Event;
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::keyed::Key;
use tamis_wire::message::history::whole_nanos;
use tamis_wire::message::values::Version;
use tamis_wire::message::{Code, Refusal};

use super::clock::Clock;
use super::holders::cost;
use super::tables::{Editor, Tables};

/// A value must fit into a message between routers.
const MAX_VALUE_BYTES: usize = tamis_dataplane::MAX_FRAME_BYTES / 2;
/// So much of a run is fetched while the burst before it is written.
const AHEAD_BYTES: usize = 2_560;

/// One run of one publisher, and what has come of it.
pub(super) struct Writes<'a> {
    pub run: KeyedRun<'a>,
    pub clock: &'a mut Clock,
    /// Its token's.
    pub holder: u32,
    /// That of its connection, unless that has gone.
    pub publisher: Option<&'a Account>,
    pub tombstone_life: Duration,
    /// The slots of the keys that the router did not have.
    pub new_keys: Vec<Slot>,
    /// The events whose values are not kept, each with its place among its connection's.
    pub refused: Vec<(u64, Refusal)>,
}

/// Why a value is not kept.
enum Shortage {
    NewKey(usize),
    Growth(usize),
    TooLarge,
}

impl Writes<'_> {
    /// Returns how many frames the run had.
    pub fn apply(&mut self, type_id: TypeId, tables: &mut Tables) -> usize {
        let Some(schema) = tables.table(type_id).map(|table| table.schema().clone()) else { return 0 };
        let (mut frames, mut done) = (self.run.frames, 0);
        if Header::peek(frames).is_some_and(|first| first.kind() == Kind::LEFT) {
            let key = Frame::split_off(&mut frames).and_then(|frame| Key::parse(&schema, frame.body).ok());
            key.iter().for_each(|key| self.write_all(type_id, &[key.event(&schema)], 0, true, tables));
            return 1;
        }
        let mut events = Vec::with_capacity(BURST);
        while !frames.is_empty() {
            let burst = std::iter::from_fn(|| Frame::split_off(&mut frames)).take(BURST);
            events.extend(burst.map(|frame| Event::trusted(&schema, frame.body)));
            prefetch_all(frames.as_ptr(), frames.len().min(AHEAD_BYTES));
            self.write_all(type_id, &events, done, false, tables);
            done += events.drain(..).len();
        }
        done
    }

    /// The first of `events` has this place in the run.
    fn write_all(
        &mut self,
        type_id: TypeId,
        events: &[Event<'_>],
        first: usize,
        is_delete: bool,
        tables: &mut Tables,
    ) {
        let Some(mut editor) = tables.edit(type_id) else { return };
        let guesses = editor.table().guess(events);
        let life = if is_delete { Some(self.tombstone_life) } else { editor.table().schema().expiry() };
        let due_ns = life.map_or(u64::MAX, |life| self.run.time_ns.saturating_add(whole_nanos(life)));
        let label = Label {
            version: Version::default(),
            due_ns,
            holder: self.holder,
            is_own: true,
            is_deleted: is_delete,
        };
        for ((event, &guess), nth) in events.iter().zip(&guesses).zip(first as u64..) {
            while let Err(shortage) = self.write(event, guess, label, nth, &mut editor) {
                let oldest = editor.holders().oldest_tombstone(self.holder, type_id);
                if let Some(tombstone) = oldest.filter(|_| !matches!(shortage, Shortage::TooLarge)) {
                    editor.remove(tombstone);
                    continue;
                }
                self.refused.push((self.run.nth.wrapping_add(nth), self.refusal(&shortage, &editor)));
                break;
            }
        }
    }

    #[inline]
    fn write(
        &mut self,
        event: &Event<'_>,
        guess: Guess,
        mut label: Label,
        nth: u64,
        editor: &mut Editor<'_>,
    ) -> Result<(), Shortage> {
        let (own, newest) = editor.own_and_newest(guess, event);
        let own = own.map(|(slot, value)| (slot, value.bytes().len(), value.label()));
        let time_ns = self.run.time_ns.saturating_add(nth);
        label.version =
            if self.run.is_of_source { self.clock.at(time_ns) } else { self.clock.after(newest, time_ns) };
        let bytes = cost(event.as_bytes().len(), label.is_deleted);
        match own {
            Some((_, _, old)) if old.version >= label.version => return Ok(()),
            // What grows no larger is always kept, and its first writer goes on paying.
            Some((_, old_bytes, old))
                if label.is_deleted || (!old.is_deleted && event.as_bytes().len() <= old_bytes) =>
            {
                label.holder = old.holder;
            }
            _ if bytes > MAX_VALUE_BYTES => return Err(Shortage::TooLarge),
            Some((_, old_bytes, old)) if !old.is_deleted => {
                let more = bytes - if old.holder == self.holder { cost(old_bytes, false) } else { 0 };
                if !editor.holders().has_room_to_grow(self.holder, more, self.passing_bytes()) {
                    return Err(Shortage::Growth(more));
                }
            }
            _ if editor.table().count() < Table::CAPACITY
                && editor.holders().has_room_for_key(self.holder, bytes, self.passing_bytes()) => {}
            _ => return Err(Shortage::NewKey(bytes)),
        }
        let slot = editor.put(guess.hash, event, label, own.map(|(slot, ..)| slot));
        self.new_keys.extend(own.is_none().then_some(slot));
        Ok(())
    }

    /// What its connection holds for a moment only: the events that wait for their turn.
    fn passing_bytes(&self) -> usize {
        self.publisher.map_or(0, Account::bytes).saturating_sub(included::CONNECTION_BYTES)
    }

    #[cold]
    fn refusal(&self, shortage: &Shortage, editor: &Editor<'_>) -> Refusal {
        let no_memory = |bytes: usize, what: &str| {
            editor.holders().refusal(
                self.holder,
                bytes,
                &format!("{what} of `{}`", editor.table().schema().name()),
            )
        };
        let cause = match *shortage {
            Shortage::NewKey(bytes) => no_memory(bytes, "a new key").message,
            Shortage::Growth(bytes) => no_memory(bytes, "a larger value").message,
            Shortage::TooLarge => format!("a current value has at most {MAX_VALUE_BYTES} bytes"),
        };
        Refusal::new(Code::Limit, format!("{cause}; only plain subscriptions have had the event"))
    }
}
