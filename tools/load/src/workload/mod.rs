//! The workloads. `docs/benchmarks.md` describes each.
//!
//! Every subscription and event is drawn from a generator seeded by its own number, so any of them
//! can be had at any time, and ten million need not be kept.

mod quotes;
mod synthetic;
mod traffic;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::{StandardNormal, Zipf};
use tamis_wire::{BuildError, EventBuilder, FieldId, Schema};

use crate::{Condition, Events, Subscription, Test};

/// Which workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Two conditions that every event passes.
    Plain,
    /// Each subscription has its own symbol and a price band; an event matches exactly one.
    Keyed,
    /// Zipf symbols, narrow price bands, and for half a least volume.
    Trading,
    /// Boxes on a plane with hotspots.
    Traffic,
    /// A few of 1,000 optional fields in each filter and event.
    Sparse,
    /// Trading with one-sided prices.
    Thresholds,
    /// Eight intervals, each 22% of its field's range.
    Wide,
    /// Traffic with aspect ratios up to 65,536.
    Stripes,
    /// Trading with a `LIKE` prefix in place of the symbol and the band.
    Prefixes,
    /// Trading, in which every thousandth filter is an `IN` list of 10,000 accounts.
    Lists,
    /// Those lists with nothing else.
    ListsAlone,
}

impl Kind {
    /// Every workload.
    pub const ALL: [Self; 11] = [
        Self::Plain,
        Self::Keyed,
        Self::Trading,
        Self::Traffic,
        Self::Sparse,
        Self::Thresholds,
        Self::Wide,
        Self::Stripes,
        Self::Prefixes,
        Self::Lists,
        Self::ListsAlone,
    ];

    /// Its name on a command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Keyed => "keyed",
            Self::Trading => "trading",
            Self::Traffic => "traffic",
            Self::Sparse => "sparse",
            Self::Thresholds => "thresholds",
            Self::Wide => "wide",
            Self::Stripes => "stripes",
            Self::Prefixes => "prefixes",
            Self::Lists => "lists",
            Self::ListsAlone => "lists-alone",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown =
            || format!("no workload is named `{name}`: use {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}

/// The independent random streams of a workload.
#[derive(Clone, Copy)]
enum Stream {
    /// What subscriptions and events agree on: base prices and hotspots.
    World,
    Event,
    Subscription,
}

/// A workload of some size.
///
/// ```
/// use tamis_load::{Kind, Workload};
/// use tamis_wire::Event;
///
/// let workload = Workload::new(Kind::Keyed, 100);
/// let events = workload.events(1);
/// let event = Event::parse(workload.schema(), events.get(0))?;
/// assert_eq!(workload.subscriptions().filter(|s| s.matches(&event)).count(), 1);
/// # Ok::<(), tamis_wire::EventError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Workload {
    kind: Kind,
    schema: Arc<Schema>,
    size: usize,
    interfaces: u32,
    seed: u64,
    padding_bytes: usize,
}

impl Workload {
    /// The field of quotes and of traffic reports that holds the event's number.
    pub const ID: FieldId = FieldId(0);

    /// A workload of `size` subscriptions, on its usual number of interfaces.
    pub fn new(kind: Kind, size: usize) -> Self {
        let schema = match kind {
            Kind::Traffic | Kind::Stripes => traffic::schema(),
            Kind::Sparse => synthetic::sparse_schema(),
            Kind::Wide => synthetic::wide_schema(),
            _ => quotes::schema(),
        };
        let interfaces = match kind {
            Kind::Plain => size,
            Kind::Keyed => 100,
            Kind::Sparse => 20,
            _ => 256,
        };
        let schema = Arc::new(schema.expect("the workloads' types are valid"));
        Self { kind, schema, size: size.max(1), interfaces: 1, seed: 0, padding_bytes: 0 }
            .with_interfaces(interfaces)
    }

    /// The same subscriptions, dealt in turn to this many interfaces, or to one each if they are fewer.
    #[must_use]
    pub fn with_interfaces(self, interfaces: usize) -> Self {
        Self { interfaces: interfaces.clamp(1, self.size) as u32, ..self }
    }

    /// Another draw of the same workload.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// For `plain`: events with this many bytes of fields, rather than 64.
    #[must_use]
    pub fn with_event_bytes(self, bytes: usize) -> Self {
        Self { padding_bytes: bytes.saturating_sub(quotes::FIELD_BYTES), ..self }
    }

    /// Which workload it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The type of its events.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// How many subscriptions it has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many interfaces hold them.
    pub fn interfaces(&self) -> usize {
        self.interfaces as usize
    }

    /// Every subscription, as first made.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = Subscription> {
        (0..self.size).map(|nth| self.subscription(nth, 0))
    }

    /// One subscription. Each `revision` after 0 is a fresh draw for the same interface.
    pub fn subscription(&self, nth: usize, revision: u32) -> Subscription {
        let rng = &mut self.rng(Stream::Subscription, nth as u64 | u64::from(revision) << 32);
        let conditions = match self.kind {
            Kind::Plain => quotes::plain_filter(rng),
            Kind::Keyed => quotes::keyed_filter(self, nth, rng),
            Kind::Lists if nth.is_multiple_of(1000) => quotes::list_filter(rng),
            Kind::ListsAlone => quotes::list_filter(rng),
            Kind::Trading | Kind::Thresholds | Kind::Lists => quotes::trading_filter(self, rng),
            Kind::Prefixes => quotes::prefix_filter(self, rng),
            Kind::Traffic | Kind::Stripes => traffic::filter(self, rng),
            Kind::Sparse => synthetic::sparse_filter(rng),
            Kind::Wide => synthetic::wide_filter(rng),
        };
        Subscription { interface: (nth % self.interfaces()) as u32, conditions }
    }

    /// The first `count` events.
    pub fn events(&self, count: usize) -> Events {
        let mut builder = EventBuilder::new(self.schema.clone());
        let mut events = Events::default();
        for id in 0..count as u64 {
            let event = self.draw_event(id, &mut builder).and_then(|()| builder.finish());
            events.push(event.expect("a workload's values fit its type").as_bytes());
        }
        events
    }

    fn draw_event(&self, id: u64, builder: &mut EventBuilder) -> Result<(), BuildError> {
        let rng = &mut self.rng(Stream::Event, id);
        match self.kind {
            Kind::Traffic | Kind::Stripes => traffic::event(self, id, rng, builder),
            Kind::Sparse => synthetic::sparse_event(rng, builder),
            Kind::Wide => synthetic::wide_event(rng, builder),
            _ => quotes::event(self, id, rng, builder),
        }
    }

    fn rng(&self, stream: Stream, nth: u64) -> Rng {
        let stream_seed: u64 = Rng::seed_from_u64(self.seed ^ (stream as u64) << 62).random();
        Rng::seed_from_u64(stream_seed ^ nth)
    }
}

fn on(field: FieldId, test: Test) -> Condition {
    Condition { field, test }
}

/// The interval that holds `width` integers, and at least one, around `centre`.
fn band(centre: i64, width: f64) -> Test {
    let width = (width.round() as i64).max(1);
    let low = centre - width / 2;
    Test::Between(low, low + width - 1)
}

/// The factor by which one subscription is wider than the mean.
fn spread(rng: &mut Rng) -> f64 {
    rng.random_range(0.25..1.75)
}

fn gaussian(rng: &mut Rng, sigma: f64) -> i64 {
    (rng.sample::<f64, _>(StandardNormal) * sigma).round() as i64
}

/// A rank below `count`, by Zipf's law with exponent 1.
fn zipf(rng: &mut Rng, count: u32) -> u32 {
    rng.sample(Zipf::new(f64::from(count), 1.0).expect("the count is positive")) as u32 - 1
}

/// Adds Zipf ranks below `count` to `ranks` until it has `wanted` distinct ones.
fn distinct_zipf(rng: &mut Rng, count: u32, mut ranks: Vec<u32>, wanted: usize) -> Vec<u32> {
    while ranks.len() < wanted {
        let rank = zipf(rng, count);
        if !ranks.contains(&rank) {
            ranks.push(rank);
        }
    }
    ranks
}
