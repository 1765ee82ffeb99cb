//! Connections that break, and routers that restart.

use std::net::TcpListener;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tamis_client::{Client, Code, Error, EventType, GapReason, Params, SubscriptionId};

use crate::relay::Relay;
use crate::{Heard, PATIENCE, Tick, bare_router, connect, hear, publish, reconnecting, router};

const GAP: Heard = Heard::Gap(GapReason::Reconnect);

#[derive(EventType)]
#[tamis(name = "tick")]
struct Incompatible {
    other: bool,
}

#[derive(EventType)]
struct Tock {
    n: u32,
}

fn through(relay: &Relay) -> Client {
    Client::connect_with(&relay.address, &reconnecting(PATIENCE)).unwrap()
}

fn floor(n: u32) -> Params {
    Params::new().with("floor", n)
}

#[test]
fn a_break_is_an_error_unless_reconnecting_was_asked_for() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = Client::connect(&relay.address).unwrap();
    relay.cut(Some(&router));
    assert!(matches!(client.recv_timeout(PATIENCE), Err(Error::Broken(_))));
}

#[test]
fn the_gap_comes_in_its_place_and_then_the_latest_filters_are_in_force() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = through(&relay);
    let [high, even, gone] = [("n >= :floor", floor(0)), ("n % 2 = 0", Params::new()), ("", Params::new())]
        .map(|(filter, params)| client.subscribe_to::<Tick>(filter, params).unwrap());
    client.update_params(high, floor(5)).unwrap();
    client.unsubscribe(gone).unwrap();
    publish(&router, [7]);
    assert_eq!(hear(&mut client), Heard::Tick(7, vec![high]));

    relay.cut(Some(&router));
    publish(&router, [9]);
    assert_eq!(hear(&mut client), GAP);
    publish(&router, [1, 2, 6]);
    assert_eq!(
        [hear(&mut client), hear(&mut client)],
        [Heard::Tick(2, vec![even]), Heard::Tick(6, vec![high, even])]
    );
}

#[test]
fn requests_that_the_break_swallowed_are_made_again_in_order() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = through(&relay);
    let [old, gone] = [(); 2].map(|()| client.subscribe_to::<Tick>("n >= :floor", floor(0)).unwrap());
    relay.swallow();
    client.begin_update(old, "n = :floor", floor(1)).unwrap();
    client.begin_update_params(old, floor(2)).unwrap();
    client.begin_unsubscribe(gone).unwrap();
    let new = client.begin_subscribe("tick", "n = 3", Params::new()).unwrap();
    client.flush().unwrap();
    relay.cut(Some(&router));
    client.settle().unwrap();
    publish(&router, 0..5);
    let heard = [(); 3].map(|()| hear(&mut client));
    assert_eq!(heard, [GAP, Heard::Tick(2, vec![old]), Heard::Tick(3, vec![new])]);
}

#[test]
fn a_restarted_router_is_told_the_types_again_under_other_numbers() {
    let (first, second) = (bare_router(), bare_router());
    let relay = Relay::to(&first);
    let mut publisher = through(&relay);
    publisher.send(&Tick { n: 1 }).unwrap();
    publisher.sync().unwrap();

    let mut subscriber = connect(&second);
    subscriber.declare(Tock::schema().unwrap()).unwrap();
    let id = subscriber.subscribe_to::<Tick>("", Params::new()).unwrap();
    relay.cut(Some(&second));
    publisher.sync().expect("every event was confirmed before the break");
    publisher.send(&Tick { n: 2 }).unwrap();
    publisher.sync().unwrap();
    assert_eq!([hear(&mut subscriber), hear(&mut subscriber)], [Heard::Active(id), Heard::Tick(2, vec![id])]);
}

#[test]
fn a_router_that_stops_cleanly_is_replaced_too() {
    let (first, second) = (router(), bare_router());
    let relay = Relay::to(&first);
    let mut client = through(&relay);
    let id = client.subscribe_to::<Tick>("", Params::new()).unwrap();
    drop(first);
    relay.cut(Some(&second));
    assert_eq!(hear(&mut client), GAP);
    assert!(client.is_waiting(id));
    publish(&second, [1]);
    assert_eq!([hear(&mut client), hear(&mut client)], [Heard::Active(id), Heard::Tick(1, vec![id])]);
}

#[test]
fn events_in_doubt_are_reported_to_both_ends_and_never_doubled() {
    let router = router();
    let relay = Relay::to(&router);
    let (mut publisher, mut subscriber) = (through(&relay), connect(&router));
    let id = subscriber.subscribe_to::<Tick>("", Params::new()).unwrap();
    publisher.send(&Tick { n: 1 }).unwrap();
    publisher.sync().unwrap();
    relay.swallow();
    (2..5).for_each(|n| publisher.send(&Tick { n }).unwrap());
    publisher.flush().unwrap();
    relay.cut(Some(&router));
    assert!(matches!(publisher.sync(), Err(Error::Unconfirmed { events: 3 })));
    publisher.send(&Tick { n: 5 }).unwrap();
    publisher.sync().unwrap();
    let heard = [(); 3].map(|()| hear(&mut subscriber));
    assert_eq!(heard, [Heard::Tick(1, vec![id]), GAP, Heard::Tick(5, vec![id])]);
}

#[test]
fn what_the_new_router_refuses_ends_aloud() {
    let (first, second) = (router(), bare_router());
    connect(&second).declare(Incompatible::schema().unwrap()).unwrap();
    let relay = Relay::to(&first);
    let mut client = through(&relay);
    let id = client.subscribe_to::<Tick>("n > 5", Params::new()).unwrap();
    client.send(&Tick { n: 1 }).unwrap();
    client.sync().unwrap();
    relay.cut(Some(&second));
    assert_eq!([hear(&mut client), hear(&mut client)], [GAP, Heard::Ended(id)]);
    assert_eq!(client.send(&Tick { n: 2 }).unwrap_err().code(), Some(Code::Conflict));
}

#[test]
fn it_gives_up_in_time_and_a_later_call_tries_again() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = Client::connect_with(&relay.address, &reconnecting(Duration::from_millis(100))).unwrap();
    client.subscribe_to::<Tick>("", Params::new()).unwrap();
    relay.cut(None);
    assert!(matches!(client.recv_timeout(PATIENCE), Err(Error::Broken(_))));
    relay.cut(Some(&router));
    assert_eq!(hear(&mut client), GAP);
}

#[test]
fn a_caller_that_polls_is_not_blocked_by_an_outage_and_is_woken_after_it() {
    let router = router();
    let relay = Relay::to(&router);
    let mut client = through(&relay);
    client.subscribe_to::<Tick>("", Params::new()).unwrap();
    let wake = |client: &Client| {
        let patience = Timespec::try_from(PATIENCE).unwrap();
        assert_eq!(poll(&mut [PollFd::new(client, PollFlags::IN)], Some(&patience)), Ok(1));
    };
    relay.cut(None);
    wake(&client);
    assert!(client.recv_timeout(Duration::ZERO).unwrap().is_none());
    relay.cut(Some(&router));
    let heard = loop {
        wake(&client);
        if let Some(message) = client.recv_timeout(Duration::ZERO).unwrap() {
            break Heard::from(message);
        }
    };
    assert_eq!(heard, GAP);
}

#[test]
fn events_that_come_before_every_subscription_is_back_fall_into_the_gap() {
    let (router, mute_peer) = (router(), TcpListener::bind("127.0.0.1:0").unwrap());
    let relay = Relay::to(&router);
    let (mut client, mut publisher) = (through(&relay), connect(&router));
    let id = client.subscribe_to::<Tick>("", Params::new()).unwrap();
    let mut publish = |n| publisher.send(&Tick { n }).and_then(|()| publisher.sync()).unwrap();
    publish(0);
    assert_eq!(hear(&mut client), Heard::Tick(0, vec![id]));

    // Until this peer answers or hangs up, a subscription is in force here and not acknowledged.
    let (handle, address) = (router.handle(), mute_peer.local_addr().unwrap().to_string());
    handle.call(move |control| control.operate(|it| it.add_peer(&address))).unwrap().unwrap();
    let old = handle
        .call(|control| control.view().subscriptions(0, SubscriptionId(0)).next().unwrap().connection)
        .unwrap();
    relay.cut(Some(&router));
    while handle
        .call(move |control| control.view().subscriptions(old + 1, SubscriptionId(0)).count())
        .unwrap()
        == 0
    {
        assert!(client.recv_timeout(Duration::from_millis(1)).unwrap().is_none());
    }
    publish(1);
    drop(mute_peer);
    assert_eq!(hear(&mut client), GAP);
    publish(2);
    assert_eq!(hear(&mut client), Heard::Tick(2, vec![id]));
}
