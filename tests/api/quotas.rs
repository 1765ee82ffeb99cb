//! A token's quotas hold over all of its connections, and for nobody else's.

use rustix::process::Signal;
use serde_json::json;
use tamis_client::{Client, Code, Error, Params};
use tamis_kit::process::eventually;

use crate::rig::{Home, Rig, assert_has, next_symbol, publish, schema};

fn tokens(quota: &str) -> String {
    let token = |name: &str| {
        let rights = r#"publish = ["*"]
            subscribe = ["*"]
            declare = true
            administer = true"#;
        format!("[[token]]\nname = \"{name}\"\nsecret = \"{}\"\n{rights}\n", secret(name))
    };
    format!("{}{}{quota}\n", token("free"), token("bound"))
}

fn secret(name: &str) -> String {
    format!("{name}-0123456789abcdef")
}

fn start(quota: &str) -> Rig {
    Home::new().with("tokens.toml", &tokens(quota)).start(&[
        "--schema",
        "quote.toml",
        "--tokens",
        "tokens.toml",
    ])
}

fn client(rig: &Rig, token: &str) -> Result<Client, Error> {
    rig.connect(|options| options.token = Some(secret(token)))
}

#[track_caller]
fn assert_past<T>(outcome: Result<T, Error>, quota: &str) {
    let error = outcome.err().expect("a refusal");
    assert_eq!(error.code(), Some(Code::Limit));
    assert_has(error.to_string(), "token `bound`");
    assert_has(error.to_string(), quota);
}

#[test]
fn connections_count_event_streams_too_and_a_reload_ends_none() {
    let rig = start("max_connections = 2");
    let mut first = client(&rig, "bound").unwrap();
    let stream = rig.with_token(&secret("bound")).stream("/v1/events/quote");
    assert_past(client(&rig, "bound"), "`max_connections`");
    rig.with_token(&secret("bound")).get("/v1/events/quote").refuses(429, "`max_connections`");
    client(&rig, "free").unwrap();
    drop(stream);
    let _second = eventually("the stream's place is free", || client(&rig, "bound").ok());

    rig.home.write("tokens.toml", &tokens("max_connections = 3"));
    rig.router.signal(Signal::HUP);
    let _third = eventually("the quota is raised", || client(&rig, "bound").ok());
    first.sync().unwrap();
    let admin = rig.with_token(&secret("free"));
    assert_eq!(admin.get("/v1/stats").ok()["tokens"][0]["connections"], 3);
    assert_has(admin.get("/metrics").text, "tamis_token_connections{token=\"bound\"} 3");
}

#[test]
fn subscriptions_are_counted_over_connections_and_updates_go_on() {
    let rig = start("max_subscriptions = 2");
    let [mut a, mut b] = [(); 2].map(|()| client(&rig, "bound").unwrap());
    let id = a.subscribe("quote", "", Params::new()).unwrap();
    b.subscribe("undeclared", "", Params::new()).unwrap();
    assert_past(a.subscribe("quote", "", Params::new()), "`max_subscriptions`");
    a.update(id, "price > 1", Params::new()).unwrap();
    client(&rig, "free").unwrap().subscribe("quote", "", Params::new()).unwrap();
    drop(b);
    eventually("its subscription is gone", || a.subscribe("quote", "", Params::new()).ok());
}

#[test]
fn memory_covers_subscriptions_types_connections_and_bodies() {
    let rig = start("max_memory_bytes = 200000");
    let mut bound = client(&rig, "bound").unwrap();
    let filter = format!("symbol = '{}'", "x".repeat(3_000));
    let mut subscribe = |_| bound.subscribe("quote", &filter, Params::new()).map(drop);
    assert_past((0..100).try_for_each(&mut subscribe), "`max_memory_bytes`");
    assert_past((0..100).try_for_each(|n| bound.declare(schema(&format!("t{n}")))), "`max_memory_bytes`");
    assert_past(client(&rig, "bound"), "`max_memory_bytes`");
    let question = json!({ "type": "quote", "filter": filter.repeat(3) });
    rig.with_token(&secret("bound")).send("POST", "/v1/explain", question).refuses(429, "`max_memory_bytes`");

    let mut free = client(&rig, "free").unwrap();
    (0..100).for_each(|_| _ = free.subscribe("quote", &filter, Params::new()).unwrap());
    let held = rig.with_token(&secret("free")).get("/v1/stats").ok()["tokens"][0]["memory_bytes"].as_u64();
    assert!((190_000..=200_000).contains(&held.unwrap()), "{held:?}");
}

#[test]
fn events_past_the_rate_are_rejected_by_name_and_the_rate_returns() {
    let rig = start("max_events_per_second = 20");
    let [mut bound, mut free, mut subscriber] =
        ["bound", "free", "free"].map(|name| client(&rig, name).unwrap());
    subscriber.subscribe("quote", "", Params::new()).unwrap();
    let first_rejection = publish(&mut bound, "quote", &["bound"; 500]);
    assert!(matches!(first_rejection, Err(Error::Rejected { nth: 21.., .. })), "{first_rejection:?}");
    assert_past(first_rejection, "`max_events_per_second`");
    let rejected = 1 + std::iter::from_fn(|| bound.settle().err()).count();
    assert!(rejected > 250, "{rejected}");
    publish(&mut free, "quote", &["free"; 500]).unwrap();
    (rejected..500).for_each(|_| assert_eq!(next_symbol(&mut subscriber), "bound"));
    (0..500).for_each(|_| assert_eq!(next_symbol(&mut subscriber), "free"));
    eventually("the token may publish again", || publish(&mut bound, "quote", &["again"]).ok());
}

#[test]
fn a_post_past_the_rate_says_that_a_part_was_published() {
    let rig = start("max_events_per_second = 20");
    let events = json!(vec![json!({ "symbol": "A", "price": 1 }); 500]);
    let answer = rig.with_token(&secret("bound")).send("POST", "/v1/events/quote", events);
    answer.refuses(422, "Any before it were published");
}
