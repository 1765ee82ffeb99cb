//! Which members share a box, and which boxes are left out.
//!
//! Every member is in one group at all times, and every group is either part of the summary or
//! covered by a member. So the summary is sound between any two steps, however much is left to do.

use std::sync::Arc;

use tamis_wire::filter::FilterBox;
use tamis_wire::summary::BoxId;

use crate::Member;
use crate::ledger::{Ledger, Role};
use crate::sketch::Sketch;
use crate::tree::Cost;

/// A merge moves this many members at once, and leaves the rest to later steps.
const MOVED_AT_ONCE: usize = 8;
/// How many remembered costs one search for the closest pair may check afresh.
const PAIR_CHECKS: usize = 32;
/// A merged group is formed anew once this many times its members have left, as they may have drifted.
const TURNOVERS: usize = 8;

pub struct Grouping {
    pub ledger: Ledger,
    pub budget: usize,
}

impl Grouping {
    pub fn insert(&mut self, bounds: Arc<FilterBox>) -> Member {
        let member = self.ledger.admit(bounds);
        self.place(member, true);
        member
    }

    pub fn remove(&mut self, member: Member) {
        let id = self.ledger.group_of(member);
        let was_merged = self.ledger.group(id).exact.is_none();
        let covered: Vec<_> = self.ledger.hidden_under(member).collect();
        self.ledger.leave(member);
        self.ledger.dismiss(member);
        if was_merged && self.ledger.role(id) == Role::Shown {
            let size = self.ledger.group(id).members.len();
            if size == 1 {
                self.uncover(id, false);
            } else if self.budget > 1 && self.ledger.departures(id) > TURNOVERS * size.max(MOVED_AT_ONCE) {
                self.ledger.assign(id, Role::Draining { into: None });
            }
        }
        covered.into_iter().for_each(|(id, is_annex)| self.uncover(id, is_annex));
    }

    /// A member that has a box to itself keeps it, so that only its changed bounds travel.
    pub fn replace(&mut self, member: Member, bounds: Arc<FilterBox>) -> Member {
        let id = self.ledger.group_of(member);
        if *self.ledger.bounds(member) == bounds {
            return member;
        }
        if self.ledger.group(id).members.len() > 1 {
            let successor = self.insert(bounds);
            self.remove(member);
            return successor;
        }
        let is_outside = |&(hidden, _): &(BoxId, bool)| !self.ledger.group(hidden).is_within(&bounds);
        let outside: Vec<_> = self.ledger.hidden_under(member).filter(is_outside).collect();
        self.ledger.assign(id, Role::Idle);
        self.ledger.reshape(member, bounds);
        self.uncover(id, false);
        outside.into_iter().for_each(|(id, is_annex)| self.uncover(id, is_annex));
        member
    }

    /// One step toward keeping the budget; false if it is kept.
    pub fn shrink(&mut self) -> bool {
        if self.ledger.tree.len() > self.budget {
            return self.merge_closest(Cost::MAX);
        }
        self.ledger.draining.first().copied().inspect(|&id| self.move_one(id)).is_some()
    }

    /// Starts to break up the largest merged box, if the budget has room for its parts.
    pub fn split(&mut self) -> bool {
        let largest = self.ledger.merged.last().copied().filter(|_| self.ledger.tree.len() < self.budget);
        largest.inspect(|&(_, id)| self.ledger.assign(id, Role::Draining { into: None })).is_some()
    }

    /// Finds a group for a member that has none.
    fn place(&mut self, member: Member, may_merge: bool) {
        let bounds = self.ledger.bounds(member).clone();
        let sketch = self.ledger.sketch_of_box(&bounds);
        if let Some(cover) = self.ledger.tree.find_around(&sketch, |id| self.ledger.group(id).covers(&bounds))
        {
            return self.place_under(member, cover);
        }
        self.hide_within(member, &sketch);
        if self.ledger.tree.len() >= self.budget
            && let Some((waste, closest)) = self.ledger.tree.closest(&sketch, None, &self.ledger.ruler)
            && !(may_merge && self.merge_closest(waste))
        {
            return self.ledger.join(member, closest);
        }
        self.ledger.open(member, Role::Shown);
    }

    /// An exact box stays exact: what it covers goes into its annex.
    fn place_under(&mut self, member: Member, cover: BoxId) {
        let group = self.ledger.group(cover);
        if group.exact.as_ref().is_none_or(|exact| exact == self.ledger.bounds(member)) {
            return self.ledger.join(member, cover);
        }
        let under = group.members[0];
        let last_hidden = self.ledger.hidden_under(under).next_back();
        match last_hidden {
            Some((annex, true)) => self.ledger.join(member, annex),
            _ => self.ledger.open(member, Role::Hidden { under, is_annex: true }),
        }
    }

    /// Leaves out the boxes that a member's box covers. They stay whole, to return as they were.
    fn hide_within(&mut self, under: Member, sketch: &Sketch) {
        for id in self.ledger.tree.within(sketch) {
            if self.ledger.group(id).is_within(self.ledger.bounds(under)) {
                self.ledger.assign(id, Role::Hidden { under, is_annex: false });
            }
        }
    }

    /// Puts a group back into the summary, unless another member covers it.
    fn uncover(&mut self, id: BoxId, is_annex: bool) {
        self.ledger.assign(id, Role::Idle);
        let sketch = self.ledger.sketch_of_group(id);
        let (ledger, group) = (&self.ledger, self.ledger.group(id));
        let covers = |other| ledger.group(other).exact.as_ref().is_some_and(|exact| group.is_within(exact));
        let role = match ledger.tree.find_around(&sketch, covers) {
            Some(cover) => Role::Hidden { under: ledger.group(cover).members[0], is_annex },
            None if group.exact.is_some() => {
                self.hide_within(group.members[0], &sketch);
                Role::Shown
            }
            None if is_annex && self.budget > 1 => Role::Draining { into: None },
            None => Role::Shown,
        };
        self.ledger.assign(id, role);
    }

    /// Frees one box of the budget, if that wastes less than `limit`.
    fn merge_closest(&mut self, limit: Cost) -> bool {
        let mut best = None;
        for _ in 0..PAIR_CHECKS {
            let to_beat = best.map_or(limit, |(waste, _, _)| waste);
            let Some(&(_, id)) = self.ledger.pairs.first().filter(|(waste, _)| *waste < to_beat) else {
                break;
            };
            let Some((waste, other)) = self.ledger.closest_to(id) else { break };
            self.ledger.set_pair_cost(id, waste);
            if waste < to_beat {
                best = Some((waste, id, other));
            }
        }
        let Some((_, a, b)) = best else { return false };
        let size = |id| self.ledger.group(id).members.len();
        let (small, large) = if size(a) < size(b) { (a, b) } else { (b, a) };
        let moved = size(small).min(MOVED_AT_ONCE);
        self.ledger.assign(small, Role::Draining { into: Some(large) });
        (0..moved).for_each(|_| self.move_one(small));
        true
    }

    /// Only a split's members may set off merges, so every chain of steps comes to an end.
    fn move_one(&mut self, id: BoxId) {
        let (Role::Draining { into }, Some(&member)) =
            (self.ledger.role(id), self.ledger.group(id).members.last())
        else {
            unreachable!("a group stops draining when its last member leaves");
        };
        self.ledger.leave(member);
        match into {
            Some(target) if self.ledger.role(target) == Role::Shown => self.ledger.join(member, target),
            _ => self.place(member, into.is_none()),
        }
    }
}
