//! An index beside a plain list of the same filters.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use tamis_index::{BURST, Census, Entry, InterfaceId, Matcher, Snapshot, Writer};
use tamis_wire::filter::{Filter, NormalForm, Params};
use tamis_wire::frame::TypeId;
use tamis_wire::{Event, Schema};

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

pub const TYPE: TypeId = TypeId(3);
const KEPT_SNAPSHOTS: usize = 4;

struct Subscription {
    entry: Entry,
    interface: InterfaceId,
    filter: Filter,
    form: NormalForm,
}

/// A snapshot, with some events and where they went when it was taken.
pub struct Witness {
    snapshot: Snapshot,
    events: Vec<Vec<u8>>,
    expected: Vec<Vec<InterfaceId>>,
}

impl Witness {
    /// Holds both kernels to the expected interfaces, each once.
    pub fn check(&self, matcher: &mut Matcher) {
        let table = self.snapshot.table(TYPE).unwrap();
        let events: Vec<_> =
            self.events.iter().map(|bytes| Event::parse(table.schema(), bytes).unwrap()).collect();
        for run in [Matcher::run, Matcher::run_portably] {
            run(matcher, table, &events);
            for (nth, expected) in self.expected.iter().enumerate() {
                let mut matched = matcher.matched(nth).to_vec();
                matched.sort_unstable();
                assert_eq!(&matched, expected, "for {:?}", events[nth]);
            }
        }
    }
}

pub struct Model {
    pub rng: Rng,
    pub writer: Writer,
    pub schema: Arc<Schema>,
    /// The census at each check, and the deliveries that all of them compared.
    pub history: Vec<Census>,
    pub deliveries: usize,
    subscriptions: Vec<Subscription>,
    witnesses: Vec<Witness>,
    matcher: Matcher,
}

impl Model {
    pub fn new(seed: u64, schema: Arc<Schema>) -> Self {
        let (rng, mut writer) = (Rng::seed_from_u64(seed), Writer::with_seed(seed));
        writer.declare(TYPE, schema.clone());
        let (history, subscriptions, witnesses, matcher) = Default::default();
        Self { rng, writer, schema, history, deliveries: 0, subscriptions, witnesses, matcher }
    }

    pub fn len(&self) -> usize {
        self.subscriptions.len()
    }

    pub fn insert_text(&mut self, interface: u32, text: &str) {
        let filter = Filter::compile(&self.schema, text, &Params::default());
        self.insert(interface, filter.unwrap_or_else(|error| panic!("{error}")));
    }

    pub fn insert(&mut self, interface: u32, filter: Filter) {
        let (interface, form) = (InterfaceId(interface), filter.normalize());
        let entry = self.writer.insert(TYPE, interface, form.clone());
        self.subscriptions.push(Subscription { entry, interface, filter, form });
    }

    pub fn remove_oldest(&mut self) {
        self.writer.remove(self.subscriptions.remove(0).entry);
    }

    pub fn remove_any(&mut self) {
        let nth = self.rng.random_range(0..self.len());
        self.writer.remove(self.subscriptions.remove(nth).entry);
    }

    pub fn settle(&mut self) -> Census {
        while self.writer.maintain() {}
        self.writer.census()
    }

    /// A snapshot, with where the plain evaluator and the normal form agree that some events go.
    pub fn witness(&mut self, mut event: impl FnMut(&mut Rng) -> Vec<u8>) -> Witness {
        let count = if self.rng.random() { BURST } else { self.rng.random_range(1..=BURST) };
        let events: Vec<_> = (0..count).map(|_| event(&mut self.rng)).collect();
        let destinations = |bytes: &Vec<u8>| {
            let event = Event::parse(&self.schema, bytes).unwrap();
            let matches = |s: &&Subscription| {
                let matches = s.filter.matches(&event);
                assert_eq!(matches, s.form.matches(&event), "{:?} on {event:?}", s.form);
                matches
            };
            let mut interfaces: Vec<_> =
                self.subscriptions.iter().filter(matches).map(|s| s.interface).collect();
            interfaces.sort_unstable();
            interfaces.dedup();
            interfaces
        };
        let expected: Vec<_> = events.iter().map(destinations).collect();
        self.deliveries += expected.iter().map(Vec::len).sum::<usize>();
        Witness { snapshot: self.writer.snapshot(), events, expected }
    }

    /// Checks a new snapshot, and one of the older ones, which is then dropped.
    pub fn check(&mut self, event: impl FnMut(&mut Rng) -> Vec<u8>) {
        let witness = self.witness(event);
        witness.check(&mut self.matcher);
        self.witnesses.push(witness);
        self.history.push(self.writer.census());
        if self.witnesses.len() > KEPT_SNAPSHOTS {
            let nth = self.rng.random_range(0..KEPT_SNAPSHOTS);
            self.witnesses.swap_remove(nth).check(&mut self.matcher);
        }
    }

    /// Removes all, and sees that no structure is left and that old snapshots outlive the writer.
    pub fn finish(mut self) {
        while self.len() > 0 {
            self.remove_any();
        }
        assert_eq!(self.settle(), Census::default());
        drop(self.writer);
        self.witnesses.iter().for_each(|witness| witness.check(&mut self.matcher));
    }
}
