use std::net::UdpSocket;

use rustix::process::Signal;
use serde_json::json;
use tamis_kit::captures::*;

use crate::{Desk, Router, Running, TAMIS, next_orders};

/// Starts a feed with two lines, and gives the means to send on each.
fn start_feed(desk: &Desk, router: &Router, flags: &str) -> (Running, impl Fn(usize, &[u8]) + use<>) {
    let mut feed = desk.start(&format!(
        "feed itch --from 127.0.0.1:0 127.0.0.1:0 --json {flags} --router {}",
        router.address
    ));
    let lines: Vec<_> =
        feed.says("listening").split(' ').filter(|it| it.contains(':')).map(str::to_owned).collect();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    (feed, move |line, datagram| _ = socket.send_to(datagram, &lines[line]).unwrap())
}

#[test]
fn each_line_fills_the_others_gaps() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let mut watcher = crate::watch_orders(&router);
    let (feed, send) = start_feed(&desk, &router, "--wait-ms 30000 --count 8");
    for (line, numbers) in [(0, 1..3), (0, 5..7), (1, 1..2), (1, 2..6), (1, 8..9), (0, 7..8)] {
        send(line, &orders(numbers));
    }
    assert_eq!(next_orders(&mut watcher, 8), Vec::from_iter(1..=8));
    let counts = feed.finish().exits(0).json();
    assert_eq!([&counts["gaps"], &counts["duplicates"]], [0, 3]);
}

#[test]
fn what_no_line_brings_is_a_gap_notice_and_stays_lost() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let mut watcher = crate::watch_orders(&router);
    let (feed, send) = start_feed(&desk, &router, "");
    send(0, &orders(1..3));
    send(0, &orders(6..7));
    assert_eq!(next_orders(&mut watcher, 4), [1, 2, -3, 6]);
    for datagram in [orders(3..6), b"something else".to_vec(), orders(7..8)] {
        send(1, &datagram);
    }
    assert_eq!(next_orders(&mut watcher, 1), [7]);
    feed.signal(Signal::INT);
    let counts = feed.finish().exits(3).says("gap: 3 messages came on no line").says("not itch").json();
    assert_eq!(counts["skipped"], json!({ "other_udp": 1, "late": 1 }));
}

#[test]
fn a_quiet_feed_notices_that_its_router_has_gone() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let (feed, _) = start_feed(&desk, &router, "");
    drop(router);
    feed.finish().exits(1).says("router");
}

#[test]
#[ignore = "needs unshare, ip, and the right to make a network namespace"]
fn two_multicast_groups_on_one_port_are_merged() {
    const SCRIPT: &str = r#"
        set -e
        ip link set lo up multicast on
        ip route add 224.0.0.0/4 dev lo
        ready() { timeout 20 sh -c "until grep -qs $1 $2; do sleep 0.05; done"; }
        timeout 30 "$0" run --json --listen 127.0.0.1:7000 --api 127.0.0.1:0 > router 2>&1 &
        trap "kill $!" EXIT
        ready listen router
        timeout 20 "$0" feed itch --router 127.0.0.1:7000 --from 233.252.0.1:9000 233.252.0.2:9000 --device lo \
            --wait-ms 10000 --count 5 --json 2> feed &
        ready listening feed
        cat a > /dev/udp/233.252.0.1/9000
        cat b > /dev/udp/233.252.0.2/9000
        wait $!
    "#;
    let desk = Desk::with("a", &orders(3..6));
    desk.write("b", &orders(1..4));
    let counts = desk
        .start_program("unshare", "--net --map-root-user bash -c", &[SCRIPT, TAMIS])
        .finish()
        .exits(0)
        .json();
    assert_eq!([&counts["packets"], &counts["events"], &counts["duplicates"]], [2, 5, 1]);
}
