//! Types, connections, subscriptions, links, tuning and explain.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tamis_client::{Code, Message, Params};
use tamis_kit::process::PATIENCE;

use crate::rig::{Rig, assert_has, definition, ending, next_symbol};

/// Every item of a list, and the number of its pages.
fn walk(rig: &Rig, route: &str) -> (Vec<Value>, usize) {
    let (mut items, mut pages, mut from) = (vec![], 0, Some(String::new()));
    while let Some(start) = from {
        let page = rig.get(&format!("{route}{start}")).ok();
        items.extend_from_slice(page["items"].as_array().unwrap());
        (pages, from) = (pages + 1, page["next"].as_str().map(|next| format!("&from={next}")));
    }
    (items, pages)
}

#[test]
fn types_are_declared_grown_listed_and_removed() {
    let rig = Rig::start(&[]);
    let mut trade = definition("trade");
    rig.send("POST", "/v1/types", &trade).is(201);
    rig.send("POST", "/v1/types", &trade).is(200);
    trade["fields"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "venue", "type": "string", "optional": true }));
    rig.send("PUT", "/v1/types/trade", &trade).ok();
    assert_eq!(rig.get("/v1/types/trade").ok()["fields"], trade["fields"]);
    rig.send("PUT", "/v1/types/other", &trade).refuses(400, "different types");
    rig.send("PUT", "/v1/types/other", json!({ "fields": trade["fields"] })).is(201);

    trade["fields"][1]["type"] = "f64".into();
    rig.send("POST", "/v1/types", &trade).refuses(409, "field 2 is `price` (decimal(2))");
    trade["fields"][1]["type"] = "float".into();
    rig.send("POST", "/v1/types", &trade).refuses(400, "is not a field type");

    let (types, pages) = walk(&rig, "/v1/types?limit=2");
    assert_eq!(
        (types.iter().map(|each| &each["name"]).collect::<Vec<_>>(), pages),
        (vec![&json!("other"), &json!("quote"), &json!("trade")], 2)
    );

    let _user = rig.subscriber("user", "", Params::new());
    rig.delete("/v1/types/quote").refuses(409, "in use");
    rig.delete("/v1/types/trade").is(204);
    rig.get("/v1/types/trade").refuses(404, "not declared");
}

#[test]
fn connections_are_listed_changed_and_ended() {
    let rig = Rig::start(&[]);
    let (mut first, id) = rig.subscriber("first", "", Params::new());
    let _second = rig.subscriber("second", "", Params::new());
    let (connections, pages) = walk(&rig, "/v1/connections?limit=1");
    assert_eq!((&connections[1]["name"], pages), (&json!("second"), 2));

    rig.publish("IBM", &[1]);
    assert_eq!(next_symbol(&mut first), "IBM");
    let route = format!("/v1/connections/{id}");
    let shown = rig.get(&route).ok();
    assert_eq!(
        [&shown["events_out"], &shown["subscriptions"], &shown["on_slow"]],
        [&json!(1), &json!(1), &json!("drop")]
    );
    assert_eq!(
        rig.send("PATCH", &route, json!({ "on_slow": "conflate:symbol" })).ok()["on_slow"],
        "conflate:symbol"
    );
    rig.send("PATCH", &route, json!({ "on_slow": "wait" })).refuses(400, "conflate:FIELD");

    rig.delete(&route).is(204);
    assert_eq!(ending(&mut first).code(), Some(Code::Removed));
    rig.get("/v1/connections/999").refuses(404, "no such connection");
    rig.get("/v1/connections/first").refuses(400, "first");
}

#[test]
fn a_subscription_is_changed_and_ended_and_its_client_is_told() {
    let rig = Rig::start(&[]);
    let (mut client, id) = rig.subscriber("desk", "symbol = :wanted", Params::new().with("wanted", "IBM"));
    let route = format!("/v1/subscriptions/{id}/1");
    let expected = json!({
        "connection": id, "id": 1, "type": "quote", "filter": "symbol = :wanted", "params": { "wanted": "IBM" },
        "waiting": false,
    });
    assert_eq!(rig.get(&route).ok(), expected);
    rig.send("PATCH", &route, json!({ "filter": "symbl = 'X'" })).refuses(400, "symbol");
    assert_eq!(rig.get(&route).ok(), expected);

    rig.send("PATCH", &route, json!({ "params": { "wanted": "AAPL" } })).ok();
    rig.publish("IBM", &[1]);
    rig.publish("AAPL", &[1]);
    assert_eq!(next_symbol(&mut client), "AAPL");

    rig.delete(&route).is(204);
    assert!(matches!(client.recv_timeout(PATIENCE).unwrap(), Some(Message::Ended(..))));
    rig.get(&route).refuses(404, "no subscription 1");
}

#[test]
fn pages_hold_each_subscription_once() {
    let rig = Rig::start(&[]);
    let mut clients = ["a", "b"].map(|name| rig.subscriber(name, "", Params::new()));
    for (client, _) in &mut clients {
        (1..1200).for_each(|floor| {
            _ = client.begin_subscribe("quote", &format!("price > {floor}"), Params::new())
        });
        client.settle().unwrap();
    }
    let (all, pages) = walk(&rig, "/v1/subscriptions?limit=1000");
    let keys: BTreeSet<_> =
        all.iter().map(|each| (each["connection"].as_u64(), each["id"].as_u64())).collect();
    assert_eq!((all.len(), keys.len(), pages), (2400, 2400, 3));
    for (_, id) in &clients {
        let (own, _) = walk(&rig, &format!("/v1/subscriptions?limit=700&connection={id}"));
        assert!(own.len() == 1200 && own.iter().all(|each| each["connection"] == *id));
    }
    rig.get("/v1/subscriptions?limit=1001").refuses(400, "from 1 to 1000");
    rig.get("/v1/subscriptions?from=x").refuses(400, "`next`");
}

#[test]
fn a_search_goes_on_over_pages_that_are_empty() {
    let rig = Rig::start(&[]);
    let (mut client, id) = rig.subscriber("Søren's desk", "symbol = :s", Params::new().with("s", "Needle"));
    let _other = rig.subscriber("other", "", Params::new());
    for floor in 0..201_000 {
        client.begin_subscribe("quote", &format!("price > {floor}"), Params::new()).unwrap();
    }
    client.subscribe("quote", "symbol = 'NEEDLE'", Params::new()).unwrap();
    let (found, pages) = walk(&rig, "/v1/subscriptions?search=needle");
    assert_eq!(
        (json!(Vec::from_iter(found.iter().map(|it| &it["filter"]))), pages),
        (json!(["symbol = :s", "symbol = 'NEEDLE'"]), 3)
    );
    assert_eq!(walk(&rig, "/v1/subscriptions?search=%3E+20099&limit=4").0.len(), 11);
    let listed = rig.ctl(&["subscriptions", "list", "--search", "= 'needle", "--json"]).stdout;
    assert_eq!(serde_json::from_slice::<Value>(&listed).unwrap()["items"], json!([found[1]]));
    for query in ["search=S%C3%98REN", "largest=true&limit=1", "largest=true&search=desk"] {
        let (found, _) = walk(&rig, &format!("/v1/connections?{query}"));
        assert!(found.len() == 1 && found[0]["id"] == id, "{query}");
    }
    rig.get(&format!("/v1/subscriptions?search={}", "x".repeat(2000))).refuses(400, "`search`");
}

#[test]
fn a_link_is_added_mapped_and_removed() {
    let (near, far) = (Rig::start(&["--name", "near"]), Rig::start(&["--name", "far"]));
    let link = json!({ "peer": far.router.address });
    assert_eq!(near.send("POST", "/v1/links", &link).is(201)["peer"], link["peer"]);
    near.send("POST", "/v1/links", &link).is(200);
    assert_eq!(near.await_link("forwarding")["name"], "far");
    assert_eq!(near.get("/v1/network").ok().as_array().unwrap().len(), 2);
    assert_has(near.get("/metrics").text, &format!("tamis_link_forwarding{{peer={}}} 1", link["peer"]));

    let route = format!("/v1/links/{}", far.router.address);
    near.delete(&route).is(204);
    assert_eq!(near.get("/v1/links").ok(), json!([]));
    near.delete(&route).refuses(404, "no link");
    near.send("POST", "/v1/links", json!({ "peer": "no port" })).refuses(400, "HOST:PORT");
}

#[test]
fn tuning_takes_effect_at_once_and_drops_no_connection() {
    let rig = Rig::start(&["--set", "limit.connections=50"]);
    let (mut client, _) = rig.subscriber("steady", "", Params::new());
    let keys = rig.get("/v1/tuning/keys").ok();
    for key in keys.as_array().unwrap() {
        let name = key["key"].as_str().unwrap();
        let other = match (key["value"].as_u64(), key["range"]["max"].as_u64()) {
            (Some(value), Some(max)) => json!(if value < max { value + 1 } else { value - 1 }),
            _ => key["range"]["words"][0].clone(),
        };
        assert_eq!(rig.send("PATCH", "/v1/tuning", json!({ name: other })).ok()[name], other);
    }
    rig.publish("IBM", &[1]);
    assert_eq!(next_symbol(&mut client), "IBM");

    rig.send("PATCH", "/v1/tuning", json!({ "limit.connections": 1 })).ok();
    assert_eq!(rig.connect(|_| {}).err().unwrap().code(), Some(Code::Limit));
    assert_eq!(
        rig.send("PATCH", "/v1/tuning", json!({ "limit.connections": null })).ok()["limit.connections"],
        50
    );
    rig.connect(|_| {}).unwrap();
}

#[test]
fn a_bad_key_refuses_the_whole_request() {
    let rig = Rig::start(&[]);
    let before = rig.get("/v1/tuning").ok();
    for (bad, value, words) in [
        ("summary.budgt", json!(1), "did you mean `summary.budget`"),
        ("summary.budgt", json!(null), "did you mean `summary.budget`"),
        ("summary.budget", json!(0), "from 1 to 1048576"),
        ("summary.budget", json!(1.5), "a whole number"),
        ("log.level", json!("loud"), "one of error, warn"),
    ] {
        rig.send("PATCH", "/v1/tuning", json!({ "poll.spin_us": 5, bad: value })).refuses(400, words);
    }
    assert_eq!(rig.send("PATCH", "/v1/tuning", "{}").ok(), before);
}

#[test]
fn explain_says_why_an_event_does_not_match() {
    let rig = Rig::start(&[]);
    let question = json!({
        "type": "quote", "filter": "symbol IN :watched AND size > 10 OR price * size > 1000",
        "params": { "watched": ["IBM", "AAPL"] }, "event": { "symbol": "IBM", "price": 99.5 },
    });
    let answer = rig.send("POST", "/v1/explain", question).ok();
    let results: Vec<_> =
        answer["tests"].as_array().unwrap().iter().map(|test| test["result"].as_bool()).collect();
    assert_eq!((&answer["matches"], results), (&json!(false), vec![Some(true), None, None]));
    assert_eq!(["boxes", "derived_keys", "residuals"].map(|count| &answer["cost"][count]), [2, 1, 0]);
    assert_has(answer["normal_form"].to_string(), "size >= 11");

    let ask = |question: Value| rig.send("POST", "/v1/explain", question);
    assert_eq!(ask(json!({ "type": "quote", "filter": "price > 1" })).ok()["matches"], Value::Null);
    ask(json!({ "type": "quote", "filter": "prize > 1" })).refuses(400, "price");
    ask(json!({ "type": "quote", "event": { "symbol": "IBM" } })).refuses(400, "price");
    ask(json!({ "type": "trade" })).refuses(404, "not declared");
}

#[test]
fn explain_gives_the_work_of_residuals_and_counts_parameters_against_the_limit() {
    let rig = Rig::start(&["--set", "limit.filter_bytes=4096"]);
    let ask = |filter: &str, list: Vec<u32>| {
        rig.send(
            "POST",
            "/v1/explain",
            json!({ "type": "quote", "filter": filter, "params": { "list": list } }),
        )
    };
    assert_eq!(ask("size IN :list", vec![1, 2]).ok()["cost"]["work"], 0);
    // Four for the test, and a word each for NOT, LIKE and the field.
    assert_eq!(ask("symbol NOT LIKE 'A%'", vec![]).ok()["cost"]["work"], 7);
    ask("size IN :list", (0..1_000).collect()).refuses(400, "`limit.filter_bytes`");
}

#[test]
fn explain_tells_how_each_condition_would_be_tested_now() {
    let rig = Rig::start(&[]);
    let explain =
        |filter: &str| rig.send("POST", "/v1/explain", json!({ "type": "quote", "filter": filter })).ok();
    let filter = "price * size > 5 AND symbol = 'A' AND symbol NOT LIKE '%x_'";
    let kinds = || {
        let answer = explain(filter);
        Vec::from_iter(
            answer["normal_form"][0]["plan"].as_array().unwrap().iter().map(|step| step["kind"].clone()),
        )
    };
    assert_eq!(kinds(), ["box", "derived_key", "residual"]);
    assert_eq!(explain("1 IN (size + 1, 2 * size) AND size IS NOT NULL")["cost"]["unindexed"], 1);
    assert_has(explain("symbol = 'A\u{A0}'")["warnings"].to_string(), "no-break space");

    let (mut client, _) = rig.subscriber("crowd", "size % 100 = 0", Params::new());
    (1..20)
        .for_each(|own| _ = client.subscribe("quote", &format!("size % {own} = 0"), Params::new()).unwrap());
    assert_eq!(kinds(), ["box", "residual", "residual"]);
    client.subscribe("quote", "size * price < 1", Params::new()).unwrap();
    assert_eq!(kinds(), ["box", "derived_key", "residual"]);
}
