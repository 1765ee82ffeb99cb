//! Pairs each delivery with the time at which its event was due.
//!
//! Events cross the router unchanged, so they carry no stamp. Instead the replayer evaluates the
//! filters itself, and queues what it expects. Deliveries come in that order.

use std::collections::VecDeque;
use std::str::FromStr;
use std::sync::Arc;

use tamis_wire::filter::{Filter, Params};
use tamis_wire::{Event, Schema, nearest};

use crate::feeds::FEEDS;
use crate::report::{Deliveries, Subscription};
use crate::{Error, Kind, Nanos, fingerprint};

/// The most events that may be on their way. It bounds memory, and is far less than a router queues.
const WINDOW: usize = 1 << 16;

/// A subscription, as `TYPE` or `TYPE: FILTER`.
#[derive(Clone, Debug)]
pub struct Wanted {
    type_name: String,
    filter: String,
}

impl FromStr for Wanted {
    type Err = tamis_wire::SchemaError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (type_name, filter) = text.split_once(':').unwrap_or((text, ""));
        Schema::check_name(type_name.trim())?;
        Ok(Self { type_name: type_name.trim().to_owned(), filter: filter.trim().to_owned() })
    }
}

struct Expected {
    fingerprint: u64,
    due: Nanos,
    kind: Kind,
}

pub(super) struct Tracker {
    /// Whether each type is subscribed to, unfiltered, as it appears.
    takes_all: bool,
    /// For each kind, its filters with their places among the subscriptions.
    filters: Vec<Vec<(usize, Filter)>>,
    types: Vec<Arc<Schema>>,
    on_the_way: VecDeque<Expected>,
    pub deliveries: Deliveries,
}

impl Tracker {
    pub fn new(wanted: &[Wanted]) -> Self {
        let subscriptions = wanted.iter().map(|it| Subscription::new(&it.type_name, &it.filter)).collect();
        Self {
            takes_all: wanted.is_empty(),
            filters: vec![],
            types: vec![],
            on_the_way: VecDeque::with_capacity(WINDOW),
            deliveries: Deliveries { subscriptions, ..Deliveries::default() },
        }
    }

    /// For a replay that only publishes.
    pub fn of_nothing() -> Self {
        Self { takes_all: false, ..Self::new(&[]) }
    }

    /// Adds the next kind, and gives the filters with which to subscribe to it.
    pub fn add_type(&mut self, schema: &Arc<Schema>) -> Result<Vec<String>, Error> {
        let is_new = self.types.iter().all(|known| known.name() != schema.name());
        let subscriptions = &mut self.deliveries.subscriptions;
        if self.takes_all && is_new {
            subscriptions.push(Subscription::new(schema.name(), ""));
        }
        let of_type = || subscriptions.iter().enumerate().filter(|(_, it)| it.type_name == schema.name());
        let compile =
            |(place, it): (usize, &Subscription)| match Filter::compile(schema, &it.filter, &Params::new()) {
                Ok(filter) => Ok((place, filter)),
                Err(error) => {
                    Err(Error::Subscribe { type_name: it.type_name.clone(), cause: error.to_string() })
                }
            };
        self.filters.push(of_type().map(compile).collect::<Result<_, _>>()?);
        self.types.push(schema.clone());
        Ok(of_type().filter(|_| is_new).map(|(_, it)| it.filter.clone()).collect())
    }

    /// Fails if a subscription's type has not appeared. With `more_to_come`, any feed's may yet.
    pub fn check_types(&self, more_to_come: bool) -> Result<(), Error> {
        let later: Vec<_> = FEEDS.iter().filter(|_| more_to_come).flat_map(|feed| (feed.types)()).collect();
        let names = || self.types.iter().map(|schema| schema.name());
        let is_known = |name: &str| names().chain(later.iter().map(Schema::name)).any(|known| known == name);
        let Some(unknown) = self.deliveries.subscriptions.iter().find(|it| !is_known(&it.type_name)) else {
            return Ok(());
        };
        let guess = nearest(&unknown.type_name, names()).map(|name| format!(" Did you mean `{name}`?"));
        let listed = names().take(40).collect::<Vec<_>>().join(", ");
        let cause = format!("the capture has no such type.{} It has {listed}", guess.unwrap_or_default());
        Err(Error::Subscribe { type_name: unknown.type_name.clone(), cause })
    }

    #[inline]
    pub fn awaited(&self) -> usize {
        self.on_the_way.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.on_the_way.len() == WINDOW
    }

    #[inline]
    pub fn published(&mut self, kind: Kind, event: Event<'_>, due: Nanos) {
        let mut wanted = false;
        for (place, filter) in &self.filters[kind.0] {
            let subscription = &mut self.deliveries.subscriptions[*place];
            let matches = subscription.filter.is_empty() || filter.matches(&event);
            subscription.published += 1;
            subscription.expected += u64::from(matches);
            wanted |= matches;
        }
        self.deliveries.published += 1;
        if wanted {
            self.deliveries.expected += 1;
            self.on_the_way.push_back(Expected { fingerprint: fingerprint(event.as_bytes()), due, kind });
        }
    }

    /// When the event was due, unless it is another publisher's. Any that it overtook are lost.
    #[inline]
    pub fn delivered(&mut self, event: Event<'_>) -> Option<Nanos> {
        let fingerprint = fingerprint(event.as_bytes());
        if self.on_the_way.front().is_none_or(|it| it.fingerprint != fingerprint) {
            let overtaken = self.on_the_way.iter().position(|it| it.fingerprint == fingerprint);
            self.deliveries.foreign += u64::from(overtaken.is_none());
            self.count_lost(overtaken?);
        }
        let Expected { due, kind, .. } = self.on_the_way.pop_front()?;
        let filters = &self.filters[kind.0];
        for (place, filter) in filters {
            let matches = filters.len() == 1 || filter.matches(&event);
            self.deliveries.subscriptions[*place].delivered += u64::from(matches);
        }
        self.deliveries.delivered += 1;
        Some(due)
    }

    /// Counts the oldest awaited events as lost.
    pub fn count_lost(&mut self, count: usize) {
        self.deliveries.lost += self.on_the_way.drain(..count).len() as u64;
    }

    /// The counts so far, without the types that nobody asked for and the capture did not use.
    pub fn snapshot(&self) -> Deliveries {
        let mut deliveries = self.deliveries.clone();
        deliveries.subscriptions.retain(|it| !self.takes_all || it.published > 0);
        deliveries
    }
}

#[cfg(test)]
mod tests {
    use tamis_wire::{EventBuilder, Field, FieldType};

    use super::*;

    #[test]
    fn losses_and_strangers_do_not_shift_the_pairing() {
        let schema = Arc::new(Schema::new("tick", vec![Field::required("n", FieldType::U64)]).unwrap());
        let mut builder = EventBuilder::new(schema.clone());
        let mut tracker = Tracker::new(&["tick: n % 2 = 0", "tick:n >= 4"].map(|text| text.parse().unwrap()));
        assert_eq!(tracker.add_type(&schema).unwrap(), ["n % 2 = 0", "n >= 4"]);
        for n in 0..6_u64 {
            tracker.published(Kind(0), builder.put("n", n).unwrap().finish().unwrap(), 100 + n);
        }
        let due =
            [0_u64, 88, 4, 5].map(|n| tracker.delivered(builder.put("n", n).unwrap().finish().unwrap()));
        assert_eq!(due, [Some(100), None, Some(104), Some(105)]);
        let Deliveries { published, expected, delivered, lost, foreign, subscriptions } = tracker.snapshot();
        assert_eq!([published, expected, delivered, lost, foreign], [6, 4, 3, 1, 1]);
        assert_eq!(
            Vec::from_iter(subscriptions.iter().map(|it| (it.expected, it.delivered))),
            [(3, 2), (2, 2)]
        );
    }
}
