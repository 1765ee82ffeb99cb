use rustix::process::Signal;
use tamis_client::{EventBuilder, Field, FieldType, Schema};
use tamis_kit::captures::*;

use crate::{Desk, Router};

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
