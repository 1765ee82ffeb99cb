//! The dissector, and what tcpdump really writes.

use std::sync::Arc;

use rustix::process::Signal;
use tamis_capture::Recorder;
use tamis_client::{Decimal, EventBuilder, Field, FieldType, Params, Schema, Value};
use tamis_kit::captures::*;
use tamis_kit::process::eventually;
use tamis_wire::frame::{PREAMBLE, TypeId, put_event};
use tamis_wire::message::history::{Mark, Since, Stamp, Until};
use tamis_wire::message::{
    Code, GapReason, Loss, OnSlow, Refusal, Reply, Request, RequestId, SubscriptionId,
};

use crate::{Desk, Router};

const SCRIPT: &str = concat!("lua_script:", env!("CARGO_MANIFEST_DIR"), "/tools/wireshark/tamis.lua");

/// Every value of a field in the capture `file`, in order.
fn dissect(desk: &Desk, field: &str) -> Vec<String> {
    let line = format!("-n -r file -T fields -E aggregator=| -e {field} -X");
    let shown = desk.start_program("tshark", &line, &[SCRIPT]).finish().exits(0);
    assert!(!shown.stderr.contains("Lua"), "{}", shown.stderr);
    shown.stdout.split(['|', '\n']).filter(|value| !value.is_empty()).map(str::to_owned).collect()
}

/// A type with a field of each kind, and an event with them all.
fn sample() -> (Arc<Schema>, EventBuilder, [&'static str; 10]) {
    let values = [
        (FieldType::Bool, Value::Bool(true), "a=true"),
        (FieldType::I32, Value::Int(-2), "b=-2"),
        (FieldType::I64, Value::Int(i64::MIN), "c=-9223372036854775808"),
        (FieldType::U32, Value::UInt(4), "d=4"),
        (FieldType::U64, Value::UInt(u64::MAX), "e=18446744073709551615"),
        (FieldType::F64, Value::Float(0.25), "f=0.25"),
        (FieldType::Decimal(4), Decimal::new(-525, 4).into(), "g=-0.0525"),
        (
            FieldType::Timestamp,
            Value::Timestamp(MORNING.cast_signed() + 7),
            "h=2023-11-14T22:13:20.000000007Z",
        ),
        (FieldType::String, Value::Str("Zürich"), "i=Zürich"),
        (FieldType::Bytes, Value::Bytes(&[0, 0xfe]), "j=00fe"),
    ];
    let fields = values.iter().map(|(kind, _, shown)| Field::optional(&shown[..1], *kind));
    let schema = Arc::new(Schema::new("sample", fields.collect()).unwrap());
    let mut builder = EventBuilder::new(schema.clone());
    for (_, value, shown) in values {
        builder.put(&shown[..1], value).unwrap();
    }
    (schema, builder, values.map(|(.., shown)| shown))
}

#[test]
#[ignore = "needs tshark"]
fn every_message_and_kind_of_field_is_dissected_across_segments() {
    let (schema, mut builder, shown) = sample();
    let (request, id, params) = (RequestId(1), SubscriptionId(2), Params::new().with("floor", 5));
    let (name, filter, refusal) =
        (|| "sample".to_owned(), || "d > :floor".to_owned(), || Refusal::new(Code::Limit, "too much"));
    let requests = [
        Request::Hello { features: 0, name: "tester".to_owned(), token: Some("hidden".to_owned()) },
        Request::Describe { request, type_name: name() },
        Request::Declare { request, schema: schema.clone() },
        Request::Advertise { request, schema: schema.clone() },
        Request::Subscribe { request, id, type_name: name(), filter: filter(), params: params.clone() },
        Request::Update { request, id, filter: None, params: params.clone() },
        Request::Unsubscribe { request, id },
        Request::SetOnSlow { request, policy: OnSlow::Conflate("i".to_owned()) },
        Request::Sync { request },
        Request::Follow { request, since: Since::Start, until: Until::Now },
        Request::Source { request, name: name() },
        Request::DurableSync { request },
    ];
    let replies = [
        Reply::Welcome {
            features: 0,
            router: "north".to_owned(),
            connection: 1,
            max_event_bytes: 9,
            max_filter_bytes: 9,
        },
        Reply::Type { id: TypeId(300), schema },
        Reply::Done { request },
        Reply::Waiting { request },
        Reply::Refused { request, refusal: refusal() },
        Reply::Active { id },
        Reply::Ended { id, refusal: refusal() },
        Reply::Changed { id, filter: filter(), params },
        Reply::Rejected { nth: 3, refusal: refusal() },
        Reply::Matched { id, prefix: String::new(), type_name: name() },
        Reply::Source { next: Some(40), repeats: 0, is_shared: true },
        Reply::Stored { request, refusal: Some(refusal()) },
        Reply::Bye { refusal: refusal() },
    ];
    let (mut asked, mut answered, mut published) = (PREAMBLE.to_vec(), PREAMBLE.to_vec(), vec![]);
    requests.iter().for_each(|it| it.put_frame(&mut asked));
    replies.iter().for_each(|it| it.put_frame(&mut answered));
    let mark = Mark::At { stamp: Stamp { number: 41, ..Stamp::default() }, source: name(), is_ordered: true };
    mark.put_frame(&mut answered);
    Mark::put_skip(3, &mut answered);
    put_event(TypeId(300), builder.finish().unwrap().as_bytes(), &mut published);
    put_event(TypeId(300), builder.put("i", "sparse").unwrap().finish().unwrap().as_bytes(), &mut published);
    put_event(TypeId(300), &[0xff], &mut published);
    Loss { reason: GapReason::Source, count: Some(12) }.put_frame(TypeId(300), &mut published);
    let parts = [
        ([5001, 45002], 0, &asked),
        ([45002, 5001], 0, &answered),
        ([5001, 45002], asked.len() as u32, &published),
    ];
    let segments = parts.into_iter().flat_map(|(ports, start, bytes)| {
        bytes
            .chunks(37)
            .zip((start..).step_by(37))
            .map(move |(bytes, at)| ethernet(&ipv4(TCP, 0, &tcp(ports, at, false, bytes))))
    });
    let desk = Desk::with("file", &PLAIN.pcap(&evenly(segments)));

    let debugged =
        requests.iter().map(|it| format!("{it:?}")).chain(replies.iter().map(|it| format!("{it:?}")));
    let debugged = debugged.chain([format!("{mark:?}")]);
    assert_eq!(dissect(&desk, "tamis.number"), ["40", "41"]);
    assert_eq!(
        dissect(&desk, "tamis.message"),
        Vec::from_iter(debugged.map(|it| it.split(' ').next().unwrap().to_owned()))
    );
    assert_eq!(dissect(&desk, "tamis.field"), [&shown[..], &["i=sparse"]].concat());
    assert_eq!(dissect(&desk, "tamis.filter"), [filter(), filter()]);
    assert_eq!(dissect(&desk, "tamis.count"), ["12"]);
    assert_eq!(dissect(&desk, "tamis.malformed").len(), 1);
}

#[test]
#[ignore = "needs tshark"]
fn a_recording_is_dissected_around_an_event_larger_than_a_packet() {
    let ((schema, mut builder, shown), mut file) = (sample(), vec![]);
    let mut recorder = Recorder::new(&mut file).unwrap();
    recorder.describe(&schema);
    recorder.event(builder.finish().unwrap());
    recorder.event(builder.put("j", &vec![7; 1 << 20][..]).unwrap().finish().unwrap());
    recorder.event(builder.put("d", 9).unwrap().finish().unwrap());
    recorder.write(std::time::Duration::from_nanos(MORNING)).unwrap();
    assert_eq!(dissect(&Desk::with("file", &file), "tamis.field"), [&shown[..], &["d=9"]].concat());
}

#[test]
#[ignore = "needs tcpdump and tshark, and the right to capture on the loopback device"]
fn tcpdump_on_a_routers_port_gives_each_event_once() {
    let (router, desk) = (Router::start(&[]), Desk::with("day", &itch_file((1..=3000).map(add_order))));
    let port = router.address.rsplit(':').next().unwrap();
    let flags = format!("-n -i lo -B 32768 -U -Z root -w file tcp port {port}");
    let mut tcpdump = desk.start_program("tcpdump", &flags, &[]);
    tcpdump.says("listening");
    desk.run("replay day --speed max --router", &[&router.address]).exits(0);
    // tcpdump writes in order, so once it has a later client's name it has all of the replay.
    router.client_with(|options| options.name = "the end".to_owned());
    eventually("tcpdump has caught up", || {
        desk.read("file").windows(7).any(|it| it == b"the end").then_some(())
    });
    let expected = desk.run("decode day", &[]).stdout;
    tcpdump.signal(Signal::INT);
    tcpdump.finish();
    assert!(desk.run("decode file", &[]).exits(0).says("delivery").stdout == expected);
    assert_eq!(dissect(&desk, "tamis.field").iter().filter(|it| *it == "order_ref=3000").count(), 2);
    assert_eq!(desk.run("replay file --speed max --json", &[]).exits(0).json()["delivered"], 3000);
}
