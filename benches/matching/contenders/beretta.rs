//! Beretta's matcher (*Split and Subsume*, section III-E): each field's conditions lie in an
//! interval tree or a hash map, and a filter matches when all of its conditions have been counted.

use tamis_load::Subscription;
use tamis_wire::{Event, Schema};

use super::field_index::{Counters, FieldIndexes};
use super::{Contender, Deliver, InterfaceSet};

pub struct Beretta {
    fields: FieldIndexes<u32>,
    counters: Counters,
    interface_of: Vec<u32>,
    matched: InterfaceSet,
}

impl Beretta {
    pub fn new(schema: &Schema, subscriptions: impl Iterator<Item = Subscription>) -> Self {
        let mut fields = FieldIndexes::new(schema);
        let (mut counters, mut interface_of, mut matched) =
            (Counters::default(), vec![], InterfaceSet::default());
        for Subscription { interface, conditions } in subscriptions {
            let filter = counters.add(conditions.len());
            conditions.iter().for_each(|condition| fields.add(condition, filter));
            interface_of.push(interface);
            matched.make_room_for(interface);
        }
        fields.seal();
        Self { fields, counters, interface_of, matched }
    }
}

impl Contender for Beretta {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        let mut runs = Vec::with_capacity(64);
        for (nth, event) in burst.iter().enumerate() {
            self.fields.satisfied(event, &mut runs);
            for run in &runs {
                self.counters
                    .count_all(run, |filter| self.matched.insert(self.interface_of[filter as usize]));
            }
            deliver(nth, &self.matched.members);
            self.counters.reset(&runs, |filter| filter);
            self.matched.clear();
            runs.clear();
        }
    }
}
