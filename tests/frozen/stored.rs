//! Files that version 1 wrote or read, and the same files as if from a later version.

use std::fs;

use serde_json::Value;

use crate::{Folder, fixture, text};

#[test]
fn a_router_starts_from_its_configuration_and_its_state() {
    let folder = Folder::new();
    folder.run("run --config tamis.toml --tokens tokens.toml --check").unwrap();
    let router = folder.router();
    let ctl = |line: &str| folder.run(&format!("ctl --api {} {line}", router.api)).unwrap();
    assert_eq!([ctl("tuning get summary.budget"), ctl("tuning get queue.bytes")], ["64\n", "1048576\n"]);
    let mut client = router.client();
    let fields = ["every", "added"].map(|name| client.describe(name).unwrap().unwrap().fields().len());
    assert_eq!(fields, [10, 1]);
    assert_eq!(router.get("/v1/ledger")["keys"], 4);
}

#[test]
fn a_recording_has_the_same_events() {
    let decoded = Folder::new().run("decode every.pcapng").unwrap();
    assert_eq!(decoded.replace(r#""_type":"every","#, ""), text("every.jsonl"));
}

#[test]
fn the_results_of_a_replay_can_be_compared() {
    let stored: Value = serde_json::from_str(&text("run/run.json")).unwrap();
    let compared = Folder::new().run("report run run").unwrap();
    let delivered = compared.lines().find(|line| line.starts_with("delivered")).unwrap();
    assert_eq!(
        (delivered.split_whitespace().nth(1), &stored["summary"]["delivered"]),
        (Some("2"), &2.into())
    );
}

#[test]
fn a_file_of_a_later_version_is_refused_for_that() {
    let check = "run --config tamis.toml --tokens tokens.toml --check";
    let (toml, later_toml) = ("version = 1", "a_new_key = true\nversion = 3");
    let sell = "pub report reports.jsonl --sell newsroom.key --audit-log audit.log --router ROUTER";
    let cases = [
        ("tamis.toml", toml, later_toml, check),
        ("tokens.toml", toml, later_toml, check),
        ("types.toml", toml, later_toml, check),
        ("state/state.json", r#""version":1"#, r#""version":3"#, check),
        ("run/run.json", r#""version":1"#, r#""version":2"#, "report run run"),
        ("audit.log", "log 1", "log 2", "audit audit.log statement.csv"),
        ("newsroom.key", "file 1", "file 2", sell),
        ("every.pcapng", "recording\0\0\0\0\0\x01", "recording\0\0\0\0\0\x02", "decode every.pcapng"),
    ];
    let home = Folder::new();
    let router = home.router();
    for (file, version, later, line) in cases {
        let (folder, mut bytes) = (Folder::new(), fs::read(fixture(file)).unwrap());
        let at = bytes.windows(version.len()).position(|part| part == version.as_bytes()).unwrap();
        bytes.splice(at..at + version.len(), later.bytes());
        fs::write(folder.path(file), bytes).unwrap();
        let error = folder.run(&line.replace("ROUTER", &router.address)).unwrap_err();
        let found = if line == check { "version 3" } else { "version 2" };
        assert!(error.contains(found) && error.contains("this release reads version 1"), "{file}: {error}");
    }
}
