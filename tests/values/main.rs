//! Keyed types and live views, on router processes.

mod commands;
mod disk;
mod limits;
mod network;
mod oracle;
mod views;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tamis_client::{Client, Event, EventType, Message, Options, Params, SubscriptionId};
use tamis_kit::process::{PATIENCE, Router};
use tamis_kit::ticks::number;

#[derive(EventType, Clone, Debug, Default, PartialEq)]
struct Thing {
    #[tamis(key)]
    id: u64,
    x: u64,
    note: String,
}

fn thing(id: u64, x: u64) -> Thing {
    Thing { id, x, ..Thing::default() }
}

fn publish(client: &mut Client, things: impl IntoIterator<Item = Thing>) {
    things.into_iter().for_each(|thing| client.send(&thing).unwrap());
    client.sync().unwrap();
}

/// A client that applies what its view gets.
struct Map {
    client: Client,
    view: SubscriptionId,
    /// Each key's `x`.
    table: BTreeMap<u64, u64>,
}

/// What a view has got, in short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Got {
    Value(u64, u64),
    Left(u64),
    Current,
}

impl Map {
    fn open(router: &Router, filter: &str) -> Self {
        Self::open_with(router, filter, |_| {})
    }

    fn open_with(router: &Router, filter: &str, adjust: impl FnOnce(&mut Options)) -> Self {
        let mut client = router.client_with(|options| {
            options.current = true;
            adjust(options);
        });
        let view = client.subscribe("thing", filter, Params::new()).unwrap();
        Self { client, view, table: BTreeMap::new() }
    }

    fn next_within(&mut self, wait: Duration) -> Option<Got> {
        let id = |event: Event<'_>| number(event, "id");
        let got = loop {
            match self.client.recv_timeout(wait).unwrap()? {
                Message::Event(delivery) => {
                    break Got::Value(id(delivery.event()), number(delivery.event(), "x"));
                }
                Message::Left(left) => break Got::Left(id(left.event())),
                Message::Current => break Got::Current,
                Message::Active(_) => {}
                other => panic!("{other:?}"),
            }
        };
        match got {
            Got::Value(id, x) => _ = self.table.insert(id, x),
            Got::Left(id) => assert!(self.table.remove(&id).is_some(), "{id} has left, and was never shown"),
            Got::Current => {}
        }
        Some(got)
    }

    fn next(&mut self) -> Got {
        self.next_within(PATIENCE).expect("nothing came")
    }

    /// What comes before the next marker, sorted.
    fn until_current(&mut self) -> Vec<Got> {
        let mut all =
            Vec::from_iter(std::iter::repeat_with(|| self.next()).take_while(|&got| got != Got::Current));
        all.sort_unstable();
        all
    }

    fn pan(&mut self, filter: &str) -> Vec<Got> {
        self.client.update(self.view, filter, Params::new()).unwrap();
        self.until_current()
    }

    /// Reads until it holds exactly this.
    #[track_caller]
    fn comes_to(&mut self, table: impl IntoIterator<Item = (u64, u64)>) {
        let (table, deadline) = (BTreeMap::from_iter(table), Instant::now() + PATIENCE);
        while self.table != table {
            assert!(
                Instant::now() < deadline,
                "it has {} keys of {}: {:.300}",
                self.table.len(),
                table.len(),
                format!("{:?}", self.table)
            );
            self.next_within(Duration::from_millis(100));
            while self.next_within(Duration::ZERO).is_some() {}
        }
    }
}
