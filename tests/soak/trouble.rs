//! Clients that come all at once, and clients that go without a word.

use std::io::Write;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tamis_client::{Code, Params, SubscriptionId, Transport};
use tamis_wire::message::{Reply, Request, RequestId};

use crate::raw::{Raw, hello, opening, tick};
use crate::support::Router;

const CROWD: u64 = 10_000;
/// What a crowd leaves of the limit on open files, where that is low.
const SPARE_DESCRIPTORS: u64 = 300;
const VANISHERS: usize = 20;

/// Connections that all arrive before any is read from. Each has been answered, and holds a subscription.
pub fn crowd(router: &Router) -> Vec<Raw> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let arrive = |nth| {
        let mut raw = Raw::connect(router);
        reset_on_close(&raw);
        raw.socket.write_all(&[hello(), subscription(nth)].concat()).unwrap();
        raw
    };
    let size = maximum.map_or(CROWD, |limit| CROWD.min(limit - SPARE_DESCRIPTORS));
    let mut crowd: Vec<Raw> = (0..size).map(arrive).collect();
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
            reset_on_close(&raw);
        }
    }
    for transport in [Transport::Udp, Transport::Shm] {
        let mut client = router.client_with(|options| options.transport = transport);
        client.begin_subscribe("tick", "", Params::new()).unwrap();
        client.recv().unwrap();
    }
}

/// A request for ticks that nobody publishes.
fn subscription(nth: u64) -> Vec<u8> {
    let (request, id, filter) = (RequestId(1), SubscriptionId(1), format!("source = {}", 1_000 + nth));
    let mut bytes = vec![];
    Request::Subscribe { request, id, type_name: "tick".into(), filter, params: Params::new() }
        .put_frame(&mut bytes);
    bytes
}

/// A reset also leaves no port in `TIME_WAIT`, which other tests would miss.
fn reset_on_close(raw: &Raw) {
    set_socket_linger(&raw.socket, Some(Duration::ZERO)).unwrap();
}
