//! Routers that hold different types under one name.

use serde_json::json;
use tamis_client::Params;
use tamis_kit::network::await_links;
use tamis_kit::process::{Router, eventually};

use crate::{Publisher, assert_says, next, replace, replace_with};

fn await_conflicts(routers: &[&Router], count: u64) {
    eventually("the conflicts are counted", || {
        routers.iter().all(|it| it.stat("type_conflicts") == count).then_some(())
    });
}

#[test]
fn a_conflict_is_counted_and_announced_until_an_operator_ends_it() {
    let [first, middle] = [(); 2].map(|()| Router::start(&[]));
    let last = Router::start(&["--peer", &middle.address]);
    let mut right = Publisher::new(&first, "id i64*, x f64");
    let mut wrong = Publisher::new(&last, "id string*");
    right.publish(json!({"id": 1, "x": 0.5}));
    wrong.publish(json!({"id": "a"}));
    assert_eq!(middle.request("POST", "/v1/links", &json!({"peer": first.address}).to_string()).0, 201);
    await_links(&middle, 2, 0);
    await_conflicts(&[&first, &middle], 1);
    let mut subscribers = [&first, &middle, &last].map(|router| {
        let mut client = router.client();
        client.subscribe("t", "", Params::new()).unwrap();
        assert_eq!(next(&mut client), "gap");
        client
    });

    replace(&first, "id i64*, x f64");
    await_conflicts(&[&first, &middle, &last], 0);
    for subscriber in &mut subscribers[1..] {
        assert_says(
            std::iter::repeat_with(|| next(subscriber)).find(|it| it != "gap").unwrap(),
            "start again",
        );
    }
    assert_says(wrong.client.sync().unwrap_err(), "start again");
    let mut viewer = last.client_with(|options| options.current = true);
    viewer.subscribe("t", "x > 0", Params::new()).unwrap();
    assert_eq!(next(&mut viewer), json!({"id": 1, "x": 0.5}));
    let mut subscriber = last.client();
    subscriber.subscribe("t", "", Params::new()).unwrap();
    right.publish(json!({"id": 2, "x": 1.5}));
    assert_eq!((next(&mut subscriber), last.stat("keys")), (json!({"id": 2, "x": 1.5}), 0));
}

#[test]
fn a_type_that_is_discarded_starts_afresh_on_every_router() {
    let first = Router::start(&[]);
    let second = Router::start(&["--peer", &first.address]);
    await_links(&second, 1, 0);
    Publisher::new(&second, "id i64*, x i64!").publish(json!({"id": 1, "x": 2}));
    assert_eq!(replace_with(&first, "id i64!, x i64*", "&discard=true").0, 200);
    eventually("it spreads", || (second.get("/v1/types/t")["key"] == json!(["x"])).then_some(()));
    Publisher::new(&second, "id i64!, x i64*").publish(json!({"id": 3, "x": 4}));
    assert_eq!(first.get("/v1/current/t")["items"], json!([{"id": 3, "x": 4}]));
    await_conflicts(&[&first, &second], 0);
}
