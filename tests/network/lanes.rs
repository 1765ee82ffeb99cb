//! Links whose events travel as datagrams. `tests/xdp` has those that lose some.

use rustix::process::Signal;
use tamis_kit::feed::{Feed, TYPES, expect, subscribed};
use tamis_kit::network::{await_links, fail_over_in, links};
use tamis_kit::process::{Router, eventually};

const UDP: [&str; 2] = ["--udp", "127.0.0.1:0"];

fn by_udp(peer: &Router) -> String {
    format!("{},transport=udp", peer.address)
}

fn start(more: &[&str]) -> Router {
    Router::start(&[&UDP, more].concat())
}

fn datagrams(router: &Router) -> u64 {
    router.get("/v1/stats")["datagrams"]["due"].as_u64().unwrap()
}

fn await_problem(router: &Router, words: &str) {
    eventually(words, || links(router).first()?["problem"].as_str()?.contains(words).then_some(()));
}

#[test]
fn events_and_their_marks_cross_as_datagrams_in_both_directions() {
    for (io, cores) in [("auto", "0"), ("epoll", "0,0,0")] {
        let called = start(&["--io", io, "--cores", cores]);
        // So that the link is on another core at each end.
        let _client = called.client();
        let caller = start(&["--io", io, "--cores", cores, "--peer", &by_udp(&called)]);
        await_links(&caller, 1, 0);
        for (source, sink) in [(&called, &caller), (&caller, &called)] {
            assert_eq!(links(sink)[0]["transport"], "udp");
            let (mut feed, before) = (Feed::new(source.client()), datagrams(sink));
            let mut subscriber = subscribed(sink.client(), 0..TYPES, "n < 10000 OR n % 7 = 0");
            feed.publish(0..30_000);
            expect(&mut subscriber, (0..30_000).filter(|n| *n < 10_000 || n % 7 == 0));
            assert!(datagrams(sink) > before + 400);
        }
    }
}

#[test]
fn no_event_is_lost_when_a_router_between_such_links_dies() {
    let source = start(&[]);
    let sink = start(&["--peer", &format!("{},cost=10", by_udp(&source))]);
    let middle = start(&["--peer", &by_udp(&source), "--peer", &by_udp(&sink)]);
    await_links(&middle, 2, 0);
    await_links(&sink, 1, 1);
    fail_over_in(&[source, middle, sink], Signal::KILL);
}

#[test]
fn a_link_is_made_again_when_its_transport_is_changed_and_loses_nothing() {
    let source = start(&[]);
    let sink = start(&["--peer", &source.address]);
    await_links(&sink, 1, 0);
    let (mut feed, mut subscriber) = (Feed::new(source.client()), subscribed(sink.client(), 0..TYPES, ""));
    for (first, transport) in [(0, "udp"), (1_000, "tcp")] {
        assert!(
            sink.ctl(&["links", "add", &format!("{},transport={transport}", source.address)])
                .status
                .success()
        );
        feed.publish(first..first + 1_000);
        expect(&mut subscriber, first..first + 1_000);
        eventually("the link has it", || (links(&sink)[0]["transport"] == transport).then_some(()));
    }
}

#[test]
fn a_link_that_cannot_have_its_lane_stays_down_and_says_why() {
    let (with, without) = (start(&["--set", "timeout.handshake_ms=300"]), Router::start(&[]));
    await_problem(&Router::start(&["--peer", &by_udp(&with)]), "needs `--udp` on this router too");
    await_problem(&start(&["--peer", &by_udp(&without)]), "it runs without `--udp`");
    // Its datagrams come from another address than its connection, so they prove nothing.
    let astray = Router::start(&["--udp", "127.0.0.2:0", "--peer", &by_udp(&with)]);
    await_problem(&astray, "datagrams must get through");
}
