//! Under a cap of 512 MiB, every way to make a router's memory grow ends in a refusal that names the limit.

use std::io::{Read, Write};
use std::net::TcpStream;

use tamis_client::{
    Client, Code, Error, Field, FieldType, Message, OnSlow, Options, Params, Schema, Transport,
};
use tamis_kit::network::await_links;
use tamis_kit::process::{PATIENCE, Router, eventually, isolated, program, raise_descriptor_limit};
use tamis_kit::raw::{self, Raw};
use tamis_kit::ticks::{Got, Publisher, expect, next};
use tamis_wire::frame::{Header, Kind, TypeId};
use tamis_wire::message::Reply;

use crate::rig::{Rig, assert_refused};

const CAP_MIB: u64 = 512;
const KEY: &str = "`limit.memory_bytes`";

fn capped(args: &[&str]) -> Rig {
    raise_descriptor_limit();
    let mut command = isolated("sh");
    command.args(["-c", &format!("ulimit -v {} && exec \"$0\" \"$@\"", CAP_MIB << 10)]).arg(program());
    let mut rig = Rig::beside(Router::start_as(command, &[&["--set", "log.level=error"], args].concat()));
    rig.cap_mib = CAP_MIB;
    assert_eq!(rig.router.stat("memory_limit_bytes"), (CAP_MIB / 2) << 20);
    rig
}

/// The bystanders work on while the `hogs` hold what they have, and get it all back once those have gone.
#[track_caller]
fn assert_survives<T>(mut rig: Rig, hogs: T) {
    rig.assert_unharmed();
    let (charged, peak_mib) = (rig.router.stat("memory_bytes"), rig.router.memory_mib("VmHWM"));
    println!(
        "{}: {} MiB charged, {peak_mib} MiB at the peak",
        std::thread::current().name().unwrap(),
        charged >> 20
    );
    assert!(charged <= rig.router.stat("memory_limit_bytes"));
    drop(hogs);
    eventually("the memory is given back", || (rig.router.stat("memory_bytes") < 1 << 20).then_some(()));
    rig.assert_unharmed();
}

fn try_client(rig: &Rig, adjust: impl FnOnce(&mut Options)) -> Result<Client, Error> {
    let mut options = Options::default();
    options.timeout = PATIENCE;
    adjust(&mut options);
    Client::connect_with(&rig.router.address, &options)
}

/// Subscribes until that is refused.
fn hoard(rig: &Rig, type_name: &str, batch: usize, filter: impl Fn(usize) -> String) -> Client {
    let mut client = rig.router.client();
    for n in 1..10_000_000 {
        client.begin_subscribe(type_name, &filter(n), Params::new()).unwrap();
        if n % batch == 0
            && let refused @ Err(_) = client.settle()
        {
            assert_refused(refused, Code::Limit, KEY);
            return client;
        }
    }
    panic!("no subscription was refused");
}

fn list(count: usize, between: &str, term: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(term)).join(between)
}

/// The start of a response. The connection is returned, as it may go on.
fn http(rig: &Rig, request: &str, body: &[u8]) -> (TcpStream, String) {
    let mut socket = TcpStream::connect(&rig.router.api).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!(
        "{request} HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    // A refusal may come before all of the body has been taken.
    socket.write_all(&[head.as_bytes(), body].concat()).ok();
    let mut response = [0; 2_048];
    let bytes = socket.read(&mut response).unwrap();
    (socket, String::from_utf8_lossy(&response[..bytes]).into_owned())
}

#[test]
fn connections_with_half_a_request() {
    let (rig, half) = (capped(&[]), vec![0; 2 << 20]);
    let header = Header::new(Kind::REQUEST, TypeId(0), half.len() + 1).to_bytes();
    let mut hogs = vec![];
    for _ in 0..300 {
        let mut hog = Raw::connect(&rig.router);
        hog.socket.write_all(&raw::hello()).unwrap();
        hog.read_until(|hog| !hog.replies().is_empty());
        hog.socket.write_all(&header).and_then(|()| hog.socket.write_all(&half)).ok();
        hogs.push(hog);
    }
    let last = hogs.last_mut().unwrap();
    last.read_until(
        |hog| matches!(hog.replies().last(), Some(Reply::Bye { refusal }) if refusal.message.contains(KEY)),
    );
    assert_survives(rig, hogs);
}

#[test]
fn idle_connections() {
    let rig = capped(&[]);
    let subscriptions = hoard(&rig, "nothing", 1, |n| format!("s = '{}{n}'", "x".repeat(500_000)));
    let mut hogs = vec![];
    while hogs.last().is_none_or(|hog: &Raw| matches!(hog.replies()[0], Reply::Welcome { .. })) {
        let mut hog = Raw::connect(&rig.router);
        hog.reset_on_close();
        hog.socket.write_all(&raw::hello()).unwrap();
        hog.read_until(|hog| !hog.replies().is_empty());
        hogs.push(hog);
    }
    assert_refused(try_client(&rig, |_| {}), Code::Limit, KEY);
    assert_survives(rig, (subscriptions, hogs));
}

#[test]
fn wide_types() {
    let mut rig = capped(&[]);
    let mut client = rig.router.client();
    let fields = Vec::from_iter((0..1_000).map(|n| Field::optional(format!("f{n:0254}"), FieldType::U64)));
    let mut declare = |n| client.declare(Schema::new(format!("t{n}"), fields.clone()).unwrap());
    assert_refused((0..2_473).try_for_each(&mut declare), Code::Limit, KEY);
    rig.assert_unharmed();
    assert!(rig.router.ctl(&["types", "remove", "t0"]).status.success());
    declare(9_999).unwrap();
}

#[test]
fn many_short_filters() {
    let rig = capped(&[]);
    let hog = hoard(&rig, "tick", 5_000, |n| format!("source = {} AND n BETWEEN {n} AND {}", n + 10, n + 5));
    assert!(rig.router.stat("subscriptions") > 200_000);
    assert_survives(rig, hog);
}

#[test]
fn long_filters_of_every_make() {
    let rig = capped(&[]);
    let shapes: [fn(usize) -> String; 4] = [
        |n| format!("source = 9 AND n IN ({})", list(10_000, ",", |k| (n * 100_000 + 2 * k).to_string())),
        |n| list(2_000, " OR ", |k| format!("n = {k} AND source = {}", n + 9)),
        |n| {
            format!(
                "source = 9 AND {}",
                list(2_000, " AND ", |k| format!("(n < {k} OR digit * n > source + {n})"))
            )
        },
        |n| format!("source = 9 AND ({})", list(500, " OR ", |k| format!("(n * {k} + digit) % {n} = digit"))),
    ];
    let hogs = shapes.map(|shape| hoard(&rig, "tick", 1, shape));
    let longest = list(100_000, " OR ", |k| format!("n+digit=-{k}"));
    assert_refused(rig.router.client().subscribe("tick", &longest, Params::new()), Code::Limit, KEY);
    assert_survives(rig, hogs);
}

#[test]
fn summaries_for_a_link_pass_everything_instead() {
    let source = Router::start(&[]);
    let rig = capped(&["--peer", &source.address]);
    await_links(&rig.router, 1, 0);
    let mut publisher = Publisher::new(source.client(), 9);
    let filter =
        |n: usize| format!("source = {} AND n IN ({})", n + 9, list(5_000, ",", |k| (2 * k).to_string()));
    let hogs = [(); 2].map(|()| hoard(&rig, "tick", 1, filter));
    let mut late = rig.router.client();
    late.subscribe("tick", "source = 9 AND n < 3", Params::new()).unwrap();
    publisher.publish(10);
    expect(&mut late, 0..3);
    assert_eq!(rig.router.stat("links"), 1);
    drop((late, publisher));
    assert_survives(rig, hogs);
}

#[test]
fn queues_under_every_policy() {
    const EVENTS: u64 = 6_000;
    let rig = capped(&["--set", "queue.block_stall_ms=200", "--set", "timeout.drain_ms=60000"]);
    let policies = [OnSlow::Drop, OnSlow::Conflate("n".into()), OnSlow::Disconnect, OnSlow::Block];
    let subscriber = |policy: &OnSlow| {
        let mut client = try_client(&rig, |options| options.on_slow = policy.clone()).unwrap();
        client.subscribe("tick", "source = 0", Params::new()).unwrap();
        client
    };
    let mut hogs = Vec::from_iter(policies.iter().cycle().take(40).map(subscriber));
    let (mut publisher, mut healthy) =
        (Publisher::new(rig.router.client(), 0).padded(8_000), subscriber(&OnSlow::Drop));
    while publisher.next < EVENTS {
        publisher.publish(20);
        expect(&mut healthy, publisher.next - 20..publisher.next);
    }
    for hog in &mut hogs[..2] {
        let kept = (0..EVENTS).take_while(|&n| next(hog) == Got::Tick(n)).count();
        assert!(kept < EVENTS as usize / 2, "no gap came");
    }
    assert_survives(rig, (hogs, healthy));
}

#[test]
fn backlogs_of_costly_subscribers() {
    let rig = capped(&["--set", "share.residual_work=0"]);
    let costly = format!(
        "source = 0 AND ({})",
        list(200, " OR ", |k| format!("(n * {k} + digit) % 1000 = digit + 2000"))
    );
    let mut hogs = [(); 30].map(|()| rig.router.client());
    hogs.iter_mut().for_each(|hog| _ = hog.subscribe("tick", &costly, Params::new()).unwrap());
    Publisher::new(rig.router.client(), 0).padded(8_000).publish(5_000);
    assert!(rig.router.get("/v1/stats")["drops"]["untested"].as_u64() > Some(0));
    assert!(matches!(hogs[0].recv_timeout(PATIENCE), Ok(Some(Message::Gap(_)))));
    assert_survives(rig, hogs);
}

#[test]
fn lanes() {
    let folder = tempfile::tempdir().unwrap();
    let rig = capped(&["--shm", folder.path().join("shm").to_str().unwrap(), "--udp", "127.0.0.1:0"]);
    let mut hogs = vec![];
    for transport in [Transport::Shm, Transport::Udp] {
        let open = |_| try_client(&rig, |options| options.transport = transport).map(|hog| hogs.push(hog));
        assert_refused((0..2_000).try_for_each(open), Code::Limit, KEY);
    }
    assert_survives(rig, hogs);
}

#[test]
fn event_streams() {
    // Without history's part, there is memory for more streams than the API has places for connections.
    let (rig, mut hogs) = (capped(&["--set", "history.bytes=0"]), vec![]);
    let refusal = loop {
        match http(&rig, "GET /v1/events/tick?filter=source%3D0", b"") {
            (stream, response) if response.starts_with("HTTP/1.1 200") => hogs.push(stream),
            (_, refusal) => break refusal,
        }
    };
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains(KEY) && hogs.len() > 1_024, "{refusal}");
    for route in ["/healthz", "/readyz", "/metrics"] {
        assert!(http(&rig, &format!("GET {route}"), b"").1.starts_with("HTTP/1.1 200"));
    }
    assert_survives(rig, hogs);
}

#[test]
fn bodies_of_requests_to_the_api() {
    let rig = capped(&[]);
    let question =
        format!(r#"{{"type":"tick","filter":"n IN :n","params":{{"n":[{}0]}}}}"#, "0,".repeat(7 << 20));
    let (_, refusal) = http(&rig, "POST /v1/explain", question.as_bytes());
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains(KEY), "{refusal}");
    let unfinished = |_| {
        let mut socket = TcpStream::connect(&rig.router.api).unwrap();
        let head = format!("POST /v1/events/tick HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 16 << 20);
        socket.write_all(&[head.as_bytes(), &vec![b' '; 12 << 20]].concat()).ok();
        socket
    };
    let hogs = Vec::from_iter((0..50).map(unfinished));
    assert_survives(rig, hogs);
}
