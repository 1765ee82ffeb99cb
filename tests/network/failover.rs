//! Routers that die, hang and come back. The benchmark says how long recovery takes.

use rustix::process::Signal;
use tamis_client::{GapReason, Params};
use tamis_kit::network::{Got, Ticker, await_links, expect, fail_over, link_states, next, triangle};
use tamis_kit::process::{Router, eventually};

#[test]
fn the_standby_link_takes_over_from_a_router_that_is_killed() {
    fail_over(Signal::KILL);
}

#[test]
fn the_standby_link_takes_over_from_a_router_that_hangs() {
    fail_over(Signal::STOP);
}

#[test]
fn a_router_that_comes_back_displaces_no_link_that_works() {
    let [source, middle, sink] = triangle();
    middle.signal(Signal::STOP);
    await_links(&source, 1, 0);
    await_links(&sink, 1, 0);
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    middle.signal(Signal::CONT);
    eventually("the triangle is whole again", || {
        ticker.publish(10);
        let states = [&source, &middle, &sink].map(link_states);
        let is_linked = states.iter().all(|(forwarding, standby)| forwarding + standby == 2);
        (is_linked && states[1] == (1, 1)).then_some(())
    });
    ticker.publish(10);
    expect(&mut subscriber, 0..ticker.published);
}

#[test]
fn a_restarted_router_is_dialled_again_and_learns_the_interest_anew() {
    let source = Router::start(&[]);
    let sink = Router::start(&["--peer", &source.address]);
    let mut subscriber = sink.client();
    await_links(&source, 1, 0);
    let mut ticker = Ticker::new(&source, &[]);
    subscriber.subscribe("tick", "digit = 7", Params::new()).unwrap();
    ticker.publish(10);
    expect(&mut subscriber, [7]);

    let address = source.address.clone();
    drop(source);
    assert_eq!(next(&mut subscriber), Got::Gap(GapReason::Route));
    let source = Router::start(&["--listen", &address]);
    await_links(&source, 1, 0);
    Ticker::new(&source, &[]).publish(20);
    expect(&mut subscriber, [7, 17]);
}
