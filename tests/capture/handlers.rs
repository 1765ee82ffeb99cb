//! Feed handlers as named sources: restarts, copies, re-requests and reconnection.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::ops::Range;

use rustix::process::Signal;
use serde_json::json;
use tamis_client::{Client, Message, Params};
use tamis_kit::captures::*;
use tamis_kit::process::{PATIENCE, eventually, own_loopback};

use crate::feed::start_feed;
use crate::{Desk, Router, Running, next_orders, watch_orders};

/// A MoldUDP64 re-request server, which the test drives.
struct Server(UdpSocket);

impl Server {
    /// So many of the generated orders fill a packet of 1,500 bytes.
    const PER_PACKET: u64 = 38;

    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    /// A request is the session, a first number and a count. The answer is one packet with as many as fit.
    fn answer(&self) -> Range<u64> {
        let mut request = [0; 64];
        let (length, asker) = self.0.recv_from(&mut request).unwrap();
        assert_eq!((length, &request[..10]), (20, &b"SESSION001"[..]));
        let first = u64::from_be_bytes(request[10..18].try_into().unwrap());
        let count = u64::from(u16::from_be_bytes([request[18], request[19]]));
        self.0.send_to(&orders(first..first + count.min(Self::PER_PACKET)), asker).unwrap();
        first..first + count
    }
}

#[test]
fn a_restart_is_a_gap_of_known_size_even_for_a_type_that_has_yet_to_come() {
    for missed in [489, 200_000] {
        let (router, desk) = (Router::start(&[]), Desk::new());
        let (mut orders_watcher, mut trades_watcher) = (watch_orders(&router), router.client());
        trades_watcher.subscribe("itch.trade", "", Params::new()).unwrap();
        let (feed, send) = start_feed(&desk, &router, "");
        send(0, &orders(1..3));
        assert_eq!(next_orders(&mut orders_watcher, 2), [1, 2]);
        drop(feed);
        let (feed, send) = start_feed(&desk, &router, "--count 2");
        send(0, &orders(3 + missed..5 + missed));
        assert_eq!(feed.finish().exits(3).json()["missing"], missed);
        let missed = missed.cast_signed();
        assert_eq!(next_orders(&mut orders_watcher, 3), [-missed, 3 + missed, 4 + missed]);
        assert_eq!(next_orders(&mut trades_watcher, 1), [-missed]);
    }
}

#[test]
fn heartbeats_reveal_a_lost_tail_and_an_unknown_message_is_no_gap() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let mut watcher = watch_orders(&router);
    let (_feed, send) = start_feed(&desk, &router, "");
    send(0, &mold(b"SESSION001", 1, &[add_order(1), b"z".to_vec(), add_order(3), b"z".to_vec()]));
    for heartbeat in [1 << 40, 7, 7] {
        send(0, &orders(heartbeat..heartbeat));
    }
    assert_eq!(next_orders(&mut watcher, 3), [1, 3, -2]);
    send(0, &orders(7..8));
    assert_eq!(next_orders(&mut watcher, 1), [7]);
}

#[test]
fn a_new_session_and_a_reset_are_new_runs() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let mut watcher = watch_orders(&router);
    let (_feed, send) = start_feed(&desk, &router, "--source nasdaq");
    for (session, order) in [(b"MONDAY    ", 1), (b"TUESDAY   ", 2), (b"TUESDAY   ", 3)] {
        send(0, &mold(session, 1, &[add_order(order)]));
        assert_eq!(next_orders(&mut watcher, 1), [order.cast_signed()]);
    }
    let streams = router.get("/v1/streams");
    let names = BTreeSet::from_iter(
        streams["items"].as_array().unwrap().iter().map(|it| it["stream"].as_str().unwrap()),
    );
    assert_eq!(Vec::from_iter(names), ["nasdaq@MONDAY", "nasdaq@TUESDAY", "nasdaq@TUESDAY+1"]);
}

#[test]
fn a_re_request_server_fills_a_hole_and_the_time_that_a_handler_was_down() {
    let (router, desk, server) = (Router::start(&[]), Desk::new(), Server::new());
    let mut watcher = watch_orders(&router);
    let flags = format!("--rerequest {} --rerequest-ms 600000 --count 100", server.address());
    for (packets, asked) in [
        (vec![1..3, 90..101], [3..90, 41..90, 79..90]),
        (vec![200..201, 201..201], [101..200, 139..200, 177..200]),
    ] {
        let (feed, send) = start_feed(&desk, &router, &flags);
        packets.iter().for_each(|numbers| send(0, &orders(numbers.clone())));
        assert_eq!([server.answer(), server.answer(), server.answer()], asked);
        let counts = feed.finish().exits(0).json();
        assert_eq!([&counts["requests"], &counts["recovered"]], [3, asked[0].end - asked[0].start]);
    }
    assert_eq!(next_orders(&mut watcher, 200), Vec::from_iter(1..=200));
}

#[test]
fn a_silent_server_gives_way_to_the_next_and_if_all_are_silent_there_is_a_gap() {
    let (router, desk, servers) = (Router::start(&[]), Desk::new(), [Server::new(), Server::new()]);
    let mut watcher = watch_orders(&router);
    let flags = format!("--rerequest {},{} --rerequest-ms 3000", servers[0].address(), servers[1].address());
    let (_feed, send) = start_feed(&desk, &router, &flags);
    send(0, &orders(1..2));
    send(0, &orders(4..5));
    assert_eq!(servers[1].answer(), 2..4);
    send(0, &orders(7..8));
    assert_eq!(next_orders(&mut watcher, 6), [1, 2, 3, 4, -2, 7]);
}

#[test]
fn a_handler_whose_router_dies_goes_on_at_the_next_with_nothing_lost() {
    let (last, desk) = (Router::start(&[]), Desk::new());
    let first = Router::start(&["--peer", &last.address]);
    let mut watcher = watch_orders(&last);
    eventually("they are linked", || (first.stat("links") == 1).then_some(()));
    let line = format!("{}:26477", own_loopback());
    let mut feed = desk.start(&format!(
        "feed itch --from {line} --reconnect 60 --router {},{}",
        first.address, last.address
    ));
    feed.says("listening");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(&orders(1..3), &line).unwrap();
    assert_eq!(next_orders(&mut watcher, 2), [1, 2]);
    first.signal(Signal::STOP);
    socket.send_to(&orders(3..5), &line).unwrap();
    drop(first);
    socket.send_to(&orders(5..6), &line).unwrap();
    assert_eq!(next_orders(&mut watcher, 3), [3, 4, 5]);
}

#[test]
fn what_two_routers_both_lack_is_one_gap_of_that_size_for_each_type() {
    let (tuning, desk) = (["--set", "source.wait_ms=2000"], Desk::new());
    let first = Router::start(&tuning);
    let second = Router::start(&[&tuning[..], &["--peer", &first.address]].concat());
    eventually("they are linked", || (first.stat("links") == 1).then_some(()));
    let (mut watcher, mut at_first) = (watch_orders(&second), watch_orders(&first));
    watcher.subscribe("itch.trade", "", Params::new()).unwrap();
    let feeds = [&first, &second].map(|router| start_feed(&desk, router, "--wait-ms 0"));
    for (nth, (_, send)) in (1..).zip(&feeds) {
        send(0, &orders(1..nth + 1));
        assert_eq!([next_orders(&mut watcher, 1), next_orders(&mut at_first, 1)], [[nth.cast_signed()]; 2]);
    }
    feeds[1].1(0, &orders(3..7));
    feeds.iter().for_each(|(_, send)| send(0, &orders(10..11)));
    assert_eq!(next_orders(&mut watcher, 7), [3, 4, 5, 6, -3, -3, 10]);
}

/// One packet of a feed, and the numbers of its messages.
pub struct Packet {
    pub payload: Vec<u8>,
    pub numbers: Range<u64>,
}

/// A handler with one line, at a router of its own.
struct Handler {
    command: String,
    line: String,
    process: Option<Running>,
}

impl Handler {
    fn start(&mut self, desk: &Desk) {
        self.process.insert(desk.start(&self.command)).says("listening");
    }
}

/// The first handler is killed a third of the way through, and is back at two thirds. While both run, each line loses
/// a tenth of the packets. Returns what a subscriber got, once it has checked that the numbers are all there, in order.
pub fn through_two_handlers(feed: &str, packets: &[Packet], port: u16) -> Vec<String> {
    /// Few enough for any socket's buffer, so that only the losses below are losses.
    const STRIDE: usize = 50;
    let desk = Desk::new();
    let tuning = ["--set", "source.wait_ms=60000"];
    let first = Router::start(&tuning);
    let second = Router::start(&[&tuning[..], &["--peer", &first.address]].concat());
    eventually("they are linked", || (first.stat("links") == 1).then_some(()));
    let mut watcher = second.client_with(|options| options.positions = true);
    watcher.subscribe_all(&format!("{feed}."), "", Params::new()).unwrap();
    let mut handlers = [(&first, port), (&second, port + 1)].map(|(router, port)| {
        let line = format!("{}:{port}", own_loopback());
        let command = format!("feed {feed} --from {line} --wait-ms 1 --router {}", router.address);
        Handler { command, line, process: None }
    });
    handlers.iter_mut().for_each(|handler| handler.start(&desk));
    watcher.sync().unwrap();
    let (socket, strides) = (UdpSocket::bind("127.0.0.1:0").unwrap(), packets.len().div_ceil(STRIDE));
    let (mut got, mut sent) = (vec![], vec![]);
    for (stride, packets) in packets.chunks(STRIDE).enumerate() {
        if stride == strides / 3 {
            handlers[0].process = None;
        } else if stride == 2 * strides / 3 {
            handlers[0].start(&desk);
        }
        for (nth, packet) in packets.iter().enumerate() {
            let is_alone = handlers[0].process.is_none();
            let is_lost =
                |line| stride > 0 && nth % 10 == 3 + 4 * line && !is_alone && nth + 1 < packets.len();
            for (_, handler) in handlers.iter().enumerate().filter(|&(line, _)| !is_lost(line)) {
                socket.send_to(&packet.payload, &handler.line).unwrap();
            }
            sent.extend(packet.numbers.clone());
        }
        while got.len() < sent.len() {
            got.extend(next_numbered(&mut watcher));
        }
        if stride == 0 {
            let newest = json!(sent.last());
            for router in [&first, &second] {
                eventually("both copies are heard", || {
                    router.get("/v1/streams")["items"]
                        .as_array()?
                        .iter()
                        .find(|it| it["newest"] == newest)
                        .map(drop)
                });
            }
        }
    }
    assert_eq!(Vec::from_iter(got.iter().map(|it| it.0)), sent);
    got.into_iter().map(|it| it.1).collect()
}

fn next_numbered(client: &mut Client) -> Option<(u64, String)> {
    match client.recv_timeout(PATIENCE).unwrap().expect("no event came") {
        Message::Event(delivery) => {
            let mut text = vec![];
            tamis_wire::json::write_event(
                &delivery.event(),
                &[("_type", &format!("{:?}", delivery.schema().name()))],
                &[],
                &mut text,
            );
            Some((delivery.position().unwrap().number(), String::from_utf8(text).unwrap()))
        }
        Message::Gap(gap) => panic!("{gap}"),
        _ => None,
    }
}

#[test]
fn two_handlers_at_two_routers_give_one_stream_though_one_is_killed() {
    let messages = Vec::from_iter(trading_day(6000));
    let packets = messages.chunks(4).zip((1..).step_by(4)).map(|(messages, first)| Packet {
        payload: mold(b"SESSION001", first, messages),
        numbers: first..first + 4,
    });
    assert_eq!(through_two_handlers("itch", &Vec::from_iter(packets), 26480).len(), 6000);
}
