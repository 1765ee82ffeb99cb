//! The router and its host: `tamis doctor`, and the service manager's watchdog.

use std::os::unix::net::UnixDatagram;

use serde_json::Value;
use tamis_kit::process::PATIENCE;

use crate::rig::{Home, assert_has};

/// Its exit status, and its findings as lines.
fn doctor(home: &Home, args: &[&str]) -> (Option<i32>, String) {
    let output = home.command().args(["doctor", "--json"]).args(args).output().unwrap();
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let line =
        |it: &Value| ["grade", "subject", "detail"].map(|key| it[key].as_str().unwrap()).join(" ") + "\n";
    (output.status.code(), findings.iter().map(line).collect())
}

#[test]
fn the_doctor_says_what_to_change_and_fails_only_for_what_stops_a_start() {
    let home = Home::new();
    let (status, plain) = doctor(&home, &[]);
    assert!(status == Some(0) && plain.contains("kernel Linux ") && !plain.contains("problem"), "{plain}");
    let cpu = rustix::thread::sched_getcpu().to_string();
    let twice = format!("{cpu},{cpu}");
    for (args, status, words) in [
        (&["--cores", &twice][..], 0, "have more than one core each"),
        (&["--set", "limit.memory_bytes=1000000000000000"], 0, "warning memory"),
        (&["--history", "new/folder", "--set", "history.bytes=1000000000000000"], 0, "warning history"),
        (&["--cores", "1023"], 1, "problem CPUs `cores` names CPU 1023"),
        (&["--listen", "0.0.0.0:0"], 1, "--insecure"),
        (&["--xdp", "lo"], 1, "problem card AF_XDP needs an Ethernet device"),
        (
            &["--tls-cert", "absent.pem", "--tls-key", "absent.key"],
            1,
            "problem settings cannot read absent.key",
        ),
    ] {
        let (found_status, findings) = doctor(&home, args);
        assert_has(&findings, words);
        assert_has(&findings, "kernel Linux ");
        assert_eq!(found_status, Some(status), "{findings}");
    }
}

#[test]
fn a_router_that_is_watched_keeps_reporting() {
    let home = Home::new();
    let (manager, mut command) = (UnixDatagram::bind(home.path("notify")).unwrap(), home.command());
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    command.env("NOTIFY_SOCKET", home.path("notify")).env("WATCHDOG_USEC", "40000");
    let (_rig, mut message) = (home.start_as(command, &[]), [0; 64]);
    let mut next =
        || manager.recv(&mut message).map(|length| String::from_utf8_lossy(&message[..length]).into_owned());
    assert_eq!([(); 3].map(|()| next().unwrap()), ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"]);
}
