//! A feed whose types are mixed, on every way that events can take.

use rustix::process::Signal;
use tamis_client::{Message, OnSlow, Options, Since};
use tamis_kit::feed::{Feed, TYPES, expect, schema, subscribed, type_of};
use tamis_kit::network::{await_links, chain};
use tamis_kit::process::{PATIENCE, Router};
use tempfile::TempDir;

const EVENTS: u64 = 20_000;

fn from_the_start(options: &mut Options) {
    options.since = Since::Start;
}

fn is_picked(n: &u64) -> bool {
    n.is_multiple_of(3) && [1, 3].contains(&type_of(*n))
}

/// Subscribers to all and to a few, plain and with positions, and later from history.
fn every_subscriber_gets_its_own(feed: &mut Feed, sink: &Router) {
    let all_and_some = |adjust: fn(&mut Options)| {
        (
            subscribed(sink.client_with(adjust), 0..TYPES, ""),
            subscribed(sink.client_with(adjust), [1, 3], "n % 3 = 0"),
        )
    };
    let live = [all_and_some(|_| {}), all_and_some(|options| options.positions = true)];
    feed.publish(0..EVENTS);
    for (mut all, mut some) in live.into_iter().chain([all_and_some(from_the_start)]) {
        expect(&mut all, 0..EVENTS);
        expect(&mut some, (0..EVENTS).filter(is_picked));
    }
}

#[test]
fn a_feed_keeps_its_order_on_one_core_and_across_cores() {
    for (cores, source) in [("0", None), ("0,0,0", None), ("0", Some("feed")), ("0,0,0", Some("feed"))] {
        let router = Router::start(&["--cores", cores]);
        let mut feed = Feed::new(router.client_with(|options| options.source = source.map(str::to_owned)));
        every_subscriber_gets_its_own(&mut feed, &router);
    }
}

#[test]
fn a_feed_crosses_routers_that_have_other_ids_for_its_types() {
    for source in [None, Some("feed")] {
        let routers = chain(&[]);
        let far = Router::start(&[]);
        (0..TYPES).rev().for_each(|nth| far.client().declare(schema(nth)).unwrap());
        let mut feed =
            Feed::new(routers[0].client_with(|options| options.source = source.map(str::to_owned)));
        assert!(far.ctl(&["links", "add", &routers[2].address]).status.success());
        await_links(&far, 1, 0);
        every_subscriber_gets_its_own(&mut feed, &far);
    }
}

#[test]
fn copies_of_a_feed_that_overlap_give_each_event_once() {
    let router = Router::start(&[]);
    let mut subscriber = subscribed(router.client(), 0..TYPES, "");
    let mut copies =
        [(); 2].map(|()| Feed::new(router.client_with(|it| it.source = Some("feed@1".to_owned()))));
    for first in (0..EVENTS).step_by(50) {
        let copy = &mut copies[first as usize / 50 % 2];
        copy.client.set_number(1 + first).unwrap();
        copy.publish(first..first + 97);
    }
    expect(&mut subscriber, 0..EVENTS);
}

#[test]
fn a_feed_is_read_from_the_disk_by_a_router_with_other_ids_for_its_types() {
    let (folder, schemas) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let history = ["--history", folder.path().to_str().unwrap()];
    let mut router = Router::start(&history);
    Feed::new(router.client()).publish(0..EVENTS);
    router.signal(Signal::TERM);
    assert!(router.wait().success());
    let other = schemas.path().join("other.toml");
    std::fs::write(&other, "[[type]]\nname = 'other'\nfields = [{ name = 'x', type = 'bool' }]").unwrap();
    let router = Router::start(&[&history[..], &["--schema", other.to_str().unwrap()]].concat());
    expect(&mut subscribed(router.client_with(from_the_start), 0..TYPES, ""), 0..EVENTS);
    expect(
        &mut subscribed(router.client_with(from_the_start), [1, 3], "n % 3 = 0"),
        (0..EVENTS).filter(is_picked),
    );
}

#[test]
fn a_stalled_subscriber_is_told_how_many_of_each_type_it_lost_or_catches_up() {
    const FLOOD: u64 = 200_000;
    let router = Router::start(&["--set", "queue.bytes=100000"]);
    let mut dropping = subscribed(router.client(), 0..TYPES, "");
    let mut catching_up = subscribed(router.client_with(|it| it.on_slow = OnSlow::CatchUp), 0..TYPES, "");
    Feed::new(router.client()).publish(0..FLOOD);
    let (mut left, mut lost) = ([0; TYPES], 0);
    (0..FLOOD).for_each(|n| left[type_of(n)] += 1);
    while left != [0; TYPES] {
        let (name, count) = match dropping.recv_timeout(PATIENCE).unwrap().unwrap() {
            Message::Event(delivery) => (delivery.event().schema().name().to_owned(), 1),
            Message::Gap(gap) => {
                lost += gap.count.unwrap();
                (gap.type_name.clone().unwrap(), gap.count.unwrap())
            }
            _ => continue,
        };
        left[usize::from(name.as_bytes()["feed.".len()] - b'a')] -= count;
    }
    assert!(lost > 0);
    expect(&mut catching_up, 0..FLOOD);
}
