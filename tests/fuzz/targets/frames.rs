//! Frames from clients into a router, and frames from a router into the client library.

#![no_main]

use std::time::Duration;

use tamis_client::Message;
use tamis_client::polled::{Question, Session, read_message};
use tamis_fuzz::sample::{self, EVENTS, SCHEMA};
use tamis_fuzz::script::{self, advertise, hello, requests, steps, subscribe};
use tamis_fuzz::{joined, pieces};
use tamis_wire::filter::{Param, Params};
use tamis_wire::frame::{PREAMBLE, TypeId, put_event};
use tamis_wire::message::history::{Cursor, Mark, Since, Stamp, Until};
use tamis_wire::message::lane::LaneWish;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{FEATURES, GapReason, Loss, OnSlow, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::testing::Generator;

tamis_fuzz::target!(check, seeds);

const TO_ROUTER: u8 = 0;
const TO_CLIENT: u8 = 1;
const TO_VIEWER: u8 = 2;

fn check(input: &[u8]) {
    match input.split_first() {
        Some((&TO_ROUTER, steps)) => script::play(steps),
        Some((&TO_CLIENT, steps)) => drop(receive(session(), &PREAMBLE, steps)),
        Some((&TO_VIEWER, steps)) => drop(receive(viewer(), &[], steps)),
        _ => {}
    }
}

/// A session with one request of each kind unanswered.
fn session() -> Session {
    let mut session = Session::new(FEATURES, "c".into(), None);
    session.ask(Question::Follow(Since::Now, Until::Never));
    session.ask(Question::Advertise(SCHEMA.clone()));
    session.ask(Question::Describe("sample".into()));
    let [kept, dropped] = ["", ""].map(|filter| session.subscribe("sample", filter, Params::new()).unwrap());
    session.update(kept, None, Params::new()).unwrap();
    session.unsubscribe(dropped);
    session.sync();
    session
}

/// A session that has been welcomed, and has asked for a view.
fn viewer() -> Session {
    let (mut session, mut welcome) = (Session::new(FEATURES, "c".into(), None), PREAMBLE.to_vec());
    let (router, max_event_bytes, max_filter_bytes) = ("r".into(), 1_024, 1_024);
    Reply::Welcome { features: FEATURES, router, connection: 1, max_event_bytes, max_filter_bytes }
        .put_frame(&mut welcome);
    feed(&mut session, &welcome).and_then(|()| Ok(session.poll_answers()?)).unwrap();
    session.make_viewer(Viewing { is_current: true, every: Duration::ZERO }, true).unwrap();
    session.subscribe("sample", "", Params::new()).unwrap();
    session
}

fn feed(session: &mut Session, bytes: &[u8]) -> Result<(), tamis_client::Error> {
    session.input_buffer(2 * bytes.len())[..bytes.len()].copy_from_slice(bytes);
    Ok(session.handle_input(bytes.len())?)
}

fn receive(mut session: Session, preamble: &[u8], input: &[u8]) -> Result<(), tamis_client::Error> {
    let sent = pieces(input).filter_map(|(first, rest)| Some((first, script::bytes_of(first, rest)?)));
    for (first, bytes) in [(0, preamble.to_vec())].into_iter().chain(sent) {
        feed(&mut session, &bytes)?;
        if first & 1 == 0 {
            session.poll_answers()?;
        }
        while first & 2 == 0
            && let Some(ready) = session.poll_message()?
        {
            if let Message::Event(mut delivery) = read_message(&mut session, ready)? {
                assert!(delivery.matched().is_sorted());
                std::hint::black_box(format!("{delivery:?}"));
            }
        }
    }
    Ok(())
}

fn events(count: usize) -> Vec<u8> {
    let mut stream = vec![];
    EVENTS[..count].iter().for_each(|event| put_event(TypeId(0), event, &mut stream));
    Loss { reason: GapReason::Source, count: Some(2) }.put_frame(TypeId(0), &mut stream);
    stream
}

/// A source with a hole in its numbers, and a subscriber that reads its past.
fn history(since: Since) -> Vec<u8> {
    let request = RequestId(1);
    let hello = || script::hello_with(FEATURES);
    let mut source = requests([hello(), Request::Source { request, name: "a@b".into() }, advertise(&SCHEMA)]);
    for mark in [Mark::Number(1), Mark::EmptyUntil(5), Mark::Number(9)] {
        mark.put_frame(&mut source);
        source.extend(events(2));
    }
    Request::DurableSync { request }.put_frame(&mut source);
    let subscriber = requests([
        hello(),
        Request::Follow { request, since, until: Until::Never },
        Request::SetOnSlow { request, policy: OnSlow::CatchUp },
        Request::SubscribeAll {
            request,
            prefix: "sam".into(),
            filter: "i >= 0".into(),
            params: Params::new(),
        },
        Request::Read { request },
    ]);
    [vec![TO_ROUTER], joined([steps(1, &source), steps(0, &subscriber), vec![script::wait(3)]].concat())]
        .concat()
}

/// A view that moves, and a publisher of its type.
fn view(every: Duration) -> Vec<u8> {
    let (request, id) = (RequestId(1), SubscriptionId(1));
    let viewer = requests(script::viewer(every).into_iter().chain([subscribe(1, "sample", "i >= 0")]));
    let moving =
        requests([Request::Update { request, id, filter: Some("f < 2".into()), params: Params::new() }]);
    let steps =
        [steps(0, &viewer), steps(1, &script::keyed_publisher()), steps(0, &moving), vec![script::wait(6)]];
    [vec![TO_ROUTER], joined(steps.concat())].concat()
}

/// What a router says to the [`viewer`].
fn values() -> Vec<u8> {
    let mut router = script::router(script::SEED);
    let (port, publisher) = (router.accept(), script::connect(&mut router, 1));
    router.write(port, viewer().poll_output());
    router.write(publisher, &script::keyed_publisher());
    // It has had its welcome.
    [vec![TO_VIEWER], joined(steps(0, &router.read(port)).split_off(1))].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let (request, id) = (RequestId(1), SubscriptionId(1));
    let params = Params::new().with("p", 1.5).with_list("l", [Param::Int(1), Param::Untyped("2".into())]);
    let policies = [OnSlow::Drop, OnSlow::Conflate("s".into()), OnSlow::Disconnect, OnSlow::Block];
    let to_router = policies.into_iter().zip(0..).map(|(policy, seed)| {
        let before = [
            hello(),
            Request::OpenLane { request, wish: LaneWish::Udp { datagram_bytes: 1400, window: 8 } },
            Request::SetOnSlow { request, policy },
            subscribe(1, "sample", &sample::filter(seed)),
            subscribe(2, "sample", "i >= 0"),
        ];
        let after = [
            Request::Update { request, id, filter: Some("f > :p OR i IN :l".into()), params: params.clone() },
            Request::Declare { request, schema: Generator::new(seed).grown(&SCHEMA) },
            Request::Describe { request, type_name: "sample".into() },
            Request::Unsubscribe { request, id },
            Request::Sync { request },
        ];
        let publisher = steps(1, &[requests([hello(), advertise(&SCHEMA)]), events(2)].concat());
        let last = vec![script::wait(3), script::reconnect(1)];
        let steps = [steps(0, &requests(before)), publisher, steps(0, &requests(after)), last];
        [vec![TO_ROUTER], joined(steps.concat())].concat()
    });
    let mut router = script::router(script::SEED);
    let port = router.accept();
    router.write(port, session().poll_output());
    let mut replies = [router.read(port), events(3)].concat();
    let filter = "i > :p OR s LIKE 'a%'".into();
    Reply::Changed { id, filter, params: params.clone() }.put_frame(&mut replies);
    replies.extend(events(1));
    Reply::Type { id: TypeId(0), schema: Generator::new(1).grown(&SCHEMA) }.put_frame(&mut replies);
    Mark::At { stamp: Stamp::default(), source: "a@b".into(), is_ordered: true }.put_frame(&mut replies);
    Mark::put_skip(2, &mut replies);
    let to_router = to_router.chain([Since::Start, Since::Cursor(Cursor::default())].map(history));
    let to_router = to_router.chain([0, 100].map(Duration::from_millis).map(view)).chain([values()]);
    to_router.chain([[vec![TO_CLIENT], joined(steps(0, &[replies, events(2)].concat()))].concat()]).collect()
}
