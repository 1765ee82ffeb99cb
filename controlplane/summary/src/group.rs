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
    pub members: Vec<Member>,
    /// The box of all members, if they are known to have the same one. Otherwise they are merged.
    pub exact: Option<Arc<FilterBox>>,
    /// The box that covers the members, by ascending field. Its lists are in `tally`.
    pub hull: Vec<Outline>,
    tally: Tally,
    sent: Option<Sent>,
}

impl Group {
    /// Counts one member's box out, or in, or both.
    pub fn exchange(&mut self, old: Option<&FilterBox>, new: Option<&FilterBox>) {
        self.tally.exchange(old, new, &mut |field, item, entered| {
            if let Some(sent) = &mut self.sent {
                sent.note(field, item, entered);
            }
        });
    }

    /// Brings the hull up to date, and says whether it changed. An exact box keeps what a tally
    /// cannot count: exceptions, suffixes and substrings.
    pub fn update_hull(&mut self) -> bool {
        let hull: Vec<_> = match &self.exact {
            None => self.tally.outlines().collect(),
            Some(exact) => exact.conditions.iter().map(Outline::of).collect(),
        };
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
