//! Each right, on every way in: a client's connection, the HTTP event routes, a link and the API.

use rustix::process::Signal;
use serde_json::{Value, json};
use tamis_client::{Client, Code, Error, OnSlow, Params};
use tamis_kit::process::eventually;

use crate::rig::{Home, Rig, assert_has, definition, ending, next_symbol, publish, schema};

const ALL: &str = "publish = ['*']\nsubscribe = ['*']\ndeclare = true\nblock = true\npeer = true";

/// Tokens by name, with their rights.
const TOKENS: &[(&str, &str)] = &[
    ("root", "publish = ['*']\nsubscribe = ['*']\ndeclare = true\nadminister = true"),
    ("nothing", ""),
    ("publish", "publish = ['quo*']"),
    ("subscribe", "subscribe = ['quote']"),
    ("entitled", "subscribe = ['quote']\nfilter = \"symbol = 'IBM'\""),
    ("declare", "declare = true"),
    ("block", "subscribe = ['quote']\nblock = true"),
    ("read", "read = true"),
    ("administer", "administer = true"),
    ("peer", ALL),
    ("narrow-peer", "peer = true\npublish = ['quote']\nsubscribe = ['quote']\nfilter = \"symbol = 'IBM'\""),
];

fn secret(name: &str) -> String {
    format!("{name}-hush-0123456789")
}

fn tokens_file(tokens: &[(&str, &str)]) -> String {
    let entry = |(name, rights): &(&str, &str)| {
        format!("[[token]]\nname = '{name}'\nsecret = '{}'\n{rights}\n", secret(name))
    };
    tokens.iter().map(entry).collect()
}

/// A router with these tokens, and with the types `quote` and `trade`.
fn guarded() -> Rig {
    let home = Home::new().with("tokens.toml", &tokens_file(TOKENS));
    let rig = home.start(&["--tokens", "tokens.toml", "--schema", "quote.toml", "--set", "log.level=trace"]);
    client(&rig, "root").declare(schema("trade")).unwrap();
    rig
}

/// An open router that dials `hub` with this token.
fn spoke(hub: &Rig, token: &str, args: &[&str]) -> Rig {
    let home = Home::new().with("peer.token", &(secret(token) + "\n"));
    home.start(&[&["--peer", &hub.router.address, "--peer-token-file", "peer.token"], args].concat())
}

fn client(rig: &Rig, token: &str) -> Client {
    rig.connect(|options| options.token = Some(secret(token))).unwrap()
}

/// The tokens that may do something. Every other must be denied.
fn allowed<T>(mut attempt: impl FnMut(&str) -> Result<T, Error>) -> Vec<&'static str> {
    let mut may =
        |name| attempt(name).map_err(|error| assert_eq!(error.code(), Some(Code::Denied), "{error}")).is_ok();
    TOKENS.iter().map(|&(name, _)| name).filter(|&name| may(name)).collect()
}

fn allowed_over_http(rig: &Rig, method: &str, route: &str, body: &str) -> Vec<&'static str> {
    let status = |name: &str| rig.with_token(&secret(name)).open(method, route, body).status();
    assert_eq!(status("unknown"), 401, "{method} {route}");
    rig.send(method, route, body).refuses(401, "needs a token");
    TOKENS.iter().map(|&(name, _)| name).filter(|name| status(name) != 403).collect()
}

#[test]
fn a_client_and_the_event_routes_have_the_same_rights() {
    let rig = guarded();
    for token in [None, Some(secret("unknown"))] {
        assert_eq!(rig.connect(|options| options.token = token).err().unwrap().code(), Some(Code::Denied));
    }
    for (type_name, publishers, subscribers) in [
        (
            "quote",
            &["root", "publish", "peer", "narrow-peer"][..],
            &["root", "subscribe", "entitled", "block", "peer", "narrow-peer"][..],
        ),
        ("trade", &["root", "peer"], &["root", "peer"]),
    ] {
        let route = format!("/v1/events/{type_name}");
        assert_eq!(allowed(|name| publish(&mut client(&rig, name), type_name, &["A"])), publishers);
        assert_eq!(allowed_over_http(&rig, "POST", &route, r#"{"symbol":"A","price":1}"#), publishers);
        assert_eq!(allowed(|name| client(&rig, name).subscribe(type_name, "", Params::new())), subscribers);
        assert_eq!(allowed_over_http(&rig, "GET", &route, ""), subscribers);
    }
    assert_eq!(rig.with_token(&secret("read")).get("/v1/stats").ok()["events_in"], 12);

    let blocking = |name: &str| {
        rig.connect(|options| (options.token, options.on_slow) = (Some(secret(name)), OnSlow::Block))
    };
    assert_eq!(allowed(blocking), ["block", "peer"]);
    assert_eq!(allowed_over_http(&rig, "GET", "/v1/events/quote?on_slow=block", ""), ["block", "peer"]);
    assert_eq!(
        allowed(|name| client(&rig, name).declare(schema(&format!("new.{name}")))),
        ["root", "declare", "peer"]
    );
    assert_eq!(
        allowed(|name| client(&rig, name).advertise(schema(&format!("quote.{name}")))),
        ["root", "peer"]
    );
}

#[test]
fn every_operators_route_takes_read_to_look_and_administer_to_change() {
    let rig = guarded();
    let description = rig.get("/openapi.json").ok();
    let mut checked = 0;
    for (path, operations) in description["paths"].as_object().unwrap() {
        let route: Vec<_> =
            path.split('/').map(|part| if part.starts_with('{') { "999" } else { part }).collect();
        for (method, operation) in operations.as_object().unwrap() {
            let tag = operation["tags"][0].as_str().unwrap();
            let is_operators =
                ["status", "types", "connections", "subscriptions", "links", "tuning"].contains(&tag);
            if ["/healthz", "/readyz"].contains(&path.as_str()) {
                rig.get(path).ok();
            } else if is_operators {
                let expected: &[_] =
                    if method == "get" { &["root", "read", "administer"] } else { &["root", "administer"] };
                assert_eq!(
                    allowed_over_http(&rig, &method.to_uppercase(), &route.join("/"), ""),
                    expected,
                    "{path}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked >= 22, "{checked}");
    let streamers = allowed_over_http(&rig, "POST", "/v1/events/trade/stream?until=now", r#"{"filter":""}"#);
    assert_eq!(streamers, ["root", "peer"]);
    rig.with_token(&secret("subscribe")).get("/v1/subscriptions/1/1/explanation").refuses(403, "read");
    let explainers = allowed_over_http(&rig, "POST", "/v1/explain", r#"{"type":"trade"}"#);
    assert_eq!(explainers, ["root", "read", "administer", "peer"]);
}

#[test]
fn an_entitlement_narrows_every_subscription_whoever_words_it() {
    let rig = guarded();
    let (root, entitled) = (rig.with_token(&secret("root")), rig.with_token(&secret("entitled")));
    let mut subscriber = client(&rig, "entitled");
    let id = subscriber.subscribe("quote", "price > 5", Params::new()).unwrap();
    subscriber.update(id, "symbol = 'AAPL' OR price > 0", Params::new()).unwrap();
    let mut stream = entitled.stream("/v1/events/quote").skip(1);
    let listed = root.get("/v1/subscriptions").ok();
    for filter in [None, Some("")] {
        let route = format!("/v1/subscriptions/{}/1", listed["items"][0]["connection"]);
        root.send("PATCH", &route, json!({ "filter": filter })).ok();
        publish(&mut client(&rig, "root"), "quote", &["AAPL", "IBM"]).unwrap();
        assert_eq!(next_symbol(&mut subscriber), "IBM");
        assert_has(stream.next().unwrap(), "IBM");
    }
    let question = json!({ "type": "quote", "event": { "symbol": "AAPL", "price": 1 } });
    let answer = entitled.send("POST", "/v1/explain", question).ok();
    assert_eq!([&answer["matches"], &answer["entitlement"]], [&json!(false), &json!("symbol = 'IBM'")]);
    assert_eq!(answer["normal_form"][0]["plan"], json!([{ "condition": "symbol = 'IBM'", "kind": "box" }]));
}

#[test]
fn only_a_peers_token_makes_a_link() {
    let hub = guarded();
    assert_has(spoke(&hub, "root", &[]).await_link_problem(), "lacks the right to link");
    assert_has(spoke(&hub, "unknown", &[]).await_link_problem(), "does not know that token");
    assert_has(Rig::start(&["--peer", &hub.router.address]).await_link_problem(), "needs a token");
    spoke(&hub, "peer", &[]).await_link("forwarding");
}

#[test]
fn a_link_carries_only_what_its_token_allows() {
    let hub = guarded();
    for (token, first_to_cross, declares) in [("narrow-peer", "IBM", false), ("peer", "trade", true)] {
        let spoke = spoke(&hub, token, &[]);
        spoke.await_link("forwarding");
        for (from, to, expected) in
            [(&hub, &spoke, first_to_cross), (&spoke, &hub, if declares { "trade" } else { "AAPL" })]
        {
            let (mut publisher, mut subscriber) = (client(from, "root"), client(to, "root"));
            for name in ["trade", "quote"] {
                subscriber.declare(schema(name)).unwrap();
                subscriber.subscribe(name, "", Params::new()).unwrap();
            }
            // One publisher's events keep their order, so the first to arrive shows what was held back.
            publish(&mut publisher, "trade", &["trade"]).unwrap();
            publish(&mut publisher, "quote", &["AAPL", "IBM"]).unwrap();
            assert_eq!(next_symbol(&mut subscriber), expected, "{token}");
        }
        client(&spoke, "root").declare(schema(token)).unwrap();
        assert_eq!(client(&hub, "root").describe(token).unwrap().is_some(), declares);
    }
}

#[test]
fn a_peer_s_token_holds_on_the_link_that_was_dialled_to_it_too() {
    let hub = guarded();
    let spoke =
        Home::new().with("peer.token", &secret("narrow-peer")).start(&["--peer-token-file", "peer.token"]);
    let root = hub.with_token(&secret("root"));
    let await_links = |count: usize| {
        eventually("the links are up, each under the token", || {
            let connections = root.get("/v1/connections").ok()["items"].clone();
            let links = Vec::from_iter(connections.as_array()?.iter().filter(|it| it["phase"] == "link"));
            let is_narrow = links.iter().all(|link| link["token"] == "narrow-peer");
            (links.len() == count && is_narrow && root.get("/v1/stats").ok()["settled"] == true).then_some(())
        });
    };
    // The hub's call comes first, so the tree would keep to that link.
    assert!(root.send("POST", "/v1/links", json!({ "peer": spoke.router.address })).status < 300);
    root.await_link("forwarding");
    assert!(spoke.send("POST", "/v1/links", json!({ "peer": hub.router.address })).status < 300);
    await_links(2);
    // Nor does hanging up win the rights back.
    spoke.delete(&format!("/v1/links/{}", hub.router.address)).is(204);
    await_links(1);

    let (mut publisher, mut subscriber) = (client(&hub, "root"), client(&spoke, "root"));
    ["trade", "quote"].iter().for_each(|name| _ = subscriber.subscribe(name, "", Params::new()).unwrap());
    publish(&mut publisher, "trade", &["trade"]).unwrap();
    publish(&mut publisher, "quote", &["AAPL", "IBM"]).unwrap();
    assert_eq!(next_symbol(&mut subscriber), "IBM");
}

#[test]
fn a_link_holds_publishers_back_only_if_its_token_may_block() {
    for (token, policy) in [("narrow-peer", "drop"), ("peer", "block")] {
        let hub = guarded();
        let spoke = spoke(&hub, token, &["--schema", "quote.toml", "--set", "queue.block_stall_ms=600000"]);
        spoke.await_link("forwarding");
        let mut stalled = spoke.connect(|options| options.on_slow = OnSlow::Block).unwrap();
        stalled.subscribe("quote", "", Params::new()).unwrap();
        let root = hub.with_token(&secret("root"));
        root.send("PATCH", "/v1/tuning", json!({ "queue.bytes": 1 << 20, "queue.block_bytes": 1 << 18 }))
            .ok();
        let mut wide = definition("quote");
        wide["fields"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "name": "pad", "type": "string", "optional": true }));
        root.send("POST", "/v1/types", &wide).ok();

        let mut publisher = client(&hub, "root");
        let publication =
            publisher.advertise(serde_json::from_value::<tamis_client::Schema>(wide).unwrap()).unwrap();
        let flood = std::thread::spawn(move || {
            let mut builder = tamis_client::EventBuilder::new(publication.schema().clone());
            builder
                .put("symbol", "IBM")
                .unwrap()
                .put("price", 1)
                .unwrap()
                .put("pad", &*"x".repeat(16_000))
                .unwrap();
            let event = builder.finish().unwrap();
            (0..4_000)
                .try_for_each(|_| publisher.publish(&publication, event))
                .and_then(|()| publisher.sync())
        });
        if policy == "block" {
            let is_paused = |connections: Value| connections.to_string().contains(r#""paused":true"#);
            eventually("the publisher is held", || is_paused(root.get("/v1/connections").ok()).then_some(()));
            drop(stalled);
        }
        flood.join().unwrap().unwrap();
        if policy == "drop" {
            assert_eq!(root.get("/v1/stats").ok()["events_in"], 4_000);
        }
    }
}

#[test]
fn revoking_a_token_ends_its_connections_and_no_others() {
    let rig = guarded();
    let spoke = spoke(&rig, "peer", &[]);
    spoke.await_link("forwarding");
    let [mut revoked, mut kept] = ["subscribe", "block"].map(|name| client(&rig, name));
    kept.subscribe("quote", "", Params::new()).unwrap();
    let mut stream = rig.with_token(&secret("subscribe")).stream("/v1/events/quote").skip(1);

    rig.home.write("tokens.toml", &format!("[[token]]\nsecret = {}", secret("unquoted")));
    rig.router.signal(Signal::HUP);
    rig.await_log("the old tokens stay in force");
    revoked.sync().unwrap();

    let remaining = TOKENS.iter().copied().filter(|(name, _)| !["subscribe", "peer", "read"].contains(name));
    rig.home.write("tokens.toml", &tokens_file(&Vec::from_iter(remaining.chain([("new", "read = true")]))));
    rig.router.signal(Signal::HUP);
    assert_eq!(ending(&mut revoked).code(), Some(Code::Denied));
    assert_has(stream.next().unwrap(), "event: end\ndata: {\"title\":\"Forbidden\"");
    assert_eq!(stream.next(), None);
    spoke.await_link("down");
    rig.with_token(&secret("read")).get("/v1/stats").refuses(401, "does not know");
    rig.with_token(&secret("root")).publish("IBM", &[1]);
    assert_eq!(next_symbol(&mut kept), "IBM");

    let new = rig.with_token(&secret("new"));
    let seen = [
        rig.await_log("reloaded the tokens"),
        spoke.log(),
        new.get("/v1/connections").text,
        new.get("/metrics").text,
    ];
    assert_has(&seen[2], r#""token":"block""#);
    assert!(!seen.concat().contains("hush"), "{seen:?}");
}

#[test]
fn secrets_come_from_files_and_the_environment() {
    let file = "[[token]]\nname = 'a'\nsecret_file = 'a.token'\nread = true\n\
                [[token]]\nname = 'b'\nsecret_env = 'B_TOKEN'\npeer = true\npublish = ['*']";
    let home = Home::new().with("etc/tokens.toml", file).with("etc/a.token", &(secret("a") + "\r\n"));
    let mut command = home.command();
    command.envs([
        ("B_TOKEN", secret("b")),
        ("TAMIS_ADMIN_TOKEN", secret("c")),
        ("TAMIS_TOKENS", "etc/tokens.toml".into()),
    ]);
    let rig = home.start_as(command, &[]);
    rig.with_token(&secret("a")).get("/v1/stats").ok();
    rig.with_token(&secret("c")).send("POST", "/v1/types", definition("trade")).is(201);

    let home = Home::new();
    let mut command = home.command();
    command.env("TAMIS_PEER_TOKEN", secret("b"));
    home.start_as(command, &["--peer", &rig.router.address]).await_link("forwarding");
}
