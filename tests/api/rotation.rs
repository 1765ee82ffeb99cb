//! What a change to a token does to those who hold it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use tamis_client::{Client, Code, Error, Message, Params};
use tamis_kit::process::{PATIENCE, eventually};

use crate::rig::{Home, Rig, assert_has, ending, next_symbol, publish, schema};

const ROOT: &str = "root-0123456789abcdef";
const OLD: &str = "old-0123456789abcdef";
const NEW: &str = "new-0123456789abcdef";
const QUOTES: &str = "subscribe = ['quote']";
const PEER: &str = "peer = true\nsubscribe = ['quote']";

/// The token `root`, and the token `desk` with this secret and these rights.
fn tokens(secret: &str, rights: &str) -> String {
    format!(
        "version = 2\n[[token]]\nname = 'root'\nsecret = '{ROOT}'\npublish = ['*']\ndeclare = true\nadminister = true\n\
         [[token]]\nname = 'desk'\nsecret = '{secret}'\n{rights}"
    )
}

fn start(rights: &str) -> Rig {
    let home = Home::new().with("tokens.toml", &tokens(OLD, rights)).with("desk.token", OLD);
    home.start(&["--tokens", "tokens.toml", "--schema", "quote.toml"])
}

fn change(rig: &Rig, secret: &str, rights: &str) {
    rig.home.write("tokens.toml", &tokens(secret, rights));
    assert_has(rig.reload(), "reloaded the tokens");
}

fn connect(rig: &Rig, secret: &str) -> Result<Client, Error> {
    rig.connect(|options| options.token = Some(secret.to_owned()))
}

/// The numbers of the open connections under the token `desk`.
fn connections(rig: &Rig) -> Vec<Value> {
    let all = rig.with_token(ROOT).get("/v1/connections").ok();
    let open = all["items"].as_array().unwrap().iter().filter(|it| it["phase"] != "closing");
    open.filter(|it| it["token"] == "desk").map(|it| it["id"].clone()).collect()
}

#[test]
fn a_new_secret_keeps_connections_unless_the_old_ones_are_revoked() {
    let rig = start(QUOTES);
    let mut old = connect(&rig, OLD).unwrap();
    old.subscribe("quote", "", Params::new()).unwrap();
    change(&rig, NEW, QUOTES);
    assert_eq!(connect(&rig, OLD).err().unwrap().code(), Some(Code::Denied));
    let mut new = connect(&rig, NEW).unwrap();
    rig.with_token(ROOT).publish("IBM", &[1]);
    assert_eq!(next_symbol(&mut old), "IBM");

    change(&rig, NEW, &format!("{QUOTES}\nrevoke_old_secrets = true"));
    assert_eq!(ending(&mut old).code(), Some(Code::Denied));
    new.sync().unwrap();
}

#[test]
fn a_connection_gains_what_its_token_gains_and_ends_when_that_is_taken_back() {
    let rig = start(QUOTES);
    let mut root = connect(&rig, ROOT).unwrap();
    root.declare(schema("trade")).unwrap();
    let mut desk = connect(&rig, OLD).unwrap();
    desk.subscribe_all("", "", Params::new()).unwrap();
    assert_eq!(desk.declare(schema("own")).unwrap_err().code(), Some(Code::Denied));

    change(&rig, NEW, "subscribe = ['quote', 'tr*']\npublish = ['own']\ndeclare = true");
    publish(&mut desk, "own", &["IBM"]).unwrap();
    let stats = || rig.with_token(ROOT).get("/v1/stats").ok();
    eventually("the pattern has found the other type", || (stats()["subscriptions"] == 2).then_some(()));

    change(&rig, NEW, QUOTES);
    let end = std::iter::repeat_with(|| desk.recv_timeout(PATIENCE).map(|it| assert!(it.is_some())))
        .find_map(Result::err);
    assert_has(end.unwrap().to_string(), "narrowed");
}

#[test]
fn a_narrowed_client_comes_back_with_what_it_may_still_do() {
    let rig = start("subscribe = ['quote', 'trade']\npublish = ['quote']");
    connect(&rig, ROOT).unwrap().declare(schema("trade")).unwrap();
    let mut desk =
        rig.connect(|options| (options.token, options.reconnect) = (Some(OLD.to_owned()), PATIENCE)).unwrap();
    publish(&mut desk, "quote", &["early"]).unwrap();
    let [_, trades] = ["quote", "trade"].map(|name| desk.subscribe(name, "", Params::new()).unwrap());
    change(&rig, OLD, &format!("{QUOTES}\nfilter = \"symbol = 'IBM'\""));
    assert!(matches!(desk.recv_timeout(PATIENCE).unwrap(), Some(Message::Gap(_))));
    assert!(matches!(desk.recv_timeout(PATIENCE).unwrap(), Some(Message::Ended(id, _)) if id == trades));
    assert_eq!(publish(&mut desk, "quote", &["IBM"]).unwrap_err().code(), Some(Code::Denied));
    publish(&mut connect(&rig, ROOT).unwrap(), "quote", &["AAPL", "IBM"]).unwrap();
    assert_eq!(next_symbol(&mut desk), "IBM");

    // With a secret that cannot change, it gives up at the first refusal.
    change(&rig, NEW, "revoke_old_secrets = true");
    assert_has(ending(&mut desk).to_string(), "does not know that token");
}

#[test]
fn a_client_reads_its_token_file_again_until_the_router_takes_it() {
    let rig = start(QUOTES);
    let mut command = rig.home.command();
    command.args(["sub", "quote", "--count", "1", "--reconnect", "600", "--token-file", "desk.token"]);
    command.args(["--router", &rig.router.address]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut subscriber = command.spawn().unwrap();
    let mut notes = BufReader::new(subscriber.stderr.take().unwrap()).lines();
    assert_has(notes.next().unwrap().unwrap(), "subscribed");

    change(&rig, NEW, &format!("{QUOTES}\nrevoke_old_secrets = true"));
    rig.await_log("does not know that token");
    rig.home.write("desk.token", NEW);
    eventually("it is back", || {
        rig.with_token(ROOT).publish("IBM", &[1]);
        subscriber.try_wait().unwrap()
    });
    assert_has(String::from_utf8(subscriber.wait_with_output().unwrap().stdout).unwrap(), "IBM");
}

#[test]
fn links_both_ways_outlast_a_rotation_and_come_back_with_the_new_secret() {
    let hub = start(PEER);
    let spoke = Home::new().with("peer.token", OLD);
    let spoke = spoke.start(&["--peer", &hub.router.address, "--peer-token-file", "peer.token"]);
    spoke.await_link("forwarding");
    hub.with_token(ROOT)
        .send("POST", "/v1/links", serde_json::json!({ "peer": spoke.router.address }))
        .is(201);
    let await_links = |earlier: &[Value]| {
        let are_new = |links: &Vec<Value>| links.len() == 2 && links.iter().all(|it| !earlier.contains(it));
        eventually("both links are made", || Some(connections(&hub)).filter(are_new))
    };
    let first = await_links(&[]);
    change(&hub, NEW, PEER);
    assert_eq!(connections(&hub), first);

    // The spoke is not told to reload.
    spoke.home.write("peer.token", NEW);
    change(&hub, NEW, &format!("{PEER}\nrevoke_old_secrets = true"));
    let second = await_links(&first);
    change(&hub, NEW, &format!("{PEER}\npublish = ['quote']"));
    await_links(&second);
}
