//! Views across routers.

use std::collections::BTreeMap;

use rustix::process::Signal;
use tamis_client::{Message, Params};
use tamis_kit::network::{await_links, chain, link_total, triangle};
use tamis_kit::process::{PATIENCE, Router, eventually, own_loopback, real_data, tamis};

use crate::Got::{Left, Value};
use crate::{Map, publish, thing};

#[test]
fn a_link_gets_a_value_only_if_it_wanted_the_old_one_or_the_new() {
    let [first, middle, last] = chain(&[]);
    let mut publisher = first.client();
    publish(&mut publisher, (0..1_000).map(|id| thing(id, id)));
    let mut maps = [(); 2].map(|()| Map::open(&last, "x < 3"));
    maps.iter_mut().for_each(|map| assert_eq!(map.until_current().len(), 3));
    publish(&mut publisher, (1..1_000).map(|id| thing(id, id + 5)).chain([thing(500, 1)]));
    maps.iter_mut().for_each(|map| map.comes_to([(0, 0), (500, 1)]));
    // Three values, two keys that left and one that came.
    assert_eq!([&first, &middle].map(|router| link_total(router, "events_out")), [0, 0]);
    assert_eq!(first.stat("values_out"), 6);
    assert_eq!([&middle, &last].map(|router| router.stat("keys_copied")), [2, 2]);
    drop(maps);
    eventually("the copies go", || {
        (middle.stat("keys_copied") + middle.stat("views") + first.stat("views") == 0).then_some(())
    });
}

#[test]
fn a_key_leaves_when_its_publisher_moves_and_writes_what_the_view_does_not_want() {
    let [first, middle, last] = chain(&[]);
    publish(&mut first.client(), [thing(1, 1), thing(2, 2), thing(3, 3)]);
    let mut map = Map::open(&middle, "x < 10");
    map.until_current();
    let mut moved = last.client();
    publish(&mut moved, [thing(1, 50), thing(2, 4)]);
    moved.send_delete(&thing(3, 0)).and_then(|()| moved.sync()).unwrap();
    map.comes_to([(2, 4)]);
    eventually("each key is at one router", || {
        ([&first, &last].map(|it| it.stat("keys")) == [0, 2]).then_some(())
    });
    assert_eq!(Map::open(&first, "").until_current(), [Value(1, 50), Value(2, 4)]);
}

#[test]
fn a_view_is_mended_after_a_failover_and_keeps_what_stays() {
    let [source, middle, sink] = triangle();
    let mut publisher = source.client();
    publish(&mut publisher, [thing(1, 1), thing(2, 2), thing(3, 3)]);
    let mut map = Map::open(&sink, "x < 10");
    map.until_current();
    middle.signal(Signal::STOP);
    publish(&mut publisher, [thing(2, 20), thing(3, 4)]);
    middle.signal(Signal::KILL);
    let mut got = [(); 2].map(|()| map.next());
    got.sort_unstable();
    assert_eq!(got, [Value(3, 4), Left(2)]);
}

#[test]
fn what_a_lost_route_has_left_enters_no_view_and_goes_when_the_route_is_back() {
    let first = Router::start(&[]);
    let start_middle = |address: &str| Router::start(&["--listen", address, "--peer", &first.address]);
    let mut middle = start_middle(&format!("{}:0", own_loopback()));
    let last = Router::start(&["--peer", &middle.address, "--set", "repair.hold_ms=600000"]);
    await_links(&middle, 2, 0);
    let mut publisher = first.client();
    publish(&mut publisher, [thing(1, 1), thing(2, 2), thing(3, 3), thing(4, 4)]);
    let mut map = Map::open(&last, "x < 10");
    map.comes_to([(1, 1), (2, 2), (3, 3), (4, 4)]);
    middle.signal(Signal::KILL);
    middle.wait();
    await_links(&last, 0, 0);
    assert_eq!(Map::open(&last, "").until_current(), []);

    publisher.send_delete(&thing(2, 0)).unwrap();
    publish(&mut publisher, [thing(1, 10), thing(3, 9)]);
    let _middle = start_middle(&middle.address);
    let mut got = [(); 3].map(|()| map.next());
    got.sort_unstable();
    assert_eq!(got, [Value(3, 9), Left(1), Left(2)]);
    assert_eq!(Map::open(&last, "").until_current(), [Value(1, 10), Value(3, 9), Value(4, 4)]);
    publish(&mut publisher, [thing(5, 5)]);
    assert_eq!(map.next(), Value(5, 5));
}

#[test]
fn the_keys_of_an_origin_that_is_gone_for_good_leave() {
    let [first, middle, last] = chain(&["--set", "repair.hold_ms=300"]);
    publish(&mut first.client(), [thing(1, 1)]);
    publish(&mut middle.client(), [thing(2, 2)]);
    let mut map = Map::open(&last, "");
    assert_eq!(map.until_current(), [Value(1, 1), Value(2, 2)]);
    first.signal(Signal::KILL);
    assert_eq!(map.next(), Left(1));
}

#[test]
fn routers_that_meet_agree_on_the_newer_value() {
    let routers = [(); 2].map(|()| Router::start(&[]));
    publish(&mut routers[0].client(), [thing(1, 10), thing(3, 10)]);
    publish(&mut routers[1].client(), [thing(1, 11), thing(2, 11)]);
    publish(&mut routers[0].client(), [thing(2, 10)]);
    let mut maps = routers.each_ref().map(|router| Map::open(router, ""));
    let (status, _) =
        routers[0].request("POST", "/v1/links", &format!(r#"{{"peer": "{}"}}"#, routers[1].address));
    assert!((200..300).contains(&status));
    maps.iter_mut().for_each(|map| map.comes_to([(1, 11), (2, 10), (3, 10)]));
}

#[test]
#[ignore = "reads the real data"]
fn real_ships_are_right_in_a_view_that_pans_two_links_away() {
    let ([first, _middle, last], path) = (chain(&[]), real_data("events/ships.csv"));
    let (text, mut newest) = (std::fs::read_to_string(&path).unwrap(), BTreeMap::new());
    for row in text.lines().skip(1).map(|line| Vec::from_iter(line.split(','))) {
        newest.insert(row[0].to_owned(), [row[2], row[3]].map(|cell| cell.parse::<f64>().unwrap()));
    }
    let mut client = last.client_with(|options| options.current = true);
    let square = |[south, west]: [f64; 2]| Params::new().with("s", south).with("w", west);
    let filter = "LAT BETWEEN :s AND :s + 0.5 AND LON BETWEEN :w AND :w + 1";
    let view = client.subscribe("ships", filter, square([29.5, -95.5])).unwrap();
    let published = tamis()
        .args(["pub", "ships", "--key", "MMSI", "--router", &first.address])
        .arg(path)
        .output()
        .unwrap();
    assert!(published.status.success());
    let mut shown = BTreeMap::new();
    for corner @ [south, west] in
        [[29.5, -95.5], [29.25, -95.25], [29.5, -90.5], [47.25, -123.0], [0.0, 0.0], [40.5, -74.5]]
    {
        client.update_params(view, square(corner)).unwrap();
        loop {
            let text = |event: tamis_client::Event<'_>, name| {
                tamis_wire::text::Plain(event.field(name).unwrap()).to_string()
            };
            match client.recv_timeout(PATIENCE).unwrap().unwrap() {
                Message::Event(it) => {
                    _ = shown.insert(
                        text(it.event(), "MMSI"),
                        ["LAT", "LON"].map(|name| text(it.event(), name).parse().unwrap()),
                    )
                }
                Message::Left(left) => _ = shown.remove(&text(left.event(), "MMSI")).unwrap(),
                Message::Current => break,
                _ => {}
            }
        }
        let mut due = newest.clone();
        due.retain(|_, [lat, lon]| (south..=south + 0.5).contains(lat) && (west..=west + 1.0).contains(lon));
        assert_eq!(shown, due);
        assert_eq!(due.len() > 50, south > 0.0, "{} ships at {corner:?}", due.len());
    }
}
