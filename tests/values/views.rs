//! Views on one router, through the Rust client.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tamis_client::{
    Client, Code, Error, EventBuilder, EventType, Message, OnSlow, Options, Params, Schema, Since,
};
use tamis_kit::network::cpus;
use tamis_kit::process::{PATIENCE, Router};
use tamis_kit::raw::{Raw, hello};
use tamis_kit::ticks::number;
use tamis_wire::frame::Kind;
use tamis_wire::message::{Reply, Request, RequestId, SubscriptionId};

use crate::Got::{Current, Left, Value};
use crate::{Map, Thing, publish, thing};

#[test]
fn a_view_gets_the_values_so_far_then_a_marker_then_every_change() {
    let router = Router::start(&[]);
    let mut publisher = router.client();
    publish(&mut publisher, [thing(1, 50), thing(2, 5), thing(1, 6), thing(3, 7), thing(3, 70)]);
    let mut map = Map::open(&router, "x < 10");
    assert_eq!(map.until_current(), [Value(1, 6), Value(2, 5)]);
    publish(&mut publisher, [thing(3, 1), thing(3, 2), thing(4, 99), thing(3, 30), thing(3, 40)]);
    [4, 2, 77].into_iter().for_each(|id| publisher.send_delete(&thing(id, 0)).unwrap());
    publish(&mut publisher, [thing(2, 9)]);
    assert_eq!([(); 5].map(|()| map.next()), [Value(3, 1), Value(3, 2), Left(3), Left(2), Value(2, 9)]);
    assert_eq!(router.stat("keys"), 3);
}

#[test]
fn a_move_sends_only_the_difference() {
    let router = Router::start(&[]);
    publish(&mut router.client(), (0..5_000).map(|id| thing(id, id)));
    let mut map = Map::open(&router, "x BETWEEN 100 AND 199");
    assert_eq!(map.until_current().len(), 100);
    assert_eq!(map.pan("x BETWEEN 102 AND 201"), [Value(200, 200), Value(201, 201), Left(100), Left(101)]);
    assert_eq!(map.pan("x >= 102 AND x <= 201"), []);
}

#[test]
fn a_view_that_moves_away_and_back_unread_ends_up_whole() {
    let router = Router::start(&[]);
    let note = "n".repeat(500);
    publish(&mut router.client(), (0..20_000).map(|id| Thing { id, x: id % 2, note: note.clone() }));
    let mut map = Map::open(&router, "x = 0");
    map.next();
    map.client.update(map.view, "x = 1", Params::new()).unwrap();
    // What had come for the first filter is not shown now, though the router has sent it.
    while let Some(got) = map.next_within(Duration::ZERO).filter(|_| map.table.len() < 10) {
        assert!(!matches!(got, Value(_, 0)), "{got:?} fails the filter");
    }
    map.pan("x = 0");
    assert!(map.table.iter().map(|(&id, &x)| (id, x)).eq((0..20_000).step_by(2).map(|id| (id, 0))));
}

#[test]
fn a_connection_gets_a_value_once_and_keeps_it_while_any_view_wants_it() {
    let router = Router::start(&[]);
    publish(&mut router.client(), (0..6).map(|id| thing(id, id)));
    let mut map = Map::open(&router, "x <= 3");
    map.client.subscribe("thing", "x >= 2", Params::new()).unwrap();
    assert_eq!(map.until_current(), Vec::from_iter((0..6).map(|id| Value(id, id))));
    map.client.unsubscribe(map.view).unwrap();
    assert_eq!(map.until_current(), [Left(0), Left(1)]);
}

#[test]
fn a_key_expires_unless_it_is_written_again() {
    #[derive(EventType)]
    #[tamis(name = "thing", expire = "300ms")]
    struct Brief {
        #[tamis(key)]
        id: u64,
        x: u64,
    }
    let router = Router::start(&[]);
    let (mut publisher, mut map) = (router.client(), Map::open(&router, ""));
    let began = Instant::now();
    publisher.send(&Brief { id: 1, x: 0 }).unwrap();
    while map.next_within(Duration::from_millis(20)) != Some(Left(1)) {
        publisher.send(&Brief { id: 2, x: 0 }).and_then(|()| publisher.sync()).unwrap();
    }
    assert!(began.elapsed() >= Duration::from_millis(300));
    map.comes_to([]);
    assert_eq!(router.stat("keys"), 0);
}

#[test]
fn every_gives_the_newest_value_of_a_key_at_most_so_often() {
    let (router, every) = (Router::start(&[]), Duration::from_millis(200));
    let mut publisher = router.client();
    publish(&mut publisher, [thing(9, 9)]);
    for current in [true, false] {
        let began = Instant::now();
        let mut map = Map::open_with(&router, "id = 1 OR id = 9", |options| {
            (options.current, options.every) = (current, every)
        });
        (0..300).for_each(|x| publish(&mut publisher, [thing(1, x)]));
        let all =
            Vec::from_iter(std::iter::repeat_with(|| map.next()).take_while(|&got| got != Value(1, 299)));
        let earlier = all.iter().filter(|got| matches!(got, Value(1, _))).count() as u32;
        assert!(earlier >= 1 && every * earlier <= began.elapsed(), "{all:?} in {:?}", began.elapsed());
        assert_eq!([Value(9, 9), Current].map(|got| all.contains(&got)), [current; 2]);
    }
}

#[test]
fn after_a_reconnection_the_keys_that_left_meanwhile_leave() {
    let mut router = Router::start(&[]);
    publish(&mut router.client(), [thing(1, 1), thing(2, 2), thing(3, 3)]);
    let mut map = Map::open_with(&router, "x < 10", |options| options.reconnect = PATIENCE);
    map.until_current();
    router.signal(Signal::KILL);
    router.wait();
    let router = Router::start(&["--listen", &router.address]);
    publish(&mut router.client(), [thing(1, 5), thing(2, 20), thing(4, 4)]);
    assert_eq!(map.until_current(), [Value(1, 5), Value(4, 4), Left(2), Left(3)]);
}

#[test]
fn a_source_that_sends_old_events_again_changes_no_value() {
    let cores = format!("{0},{0}", cpus()[0]);
    let router = Router::start(&["--cores", &cores]);
    let copies = [(); 3].map(|()| router.client_with(|options| options.source = Some("feed@1".into())));
    for (mut copy, steps) in copies.into_iter().zip([4, 2, 3]) {
        publish(&mut copy, [thing(1, 1), thing(2, 1)]);
        if steps >= 3 {
            copy.send_delete(&thing(2, 0)).unwrap();
        }
        publish(&mut copy, (steps >= 4).then(|| thing(1, 2)));
        assert_eq!(Map::open(&router, "").until_current(), [Value(1, 2)]);
    }
}

#[test]
fn plain_subscribers_see_every_event_and_nothing_else() {
    let router = Router::start(&[]);
    let (mut publisher, mut plain, mut release_1) = (router.client(), router.client(), Raw::connect(&router));
    publish(&mut publisher, [thing(1, 1)]);
    plain.subscribe("thing", "x < 10", Params::new()).unwrap();
    let (mut opening, request, type_name) = (hello(), RequestId(0), "thing".to_owned());
    Request::Subscribe {
        request,
        id: SubscriptionId(1),
        type_name,
        filter: String::new(),
        params: Params::new(),
    }
    .put_frame(&mut opening);
    std::io::Write::write_all(&mut release_1.socket, &opening).unwrap();
    release_1.read_until(|raw| raw.replies().contains(&Reply::Done { request }));
    publisher.send_delete(&thing(1, 0)).unwrap();
    publish(&mut publisher, [thing(1, 2), thing(1, 50), thing(1, 2), thing(1, 3)]);
    let mut next = || match plain.recv_timeout(PATIENCE).unwrap() {
        Some(Message::Event(delivery)) => number(delivery.event(), "x"),
        other => panic!("{other:?}"),
    };
    assert_eq!([(); 3].map(|()| next()), [2, 2, 3]);
    release_1.read_until(|raw| raw.frames().filter(|frame| frame.header.kind() == Kind::EVENT).count() == 4);
    assert!(release_1.frames().all(|frame| [Kind::EVENT, Kind::REPLY].contains(&frame.header.kind())));
}

#[test]
fn a_type_may_gain_a_key_and_keeps_it() {
    let (router, keyed) = (Router::start(&[]), Thing::schema().unwrap());
    let fields = keyed.fields().iter().map(|field| tamis_client::Field::optional(&field.name, field.kind));
    let (plain, mut client) = (Schema::new("thing", fields.collect()).unwrap(), router.client());
    let publication = client.advertise(plain.clone()).unwrap();
    let mut viewer = router.client_with(|options| options.current = true);
    let refused = viewer.subscribe("thing", "", Params::new()).unwrap_err();
    assert!(refused.to_string().contains("has no key"), "{refused}");

    let with_key = |key, expiry| plain.clone().with_key([key], expiry).unwrap();
    client.declare(with_key("id", None)).unwrap();
    client.declare(plain.clone()).unwrap();
    for (other, cause) in
        [(with_key("x", None), "with the key `id`"), (with_key("id", Some(PATIENCE)), "to expire never")]
    {
        assert!(client.declare(other).unwrap_err().to_string().contains(cause));
    }
    let mut builder = EventBuilder::new(plain);
    for id in [Some(1_u64), None, Some(2)] {
        id.map(|id| builder.put("id", id).unwrap());
        client.publish(&publication, builder.put("x", 7).unwrap().finish().unwrap()).unwrap();
    }
    let Err(Error::Rejected { nth: 2, refusal }) = client.sync() else {
        panic!("the event without a key was taken")
    };
    assert_eq!(
        (refusal.code, &refusal.message[..]),
        (Code::BadEvent, "it has no `id`, which the key of `thing` needs")
    );
    assert_eq!(Map::open(&router, "").until_current(), [Value(1, 7), Value(2, 7)]);
}

#[test]
fn a_view_goes_with_no_history_and_no_policy() {
    let router = Router::start(&[]);
    let adjustments: [fn(&mut Options); 2] = [|it| it.since = Since::Start, |it| it.on_slow = OnSlow::Block];
    for adjust in adjustments {
        let mut options = Options::default();
        options.current = true;
        adjust(&mut options);
        let refused = Client::connect_with(&router.address, &options).err().unwrap();
        assert!(refused.to_string().contains("a view gets the newest values"), "{refused}");
    }
}

#[test]
fn values_that_are_larger_than_a_readers_window_all_come() {
    let router = Router::start(&[]);
    let large = |id| Thing { id, x: id, note: "n".repeat([130_000, 900_000][id as usize % 2]) };
    publish(&mut router.client(), (0..20).map(large));
    assert_eq!(Map::open(&router, "").until_current().len(), 20);
}
