//! Filters built to be costly, on a router whose summary must carry them to a publisher's.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_client::{Client, EventBuilder, Field, FieldType, Message, Params, Schema};
use tamis_kit::network::{await_links, link_total};
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_wire::filter::Filter;

use crate::rig::{Rig, sizes};

/// How long a busy machine takes is not what is tested.
const PATIENT: [&str; 4] = ["--set", "link.timeout_ms=60000", "--set", "timeout.ack_ms=60000"];

/// Each is `n` of something, and is true of the event whose numbers are 0 and whose string is `a0x`.
type Shape = fn(usize) -> String;

const SHAPES: &[(&str, Shape)] = &[
    ("a long IN", |n| format!("a IN ({})", join(n, ",", |n| (2 * n).to_string()))),
    ("AND of <>", |n| join(n, " AND ", |n| format!("a<>{}", 2 * n + 1))),
    ("OR of pairs", |n| join(n, " OR ", |n| format!("a={n} AND b={n}"))),
    ("OR of a staircase", |n| join(n, " OR ", |n| format!("a>={n} AND b<={n}"))),
    ("OR of substrings", |n| join(n, " OR ", |n| format!("s LIKE '%a{n}%'"))),
    ("AND of ORs", |n| join(n, " AND ", |n| format!("(a<={n} OR b>{n} OR c>{n})"))),
    ("a product of ORs", |n| format!("({}) AND ({})", ranges("a", n), ranges("b", 16))),
    ("OR of sums", |n| join(n, " OR ", |n| format!("-{n} IN(a+b)"))),
];

fn join(count: usize, between: &str, term: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(term)).join(between)
}

fn ranges(field: &str, count: usize) -> String {
    join(count, " OR ", |n| format!("{field} BETWEEN {} AND {}", 9 * n, 9 * n + 3))
}

/// About the longest filter of this shape within so many bytes.
fn longest(shape: Shape, bytes: usize) -> String {
    let mut count = 1_000;
    for _ in 0..3 {
        count = count * bytes / shape(count).len();
    }
    (0..).map(|less| shape(count - less * count / 100)).find(|filter| filter.len() <= bytes).unwrap()
}

fn schema() -> Schema {
    let numbers = ["a", "b", "c"].map(|name| Field::required(name, FieldType::I64));
    Schema::new("costly", [&numbers[..], &[Field::required("s", FieldType::String)]].concat()).unwrap()
}

fn publish(client: &mut Client, events: impl IntoIterator<Item = [i64; 3]>) {
    let (publication, mut builder) = (client.advertise(schema()).unwrap(), EventBuilder::new(schema()));
    for [a, b, c] in events {
        builder.put("a", a).unwrap().put("b", b).unwrap().put("c", c).unwrap().put("s", "a0x").unwrap();
        client.publish(&publication, builder.finish().unwrap()).unwrap();
    }
    client.sync().unwrap();
}

/// The CPU time of these threads of the router while `work` runs.
fn cost(router: &Router, threads: &str, work: impl FnOnce()) -> Duration {
    let before = router.cpu_time(threads);
    work();
    router.cpu_time(threads) - before
}

#[test]
fn each_is_served_within_the_caps() {
    const EVENTS: u32 = 32;
    let mut random = StdRng::seed_from_u64(1);
    for (name, shape) in SHAPES {
        for bytes in sizes(2 << 20) {
            let source = Router::start(&[&PATIENT[..], &["--set", "log.level=error"]].concat());
            let mut rig = Rig::start(&[&PATIENT[..], &["--peer", &source.address]].concat());
            await_links(&rig.router, 1, 0);
            let (mut publisher, mut subscriber) = (source.client(), rig.router.client());
            publish(&mut publisher, []);

            let (filter, router) = (longest(*shape, bytes), &rig.router);
            let subscribing = cost(router, "control", || {
                _ = subscriber.subscribe("costly", &filter, Params::new()).unwrap()
            });
            publish(&mut publisher, [[0; 3]]);
            assert!(matches!(subscriber.recv_timeout(PATIENCE), Ok(Some(Message::Event(_)))), "{name}");
            let events = (0..EVENTS).map(|_| [(); 3].map(|()| random.random_range(1..1_000_000)));
            let matching = cost(router, "core", || {
                publish(&mut router.client(), events);
                subscriber.sync().unwrap();
            }) / EVENTS;
            drop(subscriber);
            let is_gone = || (router.stat("subscriptions") == 1).then_some(());
            let removing = cost(router, "control", || eventually("the filter is gone", is_gone));
            let mib = router.memory_mib("VmHWM");
            println!(
                "{name}, {bytes} bytes: subscribe {subscribing:.1?}, remove {removing:.1?}, event {matching:.1?}, {mib} MiB"
            );
            rig.cap_mib = 512;
            rig.assert_unharmed();
        }
    }
}

/// Without fair shares the bystander's events would wait for every test of the flood's, which takes minutes.
#[test]
fn a_bystander_and_a_link_carry_on_while_a_costly_subscriber_is_minutes_behind() {
    let source = Router::start(&["--set", "link.timeout_ms=2000"]);
    let mut rig = Rig::start(&["--peer", &source.address]);
    await_links(&rig.router, 1, 0);
    let (mut publisher, mut costly) = (source.client(), rig.router.client());
    publish(&mut publisher, []);
    for k in 1..=30_000 {
        costly
            .begin_subscribe("costly", &format!("(a * {k} + b) % {} = b", 1_000 + k), Params::new())
            .unwrap();
    }
    costly.settle().unwrap();
    publish(&mut publisher, (0..50_000).map(|n| [n, -1, 0]));
    eventually("the flood has come", || (rig.router.stat("events_in") == 50_000).then_some(()));
    rig.assert_unharmed();
    costly.subscribe("costly", "a < 0", Params::new()).unwrap();

    let listed = rig.router.get("/v1/connections?costly=true")["items"][0].clone();
    assert!(
        listed["untested_bytes"].as_u64() > Some(1 << 20) && listed["subscriptions"] == 30_001,
        "{listed}"
    );
    assert_eq!([source.stat("connections_opened"), rig.router.stat("events_dropped")], [2, 0]);
}

/// Matching the pattern would take the core seconds, in one go.
#[test]
fn an_event_that_is_too_costly_to_test_is_announced_in_its_place() {
    let mut rig = Rig::start(&[]);
    let (mut publisher, mut costly) = (rig.router.client(), rig.router.client());
    let (publication, mut builder) = (publisher.advertise(schema()).unwrap(), EventBuilder::new(schema()));
    costly.subscribe("costly", "s REGEXP '[a-x]{500}[yz]'", Params::new()).unwrap();
    for (a, length) in [(0, 500), (1, 1_000_000), (2, 600)] {
        builder.put("a", a).unwrap().put("b", 0).unwrap().put("c", 0).unwrap();
        builder.put("s", &*("a".repeat(length) + "z")).unwrap();
        publisher.publish(&publication, builder.finish().unwrap()).unwrap();
    }
    publisher.sync().unwrap();
    let got = [(); 3].map(|()| match costly.recv_timeout(PATIENCE).unwrap().unwrap() {
        Message::Event(delivery) => format!("{:?}", delivery.event().field("a").unwrap()),
        Message::Gap(gap) => format!("{:?}", gap.count),
        other => panic!("{other:?}"),
    });
    assert_eq!(got, ["Int(0)", "None", "Int(2)"]);
    assert_eq!(rig.router.stat("events_dropped"), 1);
    rig.assert_unharmed();
}

#[test]
fn a_long_product_is_not_multiplied_out_in_full() {
    let text = format!("({}) AND ({})", ranges("a", 10_000), ranges("b", 16));
    let form = Filter::compile(&schema(), &text, &Params::new()).unwrap().normalize();
    assert!((1..=10_000).contains(&form.terms.len()), "{} boxes", form.terms.len());
}

#[test]
fn a_huge_or_is_summarized_in_fewer_boxes_that_lose_none_of_its_events() {
    const TERMS: i64 = 5_000;
    let source = Router::start(&PATIENT);
    let sink = Router::start(
        &[&PATIENT[..], &["--peer", &source.address, "--set", "summary.budget=100000"]].concat(),
    );
    await_links(&sink, 1, 0);
    let (mut publisher, mut subscriber) = (source.client(), sink.client());
    publish(&mut publisher, []);
    let filter = join(TERMS as usize, " OR ", |n| format!("a={n} AND b={}", n * n % 1_000));
    subscriber.subscribe("costly", &filter, Params::new()).unwrap();
    assert!(link_total(&sink, "summary_boxes_out") <= 4_096);
    publish(&mut publisher, (0..TERMS).map(|n| [n, n * n % 1_000, 0]));
    for _ in 0..TERMS {
        assert!(matches!(subscriber.recv_timeout(PATIENCE), Ok(Some(Message::Event(_)))));
    }
}
