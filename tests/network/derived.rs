//! Circles and derived keys stop events at the publisher's router.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tamis_client::{Event, EventBuilder, Field, FieldType, Params, Schema};
use tamis_kit::network::{Ticker, chain, link_total};
use tamis_kit::process::eventually;
use tamis_wire::filter::Filter;

use crate::real_data::{count_until_tick, subscriber};

const EVENTS: u32 = 3_000;

fn schema() -> Schema {
    let fields =
        [("n", FieldType::U32), ("lat", FieldType::F64), ("lon", FieldType::F64), ("ip", FieldType::String)];
    Schema::new("report", fields.map(|(name, kind)| Field::required(name, kind)).into()).unwrap()
}

/// How many events a subscriber two links away wants and gets, and how many cross the first link.
fn wanted_and_crossing(texts: &[String]) -> (u64, u64) {
    let [source, middle, sink] = chain(&[]);
    let mut publisher = source.client();
    let (publication, mut builder) = (publisher.advertise(schema()).unwrap(), EventBuilder::new(schema()));
    let mut subscriber = subscriber(&sink, "report", texts);
    let filters =
        Vec::from_iter(texts.iter().map(|text| Filter::compile(&schema(), text, &Params::new()).unwrap()));
    let is_wanted = |event: &Event<'_>| filters.iter().any(|filter| filter.matches(event));
    let (mut rng, mut wanted) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for n in 0..EVENTS {
        let (lat, lon) = position(&mut rng);
        let ip = format!("10.{}.0.1", n % 200);
        builder
            .put("n", n)
            .unwrap()
            .put("lat", lat)
            .unwrap()
            .put("lon", lon)
            .unwrap()
            .put("ip", &ip[..])
            .unwrap();
        let event = builder.finish().unwrap();
        wanted += u64::from(is_wanted(&event));
        publisher.publish(&publication, event).unwrap();
    }
    publisher.sync().unwrap();
    Ticker::new(&source, &[]).publish(1);
    assert_eq!(count_until_tick(&mut subscriber), wanted);
    let crossing = eventually("the first link has counted", || {
        let sent = link_total(&source, "events_out");
        (sent > wanted && sent == link_total(&middle, "events_in")).then(|| sent - 1)
    });
    (wanted, crossing)
}

/// On both sides of the date line.
fn position(rng: &mut Xoshiro256PlusPlus) -> (f64, f64) {
    (rng.random_range(50.0..60.0), rng.random_range(175.0..180.0) * if rng.random() { 1.0 } else { -1.0 })
}

#[test]
fn a_thousand_circles_pass_less_than_twice_what_is_wanted() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let circles = (0..1_000)
        .map(|_| position(&mut rng))
        .map(|(lat, lon)| format!("distance(lat, lon, {lat}, {lon}) < 5000"));
    let (wanted, crossing) = wanted_and_crossing(&Vec::from_iter(circles));
    println!("{wanted} wanted, {crossing} on the link");
    assert!(wanted > 200 && crossing < 2 * wanted, "{wanted} wanted, {crossing} on the link");
}

#[test]
fn derived_keys_pass_only_what_is_wanted() {
    let filters = [
        "n * n BETWEEN 100 AND 10000",
        "hash(n) % 50 = 7",
        "in_cidr(ip, '10.8.0.0/14')",
        "lat > lon + 238.5",
    ];
    let (wanted, crossing) = wanted_and_crossing(&filters.map(String::from));
    assert!((200..500).contains(&wanted), "{wanted}");
    assert_eq!(crossing, wanted);
}
