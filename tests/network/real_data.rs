//! Real events through a chain of three. The answers were worked out with SQLite.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use tamis_client::{Client, Message, Params};
use tamis_kit::network::{Ticker, chain, link_total};
use tamis_kit::process::{PATIENCE, Router, eventually, real_data, tamis};

pub fn subscriber<S: AsRef<str>>(router: &Router, type_name: &str, filters: &[S]) -> Client {
    let mut client = router.client();
    for filter in filters {
        client.subscribe(type_name, filter.as_ref(), Params::new()).unwrap();
    }
    client.subscribe("tick", "", Params::new()).unwrap();
    client
}

/// Runs a command that publishes a file, and then sends one tick after its events.
fn publish(router: &Router, command: &[&str], file: &str) {
    let output =
        tamis().args(command).arg(real_data(file)).args(["--router", &router.address]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ticker::new(router, &[]).publish(1);
}

pub fn count_until_tick(subscriber: &mut Client) -> u64 {
    let mut count = 0;
    loop {
        match subscriber.recv_timeout(PATIENCE).unwrap().unwrap() {
            Message::Event(delivery) if delivery.schema().name() == "tick" => return count,
            Message::Event(_) => count += 1,
            Message::Active(_) => {}
            other => panic!("unexpected {other:?}"),
        }
    }
}

fn expect_answers(command: &[&str], file: &str, type_name: &str, answers: &[(&str, u64)]) {
    let [source, _middle, sink] = chain(&[]);
    let mut subscribers: Vec<_> =
        answers.iter().map(|(filter, _)| subscriber(&sink, type_name, &[filter])).collect();
    publish(&source, command, file);
    for (subscriber, (filter, answer)) in subscribers.iter_mut().zip(answers) {
        assert_eq!(count_until_tick(subscriber), *answer, "{filter}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn ships_give_the_right_answers() {
    let answers = [
        ("LAT BETWEEN 29.5 AND 30 AND LON BETWEEN -95.5 AND -94.5 AND SOG > 5", 79),
        ("VesselType IN (70, 80) AND Draft >= 10", 1_794),
        ("NOT (Draft < 5)", 4_970),
        ("Draft IS NULL AND VesselName LIKE 'MISS %'", 361),
        ("Length > 6 * Width AND TransceiverClass <> 'B'", 3_420),
    ];
    expect_answers(&["pub", "ship"], "events/ships.csv", "ship", &answers);
}

#[test]
#[ignore = "reads ../shared"]
fn earthquakes_give_the_right_answers() {
    let answers = [("mag >= 4.5 OR felt > 100", 87), ("place LIKE '%, Alaska' AND NOT (felt > 0)", 5)];
    expect_answers(&["pub", "quake"], "events/earthquakes.jsonl", "quake", &answers);
}

#[test]
#[ignore = "reads ../shared"]
fn market_feeds_give_the_right_answers() {
    let replay = ["replay", "--speed", "max"];
    let orders = [("", 4_760), ("side = 'B' AND shares >= 100 AND price BETWEEN 320 AND 321.5", 528)];
    expect_answers(&replay, "market/itch-aapl.bin", "itch.add_order", &orders);
    let trades = [("", 6_390), ("size >= 100 AND price < 50", 3_414)];
    expect_answers(&replay, "market/iex-tops.pcapng.gz", "iex.trade", &trades);
}

#[test]
#[ignore = "reads ../shared"]
fn a_larger_budget_keeps_unwanted_ships_off_the_links() {
    // Positions are in millionths of a degree, and a box is 0.004° wide.
    const REACH: i64 = 2_000;
    let text = std::fs::read_to_string(real_data("events/ships.csv")).unwrap();
    let mut rows =
        text.lines().map(|line| line.split(',').map(|cell| cell.trim_matches('"')).collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let columns = ["LAT", "LON"].map(|name| header.iter().position(|&cell| cell == name).unwrap());
    let position = |row: Vec<&str>| columns.map(|at| (row[at].parse::<f64>().unwrap() * 1e6).round() as i64);
    let ships: Vec<[i64; 2]> = rows.map(position).collect();
    let centres: Vec<_> = ships.sample(&mut Xoshiro256PlusPlus::seed_from_u64(0), 200).collect();
    let is_wanted =
        |ship: &&[i64; 2]| centres.iter().any(|it| (0..2).all(|at| (ship[at] - it[at]).abs() <= REACH));
    let wanted = ships.iter().filter(is_wanted).count() as u64;
    let around = |at: i64| format!("BETWEEN {} AND {}", (at - REACH) as f64 / 1e6, (at + REACH) as f64 / 1e6);
    let filters: Vec<_> =
        centres.iter().map(|[lat, lon]| format!("LAT {} AND LON {}", around(*lat), around(*lon))).collect();

    let crossing = |settings: &[&str]| {
        let [source, middle, sink] = chain(settings);
        let mut subscriber = subscriber(&sink, "ship", &filters);
        publish(&source, &["pub", "ship"], "events/ships.csv");
        assert_eq!(count_until_tick(&mut subscriber), wanted);
        // The tick is not a ship.
        eventually("the first link has counted", || {
            let sent = link_total(&source, "events_out");
            (sent == link_total(&middle, "events_in")).then(|| sent - 1)
        })
    };
    let [default, many, one] =
        [&[][..], &["--set", "summary.budget=128"], &["--set", "summary.budget=1"]].map(crossing);
    println!("{wanted} wanted; on the link: {default} by default, {many} with 128 boxes, {one} with one");
    assert_eq!(default, wanted);
    assert!(4 * many <= one);
}
