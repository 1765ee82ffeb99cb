//! A reload applies what has changed in the files, or names it.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tamis_client::Params;
use tamis_kit::process::eventually;

use crate::rig::{Home, QUOTE_FILE, Rig, assert_has, next_symbol};

fn start(config: &str) -> Rig {
    Home::new().with("tamis.toml", config).start(&["--config", "tamis.toml", "--set", "link.retry_ms=200"])
}

fn reload(rig: &Rig, config: &str) -> String {
    rig.home.write("tamis.toml", config);
    rig.reload()
}

#[test]
fn tuning_follows_the_file_under_the_flags_and_the_api() {
    let rig = start("[tuning]\nsummary.budget = 11\nlimit.types = 50");
    rig.send("PATCH", "/v1/tuning", json!({ "queue.bytes": 1 << 20 })).ok();
    let log = reload(&rig, "[tuning]\nsummary.budget = 12\nlink.retry_ms = 300\nqueue.bytes = 2097152");
    assert_has(log, "keeps its value from the API");
    let tuning = rig.get("/v1/tuning").ok();
    assert_eq!(
        [&tuning["summary.budget"], &tuning["link.retry_ms"], &tuning["queue.bytes"]],
        [12, 200, 1 << 20]
    );
    assert_eq!(tuning["limit.types"], tamis_controlplane::tuning::Tuning::default().types);
    assert_eq!(rig.send("PATCH", "/v1/tuning", json!({ "queue.bytes": null })).ok()["queue.bytes"], 2 << 20);
}

#[test]
fn peers_are_added_given_a_cost_and_removed() {
    let (first, second, by_api) = (Rig::start(&[]), Rig::start(&[]), Rig::start(&[]));
    let [first, second, by_api] = [&first, &second, &by_api].map(|rig| rig.router.address.as_str());
    let rig = start(&format!("peers = ['{first}']"));
    rig.send("POST", "/v1/links", json!({ "peer": by_api })).is(201);
    let link =
        |peer: &str| rig.get("/v1/links").ok().as_array()?.iter().find(|it| it["peer"] == peer).cloned();
    let await_link =
        |peer| eventually("it is linked", || link(peer).filter(|it| it["state"] == "forwarding"));
    let connection = await_link(first)["connection"].clone();

    reload(&rig, &format!("peers = ['{first},cost=7', '{second}']"));
    await_link(second);
    let costly = await_link(first);
    assert_eq!([&costly["cost"], &costly["connection"]], [&json!(7), &connection]);
    reload(&rig, &format!("peers = ['{second}']"));
    assert_eq!([first, second, by_api].map(|peer| link(peer).is_some()), [false, true, true]);
}

#[test]
fn types_are_added_and_grown_and_any_other_change_is_named() {
    let rig = start("schemas = ['quote.toml']");
    let (mut subscriber, _) = rig.subscriber("kept", "", Params::new());
    let grown = QUOTE_FILE.replace("},\n]", "},\n{ name = 'venue', type = 'string', optional = true }]");
    rig.home.write("quote.toml", &grown);
    rig.home.write("trade.toml", &QUOTE_FILE.replace("quote", "trade"));
    let log = reload(&rig, "schemas = ['quote.toml', 'trade.toml']");
    assert!(!log.contains("restart"), "{log}");
    rig.get("/v1/types/trade").ok();
    assert_eq!(rig.get("/v1/types/quote").ok()["fields"][3]["name"], "venue");

    for changed in [&grown.replace("decimal(2)", "string"), QUOTE_FILE] {
        rig.home.write("quote.toml", changed);
        for _ in 0..2 {
            let log = reload(&rig, "schemas = ['quote.toml']");
            assert_has(&log, "a changed type needs");
            assert_has(&log, "a removed type needs");
        }
    }
    rig.publish("IBM", &[1]);
    assert_eq!(next_symbol(&mut subscriber), "IBM");
}

#[test]
fn a_key_that_needs_a_restart_is_named_and_a_bad_file_changes_nothing() {
    let rig = start("name = 'old'");
    let log = reload(&rig, "name = 'new'\nio = 'epoll'\n[tuning]\nsummary.budget = 12");
    assert_has(&log, "need a restart");
    assert_has(&log, "name, io");
    for bad in ["peers = ['no port']", "schemas = ['missing.toml']", "nonsense"] {
        let log = reload(&rig, &format!("{bad}\n[tuning]\nsummary.budget = 13"));
        assert_has(&log, "the old settings stay in force");
        assert_has(&log, "reloaded the tokens");
        assert_eq!(rig.get("/v1/tuning").ok()["summary.budget"], 12);
    }
}

#[test]
fn a_secret_that_is_swapped_as_kubernetes_does_it_is_reloaded_without_a_signal() {
    let [old, new] = ["old-0123456789abcdef", "new-0123456789abcdef"];
    let config = "version = 2\nreload_on_change = true\ntokens = 'tokens.toml'";
    let home = Home::new().with("old/token", old).with("new/token", new).with("tamis.toml", config);
    home.write("tokens.toml", "[[token]]\nname = 'a'\nsecret_file = 'data/token'\nread = true");
    symlink("old", home.path("data")).unwrap();
    let rig = home.start(&["--config", "tamis.toml"]);
    rig.with_token(old).get("/v1/stats").ok();

    symlink("new", rig.home.path("next")).unwrap();
    fs::rename(rig.home.path("next"), rig.home.path("data")).unwrap();
    rig.await_log("reloaded the settings");
    rig.with_token(old).get("/v1/stats").is(401);
    rig.home.write("tamis.toml", &format!("{config}\n[tuning]\nsummary.budget = 12"));
    let budget = || rig.with_token(new).get("/v1/tuning").ok()["summary.budget"].clone();
    eventually("the config is reloaded", || (budget() == 12).then_some(()));
}
