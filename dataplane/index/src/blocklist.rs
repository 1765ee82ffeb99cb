//! Filters that only say `field NOT IN (…)`.
//!
//! Nearly every event matches all of them, so the tree could rule none out. They are turned round instead. The
//! lists that one interface has on one field are a *group*, which wants every value but those on all of its
//! lists. These exceptions have a table of their own, in which a group stands as an interface. An event is looked
//! up there once, and goes to every group that it does not find.

use std::collections::BTreeMap;
use std::mem;

use tamis_wire::FieldId;
use tamis_wire::filter::boxes::{Condition, Values};
use tamis_wire::filter::{FilterBox, NormalForm, Term};

use crate::InterfaceId;
use crate::heap::Heap;
use crate::slab::Slab;
use crate::snapshot::Table;
use crate::table_writer::{Change, TableWriter};

/// A list of keys that starts at zero reaches the index as a range that starts after those. So many are put back.
const MOST_LEADING_KEYS: u64 = 64;

/// What cores read.
pub struct Blocklists {
    pub groups: Slab<Group>,
    pub exceptions: Table,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub interface: InterfaceId,
    pub field: FieldId,
}

/// The field of a filter that is a block list, and the values that it does not want.
pub fn recognize(form: &NormalForm) -> Option<(FieldId, Values)> {
    let [Term { bounds, residual: None }] = &form.terms[..] else { return None };
    let [Condition { field, absent: false, values }] = &bounds.conditions[..] else { return None };
    let listed = match values {
        _ if field.as_derived().is_some() => return None,
        Values::TextsExcept(texts) => Values::Texts(texts.clone()),
        Values::RangeExcept { low: low @ ..=MOST_LEADING_KEYS, high: u64::MAX, except } => {
            Values::keys((0..*low).chain(except.iter().copied()).collect())
        }
        _ => return None,
    };
    Some((*field, listed))
}

/// What only the writer knows of them.
#[derive(Default)]
pub struct BlocklistWriter {
    pub exceptions: TableWriter,
    ids: BTreeMap<Group, u32>,
    groups: ::slab::Slab<Lists>,
    /// For each list, its group and its place there.
    places: ::slab::Slab<(u32, u32)>,
}

impl BlocklistWriter {
    /// Returns the list's id.
    pub fn insert(&mut self, heap: &mut Heap, table: &mut Blocklists, group: Group, listed: Values) -> u32 {
        let id = *self.ids.entry(group).or_insert_with(|| {
            let id =
                self.groups.insert(Lists { group, leaves: Default::default(), levels: vec![], rule: None })
                    as u32;
            *table.groups.open(heap, id) = Some(group);
            id
        });
        let place = self.groups[id as usize].leaves.insert(()) as u32;
        self.set(heap, table, id, place, Some(listed));
        self.places.insert((id, place)) as u32
    }

    pub fn remove(&mut self, heap: &mut Heap, table: &mut Blocklists, list: u32) {
        let (id, place) = self.places.remove(list as usize);
        self.groups[id as usize].leaves.remove(place as usize);
        self.set(heap, table, id, place, None);
        if self.groups[id as usize].shared().is_none() {
            self.ids.remove(&self.groups.remove(id as usize).group);
            table.groups.take(heap, id);
        }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// An estimate. It reads every list.
    pub fn bytes(&self) -> usize {
        let nodes = self.groups.iter().flat_map(|(_, lists)| lists.levels.iter().flatten());
        nodes.map(|node| size_of_val(node) + 8 * node.as_ref().map_or(0, Values::weight)).sum()
    }

    /// Changes one list of a group, and with it perhaps the rule for the group's exceptions.
    fn set(&mut self, heap: &mut Heap, table: &mut Blocklists, id: u32, place: u32, listed: Option<Values>) {
        let (lists, table) = (&mut self.groups[id as usize], &mut table.exceptions);
        let before = lists.shared().cloned();
        lists.set(place as usize, listed);
        if lists.shared() == before.as_ref() {
            return;
        }
        let rule = lists.shared().filter(|shared| **shared != Values::Nothing).map(|shared| {
            let conditions =
                vec![Condition { field: lists.group.field, absent: false, values: shared.clone() }];
            let term = Term { bounds: FilterBox { conditions }, residual: None };
            self.exceptions.add(heap, table, InterfaceId(id), term, &[], None)
        });
        let changes = [mem::replace(&mut lists.rule, rule).map(Change::Leave), rule.map(Change::Enter)];
        self.exceptions.apply(heap, table, &Vec::from_iter(changes.into_iter().flatten()));
    }
}

/// One group's lists, as the leaves of a binary tree in which each node has what its children share. So a
/// change takes a logarithmic number of intersections, and most of those are of empty sets.
struct Lists {
    group: Group,
    leaves: ::slab::Slab<()>,
    /// From the leaves up to the root. A node with no list below it is none.
    levels: Vec<Vec<Option<Values>>>,
    /// The rule for the root, unless that is empty.
    rule: Option<u32>,
}

impl Lists {
    /// The values that are on every list; none without a list.
    fn shared(&self) -> Option<&Values> {
        self.levels.last()?.first()?.as_ref()
    }

    fn set(&mut self, mut place: usize, mut node: Option<Values>) {
        for level in 0.. {
            if level == self.levels.len() {
                self.levels.push(vec![]);
            }
            let nodes = &mut self.levels[level];
            nodes.resize(nodes.len().max(place + 1), None);
            nodes[place] = node;
            if nodes.len() == 1 {
                return;
            }
            node = match (&nodes[place], nodes.get(place ^ 1).and_then(Option::as_ref)) {
                (Some(a), Some(b)) => Some(a.intersect(b).0),
                (a, b) => a.as_ref().or(b).cloned(),
            };
            place /= 2;
        }
    }
}
