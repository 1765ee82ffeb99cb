//! The interfaces found for a burst, each once, and the rules that have yet to be asked.

use std::{iter, mem};

use tamis_wire::Event;

use crate::preload::Preloader;
use crate::rule::Rule;
use crate::trial::MAX_RULE_WORK;
use crate::{InterfaceId, Meter, Table};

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

/// A search for one interface alone.
#[derive(Clone, Copy)]
pub struct Focus {
    pub interface: InterfaceId,
    /// Past this much work, no more of its rules are asked.
    pub budget: usize,
    /// Whether those are listed, which is for one event. Otherwise the search is given up.
    pub lists_unasked: bool,
}

#[derive(Default)]
pub struct Found {
    /// For each interface, a bit for each event that goes to it. All are clear between bursts.
    seen: Vec<u32>,
    /// The first `len` name the interfaces with a bit. There is room for one more than all.
    deliveries: Vec<Delivery>,
    len: usize,
    suspects: Vec<Suspect>,
    meter: Meter,
    /// How many more rules without extra work may be asked about this burst before they are metered.
    unmetered: usize,
    /// The interfaces that could not afford a rule, with the events that they may want.
    deferred: Vec<Delivery>,
    focus: Option<Focus>,
    /// The focused interface's rules that were not asked.
    unasked: Vec<u32>,
    has_given_up: bool,
    work: usize,
    preloader: Preloader,
}

impl Found {
    /// Enough rules for their cache misses to overlap, and few enough to stay in the cache.
    const BATCH: usize = 64;
    /// Ordinary filters have an event ask a few rules, which are not worth the metering.
    const UNMETERED_PER_EVENT: usize = 8;

    #[inline]
    pub fn begin(&mut self, interfaces: usize, events: usize, focus: Option<Focus>) {
        (self.len, self.work, self.focus, self.has_given_up) = (0, 0, focus, false);
        self.unmetered = events * Self::UNMETERED_PER_EVENT;
        self.deferred.clear();
        self.meter.earn(if focus.is_none() { events } else { 0 });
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
        if !self.deferred.is_empty() {
            self.set_deferred_apart();
        }
    }

    /// Moves all events of each deferred interface out of the deliveries, so that they keep their order.
    #[cold]
    fn set_deferred_apart(&mut self) {
        for Delivery { interface, .. } in self.deferred.drain(..) {
            self.seen[interface.0 as usize] = 1;
        }
        let mut kept = 0;
        for at in 0..self.len {
            let delivery = self.deliveries[at];
            if mem::take(&mut self.seen[delivery.interface.0 as usize]) == 0 {
                self.deliveries[kept] = delivery;
                kept += 1;
            } else {
                self.deferred.push(delivery);
            }
        }
        self.len = kept;
    }

    #[inline]
    pub fn deferred(&self) -> &[Delivery] {
        &self.deferred
    }

    #[inline]
    pub fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    #[inline(always)]
    pub fn focus(&self) -> Option<InterfaceId> {
        self.focus.map(|focus| focus.interface)
    }

    /// Trades the list of rules that were not asked for another.
    pub fn swap_unasked(&mut self, rules: &mut Vec<u32>) {
        mem::swap(&mut self.unasked, rules);
    }

    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    #[inline]
    pub fn work(&self) -> usize {
        self.work
    }

    #[inline(always)]
    pub fn add_work(&mut self, work: usize) {
        self.work += work;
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
    pub fn verify(&mut self, table: &Table, events: &[Event<'_>]) {
        if !self.suspects.is_empty() {
            self.ask_rules(table, events);
        }
    }

    fn ask_rules(&mut self, table: &Table, events: &[Event<'_>]) {
        if let Some(focus) = self.focus {
            return self.ask_focused(focus, table, events);
        }
        self.work += self.suspects.len();
        self.preloader.load(table, self.suspects.iter().map(|suspect| suspect.rule));
        for at in 0..self.suspects.len() {
            let Suspect { nth, interface, rule } = self.suspects[at];
            let nth = usize::from(nth);
            if self.has(nth, interface) {
                continue;
            }
            let Some(rule) = table.rules.get(rule) else { continue };
            // An event that is deferred counts as found, which ends the search for that interface.
            if !self.pay_for(rule, interface, &events[nth]) || rule.matches(table, &events[nth]) {
                self.accept(1 << nth, [interface]);
            }
        }
        self.suspects.clear();
    }

    /// Defers the interface, unless it can afford to have the rule asked.
    #[inline(always)]
    fn pay_for(&mut self, rule: &Rule, interface: InterfaceId, event: &Event<'_>) -> bool {
        if rule.head().extra_work == 0 && self.unmetered > 0 {
            self.unmetered -= 1;
            return true;
        }
        let work = rule.work(event);
        let is_paid = self.meter.spend(interface, work as u64);
        if is_paid {
            self.work += work;
        } else {
            self.deferred.push(Delivery { interface, events: 0 });
        }
        is_paid
    }

    /// Every other interface counts as found, which ends the search for it.
    #[inline(never)]
    fn ask_focused(&mut self, focus: Focus, table: &Table, events: &[Event<'_>]) {
        for at in 0..self.suspects.len() {
            let Suspect { nth, interface, rule: id } = self.suspects[at];
            let (event, bit) = (&events[usize::from(nth)], 1 << nth);
            if interface != focus.interface || self.has(nth.into(), interface) {
                self.accept(bit, [interface]);
                continue;
            }
            let Some(rule) = table.rules.get(id) else { continue };
            match (self.work < focus.budget).then(|| rule.work(event)).filter(|&work| work <= MAX_RULE_WORK) {
                Some(work) => {
                    self.work += work;
                    if rule.matches(table, event) {
                        self.accept(bit, [interface]);
                    }
                }
                None if focus.lists_unasked => self.unasked.push(id),
                None => {
                    self.has_given_up = true;
                    self.accept(bit, [interface]);
                }
            }
        }
        self.suspects.clear();
    }
}
