//! Where a replay publishes and subscribes, what part it plays, and what it records of that.

use serde_json::{Value, json};
use tamis_kit::captures::*;
use tamis_kit::process::eventually;

use crate::replay::{counts, desk_with_orders};
use crate::{Desk, Router, next_orders, watch_orders};

const TOKENS: &str = r#"version = 1

[[token]]
name = "feed"
secret = "may-only-publish-events"
publish = ["*"]
declare = true

[[token]]
name = "desk"
secret = "may-only-subscribe-to-them"
subscribe = ["*"]
"#;

fn stored(desk: &Desk, report: &str) -> Value {
    serde_json::from_str(&desk.text(&format!("{report}/run.json"))).unwrap()
}

fn has_row(table: &str, words: &str) -> bool {
    table.lines().any(|row| row.split_whitespace().eq(words.split_whitespace()))
}

/// An order each hour, without numbers 3 and 7.
fn hourly_orders() -> Desk {
    let packet = |nth| (MORNING + nth * 3_600_000 * MS, datagram(9, &orders(nth..nth + 1)));
    Desk::with("day", &PLAIN.pcap(&[1, 2, 4, 5, 6, 8, 9, 10].map(packet)))
}

#[test]
fn what_a_filter_leaves_out_is_not_shown_as_lost() {
    let filter = "itch.add_order: order_ref <= 10";
    let shown = desk_with_orders(100).run("replay day --speed max --subscribe", &[filter]).exits(0).stdout;
    assert!(shown.contains("selected 10, delivered 10, lost 0"), "{shown}");
    assert!(has_row(&shown, "published selected delivered lost subscription"), "{shown}");
    assert!(has_row(&shown, &format!("100 10 10 0 {filter}")), "{shown}");
}

#[test]
fn a_start_and_a_duration_play_that_part_in_every_loop() {
    let router = Router::start(&[]);
    let (desk, mut watcher) = (hourly_orders(), watch_orders(&router));
    let line = "replay day --since 4h --duration 2h --speed max --loop 2 --json --report out --router";
    let results = desk.run(line, &[&router.address]).exits(0).json();
    assert_eq!(counts(&results), [4, 4, 0]);
    let seen = next_orders(&mut watcher, 5);
    assert_eq!(seen, [5, 6, -1, 5, 6], "the gap before the start is not passed on");
    assert_eq!(stored(&desk, "out")["setup"]["span"], "from 4h in for 2h");
}

/// It would take hours otherwise.
#[test]
fn a_replay_does_not_wait_through_what_it_leaves_out() {
    let results =
        hourly_orders().run("replay day --start 4h --duration 1s --loop 2 --json", &[]).exits(0).json();
    assert_eq!(counts(&results), [2, 2, 0]);
}

#[test]
fn a_span_without_events_is_an_error() {
    let refused = hourly_orders().run("replay day --since 2200-01-01T09:30:00Z", &[]).exits(1);
    assert_eq!(refused.says("day has no event from 2200-01-01T09:30:00Z to the end").stdout, "");
    desk_with_orders(3).run("replay day --since 23:59", &[]).exits(1).says("no event from 23:59:00 to");
    desk_with_orders(3).run("replay day --since 2024-05-17", &[]).exits(1).says("has no dates");
}

#[test]
fn events_published_at_the_core_are_timed_at_the_edge() {
    let core = Router::start(&[]);
    let edge = Router::start(&["--peer", &core.address, "--set", "udp.window=64"]);
    eventually("the link", || {
        let is_linked = |it: &Router| it.stat("links") == 1 && it.get("/v1/stats")["settled"] == true;
        (is_linked(&core) && is_linked(&edge)).then_some(())
    });
    let desk = Desk::with("day", &trading_day_pcap(2_000));
    let line = format!(
        "replay day --speed max --json --report out --router {} --api {} --subscribe-at {} --subscribe-api {}",
        core.address, core.api, edge.address, edge.api
    );
    assert_eq!(counts(&desk.run(&line, &[]).exits(0).json()), [2_000, 2_000, 0]);
    eventually("the edge's count", || (edge.stat("events_out") == 2_000).then_some(()));
    let setup = &stored(&desk, "out")["setup"];
    let windows = ["router", "subscriber_router"].map(|it| &setup[it]["details"]["tuning"]["udp.window"]);
    assert_eq!(windows, [512, 64]);
}

#[test]
fn the_wrong_router_is_named_before_anything_is_published() {
    let (router, stranger, desk) = (Router::start(&[]), Router::start(&[]), desk_with_orders(3));
    let line = format!("replay day --router {}", router.address);
    desk.run(&line, &["--subscribe-at", &stranger.address]).exits(1).says("Is it linked");
    desk.run(&line, &["--api", &stranger.api]).exits(1).says("another router's");
    assert_eq!(router.stat("events_in"), 0);
}

#[test]
fn a_token_that_may_only_publish_replays_without_measuring() {
    let desk = desk_with_orders(20);
    desk.write("tokens.toml", TOKENS.as_bytes());
    desk.write("feed", b"may-only-publish-events");
    desk.write("desk", b"may-only-subscribe-to-them");
    let router = Router::start(&["--tokens", desk.0.path().join("tokens.toml").to_str().unwrap()]);
    let mut watcher = router.client_with(|it| it.token = Some(desk.text("desk")));
    watcher.subscribe("itch.add_order", "", tamis_client::Params::new()).unwrap();
    let line = format!("replay day --rate 2000 --token-file feed --router {}", router.address);

    desk.run(&line, &[]).exits(1).says("--publish-only");
    let results = desk.run(&line, &["--publish-only", "--json"]).exits(0).json();
    assert_eq!((counts(&results), &results["publish_only"]), ([20, 0, 0], &json!(true)));
    assert_eq!(next_orders(&mut watcher, 20), Vec::from_iter(1..=20));
    let shown = desk.run(&line, &["--publish-only"]).exits(0).stdout;
    assert!(shown.contains("measured no deliveries") && !shown.contains("lost"), "{shown}");

    let results = desk.run(&line, &["--subscribe-token-file", "desk", "--json"]).exits(0).json();
    assert_eq!(counts(&results), [20, 20, 0]);
}

#[test]
fn a_comparison_lists_the_settings_that_differ_and_no_others() {
    let (router, desk) = (Router::start(&[]), desk_with_orders(5));
    let line = format!("replay day --speed max --router {} --api {} --report", router.address, router.api);
    desk.run(&line, &["before"]).exits(0);
    assert_eq!(router.request("PATCH", "/v1/tuning", r#"{"batch.burst_events": 8}"#).0, 200);
    desk.run(&line, &["after"]).exits(0);
    let table = desk.run("report before after", &[]).exits(0).stdout;
    let (_, differences) = table.split_once("what differs").unwrap();
    assert!(has_row(differences, "batch.burst_events 32 8") && differences.lines().count() == 2, "{table}");
    assert!(!desk.run("report before before", &[]).exits(0).stdout.contains("differs"));
    assert_eq!(stored(&desk, "after")["setup"]["router"]["details"]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_replayers_own_router_takes_the_transport_that_is_asked_for() {
    let desk = desk_with_orders(20);
    for (flag, recorded) in [("tcp", "TCP"), ("udp", "UDP"), ("shm", "shared memory")] {
        let results =
            desk.run("replay day --speed max --json --report out --transport", &[flag]).exits(0).json();
        assert_eq!(
            (counts(&results), &stored(&desk, "out")["setup"]["transport"]),
            ([20, 20, 0], &json!(recorded))
        );
    }
}

#[test]
fn the_series_hold_every_delivery_and_the_worst_lateness() {
    let desk = desk_with_orders(1000);
    let results = desk.run("replay day --rate 1e9 --json --report out", &[]).exits(0).json();
    let series = &stored(&desk, "out")["series"];
    let values = |name: &str| series[name].as_array().unwrap().iter().map(|point| point[1].as_f64().unwrap());
    assert_eq!(values("histogram").sum::<f64>(), 1000.0);
    assert_eq!(values("own_lateness").reduce(f64::max), results["replayer"]["worst_ns"].as_f64());
    assert!(values("lateness").zip(values("own_lateness")).all(|(in_all, own)| in_all >= own));
}
