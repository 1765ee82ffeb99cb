//! History over HTTP, and who may read how much of it.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tamis_client::{Client, Code, Error, Message, Options, Params, Since, Until};
use tamis_kit::process::PATIENCE;

use crate::rig::{Home, Http, Rig, assert_has, next_symbol, publish};

const TOKENS: &str = r#"
[[token]]
name = "feed"
secret = "feed-0123456789abcdef"
publish = ["quote"]
read = true

[[token]]
name = "rival"
secret = "rival-0123456789abcdef"
publish = ["quote"]
subscribe = ["quote"]

[[token]]
name = "plain"
secret = "plain-0123456789abcdef"
subscribe = ["quote"]

[[token]]
name = "auditor"
secret = "auditor-0123456789abcdef"
subscribe = ["quote"]
filter = "symbol = 'IBM'"
history = true
"#;

fn guarded() -> Rig {
    Home::new().with("tokens.toml", TOKENS).start(&["--tokens", "tokens.toml", "--schema", "quote.toml"])
}

fn secret(token: &str) -> String {
    format!("{token}-0123456789abcdef")
}

fn connect(rig: &Rig, token: &str, adjust: impl FnOnce(&mut Options)) -> Result<Client, Error> {
    rig.connect(|options| {
        options.token = Some(secret(token));
        adjust(options);
    })
}

/// The symbols that a token is sent from `since` until now.
fn symbols(rig: &Rig, token: &str, since: Since) -> Result<Vec<String>, Error> {
    let mut client = connect(rig, token, |options| (options.since, options.until) = (since, Until::Now))?;
    client.subscribe("quote", "", Params::new())?;
    let mut symbols = vec![];
    loop {
        match client.recv_timeout(PATIENCE)?.unwrap() {
            Message::Event(delivery) => match delivery.event().field("symbol") {
                Some(tamis_wire::Value::Str(symbol)) => symbols.push(symbol.to_owned()),
                other => panic!("{other:?}"),
            },
            Message::End => return Ok(symbols),
            other => panic!("{other:?}"),
        }
    }
}

/// A whole stream: each event's price and each other message's name; and the last id.
fn read(http: &Http, query: &str) -> (Value, Option<String>) {
    let (mut seen, mut id) = (vec![], None);
    for message in http.stream(&format!("/v1/events/quote?{query}")) {
        let field = |name: &str| message.lines().find_map(|line| line.strip_prefix(name));
        id = field("id: ").map(str::to_owned).or(id);
        let price =
            |data| json!(serde_json::from_str::<Value>(data).unwrap()["price"].as_f64().unwrap() as i64);
        seen.extend(field("event: ").map(Value::from).or_else(|| field("data: ").map(price)));
    }
    (seen.into(), id)
}

#[test]
fn a_stream_reads_the_past_through_its_filter_and_goes_on_from_its_last_id() {
    let rig = Rig::start(&[]);
    rig.publish("IBM", &[1, 2, 3, 4]);
    rig.publish("HPQ", &[5]);
    let filter = "filter=symbol%20IN%20:names%20AND%20price%3E:least&param.names=IBM,DELL&param.least=1";
    assert_eq!(read(&rig, &format!("{filter}&since=start&until=now")), (json!([2, 3, 4, "done"]), None));

    let (first, id) = read(&rig, &format!("{filter}&since=start&resume=true&count=2"));
    assert_eq!(first, json!([2, 3]));
    rig.publish("DELL", &[6]);
    let again = rig.with_header("last-event-id", &id.unwrap());
    let (rest, id) = read(&again, &format!("{filter}&since=start&until=now"));
    assert_eq!(rest, json!([4, 6, "done"]));

    let restarted = rig.kill().start(&["--schema", "quote.toml"]);
    restarted.publish("IBM", &[7]);
    let later = restarted.with_header("last-event-id", &id.unwrap());
    assert_eq!(read(&later, &format!("{filter}&until=now")).0, json!(["gap", 7, "done"]));
}

#[test]
fn a_place_that_cannot_be_read_is_refused_by_its_name() {
    let rig = Rig::start(&[]);
    rig.get("/v1/events/quote?since=yesterday").refuses(400, "`since`: write start");
    rig.get("/v1/events/quote?until=5s").refuses(400, "`until`: write now");
    rig.with_header("last-event-id", "17").get("/v1/events/quote").refuses(400, "`Last-Event-ID`");
    rig.get("/v1/events/quote?params.a=1").refuses(400, "param.NAME");
}

#[test]
fn a_durable_post_outlives_a_kill_and_needs_a_folder() {
    let event = json!({ "symbol": "IBM", "price": 9 });
    Rig::start(&[]).send("POST", "/v1/events/quote?durable=true", &event).refuses(409, "--history");

    let args = ["--history", "past", "--set", "history.sync_ms=3600000"];
    let rig = Rig::start(&args);
    assert_eq!(rig.send("POST", "/v1/events/quote?durable=true", &event).ok()["published"], 1);
    let rig = rig.kill().start(&args);
    assert_eq!(read(&rig, "since=start&until=now").0[0], 9);
}

#[test]
fn the_past_takes_the_right_to_history_and_keeps_to_the_entitlement() {
    let rig = guarded();
    publish(&mut connect(&rig, "feed", |_| {}).unwrap(), "quote", &["IBM", "HPQ", "IBM"]).unwrap();
    assert_eq!(symbols(&rig, "auditor", Since::Start).unwrap(), ["IBM", "IBM"]);
    for since in [Since::Start, Since::Ago(Duration::from_secs(1))] {
        let error = symbols(&rig, "plain", since).unwrap_err();
        assert_eq!(error.code(), Some(Code::Denied));
        assert_has(error.to_string(), "`history`");
    }
    rig.with_token(&secret("plain")).get("/v1/events/quote?since=start").refuses(403, "`history`");
}

#[test]
fn without_that_right_a_cursor_reaches_back_to_its_own_subscription_and_no_further() {
    let rig = guarded();
    let mut feed = connect(&rig, "feed", |_| {}).unwrap();
    publish(&mut feed, "quote", &["before"]).unwrap();
    sleep(Duration::from_millis(20));
    let mut client = connect(&rig, "plain", |options| options.positions = true).unwrap();
    client.subscribe("quote", "", Params::new()).unwrap();
    publish(&mut feed, "quote", &["seen"]).unwrap();
    assert_eq!(next_symbol(&mut client), "seen");
    let cursor = client.cursor().unwrap().clone();
    drop(client);
    publish(&mut feed, "quote", &["missed"]).unwrap();
    assert_eq!(symbols(&rig, "plain", Since::Cursor(cursor.clone())).unwrap(), ["missed"]);

    let mut rewound = cursor.clone();
    rewound.origins[0].arrivals.fill(0);
    rewound.origins[0].since_ns = 0;
    assert_eq!(symbols(&rig, "plain", Since::Cursor(rewound.clone())).unwrap(), ["seen", "missed"]);
    rewound.pass.as_mut().unwrap().since_ns = 0;
    for (token, cursor) in [("plain", rewound), ("rival", cursor)] {
        assert_eq!(symbols(&rig, token, Since::Cursor(cursor)).unwrap_err().code(), Some(Code::Denied));
    }
}

#[test]
fn a_token_cannot_write_another_s_source() {
    let rig = guarded();
    let named = |token, name: &str| {
        let mut client = connect(&rig, token, |options| options.source = Some(name.to_owned()))?;
        publish(&mut client, "quote", &["IBM"]).map(|()| client.repeats())
    };
    assert_eq!(named("rival", "ticker@monday").unwrap(), 0);
    assert_has(named("rival", "feed/ticker@monday").unwrap_err().to_string(), "without `/`");
    assert_eq!([(); 2].map(|()| named("feed", "ticker@monday").unwrap()), [0, 1]);
    let streams = rig.with_token(&secret("feed")).get("/v1/streams").ok();
    let sources = streams["items"].as_array().unwrap().iter().map(|stream| &stream["source"]);
    assert_eq!(Vec::from_iter(sources), ["rival/ticker", "feed/ticker"]);
}
