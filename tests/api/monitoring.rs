//! The alert rules and the Grafana dashboard in `tools/deploy/monitoring`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Home, Rig, assert_has};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/deploy/monitoring");

fn read(name: &str) -> String {
    std::fs::read_to_string(Path::new(FOLDER).join(name)).unwrap()
}

fn promtool(args: &[&str]) -> String {
    let output = Command::new("promtool").args(args).current_dir(FOLDER).output();
    let output = output.expect("`promtool` must be installed");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_metric_and_reason_that_is_named_is_exported() {
    let metrics = Rig::start(&[]).get("/metrics").text;
    let is_exported = |name: &str| match name.strip_suffix("_bucket") {
        Some(histogram) => metrics.contains(&format!("# TYPE {histogram} histogram")),
        None => metrics.contains(&format!("# TYPE {name} ")),
    };
    for file in ["alerts.yml", "grafana.json"] {
        let text = read(file).replace('\\', "");
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("tamis_")).collect();
        assert!(names.len() > 5, "{file}: {names:?}");
        for name in names {
            assert!(is_exported(name), "{file} names {name}");
        }
        let matchers = ["reason=\"", "reason!~\""].into_iter().flat_map(|start| text.split(start).skip(1));
        for reason in matchers.flat_map(|rest| rest.split_once('"').unwrap().0.split('|')) {
            assert_has(&metrics, &format!("reason=\"{reason}\""));
        }
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_on_its_fault_and_is_quiet_otherwise() {
    promtool(&["check", "rules", "--lint-fatal", "alerts.yml"]);
    promtool(&["test", "rules", "alerts.test.yml"]);
    let cases = read("alerts.test.yml");
    for alert in read("alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_has(&cases, &format!("- alertname: {alert}\n"));
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_grafana_query_parses() {
    let dashboard: Value = serde_json::from_str(&read("grafana.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let rule = |(nth, target): (usize, &Value)| {
        let query =
            target["expr"].as_str().unwrap().replace("$__rate_interval", "1m").replace("$instance", ".*");
        assert!(!query.contains('$'), "an unknown variable in {query}");
        json!({ "record": format!("query_{nth}"), "expr": query })
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    let home = Home::new()
        .with("queries.yml", &json!({ "groups": [{ "name": "all", "rules": rules }] }).to_string());
    let said = promtool(&["check", "rules", home.path("queries.yml").to_str().unwrap()]);
    assert_has(said, &format!("{} rules found", read("grafana.json").matches("\"expr\"").count()));
}
