use std::net::UdpSocket;
use std::time::{Duration, Instant};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use rustix::process::Signal;
use serde_json::{Value, json};
use tamis_kit::captures::*;

use crate::{Desk, Router, next_orders};

pub fn desk_with_orders(count: u64) -> Desk {
    Desk::with("day", &itch_file((1..=count).map(add_order)))
}

pub fn counts(results: &Value) -> [u64; 3] {
    ["published", "delivered", "lost"].map(|key| results[key].as_u64().unwrap())
}

#[test]
fn each_subscription_gets_what_it_matches_in_every_loop() {
    let subscriptions =
        ["--subscribe", "itch.add_order: order_ref <= 10", "--subscribe", "itch.add_order:order_ref % 2 = 0"];
    let results =
        desk_with_orders(100).run("replay day --speed max --loop 3 --json", &subscriptions).exits(0).json();
    assert_eq!(
        (counts(&results), &results["packets"], &results["skipped"]),
        ([300, 165, 0], &json!(300), &json!({}))
    );
    assert_eq!([0, 1].map(|nth| &results["subscriptions"][nth]["delivered"]), [30, 150]);
    let latencies = ["p50", "p99", "p999", "max"].map(|key| results["latency_ns"][key].as_u64().unwrap());
    assert!(latencies.is_sorted() && latencies[0] > 0, "{latencies:?}");
}

#[test]
fn more_events_than_may_be_on_their_way_all_arrive() {
    let results =
        Desk::with("day", &trading_day_pcap(10_000)).run("replay day --speed max --loop 10 --json", &[]);
    assert_eq!(counts(&results.exits(0).json()), [100_000, 100_000, 0]);
}

#[test]
fn a_paced_replay_is_never_early() {
    let packets = [0, 100, 400]
        .into_iter()
        .zip(1..)
        .map(|(ms, at)| (MORNING + ms * MS, datagram(9, &orders(at..at + 1))));
    let desk = Desk::with("day", &PLAIN.pcap(&Vec::from_iter(packets)));
    for (pace, least) in [("", 0.4), ("--speed 4 --loop 2", 0.2), ("--rate 20", 0.1)] {
        let results = desk.run(&format!("replay day --json {pace}"), &[]).exits(0).json();
        assert!(results["seconds"].as_f64().unwrap() >= least, "{pace}: {results}");
    }
}

#[test]
fn events_and_gaps_go_to_the_router_and_nothing_to_the_captures_address() {
    let (router, bystander) = (Router::start(&[]), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (mut watcher, port) = (crate::watch_orders(&router), bystander.local_addr().unwrap().port());
    let desk = Desk::with("day", &PLAIN.pcap(&evenly([1..3, 6..7].map(|it| datagram(port, &orders(it))))));
    let results = desk.run("replay day --json --router", &[&router.address]).exits(0).json();
    assert_eq!((counts(&results), &results["missing"]), ([3, 3, 0], &json!(3)));
    assert_eq!(next_orders(&mut watcher, 4), [1, 2, -3, 6]);
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.recv(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// Holds something still for 200 ms, and gives the nanoseconds that this took at most.
fn freeze(signal: impl Fn(Signal)) -> u64 {
    let began = Instant::now();
    signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(200));
    signal(Signal::CONT);
    began.elapsed().as_nanos() as u64
}

/// A tenth of the events are due during the stall, and wait from 200 ms down to nothing.
#[test]
fn a_router_that_stops_for_200_ms_shows_in_the_maximum_and_the_percentiles() {
    let (router, desk) = (Router::start(&[]), desk_with_orders(4000));
    let mut watcher = crate::watch_orders(&router);
    let replay = desk.start(&format!("replay day --rate 2000 --json --router {}", router.address));
    next_orders(&mut watcher, 200);
    let frozen = freeze(|signal| router.signal(signal));
    let results = replay.finish().exits(0).json();
    let [p50, p99, max] = ["p50", "p99", "max"].map(|key| results["latency_ns"][key].as_u64().unwrap());
    assert_eq!(counts(&results), [4000, 4000, 0]);
    // A busy machine can only add to these, so the upper bounds are wide.
    assert!((190 * MS..frozen + 500 * MS).contains(&max) && p99 > 170 * MS && p50 < 100 * MS, "{results}");
}

#[test]
fn a_replayer_that_falls_behind_says_so() {
    let (router, desk) = (Router::start(&[]), desk_with_orders(1000));
    let mut watcher = crate::watch_orders(&router);
    let replay = desk.start(&format!("replay day --rate 1e9 --loop 50 --json --router {}", router.address));
    next_orders(&mut watcher, 1);
    let results = replay.finish().exits(0).says("warning: the replayer could not keep up").json();
    assert_eq!(results["kept_up"], false);
}

#[test]
fn ctrl_c_gives_the_results_so_far_even_if_the_router_is_frozen() {
    for frozen in [false, true] {
        let (router, desk) = (Router::start(&[]), desk_with_orders(10_000));
        let mut watcher = crate::watch_orders(&router);
        let replay =
            desk.start(&format!("replay day --rate 100 --json --report out --router {}", router.address));
        next_orders(&mut watcher, 30);
        if frozen {
            router.signal(Signal::STOP);
        }
        replay.signal(Signal::INT);
        let results = replay.finish().exits(0).says("interrupted").json();
        assert!((1..5000).contains(&counts(&results)[1]) && results["interrupted"] == true, "{results}");
        assert!(desk.text("out/index.html").contains("results so far"));
    }
}

#[test]
fn a_router_that_dies_fails_the_replay_with_the_results_so_far() {
    let (router, desk) = (Router::start(&[]), desk_with_orders(10_000));
    let mut watcher = crate::watch_orders(&router);
    let replay = desk.start(&format!("replay day --rate 1000 --json --router {}", router.address));
    next_orders(&mut watcher, 10);
    drop(router);
    let [published, delivered, lost] = counts(&replay.finish().exits(1).says("router").json());
    assert!(published >= 10 && published == delivered + lost);
}

#[test]
fn mistakes_are_named_before_anything_is_published() {
    let desk = desk_with_orders(3);
    let refused = |more: &[&str], status, words| {
        assert_eq!(desk.run("replay day", more).exits(status).says(words).stdout, "");
    };
    refused(&["--subscribe", "itch.add_ordr"], 1, "Did you mean `itch.add_order`?");
    refused(&["--subscribe", "itch.add_order: prise > 1"], 1, "price");
    refused(&["--report", "day/out"], 1, "cannot write into day/out");
    refused(&["--speed", "0"], 2, "above 0");
    refused(&["--speed", "2", "--rate", "5"], 2, "cannot be used with");
}

#[test]
fn a_report_is_a_standard_log_and_one_page_and_two_can_be_compared() {
    let desk = desk_with_orders(500);
    let filter = ["--subscribe", "itch.add_order: stock <> '<script>'"];
    let shown = desk.run("replay day --rate 5000 --report before", &filter).exits(0).stdout;
    assert!(
        shown.contains("delivered 500, lost 0") && shown.contains('█') && shown.contains("p99"),
        "{shown}"
    );
    let results = desk.run("replay day --speed max --report after --json", &[]).exits(0).json();

    let log = desk.read("after/latency.hlog");
    let maxima = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some(interval.max()),
        _ => None,
    });
    let max_ms = results["latency_ns"]["max"].as_f64().unwrap() / 1e6;
    assert!((maxima.fold(0.0, f64::max) - max_ms).abs() < 0.001, "{}", desk.text("after/latency.hlog"));

    let page = desk.text("before/index.html");
    assert_eq!(page.matches("<svg").count(), 5);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("src="));

    let table = desk.run("report before after", &[]).exits(0).stdout;
    assert!(table.lines().any(|row| row.starts_with("p99 ") && row.ends_with("×)")), "{table}");
    assert!(desk.text("comparison.html").contains("Replays compared: before, after"));
    assert_eq!(desk.run("report after --json", &[]).exits(0).json()["after"], results);
    desk.run("report before nowhere", &[]).exits(1).says("nowhere is not the report of a replay");
    desk.write("after/run.json", br#"{"version": 2}"#);
    desk.run("report after", &[]).exits(1).says("format version 2");
}
