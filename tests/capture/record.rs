use std::ops::Range;

use rustix::process::Signal;
use tamis_client::{EventBuilder, Field, FieldType, Schema};
use tamis_kit::captures::*;
use tamis_kit::process::eventually;

use crate::{Desk, Router};

/// Publishes a row for each number.
fn publish(desk: &Desk, router: &Router, type_name: &str, numbers: Range<u64>) {
    desk.write("rows.jsonl", String::from_iter(numbers.map(|n| format!("{{\"n\":{n}}}\n"))).as_bytes());
    desk.run("pub", &[type_name, "rows.jsonl", "--router", &router.address]).exits(0);
}

fn recorded(desk: &Desk, file: &str) -> Vec<u64> {
    desk.run("decode", &[file]).objects().iter().map(|event| event["n"].as_u64().unwrap()).collect()
}

#[test]
fn recording_and_then_replaying_gives_the_same_events() {
    let desk = Desk::with("day", &trading_day_pcap(3000));
    let mut orders = desk.run("decode day", &[]).exits(0).objects();
    orders.retain(|it| it["_type"] == "itch.add_order" && it["shares"].as_u64() >= Some(300));
    assert!(orders.len() > 500);
    for (from, to, filter) in [("day", "first", "shares>=300"), ("first --feed tamis", "second", "")] {
        let router = Router::start(&[]);
        let (count, address) = (orders.len(), &router.address);
        let mut record = desk
            .start(&format!("record itch.add_order {filter} --out {to} --count {count} --router {address}"));
        record.says("waiting");
        desk.run(&format!("replay {from} --speed 10 --router {address}"), &[]).exits(0);
        record.finish().exits(0).says("subscribed");
        assert_eq!(desk.run("decode", &[to]).exits(0).objects(), orders);
    }
}

#[test]
fn a_recording_follows_a_growing_type_and_keeps_its_gaps() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let fields = [Field::required("n", FieldType::U32), Field::optional("note", FieldType::String)];
    let [old, new] = [1, 2].map(|count| Schema::new("tick", fields[..count].to_vec()).unwrap());
    let mut record = desk.start(&format!("record tick --out ticks --count 2 --router {}", router.address));
    record.says("waiting");
    let mut client = router.client();
    let ticks = client.advertise(old.clone()).unwrap();
    client.publish(&ticks, EventBuilder::new(old).put("n", 1).unwrap().finish().unwrap()).unwrap();
    client.announce_gap(&ticks, Some(7)).unwrap();
    client.sync().unwrap();
    record.says("7 events");
    let ticks = client.advertise(new.clone()).unwrap();
    client
        .publish(
            &ticks,
            EventBuilder::new(new).put("n", 2).unwrap().put("note", "new").unwrap().finish().unwrap(),
        )
        .unwrap();
    client.sync().unwrap();
    record.finish().exits(3);

    let decoded = desk.run("decode ticks", &[]).exits(0).says("1 gap (7 missing)");
    assert_eq!(
        decoded.stdout,
        "{\"_type\":\"tick\",\"n\":1}\n{\"_type\":\"tick\",\"n\":2,\"note\":\"new\"}\n"
    );
    assert_eq!(desk.run("replay ticks --json --loop 2", &[]).exits(0).json()["delivered"], 4);
}

#[test]
fn ctrl_c_leaves_a_whole_file_and_a_bad_filter_leaves_it_alone() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    router
        .client()
        .declare(Schema::new("tick", vec![Field::required("n", FieldType::U32)]).unwrap())
        .unwrap();
    let command = format!("record --out ticks --router {} tick", router.address);
    let mut record = desk.start(&command);
    record.says("subscribed");
    record.signal(Signal::INT);
    record.finish().exits(0).says("recorded 0 events");
    desk.run(&command, &["m > 1"]).exits(1);
    assert_eq!(desk.run("decode ticks", &[]).exits(0).stderr, "0 events from 1 packet\n");
}

#[test]
fn an_existing_file_is_replaced_only_on_request() {
    let (router, desk) = (Router::start(&[]), Desk::with("precious", b"yesterday"));
    publish(&desk, &router, "tick", 0..2);
    let command = format!("record tick --since start --count 2 --out precious --router {}", router.address);
    desk.run(&command, &[]).exits(1).says("--overwrite");
    desk.run(&command, &["--resume", "place"]).exits(1).says("not a recording");
    assert_eq!(desk.text("precious"), "yesterday");
    desk.run(&command, &["--overwrite"]).exits(0);
    assert_eq!(recorded(&desk, "precious"), [0, 1]);
}

#[test]
fn several_types_are_recorded_in_order_and_each_file_of_a_rotation_stands_alone() {
    let (router, desk) = (Router::start(&[]), Desk::with("day-000007.pcapng.zst", b"archived"));
    publish(&desk, &router, "quote.a", 0..1);
    let flags = "trade n>1 --subscribe quote.* --out day.pcapng --rotate-bytes 1 --count 3 --router";
    let mut record = desk.start(&format!("record {flags} {}", router.address));
    record.says("waiting");
    for (type_name, numbers, file) in [("trade", 1..3, 8), ("quote.a", 3..4, 9), ("trade", 4..5, 10)] {
        publish(&desk, &router, type_name, numbers.clone());
        let file = format!("day-{file:06}.pcapng");
        eventually("its file has it", || (recorded(&desk, &file) == [numbers.end - 1]).then_some(()));
        assert_eq!(desk.run("decode", &[&file]).json()["_type"], type_name);
    }
    record.finish().exits(0).says("recorded 3 events");
}

#[test]
fn a_recording_that_was_killed_in_mid_write_goes_on_with_nothing_skipped() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    publish(&desk, &router, "tick", 0..1);
    let command = format!("record tick --out ticks --resume place --router {}", router.address);
    let mut record = desk.start(&command);
    record.says("subscribed");
    desk.run(&command, &[]).exits(1).says("another process");
    publish(&desk, &router, "tick", 1..4);
    eventually("they are recorded", || (recorded(&desk, "ticks").len() == 3).then_some(()));
    drop(record);
    desk.write("ticks", &[&desk.read("ticks")[..], &[6, 0, 0, 0, 200, 0, 0, 0, 0]].concat());
    for numbers in [4..6, 6..8] {
        publish(&desk, &router, "tick", numbers.clone());
        let before = recorded(&desk, "ticks").len();
        let record = desk.start(&command);
        eventually("it has caught up", || {
            (recorded(&desk, "ticks").last() == Some(&(numbers.end - 1))).then_some(())
        });
        record.signal(Signal::TERM);
        record.finish().exits(0);
        // Only the kill may have made some repeat.
        assert!(numbers.start == 4 || recorded(&desk, "ticks").len() == before + 2);
    }
    let mut numbers = recorded(&desk, "ticks");
    numbers.sort_unstable();
    numbers.dedup();
    assert_eq!(numbers, Vec::from_iter(1..8));
    assert!(!desk.run("decode ticks", &[]).exits(0).stderr.contains("cut short"));
}

#[test]
fn a_recorder_whose_router_dies_resumes_at_the_next() {
    let (origin, desk) = (Router::start(&[]), Desk::new());
    let edge = Router::start(&["--peer", &origin.address]);
    eventually("they are linked", || (edge.stat("links") == 1).then_some(()));
    publish(&desk, &origin, "tick", 0..1);
    let routers = format!("{},{}", edge.address, origin.address);
    let mut record =
        desk.start(&format!("record tick --out ticks --count 4 --reconnect 60 --router {routers}"));
    record.says("subscribed");
    publish(&desk, &origin, "tick", 1..3);
    eventually("they are recorded", || (recorded(&desk, "ticks").len() == 2).then_some(()));
    drop(edge);
    publish(&desk, &origin, "tick", 3..5);
    record.finish().exits(0);
    assert_eq!(recorded(&desk, "ticks"), [1, 2, 3, 4]);
}
