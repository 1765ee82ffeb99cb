//! An input as traffic on four connections to one router.
//!
//! A step's first byte holds the connection in its low two bits, and the action above them.

use std::sync::Arc;
use std::time::Duration;

use tamis_controlplane::tuning::Tuning;
use tamis_kit::machine::{Machine, Port};
use tamis_wire::filter::Params;
use tamis_wire::frame::{Frame, Header, Kind, PREAMBLE, TypeId, put_event, put_frame};
use tamis_wire::message::history::Mark;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{FEATURES, Loss, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::{EventBuilder, Schema};

use crate::pieces;
use crate::sample::{EVENTS, KEYED};

/// The seed of the router under test.
pub const SEED: u8 = 1;
/// The connection that the router dials. It accepts the others.
pub const DIALLED: u8 = 3;

/// Sends a frame, given without its length, and lets the router finish with it.
const FRAME: u8 = 0;
/// Sends one that shares a commit with the next step.
const HURRIED_FRAME: u8 = 1;
/// Sends bytes as they are.
const BYTES: u8 = 2;
/// Lets 50 ms pass for each unit of the next byte.
const WAIT: u8 = 3;
/// Hangs up, and connects again.
const RECONNECT: u8 = 4;
/// Stops reading, or starts again.
const STALL: u8 = 5;

/// One step for each frame of a stream.
pub fn steps(connection: u8, stream: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut rest = stream.strip_prefix(&PREAMBLE).unwrap_or(stream);
    let frames = std::iter::from_fn(|| Frame::split_off(&mut rest));
    let step = |frame: Frame<'_>| [&frame.header.to_bytes()[4..], frame.body].concat();
    frames.map(|frame| (FRAME << 2 | connection, step(frame))).collect()
}

/// A step that lets this many ticks of the control plane pass.
pub fn wait(ticks: u8) -> (u8, Vec<u8>) {
    (WAIT << 2, vec![ticks])
}

/// A step that replaces a connection.
pub fn reconnect(connection: u8) -> (u8, Vec<u8>) {
    (RECONNECT << 2 | connection, vec![])
}

/// The bytes that a step sends, if it sends any.
pub fn bytes_of(first: u8, rest: &[u8]) -> Option<Vec<u8>> {
    match (first >> 2 & 7, rest.len().checked_sub(4)) {
        (FRAME | HURRIED_FRAME, Some(length)) => Some([&(length as u32).to_le_bytes(), rest].concat()),
        (BYTES, _) => Some(rest.to_vec()),
        _ => None,
    }
}

/// The frames of some requests.
pub fn requests(requests: impl IntoIterator<Item = Request>) -> Vec<u8> {
    let mut stream = vec![];
    requests.into_iter().for_each(|request| request.put_frame(&mut stream));
    stream
}

/// A client's first request.
pub fn hello() -> Request {
    hello_with(0)
}

/// The same with these features.
pub fn hello_with(features: u64) -> Request {
    Request::Hello { features, name: "c".into(), token: None }
}

/// The first requests of a client whose subscriptions are views.
pub fn viewer(every: Duration) -> [Request; 2] {
    let viewing = Viewing { is_current: true, every };
    [hello_with(FEATURES), Request::View { request: RequestId(0), viewing }]
}

/// A publisher of the keyed type, which sends some events and deletes the first one's key.
pub fn keyed_publisher() -> Vec<u8> {
    let mut stream = requests([hello_with(FEATURES), advertise(&KEYED)]);
    EVENTS[..4].iter().for_each(|event| put_event(TypeId(0), event, &mut stream));
    put_frame(Kind::LEFT, TypeId(0), &EVENTS[0], &mut stream);
    stream
}

/// A request to subscribe.
pub fn subscribe(id: u64, type_name: &str, filter: &str) -> Request {
    let (type_name, filter, params) = (type_name.into(), filter.into(), Params::new());
    Request::Subscribe { request: RequestId(0), id: SubscriptionId(id), type_name, filter, params }
}

/// A request to publish.
pub fn advertise(schema: &Arc<Schema>) -> Request {
    Request::Advertise { request: RequestId(0), schema: schema.clone() }
}

/// Its limits are low enough for a short input to reach.
pub fn router(seed: u8) -> Machine {
    let tuning = Tuning { subscriptions: 48, summary_budget: 4, event_bytes: 1024, ..Tuning::default() };
    Machine::new(seed, tuning)
}

/// Opens a connection, and sends its preamble.
pub fn connect(router: &mut Machine, connection: u8) -> Port {
    let port = if connection == DIALLED { router.dial("peer:1") } else { router.accept() };
    router.write(port, &PREAMBLE);
    port
}

/// Plays the steps. Whatever they are, the router must say only what its own decoder reads, and
/// once they have hung up it must have forgotten them, and serve the next client.
pub fn play(input: &[u8]) {
    let mut router = router(SEED);
    let (mut ports, mut all) = ([None; 4], vec![]);
    for (first, rest) in pieces(input) {
        let port = *ports[usize::from(first & 3)].get_or_insert_with(|| {
            all.push(connect(&mut router, first & 3));
            all[all.len() - 1]
        });
        router.write(port, &bytes_of(first, rest).unwrap_or_default());
        match (first >> 2 & 7, rest) {
            (HURRIED_FRAME, _) => continue,
            (WAIT, &[ticks, ..]) => router.wait(Duration::from_millis(50) * ticks.into()),
            (RECONNECT, _) => {
                router.hang_up(port);
                ports[usize::from(first & 3)] = None;
            }
            (STALL, _) => router.toggle_stall(port),
            _ => {}
        }
        router.settle();
    }
    std::hint::black_box((router.control.view().links(), router.control.view().map()));
    all.iter().for_each(|&port| router.hang_up(port));
    _ = router.control.operate(|it| it.remove_peer("peer:1"));
    (0..2).for_each(|_| router.wait(Duration::from_secs(10)));
    for port in all {
        check_stream(&router.read(port));
        assert!(!router.is_open(port));
    }
    let left = router.control.view().overview();
    assert_eq!((left.connections, left.links, left.subscriptions, left.settled), (0, 0, 0, true));
    assert_eq!((left.views, left.values.copies), (0, 0));
    assert!(
        router.control.view().types(std::ops::Bound::Unbounded).all(|it| it.publishers + it.interests == 0)
    );
    check_service(&mut router);
}

/// A router must send only whole frames that its own decoder reads.
pub fn check_stream(stream: &[u8]) {
    let mut rest = stream.strip_prefix(&PREAMBLE).unwrap_or(stream);
    while let Some(frame) = Frame::split_off(&mut rest) {
        match frame.header.kind() {
            Kind::EVENT | Kind::LEFT => {}
            Kind::GAP => drop(frame.decode::<Loss>().unwrap()),
            Kind::REPLY => drop(frame.decode::<Reply>().unwrap()),
            Kind::LINK => drop(frame.decode::<LinkMessage>().unwrap()),
            Kind::MARK if frame.body.is_empty() => {}
            Kind::MARK => drop(frame.decode::<Mark>().unwrap()),
            kind => panic!("the router sent a frame of {kind:?}"),
        }
    }
    assert!(rest.is_empty(), "the router's last frame is cut short: {:?}", Header::peek(rest));
}

fn check_service(router: &mut Machine) {
    let schema = Arc::new(Schema::new("a".repeat(255), vec![]).unwrap());
    if router.control.view().type_named(schema.name()).is_ok() {
        return;
    }
    let port = connect(router, 0);
    router.write(port, &requests([hello(), advertise(&schema), subscribe(1, schema.name(), "")]));
    let replies = router.read(port);
    let mut rest = &replies[PREAMBLE.len()..];
    let described =
        std::iter::from_fn(|| Frame::split_off(&mut rest)).find_map(|frame| match frame.decode() {
            Ok(Reply::Type { id, .. }) => Some(id),
            _ => None,
        });
    let (id, mut event): (TypeId, _) = (described.unwrap(), vec![]);
    put_event(id, EventBuilder::new(schema).finish().unwrap().as_bytes(), &mut event);
    router.write(port, &event);
    assert_eq!(router.read(port), event);
}
