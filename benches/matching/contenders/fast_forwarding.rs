//! The fast-forwarding algorithm: counting that knows an interface to be a disjunction. It skips
//! the filters of an interface that has matched or was ruled out, and stops when none is left.

use std::cmp::Reverse;

use tamis_index::InterfaceId;
use tamis_load::Subscription;
use tamis_wire::{Event, FieldId, Schema};

use super::field_index::{Counters, FieldIndexes};
use super::{Contender, Deliver};

#[derive(Clone, Copy, Default)]
struct Owner {
    filter: u32,
    interface: u32,
}

/// A row of the selectivity table: a field, and a bit for each interface all of whose filters need it.
struct Determinant {
    field: FieldId,
    interfaces: Vec<u64>,
}

pub struct FastForwarding {
    fields: FieldIndexes<Owner>,
    counters: Counters,
    interfaces: usize,
    /// Most selective first.
    selectivity: Vec<Determinant>,
    /// How many rows of the selectivity table each event is tried against. With 0 it has none.
    pub rounds: usize,
    /// A bit for each interface that has matched or cannot.
    settled: Vec<u64>,
    matched: Vec<InterfaceId>,
}

impl FastForwarding {
    /// The pre-processing rounds that the paper uses.
    pub const ROUNDS: usize = 10;

    pub fn new(schema: &Schema, subscriptions: impl Iterator<Item = Subscription>) -> Self {
        let (mut fields, mut counters) = (FieldIndexes::new(schema), Counters::default());
        let mut needs: Vec<Option<Vec<FieldId>>> = vec![];
        for Subscription { interface, conditions } in subscriptions {
            let owner = Owner { filter: counters.add(conditions.len()), interface };
            conditions.iter().for_each(|condition| fields.add(condition, owner));
            needs.resize(needs.len().max(interface as usize + 1), None);
            let named = || conditions.iter().map(|condition| condition.field);
            let needed = needs[interface as usize].get_or_insert_with(|| named().collect());
            needed.retain(|&field| named().any(|other| other == field));
        }
        fields.seal();
        Self {
            fields,
            counters,
            interfaces: needs.len(),
            selectivity: selectivity_table(schema, &needs),
            rounds: Self::ROUNDS,
            settled: vec![0; needs.len().div_ceil(64)],
            matched: vec![],
        }
    }

    /// Settles the interfaces that need a field which the event lacks, and says how many they are.
    fn preprocess(selectivity: &[Determinant], event: &Event<'_>, settled: &mut [u64]) -> usize {
        settled.fill(0);
        for row in selectivity.iter().filter(|row| event.get(row.field).is_none()) {
            settled.iter_mut().zip(&row.interfaces).for_each(|(settled, needy)| *settled |= needy);
        }
        population(settled)
    }
}

impl Contender for FastForwarding {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        let selectivity = &self.selectivity[..self.rounds.min(self.selectivity.len())];
        let settled = &mut self.settled[..];
        let mut runs = Vec::with_capacity(64);
        for (nth, event) in burst.iter().enumerate() {
            let open = self.interfaces - Self::preprocess(selectivity, event, settled);
            self.fields.satisfied(event, &mut runs);
            'counting: for &run in &runs {
                for &Owner { filter, interface } in run {
                    let (word, bit) = (&mut settled[interface as usize / 64], 1 << (interface % 64));
                    if *word & bit == 0 && self.counters.count(filter) {
                        *word |= bit;
                        self.matched.push(InterfaceId(interface));
                        if self.matched.len() == open {
                            break 'counting;
                        }
                    }
                }
            }
            deliver(nth, &self.matched);
            self.counters.reset(&runs, |owner| owner.filter);
            self.matched.clear();
            runs.clear();
        }
    }
}

/// `needs` has, for each interface, the fields that all of its filters name.
fn selectivity_table(schema: &Schema, needs: &[Option<Vec<FieldId>>]) -> Vec<Determinant> {
    let empty_row = |(field, _)| Determinant { field, interfaces: vec![0; needs.len().div_ceil(64)] };
    let mut table: Vec<_> = schema.iter().map(empty_row).collect();
    for (interface, needed) in needs.iter().enumerate() {
        for field in needed.iter().flatten() {
            table[field.index()].interfaces[interface / 64] |= 1 << (interface % 64);
        }
    }
    table.retain(|row| population(&row.interfaces) > 0);
    table.sort_by_cached_key(|row| Reverse(population(&row.interfaces)));
    table
}

fn population(bits: &[u64]) -> usize {
    bits.iter().map(|word| word.count_ones() as usize).sum()
}
