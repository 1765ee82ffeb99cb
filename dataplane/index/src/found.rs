//! The interfaces found for a burst, each once per event, and the rules that have yet to be asked.

use std::{iter, ptr};

use tamis_wire::Event;

use crate::rule::Rule;
use crate::simd::{prefetch, prefetch_all};
use crate::slab::Slab;
use crate::{BURST, InterfaceId};

/// The positions of the set bits, lowest first.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// A rule that may match an event.
#[derive(Clone, Copy)]
struct Suspect {
    nth: u8,
    interface: InterfaceId,
    rule: u32,
}

#[derive(Default)]
pub struct Found {
    matched: [Vec<InterfaceId>; BURST],
    /// For each interface, a bit for each event that goes to it. All are clear between bursts.
    seen: Vec<u32>,
    suspects: Vec<Suspect>,
}

impl Found {
    /// Enough rules for their cache misses to overlap, and few enough to stay in the cache.
    const BATCH: usize = 64;

    #[inline]
    pub fn begin(&mut self, events: usize, interfaces: usize) {
        self.matched[..events].iter_mut().for_each(Vec::clear);
        if self.seen.len() < interfaces {
            self.seen.resize(interfaces, 0);
        }
    }

    /// Clears only the marks that were set, so that the cost follows the matches.
    #[inline]
    pub fn end(&mut self, events: usize) {
        for interface in self.matched[..events].iter().flatten() {
            self.seen[interface.0 as usize] = 0;
        }
    }

    #[inline]
    pub fn matched(&self, nth: usize) -> &[InterfaceId] {
        &self.matched[nth]
    }

    #[inline(always)]
    pub fn has(&self, nth: usize, interface: InterfaceId) -> bool {
        self.seen[interface.0 as usize] & 1 << nth != 0
    }

    #[inline(always)]
    pub fn accept(&mut self, nth: usize, interface: InterfaceId) {
        let seen = &mut self.seen[interface.0 as usize];
        if *seen & 1 << nth == 0 {
            *seen |= 1 << nth;
            self.matched[nth].push(interface);
        }
    }

    /// Notes a rule to ask. Its id is not even read if the interface has already matched.
    #[inline(always)]
    pub fn suspect(&mut self, nth: usize, interface: InterfaceId, rule: &u32) {
        if !self.has(nth, interface) {
            self.suspects.push(Suspect { nth: nth as u8, interface, rule: *rule });
        }
    }

    #[inline(always)]
    pub fn has_batch(&self) -> bool {
        self.suspects.len() >= Self::BATCH
    }

    #[inline(always)]
    pub fn verify(&mut self, rules: &Slab<Rule>, events: &[Event<'_>]) {
        if !self.suspects.is_empty() {
            self.ask_rules(rules, events);
        }
    }

    /// A rule is two dependent loads away. Each pass starts one of them for all suspects.
    fn ask_rules(&mut self, rules: &Slab<Rule>, events: &[Event<'_>]) {
        let ids = || self.suspects.iter().map(|suspect| suspect.rule);
        ids().filter_map(|id| rules.slot(id)).for_each(|slot| prefetch(ptr::from_ref(slot)));
        for rule in ids().filter_map(|id| rules.get(id)) {
            prefetch_all(rule.address(), (size_of_val(rule.items()) + 24).min(256));
        }
        for at in 0..self.suspects.len() {
            let Suspect { nth, interface, rule } = self.suspects[at];
            let nth = usize::from(nth);
            if !self.has(nth, interface) && rules.get(rule).is_some_and(|rule| rule.matches(&events[nth])) {
                self.accept(nth, interface);
            }
        }
        self.suspects.clear();
    }
}
