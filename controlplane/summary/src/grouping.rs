//! Which members share a box, and which boxes are left out.
//!
//! Every member is in one group at all times, and every group is either part of the summary or
//! covered by a member. So the summary is sound between any two steps, however much is left to do.

use std::sync::Arc;

use tamis_wire::filter::FilterBox;
use tamis_wire::summary::{BoxId, Change};
use tamis_wire::{FieldType, Schema};

use crate::Member;
use crate::membership::{Membership, Role};
use crate::sent::Reach;
use crate::sketch::Sketch;
use crate::tree::Cost;

/// A merge moves this many members at once, and leaves the rest to later steps.
const MOVED_AT_ONCE: usize = 8;
/// How many remembered costs one search for the closest pair may check afresh.
const PAIR_CHECKS: usize = 32;
/// A merged group is formed anew once this many times its members have left, as they may have drifted.
const TURNOVERS: usize = 8;

pub struct Grouping {
    membership: Membership,
    budget: usize,
}

impl Grouping {
    /// No members, and a budget of one box.
    pub fn new() -> Self {
        Self { membership: Membership::default(), budget: 1 }
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn set_schema(&mut self, schema: &Schema) {
        self.membership.set_schema(schema);
    }

    pub fn add_key(&mut self, nth: usize, kind: FieldType) {
        self.membership.add_key(nth, kind);
    }

    /// Sets the most boxes, at least one.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget.max(1);
    }

    /// The next change to a box that lags.
    pub fn next_change(&mut self, id: BoxId, reach: Reach, room: &mut usize) -> Change {
        self.membership.next_change(id, reach, room)
    }

    pub fn forget_sent(&mut self) {
        self.membership.forget_sent();
    }

    pub fn insert(&mut self, bounds: Arc<FilterBox>) -> Member {
        let member = self.membership.admit(bounds);
        self.place(member, true);
        member
    }

    pub fn remove(&mut self, member: Member) {
        let id = self.membership.group_of(member);
        let was_merged = self.membership.group(id).exact().is_none();
        let covered: Vec<_> = self.membership.hidden_under(member).collect();
        self.membership.dismiss(member);
        if was_merged && self.membership.role(id) == Role::Shown {
            let size = self.membership.group(id).members().len();
            if size == 1 {
                self.uncover(id, false);
            } else if self.budget > 1 && self.membership.departures(id) > TURNOVERS * size.max(MOVED_AT_ONCE)
            {
                self.membership.assign(id, Role::Draining { into: None });
            }
        }
        covered.into_iter().for_each(|(id, is_annex)| self.uncover(id, is_annex));
        debug_assert!(
            self.membership.hidden_under(member).next().is_none(),
            "a member that has gone hides nothing"
        );
    }

    /// A member that has a box to itself keeps it, so that only its changed bounds travel.
    pub fn replace(&mut self, member: Member, bounds: Arc<FilterBox>) -> Member {
        let id = self.membership.group_of(member);
        if *self.membership.bounds(member) == bounds {
            return member;
        }
        if self.membership.group(id).members().len() > 1 {
            let successor = self.insert(bounds);
            self.remove(member);
            return successor;
        }
        let is_outside = |&(hidden, _): &(BoxId, bool)| !self.membership.group(hidden).is_within(&bounds);
        let outside: Vec<_> = self.membership.hidden_under(member).filter(is_outside).collect();
        self.membership.assign(id, Role::Idle);
        self.membership.reshape(member, bounds);
        self.uncover(id, false);
        outside.into_iter().for_each(|(id, is_annex)| self.uncover(id, is_annex));
        member
    }

    /// One step toward keeping the budget; false if it is kept.
    pub fn shrink(&mut self) -> bool {
        if self.membership.shown_count() > self.budget {
            return self.merge_closest(Cost::MAX);
        }
        let Some(id) = self.membership.first_draining() else { return false };
        self.move_one(id);
        true
    }

    /// Starts to break up the largest merged box, if the budget has room for its parts.
    pub fn split(&mut self) -> bool {
        let has_room = self.membership.shown_count() < self.budget;
        let Some(id) = self.membership.largest_merged().filter(|_| has_room) else { return false };
        self.membership.assign(id, Role::Draining { into: None });
        true
    }

    /// Finds a group for a member that has none.
    fn place(&mut self, member: Member, may_merge: bool) {
        let bounds = self.membership.bounds(member).clone();
        let sketch = self.membership.sketch_of_box(&bounds);
        if let Some(cover) =
            self.membership.find_around(&sketch, |id| self.membership.group(id).covers(&bounds))
        {
            return self.place_under(member, cover);
        }
        self.hide_within(member, &sketch);
        if self.membership.shown_count() >= self.budget
            && let Some((waste, closest)) = self.membership.closest_to_sketch(&sketch)
        {
            let has_made_room = if may_merge { self.merge_closest(waste) } else { false };
            if !has_made_room {
                return self.membership.join(member, closest);
            }
        }
        self.membership.open(member, Role::Shown);
    }

    /// An exact box stays exact: what it covers goes into its annex.
    fn place_under(&mut self, member: Member, cover: BoxId) {
        let group = self.membership.group(cover);
        if group.exact().is_none_or(|exact| exact == self.membership.bounds(member)) {
            return self.membership.join(member, cover);
        }
        let under = group.members()[0];
        let last_hidden = self.membership.hidden_under(under).next_back();
        match last_hidden {
            Some((annex, true)) => self.membership.join(member, annex),
            _ => self.membership.open(member, Role::Hidden { under, is_annex: true }),
        }
    }

    /// Leaves out the boxes that a member's box covers. They stay whole, to return as they were.
    fn hide_within(&mut self, under: Member, sketch: &Sketch) {
        for id in self.membership.within(sketch) {
            if self.membership.group(id).is_within(self.membership.bounds(under)) {
                self.membership.assign(id, Role::Hidden { under, is_annex: false });
            }
        }
    }

    /// Puts a group back into the summary, unless another member covers it.
    fn uncover(&mut self, id: BoxId, is_annex: bool) {
        self.membership.assign(id, Role::Idle);
        let sketch = self.membership.sketch_of_group(id);
        let (membership, group) = (&self.membership, self.membership.group(id));
        let covers = |other| membership.group(other).exact().is_some_and(|exact| group.is_within(exact));
        let role = match membership.find_around(&sketch, covers) {
            Some(cover) => Role::Hidden { under: membership.group(cover).members()[0], is_annex },
            None if group.exact().is_some() => {
                self.hide_within(group.members()[0], &sketch);
                Role::Shown
            }
            None if is_annex && self.budget > 1 => Role::Draining { into: None },
            None => Role::Shown,
        };
        self.membership.assign(id, role);
    }

    /// Frees one box of the budget, if that wastes less than `limit`.
    fn merge_closest(&mut self, limit: Cost) -> bool {
        let mut best = None;
        for _ in 0..PAIR_CHECKS {
            let to_beat = best.map_or(limit, |(waste, _, _)| waste);
            let Some((_, id)) = self.membership.cheapest_pair().filter(|(waste, _)| *waste < to_beat) else {
                break;
            };
            let Some((waste, other)) = self.membership.closest_to(id) else { break };
            self.membership.set_pair_cost(id, waste);
            if waste < to_beat {
                best = Some((waste, id, other));
            }
        }
        let Some((_, a, b)) = best else { return false };
        let size = |id| self.membership.group(id).members().len();
        let (small, large) = if size(a) < size(b) { (a, b) } else { (b, a) };
        let moved = size(small).min(MOVED_AT_ONCE);
        self.membership.assign(small, Role::Draining { into: Some(large) });
        (0..moved).for_each(|_| self.move_one(small));
        true
    }

    /// Only a split's members may set off merges, so every chain of steps comes to an end.
    fn move_one(&mut self, id: BoxId) {
        let (Role::Draining { into }, Some(&member)) =
            (self.membership.role(id), self.membership.group(id).members().last())
        else {
            unreachable!("a group stops draining when its last member leaves");
        };
        self.membership.leave(member);
        match into {
            Some(target) if self.membership.role(target) == Role::Shown => {
                self.membership.join(member, target)
            }
            _ => self.place(member, into.is_none()),
        }
    }
}
