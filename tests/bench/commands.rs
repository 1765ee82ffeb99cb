//! `tamis bench` and `tamis demo`, as a user runs them.

use std::process::{Command, Output};

use serde_json::Value;

fn tamis(arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tamis"));
    command.args(arguments.split(' ')).env_remove("TAMIS_ROUTER").output().unwrap()
}

fn succeeds(arguments: &str) -> String {
    let output = tamis(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn report(arguments: &str) -> Value {
    serde_json::from_str(&succeeds(&format!("bench {arguments} --seconds 0.2 --json"))).unwrap()
}

fn count(report: &Value, key: &str) -> u64 {
    report[key].as_u64().unwrap_or_else(|| panic!("no `{key}` in {report}"))
}

#[test]
fn every_plain_event_reaches_every_subscriber() {
    let report = report("throughput --subscribers 3");
    assert!(count(&report, "published") > 0);
    assert_eq!(count(&report, "expected"), 3 * count(&report, "published"));
    assert_eq!(report["delivered"], report["expected"]);
    assert!(count(&report, "memory_bytes") > 0);
}

#[test]
fn deliveries_stay_exact_while_subscriptions_are_replaced() {
    for workload in ["keyed", "trading", "traffic"] {
        let report = report(&format!(
            "throughput --workload {workload} --subscriptions 300 --subscribers 7 --churn max"
        ));
        assert!(count(&report, "updates") > 0 && count(&report, "expected") > 0, "{report}");
        assert_eq!(report["delivered"], report["expected"]);
    }
}

#[test]
fn deliveries_stay_exact_when_a_core_reads_on_before_it_sends() {
    let report = report("throughput --workload keyed --subscriptions 2100 --subscribers 700");
    assert!(count(&report, "expected") > 700, "{report}");
    assert_eq!(report["delivered"], report["expected"]);
}

#[test]
fn latency_has_ascending_quantiles_with_and_without_a_rate() {
    for arguments in ["latency", "latency --rate 1000"] {
        let report = report(arguments);
        let quantiles = ["p50", "p99", "p999", "max"].map(|name| count(&report["latency_ns"], name));
        assert!(quantiles[0] > 0 && quantiles.is_sorted(), "{report}");
    }
}

#[test]
fn every_transport_delivers_through_the_client_library() {
    for transport in ["tcp", "udp", "shm"] {
        let report = report(&format!("latency --library --transport {transport}"));
        assert!(count(&report, "delivered") > 0, "{report}");
        assert_eq!(report["delivered"], report["published"]);
    }
}

#[test]
fn the_load_uses_a_router_that_it_is_given() {
    let router = tamis_server::Router::start(tamis_server::Config::ephemeral()).unwrap();
    let report = report(&format!("throughput --router {}", router.address()));
    assert!(count(&report, "delivered") > 0);
    assert_eq!(report.get("memory_bytes"), None);
}

#[test]
fn impossible_numbers_are_wrong_usage() {
    for arguments in [
        "throughput --seconds 0",
        "throughput --churn lots",
        "throughput --subscribers 0",
        "latency --rate nan",
    ] {
        assert_eq!(tamis(&format!("bench {arguments}")).status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn the_demo_changes_a_filter_and_checks_its_counts() {
    let shown = succeeds("demo");
    for part in [
        "p99",
        "quotes a second",
        "changed while quotes flowed",
        "Every count equals",
        "held exactly the ships",
    ] {
        assert!(shown.contains(part), "no `{part}` in:\n{shown}");
    }
}
