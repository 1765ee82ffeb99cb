//! Every keyed type's values: the router's own, and copies of those that its views want from other routers.
//!
//! A key has at most one value from each of those sides, and the newest counts. Every change goes through an
//! [`Editor`], which keeps the holders' accounts, the journal and the views' news in step with it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_store::History;
use tamis_store::values::{Guess, KeyHash, Label, Slot, Table, Value};
use tamis_wire::frame::TypeId;
use tamis_wire::message::values::Version;
use tamis_wire::{Event, Schema};

use super::changes::{Changes, Outcome};
use super::holders::Holders;
use super::saver::Saver;

pub(super) struct Tables {
    by_type: BTreeMap<TypeId, Keyed>,
    holders: Holders,
    saver: Saver,
    changes: Changes,
}

struct Keyed {
    table: Table,
    counts: Counts,
    /// Whether any view may want to hear of its changes.
    is_watched: bool,
}

/// How many values there are of each sort.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Counts {
    pub keys: usize,
    pub tombstones: usize,
    pub copies: usize,
}

impl Counts {
    #[inline]
    fn handle_change(&mut self, old: Option<Label>, new: Label) {
        match old {
            Some(old) if (old.is_own, old.is_deleted) == (new.is_own, new.is_deleted) => return,
            Some(old) => *self.of(old) -= 1,
            None => {}
        }
        *self.of(new) += 1;
    }

    fn of(&mut self, label: Label) -> &mut usize {
        match (label.is_own, label.is_deleted) {
            (true, false) => &mut self.keys,
            (true, true) => &mut self.tombstones,
            (false, _) => &mut self.copies,
        }
    }
}

impl Tables {
    pub fn new(history: Arc<History>) -> Self {
        let (by_type, holders, changes) = Default::default();
        Self { by_type, holders, saver: Saver::new(history), changes }
    }

    /// A keyed type is new, or has grown.
    pub fn handle_type(&mut self, type_id: TypeId, schema: &Arc<Schema>) {
        let new =
            || Keyed { table: Table::new(schema.clone()), counts: Counts::default(), is_watched: false };
        self.by_type.entry(type_id).or_insert_with(new).table.set_schema(schema.clone());
    }

    pub fn set_watched(&mut self, type_id: TypeId, is_watched: bool) {
        self.by_type.entry(type_id).and_modify(|keyed| keyed.is_watched = is_watched);
    }

    pub fn table(&self, type_id: TypeId) -> Option<&Table> {
        Some(&self.by_type.get(&type_id)?.table)
    }

    /// For scanning, which may build a grid.
    pub fn table_mut(&mut self, type_id: TypeId) -> Option<(&mut Table, &Holders)> {
        Some((&mut self.by_type.get_mut(&type_id)?.table, &self.holders))
    }

    /// The first keyed type from this id on.
    pub fn next_type(&self, from: Bound<TypeId>) -> Option<TypeId> {
        self.by_type.range((from, Bound::Unbounded)).next().map(|(&type_id, _)| type_id)
    }

    pub fn counts(&self, type_id: TypeId) -> Counts {
        self.by_type.get(&type_id).map_or(Counts::default(), |keyed| keyed.counts)
    }

    /// Those of all types together.
    pub fn total_counts(&self) -> Counts {
        self.by_type.values().fold(Counts::default(), |sum, Keyed { counts, .. }| Counts {
            keys: sum.keys + counts.keys,
            tombstones: sum.tombstones + counts.tombstones,
            copies: sum.copies + counts.copies,
        })
    }

    pub fn grid_bytes(&self) -> usize {
        self.by_type.values().map(|keyed| keyed.table.grid_bytes()).sum()
    }

    pub fn drop_idle_grids(&mut self) {
        self.by_type.values_mut().for_each(|keyed| keyed.table.drop_idle_grids());
    }

    pub fn holders(&mut self) -> &mut Holders {
        &mut self.holders
    }

    pub fn saver(&mut self) -> &mut Saver {
        &mut self.saver
    }

    /// Lends out the changes since the last call, which are all of one type.
    pub fn drain_changes(&mut self, take: impl FnOnce(&Changes)) {
        if !self.changes.touches().is_empty() {
            take(&self.changes);
            self.changes.clear();
        }
    }

    pub fn edit(&mut self, type_id: TypeId) -> Option<Editor<'_>> {
        let Self { by_type, holders, saver, changes } = self;
        let Keyed { table, counts, is_watched } = by_type.get_mut(&type_id)?;
        Some(Editor { type_id, table, counts, holders, saver, changes: is_watched.then_some(changes) })
    }
}

/// The value that counts for a key, unless it is a tombstone. What a link has brought does not count for that link.
/// What a closed feed has left counts only for a view that has `shown` it.
pub(super) fn newest<'a>(
    table: &'a Table,
    holders: &Holders,
    key: &Event<'_>,
    link: Option<InterfaceId>,
    shown: impl Fn(Version) -> bool,
) -> Option<&'a Value> {
    let values = table.find(table.hash(key), key).map(|(_, value)| value);
    let values = values.filter(|value| link.is_none() || holders.link(value.label().holder) != link);
    let values =
        values.filter(|value| !holders.is_closed(value.label().holder) || shown(value.label().version));
    values.max_by_key(|value| value.label().version).filter(|value| !value.label().is_deleted)
}

/// One type's table, with all that follows its changes.
pub(super) struct Editor<'a> {
    type_id: TypeId,
    table: &'a mut Table,
    counts: &'a mut Counts,
    holders: &'a mut Holders,
    saver: &'a mut Saver,
    changes: Option<&'a mut Changes>,
}

impl Editor<'_> {
    #[inline]
    pub fn table(&self) -> &Table {
        self.table
    }

    #[inline]
    pub fn holders(&self) -> &Holders {
        self.holders
    }

    /// The router's own value for a key.
    pub fn own(&self, hash: KeyHash, key: &Event<'_>) -> Option<(Slot, Label)> {
        self.table.find(hash, key).map(|(slot, value)| (slot, value.label())).find(|(_, label)| label.is_own)
    }

    /// The router's own value for a key, and the newest version among all of that key's.
    #[inline]
    pub fn own_and_newest(&self, guess: Guess, key: &Event<'_>) -> (Option<(Slot, &Value)>, Version) {
        // Without copies, a key has only one value.
        if self.counts.copies == 0
            && let Some((slot, value)) = self.table.confirm(guess, key)
        {
            return (Some((slot, value)), value.label().version);
        }
        self.table.find(guess.hash, key).fold((None, Version::default()), |(own, newest), (slot, value)| {
            (own.or(value.label().is_own.then_some((slot, value))), newest.max(value.label().version))
        })
    }

    /// Adds a value, in the place of `old` if there is one.
    #[inline]
    pub fn put(&mut self, hash: KeyHash, event: &Event<'_>, label: Label, old: Option<Slot>) -> Slot {
        if let Some(changes) = &mut self.changes {
            let link = self.holders.link(label.holder);
            let new = (!label.is_deleted)
                .then_some((event.as_bytes(), Outcome::Value { version: label.version, link }));
            note(changes, self.table, (hash, event), old, new);
        }
        let before =
            old.and_then(|slot| self.table.get(slot)).map(|value| (value.bytes().len(), value.label()));
        let slot = match old {
            Some(slot) => {
                self.table.replace(slot, event.as_bytes(), label);
                slot
            }
            None => self.table.insert(hash, event.as_bytes(), label),
        };
        self.holders.handle_change((self.type_id, slot), before, Some((event.as_bytes().len(), label)));
        self.counts.handle_change(before.map(|(_, label)| label), label);
        if label.is_own && self.saver.is_on() {
            self.saver.handle_put((self.type_id, self.table.schema()), self.holders, event.as_bytes(), label);
        }
        slot
    }

    /// Takes a value away, if the slot has one.
    pub fn remove(&mut self, slot: Slot) {
        let Some(value) = self.table.get(slot) else { return };
        let (event, label) = (self.table.event(value), value.label());
        let hash = self.table.hash(&event);
        if let Some(changes) = &mut self.changes {
            note(changes, self.table, (hash, &event), Some(slot), None);
        }
        if label.is_own && self.saver.is_on() {
            self.saver.handle_removal((self.type_id, self.table.schema()), self.holders, &event, label);
        }
        self.holders.handle_change((self.type_id, slot), Some((value.bytes().len(), label)), None);
        *self.counts.of(label) -= 1;
        self.table.remove(hash, slot);
    }

    /// See [`Table::find_due`].
    pub fn find_due(&mut self, from: Slot, now_ns: u64, due: &mut Vec<Slot>) -> Option<Slot> {
        self.table.find_due(from, now_ns, due)
    }

    /// Writes the router's own value in a slot to the journal once more.
    pub fn rewrite(&mut self, slot: Slot) {
        if let Some(value) = self.table.get(slot).filter(|value| value.label().is_own) {
            self.saver.rewrite(
                (self.type_id, self.table.schema()),
                self.holders,
                value.bytes(),
                value.label(),
            );
        }
    }
}

/// Notes that a key's value in `old`, if it has one, is about to give way to `new`, or to nothing.
fn note(
    changes: &mut Changes,
    table: &Table,
    (hash, key): (KeyHash, &Event<'_>),
    old: Option<Slot>,
    new: Option<(&[u8], Outcome)>,
) {
    let is_contested = table.find(hash, key).any(|(slot, _)| Some(slot) != old);
    let outcome =
        if is_contested { Outcome::Contested } else { new.map_or(Outcome::Gone, |(_, outcome)| outcome) };
    let held =
        table.find(hash, key).filter(|(_, value)| !value.label().is_deleted).map(|(_, value)| value.bytes());
    changes.push(outcome, new.map(|(bytes, _)| bytes).into_iter().chain(held));
}
