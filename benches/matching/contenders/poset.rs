//! The covering poset that the Beretta paper compares with, stored as a tree. An event trickles
//! down from each filter that it passes to the filters which that one covers.

use tamis_load::Subscription;
use tamis_wire::filter::boxes::FilterBox;
use tamis_wire::{Event, Schema};

use super::{Contender, Deliver, InterfaceSet, compile};

#[derive(Default)]
pub struct Poset {
    roots: Vec<Node>,
    matched: InterfaceSet,
}

struct Node {
    bounds: FilterBox,
    interface: u32,
    covered: Vec<Node>,
}

impl Poset {
    /// Takes quadratic time where few filters cover others.
    pub fn new(schema: &Schema, subscriptions: impl Iterator<Item = Subscription>) -> Self {
        let mut poset = Self::default();
        for subscription in subscriptions {
            for term in compile(schema, &subscription).normalize().terms {
                assert!(term.residual.is_none(), "the workloads' filters are boxes");
                poset.insert(term.bounds, subscription.interface);
            }
        }
        poset
    }

    fn insert(&mut self, bounds: FilterBox, interface: u32) {
        let mut level = &mut self.roots;
        while let Some(cover) = level.iter().position(|node| node.bounds.covers(&bounds)) {
            level = &mut level[cover].covered;
        }
        let covered = level.extract_if(.., |node| bounds.covers(&node.bounds)).collect();
        level.push(Node { bounds, interface, covered });
        self.matched.make_room_for(interface);
    }
}

impl Contender for Poset {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>) {
        let mut levels = vec![];
        for (nth, event) in burst.iter().enumerate() {
            levels.push(&self.roots);
            while let Some(level) = levels.pop() {
                for node in level.iter().filter(|node| node.bounds.matches(event)) {
                    self.matched.insert(node.interface);
                    levels.push(&node.covered);
                }
            }
            deliver(nth, &self.matched.members);
            self.matched.clear();
        }
    }
}
