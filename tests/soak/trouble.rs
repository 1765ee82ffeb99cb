//! Clients that come all at once, and clients that go without a word.

use std::io::Write;

use rand::RngExt;
use rand::rngs::StdRng;
use tamis_client::{Code, Params, SubscriptionId, Transport};
use tamis_kit::process::{Router, raise_descriptor_limit};
use tamis_kit::raw::{Raw, hello, opening, tick};
use tamis_wire::message::{Reply, Request, RequestId};

const CROWD: usize = 10_000;
const VANISHERS: usize = 20;

/// Connections that all arrive before any is read from. Each has been answered, and holds a subscription.
pub fn crowd(router: &Router) -> Vec<Raw> {
    let arrive = |nth| {
        let mut raw = Raw::connect(router);
        raw.reset_on_close();
        raw.socket.write_all(&[hello(), subscription(nth)].concat()).unwrap();
        raw
    };
    let mut crowd: Vec<Raw> = (0..CROWD.min(raise_descriptor_limit())).map(arrive).collect();
    for raw in &mut crowd {
        raw.read_until(|raw| raw.replies().iter().any(is_answer));
    }
    crowd
}

fn is_answer(reply: &Reply) -> bool {
    match reply {
        Reply::Done { .. } => true,
        Reply::Refused { refusal, .. } => refusal.code == Code::Timeout,
        _ => false,
    }
}

/// Clients that leave inside their handshake, a request or an event, or with their lanes open.
pub fn vanish(router: &Router, random: &mut StdRng) {
    for nth in 0..VANISHERS {
        // If the router made anything of the part of a tick, subscribers would see tick 0 twice.
        let (mut raw, bytes) = match nth % 2 {
            0 => (Raw::publisher(router), tick(0)),
            _ => (Raw::connect(router), [opening(), subscription(0)].concat()),
        };
        raw.socket.write_all(&bytes[..random.random_range(0..bytes.len())]).unwrap();
        if random.random() {
            raw.reset_on_close();
        }
    }
    for transport in [Transport::Udp, Transport::Shm] {
        let mut client = router.client_with(|options| options.transport = transport);
        client.begin_subscribe("tick", "", Params::new()).unwrap();
        client.recv().unwrap();
    }
}

/// A request for ticks that nobody publishes.
fn subscription(nth: usize) -> Vec<u8> {
    let (request, id, filter) = (RequestId(1), SubscriptionId(1), format!("source = {}", 1_000 + nth));
    let mut bytes = vec![];
    Request::Subscribe { request, id, type_name: "tick".into(), filter, params: Params::new() }
        .put_frame(&mut bytes);
    bytes
}
