//! What a run will publish, and who must get what, worked out before it starts.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use tamis_wire::{Event, FieldId};

use crate::{Condition, Events, Kind, Subscription, Test, Workload, number};

/// Enough that the parts of a large index which they touch do not stay in the cache.
const LAP_EVENTS: usize = 1 << 17;
/// `plain` has no index to speak of, so its lap is one that stays in the load's cache.
const PLAIN_LAP_BYTES: usize = 256 << 10;

/// A lap of events, which a run publishes round and round, and each subscriber's share of it.
#[derive(Debug)]
pub struct Plan {
    pub(super) workload: Workload,
    events: Events,
    pub(super) wanted: Vec<Vec<u32>>,
    /// The deliveries due for the events before each one, and then for the whole lap.
    deliveries_before: Vec<u64>,
    /// These two only narrow down the events that a subscription is tried on.
    by_band: OnceLock<BandIndex>,
    by_symbol: OnceLock<HashMap<Vec<u8>, Vec<u32>>>,
}

impl Plan {
    /// Works a workload out. Its events must all have one size.
    pub fn new(workload: Workload) -> Self {
        let lap = match workload.kind() {
            Kind::Plain => (PLAIN_LAP_BYTES / workload.events(1).get(0).len()).max(4),
            _ => LAP_EVENTS,
        };
        let mut wanted = vec![vec![]; workload.interfaces()];
        let events = workload.events(lap);
        let mut plan = Self {
            workload,
            events,
            wanted: vec![],
            deliveries_before: vec![0; lap + 1],
            by_band: OnceLock::new(),
            by_symbol: OnceLock::new(),
        };
        for subscription in plan.workload.subscriptions() {
            wanted[subscription.interface as usize].extend(plan.matches(&subscription));
        }
        for events in &mut wanted {
            events.sort_unstable();
            events.dedup();
            events.iter().for_each(|&nth| plan.deliveries_before[nth as usize + 1] += 1);
        }
        (0..lap).for_each(|nth| plan.deliveries_before[nth + 1] += plan.deliveries_before[nth]);
        Self { wanted, ..plan }
    }

    /// What is planned.
    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    /// For each subscriber, the events of the lap that it must get, ascending.
    pub fn wanted(&self) -> &[Vec<u32>] {
        &self.wanted
    }

    /// How many events the lap has.
    #[inline]
    pub fn lap(&self) -> u64 {
        self.events.len() as u64
    }

    /// One event of the lap.
    #[inline]
    pub fn event(&self, nth: u32) -> Event<'_> {
        Event::trusted(self.workload.schema(), self.events.get(nth as usize))
    }

    /// How many deliveries are due in all once so many events are published.
    #[inline]
    pub fn deliveries(&self, published: u64) -> u64 {
        let per_lap = self.deliveries_before[self.events.len()];
        published / self.lap() * per_lap + self.deliveries_before[(published % self.lap()) as usize]
    }

    /// How many of them are due to one subscriber.
    pub(super) fn deliveries_to(&self, subscriber: usize, published: u64) -> u64 {
        let (wanted, rest) = (&self.wanted[subscriber], (published % self.lap()) as u32);
        published / self.lap() * wanted.len() as u64 + wanted.partition_point(|&nth| nth < rest) as u64
    }

    /// Other filters for some subscriptions, by number. Each matches the same events of the lap as
    /// the one that it replaces, so that what is due does not depend on when it takes effect.
    ///
    /// They are fresh draws. In a small workload every filter matches many events and hardly any
    /// draw will do; there they are the same filters with a band moved by a step.
    pub(super) fn replacements(&self) -> BTreeMap<usize, Subscription> {
        const ATTEMPTS: u32 = 4;
        let find = |candidate: &dyn Fn(usize, u32) -> Subscription| -> BTreeMap<_, _> {
            let replace = |(nth, old): (usize, Subscription)| {
                let matches = self.matches(&old);
                let mut candidates = (1..=ATTEMPTS).map(|attempt| candidate(nth, attempt));
                Some((nth, candidates.find(|new| *new != old && self.matches(new) == matches)?))
            };
            self.workload.subscriptions().enumerate().filter_map(replace).collect()
        };
        let fresh = find(&|nth, revision| self.workload.subscription(nth, revision));
        if fresh.len() > self.workload.size() / 10 {
            return fresh;
        }
        find(&|nth, attempt| nudged(self.workload.subscription(nth, 0), attempt))
    }

    fn matches(&self, subscription: &Subscription) -> Vec<u32> {
        let passes = |&nth: &u32| subscription.matches(&self.event(nth));
        if self.workload.kind() == Kind::Keyed
            && let Condition { field, test: Test::AmongTexts(symbols) } = &subscription.conditions[0]
        {
            let by_symbol = self.by_symbol.get_or_init(|| self.group_by(*field));
            let candidates = symbols.iter().filter_map(|symbol| by_symbol.get(symbol.as_bytes()));
            return candidates.flatten().copied().filter(passes).collect();
        }
        let mut bands = subscription.conditions.iter().filter_map(band);
        let Some(first) = bands.next() else { return (0..self.lap() as u32).filter(passes).collect() };
        let second = bands.next().unwrap_or(first);
        let index = self.by_band.get_or_init(|| BandIndex::new(self, [first.field, second.field]));
        index.within(first, second).filter(passes).collect()
    }

    fn group_by(&self, field: FieldId) -> HashMap<Vec<u8>, Vec<u32>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for nth in 0..self.lap() as u32 {
            groups.entry(self.event(nth).text(field).unwrap_or_default().to_vec()).or_default().push(nth);
        }
        groups
    }
}

#[derive(Clone, Copy)]
struct Band {
    field: FieldId,
    low: i64,
    high: i64,
}

fn band(&Condition { field, ref test }: &Condition) -> Option<Band> {
    if let Test::Between(low, high) = *test { Some(Band { field, low, high }) } else { None }
}

fn nudged(mut subscription: Subscription, attempt: u32) -> Subscription {
    for condition in &mut subscription.conditions {
        if let Test::Between(low, high) = &mut condition.test {
            let (end, step) = (if attempt % 2 == 1 { low } else { high }, if attempt <= 2 { 1 } else { -1 });
            *end += step;
            break;
        }
    }
    subscription
}

/// The lap sorted by the fields on which a workload's filters have their bands.
#[derive(Debug)]
struct BandIndex {
    fields: [FieldId; 2],
    rows: Vec<([i64; 2], u32)>,
}

impl BandIndex {
    fn new(plan: &Plan, fields: [FieldId; 2]) -> Self {
        let values =
            |nth| fields.map(|field| plan.event(nth).get(field).and_then(number).unwrap_or(i64::MIN));
        let mut rows: Vec<_> = (0..plan.lap() as u32).map(|nth| (values(nth), nth)).collect();
        rows.sort_unstable();
        Self { fields, rows }
    }

    fn within(&self, first: Band, second: Band) -> impl Iterator<Item = u32> {
        assert_eq!([first.field, second.field], self.fields, "a workload's bands are on the same fields");
        let from_low = &self.rows[self.rows.partition_point(|([value, _], _)| *value < first.low)..];
        let in_first = from_low.iter().take_while(move |([value, _], _)| *value <= first.high);
        in_first
            .filter(move |([_, value], _)| (second.low..=second.high).contains(value))
            .map(|&(_, nth)| nth)
    }
}
