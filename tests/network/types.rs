//! Types spread, grow and conflict across routers.

use tamis_client::{GapReason, Params};
use tamis_kit::network::{Got, Ticker, await_links, chain, expect, link_total, links, next, schema};
use tamis_kit::process::{Router, eventually};

#[test]
fn a_declared_type_is_known_everywhere_and_to_a_router_that_joins() {
    let [first, _middle, last] = chain(&[]);
    first.client().declare(schema(&[])).unwrap();
    let newcomer = Router::start(&["--peer", &last.address]);
    assert_eq!(*last.client().describe("tick").unwrap().unwrap(), schema(&[]));
    await_links(&newcomer, 1, 0);
    assert_eq!(*newcomer.client().describe("tick").unwrap().unwrap(), schema(&[]));
}

#[test]
fn a_type_grows_while_old_and_new_clients_run_side_by_side() {
    let [first, middle, last] = chain(&[]);
    let (mut old_ticker, mut old) = (Ticker::new(&first, &[]), last.client());
    old.subscribe("tick", "digit = 1", Params::new()).unwrap();
    let mut new_ticker = Ticker::new(&middle, &["added"]);
    let (mut with, mut without) = (first.client(), last.client());
    with.subscribe("tick", "added >= 108", Params::new()).unwrap();
    without.subscribe("tick", "added IS NULL AND digit = 2", Params::new()).unwrap();

    new_ticker.published = 100;
    new_ticker.publish(10);
    expect(&mut old, [101]);
    expect(&mut with, [108, 109]);
    old_ticker.publish(10);
    expect(&mut old, [1]);
    expect(&mut without, [2]);
}

#[test]
fn conflicting_definitions_are_reported_and_never_mixed() {
    let [left, right] = [(); 2].map(|()| Router::start(&[]));
    let mut tickers = [Ticker::new(&left, &["west"]), Ticker::new(&right, &["east"])];
    let mut subscribers = [left.client(), right.client()];
    for subscriber in &mut subscribers {
        subscriber.subscribe("tick", "", Params::new()).unwrap();
    }
    let bridge = Router::start(&["--peer", &left.address, "--peer", &right.address]);
    await_links(&bridge, 2, 0);
    let conflict = eventually("the conflict is reported", || {
        links(&bridge).iter().find_map(|link| Some(link["conflicts"][0].as_str()?.to_owned()))
    });
    assert!(["tick", "west", "east"].iter().all(|word| conflict.contains(word)), "{conflict}");
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(next(subscriber), Got::Gap(GapReason::Route)));

    tickers[1].published = 100;
    tickers.iter_mut().for_each(|ticker| ticker.publish(10));
    for (subscriber, own) in subscribers.iter_mut().zip([0..10, 100..110]) {
        let ticks = std::iter::repeat_with(|| next(subscriber)).filter(|got| !matches!(got, Got::Gap(_)));
        assert!(ticks.take(10).eq(own.map(Got::Tick)));
    }
    assert_eq!([&left, &right].map(|router| link_total(router, "events_out")), [0, 0]);
}

#[test]
fn a_subscriber_that_joins_with_its_router_gets_what_it_missed() {
    let [source, sink] = [(); 2].map(|()| Router::start(&[]));
    let (mut ticker, mut subscriber) = (Ticker::new(&source, &[]), sink.client());
    subscriber.declare(schema(&[])).unwrap();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    ticker.publish(10);
    let _bridge = Router::start(&["--peer", &source.address, "--peer", &sink.address]);
    expect(&mut subscriber, 0..10);
    ticker.publish(1);
    expect(&mut subscriber, [10]);
}
