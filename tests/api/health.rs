//! Probes, and changes that are in force when they are answered.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use serde_json::json;
use tamis_client::{Code, Params};
use tamis_kit::process::{eventually, raise_descriptor_limit};
use tamis_server::{Config, Router};

use crate::rig::{Rig, assert_has, publish, schema};

#[test]
fn probes_fail_while_the_control_thread_is_stuck_and_never_wait_for_it() {
    let router =
        Router::start(Config { api: Some(([127, 0, 0, 1], 0).into()), ..Config::ephemeral() }).unwrap();
    let probe = |route: &str| {
        let (mut socket, mut response) =
            (TcpStream::connect(router.api_address().unwrap()).unwrap(), String::new());
        socket.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let ((release, released), handle) = (mpsc::channel::<()>(), router.handle().clone());
    let stuck = std::thread::spawn(move || handle.call(move |_| released.recv().ok()));
    let failure = eventually("the probe fails", || Some(probe("/healthz")).filter(|it| it.contains(" 503 ")));
    assert_has(failure, "the control thread has made no progress");
    assert_has(probe("/readyz"), " 503 ");
    drop(release);
    stuck.join().unwrap().unwrap();
    eventually("the probe passes", || probe("/healthz").contains(" 200 ").then_some(()));
}

#[test]
fn callers_that_linger_make_way_for_a_probe_and_end_no_stream() {
    raise_descriptor_limit();
    let rig = Rig::start(&[]);
    let mut stream = rig.stream("/v1/events/quote");
    let lingering = Vec::from_iter((0..1_100).map(|_| {
        let mut socket = TcpStream::connect(&rig.router.api).unwrap();
        socket.write_all(b"POST /v1/explain HTTP/1.1\r\ncontent-length: 9\r\n\r\n").unwrap();
        socket
    }));
    assert_eq!(rig.get("/healthz").status, 200);
    rig.publish("IBM", &[1]);
    assert_has(stream.nth(1).unwrap(), "IBM");
    drop(lingering);
}

#[test]
fn a_tuning_is_in_force_when_its_patch_is_answered() {
    let rig = Rig::start(&["--set", "snapshot.interval_us=200000"]);
    let (mut publisher, long) = (rig.connect(|_| {}).unwrap(), "x".repeat(100));
    let publication = publisher.advertise(schema("quote")).unwrap();
    let mut builder = tamis_client::EventBuilder::new(publication.schema().clone());
    for (bytes, code) in [(64, Some(Code::Limit)), (1_000, None)] {
        // A change of routes starts a pause in which the control plane commits nothing.
        publisher.subscribe("quote", "price < 0", Params::new()).unwrap();
        rig.send("PATCH", "/v1/tuning", json!({ "limit.event_bytes": bytes })).ok();
        let event = builder.put("symbol", &*long).unwrap().put("price", 1).unwrap().finish().unwrap();
        publisher.publish(&publication, event).unwrap();
        assert_eq!(publisher.sync().err().and_then(|error| error.code()), code);
    }
}

#[test]
fn the_api_and_the_metrics_show_whose_filters_cost_what() {
    let rig = Rig::start(&[]);
    let (_cheap, _) = rig.subscriber("cheap", "price > 5", Params::new());
    let terms = Vec::from_iter((1..2_000).map(|k| format!("(price * {k} + price) % {k}.5 = price + 9999")));
    let (_costly, id) = rig.subscriber("costly", &terms.join(" OR "), Params::new());
    publish(&mut rig.connect(|_| {}).unwrap(), "quote", &["IBM"; 100]).unwrap();
    let listed = eventually("the work is counted", || {
        let listed = rig.get("/v1/connections?costly=true").ok()["items"].clone();
        (listed[0]["untested_bytes"] == 0 && listed[0]["residual_work"].as_u64() > Some(1_000_000))
            .then_some(listed)
    });
    assert_eq!(
        [&listed[0]["id"], &listed[0]["events_deferred"], &listed[1]],
        [&json!(id), &json!(100), &json!(null)]
    );
    assert_has(
        rig.get("/metrics").text,
        &format!("tamis_costly_residual_work_total{{connection=\"{id}\",name=\"costly\"}}"),
    );
    assert_has(String::from_utf8(rig.ctl(&["connections", "list", "--costly"]).stdout).unwrap(), "costly");
}
