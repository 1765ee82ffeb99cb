//! Promises 1 to 6.

use tamis_client::{Code, Field, FieldType, GapReason, Message, Params, Schema, Value};
use tamis_kit::process::PATIENCE;
use tamis_kit::ticks::{Got, Setup, expect, expect_no_more, next, number, schema};

tamis_kit::in_every_setup!(
    a_connection_gets_one_copy_of_what_matches_and_knows_which,
    each_publishers_events_arrive_in_order,
    events_of_every_size_arrive_whole,
    a_loss_is_announced_in_its_place,
    an_acknowledged_change_is_in_force,
    an_update_neither_loses_nor_doubles_nor_leaks,
    a_subscription_waits_for_its_type,
    a_type_grows_under_its_subscribers,
);

fn a_connection_gets_one_copy_of_what_matches_and_knows_which(setup: &Setup) {
    let rig = setup.start(&[]);
    let (mut publisher, mut subscriber, mut bystander) = (rig.publisher(0), rig.client(), rig.client());
    let low = subscriber.subscribe("tick", "digit < 3", Params::new()).unwrap();
    let even = subscriber.subscribe("tick", "n % 2 = 0", Params::new()).unwrap();
    bystander.subscribe("tick", "digit > 9", Params::new()).unwrap();
    publisher.publish(2_000);
    for n in 0..2_000 {
        let wanted: Vec<_> =
            [(low, n % 10 < 3), (even, n % 2 == 0)].iter().filter(|s| s.1).map(|s| s.0).collect();
        if !wanted.is_empty() {
            let Some(Message::Event(mut delivery)) = subscriber.recv_timeout(PATIENCE).unwrap() else {
                panic!()
            };
            assert_eq!((number(delivery.event(), "n"), delivery.matched()), (n, &wanted[..]));
        }
    }
    expect_no_more(&mut subscriber);
    expect_no_more(&mut bystander);
}

fn each_publishers_events_arrive_in_order(setup: &Setup) {
    const EVENTS: u64 = 20_000;
    let rig = setup.start(&[]);
    let publishers: Vec<_> = (0..3).map(|source| rig.publisher(source)).collect();
    let mut subscribers = [rig.client(), rig.client()];
    for subscriber in &mut subscribers {
        subscriber.subscribe("tick", "", Params::new()).unwrap();
    }
    std::thread::scope(|scope| {
        for mut publisher in publishers {
            scope.spawn(move || (0..EVENTS / 500).for_each(|_| publisher.publish(500)));
        }
        for subscriber in &mut subscribers {
            scope.spawn(move || {
                let mut expected = [0; 3];
                while expected != [EVENTS; 3] {
                    let got = subscriber.recv_timeout(PATIENCE).unwrap();
                    let Some(Message::Event(delivery)) = got else { panic!("unexpected {got:?}") };
                    let expected = &mut expected[number(delivery.event(), "source") as usize];
                    assert_eq!(number(delivery.event(), "n"), *expected);
                    *expected += 1;
                }
            });
        }
    });
}

fn events_of_every_size_arrive_whole(setup: &Setup) {
    let rig = setup.start(&[]);
    let (mut publisher, mut subscriber) = (rig.publisher(0), rig.client());
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    for bytes in [0, 1, 1_300, 1_500, 16_350, 16_384, 3, 65_536, 300_000, (1 << 20) - 26, 7] {
        publisher = publisher.padded(bytes);
        publisher.publish(3);
        for n in publisher.next - 3..publisher.next {
            let got = subscriber.recv_timeout(PATIENCE).unwrap();
            let Some(Message::Event(delivery)) = got else { panic!("unexpected {got:?}") };
            assert_eq!(number(delivery.event(), "n"), n);
            assert!(delivery.event().field("padding") == Some(Value::Bytes(&publisher.padding)));
        }
    }
}

fn a_loss_is_announced_in_its_place(setup: &Setup) {
    let rig = setup.start(&[]);
    let (mut publisher, mut subscriber) = (rig.publisher(0), rig.client());
    subscriber.subscribe("tick", "digit = 1", Params::new()).unwrap();
    publisher.publish(20);
    publisher.client.announce_gap(&publisher.publication, Some(7)).unwrap();
    publisher.publish(10);
    expect(&mut subscriber, [1, 11]);
    let Got::Gap(gap) = next(&mut subscriber) else { panic!("the gap comes before 21") };
    assert_eq!((gap.type_name.as_deref(), gap.reason, gap.count), (Some("tick"), GapReason::Source, Some(7)));
    expect(&mut subscriber, [21]);
}

fn an_acknowledged_change_is_in_force(setup: &Setup) {
    let rig = setup.start(&[]);
    let (mut publisher, mut subscriber) = (rig.publisher(0), rig.client());
    let moving = subscriber.subscribe("tick", "n = :n", Params::new().with("n", -1)).unwrap();
    for n in (0..300).step_by(3) {
        let once =
            subscriber.subscribe("tick", &format!("n BETWEEN {n} AND {n} + 1"), Params::new()).unwrap();
        publisher.publish(1);
        expect(&mut subscriber, [n]);
        subscriber.unsubscribe(once).unwrap();
        subscriber.update_params(moving, Params::new().with("n", n + 2)).unwrap();
        publisher.publish(2);
        expect(&mut subscriber, [n + 2]);
    }
    expect_no_more(&mut subscriber);
}

fn an_update_neither_loses_nor_doubles_nor_leaks(setup: &Setup) {
    let rig = setup.start(&[]);
    let (publisher, mut subscriber) = (rig.publisher(0), rig.client());
    let id = subscriber.subscribe("tick", "digit = 0", Params::new()).unwrap();
    let flow = publisher.flow();
    // Every filter takes the zeros, and one other digit.
    let mut next_zero = 0;
    for round in 0..60 {
        let other = 1 + round % 9;
        let filter = ["digit IN (0, :other)", "digit < 1 OR n % 10 = :other"][round as usize / 2 % 2];
        match round % 2 {
            0 => subscriber.update(id, filter, Params::new().with("other", other)).unwrap(),
            _ => subscriber.update_params(id, Params::new().with("other", other)).unwrap(),
        }
        for _ in 0..40 {
            let Got::Tick(n) = next(&mut subscriber) else { panic!("nothing is lost") };
            if n % 10 == 0 {
                assert_eq!(n, next_zero);
                next_zero += 10;
            } else {
                assert_eq!(n % 10, other, "event {n} fails the filter of round {round}");
            }
        }
    }
    flow.stop();
}

fn a_subscription_waits_for_its_type(setup: &Setup) {
    let rig = setup.start(&[]);
    let mut subscriber = rig.client();
    let fitting = subscriber.subscribe("tick", "digit = 4", Params::new()).unwrap();
    let misfit = subscriber.subscribe("tick", "digti = 4", Params::new()).unwrap();
    assert!(subscriber.is_waiting(fitting) && subscriber.is_waiting(misfit));
    assert_eq!(
        subscriber.subscribe("tick", "digit =", Params::new()).unwrap_err().code(),
        Some(Code::BadFilter)
    );
    rig.publisher(0).publish(20);
    let (mut numbers, mut active, mut ended) = (vec![], None, None);
    while numbers.len() < 2 || active.is_none() || ended.is_none() {
        match subscriber.recv_timeout(PATIENCE).unwrap().unwrap() {
            Message::Event(delivery) => numbers.push(number(delivery.event(), "n")),
            Message::Active(id) => active = Some(id),
            Message::Ended(id, refusal) => ended = Some((id, refusal.message.contains("`digit`"))),
            other => panic!("unexpected {other:?}"),
        }
    }
    assert_eq!((numbers, active, ended), (vec![4, 14], Some(fitting), Some((misfit, true))));
    assert!(!subscriber.is_waiting(fitting));
}

fn a_type_grows_under_its_subscribers(setup: &Setup) {
    let rig = setup.start(&[]);
    let (mut old, mut subscriber, mut new) = (rig.publisher(0), rig.client(), rig.client());
    subscriber.subscribe("tick", "digit = 0", Params::new()).unwrap();
    let with = |field| Schema::new("tick", [schema().fields(), &[field]].concat()).unwrap();
    let refusal = new.advertise(with(Field::required("note", FieldType::String))).unwrap_err();
    assert!(refusal.code() == Some(Code::Conflict) && refusal.to_string().contains("`note`"), "{refusal}");
    let grown = new.advertise(with(Field::optional("note", FieldType::String))).unwrap();
    let mut builder = tamis_client::EventBuilder::new(grown.schema().clone());
    builder
        .put("source", 1)
        .unwrap()
        .put("n", 50)
        .unwrap()
        .put("digit", 0)
        .unwrap()
        .put("padding", "")
        .unwrap();
    new.publish(&grown, builder.put("note", "grüß").unwrap().finish().unwrap()).unwrap();
    new.sync().unwrap();
    for note in [Some(Value::Str("grüß")), None] {
        let Some(Message::Event(delivery)) = subscriber.recv_timeout(PATIENCE).unwrap() else { panic!() };
        assert_eq!(delivery.event().field("note"), note);
        old.publish(10);
    }
}
