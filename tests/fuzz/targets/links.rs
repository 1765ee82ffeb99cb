//! Messages from other routers, malformed and out of order, into a router that has clients.

#![no_main]

use std::time::Duration;

use tamis_fuzz::joined;
use tamis_fuzz::sample::{self, EVENTS, SCHEMA};
use tamis_fuzz::script::{self, DIALLED, advertise, connect, hello, play, requests, subscribe};
use tamis_kit::machine::{Machine, Port};
use tamis_wire::filter::derived::Reading;
use tamis_wire::frame::{TypeId, put_event};
use tamis_wire::message::DERIVED_KEYS;
use tamis_wire::message::link::{Greeting, LinkId, LinkMessage, RouterId};
use tamis_wire::message::{OnSlow, Request, RequestId, SubscriptionId};
use tamis_wire::summary::{BoxId, Change, Edit, Step};
use tamis_wire::{Field, FieldId, FieldType, Schema};

tamis_fuzz::target!(play, seeds);

const CLIENT: u8 = 0;

/// Real routers around the one under test, and all that it has been sent.
struct Scene {
    router: Machine,
    /// Each with the connection's number, its end at the router, and its own end.
    peers: Vec<(Machine, u8, Port, Port)>,
    steps: Vec<(u8, Vec<u8>)>,
}

impl Scene {
    fn link(&mut self, connection: u8, seed: u8) {
        let mut peer = script::router(seed);
        let far = if connection == DIALLED { peer.accept() } else { peer.dial("router:1") };
        let near = if connection == DIALLED { self.router.dial("peer:1") } else { self.router.accept() };
        self.peers.push((peer, connection, near, far));
        self.exchange();
    }

    fn exchange(&mut self) {
        for _ in 0..16 {
            for (peer, connection, near, far) in &mut self.peers {
                peer.write(*far, &self.router.read(*near));
                let stream = peer.read(*far);
                self.router.write(*near, &stream);
                self.steps.extend(script::steps(*connection, &stream));
            }
        }
    }

    fn at_peer(&mut self, nth: usize, port: Port, stream: &[u8]) {
        self.peers[nth].0.write(port, stream);
        self.exchange();
        self.peers[nth].0.wait(Duration::from_millis(150));
        self.exchange();
    }
}

fn conversation(seed: u8, links: &[u8], filters: &[String]) -> Vec<u8> {
    let mut scene = Scene { router: script::router(script::SEED), peers: vec![], steps: vec![] };
    let (client, request) = (connect(&mut scene.router, CLIENT), RequestId(1));
    let greeting = requests([hello(), advertise(&SCHEMA), subscribe(1, "sample", "i > 0")]);
    scene.router.write(client, &greeting);
    scene.steps.extend(script::steps(CLIENT, &greeting));
    let mut events = vec![];
    EVENTS[..2].iter().for_each(|event| put_event(TypeId(0), event, &mut events));
    for (nth, &connection) in links.iter().enumerate() {
        scene.link(connection, seed + connection);
        let port = connect(&mut scene.peers[nth].0, CLIENT);
        let block = Request::SetOnSlow { request, policy: OnSlow::Block };
        scene.at_peer(nth, port, &requests([hello(), advertise(&SCHEMA), block]));
        for (filter, id) in filters.iter().zip(1..) {
            scene.at_peer(nth, port, &requests([subscribe(id, "sample", filter)]));
        }
        scene.at_peer(nth, port, &events);
        scene.steps.extend(script::steps(CLIENT, &events));
        scene.at_peer(nth, port, &requests([Request::Unsubscribe { request, id: SubscriptionId(1) }]));
    }
    scene.steps.push(script::wait(3));
    joined(scene.steps)
}

/// Each router has a view and a publisher, and both publish the same keys.
fn views() -> Vec<u8> {
    let mut scene = Scene { router: script::router(script::SEED), peers: vec![], steps: vec![] };
    let viewer =
        requests(script::viewer(Duration::ZERO).into_iter().chain([subscribe(1, "sample", "i >= 0")]));
    scene.link(1, 9);
    for (connection, stream) in [(CLIENT, viewer), (2, script::keyed_publisher())] {
        let (near, far) =
            (connect(&mut scene.router, connection), connect(&mut scene.peers[0].0, connection));
        scene.router.write(near, &stream);
        scene.steps.extend(script::steps(connection, &stream));
        scene.at_peer(0, far, &stream);
    }
    scene.steps.push(script::wait(6));
    joined(scene.steps)
}

/// A peer whose type conflicts with the router's, and which then describes it again.
fn disagreement() -> Vec<u8> {
    let (id, link) = (TypeId(0), LinkId { generation: 1, nonce: 1 });
    let greeting = Greeting { features: DERIVED_KEYS, router: RouterId(1), name: "p".into(), link };
    let stage = |fields: &[Field]| Schema::new("sample", fields.to_vec()).unwrap().into();
    let other = [&SCHEMA.fields()[..2], &[Field::optional("z", FieldType::String)]].concat();
    let edits = vec![Edit { field: FieldId(2), step: Step::Absent(false) }];
    let key =
        Change::Key { field: FieldId::derived(0), reading: Reading::Value, expression: "lower(z)".into() };
    let mut stream = vec![];
    for message in [
        LinkMessage::Hello { greeting, token: None },
        LinkMessage::Type { id, schema: stage(&other) },
        LinkMessage::Interest { id, changes: vec![key, Change::Add { id: BoxId(0), edits }] },
        LinkMessage::Type { id, schema: stage(&other[..2]) },
        LinkMessage::Forget { id },
        LinkMessage::Mark,
        LinkMessage::Standby,
    ] {
        message.put_frame(&mut stream);
    }
    joined(
        [script::steps(CLIENT, &requests([hello(), advertise(&SCHEMA)])), script::steps(1, &stream)].concat(),
    )
}

fn seeds() -> Vec<Vec<u8>> {
    let list = |from: u32| {
        format!("i IN ({})", Vec::from_iter((from..from + 40).map(|n| (2 * n).to_string())).join(","))
    };
    let texts = ["s LIKE '%a'", "s NOT IN ('a', 'b') AND u <> 3", "r LIKE '%b%'", "s > 'a' AND f < 2"];
    let mut seeds = vec![
        disagreement(),
        views(),
        conversation(2, &[1], &[list(0), list(40)]),
        conversation(3, &[DIALLED], &texts.map(String::from)),
    ];
    for (links, seed) in [&[1][..], &[DIALLED], &[1, 2], &[DIALLED, 1]].into_iter().zip(4..) {
        seeds.push(conversation(seed, links, &[sample::filter(seed.into()), "d > 1".into()]));
    }
    seeds
}
