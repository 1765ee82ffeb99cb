//! State across restarts, and signals.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::json;
use tamis_client::{Code, Params};
use tamis_kit::process::{PATIENCE, eventually};

use crate::rig::{Home, QUOTE_FILE, Rig, assert_has, definition, ending, next_symbol, publish};

const STATE: &[&str] = &["--state", "state"];

#[test]
fn changes_survive_kill_9() {
    let (configured, added) = (Rig::start(&[]), Rig::start(&[]));
    let args = [STATE, &["--peer", &configured.router.address, "--set", "summary.budget=8"]].concat();
    let rig = Home::new().start(&args);
    rig.delete(&format!("/v1/links/{}", configured.router.address)).is(204);
    eventually("the link is gone", || (rig.get("/v1/stats").ok()["links"] == 0).then_some(()));
    for name in ["kept", "gone"] {
        rig.send("POST", "/v1/types", definition(name)).is(201);
    }
    rig.delete("/v1/types/gone").is(204);
    rig.send("PATCH", "/v1/tuning", json!({ "summary.budget": 16, "log.level": "warn" })).ok();
    let tuning = rig.send("PATCH", "/v1/tuning", json!({ "queue.bytes": 1 << 20 })).ok();

    let rig = rig.kill().start(&args);
    assert_eq!(rig.get("/v1/tuning").ok(), tuning);
    assert_eq!(rig.get("/v1/types/kept").ok()["fields"], definition("kept")["fields"]);
    rig.get("/v1/types/gone").is(404);
    assert_eq!(rig.get("/v1/links").ok(), json!([]));
    rig.send("POST", "/v1/links", json!({ "peer": added.router.address })).is(201);
    rig.send("PATCH", "/v1/tuning", json!({ "summary.budget": null })).ok();
    let keyed = json!({ "name": "ship", "key": ["id"], "expire": "10m", "fields": [{ "name": "id", "type": "u64" }] });
    let keyed = rig.send("POST", "/v1/types", keyed).is(201);

    let rig = rig.kill().start(&args);
    assert_eq!(rig.get("/v1/types/ship").ok(), keyed);
    assert_has(fs::read_to_string(rig.home.path("state/state.json")).unwrap(), r#""version":2"#);
    assert_eq!(rig.await_link("forwarding")["peer"], added.router.address);
    assert_eq!(rig.get("/v1/tuning").ok()["summary.budget"], 8);
}

#[test]
fn a_damaged_state_stops_the_start_and_is_left_as_it_is() {
    let rig = Home::new().start(STATE);
    rig.send("PATCH", "/v1/tuning", json!({ "summary.budget": 1234 })).ok();
    rig.send("POST", "/v1/types", definition("quote")).is(201);
    assert_has(rig.home.refusal(STATE), "another router keeps its state in state");
    let home = rig.kill();
    let good = fs::read_to_string(home.path("state/state.json")).unwrap();
    for (text, words) in [
        ("", "state.json is damaged"),
        (&good[..good.len() / 2], "state.json is damaged"),
        (&good.replace(":1234}", ":1235}"), "checksum"),
        (&good.replace(r#""version":1"#, r#""version":3"#), "format version 3"),
    ] {
        home.write("state/state.json", text);
        assert_has(home.refusal(STATE), words);
        assert_has(home.refusal(&[STATE, &["--check"]].concat()), words);
        assert_eq!(fs::read_to_string(home.path("state/state.json")).unwrap(), text);
    }
    home.write("state/state.json", &good);
    home.write("other.toml", &QUOTE_FILE.replace("decimal(2)", "f64"));
    assert_has(
        home.refusal(&[STATE, &["--schema", "other.toml"]].concat()),
        "does not fit the configuration",
    );
    // A crash in the middle of a save leaves this behind.
    home.write("state/state.new", "{\"ver");
    assert_eq!(home.start(STATE).get("/v1/tuning").ok()["summary.budget"], 1234);
}

#[test]
fn a_change_that_cannot_be_saved_says_so() {
    let rig = Home::new().start(STATE);
    fs::create_dir(rig.home.path("state/state.new")).unwrap();
    rig.send("PATCH", "/v1/tuning", json!({ "summary.budget": 1 })).refuses(507, "a restart would lose it");
}

/// More than the kernel's buffers hold, so that most is still in the router's queue.
const BACKLOG: usize = 1_500;

fn backed_up() -> (Rig, tamis_client::Client) {
    let rig = Rig::start(&["--set", "timeout.drain_ms=600000"]);
    let (subscriber, _) = rig.subscriber("behind", "", Params::new());
    publish(&mut rig.router.client(), "quote", &[&*"x".repeat(16_000); BACKLOG]).unwrap();
    (rig, subscriber)
}

#[test]
fn sigterm_drains_the_queues_and_tells_the_clients() {
    let (mut rig, mut subscriber) = backed_up();
    let stream = rig.stream("/v1/events/quote");
    rig.router.signal(Signal::TERM);
    assert_has(stream.last().unwrap(), "the router is stopping");
    rig.get("/readyz").refuses(503, "stopping");
    rig.get("/healthz").ok();
    (0..BACKLOG).for_each(|_| assert_eq!(next_symbol(&mut subscriber).len(), 16_000));
    assert_eq!(ending(&mut subscriber).code(), Some(Code::Shutdown));
    assert!(rig.router.wait().success());
    assert_has(rig.log(), "stopped");
}

#[test]
fn a_second_signal_does_not_wait_for_the_queues() {
    let (mut rig, _subscriber) = backed_up();
    rig.router.signal(Signal::INT);
    rig.await_log("draining");
    rig.router.signal(Signal::INT);
    assert_eq!(rig.router.wait().signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn the_service_manager_hears_of_each_stage_at_a_path() {
    let home = Home::new();
    let path = home.path("notify");
    hears_of_each_stage(UnixDatagram::bind(&path).unwrap(), path.to_str().unwrap(), home);
}

#[test]
fn the_service_manager_hears_of_each_stage_at_an_abstract_name() {
    let name = format!("tamis-test-{}", std::process::id());
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    hears_of_each_stage(manager, &format!("@{name}"), Home::new());
}

fn hears_of_each_stage(manager: UnixDatagram, socket: &str, home: Home) {
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |words| {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).unwrap();
        assert_has(str::from_utf8(&message[..length]).unwrap(), words);
    };
    let mut command = home.command();
    command.env("NOTIFY_SOCKET", socket);
    let rig = home.start_as(command, &[]);
    hear("READY=1");
    rig.router.signal(Signal::HUP);
    hear("RELOADING=1\nMONOTONIC_USEC=");
    hear("READY=1");
    rig.router.signal(Signal::TERM);
    hear("STOPPING=1");
}
