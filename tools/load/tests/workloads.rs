//! The workloads are what `docs/benchmarks.md` says they are.

use tamis_load::{Kind, Workload};
use tamis_wire::Event;

/// How many subscriptions match each of the first events.
fn matches(workload: &Workload, events: usize) -> Vec<usize> {
    let subscriptions: Vec<_> = workload.subscriptions().collect();
    let count = |bytes| {
        let event = Event::parse(workload.schema(), bytes).unwrap();
        subscriptions.iter().filter(|subscription| subscription.matches(&event)).count()
    };
    workload.events(events).iter().map(count).collect()
}

#[test]
fn plain_and_keyed_events_have_64_bytes_of_fields_after_their_head() {
    for kind in [Kind::Plain, Kind::Keyed] {
        assert!(Workload::new(kind, 100_000).events(100).iter().all(|event| event.len() == 2 + 64));
    }
}

#[test]
fn a_plain_event_matches_every_subscription_and_a_keyed_event_one() {
    assert_eq!(matches(&Workload::new(Kind::Plain, 16), 500), [16; 500]);
    assert_eq!(matches(&Workload::new(Kind::Keyed, 300), 500), [1; 500]);
}

#[test]
fn trading_and_traffic_events_match_about_four_subscriptions() {
    for kind in [Kind::Trading, Kind::Traffic] {
        let mean = matches(&Workload::new(kind, 10_000), 400).iter().sum::<usize>() as f64 / 400.0;
        assert!((3.0..5.0).contains(&mean), "{kind} has {mean} matches an event");
    }
}

#[test]
fn a_seed_decides_everything() {
    for kind in Kind::ALL {
        let draw = |seed| {
            let workload = Workload::new(kind, 1_000).with_seed(seed);
            (workload.subscription(1, 0), workload.events(1).get(0).to_vec())
        };
        assert_eq!(draw(1), draw(1));
        assert_ne!(draw(1), draw(2));
    }
}
