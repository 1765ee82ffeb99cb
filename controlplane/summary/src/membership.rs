//! Who is in which group, what each group is doing, and the indexes that follow from both.
//!
//! `grouping` makes the decisions; this records them.

use std::collections::BTreeSet;
use std::sync::Arc;

use slab::Slab;
use tamis_wire::filter::FilterBox;
use tamis_wire::summary::{BoxId, Change};
use tamis_wire::{FieldType, Schema};

use crate::Member;
use crate::group::Group;
use crate::outline::list_len;
use crate::sent::{Lag, Reach};
use crate::sketch::{Ruler, Sketch};
use crate::tree::{Cost, Leaf, Tree};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It has no members, or is between two roles.
    #[default]
    Idle,
    /// Its box is in the summary, and counts against the budget.
    Shown,
    /// A member's box covers it. An annex took whatever that box covered, however far apart.
    Hidden { under: Member, is_annex: bool },
    /// Its box is still in the summary while its members move, to one group or each to its best.
    Draining { into: Option<BoxId> },
}

/// The group of a member that is in none.
const NO_GROUP: BoxId = BoxId(u32::MAX);

struct Seat {
    bounds: Arc<FilterBox>,
    group: BoxId,
    /// The member's index in the group.
    at: u32,
}

#[derive(Default)]
struct Record {
    group: Group,
    role: Role,
    lag: Lag,
    leaf: Option<Leaf>,
    /// Its keys in `pairs` and `merged`.
    pair_cost: Cost,
    volume: Option<Cost>,
    /// How many members have left since it was formed.
    departures: usize,
}

#[derive(Default)]
pub struct Membership {
    ruler: Ruler,
    /// The shown groups.
    tree: Tree,
    /// The same, by the waste of a merge with their closest, when that was last looked for.
    pairs: BTreeSet<(Cost, BoxId)>,
    /// Those of them that are not exact, by volume.
    merged: BTreeSet<(Cost, BoxId)>,
    draining: BTreeSet<BoxId>,
    widened: BTreeSet<BoxId>,
    narrowed: BTreeSet<BoxId>,
    /// Hidden groups under their member, annexes last.
    hidden: BTreeSet<(Member, bool, BoxId)>,
    /// Groups without members, the latest last.
    vacant: Vec<BoxId>,
    seats: Slab<Seat>,
    records: Vec<Record>,
}

impl Membership {
    pub fn member_count(&self) -> usize {
        self.seats.len()
    }

    /// How many groups count against the budget.
    pub fn shown_count(&self) -> usize {
        self.tree.len()
    }

    /// How many groups have their box in the summary: the shown, and the draining.
    pub fn box_count(&self) -> usize {
        self.tree.len() + self.draining.len()
    }

    pub fn first_draining(&self) -> Option<BoxId> {
        self.draining.first().copied()
    }

    /// The shown group whose merge wasted least when that was last looked at, and that waste.
    pub fn cheapest_pair(&self) -> Option<(Cost, BoxId)> {
        self.pairs.first().copied()
    }

    /// The largest shown group that is not exact.
    pub fn largest_merged(&self) -> Option<BoxId> {
        self.merged.last().map(|&(_, id)| id)
    }

    /// The groups whose box, as it was sent, lacks something.
    pub fn widened(&self) -> &BTreeSet<BoxId> {
        &self.widened
    }

    /// The groups whose box, as it was sent, only passes too much.
    pub fn narrowed(&self) -> &BTreeSet<BoxId> {
        &self.narrowed
    }

    /// Learns the fields that `schema` adds.
    pub fn set_schema(&mut self, schema: &Schema) {
        self.ruler.extend(schema);
    }

    /// Learns the type of a derived key.
    pub fn add_key(&mut self, nth: usize, kind: FieldType) {
        self.ruler.add_key(nth, kind);
    }

    pub fn bounds(&self, member: Member) -> &Arc<FilterBox> {
        &self.seats[member.index()].bounds
    }

    pub fn group_of(&self, member: Member) -> BoxId {
        self.seats[member.index()].group
    }

    pub fn group(&self, id: BoxId) -> &Group {
        &self.record(id).group
    }

    pub fn role(&self, id: BoxId) -> Role {
        self.record(id).role
    }

    pub fn departures(&self, id: BoxId) -> usize {
        self.record(id).departures
    }

    pub fn hidden_under(&self, member: Member) -> impl DoubleEndedIterator<Item = (BoxId, bool)> {
        let all = (member, false, BoxId(0))..=(member, true, BoxId(u32::MAX));
        self.hidden.range(all).map(|&(_, is_annex, id)| (id, is_annex))
    }

    pub fn sketch_of_box(&mut self, bounds: &FilterBox) -> Sketch {
        self.ruler.sketch(
            bounds
                .conditions
                .iter()
                .map(|each| (each.field, each.absent, &each.values, list_len(&each.values))),
        )
    }

    pub fn sketch_of_group(&mut self, id: BoxId) -> Sketch {
        let hull = self.records[id.0 as usize].group.hull();
        self.ruler.sketch(hull.iter().map(|each| (each.field, each.absent, &each.values, each.items)))
    }

    /// The first shown group whose sketch contains this one, and that `accept` takes.
    pub fn find_around(&self, sketch: &Sketch, accept: impl FnMut(BoxId) -> bool) -> Option<BoxId> {
        self.tree.find_around(sketch, accept)
    }

    /// The shown groups whose sketches this one contains.
    pub fn within(&self, sketch: &Sketch) -> Vec<BoxId> {
        self.tree.within(sketch)
    }

    /// The shown group that is closest to a sketch, and the waste of a merge with it.
    pub fn closest_to_sketch(&self, sketch: &Sketch) -> Option<(Cost, BoxId)> {
        self.tree.closest(sketch, None, &self.ruler)
    }

    /// The shown group that is closest to this one, which is shown too.
    pub fn closest_to(&self, id: BoxId) -> Option<(Cost, BoxId)> {
        self.tree.closest(self.tree.sketch(self.record(id).leaf?), Some(id), &self.ruler)
    }

    /// A member that is in no group yet.
    pub fn admit(&mut self, bounds: Arc<FilterBox>) -> Member {
        Member::at(self.seats.insert(Seat { bounds, group: NO_GROUP, at: 0 }))
    }

    /// Takes a member out of its group, and forgets it.
    pub fn dismiss(&mut self, member: Member) {
        let id = self.group_of(member);
        self.leave(member);
        self.seats.remove(member.index());
        self.record_mut(id).departures += 1;
    }

    /// Makes a group of one. It takes the id vacated last, so that a removal that is not sent yet
    /// and this addition travel as one edit.
    pub fn open(&mut self, member: Member, role: Role) {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.records.push(Record::default());
            BoxId(self.records.len() as u32 - 1)
        });
        debug_assert!(
            self.group(id).members().is_empty() && self.role(id) == Role::Idle,
            "a vacant group is unused"
        );
        self.record_mut(id).departures = 0;
        self.join(member, id);
        self.assign(id, role);
    }

    pub fn join(&mut self, member: Member, id: BoxId) {
        let (seat, group) = (&mut self.seats[member.index()], &mut self.records[id.0 as usize].group);
        debug_assert_eq!(seat.group, NO_GROUP, "a member is in one group at a time");
        seat.group = id;
        seat.at = group.add(member, &seat.bounds) as u32;
        let has_doubled = group.members().len().is_power_of_two();
        self.refresh(id);
        // It may have outgrown its place in the tree, and come closer to another group.
        if has_doubled && self.role(id) == Role::Shown {
            self.assign(id, Role::Shown);
        }
    }

    pub fn leave(&mut self, member: Member) {
        let Seat { group: id, at, .. } = self.seats[member.index()];
        let group = &mut self.records[id.0 as usize].group;
        debug_assert_eq!(group.members()[at as usize], member, "a seat knows its index in its group");
        let moved = group.remove(at as usize, |member| &self.seats[member.index()].bounds);
        if let Some(moved) = moved {
            self.seats[moved.index()].at = at;
        }
        self.seats[member.index()].group = NO_GROUP;
        if group.members().is_empty() {
            self.assign(id, Role::Idle);
            self.vacant.push(id);
        }
        self.refresh(id);
    }

    /// Changes the box of a member that is alone in its group.
    pub fn reshape(&mut self, member: Member, bounds: Arc<FilterBox>) {
        let seat = &mut self.seats[member.index()];
        let (id, old) = (seat.group, std::mem::replace(&mut seat.bounds, bounds.clone()));
        self.record_mut(id).group.reshape(&old, bounds);
        self.refresh(id);
    }

    pub fn assign(&mut self, id: BoxId, role: Role) {
        let record = &mut self.records[id.0 as usize];
        debug_assert!(role == Role::Idle || !record.group.members().is_empty(), "an empty group has no role");
        match std::mem::replace(&mut record.role, role) {
            Role::Idle => {}
            Role::Shown => {
                if let Some(leaf) = record.leaf.take() {
                    self.tree.remove(leaf);
                }
                self.pairs.remove(&(record.pair_cost, id));
            }
            Role::Hidden { under, is_annex } => _ = self.hidden.remove(&(under, is_annex, id)),
            Role::Draining { .. } => _ = self.draining.remove(&id),
        }
        match role {
            Role::Idle => {}
            Role::Shown => {
                let sketch = self.sketch_of_group(id);
                self.record_mut(id).leaf = Some(self.tree.insert(id, sketch, &self.ruler));
                self.set_pair_cost(id, Cost::default());
            }
            Role::Hidden { under, is_annex } => _ = self.hidden.insert((under, is_annex, id)),
            Role::Draining { .. } => _ = self.draining.insert(id),
        }
        self.update_volume(id);
        self.update_lag(id);
        debug_assert_eq!(
            self.record(id).leaf.is_some(),
            role == Role::Shown,
            "the tree holds the shown groups"
        );
        debug_assert_eq!(self.pairs.len(), self.tree.len(), "each shown group has one pair cost");
        debug_assert!(self.merged.len() <= self.tree.len(), "only shown groups are listed as merged");
    }

    pub fn set_pair_cost(&mut self, id: BoxId, cost: Cost) {
        let record = &mut self.records[id.0 as usize];
        if record.role == Role::Shown {
            self.pairs.remove(&(std::mem::replace(&mut record.pair_cost, cost), id));
            self.pairs.insert((cost, id));
        }
    }

    /// The next change to a box that lags.
    pub fn next_change(&mut self, id: BoxId, reach: Reach, room: &mut usize) -> Change {
        let record = self.record_mut(id);
        debug_assert_ne!(record.lag, Lag::None, "only a box that lags is changed");
        let change = record.group.next_change(id, record.is_wanted(), reach, room);
        self.update_lag(id);
        change
    }

    pub fn forget_sent(&mut self) {
        for id in (0..self.records.len() as u32).map(BoxId) {
            self.record_mut(id).group.forget_sent();
            self.update_lag(id);
        }
    }

    /// Follows a change of members.
    fn refresh(&mut self, id: BoxId) {
        let record = self.record_mut(id);
        if record.group.update_hull()
            && let Some(leaf) = record.leaf
        {
            let sketch = self.sketch_of_group(id);
            self.tree.resize(leaf, sketch);
        }
        self.update_volume(id);
        self.update_lag(id);
    }

    fn update_volume(&mut self, id: BoxId) {
        let record = &mut self.records[id.0 as usize];
        let leaf = record.leaf.filter(|_| record.group.exact().is_none());
        let volume = leaf.map(|leaf| Cost::of(self.ruler.volume(self.tree.sketch(leaf))));
        if volume != record.volume {
            if let Some(old) = record.volume {
                self.merged.remove(&(old, id));
            }
            record.volume = volume;
            self.merged.extend(volume.map(|volume| (volume, id)));
        }
    }

    fn update_lag(&mut self, id: BoxId) {
        let record = &mut self.records[id.0 as usize];
        let lag = record.group.lag(record.is_wanted());
        if std::mem::replace(&mut record.lag, lag) == lag {
            return;
        }
        for (set, of) in [(&mut self.widened, Lag::Widened), (&mut self.narrowed, Lag::Narrowed)] {
            _ = if lag == of { set.insert(id) } else { set.remove(&id) };
        }
    }

    fn record(&self, id: BoxId) -> &Record {
        &self.records[id.0 as usize]
    }

    fn record_mut(&mut self, id: BoxId) -> &mut Record {
        &mut self.records[id.0 as usize]
    }
}

impl Record {
    fn is_wanted(&self) -> bool {
        matches!(self.role, Role::Shown | Role::Draining { .. })
    }
}
