//! The matchers that are compared. `tests/bench` holds each to the plain evaluator.

#![allow(missing_docs, reason = "an item has a comment where its name does not say enough")]

#[cfg(feature = "a-tree")]
mod atree;
mod beretta;
mod fast_forwarding;
mod field_index;
mod poset;
mod tamis;

use tamis_index::InterfaceId;
use tamis_load::Subscription;
use tamis_wire::filter::{Filter, Params};
use tamis_wire::{Event, Schema};

#[cfg(feature = "a-tree")]
pub use self::atree::ATree;
pub use self::beretta::Beretta;
pub use self::fast_forwarding::FastForwarding;
pub use self::poset::Poset;
pub use self::tamis::Tamis;

/// Takes an event's place in its burst and the interfaces that want it, each once.
pub type Deliver<'a> = &'a mut dyn FnMut(usize, &[InterfaceId]);

/// A way from events to interface sets.
pub trait Contender {
    fn route(&mut self, burst: &[Event<'_>], deliver: Deliver<'_>);
}

/// The subscription as a router gets it: through its text.
pub fn compile(schema: &Schema, subscription: &Subscription) -> Filter {
    Filter::compile(schema, &subscription.filter(schema), &Params::new())
        .expect("workloads' filters are valid")
}

/// A set of interfaces that is emptied in as many steps as it has members.
#[derive(Default)]
struct InterfaceSet {
    bits: Vec<u64>,
    members: Vec<InterfaceId>,
}

impl InterfaceSet {
    fn make_room_for(&mut self, interface: u32) {
        self.bits.resize(self.bits.len().max(interface as usize / 64 + 1), 0);
    }

    #[inline]
    fn contains(&self, interface: u32) -> bool {
        self.bits[interface as usize / 64] & 1 << (interface % 64) != 0
    }

    #[inline]
    fn insert(&mut self, interface: u32) {
        if !self.contains(interface) {
            self.bits[interface as usize / 64] |= 1 << (interface % 64);
            self.members.push(InterfaceId(interface));
        }
    }

    fn clear(&mut self) {
        self.members.drain(..).for_each(|member| self.bits[member.0 as usize / 64] = 0);
    }
}
