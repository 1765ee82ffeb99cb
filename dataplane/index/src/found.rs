//! The interfaces found for a burst, each once, and the rules that have yet to be asked.

use std::{iter, mem};

use tamis_wire::Event;

use crate::rule::Rule;

use crate::InterfaceId;
use crate::slab::Slab;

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

/// The events of one burst that go to one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Where they go.
    pub interface: InterfaceId,
    /// Bit `nth` is set if the burst's `nth` event goes there. At least one is.
    pub events: u32,
}

#[derive(Default)]
pub struct Found {
    /// For each interface, a bit for each event that goes to it. All are clear between bursts.
    seen: Vec<u32>,
    /// The first `len` name the interfaces with a bit. There is room for one more than all.
    deliveries: Vec<Delivery>,
    len: usize,
    suspects: Vec<Suspect>,
}

impl Found {
    /// Enough rules for their cache misses to overlap, and few enough to stay in the cache.
    const BATCH: usize = 64;

    #[inline]
    pub fn begin(&mut self, interfaces: usize) {
        self.len = 0;
        if self.seen.len() < interfaces {
            self.seen.resize(interfaces, 0);
            self.deliveries.resize(interfaces + 1, Delivery { interface: InterfaceId(0), events: 0 });
        }
    }

    /// Visits only the interfaces that matched, so that the cost follows the matches.
    #[inline]
    pub fn end(&mut self) {
        for Delivery { interface, events } in &mut self.deliveries[..self.len] {
            *events = mem::take(&mut self.seen[interface.0 as usize]);
        }
    }

    #[inline]
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries[..self.len]
    }

    #[inline(always)]
    pub fn has(&self, nth: usize, interface: InterfaceId) -> bool {
        self.seen[interface.0 as usize] & 1 << nth != 0
    }

    /// Sends some events, at least one, to some interfaces. Whether an interface is new cannot be
    /// predicted, so it is always written down, and kept only if so.
    #[inline(always)]
    pub fn accept(&mut self, events: u32, interfaces: impl IntoIterator<Item = InterfaceId>) {
        let (seen, deliveries, mut len) = (&mut self.seen[..], &mut self.deliveries[..], self.len);
        for interface in interfaces {
            let seen = &mut seen[interface.0 as usize];
            deliveries[len].interface = interface;
            len += usize::from(*seen == 0);
            *seen |= events;
        }
        self.len = len;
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

    fn ask_rules(&mut self, rules: &Slab<Rule>, events: &[Event<'_>]) {
        rules.prefetch(self.suspects.iter().map(|suspect| suspect.rule));
        for at in 0..self.suspects.len() {
            let Suspect { nth, interface, rule } = self.suspects[at];
            let nth = usize::from(nth);
            if !self.has(nth, interface) && rules.get(rule).is_some_and(|rule| rule.matches(&events[nth])) {
                self.accept(1 << nth, [interface]);
            }
        }
        self.suspects.clear();
    }
}
