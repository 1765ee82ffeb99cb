//! The members that share one box of a summary.

use std::sync::Arc;

use tamis_wire::filter::FilterBox;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::summary::{BoxId, Change, Item};

use crate::Member;
use crate::outline::{self, Outline};
use crate::sent::{self, HEADER_BYTES, Lag, Reach, Sent};
use crate::tally::Tally;

#[derive(Default)]
pub struct Group {
    members: Vec<Member>,
    /// The box of all members, if they are known to have the same one. Otherwise they are merged.
    exact: Option<Arc<FilterBox>>,
    /// The box that covers the members, by ascending field. Its lists are in `tally`.
    hull: Vec<Outline>,
    tally: Tally,
    sent: Option<Sent>,
}

impl Group {
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The box of all members, unless they are merged.
    pub fn exact(&self) -> Option<&Arc<FilterBox>> {
        self.exact.as_ref()
    }

    /// The box that covers the members, as of the last [`update_hull`](Self::update_hull).
    pub fn hull(&self) -> &[Outline] {
        &self.hull
    }

    /// Adds a member with its box, and gives its index.
    pub fn add(&mut self, member: Member, bounds: &Arc<FilterBox>) -> usize {
        if self.members.is_empty() {
            self.exact = Some(bounds.clone());
        } else if self.exact.as_ref() != Some(bounds) {
            self.exact = None;
        }
        self.members.push(member);
        self.exchange(None, Some(bounds));
        self.members.len() - 1
    }

    /// Takes out the member at an index, and gives the one that has that index now.
    pub fn remove<'a>(
        &mut self,
        at: usize,
        bounds_of: impl Fn(Member) -> &'a Arc<FilterBox>,
    ) -> Option<Member> {
        let member = self.members.swap_remove(at);
        self.exchange(Some(bounds_of(member)), None);
        if self.members.len() * 4 < self.members.capacity() {
            self.members.shrink_to(self.members.len() * 2);
        }
        match self.members[..] {
            [] => self.exact = None,
            [last] => self.exact = Some(bounds_of(last).clone()),
            _ => {}
        }
        self.members.get(at).copied()
    }

    /// Changes the box of the only member.
    pub fn reshape(&mut self, old: &FilterBox, new: Arc<FilterBox>) {
        debug_assert_eq!(self.members.len(), 1, "only a member that is alone changes its box in place");
        self.exchange(Some(old), Some(&new));
        self.exact = Some(new);
    }

    /// Counts one member's box out, or in, or both.
    fn exchange(&mut self, old: Option<&FilterBox>, new: Option<&FilterBox>) {
        self.tally.exchange(old, new, &mut |field, item, entered| {
            if let Some(sent) = &mut self.sent {
                sent.note(field, item, entered);
            }
        });
        debug_assert_eq!(self.tally.box_count(), self.members.len(), "the tally counts each member once");
    }

    /// Brings the hull up to date, and says whether it changed. An exact box keeps what a tally
    /// cannot count: exceptions, suffixes and substrings.
    pub fn update_hull(&mut self) -> bool {
        let hull: Vec<_> = match &self.exact {
            None => self.tally.outlines().collect(),
            Some(exact) => exact.conditions.iter().map(Outline::of).collect(),
        };
        debug_assert!(hull.is_sorted_by(|a, b| a.field < b.field), "a hull ascends by field");
        std::mem::replace(&mut self.hull, hull) != self.hull
    }

    /// Whether a member with this box would leave the hull as it is.
    pub fn covers(&self, bounds: &FilterBox) -> bool {
        if let Some(exact) = &self.exact {
            return exact.covers(bounds);
        }
        let covers = |outer: &Outline, inner: &Condition| match outline::list(&inner.values) {
            _ if inner.absent && !outer.absent => false,
            Some(mut items) if outer.listed => items.all(|item| self.tally.lists(outer.field, &item)),
            _ => !outer.listed && outer.values.covers(&inner.values),
        };
        self.hull.iter().all(|outer| bounds.condition(outer.field).is_some_and(|inner| covers(outer, inner)))
    }

    /// Whether `bounds` covers the hull.
    pub fn is_within(&self, bounds: &FilterBox) -> bool {
        let has = |values: &Values, item: &Item| match item {
            Item::Key(key) => values.has_key(*key),
            Item::Text(text) => values.has_text(text),
        };
        let is_within = |inner: &Outline, outer: &Condition| {
            outer.absent >= inner.absent
                && (outer.values.covers(&inner.values)
                    || inner.listed && self.tally.listed(inner.field).all(|item| has(&outer.values, item)))
        };
        bounds
            .conditions
            .iter()
            .all(|outer| sent::find(&self.hull, outer.field).is_some_and(|inner| is_within(inner, outer)))
    }

    pub fn forget_sent(&mut self) {
        self.sent = None;
    }

    pub fn lag(&self, is_wanted: bool) -> Lag {
        match (&self.sent, is_wanted) {
            (Some(sent), true) => sent.lag(&self.hull),
            (Some(_), false) => Lag::Narrowed,
            (None, true) => Lag::Widened,
            (None, false) => Lag::None,
        }
    }

    /// See [`Sent::reserve`].
    pub fn reserve(&self, room: &mut usize) -> bool {
        Sent::reserve(self.sent.as_ref(), &self.hull, &self.tally, room)
    }

    /// The next change to the box, which lags.
    pub fn next_change(&mut self, id: BoxId, is_wanted: bool, reach: Reach, room: &mut usize) -> Change {
        debug_assert!(is_wanted || self.sent.is_some(), "a box that is neither wanted nor sent does not lag");
        *room = room.saturating_sub(HEADER_BYTES);
        match &mut self.sent {
            Some(sent) if is_wanted => Change::Edit { id, edits: sent.update(&self.hull, reach, room) },
            Some(_) => {
                self.sent = None;
                Change::Remove { id }
            }
            None => {
                let (sent, edits) = Sent::first(&self.hull, &self.tally, reach, room);
                self.sent = Some(sent);
                Change::Add { id, edits }
            }
        }
    }
}
