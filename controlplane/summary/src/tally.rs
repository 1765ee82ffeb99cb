//! The least upper bound of many boxes, kept by counting, so that a box can be taken out again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tamis_wire::FieldId;
use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values, successor};
use tamis_wire::summary::Item;

use crate::outline::{self, Outline};

/// Hears of each item that enters (true) or leaves (false) a field's list.
pub type Listener<'a> = &'a mut dyn FnMut(FieldId, &Item, bool);

/// How many conditions have each item.
type Counts = BTreeMap<Item, u32>;

#[derive(Default)]
pub struct Tally {
    boxes: u32,
    /// By ascending field; only those that some box has a condition on.
    fields: Vec<FieldTally>,
}

struct FieldTally {
    field: FieldId,
    conditions: u32,
    absent: u32,
    listed: Counts,
    /// The conditions that are no lists: each counts as the range that spans it.
    ranges: u32,
    open_lows: u32,
    open_highs: u32,
    lows: Counts,
    highs: Counts,
}

impl Tally {
    /// Takes `old` out and puts `new` in. What the two share is not touched.
    pub fn exchange(&mut self, old: Option<&FilterBox>, new: Option<&FilterBox>, listener: Listener<'_>) {
        self.boxes = self.boxes + u32::from(new.is_some()) - u32::from(old.is_some());
        for condition in new.iter().flat_map(|new| &new.conditions) {
            let before = old.and_then(|old| old.condition(condition.field));
            self.exchange_on(condition.field, before, Some(condition), listener);
        }
        for condition in old.iter().flat_map(|old| &old.conditions) {
            if new.is_none_or(|new| new.condition(condition.field).is_none()) {
                self.exchange_on(condition.field, Some(condition), None, listener);
            }
        }
    }

    pub fn box_count(&self) -> usize {
        self.boxes as usize
    }

    /// The bound, which has a condition only where every box has one.
    pub fn outlines(&self) -> impl Iterator<Item = Outline> {
        let shared = self.fields.iter().filter(|tally| tally.conditions == self.boxes);
        shared.map(FieldTally::outline).filter(|outline| !outline.is_open())
    }

    /// The items that any box lists for `field`.
    pub fn listed(&self, field: FieldId) -> impl Iterator<Item = &Item> {
        self.position(field).into_iter().flat_map(|at| self.fields[at].listed.keys())
    }

    pub fn all_listed(&self) -> impl Iterator<Item = (FieldId, &Item)> {
        self.fields.iter().flat_map(|tally| tally.listed.keys().map(|item| (tally.field, item)))
    }

    pub fn lists(&self, field: FieldId, item: &Item) -> bool {
        self.position(field).is_ok_and(|at| self.fields[at].listed.contains_key(item))
    }

    fn position(&self, field: FieldId) -> Result<usize, usize> {
        self.fields.binary_search_by_key(&field, |tally| tally.field)
    }

    fn exchange_on(
        &mut self,
        field: FieldId,
        old: Option<&Condition>,
        new: Option<&Condition>,
        listener: Listener<'_>,
    ) {
        if old == new {
            return;
        }
        let at = self.position(field).unwrap_or_else(|at| {
            self.fields.reserve_exact(1);
            self.fields.insert(at, FieldTally::new(field));
            at
        });
        let tally = &mut self.fields[at];
        let [old_items, new_items] =
            [old, new].map(|side| side.and_then(|side| outline::list(&side.values)).into_iter().flatten());
        outline::differences(old_items, new_items, |item, enters| {
            if count(&mut tally.listed, item.clone(), enters) {
                listener(field, &item, enters);
            }
        });
        if let Some(new) = new {
            tally.count_outline(new, true);
        }
        if let Some(old) = old {
            tally.count_outline(old, false);
        }
        debug_assert!(tally.conditions <= self.boxes, "a box has one condition on a field at most");
        if tally.conditions == 0 {
            debug_assert!(tally.listed.is_empty() && tally.ranges == 0, "values leave with their conditions");
            self.fields.remove(at);
        }
    }
}

impl FieldTally {
    fn new(field: FieldId) -> Self {
        let (listed, lows, highs) = Default::default();
        Self { field, conditions: 0, absent: 0, listed, ranges: 0, open_lows: 0, open_highs: 0, lows, highs }
    }

    fn count_outline(&mut self, condition: &Condition, enters: bool) {
        let step = |counter: &mut u32| *counter = if enters { *counter + 1 } else { *counter - 1 };
        step(&mut self.conditions);
        if condition.absent {
            step(&mut self.absent);
        }
        if outline::list(&condition.values).is_some() {
            return;
        }
        step(&mut self.ranges);
        let (low, high) = outline::bounds(&condition.values);
        for (bound, counts, open) in
            [(low, &mut self.lows, &mut self.open_lows), (high, &mut self.highs, &mut self.open_highs)]
        {
            match bound {
                Some(bound) => _ = count(counts, bound, enters),
                None => step(open),
            }
        }
    }

    fn outline(&self) -> Outline {
        let past_last = self.listed.keys().next_back().map(|last| match last {
            Item::Text(text) => Item::Text(successor(text)),
            Item::Key(_) => last.clone(),
        });
        let low = self.lows.keys().next().into_iter().chain(self.listed.keys().next()).min();
        let high = self.highs.keys().next_back().max(past_last.as_ref());
        let values = if self.ranges == 0 && self.listed.is_empty() {
            Values::Nothing
        } else {
            outline::range(low.filter(|_| self.open_lows == 0), high.filter(|_| self.open_highs == 0))
        };
        let (absent, listed) = (self.absent > 0, self.ranges == 0);
        Outline {
            field: self.field,
            absent,
            listed,
            values,
            items: if listed { self.listed.len() } else { 0 },
        }
    }
}

/// Whether that was the item's first entry or its last exit.
fn count(counts: &mut Counts, item: Item, enters: bool) -> bool {
    match counts.entry(item) {
        Entry::Vacant(entry) => {
            debug_assert!(enters, "only an item that was counted leaves");
            entry.insert(1);
        }
        Entry::Occupied(entry) if !enters && *entry.get() == 1 => _ = entry.remove(),
        Entry::Occupied(mut entry) => {
            *entry.get_mut() = if enters { entry.get() + 1 } else { entry.get() - 1 };
            return false;
        }
    }
    true
}
