//! Structs as events.

use std::time::{Duration, SystemTime};

use tamis_client::{
    Client, Decimal, Error, EventBuilder, EventType, Field, FieldType, Message, Params, Schema,
};

use crate::relay::Relay;
use crate::{PATIENCE, Tick, bare_router, connect, router};

#[derive(Debug, PartialEq, EventType)]
struct EveryKind<'a> {
    flag: bool,
    small: i8,
    port: u16,
    long: i64,
    huge: u64,
    ratio: f64,
    #[tamis(scale = 2)]
    price: Decimal,
    at: SystemTime,
    r#type: String,
    #[tamis(name = "borrowed text")]
    text: &'a str,
    blob: Vec<u8>,
    slice: Option<&'a [u8]>,
    absent: Option<i32>,
}

#[derive(Debug, PartialEq, EventType)]
#[tamis(name = "tick")]
struct GrownTick {
    note: Option<String>,
    n: u32,
}

#[track_caller]
fn next<'a, T: EventType<'a>>(client: &'a mut Client) -> Result<T, Error> {
    match client.recv_timeout(PATIENCE).unwrap() {
        Some(Message::Event(delivery)) => delivery.decode(),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_misfit<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    assert!(matches!(&result, Err(Error::Misfit(message)) if message.contains(cause)), "{result:?}");
}

#[test]
fn every_kind_of_member_comes_back_as_it_went() {
    let router = bare_router();
    let mut client = connect(&router);
    client.declare(EveryKind::schema().unwrap()).unwrap();
    client.subscribe("every_kind", "type = 'é' AND price < 0 AND absent IS NULL", Params::new()).unwrap();
    let mut sent = EveryKind {
        flag: true,
        small: i8::MIN,
        port: u16::MAX,
        long: i64::MIN,
        huge: u64::MAX,
        ratio: 0.1,
        price: Decimal::new(-150, 2),
        at: SystemTime::UNIX_EPOCH - Duration::from_nanos(1),
        r#type: "é".to_owned(),
        text: "",
        blob: vec![0, 255],
        slice: Some(&[1]),
        absent: None,
    };
    client.send(&sent).unwrap();
    assert_eq!(next::<EveryKind>(&mut client).unwrap(), sent);

    sent.price = Decimal::new(1, 3);
    assert_misfit(client.send(&sent), "cannot hold 0.001");
    (sent.price, sent.at) = (Decimal::new(1, 0), SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 40));
    assert_misfit(client.send(&sent), "out of range");
}

#[test]
fn only_the_first_of_a_struct_waits_for_the_router() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = Client::connect(&relay.address).unwrap();
    client.send(&Tick { n: 0 }).unwrap();
    relay.swallow();
    (1..100).try_for_each(|n| client.send(&Tick { n })).unwrap();
}

#[test]
fn old_and_new_structs_run_side_by_side() {
    let router = router();
    let (mut publisher, mut old, mut new) = (connect(&router), connect(&router), connect(&router));
    old.subscribe_to::<Tick>("", Params::new()).unwrap();
    new.subscribe_to::<GrownTick>("", Params::new()).unwrap();
    let grown = GrownTick { note: Some("new".to_owned()), n: 2 };
    publisher.send(&Tick { n: 1 }).unwrap();
    publisher.send(&grown).unwrap();
    publisher.send(&Tick { n: 3 }).unwrap();
    publisher.sync().unwrap();
    assert_eq!([(); 3].map(|()| next::<Tick>(&mut old).unwrap().n), [1, 2, 3]);
    let plain = |n| GrownTick { note: None, n };
    assert_eq!([(); 3].map(|()| next::<GrownTick>(&mut new).unwrap()), [plain(1), grown, plain(3)]);
}

#[test]
fn a_struct_fits_a_type_that_was_inferred_from_a_file() {
    let router = bare_router();
    let mut client = connect(&router);
    let fields = vec![Field::optional("venue", FieldType::String), Field::optional("N", FieldType::I64)];
    let publication = client.advertise(Schema::new("tick", fields).unwrap()).unwrap();
    client.subscribe_to::<Tick>("", Params::new()).unwrap();
    client.send(&Tick { n: 7 }).unwrap();
    assert_eq!(next::<Tick>(&mut client).unwrap().n, 7);

    let mut builder = EventBuilder::new(publication.schema().clone());
    client.publish(&publication, builder.put("N", -1).unwrap().finish().unwrap()).unwrap();
    client.publish(&publication, builder.finish().unwrap()).unwrap();
    assert_misfit(next::<Tick>(&mut client), "Int(-1)");
    assert_misfit(next::<Tick>(&mut client), "make it an Option");
}

#[test]
fn a_struct_that_does_not_fit_is_told_why() {
    let cases = [
        (vec![Field::required("n", FieldType::String)], "the type has `n` (string)"),
        (vec![Field::optional("m", FieldType::U32)], "the type lacks `n`"),
        (
            vec![Field::required("n", FieldType::U32), Field::required("m", FieldType::U32)],
            "required field `m`",
        ),
    ];
    for (fields, cause) in cases {
        let router = bare_router();
        let mut client = connect(&router);
        client.declare(Schema::new("tick", fields).unwrap()).unwrap();
        assert_misfit(client.send(&Tick { n: 1 }), cause);
    }
    let mut builder = EventBuilder::new(Tick::schema().unwrap());
    assert_misfit(EveryKind::from_event(builder.put("n", 1).unwrap().finish().unwrap()), "cannot be read as");
}

#[test]
fn a_publication_is_refused_on_another_client() {
    let router = router();
    let (mut one, mut other) = (connect(&router), connect(&router));
    let publication = one.advertise(Tick::schema().unwrap()).unwrap();
    other.advertise(EveryKind::schema().unwrap()).unwrap();
    let mut builder = EventBuilder::new(publication.schema().clone());
    let event = builder.put("n", 1).unwrap().finish().unwrap();
    assert!(matches!(other.publish(&publication, event), Err(Error::Misuse(_))));
}
