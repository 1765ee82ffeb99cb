//! Any wiring is safe.

use std::net::TcpListener;

use tamis_client::Params;
use tamis_kit::network::{Ticker, await_links, expect, links};
use tamis_kit::process::{Router, eventually, tamis};

/// An address at which nothing listens yet.
fn vacant_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
fn routers_that_share_one_list_of_names_deliver_each_event_once() {
    let addresses = [(); 2].map(|()| vacant_address());
    let names = addresses.each_ref().map(|address| address.replace("127.0.0.1", "localhost"));
    let [a, b] =
        addresses.map(|own| Router::start(&["--listen", &own, "--peer", &names[0], "--peer", &names[1]]));
    for router in [&a, &b] {
        await_links(router, 1, 2);
        let is_own =
            |link: &&serde_json::Value| link["problem"].as_str().is_some_and(|it| it.contains("itself"));
        assert_eq!(links(router).iter().filter(is_own).count(), 1);
    }
    let (mut ticker, mut near, mut far) = (Ticker::new(&a, &[]), a.client(), b.client());
    for subscriber in [&mut near, &mut far] {
        subscriber.subscribe("tick", "", Params::new()).unwrap();
    }
    ticker.publish(1_000);
    expect(&mut near, 0..1_000);
    expect(&mut far, 0..1_000);
}

#[test]
fn a_peer_that_is_not_there_is_down_with_a_reason_and_holds_nothing_up() {
    let address = vacant_address();
    let router = Router::start(&["--peer", &address]);
    let (mut ticker, mut subscriber) = (Ticker::new(&router, &[]), router.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    ticker.publish(1);
    expect(&mut subscriber, [0]);
    let link =
        eventually("the link has a problem", || links(&router).pop().filter(|it| it["problem"].is_string()));
    assert_eq!((link["peer"].as_str(), link["state"].as_str()), (Some(&*address), Some("down")));

    let _peer = Router::start(&["--listen", &address]);
    await_links(&router, 1, 0);
}

#[test]
fn the_demonstration_saves_traffic_and_fails_over() {
    let output = tamis().args(["demo", "network"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("summary.budget = 1") && text.contains("None is missing"), "{text}");
}
