//! The audit against networks that cheat. Each sale picks a slot, and a quarter of those are the publisher's.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_kit::process::tamis;
use tamis_paid::{Audit, Verdict};

const SOLD: u64 = 2400;

fn requests(sold: u64, rng: &mut StdRng) -> u64 {
    (0..sold).filter(|_| rng.random_range(0..16) >= 12).count() as u64
}

fn audit(requests: u64, reported: u64) -> Audit {
    Audit::new(requests, 16, 12, reported).unwrap()
}

#[test]
fn a_network_that_hides_a_fixed_share_is_caught_as_the_docs_say() {
    let rng = &mut StdRng::seed_from_u64(1);
    let logs = [(); 200].map(|()| requests(SOLD, rng));
    for (percent, expected) in [(0, 0..=2), (5, 2..=22), (10, 70..=115), (20, 198..=200)] {
        let is_caught =
            |&&seen: &&u64| audit(seen, SOLD - SOLD * percent / 100).verdict == Verdict::UnderReported;
        let caught = logs.iter().filter(is_caught).count();
        assert!(expected.contains(&caught), "{percent}% hidden, and caught {caught} times");
    }
}

/// Writes a log of the series with this number, and gives its row of a statement.
fn write_log(
    here: &Path,
    series: u64,
    (slots, network_slots): (u16, u16),
    seen: u64,
    reported: u64,
) -> String {
    let heading = format!(
        "tamis audit log 1 type=report series={series:032x} slots={slots} network_slots={network_slots}\n"
    );
    let lines = String::from_iter((0..seen).map(|nth| format!("{nth:032x} {series:016x}{nth:016x}\n")));
    fs::write(here.join(format!("{series}.log")), heading + &lines).unwrap();
    format!("{series:032x},{reported}\n")
}

/// What `tamis audit --json` finds, and what it complains of.
fn audit_logs(here: &Path, series: impl IntoIterator<Item = u64>) -> (serde_json::Value, String) {
    let logs = series.into_iter().map(|series| format!("{series}.log"));
    let output =
        tamis().current_dir(here).args(["audit", "--json"]).args(logs).arg("statement.csv").output().unwrap();
    (serde_json::from_slice(&output.stdout).unwrap_or_default(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_network_that_counts_the_requests_passes_forty_audits_and_fails_their_sum() {
    let (directory, rng) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(2));
    let (here, mut statement, mut hidden) = (directory.path(), "series,keys\n".to_owned(), 0);
    for series in 0..40 {
        let seen = requests(SOLD, rng);
        let reported = audit(seen, 0).least_passing.min(SOLD);
        assert_eq!(audit(seen, reported).verdict, Verdict::Consistent);
        statement += &write_log(here, series, (16, 12), seen, reported);
        hidden += SOLD - reported;
    }
    assert!((0.09..0.12).contains(&(hidden as f64 / (40 * SOLD) as f64)), "{hidden}");
    fs::write(here.join("statement.csv"), statement).unwrap();
    assert_eq!(audit_logs(here, [0]).0["verdict"], "consistent");
    assert_eq!(audit_logs(here, 0..2).0["verdict"], "under_reported");

    let (found, complaint) = audit_logs(here, 0..40);
    assert!(complaint.contains("under-reports"), "{complaint}");
    assert_eq!(found["reported"], 40 * SOLD - hidden);
    assert!((0.016..0.018).contains(&found["smallest_fraud"].as_f64().unwrap()), "{found}");
}

#[test]
fn logs_add_up_only_once_and_only_at_one_share() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    let rows = [(0, (16, 12)), (1, (4, 3)), (2, (16, 8))]
        .map(|(series, slots)| write_log(here, series, slots, 25, 100));
    fs::write(here.join("statement.csv"), format!("series,keys\n{}", rows.concat())).unwrap();
    let (found, _) = audit_logs(here, [0, 1]);
    assert_eq!([&found["requests"], &found["reported"]], [50, 200]);
    assert_eq!(found["verdict"], "consistent");
    assert!(audit_logs(here, [0, 1, 0]).1.contains("0.log: its series is in an earlier log"));
    assert!(audit_logs(here, [0, 2]).1.contains("2.log: the publisher has 8 of its 16 slots"));
}
