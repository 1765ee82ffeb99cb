use std::net::UdpSocket;

use rustix::process::Signal;
use serde_json::{Value, json};
use tamis_client::{Message, Params};
use tamis_kit::captures::*;
use tamis_kit::process::{PATIENCE, eventually};

use crate::{Desk, Router, Running, TAMIS, next_orders};

/// Starts a feed with two lines, and gives the means to send on each.
pub fn start_feed(desk: &Desk, router: &Router, flags: &str) -> (Running, impl Fn(usize, &[u8]) + use<>) {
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

#[test]
#[ignore = "needs unshare, ip, and the right to make a network namespace"]
fn each_line_has_its_own_device_and_its_own_sender() {
    const SCRIPT: &str = r#"
        set -e
        ip link set lo up
        for n in 1 2; do
            ip link add line$n type veth peer name far$n
            ip addr add 10.9.$n.1/24 dev line$n
            ip link set far$n up
            ip link set line$n up
        done
        ready() { timeout 20 sh -c "until grep -qs $1 $2; do sleep 0.05; done"; }
        send() { ip route replace 232.0.0.0/8 dev $1 src $2; cat $3 > /dev/udp/232.1.1.1/9000; }
        timeout 30 "$0" run --json --listen 127.0.0.1:7000 --api 127.0.0.1:0 > router 2>&1 &
        trap "kill $!" EXIT
        ready listen router
        ip addr add 10.9.1.2/24 dev line1
        timeout 20 "$0" feed itch --router 127.0.0.1:7000 --from 10.9.1.1@232.1.1.1:9000 232.1.1.1:9000 \
            --device line1,line2 --wait-ms 10000 --count 5 --json 2> feed &
        ready listening feed
        send line1 10.9.1.2 stranger
        send line1 10.9.1.1 a
        send line2 10.9.2.1 b
        wait $!
    "#;
    let desk = Desk::with("a", &orders(3..6));
    desk.write("b", &orders(1..4));
    desk.write("stranger", b"from another sender");
    let feed = desk.start_program("unshare", "--net --map-root-user bash -c", &[SCRIPT, TAMIS]);
    let counts = feed.finish().exits(0).json();
    assert_eq!([&counts["packets"], &counts["events"], &counts["duplicates"]], [2, 5, 1]);
}

#[test]
fn flags_that_do_not_fit_are_refused_by_name() {
    for (flags, status, words) in [
        ("itch --from 127.0.0.1:0 --device a,b", 2, "2 devices for 1 line"),
        ("itch --from 127.0.0.2@127.0.0.1:0", 2, "multicast group"),
        ("itch --from 127.0.0.1:0 --source a@b", 2, "named by the feed's session"),
        ("iex --from 127.0.0.1:0 --rerequest 127.0.0.1:9", 1, "MoldUDP64"),
    ] {
        Desk::new().run(&format!("feed {flags} --router 127.0.0.1:9"), &[]).exits(status).says(words);
    }
}

#[test]
fn counters_tell_which_line_loses_what_the_other_brings() {
    let (router, desk) = (Router::start(&[]), Desk::new());
    let (feed, send) = start_feed(&desk, &router, "--wait-ms 30000 --stats 10ms");
    for (line, numbers) in [(0, 1..3), (0, 6..7), (1, 1..4), (1, 4..6), (1, 6..7)] {
        send(line, &orders(numbers));
    }
    let counts = eventually("all five packets are counted", || {
        let printed = feed.printed();
        serde_json::from_str::<Value>(printed.lines().last()?).ok().filter(|counts| counts["packets"] == 5)
    });
    let lines =
        [0, 1].map(|nth| ["packets", "missed", "overflowed"].map(|key| counts["lines"][nth][key].as_u64()));
    assert_eq!((lines, &counts["events"]), ([[2, 3, 0].map(Some), [3, 0, 0].map(Some)], &json!(6)));
}

#[test]
fn a_session_joined_part_way_takes_its_stocks_from_a_file_or_from_current_values() {
    let (router, desk) =
        (Router::start(&[]), Desk::with("stocks.csv", b"Stock,Name,Locate\nAAPL,Apple,13\nNA,Nano,14\n"));
    desk.write("stocks.jsonl", b"{\"locate\":13,\"stock\":\"AAPL\"}\n{\"locate\":14,\"stock\":\"NA\"}\n");
    desk.run("pub stocks stocks.jsonl --key locate --router", &[&router.address]).exits(0);
    let mut watcher = router.client();
    watcher.subscribe("itch.order_delete", "stock IN ('AAPL', 'NA')", Params::new()).unwrap();
    let deletes = [13, 14, 15].map(|locate| itch(b'D', locate, 1, &[&[0; 8]]));
    for (flags, session) in
        [("--directory stocks.csv", b"SESSION001"), ("--directory-from stocks", b"SESSION002")]
    {
        let (feed, send) = start_feed(&desk, &router, &format!("{flags} --count 3"));
        send(0, &mold(session, 500, &deletes));
        feed.finish().exits(0).says("`stock` is absent from 1 event,");
        let events = std::iter::repeat_with(|| {
            matches!(watcher.recv_timeout(PATIENCE).unwrap().unwrap(), Message::Event(_))
        });
        assert_eq!(events.filter(|&is_event| is_event).take(2).count(), 2);
    }
}
