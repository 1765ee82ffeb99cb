//! `tamis pub` and `tamis schema infer`, on generated files.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::Site;

#[test]
fn a_file_arrives_filtered_and_in_order_at_a_subscriber_that_started_first() {
    for flags in [&[][..], &["--io", "epoll"]] {
        let site = Site::with(flags);
        let sub = site.start(&["sub", "t", "n % 7 = 0 AND x IS NOT NULL", "--count", "357"]).says("waiting");
        let rows: String =
            (0..5000).map(|n| format!("{n},{}\n", if n % 2 == 0 { "" } else { "0.5" })).collect();
        site.publish(&format!("n,x\n{rows}"), &[])
            .is(0, &["declared `t`: n i64, x f64", "published 5000 events"]);
        let expected: Vec<_> = (7..5000).step_by(14).map(|n| json!({"n": n, "x": 0.5})).collect();
        assert_eq!(sub.says("subscribed").finish().events(), expected);
    }
}

#[test]
fn a_second_file_follows_the_routers_type_and_may_grow_it() {
    let site = Site::new();
    site.publish("code,price\nA1,1.5\n", &[]).is(0, &[]);
    let sub = site.start(&["sub", "t", "--count", "3"]).says("subscribed");
    site.publish("Price;Code\n2;12\n", &[]).is(0, &[]);
    site.publish("code,size\nB,3\n", &[]).is(0, &["no field `size`", "--grow"]);
    site.publish(r#"{"size": 4}"#, &["--grow"]).is(0, &["added to `t`: size i64"]);
    let expected = [
        json!({"code": "12", "price": 2.0}),
        json!({"code": "B", "price": null}),
        json!({"code": null, "price": null, "size": 4}),
    ];
    // The type may reach the subscriber ahead of events that were published before it grew.
    let mut events = sub.finish().events();
    events[..2].iter_mut().for_each(|event| drop(event.as_object_mut().unwrap().remove("size")));
    assert_eq!(events, expected);
}

#[test]
fn an_inferred_schema_can_be_edited_and_declared() {
    let site = Site::new();
    site.save("rows", "price\n1.5\n");
    let inferred = site.run(&["schema", "infer", "rows", "--type", "t"]).is(0, &[]).stdout.join("\n");
    site.save("t.toml", &inferred.replace("f64", "decimal(2)"));
    site.save("other.toml", &inferred);
    let sub = site.start(&["sub", "t", "--count", "1"]).says("waiting");
    let published = site.run(&["pub", "t", "rows", "--schema", "t.toml", "--json"]);
    assert_eq!(published.events(), [json!({"type": "t", "published": 1})]);
    assert_eq!(sub.finish().stdout, [r#"{"price":1.50}"#]);
    site.run(&["pub", "t", "rows", "--schema", "other.toml"]).is(1, &["already declared differently"]);
    site.run(&["pub", "u", "rows", "--schema", "t.toml"]).is(1, &["t.toml defines `t`, but no type `u`"]);
}

#[test]
fn a_bad_row_ends_the_file_after_the_rows_before_it() {
    let site = Site::new();
    site.publish("s,n\na,0\n", &[]).is(0, &[]);
    let sub = site.start(&["sub", "t", "--count", "4"]).says("subscribed");
    let bad = site.publish("s,n\na,1\na,2\na,three\na,4\n", &[]);
    bad.is(1, &["rows, line 4, column 2 (`n`)", "2 events were published before this"]);
    let huge = site.publish(&format!("s,n\na,5\n{},6\n", "x".repeat(2 << 20)), &[]);
    huge.is(1, &["rows, line 3", "limit.event_bytes", "1 event was published"]);
    site.publish("s,n\na,7\n", &[]).is(0, &[]);
    assert_eq!(sub.finish().events(), [1, 2, 5, 7].map(|n| json!({"s": "a", "n": n})));
}

#[test]
fn events_from_a_slow_pipe_go_out_as_they_come() {
    let site = Site::new();
    let sub = site.start(&["sub", "t"]).says("waiting");
    for (name, pieces) in [("inferred", ["{\"n\":1}\n", "{\"n\":2}\n"]), ("known", ["n\n1\n", "2\n"])] {
        let mut publisher = site.start(&["pub", "t"]);
        for (n, piece) in (1..).zip(pieces) {
            publisher.write(piece);
            assert_eq!(sub.line(), format!("{{\"n\":{n}}}"), "{name}");
        }
        publisher.finish().is(0, &["published 2 events"]);
    }
}

#[test]
fn a_rate_is_not_exceeded() {
    let (site, start) = (Site::new(), Instant::now());
    site.publish(&format!("n\n{}", "1\n".repeat(31)), &["--rate", "100"]).is(0, &["31 events"]);
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[test]
fn success_needs_the_router_to_the_end() {
    let mut site = Site::new();
    let sub = site.start(&["sub", "t"]).says("waiting");
    let mut publisher = site.start(&["pub", "t"]);
    publisher.write("n\n1\n");
    sub.line();
    site.router = None;
    publisher.finish().is(1, &["1 event was sent", "may not have taken"]);
    sub.finish().is(1, &["connection"]);
}

#[test]
fn mistakes_are_named() {
    let site = Site::new();
    site.run(&["pub", "t", "absent.csv"]).is(1, &["absent.csv", "No such file"]);
    site.run(&["pub", "t", "."]).is(1, &["directory"]);
    site.run(&["pub", "data/ships.csv"]).is(2, &["cannot name a type"]);
    site.run(&["pub", "t", "--rate", "0"]).is(2, &["above 0"]);
    site.publish("at\n01/02/2024\n", &[]).is(1, &["--dates"]);
    site.publish("at\n01/02/2024\n", &["--dates", "day-first"]).is(0, &["at timestamp"]);
}
