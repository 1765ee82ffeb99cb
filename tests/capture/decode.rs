use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;
use tamis_capture::Capture;
use tamis_kit::captures::*;

use crate::{Desk, TAMIS};

fn three_packets() -> Vec<u8> {
    PLAIN.pcap(&evenly([orders(1..3), orders(3..3), orders(5..6)].map(|it| datagram(9, &it))))
}

#[test]
fn events_go_to_standard_output_and_the_accounts_to_standard_error() {
    let desk = Desk::with("day", &three_packets());
    let decoded = desk.run("decode day", &[]).exits(0);
    let first =
        r#"{"_type":"itch.add_order","timestamp":34200000001000,"locate":13,"tracking":0,"stock":"AAPL","#;
    assert!(decoded.stdout.starts_with(first), "{}", decoded.stdout);
    assert_eq!(decoded.objects().len(), 3);
    assert_eq!(decoded.stderr, "3 events from 3 packets; skipped 1 heartbeat; 1 gap (2 missing)\n");
    let counts = desk.run("decode day --counts", &[]).exits(0).json();
    assert_eq!((&counts["used"], &counts["skipped"]), (&json!(2), &json!({ "heartbeat": 1 })));
}

#[test]
fn a_pipe_is_decoded_as_it_comes_and_a_closed_one_ends_quietly() {
    let mut command = Command::new(TAMIS);
    command.args(["decode", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(&itch_file([add_order(1)])).unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(line.contains(r#""order_ref":1,"#), "{line}");
    input.write_all(&itch_file((2..100).map(add_order))).unwrap();
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn only_a_capture_that_is_merely_cut_short_exits_0() {
    let mut file = three_packets();
    let desk = Desk::with("short", &file[..file.len() - 1]);
    let last = file.len() - 16 - datagram(9, &orders(5..6)).len();
    file[last + 11] = 0x7f;
    desk.write("damaged", &file);
    desk.write("other", &PLAIN.pcap(&evenly([datagram(53, b"not a feed")])));
    for command in ["decode", "replay --speed max"] {
        desk.run(command, &["short"])
            .exits(0)
            .says(&format!("warning: short is cut short in the record at offset {last}"));
        desk.run(command, &["damaged"]).exits(1).says(&format!("damaged is unreadable from offset {last}"));
        desk.run(command, &["other"]).exits(1).says("it has 1 packet (1 other_udp)");
        desk.run(command, &["absent"]).exits(1).says("cannot read absent");
        desk.run(command, &["short", "--feed", "iex"]).exits(1).says("holds no iex feed");
    }
    assert_eq!(desk.run("decode damaged", &[]).objects().len(), 2);
    assert_eq!(desk.run("replay damaged --json", &[]).json()["delivered"], 2);
}

#[test]
fn the_manual_lists_every_type_with_its_fields() {
    let file = PLAIN.pcap(&evenly([orders(1..2), iex(0x8003, 1, &[])].map(|it| datagram(9, &it))));
    let mut capture = Capture::new("both feeds", std::io::Cursor::new(file), None).unwrap();
    while capture.advance(10) {}
    assert_eq!(capture.batch().types().len(), 22 + 18);
    for schema in capture.batch().types() {
        let own =
            schema.fields().iter().filter(|it| !["timestamp", "locate", "tracking"].contains(&&*it.name));
        let fields: Vec<_> =
            own.map(|it| format!("`{}{}`", it.name, if it.optional { "?" } else { "" })).collect();
        let (start, end) = (format!("| `{}` |", schema.name()), format!("| {} |", fields.join(", ")));
        let mut rows = include_str!("../../docs/feeds.md").lines();
        assert!(rows.any(|row| row.starts_with(&start) && row.ends_with(&end)), "{start} … {end}");
    }
}
