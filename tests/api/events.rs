//! Publishing and subscribing over HTTP.

use serde_json::{Value, json};
use tamis_client::Params;
use tamis_kit::process::eventually;

use crate::rig::{Rig, assert_has, definition, next_symbol, publish};

#[test]
fn a_stream_gets_what_its_filter_matches_with_numbers_exact() {
    let rig = Rig::start(&[]);
    let stream = rig.stream("/v1/events/quote?filter=price%3E10&count=3");
    rig.send("POST", "/v1/events/quote", r#"{"symbol": "A\nB", "price": 92233720368547758.07}"#).ok();
    let lines = "{\"symbol\":\"B\",\"price\":10}\n{\"symbol\":\"C\",\"price\":10.01,\"size\":7}\n";
    rig.with_header("content-type", "application/x-ndjson").send("POST", "/v1/events/quote", lines).ok();
    rig.publish("D", &[1, 20, 30]);
    let expected = [
        ": subscribed",
        r#"data: {"symbol":"A\nB","price":92233720368547758.07,"size":null}"#,
        r#"data: {"symbol":"C","price":10.01,"size":7}"#,
    ];
    let messages: Vec<_> = stream.collect();
    assert_eq!((&messages[..3], messages.len()), (&expected.map(String::from)[..], 4));
}

#[test]
fn one_bad_event_keeps_all_of_its_request_out() {
    let rig = Rig::start(&["--set", "limit.event_bytes=100"]);
    let (mut client, _) = rig.subscriber("desk", "", Params::new());
    let after_a_good_one =
        |bad: &str| rig.send("POST", "/v1/events/quote", format!(r#"{{"symbol":"A","price":1}} {bad}"#));
    after_a_good_one(r#"{"symbol":"B","price":"dear"}"#).refuses(400, "event 2");
    after_a_good_one(r#"{"symbol":"B","price":1,"sise":2}"#).refuses(400, "sise");
    after_a_good_one(r#"{"symbol":"#).refuses(400, "not JSON");
    after_a_good_one(&json!({ "symbol": "B".repeat(100), "price": 1 }).to_string())
        .refuses(413, "limit.event_bytes");
    rig.send("POST", "/v1/events/trade", "{}").refuses(404, "not declared");
    rig.get("/v1/events/quote?filter=prize%3E1").refuses(400, "price");
    rig.publish("Z", &[1]);
    assert_eq!(next_symbol(&mut client), "Z");
}

#[test]
fn a_stream_waits_for_its_type_and_ends_with_its_caller() {
    let rig = Rig::start(&[]);
    let mut stream = rig.stream("/v1/events/trade");
    assert_eq!(stream.next().unwrap(), ": waiting");
    rig.send("POST", "/v1/types", definition("trade")).is(201);
    assert_eq!(stream.next().unwrap(), ": subscribed");
    publish(&mut rig.router.client(), "trade", &["IBM"]).unwrap();
    assert_has(stream.next().unwrap(), "IBM");
    drop(stream);
    eventually("the subscription is gone", || {
        (rig.get("/v1/stats").ok()["subscriptions"] == 0).then_some(())
    });
}

#[test]
fn a_stalled_stream_is_named_as_lagging_and_told_exactly_what_it_lost() {
    const EVENTS: u64 = 1_500;
    let rig = Rig::start(&["--set", "queue.bytes=262144"]);
    let _idle = rig.subscriber("idle", "price < 0", Params::new());
    let mut stream = rig.stream("/v1/events/quote").skip(1);
    publish(&mut rig.router.client(), "quote", &[&*"x".repeat(16_000); EVENTS as usize]).unwrap();

    let lagging = rig.get("/v1/connections?lagging=true").ok()["items"].clone();
    assert_eq!((lagging.as_array().unwrap().len(), &lagging[0]["name"]), (1, &json!("HTTP subscriber")));
    let series = format!(
        r#"tamis_laggard_events_dropped_total{{connection="{}",name="HTTP subscriber"}}"#,
        lagging[0]["id"]
    );
    assert_has(rig.get("/metrics").text, &format!("{series} {}\n", lagging[0]["events_dropped"]));

    let (mut received, mut lost) = (0, 0);
    while received + lost < EVENTS {
        match stream.next().unwrap().strip_prefix("event: gap\ndata: ") {
            Some(gap) => lost += serde_json::from_str::<Value>(gap).unwrap()["count"].as_u64().unwrap(),
            None => received += 1,
        }
    }
    assert_eq!((received + lost, json!(lost)), (EVENTS, lagging[0]["drops"]["queue_full"].clone()));
}
