//! Revisions under traffic, and clients that are older than they are.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tamis_client::{Code, Error, EventBuilder, EventType, Message, Params};
use tamis_kit::network::chain;
use tamis_kit::process::{PATIENCE, Router, eventually};
use tamis_kit::raw::{Raw, hello};
use tamis_wire::frame::put_event;
use tamis_wire::message::{Reply, Request, RequestId, SubscriptionId};

use crate::{Publisher, assert_says, next, replace, replace_with, schema};

const FIRST: &str = "n u64!, t i64!, place string";

#[test]
fn under_traffic_on_three_routers_each_subscriber_goes_on_without_loss_or_is_told_why_not() {
    let routers = chain(&[]);
    let mut old = Publisher::new(&routers[0], FIRST);
    let filters = ["", "t > 20", "t * 2 BETWEEN 41 AND 1000", "place = 'north'"];
    let subscribe = |router: &Router, filter| {
        let mut client = router.client();
        client.subscribe("t", filter, Params::new()).map(|_| (filter, client)).unwrap()
    };
    let subscribers =
        Vec::from_iter(routers.iter().flat_map(|router| filters.map(|filter| subscribe(router, filter))));
    let is_over = AtomicBool::new(false);
    let (count, new_rows) = std::thread::scope(|scope| {
        let steady = scope.spawn(|| {
            let rows = (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
            rows.map(|n: u64| old.publish(json!({"n": n, "t": n % 40, "place": "north"}))).count() as u64
        });
        let after_more = || {
            let before = routers[0].stat("events_in");
            eventually("more events", || (routers[0].stat("events_in") > before + 200).then_some(()));
        };
        after_more();
        replace(&routers[1], "n u64!, t f64!, site string");
        after_more();
        let new_rows = routers.each_ref().map(|router| {
            eventually("the revision spreads", || (router.get("/v1/types/t")["revision"] == 1).then_some(()));
            let row = json!({"n": u64::MAX, "t": 20.5, "site": "south"});
            Publisher::new(router, "n u64!, t f64!, site string").publish(row.clone());
            row
        });
        after_more();
        is_over.store(true, Ordering::Relaxed);
        (steady.join().unwrap(), new_rows)
    });
    for (filter, mut client) in subscribers {
        let (mut due, mut new) = (
            (0..count).filter(|n| filter.is_empty() || filter.starts_with('p') || n % 40 > 20).peekable(),
            vec![],
        );
        while due.peek().is_some() || new.len() < new_rows.len() {
            match next(&mut client) {
                told if filter.starts_with('p') && told.is_string() => {
                    assert_says(told, "renamed to `site`");
                    break;
                }
                row if row["n"] == u64::MAX => new.push(row),
                row => {
                    let n = due.next().unwrap();
                    assert_eq!(
                        (row["n"].as_u64(), row["t"].as_f64()),
                        (Some(n), Some((n % 40) as f64)),
                        "{filter}: {row}"
                    );
                    assert_eq!(row.get("site").or(row.get("place")).unwrap(), "north");
                }
            }
        }
        assert!(if filter.starts_with('p') {
            new.is_empty() && due.peek().is_some()
        } else {
            new == new_rows
        });
    }
}

#[test]
fn a_publisher_whose_values_a_field_no_longer_holds_is_told() {
    let router = Router::start(&[]);
    let mut old = Publisher::new(&router, "zip i64!");
    replace(&router, "zip string!");
    assert_says(old.client.sync().unwrap_err(), "`zip` (i64) is now `zip` (optional string)");
    assert_says(router.client().advertise(schema("zip i64!")).unwrap_err(), "has been replaced");
    Publisher::new(&router, "zip string!").publish(json!({"zip": "01234"}));
}

#[test]
fn structs_of_either_definition_are_sent_and_read() {
    #[derive(EventType, Debug, PartialEq)]
    #[tamis(name = "t")]
    struct Old {
        t: i64,
    }
    #[derive(EventType, Debug, PartialEq)]
    #[tamis(name = "t")]
    struct New {
        t: f64,
        more: Option<bool>,
    }

    let (router, news) = (
        Router::start(&[]),
        [New { t: 1.0, more: None }, New { t: 2.5, more: Some(true) }, New { t: 3.0, more: None }],
    );
    let mut client = router.client();
    client
        .subscribe("t", "t > 0", Params::new())
        .and_then(|_| client.send(&Old { t: 1 }))
        .and_then(|()| client.sync())
        .unwrap();
    replace(&router, "t f64!");
    client.send(&news[1]).and_then(|()| client.send(&Old { t: 3 })).and_then(|()| client.sync()).unwrap();
    for due in news {
        let mut delivery = loop {
            if let Message::Event(delivery) = client.recv_timeout(PATIENCE).unwrap().unwrap() {
                break delivery;
            }
        };
        assert_eq!((delivery.decode::<New>().unwrap(), delivery.matched().len()), (due, 1));
    }
    let (publication, mut own) =
        (client.advertise(schema("t f64!")).unwrap(), EventBuilder::new(schema("t f64!")));
    let misused = client.publish(&publication, own.put("t", 1.0).unwrap().finish().unwrap());
    assert!(matches!(misused, Err(Error::Misuse(_))), "{misused:?}");
}

#[test]
fn a_client_of_release_1_publishes_on_and_its_subscription_is_told() {
    let (router, request) = (Router::start(&[]), RequestId(0));
    let (mut old, mut bytes, params) = (Raw::connect(&router), hello(), Params::new());
    Request::Advertise { request, schema: schema(FIRST).into() }.put_frame(&mut bytes);
    Request::Subscribe {
        request,
        id: SubscriptionId(1),
        type_name: "t".into(),
        filter: String::new(),
        params,
    }
    .put_frame(&mut bytes);
    old.socket.write_all(&bytes).unwrap();
    old.read_until(|raw| raw.replies().iter().filter(|it| matches!(it, Reply::Done { .. })).count() == 2);
    replace(&router, "n u64!, t i64!, place string, tags json");
    replace(&router, "n u64!, t f64!, site string, tags json");
    let mut subscriber = router.client();
    subscriber.subscribe("t", "t = 7", Params::new()).unwrap();
    let (mut builder, mut frame) = (EventBuilder::new(schema(FIRST)), vec![]);
    let event = tamis_wire::json::read_event(r#"{"n": 1, "t": 7, "place": "x"}"#, &mut builder).unwrap();
    put_event(tamis_wire::frame::TypeId(0), event.as_bytes(), &mut frame);
    let replies = old.finish(&frame);
    assert_eq!(next(&mut subscriber), json!({"n": 1, "t": 7.0, "site": "x", "tags": null}));
    let mut described =
        replies.iter().filter_map(|it| if let Reply::Type { schema, .. } = it { Some(schema) } else { None });
    assert_eq!(**described.next_back().unwrap(), schema("n u64!, t i64!, place string, tags string"));
    assert!(
        matches!(replies.last(), Some(Reply::Ended { refusal, .. }) if refusal.message.contains("upgrade")),
        "{replies:?}"
    );
}

#[test]
fn a_rename_can_be_named_and_a_bad_replacement_changes_nothing() {
    let router = Router::start(&[]);
    assert_eq!(replace_with(&router, "id i64*, a i64, b i64", "").0, 201);
    for (fields, query, words) in
        [("id u64*, a i64, b i64", "", "discard"), ("id i64*, c i64", "&rename.x=c", "no field `x`")]
    {
        let (status, problem) = replace_with(&router, fields, query);
        assert_eq!((status, &router.get("/v1/types/t")["revision"]), (409, &json!(null)));
        assert_says(problem, words);
    }
    assert_eq!(
        replace_with(&router, "id i64*, c i64", "&rename.b=c").1["changes"],
        json!(["dropped `a`", "renamed `b` to `c`"])
    );
    let again = replace_with(&router, "id i64*, c i64", "").1;
    assert_eq!((&again["changes"], &again["revision"]), (&json!([]), &json!(1)));
}

#[test]
fn a_publisher_may_widen_a_field_and_only_an_operator_may_do_more() {
    let (folder, secret) = (tempfile::TempDir::new().unwrap(), "feed-0123456789abcdef");
    let tokens = folder.path().join("tokens.toml");
    std::fs::write(
        &tokens,
        format!("[[token]]\nname = 'feed'\nsecret = '{secret}'\npublish = ['t']\ndeclare = true"),
    )
    .unwrap();
    let router = Router::start(&["--tokens", tokens.to_str().unwrap()]);
    let (mut client, first) =
        (router.client_with(|options| options.token = Some(secret.to_owned())), schema("t i64"));
    client.declare(first.clone()).unwrap();
    let renamed = client.declare(first.replaced(&schema("u i64"), &[], false).unwrap().0);
    assert!(matches!(&renamed, Err(Error::Refused(refusal)) if refusal.code == Code::Denied), "{renamed:?}");
    client.declare(first.widened(first.find("t").unwrap(), "f64".parse().unwrap()).unwrap()).unwrap();
}
