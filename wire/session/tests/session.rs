//! A session against a router whose every frame the test writes.

use std::sync::Arc;

use tamis_session::{Error, Notice, Question, Ready, Session, Terms};
use tamis_wire::filter::Params;
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{Code, GapReason, Refusal, Reply, RequestId, SubscriptionId};
use tamis_wire::{EventBuilder, Field, FieldType, Schema, Value};

const TICK: TypeId = TypeId(3);

fn schema() -> Arc<Schema> {
    Arc::new(Schema::new("tick", vec![Field::required("n", FieldType::U32)]).unwrap())
}

fn reply(reply: Reply) -> Vec<u8> {
    let mut frame = vec![];
    reply.put_frame(&mut frame);
    frame
}

fn welcome(features: u64) -> Vec<u8> {
    let router = "router".to_owned();
    let welcome =
        Reply::Welcome { features, router, connection: 1, max_event_bytes: 100, max_filter_bytes: 50 };
    [PREAMBLE.to_vec(), reply(welcome)].concat()
}

fn described() -> Vec<u8> {
    reply(Reply::Type { id: TICK, schema: schema() })
}

fn done(request: u32) -> Vec<u8> {
    reply(Reply::Done { request: RequestId(request) })
}

fn tick(n: u32) -> Vec<u8> {
    let (mut builder, mut frame) = (EventBuilder::new(schema()), vec![]);
    builder.put("n", n).unwrap();
    put_event(TICK, builder.finish().unwrap().as_bytes(), &mut frame);
    frame
}

fn feed(session: &mut Session, bytes: &[u8]) -> Result<(), Error> {
    session.input_buffer(2 * bytes.len())[..bytes.len()].copy_from_slice(bytes);
    session.handle_input(bytes.len())
}

fn greeted(offered: u64, answered: u64) -> Session {
    let mut session = Session::new(offered, "test".to_owned(), None);
    session.handle_output_sent();
    feed(&mut session, &welcome(answered)).unwrap();
    session.poll_answers().unwrap();
    session
}

#[derive(Debug, PartialEq)]
enum Received {
    Tick(u32, Vec<SubscriptionId>),
    Gap(GapReason),
    Other(Notice),
}

fn received(session: &mut Session) -> Vec<Received> {
    let mut all = vec![];
    while let Some(ready) = session.poll_message().unwrap() {
        all.push(match ready {
            Ready::Event(place) => {
                let mut delivery = session.delivery(place).unwrap();
                let Some(Value::UInt(n)) = delivery.event().field("n") else { panic!("not a tick") };
                let n = u32::try_from(n).unwrap();
                Received::Tick(n, delivery.matched().to_vec())
            }
            Ready::Notice(notice) => match *notice {
                Notice::Gap(gap) => Received::Gap(gap.reason),
                other => Received::Other(other),
            },
        });
    }
    all
}

#[test]
fn it_keeps_the_features_that_both_sides_named_on_the_present_connection() {
    let mut session = greeted(0b011, 0b110);
    assert_eq!(session.terms(), Some(Terms { features: 0b010, max_event_bytes: 100, max_filter_bytes: 50 }));
    session.handle_reconnection(greeted(0b011, 0b001), false);
    assert_eq!(session.terms().unwrap().features, 0b001);
}

#[test]
fn input_may_be_cut_anywhere() {
    let input = [welcome(0), described(), done(0), tick(1), tick(2)].concat();
    for piece_bytes in 1..=input.len() {
        let mut session = Session::new(0, "test".to_owned(), None);
        let id = session.subscribe_unchecked("tick", "n > 0", Params::new());
        let mut all = vec![];
        for piece in input.chunks(piece_bytes) {
            feed(&mut session, piece).unwrap();
            all.extend(received(&mut session));
        }
        assert_eq!(all, [1, 2].map(|n| Received::Tick(n, vec![id])), "in pieces of {piece_bytes}");
    }
}

#[test]
fn nothing_is_read_from_a_stream_with_the_wrong_preamble() {
    let mut session = Session::new(0, "test".to_owned(), None);
    let outcome = feed(&mut session, &welcome(0)[PREAMBLE.len()..]);
    assert!(matches!(outcome, Err(Error::Protocol(_))));
    assert_eq!(received(&mut session), []);
    assert!(!session.is_welcome());
}

#[test]
fn once_an_update_is_answered_no_event_that_fails_it_is_seen() {
    let mut session = greeted(0, 0);
    let id = session.subscribe("tick", "n > :least", Params::new().with("least", 0)).unwrap();
    session.update(id, None, Params::new().with("least", 5)).unwrap();
    feed(&mut session, &[described(), done(0), tick(1), tick(6), done(1), tick(7)].concat()).unwrap();
    session.poll_answers().unwrap();
    assert!(session.is_settled());
    assert_eq!(received(&mut session), [6, 7].map(|n| Received::Tick(n, vec![id])));
}

#[test]
fn dropping_messages_stops_at_the_last_answer() {
    let mut session = greeted(0, 0);
    let id = session.subscribe("tick", "", Params::new()).unwrap();
    feed(&mut session, &[described(), tick(1)].concat()).unwrap();
    assert!(!session.poll_answers_dropping_messages().unwrap());
    let waiting = reply(Reply::Waiting { request: RequestId(0) });
    feed(&mut session, &[waiting, reply(Reply::Active { id }), tick(2)].concat()).unwrap();
    assert!(session.poll_answers_dropping_messages().unwrap());
    assert!(session.is_waiting(id));
    assert_eq!(received(&mut session), [Received::Other(Notice::Active(id)), Received::Tick(2, vec![id])]);
}

#[test]
fn a_reconnection_is_announced_once_every_subscription_is_back() {
    let mut session = greeted(0, 0);
    let ids = ["n > 0", "n > 2"].map(|filter| session.subscribe("tick", filter, Params::new()).unwrap());
    feed(&mut session, &[described(), done(0), done(1), tick(1)].concat()).unwrap();
    session.handle_reconnection(greeted(0, 0), false);
    feed(&mut session, &[described(), done(0), tick(2)].concat()).unwrap();
    assert_eq!(received(&mut session), []);
    feed(&mut session, &[done(1), tick(3)].concat()).unwrap();
    assert_eq!(
        received(&mut session),
        [Received::Gap(GapReason::Reconnect), Received::Tick(3, ids.to_vec())]
    );
}

#[test]
fn an_unconfirmed_publication_works_before_the_answer_and_ends_with_its_connection() {
    let (mut session, schema) = (greeted(0, 0), schema());
    session.ask(Question::Advertise(schema.clone()));
    session.handle_output_sent();
    assert!(session.unconfirmed_publication(schema.clone()).is_none());
    feed(&mut session, &described()).unwrap();
    session.poll_answers().unwrap();
    assert!(matches!(session.publication(schema.clone()), Err(Error::Misuse(_))));

    let publication = session.unconfirmed_publication(schema.clone()).unwrap();
    let mut builder = EventBuilder::new(schema);
    let event = builder.put("n", 1u32).unwrap().finish().unwrap();
    session.publish(&publication, event).unwrap();
    let header = Frame::split_off(&mut session.poll_output()).unwrap().header;
    assert_eq!((header.kind(), header.type_id()), (Kind::EVENT, TICK));

    session.handle_reconnection(greeted(0, 0), false);
    assert!(matches!(session.publish(&publication, event), Err(Error::Misuse(_))));
    assert!(matches!(session.poll_unconfirmed(), Err(Error::Unconfirmed { events: 1 })));
}

#[test]
fn the_routers_last_word_follows_the_events_before_it() {
    let mut session = greeted(0, 0);
    let id = session.subscribe("tick", "", Params::new()).unwrap();
    let bye = reply(Reply::Bye { refusal: Refusal::new(Code::Shutdown, "stopping") });
    feed(&mut session, &[described(), done(0), tick(1), bye].concat()).unwrap();
    assert!(session.check_open().is_ok());
    assert_eq!(received(&mut session), [Received::Tick(1, vec![id])]);
    assert!(matches!(session.check_open(), Err(Error::Closed(refusal)) if refusal.code == Code::Shutdown));
}
