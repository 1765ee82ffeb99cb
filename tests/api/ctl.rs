//! `tamis ctl`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};
use tamis_client::Params;

use crate::observing::HOSTILE;
use crate::rig::{Home, QUOTE_FILE, Rig, assert_has};

#[track_caller]
fn text(rig: &Rig, args: &[&str]) -> String {
    let output = rig.ctl(args);
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(rig: &Rig, args: &[&str]) -> Value {
    let object: Value = serde_json::from_str(&text(rig, &[args, &["--json"]].concat())).unwrap();
    assert!(object.is_object());
    object
}

#[track_caller]
fn failure(rig: &Rig, args: &[&str]) -> String {
    let output = rig.ctl(args);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_shows_and_tunes_the_router() {
    let rig = Rig::start(&["--name", "core-1"]);
    assert_eq!(text(&rig, &["health"]), "ready\n");
    assert_has(text(&rig, &["stats"]), "core-1");
    assert_eq!(json(&rig, &["stats"])["types"], 1);
    assert_has(text(&rig, &["metrics"]), "\ntamis_types 1\n");
    assert_eq!(json(&rig, &["openapi"])["info"]["title"], "Tamis");

    let changed = json(&rig, &["tuning", "set", "summary.budget=9", "log.level=warn"]);
    assert_eq!(changed, json!({ "summary.budget": 9, "log.level": "warn" }));
    assert_eq!(text(&rig, &["tuning", "get", "summary.budget"]), "9\n");
    assert_has(failure(&rig, &["tuning", "set", "summary.budgt=1"]), "did you mean");
    text(&rig, &["tuning", "reset", "summary.budget"]);
    assert_eq!(json(&rig, &["tuning"])["summary.budget"], 4096);
    assert_has(text(&rig, &["tuning"]), "The most boxes in a summary");
}

#[test]
fn it_changes_types_and_links() {
    let (rig, far) = (Rig::start(&[]), Rig::start(&["--name", "far"]));
    rig.home.write("trade.toml", &QUOTE_FILE.replace("quote", "trade"));
    assert_has(text(&rig, &["types", "add", "trade.toml"]), "symbol, price, size");
    assert_has(text(&rig, &["types", "show", "trade"]), "decimal(2)");
    text(&rig, &["types", "remove", "trade"]);
    assert_eq!(json(&rig, &["types"])["items"].as_array().unwrap().len(), 1);

    text(&rig, &["links", "add", &far.router.address]);
    rig.await_link("forwarding");
    assert_eq!(json(&rig, &["links"])["items"][0]["name"], "far");
    assert_has(text(&rig, &["network"]), "far (forwarding)");
    text(&rig, &["links", "remove", &far.router.address]);
    assert_eq!(json(&rig, &["links"]), json!({ "items": [] }));
}

#[test]
fn it_follows_pages_and_keeps_users_text_as_text() {
    let rig = Rig::start(&[]);
    let (mut client, id) = rig.subscriber(HOSTILE, "symbol = '\u{1b}[2J'", Params::new());
    (0..1_100)
        .for_each(|_| _ = client.begin_subscribe("quote", "price > :floor", Params::new().with("floor", 1)));
    client.settle().unwrap();
    assert_eq!(json(&rig, &["subscriptions"])["items"].as_array().unwrap().len(), 1_101);

    let id = &id.to_string();
    let table = text(&rig, &["connections"]);
    assert_eq!(table.lines().count(), 2);
    let subscriptions = text(&rig, &["subscriptions", "list", "--connection", id]);
    for shown in [
        table,
        subscriptions,
        text(&rig, &["connections", "show", id]),
        text(&rig, &["subscriptions", "show", id, "1"]),
    ] {
        assert!(shown.contains(r"\u{1b}[") && !shown.contains('\u{1b}'), "{shown}");
    }
    assert_eq!(
        json(&rig, &["subscriptions", "set", id, "2", "--param", "floor=2.5"])["params"]["floor"],
        2.5
    );
    assert_eq!(json(&rig, &["connections", "set", id, "--on-slow", "disconnect"])["on_slow"], "disconnect");
    text(&rig, &["subscriptions", "remove", id, "2"]);
    assert_has(failure(&rig, &["subscriptions", "show", id, "2"]), "no subscription 2");
    text(&rig, &["connections", "remove", id]);
    assert_has(failure(&rig, &["connections", "remove", id]), "no such connection");
}

#[test]
fn it_explains_publishes_and_subscribes() {
    let (rig, event) = (Rig::start(&[]), r#"{"symbol":"IBM","price":99.25,"size":null}"#);
    let explained =
        text(&rig, &["explain", "quote", "price > :floor", "--param", "floor=100", "--event", event]);
    assert_has(&explained, "false    price > 100");
    assert_has(&explained, "the event does not match");

    let mut command = rig.home.command();
    command.args([
        "ctl",
        "--api",
        &rig.router.api,
        "subscribe",
        "quote",
        "price < 100 AND symbol LIKE 'I%'",
        "--count",
        "1",
    ]);
    let mut subscriber = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(
        BufReader::new(subscriber.stderr.take().unwrap()).lines().next().unwrap().unwrap(),
        "subscribed"
    );
    rig.home.write("event.json", event);
    assert_eq!(json(&rig, &["publish", "quote", "event.json"])["published"], 1);
    let output = subscriber.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8(output.stdout).unwrap().trim()), (Some(0), event));
}

#[test]
fn it_makes_and_shows_tokens_and_says_what_is_missing() {
    let home = Home::new();
    let new_token =
        || String::from_utf8(home.command().args(["ctl", "token"]).output().unwrap().stdout).unwrap();
    let (token, mut command) = (new_token(), home.command());
    assert_ne!(token, new_token());
    command.env("TAMIS_ADMIN_TOKEN", &token);
    let rig = home.with("token", &token).start_as(command, &[]);
    assert_has(failure(&rig, &["stats"]), "TAMIS_TOKEN");
    text(&rig, &["stats", "--token-file", "token"]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let rude = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || drop(listener.accept()));
    assert_has(failure(&rig, &["stats", "--api", &rude]), "no API answers");
}

#[test]
fn an_update_under_a_misspelt_name_is_accepted_with_a_warning() {
    let rig = Rig::start(&[]);
    let (mut client, connection) = rig.subscriber("band", "price > :floor", Params::new().with("floor", 1));
    let output = rig.ctl(&["subscriptions", "set", &connection.to_string(), "1", "--param", "flor=2"]);
    assert!(output.status.success());
    assert_has(String::from_utf8_lossy(&output.stderr), "did you mean `:floor`?");

    let id = client.subscribe("quote", "price < :ceiling", Params::new().with("ceiling", 1)).unwrap();
    assert_eq!(client.warnings(id), []);
    client.update_params(id, Params::new().with("cieling", 2)).unwrap();
    assert_has(client.warnings(id)[0].to_string(), "did you mean `:ceiling`?");
}
