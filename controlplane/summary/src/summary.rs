//! The sending side: members come and go, and changes come out.

use std::sync::Arc;

use tamis_wire::Schema;
use tamis_wire::filter::boxes::{Condition, Text, Values};
use tamis_wire::filter::{DerivedKey, FilterBox};
use tamis_wire::summary::Change;

use crate::grouping::Grouping;
use crate::keys::Keys;
use crate::sent::Reach;

/// Steps that each insertion or removal takes itself, so that a small summary is always settled.
const STEPS_PER_CHANGE: usize = 2;
const STEPS_PER_MAINTAIN: usize = 32;

/// Longer strings, and more exceptions in one box, do not travel: any value passes in their place.
const MAX_TEXT_BYTES: usize = 512;
const MAX_EXCEPTION_WORDS: usize = 1 << 15;

/// One box that a summary covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(u32);

impl Member {
    pub(crate) fn at(index: usize) -> Self {
        Self(index.try_into().expect("fewer than 2^32 members fit in memory"))
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What one link is told about one type: at most a budget of boxes, which cover all members.
pub struct Summary {
    schema: Arc<Schema>,
    grouping: Grouping,
    keys: Keys,
    sends_keys: bool,
}

impl Summary {
    /// A summary without members, of which nothing has been sent.
    pub fn new(schema: Arc<Schema>, budget: usize) -> Self {
        let mut summary = Self {
            schema: schema.clone(),
            grouping: Grouping::new(),
            keys: Keys::default(),
            sends_keys: false,
        };
        summary.set_schema(schema);
        summary.set_budget(budget);
        summary
    }

    /// Follows the type as it grows.
    pub fn set_schema(&mut self, schema: Arc<Schema>) {
        self.grouping.set_schema(&schema);
        self.keys.set_schema(&schema);
        self.schema = schema;
    }

    /// The other router knows derived keys. Until this is called, conditions on them are left out.
    pub fn send_keys(&mut self) {
        self.sends_keys = true;
    }

    /// Makes a box that may name `keys` fit to be inserted, before changes are next taken. A condition on a
    /// key that cannot be sent is left out.
    pub fn adopt(&mut self, mut bounds: Arc<FilterBox>, keys: &[DerivedKey]) -> Arc<FilterBox> {
        if bounds.has_derived() {
            Arc::make_mut(&mut bounds).move_keys(keys, |key| {
                let nth = if self.sends_keys { self.keys.place(key, &self.schema)? } else { return None };
                self.grouping.add_key(nth, key.kind());
                Some(nth)
            });
        }
        bounds
    }

    /// Sets the most boxes, at least one. [`maintain`](Self::maintain) merges or splits to suit.
    pub fn set_budget(&mut self, budget: usize) {
        self.grouping.set_budget(budget);
    }

    /// How many members there are.
    pub fn len(&self) -> usize {
        self.grouping.membership().member_count()
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many boxes cover them. It exceeds the budget only while there is more to maintain.
    pub fn box_count(&self) -> usize {
        self.grouping.membership().box_count()
    }

    /// A member's box.
    pub fn bounds(&self, member: Member) -> &FilterBox {
        self.grouping.membership().bounds(member)
    }

    /// Whether a box without derived keys is valid for the type.
    pub fn is_valid(&self, bounds: &FilterBox) -> bool {
        bounds.validate(&self.schema).is_ok()
    }

    /// Adds a box, which must be valid for the type.
    pub fn insert(&mut self, bounds: Arc<FilterBox>) -> Member {
        let bounds = portable(bounds);
        self.keys.count(&bounds, 1);
        let member = self.grouping.insert(bounds);
        self.catch_up();
        member
    }

    /// Takes a member out. Its name may be given to another.
    pub fn remove(&mut self, member: Member) {
        self.keys.count(self.grouping.membership().bounds(member), -1);
        self.grouping.remove(member);
        self.catch_up();
    }

    /// Gives a member another box, and perhaps another name.
    #[must_use]
    pub fn replace(&mut self, member: Member, bounds: Arc<FilterBox>) -> Member {
        let bounds = portable(bounds);
        self.keys.count(&bounds, 1);
        self.keys.count(self.grouping.membership().bounds(member), -1);
        let member = self.grouping.replace(member, bounds);
        self.catch_up();
        member
    }

    /// Does a bounded amount of merging and splitting; true while there may be more to do.
    pub fn maintain(&mut self) -> bool {
        (0..STEPS_PER_MAINTAIN).all(|_| self.grouping.shrink() || self.grouping.split())
    }

    /// False only if what has been sent covers every member.
    pub fn has_widened(&self) -> bool {
        !self.grouping.membership().widened().is_empty()
    }

    /// Whether some box that was sent needs no widening, and could be narrower or go.
    pub fn has_narrowed(&self) -> bool {
        !self.grouping.membership().narrowed().is_empty()
    }

    /// The next changes to send, which the receiver must apply as one.
    ///
    /// Boxes that have widened come first. If they all fit, each is sent as it now is, so a box
    /// that moved takes one edit; then, if `narrow`, come those that have only narrowed. If they do
    /// not all fit, nothing is narrowed. Either way, whatever was covered and is still wanted stays
    /// covered. The changes pass `max_bytes` by one box's bounds and exceptions, and by the keys that are
    /// defined ahead of them: under 5 MiB.
    pub fn take_changes(&mut self, narrow: bool, max_bytes: usize) -> Vec<Change> {
        let grouping = &mut self.grouping;
        let (mut changes, mut room) = (vec![], max_bytes.max(1));
        let mut spare = room;
        let membership = grouping.membership();
        let all_fit = membership.widened().iter().all(|&id| membership.group(id).reserve(&mut spare));
        while let Some(&id) = grouping.membership().widened().first().filter(|_| all_fit || room > 0) {
            changes.push(if all_fit {
                grouping.next_change(id, Reach::Both, &mut spare)
            } else {
                grouping.next_change(id, Reach::Widen, &mut room)
            });
        }
        if all_fit && !changes.is_empty() {
            room = spare;
        }
        while let Some(&id) = grouping.membership().narrowed().first().filter(|_| narrow && room > 0) {
            changes.push(grouping.next_change(id, Reach::Narrow, &mut room));
        }
        if !self.has_widened() && !self.has_narrowed() {
            self.keys.handle_settled();
        }
        changes.splice(..0, self.keys.take_changes());
        changes
    }

    /// Starts again from an empty [`Mirror`](crate::Mirror), as after a reconnection.
    pub fn forget_sent(&mut self) {
        self.grouping.forget_sent();
        self.keys.forget_sent(&self.schema);
    }

    fn catch_up(&mut self) {
        for _ in 0..STEPS_PER_CHANGE {
            self.grouping.shrink();
        }
    }
}

/// Loosens the conditions that could make one change too large for a frame. Lists can be of any
/// length, as they are sent in parts.
fn portable(bounds: Arc<FilterBox>) -> Arc<FilterBox> {
    let is_long = |text: &Text| text.len() > MAX_TEXT_BYTES;
    let has_exceptions = |condition: &&Condition| {
        matches!(condition.values, Values::RangeExcept { .. } | Values::TextsExcept(_))
    };
    let exception_words: usize =
        bounds.conditions.iter().filter(has_exceptions).map(|each| each.values.weight()).sum();
    let is_bulky = |condition: &Condition| match &condition.values {
        Values::Texts(texts) => texts.iter().any(is_long),
        Values::TextRange { low, high } => is_long(low) || high.as_ref().is_some_and(is_long),
        Values::Suffix(text) | Values::Substring(text) => is_long(text),
        _ => has_exceptions(&condition) && exception_words > MAX_EXCEPTION_WORDS,
    };
    if !bounds.conditions.iter().any(is_bulky) {
        return bounds;
    }
    let loosened = bounds.conditions.iter().map(|condition| Condition {
        values: if is_bulky(condition) { Values::Any } else { condition.values.clone() },
        ..*condition
    });
    Arc::new(FilterBox { conditions: loosened.filter(|condition| !condition.passes_all()).collect() })
}
