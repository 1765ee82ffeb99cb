//! The costs of links, and what a router says of its own.

use rustix::process::Signal;
use tamis_client::Params;
use tamis_kit::network::{Ticker, await_links, expect, link_states};
use tamis_kit::process::{Router, eventually, own_loopback, tamis};

#[test]
fn traffic_takes_the_cheapest_way_and_returns_to_it_without_a_loss() {
    let tuning = ["--set", "link.timeout_ms=1500", "--set", "link.return_ms=300"];
    let source = Router::start(&tuning);
    let dear = format!("{},cost=10", source.address);
    let sink = Router::start(&[&tuning[..], &["--peer", &dear]].concat());
    await_links(&sink, 1, 0);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    let mut publish_until = |what: &str, router: &Router, states| {
        eventually(what, || {
            ticker.publish(10);
            (link_states(router) == states).then_some(())
        });
    };

    let middle =
        Router::start(&[&tuning[..], &["--peer", &source.address, "--peer", &sink.address]].concat());
    publish_until("the two cheap links have displaced the dear one", &middle, (2, 0));
    middle.signal(Signal::STOP);
    publish_until("the dear link has taken over", &sink, (1, 0));
    middle.signal(Signal::CONT);
    publish_until("the dear link stands by again", &sink, (1, 1));
    publish_until("the cheap ones forward", &middle, (2, 0));
    ticker.publish(10);
    expect(&mut subscriber, 0..ticker.published);
}

#[test]
fn a_cost_that_is_out_of_range_is_refused_by_name() {
    for peer in ["127.0.0.1:1,cost=0", "127.0.0.1:1,cost=70000", "127.0.0.1:1,price=3"] {
        let output =
            tamis().args(["run", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", "--peer", peer]).output();
        let output = output.unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("cost"),
            "{output:?}"
        );
    }
}

#[test]
fn a_router_is_ready_once_it_has_its_links_or_has_waited_long_enough() {
    let is_ready = |router: &Router| router.request("GET", "/readyz", "").0 == 200;
    let address = format!("{}:17420", own_loopback());
    let [patient, hasty] = ["timeout.ready_ms=600000", "timeout.ready_ms=100"]
        .map(|it| Router::start(&["--peer", &address, "--set", it]));
    eventually("one has given up waiting", || is_ready(&hasty).then_some(()));
    assert!(!is_ready(&patient));
    let _peer = Router::start(&["--listen", &address]);
    eventually("the other has its link", || is_ready(&patient).then_some(()));
}

#[test]
fn both_ends_show_a_dead_link_as_down_under_the_peers_name() {
    for dying in 0..2 {
        let called = Router::start(&["--name", "called"]);
        let caller = Router::start(&["--name", "caller", "--peer", &called.address]);
        let (routers, name) = ([called, caller], ["called", "caller"][dying]);
        let shows = |value: &str| {
            let metrics = routers[1 - dying].request("GET", "/metrics", "").1;
            let lines = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("tamis_link_up{")));
            matches!(lines[..], [line] if line.contains(&format!("peer=\"{name}\"")) && line.ends_with(value))
        };
        eventually("the link is up", || shows(" 1").then_some(()));
        routers[dying].signal(Signal::KILL);
        eventually("the link is down", || shows(" 0").then_some(()));
    }
}
