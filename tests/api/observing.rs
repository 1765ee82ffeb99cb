//! Totals, metrics, the log, and the reference that is derived from them.

use std::fmt::Write;
use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use tamis_client::Params;
use tamis_controlplane::counters::{Datagrams, Drops};
use tamis_controlplane::tuning::{KEYS, Range, Tuning};

use crate::rig::{Rig, assert_has, ending, next_symbol};

/// A name that would forge a line, a label or a colour wherever it was not kept as text.
pub const HOSTILE: &str = "a\"} 1\nforged \\ \u{1b}[31m";

fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
}

#[test]
fn stats_and_metrics_count_what_happened() {
    let rig = Rig::start(&["--io", "epoll", "--name", "a\"b\\"]);
    let (mut client, id) = rig.subscriber("desk", "price > 1", Params::new());
    rig.publish("IBM", &[1, 2, 3]);
    assert_eq!([next_symbol(&mut client), next_symbol(&mut client)], ["IBM"; 2]);
    let stats = rig.get("/v1/stats").ok();
    let names = ["events_in", "events_out", "events_unwanted", "events_dropped", "subscriptions"];
    assert_eq!(names.map(|name| stats[name].clone()), [3, 2, 1, 0, 1]);

    rig.delete(&format!("/v1/connections/{id}")).is(204);
    let metrics = rig.get("/metrics").text;
    assert_has(&metrics, r#"tamis_info{name="a\"b\\","#);
    assert_has(&metrics, r#"io="epoll"} 1"#);
    assert_eq!(sample(&metrics, r#"tamis_events_in_total{core="0"}"#), 3.0);
    assert_eq!(sample(&metrics, r#"tamis_disconnects_total{reason="removed"}"#), 1.0);
    for histogram in ["tamis_transit_seconds", "tamis_update_delay_seconds"] {
        let count = sample(&metrics, &format!("{histogram}_count"));
        assert!(count > 0.0 && sample(&metrics, &format!("{histogram}_sum")) > 0.0, "{histogram}");
        assert_eq!(sample(&metrics, &format!(r#"{histogram}_bucket{{le="+Inf"}}"#)), count);
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let peer = Rig::start(&[]);
    let rig = Rig::start(&["--peer", &peer.router.address, "--set", "queue.bytes=65536"]);
    rig.await_link("forwarding");
    let _stalled = rig.subscriber(HOSTILE, "", Params::new());
    crate::rig::publish(&mut rig.router.client(), "quote", &[&*"x".repeat(16_000); 1_500]).unwrap();
    let metrics = rig.get("/metrics").text;
    assert_has(&metrics, r#"name="a\"} 1 forged \\  [31m"}"#);
    rig.home.write("metrics", &metrics);
    let input = File::open(rig.home.path("metrics")).unwrap();
    let checked = Command::new("promtool").args(["check", "metrics"]).stdin(input).output();
    let checked = checked.expect("`promtool` must be installed");
    assert!(checked.status.success(), "{checked:?}");
}

fn evict(rig: &Rig, name: &str) {
    let (mut client, id) = rig.subscriber(name, "", Params::new());
    rig.delete(&format!("/v1/connections/{id}")).is(204);
    ending(&mut client);
}

#[test]
fn users_text_stays_text_in_the_log() {
    let rig = Rig::start(&[]);
    evict(&rig, HOSTILE);
    let log = rig.await_log("forged");
    assert!(!log.contains('\u{1b}') && log.lines().all(|line| line.starts_with("20")), "{log}");

    let rig = Rig::start(&["--log-format", "json"]);
    evict(&rig, HOSTILE);
    let records: Vec<Value> =
        rig.await_log("forged").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(records.iter().any(|record| record["name"] == HOSTILE && record["level"] == "WARN"));
}

#[test]
fn the_log_level_changes_live() {
    let rig = Rig::start(&["--set", "log.level=error"]);
    evict(&rig, "unheard");
    rig.send("PATCH", "/v1/tuning", json!({ "log.level": "debug" })).ok();
    drop(rig.subscriber("heard-leaving", "", Params::new()));
    assert!(!rig.await_log("heard-leaving").contains("unheard"));
}

#[test]
fn a_flood_of_one_record_is_cut_and_counted_and_hides_no_other() {
    const FLOOD: usize = 300;
    let rig = Rig::start(&["--set", "limit.connections=1"]);
    let (_occupant, id) = rig.subscriber("occupant", "", Params::new());
    (0..FLOOD).for_each(|_| assert!(rig.connect(|_| {}).is_err()));
    let suppressed = sample(&rig.get("/metrics").text, "tamis_log_suppressed_total") as usize;
    rig.delete(&format!("/v1/connections/{id}")).is(204);
    let written = rig.await_log("occupant").matches("refused a connection").count();
    assert!(suppressed > 0 && written + suppressed == FLOOD, "{written} + {suppressed}");
}

fn reference(rig: &Rig) -> Result<String, std::fmt::Error> {
    let mut page = "# Reference: tuning keys and metrics\n\nThis page is derived from the code. \
        `UPDATE_REFERENCE=1 cargo test --test api reference` writes it.\n\n\
        ## Tuning keys\n\n| Key | Default | Takes | Meaning |\n|---|--:|---|---|\n"
        .to_owned();
    for key in KEYS {
        let range = match key.range {
            Range::Numbers { min, max } => format!("{min} to {max}"),
            Range::Words { words } => words.join(", "),
        };
        writeln!(page, "| `{}` | {} | {range} | {} |", key.name, key.value(Tuning::default()), key.help)?;
    }
    page += "\n## Metrics\n\n| Metric | Kind | Meaning |\n|---|---|---|\n";
    let metrics = rig.get("/metrics").text;
    let comments = |word| metrics.lines().filter_map(move |line| line.strip_prefix(word)?.split_once(' '));
    for ((name, help), (_, kind)) in comments("# HELP ").zip(comments("# TYPE ")) {
        writeln!(page, "| `{name}` | {kind} | {help} |")?;
    }
    let disconnects = tamis_server::Config::ephemeral().control().unwrap().view().overview().disconnects;
    let sections = [
        ("Reasons for a drop", "Reason", Drops::default().readings()),
        ("Outcomes of a datagram", "Outcome", Datagrams::default().readings()),
        ("Reasons for a disconnect", "Reason", disconnects),
    ];
    for (title, label, reasons) in sections {
        writeln!(page, "\n## {title}\n\n| {label} | Meaning |\n|---|---|")?;
        reasons.iter().try_for_each(|reason| writeln!(page, "| `{}` | {} |", reason.name, reason.help))?;
    }
    Ok(page)
}

#[test]
fn the_reference_is_what_the_code_declares() {
    let (path, derived) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md"), reference(&Rig::start(&[])).unwrap());
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(path, &derived).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == derived,
        "docs/reference.md is stale: run this with UPDATE_REFERENCE=1"
    );
}
